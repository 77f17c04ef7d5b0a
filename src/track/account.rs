//! The running totals of one event.

use super::limit::Limit;
use super::series::Amount;
use super::{LaneId, Readings, Tracked, TrackedEvent};
use crate::record::{Event, Nanos, Status, Timing};
use crate::{Error, Result};

/// A day of runs, one a second, with a hundred events.
pub(super) const MAX_FIGURES: usize = 10_000_000;

/// Where an event's counts go: the group of events that it is read with, and its column in that group's series.
#[derive(Debug, Clone, Copy)]
pub(super) struct Membership {
    pub group: u32,
    pub column: u32,
}

pub(super) struct Account {
    pub totals: TrackedEvent,
    /// `None` if the event is not selected.
    pub membership: Option<Membership>,
    pub limit: Limit,
    /// Everything that arrived, selected or not. While this does not overflow, no other sum does.
    arrived: u64,
    run: RunTotals,
    last_reading_at: Nanos,
}

#[derive(Default)]
struct RunTotals {
    is_counted: bool,
    /// The event's total when the run began.
    before: u64,
    /// The run's counts as they arrived, and how much of that the recorder added by scaling.
    scaled: u64,
    added_by_scaling: u64,
}

impl Account {
    pub fn new(event: &Event, membership: Option<Membership>, earlier_runs: usize) -> Self {
        let totals = TrackedEvent {
            event: event.clone(),
            status: event.status_if_silent,
            samples: 0,
            total: 0,
            undrawn: 0,
            idle: 0,
            impossible: 0,
            excluded: 0,
            timing: None,
            throttles: 0,
            per_lane: Vec::new(),
            idle_per_lane: Vec::new(),
            per_run: vec![silent_run(event); earlier_runs],
            unscaled_per_run: vec![silent_run(event); earlier_runs],
            readings: None,
        };
        Account {
            totals,
            membership,
            limit: Limit::of(event),
            arrived: 0,
            run: RunTotals::default(),
            last_reading_at: 0,
        }
    }

    /// Notes that the event has a figure in this run.
    pub fn set_counted(&mut self) {
        self.totals.status = Status::Counted;
        self.run.is_counted = true;
    }

    /// Notes a count's arrival. Its amount is added to the total later, when its series gives it out.
    #[inline]
    pub fn enter(&mut self, amount: u64, is_sample: bool) -> Result<()> {
        self.arrived = self.arrived.checked_add(amount).ok_or_else(|| overflow(&self.totals.event.name))?;
        self.totals.samples += u64::from(is_sample);
        Ok(())
    }

    /// Notes how much of a count the recorder added, when it scaled the count for multiplexing.
    pub fn add_scaled(&mut self, amount: u64, Timing { enabled, running }: Timing) {
        self.run.scaled += amount;
        if running < enabled {
            self.run.added_by_scaling +=
                (u128::from(amount) * u128::from(enabled - running) / u128::from(enabled)) as u64;
        }
    }

    /// Adds a reading to the event's summary. A reading with an odd time counts too, though it is not drawn.
    pub fn add_reading(&mut self, time: Nanos, value: u64) {
        self.totals.status = Status::Counted;
        self.totals.samples += 1;
        let readings = self.totals.readings.get_or_insert(Readings { last: value, min: value, max: value });
        readings.min = readings.min.min(value);
        readings.max = readings.max.max(value);
        if time >= self.last_reading_at {
            readings.last = value;
            self.last_reading_at = time;
        }
    }

    /// Adds the total of one of its series. Series must come lane by lane.
    pub fn add_to_lane(&mut self, lane: LaneId, Amount { count, idle }: Amount) {
        let totals = &mut self.totals;
        if totals.per_lane.last().is_none_or(|&(last, _)| last != lane.index()) {
            totals.per_lane.push((lane.index(), 0));
            totals.idle_per_lane.push(0);
        }
        let position = totals.per_lane.len() - 1;
        totals.per_lane[position].1 += count;
        totals.idle_per_lane[position] += idle;
        totals.idle += idle;
    }

    pub fn end_run(&mut self) {
        let totals = &mut self.totals;
        let run = std::mem::replace(&mut self.run, RunTotals { before: totals.total, ..RunTotals::default() });
        let counted = run.is_counted.then_some(totals.total - run.before).or(silent_run(&totals.event));
        let added = |sum: u64| u128::from(sum) * u128::from(run.added_by_scaling) / u128::from(run.scaled.max(1));
        totals.per_run.push(counted);
        totals.unscaled_per_run.push(counted.map(|sum| sum - added(sum) as u64));
    }
}

impl Tracked {
    /// Refuses more than memory should hold: each event has an entry for every run, even for runs that lack the event.
    pub(crate) fn check_size(events: usize, runs: usize) -> Result<()> {
        if events.saturating_mul(runs) > MAX_FIGURES {
            return Err(Error::TooLarge(format!(
                "{events} events in {runs} runs are more than {MAX_FIGURES} figures, which is the limit"
            )));
        }
        Ok(())
    }
}

/// An event's total in a run that has no count of it.
fn silent_run(event: &Event) -> Option<u64> {
    (event.status_if_silent == Status::Counted).then_some(0)
}

#[cold]
fn overflow(event: &str) -> Error {
    Error::Unusable(format!("the counts of {event} add up to more than 64 bits hold, so the recording is corrupt"))
}
