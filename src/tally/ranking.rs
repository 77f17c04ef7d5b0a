//! Chooses the figure that places or moments are ranked by, and ranks them.

use super::{By, EventTotal, MetricValue, Tally};
use crate::metrics::EventName;
use crate::{Error, Result};

/// Rows of threads, functions or ranked moments that are shown unless the user asks for more.
pub(super) const DEFAULT_TOP: usize = 20;

/// Which places or moments to show, and in what order.
#[derive(Debug, Clone, Default)]
pub struct Ranking {
    /// The event or metric that puts the worst first: the highest, unless higher is better.
    pub sort: Option<String>,
    /// Puts the best first instead.
    pub reverse: bool,
    /// How many rows to show; 0 shows all. By default, ranked lists are cut to 20.
    pub top: Option<usize>,
    /// The split that the user asked for. A suite shows the splits of its cases only on request.
    pub by: Option<By>,
    /// Shows a split by line as source code, which is looked for in this folder. An empty one means the recorded paths.
    pub source_dir: Option<std::path::PathBuf>,
}

/// An event or metric of a tally.
#[derive(Clone, Copy)]
pub(super) enum Column<'a> {
    Event(&'a EventTotal),
    Metric(&'a MetricValue),
}

impl Ranking {
    /// Fails if the tally, whose metrics have been derived, lacks the split or the rows that were asked for.
    pub fn check(&self, tally: &Tally) -> Result<()> {
        let events = || tally.scopes().flat_map(Tally::counts);
        if let Some(by) = self.by
            && events().any(|event| event.total.is_some_and(|total| total.to_f64() != 0.0))
            && !events().any(|event| event.shares(by).is_some() || !event.code_samples.is_empty())
        {
            return Err(Error::Usage(format!("the input has no counts by {}", by.name())));
        }
        let ranks = |scope: &Tally| {
            let Some(column) = self.column(scope)?.filter(|_| scope.moments.is_empty()) else { return Ok(()) };
            let Some((by, _)) = scope.counts().flat_map(EventTotal::splits).next() else {
                return Err(Error::Usage(format!(
                    "{} has no rows to rank; add {} or {}",
                    crate::setting("sort"),
                    crate::setting("by"),
                    crate::setting("bucket")
                )));
            };
            let cause = format!("no {} has enough samples for a value of {}", by.name(), column.name());
            column
                .is_split(by)
                .then_some(())
                .ok_or(Error::Usage(format!("{}: {cause}; sample more often", crate::setting("sort"))))
        };
        let mut outcomes: Vec<Result<()>> = tally.scopes().map(ranks).collect();
        if outcomes.iter().any(Result::is_ok) { Ok(()) } else { outcomes.pop().unwrap_or(Ok(())) }
    }

    /// The event or metric that `sort` names.
    pub(super) fn column<'a>(&self, tally: &'a Tally) -> Result<Option<Column<'a>>> {
        let Some(wanted) = &self.sort else { return Ok(None) };
        let base = EventName::parse(wanted).base;
        let is_near = |column: &Column<'_>| match column {
            Column::Event(event) => event.meaning().0.base == base,
            Column::Metric(metric) => metric.is_called(wanted),
        };
        let exact = tally.columns().find(|column| column.name().eq_ignore_ascii_case(wanted));
        exact.or_else(|| tally.columns().find(is_near)).map(Some).ok_or_else(|| {
            let names: Vec<String> = tally.columns().map(Column::name).collect();
            Error::Usage(match &names[..] {
                [] => format!("{} has no figures to rank", crate::setting("sort")),
                names => {
                    format!("{}: {wanted} has no figure here; there are {}", crate::setting("sort"), names.join(", "))
                }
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

impl MetricValue {
    /// Whether this is its name, with or without what tells it from its siblings, or perf's name for it.
    pub(super) fn is_called(&self, name: &str) -> bool {
        let mut names = self.perf_name.as_deref().into_iter().chain([&self.name, metric_stem(&self.name)]);
        names.any(|own| own.eq_ignore_ascii_case(name))
    }
}

impl Column<'_> {
    pub(super) fn name(self) -> String {
        match self {
            Column::Event(event) => event.label(),
            Column::Metric(metric) => metric.name.clone(),
        }
    }
}

impl Tally {
    pub(super) fn columns(&self) -> impl Iterator<Item = Column<'_>> {
        let counts = self.events.iter().filter(|event| event.total.is_some());
        counts.map(Column::Event).chain(self.metrics.iter().map(Column::Metric))
    }
}
