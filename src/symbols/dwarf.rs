//! A file's DWARF sections, for inlined functions and source lines.

use addr2line::gimli::{self, EndianSlice, RunTimeEndian, SectionId};
use object::Object;

use super::elf::ElfFile;

pub(super) type Section = EndianSlice<'static, RunTimeEndian>;
pub(super) type UnitRef<'a> = gimli::UnitRef<'a, Section>;

/// Sections that say nothing of functions or lines, and would only take time to inflate.
const UNUSED: [SectionId; 6] = [
    SectionId::DebugLoc,
    SectionId::DebugLocLists,
    SectionId::DebugMacinfo,
    SectionId::DebugMacro,
    SectionId::DebugNames,
    SectionId::DebugTypes,
];

/// Owns the bytes of sections.
///
/// The sections only seem to live for ever. Whatever holds them must also hold this, drop it last, and tie what its
/// methods return to itself.
#[derive(Default)]
pub(super) struct Contents(Vec<Vec<u8>>);

impl Contents {
    /// A section is empty if the file has none of this name, and an error if it is damaged.
    pub fn section(&mut self, file: &ElfFile, name: Option<&str>) -> gimli::Result<Section> {
        self.keep(file, name.map_or(Some(Vec::new()), |name| file.section(name)))
    }

    fn keep(&mut self, file: &ElfFile, bytes: Option<Vec<u8>>) -> gimli::Result<Section> {
        let is_little_endian = file.parse().is_none_or(|elf| elf.is_little_endian());
        let bytes: *const [u8] = &self.0.push_mut(bytes.ok_or(gimli::Error::Io)?)[..];
        let endian = if is_little_endian { RunTimeEndian::Little } else { RunTimeEndian::Big };
        // SAFETY: the bytes are on the heap, where they stay until `self` is dropped.
        Ok(EndianSlice::new(unsafe { &*bytes }, endian))
    }

    /// All of a file's DWARF. `supplement` is the file in which `dwz` has put what `file` shares with others.
    pub fn dwarf(&mut self, file: &ElfFile, supplement: Option<&ElfFile>) -> Option<gimli::Dwarf<Section>> {
        file.has_dwarf().then_some(())?;
        let name = |id: SectionId| (!UNUSED.contains(&id)).then(|| id.name());
        // The entries are larger than all other sections together, so they are read beside those.
        let read_entries = file.section_reader(SectionId::DebugInfo.name());
        let (dwarf, entries) = std::thread::scope(|scope| {
            let thread = std::thread::Builder::new().spawn_scoped(scope, &read_entries);
            let dwarf = gimli::Dwarf::load(|id| self.section(file, name(id).filter(|_| id != SectionId::DebugInfo)));
            (dwarf, thread.map_or_else(|_| read_entries(), |thread| thread.join().expect("a panic ends the process")))
        });
        let mut dwarf = gimli::Dwarf { debug_info: self.keep(file, entries).ok()?.into(), ..dwarf.ok()? };
        if let Some(supplement) = supplement {
            dwarf.load_sup(|id| self.section(supplement, name(id))).ok()?;
        }
        dwarf.populate_abbreviations_cache(gimli::AbbreviationsCacheStrategy::Duplicates);
        Some(dwarf)
    }
}
