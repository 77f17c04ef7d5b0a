//! A tally laid out for people.

use super::amount::amount;
use super::spellings::core_type_sums;
use super::{EventTotal, MetricValue, Ranking, Tally};
use crate::Result;
use crate::display::{counted, duration, grouped};
use crate::document::{Document, Sheet, cell, number};
use crate::record::Status;

/// A headline shows this many characters of the command.
const COMMAND_WIDTH: usize = 60;

impl Tally {
    /// The report for a terminal.
    pub fn to_table(&self, ranking: &Ranking) -> Result<String> {
        Ok(self.document(ranking)?.terminal())
    }

    /// The report as GitHub-flavoured Markdown, cut to the size of a comment.
    pub fn to_markdown(&self, ranking: &Ranking) -> Result<String> {
        Ok(self.document(ranking)?.markdown())
    }

    fn document(&self, ranking: &Ranking) -> Result<Document> {
        let mut document = Document::default();
        document.heading(self.headline());
        document.sheet(self.event_sheet()?);
        document.sheet(self.metric_sheet());
        // The splits of a whole suite would bury its totals.
        let lone_case = match &self.cases[..] {
            [case] if self.events.is_empty() => case,
            _ => self,
        };
        if self.moments.is_empty() {
            lone_case.add_splits(&mut document, ranking)?;
        } else {
            document.sheet(self.moment_sheet());
        }
        lone_case.add_bare_samples(&mut document, ranking);
        self.add_runs(&mut document);
        document.lines(self.remarks());
        Ok(document)
    }

    /// What was measured, in one line.
    pub fn headline(&self) -> String {
        let runs = self.scopes().map(|scope| scope.run_info.len() as u64).sum();
        let parts = [
            (!self.cases.is_empty()).then(|| counted(self.cases.len() as u64, "case")),
            Some(counted(runs, "run") + &cell(self.command.as_ref(), |command| format!(" of {}", abridged(command)))),
            self.duration_ns.map(duration),
            self.cpu_model.as_ref().map(|model| format!("on {model}")),
        ];
        parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
    }

    fn event_sheet(&self) -> Result<Sheet> {
        let mut sheet = Sheet::default().text(["case", "event"]).figures(["total"]).text(["unit"]);
        sheet =
            sheet.figures(["per second", "mean per run", "stddev", "runs", "running", "scaled", "samples", "range"]);
        for scope in self.scopes() {
            for event in &scope.events {
                sheet.row(scope.event_row(event.label(), event));
            }
            for (sum, _) in core_type_sums(&scope.events, scope.run_info.len())?.iter().filter(|(_, types)| *types > 1)
            {
                sheet.row(scope.event_row(format!("{} (all core types)", sum.label()), sum));
            }
        }
        Ok(sheet)
    }

    fn event_row(&self, label: String, event: &EventTotal) -> [String; 12] {
        let total = match (event.total.or(event.last), event.status) {
            (Some(total), _) => amount(total),
            (None, Status::Counted) => "period unknown".into(),
            (None, status) => status_name(status).into(),
        };
        let unit = match (&event.unit, event.per_iteration) {
            (unit, true) => format!("{}/iteration", unit.as_deref().unwrap_or_default()),
            (unit, false) => unit.clone().unwrap_or_default(),
        };
        let (mean, runs) = (event.mean(), self.run_info.len());
        let spread = event.stddev.zip(mean).map(|(stddev, mean)| 100.0 * stddev / mean.to_f64().abs());
        [
            self.name.clone(),
            label,
            total,
            unit,
            cell(self.rate_of(event), number),
            cell(mean.filter(|_| runs > 1 && !event.per_iteration), amount),
            cell(spread.filter(|spread| spread.is_finite()), |spread| format!("±{spread:.2}%")),
            cell(mean.filter(|_| runs > 1), |_| grouped(event.runs.len() as u64)),
            // Rounding down keeps a multiplexed counter from showing 100 %.
            cell(event.running.filter(|_| event.is_multiplexed()), |share| {
                format!("{:.2}%", share.min(0.9999) * 100.0)
            }),
            cell(event.scaled, amount),
            cell((event.sampled || event.last.is_some()).then_some(event.samples), grouped),
            cell(event.min.zip(event.max), |(min, max)| format!("{} to {}", amount(min), amount(max))),
        ]
    }

    fn metric_sheet(&self) -> Sheet {
        let mut sheet = Sheet::default().text(["case", "metric"]).figures(["value"]).text(["", ""]);
        for scope in self.scopes() {
            for MetricValue { name, value, unit, estimate, .. } in &scope.metrics {
                let unit = unit.filter(|unit| unit != name).unwrap_or_default();
                let caveat = if *estimate { "estimate" } else { "" };
                sheet.row([scope.name.clone(), name.clone(), number(*value), unit.into(), caveat.into()]);
            }
        }
        sheet
    }

    /// Whether its only run is a `perf stat -r` report with a deviation.
    pub(super) fn holds_a_report_of_means(&self) -> bool {
        self.run_info.len() == 1 && self.events.iter().any(|event| event.stddev.is_some() && !event.per_iteration)
    }

    /// What was lost or odd.
    fn remarks(&self) -> Vec<String> {
        let mut remarks = Vec::new();
        if !self.complete {
            remarks.push("INCOMPLETE: an input is cut short or damaged, so these totals are lower bounds".into());
        }
        for scope in self.scopes() {
            let (odd, failed) = (scope.diagnostics, scope.run_info.iter().filter(|run| run.has_failed()).count());

            let numbers = [
                (failed as u64, "failed run"),
                (odd.lost_records, "lost record"),
                (odd.backwards, "backwards timestamp"),
                (odd.empty, "empty timestamp"),
                (odd.late, "late timestamp"),
            ];
            let parts: Vec<String> =
                numbers.iter().filter(|(n, _)| *n > 0).map(|(n, noun)| counted(*n, noun)).collect();
            if !parts.is_empty() {
                remarks.push(about_case(&scope.name, &parts.join(", ")));
            }
            for event in scope.events.iter().filter(|event| event.throttled > 0) {
                let (label, times) = (event.label(), counted(event.throttled, "time"));
                remarks.push(about_case(
                    &scope.name,
                    &format!("the kernel throttled {label} {times}, so it lacks samples"),
                ));
            }
            if scope.holds_a_report_of_means() {
                let remark =
                    "stddev is perf's +-: that of the mean of its repeats, which is less than that of single runs";
                remarks.push(about_case(&scope.name, remark));
            }
        }
        remarks
    }
}

/// The beginning of a command, on one line.
fn abridged(command: &str) -> String {
    let line = command.split_whitespace().collect::<Vec<_>>().join(" ");
    line.char_indices().nth(COMMAND_WIDTH).map_or_else(|| line.clone(), |(end, _)| format!("{}...", &line[..end]))
}

/// Opens a remark with the case that it concerns, if any.
pub(super) fn about_case(case: &str, remark: &str) -> String {
    if case.is_empty() { remark.into() } else { format!("{case}: {remark}") }
}

pub(super) fn status_name(status: Status) -> &'static str {
    match status {
        Status::Counted => "counted",
        Status::NotCounted => "not counted",
        Status::NotSupported => "not supported",
    }
}
