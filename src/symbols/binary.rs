//! A program or library together with its debug files.

use std::cell::OnceCell;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use object::{Object, ObjectKind};

use super::elf::{ElfFile, Segment, for_class};
use super::inlined::Inlined;
use super::plt::{Stubs, Target, target};
use super::shared::{self, LazyDwarf};
use super::split::SplitPlaces;
use super::symtab::{SymbolTable, symbols};
use super::unwind_tables::{PlainFrame, Section, UnwindModule, UnwindTable};

/// DWARF, PLT stubs and unwind tables are read when they are first needed.
pub(crate) struct Binary {
    file: ElfFile,
    /// The separate debug file.
    debug: Option<ElfFile>,
    /// The file in which `dwz` has put what several debug files share.
    supplement: Option<ElfFile>,
    symbols: SymbolTable,
    split_places: SplitPlaces,
    /// Where a debug file was looked for.
    pub(super) debug_places: Vec<PathBuf>,
    /// For the kernel, whose offsets count from where it was mapped: the address that the linker gave to that place.
    pub(super) linked_base: Option<u64>,
    inlined: OnceCell<Arc<LazyDwarf>>,
    stubs: OnceCell<Stubs>,
    /// By [`Section`].
    unwind_tables: [OnceCell<Option<UnwindTable>>; 2],
}

impl Binary {
    pub(super) fn new(
        file: ElfFile,
        debug: Option<ElfFile>,
        supplement: Option<ElfFile>,
        split_places: SplitPlaces,
    ) -> Self {
        let symbols_of = |file: &ElfFile| for_class!(file, symbols, &file.snapshot).unwrap_or_default();
        let full = debug.as_ref().map(symbols_of).filter(|symbols: &SymbolTable| symbols.is_full);
        let symbols = match full {
            // MiniDebugInfo, which has no DWARF, leaves out the functions that the file exports.
            Some(mut symbols) if !debug.as_ref().is_some_and(ElfFile::has_dwarf) => {
                symbols.merge(symbols_of(&file));
                symbols
            }
            full => full.unwrap_or_else(|| symbols_of(&file)),
        };
        Binary {
            file,
            debug,
            supplement,
            symbols,
            split_places,
            debug_places: Vec::new(),
            linked_base: None,
            inlined: OnceCell::new(),
            stubs: OnceCell::new(),
            unwind_tables: Default::default(),
        }
    }

    pub(super) fn build_id(&self) -> &[u8] {
        &self.file.build_id
    }

    pub(super) fn into_file(self) -> ElfFile {
        self.file
    }

    pub fn segments(&self) -> &[Segment] {
        &self.file.segments
    }

    pub fn is_position_independent(&self) -> bool {
        self.file.parse().is_some_and(|elf| elf.kind() == ObjectKind::Dynamic)
    }

    /// The address that the linker gave to the code at a file offset.
    pub fn address_of(&self, offset: u64) -> Option<u64> {
        if let Some(base) = self.linked_base {
            return base.checked_add(offset);
        }
        self.segments().iter().filter(|segment| segment.executable).find_map(|segment| {
            segment.address.checked_add(offset.checked_sub(segment.offset).filter(|&into| into < segment.file_size)?)
        })
    }

    /// Whether only the functions that it exports have names.
    pub(super) fn is_stripped(&self) -> bool {
        !self.symbols.is_full
    }

    /// The extent and the mangled name of the function at an address.
    pub fn function_at(&self, address: u64) -> Option<(Range<u64>, &[u8])> {
        self.symbols.at(address)
    }

    /// The extent of the PLT stub at an address, and the mangled name of the function that it leads to.
    pub fn stub_at(&self, address: u64) -> Option<(Range<u64>, &[u8])> {
        let stubs = self.stubs.get_or_init(|| self.file.parse().map(|elf| Stubs::of(&elf)).unwrap_or_default());
        let (extent, slot) = stubs.at(address)?;
        let name = match for_class!(self.file, target, slot)? {
            Target::Named(name) => name,
            Target::ChosenBy(resolver) => self.function_at(resolver)?.1,
        };
        Some((extent, name))
    }

    /// `file:line` of the code at a file offset.
    pub fn line_at(&self, offset: u64) -> Option<String> {
        let (file, line) = self.inlined()?.line_at(self.address_of(offset)?)?;
        Some(format!("{}:{line}", self.inlined()?.path(file)?))
    }

    /// The table that says how to find the caller at an address, if there is one, and its rule if that is a plain one.
    pub fn unwind_table(&self, address: u64, is_first_frame: bool) -> Option<(&UnwindModule, Option<PlainFrame>)> {
        let sources = [(Section::EhFrame, &self.file), (Section::DebugFrame, self.dwarf_file())];
        sources.into_iter().find_map(|(section, file)| {
            let table =
                self.unwind_tables[section as usize].get_or_init(|| UnwindTable::read(file, section)).as_ref()?;
            Some((&table.module, table.rule(address, is_first_frame)?))
        })
    }

    /// The machine code at a file offset.
    pub fn code(&self, offset: u64, length: u64) -> Option<Vec<u8>> {
        self.file.snapshot.copy(offset, length)
    }

    pub fn entry_point(&self) -> u64 {
        self.file.parse().map_or(0, |elf| elf.entry())
    }

    pub fn inlined(&self) -> Option<&Inlined> {
        let load = || Inlined::load(self.dwarf_file(), self.supplement.as_ref(), self.split_places.clone());
        self.lazy_dwarf().get_or_init(load).as_ref()
    }

    pub(super) fn lazy_dwarf(&self) -> &Arc<LazyDwarf> {
        self.inlined.get_or_init(|| {
            let supplement = self.supplement.as_ref().map(|file| file.snapshot.identity());
            shared::dwarf_of((self.dwarf_file().snapshot.identity(), supplement, self.split_places.clone()))
        })
    }

    fn dwarf_file(&self) -> &ElfFile {
        self.debug.as_ref().unwrap_or(&self.file)
    }
}
