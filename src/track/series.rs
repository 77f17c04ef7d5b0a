//! One event on one CPU or thread: from its records to its intervals.

use std::ops::Range;

use super::judge::{Judge, Verdict};
use super::ledger::{Ledger, Oddity};
use super::{Interval, LaneId, Timeline, Undrawn};
use crate::Result;
use crate::record::{Count, EventId, Method, Nanos, Timing};

/// One sample's interval is jittery: a late interrupt followed by a prompt one shows ten times the true rate.
const SPACINGS_PER_INTERVAL: u64 = 4;
/// Readings of threads that share a CPU are joined until their time fits, but no further than this.
const MAX_SPACINGS_PER_READ: u64 = 16;
/// A rare event on a thread that switches often would otherwise collect pauses without bound.
const MAX_PAUSES: usize = 128;

/// Counts that are not yet in an interval.
#[derive(Debug, Clone, Copy, Default)]
struct Load {
    amount: u64,
    records: u64,
    timing: Option<Timing>,
    /// Whether some of it may have occurred before the interval that it will stand in.
    straddles: bool,
}

impl Load {
    #[inline(always)]
    fn add(&mut self, other: Load) {
        self.amount += other.amount;
        self.records += other.records;
        self.straddles |= other.straddles;
        if let Some(timing) = other.timing {
            self.timing.get_or_insert_default().add(timing);
        }
    }
}

#[derive(Debug)]
pub(super) struct Series {
    pub event: EventId,
    pub lane: LaneId,
    /// The sum of what it has given out, or `None` while no record of it was selected.
    pub total: Option<u64>,
    /// How intervals are joined; `Counted` gives one per record.
    joining: Method,
    judge: Judge,
    /// The record that awaits the judge, and when its counter was last read. For a value, `amount` is the reading.
    candidate: Load,
    candidate_since: Option<Nanos>,
    /// Counts with odd times, which join the interval after the candidate's.
    carried: Load,
    /// The interval being joined: from `open_span.start` to the last accepted time.
    open: Load,
    open_span: Option<Range<Nanos>>,
    /// When the counter stood still since the open interval's start, in order.
    pauses: Vec<Range<Nanos>>,
    paused_since: Option<Nanos>,
}

impl Series {
    pub fn new(event: EventId, lane: LaneId, joining: Method, start: Option<Nanos>) -> Self {
        Series {
            event,
            lane,
            total: None,
            joining,
            judge: Judge::starting_at(start),
            candidate: Load::default(),
            candidate_since: None,
            carried: Load::default(),
            open: Load::default(),
            open_span: start.map(|start| start..start),
            pauses: Vec::new(),
            paused_since: None,
        }
    }

    pub fn latest(&self) -> Option<Nanos> {
        self.judge.latest()
    }

    #[inline(always)]
    pub fn count<T: Timeline>(&mut self, time: Nanos, count: &Count, ledger: &mut Ledger<T>) -> Result<()> {
        let mut load = Load { amount: count.amount, records: 1, timing: count.timing, straddles: false };
        match self.judge.next(time) {
            Verdict::InOrder(Some(accepted)) => self.accept(accepted, false, ledger)?,
            Verdict::InOrder(None) => {}
            Verdict::Overrules(wild) => {
                ledger.odd(Oddity::Backwards, self, wild);
                self.carried.add(self.candidate);
            }
            odd => {
                ledger.odd(if odd == Verdict::Empty { Oddity::Empty } else { Oddity::Backwards }, self, time);
                self.carried.add(load);
                return Ok(());
            }
        }
        self.candidate_since = count.since;
        if self.carried.records > 0 {
            load.add(std::mem::take(&mut self.carried));
            self.candidate_since = None;
        }
        self.candidate = load;
        // A thread is still sampled for a moment after its switch is recorded.
        self.paused_since = self.paused_since.map(|since| since.max(time));
        Ok(())
    }

    pub fn read<T: Timeline>(&mut self, time: Nanos, value: u64, ledger: &mut Ledger<T>) -> Result<()> {
        match self.judge.next(time) {
            Verdict::InOrder(Some(accepted)) => ledger.reading(self, accepted, self.candidate.amount)?,
            Verdict::InOrder(None) => {}
            Verdict::Overrules(wild) => ledger.odd(Oddity::Backwards, self, wild),
            odd => {
                ledger.odd(if odd == Verdict::Empty { Oddity::Empty } else { Oddity::Backwards }, self, time);
                return Ok(());
            }
        }
        self.candidate.amount = value;
        Ok(())
    }

    /// The counter stops or resumes with its thread.
    pub fn switch(&mut self, time: Nanos, on_cpu: bool) {
        if !on_cpu {
            self.paused_since = Some(time);
        } else if let Some(since) = self.paused_since.take() {
            self.pause(since..time);
        }
    }

    /// The counter stood still for `span`, or the part of it since the latest record.
    pub fn pause(&mut self, span: Range<Nanos>) {
        let Some(latest) = self.latest() else { return };
        let start = span.start.max(latest).max(self.pauses.last().map_or(0, |pause| pause.end));
        if start >= span.end {
            return;
        }
        if self.pauses.len() == MAX_PAUSES {
            self.pauses.sort_unstable_by_key(|pause| (std::cmp::Reverse(pause.end - pause.start), pause.start));
            self.pauses.truncate(MAX_PAUSES / 2);
            self.pauses.sort_unstable_by_key(|pause| pause.start);
        }
        self.pauses.push(start..span.end);
    }

    /// Gives out all that it holds. The next record finds a series with no known start.
    pub fn close<T: Timeline>(&mut self, ledger: &mut Ledger<T>) -> Result<()> {
        let last = self.judge.close();
        match last {
            Some(time) if ledger.is_value(self.event) => ledger.reading(self, time, self.candidate.amount)?,
            Some(time) => self.accept(time, true, ledger)?,
            None => {}
        }
        let time = self.open_span.as_ref().map(|span| span.end);
        if let Some(span) = self.open_span.clone().filter(|_| self.open.records > 0) {
            self.draw_remainder(&span, ledger)?;
        }
        let count = self.open.amount + self.carried.amount;
        if count > 0 {
            ledger.undrawn(self, Undrawn { event: self.event, lane: self.lane, time, count, is_total: false })?;
        }
        *self = Series { total: self.total, ..Series::new(self.event, self.lane, self.joining, None) };
        Ok(())
    }

    /// The last interval is too short to have averaged the jitter out, so it is drawn only if it shows no new peak.
    fn draw_remainder<T: Timeline>(&mut self, span: &Range<Nanos>, ledger: &mut Ledger<T>) -> Result<()> {
        let (active, peak) = (self.active_time(span), ledger.peak_rate(self.event));
        let is_tame = |amount: u64| amount as f64 <= peak * active as f64;
        if active > 0 && (is_tame(self.open.amount) || active >= self.nominal_time(&self.open)) {
            return self.draw(span.clone(), active, self.open, ledger);
        }
        // While it retunes the period, x86 Linux reports the coming one, so the last count may not have occurred yet.
        let earlier = self.open.amount.saturating_sub(self.candidate.amount);
        if active > 0 && self.open.records > 2 && (is_tame(earlier) || peak == 0.0) {
            self.carried.amount += self.open.amount - earlier;
            self.open.amount = earlier;
            return self.draw(span.clone(), active, self.open, ledger);
        }
        Ok(())
    }

    #[inline(always)]
    fn accept<T: Timeline>(&mut self, time: Nanos, is_last: bool, ledger: &mut Ledger<T>) -> Result<()> {
        let since = self.candidate_since.filter(|&since| since < time);
        let mut load = self.open;
        let start = match (&self.open_span, since) {
            (Some(open), Some(since)) if since >= open.end && load.records == 0 => since,
            (Some(open), _) => {
                load.straddles |= since < Some(open.end);
                open.start
            }
            (None, Some(since)) => since,
            (None, None) => return self.accept_first(time, is_last, ledger),
        };
        ledger.spans(start..time);
        load.add(self.candidate);
        let active = self.active_time(&(start..time));
        if active > 0 && active >= self.shortest_interval(&load) {
            return self.draw(start..time, active, load, ledger);
        }
        (self.open, self.open_span) = (load, Some(start..time));
        Ok(())
    }

    /// Accepts a count that has no known start.
    #[cold]
    fn accept_first<T: Timeline>(&mut self, time: Nanos, is_last: bool, ledger: &mut Ledger<T>) -> Result<()> {
        self.open_span = Some(time..time);
        ledger.spans(time..time);
        let (count, is_total) = (self.candidate.amount, is_last && ledger.is_counted(self.event));
        ledger.undrawn(self, Undrawn { event: self.event, lane: self.lane, time: Some(time), count, is_total })
    }

    /// How long the counter must have run before the open interval may end.
    #[inline(always)]
    fn shortest_interval(&self, load: &Load) -> Nanos {
        match self.joining {
            // The slack keeps jitter from tipping regular intervals into five.
            Method::Sampled { spacing: Some(spacing) } => spacing.saturating_mul(SPACINGS_PER_INTERVAL) - spacing / 16,
            Method::Read { spacing } if load.straddles => self
                .nominal_time(load)
                .min(spacing.map_or(Nanos::MAX, |spacing| spacing.saturating_mul(MAX_SPACINGS_PER_READ))),
            _ => 0,
        }
    }

    /// About the least time in which the open interval's counts can have occurred.
    #[inline(always)]
    fn nominal_time(&self, load: &Load) -> Nanos {
        let nominal = match (self.joining, load.timing) {
            (Method::Read { .. }, Some(timing)) => timing.running,
            (Method::Sampled { spacing: Some(spacing) } | Method::Read { spacing: Some(spacing) }, _) => {
                spacing.saturating_mul(load.records)
            }
            _ => 0,
        };
        nominal - nominal / 16
    }

    #[inline(always)]
    fn active_time(&self, span: &Range<Nanos>) -> Nanos {
        let paused =
            self.pauses.iter().map(|pause| pause.end.min(span.end).saturating_sub(pause.start.max(span.start)));
        span.end - span.start - paused.sum::<Nanos>()
    }

    /// Spreads `load` over the `active` part of `span`, and opens the next interval.
    #[inline(always)]
    fn draw<T: Timeline>(
        &mut self,
        span: Range<Nanos>,
        active: Nanos,
        load: Load,
        ledger: &mut Ledger<T>,
    ) -> Result<()> {
        (self.open, self.open_span) = (Load::default(), Some(span.end..span.end));
        // An unscaled count occurred while its counter ran. When that was is unknown, but it ran at the end.
        let ran = match load.timing {
            Some(Timing { running, .. })
                if !ledger.is_counted(self.event) && (1..active - active / 64).contains(&running) =>
            {
                running
            }
            _ => active,
        };
        ledger.note_rate(self.event, load.amount as f64, ran as f64);
        let interval = Interval {
            event: self.event,
            lane: self.lane,
            start: span.end - ran,
            end: span.end,
            count: load.amount,
            amount: load.amount as f64,
            samples: load.records as f64,
            timing: load.timing,
        };
        if self.pauses.is_empty() {
            return ledger.interval(self, &interval);
        }
        self.draw_between_pauses(span, Interval { start: active - ran, end: active, ..interval }, ledger)
    }

    /// `packed` lies on a clock that stops during pauses. Each stretch of `span` between them gets its part.
    #[inline(never)]
    fn draw_between_pauses<T: Timeline>(
        &mut self,
        span: Range<Nanos>,
        packed: Interval,
        ledger: &mut Ledger<T>,
    ) -> Result<()> {
        let (mut start, mut elapsed) = (span.start, 0);
        for index in 0..=self.pauses.len() {
            let pause = self.pauses.get(index).cloned().unwrap_or(span.end..span.end);
            let length = pause.start.min(span.end).saturating_sub(start);
            if let Some(part) = packed.within(&(elapsed..elapsed + length)) {
                ledger
                    .interval(self, &Interval { start: start + (part.start - elapsed), end: start + length, ..part })?;
            }
            (start, elapsed) = (start.max(pause.end), elapsed + length);
        }
        self.pauses.retain(|pause| pause.end > span.end);
        Ok(())
    }
}
