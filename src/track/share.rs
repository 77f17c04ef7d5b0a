//! Shares a count out by time, without losing the remainder.

use std::ops::Range;

use super::Interval;
use crate::record::{Nanos, Timing};
use crate::{Error, Result};

/// At a few dozen bytes each, more would make gigabytes of one track.
const MAX_BUCKETS: u64 = 50_000_000;

/// The whole occurrences that fall in `part` when `count` is spread evenly over `0..length`.
/// Adjoining parts add up to what they would get as one.
pub(super) fn whole_share(count: u64, part: &Range<Nanos>, length: Nanos) -> u64 {
    // A 128-bit division is slow, and most products fit 64 bits.
    let wide = |time: Nanos| (u128::from(count) * u128::from(time) / u128::from(length)) as u64;
    let before = |time: Nanos| count.checked_mul(time).map_or_else(|| wide(time), |product| product / length);
    before(part.end) - before(part.start)
}

impl Interval {
    /// Its length. Times fit a signed number, which converts in one instruction.
    #[inline]
    pub(crate) fn nanos(&self) -> f64 {
        (self.end - self.start) as i64 as f64
    }

    /// The part of `amount` that was sampled in the idle task.
    #[inline]
    pub(crate) fn idle_amount(&self) -> f64 {
        if self.idle == 0 { 0.0 } else { self.amount * (self.idle as f64 / self.count as f64) }
    }

    /// What falls within `span`, if anything does.
    #[inline]
    pub(crate) fn within(&self, span: &Range<Nanos>) -> Option<Interval> {
        if span.start <= self.start && self.end <= span.end {
            return Some(*self);
        }
        let (start, end) = (self.start.max(span.start), self.end.min(span.end));
        (start < end).then(|| self.part(start..end))
    }

    /// The share of the interval in `span`, which must lie within it.
    pub(super) fn part(&self, Range { start, end }: Range<Nanos>) -> Interval {
        let (part, length) = (start - self.start..end - self.start, self.end - self.start);
        let fraction = (end - start) as f64 / length as f64;
        let share = |count: u64| whole_share(count, &part, length);
        Interval {
            start,
            end,
            count: share(self.count),
            idle: share(self.idle).min(share(self.count)),
            amount: self.amount * fraction,
            samples: self.samples * fraction,
            timing: self.timing.map(|timing| Timing { enabled: share(timing.enabled), running: share(timing.running) }),
            ..*self
        }
    }

    /// Adds the counts of `other`, leaving the times as they are.
    pub(crate) fn absorb(&mut self, other: &Interval) {
        self.count += other.count;
        self.idle += other.idle;
        self.amount += other.amount;
        self.samples += other.samples;
        Timing::add_to(&mut self.timing, other.timing);
    }
}

/// Buckets of one width, one of which starts at the recording's beginning.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Buckets {
    pub begin: Nanos,
    pub width: Nanos,
}

impl Buckets {
    /// The numbers of the buckets that `span` touches. Anything before the beginning is in bucket 0.
    pub fn touched_by(&self, span: &Range<Nanos>) -> Result<Range<u64>> {
        let number = |time: Nanos| time.saturating_sub(self.begin) / self.width;
        let last = number(span.end.saturating_sub(1).max(span.start));
        if last >= MAX_BUCKETS {
            return Err(Error::Usage(format!(
                "{} cuts it into more than {MAX_BUCKETS} buckets, which is the limit; widen it",
                crate::setting("bucket")
            )));
        }
        Ok(number(span.start)..last + 1)
    }

    pub fn span_of(&self, number: u64) -> Range<Nanos> {
        let start = self.begin + number * self.width;
        start..start.saturating_add(self.width)
    }

    /// A bucket's span, where the first bucket also holds all that is before the beginning.
    pub fn span_with_earlier(&self, number: u64) -> Range<Nanos> {
        let span = self.span_of(number);
        if number == 0 { 0..span.end } else { span }
    }

    /// The parts of `interval`, each with its bucket's number.
    pub fn cut(self, interval: Interval) -> Result<impl Iterator<Item = (u64, Interval)>> {
        let numbers = self.touched_by(&(interval.start..interval.end))?;
        Ok(numbers.filter_map(move |number| Some((number, interval.within(&self.span_with_earlier(number))?))))
    }
}
