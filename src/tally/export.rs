//! A tally in the formats of services that chart benchmarks.
//! What was not measured is left out, because they would read null as 0.

use indexmap::IndexMap;
use serde::Serialize;

use super::saved::pretty_json;
use super::{Amount, Tally};
use crate::report::{counted, number};

/// Bencher's limits on the length of a name.
const BENCHMARK_BYTES: usize = 1024;
const MEASURE_BYTES: usize = 64;

/// An event's mean per run, or a metric.
struct Point {
    name: String,
    unit: String,
    value: Amount,
    stddev: Option<f64>,
    runs: usize,
    higher_is_better: Option<bool>,
}

impl Tally {
    /// The input of github-action-benchmark's `customSmallerIsBetter`, or of its `customBiggerIsBetter`.
    /// Counts are in the first; metrics are in the one that fits them, if either does.
    pub fn to_github_benchmark(&self, higher_is_better: bool) -> String {
        #[derive(Serialize)]
        struct Entry {
            name: String,
            unit: String,
            value: Amount,
            #[serde(skip_serializing_if = "Option::is_none")]
            range: Option<String>,
            extra: String,
        }
        let entries = self.scopes().flat_map(|scope| {
            let points = scope.points().filter(|point| point.higher_is_better == Some(higher_is_better));
            points.map(|Point { name, unit, value, stddev, runs, .. }| Entry {
                name: if scope.name.is_empty() { name } else { format!("{}/{name}", scope.name) },
                unit,
                value,
                range: stddev.map(|stddev| format!("± {}", number(stddev))),
                extra: counted(runs as u64, "run") + if self.complete { "" } else { ", incomplete" },
            })
        });
        pretty_json(&entries.collect::<Vec<Entry>>())
    }

    /// Bencher Metric Format, in version 1 or the older 0. Runs of no case make the benchmark `all`.
    pub fn to_bencher(&self, version_1: bool) -> String {
        #[derive(Serialize)]
        struct Figures {
            value: Amount,
            #[serde(skip_serializing_if = "Option::is_none")]
            lower_value: Option<f64>,
            #[serde(skip_serializing_if = "Option::is_none")]
            upper_value: Option<f64>,
        }
        #[derive(Serialize)]
        struct Entry {
            measures: IndexMap<String, Figures>,
        }
        let benchmarks = self.scopes().filter(|scope| scope.points().next().is_some()).map(|scope| {
            let measures = scope.points().map(|Point { name, value, stddev, .. }| {
                let bound = |sign: f64| stddev.map(|stddev| value.to_f64() + sign * stddev);
                (shortened(&name, MEASURE_BYTES), Figures { value, lower_value: bound(-1.0), upper_value: bound(1.0) })
            });
            (shortened(if scope.name.is_empty() { "all" } else { &scope.name }, BENCHMARK_BYTES), measures.collect())
        });
        if version_1 {
            pretty_json(&benchmarks.map(|(name, measures)| (name, [Entry { measures }])).collect::<IndexMap<_, _>>())
        } else {
            pretty_json(&benchmarks.collect::<IndexMap<_, _>>())
        }
    }

    fn points(&self) -> impl Iterator<Item = Point> {
        let events = self.events.iter().filter(|event| !event.impossible).filter_map(|event| {
            Some(Point {
                name: event.label(),
                unit: event.unit.as_deref().unwrap_or("count").into(),
                value: event.mean()?,
                stddev: event.stddev,
                runs: event.runs.len(),
                // Google Benchmark's throughput counters.
                higher_is_better: Some(event.name.ends_with("_per_second")),
            })
        });
        let metrics = self.metrics.iter().filter(|metric| !metric.impossible && !metric.mixed).filter_map(|metric| {
            Some(Point {
                name: metric.name.clone(),
                unit: metric.unit.as_deref().unwrap_or("ratio").into(),
                value: Amount::from_f64(metric.value)?,
                stddev: None,
                runs: self.run_info.len(),
                higher_is_better: metric.higher_is_better,
            })
        });
        // An event that was counted twice would otherwise appear twice under one name.
        let mut seen = indexmap::IndexSet::new();
        events.chain(metrics).filter(move |point| seen.insert(point.name.clone()))
    }
}

/// Cuts a name to `limit` bytes, ending in a checksum of the whole so that long names stay distinct.
fn shortened(name: &str, limit: usize) -> String {
    if name.len() <= limit {
        return name.into();
    }
    let mut checksum = flate2::Crc::new();
    checksum.update(name.as_bytes());
    format!("{}~{:08x}", &name[..name.floor_char_boundary(limit - 9)], checksum.sum())
}
