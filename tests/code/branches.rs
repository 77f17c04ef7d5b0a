//! `branches`, on recordings whose answers are plain arithmetic and on the reference recordings.

use serde_json::{Value, json};

use crate::common::{self, shared};
use crate::recording::{ANY, CALL_STACK, CALLS, Recording, Taken, columns, report_of};

const HIT: Option<bool> = Some(false);
const MISS: Option<bool> = Some(true);

/// A loop at 0x1010..0x1038 that calls 0x1100 or 0x1200. Its blocks take 2, `callee` and 1 cycles.
fn iteration(target: u64, callee: u64, missed: Option<bool>) -> [Taken; 3] {
    [(0x1020, target, 2, missed), (target + 8, 0x1025, callee, HIT), (0x1038, 0x1010, 1, HIT)]
}

fn dispatch() -> Recording {
    let mut recording = Recording::new(ANY);
    recording.branches(&[iteration(0x1100, 4, HIT), iteration(0x1100, 5, HIT), iteration(0x1200, 90, MISS)].concat());
    recording.cpu = 1;
    recording.branches(&[iteration(0x1100, 6, HIT), iteration(0x1100, 20, HIT)].concat());
    recording
}

#[test]
fn edges_blocks_and_sites_are_counted_exactly() {
    let report = dispatch().report("branches", &[]);
    assert_eq!(columns(&json!([report]), &["samples", "entries", "mispredicted", "cycles"]), json!([[2, 15, 1, 140]]));
    assert_eq!(
        columns(&report["edges"], &["from", "to", "count", "mispredicted"]),
        json!([
            ["0x1038", "0x1010", 5, 0],
            ["0x1020", "0x1100", 4, 0],
            ["0x1108", "0x1025", 4, 0],
            ["0x1020", "0x1200", 1, 1],
            ["0x1208", "0x1025", 1, 0]
        ])
    );
    assert_eq!(
        columns(
            &report["blocks"],
            &["start", "end", "count", "cycles/min", "cycles/median", "cycles/mean", "cycles/max"]
        ),
        json!([
            ["0x1025", "0x1038", 5, 1, 1, 1.0, 1],
            ["0x1100", "0x1108", 4, 4, 5.5, 8.75, 20],
            ["0x1010", "0x1020", 3, 2, 2, 2.0, 2],
            ["0x1200", "0x1208", 1, 90, 90, 90.0, 90]
        ])
    );
    let histogram = columns(&report["blocks"][1]["cycles"]["histogram"], &["min", "max", "count"]);
    assert_eq!(histogram, json!([[4, 4, 1], [5, 5, 1], [6, 6, 1], [17, 31, 1]]));
    assert_eq!(columns(&report["sites"], &["from", "count", "mispredicted"])[0], json!(["0x1020", 5, 1]));
    assert_eq!(columns(&report["sites"][0]["targets"], &["to", "count"]), json!([["0x1100", 4], ["0x1200", 1]]));
}

#[test]
fn sorting_and_cutting_change_lists_but_not_totals() {
    let report = dispatch().report("branches", &["--sort", "mispredicted", "--top", "1"]);
    assert_eq!(columns(&report["edges"], &["from", "to"]), json!([["0x1020", "0x1200"]]));
    assert_eq!((&report["entries"], &report["distinct"]["edges"]), (&json!(15), &json!(5)));
    let report = dispatch().report("branches", &["--sort", "cycles", "--top", "2"]);
    assert_eq!(columns(&report["blocks"], &["start", "cycles/total"]), json!([["0x1200", 90], ["0x1100", 35]]));
}

#[test]
fn the_selection_picks_samples() {
    for flags in [["--cpu", "1"], ["--from", "0.5ms"]] {
        assert_eq!(dispatch().report("branches", &flags)["entries"], 6, "{flags:?}");
    }
    dispatch().refuses("branches", &["--process", "7"], "no record matches");
}

#[test]
fn a_range_keeps_its_branches_and_times_its_loop_with_its_calls() {
    let report = dispatch().report("branches", &["--range", "0x1100-0x11ff"]);
    assert_eq!(columns(&report["edges"], &["from", "to"]), json!([["0x1020", "0x1100"], ["0x1108", "0x1025"]]));
    assert_eq!((columns(&report["blocks"], &["start"]), &report["loops"]), (json!([["0x1100"]]), &json!([])));

    let report = dispatch().report("branches", &["--range", "1000-10FF"]);
    let fields =
        ["start", "end", "cycles_per_iteration/timed", "cycles_per_iteration/min", "cycles_per_iteration/median"];
    assert_eq!(columns(&report["loops"], &fields), json!([["0x1010", "0x1038", 3, 8, 23]]));
    dispatch().refuses("branches", &["--range", "2000-3000"], "no branch starts or ends");
}

#[test]
fn the_time_between_two_runs_of_a_loop_is_no_iteration() {
    let (inner, outer) = ((0x1030, 0x1020, 3, HIT), (0x1040, 0x1010, 50, HIT));
    let mut recording = Recording::new(ANY);
    recording.branches(&[inner, inner, outer, inner, inner, outer]);
    let report = recording.report("branches", &["--range", "1000-1100"]);
    let loops = columns(&report["loops"], &["end", "cycles_per_iteration/timed", "cycles_per_iteration/max"]);
    assert_eq!(loops, json!([["0x1030", 2, 3], ["0x1040", 1, 56]]));
}

#[test]
fn a_loop_that_is_left_by_a_break_ends_when_it_is_entered_anew() {
    let (again, leave) = ((0x1030, 0x1020, 3, HIT), (0x1028, 0x1038, 2, HIT));
    for entry in [&[(0x1040, 0x1010, 50, HIT)][..], &[(0x1040, 0x1010, 50, HIT), (0x1018, 0x1020, 1, HIT)]] {
        let mut recording = Recording::new(ANY);
        recording.branches(&[&[again, again, leave], entry, &[again, again]].concat());
        let report = recording.report("branches", &["--range", "1000-1100"]);
        let loops = columns(&report["loops"], &["end", "cycles_per_iteration/timed", "cycles_per_iteration/max"]);
        assert_eq!(loops, json!([["0x1030", 2, 3]]), "{entry:?}");
    }
}

#[test]
fn a_return_is_no_loop() {
    let symfs = common::testdata("code/symfs");
    let flags = ["--symbol", "*", "--symfs", symfs.to_str().unwrap()];
    let report = report_of("branches", &common::testdata("code/interpreter.data"), &flags);
    assert_eq!(columns(&report["loops"], &["start", "end"]), json!([["0x401010", "0x401038"]]));
}

#[test]
fn impossible_ranges_and_empty_slots_are_left_out_and_counted() {
    let mut recording = Recording::new(ANY);
    recording.map(0x1000, 0x1000, 0, "/absent/a");
    recording.map(0x2000, 0x1000, 0, "/absent/b");
    let to = |from, to| (from, to, 1, HIT);
    recording.branches(&[
        (0, 0, 0, None),
        to(0x1010, 0x1100),
        to(0x1080, 0x1f00),
        to(0x2010, 0x2020),
        to(0x2030, 0x9000),
    ]);
    recording.branches(&[to(0x9010, 0x9020), to(0x90_0000, 0x9000)]);
    recording.branches(&[]);
    for (flags, block) in [(&[][..], ["0x20", "0x30"]), (&["--raw"], ["0x2020", "0x2030"])] {
        let report = recording.report("branches", flags);
        assert_eq!(columns(&report["blocks"], &["start", "end"]), json!([block]));
        let fields = ["empty_slots", "backward_ranges", "crossing_ranges", "overlong_ranges"];
        assert_eq!(columns(&json!([report["left_out"]]), &fields), json!([[1, 1, 1, 1]]));
        assert_eq!(columns(&json!([report]), &["samples", "entries", "distinct/edges"]), json!([[2, 7, 6]]));
    }
}

#[test]
fn processes_that_map_a_file_at_different_addresses_share_its_edges() {
    let mut recording = Recording::new(ANY);
    for (pid, base) in [(1, 0x50_0000), (2, 0x70_0000)] {
        recording.pid = pid;
        recording.map(base, 0x1000, 0x3000, "/absent/lib.so");
        recording.branches(&[(base + 0x38, base + 0x10, 1, HIT)]);
    }
    let edges = columns(&recording.report("branches", &[])["edges"], &["from", "count", "from_code/module"]);
    assert_eq!(edges, json!([["0x3038", 2, "/absent/lib.so"]]));
    let edges = columns(&recording.report("branches", &["--raw"])["edges"], &["from", "count"]);
    assert_eq!(edges, json!([["0x500038", 1], ["0x700038", 1]]));
}

#[test]
fn what_the_hardware_did_not_measure_is_null() {
    let mut recording = Recording::new(ANY);
    recording.branches(&[(0x1038, 0x1010, 0, None); 3]);
    let report = recording.report("branches", &[]);
    assert_eq!(columns(&report["blocks"], &["count", "cycles"]), json!([[2, null]]));
    assert_eq!(report["edges"][0]["mispredicted"], Value::Null);
    let table = recording.run("branches", &[]).success();
    assert!(String::from_utf8_lossy(&table.get_output().stderr).contains("there are no timings"));
    recording.refuses("branches", &["--sort", "cycles"], "no cycle counts");
}

#[test]
fn only_a_whole_history_has_blocks() {
    let recorded_with = |branch_type| {
        let mut recording = Recording::new(branch_type);
        recording.branches(&iteration(0x1100, 4, HIT));
        recording
    };
    let report = recorded_with(CALLS).report("branches", &[]);
    let figures = columns(&json!([report]), &["distinct/edges", "distinct/blocks", "left_out/filtered_ranges"]);
    assert_eq!(figures, json!([[3, 0, 2]]));
    recorded_with(CALL_STACK).refuses("branches", &[], "only call stacks");
    let mut recording = Recording::new(ANY);
    recording.branches(&[]);
    recording.refuses("branches", &[], "perf record -b");
}

#[test]
fn skylakes_copy_of_its_newest_entry_ends_no_block_and_no_iteration() {
    let (forward, back) = ((0x1020, 0x1030, 4, HIT), (0x1038, 0x1010, 20, HIT));
    let copy = (0x1038, 0x1010, 1, HIT);
    let mut recording = Recording::new(ANY);
    recording.branches(&[&[back][..], &[forward, back].repeat(15), &[copy]].concat());
    let report = recording.report("branches", &["--range", "1000-1100"]);
    let blocks = columns(&report["blocks"], &["start", "end", "count"]);
    assert_eq!(blocks, json!([["0x1010", "0x1020", 15], ["0x1030", "0x1038", 15]]));
    assert_eq!(columns(&report["loops"], &["cycles_per_iteration/min"]), json!([[24]]));
    assert_eq!(report["left_out"]["repeated_ranges"], 1);

    let mut recording = Recording::new(ANY);
    recording.branches(&[&[back; 31][..], &[copy]].concat());
    let blocks = columns(&recording.report("branches", &[])["blocks"], &["count", "cycles/min"]);
    assert_eq!(blocks, json!([[31, 20]]), "a loop of one block");
}

#[test]
fn a_branch_on_a_wrong_path_was_not_taken_and_splits_no_block() {
    let path = common::testdata("code/amd-wrong-path.data");
    let report = report_of("branches", &path, &[]);
    let edges = columns(&report["edges"], &["from", "to", "count"]);
    assert_eq!(edges, json!([["0x1020", "0x1060", 100], ["0x1080", "0x1000", 100]]));
    assert_eq!(columns(&report["blocks"], &["start", "end", "count"]), json!([["0x1060", "0x1080", 100]]));
    assert_eq!(columns(&json!([report]), &["entries", "left_out/wrong_path"]), json!([[300, 100]]));
    let table = common::cpuperf().arg("branches").arg(path).assert().success();
    let table = String::from_utf8_lossy(&table.get_output().stdout);
    assert!(table.starts_with("Taken branches: 200 in 100 samples\nMispredicted: 100, or 50.0%"), "{table}");
}

#[test]
fn branches_that_fell_through_and_half_records_are_no_edges() {
    let report = report_of("branches", &common::testdata("code/arm-spe-not-taken.data"), &[]);
    let fields = ["edges", "blocks", "taken/entries", "left_out/not_taken", "left_out/half_records"];
    assert_eq!(columns(&json!([report]), &fields), json!([[[], [], 0, 100, 100]]));
}

#[test]
fn the_predictions_of_a_decoded_trace_count_only_beside_cycles() {
    for (case, cycles, want) in [("CoreSight", 0, Value::Null), ("SPE", 7, json!(0))] {
        let mut recording = Recording::new(0);
        recording.branches(&[(0x1038, 0x1010, cycles, HIT)]);
        assert_eq!(recording.report("branches", &[])["edges"][0]["mispredicted"], want, "{case}");
    }
}

#[test]
fn a_recording_that_is_cut_short_is_reported_as_incomplete() {
    let bytes = dispatch().bytes();
    let mut command = common::cpuperf();
    let assert =
        command.args(["branches", "-", "--format", "json"]).write_stdin(&bytes[..bytes.len() - 9]).assert().code(3);
    let report: Value = serde_json::from_slice(&assert.get_output().stdout).unwrap();
    assert_eq!((&report["complete"], &report["entries"]), (&json!(false), &json!(9)));
}

/// The reference perf recordings that hold branches, with what perf says of them.
pub fn reference_recordings() -> Vec<(std::path::PathBuf, Value)> {
    let files = std::fs::read_dir(shared("corpus/perf")).unwrap().map(|entry| entry.unwrap().path());
    let truths = files.filter_map(|path| {
        let recording = path.to_str()?.strip_suffix(".truth.json")?.into();
        Some((recording, serde_json::from_slice::<Value>(&std::fs::read(path).unwrap()).unwrap()))
    });
    let recordings: Vec<_> = truths.filter(|(_, truth)| truth["branch_entries"].as_u64() > Some(0)).collect();
    assert!(recordings.len() >= 5);
    recordings
}

#[test]
#[ignore = "needs the reference folder"]
fn totals_and_top_edges_equal_perfs() {
    for (path, truth) in reference_recordings() {
        let report = report_of("branches", &path, &["--raw", "--top", "5"]);
        assert_eq!(
            columns(&json!([report]), &["samples", "entries", "mispredicted", "cycles", "left_out/empty_slots"]),
            columns(
                &json!([truth]),
                &["branch_samples", "branch_entries", "mispredicted", "branch_cycles", "null_branch_entries"]
            ),
            "{path:?}"
        );
        assert_eq!(columns(&report["edges"], &["from", "to", "count"]), truth["top_branches"], "{path:?}");
    }
}

#[test]
#[ignore = "needs the reference folder"]
fn totals_equal_the_facts_of_fuchsias_recording() {
    let folder = shared("corpus/fuchsia/last-branch");
    let facts: Value = serde_json::from_slice(&std::fs::read(folder.join("facts.json")).unwrap()).unwrap();
    let sum =
        |field| facts["cpus"].as_array().unwrap().iter().map(|cpu| cpu.pointer(field).unwrap().as_u64().unwrap()).sum();
    let want: [u64; 4] = [
        "/records_by_type/last_branch",
        "/last_branch/entries",
        "/last_branch/info_bit_63_set",
        "/last_branch/cycles_sum",
    ]
    .map(sum);
    let report = report_of("branches", &folder.join("raw-test.cpsession"), &[]);
    assert_eq!(columns(&json!([report]), &["samples", "entries", "mispredicted", "cycles"]), json!([want]));
}

#[test]
#[ignore = "needs the reference folder"]
fn stacks_that_simpleperf_has_unwound_get_no_note_about_dumps() {
    let input = shared("corpus/perf/simpleperf-arm64-callchain.data");
    let assert = common::cpuperf().arg(input).args(["-o", "-", "--format", "json"]).assert().success();
    assert!(!String::from_utf8_lossy(&assert.get_output().stderr).contains("DWARF"));
}
