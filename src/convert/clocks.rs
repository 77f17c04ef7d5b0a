//! Puts a recording on the clock of an application's trace, and says when that cannot be done.

use std::ops::Range;

use super::write::Shift;
use crate::read::AppTrace;
use crate::record::{About, Format, Nanos, Note, NoteKind};
use crate::report::duration;
use crate::setting;

/// A time past this, the year 2001, counts from 1970 and not from a boot.
const WALL_CLOCK_TIMES: Nanos = 1_000_000_000_000_000_000;
/// Linux's number for `CLOCK_REALTIME`.
const REALTIME: i32 = 0;

/// Where a recording goes on the timeline.
#[derive(Debug, Clone)]
pub(super) enum Placement {
    AsRecorded,
    /// Its beginning is shown at this time.
    StartingAt(Nanos),
    /// It is shown on this trace's clock, if both name an instant that they share.
    Beside(AppTrace),
}

/// What puts a recording's times on the clock of `trace`, if the two say how their clocks relate.
pub(super) fn shift_onto(trace: &AppTrace, about: &About) -> Option<Shift> {
    let by_snapshot = trace.instant.as_ref().and_then(|(own_time, times)| {
        let (_, time) = times.iter().find(|(clock, _)| Some(*clock) == about.clock_id)?;
        Some(Shift { from: *time, to: *own_time })
    });
    let is_on_wall_clock = trace.span.as_ref().is_some_and(|span| span.start > WALL_CLOCK_TIMES);
    let by_wall_clock = about.wall_clock.filter(|_| is_on_wall_clock && about.clock_id != Some(REALTIME));
    by_snapshot.or(by_wall_clock.map(|(time, wall_time)| Shift { from: time, to: wall_time }))
}

/// What to tell the user about a recording that covers `span` on its own clock, and is shown beside `trace`.
pub(super) fn mismatch(trace: &AppTrace, about: &About, span: &Range<Nanos>, placement: &Placement) -> Option<Note> {
    let shift = match placement {
        Placement::AsRecorded => Shift::default(),
        Placement::StartingAt(start) => Shift { from: span.start, to: *start },
        Placement::Beside(first) => shift_onto(first, about).unwrap_or_default(),
    };
    let ours = shift.apply(span.start)..shift.apply(span.end);
    let theirs = trace.span.clone().unwrap_or(ours.clone());
    let (name, start_at) = (trace.path.display(), setting("start_at"));
    let gap = theirs.start.saturating_sub(ours.end).max(ours.start.saturating_sub(theirs.end));
    let on_perfs_clock = about.format == Format::PerfData && about.clock_id.is_none();
    let is_placed = matches!(placement, Placement::StartingAt(_));
    let message = if gap > 0 {
        let remedy = match about.format {
            Format::PerfData if on_perfs_clock => "record with `perf record -k CLOCK_MONOTONIC`",
            Format::PerfData => {
                "have the application take its times from the recording's clock, or from the wall clock"
            }
            _ => "its times count from its own start, so give that",
        };
        let other_way = if about.format == Format::PerfData { ", or give a start" } else { "" };
        format!(
            "it does not line up with {name}, whose times are {} away, so the two are on different clocks or from \
             different runs; {remedy}{other_way} with {start_at}, which takes a time or {name}",
            duration(gap)
        )
    } else if on_perfs_clock && !is_placed {
        format!(
            "it is on perf's own clock, which drifts from that of {name}, so the two may be milliseconds or seconds \
             apart; record with `perf record -k CLOCK_MONOTONIC`"
        )
    } else {
        return None;
    };
    Some(NoteKind::ClockMismatch.warning(message))
}
