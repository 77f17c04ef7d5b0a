//! The symbols of each module, read when they are first needed.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;

use rustc_hash::{FxHashMap, FxHashSet};

use super::binary::Binary;
use super::compilers::{CodeLoad, Compilers};
use super::debuginfod::Debuginfod;
use super::demangle::STUB;
use super::finder::Finder;
use super::jitdump::Jitdump;
use super::kernel::Kallsyms;
use super::modules::{KernelPart, Location, Module, ModuleId, ModuleKind, Process, VDSO};
use super::options::{Detail, SymbolOptions};
use super::prefetch::Prefetcher;
use super::recorded::{KERNEL, RecordedModules};
use super::text::SymbolList;
use super::unnamed::{self, Cause, Unnamed};
use super::vmlinux;
use crate::record::{About, Mapping, Note, StoredFiles};

/// Generated code is looked up in the maps of a process and so many of its ancestors.
const MAX_ANCESTORS: usize = 16;

/// A function as its symbol table has it.
pub(crate) struct Symbol<'a> {
    mangled: &'a [u8],
    /// The offsets that it covers in its module.
    pub extent: Range<u64>,
    /// Whether this is only the PLT stub that leads to the function.
    is_stub: bool,
}

impl Symbol<'_> {
    /// Its name, still mangled.
    pub fn name(&self) -> Cow<'_, str> {
        let name = String::from_utf8_lossy(self.mangled);
        if self.is_stub { name + STUB } else { name }
    }
}

enum Source {
    Binary(Box<Binary>),
    /// Functions by their offsets in the module.
    List(SymbolList),
    Jitdump(Jitdump),
    /// One of the kernel's two tables.
    Kallsyms,
}

/// The modules of one recording, and the names in them.
pub(crate) struct Symbols {
    pub(super) finder: Finder,
    modules: RecordedModules,
    compilers: Compilers,
    debuginfod: Debuginfod,
    loaded: FxHashMap<ModuleId, Result<Source, Unnamed>>,
    prefetcher: Prefetcher,
    expected: FxHashSet<ModuleId>,
    core_kernel: Option<Result<Kallsyms, Cause>>,
    kernel_modules: Option<Result<Kallsyms, Cause>>,
    /// The symbols that the recording itself holds, and those of them that have been needed.
    stored_files: StoredFiles,
    stored: FxHashMap<ModuleId, SymbolList>,
    /// The modules with an address that could not be named, and why.
    unnamed: BTreeMap<ModuleId, Unnamed>,
}

impl Symbols {
    /// `detail` says what is worth reading before it is asked for, and `names_all` whether that holds for all files.
    pub fn new(options: SymbolOptions, detail: Detail, names_all: bool) -> Self {
        Symbols {
            prefetcher: Prefetcher::new(if options.enabled { detail } else { Detail::Modules }, names_all),
            debuginfod: Debuginfod::new(&options.debuginfod_urls),
            finder: Finder::new(options),
            modules: RecordedModules::new(),
            compilers: Compilers::default(),
            loaded: FxHashMap::default(),
            expected: FxHashSet::default(),
            core_kernel: None,
            kernel_modules: None,
            stored_files: StoredFiles::default(),
            stored: FxHashMap::default(),
            unnamed: BTreeMap::new(),
        }
    }

    /// Learns which machine was recorded.
    pub fn learn(&mut self, about: &About) {
        self.finder.learn(about);
        self.modules.kernel.embedded_symbols = about.kallsyms.as_ref().map(|text| text.as_bytes().into());
        self.stored_files = about.stored_files.clone();
        self.prefetcher.start_listed(&self.finder, &about.build_ids);
    }

    pub fn module(&self, id: ModuleId) -> &Module {
        self.modules.get(id).0
    }

    pub fn modules(&self) -> impl Iterator<Item = (ModuleId, &Module)> {
        self.modules.iter()
    }

    /// Whether a file holds bytecode. It is mapped as data, yet simpleperf's stacks have addresses in it.
    pub fn is_bytecode(&self, path: &str) -> bool {
        self.stored_files.get(path).is_some_and(|file| file.is_bytecode)
    }

    /// The module of the code that a process generates, which has just mapped `memory` for it.
    pub fn add_generated(&mut self, process: Process, memory: Range<u64>) -> ModuleId {
        self.compilers.add_memory(process, memory);
        self.modules.add_generated(process, false)
    }

    /// The module of the generated code of a process that has inherited the memory of the module `parent`.
    pub fn inherit_generated(&mut self, parent: ModuleId, child: Process) -> ModuleId {
        if let ModuleKind::Generated { process, .. } = self.module(parent).kind {
            self.compilers.fork(process, parent, child);
        }
        self.modules.add_generated(child, false)
    }

    /// Reads the jitdump file that a process mapped, and gives its functions with their times in the recording.
    pub fn add_jitdump(&mut self, process: Process, mapping: &Mapping<'_>) -> Vec<CodeLoad> {
        let module = self.modules.add_generated(process, true);
        let Some((dump, loads)) = self.compilers.read_jitdump(&self.finder, process, module, mapping) else {
            return Vec::new();
        };
        self.loaded.insert(module, Ok(Source::Jitdump(dump)));
        loads
    }

    /// The module of a file that a process mapped, and the offset in that module at which the mapping starts.
    pub fn add_file(&mut self, mapping: &Mapping<'_>) -> (ModuleId, u64) {
        let known = self.modules.len();
        let (id, offset) = self.modules.add_file(&self.finder, mapping);
        if id.index() == known {
            let (module, first) = self.modules.get(id);
            // A 32-bit process has another vDSO of the same name, and without a build id nothing tells them apart.
            let is_32_bit = mapping.start.saturating_add(mapping.length) <= 1 << 32;
            if module.path == VDSO && module.build_id.is_empty() && is_32_bit != (usize::BITS == 32) {
                self.loaded.insert(id, Err(Cause::NoVdso.into()));
            } else {
                self.prefetcher.start_file(&self.finder, module, first);
            }
        }
        (id, offset)
    }

    /// The module of a part of the kernel, and its addresses. `None` if they were hidden from the recorder.
    pub fn add_kernel(&mut self, mapping: &Mapping<'_>) -> Option<(ModuleId, Range<u64>)> {
        let (id, range) = self.modules.add_kernel(mapping)?;
        if matches!(self.module(id).kind, ModuleKind::Kernel { part: KernelPart::Core, .. })
            && self.core_kernel.is_none()
        {
            self.prefetcher.start_kernel(&self.finder, &self.modules.kernel, range.end);
        }
        Some((id, range))
    }

    /// Takes note that a stack passes through a module, and that a few stacks will be named later.
    pub fn expect(&mut self, id: ModuleId) {
        if self.expected.insert(id) && !self.loaded.contains_key(&id) {
            let (module, mapping) = self.modules.get(id);
            self.prefetcher.start_if_c_library(&self.finder, module, mapping);
        }
    }

    /// Finds a module's symbols, unless that has been tried.
    fn load(&mut self, id: ModuleId) {
        if !self.finder.options.enabled || self.loaded.contains_key(&id) {
            return;
        }
        self.stored.extend(self.stored_symbols(id).map(|list| (id, list)));
        let (module, mapping) = self.modules.get(id);
        let source = match module.kind {
            ModuleKind::Unknown => return,
            ModuleKind::File(_) => {
                // A failure is not final, since the containers of further processes may have the file.
                let binary = self.prefetcher.take_file(module).map_or_else(|| self.finder.binary(module, mapping), Ok);
                let binary =
                    binary.map_err(|why| if mapping.had_wrong_id { Cause::HostsBuildId.after(why.tried) } else { why });
                self.debuginfod.complete(&self.finder, module, binary).map(|binary| Source::Binary(Box::new(binary)))
            }
            ModuleKind::Generated { process, .. } => self.compilers.map_of(&self.finder, process).map(Source::List),
            ModuleKind::Kernel { part: KernelPart::Core, base } => self.find_core_kernel(base),
            ModuleKind::Kernel { part: KernelPart::Function { ref name, length }, .. } => {
                let mut list = SymbolList::default();
                list.insert(0..length, name.as_bytes());
                Ok(Source::List(list))
            }
            ModuleKind::Kernel { .. } => {
                let table =
                    self.kernel_modules.get_or_insert_with(|| Kallsyms::find(&self.finder, &self.modules.kernel));
                table.as_ref().map(|_| Source::Kallsyms).map_err(|&cause| cause.into())
            }
        };
        self.loaded.insert(id, source);
    }

    fn stored_symbols(&self, id: ModuleId) -> Option<SymbolList> {
        let (module, mapping) = self.modules.get(id);
        if let ModuleKind::Kernel { part: KernelPart::Core | KernelPart::Unmapped, base } = module.kind {
            return Some(SymbolList::of_stored(self.stored_files.get(KERNEL)?, base));
        }
        let file = self.stored_files.get(&module.path)?;
        let code_offset = file.code_offset.unwrap_or(mapping.offsets.start);
        Some(SymbolList::of_stored(file, file.code_address.wrapping_sub(code_offset)))
    }

    /// An image's DWARF takes a second to read, so it comes before kallsyms only where the user has supplied it.
    fn find_core_kernel(&mut self, base: u64) -> Result<Source, Unnamed> {
        let (finder, kernel) = (&self.finder, &self.modules.kernel);
        let image_among = |places: &[PathBuf]| {
            let image = places.iter().find_map(|place| vmlinux::open(finder, place, kernel, base))?;
            Some(Source::Binary(Box::new(image)))
        };
        if let Some(path) = &finder.options.vmlinux {
            return image_among(std::slice::from_ref(path))
                .ok_or_else(|| Cause::OtherVmlinux.after(vec![path.clone()]));
        }
        let mut places = if kernel.build_id.is_empty() { Vec::new() } else { vmlinux::usual_places(finder) };
        if finder.options.symfs.is_some() && finder.options.kallsyms.is_none() {
            let copies: Vec<PathBuf> = places.iter().map(|place| finder.rooted(place)).collect();
            if let Some(image) = image_among(&copies) {
                return Ok(image);
            }
        }
        let find = || Kallsyms::find_core(finder, kernel);
        let Err(cause) = self.core_kernel.get_or_insert_with(|| self.prefetcher.take_kernel().unwrap_or_else(find))
        else {
            return Ok(Source::Kallsyms);
        };
        places.extend(finder.debug_files_by_id(&kernel.build_id));
        places.extend(finder.cache_entries(&kernel.build_id).iter().map(|entry| entry.join("elf")));
        let found = image_among(&places);
        let downloaded =
            || image_among(&[self.debuginfod.fetch(&kernel.build_id, "debuginfo", "the kernel", &mut places)?.path]);
        found.or_else(downloaded).ok_or_else(|| cause.after(places))
    }

    /// Loads the module that describes a location. Generated code that a process's own map lacks was inherited.
    fn load_describer(&mut self, Location { mut module, offset }: Location) -> ModuleId {
        for _ in 0..MAX_ANCESTORS {
            self.load(module);
            let ModuleKind::Generated { process, from_jitdump: false } = self.module(module).kind else { break };
            match (self.loaded.get(&module), self.compilers.inherited_by(process)) {
                (Some(Ok(Source::List(list))), _) if list.function_at(offset).is_some() => break,
                (_, Some(parent)) => module = parent,
                (_, None) => break,
            }
        }
        module
    }

    /// The symbol that covers a location.
    pub fn symbol(&mut self, location: Location) -> Option<Symbol<'_>> {
        let (module, offset) = (self.load_describer(location), location.offset);
        // Makes a symbol of an extent that is given in the terms in which `offset` is `address`.
        let symbol = |address: u64, is_stub: bool| {
            move |(extent, mangled): (Range<u64>, _)| Symbol {
                mangled,
                extent: offset.saturating_sub(address - extent.start)..offset.saturating_add(extent.end - address),
                is_stub,
            }
        };
        let source = self.loaded.get(&module)?;
        let found = match (source, &self.modules.get(module).0.kind) {
            (Ok(Source::List(list)), _) => list.function_at(offset).map(symbol(offset, false)),
            (Ok(Source::Jitdump(dump)), _) => dump.function_at(offset).map(symbol(offset, false)),
            (Ok(Source::Binary(binary)), _) => {
                let address = binary.address_of(offset)?;
                let found = binary.function_at(address).map(symbol(address, false));
                found.or_else(|| binary.stub_at(address).map(symbol(address, true)))
            }
            (Ok(Source::Kallsyms), ModuleKind::Kernel { part, base }) => {
                let table = if *part == KernelPart::Core { &mut self.core_kernel } else { &mut self.kernel_modules };
                let address = base.wrapping_add(offset);
                let found = table.as_mut()?.as_mut().ok()?.function_at(part, *base, address);
                found.filter(|(extent, _)| extent.contains(&address)).map(symbol(address, false))
            }
            _ => None,
        };
        let found = found.or_else(|| self.stored.get(&module)?.function_at(offset).map(symbol(offset, false)));
        if found.is_none() && !self.unnamed.contains_key(&module) {
            let why = match source {
                Err(why) => why.clone(),
                Ok(Source::Binary(binary)) if binary.is_stripped() => {
                    Cause::Stripped.after(binary.debug_places.clone())
                }
                Ok(_) => return None,
            };
            self.unnamed.insert(module, why);
        }
        found
    }

    /// A module's file, if it is at hand.
    pub fn binary(&mut self, module: ModuleId) -> Option<&Binary> {
        self.load(module);
        match self.loaded.get(&module)? {
            Ok(Source::Binary(binary)) => Some(binary),
            _ => None,
        }
    }

    fn jitdump(&self, module: ModuleId) -> Option<&Jitdump> {
        match self.loaded.get(&module)? {
            Ok(Source::Jitdump(dump)) => Some(dump),
            _ => None,
        }
    }

    /// The source file and line of generated code.
    pub fn generated_line(&self, location: Location) -> Option<(Cow<'_, str>, u32)> {
        let (file, number) = self.jitdump(location.module)?.line_at(location.offset)?;
        Some((String::from_utf8_lossy(file), number))
    }

    /// The address that a disassembly shows, where the file is at hand, and else the file offset.
    /// Code that is in no file keeps its recorded address.
    pub fn address(&mut self, Location { module, offset }: Location) -> u64 {
        match self.module(module).kind {
            ModuleKind::Kernel { base, .. } => Some(base.wrapping_add(offset)),
            ModuleKind::Generated { .. } => self.jitdump(module).and_then(|dump| dump.address_of(offset)),
            _ => self.binary(module).and_then(|binary| binary.address_of(offset)),
        }
        .unwrap_or(offset)
    }

    pub fn reads_files(&self) -> bool {
        self.finder.options.enabled
    }

    /// What could not be named so far, and why: one note for each cause.
    pub fn notes(&self) -> Vec<Note> {
        let is_expected = |why: &Unnamed| why.cause == Cause::OtherKernel && !self.finder.identifies_kernel;
        let modules = self.unnamed.iter().filter(|(_, why)| !is_expected(why));
        let causes = unnamed::notes(modules.map(|(&id, why)| (self.module(id).path.as_str(), why)));
        [self.debuginfod.notes.clone(), causes].concat()
    }
}
