//! Reads symbols on other threads, from when a mapping shows that they will be needed.
//!
//! perf records a file's build id only if samples hit it, so an id is the sign.
//! What is read here is just what would be read on demand, so results do not depend on timing.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{Builder, JoinHandle};

use rustc_hash::FxHashMap;

use super::ModuleIndex;
use super::elf::Binary;
use super::files::{Finder, Unnamed};
use super::kernel::{Kallsyms, RecordedKernel};
use super::modules::Module;

/// Some recordings have an id for every file. Then no more than this many are read in vain.
const MAX_FILES: usize = 16;

/// What is read before it is asked for.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Lookahead {
    #[default]
    Nothing,
    Symbols,
    SymbolsAndDwarf,
}

#[derive(Default)]
pub(super) struct Ahead {
    pub(super) what: Lookahead,
    files: FxHashMap<ModuleIndex, JoinHandle<Result<Binary, Unnamed>>>,
    kernel: Option<JoinHandle<Result<Kallsyms, Unnamed>>>,
    kernel_is_wanted: Arc<AtomicBool>,
}

/// A thread's result. One that could not start has none, and its work is done on demand.
fn joined<T>(thread: Option<JoinHandle<T>>) -> Option<T> {
    Some(thread?.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
}

impl Ahead {
    fn is_worthwhile(&self, finder: &Finder, build_id: &[u8]) -> bool {
        self.what != Lookahead::Nothing && finder.options.enabled && !build_id.is_empty()
    }

    pub(super) fn start_file(&mut self, finder: &Finder, index: ModuleIndex, module: &Module, mapped: &Range<u64>) {
        if !self.is_worthwhile(finder, &module.build_id)
            || self.files.len() == MAX_FILES
            || self.files.contains_key(&index)
        {
            return;
        }
        let (finder, module, mapped, what) = (finder.clone(), module.clone(), mapped.clone(), self.what);
        let thread = Builder::new().spawn(move || {
            let binary = finder.binary(&module, &mapped)?;
            if what == Lookahead::SymbolsAndDwarf {
                binary.read_dwarf();
            }
            Ok(binary)
        });
        self.files.extend(thread.ok().map(|thread| (index, thread)));
    }

    /// Starts on the core kernel, whose code ends at `end`.
    pub(super) fn start_kernel(&mut self, finder: &Finder, kernel: &RecordedKernel, end: u64) {
        if !self.is_worthwhile(finder, &kernel.build_id) {
            return;
        }
        let (finder, kernel, is_wanted) = (finder.clone(), kernel.clone(), self.kernel_is_wanted.clone());
        let thread = Builder::new().spawn(move || {
            let mut table = Kallsyms::find_core(&finder, &kernel)?;
            table.read_ahead(end, &is_wanted);
            Ok(table)
        });
        self.kernel = thread.ok();
    }

    pub(super) fn take_file(&mut self, index: ModuleIndex) -> Option<Result<Binary, Unnamed>> {
        joined(self.files.remove(&index))
    }

    pub(super) fn take_kernel(&mut self) -> Option<Result<Kallsyms, Unnamed>> {
        self.kernel_is_wanted.store(true, Ordering::Relaxed);
        joined(self.kernel.take())
    }
}
