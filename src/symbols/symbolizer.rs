//! From an address to its module, and from there to its function.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::kernel::KernelPart;
use super::modules::{Kind, Module, VDSO, file_name};
use super::sources::Sources;
use super::spaces::{RecentRegions, Region, Spaces, View};
use super::{Location, Lookahead, ModuleIndex, SymbolOptions, demangle};
use crate::record::{Mapping, Mode, Note, Origin, Record, Sample};

const KERNEL: &str = "[kernel.kallsyms]";
/// How the kernel's names for memory without a file begin.
const ANONYMOUS: [&str; 8] = ["//anon", "/anon_hugepage", "/dev/zero", "/SYSV", "/memfd:", "[anon", "[heap", "[stack"];
/// The cache of [`Symbolizer::name_at`] starts afresh at this size, which is about 6 MB.
const CACHED_NAMES: usize = 100_000;

/// A function, as one of its addresses finds it.
#[derive(Debug, Clone)]
pub(crate) struct Function {
    pub(crate) name: Arc<str>,
    /// The offsets that it covers in its module.
    pub(crate) extent: Range<u64>,
}

/// Names the addresses of one recording. It must [observe](Symbolizer::observe) every record.
pub struct Symbolizer {
    pub(super) sources: Sources,
    /// By mangled name.
    demangled: FxHashMap<String, Arc<str>>,
    spaces: Spaces,
    /// Counts from 1, and goes up with each record that may change a [`View`].
    pub(super) epoch: u64,
    recent: RecentRegions,
    names: FxHashMap<Location, Arc<str>>,
}

impl Symbolizer {
    /// A symbolizer that has seen no records.
    pub fn new(options: SymbolOptions) -> Self {
        Self::reading_ahead(options, Lookahead::SymbolsAndDwarf)
    }

    pub(crate) fn reading_ahead(options: SymbolOptions, what: Lookahead) -> Self {
        let (mut sources, (demangled, spaces, names)) = (Sources::new(options), Default::default());
        sources.ahead.what = what;
        Symbolizer { sources, demangled, spaces, epoch: 1, recent: RecentRegions::new(), names }
    }

    /// Learns which machine was recorded, and what its processes have mapped.
    #[inline]
    pub fn observe(&mut self, record: &Record<'_>) {
        if !matches!(record, Record::Counts(..) | Record::Branches(..) | Record::Switch { .. }) {
            self.observe_rare(record);
        }
    }

    fn observe_rare(&mut self, record: &Record<'_>) {
        self.epoch += 1;
        match *record {
            Record::About(about) => {
                self.sources.finder.learn(about);
                self.sources.kernel.embedded_symbols = about.kallsyms.as_ref().map(|text| text.as_bytes().into());
            }
            Record::Mapping(mapping) if mapping.pid.is_none() => self.map_kernel(mapping),
            Record::Mapping(mapping @ &Mapping { pid: Some(pid), executable: true, .. }) => self.map_user(pid, mapping),
            Record::Thread { task, exec: true, .. } => self.spaces.exec(task),
            Record::Thread { task, .. } => self.spaces.add_thread(task),
            Record::Fork { parent, child, .. } => self.spaces.fork(parent, child),
            Record::Exit { task, .. } => self.spaces.exit(task),
            _ => {}
        }
    }

    fn map_user(&mut self, pid: i32, mapping: &Mapping<'_>) {
        let region = if mapping.path.is_empty() || ANONYMOUS.iter().any(|name| mapping.path.starts_with(name)) {
            Region::Generated { pid }
        } else {
            let module = Module::recorded(mapping.path_bytes, mapping.build_id, Kind::File);
            // Old kernels report the vDSO's address as its file offset.
            let file_offset = if mapping.path == VDSO { 0 } else { mapping.file_offset };
            let module = self.sources.modules.add_file(module, file_offset..file_offset.saturating_add(mapping.length));
            self.sources.expect(module, mapping.start.saturating_add(mapping.length));
            Region::Module { module, bias: mapping.start.wrapping_sub(file_offset) }
        };
        self.spaces.map(Some(pid), mapping.start..mapping.start.saturating_add(mapping.length), region);
    }

    fn map_kernel(&mut self, mapping: &Mapping<'_>) {
        let mut range = mapping.start..mapping.start.saturating_add(mapping.length);
        let (path, part) = match mapping.path.strip_prefix(KERNEL) {
            Some(symbol) => {
                self.sources.kernel.build_id = mapping.build_id.into();
                let is_given = !symbol.is_empty() && mapping.file_offset != 0;
                self.sources.kernel.reference = is_given.then(|| (symbol.into(), mapping.file_offset));
                // Old versions of perf let the kernel's mapping begin at 0, over every process.
                if range.start < mapping.file_offset / 2 {
                    range.start = mapping.file_offset;
                }
                (KERNEL, KernelPart::Core)
            }
            None => {
                let file = file_name(mapping.path).trim_matches(['[', ']']);
                let name = file.split(".ko").next().unwrap_or(file).replace('-', "_");
                (mapping.path, KernelPart::Loadable { name })
            }
        };
        // An address of 0 was hidden from the recorder.
        if range.start != 0 {
            let kind = Kind::Kernel { part, base: range.start };
            let module = self.sources.modules.add(Module::recorded(path.as_bytes(), mapping.build_id, kind));
            self.sources.expect(module, range.end);
            self.spaces.map(None, range.clone(), Region::Module { module, bias: range.start });
        }
    }

    /// A process as it is mapped now. The view lasts until the next record is observed.
    #[inline]
    pub(crate) fn view(&self, pid: Option<i32>) -> View {
        self.spaces.view(pid)
    }

    /// Places an address in its module. Branch records have [`Mode::Unknown`].
    #[inline]
    pub(crate) fn locate(&mut self, view: View, mode: Mode, address: u64) -> Location {
        self.recent.get(view.layout, mode, address).unwrap_or_else(|| self.search(view, mode, address))
    }

    /// Where a sample's own address is.
    #[inline]
    pub(crate) fn locate_sample(&mut self, origin: &Origin, sample: &Sample<'_>) -> Location {
        self.locate(self.view(origin.task.map(|task| task.pid)), sample.mode, sample.pc)
    }

    fn search(&mut self, view: View, mode: Mode, address: u64) -> Location {
        // The upper half of a 64-bit address space is the kernel's.
        let is_upper = address >> 63 == 1;
        let mut range = if is_upper { 1 << 63..u64::MAX } else { 0..1 << 63 };
        let (module, bias) = match self.spaces.region(view.pid, mode, address, &mut range) {
            Some(Region::Module { module, bias }) => (module, bias),
            Some(Region::Generated { pid }) => {
                (self.sources.modules.add(Module::made_up("[jit]", Kind::Generated { pid })), 0)
            }
            None if mode == Mode::Kernel || (mode == Mode::Unknown && is_upper) => (ModuleIndex::UNKNOWN_KERNEL, 0),
            None => (ModuleIndex::UNKNOWN, 0),
        };
        let location = Location { module, offset: address.wrapping_sub(bias) };
        self.recent.insert(view.layout, mode, address, range, location);
        location
    }

    pub(crate) fn module(&self, index: ModuleIndex) -> &Module {
        self.sources.modules.get(index)
    }

    /// The function whose symbol covers a location.
    pub(crate) fn function(&mut self, location: Location) -> Option<Function> {
        let symbol = self.sources.symbol(location)?;
        let name = self.demangled.entry(symbol.name()).or_insert_with_key(|name| demangle(name).into());
        Some(Function { name: name.clone(), extent: symbol.extent })
    }

    /// The function's name, or else `module+0xoffset`, or the bare address if no mapping covers it.
    pub(crate) fn name(&mut self, location: Location) -> Arc<str> {
        self.function(location).map_or_else(|| self.placeholder(location).into(), |function| function.name)
    }

    /// What a location without a function is called.
    pub(super) fn placeholder(&self, location: Location) -> String {
        if location.is_unmapped() {
            return format!("{:#x}", location.offset);
        }
        format!("{}+{:#x}", self.module(location.module).name(), location.offset)
    }

    /// The name of the function at an address, or else `module+0xoffset`. Answers are cached.
    ///
    /// Inlined code has the name of the function that holds it. For an address of a branch record, pass
    /// [`Mode::Unknown`].
    #[inline]
    pub fn name_at(&mut self, pid: Option<i32>, mode: Mode, address: u64) -> &str {
        let location = self.locate(self.view(pid), mode, address);
        if !self.names.contains_key(&location) {
            if self.names.len() == CACHED_NAMES {
                self.names.clear();
            }
            let name = self.name(location);
            self.names.insert(location, name);
        }
        &self.names[&location]
    }

    /// What could not be named so far, and why: one note for each cause.
    pub fn notes(&self) -> Vec<Note> {
        self.sources.notes()
    }
}
