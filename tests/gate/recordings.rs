//! The gate on real recordings.

use std::fs;
use std::process::Command;

use crate::common::{shared, testdata};
use crate::{Folder, assert_says};

/// The median of a counter, read off `perf stat`'s text.
fn median_of(text: &str, event: &str) -> f64 {
    let rows = text.lines().filter(|line| line.contains(event));
    let mut counts: Vec<f64> = rows.map(|line| line.split_whitespace().next().unwrap().parse().unwrap()).collect();
    counts.sort_by(f64::total_cmp);
    counts[counts.len() / 2]
}

fn assert_only_the_regression_is_caught(folder: &Folder) {
    folder.run("check base.txt same.txt --limit page-faults=2%", 0);
    let report = folder.json("check base.txt regressed.txt --limit page-faults=+2%", 1);
    let [base, head] = ["base.txt", "regressed.txt"].map(|name| median_of(&folder.read(name), "page-faults"));
    let change = report["results"][0]["change_percent"].as_f64().unwrap();
    assert!((change - 100.0 * (head / base - 1.0)).abs() < 0.2, "{change}% from {base} to {head}");
}

#[test]
fn a_planted_regression_is_caught_in_stored_runs() {
    let folder = Folder::new();
    for name in ["base.txt", "same.txt", "regressed.txt"] {
        fs::copy(testdata("gate").join(name), folder.path().join(name)).unwrap();
    }
    assert_only_the_regression_is_caught(&folder);
}

#[test]
#[ignore = "needs perf and a C compiler"]
fn a_planted_regression_is_caught_in_fresh_runs() {
    let folder = Folder::new();
    assert!(Command::new("sh").arg(testdata("gate/record.sh")).current_dir(folder.path()).status().unwrap().success());
    assert_only_the_regression_is_caught(&folder);
}

#[test]
fn a_report_of_means_is_one_run() {
    let report = |figure| format!("{figure},,page-faults,5.00%,1000,100.00,,\n");
    let folder = Folder::with(report(1000), report(1030));
    let event = &folder.json("tally base", 0)["events"][0];
    assert_eq!(event["runs"], serde_json::json!([1000]));
    assert!(event["stddev"].as_f64().unwrap() > 0.0);
    assert_says(&folder.run("check base head --limit page-faults=+2%", 1).out, "rose by 3.00%");
}

/// Every real input: its tally follows the schema, survives saving, merges exactly, and equals itself.
#[test]
#[ignore = "needs CPUPERF_SHARED"]
fn every_reference_recording_can_be_saved_merged_and_compared() {
    let folder = Folder::new();
    let paths =
        ["perf", "perf-stat", "gbench"].into_iter().flat_map(|name| fs::read_dir(shared("corpus").join(name)).unwrap());
    let paths = paths.map(|entry| entry.unwrap().path().display().to_string());
    let paths: Vec<String> =
        paths.filter(|path| ![".truth.json", ".md"].iter().any(|end| path.ends_with(end))).collect();
    assert!(paths.len() > 100);
    for path in paths {
        let status = if path.ends_with("sigkill.data") { 3 } else { 0 };
        folder.run(&format!("tally {path} -o saved.json"), status);
        assert_eq!(folder.run("tally saved.json --format json", status).out, folder.read("saved.json"), "{path}");
        assert_eq!(
            folder.json("tally saved.json saved.json", status),
            folder.json(&format!("tally {path} {path}"), status)
        );
        for result in folder.json(&format!("check saved.json {path}"), status)["results"].as_array().unwrap() {
            assert!(result["change_percent"] == 0.0 || result["reason"].is_string(), "{path}: {result}");
        }
    }
}
