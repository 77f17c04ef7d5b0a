//! Reshapes one lane's intervals of one event: into buckets, or into the sum of its CPUs or threads.

use std::collections::BTreeMap;
use std::ops::Range;

use super::overview::{Overview, Step};
use crate::Result;
use crate::record::Nanos;
use crate::track::Interval;
use crate::track::share::Buckets;

#[derive(Debug)]
pub(super) enum Shape {
    Bucketed(Bucketed),
    Summed(Summed),
}

#[derive(Debug)]
pub(super) struct Bucketed {
    buckets: Buckets,
    /// The bucket that took the latest interval, with its span.
    current: Option<(Range<Nanos>, Interval)>,
    /// The other buckets by their starts. Only where intervals overlap, since then any bucket may still grow.
    others: Option<BTreeMap<Nanos, (Range<Nanos>, Interval)>>,
    /// From the first interval's start to the last one's end. It is inside out until there is an interval.
    covered: Range<Nanos>,
}

#[derive(Debug)]
pub(super) struct Summed {
    overview: Overview,
    /// The first interval, with the counts of all.
    whole: Option<Interval>,
}

impl Shape {
    pub fn new(bucket: Option<Nanos>, begin: Nanos, overlaps: bool) -> Self {
        match bucket {
            Some(width @ 1..) => Shape::Bucketed(Bucketed {
                buckets: Buckets { begin, width },
                current: None,
                others: overlaps.then(BTreeMap::new),
                covered: Range { start: Nanos::MAX, end: 0 },
            }),
            _ => Shape::Summed(Summed { overview: Overview::new(begin, None, true), whole: None }),
        }
    }

    /// Takes an interval, and adds the intervals that it completes to `completed`.
    #[inline]
    pub fn add(&mut self, interval: &Interval, completed: &mut Vec<Interval>) -> Result<()> {
        match self {
            Shape::Bucketed(bucketed) => return bucketed.add(interval, completed),
            Shape::Summed(Summed { overview, whole }) => {
                overview.add(interval.into());
                match whole {
                    Some(whole) => whole.absorb(interval),
                    None => *whole = Some(*interval),
                }
            }
        }
        Ok(())
    }

    /// The intervals that it still holds.
    pub fn finish(&mut self) -> Vec<Interval> {
        match self {
            Shape::Bucketed(bucketed) => {
                let held = bucketed.others.iter().flat_map(BTreeMap::values).chain(&bucketed.current);
                held.map(|bucket| bucketed.interval(bucket)).collect()
            }
            Shape::Summed(Summed { overview, whole }) => {
                whole.map_or(Vec::new(), |whole| share_out(whole, overview.steps()))
            }
        }
    }
}

/// An interval for each step. Their whole counts follow the running sum, and the last takes what rounding left.
fn share_out(whole: Interval, steps: Vec<Step>) -> Vec<Interval> {
    let (mut exact, mut given, last) = (0.0, 0, steps.len().saturating_sub(1));
    let interval = |(index, Step { span, sum, weight, idle }): (usize, Step)| {
        exact += sum;
        let due = if index == last { whole.count } else { (exact.round() as u64).min(whole.count) };
        let count = due - std::mem::replace(&mut given, due);
        let idle = if idle > 0.0 { (count as f64 * (idle / sum).min(1.0)) as u64 } else { 0 };
        Interval { start: span.start, end: span.end, count, idle, amount: sum, samples: weight, timing: None, ..whole }
    };
    steps.into_iter().enumerate().map(interval).collect()
}

impl Bucketed {
    #[inline]
    fn add(&mut self, interval: &Interval, completed: &mut Vec<Interval>) -> Result<()> {
        self.covered = self.covered.start.min(interval.start)..self.covered.end.max(interval.end);
        match &mut self.current {
            Some((span, sum)) if span.start <= interval.start && interval.end <= span.end => sum.absorb(interval),
            _ => return self.add_across(interval, completed),
        }
        Ok(())
    }

    #[inline(never)]
    fn add_across(&mut self, interval: &Interval, completed: &mut Vec<Interval>) -> Result<()> {
        for (number, part) in self.buckets.cut(*interval)? {
            let span = self.buckets.span_with_earlier(number);
            if let Some(left) = self.current.take_if(|(own, _)| *own != span) {
                match &mut self.others {
                    Some(others) => {
                        others.insert(left.0.start, left);
                        self.current = others.remove(&span.start);
                    }
                    None => completed.push(self.interval(&left)),
                }
            }
            match &mut self.current {
                Some((_, sum)) => sum.absorb(&part),
                None => self.current = Some((span, part)),
            }
        }
        Ok(())
    }

    /// The first and last bucket are cut to what was measured, so that their rates are not diluted.
    fn interval(&self, (span, sum): &(Range<Nanos>, Interval)) -> Interval {
        Interval { start: span.start.max(self.covered.start), end: span.end.min(self.covered.end), ..*sum }
    }
}
