//! One event on one CPU or thread: from its records to its intervals.

mod stride;

use std::ops::Range;

pub(super) use stride::Stride;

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
}

impl Load {
    #[inline(always)]
    fn add(&mut self, other: Load) {
        self.amount += other.amount;
        self.records += other.records;
    }
}

/// What only counts that were read from a counter have.
#[derive(Debug, Default)]
struct Reads {
    /// When the candidate's counter was last read.
    since: Option<Nanos>,
    /// The times that go with each of the series' loads.
    candidate: Option<Timing>,
    carried: Option<Timing>,
    open: Option<Timing>,
    /// Whether some of the open load may have occurred before its interval.
    straddles: bool,
}

/// An unscaled count occurred while its counter ran. When in the `active` time that was is unknown, but it ran at the end.
#[inline(always)]
fn time_counted(active: Nanos, timing: Option<Timing>) -> Nanos {
    timing.map(|timing| timing.running).filter(|running| (1..active - active / 64).contains(running)).unwrap_or(active)
}

#[derive(Debug)]
pub(super) struct Series {
    pub event: EventId,
    pub lane: LaneId,
    /// The sum of what it has given out, or `None` while no record of it was selected.
    pub total: Option<u64>,
    /// Whether a record of the current run was selected.
    pub is_in_run: bool,
    /// How intervals are joined; `Counted` gives one per record.
    joining: Method,
    /// How long the counter must have run before an interval may end.
    shortest: Nanos,
    judge: Judge,
    /// The record that awaits the judge. For a value, `amount` is the reading.
    candidate: Load,
    /// Counts with odd times, which join the interval after the candidate's.
    carried: Load,
    /// The interval being joined. Its span ends at the last accepted time, and means nothing until `began` is known.
    open: Load,
    open_span: Range<Nanos>,
    began: Option<Nanos>,
    /// Its last accepted time before a loss or the end of a run.
    closed_at: Option<Nanos>,
    /// `None` for plain samples, which then skip all that concerns it.
    reads: Option<Box<Reads>>,
    /// When the counter stood still since the open interval's start, in order.
    pauses: Vec<Range<Nanos>>,
    paused_since: Option<Nanos>,
}

impl Series {
    pub fn new(event: EventId, lane: LaneId, joining: Method, start: Option<Nanos>) -> Self {
        let shortest = match joining {
            // The slack keeps jitter from tipping regular intervals into five.
            Method::Sampled { spacing: Some(spacing) } => spacing.saturating_mul(SPACINGS_PER_INTERVAL) - spacing / 16,
            _ => 0,
        };
        Series {
            event,
            lane,
            total: None,
            is_in_run: false,
            joining,
            shortest: shortest.max(1),
            judge: Judge::starting_at(start),
            candidate: Load::default(),
            carried: Load::default(),
            open: Load::default(),
            open_span: start.map_or(0..0, |start| start..start),
            began: start,
            reads: matches!(joining, Method::Read { .. }).then(Box::default),
            pauses: Vec::new(),
            paused_since: None,
            closed_at: None,
        }
    }

    pub fn latest(&self) -> Option<Nanos> {
        self.judge.latest()
    }

    #[inline(always)]
    pub fn count<T: Timeline>(&mut self, time: Option<Nanos>, count: &Count, ledger: &mut Ledger<T>) -> Result<()> {
        let Some(time) = time else {
            let undrawn = Undrawn { event: self.event, lane: self.lane, time, count: count.amount, is_total: false };
            return ledger.undrawn(self, undrawn);
        };
        match self.judge.next(time) {
            Verdict::Confirms(accepted) => self.accept(accepted, false, ledger)?,
            Verdict::First => {}
            Verdict::Overrules(wild) => {
                let timing = self.reads.as_ref().and_then(|reads| reads.candidate);
                self.carry(Oddity::Backwards, wild, self.candidate, timing, ledger);
            }
            odd => {
                self.carry(odd.into(), time, Load { amount: count.amount, records: 1 }, count.timing, ledger);
                return Ok(());
            }
        }
        self.candidate = Load { amount: count.amount, records: 1 };
        if self.reads.is_some() || count.since.is_some() || count.timing.is_some() {
            let reads = self.reads.get_or_insert_default();
            (reads.since, reads.candidate) = (count.since, count.timing);
        }
        if self.carried.records > 0 {
            self.candidate.add(std::mem::take(&mut self.carried));
            if let Some(reads) = &mut self.reads {
                Timing::add_to(&mut reads.candidate, reads.carried.take());
                reads.since = None;
            }
        }
        // A thread is still sampled for a moment after its switch is recorded.
        if let Some(since) = &mut self.paused_since {
            *since = time.max(*since);
        }
        Ok(())
    }

    #[cold]
    fn carry<T: Timeline>(
        &mut self,
        oddity: Oddity,
        time: Nanos,
        load: Load,
        timing: Option<Timing>,
        ledger: &mut Ledger<T>,
    ) {
        ledger.odd(oddity, self, time);
        self.carried.add(load);
        if timing.is_some() {
            Timing::add_to(&mut self.reads.get_or_insert_default().carried, timing);
        }
    }

    pub fn read<T: Timeline>(&mut self, time: Nanos, value: u64, ledger: &mut Ledger<T>) -> Result<()> {
        match self.judge.next(time) {
            Verdict::Confirms(accepted) => ledger.reading(self, accepted, self.candidate.amount)?,
            Verdict::First => {}
            Verdict::Overrules(wild) => ledger.odd(Oddity::Backwards, self, wild),
            odd => {
                ledger.odd(odd.into(), self, time);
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
        let time = self.began.map(|_| self.open_span.end).or(self.closed_at);
        if let Some(began) = self.began {
            ledger.spans(began..self.open_span.end);
            self.draw_remainder(ledger)?;
        }
        let count = self.open.amount + self.carried.amount;
        if count > 0 {
            ledger.undrawn(self, Undrawn { event: self.event, lane: self.lane, time, count, is_total: false })?;
        }
        *self = Series {
            total: self.total,
            is_in_run: self.is_in_run,
            // Its track cannot go back in time.
            judge: Judge::starting_at(time),
            closed_at: time,
            ..Series::new(self.event, self.lane, self.joining, None)
        };
        Ok(())
    }

    /// The last interval is too short to have averaged the jitter out, so it is drawn only if it shows no new peak.
    fn draw_remainder<T: Timeline>(&mut self, ledger: &mut Ledger<T>) -> Result<()> {
        let (active, peak) = (self.active_time(), ledger.peak_rate(self.event));
        if active == 0 || self.open.records == 0 {
            return Ok(());
        }
        let is_tame = |amount: u64| amount as f64 <= peak * active as f64;
        if !is_tame(self.open.amount) && active < self.nominal_time() {
            // While it retunes the period, x86 Linux reports the coming one, so the last count may not have occurred yet.
            let earlier = self.open.amount.saturating_sub(self.candidate.amount);
            if self.open.records <= 2 || !is_tame(earlier) && peak > 0.0 {
                return Ok(());
            }
            self.carried.amount += self.open.amount - earlier;
            self.open.amount = earlier;
        }
        self.draw(active, ledger)
    }

    /// Adds the candidate, whose time this is, to the open interval, and draws that if it is long enough.
    #[inline(always)]
    fn accept<T: Timeline>(&mut self, time: Nanos, is_last: bool, ledger: &mut Ledger<T>) -> Result<()> {
        if let Some(reads) = &mut self.reads {
            match reads.since.map(|since| since.max(self.closed_at.unwrap_or(0))).filter(|&since| since < time) {
                Some(since) if self.began.is_none() || since >= self.open_span.end && self.open.records == 0 => {
                    self.began.get_or_insert(since);
                    self.open_span.start = since;
                }
                since => reads.straddles |= self.began.is_some() && since < Some(self.open_span.end),
            }
            Timing::add_to(&mut reads.open, reads.candidate.filter(|_| self.began.is_some()));
        }
        if self.began.is_none() {
            return self.accept_first(time, is_last, ledger);
        }
        self.open_span.end = time;
        self.open.add(self.candidate);
        let active = self.active_time();
        let may_end = active >= self.shortest
            && self.reads.as_ref().is_none_or(|reads| !reads.straddles || active >= self.time_to_fit());
        if may_end { self.draw(active, ledger) } else { Ok(()) }
    }

    /// Accepts a count that has no known start.
    #[cold]
    fn accept_first<T: Timeline>(&mut self, time: Nanos, is_last: bool, ledger: &mut Ledger<T>) -> Result<()> {
        (self.began, self.open_span) = (Some(time), time..time);
        let (count, is_total) = (self.candidate.amount, is_last && ledger.is_counted(self.event));
        ledger.undrawn(self, Undrawn { event: self.event, lane: self.lane, time: Some(time), count, is_total })
    }

    /// How long an interval must be to hold readings that began before it.
    fn time_to_fit(&self) -> Nanos {
        let Method::Read { spacing } = self.joining else { return 0 };
        self.nominal_time().min(spacing.map_or(Nanos::MAX, |spacing| spacing.saturating_mul(MAX_SPACINGS_PER_READ)))
    }

    /// About the least time in which the open interval's counts can have occurred.
    fn nominal_time(&self) -> Nanos {
        let nominal = match (self.joining, self.reads.as_ref().and_then(|reads| reads.open)) {
            (Method::Read { .. }, Some(timing)) => timing.running,
            (Method::Sampled { spacing: Some(spacing) } | Method::Read { spacing: Some(spacing) }, _) => {
                spacing.saturating_mul(self.open.records)
            }
            _ => 0,
        };
        nominal - nominal / 16
    }

    /// How long the counter ran in the open interval.
    #[inline(always)]
    fn active_time(&self) -> Nanos {
        let Range { start, end } = self.open_span;
        if self.pauses.is_empty() {
            return end - start;
        }
        end - start
            - self.pauses.iter().map(|pause| pause.end.min(end).saturating_sub(pause.start.max(start))).sum::<Nanos>()
    }

    /// Spreads the open load over the `active` part of its span, and opens the next interval.
    #[inline(always)]
    fn draw<T: Timeline>(&mut self, active: Nanos, ledger: &mut Ledger<T>) -> Result<()> {
        let (load, span) = (std::mem::take(&mut self.open), self.open_span.clone());
        self.open_span.start = span.end;
        let timing = self.reads.as_mut().and_then(|reads| {
            reads.straddles = false;
            reads.open.take()
        });
        let ran = time_counted(active, timing.filter(|_| !ledger.is_counted(self.event)));
        let (event, lane, amount) = (self.event, self.lane, load.amount as f64);
        // Times and records fit a signed number, which converts in one instruction.
        ledger.note_rate(event, amount, ran as i64 as f64);
        let samples = load.records as i64 as f64;
        let over = |start, end| Interval { event, lane, start, end, count: load.amount, amount, samples, timing };
        if self.pauses.is_empty() {
            return ledger.interval(self, over(span.end - ran, span.end));
        }
        self.draw_between_pauses(span, over(active - ran, active), ledger)
    }

    /// `packed` lies on a clock that stops during pauses. Each stretch of `span` between them gets its part.
    #[inline(never)]
    fn draw_between_pauses<T: Timeline>(
        &mut self,
        span: Range<Nanos>,
        packed: Interval,
        ledger: &mut Ledger<T>,
    ) -> Result<()> {
        // A window's total is a whole number, and the picture must agree with it.
        let window = ledger.lanes.selector.window();
        let is_cut = span.start < window.start || span.end > window.end;
        let (mut start, mut elapsed) = (span.start, 0);
        for index in 0..=self.pauses.len() {
            let pause = self.pauses.get(index).cloned().unwrap_or(span.end..span.end);
            let length = pause.start.min(span.end).saturating_sub(start);
            if let Some(part) = packed.within(&(elapsed..elapsed + length)) {
                let amount = if is_cut { part.count as f64 } else { part.amount };
                ledger.interval(
                    self,
                    Interval { start: start + (part.start - elapsed), end: start + length, amount, ..part },
                )?;
            }
            (start, elapsed) = (start.max(pause.end), elapsed + length);
        }
        self.pauses.retain(|pause| pause.end > span.end);
        Ok(())
    }
}

impl From<Verdict> for Oddity {
    fn from(verdict: Verdict) -> Self {
        if verdict == Verdict::Empty { Oddity::Empty } else { Oddity::Backwards }
    }
}
