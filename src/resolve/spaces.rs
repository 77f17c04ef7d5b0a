//! Follows what each process has mapped, through forks, execs and exits.

use std::collections::{BTreeMap, VecDeque};
use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::buffers;
use crate::record::{Mapping, Mode, Nanos, Record, Task};
use crate::symbols::{CodeLoad, Location, ModuleId, Process, SharedRanges, Symbols, VDSO, is_jitdump};

/// How the kernel's names for memory without a file begin.
const ANONYMOUS: [&str; 8] = ["//anon", "/anon_hugepage", "/dev/zero", "/SYSV", "/memfd:", "[anon", "[heap", "[stack"];
/// A process is still sampled while the kernel tears it down, so this many ended ones are remembered.
const ENDED_PROCESSES_KEPT: usize = 1024;
const RECENT_REGIONS: usize = 1024;

/// What a range of addresses holds.
#[derive(Debug, Clone, Copy)]
enum Region {
    /// Part of a module. An address less `bias`, wrapping, is an offset in it.
    Module { module: ModuleId, bias: u64 },
    /// Memory without a file, which holds generated code.
    Generated,
}

/// Names one state of an address space: under equal layouts, an address means the same code.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(crate) struct Layout {
    kernel: u32,
    user: u32,
}

/// A process, or the kernel alone, as it is mapped at one moment.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct View {
    pid: Option<i32>,
    pub layout: Layout,
    /// A hash of the layout.
    pub(super) salt: u64,
}

impl View {
    /// Whether the recording has shown any of the process's code.
    pub(super) fn has_mappings(&self) -> bool {
        self.layout.user != 0
    }
}

/// A region that was found lately. Like an entry of a TLB, it spares most addresses the search.
#[derive(Clone, Copy, Default)]
struct RecentRegion {
    owner: (Layout, Mode),
    start: u64,
    length: u64,
    module: ModuleId,
    bias: u64,
}

#[derive(Debug, Default)]
struct Space {
    regions: SharedRanges<Region>,
    /// The module of the generated code that no jitdump file describes. Its offsets are addresses.
    generated: Option<ModuleId>,
    /// The functions of a jitdump file. They are kept apart because a compiler maps its memory again and again.
    compiled: SharedRanges<Region>,
    version: u32,
    /// The time of its fork or exec.
    start: Option<Nanos>,
    /// The threads that keep it alive.
    threads: FxHashSet<i32>,
}

/// The address spaces of one recording, and the symbols of what is mapped into them.
pub(crate) struct AddressSpaces {
    pub symbols: Symbols,
    /// The end of the highest code that any process has mapped.
    pub(super) highest_user_address: u64,
    kernel: Space,
    processes: FxHashMap<i32, Space>,
    ended: VecDeque<i32>,
    /// The functions of jitdump files whose time is still to come, with their processes, and the earliest such time.
    coming: BTreeMap<Nanos, Vec<(i32, CodeLoad)>>,
    next_load: Nanos,
    versions: u32,
    recent: Box<[RecentRegion; RECENT_REGIONS]>,
    /// Caches of demangled names, by a function's start and end, and by address.
    pub(super) demangled: FxHashMap<(Location, u64), Arc<str>>,
    pub(super) names: FxHashMap<Location, Arc<str>>,
}

impl AddressSpaces {
    pub(super) fn new(symbols: Symbols) -> Self {
        let (kernel, processes, ended, demangled, names) = Default::default();
        let recent = Box::new([RecentRegion::default(); RECENT_REGIONS]);
        AddressSpaces {
            symbols,
            highest_user_address: 0,
            kernel,
            processes,
            ended,
            coming: BTreeMap::new(),
            next_load: Nanos::MAX,
            versions: 0,
            recent,
            demangled,
            names,
        }
    }

    pub(super) fn observe(&mut self, record: &Record<'_>) {
        match *record {
            Record::About(about) => self.symbols.learn(about),
            Record::Mapping(mapping) if mapping.pid.is_none() => {
                if let Some((module, range)) = self.symbols.add_kernel(mapping) {
                    self.map(None, range.clone(), Region::Module { module, bias: range.start });
                }
            }
            Record::Mapping(mapping @ &Mapping { pid: Some(pid), executable, path, .. })
                if executable || self.symbols.is_bytecode(path) =>
            {
                self.map_user(pid, mapping)
            }
            Record::Thread { task, exec, time, .. } => {
                if exec {
                    self.processes.insert(task.pid, Space { start: time, ..Space::default() });
                }
                self.add_thread(task);
            }
            Record::Fork { parent, child, time } => self.fork(parent, child, time),
            Record::Exit { task, .. } => self.exit(task),
            _ => {}
        }
    }

    /// Maps the code that was generated up to `time`. Says whether there was any, which ends all views.
    #[inline]
    pub(super) fn advance(&mut self, time: Nanos) -> bool {
        let is_due = time >= self.next_load;
        if is_due {
            self.map_compiled(time);
        }
        is_due
    }

    #[cold]
    fn map_compiled(&mut self, time: Nanos) {
        while let Some(due) = self.coming.first_entry().filter(|entry| *entry.key() <= time) {
            for (pid, CodeLoad { addresses, start, .. }) in due.remove() {
                let Some(space) = self.processes.get_mut(&pid) else { continue };
                let bias = addresses.start.wrapping_sub(start.offset);
                space.compiled.insert(addresses, Region::Module { module: start.module, bias });
                self.versions = self.versions.wrapping_add(1);
                space.version = self.versions;
            }
        }
        self.next_load = self.coming.keys().next().copied().unwrap_or(Nanos::MAX);
    }

    /// Whether the recording has shown any code at all.
    pub(super) fn has_mappings(&self) -> bool {
        self.versions > 0
    }

    /// A process as it is mapped now. The view lasts until the next record is observed.
    pub fn view(&self, pid: Option<i32>) -> View {
        let user = pid.and_then(|pid| self.processes.get(&pid)).map_or(0, |space| space.version);
        let layout = Layout { kernel: self.kernel.version, user };
        View { pid, layout, salt: foldhash::quality::FixedState::with_seed(1).hash_one(layout) }
    }

    /// Places an address in its module. The addresses of branch records have [`Mode::Unknown`].
    #[inline]
    pub fn locate(&mut self, view: &View, mode: Mode, address: u64) -> Location {
        // The addresses within 256 KiB share a slot.
        let slot = buffers::cache_slot((address >> 18) ^ view.salt, RECENT_REGIONS);
        let recent = &self.recent[slot];
        if recent.owner != (view.layout, mode) || address.wrapping_sub(recent.start) >= recent.length {
            self.recent[slot] = self.search(view, mode, address);
        }
        Location { module: self.recent[slot].module, offset: address.wrapping_sub(self.recent[slot].bias) }
    }

    #[inline(never)]
    fn search(&mut self, view: &View, mode: Mode, address: u64) -> RecentRegion {
        // The upper half of a 64-bit address space is the kernel's.
        let is_upper = address >> 63 == 1;
        let mut same = if is_upper { 1 << 63..u64::MAX } else { 0..1 << 63 };
        let process = view.pid.and_then(|pid| self.processes.get(&pid));
        let spaces = match mode {
            Mode::Kernel => [None, Some(&self.kernel)],
            Mode::User | Mode::Unknown => [process, Some(&self.kernel)],
            Mode::Hypervisor | Mode::GuestKernel | Mode::GuestUser => [None, None],
        };
        let region_in = |space: &Space| match space.regions.get(address, &mut same)? {
            Region::Generated => space.compiled.get(address, &mut same).or(Some(Region::Generated)),
            region => Some(region),
        };
        let (module, bias) = match spaces.into_iter().flatten().find_map(region_in) {
            Some(Region::Module { module, bias }) => (module, bias),
            Some(Region::Generated) => (process.and_then(|space| space.generated).unwrap_or(ModuleId::UNKNOWN), 0),
            None if mode == Mode::Kernel || (mode == Mode::Unknown && is_upper) => (ModuleId::UNKNOWN_KERNEL, 0),
            None => (ModuleId::UNKNOWN, 0),
        };
        RecentRegion { owner: (view.layout, mode), start: same.start, length: same.end - same.start, module, bias }
    }

    fn map_user(&mut self, pid: i32, mapping: &Mapping<'_>) {
        let process = Process { pid, start: self.processes.get(&pid).and_then(|space| space.start) };
        if is_jitdump(mapping.path) {
            for load in self.symbols.add_jitdump(process, mapping) {
                self.next_load = self.next_load.min(load.time);
                self.coming.entry(load.time).or_default().push((pid, load));
            }
            return;
        }
        let end = mapping.start.saturating_add(mapping.length);
        let region = if mapping.path.is_empty() || ANONYMOUS.iter().any(|name| mapping.path.starts_with(name)) {
            let module = self.symbols.add_generated(process, mapping.start..end);
            self.processes.entry(pid).or_default().generated = Some(module);
            Region::Generated
        } else {
            // Old kernels report the vDSO's address as its file offset.
            let file_offset = if mapping.path == VDSO { 0 } else { mapping.file_offset };
            let (module, file_offset) = self.symbols.add_file(&Mapping { file_offset, ..*mapping });
            Region::Module { module, bias: mapping.start.wrapping_sub(file_offset) }
        };
        self.highest_user_address = self.highest_user_address.max(end);
        self.map(Some(pid), mapping.start..end, region);
    }

    /// Adds a region to a process, or with `None` to the kernel.
    fn map(&mut self, pid: Option<i32>, range: Range<u64>, region: Region) {
        self.versions = self.versions.wrapping_add(1);
        let space = pid.map_or(&mut self.kernel, |pid| self.processes.entry(pid).or_default());
        space.regions.insert(range, region);
        space.version = self.versions;
    }

    fn add_thread(&mut self, task: Task) {
        self.processes.entry(task.pid).or_default().threads.insert(task.tid);
    }

    fn fork(&mut self, parent: Task, child: Task, time: Option<Nanos>) {
        if child.pid != parent.pid && child.pid == child.tid {
            self.advance(time.unwrap_or(0));
            let inherited = |space: &mut Space| Space {
                regions: space.regions.fork(),
                compiled: space.compiled.fork(),
                generated: space.generated,
                version: space.version,
                ..Space::default()
            };
            let mut space = self.processes.get_mut(&parent.pid).map(inherited).unwrap_or_default();
            // The child may generate other code than its parent at the same addresses.
            if let Some(module) = &mut space.generated {
                *module = self.symbols.inherit_generated(*module, Process { pid: child.pid, start: time });
                self.versions = self.versions.wrapping_add(1);
                space.version = self.versions;
            }
            self.processes.insert(child.pid, Space { start: time, ..space });
        }
        self.add_thread(child);
    }

    fn exit(&mut self, task: Task) {
        let Some(space) = self.processes.get_mut(&task.pid) else { return };
        let was_known = space.threads.remove(&task.tid);
        if !space.threads.is_empty() || !(was_known || task.pid == task.tid) {
            return;
        }
        self.ended.push_back(task.pid);
        // The id may have gone to a new process since.
        if self.ended.len() > ENDED_PROCESSES_KEPT
            && let Some(oldest) = self.ended.pop_front()
            && self.processes.get(&oldest).is_some_and(|space| space.threads.is_empty())
        {
            self.processes.remove(&oldest);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::symbols::{Detail, SymbolOptions};

    #[test]
    fn ended_processes_are_forgotten_but_not_one_whose_thread_lives() {
        let mut spaces = AddressSpaces::new(Symbols::new(SymbolOptions::default(), Detail::Modules, true));
        let is_mapped = |spaces: &mut AddressSpaces, pid: i32| {
            !spaces.locate(&spaces.view(Some(pid)), Mode::User, 15).is_unmapped()
        };
        let (shell, worker) = (Task { pid: 1, tid: 1 }, Task { pid: 1, tid: 2 });
        spaces.add_thread(shell);
        spaces.map(Some(1), 10..20, Region::Module { module: ModuleId::NO_ADDRESS, bias: 0 });
        spaces.fork(shell, worker, None);
        spaces.exit(shell);
        for pid in 10..10_000 {
            let child = Task { pid, tid: pid };
            spaces.fork(worker, child, None);
            spaces.exit(child);
            assert!(is_mapped(&mut spaces, pid), "samples may follow the exit");
        }
        assert_eq!(spaces.processes.len(), ENDED_PROCESSES_KEPT + 1);
        assert!(is_mapped(&mut spaces, 1));
    }
}
