//! Cuts a run into buckets of time, and finds the worst of them.

use std::ops::Range;

use indexmap::IndexMap;

use super::derived::Derived;
use super::ranking::Column;
use super::{Amount, Merger, MetricValue, RankedMoment, Ranking, Tally};
use crate::metrics::MetricOptions;
use crate::record::{Nanos, Note, NoteKind};
use crate::report::{counted, exact_time};
use crate::track::{Moment, Tracked};
use crate::{Error, Result};

impl RankedMoment {
    pub(super) fn figure(&self, column: Column<'_>) -> Option<f64> {
        match column {
            Column::Event(event) => Some(self.events.get(&event.label())?.to_f64()),
            Column::Metric(wanted) => {
                self.metric(wanted).filter(|metric| !metric.impossible).map(|metric| metric.value)
            }
        }
    }

    pub(super) fn metric(&self, wanted: &MetricValue) -> Option<&MetricValue> {
        self.metrics.iter().find(|metric| metric.name == wanted.name)
    }
}

/// The tally of the recording called `input`, with its metrics and with the moments that `ranking` picks.
pub fn tally_moments(
    input: &str,
    (mut tracked, mut moments): (Tracked, Vec<Moment>),
    options: &MetricOptions,
    ranking: &Ranking,
) -> Result<(Tally, Vec<Note>)> {
    let (Some(begin), Some(span), false) = (tracked.begin, tracked.span.clone(), moments.is_empty()) else {
        return Err(Error::Usage(format!("it has no counts over time, so {} cannot apply", crate::setting("bucket"))));
    };
    let mut merger = Merger::default();
    merger.add(Tally::of_tracked(input, &mut tracked)?)?;
    let mut tally = merger.finish()?;
    let mut notes = tracked.notes.clone();
    tally.derive_metrics(options)?;
    // The tally has moved the printed figures behind the events.
    let is_printed: Vec<bool> = tracked.events.iter().map(|tracked| tracked.event.printed.is_some()).collect();
    tracked.events.sort_by_key(|tracked| tracked.event.printed.is_some());
    for moment in moments.iter_mut().filter(|_| is_printed.contains(&true)) {
        let (printed, events): (Vec<_>, Vec<_>) =
            moment.counts.drain(..).zip(&is_printed).partition(|(_, is_printed)| **is_printed);
        moment.counts = events.into_iter().chain(printed).map(|(count, _)| count).collect();
    }
    let (mut metrics, sort) = (tally.derived(options)?.0, ranking.column(&tally)?);
    if let Some(Column::Metric(sort)) = sort
        && let Some(metric) = metrics.iter().find(|derived| derived.metric.name == sort.name)
    {
        moments = widened(moments, metric, &mut notes);
    }
    metrics.retain(Derived::fits_clock);
    let recorded = span.start.saturating_sub(begin)..span.end.saturating_sub(begin);
    let describe = |moment: &Moment| describe(moment, &recorded, &tracked, &tally, &metrics);
    let figure = |moment: &Moment, column| describe(moment).figure(column);
    if let Some(column) = sort {
        moments.retain(|moment| figure(moment, column).is_some());
        if moments.is_empty() {
            return Err(Error::Usage(format!("no stretch of it has enough unbroken samples for {}", column.name())));
        }
        ranking.rank(&mut moments, column, |moment| figure(moment, column));
    }
    tally.moments = moments.iter().take(ranking.limit(sort.is_some())).map(describe).collect();
    Ok((tally, notes))
}

fn samples<'a>(moment: &'a Moment, derived: &'a Derived<'_>) -> impl Iterator<Item = f64> {
    derived.metric.inputs.iter().map(|&input| moment.counts[input].samples)
}

/// Joins each bucket that has too few samples for `metric` with those that follow it.
fn widened(moments: Vec<Moment>, metric: &Derived<'_>, notes: &mut Vec<Note>) -> Vec<Moment> {
    let (buckets, flawed) = (moments.len(), moments.iter().filter(|moment| moment.flawed).count());
    let mut joined: Vec<Moment> = Vec::new();
    for moment in moments {
        match joined.last_mut() {
            Some(last) if !(last.flawed || moment.flawed || metric.has_enough(samples(last, metric))) => {
                last.span.end = moment.span.end;
                last.add(&moment);
            }
            _ => joined.push(moment),
        }
    }
    let name = &metric.metric.name;
    if joined.len() < buckets {
        notes.push(
            NoteKind::Estimated
                .info(format!("buckets with too few samples for {name} were widened until they had enough")),
        );
    }
    if flawed > 0 {
        let left_out = counted(flawed as u64, "bucket");
        notes
            .push(NoteKind::LeftOut.info(format!("{name} is not ranked in {left_out} that were not recorded in full")));
    }
    joined
}

fn describe(
    moment: &Moment,
    recorded: &Range<Nanos>,
    tracked: &Tracked,
    tally: &Tally,
    metrics: &[Derived<'_>],
) -> RankedMoment {
    let from_ns = moment.span.start.max(recorded.start);
    // A window needs a length, even if only the recording's last instant is in it.
    let to_ns = moment.span.end.min(recorded.end).max(from_ns.saturating_add(1));
    let mut events = IndexMap::new();
    for ((total, tracked), count) in tally.events.iter().zip(&tracked.events).zip(&moment.counts) {
        if total.total.is_some() {
            events.entry(total.label()).or_insert(Amount::with_decimals(count.count, tracked.event.decimals));
        }
    }
    let value = |derived: &Derived<'_>| {
        let figures = derived.metric.inputs.iter().zip(&derived.inputs).map(|(&input, total)| {
            let count = &moment.counts[input];
            let idle = if derived.metric.uses_cpu_time { count.idle } else { 0.0 };
            total.total.map(|_| tracked.events[input].event.in_units(count.amount - idle))
        });
        let value = derived.value(figures, Some((to_ns - from_ns) as f64))?;
        (!moment.flawed && derived.has_enough(samples(moment, derived))).then(|| derived.labelled(value))
    };
    RankedMoment {
        from_ns,
        to_ns,
        zoom: format!(
            "{} {} {} {}",
            crate::setting("from"),
            exact_time(from_ns),
            crate::setting("to"),
            exact_time(to_ns)
        ),
        events,
        metrics: metrics.iter().filter_map(value).collect(),
        flawed: moment.flawed,
    }
}
