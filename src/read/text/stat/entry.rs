//! Rows that wait for their interval or report to end, and what a list of them shows.

use super::names::{NameId, PlaceId};
use super::row::Remarks;
use crate::record::{Nanos, Status, Timing};

/// A row whose names are numbered.
#[derive(Clone, Copy)]
pub(super) struct Entry {
    pub name: NameId,
    pub place: PlaceId,
    pub amount: Result<u64, Status>,
    pub running: Option<Nanos>,
    pub remarks: Remarks,
}

impl Entry {
    #[inline]
    pub fn series(&self) -> (NameId, PlaceId) {
        (self.name, self.place)
    }

    #[inline]
    pub fn is_multiplexed(&self) -> bool {
        self.remarks.running.is_some_and(|percent| percent < 100.0)
    }

    /// The row's enabled and running times. The form for people has only a percentage, which is then applied to `span`.
    #[inline]
    pub fn timing(&self, span: Nanos) -> Timing {
        let Some(percent) = self.remarks.running.filter(|_| self.is_multiplexed()) else {
            let running = self.running.unwrap_or(span);
            return Timing { enabled: running, running };
        };
        // A counter with a count did run, though its percentage may round to 0.
        let share = fraction(percent).max(0.00005);
        match self.running {
            Some(running) => Timing { enabled: (running as f64 / share).round() as Nanos, running },
            None => Timing { enabled: span, running: (span as f64 * share).round() as Nanos },
        }
    }
}

/// The fraction that a percentage with two decimals stands for.
pub(super) fn fraction(percent: f32) -> f64 {
    (f64::from(percent) * 100.0).round() / 10_000.0
}

/// The sum of rows, unless one was multiplexed.
#[inline]
pub(super) fn unscaled_total(entries: &[Entry]) -> Option<u64> {
    let add =
        |total: u64, entry: &Entry| total.checked_add(entry.amount.unwrap_or(0)).filter(|_| !entry.is_multiplexed());
    entries.iter().try_fold(0, add)
}

/// How many rows each run has. Runs appended without `-o` have nothing between them, and show only by repeating their rows.
pub(super) fn rows_per_run(entries: &[Entry]) -> usize {
    let period = shortest_period(entries);
    // One run's counters often agree in their run time to the nanosecond, and the counters of two runs never do.
    let ran_together = || period == 1 && entries[0].running > Some(0) && entries[0].running == entries[1].running;
    if entries.len() < 2 * period || ran_together() { entries.len() } else { period }
}

/// The least shift after which the series repeat, by Knuth, Morris and Pratt's table of borders.
fn shortest_period(entries: &[Entry]) -> usize {
    let mut borders = vec![0; entries.len()];
    let mut border = 0;
    for (at, entry) in entries.iter().enumerate().skip(1) {
        while border > 0 && entries[border].series() != entry.series() {
            border = borders[border - 1];
        }
        border += usize::from(entries[border].series() == entry.series());
        borders[at] = border;
    }
    entries.len() - border
}
