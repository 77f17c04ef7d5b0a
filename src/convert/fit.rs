//! Keeps a trace small enough to open in a second or two, whatever the recording's size.
//!
//! The recording is read once. What would be written is held back, thinned whenever it grows too large,
//! and written at the end. A recording that is small already loses nothing.

mod branches;
mod intervals;
mod pool;
mod processes;
mod samples;
mod threads;

pub(super) use branches::HeldBranches;
pub(super) use intervals::{HeldIntervals, Holding};
pub(super) use processes::Folding;
pub(super) use samples::HeldSamples;
pub(super) use threads::{HeldActivities, HeldSlices};

use super::{Contents, TraceFormat};
use crate::record::{Note, NoteKind};
use crate::setting;

/// A browser tab gives Perfetto about 2 GB.
const PERFETTO_HEAP: u64 = 1_500_000_000;
/// Perfetto's interface takes 1 to 3 ms for each process.
const MAX_PROCESSES: u64 = 4000;
/// chrome://tracing fails near 256 MB.
const JSON_BYTES: u64 = 250_000_000;

/// Says what was thinned, if anything was.
pub(super) fn note(changes: &[String]) -> Option<Note> {
    let [fit, from, to] = ["fit", "from", "to"].map(setting);
    let message = format!(
        "{fit} {}; totals are exact, and {from} and {to} cut a window with more detail",
        changes.join(", and ")
    );
    (!changes.is_empty()).then(|| NoteKind::LeftOut.info(message))
}

impl Contents {
    /// Whether a browser is likely to run out of memory on it, or to stall.
    pub fn is_too_big(&self, format: TraceFormat) -> bool {
        // These are the bytes of Perfetto's heap that a point, a sample and a byte of the file take.
        let heap = 100 * self.points + 260 * self.samples + 2 * self.bytes;
        match format {
            TraceFormat::Perfetto => heap > PERFETTO_HEAP || self.processes > MAX_PROCESSES,
            TraceFormat::Chrome | TraceFormat::FuchsiaChrome => self.bytes > JSON_BYTES,
            TraceFormat::Csv => false,
        }
    }
}
