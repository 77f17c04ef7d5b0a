//! What a recording shows of the processes that generate code.

use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};

use super::finder::Finder;
use super::jitdump::{Function, Jitdump};
use super::modules::{FirstMapping, Location, Module, ModuleId, ModuleKind, Process};
use super::text::SymbolList;
use super::unnamed::{Cause, Unnamed};
use crate::record::{Mapping, Nanos};

/// A process's first so many stretches of generated code are enough to recognise its map.
const MAX_STRETCHES: usize = 64;

/// A function of a jitdump file takes its place in a process.
#[derive(Debug, Clone)]
pub(crate) struct CodeLoad {
    pub time: Nanos,
    pub addresses: Range<u64>,
    pub start: Location,
}

#[derive(Default)]
struct Compiler {
    /// Its executable memory without a file.
    memory: Vec<Range<u64>>,
    /// The generated code of the process that it was forked from.
    inherited: Option<ModuleId>,
    /// Set once it has mapped a jitdump file. An error says why that file lacks functions.
    jitdump: Option<Result<(), Unnamed>>,
}

#[derive(Default)]
pub(super) struct Compilers {
    by_process: FxHashMap<Process, Compiler>,
    pids: FxHashSet<i32>,
}

impl Compilers {
    fn of(&mut self, process: Process) -> &mut Compiler {
        self.pids.insert(process.pid);
        self.by_process.entry(process).or_default()
    }

    pub fn add_memory(&mut self, process: Process, memory: Range<u64>) {
        let known = &mut self.of(process).memory;
        if known.len() < MAX_STRETCHES && !known.contains(&memory) {
            known.push(memory);
        }
    }

    /// `inherited` is the module of the parent's generated code.
    pub fn fork(&mut self, parent: Process, inherited: ModuleId, child: Process) {
        let memory = self.of(parent).memory.clone();
        *self.of(child) = Compiler { memory, inherited: Some(inherited), jitdump: None };
    }

    pub fn inherited_by(&self, process: Process) -> Option<ModuleId> {
        self.by_process.get(&process)?.inherited
    }

    /// Reads the jitdump file that a process has mapped for the first time. Its functions make up `module`.
    pub fn read_jitdump(
        &mut self,
        finder: &Finder,
        process: Process,
        module: ModuleId,
        mapping: &Mapping<'_>,
    ) -> Option<(Jitdump, Vec<CodeLoad>)> {
        let outcome = &mut self.of(process).jitdump;
        (finder.options.enabled && outcome.is_none()).then_some(())?;
        let file = Module::new(mapping.path_bytes, &[], ModuleKind::File(None));
        let dump = finder.jitdump(&file, &FirstMapping::of(mapping)).map_err(|why| *outcome = Some(Err(why))).ok()?;
        let load = |function: &Function, time: Nanos| CodeLoad {
            time,
            addresses: function.addresses.clone(),
            start: Location { module, offset: function.offset },
        };
        let loads: Vec<CodeLoad> = match finder.clock_offset(&dump, mapping.time) {
            Some(offset) => dump.functions.iter().map(|own| load(own, own.time.saturating_add(offset))).collect(),
            None => never_replaced(&dump.functions).into_iter().map(|function| load(function, 0)).collect(),
        };
        *outcome = Some(if !dump.is_whole {
            Err(Cause::DamagedJitdump.into())
        } else if loads.len() < dump.functions.len() {
            Err(Cause::OtherClock.into())
        } else {
            Ok(())
        });
        Some((dump, loads))
    }

    /// A process's `perf-PID.map`. It needs none if it has a jitdump file.
    pub fn map_of(&self, finder: &Finder, process: Process) -> Result<SymbolList, Unnamed> {
        let Compiler { memory, jitdump, .. } = &self.by_process[&process];
        match (finder.jit_map(process, memory, |pid| self.pids.contains(&pid)), jitdump) {
            (Err(_), Some(outcome)) => outcome.clone().map(|()| SymbolList::default()),
            (map, _) => map,
        }
    }
}

/// The functions whose addresses no other function ever had. They need no times.
fn never_replaced(functions: &[Function]) -> Vec<&Function> {
    let mut sorted: Vec<&Function> = functions.iter().filter(|function| !function.addresses.is_empty()).collect();
    sorted.sort_by_key(|function| function.addresses.start);
    let (mut kept, mut reach) = (Vec::new(), 0);
    for (index, &function) in sorted.iter().enumerate() {
        let next = sorted.get(index + 1).map_or(u64::MAX, |next| next.addresses.start);
        if reach <= function.addresses.start && function.addresses.end <= next {
            kept.push(function);
        }
        reach = reach.max(function.addresses.end);
    }
    kept
}
