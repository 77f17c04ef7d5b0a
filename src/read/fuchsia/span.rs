//! Finds when a recording began and ended, though a buffer's first or last time may be wild.
//!
//! The tracker sees a wild time among others by their order. One that is too early at the start of a buffer,
//! or too late at its end, is in order, and shows only by its distance.

use std::ops::RangeInclusive;

use crate::read::wild::{MovedTimes, is_wild};
use crate::record::Nanos;

/// Fewer times say too little about how long the recording is.
const ENOUGH_TIMES: usize = 8;

/// The first and last three times of one buffer.
#[derive(Debug, Default)]
pub struct BufferEnds {
    first: [Nanos; 3],
    last: [Nanos; 3],
    times: usize,
}

impl BufferEnds {
    pub fn add(&mut self, time: Nanos) {
        self.first.get_mut(self.times).into_iter().for_each(|slot| *slot = time);
        self.last = [self.last[1], self.last[2], time];
        self.times += 1;
    }

    /// The first time may also be wildly late, which makes the second the earliest.
    fn earliest(&self) -> Option<Nanos> {
        self.first[..self.times.min(2)].iter().copied().min()
    }

    fn latest(&self) -> Option<Nanos> {
        (self.times > 0).then_some(self.last[2])
    }

    /// A time near each end that one wild time cannot move.
    fn medians(&self) -> impl Iterator<Item = Nanos> {
        [self.first, self.last].into_iter().filter(|_| self.times >= 3).map(|mut three| *three.select_nth_unstable(1).1)
    }
}

#[derive(Debug)]
pub struct Span {
    pub begin: Option<Nanos>,
    /// Times outside this are wild, and belong at its nearer end.
    pub believed: RangeInclusive<Nanos>,
    pub moved: MovedTimes,
}

impl Span {
    pub fn of(buffers: &[BufferEnds]) -> Span {
        let medians = || buffers.iter().flat_map(BufferEnds::medians);
        let has_enough = buffers.iter().map(|buffer| buffer.times).sum::<usize>() >= ENOUGH_TIMES;
        let (start, end) = medians().min().zip(medians().max()).filter(|_| has_enough).unwrap_or((0, Nanos::MAX));
        let is_far = |distance: Nanos| is_wild(distance, end - start);
        // All CPUs start and stop together, so two that agree are right, however long they were idle.
        let split = |mut times: Vec<Nanos>, distance: &dyn Fn(Nanos) -> Nanos| -> (Vec<Nanos>, Vec<Nanos>) {
            times.sort_unstable();
            let is_lone = |time: Nanos| {
                let near = times.partition_point(|other| is_far(time.saturating_sub(*other)));
                times.get(near + 1).is_none_or(|other| is_far(other.saturating_sub(time)))
            };
            times.iter().partition(|&&time| is_far(distance(time)) && is_lone(time))
        };
        let (early, firsts) =
            split(buffers.iter().filter_map(BufferEnds::earliest).collect(), &|time| start.saturating_sub(time));
        let (late, lasts) =
            split(buffers.iter().filter_map(BufferEnds::latest).collect(), &|time| time.saturating_sub(end));
        let first = if early.is_empty() { 0 } else { firsts.iter().copied().fold(start, Nanos::min) };
        let last = if late.is_empty() { Nanos::MAX } else { lasts.into_iter().fold(end, Nanos::max) };
        let mut moved = MovedTimes::default();
        early.iter().chain(&late).for_each(|&wild| moved.add(wild, wild.clamp(first, last)));
        let begin = if early.is_empty() { firsts.first().copied() } else { Some(first) };
        Span { begin, believed: first..=last, moved }
    }
}
