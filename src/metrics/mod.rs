//! Figures derived from several events: IPC, miss rates, top-down shares, and users' own formulas.
//!
//! `bind` finds which metrics a set of events allows. Callers sum the counts
//! first and ask for `Metric::value` last, so that ratios are never averaged.

mod binding;
mod builtin;
mod ceiling;
mod formula;
mod name;

pub(crate) use binding::bind;
pub(crate) use ceiling::Ceiling;
pub use formula::Formula;
pub(crate) use name::{EventName, Scope, is_common_event};

use crate::display::parse_time;
use crate::record::Event;
use builtin::{Arithmetic, Builtin, MAX_INPUTS};

/// An event that metrics may draw on.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Signal<'a> {
    /// The recording's own spelling.
    pub name: &'a str,
    /// What it really counts, where `name` is a raw code or misleads: see [`Event::alias`].
    pub alias: Option<&'a str>,
    /// perf's modifier letters, where `name` lacks them: see [`Event::modifiers`].
    pub modifiers: Option<&'a str>,
    /// The unit of its figures. A clock without one is in nanoseconds.
    pub unit: Option<&'a str>,
    /// The control group that it was confined to.
    pub cgroup: Option<&'a str>,
}

impl Signal<'_> {
    /// What it counts.
    pub fn meaning(&self) -> EventName {
        let name = EventName::with_alias(self.name, self.alias);
        EventName { scope: self.modifiers.map_or(name.scope, Scope::of), ..name }
    }
}

impl<'a> From<&'a Event> for Signal<'a> {
    fn from(event: &'a Event) -> Self {
        Signal {
            name: &event.name,
            alias: event.alias.as_deref(),
            modifiers: event.modifiers.as_deref(),
            unit: event.unit.as_deref(),
            cgroup: event.cgroup.as_deref(),
        }
    }
}

/// A metric whose inputs were found.
#[derive(Debug, Clone)]
pub(crate) struct Metric {
    /// Its name: `IPC`, or with what tells it from its siblings, `IPC:u (cpu_atom)`.
    pub name: String,
    /// The unit of its values.
    pub unit: Option<&'static str>,
    /// What it means, or a user's formula.
    pub description: String,
    /// The positions of its inputs among the signals.
    pub inputs: Vec<usize>,
    /// Which way is better, if either is.
    pub higher_is_better: Option<bool>,
    /// Whether it divides the events of one type of core by a clock that runs on all types.
    pub shares_clock: bool,
    definition: Definition,
}

#[derive(Debug, Clone)]
enum Definition {
    /// With the factor that brings each input to the unit that the arithmetic expects.
    Builtin(&'static Builtin, [f64; MAX_INPUTS]),
    Custom(Formula),
}

impl Metric {
    /// The metric's value, if it has a finite one. `inputs` follows [`Metric::inputs`], each in its event's own unit.
    #[inline(always)]
    pub fn value(&self, inputs: &[f64], wall_ns: Option<f64>) -> Option<f64> {
        if inputs.len() != self.inputs.len() {
            return None;
        }
        let value = match &self.definition {
            Definition::Builtin(builtin, factors) => {
                let scaled = std::array::from_fn(|at| inputs.get(at).map_or(0.0, |input| input * factors[at]));
                builtin.formula.apply(&scaled, wall_ns)
            }
            Definition::Custom(formula) => formula.apply(inputs, wall_ns),
        };
        value.filter(|value| value.is_finite())
    }

    /// Whether a machine could produce this value. One that it could not comes from inputs measured at different times.
    #[inline]
    pub fn is_possible(&self, value: f64) -> bool {
        match &self.definition {
            Definition::Builtin(builtin, _) => (0.0..=builtin.max).contains(&value),
            Definition::Custom(_) => true,
        }
    }

    /// Whether it has no value without a wall time.
    pub fn uses_wall_time(&self) -> bool {
        match &self.definition {
            Definition::Builtin(builtin, _) => matches!(builtin.formula, Arithmetic::OverWallTime),
            Definition::Custom(formula) => formula.uses_wall_time,
        }
    }

    /// Whether it comes from a user's [`Formula`].
    pub fn is_custom(&self) -> bool {
        matches!(self.definition, Definition::Custom(_))
    }
}

/// The nanoseconds in a clock's unit: `msec` or `ms`.
fn nanos_in(unit: &str) -> Option<f64> {
    parse_time(&format!("1{}", unit.strip_suffix("ec").unwrap_or(unit))).ok().map(|nanos| nanos as f64)
}
