//! Reshapes one lane's intervals of one event: into buckets, or into the sum of its CPUs or threads.

use std::collections::BTreeMap;
use std::ops::Range;

use super::profile::{Profile, Step};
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
    /// Where intervals overlap, any bucket may still grow, so all stay open.
    overlaps: bool,
    open: BTreeMap<u64, Interval>,
    covered: Option<Range<Nanos>>,
}

#[derive(Debug)]
pub(super) struct Summed {
    profile: Profile,
    /// The first interval, with the counts of all.
    whole: Option<Interval>,
}

impl Shape {
    pub fn new(bucket: Option<Nanos>, begin: Nanos, overlaps: bool) -> Option<Self> {
        match bucket {
            Some(width @ 1..) => Some(Shape::Bucketed(Bucketed {
                buckets: Buckets { begin, width },
                overlaps,
                open: BTreeMap::new(),
                covered: None,
            })),
            _ => overlaps.then(|| Shape::Summed(Summed { profile: Profile::overview(begin, None, true), whole: None })),
        }
    }

    /// Takes an interval, and gives `emit` those that are final.
    #[inline]
    pub fn add(&mut self, interval: &Interval, mut emit: impl FnMut(&Interval) -> Result<()>) -> Result<()> {
        match self {
            Shape::Bucketed(bucketed) => bucketed.add(interval, &mut emit),
            Shape::Summed(summed) => {
                summed.profile.add(interval.into());
                match &mut summed.whole {
                    Some(whole) => whole.absorb(interval),
                    None => summed.whole = Some(*interval),
                }
                Ok(())
            }
        }
    }

    /// The intervals that it still holds.
    pub fn finish(self) -> Vec<Interval> {
        match self {
            Shape::Bucketed(bucketed) => {
                bucketed.open.iter().map(|(&number, sum)| bucketed.interval(number, sum)).collect()
            }
            Shape::Summed(mut summed) => {
                let Some(whole) = summed.whole else { return Vec::new() };
                let steps = summed.profile.steps();
                // Whole counts follow the running sum, and the last takes what rounding left.
                let (mut exact, mut given, last) = (0.0, 0, steps.len().saturating_sub(1));
                let interval = |(index, step): (usize, Step)| {
                    exact += step.sum;
                    let due = if index == last { whole.count } else { (exact.round() as u64).min(whole.count) };
                    let count = due - std::mem::replace(&mut given, due);
                    Interval {
                        start: step.span.start,
                        end: step.span.end,
                        count,
                        idle: if step.idle > 0.0 { (count as f64 * (step.idle / step.sum).min(1.0)) as u64 } else { 0 },
                        amount: step.sum,
                        samples: step.weight,
                        timing: None,
                        ..whole
                    }
                };
                steps.into_iter().enumerate().map(interval).collect()
            }
        }
    }
}

impl Bucketed {
    fn add(&mut self, interval: &Interval, emit: &mut dyn FnMut(&Interval) -> Result<()>) -> Result<()> {
        let covered = self.covered.get_or_insert(interval.start..interval.end);
        *covered = covered.start.min(interval.start)..covered.end.max(interval.end);
        for (number, part) in self.buckets.cut(*interval)? {
            while !self.overlaps
                && let Some(earlier) = self.open.first_entry().filter(|entry| *entry.key() < number)
            {
                let (number, sum) = earlier.remove_entry();
                emit(&self.interval(number, &sum))?;
            }
            self.open.entry(number).and_modify(|sum| sum.absorb(&part)).or_insert(part);
        }
        Ok(())
    }

    /// The first and last bucket are cut to what was measured, so that their rates are not diluted.
    fn interval(&self, number: u64, sum: &Interval) -> Interval {
        let (span, covered) = (self.buckets.span_of(number), self.covered.clone().unwrap_or_default());
        Interval {
            start: if number == 0 { covered.start } else { span.start.max(covered.start) },
            end: span.end.min(covered.end),
            ..*sum
        }
    }
}
