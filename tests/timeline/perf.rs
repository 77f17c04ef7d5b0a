//! Hand-built perf.data.

use serde_json::json;

use crate::folder::{Folder, event};
use crate::fuchsia::MS;
use crate::perf_file::*;

const LOST: u32 = 2;
const LOST_SAMPLES: u32 = 13;

/// Samples of 10 cycles at these milliseconds.
pub fn cycles_at(times: impl IntoIterator<Item = u64>) -> PerfFile {
    let mut perf = PerfFile::new(&[PLAIN]);
    for time in times {
        perf.sample(1, time * MS, 10, &[]);
    }
    perf
}

#[test]
fn files_streams_and_compressed_records_give_one_trace() {
    let mut perf = cycles_at(1..500);
    let expected = Folder::with(perf.file()).run("in -o -", 0).stdout;
    for (case, bytes) in [("stream", perf.stream()), ("compressed", perf.compress(37).file()), ("both", perf.stream())]
    {
        assert!(Folder::with(bytes).run("in -o -", 0).stdout == expected, "{case}");
    }
}

#[test]
fn records_without_rounds_are_sorted_however_many() {
    // Enough to outgrow the sorter's memory, and each half of the recording in reverse.
    let half = 150_000;
    let tally = Folder::with(cycles_at((1..=half).rev().chain((half + 1..=2 * half).rev())).file()).tally("in");
    let cycles = event(&tally, "cycles");
    assert_eq!(
        json!([cycles["total"], cycles["undrawn"], tally["diagnostics"]["backwards"]]),
        json!([20 * half, 10, 0])
    );
}

#[test]
fn a_name_at_the_end_of_a_long_file_applies_to_all_its_samples() {
    // `perf record --overwrite` describes its threads and mappings last.
    let folder = Folder::with(cycles_at(1..=300_000).name_thread(b"late").file());
    assert_eq!(event(&folder.tally("in --thread late"), "cycles")["total"], 3_000_000);
}

#[test]
fn a_record_that_comes_rounds_too_late_is_still_counted() {
    let mut perf = PerfFile::new(&[PLAIN]);
    for time in 10..40_000 {
        perf.sample(1, time * MS, 10, &[]).end_round();
    }
    let tally = Folder::with(perf.sample(1, 15 * MS + 1, 7, &[]).stream()).tally("in");
    assert_eq!(event(&tally, "cycles")["total"], 399_907);
}

#[test]
fn samples_of_unknown_ids_are_credited_to_no_event() {
    let mut perf = PerfFile::new(&[PLAIN; 2]);
    perf.sample(1, MS, 10, &[]).sample(77, 2 * MS, 500, &[]).record(200, 0, &[0; 24]).sample(2, 3 * MS, 20, &[]);
    let (tally, said) = Folder::with(perf.file()).tally_ending("in", 3);
    assert_eq!([&event(&tally, "cycles")["total"], &event(&tally, "instructions")["total"]], [10, 20]);
    assert!(said.contains("byte 400"), "{said}");
}

#[test]
fn a_killed_recorders_samples_are_salvaged() {
    let mut bytes = cycles_at(1..=5).file();
    bytes[48..56].fill(0);
    bytes.truncate(bytes.len() - 3);
    assert_eq!(event(&Folder::with(bytes).tally_ending("in", 3).0, "cycles")["total"], 40);
}

#[test]
fn loss_is_counted_once() {
    let by_filter = 1 << 15;
    for (case, records, lost) in [
        ("told twice", &[(LOST, 0, 2 * MS, 9), (LOST_SAMPLES, 0, 0, 9)][..], 9),
        ("more at the exit", &[(LOST, 0, 2 * MS, 9), (LOST_SAMPLES, 0, 0, 12)], 12),
        ("by the hardware too", &[(LOST, 0, 2 * MS, 9), (LOST_SAMPLES, 0, 3 * MS, 2), (LOST_SAMPLES, 0, 0, 9)], 11),
        ("on purpose", &[(LOST_SAMPLES, by_filter, 0, 9)], 0),
    ] {
        let mut perf = cycles_at([1, 4]);
        for &(kind, misc, time, number) in records {
            perf.side_band(kind, misc, time, &words(&[1, number][usize::from(kind == LOST_SAMPLES)..]));
        }
        assert_eq!(Folder::with(perf.file()).tally("in")["diagnostics"]["lost_records"], lost, "{case}");
    }
}

#[test]
fn call_chains_lose_their_markers() {
    let (kernel, user) = (-128i64 as u64, -512i64 as u64);
    let mut perf = PerfFile::new(&[Attr { fields: CALLCHAIN, ..PLAIN }]);
    perf.map(b"/no/such/app").sample(1, MS, 10, &[4, user, PC, 0x2001, 0x3001]).sample(1, 2 * MS, 10, &[1, kernel]);
    let folder = Folder::with(perf.file());
    assert!(folder.run("dump in", 0).text().contains("stack=0x1000,0x2001,0x3001\n"));
    for view in folder.views("in --no-symbols") {
        assert_eq!(view.samples[0].stack, ["[app]", "app+0x3000", "app+0x2000", "app+0x1000"]);
        assert_eq!(view.samples[1].stack, ["[app]", "app+0x1000"]);
    }
}

#[test]
fn deferred_user_frames_join_their_samples_whichever_comes_first() {
    let (kernel, deferred, defer_callchain) = (-128i64 as u64, -640i64 as u64, 1 << 38);
    let mut perf = PerfFile::new(&[Attr { fields: CALLCHAIN, flags: defer_callchain, ..PLAIN }]);
    let sample = |perf: &mut PerfFile, time: u64, cookie: u64| {
        perf.sample(1, time * MS, 10, &[4, kernel, 0xff00 + time, deferred, cookie]).end_round();
    };
    perf.side_band(22, 0, 2 * MS, &words(&[7, 2, 0x71, 0x72]));
    [(1, 7), (2, 8), (3, 9), (4, 8)].into_iter().for_each(|(time, cookie)| sample(&mut perf, time, cookie));
    perf.side_band(22, 0, 5 * MS, &words(&[8, 1, 0x81]));
    let dump = Folder::with(perf.file()).run("dump in", 0);
    let stacks: Vec<&str> =
        dump.text().lines().filter_map(|line| line.split_once("stack=")?.1.split(' ').next()).collect();
    assert_eq!(stacks, ["0xff01,0x71,0x72", "0xff02,0x81", "0xff03", "0xff04,0x81"]);
}

#[test]
fn an_lbr_call_graph_is_a_stack_and_no_history() {
    let user_call_stack_with_index = 1 | 1 << 11 | 1 << 17;
    let attr = Attr { fields: CALLCHAIN | BRANCH_STACK, branch_sample_type: user_call_stack_with_index, ..PLAIN };
    let mut perf = PerfFile::new(&[attr]);
    perf.map(b"/no/such/app").sample(1, MS, 10, &[0, 2, 5, 0x2040, 0x0ff0, 0, 0x3080, 0x2000, 0]);
    for view in Folder::with(perf.file()).views("in --no-symbols") {
        let pages: Vec<&str> = view.samples[0].stack[1..].iter().map(|frame| &frame[..9]).collect();
        assert_eq!(pages, ["app+0x308", "app+0x204", "app+0x100"]);
        assert_eq!(view.slices_named("LBR").count(), 0);
    }
}

#[test]
fn branch_flags_are_told_from_unknown_ones() {
    let mut perf = PerfFile::new(&[Attr { fields: BRANCH_STACK, branch_sample_type: 1 << 3, ..PLAIN }]);
    perf.sample(1, MS, 10, &[3, 0xa, 0xb, 7 << 4 | 1, 0xc, 0xd, 0xf_ffff << 4 | 2, 0xe, 0xf, 0]).sample(
        1,
        2 * MS,
        10,
        &[0],
    );
    let folder = Folder::with(perf.file());
    for view in folder.views("in") {
        let records: Vec<&str> = view.slices_named("LBR").map(|record| &record.arguments["branches"][..]).collect();
        assert_eq!(records, ["0xa/0xb/M/7\n0xc/0xd/P/65535\n0xe/0xf/-/0"]);
    }
    for (flag, kept) in [("--no-branches", [2, 0]), ("--no-samples", [0, 1])] {
        for view in folder.views(&format!("in {flag}")) {
            assert_eq!([view.samples.len(), view.slices_named("LBR").count()], kept, "{flag}");
        }
    }
}

#[test]
fn weights_are_found_behind_other_fields() {
    for (fields, rest, weight) in [
        (WEIGHT, &[1 << 32 | 5][..], "weight=4294967301"),
        (WEIGHT_STRUCT, &[1 << 32 | 5], "weight=5"),
        (CALLCHAIN | BRANCH_STACK | WEIGHT, &[1, PC, 1, 0xa, 0xb, 0, 42], "weight=42"),
    ] {
        let folder = Folder::with(PerfFile::new(&[Attr { fields, ..PLAIN }]).sample(1, MS, 10, rest).file());
        let dump = folder.run("dump in", 0);
        assert!(dump.text().split_whitespace().any(|word| word == weight), "{}", dump.text());
    }
}

#[test]
fn a_task_that_moves_between_cpus_is_not_multiplexed() {
    let leader = Attr { fields: READ, read_format: 0b1111, ..PLAIN };
    // The task runs 10 ms on each CPU, and each CPU's counters stay enabled throughout.
    for (running, share, scaled) in [(10 * MS, json!(1.0), json!(null)), (5 * MS, json!(0.5), json!(4000))] {
        let mut perf = PerfFile::new(&[leader]);
        perf.sample(1, 110 * MS, 1, &[1, 10 * MS, running, 1000, 1]).cpu = 1;
        perf.sample(1, 120 * MS, 1, &[1, 20 * MS, running, 1000, 2]);
        let tally = Folder::with(perf.file()).tally("in");
        let cycles = event(&tally, "cycles");
        assert_eq!(json!([cycles["total"], cycles["running"], cycles["scaled"]]), json!([2000, share, scaled]));
    }
}

#[test]
fn group_reads_are_differenced_after_sorting() {
    let leader = Attr { fields: READ, read_format: 0b1100, ..PLAIN };
    let mut perf = PerfFile::new(&[leader, Attr { period: 0, ..leader }]);
    for (time, cycles, instructions) in [(1, 100, 50), (3, 400, 350), (2, 200, 350)] {
        perf.sample(1, time * MS, 999, &[2, cycles, 1, instructions, 2]);
    }
    let folder = Folder::with(perf.file());
    let tally = folder.tally("in");
    let figures = ["cycles", "instructions"].map(|name| ["total", "samples"].map(|key| &event(&tally, name)[key]));
    assert_eq!(figures, [[400, 3], [350, 2]]);
    for view in folder.views("in") {
        assert_eq!([1, 2].map(|time| view.curve("CPU 0 IPC").at(time * MS)), [3.0, 0.0]);
    }
}

#[test]
fn filters_keep_only_what_they_name() {
    let mut perf = PerfFile::new(&[PLAIN; 2]);
    for (cpu, tid, name, period) in [(0, PID, "main", 1), (1, 101, "worker", 10), (2, 102, "worker", 100)] {
        (perf.cpu, perf.tid) = (cpu, tid);
        perf.name_thread(name.as_bytes()).sample(1, MS, period, &[]).sample(1, 2 * MS, period, &[]).sample(
            2,
            MS,
            5,
            &[],
        );
    }
    let folder = Folder::with(perf.file());
    for (flags, total, samples) in
        [("--cpu 0,2-3", 202, 4), ("--thread work*", 220, 4), ("--tid 101", 20, 2), ("--process main", 222, 6)]
    {
        let flags = format!("in -e CYCLES {flags}");
        let tally = folder.tally(&flags);
        assert_eq!(json!([tally["events"][0]["total"], tally["events"][1]]), json!([total, null]), "{flags}");
        for view in folder.views(&flags) {
            view.assert_areas(&tally, &flags);
            assert_eq!((view.samples.len(), view.curves_of("instructions").count()), (samples, 0), "{flags}");
        }
    }
    for (flags, cause) in [("-e nothing", "cycles"), ("--cpu 9", "--cpu"), ("--from 5s", "past"), ("--by core", "core")]
    {
        folder.run(&format!("in {flags}"), 2).says(cause);
    }
}

#[test]
fn ten_thousand_threads_each_get_a_track() {
    let mut perf = PerfFile::new(&[PLAIN]);
    for tid in 1..=10_000 {
        perf.tid = tid;
        perf.sample(1, tid * MS, 10, &[]).sample(1, (tid + 1) * MS, 10, &[]);
    }
    let [view, _] = Folder::with(perf.file()).views("in --by thread --no-samples");
    assert_eq!(view.curves_of("cycles").count(), 10_001);
    view.assert_area("cycles", 100_000.0, "many threads");
}

#[test]
fn the_idle_task_has_the_name_that_perf_gives_it() {
    let mut perf = cycles_at(1..4);
    perf.tid = 0;
    let folder = Folder::with(perf.sample(1, 5 * MS, 7, &[]).file());
    assert_eq!(event(&folder.tally("in --thread swapper"), "cycles")["total"], 7);
    assert!(folder.run("tally in --by thread", 0).text().contains("swapper"));
}

#[test]
fn an_event_that_nothing_samples_or_reads_is_not_counted_but_one_that_never_fired_is_zero() {
    let read = Attr { fields: READ, read_format: 0b1100, ..PLAIN };
    let (unsampled, member) = (Attr { period: 0, ..PLAIN }, Attr { period: 0, ..read });
    for (case, attrs, want) in [
        ("sampled", [PLAIN, PLAIN], json!(["counted", 0])),
        ("read with a leader", [read, member], json!(["counted", 0])),
        ("perf record -n", [unsampled, unsampled], json!(["not counted", null])),
        ("perf record -n of a group", [member, member], json!(["not counted", null])),
    ] {
        let tally = Folder::with(PerfFile::new(&attrs).name_thread(b"idle").file()).tally("in");
        let instructions = event(&tally, "instructions");
        assert_eq!(json!([instructions["status"], instructions["total"]]), want, "{case}");
    }
}
