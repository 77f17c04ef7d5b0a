//! Inlined functions and source lines, from DWARF.

use std::borrow::Cow;

use addr2line::Context;
use addr2line::gimli::{self, EndianSlice, RunTimeEndian, SectionId};
use object::{Object, ObjectSection};

use super::elf::ElfFile;

/// Sections that say nothing of functions or lines, and would only take time to inflate.
const UNUSED: [SectionId; 6] = [
    SectionId::DebugLoc,
    SectionId::DebugLocLists,
    SectionId::DebugMacinfo,
    SectionId::DebugMacro,
    SectionId::DebugNames,
    SectionId::DebugTypes,
];

pub(super) struct Dwarf<'file> {
    /// Borrows from `sections`, and so is declared, and dropped, before it.
    context: Context<EndianSlice<'file, RunTimeEndian>>,
    _sections: Vec<Cow<'file, [u8]>>,
}

impl<'file> Dwarf<'file> {
    pub(super) fn load(file: &'file ElfFile, supplement: Option<&'file ElfFile>) -> Option<Self> {
        let elf = file.parse().filter(Object::has_debug_symbols)?;
        let endian = if elf.is_little_endian() { RunTimeEndian::Little } else { RunTimeEndian::Big };
        let mut sections = Vec::new();
        let mut section = |elf: &object::File<'file>, id: SectionId| {
            let section = elf.section_by_name(id.name()).filter(|_| !UNUSED.contains(&id));
            sections.push(section.map_or(Ok(Cow::default()), |section| section.uncompressed_data())?);
            let bytes: *const [u8] = &*sections[sections.len() - 1];
            // SAFETY: the bytes are the file's, or on the heap, where they stay until `sections` is dropped.
            Ok::<_, object::Error>(EndianSlice::new(unsafe { &*bytes }, endian))
        };
        let mut dwarf = gimli::Dwarf::load(|id| section(&elf, id)).ok()?;
        if let Some(elf) = supplement.and_then(ElfFile::parse) {
            dwarf.load_sup(|id| section(&elf, id)).ok()?;
        }
        dwarf.populate_abbreviations_cache(gimli::AbbreviationsCacheStrategy::Duplicates);
        Some(Dwarf { context: Context::from_dwarf(dwarf).ok()?, _sections: sections })
    }

    /// The mangled names of the functions inlined at an address, outermost first.
    /// `None` if the function there has no debug information.
    pub(super) fn inlined_at(&self, address: u64) -> Option<Vec<&[u8]>> {
        let mut frames = self.context.find_frames(address).skip_all_loads().ok()?;
        // The last frame is the function that the others were inlined into.
        let (mut inner, mut names) = (frames.next().ok()??.function, Vec::new());
        while let Ok(Some(frame)) = frames.next() {
            names.extend(std::mem::replace(&mut inner, frame.function).map(|function| function.name.slice()));
        }
        names.reverse();
        Some(names)
    }

    /// `file:line` of an address.
    pub(super) fn line_at(&self, address: u64) -> Option<String> {
        let location = self.context.find_location(address).ok()??;
        Some(format!("{}:{}", location.file?, location.line?))
    }
}
