//! Finds the formulas that fit the machine, where the recording leaves its model or its constants open.
//!
//! Each *reading* of what is unknown is tried. perf counts only the events that its formulas need, so the
//! readings that explain the most events are the right ones. A metric on which those disagree is ambiguous.

use indexmap::IndexMap;
use rustc_hash::FxHashSet;

use super::builtin::Core;
use super::catalog::{Catalog, Setting, inputs_of};
use super::expand::{Definition, Expander, Table};
use super::facts::Facts;
use super::{Metric, is_common_event};

/// The constants that are either 0 or 1, and can therefore be told from the events.
const SWITCHES: [&str; 4] = ["smt_on", "core_wide", "target_cpu", "has_pmem"];

/// A metric whose tree has signals' positions for inputs.
pub(super) struct Found {
    pub metric: Metric,
    /// Whether another reading gives it another formula.
    pub is_ambiguous: bool,
    /// Whether a figure that perf printed is to be trusted more.
    pub is_doubtful: bool,
}

impl From<Metric> for Found {
    fn from(metric: Metric) -> Self {
        Found { metric, is_ambiguous: false, is_doubtful: false }
    }
}

/// A catalog's events in one setting.
#[derive(Clone, Copy)]
pub(super) struct Events<'a> {
    pub catalog: &'a Catalog<'a>,
    pub setting: &'a Setting<'a>,
}

impl Events<'_> {
    /// The metrics of a table that these events allow.
    pub fn metrics(self, table: &Table, facts: &Facts) -> Vec<Metric> {
        let expander = Expander { table, facts, has_event: &|name| self.catalog.has(name, self.setting) };
        let bind = |definition: &Definition| {
            let resolve =
                |formula| self.catalog.resolve(&expander.expand(formula)?, self.setting, definition.metric.origin);
            let tree = definition.formulas.iter().find_map(|formula| resolve(formula))?;
            Some(Metric { tree: tree.times(definition.scale), ..definition.metric.clone() })
        };
        table.definitions.iter().filter_map(bind).collect()
    }

    /// The built-in shares of the cores that the events may be from, and one of those cores.
    pub fn shares(self, facts: &Facts) -> (Vec<Found>, Option<&'static Core>) {
        // Most recordings have only generic events, and need not wait for the families to load.
        if self.catalog.meanings.iter().all(|name| name.base != "slots" && is_common_event(&name.base)) {
            return (Vec::new(), None);
        }
        let has = |name: &String| self.catalog.has(name, self.setting);
        let mut cores = Core::candidates(facts.cpu.as_ref(), self.setting.core_type.as_deref());
        cores.retain(|core| facts.cpu.is_some() || !core.counting.lacks.iter().any(has));
        cores.retain(|core| core.own_events.iter().any(has) || facts.cpu.is_some());
        let readings = cores.iter().flat_map(|&core| {
            let facts = facts.assuming(core.constants.iter().map(|(name, value)| (name.as_str(), *value)));
            self.readings(&core.table, &facts).into_iter().map(move |metrics| (core, metrics))
        });
        let best = self.best(readings.collect());
        let core = best.first().map(|(core, _)| *core);
        let is_doubtful = facts.cpu.is_none() && best.iter().any(|(core, _)| core.counting.prefer_printed);
        (agreed(best).into_iter().map(|found| Found { is_doubtful, ..found }).collect(), core)
    }

    /// The metrics of one of perf's tables.
    pub fn perf_metrics(self, table: &Table, facts: &Facts) -> Vec<Found> {
        agreed(self.best(self.readings(table, facts).into_iter().map(|metrics| ((), metrics)).collect()))
    }

    /// The metrics under each combination of the switches that are unknown.
    fn readings(self, table: &Table, facts: &Facts) -> Vec<Vec<Metric>> {
        let is_open = |name: &&str| !facts.constants.contains_key(*name) && table.mentions(name);
        let open: Vec<&str> = SWITCHES.into_iter().filter(is_open).collect();
        let reading = |bits: u32| {
            let values = open.iter().enumerate().map(|(bit, name)| (*name, f64::from(bits >> bit & 1)));
            self.metrics(table, &facts.assuming(values))
        };
        (0..1 << open.len()).map(reading).collect()
    }

    /// The readings that explain the most events: first by their shares, and then by all their metrics.
    fn best<T>(self, mut readings: Vec<(T, Vec<Metric>)>) -> Vec<(T, Vec<Metric>)> {
        let explained = |metrics: &[Metric]| {
            let events = |only_shares: bool| {
                let metrics = metrics.iter().filter(|metric| metric.is_share || !only_shares);
                metrics.flat_map(|metric| inputs_of(&metric.tree)).collect::<FxHashSet<_>>().len()
            };
            (events(true), events(false))
        };
        let most = readings.iter().map(|(_, metrics)| explained(metrics)).max();
        readings.retain(|(_, metrics)| Some(explained(metrics)) == most);
        readings
    }
}

/// Each metric of any reading, once.
fn agreed<T>(readings: Vec<(T, Vec<Metric>)>) -> Vec<Found> {
    let mut found: IndexMap<String, Found> = IndexMap::new();
    for metric in readings.into_iter().flat_map(|(_, metrics)| metrics) {
        match found.get_mut(&metric.name) {
            Some(earlier) => earlier.is_ambiguous |= earlier.metric.tree != metric.tree,
            None => drop(found.insert(metric.name.clone(), metric.into())),
        }
    }
    found.into_values().collect()
}
