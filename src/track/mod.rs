//! Judges timestamps, and turns counts into intervals.

mod result;

pub use result::{Diagnostics, Lane, Readings, Tracked, TrackedEvent};

use crate::record::{Nanos, Split};
use crate::select::Selection;

/// How to divide a recording's counts.
#[derive(Debug, Clone, Default)]
pub struct TrackOptions {
    /// The split. By default it is the CPU where records carry one, else the thread.
    pub by: Option<Split>,
    /// Evens the intervals out to this width. `Some(0)` keeps one interval per sample.
    pub bucket: Option<Nanos>,
    /// When counting began, on the recording's clock, for formats that do not say.
    pub measured_from: Option<Nanos>,
    /// When counting ended. Later counts are excluded.
    pub measured_to: Option<Nanos>,
    /// The part of the recording to keep.
    pub selection: Selection,
}
