//! A file's DWARF sections, for inlined functions and source lines.

use std::cell::OnceCell;
use std::sync::Arc;

use addr2line::gimli::{self, EndianSlice, RunTimeEndian, SectionId};
use object::Object;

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

pub(super) struct Dwarf {
    /// These two borrow from `_contents`, and so are declared, and dropped, before it.
    /// Methods tie what they return to `self`.
    inlined: OnceCell<Inlined>,
    sections: Arc<gimli::Dwarf<Section>>,
    _contents: Vec<Vec<u8>>,
}

impl Dwarf {
    /// `supplement` is the file in which `dwz` has put what `file` shares with others.
    pub(super) fn load(file: &ElfFile, supplement: Option<&ElfFile>) -> Option<Self> {
        let elf = file.parse().filter(Object::has_debug_symbols)?;
        let endian = if elf.is_little_endian() { RunTimeEndian::Little } else { RunTimeEndian::Big };
        let mut contents = Vec::new();
        let mut section = |file: &ElfFile, id: SectionId| {
            let bytes = if UNUSED.contains(&id) { Vec::new() } else { file.section(id.name()).ok_or(())? };
            let bytes: *const [u8] = &contents.push_mut(bytes)[..];
            // SAFETY: the bytes are on the heap, where they stay until `contents` is dropped.
            Ok::<_, ()>(EndianSlice::new(unsafe { &*bytes }, endian))
        };
        let mut dwarf = gimli::Dwarf::load(|id| section(file, id)).ok()?;
        if let Some(supplement) = supplement {
            dwarf.load_sup(|id| section(supplement, id)).ok()?;
        }
        dwarf.populate_abbreviations_cache(gimli::AbbreviationsCacheStrategy::Duplicates);
        Some(Dwarf { inlined: OnceCell::new(), sections: Arc::new(dwarf), _contents: contents })
    }

    pub(super) fn inlined(&self) -> &Inlined {
        self.inlined.get_or_init(|| Inlined::new(&self.sections))
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::path::PathBuf;

    use object::ObjectSection;

    use super::*;

    /// The number of addresses that were compared, among every `step`th, at which something is inlined.
    fn compare_with_addr2line(path: PathBuf, step: usize) -> usize {
        let own = ElfFile::open(&path).unwrap();
        let code =
            own.parse().unwrap().section_by_name(".text").map(|code| code.address()..code.address() + code.size());
        let supplement = own.supplement_link().and_then(|(path, _)| ElfFile::open(&path));
        let dwarf = Dwarf::load(&own, supplement.as_ref()).unwrap();
        let context = addr2line::Context::from_arc_dwarf(dwarf.sections.clone()).unwrap();
        let inlined = dwarf.inlined();
        let has_inlined = |&address: &u64| {
            let mut frames = context.find_frames(address).skip_all_loads().unwrap();
            let frames: Vec<_> = std::iter::from_fn(|| frames.next().unwrap()).collect();
            let want = frames.iter().rev().filter_map(|frame| frame.location.as_ref());
            let want: Vec<_> = want.filter_map(|at| Some((at.file?.to_owned(), at.line?))).collect();
            let sites = inlined.at(address).into_iter().flatten().filter_map(|call| inlined.call_site(call));
            let got = sites.chain(inlined.line_at(address)).map(|(file, line)| (inlined.path(file).unwrap(), line));
            assert_eq!(got.collect::<Vec<_>>(), want, "{} {address:#x}", path.display());
            let mut want: Vec<_> = frames.into_iter().map(|frame| frame.function).collect();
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
    fn inlined_functions_and_lines_in_this_test_program_are_those_of_addr2line() {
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
