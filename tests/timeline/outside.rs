//! Our traces in Perfetto's own importer and in the browsers' viewers, and perf at the other end of a pipe.

use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::Value;

use crate::common::{shared, testdata};
use crate::corpus::{FUCHSIA_SETS, Recording, fuchsia_set};
use crate::folder::Folder;
use crate::viewer::{View, assert_close, counted_events};

pub fn tool(name: &str, trace: &Path, arguments: &[&str]) -> String {
    let mut command = Command::new(shared("tools").join(name));
    let output = command.arg(trace).args(arguments).current_dir(trace.parent().unwrap()).output().unwrap();
    assert!(output.status.success(), "{name} {trace:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Perfetto draws a counter of its own from the samples, which is not on one of our tracks.
/// One nanosecond after the last sample may come a repeated one, which chooses the flame graph's process.
const CONTENTS: &str = "select
    (select count(*) from counter c join counter_track t on c.track_id = t.id where t.type not like 'perf_%') as points,
    (select count(*) from perf_sample) - (select count(distinct ts) = 2 from perf_sample where ts + 1 >= (select max(ts) from perf_sample))
        + (select count(*) from slice where category = 'sample') as samples,
    (select count(*) from slice where name = 'LBR') as branch_records";
const AREAS: &str = "select name, sum(value * length) / 1e9 as area from (
    select t.name, value, lead(ts) over (partition by track_id order by ts) - ts as length
    from counter c join counter_track t on c.track_id = t.id where t.name glob 'All *' and (t.unit glob '*/s' or t.name glob '*/s')
) group by name";

fn assert_perfetto_agrees(folder: &Folder, input: &str, status: i32, case: &str) {
    let tally = folder.tally_ending(input, status).0;
    for trace in ["out.pftrace", "out.json"] {
        let ran = folder.run(&format!("{input} -o {trace}"), status);
        let results = tool("trace-sql", &folder.join(trace), &["--check", "--json", CONTENTS, AREAS]);
        let results: Vec<Value> = results.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        for (column, noun) in [("points", "point"), ("samples", "sample"), ("branch_records", "branch record")] {
            assert_eq!(results[0][0][column], ran.wrote(noun), "{case} {trace}: {column}");
        }
        for (label, total, undrawn) in counted_events(&tally) {
            // In JSON, Perfetto adds the unit to the name.
            let is_own = |name: &str| {
                name.rsplit_once(' ').filter(|_| trace.ends_with("json")).map_or(name, |(name, _)| name)
                    == format!("All {label}")
            };
            let tracks = results[1].as_array().unwrap().iter().filter(|row| is_own(row["name"].as_str().unwrap()));
            let area = tracks.filter_map(|row| row["area"].as_f64()).sum();
            assert_close(area, total - undrawn, &format!("{case} {trace}: the area of {label}"));
        }
    }
}

#[test]
#[ignore = "needs CPUPERF_SHARED"]
fn perfetto_imports_all_of_every_binary_recording() {
    for set in FUCHSIA_SETS {
        assert_perfetto_agrees(&fuchsia_set(set).0, "raw-test.cpsession", 0, set);
    }
    for recording in Recording::all_in("corpus/perf").iter().filter(|recording| recording.has_times()) {
        assert_perfetto_agrees(&recording.folder, "in", recording.status, &recording.name);
    }
}

#[test]
#[ignore = "needs CPUPERF_SHARED"]
fn perfetto_imports_all_of_every_interval_report() {
    for recording in Recording::all_in("corpus/perf-stat").iter().filter(|recording| recording.has_times()) {
        assert_perfetto_agrees(&recording.folder, "in", recording.status, &recording.name);
    }
}

#[test]
#[ignore = "needs CPUPERF_SHARED and chromium"]
fn the_viewers_open_both_formats_with_cpus_in_order() {
    // With twelve CPUs, an order by name would put 10 before 2.
    let four_cpus = std::fs::read(testdata("trace.bin")).unwrap();
    let folder = Folder::with(four_cpus.repeat(3));
    for (trace, digits, suffix, detail) in
        [("out.pftrace", 1, "", "CPU 00 samples"), ("out.json", 2, " value", "CPU 00 IPC")]
    {
        folder.run(&format!("in --period 9600000 --bucket 100ms --to 1s -o {trace}"), 0);
        let tree = tool("trace-shot", &folder.join(trace), &["shot.png", "--tracks"]);
        let tracks: Vec<&str> = tree.lines().map(str::trim).filter(|name| name.contains(" IPC")).collect();
        let cpus = (0..12).map(|cpu| format!("CPU {cpu:0digits$} IPC{suffix}"));
        assert_eq!(tracks, [format!("All IPC{suffix}")].into_iter().chain(cpus).collect::<Vec<_>>(), "{tree}");
        let position = |words: &str| tree.find(words).unwrap_or_else(|| panic!("no {words} in {tree}"));
        assert!(position("All unhalted_core_cycles") < position(detail), "{tree}");
    }
    let count = "String(Object.values(model.processes).flatMap(process => Object.keys(process.counters)).length)";
    let counters = tool("trace-shot", &folder.join("out.json"), &["shot.png", "--catapult", "--eval", count]);
    assert_eq!(counters.trim().trim_matches('"'), View::of_json(&folder.read("out.json")).curves.len().to_string());
}

#[test]
#[ignore = "needs perf"]
fn perf_record_can_be_piped_in() {
    let folder = Folder::new();
    let script = r#"perf record -q -e cpu-clock -c 1000000 -g -o - -- sh -c 'i=0; while [ $i -lt 100000 ]; do i=$((i+1)); done' |
        tee copy | "$0" - -o out.pftrace && perf script -G -F period -i - <copy"#;
    let mut shell = Command::new("sh");
    shell.args(["-c", script, env!("CARGO_BIN_EXE_cpuperf-import")]).current_dir(folder.path()).stdin(Stdio::null());
    let output = shell.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let periods: Vec<u64> =
        String::from_utf8(output.stdout).unwrap().split_whitespace().map(|period| period.parse().unwrap()).collect();
    assert!(periods.len() > 10);

    let (view, tally) = (View::of_protobuf(&folder.read("out.pftrace")), folder.tally("copy"));
    assert_eq!(view.samples.len(), periods.len());
    assert_eq!(tally["events"][0]["total"], periods.iter().sum::<u64>());
    view.assert_areas(&tally, "the pipe");
}
