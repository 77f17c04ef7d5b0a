//! Draws the course of each event and metric over a recording as one line of small bars.

use indexmap::IndexMap;

use super::ranking::Column;
use super::{RankedMoment, Ranking, tally_moments};
use crate::Result;
use crate::metrics::MetricOptions;
use crate::record::{Block, Record, Sink, Wants};
use crate::track::{EventTracker, Moments, TrackOptions};

/// A line has between half as many bars and this many.
const MOST_BARS: u64 = 40;
const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
/// Fewer counts than this, spread evenly over their intervals, would show a shape that was never measured.
const LEAST_COUNTS: u64 = 4;

/// A sink that passes all records on to another, and keeps their course over time.
pub(crate) struct Sparklines<'a> {
    next: &'a mut dyn Sink,
    /// An input that cannot be cut by time is no error here. It only has no lines.
    tracker: Option<EventTracker<Moments>>,
}

impl<'a> Sparklines<'a> {
    pub fn new(options: TrackOptions, next: &'a mut dyn Sink) -> Self {
        Sparklines { next, tracker: Some(EventTracker::new(options, Moments::at_most(MOST_BARS))) }
    }

    /// The line of each event and metric, by its name. Bars rise from 0, and a gap means that there is no figure.
    pub fn finish(self, options: &MetricOptions) -> Option<IndexMap<String, String>> {
        let (tracked, moments) = self.tracker?.finish().ok()?;
        let moments = moments.into_moments();
        let width = moments.first().map(|moment| moment.span.end - moment.span.start)?;
        let (tally, _) = tally_moments("", (tracked, moments), options, &Ranking::default()).ok()?;
        let length = |moment: &RankedMoment| moment.to_ns - moment.from_ns;
        // A sliver at either end has too few counts for a rate.
        let whole: IndexMap<u64, &RankedMoment> = tally
            .moments
            .iter()
            .filter(|moment| length(moment) >= width / 2)
            .map(|moment| (moment.from_ns / width, moment))
            .collect();
        let numbers = *whole.first()?.0..=*whole.last()?.0;
        let has_course = |column: &Column<'_>| match column {
            Column::Event(event) => event.samples >= LEAST_COUNTS,
            Column::Metric(_) => tally.events.iter().any(|event| event.samples >= LEAST_COUNTS),
        };
        let line = |column: Column<'_>| {
            let figure = |number: u64| match (whole.get(&number), column) {
                (Some(moment), _) if moment.flawed => None,
                (Some(moment), Column::Event(_)) => Some(moment.figure(column)? / length(moment) as f64),
                (moment, Column::Metric(_)) => moment?.figure(column),
                (None, Column::Event(_)) => Some(0.0),
            };
            (column.name(), bars(&Vec::from_iter(numbers.clone().map(figure))))
        };
        (tally.run_info.len() == 1).then(|| tally.columns().filter(has_course).map(line).collect())
    }
}

fn bars(figures: &[Option<f64>]) -> String {
    let highest = figures.iter().flatten().copied().fold(f64::MIN_POSITIVE, f64::max);
    let bar = |figure: f64| BARS[(figure / highest * (BARS.len() - 1) as f64).round() as usize];
    figures.iter().map(|figure| figure.map_or(' ', bar)).collect::<String>().trim_end().into()
}

impl Sink for Sparklines<'_> {
    fn record(&mut self, record: Record<'_>) -> Result<()> {
        self.tracker.take_if(|tracker| tracker.record(record).is_err());
        self.next.record(record)
    }

    fn block(&mut self, block: &Block) -> Result<()> {
        self.tracker.take_if(|tracker| tracker.block(block).is_err());
        self.next.block(block)
    }

    fn wants(&self) -> Wants {
        self.next.wants()
    }
}
