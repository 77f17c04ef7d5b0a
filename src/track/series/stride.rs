//! A series in its usual state, where times alone decide what its next records become.

use super::{Load, Reads, Series, time_counted};
use crate::record::{Nanos, Timing};
use crate::track::judge::Judge;
use crate::track::strip::StripRow;

/// The times of a series that has begun, with no pause and nothing carried, and whose readings each follow the last.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::track) struct Stride {
    pub is_read: bool,
    shortest: Nanos,
    /// The span of the interval that is being joined, and its records so far.
    open_start: Nanos,
    open_end: Nanos,
    open_records: u32,
    /// The candidate's time, and how long its counter ran.
    pub candidate: Nanos,
    timing: Option<Timing>,
}

impl Stride {
    #[inline(always)]
    pub fn is_followed_by(&self, time: Nanos) -> bool {
        time as i64 > self.candidate as i64
    }

    /// Takes the `number`th record that follows, and gives the interval that this confirms, if it is long enough.
    #[inline(always)]
    pub fn step(&mut self, time: Nanos, timing: Option<Timing>, number: u32) -> Option<StripRow> {
        let (start, end) = (self.open_start, std::mem::replace(&mut self.candidate, time));
        let (records, timing) = (self.open_records + 1, std::mem::replace(&mut self.timing, timing));
        let is_long_enough = end - start >= self.shortest;
        (self.open_start, self.open_records) = if is_long_enough { (end, 0) } else { (start, records) };
        self.open_end = end;
        is_long_enough.then(|| StripRow {
            start: end - time_counted(end - start, timing),
            end,
            records,
            last: number,
            timing,
        })
    }
}

impl Series {
    /// Its times, if they are all that decides what the next records in order become.
    pub fn stride(&self) -> Option<Stride> {
        let is_paused = self.paused_since.is_some() || !self.pauses.is_empty();
        let follows_on = |reads: &Reads| {
            let is_alone = self.shortest == 1 && self.open.records == 0;
            is_alone && !reads.straddles && reads.since == Some(self.open_span.end)
        };
        let is_regular = self.candidate.records == 1
            && self.candidate.idle + self.open.idle == 0
            && self.carried.records == 0
            && self.reads.as_deref().is_none_or(follows_on);
        (self.has_drawn && self.is_in_run && !is_paused && is_regular).then_some(Stride {
            is_read: self.reads.is_some(),
            shortest: self.shortest,
            open_start: self.open_span.start,
            open_end: self.open_span.end,
            open_records: u16::try_from(self.open.records).ok()?.into(),
            candidate: self.judge.candidate().filter(|&time| time > self.open_span.end)?,
            timing: self.reads.as_ref().and_then(|reads| reads.candidate),
        })
    }

    /// The counts of the open interval and of the candidate.
    pub fn held(&self) -> [u64; 2] {
        [self.open.amount, self.candidate.amount]
    }

    /// Moves on to a later stride, in which it holds these counts.
    pub fn advance(&mut self, stride: Stride, [open, candidate]: [u64; 2]) {
        self.open = Load { amount: open, idle: 0, records: stride.open_records.into() };
        (self.candidate.amount, self.open_span) = (candidate, stride.open_start..stride.open_end);
        self.judge = Judge::after(stride.open_end, stride.candidate);
        if let Some(reads) = &mut self.reads {
            (reads.since, reads.candidate) = (Some(stride.open_end), stride.timing);
        }
    }
}
