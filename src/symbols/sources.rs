//! The symbols of each module, read when they are first needed.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::binary::Binary;
use super::demangle::STUB;
use super::files::{Finder, Unnamed};
use super::kernel::{Kallsyms, RecordedKernel};
use super::modules::{FirstMapping, KernelPart, Location, Module, ModuleId, ModuleKind, VDSO, file_name};
use super::prefetch::Prefetcher;
use super::text::JitMap;
use super::{Detail, SymbolOptions};
use crate::record::{About, Mapping, Note};

const KERNEL: &str = "[kernel.kallsyms]";
/// A note lists this many modules.
const LISTED_MODULES: usize = 4;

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
    Jit(JitMap),
}

/// The modules of one recording, and the names in them.
pub(crate) struct Symbols {
    pub(super) finder: Finder,
    modules: IndexMap<Module, FirstMapping, FxBuildHasher>,
    kernel: RecordedKernel,
    loaded: FxHashMap<ModuleId, Result<Source, Unnamed>>,
    prefetcher: Prefetcher,
    core_kernel: Option<Result<Kallsyms, Unnamed>>,
    kernel_modules: Option<Result<Kallsyms, Unnamed>>,
    /// The modules with an address that could not be named, and why.
    unnamed: FxHashMap<ModuleId, Unnamed>,
}

impl Symbols {
    /// `detail` says what is worth reading before it is asked for.
    pub fn new(options: SymbolOptions, detail: Detail) -> Self {
        let mut symbols = Symbols {
            prefetcher: Prefetcher::new(if options.enabled { detail } else { Detail::Modules }),
            finder: Finder::new(options),
            modules: IndexMap::default(),
            kernel: RecordedKernel::default(),
            loaded: FxHashMap::default(),
            core_kernel: None,
            kernel_modules: None,
            unnamed: FxHashMap::default(),
        };
        symbols.add(Module::new("[unknown]", &[], ModuleKind::Unknown));
        symbols.add(Module::new("[kernel]", &[], ModuleKind::Kernel { part: KernelPart::Unmapped, base: 0 }));
        symbols.add(Module::new("[no address]", &[], ModuleKind::Unknown));
        symbols
    }

    /// Learns which machine was recorded.
    pub fn learn(&mut self, about: &About) {
        self.finder.learn(about);
        self.kernel.embedded_symbols = about.kallsyms.as_ref().map(|text| text.as_bytes().into());
    }

    pub fn module(&self, id: ModuleId) -> &Module {
        self.modules.get_index(id.index()).expect("only `add` makes an id").0
    }

    pub fn modules(&self) -> impl Iterator<Item = (ModuleId, &Module)> {
        (0..).map(ModuleId).zip(self.modules.keys())
    }

    fn add(&mut self, module: Module) -> ModuleId {
        let entry = self.modules.entry(module);
        let id = ModuleId(entry.index() as u32);
        entry.or_default();
        id
    }

    /// The module of the code that a process generated.
    pub fn add_generated(&mut self, pid: i32) -> ModuleId {
        self.add(Module::new("[jit]", &[], ModuleKind::Generated { pid }))
    }

    /// The module of a file that a process mapped.
    pub fn add_file(&mut self, mapping: &Mapping<'_>) -> ModuleId {
        let inode = mapping.inode.filter(|_| mapping.build_id.is_empty());
        let (known, module) =
            (self.modules.len(), Module::new(mapping.path_bytes, mapping.build_id, ModuleKind::File(inode)));
        let id = self.add(module.clone());
        if id.index() < known {
            return id;
        }
        let offsets = mapping.file_offset..mapping.file_offset.saturating_add(mapping.length);
        self.modules[id.index()] = FirstMapping { offsets, time: mapping.time };
        // A 32-bit process has another vDSO of the same name, and without a build id nothing tells them apart.
        let is_32_bit = mapping.start.saturating_add(mapping.length) <= 1 << 32;
        if module.path == VDSO && module.build_id.is_empty() && is_32_bit != (usize::BITS == 32) {
            self.loaded.insert(id, Err(Unnamed::NoVdso));
        } else {
            self.prefetcher.start_file(&self.finder, id, module, &self.modules[id.index()]);
        }
        id
    }

    /// The module of a part of the kernel, and its addresses. `None` if they were hidden from the recorder.
    pub fn add_kernel(&mut self, mapping: &Mapping<'_>) -> Option<(ModuleId, Range<u64>)> {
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
        (range.start != 0).then_some(())?;
        if part == KernelPart::Core && self.core_kernel.is_none() {
            self.prefetcher.start_kernel(&self.finder, &self.kernel, range.end);
        }
        Some((self.add(Module::new(path, mapping.build_id, ModuleKind::Kernel { part, base: range.start })), range))
    }

    /// Finds a module's symbols, unless that has been tried.
    fn load(&mut self, id: ModuleId) {
        let Symbols { finder, modules, kernel, loaded, prefetcher, core_kernel, kernel_modules, .. } = self;
        let Some((module, mapping)) = modules.get_index(id.index()).filter(|_| finder.options.enabled) else { return };
        match module.kind {
            ModuleKind::Unknown => {}
            ModuleKind::File(_) => {
                loaded.entry(id).or_insert_with(|| {
                    let binary = prefetcher.take_file(id).unwrap_or_else(|| finder.binary(module, mapping));
                    Ok(Source::Binary(Box::new(binary?)))
                });
            }
            ModuleKind::Generated { pid } => {
                loaded.entry(id).or_insert_with(|| finder.jit_map(pid).map(Source::Jit));
            }
            ModuleKind::Kernel { part: KernelPart::Core, .. } => {
                let find = || Kallsyms::find_core(finder, kernel);
                core_kernel.get_or_insert_with(|| prefetcher.take_kernel().unwrap_or_else(find));
            }
            ModuleKind::Kernel { .. } => {
                kernel_modules.get_or_insert_with(|| Kallsyms::find(finder, kernel));
            }
        }
    }

    /// The symbol that covers a location.
    pub fn symbol(&mut self, Location { module, offset }: Location) -> Option<Symbol<'_>> {
        self.load(module);
        let symbol = |address: u64, is_stub: bool| {
            move |(extent, mangled): (Range<u64>, _)| Symbol {
                mangled,
                extent: offset.saturating_sub(address - extent.start)..offset.saturating_add(extent.end - address),
                is_stub,
            }
        };
        let why = match &self.modules.get_index(module.index())?.0.kind {
            ModuleKind::Kernel { part, base } => {
                let table = if *part == KernelPart::Core { &mut self.core_kernel } else { &mut self.kernel_modules };
                match table.as_mut()? {
                    Err(why) => *why,
                    Ok(kallsyms) => {
                        let address = base.wrapping_add(offset);
                        let found = kallsyms.function_at(part, *base, address);
                        return found.filter(|(extent, _)| extent.contains(&address)).map(symbol(address, false));
                    }
                }
            }
            _ => match self.loaded.get(&module)? {
                Err(why) => *why,
                Ok(Source::Jit(map)) => return map.function_at(offset).map(symbol(offset, false)),
                Ok(Source::Binary(binary)) => {
                    let address = binary.address_of(offset)?;
                    let found = binary.function_at(address).map(symbol(address, false));
                    let found = found.or_else(|| binary.stub_at(address).map(symbol(address, true)));
                    if found.is_some() || !binary.is_stripped() {
                        return found;
                    }
                    Unnamed::Stripped
                }
            },
        };
        self.unnamed.insert(module, why);
        None
    }

    /// A module's file, if it is at hand.
    pub fn binary(&mut self, module: ModuleId) -> Option<&Binary> {
        self.load(module);
        match self.loaded.get(&module)? {
            Ok(Source::Binary(binary)) => Some(binary),
            _ => None,
        }
    }

    /// What could not be named so far, and why: one note for each cause.
    pub fn notes(&self) -> Vec<Note> {
        let mut causes: BTreeMap<Unnamed, BTreeSet<&str>> = BTreeMap::new();
        let is_expected = |why: Unnamed| why == Unnamed::OtherKernel && !self.finder.identifies_kernel;
        for (module, why) in self.unnamed.iter().filter(|(_, why)| !is_expected(**why)) {
            causes.entry(*why).or_default().insert(self.module(*module).name());
        }
        let note = |(why, modules): (Unnamed, BTreeSet<&str>)| {
            let mut list = modules.iter().copied().take(LISTED_MODULES).collect::<Vec<_>>().join(", ");
            if modules.len() > LISTED_MODULES {
                list += &format!(" and {} more", modules.len() - LISTED_MODULES);
            }
            // A stripped file still names what it exports.
            let some = if why == Unnamed::Stripped { "some " } else { "" };
            Note::info(format!("{some}functions in {list} have no names: {}", why.explanation()))
        };
        causes.into_iter().map(note).collect()
    }
}
