//! The interval rule: which records of a series make up one interval, and over what time it is drawn.
//!
//! Events that are read together have the same times, so they share one series and each has a column in it.

use std::ops::{AddAssign, Range};

use super::judge::{Judge, Oddity, Verdict};
use super::limit::Limit;
use super::pauses::Pauses;
use super::share::whole_share;
use super::{Interval, LAST_TIME, LaneId};
use crate::record::{Count, EventId, Method, Nanos, Timing};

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

/// A number of records, and the sum of their counters' times.
#[derive(Debug, Clone, Copy, Default)]
struct Records {
    number: u64,
    timing: Option<Timing>,
}

impl AddAssign for Records {
    #[inline]
    fn add_assign(&mut self, other: Records) {
        self.number += other.number;
        Timing::add_to(&mut self.timing, other.timing);
    }
}

/// What has not been given out yet, in the three stages that it goes through.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Pending<T> {
    /// The record that is being added, and earlier ones with odd times, which join the next good one.
    pub arrived: T,
    /// The record whose time the [`Judge`] has yet to accept.
    candidate: T,
    /// The accepted records of the interval that is being joined.
    pub open: T,
}

impl<T: AddAssign + Default> Pending<T> {
    /// Makes what has arrived the candidate. The previous candidate is accepted, or else joins the new one.
    #[inline]
    fn advance(&mut self, accepts: bool) {
        if accepts {
            self.open += std::mem::take(&mut self.candidate);
        }
        self.candidate += std::mem::take(&mut self.arrived);
    }
}

/// One event of a series.
#[derive(Debug)]
pub(super) struct Column {
    pub event: EventId,
    pub limit: Limit,
    pub pending: Pending<Amount>,
    /// The sum of what has been given out within the selection.
    pub total: Amount,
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
    records: Pending<Records>,
    /// When the candidate's counter was last read, if the recording says.
    since: Option<Nanos>,
    /// Whether some of the open interval's counts may have occurred before its start.
    straddles: bool,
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
            since: None,
            straddles: false,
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

    /// Takes the time of a record whose amounts have been added to the columns' [`Pending::arrived`].
    #[inline(always)]
    pub fn advance(&mut self, time: Nanos, count: &Count) -> Outcome {
        self.records.arrived += Records { number: 1, timing: count.timing };
        let verdict = self.judge.next(time);
        if let Verdict::Rejects(oddity) = verdict {
            return Outcome::Odd(oddity, time);
        }
        self.advance_stages(matches!(verdict, Verdict::Confirms(_)));
        self.pauses.sampled_at(time);
        let since = std::mem::replace(&mut self.since, count.since.filter(|_| self.records.candidate.number == 1));
        match verdict {
            Verdict::Confirms(accepted) => self.accept(accepted, since),
            Verdict::Overrules(wild) => Outcome::Odd(Oddity::Backwards, wild),
            _ => Outcome::Nothing,
        }
    }

    #[inline(always)]
    fn advance_stages(&mut self, accepts: bool) {
        self.records.advance(accepts);
        self.columns.iter_mut().for_each(|column| column.pending.advance(accepts));
    }

    /// Extends the open interval to the time of the record that has just joined it, which was last read at `since`.
    #[inline(always)]
    fn accept(&mut self, time: Nanos, since: Option<Nanos>) -> Outcome {
        match since.map(|since| since.max(self.closed_at.unwrap_or(0))).filter(|&since| since < time) {
            Some(since) if self.start.is_none() || since >= self.span.end && self.records.open.number == 1 => {
                self.start.get_or_insert(Start::Measured(since));
                self.span.start = since;
            }
            since => self.straddles |= since < Some(self.span.end),
        }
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
        if has_enough_samples && time >= self.earliest_end && (!self.straddles || active >= self.time_to_fit()) {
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
        let nominal = match (self.joining, self.records.open.timing) {
            (Method::Read { .. }, Some(timing)) => timing.running,
            (Method::Sampled { spacing: Some(spacing) } | Method::Read { spacing: Some(spacing) }, _) => {
                spacing.saturating_mul(self.records.open.number.min(most_records))
            }
            _ => 0,
        };
        nominal - nominal / 16
    }

    /// The open interval without any counts. It is as long as its counter ran, and ends where the open interval does.
    ///
    /// An unscaled count occurred only while its counter was on the PMU. We do not know when that was within the
    /// `active` time, but the counter ran at the end, so we place that time there.
    #[inline]
    pub fn open_interval(&self, active: Nanos) -> Interval {
        let Records { number, timing } = self.records.open;
        let running = timing.filter(|_| self.method != Method::Counted).map(|timing| timing.running);
        let ran = running.filter(|running| (1..active - active / 64).contains(running)).unwrap_or(active);
        let (event, lane, end) = (EventId(0), self.lane, self.span.end);
        // A signed number converts in one instruction.
        let samples = number as i64 as f64;
        Interval { event, lane, start: end - ran, end, count: 0, idle: 0, amount: 0.0, samples, timing }
    }

    /// Opens the next interval, once the open one has been given out.
    #[inline]
    pub fn reopen(&mut self) {
        let end = self.span.end;
        self.span.start = end;
        self.straddles = false;
        self.records.open = Records::default();
        self.columns.iter_mut().for_each(|column| column.pending.open = Amount::default());
        if !self.pauses.is_empty() {
            self.pauses.retain(|pause| pause.end > end);
        }
    }

    /// Accepts the candidate, which no record follows. Returns `None` if there is no candidate.
    pub fn accept_last(&mut self) -> Option<Outcome> {
        let time = self.judge.close()?;
        self.advance_stages(true);
        Some(self.accept(time, self.since))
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
        if self.records.open.number == 0 {
            return Outcome::Nothing;
        }
        let (end, needed) = (self.span.end, self.nominal_time(SPACINGS_PER_INTERVAL));
        self.pauses.retain(|pause| pause.start < end);
        self.span.end += needed.saturating_sub(self.pauses.running_time(&self.span)).min(until.saturating_sub(end));
        let active = self.pauses.running_time(&self.span);
        // The only interval of a short thread has no neighbours to stand out from.
        if active < needed && (self.has_drawn || !matches!(self.start, Some(Start::Task(_)))) {
            for Column { pending, .. } in &mut self.columns {
                let Amount { count, idle } = pending.open;
                let kept = whole_share(count, &(0..active), needed);
                pending.open = Amount { count: kept, idle: whole_share(idle, &(0..active), needed) };
                pending.arrived += Amount { count: count - kept, idle: (idle - pending.open.idle).min(count - kept) };
            }
        }
        if active == 0 { Outcome::Nothing } else { Outcome::Interval(active) }
    }

    /// The last accepted time, if there has been one.
    pub fn last_accepted(&self) -> Option<Nanos> {
        self.start.map(|_| self.span.end).or(self.closed_at)
    }

    /// Leaves the series with no known start, and with all that it still holds in the columns' [`Pending::open`].
    /// The caller must give that out and call [`Series::reopen`].
    pub fn restart(&mut self) {
        self.advance_stages(true);
        self.advance_stages(true);
        self.closed_at = self.last_accepted();
        self.judge = Judge::starting_at(self.closed_at);
        self.pauses = Pauses::default();
        self.start = None;
        self.has_drawn = false;
    }
}
