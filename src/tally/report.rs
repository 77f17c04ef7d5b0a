//! A tally laid out for people.

use indexmap::IndexSet;

use super::document::{Document, Sheet, amount, cell, number};
use super::merge::natural_order;
use super::spellings::core_type_sums;
use super::{By, EventTotal, MetricValue, Tally};
use crate::display::{counted, duration, exact_time, grouped};
use crate::metrics::EventName;
use crate::record::{Split, Status};
use crate::{Error, Result};

/// Rows of threads, functions or ranked moments that are shown unless the user asks for more.
pub(super) const DEFAULT_TOP: usize = 20;
/// Further columns of a split go into another table, below.
const COLUMNS_PER_SHEET: usize = 6;

/// Which places or moments to show, and in what order.
#[derive(Debug, Clone, Default)]
pub struct Ranking {
    /// The event or metric that puts the worst first: the highest, unless higher is better.
    pub sort: Option<String>,
    /// Puts the best first instead.
    pub reverse: bool,
    /// How many rows to show; 0 shows all. By default, ranked lists are cut to 20.
    pub top: Option<usize>,
}

/// An event or metric of a tally.
#[derive(Clone, Copy)]
pub(super) enum Column<'a> {
    Event(&'a EventTotal),
    Metric(&'a MetricValue),
}

impl Ranking {
    /// The event or metric that `sort` names.
    pub(super) fn column<'a>(&self, tally: &'a Tally) -> Result<Option<Column<'a>>> {
        let Some(wanted) = &self.sort else { return Ok(None) };
        let base = EventName::parse(wanted).base;
        let is_near = |column: &Column<'_>| match column {
            Column::Event(event) => event.meaning().0.base == base,
            Column::Metric(metric) => metric_stem(&metric.name).eq_ignore_ascii_case(wanted),
        };
        let exact = tally.columns().find(|column| column.name().eq_ignore_ascii_case(wanted));
        exact.or_else(|| tally.columns().find(is_near)).map(Some).ok_or_else(|| {
            let names: Vec<String> = tally.columns().map(Column::name).collect();
            Error::Usage(format!("--sort: {wanted} has no figure here; there are {}", names.join(", ")))
        })
    }

    /// Puts the worst rows first, and those without a figure last.
    pub(super) fn rank<T>(&self, rows: &mut Vec<T>, column: Column<'_>, figure: impl Fn(&T) -> Option<f64>) {
        let lowest_first = matches!(column, Column::Metric(metric) if metric.higher_is_better == Some(true));
        let sign = if lowest_first == self.reverse { -1.0 } else { 1.0 };
        let mut keyed: Vec<_> =
            rows.drain(..).map(|row| (figure(&row).map_or(f64::INFINITY, |x| sign * x), row)).collect();
        keyed.sort_by(|a, b| a.0.total_cmp(&b.0));
        rows.extend(keyed.into_iter().map(|(_, row)| row));
    }

    pub(super) fn limit(&self, is_ranked: bool) -> usize {
        self.top.or(is_ranked.then_some(DEFAULT_TOP)).filter(|&top| top > 0).unwrap_or(usize::MAX)
    }
}

/// `IPC` in `IPC:u (cpu_atom)`.
pub(super) fn metric_stem(name: &str) -> &str {
    name.split([':', '(']).next().unwrap_or(name).trim_end()
}

impl Column<'_> {
    pub(super) fn name(self) -> String {
        match self {
            Column::Event(event) => event.label(),
            Column::Metric(metric) => metric.name.clone(),
        }
    }

    fn title(self) -> String {
        let unit = match self {
            Column::Event(event) => event.unit.as_deref(),
            Column::Metric(metric) => metric.unit.filter(|unit| *unit != metric.name),
        };
        self.name() + &cell(unit, |unit| format!(" ({unit})"))
    }

    fn is_split(self, by: By) -> bool {
        match self {
            Column::Event(event) => event.shares(by).is_some(),
            Column::Metric(metric) => metric.splits.contains_key(&by),
        }
    }

    fn figure(self, by: By, place: &str) -> Option<f64> {
        match self {
            Column::Event(event) => Some(event.shares(by)?.get(place)?.to_f64()),
            Column::Metric(metric) => metric.splits.get(&by)?.get(place).copied(),
        }
    }

    fn percent(self, by: By, place: &str) -> Option<f64> {
        let Column::Event(event) = self else { return None };
        Some(100.0 * self.figure(by, place)? / event.total?.to_f64()).filter(|percent| percent.is_finite())
    }

    fn cell(self, by: By, place: &str) -> String {
        match self {
            Column::Event(event) => cell(event.shares(by).and_then(|shares| shares.get(place)).copied(), amount),
            Column::Metric(metric) => {
                cell(self.figure(by, place), |value| estimated(value, metric.estimate || by.is_code()))
            }
        }
    }
}

fn estimated(value: f64, is_estimate: bool) -> String {
    format!("{}{}", if is_estimate { "~" } else { "" }, number(value))
}

impl Tally {
    /// The report for a terminal.
    pub fn to_table(&self, ranking: &Ranking) -> Result<String> {
        Ok(self.document(ranking)?.terminal())
    }

    /// The report as GitHub-flavoured Markdown, cut to the size of a comment.
    pub fn to_markdown(&self, ranking: &Ranking) -> Result<String> {
        Ok(self.document(ranking)?.markdown())
    }

    fn columns(&self) -> impl Iterator<Item = Column<'_>> {
        let counts = self.events.iter().filter(|event| event.total.is_some());
        counts.map(Column::Event).chain(self.metrics.iter().map(Column::Metric))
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

    fn headline(&self) -> String {
        let runs = self.scopes().map(|scope| scope.run_info.len() as u64).sum();
        let parts = [
            (!self.cases.is_empty()).then(|| counted(self.cases.len() as u64, "case")),
            Some(counted(runs, "run") + &cell(self.command.as_ref(), |command| format!(" of {command}"))),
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

    fn add_splits(&self, document: &mut Document, ranking: &Ranking) -> Result<()> {
        let sort = ranking.column(self)?;
        for by in self.events.iter().flat_map(EventTotal::splits).map(|(by, _)| by).collect::<IndexSet<By>>() {
            let columns: Vec<Column<'_>> = self.columns().filter(|column| column.is_split(by)).collect();
            let shares = self.events.iter().filter_map(|event| event.shares(by));
            let mut places: Vec<&String> =
                shares.flat_map(|shares| shares.keys()).collect::<IndexSet<_>>().into_iter().collect();
            if !by.is_code() {
                places.sort_by_cached_key(|place| natural_order(place));
            }
            let is_many = by.is_code() || matches!(by, By::Place(Split::Thread | Split::Process));
            let order = sort.or(is_many.then(|| columns[0]));
            if let Some(column) = order {
                ranking.rank(&mut places, column, |place| column.figure(by, place));
            }
            let left_out = places.split_off(places.len().min(ranking.limit(order.is_some()))).len();
            for columns in columns.chunks(COLUMNS_PER_SHEET) {
                document.sheet(self.split_sheet(by, &places, columns));
            }
            document.lines((left_out > 0).then(|| format!("{} more; --top 0 shows all", grouped(left_out as u64))));
        }
        Ok(())
    }

    /// Names of code can be very long, so they follow the figures.
    fn split_sheet(&self, by: By, places: &[&String], columns: &[Column<'_>]) -> Sheet {
        let titles = columns.iter().map(|column| column.title());
        let mut sheet = match by {
            By::Place(_) => Sheet::default().text([by.name(), "name".into()]).figures(titles),
            _ => Sheet::default().figures(["share"]).figures(titles).text(["module".into(), by.name()]),
        };
        for &place in places {
            let names = [place.clone(), self.name_of(by, place).unwrap_or_default().into()];
            let cells = columns.iter().map(|column| column.cell(by, place));
            if by.is_code() {
                let share = cell(columns[0].percent(by, place), |share| format!("{share:.2}%"));
                sheet.row([share].into_iter().chain(cells).chain(names.into_iter().rev()));
            } else {
                sheet.row(names.into_iter().chain(cells));
            }
        }
        sheet
    }

    /// Without a period, samples are all that is known of each function or module.
    fn add_bare_samples(&self, document: &mut Document, ranking: &Ranking) {
        for event in self.events.iter().filter(|event| event.lacks_period()) {
            let mut sheet = Sheet::default().figures([format!("samples of {}", event.label())]).text(["code"]);
            let mut rows: Vec<_> = event.code_samples.iter().collect();
            rows.sort_by_key(|(_, samples)| std::cmp::Reverse(**samples));
            for (code, samples) in rows.into_iter().take(ranking.limit(true)) {
                sheet.row([grouped(*samples), code.clone()]);
            }
            document.sheet(sheet);
        }
    }

    /// A task's name, or a function's module.
    pub(super) fn name_of(&self, by: By, place: &str) -> Option<&str> {
        match by {
            By::Place(Split::Thread | Split::Process) => self.task_names.get(place).map(String::as_str),
            By::Function => self.function_modules.get(place).map(String::as_str),
            _ => None,
        }
    }

    fn moment_sheet(&self) -> Sheet {
        let titles = self.columns().map(Column::title);
        let mut sheet = Sheet::default().figures(["from", "to"]).figures(titles).text(["zoom in with", ""]);
        for moment in &self.moments {
            let cells = self.columns().map(|column| match column {
                Column::Event(event) => cell(moment.events.get(&event.label()).copied(), amount),
                Column::Metric(metric) => cell(moment.figure(column), |value| estimated(value, metric.estimate)),
            });
            let ends = [moment.zoom.clone(), if moment.flawed { "not recorded in full".into() } else { String::new() }];
            sheet.row([moment.from_ns, moment.to_ns].map(exact_time).into_iter().chain(cells).chain(ends));
        }
        sheet
    }

    /// Says which input each run came from, where they came from several.
    fn add_runs(&self, document: &mut Document) {
        if self.run_info.iter().all(|run| run.input == self.run_info[0].input) {
            return;
        }
        let events: Vec<_> = self.events.iter().filter(|event| event.total.is_some()).take(COLUMNS_PER_SHEET).collect();
        let titles = events.iter().map(|event| Column::Event(event).title());
        let mut sheet = Sheet::default().text(["run", "input"]).figures(["duration"]).figures(titles);
        for (run, info) in self.run_info.iter().enumerate().take(DEFAULT_TOP) {
            let about = [(run + 1).to_string(), info.input.clone(), cell(info.duration_ns, duration)];
            sheet.row(about.into_iter().chain(events.iter().map(|event| cell(event.in_run(run), amount))));
        }
        document.sheet(sheet);
        let left_out = self.run_info.len().saturating_sub(DEFAULT_TOP) as u64;
        document.lines((left_out > 0).then(|| format!("{} more; --format json lists all", grouped(left_out))));
    }

    /// What was lost or odd.
    fn remarks(&self) -> Vec<String> {
        let mut remarks = Vec::new();
        if !self.complete {
            remarks.push("INCOMPLETE: an input is cut short or damaged, so these totals are lower bounds".into());
        }
        for scope in self.scopes() {
            let (odd, failed) = (scope.diagnostics, scope.run_info.iter().filter(|run| run.has_failed()).count());
            let throttled = scope.events.iter().map(|event| event.throttled).fold(0, u64::saturating_add);
            let numbers = [
                (failed as u64, "failed run"),
                (odd.lost_records, "lost record"),
                (throttled, "throttling"),
                (odd.backwards, "backwards timestamp"),
                (odd.empty, "empty timestamp"),
                (odd.late, "late timestamp"),
            ];
            let parts: Vec<String> =
                numbers.iter().filter(|(n, _)| *n > 0).map(|(n, noun)| counted(*n, noun)).collect();
            if !parts.is_empty() {
                remarks.push(about_case(&scope.name, &parts.join(", ")));
            }
        }
        remarks
    }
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
