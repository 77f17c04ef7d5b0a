//! Tests of top-down analysis and of perf's metrics. The right answers are the figures that perf printed.

#[path = "../common/mod.rs"]
mod common;

mod code;
mod outside;
mod reports;
mod timeline;

use std::collections::BTreeMap;

use regex::Regex;
use serde_json::Value;

/// Values by perf's name, with the type of core after it on a hybrid CPU.
type Figures = BTreeMap<String, f64>;

fn report(name: &str) -> String {
    std::fs::read_to_string(common::testdata("topdown").join(name)).unwrap()
}

/// Runs a command on a report, checks its exit status, and gives its standard output and error.
#[track_caller]
fn run(arguments: &[&str], input: &str, status: i32) -> (String, String) {
    let output = common::cpuperf().args(arguments).write_stdin(input).output().unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    assert_eq!(output.status.code(), Some(status), "{arguments:?}\n{out}{err}");
    (out, err)
}

#[track_caller]
fn tally(input: &str, flags: &[&str]) -> Value {
    serde_json::from_str(&run(&[&["tally", "-", "--format", "json"], flags].concat(), input, 0).0).unwrap()
}

fn metric<'a>(tally: &'a Value, name: &str) -> &'a Value {
    tally["metrics"].as_array().unwrap().iter().find(|metric| metric["name"] == name).unwrap_or(&Value::Null)
}

/// The metrics of a tally or a moment, under perf's names.
fn figures(tally: &Value) -> Figures {
    let named = |metric: &Value| {
        let name = metric["name"].as_str().unwrap();
        let (stem, core_type) = name.split_at(name.find(" (cpu_").unwrap_or(name.len()));
        let perf_name = metric["perf_name"].as_str().map_or_else(|| stem.to_lowercase(), String::from);
        (perf_name + core_type, metric["value"].as_f64().unwrap())
    };
    tally["metrics"].as_array().unwrap().iter().map(named).collect()
}

/// The metrics in a report of `perf stat -j`.
fn printed(report: &str) -> Figures {
    let (mut figures, mut core_type) = (Figures::new(), String::new());
    for row in report.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()) {
        if let Some(owner) = row["event"].as_str().or(row["metricgroup"].as_str()) {
            let pmu = ["cpu_core", "cpu_atom"].into_iter().find(|pmu| owner.contains(pmu));
            core_type = pmu.map_or_else(String::new, |pmu| format!(" ({pmu})"));
        }
        let value =
            row["metric-value"].as_str().and_then(|value| value.parse().ok()).filter(|value: &f64| value.is_finite());
        let name = row["metric-unit"].as_str().and_then(|title| title.split(' ').next_back());
        figures.extend(name.map(|name| format!("{name}{core_type}")).zip(value));
    }
    assert!(!figures.is_empty());
    figures
}

/// A report in any form, without the metrics that perf printed.
fn stripped(report: &str) -> String {
    let edits: &[(&str, &str)] = match report.trim_start().as_bytes()[0] {
        b'{' => &[(r#", "metric-value".*\}"#, "}"), (r#"(?m)^.*"metric-value".*\n"#, "")],
        _ if report.contains(",,") => &[(r"(?m)^.*,,,,.*\n", ""), (r"(?m),[^,\n]*,[^,\n]*$", ",,")],
        _ => &[(r"\n[ \d.]*(CPU\d+)? +#[^(\n]*", ""), (r"(\S +)#[^(\n]*", "$1")],
    };
    edits.iter().fold(report.into(), |text, (from, to)| Regex::new(from).unwrap().replace_all(&text, *to).into())
}

#[track_caller]
fn assert_has(ours: &Figures, theirs: &Figures, tolerance: f64, case: &str) {
    for (name, want) in theirs {
        let got = ours.get(name).unwrap_or_else(|| panic!("{case}: no {name} among {ours:?}"));
        assert!((got - want).abs() <= tolerance, "{case}: {name} is {got}, not {want}");
    }
}
