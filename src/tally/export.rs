//! A tally in the formats of spreadsheets and of services that chart benchmarks.
//! What was not measured is left out of the latter, because they would read null as 0.

use indexmap::IndexMap;
use serde::Serialize;

use super::document::{cell, number};
use super::report::status_name;
use super::saved::pretty_json;
use super::{Amount, EventTotal, MetricValue, Tally};
use crate::display::{counted, inert_cell};
use crate::record::EventKind;

/// Bencher's limits on the length of a name.
const BENCHMARK_BYTES: usize = 1024;
const MEASURE_BYTES: usize = 64;

#[derive(Default, Clone, Serialize)]
struct CsvRow {
    case: String,
    name: String,
    kind: &'static str,
    status: &'static str,
    unit: String,
    split: String,
    place: String,
    place_name: String,
    value: String,
    per_second: Option<f64>,
    runs: Option<usize>,
    mean: String,
    stddev: Option<f64>,
    running: Option<f64>,
    samples: Option<u64>,
    estimate: bool,
    complete: bool,
}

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
    /// One row for each event and metric, in all and in each place or moment.
    pub fn to_csv(&self) -> String {
        let mut writer = csv::Writer::from_writer(Vec::new());
        let mut write = |row: CsvRow| writer.serialize(row).expect("writing to memory cannot fail");
        for scope in self.scopes() {
            let blank = CsvRow {
                case: inert_cell(&scope.name).into(),
                split: "all".into(),
                complete: self.complete,
                ..CsvRow::default()
            };
            scope.events.iter().flat_map(|event| scope.event_rows(event, &blank)).for_each(&mut write);
            scope.metrics.iter().flat_map(|metric| scope.metric_rows(metric, &blank)).for_each(&mut write);
        }
        String::from_utf8(writer.into_inner().expect("writing to memory cannot fail")).expect("the cells are text")
    }

    fn event_rows(&self, event: &EventTotal, blank: &CsvRow) -> Vec<CsvRow> {
        let label = event.label();
        let about = CsvRow {
            name: inert_cell(&label).into(),
            kind: if event.kind == EventKind::Count { "count" } else { "value" },
            status: status_name(event.status),
            unit: inert_cell(event.unit.as_deref().unwrap_or_default()).into(),
            estimate: event.is_multiplexed(),
            ..blank.clone()
        };
        let mut rows = vec![CsvRow {
            value: cell(event.total.or(event.last), |total| total.to_string()),
            per_second: self.rate_of(event),
            runs: Some(event.runs.len()),
            mean: cell(event.mean(), |mean| mean.to_string()),
            stddev: event.stddev,
            running: event.running,
            samples: Some(event.samples),
            ..about.clone()
        }];
        for (by, shares) in event.splits() {
            rows.extend(
                shares.iter().map(|(place, share)| about.part(by.name(), place, self.name_of(by, place), share)),
            );
        }
        let in_moments = self.moments.iter().filter_map(|moment| Some((moment, moment.events.get(&label)?)));
        rows.extend(in_moments.map(|(moment, count)| about.moment(moment, count)));
        rows
    }

    fn metric_rows(&self, metric: &MetricValue, blank: &CsvRow) -> Vec<CsvRow> {
        let about = CsvRow {
            name: inert_cell(&metric.name).into(),
            kind: "metric",
            unit: metric.unit.unwrap_or_default().into(),
            estimate: metric.estimate,
            ..blank.clone()
        };
        let mut rows = vec![CsvRow { value: metric.value.to_string(), ..about.clone() }];
        for (&by, values) in &metric.splits {
            rows.extend(
                values.iter().map(|(place, value)| about.part(by.name(), place, self.name_of(by, place), value)),
            );
        }
        for moment in &self.moments {
            let here = moment.metrics.iter().find(|here| here.name == metric.name);
            rows.extend(here.map(|here| about.moment(moment, here.value)));
        }
        rows
    }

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
        let events = self.events.iter().filter_map(|event| {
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
        let metrics = self.metrics.iter().filter_map(|metric| {
            Some(Point {
                name: metric.name.clone(),
                unit: metric.unit.unwrap_or("ratio").into(),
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

impl CsvRow {
    fn part(&self, split: String, place: &str, name: Option<&str>, value: impl ToString) -> CsvRow {
        // The id -1 is a number, not a formula.
        let place = if place.parse::<i64>().is_ok() { place.into() } else { inert_cell(place).into() };
        CsvRow {
            split,
            place,
            place_name: inert_cell(name.unwrap_or_default()).into(),
            value: value.to_string(),
            ..self.clone()
        }
    }

    fn moment(&self, moment: &super::RankedMoment, value: impl ToString) -> CsvRow {
        self.part("moment".into(), &moment.from_ns.to_string(), Some(&moment.to_ns.to_string()), value)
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
