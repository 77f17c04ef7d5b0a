//! Our figures beside those that perf gives for the same recording.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use crate::branches::reference_recordings;
use crate::common::{cpuperf, shared};
use crate::program::{Program, hex, output_of};
use crate::recording::report_of;

fn record(program: &Program, flags: &[&str]) -> PathBuf {
    let recording = program.beside("perf.data");
    output_of(Command::new("perf").args(["record", "-N", "-o"]).arg(&recording).args(flags).arg(&program.path));
    recording
}

fn perf(command: &str, recording: &Path, flags: &[&str]) -> String {
    output_of(Command::new("perf").args([command, "-f", "-i"]).arg(recording).args(flags).env("LC_ALL", "C"))
}

/// Samples and total by name, as `perf report` has them.
fn perf_totals(recording: &Path, flags: &[&str]) -> BTreeMap<String, (u64, u64)> {
    let mut totals = BTreeMap::<_, (u64, u64)>::new();
    let report = perf("report", recording, &[&["--stdio", "-q", "-t", "\t", "-w", "20,20,500"], flags].concat());
    for line in report.lines().filter(|line| !line.trim().is_empty()) {
        let cells: Vec<&str> = line.split('\t').map(str::trim).collect();
        let sums = totals.entry(cells[2].trim_start_matches("[.] ").into()).or_default();
        *sums = (sums.0 + cells[0].parse::<u64>().unwrap(), sums.1 + cells[1].parse::<u64>().unwrap());
    }
    totals
}

/// The same from `tally`. By function, only the program's own are given.
fn our_totals(recording: &Path, by: &str) -> BTreeMap<String, (u64, u64)> {
    let printed = cpuperf().args(["tally", "--format", "json", "--by", by]).arg(recording).output().unwrap().stdout;
    let tally: Value = serde_json::from_slice(&printed).unwrap();
    let event = &tally["events"][0];
    let rows = event[format!("per_{by}")].as_object().unwrap().iter();
    let rows = rows.filter(|(name, _)| by == "module" || tally["function_modules"][name] == "app");
    rows.map(|(name, total)| (name.clone(), (event["code_samples"][name].as_u64().unwrap(), total.as_u64().unwrap())))
        .collect()
}

#[test]
#[ignore = "needs perf, and the right to record"]
fn totals_by_function_and_module_equal_perf_reports() {
    for (compiler, source, flags, hot) in [
        ("cc", "busy.c", &["-O1", "-g", "-fPIE", "-pie"][..], "multiply"),
        ("cc", "busy.c", &["-O1", "-no-pie"], "multiply"),
        ("rustc", "busy.rs", &["-O", "-g"], "busy::multiply"),
        ("rustc", "busy.rs", &["-O", "-Crelocation-model=static"], "busy::multiply"),
    ] {
        let program = Program::compile(compiler, source, flags);
        let recording = record(&program, &["-e", "cpu-clock:u", "-F", "2000"]);
        // Old versions of perf cannot demangle the newer Rust names.
        let mut want = BTreeMap::<_, (u64, u64)>::new();
        for (name, sums) in perf_totals(&recording, &["-F", "sample,period,sym", "--dsos", "app", "--no-demangle"]) {
            let entry = want.entry(format!("{:#}", rustc_demangle::demangle(&name))).or_default();
            *entry = (entry.0 + sums.0, entry.1 + sums.1);
        }
        assert!(want[hot].0 > 20, "{want:?}");
        assert_eq!(our_totals(&recording, "function"), want, "{compiler} {flags:?}");
        assert_eq!(our_totals(&recording, "module"), perf_totals(&recording, &["-F", "sample,period,dso"]));
    }
}

#[test]
#[ignore = "needs perf, and the right to record"]
fn pages_of_page_faults_equal_perf_scripts() {
    let program = Program::compile("cc", "busy.c", &["-O1"]);
    let recording = record(&program, &["-e", "page-faults:u", "-c", "1", "-d"]);
    let mut want = BTreeMap::<_, u64>::new();
    for line in perf("script", &recording, &["-F", "addr,ip"]).lines() {
        let [address, pc] = line.split_whitespace().map(hex).collect::<Vec<_>>()[..] else { panic!("{line}") };
        *want.entry((pc, address & !0xfff)).or_default() += 1;
    }
    assert!(want.values().any(|&count| count >= 20), "the program faults on some pages again and again");
    for (max_values, is_exact) in [("100000", true), ("8", false)] {
        let report = report_of("values", &recording, &["--of", "page", "--raw", "--max-values", max_values]);
        let mut listed = 0;
        for site in report["sites"].as_array().unwrap() {
            for value in site["values"].as_array().unwrap() {
                let key = (hex(site["address"].as_str().unwrap()), hex(value["value"].as_str().unwrap()));
                let [count, error] = ["count", "error"].map(|field| value[field].as_u64().unwrap());
                assert!((count..=count + error).contains(&want[&key]) && (error == 0 || !is_exact));
                listed += 1;
            }
        }
        assert_eq!((listed == want.len(), &report["samples"]), (is_exact, &want.values().sum::<u64>().into()));
    }
}

/// Each block's cycle counts, from the text of `perf script -F brstack`.
fn blocks_in(script: &str) -> BTreeMap<(u64, u64), Vec<u64>> {
    let mut blocks = BTreeMap::<_, Vec<u64>>::new();
    for line in script.lines() {
        let entries: Vec<Vec<&str>> = line.split_whitespace().map(|entry| entry.split('/').collect()).collect();
        // Skylake's copy of its newest entry ends no block.
        let is_copy = entries.len() == 32 && entries[0][..2] == entries[1][..2];
        for pair in entries.windows(2).skip(is_copy.into()) {
            let (start, end) = (hex(pair[1][1]), hex(pair[0][0]));
            if start != 0 && start <= end && end - start <= 1 << 20 {
                blocks.entry((start, end)).or_default().push(pair[0][5].parse().unwrap());
            }
        }
    }
    blocks
}

#[test]
#[ignore = "needs perf and the reference folder"]
fn blocks_equal_a_calculation_from_perf_script() {
    for (path, _) in reference_recordings() {
        let mut want = blocks_in(&perf("script", &path, &["-G", "--itrace=e", "-F", "brstack"]));
        let report = report_of("branches", &path, &["--raw"]);
        for block in report["blocks"].as_array().unwrap() {
            let [start, end] = ["start", "end"].map(|field| hex(block[field].as_str().unwrap()));
            let mut cycles = want.remove(&(start, end)).unwrap();
            assert_eq!(block["count"], cycles.len(), "{path:?} {block}");
            cycles.retain(|&cycles| cycles > 0);
            cycles.sort_unstable();
            let figures = cycles.last().map(|&max| {
                let median = (cycles[(cycles.len() - 1) / 2] + cycles[cycles.len() / 2]) as f64 / 2.0;
                [cycles[0] as f64, median, cycles.iter().sum::<u64>() as f64 / cycles.len() as f64, max as f64]
            });
            let ours = Some(&block["cycles"]).filter(|cycles| !cycles.is_null());
            let ours =
                ours.map(|ours: &Value| ["min", "median", "mean", "max"].map(|field| ours[field].as_f64().unwrap()));
            assert_eq!(ours, figures, "{path:?} {block}");
        }
        // The script's text does not show where modules end.
        assert!(
            want.values().map(Vec::len).sum::<usize>() as u64
                <= report["left_out"]["crossing_ranges"].as_u64().unwrap()
        );
    }
}

#[test]
#[ignore = "needs perf, the right to record, and the reference folder's viewer tools"]
fn perfetto_finds_each_function_with_its_samples() {
    const LEAVES: &str = "select f.name, count(*) as samples from perf_sample s \
        join stack_profile_callsite c on c.id = s.callsite_id join stack_profile_frame f on f.id = c.frame_id group by 1";
    for (compiler, source, flag, hot) in
        [("cc", "busy.c", "-O1", "multiply"), ("rustc", "busy.rs", "-O", "busy::multiply")]
    {
        let program = Program::compile(compiler, source, &[flag]);
        let (recording, trace) = (record(&program, &["-e", "cpu-clock:u", "-g"]), program.beside("out.pftrace"));
        cpuperf().arg(&recording).arg("-o").arg(&trace).assert().success();
        let rows =
            output_of(Command::new(shared("tools/trace-sql")).args(["--check", "--json"]).arg(trace).arg(LEAVES));
        let rows: Vec<Value> = serde_json::from_str(&rows).unwrap();
        let leaf = rows.iter().find(|row| row["name"] == hot).unwrap_or_else(|| panic!("{rows:?}"));
        assert_eq!(leaf["samples"], our_totals(&recording, "function")[hot].0);
    }
}

#[test]
#[ignore = "needs perf and the right to record"]
#[cfg(target_os = "linux")]
fn a_program_whose_path_is_not_utf8_has_its_names() {
    use std::os::unix::ffi::OsStrExt;

    let mut program = Program::compile("cc", "busy.c", &["-O1"]);
    let moved = program.beside(std::ffi::OsStr::from_bytes(b"caf\xe9/\xe9pp"));
    std::fs::rename(&program.path, &moved).unwrap();
    program.path = moved;
    let recording = record(&program, &["-e", "cpu-clock:u"]);
    let table = cpuperf().arg("tally").arg(recording).args(["--by", "function"]).assert().success();
    assert!(String::from_utf8_lossy(&table.get_output().stdout).contains("multiply"));
}
