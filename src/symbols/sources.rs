//! The symbols of each module, read when they are first needed.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::ahead::Ahead;
use super::demangle::STUB;
use super::elf::Binary;
use super::files::{Finder, Unnamed};
use super::kernel::{Kallsyms, KernelPart, RecordedKernel};
use super::modules::{Kind, Module, Modules, VDSO};
use super::table::JitMap;
use super::{Location, ModuleIndex, SymbolOptions};
use crate::record::Note;

/// A note lists this many modules.
const LISTED_MODULES: usize = 4;

/// A function as its symbol table has it.
pub(super) struct Symbol<'a> {
    mangled: &'a [u8],
    /// The offsets that it covers in its module.
    pub(super) extent: Range<u64>,
    /// Whether this is only the PLT stub that leads to the function.
    is_stub: bool,
}

impl Symbol<'_> {
    /// Still mangled.
    pub(super) fn name(&self) -> String {
        [&*String::from_utf8_lossy(self.mangled), if self.is_stub { STUB } else { "" }].concat()
    }
}

enum Source {
    Binary(Box<Binary>),
    Jit(JitMap),
}

pub(super) struct Sources {
    pub(super) finder: Finder,
    pub(super) modules: Modules,
    pub(super) kernel: RecordedKernel,
    loaded: FxHashMap<ModuleIndex, Result<Source, Unnamed>>,
    pub(super) ahead: Ahead,
    /// The symbols of the core kernel, and those of the rest.
    kallsyms: [Option<Result<Kallsyms, Unnamed>>; 2],
    /// The modules with an address that could not be named, and why.
    unnamed: FxHashMap<ModuleIndex, Unnamed>,
}

impl Sources {
    pub(super) fn new(options: SymbolOptions) -> Self {
        let (kernel, loaded, ahead, kallsyms, unnamed) = Default::default();
        Sources { finder: Finder::new(options), modules: Modules::new(), kernel, loaded, ahead, kallsyms, unnamed }
    }

    /// Notes that a module was mapped, up to the address `end`.
    pub(super) fn expect(&mut self, index: ModuleIndex, end: u64) {
        let Sources { finder, modules, kernel, loaded, ahead, kallsyms, .. } = self;
        let Module { path, build_id, kind, .. } = modules.get(index);
        match kind {
            // A 32-bit process has another vDSO of the same name, and without a build id nothing tells them apart.
            Kind::File if path == VDSO && build_id.is_empty() && (end <= 1 << 32) != (usize::BITS == 32) => {
                loaded.insert(index, Err(Unnamed::NoVdso));
            }
            Kind::File if !loaded.contains_key(&index) => {
                ahead.start_file(finder, index, modules.get(index), modules.first_mapped(index));
            }
            Kind::Kernel { part: KernelPart::Core, .. } if kallsyms[0].is_none() => {
                ahead.start_kernel(finder, kernel, end)
            }
            _ => {}
        }
    }

    /// Finds a module's symbols, unless that has been tried.
    fn load(&mut self, index: ModuleIndex) {
        let Sources { finder, modules, kernel, loaded, ahead, kallsyms: [core, rest], .. } = self;
        let module = modules.get(index);
        match module.kind {
            _ if !finder.options.enabled => {}
            Kind::Unknown => {}
            Kind::File => {
                loaded.entry(index).or_insert_with(|| {
                    let binary =
                        ahead.take_file(index).unwrap_or_else(|| finder.binary(module, modules.first_mapped(index)));
                    Ok(Source::Binary(Box::new(binary?)))
                });
            }
            Kind::Generated { pid } => {
                loaded.entry(index).or_insert_with(|| finder.jit_map(pid).map(Source::Jit));
            }
            Kind::Kernel { part: KernelPart::Core, .. } => {
                core.get_or_insert_with(|| ahead.take_kernel().unwrap_or_else(|| Kallsyms::find_core(finder, kernel)));
            }
            Kind::Kernel { .. } => {
                rest.get_or_insert_with(|| Kallsyms::find(finder, kernel));
            }
        }
    }

    /// The symbol that covers a location.
    pub(super) fn symbol(&mut self, Location { module, offset }: Location) -> Option<Symbol<'_>> {
        self.load(module);
        let symbol = |address: u64, is_stub: bool| {
            move |(extent, mangled): (Range<u64>, _)| Symbol {
                mangled,
                extent: offset.saturating_sub(address - extent.start)..offset.saturating_add(extent.end - address),
                is_stub,
            }
        };
        let kind = &self.modules.get(module).kind;
        let is_core = matches!(kind, Kind::Kernel { part: KernelPart::Core, .. });
        let why = match (kind, &mut self.kallsyms[usize::from(!is_core)]) {
            (Kind::Kernel { part, base }, Some(Ok(kallsyms))) => {
                let address = base.wrapping_add(offset);
                let found = kallsyms.function_at(part, *base, address);
                return found.filter(|(extent, _)| extent.contains(&address)).map(symbol(address, false));
            }
            (Kind::Kernel { .. }, Some(Err(why))) => *why,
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
    pub(super) fn binary(&mut self, module: ModuleIndex) -> Option<&Binary> {
        self.load(module);
        match self.loaded.get(&module)? {
            Ok(Source::Binary(binary)) => Some(binary),
            _ => None,
        }
    }

    pub(super) fn notes(&self) -> Vec<Note> {
        let mut causes: BTreeMap<Unnamed, BTreeSet<&str>> = BTreeMap::new();
        let is_expected = |why: Unnamed| why == Unnamed::OtherKernel && !self.finder.identifies_kernel;
        for (module, why) in self.unnamed.iter().filter(|(_, why)| !is_expected(**why)) {
            causes.entry(*why).or_default().insert(self.modules.get(*module).name());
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
