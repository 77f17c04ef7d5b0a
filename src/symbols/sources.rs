//! The symbols of each module, read when they are first needed.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::elf::Binary;
use super::files::{Finder, Unnamed};
use super::kernel::{Kallsyms, RecordedKernel};
use super::modules::{Kind, Modules};
use super::table::JitMap;
use super::{Location, ModuleIndex, SymbolOptions};
use crate::record::Note;

/// A note lists this many modules.
const LISTED_MODULES: usize = 4;

/// A function as its symbol table has it.
pub(super) struct Symbol<'a> {
    pub(super) mangled: &'a [u8],
    /// The offsets that it covers in its module.
    pub(super) extent: Range<u64>,
    /// Whether this is only the PLT stub that leads to the function.
    pub(super) is_stub: bool,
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
    kallsyms: Option<Result<Kallsyms, Unnamed>>,
    /// The modules with an address that could not be named, and why.
    unnamed: FxHashMap<ModuleIndex, Unnamed>,
}

impl Sources {
    pub(super) fn new(options: SymbolOptions) -> Self {
        let (kernel, loaded, kallsyms, unnamed) = Default::default();
        Sources { finder: Finder::new(options), modules: Modules::new(), kernel, loaded, kallsyms, unnamed }
    }

    /// Finds a module's symbols, unless that has been tried.
    fn load(&mut self, index: ModuleIndex) {
        let Sources { finder, modules, kernel, loaded, kallsyms, .. } = self;
        match modules.get(index).kind {
            _ if !finder.options.enabled => {}
            Kind::Unknown => {}
            Kind::File => {
                loaded.entry(index).or_insert_with(|| open_binary(finder, modules, index));
            }
            Kind::Generated { pid } => {
                loaded.entry(index).or_insert_with(|| finder.jit_map(pid).map(Source::Jit));
            }
            Kind::Kernel { .. } => {
                kallsyms.get_or_insert_with(|| Kallsyms::find(finder, kernel));
            }
        }
    }

    /// Reads the symbols of several modules at once, given the last location that will be asked for in each.
    pub(super) fn preload(&mut self, last_locations: &[Location]) {
        let Sources { finder, modules, kernel, loaded, kallsyms, .. } = self;
        if !finder.options.enabled {
            return;
        }
        let load_kernel = || {
            for at in last_locations {
                if let Kind::Kernel { part, base } = &modules.get(at.module).kind
                    && let Ok(table) = kallsyms.get_or_insert_with(|| Kallsyms::find(finder, kernel))
                {
                    table.function_at(part, *base, base.wrapping_add(at.offset));
                }
            }
        };
        let files = last_locations.par_iter().filter(|at| modules.get(at.module).kind == Kind::File);
        let files = files.map(|at| (at.module, open_binary(finder, modules, at.module)));
        loaded.extend(rayon::join(load_kernel, || files.collect::<Vec<_>>()).1);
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
        let why = match (&self.modules.get(module).kind, &mut self.kallsyms) {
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
            Note::info(format!("functions in {list} have no names: {}", why.explanation()))
        };
        causes.into_iter().map(note).collect()
    }
}

fn open_binary(finder: &Finder, modules: &Modules, index: ModuleIndex) -> Result<Source, Unnamed> {
    Ok(Source::Binary(Box::new(finder.binary(modules.get(index), modules.first_mapped(index))?)))
}
