//! The tables that have a column for each event and metric, and a row for each place, moment or run.

use indexmap::IndexSet;

use super::merge::natural_order;
use super::ranking::{Column, DEFAULT_TOP};
use super::report::IMPOSSIBLE;
use super::{Amount, By, EventTotal, MetricValue, Ranking, Tally, units};
use crate::record::Split;
use crate::report::{Document, Sheet, cell, duration, exact_time, grouped, number};
use crate::resolve::{file_name, outline, short_names};

/// Further columns of a split go into another table, below.
const COLUMNS_PER_SHEET: usize = 6;

impl<'a> Column<'a> {
    fn share(self) -> Option<&'a MetricValue> {
        if let Column::Metric(metric @ MetricValue { share: Some(_), .. }) = self { Some(metric) } else { None }
    }

    pub(super) fn title(self) -> String {
        let unit = match self {
            Column::Event(event) => event.unit.as_deref().filter(|unit| !units::is_scaled(Some(unit))),
            Column::Metric(metric) => metric.unit.as_deref().filter(|unit| *unit != metric.name),
        };
        self.name() + &cell(unit, |unit| format!(" ({unit})"))
    }

    pub(super) fn is_split(self, by: By) -> bool {
        match self {
            Column::Event(event) => event.shares(by).is_some(),
            Column::Metric(metric) => metric.splits.contains_key(&by),
        }
    }

    fn figure(self, by: By, place: &str) -> Option<f64> {
        match self {
            Column::Event(event) => Some(event.shares(by)?.get(place)?.to_f64()),
            Column::Metric(metric) if metric.impossible_in.contains(place) => None,
            Column::Metric(metric) => metric.splits.get(&by)?.get(place).copied(),
        }
    }

    pub(super) fn percent(self, by: By, place: &str) -> Option<f64> {
        let Column::Event(event) = self else { return None };
        Some(100.0 * self.figure(by, place)? / event.total?.to_f64()).filter(|percent| percent.is_finite())
    }

    pub(super) fn cell(self, by: By, place: &str) -> String {
        match self {
            Column::Event(event) => {
                cell(event.shares(by).and_then(|shares| shares.get(place)).copied(), in_unit_of(event))
            }
            Column::Metric(metric) if metric.impossible_in.contains(place) => IMPOSSIBLE.into(),
            Column::Metric(metric) => {
                cell(self.figure(by, place), |value| estimated(value, metric.estimate || by.is_code()))
            }
        }
    }
}

/// The innermost functions of a call path that is given from the outermost: `hash < parse < main < …`.
pub(super) fn last_calls<'a>(path: impl DoubleEndedIterator<Item = &'a str>) -> String {
    short_names(outline(&Vec::from_iter(path.rev()), 0, 4)).join(" < ")
}

fn in_unit_of(event: &EventTotal) -> impl Fn(Amount) -> String {
    |figure| units::readable(figure, units::of(event))
}

fn estimated(value: f64, is_estimate: bool) -> String {
    format!("{}{}", if is_estimate { "~" } else { "" }, number(value))
}

impl Tally {
    pub(super) fn add_splits(&self, document: &mut Document, ranking: &Ranking, sort: Option<Column<'_>>) {
        for by in self.counts().flat_map(EventTotal::splits).map(|(by, _)| by).collect::<IndexSet<By>>() {
            let columns: Vec<Column<'_>> = self.columns().filter(|column| column.is_split(by)).collect();
            let shares = self.counts().filter_map(|event| event.shares(by));
            let mut places: Vec<&String> =
                shares.flat_map(|shares| shares.keys()).collect::<IndexSet<_>>().into_iter().collect();
            if !by.is_code() {
                places.sort_by_cached_key(|place| natural_order(place));
            }
            let is_many = by.is_code() || matches!(by, By::Place(Split::Thread | Split::Process | Split::Command));
            let order = sort.or(columns.first().copied().filter(|_| is_many));
            if let Some(column) = order {
                ranking.rank(&mut places, column, |place| column.figure(by, place));
            }
            let left_out = places.split_off(places.len().min(ranking.limit(order.is_some()))).len();
            // Top-down's level 1 stands beside the first event, and its other levels come before the other figures.
            let has_shares = columns.iter().any(|column| column.share().is_some());
            let section = |position: usize, column: Column<'_>| match column.share() {
                Some(share) => usize::from(share.parent.is_some()),
                None => 2 * usize::from(has_shares && position > 0),
            };
            let mut sections: [Vec<Column<'_>>; 3] = Default::default();
            columns.iter().enumerate().for_each(|(position, &column)| sections[section(position, column)].push(column));
            for columns in sections.iter().flat_map(|section| section.chunks(COLUMNS_PER_SHEET)) {
                document.sheet(self.split_sheet(by, &places, columns));
            }
            document.lines(
                (left_out > 0)
                    .then(|| format!("{} more; {} 0 shows all", grouped(left_out as u64), crate::setting("top"))),
            );
        }
    }

    /// Names of code can be very long, so they follow the figures.
    fn split_sheet(&self, by: By, places: &[&String], columns: &[Column<'_>]) -> Sheet {
        let titles = columns.iter().map(|column| column.title());
        let mut sheet = match by {
            By::Place(_) | By::Run => Sheet::default().text([by.name(), "name".into()]).figures(titles),
            _ => {
                let (first, title) =
                    if by == By::Inclusive { ("with callees", "function".into()) } else { ("share", by.name()) };
                Sheet::default().figures([first]).figures(titles).text(["module".into(), title, "function".into()])
            }
        };
        let labels = match by {
            By::Function | By::Inclusive | By::Caller | By::Callee => {
                short_names(places.iter().map(|place| place.as_str()))
            }
            By::Line => places.iter().map(|place| self.short_line(place)).collect(),
            By::Path => places.iter().map(|place| last_calls(self.name_and_path(place).0.split(';'))).collect(),
            _ => places.iter().map(|&place| place.clone()).collect(),
        };
        for (&place, label) in places.iter().zip(labels) {
            let names = [label, self.name_of(by, place).unwrap_or_default().into()];
            if columns.iter().all(|column| column.figure(by, place).is_none()) {
                continue;
            }
            let cells = columns.iter().map(|column| column.cell(by, place));
            if by.is_code() {
                let share = cell(columns[0].percent(by, place), |share| format!("{share:.2}%"));
                let function = short_names(self.line_functions.get(place).map(String::as_str));
                sheet.row([share].into_iter().chain(cells).chain(names.into_iter().rev()).chain(function));
            } else {
                sheet.row(names.into_iter().chain(cells));
            }
        }
        sheet
    }

    /// A line without its file's folder, or else the function that has no lines.
    fn short_line(&self, label: &str) -> String {
        let (name, _) = self.name_and_path(label);
        if self.line_functions.contains_key(label) { file_name(name).into() } else { short_names([name]).concat() }
    }

    /// Without a period, samples are all that is known of each function or module.
    pub(super) fn add_bare_samples(&self, document: &mut Document, ranking: &Ranking) {
        for event in self.events.iter().filter(|event| event.lacks_period()) {
            let mut sheet = Sheet::default().figures([format!("samples of {}", event.label())]).text(["code"]);
            let mut rows: Vec<_> = event.code_samples.iter().collect();
            rows.sort_by_key(|(_, samples)| std::cmp::Reverse(**samples));
            rows.truncate(ranking.limit(true));
            for ((_, samples), code) in rows.iter().zip(short_names(rows.iter().map(|(code, _)| code.as_str()))) {
                sheet.row([grouped(**samples), code]);
            }
            document.sheet(sheet);
        }
    }

    /// A task's name, a function's module, or what tells a run from the others.
    pub(super) fn name_of(&self, by: By, place: &str) -> Option<&str> {
        match by {
            By::Place(Split::Thread | Split::Process) => self.task_names.get(place).map(String::as_str),
            By::Run => {
                let run = &self.run_info[self.run_named(place)?];
                Some(run.command.as_ref().filter(|_| !self.commands.is_empty()).unwrap_or(&run.input))
            }
            _ if by.is_code() => self.function_modules.get(place).map(String::as_str),
            _ => None,
        }
    }

    pub(super) fn moment_sheet(&self) -> Sheet {
        let titles = self.columns().map(Column::title);
        let mut sheet = Sheet::default().figures(["from", "to"]).figures(titles).text(["zoom in with", ""]);
        for moment in &self.moments {
            let cells = self.columns().map(|column| match column {
                Column::Event(event) => cell(moment.events.get(&event.label()).copied(), in_unit_of(event)),
                Column::Metric(metric) if moment.metric(metric).is_some_and(|here| here.impossible) => {
                    IMPOSSIBLE.into()
                }
                Column::Metric(metric) => cell(moment.figure(column), |value| estimated(value, metric.estimate)),
            });
            let ends = [moment.zoom.clone(), if moment.flawed { "not recorded in full".into() } else { String::new() }];
            sheet.row([moment.from_ns, moment.to_ns].map(exact_time).into_iter().chain(cells).chain(ends));
        }
        sheet
    }

    /// Says which input each run came from, where they came from several.
    pub(super) fn add_runs(&self, document: &mut Document) {
        let is_split_by_run = self.events.iter().any(|event| event.shares(By::Run).is_some());
        if is_split_by_run || self.run_info.iter().all(|run| run.input == self.run_info[0].input) {
            return;
        }
        let events: Vec<_> = self.events.iter().filter(|event| event.total.is_some()).take(COLUMNS_PER_SHEET).collect();
        let titles = events.iter().map(|event| Column::Event(event).title());
        let mut sheet = Sheet::default().text(["run", "input"]).figures(["duration"]).figures(titles);
        for (run, info) in self.run_info.iter().enumerate().take(DEFAULT_TOP) {
            let about = [(run + 1).to_string(), info.input.clone(), cell(info.duration_ns, duration)];
            sheet.row(about.into_iter().chain(events.iter().map(|event| cell(event.in_run(run), in_unit_of(event)))));
        }
        document.sheet(sheet);
        let left_out = self.run_info.len().saturating_sub(DEFAULT_TOP) as u64;
        document.lines((left_out > 0).then(|| format!("{} more; the JSON report lists all", grouped(left_out))));
    }
}
