//! The recordings in `testdata/`.

use std::fs;

use crate::common::{json_of, testdata};
use crate::folder::Folder;
use crate::generate_trace;
use crate::viewer::View;

#[test]
fn the_generator_reproduces_its_files() {
    assert!(generate_trace::recording() == fs::read(testdata("trace.bin")).unwrap(), "trace.bin differs");
    assert_eq!(generate_trace::spec(), fs::read_to_string(testdata("trace.cpspec")).unwrap());
}

#[test]
fn perf_recordings_give_the_totals_that_perf_does() {
    let expected = fs::read_to_string(testdata("perf/totals.txt")).unwrap();
    let mut actual = String::new();
    for file in ["demo.data", "group.data", "pipe.data"] {
        let tally = json_of(["tally", "--format", "json", testdata("perf").join(file).to_str().unwrap()], 0);
        for event in tally["events"].as_array().unwrap() {
            actual += &format!("{file} {} {} {}\n", event["name"].as_str().unwrap(), event["samples"], event["total"]);
        }
    }
    assert_eq!(actual, expected);
}

#[test]
fn traces_are_repeatable_and_hold_what_the_tally_and_the_summary_say() {
    for name in ["trace.bin", "perf/demo.data", "perf/group.data", "perf/pipe.data"] {
        let folder = Folder::with(fs::read(testdata(name)).unwrap()).and("in.cpspec", generate_trace::spec());
        let tally = folder.tally("in");
        for (format, read) in [("pftrace", View::of_protobuf as fn(&[u8]) -> View), ("json", View::of_json)] {
            let [ran, again] = [(); 2].map(|()| folder.run(&format!("in --no-symbols -o - --format {format}"), 0));
            assert!(ran.stdout == again.stdout, "{name} {format}");
            let view = read(&ran.stdout);
            view.assert_areas(&tally, name);
            let found = [view.points(), view.samples.len(), view.slices_named("LBR").count()];
            assert_eq!(found, ["point", "sample", "branch record"].map(|noun| ran.wrote(noun)), "{name} {format}");
        }
    }
}

#[test]
fn the_generated_phases_show_in_the_metrics() {
    let [view, _] = Folder::with(generate_trace::recording()).views("in --period 9600000 --bucket 100ms");
    // The generator's figures for parsing, joining, sorting and compressing.
    for (millisecond, ipc, cache_misses) in [(300, 2.1, 8.0), (1000, 0.42, 62.0), (2000, 1.05, 12.0), (3000, 3.3, 4.0)]
    {
        for (name, expected) in [("CPU 0 IPC", ipc), ("CPU 0 cache miss rate", cache_misses)] {
            let value = view.curve(name).at((100_000 + millisecond) * 1_000_000);
            assert!((value / expected - 1.0).abs() < 0.05, "{name} is {value} at {millisecond} ms");
        }
    }
}
