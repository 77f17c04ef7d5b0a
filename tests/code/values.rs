//! `values`, on recordings whose answers are plain arithmetic.

use serde_json::json;

use crate::common::testdata;
use crate::recording::{ANY, Recording, columns, report_of};

fn loads() -> Recording {
    let mut recording = Recording::new(ANY);
    for (pc, address, weight) in
        [(0x20, 0x5008, 5), (0x20, 0x5008, 17), (0x20, 0x5010, 31), (0x20, 0x5fc0, 32), (0x10, 0x6000, 8), (0x10, 0, 0)]
    {
        recording.sample(pc, address, weight, &[]);
    }
    recording
}

#[test]
fn each_site_counts_its_values_at_the_chosen_grain() {
    for (flags, want) in [
        (&["--of", "address"][..], json!([["0x5008", 2], ["0x5010", 1], ["0x5fc0", 1]])),
        (&["--of", "line"], json!([["0x5000", 3], ["0x5fc0", 1]])),
        (&["--of", "page"], json!([["0x5000", 4]])),
        (&["--of", "page", "--page-size", "16384"], json!([["0x4000", 4]])),
        (&["--of", "latency"], json!([["17-31", 2], ["5", 1], ["32", 1]])),
    ] {
        let report = loads().report("values", flags);
        assert_eq!(columns(&report["sites"], &["address", "samples"]), json!([["0x20", 4], ["0x10", 1]]));
        assert_eq!(columns(&report["sites"][0]["values"], &["value", "count"]), want, "{flags:?}");
        assert_eq!((&report["samples"], &report["without_value"]), (&json!(5), &json!(1)));
    }
}

#[test]
fn a_full_table_states_how_wrong_it_may_be() {
    let mut recording = Recording::new(ANY);
    for address in [1, 2, 3, 3, 3, 3] {
        recording.sample(0x10, address, 0, &[]);
    }
    let site = &recording.report("values", &["--of", "address", "--max-values", "2"])["sites"][0];
    assert_eq!(site["values"], json!([{"value": "0x3", "count": 3, "error": 1}]));
    assert_eq!((&site["samples"], &site["unlisted_at_most"]), (&json!(6), &json!(1)));
}

#[test]
fn a_recording_without_the_field_names_the_flag_that_records_it() {
    let mut recording = Recording::new(ANY);
    recording.sample(0x10, 0, 0, &[]);
    recording.refuses("values", &["--of", "page"], "perf record -d");
    recording.refuses("values", &["--of", "latency"], "perf record -W");
}

#[test]
fn a_latency_is_found_behind_branch_counters_and_vector_registers() {
    for name in ["code/branch-counters-on-a-member.data", "code/simd-registers.data"] {
        let report = report_of("values", &testdata(name), &["--of", "latency"]);
        // Every sample's weight is 300.
        assert_eq!(columns(&report["sites"][0]["values"], &["value", "count"]), json!([["257-511", 100]]), "{name}");
    }
}
