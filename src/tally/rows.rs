//! A tally as CSV, with one row for each figure.

use serde::Serialize;

use super::report::{IMPOSSIBLE, status_name};
use super::{EventTotal, MetricValue, RankedMoment, Tally};
use crate::record::EventKind;
use crate::report::{cell, inert_cell, place_cell};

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
            for part in &scope.commands {
                let place = inert_cell(part.command.as_deref().unwrap_or_default()).into();
                let blank = CsvRow { split: "command line".into(), place, ..blank.clone() };
                part.events.iter().flat_map(|event| part.event_rows(event, &blank)).for_each(&mut write);
                part.metrics.iter().flat_map(|metric| part.metric_rows(metric, &blank)).for_each(&mut write);
            }
        }
        String::from_utf8(writer.into_inner().expect("writing to memory cannot fail")).expect("the cells are text")
    }

    fn event_rows(&self, event: &EventTotal, blank: &CsvRow) -> Vec<CsvRow> {
        let label = event.label();
        let about = CsvRow {
            name: inert_cell(&label).into(),
            kind: if event.kind == EventKind::Count { "count" } else { "value" },
            status: if event.impossible { IMPOSSIBLE } else { status_name(event.status) },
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
            unit: inert_cell(metric.unit.as_deref().unwrap_or_default()).into(),
            estimate: metric.estimate,
            ..blank.clone()
        };
        let marked =
            |is_impossible: bool| CsvRow { status: if is_impossible { IMPOSSIBLE } else { "" }, ..about.clone() };
        let mut rows = Vec::new();
        rows.extend((!metric.mixed).then(|| CsvRow { value: metric.value.to_string(), ..marked(metric.impossible) }));
        for (&by, values) in &metric.splits {
            rows.extend(values.iter().map(|(place, value)| {
                marked(metric.impossible_in.contains(place)).part(by.name(), place, self.name_of(by, place), value)
            }));
        }
        for moment in &self.moments {
            rows.extend(moment.metric(metric).map(|here| marked(here.impossible).moment(moment, here.value)));
        }
        rows
    }
}

impl CsvRow {
    fn part(&self, split: String, place: &str, name: Option<&str>, value: impl ToString) -> CsvRow {
        CsvRow {
            split,
            place: place_cell(place).into(),
            place_name: inert_cell(name.unwrap_or_default()).into(),
            value: value.to_string(),
            ..self.clone()
        }
    }

    fn moment(&self, moment: &RankedMoment, value: impl ToString) -> CsvRow {
        self.part("moment".into(), &moment.from_ns.to_string(), Some(&moment.to_ns.to_string()), value)
    }
}
