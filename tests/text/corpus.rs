//! Other people's recordings, against the truth file beside each.

use std::collections::BTreeSet;
use std::path::PathBuf;

use cpuperf_import::record::Status;
use serde_json::Value;

use crate::common::{json_of, shared};
use crate::reading::{assert_close, read};

fn recordings(folder: &str) -> Vec<(PathBuf, Value)> {
    let with_truth = |path: PathBuf| {
        let truth = std::fs::read(path.with_added_extension("truth.json")).ok()?;
        Some((path, serde_json::from_slice(&truth).unwrap()))
    };
    let found: Vec<_> =
        shared(folder).read_dir().unwrap().filter_map(|entry| with_truth(entry.unwrap().path())).collect();
    assert!(!found.is_empty());
    found
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn members(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}

fn named<'a>(list: &'a Value, name: &str) -> &'a Value {
    items(list).find(|item| item["name"] == name).unwrap_or_else(|| panic!("{name} is not in {list}"))
}

fn tally(path: &std::path::Path) -> Value {
    json_of(["tally", path.to_str().unwrap(), "--format", "json"], 0)
}

#[test]
#[ignore = "needs CPUPERF_SHARED"]
fn perf_stat_records_match_the_truth() {
    for (path, truth) in recordings("corpus/perf-stat") {
        let got = read(std::fs::read(&path).unwrap());
        let times: BTreeSet<u64> = got.rows.iter().filter_map(|row| row.time).collect();
        let facts = [
            ("first_ns", times.first().copied()),
            ("last_ns", times.last().copied()),
            ("intervals", Some(times.len() as u64)),
            ("elapsed_ns", got.runs[0].elapsed),
            ("repeats", got.runs[0].repeats.map(u64::from)),
        ];
        for (key, fact) in facts.into_iter().filter(|(key, _)| !truth[key].is_null()) {
            assert_eq!(fact, truth[key].as_u64(), "{path:?} {key}");
        }
        assert_eq!(got.runs.len() as u64, truth["runs"].as_u64().unwrap_or(1), "{path:?}");
        // The figures that perf printed travel as events too.
        let events = || got.events.iter().enumerate().filter(|(_, event)| event.printed.is_none());
        assert_eq!(events().count(), items(&truth["events"]).count(), "{path:?}");
        for (index, event) in events() {
            let (want, what) = (named(&truth["events"], &event.name), format!("{path:?} {}", event.name));
            let counted = || got.rows.iter().filter(|row| row.event == index && row.value.is_some());
            assert_eq!(Some(counted().count() as u64), want["samples"].as_u64(), "{what}");
            assert_eq!(event.unit.as_deref(), want["unit"].as_str(), "{what}");
            assert_eq!(event.status_if_silent == Status::NotSupported, want["status"] == "not supported", "{what}");
            assert_close(got.sum(|row| row.event == index), want["total"].as_f64(), &what);
            for (place, share) in
                ["per_cpu", "per_core", "per_socket", "per_thread"].iter().flat_map(|key| members(&want[key]))
            {
                assert_close(got.sum(|row| row.event == index && row.place == *place), share.as_f64(), &what);
            }
            for (run, share) in members(&want["per_run"]) {
                assert_close(got.sum(|row| row.event == index && row.run.to_string() == *run), share.as_f64(), &what);
            }
            for (time, share) in times.iter().zip(items(&want["per_interval"])) {
                assert_close(got.sum(|row| row.event == index && row.time == Some(*time)), share.as_f64(), &what);
            }
            let percents = counted().filter_map(|row| row.timing).map(|t| 100.0 * t.running as f64 / t.enabled as f64);
            let lowest = percents.fold(100.0, f64::min);
            assert!((lowest - want["min_running_pct"].as_f64().unwrap_or(100.0)).abs() < 0.005, "{what}: {lowest}");
        }
    }
}

#[test]
#[ignore = "needs CPUPERF_SHARED"]
fn perf_stat_tallies_match_the_truth() {
    for (path, truth) in recordings("corpus/perf-stat") {
        let tally = tally(&path);
        for want in items(&truth["events"]) {
            let got = named(&tally["events"], want["name"].as_str().unwrap());
            let what = format!("{path:?} {}", want["name"]);
            assert_eq!(got["status"], want["status"].as_str().unwrap_or("counted"), "{what}");
            assert_eq!((&got["samples"], &got["unit"]), (&want["samples"], &want["unit"]), "{what}");
            assert_close(got["total"].as_f64(), want["total"].as_f64(), &what);
            for split in ["per_cpu", "per_core", "per_socket", "per_thread"] {
                for (place, share) in members(&want[split]) {
                    let key = if split == "per_thread" { place.rsplit('-').next().unwrap() } else { place };
                    assert_close(got[split][key].as_f64(), share.as_f64(), &what);
                }
            }
            for (run, share) in members(&want["per_run"]) {
                assert_close(got["runs"][run.parse::<usize>().unwrap()].as_f64(), share.as_f64(), &what);
            }
        }
    }
}

/// What perf writes after a metric's figure, and our name for that metric.
const PRINTED_METRICS: [(&str, &str); 11] = [
    ("CPUs utilized", "CPUs utilized"),
    ("GHz", "GHz"),
    ("insn per cycle", "IPC"),
    ("of all branches", "branch miss rate"),
    ("of all cache refs", "cache miss rate"),
    ("of all dTLB cache accesses", "dTLB miss rate"),
    ("of all LL-cache accesses", "LLC miss rate"),
    ("retiring", "retiring"),
    ("bad speculation", "bad speculation"),
    ("frontend bound", "frontend bound"),
    ("backend bound", "backend bound"),
];

#[test]
#[ignore = "needs CPUPERF_SHARED"]
fn whole_run_metrics_equal_those_that_perf_printed() {
    let mut compared = BTreeSet::new();
    let is_whole = |truth: &Value| {
        let splits = ["per_cpu", "per_core", "per_socket", "per_thread", "per_interval"];
        splits.iter().all(|split| truth["events"][0][split].is_null())
    };
    for (path, truth) in recordings("corpus/perf-stat") {
        // perf 6.1 prints the last run's counts beside the metrics of the means.
        if path.extension().unwrap() != "txt" || !is_whole(&truth) || !truth["repeats"].is_null() {
            continue;
        }
        for report in std::fs::read_to_string(&path).unwrap().split("Performance counter").skip(1) {
            let file = tempfile::NamedTempFile::new().unwrap();
            std::fs::write(&file, format!("Performance counter{report}")).unwrap();
            let metrics = &tally(file.path())["metrics"];
            for (row, printed) in report.lines().filter_map(|line| line.split_once('#')) {
                let Some((_, name)) = PRINTED_METRICS.iter().find(|(words, _)| printed.contains(words)) else {
                    continue;
                };
                let figure = printed.split_whitespace().next().unwrap().trim_end_matches('%').replace(',', ".");
                let Some((_, decimals)) = figure.split_once('.') else { continue };
                let core_type = ["cpu_core", "cpu_atom"].into_iter().find(|pmu| row.contains(pmu));
                let full_name = core_type.map_or(name.to_string(), |pmu| format!("{name} ({pmu})"));
                let value = named(metrics, &full_name)["value"].as_f64().unwrap();
                assert_eq!(format!("{value:.0$}", decimals.len()), figure, "{path:?} {full_name}");
                compared.insert(name);
            }
        }
    }
    assert_eq!(compared.len(), PRINTED_METRICS.len());
}

#[test]
#[ignore = "needs CPUPERF_SHARED"]
fn benchmark_tallies_match_the_truth() {
    for (path, truth) in recordings("corpus/gbench") {
        let tally = tally(&path);
        let rows: Vec<&Value> = items(&truth["benchmarks"]).collect();
        let mut names = BTreeSet::new();
        for (at, row) in rows.iter().enumerate() {
            let (name, aggregate) = (row["name"].as_str().unwrap(), row["aggregate_name"].as_str());
            let case = aggregate.map_or(name, |aggregate| &name[..name.len() - aggregate.len() - 1]);
            names.insert(case);
            for (counter, want) in members(&row["counters"]) {
                let event = named(&named(&tally["cases"], case)["events"], counter);
                let got = match aggregate {
                    None => &event["runs"][rows[..at].iter().filter(|earlier| earlier["name"] == name).count()],
                    Some("mean") => &event["total"],
                    Some("stddev") => &event["stddev"],
                    Some(_) => continue,
                };
                // The library works out its deviation in a way that loses digits.
                let (got, want) = (got.as_f64().unwrap(), want.as_f64().unwrap());
                assert!((got - want).abs() <= want * 1e-10, "{path:?} {name} {counter}: {got}, not {want}");
            }
        }
        assert_eq!(items(&tally["cases"]).count(), names.len(), "{path:?}");
    }
}
