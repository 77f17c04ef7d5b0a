//! Marks the totals that no machine could have counted.

use super::{Amount, By, EventTotal, Tally};
use crate::metrics::Ceiling;
use crate::record::Split;
use crate::record::cpu_list::MAX_CPUS;

/// Counters do not start and stop at the very instants that a run's duration is measured between.
const DURATION_MARGIN: f64 = 1.25;
/// `perf stat` starts the counters of a large machine one by one, and only then its clock.
const COUNTING_MARGIN_NS: f64 = 0.25e9;
/// A count with no known start, such as a first sample, is taken to cover no more than this on each CPU.
const LONGEST_UNDRAWN_NS: f64 = 3600e9;

impl Tally {
    /// Marks its impossible events. This must come before a merge, which would hide one run among the others.
    pub(super) fn mark_impossible(&mut self) {
        for position in 0..self.events.len() {
            self.events[position].impossible |= self.is_possible(&self.events[position]) == Some(false);
        }
    }

    /// Gives `None` where nothing bounds the event's total.
    fn is_possible(&self, event: &EventTotal) -> Option<bool> {
        let ceiling = Ceiling::of(event.signal()).filter(|_| !event.is_mean())?;
        let duration = self.duration_of(self.runs_of(event))? as f64 * DURATION_MARGIN;
        let (nanos, undrawn) = match event.sampled {
            true => (duration, event.undrawn.map_or(0.0, Amount::to_f64)),
            false => (duration + COUNTING_MARGIN_NS * event.runs.len() as f64, 0.0),
        };
        let shares = event.shares(By::Place(Split::Cpu)).or(event.shares(By::Place(Split::Thread)));
        // Thread 0 is the idle task of every CPU, and -1 is any thread that has already gone.
        let is_one_cpu = |place: &str| event.shares(By::Place(Split::Cpu)).is_some() || !matches!(place, "0" | "-1");
        let singles: Vec<f64> =
            shares.into_iter().flatten().filter(|(place, _)| is_one_cpu(place)).map(|(_, n)| n.to_f64()).collect();
        let total = event.total?.to_f64();
        let cpus = if singles.iter().sum::<f64>() >= total { singles.len() as f64 } else { MAX_CPUS.into() };
        Some(
            singles.iter().all(|share| ceiling.allows(share - undrawn, nanos, 1.0))
                && ceiling.allows(total - undrawn, nanos, cpus)
                && ceiling.allows(undrawn, LONGEST_UNDRAWN_NS.max(nanos), cpus),
        )
    }
}
