//! Ranks code by the change in its cost between two tallies.
//!
//! Costs are absolute and per run. Shares would mislead: when one function grows, every other one's share falls.

mod causes;
mod lines;
mod matching;
mod report;
mod side;

pub(crate) use side::{Side, ranked_event};

use indexmap::IndexMap;
use serde::Serialize;

use super::{Amount, By, EventTotal, Tally, units};
use crate::Result;
use crate::buffers::drop_elsewhere;
use crate::metrics::MetricOptions;
use causes::Causes;
use matching::Code;
use side::Column;

/// The chance that sampling alone makes any row of a diff significant.
const FALSE_ALARM_RATE: f64 = 0.01;
/// The same code takes this much more or less time from one run to the next, on a machine that is shared.
const SPEED_NOISE: f64 = 0.15;
/// Counts of these depend on the program alone.
const STEADY_EVENTS: [&str; 3] = ["instructions", "branches", "page-faults"];
/// A change of less than this share of the total is never significant. Even exact counts move with a path's length.
const LEAST_SHARE: f64 = 0.001;

/// What changed between two sides.
#[derive(Debug, Clone, Serialize)]
pub(crate) struct Diff {
    /// The event that the rows are ranked by.
    pub event: String,
    pub unit: Option<String>,
    pub base: Amount,
    pub head: Amount,
    /// Every event and metric that both sides have.
    pub totals: Vec<Total>,
    pub warnings: Vec<String>,
    /// The largest change first.
    pub rows: Vec<Row>,
    #[serde(skip)]
    by: By,
}

/// One event or metric of both sides.
#[derive(Debug, Clone, Serialize)]
pub(crate) struct Total {
    pub name: String,
    pub unit: Option<String>,
    pub is_metric: bool,
    #[serde(flatten)]
    pub figures: Figures,
}

/// A figure per run. A metric has none where it lacks samples.
#[derive(Debug, Clone, Copy, Serialize)]
pub(crate) struct Figures {
    pub base: Option<Amount>,
    pub head: Option<Amount>,
}

/// One piece of code on both sides.
#[derive(Debug, Clone, Serialize)]
pub(crate) struct Row {
    #[serde(flatten)]
    pub code: Code,
    pub base: Amount,
    pub head: Amount,
    /// Whether the change is more than sampling and the machine's own noise could explain.
    pub significant: bool,
    #[serde(flatten)]
    pub causes: Causes,
    /// Its figures in the other events and in the metrics.
    #[serde(skip_serializing_if = "IndexMap::is_empty")]
    pub others: IndexMap<String, Figures>,
}

impl Row {
    pub fn change(&self) -> f64 {
        self.head.minus(self.base)
    }
}

impl Diff {
    /// Compares two sides that are split `by` one kind of code. The rows are ranked by `event`, or else by the first.
    /// `event` may also name a top-down share.
    pub fn of(mut sides: [Side; 2], by: By, event: Option<&str>, options: &MetricOptions) -> Result<Diff> {
        let is_event =
            |name: &&str| side::columns(&sides, by).is_ok_and(|columns| side::ranked(&columns, Some(name)).is_ok());
        let known_event = event.filter(is_event);
        let matches = matching::match_code(&mut sides, by, known_event)?;
        let mut share_cost = None;
        for side in &mut sides {
            side.tally.derive_metrics(options)?;
            share_cost = event.filter(|_| known_event.is_none()).and_then(|name| side.add_cost_of_share(name, by));
        }
        let event = share_cost.as_deref().or(event);
        let columns = side::columns(&sides, by)?;
        let ranked = side::ranked(&columns, event)?;
        let mut totals: Vec<Total> = columns.iter().map(Total::of_event).collect();
        totals.extend(metrics(&sides).map(|[base, head]| Total {
            name: head.name.clone(),
            unit: head.unit.clone(),
            is_metric: true,
            figures: Figures { base: Amount::from_f64(base.value), head: Amount::from_f64(head.value) },
        }));

        let [base, head] = ranked.each_ref().map(Column::total);
        let sampled_rows =
            matches.code.keys().filter(|key| ranked.iter().map(|side| side.samples(key)).sum::<u64>() >= 10);
        let least_change = LEAST_SHARE * base.to_f64();
        let deviations = normal_quantile(FALSE_ALARM_RATE / 2.0 / sampled_rows.count().max(1) as f64);
        let mut rows: Vec<(&String, Row)> = Vec::new();
        for (key, code) in &matches.code {
            let [base, head] = ranked.each_ref().map(|side| side.share(key));
            let events = columns.iter().filter(|column| !std::ptr::eq(*column, ranked)).map(|[base, head]| {
                (head.event.label(), Figures { base: Some(base.share(key)), head: Some(head.share(key)) })
            });
            let metrics = metrics(&sides).map(|pair| {
                let [base, head] = pair.map(|metric| {
                    Amount::from_f64(*metric.splits.get(&by)?.get(key).filter(|_| !metric.impossible_in.contains(key))?)
                });
                (pair[1].name.clone(), Figures { base, head })
            });
            let has_figure = |(_, figures): &(String, Figures)| figures.base.max(figures.head) > Some(Amount::ZERO);
            let others: IndexMap<_, _> = events.chain(metrics).filter(has_figure).collect();
            if base != Amount::ZERO || head != Amount::ZERO || !others.is_empty() {
                let significant = head.minus(base).abs() > noise(ranked, key, deviations).max(least_change);
                rows.push((
                    key,
                    Row { code: code.clone(), base, head, significant, causes: Causes::default(), others },
                ));
            }
        }
        rows.sort_by(|(_, a), (_, b)| b.change().abs().total_cmp(&a.change().abs()).then(b.head.cmp(&a.head)));
        if by == By::Function {
            causes::add(&mut rows, &sides, ranked, &matches);
        }
        let rows: Vec<Row> = rows.into_iter().map(|(_, row)| row).collect();
        let warnings = warnings(&sides, ranked, &rows);
        let event = ranked[1].event;
        let (event, unit) = (event.label(), units::of(event).map(Into::into));
        drop_elsewhere((sides, matches));
        Ok(Diff { event, unit, base, head, totals, warnings, rows, by })
    }
}

impl Total {
    fn of_event([base, head]: &[Column<'_>; 2]) -> Self {
        let figures = Figures { base: Some(base.total()), head: Some(head.total()) };
        Total { name: head.event.label(), unit: units::of(head.event).map(Into::into), is_metric: false, figures }
    }
}

fn metrics(sides: &[Side; 2]) -> impl Iterator<Item = [&super::MetricValue; 2]> {
    let possible = |side: usize| sides[side].tally.metrics.iter().filter(|metric| !metric.impossible);
    possible(1).filter_map(move |head| Some([possible(0).find(|base| base.name == head.name)?, head]))
}

/// The largest change of one row that is to be expected between two runs of the same program.
fn noise(sides: &[Column<'_>; 2], key: &str, deviations: f64) -> f64 {
    let [base, head] = sides.each_ref().map(|side| side.share(key).to_f64());
    // Samples fall in a row as a Poisson process does. If nothing changed, both sides have the mean of their costs.
    let variance: f64 = sides.iter().map(|side| (base + head) / 2.0 * side.cost_of_a_sample(key)).sum();
    let is_steady = |event: &EventTotal| STEADY_EVENTS.contains(&&*event.meaning().0.base);
    let is_exact = variance == 0.0 || is_steady(sides[1].event);
    deviations * variance.sqrt() + if is_exact { 0.0 } else { SPEED_NOISE * base.min(head) }
}

/// How many standard deviations leave this share of a normal distribution above them.
fn normal_quantile(tail: f64) -> f64 {
    use statrs::distribution::{ContinuousCDF, Normal};
    -Normal::standard().inverse_cdf(tail)
}

fn warnings(sides: &[Side; 2], ranked: &[Column<'_>; 2], rows: &[Row]) -> Vec<String> {
    let mut warnings = Vec::new();
    for ((name, side), column) in ["BASE", "HEAD"].into_iter().zip(sides).zip(ranked) {
        let Tally { complete, diagnostics, run_info, .. } = &side.tally;
        if !complete || run_info.iter().any(|run| run.partial) {
            warnings.push(format!("{name} holds only a part of its run, so its costs are too low"));
        } else if diagnostics.lost_records > 0 || column.event.throttled > 0 {
            warnings.push(format!("{name} lost samples or was throttled, so its costs are too low"));
        }
        if run_info.iter().any(|run| run.has_failed()) {
            warnings.push(format!("{name} measured a command that failed"));
        }
    }
    for row in rows.iter().filter(|row| row.significant && row.code.is_nameless()) {
        if row.base.min(row.head) == Amount::ZERO {
            let (side, module) = (if row.head == Amount::ZERO { "BASE" } else { "HEAD" }, &row.code.module);
            warnings.push(format!("only {side} has code without names in {module}, so its functions may not line up"));
        }
    }
    warnings
}
