//! Profiles for compilers, from a branch history that is generated for a compiled program's real addresses.

use std::fs;
use std::process::Command;

use serde_json::json;

use crate::program::{Program, hex, output_of};
use crate::recording::{ANY, Recording, columns};

/// Each sample sees `spin` called from a library, and then this many whole iterations of its loop.
const ITERATIONS: u64 = 9;
const SAMPLES: u64 = 100;
const LINKINGS: [&[&str]; 2] = [&["-fPIE", "-pie"], &["-no-pie"]];

struct Spin {
    program: Program,
    recording: Recording,
    /// The addresses of `spin` and `leaf`, the loop's top, its call, the return, and the backward branch.
    recorded: [u64; 6],
    linked: [u64; 6],
}

impl Spin {
    fn new(flags: &[&str]) -> Self {
        let program = Program::compile("cc", "spin.c", &[&["-O0", "-g", "-Wl,--emit-relocs"], flags].concat());
        let (addresses, [start, length, offset]) = program.layout();
        let [base, spin, leaf] = addresses[..] else { panic!("{addresses:?}") };
        let file = fs::read(&program.path).unwrap();
        let code = |address: u64| &file[(address - start + offset) as usize..];
        // `call leaf`, `pop %rbp; ret`, and `jl top`.
        let is_call =
            |at: &u64| code(*at)[0] == 0xe8 && code(*at)[1..5] == (leaf.wrapping_sub(at + 5) as u32).to_le_bytes();
        let call = (spin..).find(is_call).unwrap();
        let ret = (leaf..).find(|at| code(at - 1).starts_with(&[0x5d, 0xc3])).unwrap();
        let back = (call..).find(|at| matches!(code(*at), [0x7c, 0x80..=0xff, ..])).unwrap();
        let top = (back + 2).wrapping_add_signed((code(back)[1] as i8).into());

        let mut recording = Recording::new(ANY);
        recording.map(start, length, offset, program.name());
        recording.map(0x7fff_0000_0000, 0x1000, 0, "/absent/lib.so");
        let mut history = vec![(0x7fff_0000_0010, spin, 1, Some(false))];
        for turn in 0..ITERATIONS {
            history.extend([
                (call, leaf, 2, Some(false)),
                (ret, call + 5, 3, Some(false)),
                (back, top, 1, Some(turn == 0)),
            ]);
        }
        (0..SAMPLES).for_each(|_| recording.branches(&history));
        let recorded = [spin, leaf, top, call, ret, back];
        let bias = if flags.contains(&"-pie") { base } else { 0 };
        Spin { program, recording, recorded, linked: recorded.map(|address| address - bias) }
    }

    fn export(&self, format: &str) -> String {
        let path = self.program.beside(format).to_str().unwrap().to_owned();
        self.recording.run("branches", &["--format", format, "--binary", self.program.name(), "-o", &path]).success();
        path
    }
}

#[test]
fn reports_name_functions_and_lines_at_link_time_addresses() {
    for flags in LINKINGS {
        let spin = Spin::new(flags);
        let report = spin.recording.report("branches", &["--symfs", "/", "--symbol", "leaf"]);
        let edges = columns(&report["edges"], &["from", "from_code/function", "to_code/function", "count"]);
        let [.., call, ret, _] = spin.linked.map(|address| format!("{address:#x}"));
        assert_eq!(edges, json!([[ret, "leaf", "spin", 900], [call, "spin", "leaf", 900]]));
        assert!(report["edges"][1]["from_code"]["line"].as_str().unwrap().ends_with("spin.c:9"));

        let ranges = [spin.linked, spin.recorded].map(|[.., top, _, _, back]| format!("{top:x}-{back:x}"));
        for focus in [["--symbol", "spin"], ["--range", &ranges[0]], ["--range", &ranges[1]]] {
            let report = spin.recording.report("branches", &[&["--symfs", "/"][..], &focus].concat());
            let loops = columns(&report["loops"], &["cycles_per_iteration/timed", "cycles_per_iteration/mean"]);
            assert_eq!(loops, json!([[800, 6.0]]), "{focus:?}");
        }
    }
}

#[test]
fn an_export_is_only_for_a_recorded_binary_and_never_replaces_it() {
    let spin = Spin::new(&[]);
    let (other, binary) = (spin.program.beside("other"), spin.program.name());
    fs::copy(binary, &other).unwrap();
    spin.recording.refuses("branches", &["--format", "bolt", "--binary", other.to_str().unwrap()], "was not mapped");
    spin.recording.refuses("branches", &["--format", "bolt", "--binary", binary, "-o", binary], "is the input");
    spin.recording.refuses("branches", &["--format", "bolt"], "--binary");
}

/// Checks the profile that `perf2bolt` makes: lines of source, target, mispredictions and count.
fn check_bolt(version: u32, format: &str) {
    for flags in LINKINGS {
        let spin = Spin::new(flags);
        let fdata = spin.program.beside("out.fdata");
        let mut perf2bolt = Command::new(format!("/usr/lib/llvm-{version}/bin/perf2bolt"));
        let log =
            output_of(perf2bolt.args([spin.program.name(), "--pa", "-p", &spin.export(format), "-o"]).arg(&fdata));
        assert!(log.contains("mismatching disassembled function contents: 0"), "{log}");
        let [start, _, top, call, _, back] = spin.linked;
        let profile = fs::read_to_string(fdata).unwrap();
        for want in [
            format!("1 spin {:x} 1 spin {:x} 100 900", back - start, top - start),
            format!("1 spin {:x} 1 leaf 0 0 900", call - start),
            "0 [unknown] 0 1 spin 0 0 100".into(),
        ] {
            assert!(profile.lines().any(|line| line == want), "{flags:?}: no {want} in\n{profile}");
        }
        // Only a block's record can tell BOLT that the function's first block fell through into the loop.
        let falls_through = |line: &str| {
            let cells: Vec<&str> = line.split(' ').collect();
            cells[1] == "spin" && cells[4] == "spin" && hex(cells[2]) < top - start && cells[7] == "100"
        };
        assert!(profile.lines().any(falls_through), "{profile}");
    }
}

#[test]
#[ignore = "needs bolt-19"]
fn perf2bolt_finds_the_counts_in_the_older_records() {
    check_bolt(19, "bolt");
}

#[test]
#[ignore = "needs bolt-22"]
fn a_newer_perf2bolt_finds_the_counts_in_both_kinds_of_record() {
    check_bolt(22, "bolt-traces");
    check_bolt(22, "bolt");
}

#[test]
#[ignore = "needs llvm-19"]
fn llvm_profgen_finds_the_counts() {
    for flags in LINKINGS {
        let spin = Spin::new(flags);
        let mut profgen = Command::new("/usr/lib/llvm-19/bin/llvm-profgen");
        profgen.args(["--binary", spin.program.name(), "--unsymbolized-profile", &spin.export("llvm-profgen")]);
        let profile = output_of(profgen.args(["--format=text", "--output=-"]));
        // A function's line ends in its entry count, and a source line's in its calls.
        let entered =
            |name: &str, count: &str| profile.lines().any(|line| line.starts_with(name) && line.ends_with(count));
        assert!(
            entered("spin:", ":100") && entered("leaf:", ":900") && profile.contains(": 900 leaf:900"),
            "{profile}"
        );
    }
}
