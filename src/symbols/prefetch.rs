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
use super::modules::{FirstMapping, Module, ModuleKind};
use super::options::Detail;
use super::unnamed::Cause;

/// Some recordings have an id for every file. Then no more than this many are read in vain.
const MAX_FILES: usize = 16;
/// So many bytes of code have symbols that take milliseconds to read.
const LARGE_CODE: u64 = 8 << 20;
const C_LIBRARIES: [&str; 2] = ["libc.so", "libc-"];

pub(super) struct Prefetcher {
    detail: Detail,
    /// Whether all sampled code will be named, or only a few stacks.
    names_all: bool,
    started: usize,
    files: FxHashMap<Module, JoinHandle<Option<Binary>>>,
    kernel: Option<JoinHandle<Result<Kallsyms, Cause>>>,
    kernel_is_wanted: Arc<AtomicBool>,
}

/// A thread's result. A thread that could not start has none, and its work is done on demand.
fn joined<T>(thread: Option<JoinHandle<T>>) -> Option<T> {
    Some(thread?.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
}

impl Prefetcher {
    pub fn new(detail: Detail, names_all: bool) -> Self {
        let (files, kernel, kernel_is_wanted) = Default::default();
        Prefetcher { detail, names_all, started: 0, files, kernel, kernel_is_wanted }
    }

    /// Starts on the files that a recording's header lists, before their mappings come.
    pub fn start_listed(&mut self, finder: &Finder, files: &[(String, Vec<u8>)]) {
        let programs = Vec::from_iter(files.iter().filter(|(path, _)| path.starts_with('/') && !path.contains(".ko")));
        for (path, build_id) in programs.iter().filter(|_| programs.len() <= MAX_FILES) {
            self.start_file(finder, &Module::new(path, build_id, ModuleKind::File(None)), &FirstMapping::default());
        }
    }

    /// Starts on a file that has just been mapped, if its names are likely to be needed.
    pub fn start_file(&mut self, finder: &Finder, module: &Module, mapping: &FirstMapping) {
        let was_hit = !module.build_id.is_empty();
        if self.names_all && (was_hit || mapping.offsets.end - mapping.offsets.start > LARGE_CODE) {
            self.start(finder, module, mapping, was_hit);
        }
    }

    /// Starts on the C library, which nearly every stack that gets names will pass through.
    pub fn start_if_c_library(&mut self, finder: &Finder, module: &Module, mapping: &FirstMapping) {
        if C_LIBRARIES.iter().any(|start| module.name().starts_with(start)) {
            self.start(finder, module, mapping, true);
        }
    }

    fn start(&mut self, finder: &Finder, module: &Module, mapping: &FirstMapping, with_dwarf: bool) {
        if self.detail == Detail::Modules || self.started == MAX_FILES || self.files.contains_key(module) {
            return;
        }
        let (finder, own, mapping, names_all) = (finder.clone(), module.clone(), mapping.clone(), self.names_all);
        let detail = self.detail.of(module);
        let (needs_dwarf, with_lines) = (detail > Detail::Functions && with_dwarf, detail == Detail::Lines);
        let thread = Builder::new().spawn(move || {
            let binary = finder.binary(&own, &mapping).ok()?;
            if needs_dwarf && binary.inlined().is_some() && names_all {
                let dwarf = binary.lazy_dwarf().clone();
                // Nobody waits for this thread. It stops when it alone holds the DWARF.
                let _ = Builder::new().spawn(move || {
                    let is_wanted = || Arc::strong_count(&dwarf) > 1;
                    dwarf.get().into_iter().flatten().for_each(|dwarf| dwarf.read_ahead(with_lines, is_wanted));
                });
            }
            Some(binary)
        });
        self.started += 1;
        self.files.extend(thread.ok().map(|thread| (module.clone(), thread)));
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

    pub fn take_file(&mut self, module: &Module) -> Option<Binary> {
        joined(self.files.remove(module))?
    }

    pub fn take_kernel(&mut self) -> Option<Result<Kallsyms, Cause>> {
        self.kernel_is_wanted.store(true, Ordering::Relaxed);
        joined(self.kernel.take())
    }
}
