//! The open counters of a plan, which are read together.
//!
//! On a hybrid CPU, a task's counter for one core type stands still on the other types, just as it does while it
//! waits for the PMU. Only the waiting may be made up for, so the time on other core types must be known.

use std::ops::Range;

use indexmap::IndexMap;

use super::counter::{Counter, Group, Reading, counting_attr, dummy};
use super::host::failed;
use super::kernel::{Kernel, Request, Site};
use super::open::{Opener, Role};
use super::plan::{Plan, Planned};
use crate::Result;
use crate::events::{Machine, Scope};
use crate::record::Nanos;

/// A *slot* is a place among the readings. Each group's members have one each, in order, and then each clock has.
#[derive(Debug, Default)]
pub(super) struct CounterSet {
    groups: Vec<Group>,
    clocks: Vec<CoreTypeClock>,
    tasks: Vec<HybridTask>,
}

/// Times a task on one core type, with an idle software counter on each CPU. It takes nothing from the PMU.
#[derive(Debug)]
struct CoreTypeClock {
    tid: i32,
    counters: Vec<Counter>,
}

/// One task's groups on a hybrid CPU.
#[derive(Debug, Default)]
struct HybridTask {
    /// Each group's core type, and its slots.
    groups: Vec<(usize, Range<usize>)>,
    /// The slot of each core type's clock. If every type has just one group, the groups time each other instead.
    clocks: Vec<usize>,
}

impl CounterSet {
    /// With `inherit`, a task's counters cover the threads and children that it starts.
    pub fn open(
        kernel: &'static dyn Kernel,
        machine: &Machine,
        plan: &mut Plan,
        sites: &[Site],
        inherit: bool,
    ) -> Result<Self> {
        let attr = |event: &Planned, role: Role, site: Site| {
            let mut attr = counting_attr(&event.encoding.code, role.leads);
            attr.set_inherit((inherit && site.tid.is_some()).into());
            attr
        };
        let groups = Opener { kernel, machine, sampling: false, attr: &attr }.open(plan, sites)?;
        let mut set = CounterSet { groups, ..CounterSet::default() };
        if plan.events.iter().any(|event| event.is_core) && machine.is_hybrid() {
            set.time_core_types(kernel, &machine.core_types(), plan, inherit)?;
        }
        Ok(set)
    }

    fn time_core_types(
        &mut self,
        kernel: &'static dyn Kernel,
        types: &[Vec<u32>],
        plan: &Plan,
        inherit: bool,
    ) -> Result<()> {
        let mut tasks: IndexMap<i32, HybridTask> = IndexMap::new();
        let mut next_slot = 0;
        for group in &self.groups {
            let slots = next_slot..next_slot + group.members.len();
            next_slot = slots.end;
            if let (Some(tid), Scope::Cores(cpus)) =
                (group.site.tid, &plan.events[group.members[0].event].encoding.scope)
            {
                let core_type = types.iter().position(|own| own == cpus);
                tasks.entry(tid).or_default().groups.extend(core_type.map(|core_type| (core_type, slots)));
            }
        }
        let mut attr = counting_attr(&dummy(), true);
        attr.set_inherit(inherit.into());
        for (&tid, task) in &mut tasks {
            let has_one_group = |core_type| task.groups.iter().filter(|(own, _)| *own == core_type).count() == 1;
            if (0..types.len()).all(has_one_group) {
                continue;
            }
            for cpus in types {
                let open = |&cpu| Counter::open(kernel, &attr, Site { tid: Some(tid), ..Site::whole_cpu(cpu) }, None);
                let counters = match cpus.iter().map(open).collect() {
                    // The thread has ended, and will count nothing.
                    Err::<_, std::io::Error>(error) if error.raw_os_error() == Some(libc::ESRCH) => Vec::new(),
                    opened => opened.map_err(failed("time a thread on each CPU"))?,
                };
                task.clocks.push(next_slot + self.clocks.len());
                self.clocks.push(CoreTypeClock { tid, counters });
            }
        }
        self.tasks = tasks.into_values().collect();
        Ok(())
    }

    /// The event and the site of each slot that is not a clock's.
    pub fn counters(&self) -> impl Iterator<Item = (usize, Site)> {
        self.groups.iter().flat_map(|group| group.members.iter().map(|member| (member.event, group.site)))
    }

    pub fn slots(&self) -> usize {
        self.counters().count() + self.clocks.len()
    }

    /// Starts the counters whose thread, if they have one, passes the test.
    pub fn enable(&self, is_wanted: impl Fn(Option<i32>) -> bool) -> Result<()> {
        for counter in self.clocks.iter().filter(|clock| is_wanted(Some(clock.tid))).flat_map(|clock| &clock.counters) {
            counter.control(Request::Enable).map_err(failed("start the counters"))?;
        }
        self.groups.iter().filter(|group| is_wanted(group.site.tid)).try_for_each(Group::enable)
    }

    /// Fills in a reading for each slot.
    pub fn read(&self, mut readings: &mut [Reading]) -> Result<()> {
        for group in &self.groups {
            let own;
            (own, readings) = readings.split_at_mut(group.members.len());
            group.read(own).map_err(failed("read a group of counters"))?;
        }
        for (clock, reading) in self.clocks.iter().zip(readings) {
            let add = |sum: Reading, counter: &Counter| counter.reading().map(|part| sum.plus(part));
            *reading = clock.counters.iter().try_fold(Reading::default(), add).map_err(failed("read a clock"))?;
        }
        Ok(())
    }

    /// Turns `readings` into the changes since `earlier`. Time on another core type no longer counts as enabled.
    pub fn subtract(&self, readings: &mut [Reading], earlier: &[Reading]) {
        readings.iter_mut().zip(earlier).for_each(|(reading, earlier)| *reading = reading.since(*earlier));
        for task in &self.tasks {
            if task.clocks.is_empty() { task.share_waiting(readings) } else { task.discount_other_types(readings) }
        }
    }
}

impl HybridTask {
    /// Time in which no group ran was lost to another profiler, on a core type that we cannot tell.
    fn share_waiting(&self, changes: &mut [Reading]) {
        let leaders = || self.groups.iter().map(|(_, slots)| changes[slots.start]);
        // The groups are read one after another. The shortest time leaves the gaps between the reads out.
        let enabled = leaders().map(|leader| leader.enabled).min().unwrap_or(0);
        let running = leaders().map(|leader| leader.running).sum();
        for slot in self.groups.iter().flat_map(|(_, slots)| slots.clone()) {
            changes[slot].enabled =
                Reading { value: changes[slot].running, enabled, running }.estimate().unwrap_or(enabled);
        }
    }

    fn discount_other_types(&self, changes: &mut [Reading]) {
        let anywhere: Nanos = self.clocks.iter().map(|&clock| changes[clock].running).sum();
        for (core_type, slots) in &self.groups {
            let here = changes[self.clocks[*core_type]].running;
            for change in &mut changes[slots.clone()] {
                // The clock of the core type that the task is on moves between our reads. Each of these two
                // figures avoids one of the clocks, so the smaller never takes that movement for waiting.
                change.enabled = here.min(change.enabled.saturating_sub(anywhere - here)).max(change.running);
            }
        }
    }
}
