//! Reads counter groups, and turns two readings into estimated counts.

use std::io;

use indexmap::IndexMap;
use perf_event_open_sys::bindings::{
    PERF_FORMAT_GROUP, PERF_FORMAT_TOTAL_TIME_ENABLED, PERF_FORMAT_TOTAL_TIME_RUNNING,
};

use super::counter::{Counter, Site, attr_for};
use super::host::{failed, value_in};
use super::plan::{Group, Kernel, MAX_GROUP, Plan};
use super::refusal::Circumstances;
use crate::Result;
use crate::events::{Encoding, Machine, Scope};
use crate::record::{Nanos, Timing};

/// A group's read begins with its size, its enabled time and its running time.
const HEADER_WORDS: usize = 3;

/// A counter's cumulative figures.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Reading {
    pub value: u64,
    pub enabled: Nanos,
    pub running: Nanos,
}

impl Reading {
    pub fn since(self, earlier: Reading) -> Reading {
        Reading {
            value: self.value.saturating_sub(earlier.value),
            enabled: self.enabled.saturating_sub(earlier.enabled),
            running: self.running.saturating_sub(earlier.running),
        }
    }
}

/// The real kernel, asked for counters that are read.
pub(super) struct Counting<'a> {
    pub machine: &'a Machine,
    /// Whether a task's counters cover the threads and children that it starts.
    pub inherit: bool,
    /// Whether a task's counters start by themselves when it runs a program.
    pub start_at_exec: bool,
}

impl Kernel for Counting<'_> {
    type Counter = Counter;

    fn open(&self, encoding: &Encoding, site: Site, leader: Option<&Counter>) -> io::Result<Counter> {
        let mut attr = attr_for(&encoding.code);
        attr.read_format = (PERF_FORMAT_GROUP | PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING).into();
        attr.set_inherit((self.inherit && site.tid.is_some()).into());
        attr.set_enable_on_exec((self.start_at_exec && site.tid.is_some() && leader.is_none()).into());
        Counter::open(attr, site, leader)
    }

    fn has_watchdog(&self) -> bool {
        value_in("/proc/sys/kernel/nmi_watchdog") == Some(1)
    }

    fn explain(&self, error: &io::Error, encoding: &Encoding, site: Site) -> String {
        Circumstances::read(self.machine, false).explain(error, encoding, site)
    }
}

/// Reads all groups, each in one call. `readings` has a slot for each counter, in the groups' order.
pub(super) fn read_groups(groups: &[Group<Counter>], mut readings: &mut [Reading]) -> Result<()> {
    let mut buffer = [[0; 8]; HEADER_WORDS + MAX_GROUP];
    for group in groups {
        let words = &mut buffer[..HEADER_WORDS + group.members.len()];
        group.members[0].1.read(words).map_err(failed("read a group of counters"))?;
        let [enabled, running] = [words[1], words[2]].map(u64::from_ne_bytes);
        let slots;
        (slots, readings) = readings.split_at_mut(group.members.len());
        for (slot, value) in slots.iter_mut().zip(&words[HEADER_WORDS..]) {
            *slot = Reading { value: u64::from_ne_bytes(*value), enabled, running };
        }
    }
    Ok(())
}

/// The counters of one event at one site, which are estimated together.
#[derive(Debug, Clone)]
pub(super) struct Cell {
    pub site: Site,
    /// Each counter's place in [`Plan::events`], and its slot among the readings.
    pub parts: Vec<(usize, usize)>,
    /// Whether the parts are one task's counters on different kinds of core, of which one runs at a time.
    pub take_turns: bool,
}

impl Cell {
    pub fn all<C>(plan: &Plan, groups: &[Group<C>]) -> Vec<Cell> {
        let mut cells = IndexMap::new();
        let members = groups.iter().flat_map(|group| group.members.iter().map(|(index, _)| (group.site, *index)));
        for (slot, (site, index)) in members.enumerate() {
            let Encoding { name, scope, pmu, .. } = &plan.events[index].encoding;
            let take_turns = matches!(scope, Scope::Cores(_));
            // `cpu_core/cycles/` and `cpu_atom/cycles/` are one event, whether they were asked for as one or two.
            let event = pmu.as_deref().filter(|_| take_turns).and_then(|pmu| name.strip_prefix(pmu)).unwrap_or(name);
            let cell = cells.entry((event, site)).or_insert(Cell { site, parts: Vec::new(), take_turns });
            cell.parts.push((index, slot));
        }
        cells.into_values().collect()
    }

    /// Each part's event, its count scaled up for the time that it waited for the PMU, and its times.
    /// The count is `None` if the part waited throughout. `change` gives a slot's change over the interval.
    pub fn estimates(&self, change: impl Fn(usize) -> Reading) -> impl Iterator<Item = (usize, Option<u64>, Timing)> {
        let changes = || self.parts.iter().map(|&(_, slot)| change(slot));
        let shared = self.take_turns.then(|| Timing {
            enabled: changes().map(|part| part.enabled).max().unwrap_or(0),
            running: changes().map(|part| part.running).sum(),
        });
        self.parts.iter().map(move |&(event, slot)| {
            let own = change(slot);
            let Timing { enabled, running } = shared.unwrap_or(Timing { enabled: own.enabled, running: own.running });
            let scaled = |amount: u64| {
                let estimate = (u128::from(amount) * u128::from(enabled)).checked_div(running.into());
                estimate
                    .filter(|_| running < enabled)
                    .map_or(amount, |estimate| estimate.try_into().unwrap_or(u64::MAX))
            };
            match running {
                0 if enabled > 0 => (event, None, Timing { enabled, running }),
                _ => (event, Some(scaled(own.value)), Timing { enabled: scaled(own.running), running: own.running }),
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_time_spent_waiting_for_the_pmu_is_made_up_for() {
        for (case, take_turns, changes, want) in [
            ("always running", false, &[(700, 100, 100)][..], &[(Some(700), 100, 100)][..]),
            ("a quarter of the time", false, &[(700, 100, 25)], &[(Some(2800), 100, 25)]),
            ("never scheduled", false, &[(0, 100, 0)], &[(None, 100, 0)]),
            ("asleep", false, &[(0, 0, 0)], &[(Some(0), 0, 0)]),
            ("past 64 bits on the way", false, &[(1 << 60, 1 << 40, 1 << 39)], &[(Some(1 << 61), 1 << 40, 1 << 39)]),
            ("two uncore units", false, &[(10, 100, 50), (10, 100, 100)], &[(Some(20), 100, 50), (Some(10), 100, 100)]),
            ("moved between cores", true, &[(900, 100, 90), (50, 100, 10)], &[(Some(900), 90, 90), (Some(50), 10, 10)]),
            ("stayed on one kind", true, &[(900, 100, 100), (0, 100, 0)], &[(Some(900), 100, 100), (Some(0), 0, 0)]),
            ("moved and waited", true, &[(400, 100, 40), (50, 100, 10)], &[(Some(800), 80, 40), (Some(100), 20, 10)]),
        ] {
            let parts = (0..changes.len()).map(|slot| (slot, slot)).collect();
            let cell = Cell { site: Site { tid: Some(0), cpu: None }, parts, take_turns };
            let change =
                |slot: usize| Reading { value: changes[slot].0, enabled: changes[slot].1, running: changes[slot].2 };
            let got: Vec<_> =
                cell.estimates(change).map(|(_, count, time)| (count, time.enabled, time.running)).collect();
            assert_eq!(got, want, "{case}");
        }
    }
}
