//! Decides which outlying times are damaged, and gives those records the time of their neighbours in the file.
//!
//! An idle program may well have one sample long after all others, so a time must be very far off to be called wild.

use std::ops::RangeInclusive;

use super::intake::Entry;
use super::kind;
use crate::order::Outlier;
use crate::read::fields::Order;
use crate::record::{Nanos, Note, NoteKind};
use crate::report::{counted, exact_time};

const MINUTE: Nanos = 60_000_000_000;
/// How far off a sample must be where the header does not give the samples' times, and any record in any case.
const WILD_SAMPLE: Nanos = 10 * MINUTE;
const WILD_RECORD: Nanos = 24 * 60 * MINUTE;
/// It must also be this many times further off than the other records span.
const WILD_FACTOR: u64 = 100;

pub struct WildTimes {
    order: Order,
    /// The times of the first and last sample, if the header gives them.
    stated: Option<RangeInclusive<Nanos>>,
    /// The first wild time, and how many there were.
    found: Option<(Outlier, u64)>,
}

impl WildTimes {
    pub fn new(order: Order, stated: Option<RangeInclusive<Nanos>>) -> Self {
        WildTimes { order, stated, found: None }
    }

    /// Changes the time in `record` if it is wild, and returns whether it is.
    pub fn repair(&mut self, record: &mut [u8], outlier: Outlier) -> bool {
        let is_sample = Entry::parse(record).is_some_and(|entry| entry.kind == kind::SAMPLE);
        let is_beyond = |least: Nanos| outlier.distance > least.max(outlier.span.saturating_mul(WILD_FACTOR));
        let is_wild = is_beyond(WILD_RECORD)
            || is_sample
                && self.stated.as_ref().map_or(is_beyond(WILD_SAMPLE), |stated| !stated.contains(&outlier.time));
        if is_wild {
            let [wild, likely] =
                [outlier.time, outlier.likely_time].map(|time| self.order.word(time.to_le_bytes()).to_le_bytes());
            // Some records hold their time twice.
            record.as_chunks_mut().0.iter_mut().skip(1).filter(|word| **word == wild).for_each(|word| *word = likely);
            self.found.get_or_insert((outlier, 0)).1 += 1;
        }
        is_wild
    }

    pub fn note(&self) -> Option<Note> {
        let (Outlier { time, likely_time, .. }, number) = self.found?;
        Some(NoteKind::OddTimes.warning(format!(
            "{} in all: a record at {} lies far from all others, so it is moved to its place in the file, at {}",
            counted(number, "wild timestamp"),
            exact_time(time),
            exact_time(likely_time)
        )))
    }
}
