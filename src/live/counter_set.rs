//! A plan's open counters, which are read together.
//!
//! A task's counter for one kind of core stands still on the other kinds, just as it does while it waits for
//! the PMU. To tell the two apart, a *witness* counter runs on each kind of core that an event leaves out,
//! and its running time is taken off that event's enabled time.

use indexmap::IndexMap;

use super::counter::{Counter, Site};
use super::plan::{Group, Kernel, Plan};
use super::readings::{Cell, Reading, read_groups};
use crate::events::{Encoding, Machine, Scope};
use crate::{Error, Result};

#[derive(Debug)]
pub(super) struct CounterSet<C = Counter> {
    /// The plan's groups, then one for each witness.
    pub groups: Vec<Group<C>>,
    pub cells: Vec<Cell>,
    /// Each slot whose event leaves kinds of core out, and the slots of their witnesses.
    watched: Vec<(usize, Vec<usize>)>,
}

impl<C> Default for CounterSet<C> {
    fn default() -> Self {
        CounterSet { groups: Vec::new(), cells: Vec::new(), watched: Vec::new() }
    }
}

impl<C> CounterSet<C> {
    pub fn open(machine: &Machine, plan: &mut Plan, kernel: &impl Kernel<Counter = C>, sites: &[Site]) -> Result<Self> {
        let groups = plan.open(kernel, sites)?;
        let mut set = CounterSet { cells: Cell::all(plan, &groups), groups, watched: Vec::new() };
        if plan.events.iter().any(|event| matches!(event.encoding.scope, Scope::Cores(_))) {
            // Arm's PMU lists its CPUs even where it is the only one.
            if let kinds @ [_, _, ..] = &machine.encode("cycles:u")?[..] {
                set.add_witnesses(plan, kernel, kinds)?;
            }
        }
        Ok(set)
    }

    /// `kinds` has an event for each kind of core.
    fn add_witnesses(&mut self, plan: &Plan, kernel: &impl Kernel<Counter = C>, kinds: &[Encoding]) -> Result<()> {
        let first_slot = self.slots();
        let mut witnesses: IndexMap<(Site, usize), usize> = IndexMap::new();
        for cell in self.cells.iter().filter(|cell| cell.take_turns && cell.site.tid.is_some()) {
            let is_left_out = |&kind: &usize| {
                cell.parts.iter().all(|&(event, _)| plan.events[event].encoding.scope != kinds[kind].scope)
            };
            let slot_of = |kind| first_slot + witnesses.insert_full((cell.site, kind), cell.parts[0].0).0;
            let slots: Vec<usize> = (0..kinds.len()).filter(is_left_out).map(slot_of).collect();
            if !slots.is_empty() {
                self.watched.extend(cell.parts.iter().map(|&(_, slot)| (slot, slots.clone())));
            }
        }
        for ((site, kind), event) in witnesses {
            let counter = kernel.open(&kinds[kind], site, None).map_err(|error| {
                let (name, cause) = (&plan.events[event].encoding.name, kernel.explain(&error, &kinds[kind], site));
                Error::Unusable(format!("cannot measure {name}: the other kinds of core cannot be timed: {cause}"))
            })?;
            self.groups.push(Group { site, members: vec![(event, counter)] });
        }
        Ok(())
    }

    /// How many counters it has.
    pub fn slots(&self) -> usize {
        self.groups.iter().map(|group| group.members.len()).sum()
    }

    fn discount_time_elsewhere(&self, readings: &mut [Reading]) {
        for (slot, witnesses) in &self.watched {
            let elsewhere = witnesses.iter().map(|&witness| readings[witness].running).sum();
            // A witness's own enabled time was read in one call with its running time.
            let here = readings[witnesses[0]].enabled.saturating_sub(elsewhere);
            readings[*slot].enabled = readings[*slot].enabled.min(here);
        }
    }
}

impl CounterSet {
    /// Fills in a reading for each of its slots.
    pub fn read(&self, readings: &mut [Reading]) -> Result<()> {
        read_groups(&self.groups, readings)?;
        self.discount_time_elsewhere(readings);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Obliging;

    impl Kernel for Obliging {
        type Counter = ();

        fn open(&self, _: &Encoding, _: Site, _: Option<&()>) -> std::io::Result<()> {
            Ok(())
        }

        fn has_watchdog(&self) -> bool {
            false
        }

        fn explain(&self, error: &std::io::Error, _: &Encoding, _: Site) -> String {
            error.to_string()
        }
    }

    /// A machine with these PMUs: each one's name, number and CPUs.
    fn machine_with(pmus: &[(&str, &str, &str)]) -> (tempfile::TempDir, Machine) {
        let sysfs = tempfile::tempdir().unwrap();
        for (pmu, number, cpus) in pmus {
            let folder = sysfs.path().join("bus/event_source/devices").join(pmu);
            std::fs::create_dir_all(&folder).unwrap();
            std::fs::write(folder.join("type"), number).unwrap();
            std::fs::write(folder.join("cpus"), cpus).unwrap();
        }
        let options = crate::events::MachineOptions { sysfs: Some(sysfs.path().into()), ..Default::default() };
        (sysfs, Machine::new(&options).unwrap())
    }

    #[test]
    fn the_only_kind_of_core_needs_no_witness_and_is_scaled() {
        let (_sysfs, machine) = machine_with(&[("armv8_pmuv3_0", "8", "0-3")]);
        let mut plan = Plan::new(&machine, &["armv8_pmuv3_0/config=8/"], true).unwrap();
        let set = CounterSet::open(&machine, &mut plan, &Obliging, &[Site { tid: Some(0), cpu: None }]).unwrap();
        let mut readings = vec![Reading { value: 300, enabled: 100, running: 50 }; set.slots()];
        set.discount_time_elsewhere(&mut readings);
        let estimates: Vec<_> = set.cells[0].estimates(|slot| readings[slot]).map(|(_, count, _)| count).collect();
        assert_eq!((set.slots(), estimates), (1, vec![Some(600)]));
    }

    #[test]
    fn time_on_a_kind_of_core_that_is_not_counted_is_not_made_up_for() {
        let (_sysfs, machine) = machine_with(&[("cpu_core", "4", "0-1"), ("cpu_atom", "10", "2-3")]);
        // Each slot has its count and its running time, out of 100.
        for (case, list, slots, want) in [
            ("moved", "cpu_core/cycles/", &[(600, 60), (7, 40)][..], &[600][..]),
            ("moved and waited", "cpu_core/cycles/", &[(300, 30), (7, 40)], &[600]),
            ("never there", "cpu_core/cycles/", &[(0, 0), (7, 100)], &[0]),
            ("one witness", "cpu_atom/cycles/,cpu_atom/branches/", &[(5, 40), (6, 40), (7, 60)], &[5, 6]),
            ("no witness", "cycles", &[(600, 60), (400, 40)], &[600, 400]),
        ] {
            let mut plan = Plan::new(&machine, &[list], true).unwrap();
            let set = CounterSet::open(&machine, &mut plan, &Obliging, &[Site { tid: Some(0), cpu: None }]).unwrap();
            assert_eq!(set.slots(), slots.len(), "{case}");
            let mut readings: Vec<_> =
                slots.iter().map(|&(value, running)| Reading { value, enabled: 100, running }).collect();
            set.discount_time_elsewhere(&mut readings);
            let estimates = set.cells.iter().flat_map(|cell| cell.estimates(|slot| readings[slot]));
            assert_eq!(estimates.map(|(_, count, _)| count.unwrap()).collect::<Vec<_>>(), want, "{case}");
        }
    }
}
