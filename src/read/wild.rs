//! The rule for calling a time damaged, which all readers share.
//!
//! An idle program may well have one record long after all others, so a time must be very far off to be called wild.

use crate::record::{Nanos, Note, NoteKind};
use crate::report::{counted, exact_time};

pub const MINUTE: Nanos = 60_000_000_000;

/// Whether a lone time is wild, at this distance from other times that span so long.
pub fn is_wild(distance: Nanos, span: Nanos) -> bool {
    distance > span.saturating_mul(100).max(10 * MINUTE)
}

/// The wild times that a reader has replaced.
#[derive(Debug, Default)]
pub struct MovedTimes {
    /// The first wild time, and what replaced it.
    first: Option<(Nanos, Nanos)>,
    number: u64,
}

impl MovedTimes {
    pub fn add(&mut self, wild: Nanos, likely: Nanos) {
        self.first.get_or_insert((wild, likely));
        self.number += 1;
    }

    pub fn note(&self) -> Option<Note> {
        let (wild, likely) = self.first?;
        Some(NoteKind::OddTimes.warning(format!(
            "{} in all: a record at {} lies far from all others, so it is moved to its place in the file, at {}",
            counted(self.number, "wild timestamp"),
            exact_time(wild),
            exact_time(likely)
        )))
    }
}
