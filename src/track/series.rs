//! One event on one CPU or thread: from its records to its intervals.

mod stride;

use std::ops::Range;

pub(super) use stride::Stride;

use super::judge::{Judge, Verdict};
use super::ledger::{Ledger, Oddity};
use super::limit::Limit;
use super::share::whole_share;
use super::{Interval, LaneId, Timeline, Undrawn};
use crate::Result;
use crate::record::{Count, EventId, Method, Nanos, Timing};

/// One sample's interval is jittery: a late interrupt followed by a prompt one shows ten times the true rate.
const SPACINGS_PER_INTERVAL: u64 = 4;
/// A thread's samples do not follow its running time closely: in a short stretch of it they are off by about three.
/// An interval with pauses therefore waits for this many times more samples. Its pauses keep it sharp.
const PAUSED_INTERVAL_FACTOR: u64 = 10;
/// Readings of threads that share a CPU are joined until their time fits, but no further than this.
const MAX_SPACINGS_PER_READ: u64 = 16;
/// A rare event on a thread that switches often would otherwise collect pauses without bound.
const MAX_PAUSES: usize = 512;

/// Counts that are not yet in an interval.
#[derive(Debug, Clone, Copy, Default)]
struct Load {
    amount: u64,
    /// The part of `amount` that was sampled in the idle task.
    idle: u64,
    records: u64,
}

impl Load {
    #[inline(always)]
    fn add(&mut self, other: Load) {
        self.amount += other.amount;
        self.idle += other.idle;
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
    /// The idle task's part of `total`.
    pub idle: u64,
    pub limit: Limit,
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
    /// Whether `began` is when its thread began, which may be before the recording's first count.
    begins_with_task: bool,
    /// Whether it has given out an interval since `began`.
    has_drawn: bool,
    /// Its last accepted time before a loss or the end of a run.
    closed_at: Option<Nanos>,
    /// `None` for plain samples, which then skip all that concerns it.
    reads: Option<Box<Reads>>,
    /// When the counter stood still since the open interval's start, in order.
    pauses: Vec<Range<Nanos>>,
    paused_since: Option<Nanos>,
}

impl Series {
    pub fn new(event: EventId, lane: LaneId, joining: Method, limit: Limit, start: Option<Nanos>) -> Self {
        let shortest = match joining {
            // The slack keeps jitter from tipping regular intervals into five.
            Method::Sampled { spacing: Some(spacing) } => spacing.saturating_mul(SPACINGS_PER_INTERVAL) - spacing / 16,
            _ => 0,
        };
        Series {
            event,
            lane,
            total: None,
            idle: 0,
            limit,
            is_in_run: false,
            joining,
            shortest: shortest.max(1),
            judge: Judge::starting_at(start),
            candidate: Load::default(),
            carried: Load::default(),
            open: Load::default(),
            open_span: start.map_or(0..0, |start| start..start),
            began: start,
            begins_with_task: false,
            has_drawn: false,
            reads: matches!(joining, Method::Read { .. }).then(Box::default),
            pauses: Vec::new(),
            paused_since: None,
            closed_at: None,
        }
    }

    /// Takes the time when its thread began to run as its start, unless it has a record or a later start.
    pub fn start_with_task(&mut self, time: Nanos) {
        if !self.has_records() && self.latest().is_none_or(|latest| latest <= time) && time < i64::MAX as Nanos {
            self.judge = Judge::starting_at(Some(time));
            self.open_span = time..time;
            self.began = Some(time);
            self.begins_with_task = true;
        }
    }

    /// Whether a record has come since it was last closed.
    fn has_records(&self) -> bool {
        self.judge.candidate().is_some()
    }

    pub fn latest(&self) -> Option<Nanos> {
        self.judge.latest()
    }

    #[inline(always)]
    pub fn count<T: Timeline>(
        &mut self,
        time: Option<Nanos>,
        count: &Count,
        is_idle: bool,
        ledger: &mut Ledger<T>,
    ) -> Result<()> {
        let load = Load { amount: count.amount, idle: if is_idle { count.amount } else { 0 }, records: 1 };
        let Some(time) = time else {
            let undrawn = Undrawn {
                event: self.event,
                lane: self.lane,
                time,
                count: load.amount,
                idle: load.idle,
                is_total: false,
            };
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
                self.carry(odd.into(), time, load, count.timing, ledger);
                return Ok(());
            }
        }
        self.candidate = load;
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
        } else if self.closed_at.is_none() || self.begins_with_task {
            self.start_with_task(time);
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

    /// Gives out all that it holds. Its last interval may be stretched as far as `until`.
    /// The next record finds a series with no known start.
    pub fn close<T: Timeline>(&mut self, until: Nanos, ledger: &mut Ledger<T>) -> Result<()> {
        let last = self.judge.close();
        match last {
            Some(time) if ledger.is_value(self.event) => ledger.reading(self, time, self.candidate.amount)?,
            Some(time) => self.accept(time, true, ledger)?,
            None => {}
        }
        let time = self.began.map(|_| self.open_span.end).or(self.closed_at);
        if let Some(began) = self.began {
            match last {
                _ if !self.begins_with_task => ledger.spans(began..self.open_span.end),
                Some(last) => ledger.spans(began.max(ledger.lanes.begin()).min(last)..last),
                None => {}
            }
            self.draw_remainder(until, ledger)?;
        }
        let closed_at = self.began.map(|_| self.open_span.end).or(self.closed_at);
        let (count, idle) = (self.open.amount + self.carried.amount, self.open.idle + self.carried.idle);
        if count > 0 {
            ledger.undrawn(self, Undrawn { event: self.event, lane: self.lane, time, count, idle, is_total: false })?;
        }
        *self = Series {
            total: self.total,
            idle: self.idle,
            is_in_run: self.is_in_run,
            // Its track cannot go back in time.
            judge: Judge::starting_at(closed_at),
            closed_at,
            ..Series::new(self.event, self.lane, self.joining, self.limit, None)
        };
        Ok(())
    }

    /// Draws the last interval, which is too short to have averaged the jitter out. So that it shows no false peak,
    /// it is stretched to the time that its samples stand for. The share that does not fit before `until` is left.
    fn draw_remainder<T: Timeline>(&mut self, until: Nanos, ledger: &mut Ledger<T>) -> Result<()> {
        if self.open.records == 0 {
            return Ok(());
        }
        let (end, needed) = (self.open_span.end, self.nominal_time(SPACINGS_PER_INTERVAL));
        self.pauses.retain(|pause| pause.start < end);
        self.open_span.end += needed.saturating_sub(self.active_time()).min(until.saturating_sub(end));
        let active = self.active_time();
        if active == 0 {
            return Ok(());
        }
        // The only interval of a short thread has no neighbours to stand out from.
        if active < needed && (self.has_drawn || !self.begins_with_task) {
            let left = |count: u64| whole_share(count, &(active..needed), needed);
            let (amount, idle) = (left(self.open.amount), left(self.open.idle));
            let idle = idle.min(amount);
            self.carried.add(Load { amount, idle, records: 0 });
            self.open.amount -= amount;
            self.open.idle = (self.open.idle - idle).min(self.open.amount);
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
        let awaits_more_samples = (1..MAX_PAUSES / 2).contains(&self.pauses.len());
        let may_end = active >= self.shortest
            && (!awaits_more_samples || active / PAUSED_INTERVAL_FACTOR >= self.shortest - 1)
            && self.reads.as_ref().is_none_or(|reads| !reads.straddles || active >= self.time_to_fit());
        if may_end { self.draw(active, ledger) } else { Ok(()) }
    }

    /// Accepts a count that has no known start.
    #[cold]
    fn accept_first<T: Timeline>(&mut self, time: Nanos, is_last: bool, ledger: &mut Ledger<T>) -> Result<()> {
        (self.began, self.open_span) = (Some(time), time..time);
        let Load { amount: count, idle, .. } = self.candidate;
        let is_total = is_last && ledger.is_counted(self.event);
        ledger.undrawn(self, Undrawn { event: self.event, lane: self.lane, time: Some(time), count, idle, is_total })
    }

    /// How long an interval must be to hold readings that began before it.
    fn time_to_fit(&self) -> Nanos {
        let Method::Read { spacing } = self.joining else { return 0 };
        self.nominal_time(u64::MAX)
            .min(spacing.map_or(Nanos::MAX, |spacing| spacing.saturating_mul(MAX_SPACINGS_PER_READ)))
    }

    /// About the least time in which the open interval's counts can have occurred, counting at most `most_records`.
    fn nominal_time(&self, most_records: u64) -> Nanos {
        let nominal = match (self.joining, self.reads.as_ref().and_then(|reads| reads.open)) {
            (Method::Read { .. }, Some(timing)) => timing.running,
            (Method::Sampled { spacing: Some(spacing) } | Method::Read { spacing: Some(spacing) }, _) => {
                spacing.saturating_mul(self.open.records.min(most_records))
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
        self.has_drawn = true;
        // Records fit a signed number, which converts in one instruction.
        let samples = load.records as i64 as f64;
        let over = |start, end| Interval {
            event,
            lane,
            start,
            end,
            count: load.amount,
            idle: load.idle,
            amount,
            samples,
            timing,
        };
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
