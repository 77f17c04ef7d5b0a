//! Many intervals of one place at once, as a table: a row for each stretch of time, and a column for each event.

use super::{Interval, LaneId, Lanes, Timeline};
use crate::Result;
use crate::record::{EventId, Nanos, Timing};

/// Intervals in order of time, of one event or of several that are read together.
#[derive(Debug)]
pub struct Strip {
    pub(crate) lane: LaneId,
    pub(crate) rows: Vec<StripRow>,
    pub(crate) events: Vec<EventId>,
    /// Column after column.
    counts: Vec<u64>,
    /// Each column's sum.
    pub(crate) totals: Vec<u64>,
}

/// What the intervals of one row share.
#[derive(Debug, Clone, Copy)]
pub(crate) struct StripRow {
    pub start: Nanos,
    pub end: Nanos,
    /// How many records were joined, and how many of the strip's have ended by its end.
    pub records: u32,
    pub(super) last: u32,
    pub timing: Option<Timing>,
}

impl Default for Strip {
    fn default() -> Self {
        Strip { lane: LaneId(0), rows: Vec::new(), events: Vec::new(), counts: Vec::new(), totals: Vec::new() }
    }
}

impl Strip {
    /// Drops its columns, and keeps its rows.
    pub(super) fn start(&mut self, lane: LaneId) {
        self.lane = lane;
        self.events.clear();
        self.counts.clear();
        self.totals.clear();
    }

    /// Adds an event from its running sums after each number of records, and gives its total.
    #[inline]
    pub(super) fn add_column(&mut self, event: EventId, sums: &[u64]) -> u64 {
        let mut total = 0;
        if sums.last() == Some(&0) {
            self.counts.resize(self.counts.len() + self.rows.len(), 0);
        } else {
            self.counts.extend(self.rows.iter().map(|row| {
                let sum = sums[row.last as usize];
                sum - std::mem::replace(&mut total, sum)
            }));
        }
        self.events.push(event);
        self.totals.push(total);
        total
    }

    #[inline(always)]
    pub(crate) fn counts(&self, column: usize) -> &[u64] {
        &self.counts[column * self.rows.len()..][..self.rows.len()]
    }

    /// All readings of a group have times, or none does.
    pub(crate) fn has_timing(&self) -> bool {
        self.rows.last().is_some_and(|row| row.timing.is_some())
    }

    /// The intervals of one event.
    #[inline(always)]
    pub(crate) fn column(&self, column: usize) -> impl Iterator<Item = Interval> {
        let (event, lane) = (self.events[column], self.lane);
        self.rows.iter().zip(self.counts(column)).map(move |(row, &count)| row.interval(event, lane, count))
    }

    /// Gives `timeline` its intervals one by one.
    pub(crate) fn unroll(&self, timeline: &mut (impl Timeline + ?Sized), lanes: &Lanes) -> Result<()> {
        for (index, row) in self.rows.iter().enumerate() {
            for (column, &event) in self.events.iter().enumerate() {
                timeline.interval(&row.interval(event, self.lane, self.counts(column)[index]), lanes)?;
            }
        }
        Ok(())
    }
}

impl StripRow {
    #[inline(always)]
    fn interval(&self, event: EventId, lane: LaneId, count: u64) -> Interval {
        let StripRow { start, end, records, timing, .. } = *self;
        Interval { event, lane, start, end, count, idle: 0, amount: count as f64, samples: records.into(), timing }
    }
}
