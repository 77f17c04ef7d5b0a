//! Reads symbols on other threads, from when a mapping shows that they will be needed.
//!
//! perf records a file's build id only if samples hit it, so an id is the sign. Some files
//! have none, so those that are large enough to be worth it are read on the chance.
//! What is read here is just what would be read on demand, so results do not depend on timing.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{Builder, JoinHandle};

use rustc_hash::FxHashMap;

use super::binary::Binary;
use super::finder::Finder;
use super::kernel::{Kallsyms, RecordedKernel};
use super::modules::{FirstMapping, Module, ModuleId};
use super::options::Detail;
use super::unnamed::Cause;

/// Some recordings have an id for every file. Then no more than this many are read in vain.
const MAX_FILES: usize = 16;
/// So many bytes of code have symbols that take milliseconds to read.
const LARGE_CODE: u64 = 8 << 20;

pub(super) struct Prefetcher {
    detail: Detail,
    files: FxHashMap<ModuleId, JoinHandle<Option<Binary>>>,
    kernel: Option<JoinHandle<Result<Kallsyms, Cause>>>,
    kernel_is_wanted: Arc<AtomicBool>,
}

/// A thread's result. A thread that could not start has none, and its work is done on demand.
fn joined<T>(thread: Option<JoinHandle<T>>) -> Option<T> {
    Some(thread?.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
}

impl Prefetcher {
    pub fn new(detail: Detail) -> Self {
        Prefetcher { detail, files: FxHashMap::default(), kernel: None, kernel_is_wanted: Arc::default() }
    }

    pub fn start_file(&mut self, finder: &Finder, id: ModuleId, module: &Module, mapping: &FirstMapping) {
        let was_hit = !module.build_id.is_empty();
        let is_large = mapping.offsets.end - mapping.offsets.start > LARGE_CODE;
        if self.detail == Detail::Modules || !(was_hit || is_large) || self.files.len() == MAX_FILES {
            return;
        }
        let (finder, module, mapping, detail) = (finder.clone(), module.clone(), mapping.clone(), self.detail);
        let thread = Builder::new().spawn(move || {
            let binary = finder.binary(&module, &mapping).ok()?;
            if was_hit && detail > Detail::Functions {
                binary.inlined();
            }
            Some(binary)
        });
        self.files.extend(thread.ok().map(|thread| (id, thread)));
    }

    /// Starts on the core kernel, whose code ends at `end`.
    pub fn start_kernel(&mut self, finder: &Finder, kernel: &RecordedKernel, end: u64) {
        if self.detail == Detail::Modules || kernel.build_id.is_empty() {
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

    pub fn take_file(&mut self, id: ModuleId) -> Option<Binary> {
        joined(self.files.remove(&id))?
    }

    pub fn take_kernel(&mut self) -> Option<Result<Kallsyms, Cause>> {
        self.kernel_is_wanted.store(true, Ordering::Relaxed);
        joined(self.kernel.take())
    }
}
