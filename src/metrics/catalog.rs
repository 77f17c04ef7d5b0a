//! A recording's events, indexed by what they count.
//!
//! A metric's inputs must share a *setting*: one type of core, one privilege scope and one control group.

use indexmap::IndexSet;
use rustc_hash::FxHashMap;

use super::expr::Expr;
use super::{EventName, Origin, Scope};
use crate::record::{Event, Printed};
use crate::report::parse_time;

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
    pub is_sampled: bool,
    /// See [`Event::read_with`].
    pub read_with: Option<u32>,
    /// See [`Event::group`].
    pub group: Option<u32>,
    /// See [`Event::printed`].
    pub printed: Option<&'a Printed>,
    /// Whether it is known to have no figure, so that another copy of it is better.
    pub is_silent: bool,
}

impl Signal<'_> {
    /// What it counts. A printed figure has the meaning of the event on whose row it stood.
    pub fn meaning(&self) -> EventName {
        let name = EventName::with_alias(self.printed.map_or(self.name, |printed| &printed.row), self.alias);
        EventName { scope: self.modifiers.map_or(name.scope, Scope::of), ..name }
    }

    /// The nanoseconds in its unit, if that is one of time, such as `msec`, or if it has none.
    pub(super) fn nanos_in_unit(&self) -> Option<f64> {
        let unit = self.unit.unwrap_or("ns");
        parse_time(&format!("1{}", unit.strip_suffix("ec").unwrap_or(unit))).ok().map(|nanos| nanos as f64)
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
            is_sampled: event.method.is_sampled(),
            read_with: event.read_with,
            group: event.group,
            printed: event.printed.as_deref(),
            is_silent: false,
        }
    }
}

#[derive(PartialEq, Eq, Hash)]
pub(super) struct Setting<'a> {
    pub core_type: Option<String>,
    pub scope: Scope,
    pub cgroup: Option<&'a str>,
}

pub(super) struct Catalog<'a> {
    pub signals: &'a [Signal<'a>],
    pub meanings: Vec<EventName>,
    /// The plainest come first.
    pub settings: IndexSet<Setting<'a>>,
    /// The positions of the signals that count each thing.
    by_meaning: FxHashMap<(EventName, Option<&'a str>), Vec<usize>>,
    /// The PMU that stands for all cores, though its name could be that of one type.
    only_pmu: Option<String>,
}

impl<'a> Catalog<'a> {
    pub fn new(signals: &'a [Signal<'a>]) -> Self {
        let mut meanings: Vec<EventName> = signals.iter().map(Signal::meaning).collect();
        // Arm servers number even their only core PMU, and `cycles` then counts on the same cores as its events.
        let pmus: IndexSet<&String> = meanings.iter().filter_map(|name| name.core_type.as_ref()).collect();
        let only_pmu = pmus.first().filter(|pmu| pmus.len() == 1 && **pmu == "armv8_pmuv3_0").map(|&pmu| pmu.clone());
        let mut settings = IndexSet::new();
        let mut by_meaning: FxHashMap<_, Vec<usize>> = FxHashMap::default();
        for (position, (signal, name)) in signals.iter().zip(&mut meanings).enumerate() {
            name.core_type.take_if(|_| only_pmu.is_some());
            settings.insert(Setting {
                core_type: name.core_type.clone(),
                scope: name.scope.clone(),
                cgroup: signal.cgroup,
            });
            if signal.printed.is_none() {
                by_meaning.entry((name.clone(), signal.cgroup)).or_default().push(position);
            }
        }
        for copies in by_meaning.values_mut().filter(|copies| copies.iter().any(|&copy| !signals[copy].is_silent)) {
            copies.retain(|&copy| !signals[copy].is_silent);
        }
        settings.sort_by_key(|setting| (setting.core_type.is_some(), setting.scope != Scope::All));
        Catalog { signals, meanings, settings, by_meaning, only_pmu }
    }

    /// The positions of all signals that count what the one at `position` does.
    pub fn copies_of(&self, position: usize) -> &[usize] {
        let key = (self.meanings[position].clone(), self.signals[position].cgroup);
        self.by_meaning.get(&key).filter(|_| self.signals[position].printed.is_none()).map_or(&[], Vec::as_slice)
    }

    /// Whether the event that a formula calls `name` was counted in this setting.
    pub fn has(&self, name: &str, setting: &Setting<'a>) -> bool {
        self.find(EventName::parse(name), setting, true, true).is_some()
    }

    /// The first copy of an event. The setting may supply its type of core and its scope.
    fn find(&self, mut name: EventName, setting: &Setting<'a>, takes_type: bool, takes_scope: bool) -> Option<usize> {
        if name.core_type == self.only_pmu || name.core_type.is_none() {
            name.core_type = setting.core_type.clone().filter(|_| takes_type);
        }
        if takes_scope {
            name.scope = setting.scope.clone();
        }
        let first = |name: &EventName| Some(self.by_meaning.get(&(name.clone(), setting.cgroup))?[0]);
        // Clocks, faults and the like belong to no type of core, and serve every type.
        let shared = || (!name.is_counted_by_cores()).then(|| EventName { core_type: None, ..name.clone() });
        first(&name).or_else(|| first(&shared()?))
    }

    /// An expanded formula with a signal's position in place of each event, if all were counted.
    ///
    /// A formula that states no scope takes the setting's, and a user's formula does the same for the type of core.
    pub fn resolve(&self, formula: &Expr, setting: &Setting<'a>, origin: Origin) -> Option<Expr> {
        let mut names = FxHashMap::default();
        for spelling in formula.names() {
            if !names.contains_key(spelling) {
                names.insert(spelling, EventName::parse(spelling));
            }
        }
        let takes_scope = names.values().all(|name| name.scope == Scope::All);
        let takes_type = origin != Origin::Custom || names.values().all(|name| name.core_type.is_none());
        formula.replaced(&mut |leaf| match leaf {
            Expr::Name(spelling) => {
                let position = self.find(names[spelling.as_str()].clone(), setting, takes_type, takes_scope)?;
                if origin == Origin::Custom {
                    // A user may set two spellings of one count against each other.
                    let as_spelled = self.copies_of(position).iter().find(|&&copy| self.signals[copy].name == spelling);
                    return Some(Expr::Input(*as_spelled.unwrap_or(&position)));
                }
                let factor = match self.meanings[position].base.as_str() {
                    "task-clock" | "cpu-clock" => self.signals[position].nanos_in_unit()?,
                    "user_time" | "system_time" => self.signals[position].nanos_in_unit()? / 1e9,
                    _ => 1.0,
                };
                Some(Expr::Input(position).times(factor))
            }
            Expr::Constant(_) => None,
            other => Some(other.clone()),
        })
    }
}

/// The signals that a resolved formula draws on, each once, from left to right.
pub(super) fn inputs_of(formula: &Expr) -> IndexSet<usize> {
    formula.leaves().filter_map(|leaf| if let Expr::Input(position) = leaf { Some(*position) } else { None }).collect()
}
