//! Names from ELF files, and which files may be trusted. The compiled program tells its own addresses.

use std::fs;
use std::process::Command;
use std::time::SystemTime;

use cpuperf_import::convert::{ConvertOptions, Trace, TraceFormat};
use cpuperf_import::record::*;
use cpuperf_import::symbols::SymbolOptions;

use crate::program::{Program, hex, output_of};

const BUILD_ID: [u8; 16] = [0xab; 16];
const WITH_ID: &str = "-Wl,--build-id=0xabababababababababababababababab";
const STACK: &str = "outer > middle > inner > leaf";

fn this_machine() -> String {
    fs::read_to_string("/proc/sys/kernel/hostname").unwrap().trim().into()
}

/// Converts samples of one mapped program, on the machine called `host`. Gives each one's stack, and the notes.
fn named(
    (program, [start, length, file_offset]): (&Program, [u64; 3]),
    (host, build_id): (&str, &[u8]),
    stacks: &[Vec<u64>],
    change: impl FnOnce(&mut SymbolOptions),
) -> (Vec<String>, String) {
    let mut options = ConvertOptions { format: TraceFormat::Chrome, ..ConvertOptions::default() };
    options.symbols.build_id_cache = None;
    change(&mut options.symbols);
    let mut trace = Trace::new(Vec::new(), options).unwrap();
    let mut converter = trace.converter(None, None);
    let mut give = |record: Record<'_>| converter.record(record).unwrap();
    give(Record::About(&About { format: Format::PerfData, hostname: Some(host.into()), ..About::default() }));
    give(Record::Event(EventId(0), &Event::new("faults", Method::Sampled { spacing: None })));
    let (path, path_bytes) = (program.name(), program.name().as_bytes());
    let mapping = Mapping { start, length, file_offset, path, path_bytes, build_id, ..Mapping::default() };
    give(Record::Mapping(&Mapping { pid: Some(1), executable: true, ..mapping }));
    for (time, stack) in (1..).zip(stacks) {
        let origin = Origin { time: Some(time), task: Some(Task { pid: 1, tid: 1 }), ..Origin::default() };
        let sample = Sample { pc: stack[0], mode: Mode::User, stack, ..Sample::default() };
        give(Record::Counts(&origin, &[Count::sample(EventId(0), 0)], Some(&sample)));
    }
    give(Record::RunEnd(&Run::default()));
    let notes = converter.finish().unwrap().notes.iter().map(|note| format!("{}\n", note.message)).collect();
    let json: serde_json::Value = serde_json::from_slice(&trace.finish().unwrap().0).unwrap();
    let samples = json["traceEvents"].as_array().unwrap().iter().filter(|event| event["cat"] == "sample");
    let stacks = samples.map(|sample| sample["args"].get("stack").unwrap_or(&sample["name"]).as_str().unwrap());
    (stacks.map(|stack| stack.replace(';', " > ")).collect(), notes)
}

struct Recorded {
    program: Program,
    stack: Vec<u64>,
    code: [u64; 3],
}

impl Recorded {
    fn new(flags: &[&str]) -> Self {
        let program = Program::compile("cc", "inlined.c", &[&["-O1"], flags].concat());
        let (stack, code) = program.layout();
        Recorded { program, stack, code }
    }

    /// The names of its stack, and the notes.
    fn names(&self, host: &str, build_id: &[u8], change: impl FnOnce(&mut SymbolOptions)) -> (String, String) {
        let (stacks, notes) = named((&self.program, self.code), (host, build_id), &[self.stack.to_vec()][..], change);
        (stacks.concat(), notes)
    }

    #[track_caller]
    fn is_named(&self, host: &str, build_id: &[u8], change: impl FnOnce(&mut SymbolOptions)) {
        assert_eq!(self.names(host, build_id, change), (STACK.into(), String::new()));
    }

    #[track_caller]
    fn is_unnamed(&self, host: &str, build_id: &[u8], cause: &str, change: impl FnOnce(&mut SymbolOptions)) {
        let (names, notes) = self.names(host, build_id, change);
        assert!(
            names.split(" > ").all(|name| name == "[app]" || name.starts_with("app+0x")) && notes.contains(cause),
            "{names}: {notes}"
        );
    }
}

#[test]
fn inlined_calls_are_frames_wherever_the_program_is_loaded() {
    for flags in [&["-g", "-fPIE", "-pie"][..], &["-gdwarf-4", "-no-pie"], &["-g", "-gz"]] {
        Recorded::new(&[flags, &[WITH_ID]].concat()).is_named("other", &BUILD_ID, |_| {});
    }
    assert_eq!(Recorded::new(&[WITH_ID]).names("other", &BUILD_ID, |_| {}).0, "outer > leaf");
    Recorded::new(&["-s", WITH_ID]).is_unnamed("other", &BUILD_ID, "stripped", |_| {});
}

#[test]
#[ignore = "needs objcopy"]
fn one_sample_gets_its_inlined_frames_from_costly_dwarf() {
    let recorded = Recorded::new(&["-g", WITH_ID]);
    let (program, section) = (&recorded.program, recorded.program.beside("info"));
    // Padding that does not shrink, inside a unit that claims to be a type's and so is passed over.
    output_of(
        Command::new("objcopy").arg(format!("--dump-section=.debug_info={}", section.display())).arg(&program.path),
    );
    let padding = (0..4 << 20).scan(1u64, |state, _| {
        *state = state.wrapping_mul(6364136223846793005).wrapping_add(1);
        Some((*state >> 60) as u8)
    });
    let header = [&(20u32 + (4 << 20)).to_le_bytes()[..], &[5, 0, 2, 8], &[0; 16]].concat();
    fs::write(&section, fs::read(&section).unwrap().into_iter().chain(header).chain(padding).collect::<Vec<_>>())
        .unwrap();
    output_of(
        Command::new("objcopy").arg(format!("--update-section=.debug_info={}", section.display())).arg(&program.path),
    );
    output_of(Command::new("objcopy").arg("--compress-debug-sections").arg(&program.path));

    recorded.is_named("other", &BUILD_ID, |_| {});
}

#[test]
fn a_file_is_used_only_if_it_is_the_recorded_one() {
    let (recorded, here) = (Recorded::new(&["-g", WITH_ID]), this_machine());
    recorded.is_named("other", &[&BUILD_ID[..], &[0; 4]].concat(), |_| {});
    recorded.is_unnamed(&here, &[0xab; 20], "another build id", |options| options.symfs = Some("/".into()));
    recorded.is_unnamed(&here, &BUILD_ID, "", |options| options.enabled = false);

    recorded.is_named(&here, &[], |options| options.recorded_at = Some(SystemTime::now()));
    recorded.is_unnamed(&here, &[], "has changed", |options| options.recorded_at = Some(SystemTime::UNIX_EPOCH));
    recorded.is_unnamed("other", &[], "not known to be of this machine", |_| {});
    recorded.is_named("other", &[], |options| options.symfs = Some("/".into()));

    let [start, length, offset] = recorded.code;
    let namesake = Recorded { code: [start - 0x1000, length + 0x1000, offset.wrapping_sub(0x1000)], ..recorded };
    namesake.is_unnamed(&here, &[], "does not fit", |_| {});
}

#[test]
fn a_file_that_is_gone_is_found_under_symfs_or_in_the_build_id_cache() {
    let recorded = Recorded::new(&["-g", WITH_ID]);
    let program = &recorded.program;
    let copy = program.beside(format!("root{}", program.name()));
    fs::rename(&program.path, &copy).unwrap();
    fs::create_dir(&program.path).unwrap();
    recorded.is_unnamed("other", &BUILD_ID, "no such ELF file", |_| {});
    recorded.is_named("other", &BUILD_ID, |options| options.symfs = Some(program.beside("root")));

    fs::rename(&copy, program.beside(format!("cache/.build-id/ab/{}/elf", "ab".repeat(15)))).unwrap();
    let padded = [&BUILD_ID[..], &[0; 4]].concat();
    recorded.is_named("other", &padded, |options| options.build_id_cache = Some(program.beside("cache")));
}

#[test]
fn a_named_pipe_at_a_recorded_path_is_not_opened() {
    let recorded = Recorded::new(&[WITH_ID]);
    fs::remove_file(&recorded.program.path).unwrap();
    output_of(Command::new("mkfifo").arg(&recorded.program.path));
    recorded.is_unnamed("other", &BUILD_ID, "no such ELF file", |_| {});
}

#[test]
fn a_damaged_file_gives_fewer_names_and_no_panic() {
    use rand::{Rng, SeedableRng};
    let recorded = Recorded::new(&["-g"]);
    let (whole, mut random) = (fs::read(&recorded.program.path).unwrap(), rand::rngs::StdRng::seed_from_u64(4));
    let mut results = std::collections::HashSet::new();
    for _ in 0..300 {
        let mut bytes = whole.clone();
        for _ in 0..60 {
            bytes[random.random_range(0..whole.len())] = [0, 0xff, random.random()][random.random_range(0..3)];
        }
        fs::write(&recorded.program.path, bytes).unwrap();
        results.insert(recorded.names("other", &[], |options| options.symfs = Some("/".into())).0);
    }
    assert!(results.len() > 2, "the damage must reach the tables");
}

#[test]
#[ignore = "needs objcopy"]
fn a_separate_debug_file_is_found_by_link_and_by_build_id() {
    for id_flag in [WITH_ID, "-Wl,--build-id=none"] {
        let recorded = Recorded::new(&["-g", id_flag]);
        let (program, here) = (&recorded.program, this_machine());
        let debug = program.beside(".debug/app.debug");
        output_of(
            Command::new("objcopy")
                .args(["--only-keep-debug", "--compress-debug-sections", program.name()])
                .arg(&debug),
        );
        output_of(Command::new("objcopy").args(["--strip-all", "--add-gnu-debuglink"]).arg(&debug).arg(&program.path));
        recorded.is_named(&here, &[], |_| {});

        let by_id = program.beside(format!("root/usr/lib/debug/.build-id/ab/{}.debug", "ab".repeat(15)));
        fs::rename(&debug, by_id).unwrap();
        fs::copy(&Recorded::new(&["-g"]).program.path, &debug).unwrap();
        recorded.is_unnamed(&here, &[], "stripped", |_| {});
        if id_flag == WITH_ID {
            recorded.is_named("other", &BUILD_ID, |options| options.symfs = Some(program.beside("root")));
        }
    }
}

#[test]
#[ignore = "needs objdump"]
fn stubs_have_the_names_that_objdump_gives_them() {
    for flags in [&[][..], &["-fcf-protection", "-Wl,-z,ibtplt"], &["-Wl,-z,now"]] {
        let program = Program::compile("cc", "inlined.c", &[flags, &["-fPIE", "-pie", WITH_ID]].concat());
        let listing = output_of(Command::new("objdump").args(["-d", program.name()]));
        let stubs: Vec<_> = listing.lines().filter_map(|line| line.strip_suffix("@plt>:")?.split_once(" <")).collect();
        assert!(stubs.len() >= 3);
        let (stacks, want): (Vec<_>, Vec<_>) =
            stubs.iter().map(|(address, name)| (vec![0x10_0001 + hex(address)], format!("{name}@plt"))).unzip();
        assert_eq!(named((&program, [0x10_0000, 0x10_0000, 0]), ("other", &BUILD_ID), &stacks, |_| {}).0, want);
    }
}

#[test]
#[ignore = "needs objdump and a static libc"]
#[cfg(target_arch = "x86_64")]
fn every_stub_of_a_static_program_has_a_name_of_its_own() {
    let program = Program::compile("cc", "inlined.c", &["-static", WITH_ID]);
    let listing = output_of(Command::new("objdump").args(["-d", "-j", ".plt", program.name()]));
    let jumps = listing.lines().filter(|line| line.contains("jmp")).filter_map(|line| line.split_once(':'));
    let stacks: Vec<_> = jumps.map(|(address, _)| vec![hex(address)]).collect();
    let (mut names, _) = named((&program, [0x40_0000, 0x10_0000, 0]), ("other", &BUILD_ID), &stacks, |_| {});
    let stubs = names.len();
    names.dedup();
    assert!(names.len() * 4 > stubs * 3 && names.iter().all(|name| name.ends_with("@plt")), "{names:?}");
    assert!(names.iter().any(|name| name.contains("strlen")), "{names:?}");
}
