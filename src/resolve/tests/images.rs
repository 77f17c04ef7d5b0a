//! ELF files in unusual places: MiniDebugInfo, APKs and the kernel's image. binutils give the right answers.

use std::process::Command;

use tempfile::TempDir;

use super::*;

const BUILD_ID: [u8; 8] = [0xab; 8];
const LOADED_AT: u64 = 0x10_0000;

/// Runs a script in a folder, and gives what it printed. `build` compiles `inlined.c` to `app`.
fn shell(folder: &TempDir, script: &str) -> String {
    let build = "set -e; build() { cc -O1 -Wl,--build-id=0xabababababababab \"$@\" $0 -o app; }; ";
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/testdata/code/inlined.c");
    let output =
        Command::new("sh").args(["-c", &[build, script].concat(), source]).current_dir(folder).output().unwrap();
    assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into()
}

fn address_of(folder: &TempDir, symbol: &str) -> u64 {
    u64::from_str_radix(shell(folder, &format!("nm app | awk '$3 == \"{symbol}\" {{ print $1 }}'")).trim(), 16).unwrap()
}

/// The names of some offsets in a file under `folder`, which is mapped from `file_offset` on.
fn names<const N: usize>(
    folder: &TempDir,
    path: &str,
    build_id: &[u8],
    file_offset: u64,
    offsets: [u64; N],
) -> [String; N] {
    let mut resolver = resolver(|options| options.symfs = Some(folder.path().into()));
    map(&mut resolver, Some(1), [LOADED_AT, LOADED_AT, file_offset], path, build_id);
    offsets.map(|offset| resolver.name_at(Some(1), Mode::User, LOADED_AT + offset).into())
}

#[test]
#[ignore = "needs objcopy and xz"]
fn mini_debug_info_adds_to_the_exported_functions() {
    let folder = tempfile::tempdir().unwrap();
    shell(&folder, "build -fPIE -pie -Wl,--export-dynamic-symbol=outer");
    let offsets = ["leaf", "outer"].map(|symbol| address_of(&folder, symbol));
    // This is the recipe of gdb's manual.
    shell(&folder, "objcopy --only-keep-debug app debug; objcopy -S --keep-symbol leaf debug mini; xz mini");
    let with_section = |name: &str| {
        shell(&folder, &format!("objcopy -S --add-section .gnu_debugdata={name} app small"));
        names(&folder, "/small", &BUILD_ID, 0, offsets)
    };
    assert_eq!(with_section("mini.xz"), ["leaf", "outer"]);
    shell(&folder, "head -c 200 mini.xz > cut.xz");
    assert_eq!(with_section("cut.xz"), [format!("small+{:#x}", offsets[0]), "outer".into()]);
}

#[test]
#[ignore = "needs nm and zip"]
fn a_library_inside_an_apk_is_found_by_its_name_or_its_offset() {
    let folder = tempfile::tempdir().unwrap();
    shell(
        &folder,
        "build -fPIE -pie; mkdir lib; cp app lib/libapp.so; echo > lib/a.so; zip -0 base.apk lib/a.so lib/libapp.so",
    );
    let (leaf, place) = (address_of(&folder, "leaf"), folder.path().join("base.apk"));
    let archive = std::fs::read(&place).unwrap();
    let start = memchr::memmem::find(&archive, b"\x7fELF").unwrap() as u64;
    assert_eq!(names(&folder, "/base.apk!/lib/libapp.so", &BUILD_ID, 0, [leaf]), ["leaf"]);
    assert_eq!(names(&folder, "/base.apk", &[], start, [leaf]), ["leaf"]);
    assert_ne!(names(&folder, "/base.apk!/lib/libapp.so", &[1; 8], 0, [leaf]), ["leaf"], "another build");

    let directory = memchr::memmem::find(&archive, b"PK\x01\x02").unwrap();
    let is_named_despite = |&at: &usize| {
        std::fs::write(&place, [&archive[..at], &[0xff], &archive[at + 1..]].concat()).unwrap();
        names(&folder, "/base.apk", &[], start, [leaf]) == ["leaf"]
    };
    let survivors = (directory..archive.len()).filter(is_named_despite).count();
    assert!(survivors > 0 && survivors < archive.len() - directory, "the damage must reach the directory");
}

#[test]
#[ignore = "needs nm and addr2line"]
fn vmlinux_names_a_kernel_that_has_moved_with_its_inlined_functions_and_lines() {
    let folder = tempfile::tempdir().unwrap();
    shell(&folder, "build -g -no-pie; mkdir boot; cp app boot/vmlinux-6.1");
    let (linked, outer) = (address_of(&folder, "_start"), address_of(&folder, "outer"));
    let text = 0xffff_ffff_9a00_0000;
    let recorded = |build_id: &[u8], is_named: bool| {
        let mut resolver = resolver(|options| {
            options.vmlinux = is_named.then(|| folder.path().join("app"));
            options.symfs = (!is_named).then(|| folder.path().into());
        });
        let about = About { format: Format::PerfData, kernel_release: Some("6.1".into()), ..About::default() };
        resolver.observe(&Record::About(&about));
        map(&mut resolver, None, [text, 0x1000, text], "[kernel.kallsyms]_start", build_id);
        let sample = Sample { pc: text + (outer + 8 - linked), mode: Mode::Kernel, ..Sample::default() };
        let location = resolver.spaces.locate(&resolver.spaces.view(None), Mode::Kernel, sample.pc);
        (resolver.stack_of(1, &sample).1, resolver.spaces.describe(location).unwrap().line, notes(&resolver))
    };
    let printed = shell(&folder, &format!("addr2line -e app {:#x}", outer + 8));
    let want =
        ("outer > middle > inner".to_string(), printed.split_whitespace().next().map(String::from), String::new());
    assert_eq!(recorded(&BUILD_ID, true), want);
    assert_eq!(recorded(&BUILD_ID, false), want);
    assert_eq!(recorded(&[], true), want, "the user vouches for it");
    assert_eq!(recorded(&[], false).1, None);
    let (_, line, note) = recorded(&[1; 8], true);
    assert!(line.is_none() && note.contains("is not the recorded kernel"), "{note}");
}
