//! Formulas in our grammar and in perf's, bound to a few events and worked out.
#![no_main]

use cpuperf_import::metrics::{MetricOptions, PerfTables};
use cpuperf_import::tally::{Merger, Ranking, Tally};
use cpuperf_import_fuzz::files;
use libfuzzer_sys::fuzz_target;
use serde_json::json;

const EVENTS: [&str; 6] = ["cycles", "a", "a:k", "cpu/a,cmask=1/", "task-clock", "cycles"];

fuzz_target!(|input: &[u8]| {
    let [own, first, second] = files(input).map(String::from_utf8_lossy);
    let list = tempfile::NamedTempFile::new().unwrap();
    let entry = |name: &str, formula: &str, parent: &str| json!({"MetricName": name, "MetricExpr": formula, "ScaleUnit": "100%", "MetricGroup": format!("{parent}_group")});
    let entries = json!([
        entry("tma_first", &first, "tma_second"),
        entry("tma_second", &second, "tma_first"),
        entry("second", &second, "")
    ]);
    std::fs::write(&list, entries.to_string()).unwrap();

    let events = (0..)
        .zip(EVENTS)
        .map(|(total, name)| json!({"name": name, "kind": "count", "status": "counted", "total": total}));
    let saved = json!({"schema": "cpuperf-tally/1", "duration_ns": 5, "events": Vec::from_iter(events)});
    let mut merger = Merger::default();
    merger.add(Tally::from_json(saved.to_string().as_bytes()).unwrap()).unwrap();
    let mut tally = merger.finish().unwrap();

    let formulas = format!("own={own}").parse().into_iter().collect();
    let cpu_model = Some("0x410fd493".into());
    let perfs = MetricOptions { cpu_model, perf_tables: Some(PerfTables::new(list.path())), ..Default::default() };
    for options in [MetricOptions { formulas, ..Default::default() }, perfs] {
        if tally.derive_metrics(&options).is_ok() {
            assert!(tally.metrics.iter().all(|metric| metric.value.is_finite()));
            tally.to_table(&Ranking::default()).unwrap();
        }
    }
});
