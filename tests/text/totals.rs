//! Inputs that hold only totals: Valgrind, Google Benchmark and saved tallies.

use cpuperf_import::record::Status;
use cpuperf_import::tally::Tally;
use serde_json::Value;

use crate::common::cpuperf;
use crate::reading::{assert_close, read, sample, sample_text, try_read};

fn total(tally: &Tally, name: &str) -> Option<f64> {
    tally.events.iter().find(|event| event.name == name).unwrap().total.map(|total| total.to_f64())
}

#[test]
fn valgrind_totals_are_those_that_it_reported() {
    for tool in ["cachegrind", "callgrind"] {
        let log = sample_text(&format!("{tool}.log"));
        let reported = |label: &str| log.split_once(label)?.1.split_whitespace().next()?.replace(',', "").parse().ok();
        let text = sample_text(&format!("{tool}.out"));
        let without_totals = try_read(&text[..=text.trim_end().rfind('\n').unwrap()]).unwrap();
        assert!(without_totals.flaw().unwrap().contains("ends before its totals"));
        for tally in [read(&text).tally.unwrap(), read(text.trim_end()).tally.unwrap(), without_totals.tally.unwrap()] {
            assert_eq!(total(&tally, "Ir"), reported("I   refs:"), "{tool}");
            assert_eq!(
                total(&tally, "Dr").zip(total(&tally, "Dw")).map(|(r, w)| r + w),
                reported("D   refs:"),
                "{tool}"
            );
            assert_eq!((total(&tally, "Bim"), tally.command.as_deref()), (Some(0.0), Some("./sum")), "{tool}");
        }
    }
}

#[test]
fn the_parts_of_a_callgrind_file_add_up() {
    let part = sample("callgrind.out");
    let (one, two) = (read(&part).tally.unwrap(), read(part.repeat(2)).tally.unwrap());
    assert_eq!(total(&two, "Ir"), total(&one, "Ir").map(|count| 2.0 * count));
}

#[test]
fn a_benchmark_totals_to_the_mean_that_the_library_reports() {
    let mut report: Value = serde_json::from_slice(&sample("benchmark.json")).unwrap();
    let all = read(sample("benchmark.json")).tally.unwrap();
    report["benchmarks"].as_array_mut().unwrap().retain(|row| row["run_type"] == "aggregate");
    let aggregates_only = read(report.to_string()).tally.unwrap();
    let means: Vec<&Value> =
        report["benchmarks"].as_array().unwrap().iter().filter(|row| row["aggregate_name"] == "mean").collect();
    for (tally, runs) in [(all, 3), (aggregates_only, 1)] {
        assert_eq!((tally.cases.len(), tally.command.as_deref()), (2, Some("./bench")));
        for (case, mean) in tally.cases.iter().zip(&means) {
            assert_eq!((case.name.as_str(), case.events[0].runs.len()), (mean["run_name"].as_str().unwrap(), runs));
            assert_eq!(total(case, "items"), mean["items"].as_f64());
            assert_close(total(case, "cpu_time"), mean["cpu_time"].as_f64().map(|micros| micros * 1e3), &case.name);
        }
    }
}

#[test]
fn what_a_benchmark_prints_does_no_harm() {
    let text = sample_text("benchmark.json");
    let mixed = format!("Running ./bench\n{}\ndone\n", text.replace("    },\n    {", "    }x[1], {2}\n,\n    {"));
    assert_eq!(read(mixed), read(&text));
    assert_eq!(read(text.repeat(2)).tally.unwrap().cases[0].events[0].runs.len(), 6);
}

#[test]
fn a_failed_benchmark_and_a_nan_are_never_zero() {
    let got = try_read(sample("benchmark-failed.json")).unwrap();
    assert_eq!(got.flaw(), Some("BM_Fails failed: no device"));
    let [case] = &got.tally.unwrap().cases[..] else { panic!("one benchmark ran") };
    assert_eq!((case.events[0].name.as_str(), case.events[0].status), ("ratio", Status::NotCounted));
}

#[test]
fn a_new_counter_in_every_repetition_meets_the_limit() {
    let row = |number| format!(r#"{{"name": "a", "real_time": 1, "cpu_time": 1, "counter{number}": 1}}"#);
    let report = format!(r#"{{"benchmarks": [{}]}}"#, (0..4000).map(row).collect::<Vec<_>>().join(","));
    assert!(try_read(report).unwrap_err().contains("which is the limit"));
}

#[test]
fn a_saved_tally_reads_back_with_its_figures() {
    for name in ["per-cpu-intervals.csv", "repeated.txt", "benchmark.json", "cachegrind.out"] {
        let tally = |input: Vec<u8>| {
            let assert = cpuperf().args(["tally", "-", "--format", "json"]).write_stdin(input).assert().success();
            String::from_utf8(assert.get_output().stdout.clone()).unwrap()
        };
        let saved = tally(sample(name));
        assert_eq!(tally(saved.clone().into()), saved, "{name}");
        assert_eq!(tally(format!("{{\"ok\": 1}}\nwarning: odd\n{saved}done\n").into()), saved, "{name}");
        assert!(try_read(saved.repeat(2)).is_err(), "{name}");
        let mut sorted: Value = serde_json::from_str(&saved).unwrap();
        sorted.sort_all_objects();
        assert!(read(sorted.to_string()).tally.is_some(), "{name}");
    }
}
