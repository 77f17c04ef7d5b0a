//! Inputs that hold only totals: Google Benchmark and saved tallies.

use cpuperf_import::tally::Tally;
use serde_json::Value;

use crate::common::cpuperf;
use crate::reading::{assert_close, read, sample, sample_text, tally_json, try_read};

fn tally(text: impl AsRef<[u8]>) -> Tally {
    serde_json::from_str(&tally_json(text).to_string()).unwrap()
}

fn total(tally: &Tally, name: &str) -> Option<f64> {
    tally.events.iter().find(|event| event.name == name).unwrap().total.map(|total| total.to_f64())
}

#[test]
fn a_benchmark_totals_to_the_mean_that_the_library_reports() {
    let mut report: Value = serde_json::from_slice(&sample("benchmark.json")).unwrap();
    let all = tally(sample("benchmark.json"));
    report["benchmarks"].as_array_mut().unwrap().retain(|row| row["run_type"] == "aggregate");
    let aggregates_only = tally(report.to_string());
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
fn only_times_and_hardware_counters_are_per_iteration() {
    let row = r#"{"name": "a", "iterations": 9, "real_time": 1, "cpu_time": 1, "CYCLES": 5, "INST_RETIRED:ANY": 5,
        "allocations": 45, "bytes_per_second": 8, "CYCLES/ BYTE": 2}"#;
    let case = &tally(format!(r#"{{"benchmarks": [{row}, {row}]}}"#)).cases[0];
    let named = |per_iteration: bool| -> Vec<&str> {
        let events = case
            .events
            .iter()
            .filter(|event| (event.per_iteration, event.user_counter) == (per_iteration, !per_iteration));
        events.map(|event| event.name.as_str()).collect()
    };
    assert_eq!(named(true), ["CYCLES", "INST_RETIRED:ANY", "real_time", "cpu_time"]);
    assert_eq!(named(false), ["allocations", "bytes_per_second", "CYCLES/ BYTE"]);
    assert_eq!((total(case, "allocations"), case.run_info[1].iterations), (Some(45.0), Some(9)));
}

#[test]
fn numbers_in_the_programs_locale_are_read() {
    for (iterations, time, want) in [
        ("903,417", "73.5", 73.5),
        ("1,903,417", "1,234", 1234.0),
        ("1.903.417", "7,35e+01", 73.5),
        ("903\u{202f}417", "1,234.50", 1234.5),
        ("903'417", "1.234,5", 1234.5),
    ] {
        let row = format!(
            "\"name\": \"a\",\n\"iterations\": {iterations},\n\"real_time\": {time},\n\"cpu_time\": 1,\"b\": -inf"
        );
        let got = &read(format!("{{\"benchmarks\": [{{{row}}}]}}")).benchmarks[0];
        assert_eq!((got.counters[1].figures[0].1, got.iterations[0].unwrap() % 1_000_000), (want, 903_417), "{row}");
    }
}

/// One run printed both. The table has three digits of each time, and six of each counter.
#[test]
fn the_console_table_gives_the_figures_of_the_json_report() {
    let (table, json) = (sample_text("benchmark-table.txt"), sample_text("benchmark-table.json"));
    let only = |keep: fn(&str) -> bool| {
        table.lines().filter(|line| keep(line)).map(|line| format!("{line}\n")).collect::<String>()
    };
    let want = tally(json);
    for text in [
        table.clone(),
        only(|line| line.starts_with("BM_")),
        only(|line| line.contains("_mean") || line.contains("_stddev")),
    ] {
        let got = tally(&text);
        assert_eq!(got.cases.len(), want.cases.len());
        for (got, want) in got.cases.iter().zip(&want.cases) {
            assert_eq!((&got.name, got.events.len()), (&want.name, want.events.len()));
            assert_eq!(got.run_info[0].repeats.map_or(got.run_info.len(), |repeats| repeats as usize), 3);
            for event in &want.events {
                let (figure, exact) = (total(got, &event.name).unwrap(), total(want, &event.name).unwrap());
                assert!((figure / exact - 1.0).abs() < 0.006, "{}: {figure}, not {exact}", event.name);
                assert!(got.events.iter().all(|event| event.stddev.is_some()));
            }
        }
    }
}

#[test]
fn other_layouts_of_the_console_table_are_read() {
    for (text, want) in [
        (
            "Benchmark  Time  CPU  Iterations  a  b\nBM_a  2 us  1 us  10  4.5k  2Ki/s label",
            "a=4500 b=2048 real_time=2000 cpu_time=1000",
        ),
        ("Benchmark  Time(ns)  CPU(ns)  Iterations\nBM_a  29  28  10  1.2GB/s", "real_time=29 cpu_time=28"),
        (
            "BM_a  1,234 ns  7,35 ns  903,417 CYCLES/ BYTE=2.5 x=3m",
            "CYCLES/ BYTE=2.5 x=0.003 real_time=1234 cpu_time=7.35",
        ),
    ] {
        let got = read(text).benchmarks.remove(0).counters;
        let figures: Vec<String> =
            got.iter().map(|counter| format!("{}={}", counter.name, counter.figures[0].1)).collect();
        assert_eq!(figures.join(" "), want);
    }
    let failed = try_read("BM_a  2 ns  1 ns  10\nBM_b  ERROR OCCURRED: 'no device'\n").unwrap();
    assert_eq!(failed.flaw(), Some("BM_b failed: no device"));
    assert_eq!(read("BM_a  2 ns  1 ns  10\n5,,cs,1002,100.00,,\n").brief(), ["cs=5"]);
}

#[test]
fn what_a_benchmark_prints_does_no_harm() {
    let text = sample_text("benchmark.json");
    let mixed = format!("Running ./bench\n{}\ndone\n", text.replace("    },\n    {", "    }x[1], {2}\n,\n    {"));
    assert_eq!(read(mixed), read(&text));
    assert_eq!(tally(text.repeat(2)).cases[0].events[0].runs.len(), 6);
}

#[test]
fn a_failed_benchmark_and_a_nan_are_never_zero() {
    let got = try_read(sample("benchmark-failed.json")).unwrap();
    assert_eq!(got.flaw(), Some("BM_Fails failed: no device"));
    let [case] = &got.benchmarks[..] else { panic!("one benchmark ran") };
    assert_eq!((case.counters[0].name.as_str(), case.counters[0].figures.len()), ("ratio", 0));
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
        cpuperf().args(["tally", "-"]).write_stdin(saved.repeat(2)).assert().code(2);
        let mut sorted: Value = serde_json::from_str(&saved).unwrap();
        sorted.sort_all_objects();
        assert_eq!(tally_json(sorted.to_string())["events"], sorted["events"], "{name}");
    }
}
