//! Inlined functions and source lines, from DWARF.

use std::borrow::Cow;
use std::sync::Arc;

use addr2line::Context;
use addr2line::gimli::{self, EndianSlice, Reader, RunTimeEndian, SectionId};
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

/// What DWARF is read for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    Inlined,
    Lines,
}

/// A file with debug information, and the file in which `dwz` has put what it shares with others.
#[derive(Clone)]
pub(super) struct DebugFiles {
    pub own: Arc<ElfFile>,
    pub supplement: Option<Arc<ElfFile>>,
}

pub(super) struct Dwarf {
    /// Borrows from the other two, and so is declared, and dropped, before them. Methods tie what they return to `self`.
    context: Context<EndianSlice<'static, RunTimeEndian>>,
    _inflated: Vec<Vec<u8>>,
    _files: DebugFiles,
}

impl Dwarf {
    pub(super) fn load(files: DebugFiles, purpose: Purpose) -> Option<Self> {
        let elf = files.own.parse().filter(Object::has_debug_symbols)?;
        let endian = if elf.is_little_endian() { RunTimeEndian::Little } else { RunTimeEndian::Big };
        let mut inflated = Vec::new();
        let mut section = |elf: &object::File<'_>, id: SectionId| {
            let section = elf.section_by_name(id.name()).filter(|_| !UNUSED.contains(&id));
            let mut data = section.map_or(Ok(Cow::default()), |section| section.uncompressed_data())?;
            if id == SectionId::DebugLine && purpose == Purpose::Inlined {
                data = without_rows(EndianSlice::new(&data, endian)).into();
            }
            let bytes: *const [u8] = match data {
                Cow::Borrowed(bytes) => bytes,
                Cow::Owned(bytes) => &inflated.push_mut(bytes)[..],
            };
            // SAFETY: the bytes are in a map or on the heap, where they stay until `files` and `inflated` are dropped.
            Ok::<_, object::Error>(EndianSlice::new(unsafe { &*bytes }, endian))
        };
        let mut dwarf = gimli::Dwarf::load(|id| section(&elf, id)).ok()?;
        if let Some(elf) = files.supplement.as_deref().and_then(ElfFile::parse) {
            dwarf.load_sup(|id| section(&elf, id)).ok()?;
        }
        dwarf.populate_abbreviations_cache(gimli::AbbreviationsCacheStrategy::Duplicates);
        Some(Dwarf { context: Context::from_dwarf(dwarf).ok()?, _inflated: inflated, _files: files })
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

/// A line section with an empty table in place of each of these.
///
/// addr2line runs a unit's whole line program before it names one inlined function, which is half of its work.
fn without_rows(mut tables: EndianSlice<'_, RunTimeEndian>) -> Vec<u8> {
    // Version 2's header: its length, version and header length, then units of 1 and no opcodes or files.
    let empty = match tables.endian() {
        RunTimeEndian::Little => [13, 0, 0, 0, 2, 0, 7, 0, 0, 0, 1, 0, 0, 1, 1, 0, 0],
        RunTimeEndian::Big => [0, 0, 0, 13, 0, 2, 0, 0, 0, 7, 1, 0, 0, 1, 1, 0, 0],
    };
    let mut section = vec![0; tables.len()];
    while let rest = tables.len()
        && let Some(table) = section.len().checked_sub(rest).and_then(|start| section[start..].first_chunk_mut())
        && tables.read_initial_length().and_then(|(length, _)| tables.skip(length)).is_ok()
    {
        // Linkers may pad with zeros, which read as tables of no length.
        if rest - tables.len() >= empty.len() {
            *table = empty;
        }
    }
    section
}
