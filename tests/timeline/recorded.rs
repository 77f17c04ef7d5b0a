//! The recordings in `testdata/`.

use std::fs;

use crate::common::{json_of, testdata};
use crate::generate_trace;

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
