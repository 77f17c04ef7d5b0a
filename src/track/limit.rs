//! The most that one interval of a series can hold.

use crate::metrics::{Ceiling, EventName, Signal};
use crate::record::{Event, Method, Nanos};

/// A clock's sample may stand for time that another thread used, because the kernel hands a running
/// timer from thread to thread. Such an excess is no fault until it is this many samples long.
const CLOCK_EXCESS_SAMPLES: f64 = 64.0;
/// The same excess where the samples' spacing is unknown.
const CLOCK_EXCESS: Nanos = 1_000_000_000;

/// Whether an event counts CPU time.
pub(crate) fn is_clock(event: &Event) -> bool {
    matches!(EventName::with_alias(&event.name, event.alias.as_deref()).base.as_str(), "cpu-clock" | "task-clock")
}

/// A bound on the amount that can be counted in a given time.
#[derive(Debug, Clone, Copy)]
pub(super) struct Limit {
    per_nanosecond: f64,
    excess: f64,
}

impl Limit {
    /// The limit of an event on one CPU.
    pub fn of(event: &Event) -> Self {
        let per_nanosecond = Ceiling::of(Signal::from(event)).map_or(f64::INFINITY, |ceiling| ceiling.per_nanosecond);
        let per_nanosecond = per_nanosecond / event.in_units(1.0);
        let excess = match event.method {
            _ if !is_clock(event) => 0.0,
            Method::Sampled { spacing: Some(spacing) } => CLOCK_EXCESS_SAMPLES * spacing as f64,
            _ => CLOCK_EXCESS as f64 * per_nanosecond,
        };
        Limit { per_nanosecond, excess }
    }

    /// The limit of so many CPUs together.
    pub fn times(self, cpus: f64) -> Self {
        Limit { per_nanosecond: self.per_nanosecond * cpus, ..self }
    }

    #[inline]
    pub fn allows(self, count: u64, nanos: f64) -> bool {
        count as f64 <= self.per_nanosecond * nanos + self.excess
    }
}
