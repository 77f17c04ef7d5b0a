//! Holds the inlined functions and lines to those of the addr2line library.

use std::path::PathBuf;

use object::{Object, ObjectSection};

use super::*;

/// The number of addresses that were compared, among every `step`th, at which something is inlined.
fn compare_with_addr2line(path: PathBuf, step: usize) -> usize {
    let own = ElfFile::open(&path).unwrap();
    let code = own.parse().unwrap().section_by_name(".text").map(|code| code.address()..code.address() + code.size());
    let supplement = own.supplement_link().and_then(|(path, _)| ElfFile::open(&path));
    let inlined = Inlined::load(&own, supplement.as_ref(), SplitPlaces::default()).unwrap();
    let context = addr2line::Context::from_arc_dwarf(inlined.own.dwarf.clone()).unwrap();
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
        let calls = inlined.at(address).into_iter().flatten();
        let got: Vec<_> = calls.filter_map(|call| inlined.name(call)).collect();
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

#[test]
#[ignore = "needs g++, dwp and llvm-dwp-19"]
fn split_dwarf_gives_what_the_same_code_gives_without_the_split() {
    let folder = tempfile::tempdir().unwrap();
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/testdata/code/inlined.cc");
    let frames = |build: &str| {
        let status = std::process::Command::new("sh").args(["-c", build, source]).current_dir(&folder).status();
        assert!(status.unwrap().success(), "{build}");
        let file = ElfFile::open(&folder.path().join("a")).unwrap();
        let places = SplitPlaces { binaries: vec![file.path.clone()], symfs: None };
        let inlined = Inlined::load(&file, None, places).unwrap();
        let elf = file.parse().unwrap();
        let code = elf.section_by_name(".text").unwrap();
        let calls = (code.address()..code.address() + code.size()).flat_map(|at| inlined.at(at)).flatten();
        let site = |call| inlined.call_site(call).map(|(file, line)| (inlined.path(file), line));
        calls.map(|call| (inlined.name(call).map(<[u8]>::to_vec), site(call))).collect::<Vec<_>>()
    };
    let want = frames("g++ -O2 -g $0 -o a");
    assert!(want.len() > 500);
    for version in [4, 5] {
        let split = format!("rm -f *.dw?; g++ -O2 -gdwarf-{version} -gsplit-dwarf $0 -o a");
        assert!(frames(&split) == want, "{split}");
        let packer = if version == 4 { "dwp" } else { "llvm-dwp-19" };
        assert!(frames(&format!("{packer} -e a -o a.dwp && rm *.dwo")) == want, "{split} and {packer}");
    }
    let rebuilt =
        "rm a.dwp; g++ -O2 -g -gsplit-dwarf -c $0 -o a.o && g++ a.o -o a && g++ -O1 -g -gsplit-dwarf -c $0 -o a.o";
    assert_eq!(frames(rebuilt), [], "another build's entries are not used");
}
