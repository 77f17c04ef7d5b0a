//! The interval rule: which records of a series make up one interval, and over what time it is drawn.
//!
//! Events that are read together have the same times, so they share one series and each has a column in it.

use std::ops::{AddAssign, Range};

use super::judge::{Judge, Oddity, Verdict};
use super::limit::Limit;
use super::pauses::Pauses;
use super::share::whole_share;
use super::{Interval, LAST_TIME, LaneId};
use crate::record::{EventId, Method, Nanos, Timing};

/// One sample's interval is jittery: a late interrupt followed by a prompt one shows ten times the true rate.
const SPACINGS_PER_INTERVAL: u64 = 4;
/// A thread's samples do not follow its running time closely: in a short stretch of it they are off by about three.
/// An interval with pauses therefore waits for this many times more samples. Its pauses keep it sharp.
const PAUSED_INTERVAL_FACTOR: u64 = 10;
/// Readings of threads that share a CPU are joined until their running time fits, but no further than this.
const MAX_SPACINGS_PER_READ: u64 = 16;

/// A count, and the part of it that was sampled in the idle task.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Amount {
    pub count: u64,
    pub idle: u64,
}

impl AddAssign for Amount {
    #[inline]
    fn add_assign(&mut self, other: Amount) {
        self.count += other.count;
        self.idle += other.idle;
    }
}

/// What has not been given out yet, in the three stages that it goes through.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Pending<T> {
    /// The records with odd times, which join the next good one.
    carried: T,
    /// The record whose time the [`Judge`] has yet to accept.
    candidate: T,
    /// The accepted records of the interval that is being joined.
    open: T,
}

impl<T: AddAssign + Default> Pending<T> {
    /// Takes what a record brings, given the verdict on its time.
    #[inline]
    fn take(&mut self, verdict: Verdict, mut new: T) {
        match verdict {
            Verdict::Confirms(_) => {
                new += std::mem::take(&mut self.carried);
                self.open += std::mem::replace(&mut self.candidate, new);
            }
            Verdict::Rejects(_) => self.carried += new,
            Verdict::First | Verdict::Overrules(_) => {
                new += std::mem::take(&mut self.carried);
                self.candidate += new;
            }
        }
    }
}

/// One event of a series.
#[derive(Debug)]
pub(super) struct Column {
    pub event: EventId,
    pub limit: Limit,
    counts: Pending<u64>,
    idle: Pending<u64>,
    /// The sum of what has been given out within the selection.
    pub total: Amount,
}

impl Column {
    pub fn new(event: EventId, limit: Limit) -> Self {
        Column { event, limit, counts: Pending::default(), idle: Pending::default(), total: Amount::default() }
    }

    /// The counts of the open interval.
    #[inline]
    pub fn open(&self) -> Amount {
        Amount { count: self.counts.open, idle: self.idle.open }
    }
}

/// What only the counts that were read from a counter have.
#[derive(Debug, Default)]
struct Reads {
    /// `None` until a reading says how long its counter ran.
    timing: Option<Pending<Timing>>,
    /// When the candidate's counter was last read, if the recording says.
    since: Option<Nanos>,
    /// Whether some of the open interval's counts may have occurred before its start.
    straddles: bool,
}

impl AddAssign for Timing {
    #[inline]
    fn add_assign(&mut self, other: Timing) {
        self.add(other);
    }
}

/// What a record has completed. After an interval, with or without a start, the caller must call [`Series::reopen`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Outcome {
    Nothing,
    /// A record with this time was set aside.
    Odd(Oddity, Nanos),
    /// The open interval, in which the counter ran for this long.
    Interval(Nanos),
    /// A count that ends at a known time, and whose start is unknown.
    NoStart,
}

/// How a series' first interval began.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Start {
    /// Counting began at this time.
    Measured(Nanos),
    /// Its thread began to run at this time, which may be before the recording's first count.
    Task(Nanos),
}

#[derive(Debug)]
pub(super) struct Series {
    pub lane: LaneId,
    pub columns: Box<[Column]>,
    /// Whether any of its records was selected: ever, and in the current run.
    pub is_selected: bool,
    pub is_in_run: bool,
    /// The sum of its counters' times within the selection, if the recording has them.
    pub timing: Option<Timing>,
    pub pauses: Pauses,
    /// No interval ends before this time, unless the series does.
    pub earliest_end: Nanos,
    /// The open interval. It ends at the last accepted time, and means nothing while `start` is unknown.
    pub span: Range<Nanos>,
    start: Option<Start>,
    method: Method,
    /// How records are joined. `Counted` gives each its own interval.
    joining: Method,
    /// How long the counter must have run before an interval may end.
    shortest: Nanos,
    judge: Judge,
    records: Pending<u64>,
    /// `None` for plain samples, which then skip all that concerns it.
    reads: Option<Reads>,
    /// Whether it has had a sample of the idle task.
    has_idle: bool,
    has_drawn: bool,
    /// The last accepted time before a loss or the end of a run. Its track cannot go back before that.
    closed_at: Option<Nanos>,
}

impl Series {
    pub fn new(lane: LaneId, columns: Box<[Column]>, method: Method, joins: bool) -> Self {
        let joining = if joins { method } else { Method::Counted };
        let shortest = match joining {
            // The slack keeps jitter from tipping regular intervals into five spacings.
            Method::Sampled { spacing: Some(spacing) } => spacing.saturating_mul(SPACINGS_PER_INTERVAL) - spacing / 16,
            _ => 0,
        };
        Series {
            lane,
            columns,
            is_selected: false,
            is_in_run: false,
            pauses: Pauses::default(),
            earliest_end: 0,
            span: 0..0,
            start: None,
            method,
            joining,
            shortest: shortest.max(1),
            judge: Judge::starting_at(None),
            records: Pending::default(),
            reads: matches!(method, Method::Read { .. }).then(Reads::default),
            has_idle: false,
            timing: None,
            has_drawn: false,
            closed_at: None,
        }
    }

    /// Takes a known start, unless the series has a record already or has reached a later time.
    pub fn start_at(&mut self, start: Start) {
        let (Start::Measured(time) | Start::Task(time)) = start;
        if self.judge.candidate().is_none() && self.latest() <= Some(time) && time < LAST_TIME {
            self.judge = Judge::starting_at(Some(time));
            self.span = time..time;
            self.start = Some(start);
        }
    }

    pub fn method(&self) -> Method {
        self.method
    }

    /// The newest time that has not been set aside.
    pub fn latest(&self) -> Option<Nanos> {
        self.judge.latest()
    }

    /// The counter stops or resumes with its thread.
    pub fn switch(&mut self, time: Nanos, on_cpu: bool) {
        // After a loss, the first count may have begun before the thread resumed.
        if self.pauses.switch(time, on_cpu, self.latest()) && self.closed_at.is_none() {
            self.start_at(Start::Task(time));
        }
    }

    /// Judges a record's time. [`Series::add`] must follow for each of its counts, and then [`Series::advance`].
    #[inline]
    pub fn judge(&mut self, time: Nanos, is_idle: bool) -> Verdict {
        self.has_idle |= is_idle;
        self.judge.next(time)
    }

    /// The same where the record confirms the previous one, in a series that is counting. Otherwise it does nothing.
    #[inline]
    pub fn confirm(&mut self, time: Nanos, is_idle: bool) -> Option<Verdict> {
        if is_idle {
            self.has_idle = true;
        }
        if self.is_in_run { self.judge.confirm(time) } else { None }
    }

    #[inline]
    pub fn add(&mut self, column: usize, verdict: Verdict, amount: u64, is_idle: bool) {
        let column = &mut self.columns[column];
        column.counts.take(verdict, amount);
        if self.has_idle {
            column.idle.take(verdict, if is_idle { amount } else { 0 });
        }
    }

    /// Completes a record, whose counters were last read at `since`.
    #[inline(always)]
    pub fn advance(&mut self, verdict: Verdict, time: Nanos, since: Option<Nanos>, timing: Option<Timing>) -> Outcome {
        self.records.take(verdict, 1);
        if self.reads.is_some() || since.is_some() || timing.is_some() {
            self.add_reading(verdict, since, timing);
        }
        if let Verdict::Rejects(oddity) = verdict {
            return Outcome::Odd(oddity, time);
        }
        self.pauses.sampled_at(time);
        match verdict {
            Verdict::Confirms(accepted) => self.accept(accepted),
            Verdict::Overrules(wild) => Outcome::Odd(Oddity::Backwards, wild),
            _ => Outcome::Nothing,
        }
    }

    /// A reading that says when its counter was last read begins its interval there, unless that is in the past.
    #[inline(always)]
    fn add_reading(&mut self, verdict: Verdict, since: Option<Nanos>, timing: Option<Timing>) {
        let reads = self.reads.get_or_insert_default();
        if timing.is_some() || reads.timing.is_some() {
            reads.timing.get_or_insert_default().take(verdict, timing.unwrap_or_default());
        }
        if matches!(verdict, Verdict::Rejects(_)) {
            return;
        }
        let since = std::mem::replace(&mut reads.since, since.filter(|_| self.records.candidate == 1));
        let Verdict::Confirms(accepted) = verdict else { return };
        match since.map(|since| since.max(self.closed_at.unwrap_or(0))).filter(|&since| since < accepted) {
            Some(since) if self.start.is_none() || since >= self.span.end && self.records.open == 1 => {
                self.start.get_or_insert(Start::Measured(since));
                self.span.start = since;
            }
            since => reads.straddles |= since < Some(self.span.end),
        }
    }

    /// Extends the open interval to the time of the record that has just joined it.
    #[inline(always)]
    fn accept(&mut self, time: Nanos) -> Outcome {
        self.span.end = time;
        if self.start.is_none() {
            self.start = Some(Start::Measured(time));
            return Outcome::NoStart;
        }
        let active = self.pauses.running_time(&self.span);
        let has_enough_samples = active >= self.shortest
            && (self.pauses.is_empty()
                || self.pauses.is_crowded()
                || active / PAUSED_INTERVAL_FACTOR >= self.shortest - 1);
        let fits = || self.reads.as_ref().is_none_or(|reads| !reads.straddles || active >= self.time_to_fit());
        if has_enough_samples && time >= self.earliest_end && fits() {
            self.has_drawn = true;
            return Outcome::Interval(active);
        }
        Outcome::Nothing
    }

    /// How long an interval must be to hold readings that began before it.
    #[inline]
    fn time_to_fit(&self) -> Nanos {
        let Method::Read { spacing } = self.joining else { return 0 };
        let longest = spacing.map_or(Nanos::MAX, |spacing| spacing.saturating_mul(MAX_SPACINGS_PER_READ));
        self.nominal_time(u64::MAX).min(longest)
    }

    /// About the least time in which the open interval's counts can have occurred, counting at most `most_records`.
    fn nominal_time(&self, most_records: u64) -> Nanos {
        let nominal = match (self.joining, self.open_timing()) {
            (Method::Read { .. }, Some(timing)) => timing.running,
            (Method::Sampled { spacing: Some(spacing) } | Method::Read { spacing: Some(spacing) }, _) => {
                spacing.saturating_mul(self.records.open.min(most_records))
            }
            _ => 0,
        };
        nominal - nominal / 16
    }

    #[inline]
    fn open_timing(&self) -> Option<Timing> {
        Some(self.reads.as_ref()?.timing?.open)
    }

    /// The open interval without any counts. It is as long as its counter ran, and ends where the open interval does.
    ///
    /// An unscaled count occurred only while its counter was on the PMU. We do not know when that was within the
    /// `active` time, but the counter ran at the end, so we place that time there.
    #[inline]
    pub fn open_interval(&self, active: Nanos) -> Interval {
        let timing = self.open_timing();
        let running = timing.filter(|_| self.method != Method::Counted).map(|timing| timing.running);
        let ran = running.filter(|running| (1..active - active / 64).contains(running)).unwrap_or(active);
        let (event, lane, end) = (EventId(0), self.lane, self.span.end);
        // A signed number converts in one instruction.
        let samples = self.records.open as i64 as f64;
        Interval { event, lane, start: end - ran, end, count: 0, idle: 0, amount: 0.0, samples, timing }
    }

    /// Opens the next interval, once the open one has been given out.
    #[inline]
    pub fn reopen(&mut self) {
        let end = self.span.end;
        self.span.start = end;
        self.records.open = 0;
        for column in &mut self.columns {
            column.counts.open = 0;
            column.idle.open = 0;
        }
        if let Some(reads) = &mut self.reads {
            reads.straddles = false;
            reads.timing.iter_mut().for_each(|timing| timing.open = Timing::default());
        }
        if !self.pauses.is_empty() {
            self.pauses.retain(|pause| pause.end > end);
        }
    }

    /// Accepts the candidate, which no record follows. Returns `None` if there is no candidate.
    pub fn accept_last(&mut self) -> Option<Outcome> {
        let time = self.judge.close()?;
        self.shift(time);
        Some(self.accept(time))
    }

    /// Moves all that is pending one stage on, as an empty record would that confirms the time `accepted`.
    fn shift(&mut self, accepted: Nanos) {
        let verdict = Verdict::Confirms(accepted);
        (0..self.columns.len()).for_each(|column| self.add(column, verdict, 0, false));
        self.records.take(verdict, 0);
        if self.reads.is_some() {
            self.add_reading(verdict, None, None);
        }
    }

    /// The time in which the series has counted since it was last closed, given the recording's beginning.
    pub fn measured_span(&self, begin: Nanos, has_records: bool) -> Option<Range<Nanos>> {
        match self.start? {
            Start::Measured(start) => Some(start..self.span.end),
            Start::Task(start) => has_records.then(|| start.max(begin).min(self.span.end)..self.span.end),
        }
    }

    /// Completes the last interval, which is too short to have averaged the jitter out. So that it shows no false
    /// peak, it is stretched to the time that its samples stand for. The share that does not fit before `until` is left.
    pub fn complete_remainder(&mut self, until: Nanos) -> Outcome {
        if self.records.open == 0 {
            return Outcome::Nothing;
        }
        let (end, needed) = (self.span.end, self.nominal_time(SPACINGS_PER_INTERVAL));
        self.pauses.retain(|pause| pause.start < end);
        self.span.end += needed.saturating_sub(self.pauses.running_time(&self.span)).min(until.saturating_sub(end));
        let active = self.pauses.running_time(&self.span);
        // The only interval of a short thread has no neighbours to stand out from.
        if active < needed && (self.has_drawn || !matches!(self.start, Some(Start::Task(_)))) {
            for pending in self.columns.iter_mut().flat_map(|column| [&mut column.counts, &mut column.idle]) {
                let kept = whole_share(pending.open, &(0..active), needed);
                pending.carried += std::mem::replace(&mut pending.open, kept) - kept;
            }
        }
        if active == 0 { Outcome::Nothing } else { Outcome::Interval(active) }
    }

    /// The last accepted time, if there has been one.
    pub fn last_accepted(&self) -> Option<Nanos> {
        self.start.map(|_| self.span.end).or(self.closed_at)
    }

    /// Leaves the series with no known start, and with all that it still holds in the open interval.
    /// The caller must give that out and call [`Series::reopen`].
    pub fn restart(&mut self) {
        self.shift(0);
        self.shift(0);
        self.closed_at = self.last_accepted();
        self.judge = Judge::starting_at(self.closed_at);
        self.pauses = Pauses::default();
        self.start = None;
        self.has_drawn = false;
    }
}
