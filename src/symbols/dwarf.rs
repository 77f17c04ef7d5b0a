//! A file's DWARF sections, for inlined functions and source lines.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::sync::Arc;

use addr2line::Context;
use addr2line::gimli::{self, EndianSlice, RunTimeEndian, SectionId};
use object::{Object, ObjectSection};

use super::elf::ElfFile;
use super::inlined::{Inlined, Section};

/// Sections that say nothing of functions or lines, and would only take time to inflate.
const UNUSED: [SectionId; 6] = [
    SectionId::DebugLoc,
    SectionId::DebugLocLists,
    SectionId::DebugMacinfo,
    SectionId::DebugMacro,
    SectionId::DebugNames,
    SectionId::DebugTypes,
];

/// A file with debug information, and the file in which `dwz` has put what it shares with others.
#[derive(Clone)]
pub(super) struct DebugFiles {
    pub own: Arc<ElfFile>,
    pub supplement: Option<Arc<ElfFile>>,
}

pub(super) struct Dwarf {
    /// These three borrow from the other two, and so are declared, and dropped, before them.
    /// Methods tie what they return to `self`.
    inlined: OnceCell<Inlined>,
    lines: OnceCell<Option<Context<Section>>>,
    sections: Arc<gimli::Dwarf<Section>>,
    _inflated: Vec<Vec<u8>>,
    _files: DebugFiles,
}

impl Dwarf {
    pub(super) fn load(files: DebugFiles) -> Option<Self> {
        let elf = files.own.parse().filter(Object::has_debug_symbols)?;
        let endian = if elf.is_little_endian() { RunTimeEndian::Little } else { RunTimeEndian::Big };
        let mut inflated = Vec::new();
        let mut section = |elf: &object::File<'_>, id: SectionId| {
            let section = elf.section_by_name(id.name()).filter(|_| !UNUSED.contains(&id));
            let bytes: *const [u8] = match section.map_or(Ok(Cow::default()), |section| section.uncompressed_data())? {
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
        let (inlined, lines) = Default::default();
        Some(Dwarf { inlined, lines, sections: Arc::new(dwarf), _inflated: inflated, _files: files })
    }

    pub(super) fn inlined(&self) -> &Inlined {
        self.inlined.get_or_init(|| Inlined::new(&self.sections))
    }

    fn context(&self) -> Option<&Context<Section>> {
        self.lines.get_or_init(|| Context::from_arc_dwarf(self.sections.clone()).ok()).as_ref()
    }

    /// `file:line` of an address.
    pub(super) fn line_at(&self, address: u64) -> Option<String> {
        let location = self.context()?.find_location(address).ok()??;
        Some(format!("{}:{}", location.file?, location.line?))
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::path::PathBuf;

    use super::*;

    /// The number of addresses that were compared, among every `step`th, at which something is inlined.
    fn compare_with_addr2line(path: PathBuf, step: usize) -> usize {
        let own = Arc::new(ElfFile::open(&path).unwrap());
        let code =
            own.parse().unwrap().section_by_name(".text").map(|code| code.address()..code.address() + code.size());
        let supplement = own.supplement_link().and_then(|(path, _)| ElfFile::open(&path)).map(Arc::new);
        let dwarf = Dwarf::load(DebugFiles { own, supplement }).unwrap();
        let has_inlined = |&address: &u64| {
            let mut frames = dwarf.context().unwrap().find_frames(address).skip_all_loads().unwrap();
            let mut want: Vec<_> = std::iter::from_fn(|| frames.next().unwrap()).map(|frame| frame.function).collect();
            // The last frame is the function that the others were inlined into.
            want.pop();
            let want: Vec<_> = want.into_iter().rev().flatten().map(|function| function.name.slice()).collect();
            let calls = dwarf.inlined().at(address).into_iter().flatten();
            let got: Vec<_> = calls.filter_map(|call| dwarf.inlined().name(call)).collect();
            assert!(got == want, "{} {address:#x}: {} calls, not {}", path.display(), got.len(), want.len());
            !want.is_empty()
        };
        code.unwrap().step_by(step).filter(has_inlined).count()
    }

    #[test]
    fn inlined_functions_in_this_test_program_are_those_of_addr2line() {
        assert!(compare_with_addr2line(std::env::current_exe().unwrap(), 4001) > 100);
    }

    #[test]
    #[ignore = "needs g++ and dwz"]
    fn so_are_those_of_cpp_however_it_is_built() {
        let folder = tempfile::tempdir().unwrap();
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/testdata/code/inlined.cc");
        for build in [
            "g++ -O2 -g $0 -o a",
            "g++ -O2 -gdwarf-4 -gz -flto $0 -o a",
            "g++ -O2 -g -ffunction-sections -Wl,--gc-sections $0 -o a",
            "g++ -O2 -g $0 -o a && cp a b && dwz -m $PWD/shared a b",
            "g++ -O2 -g $0 -o a && objcopy --remove-section .debug_aranges a",
        ] {
            let status = std::process::Command::new("sh").args(["-c", build, source]).current_dir(&folder).status();
            assert!(status.unwrap().success(), "{build}");
            assert!(compare_with_addr2line(folder.path().join("a"), 1) > 500, "{build}");
        }
    }
}
