//! What a tracker knows once its recording has ended.

use std::ops::Range;

use crate::record::{About, Event, Nanos, Note, Run, Split, Status, Timing};

/// The totals of one recording, within the selection.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Tracked {
    /// What the recording says of itself.
    pub about: About,
    /// The selected events, in the recording's order.
    pub events: Vec<TrackedEvent>,
    /// The places that counts were split among.
    pub lanes: Vec<Lane>,
    /// The runs, in order. Each has its `elapsed` filled in from timestamps if the recording states none.
    /// Its event ids are positions in `events`.
    pub runs: Vec<Run>,
    /// The recording's beginning, which windows are counted from.
    pub begin: Option<Nanos>,
    /// From the first to the last record within the window.
    pub span: Option<Range<Nanos>>,
    /// What was odd or lost.
    pub diagnostics: Diagnostics,
    /// The tracker's own notes. The source returns its notes itself.
    pub notes: Vec<Note>,
    /// Whether the source delivered the whole recording.
    pub complete: bool,
}

/// The totals of one event. Amounts are in units of 10^-[`Event::decimals`].
#[derive(Debug, Clone)]
pub struct TrackedEvent {
    /// The event.
    pub event: Event,
    /// Whether it has a figure at all.
    pub status: Status,
    /// Its samples, rows, non-zero deltas or readings.
    pub samples: u64,
    /// Its intervals' counts plus `undrawn`.
    pub total: u64,
    /// The part of `total` that has no interval to stand in.
    pub undrawn: u64,
    /// The part of `total` that was sampled in the idle task, and so is not utilisation.
    pub idle: u64,
    /// The part of `undrawn` that was in intervals with more than a machine can count.
    pub impossible: u64,
    /// What was counted after `measured_to`, and is no part of `total`.
    pub excluded: u64,
    /// Its counters' summed times, if the recording has them.
    pub timing: Option<Timing>,
    /// How often the kernel throttled it.
    pub throttles: u64,
    /// Its total in each lane that has one, by index into [`Tracked::lanes`], in the lanes' natural order.
    pub per_lane: Vec<(usize, u64)>,
    /// The idle task's part of each entry of `per_lane`.
    pub idle_per_lane: Vec<u64>,
    /// Its total in each of [`Tracked::runs`]; `None` where it was not counted.
    pub per_run: Vec<Option<u64>>,
    /// `per_run` as counted, before the recorder scaled it for multiplexing.
    pub unscaled_per_run: Vec<Option<u64>>,
    /// Its readings, if it is a value.
    pub readings: Option<Readings>,
}

/// A summary of a value's readings.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Readings {
    /// The latest.
    pub last: u64,
    /// The lowest.
    pub min: u64,
    /// The highest.
    pub max: u64,
}

/// One place that counts are split among: a CPU, a thread, a socket.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Lane {
    /// The kind of place, or `None` for counts that name no place.
    pub split: Option<Split>,
    /// Its number or label: `2`, `S0-D0-C1`. Empty for the package, and where `split` is `None`.
    pub key: String,
    /// The thread's or process's name.
    pub name: Option<String>,
    /// Orders lanes of one kind.
    pub rank: i64,
}

impl Lane {
    /// What tracks and messages call it: `CPU 2`, `Package`, or `Total` for counts that name no place.
    pub fn title(&self) -> String {
        format!("{} {}", self.split.map_or("Total", Split::title), self.key).trim_end().into()
    }
}

/// Counts of what was odd or lost.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Diagnostics {
    /// Records whose time is before their series' previous one.
    pub backwards: u64,
    /// Records whose time equals their series' previous one.
    pub empty: u64,
    /// Records after `measured_to`.
    pub late: u64,
    /// Records or samples that the recorder says it lost.
    pub lost_records: u64,
    /// Times that the kernel throttled an event.
    pub throttled: u64,
}
