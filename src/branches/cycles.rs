//! Summaries of cycle counts.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::report::SizeRange;

/// How often each number of cycles was measured.
pub(super) type Timings = BTreeMap<u64, u64>;

/// The distribution of the time that some code took.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub(super) struct Cycles {
    pub min: u64,
    /// The middle time, or the mean of the two middle ones.
    #[serde(serialize_with = "whole_if_possible")]
    pub median: f64,
    pub mean: f64,
    pub max: u64,
    pub total: u64,
    /// How many times were measured.
    pub timed: u64,
    /// The ranges that hold any measured time, in rising order.
    pub histogram: Vec<CycleBin>,
}

/// One bar of a histogram.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub(super) struct CycleBin {
    #[serde(flatten)]
    pub range: SizeRange,
    pub count: u64,
}

fn whole_if_possible<S: serde::Serializer>(value: &f64, serializer: S) -> Result<S::Ok, S::Error> {
    if value.fract() == 0.0 { serializer.serialize_u64(*value as u64) } else { serializer.serialize_f64(*value) }
}

pub(super) fn total(timings: &Timings) -> u64 {
    timings.iter().map(|(cycles, count)| cycles * count).sum()
}

impl Cycles {
    /// `None` if nothing was timed.
    pub(super) fn of(timings: &Timings) -> Option<Self> {
        let (timed, total) = (timings.values().sum::<u64>(), total(timings));
        let nth = |rank: u64| {
            let mut seen = 0;
            timings.iter().find_map(|(&cycles, count)| {
                seen += count;
                (seen > rank).then_some(cycles)
            })
        };
        let last = timed.checked_sub(1)?;
        let mut histogram: Vec<CycleBin> = Vec::new();
        for (&cycles, &count) in timings {
            match histogram.last_mut() {
                Some(bin) if cycles <= bin.range.max => bin.count += count,
                _ => histogram.push(CycleBin { range: SizeRange::of(cycles), count }),
            }
        }
        let (median, mean) = ((nth(last / 2)? + nth(timed / 2)?) as f64 / 2.0, total as f64 / timed as f64);
        Some(Cycles { min: nth(0)?, median, mean, max: nth(last)?, total, timed, histogram })
    }
}
