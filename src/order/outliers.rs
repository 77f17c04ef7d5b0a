//! Finds lone records whose times lie far from all others.
//!
//! Sorting would move a record with a damaged time to the very start or end, where nothing shows that it is out of order.

use std::ops::RangeInclusive;

use super::{Batch, Consumer, Key, UNTIMED};
use crate::record::Nanos;

/// At most so many records at each end of a batch are looked at, and at most one in so many.
const MOST_OUTLIERS: usize = 8;

/// A record that lies further from the others than they span, while its neighbours in the file lie among them.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Outlier {
    pub time: Nanos,
    /// How far it is from the other records, and how much time those span.
    pub distance: Nanos,
    pub span: Nanos,
    /// A time that fits its place in the file.
    pub likely_time: Nanos,
}

#[derive(Debug, Default)]
pub(super) struct Outliers {
    /// The times of all records so far, without those at the ends of each batch.
    usual: Option<RangeInclusive<Nanos>>,
}

impl Outliers {
    /// Lets `consumer` repair the outliers of a sorted batch. If it repairs any, the batch must be sorted again.
    pub fn repair(&mut self, Batch { bytes, keys }: &mut Batch, consumer: &mut impl Consumer) -> bool {
        let first = keys.partition_point(|key| key.time <= UNTIMED);
        let keys = &mut keys[first..];
        let ends = (keys.len() / MOST_OUTLIERS).min(MOST_OUTLIERS);
        if ends == 0 {
            return false;
        }
        let own = keys[ends].time..=keys[keys.len() - 1 - ends].time;
        let (start, end) = self.usual.take().unwrap_or(own.clone()).into_inner();
        let (start, end) = (start.min(*own.start()), end.max(*own.end()));
        self.usual = Some(start..=end);
        let distance = |time: Nanos| start.saturating_sub(time).max(time.saturating_sub(end));
        let is_far = |key: &Key| distance(key.time) > end - start;
        let mut has_repaired = false;
        for index in (0..ends).chain(keys.len() - ends..keys.len()) {
            let key = keys[index];
            if !is_far(&key) {
                continue;
            }
            let before = keys.iter().filter(|other| other.start < key.start).max_by_key(|other| other.start);
            let after = keys.iter().filter(|other| other.start > key.start).min_by_key(|other| other.start);
            let likely_time = match (before, after) {
                _ if before.into_iter().chain(after).any(is_far) => continue,
                (Some(before), Some(after)) if before.time < after.time => before.time.midpoint(after.time),
                (Some(before), _) => before.time.saturating_add(1),
                (None, after) => after.map_or(start, |after| after.time - 1),
            };
            let outlier = Outlier { time: key.time, distance: distance(key.time), span: end - start, likely_time };
            if consumer.repair(&mut bytes[key.range()], outlier) {
                keys[index].time = likely_time;
                has_repaired = true;
            }
        }
        has_repaired
    }
}
