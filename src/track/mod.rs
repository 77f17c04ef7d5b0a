//! Judges timestamps, and turns counts into intervals.
//!
//! A *series* is one event on one CPU or thread, or several events that are read together. The tracker keeps a few
//! words for each series, so its memory does not grow with the recording's length.
//! For every event, its intervals' counts plus `undrawn` equal `total`.

mod account;
mod judge;
mod lanes;
mod ledger;
mod limit;
mod moments;
mod pauses;
mod places;
mod readings;
mod result;
mod series;
pub(crate) mod share;
#[cfg(test)]
mod tests;
mod tracker;

pub(crate) use lanes::LaneId;
#[doc(hidden)]
pub use lanes::Lanes;
pub(crate) use limit::is_clock;
pub(crate) use moments::Moment;
#[doc(hidden)]
pub use moments::Moments;
pub use result::Tracked;
pub(crate) use result::{Diagnostics, Lane, Readings, TrackedEvent};
pub(crate) use tracker::Tracker;

use std::ops::Range;

use crate::Result;
use crate::record::{Block, Event, EventId, Nanos, Record, Sink, Split, Timing, Wants};
use crate::select::Selection;

/// Viewers hold times as signed numbers.
pub(crate) const LAST_TIME: Nanos = i64::MAX as Nanos;

/// How to divide a recording's counts.
#[derive(Debug, Clone, Default)]
pub struct TrackOptions {
    /// The split. By default it is the CPU where records carry one, else the thread.
    pub by: Option<Split>,
    /// Evens the intervals out to this width. `Some(0)` keeps one interval per sample.
    pub bucket: Option<Nanos>,
    /// When counting began, on the recording's clock, for formats that do not say.
    pub measured_from: Option<Nanos>,
    /// When counting ended. Later counts are excluded.
    pub measured_to: Option<Nanos>,
    /// The part of the recording to keep.
    pub selection: Selection,
}

/// Occurrences of one event in one lane over a stretch of time.
#[derive(Debug, Clone, Copy, PartialEq)]
#[doc(hidden)]
pub struct Interval {
    /// The event.
    pub event: EventId,
    /// The place.
    pub lane: LaneId,
    /// Where it starts.
    pub start: Nanos,
    /// Where it ends, which is always later.
    pub end: Nanos,
    /// Its whole share of the count. These add up exactly.
    pub count: u64,
    /// The same share with its fraction, which gives the rate.
    pub amount: f64,
    /// The part of `count` that was sampled in the idle task.
    pub idle: u64,
    /// Its share of the samples behind the count.
    pub samples: f64,
    /// How long the counter was wanted and how long it ran, if the recording says.
    pub timing: Option<Timing>,
}

/// A count with no interval to stand in.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[doc(hidden)]
pub struct Undrawn {
    /// The event.
    pub event: EventId,
    /// The place.
    pub lane: LaneId,
    /// When it was recorded.
    pub time: Option<Nanos>,
    /// The count.
    pub count: u64,
    /// The part of `count` that was sampled in the idle task.
    pub idle: u64,
    /// Whether it is its series' whole total, read once with no known start.
    pub is_total: bool,
}

/// A stretch whose counts are missing or incomplete.
#[derive(Debug, Clone, PartialEq, Eq)]
#[doc(hidden)]
pub struct Flaw {
    /// What happened.
    pub kind: FlawKind,
    /// The event, unless it concerns them all.
    pub event: Option<EventId>,
    /// The place.
    pub lane: LaneId,
    /// The stretch, which is empty if only one instant is known.
    pub span: Range<Nanos>,
}

/// Why a stretch is flawed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[doc(hidden)]
pub enum FlawKind {
    /// This many records were lost.
    Lost(u64),
    /// The kernel stopped the event.
    Throttled,
    /// The counter never got onto the PMU.
    NotCounted,
    /// No machine could count so much in the time. The count is `undrawn`.
    Impossible,
}

/// Receives what an [`EventTracker`] makes of a recording. `()` ignores it all, for totals alone.
#[allow(unused_variables, reason = "the defaults ignore their arguments")]
#[doc(hidden)]
pub trait Timeline {
    /// A selected event was declared.
    fn event(&mut self, id: EventId, event: &Event) {}

    /// A count got its interval. Those of one lane come in order, unless [`Lanes::is_sum`] holds for it.
    fn interval(&mut self, interval: &Interval, lanes: &Lanes) -> Result<()> {
        Ok(())
    }

    /// Events that are read together got their intervals, which all have the same lane and times.
    #[inline]
    fn intervals(&mut self, mut intervals: impl Iterator<Item = Interval> + Clone, lanes: &Lanes) -> Result<()> {
        intervals.try_for_each(|interval| self.interval(&interval, lanes))
    }

    /// A count got no interval.
    fn undrawn(&mut self, undrawn: &Undrawn, lanes: &Lanes) -> Result<()> {
        Ok(())
    }

    /// A value was read.
    fn reading(&mut self, event: EventId, lane: LaneId, time: Nanos, value: u64, lanes: &Lanes) -> Result<()> {
        Ok(())
    }

    /// A stretch was not recorded in full.
    fn flaw(&mut self, flaw: &Flaw, lanes: &Lanes) -> Result<()> {
        Ok(())
    }

    /// A run ended, and all its series are closed.
    fn run_end(&mut self) -> Result<()> {
        Ok(())
    }
}

impl Timeline for () {}

/// Turns the records of one recording into intervals for a [`Timeline`], and into totals.
#[doc(hidden)]
pub struct EventTracker<T = ()> {
    tracker: Tracker,
    timeline: T,
}

impl<T: Timeline> EventTracker<T> {
    /// A tracker that reports to `timeline`.
    pub fn new(options: TrackOptions, timeline: T) -> Self {
        EventTracker { tracker: Tracker::new(options), timeline }
    }

    /// Closes every series, and gives the totals and the timeline.
    pub fn finish(mut self) -> Result<(Tracked, T)> {
        Ok((self.tracker.finish(&mut self.timeline)?.0, self.timeline))
    }
}

impl<T: Timeline> Sink for EventTracker<T> {
    fn record(&mut self, record: Record<'_>) -> Result<()> {
        self.tracker.record(&record, &mut self.timeline)
    }

    fn block(&mut self, block: &Block) -> Result<()> {
        self.tracker.block(block, &mut self.timeline)
    }

    fn wants(&self) -> Wants {
        Wants::COUNTS
    }
}
