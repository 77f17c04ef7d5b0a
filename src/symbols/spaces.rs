//! Follows what each process has mapped, through forks, execs and exits.

use std::collections::VecDeque;
use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};

use super::ranges::SharedRanges;
use super::{Location, ModuleIndex};
use crate::golden;
use crate::record::{Mode, Task};

/// A process is still sampled while the kernel tears it down, so this many ended ones are remembered.
const ENDED_PROCESSES_KEPT: usize = 1024;
const RECENT_REGIONS: usize = 1024;

/// What a range of addresses holds.
#[derive(Debug, Clone, Copy)]
pub(super) enum Region {
    /// Part of a module. An address less `bias`, wrapping, is an offset in it.
    Module { module: ModuleIndex, bias: u64 },
    /// Code that this process generated.
    Generated { pid: i32 },
}

/// Names one state of an address space: under equal layouts, an address means the same code.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(crate) struct Layout(u64);

/// A process, or the kernel alone, as it is mapped at one moment.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct View {
    pub(super) pid: Option<i32>,
    pub(crate) layout: Layout,
}

impl View {
    /// Whether the recording has shown any of the process's code.
    #[inline]
    pub(super) fn has_mappings(self) -> bool {
        self.layout.0 as u32 != 0
    }
}

/// The regions that were found lately. Like a TLB, it spares most addresses the search.
pub(super) struct RecentRegions(Box<[Recent; RECENT_REGIONS]>);

#[derive(Clone, Copy)]
struct Recent {
    owner: (Layout, Mode),
    start: u64,
    length: u64,
    module: ModuleIndex,
    bias: u64,
}

impl RecentRegions {
    pub(super) fn new() -> Self {
        let unused = Recent { owner: Default::default(), start: 0, length: 0, module: ModuleIndex::UNKNOWN, bias: 0 };
        RecentRegions(Box::new([unused; RECENT_REGIONS]))
    }

    #[inline]
    fn slot(layout: Layout, address: u64) -> usize {
        // The addresses within 256 KiB share a slot.
        golden::slot((address >> 18) ^ (layout.0 << 8), RECENT_REGIONS)
    }

    #[inline]
    pub(super) fn get(&self, layout: Layout, mode: Mode, address: u64) -> Option<Location> {
        let recent = &self.0[Self::slot(layout, address)];
        let is_hit = recent.owner == (layout, mode) && address.wrapping_sub(recent.start) < recent.length;
        is_hit.then(|| Location { module: recent.module, offset: address.wrapping_sub(recent.bias) })
    }

    /// Notes that `address` is at `found`, and that the rest of `range` follows from it.
    pub(super) fn insert(&mut self, layout: Layout, mode: Mode, address: u64, range: Range<u64>, found: Location) {
        let (length, bias) = (range.end - range.start, address.wrapping_sub(found.offset));
        let recent = Recent { owner: (layout, mode), start: range.start, length, module: found.module, bias };
        self.0[Self::slot(layout, address)] = recent;
    }
}

#[derive(Debug, Default)]
struct Space {
    regions: SharedRanges<Region>,
    version: u32,
}

#[derive(Debug, Default)]
struct Process {
    space: Space,
    threads: FxHashSet<i32>,
}

#[derive(Debug, Default)]
pub(super) struct Spaces {
    kernel: Space,
    processes: FxHashMap<i32, Process>,
    ended: VecDeque<i32>,
    versions: u32,
}

impl Spaces {
    /// Adds a region to a process, or with `None` to the kernel.
    pub(super) fn map(&mut self, pid: Option<i32>, range: Range<u64>, region: Region) {
        self.versions = self.versions.wrapping_add(1);
        let space = match pid {
            Some(pid) => &mut self.processes.entry(pid).or_default().space,
            None => &mut self.kernel,
        };
        space.regions.insert(range, region);
        space.version = self.versions;
    }

    pub(super) fn add_thread(&mut self, task: Task) {
        self.processes.entry(task.pid).or_default().threads.insert(task.tid);
    }

    pub(super) fn exec(&mut self, task: Task) {
        self.processes.remove(&task.pid);
        self.add_thread(task);
    }

    pub(super) fn fork(&mut self, parent: Task, child: Task) {
        if child.pid != parent.pid && child.pid == child.tid {
            let inherited = |Process { space, .. }: &mut Process| Space { regions: space.regions.fork(), ..*space };
            let space = self.processes.get_mut(&parent.pid).map(inherited).unwrap_or_default();
            self.processes.insert(child.pid, Process { space, ..Process::default() });
        }
        self.add_thread(child);
    }

    pub(super) fn exit(&mut self, task: Task) {
        let Some(process) = self.processes.get_mut(&task.pid) else { return };
        let was_known = process.threads.remove(&task.tid);
        if !process.threads.is_empty() || !(was_known || task.pid == task.tid) {
            return;
        }
        self.ended.push_back(task.pid);
        // The id may have gone to a new process since.
        if self.ended.len() > ENDED_PROCESSES_KEPT
            && let Some(oldest) = self.ended.pop_front()
            && self.processes.get(&oldest).is_some_and(|process| process.threads.is_empty())
        {
            self.processes.remove(&oldest);
        }
    }

    #[inline]
    pub(super) fn view(&self, pid: Option<i32>) -> View {
        let user = pid.and_then(|pid| self.processes.get(&pid)).map_or(0, |process| process.space.version);
        View { pid, layout: Layout(u64::from(self.kernel.version) << 32 | u64::from(user)) }
    }

    /// The region at an address. Narrows `same` to the addresses that have the same answer.
    pub(super) fn region(&self, pid: Option<i32>, mode: Mode, address: u64, same: &mut Range<u64>) -> Option<Region> {
        let process = match mode {
            Mode::Kernel => None,
            Mode::User | Mode::Unknown => pid.and_then(|pid| self.processes.get(&pid)),
            Mode::Hypervisor | Mode::GuestKernel | Mode::GuestUser => return None,
        };
        let own = process.and_then(|process| process.space.regions.get(address, same));
        own.or_else(|| self.kernel.regions.get(address, same))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ended_processes_are_forgotten_but_not_one_whose_thread_lives() {
        let mut spaces = Spaces::default();
        let (shell, worker) = (Task { pid: 1, tid: 1 }, Task { pid: 1, tid: 2 });
        spaces.exec(shell);
        spaces.map(Some(1), 10..20, Region::Generated { pid: 1 });
        spaces.fork(shell, worker);
        spaces.exit(shell);
        for pid in 10..10_000 {
            let child = Task { pid, tid: pid };
            spaces.fork(worker, child);
            spaces.exit(child);
            assert!(spaces.region(Some(pid), Mode::User, 15, &mut (0..99)).is_some(), "samples may follow the exit");
        }
        assert_eq!(spaces.processes.len(), ENDED_PROCESSES_KEPT + 1);
        assert!(spaces.region(Some(1), Mode::User, 15, &mut (0..99)).is_some());
    }
}
