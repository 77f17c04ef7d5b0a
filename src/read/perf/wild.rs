//! Decides which outlying times are damaged, and gives those records the time of their neighbours in the file.

use std::ops::RangeInclusive;

use super::intake::Entry;
use super::kind;
use crate::order::Outlier;
use crate::read::fields::Order;
use crate::read::wild::{MINUTE, MovedTimes, is_wild};
use crate::record::Nanos;

/// A process may have begun long before its samples, so a record that is no sample must be this far off.
const WILD_RECORD: Nanos = 24 * 60 * MINUTE;

pub struct WildTimes {
    order: Order,
    /// The times of the first and last sample, if the header gives them.
    stated: Option<RangeInclusive<Nanos>>,
    pub moved: MovedTimes,
}

impl WildTimes {
    pub fn new(order: Order, stated: Option<RangeInclusive<Nanos>>) -> Self {
        WildTimes { order, stated, moved: MovedTimes::default() }
    }

    /// Changes the time in `record` if it is wild, and returns whether it is.
    pub fn repair(&mut self, record: &mut [u8], outlier: Outlier) -> bool {
        let is_sample = Entry::parse(record).is_some_and(|entry| entry.kind == kind::SAMPLE);
        let is_far = is_wild(outlier.distance, outlier.span);
        let is_wild = is_far && outlier.distance > WILD_RECORD
            || is_sample && self.stated.as_ref().map_or(is_far, |stated| !stated.contains(&outlier.time));
        if is_wild {
            let [wild, likely] =
                [outlier.time, outlier.likely_time].map(|time| self.order.word(time.to_le_bytes()).to_le_bytes());
            // Some records hold their time twice.
            record.as_chunks_mut().0.iter_mut().skip(1).filter(|word| **word == wild).for_each(|word| *word = likely);
            self.moved.add(outlier.time, outlier.likely_time);
        }
        is_wild
    }
}
