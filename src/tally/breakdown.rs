//! The tables that have a column for each event and metric, and a row for each place, moment or run.

use indexmap::IndexSet;

use super::document::{Document, Sheet, amount, cell, number};
use super::merge::natural_order;
use super::{By, EventTotal, MetricValue, Tally};
use crate::display::{duration, exact_time, grouped};
use crate::metrics::EventName;
use crate::record::Split;
use crate::{Error, Result};

/// Rows of threads, functions or ranked moments that are shown unless the user asks for more.
const DEFAULT_TOP: usize = 20;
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
            Error::Usage(match &names[..] {
                [] => "--sort ranks the places or moments of one case, and there are none here".into(),
                names => format!("--sort: {wanted} has no figure here; there are {}", names.join(", ")),
            })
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
    fn columns(&self) -> impl Iterator<Item = Column<'_>> {
        let counts = self.events.iter().filter(|event| event.total.is_some());
        counts.map(Column::Event).chain(self.metrics.iter().map(Column::Metric))
    }

    pub(super) fn add_splits(&self, document: &mut Document, ranking: &Ranking) -> Result<()> {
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
            if columns.iter().all(|column| column.figure(by, place).is_none()) {
                continue;
            }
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
    pub(super) fn add_bare_samples(&self, document: &mut Document, ranking: &Ranking) {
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

    pub(super) fn moment_sheet(&self) -> Sheet {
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
    pub(super) fn add_runs(&self, document: &mut Document) {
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
}
