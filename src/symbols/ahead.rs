//! Reads symbols on other threads, from when a mapping shows that they will be needed.
//!
//! perf records a file's build id only if samples hit it, so an id is the sign. Some files
//! have none, so those that are large enough to be worth it are read on the chance.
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
/// So many bytes of code have symbols that take milliseconds to read.
const LARGE_CODE: u64 = 8 << 20;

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
pub(super) fn joined<T>(thread: Option<JoinHandle<T>>) -> Option<T> {
    Some(thread?.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
}

impl Ahead {
    fn is_on(&self, finder: &Finder) -> bool {
        self.what != Lookahead::Nothing && finder.options.enabled
    }

    pub(super) fn start_file(&mut self, finder: &Finder, index: ModuleIndex, module: &Module, mapped: &Range<u64>) {
        let was_hit = !module.build_id.is_empty();
        if !(self.is_on(finder) && (was_hit || mapped.end - mapped.start > LARGE_CODE))
            || self.files.len() == MAX_FILES
            || self.files.contains_key(&index)
        {
            return;
        }
        let (finder, module, mapped, what) = (finder.clone(), module.clone(), mapped.clone(), self.what);
        let thread = Builder::new().spawn(move || {
            let binary = finder.binary(&module, &mapped)?;
            if was_hit && what == Lookahead::SymbolsAndDwarf {
                binary.inlined();
            }
            Ok(binary)
        });
        self.files.extend(thread.ok().map(|thread| (index, thread)));
    }

    /// Starts on the core kernel, whose code ends at `end`.
    pub(super) fn start_kernel(&mut self, finder: &Finder, kernel: &RecordedKernel, end: u64) {
        if !self.is_on(finder) || kernel.build_id.is_empty() {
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
