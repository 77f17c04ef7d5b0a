//! A tally laid out for people.

use super::spellings::core_type_sums;
use super::{Amount, EventTotal, MetricValue, Ranking, Tally, units};
use crate::Result;
use crate::record::Status;
use crate::report::{Document, Sheet, cell, counted, duration, grouped, number};

/// A headline shows this many characters of the command.
const COMMAND_WIDTH: usize = 60;
/// Marks a figure that no machine could produce.
pub(super) const IMPOSSIBLE: &str = "impossible";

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
        for (case, part) in self.scopes().flat_map(|scope| scope.commands.iter().map(move |part| (&scope.name, part))) {
            document.heading(about_case(case, &part.headline()));
            document.sheet(part.event_sheet()?);
            document.sheet(part.metric_sheet());
            part.add_top_down(&mut document);
        }
        document.heading(self.headline());
        document.sheet(self.event_sheet()?);
        document.sheet(self.metric_sheet());
        self.scopes().for_each(|scope| scope.add_top_down(&mut document));
        // The splits of a whole suite would bury its totals, so they are shown only on request.
        let is_suite = self.scopes().filter(|scope| scope.has_figures()).count() > 1;
        let shows_cases = !is_suite || ranking.by.is_some() || ranking.sort.is_some();
        for scope in self.scopes().filter(|scope| scope.has_figures() && (scope.name.is_empty() || shows_cases)) {
            if is_suite && !scope.name.is_empty() {
                document.heading(&scope.name);
            }
            if let Some((by, folder)) = ranking.by.zip(ranking.source_dir.as_ref()) {
                scope.add_source(&mut document, by, folder);
            } else if scope.moments.is_empty() {
                // Other cases may have the figure to sort by.
                let sort = ranking.column(scope).or_else(|error| if is_suite { Ok(None) } else { Err(error) })?;
                scope.add_splits(&mut document, ranking, sort);
            } else {
                document.sheet(scope.moment_sheet());
            }
            scope.add_bare_samples(&mut document, ranking);
        }
        self.add_runs(&mut document);
        document.lines(self.remarks());
        Ok(document)
    }

    /// What was measured, in one line.
    pub fn headline(&self) -> String {
        let runs = self.scopes().map(|scope| scope.run_info.len() as u64).sum();
        let subject = match (&self.command, self.commands.len()) {
            (Some(command), _) => format!(" of {}", abridged(command)),
            (None, 0) => String::new(),
            (None, commands) => format!(" of {commands} different commands"),
        };
        let parts = [
            (!self.cases.is_empty()).then(|| counted(self.cases.len() as u64, "case")),
            Some(counted(runs, "run") + &subject),
            self.duration_ns.map(duration),
            self.cpu_model.as_ref().map(|model| format!("on {model}")),
        ];
        parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
    }

    fn event_sheet(&self) -> Result<Sheet> {
        let mut sheet = Sheet::default().text(["case", "event"]).figures(["total"]).text(["unit"]);
        sheet =
            sheet.figures(["per second", "mean per run", "stddev", "runs", "running", "scaled", "samples", "range"]);
        sheet = sheet.figures(["perf stat prints"]).text(["", "over time"]);
        for scope in self.scopes() {
            let runs = scope.run_info.len();
            let mut sums = core_type_sums(&scope.events, runs)?;
            sums.retain(|(_, parts)| parts.len() > 1);
            for (position, event) in scope.events.iter().enumerate() {
                let sum = sums.iter().find(|(_, parts)| parts.contains(&position));
                let part = sum.map(|sum| scope.part_of(position, sum)).transpose()?;
                let shown = part.as_ref().unwrap_or(event);
                sheet.row(scope.event_row(event.label(), shown, event.total.filter(|_| event.total != shown.total)));
            }
            for (sum, _) in &sums {
                sheet.row(scope.event_row(format!("{} (all core types)", sum.label()), sum, None));
            }
        }
        Ok(sheet)
    }

    /// `printed` is the recorder's own figure, where that was scaled in a way that does not add up.
    fn event_row(&self, label: String, event: &EventTotal, printed: Option<Amount>) -> [String; 15] {
        let amount = |figure: Amount| units::readable(figure, units::of(event));
        let is_scaled = units::is_scaled(units::of(event));
        let rate = |rate: f64| Amount::from_f64(rate).filter(|_| is_scaled).map_or_else(|| number(rate), amount);
        let course = self.sparklines.get(&label).cloned().unwrap_or_default();
        let total = match (event.total.or(event.last), event.status) {
            // Peaks do not add up.
            (Some(_), _) if event.name == "max-rss" && event.runs.len() > 1 => String::new(),
            (Some(total), _) => amount(total),
            (None, Status::Counted) => "period unknown".into(),
            (None, status) => status_name(status).into(),
        };
        let unit = match (event.unit.clone().filter(|_| !is_scaled), event.per_iteration) {
            (unit, true) => format!("{}/iteration", unit.as_deref().unwrap_or_default()),
            (unit, false) => unit.unwrap_or_default(),
        };
        // A mean over different commands would describe none of them.
        let (mean, runs) = (event.mean().filter(|_| self.commands.is_empty()), self.run_info.len());
        let has_rate = !matches!(event.name.as_str(), "duration_time" | "max-rss");
        let spread = event.stddev.zip(mean).map(|(stddev, mean)| 100.0 * stddev / mean.to_f64().abs());
        [
            self.name.clone(),
            label,
            total,
            unit,
            cell(self.rate_of(event).filter(|_| has_rate), rate),
            cell(mean.filter(|_| runs > 1 && !event.is_mean()), amount),
            cell(spread.filter(|spread| spread.is_finite()), |spread| format!("±{spread:.2}%")),
            cell(mean.filter(|_| runs > 1), |_| grouped(event.runs.len() as u64)),
            // Rounding down keeps a multiplexed counter from showing 100 %.
            cell(event.running.filter(|_| event.is_multiplexed()), |share| {
                format!("{:.2}%", share.min(0.9999) * 100.0)
            }),
            cell(event.scaled, amount),
            cell((event.sampled || event.last.is_some()).then_some(event.samples), grouped),
            cell(event.min.zip(event.max), |(min, max)| format!("{} to {}", amount(min), amount(max))),
            cell(printed, amount),
            if event.impossible { IMPOSSIBLE.into() } else { String::new() },
            course,
        ]
    }

    fn metric_sheet(&self) -> Sheet {
        let mut sheet = Sheet::default().text(["case", "metric"]).figures(["value"]).text(["", "", "over time"]);
        for scope in self.scopes() {
            for metric in scope.metrics.iter().filter(|metric| !metric.mixed && metric.share.is_none()) {
                let unit = metric.unit.clone().filter(|unit| *unit != metric.name).unwrap_or_default();
                sheet.row([
                    scope.name.clone(),
                    metric.name.clone(),
                    number(metric.value),
                    unit,
                    metric.caveat().into(),
                    scope.sparklines.get(&metric.name).cloned().unwrap_or_default(),
                ]);
            }
        }
        sheet
    }

    /// Whether its only run is a `perf stat -r` report with a deviation.
    pub(super) fn holds_a_report_of_means(&self) -> bool {
        self.run_info.len() == 1 && self.events.iter().any(|event| event.stddev.is_some() && !event.is_mean())
    }

    /// What was lost or odd.
    fn remarks(&self) -> Vec<String> {
        let mut remarks = Vec::new();
        if !self.complete {
            remarks.push("INCOMPLETE: an input is cut short or damaged, so these totals are lower bounds".into());
        }
        let has_impossible_metric =
            |scope: &Tally| scope.metrics.iter().any(|metric| metric.impossible || !metric.impossible_in.is_empty());
        let mut parts = self.scopes().flat_map(|scope| scope.commands.iter().chain([scope]));
        if parts.any(|part| has_impossible_metric(part) || part.events.iter().any(|event| event.impossible)) {
            remarks.push(format!(
                "{IMPOSSIBLE}: no machine could produce such a figure; a count is wrong, or the events were counted at different times"
            ));
        }
        for scope in self.scopes() {
            let (odd, failed) = (scope.diagnostics, scope.run_info.iter().filter(|run| run.has_failed()).count());

            let numbers = [
                (failed as u64, "failed run"),
                (scope.run_info.iter().filter(|run| run.partial).count() as u64, "partly recorded run"),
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
                let remark = "stddev is the standard error that `perf stat -r` prints. Single runs vary more.";
                remarks.push(about_case(&scope.name, remark));
            }
        }
        remarks
    }
}

impl MetricValue {
    /// What a table says beside its value.
    pub(super) fn caveat(&self) -> &'static str {
        match (self.impossible, self.printed, self.estimate) {
            (true, ..) => IMPOSSIBLE,
            (_, true, true) => "estimate, from perf's figures",
            (_, true, false) => "perf's figure",
            (_, false, true) => "estimate",
            (_, false, false) => "",
        }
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
