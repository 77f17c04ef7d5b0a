//! A metric, and the rules for when its value can be trusted. Tallies and timelines both go by these.

use std::ops::RangeInclusive;

use super::expr::Expr;
use super::{Origin, Signal};

/// A ratio of events that were sampled apart needs this many samples of each. With fewer, IPC has reached 75.
pub(crate) const SAMPLES_PER_RATIO: f64 = 20.0;

/// A metric. Its `inputs` and the fields after them are set once it is bound to a recording's events.
#[derive(Debug, Clone)]
pub(crate) struct Metric {
    /// Its name: `IPC`, or with what tells it from its siblings, `IPC:u (cpu_atom)`.
    pub name: String,
    /// What perf calls it, such as `tma_memory_bound`.
    pub perf_name: Option<String>,
    pub unit: Option<String>,
    /// What it means, or a user's formula.
    pub description: String,
    /// Which way is better, if either is.
    pub higher_is_better: Option<bool>,
    /// Whether it belongs to the top-down tree.
    pub is_share: bool,
    /// The name of the share that it is a part of.
    pub parent: Option<String>,
    /// What it means for a program if this share is its bottleneck.
    pub advice: Option<String>,
    /// The event whose samples lead to the code behind this share.
    pub sample: Option<String>,
    pub origin: Origin,
    /// The values that a machine could produce.
    pub(super) possible: RangeInclusive<f64>,
    /// The positions of its inputs among the signals.
    pub inputs: Vec<usize>,
    pub sampling: Sampling,
    /// Whether it is about CPU time, of which the idle task's samples are no part.
    pub uses_cpu_time: bool,
    /// Whether it divides the events of one type of core by a clock that runs on all types.
    pub shares_clock: bool,
    /// The end of `name` that tells it from its siblings. Shares with the same suffix make up one tree.
    pub suffix: String,
    pub(super) tree: Expr,
}

/// How a metric's inputs were measured.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Sampling {
    /// Counted throughout, and already scaled for multiplexing.
    Counted,
    /// Read together at each sample of their group, so that their ratios are exact.
    OneGroupRead,
    /// Sampled at different instants, so that their ratios are estimates.
    Apart,
}

impl Sampling {
    pub(super) fn of(inputs: &[Signal<'_>]) -> Self {
        // The events that follow Fuchsia's timebase are read at its samples, but take none themselves.
        let is_one_group =
            inputs.iter().all(|input| input.read_with.is_some() && input.read_with == inputs[0].read_with);
        match inputs.iter().any(|input| input.is_sampled) {
            false => Sampling::Counted,
            true if is_one_group => Sampling::OneGroupRead,
            true => Sampling::Apart,
        }
    }
}

impl Metric {
    pub(super) fn new(name: &str, origin: Origin) -> Self {
        Metric {
            name: name.into(),
            perf_name: None,
            unit: None,
            description: String::new(),
            higher_is_better: None,
            is_share: false,
            parent: None,
            advice: None,
            sample: None,
            origin,
            possible: f64::NEG_INFINITY..=f64::INFINITY,
            inputs: Vec::new(),
            sampling: Sampling::Counted,
            uses_cpu_time: false,
            shares_clock: false,
            suffix: String::new(),
            tree: Expr::Number(f64::NAN),
        }
    }

    /// The metric's value, if it has a finite one. `inputs` follows [`Metric::inputs`], each in its event's own unit.
    #[inline]
    pub fn value(&self, inputs: &[f64], wall_ns: Option<f64>) -> Option<f64> {
        Some(self.tree.root_value(inputs, wall_ns.unwrap_or(f64::NAN))).filter(|value| value.is_finite())
    }

    /// Whether a machine could produce this value. One that it could not comes from inputs measured at different times.
    #[inline]
    pub fn is_possible(&self, value: f64) -> bool {
        self.possible.contains(&value)
    }

    /// The value to draw: a possible one, with a share's noise beyond 0 and 100 % cut off.
    #[inline]
    pub fn drawn_value(&self, inputs: &[f64], wall_ns: f64) -> Option<f64> {
        let value = self.value(inputs, Some(wall_ns)).filter(|&value| self.is_possible(value))?;
        Some(if self.is_share { value.clamp(0.0, 100.0) } else { value })
    }

    /// How many samples of each input a value needs.
    pub fn samples_needed(&self) -> f64 {
        if self.sampling == Sampling::Apart && self.inputs.len() > 1 { SAMPLES_PER_RATIO } else { 0.0 }
    }

    /// Whether multiplexing distorts it. A group shares the PMU as one, which leaves the ratios within it exact.
    pub fn minds_multiplexing(&self) -> bool {
        self.sampling != Sampling::OneGroupRead || self.uses_wall_time()
    }

    /// Whether it has no value without a wall time.
    pub fn uses_wall_time(&self) -> bool {
        self.tree.leaves().any(|leaf| *leaf == Expr::WallTime)
    }

    /// Whether its formula is a vendor's, which holds for one type of core.
    pub fn is_for_one_core_type(&self) -> bool {
        self.is_share || self.origin == Origin::Table
    }

    /// Whether it comes from a user's [`Formula`](super::Formula).
    pub fn is_custom(&self) -> bool {
        self.origin == Origin::Custom
    }
}
