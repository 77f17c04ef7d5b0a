//! Keeps curves of CPU time below the number of CPUs that they had, without changing their area.
//!
//! A clock's sample stands for a whole period, even if its thread ran for less than that since its previous
//! sample. And without context switches, a thread's samples are spread over time in which it slept. Both put
//! CPU time at slightly wrong moments. What does not fit an interval is therefore drawn in the next.

use std::ops::Range;

use crate::record::{Event, Nanos};

/// The highest value that a family's curves show.
#[derive(Debug, Clone, Copy)]
pub(in crate::convert) struct Cap {
    /// The value that stands for one busy CPU.
    pub one_cpu: f64,
    /// The same, with the room that the jitter of timestamps needs.
    pub per_cpu: f64,
    /// Whether it holds for threads too. `perf stat` adds a thread's children to it.
    pub holds_for_tasks: bool,
    /// Whether an excess that is left at the end lengthens the curve, so that its area stays exact.
    pub keeps_area: bool,
    /// How many CPUs the `All` curve has, or infinity.
    pub machine_cpus: f64,
}

impl Cap {
    /// For a clock's nanoseconds per second.
    pub fn of_clock(machine_cpus: f64) -> Self {
        Cap { one_cpu: 1e9, per_cpu: 1.01e9, holds_for_tasks: true, keeps_area: true, machine_cpus }
    }

    /// For `CPUs utilized`.
    pub fn of_utilization(clock: &Event, machine_cpus: f64) -> Self {
        Cap { one_cpu: 1.0, per_cpu: 1.0, holds_for_tasks: clock.method.is_sampled(), keeps_area: false, machine_cpus }
    }
}

/// Applies a [`Cap`] to one curve.
#[derive(Debug, Clone, Copy)]
pub(super) struct Leveller {
    highest: f64,
    one_cpu: f64,
    keeps_area: bool,
    /// The area that has not been drawn yet: a value times nanoseconds.
    excess: f64,
}

impl Leveller {
    /// Changes no value.
    pub const NONE: Leveller = Leveller { highest: f64::INFINITY, one_cpu: 1.0, keeps_area: false, excess: 0.0 };

    pub fn new(cap: Option<Cap>, cpus: f64) -> Self {
        cap.map_or(Leveller::NONE, |Cap { one_cpu, per_cpu, keeps_area, .. }| Leveller {
            highest: per_cpu * cpus,
            one_cpu,
            keeps_area,
            excess: 0.0,
        })
    }

    /// The value to show for `span` in place of `value`.
    #[inline]
    pub fn level(&mut self, value: f64, span: &Range<Nanos>) -> f64 {
        if self.highest == f64::INFINITY {
            return value;
        }
        // A busy thread is above its cap about half of the time, at random, so a branch on that would be slow.
        let nanos = (span.end - span.start).max(1) as i64 as f64;
        let wanted = value + self.excess / nanos;
        self.excess = (self.excess + (value - self.highest) * nanos).max(0.0);
        wanted.min(self.highest)
    }

    /// The CPU time that has not been drawn yet.
    pub fn excess_nanos(&self) -> Nanos {
        (self.excess / self.one_cpu).round() as Nanos
    }

    /// How much longer the curve must be to hold its excess, if it must.
    pub fn time_for_excess(&self) -> Option<Nanos> {
        (self.keeps_area && self.excess > 0.0).then(|| (self.excess / self.highest) as Nanos + 1)
    }
}
