//! From an address to its module, and from there to its function.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::elf::Binary;
use super::files::{Finder, Unnamed};
use super::kernel::{Kallsyms, KernelPart, RecordedKernel};
use super::modules::{Kind, Module, Modules, VDSO, file_name};
use super::spaces::{RecentRegions, Region, Spaces, View};
use super::table::JitMap;
use super::{Location, ModuleIndex, SymbolOptions};
use crate::record::{Mapping, Mode, Note, Origin, Record, Sample};

const KERNEL: &str = "[kernel.kallsyms]";
/// How the kernel's names for memory without a file begin.
const ANONYMOUS: [&str; 8] = ["//anon", "/anon_hugepage", "/dev/zero", "/SYSV", "/memfd:", "[anon", "[heap", "[stack"];
/// The cache of [`Symbolizer::name_at`] starts afresh at this size, which is about 6 MB.
const CACHED_NAMES: usize = 100_000;
/// A note lists this many modules.
const LISTED_MODULES: usize = 4;

/// A function, as one of its addresses finds it.
#[derive(Debug, Clone)]
pub(crate) struct Function {
    pub(crate) name: Arc<str>,
    /// The offsets that it covers in its module.
    pub(crate) extent: Range<u64>,
}

enum Source {
    Binary(Box<Binary>),
    Jit(JitMap),
}

/// Names the addresses of one recording. It must [observe](Symbolizer::observe) every record.
pub struct Symbolizer {
    pub(super) finder: Finder,
    spaces: Spaces,
    recent: RecentRegions,
    pub(super) modules: Modules,
    sources: FxHashMap<ModuleIndex, Result<Source, Unnamed>>,
    kernel: RecordedKernel,
    kallsyms: Option<Result<Kallsyms, Unnamed>>,
    demangler: Demangler,
    names: FxHashMap<Location, Arc<str>>,
    /// The modules with an address that could not be named, and why.
    unnamed: FxHashMap<ModuleIndex, Unnamed>,
}

impl Symbolizer {
    /// A symbolizer that has seen no records.
    pub fn new(options: SymbolOptions) -> Self {
        Symbolizer {
            finder: Finder::new(options),
            spaces: Spaces::default(),
            recent: RecentRegions::new(),
            modules: Modules::new(),
            sources: FxHashMap::default(),
            kernel: RecordedKernel::default(),
            kallsyms: None,
            demangler: Demangler::default(),
            names: FxHashMap::default(),
            unnamed: FxHashMap::default(),
        }
    }

    /// Learns which machine was recorded, and what its processes have mapped.
    #[inline]
    pub fn observe(&mut self, record: &Record<'_>) {
        if !matches!(record, Record::Counts(..) | Record::Branches(..)) {
            self.observe_rare(record);
        }
    }

    fn observe_rare(&mut self, record: &Record<'_>) {
        match *record {
            Record::About(about) => {
                self.finder.learn(about);
                self.kernel.embedded_symbols.clone_from(&about.kallsyms);
            }
            Record::Mapping(mapping) if mapping.pid.is_none() => self.map_kernel(mapping),
            Record::Mapping(mapping @ &Mapping { pid: Some(pid), executable: true, .. }) => self.map_user(pid, mapping),
            Record::Thread { task, exec: true, .. } => self.spaces.exec(task),
            Record::Thread { task, .. } => self.spaces.add_thread(task),
            Record::Fork { parent, child } => self.spaces.fork(parent, child),
            Record::Exit(task) => self.spaces.exit(task),
            _ => {}
        }
    }

    fn map_user(&mut self, pid: i32, mapping: &Mapping<'_>) {
        let region = if mapping.path.is_empty() || ANONYMOUS.iter().any(|name| mapping.path.starts_with(name)) {
            Region::Generated { pid }
        } else {
            let module = Module::recorded(mapping.path, mapping.build_id, Kind::File);
            // Old kernels report the vDSO's address as its file offset.
            let file_offset = if mapping.path == VDSO { 0 } else { mapping.file_offset };
            let module = self.modules.add_file(module, file_offset..file_offset.saturating_add(mapping.length));
            Region::Module { module, bias: mapping.start.wrapping_sub(file_offset) }
        };
        self.spaces.map(Some(pid), mapping.start..mapping.start.saturating_add(mapping.length), region);
    }

    fn map_kernel(&mut self, mapping: &Mapping<'_>) {
        let mut range = mapping.start..mapping.start.saturating_add(mapping.length);
        let (path, part) = match mapping.path.strip_prefix(KERNEL) {
            Some(symbol) => {
                self.kernel.build_id = mapping.build_id.into();
                let is_given = !symbol.is_empty() && mapping.file_offset != 0;
                self.kernel.reference = is_given.then(|| (symbol.into(), mapping.file_offset));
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
            let module = self.modules.add(Module::recorded(path, mapping.build_id, kind));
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
            Some(Region::Generated { pid }) => (self.modules.add(Module::made_up("[jit]", Kind::Generated { pid })), 0),
            None if mode == Mode::Kernel || (mode == Mode::Unknown && is_upper) => (ModuleIndex::UNKNOWN_KERNEL, 0),
            None => (ModuleIndex::UNKNOWN, 0),
        };
        let location = Location { module, offset: address.wrapping_sub(bias) };
        self.recent.insert(view.layout, mode, address, range, location);
        location
    }

    pub(crate) fn module(&self, index: ModuleIndex) -> &Module {
        self.modules.get(index)
    }

    /// Reads a module's symbols, unless that has been tried.
    fn load(&mut self, index: ModuleIndex) {
        let (module, finder) = (self.modules.get(index), &self.finder);
        match module.kind {
            _ if !finder.options.enabled => {}
            Kind::Unknown => {}
            Kind::File => {
                let load = || Ok(Source::Binary(Box::new(finder.binary(module, self.modules.first_mapped(index))?)));
                self.sources.entry(index).or_insert_with(load);
            }
            Kind::Generated { pid } => {
                self.sources.entry(index).or_insert_with(|| finder.jit_map(pid).map(Source::Jit));
            }
            Kind::Kernel { .. } => {
                self.kallsyms.get_or_insert_with(|| Kallsyms::find(finder, &mut self.kernel));
            }
        }
    }

    /// Reads the symbols of several modules at once, given the last location that will be asked for in each.
    pub(super) fn preload(&mut self, last_locations: &[Location]) {
        let Symbolizer { finder, modules, sources, kernel, kallsyms, .. } = self;
        let wanted = || last_locations.iter().filter(|_| finder.options.enabled).map(|at| (at, modules.get(at.module)));
        let files: Vec<_> = wanted().filter(|(_, module)| module.kind == Kind::File).collect();
        let load_kernel = || {
            for (at, module) in wanted() {
                if let Kind::Kernel { part, base } = &module.kind
                    && let Ok(table) = kallsyms.get_or_insert_with(|| Kallsyms::find(finder, kernel))
                {
                    table.function_at(part, *base, base.wrapping_add(at.offset));
                }
            }
        };
        let load_file = |&(at, module): &(&Location, &Module)| {
            let binary = finder.binary(module, modules.first_mapped(at.module)).inspect(|binary| binary.read_symbols());
            (at.module, binary.map(|binary| Source::Binary(Box::new(binary))))
        };
        let ((), loaded) = rayon::join(load_kernel, || files.par_iter().map(load_file).collect::<Vec<_>>());
        sources.extend(loaded);
    }

    /// The function whose symbol covers a location.
    pub(crate) fn function(&mut self, location: Location) -> Option<Function> {
        self.load(location.module);
        let found = self.look_up(location);
        found.map_err(|why| self.unnamed.insert(location.module, why)).ok()?
    }

    fn look_up(&mut self, Location { module, offset }: Location) -> Result<Option<Function>, Unnamed> {
        let mut function = |(extent, name): (Range<u64>, &[u8]), address: u64| Function {
            name: self.demangler.name(name),
            extent: offset.saturating_sub(address - extent.start)..offset.saturating_add(extent.end - address),
        };
        if let (Kind::Kernel { part, base }, Some(kallsyms)) = (&self.modules.get(module).kind, &mut self.kallsyms) {
            let address = base.wrapping_add(offset);
            let found = kallsyms.as_mut().map_err(|why| *why)?.function_at(part, *base, address);
            return Ok(found.filter(|(extent, _)| extent.contains(&address)).map(|found| function(found, address)));
        }
        match self.sources.get(&module) {
            None => Ok(None),
            Some(Err(why)) => Err(*why),
            Some(Ok(Source::Jit(map))) => Ok(map.function_at(offset).map(|found| function(found, offset))),
            Some(Ok(Source::Binary(binary))) => {
                let Some(address) = binary.address_of(offset) else { return Ok(None) };
                if let Some(found) = binary.function_at(address) {
                    return Ok(Some(function(found, address)));
                }
                match binary.stub_at(address).map(|found| function(found, address)) {
                    Some(stub) => Ok(Some(Function { name: format!("{}@plt", stub.name).into(), ..stub })),
                    None if binary.is_stripped() => Err(Unnamed::Stripped),
                    None => Ok(None),
                }
            }
        }
    }

    /// A module's file, if it is at hand.
    pub(crate) fn binary(&mut self, module: ModuleIndex) -> Option<&Binary> {
        self.load(module);
        loaded_binary(&self.sources, module)
    }

    /// Appends the names of the functions inlined at a location, innermost first.
    pub(super) fn inlined(&mut self, location: Location, names: &mut Vec<Arc<str>>) {
        self.load(location.module);
        if let Some(binary) = loaded_binary(&self.sources, location.module)
            && let Some(address) = binary.address_of(location.offset)
            && let Some(dwarf) = binary.dwarf()
        {
            dwarf.inlined_at(address, |name| names.push(self.demangler.name(name)));
        }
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
        let mut causes: BTreeMap<Unnamed, BTreeSet<&str>> = BTreeMap::new();
        for (module, why) in &self.unnamed {
            causes.entry(*why).or_default().insert(self.module(*module).name());
        }
        let note = |(why, modules): (Unnamed, BTreeSet<&str>)| {
            let mut list = modules.iter().copied().take(LISTED_MODULES).collect::<Vec<_>>().join(", ");
            if modules.len() > LISTED_MODULES {
                list += &format!(" and {} more", modules.len() - LISTED_MODULES);
            }
            Note::info(format!("functions in {list} have no names: {}", why.explanation()))
        };
        causes.into_iter().map(note).collect()
    }
}

fn loaded_binary(sources: &FxHashMap<ModuleIndex, Result<Source, Unnamed>>, module: ModuleIndex) -> Option<&Binary> {
    match sources.get(&module)? {
        Ok(Source::Binary(binary)) => Some(binary),
        _ => None,
    }
}

/// Demangles each C++ or Rust name once.
#[derive(Default)]
struct Demangler(FxHashMap<Box<[u8]>, Arc<str>>);

impl Demangler {
    fn name(&mut self, mangled: &[u8]) -> Arc<str> {
        if let Some(name) = self.0.get(mangled) {
            return name.clone();
        }
        let mut name = String::from_utf8_lossy(mangled);
        // A C function called `f` would otherwise pass for the mangled type `float`.
        if name.starts_with("_Z") || name.starts_with("_R") {
            name = addr2line::demangle_auto(name, None);
        }
        self.0.entry(mangled.into()).or_insert(name.into()).clone()
    }
}
