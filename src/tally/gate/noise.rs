//! The typical run of a side, and how far a change between two sides may be from the truth.
//!
//! The typical run is a trimmed mean, and the interval is Yuen's: Welch's t on winsorized runs.
//! A busy machine makes runs slower and hardly ever faster, so more is trimmed from the slow end.
//! On real timings, that leaves a tenth as many suites undecided as a rank interval or even trimming does.

use statrs::distribution::{ContinuousCDF, StudentsT};
use statrs::statistics::Statistics;

use crate::tally::Amount;

/// The share of intervals that miss the true figure on one given side, for 95 % confidence.
pub(super) const TAIL: f64 = 0.025;

/// Which runs an estimate leaves out.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Trim {
    /// The best tenth and the worst three tenths, and at least one at each end. Of three or four, the median is taken.
    Usual { higher_is_better: bool },
    /// A tenth at each end. Trimming can hide a second mode, so verdicts that must very rarely be wrong trim less.
    Cautious,
}

impl Trim {
    /// How many of the lowest and of the highest runs are winsorized.
    fn ends(self, runs: usize) -> (usize, usize) {
        let (best, worst) = if runs < 5 { (0, 0) } else { ((runs / 10).max(1), runs * 3 / 10) };
        match self {
            Trim::Usual { higher_is_better: false } => (best, worst),
            Trim::Usual { higher_is_better: true } => (worst, best),
            Trim::Cautious => (runs / 10, runs / 10),
        }
    }
}

/// How much more the median of three or four normal runs varies than their mean.
const MEDIAN_ERROR: f64 = 1.16;

/// The change between two lone runs of a time is taken to follow a t distribution of this relative scale and
/// these degrees of freedom. On 2,500 pairs of real CPU times, 95 % were within 8 % of each other, and the
/// distribution gives 9 %. At 99.9 % both give a factor of 3.5.
const LONE_TIME_ERROR: f64 = 0.015;
const LONE_TIME_FREEDOM: f64 = 1.5;

/// One side's typical run, with its standard error.
#[derive(Debug, Clone, Copy)]
pub(super) struct Estimate {
    pub(super) centre: Amount,
    pub(super) runs: usize,
    /// Unknown for a lone run.
    error: Option<StandardError>,
}

#[derive(Debug, Clone, Copy)]
struct StandardError {
    size: f64,
    degrees_of_freedom: f64,
}

/// Where the true difference of head from its origin lies.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Interval {
    pub(super) low: f64,
    pub(super) high: f64,
}

impl Estimate {
    /// The estimate from runs in rising order.
    pub(super) fn of_runs(sorted: &[Amount], trim: Trim) -> Self {
        let runs = sorted.len();
        let (low, high) = trim.ends(runs);
        let is_median = trim != Trim::Cautious && matches!(runs, 3 | 4);
        let centre = mean(if is_median { &sorted[1..runs - 1] } else { &sorted[low..runs - high] });
        let error = (runs > 1).then(|| {
            let kept = (runs - low - high) as f64;
            let (least, most) = (sorted[low], sorted[runs - 1 - high]);
            // Exact differences give equal runs a variance of exactly 0, however large they are.
            let variance = sorted.iter().map(|&run| run.clamp(least, most).minus(least)).variance();
            let size = (variance * (runs as f64 - 1.0) / (kept * (kept - 1.0))).sqrt();
            StandardError { size: if is_median { size * MEDIAN_ERROR } else { size }, degrees_of_freedom: kept - 1.0 }
        });
        Estimate { centre, runs, error }
    }

    /// For a report that keeps only the mean and the standard deviation of its runs.
    pub(super) fn of_summary(mean: Amount, stddev: f64, runs: usize) -> Self {
        let error = StandardError { size: stddev / (runs as f64).sqrt(), degrees_of_freedom: runs as f64 - 1.0 };
        Estimate { centre: mean, runs, error: (runs > 1).then_some(error) }
    }

    /// The interval of its difference from a fixed `bound`. A lone run has one only if it `is_time`.
    pub(super) fn against_bound(self, bound: Amount, is_time: bool, tail: f64) -> Option<Interval> {
        let size = self.centre.minus(bound);
        let Some(error) = self.error else {
            let margin = quantile(LONE_TIME_FREEDOM, tail) * LONE_TIME_ERROR;
            return is_time.then(|| Interval::relative(size, self.centre, margin));
        };
        Some(Interval::absolute(size, quantile(error.degrees_of_freedom, tail) * error.size))
    }
}

/// The mean, which stays exact where all `runs` are equal.
fn mean(runs: &[Amount]) -> Amount {
    match runs {
        [first, .., last] if first == last => *first,
        _ => Amount::sum(runs).map_or(runs[runs.len() / 2], |sum| sum.divided(runs.len())),
    }
}

/// Two sides' estimates of one figure, in one unit.
#[derive(Debug, Clone, Copy)]
pub(super) struct Change {
    pub(super) base: Estimate,
    pub(super) head: Estimate,
    pub(super) is_time: bool,
}

impl Change {
    /// The interval of head minus base. A side with one run is taken to be as noisy as the other.
    /// Lone runs on both sides have no interval, unless they are times.
    pub(super) fn interval(self, tail: f64) -> Option<Interval> {
        self.interval_by(tail, welch_degrees_of_freedom)
    }

    /// The interval for asking whether anything changed at all. If nothing did, both sides have the same
    /// noise, which is then known from twice as many runs.
    pub(super) fn interval_if_unchanged(self, tail: f64) -> Option<Interval> {
        self.interval_by(tail, |base, head| {
            welch_degrees_of_freedom(base, head).max(2.0 * base.degrees_of_freedom.min(head.degrees_of_freedom))
        })
    }

    fn interval_by(self, tail: f64, freedom: fn(StandardError, StandardError) -> f64) -> Option<Interval> {
        let Change { base, head, is_time } = self;
        let size = head.centre.minus(base.centre);
        // Positive figures are compared by their logarithms, so that no interval reaches below -100 %.
        let is_relative = base.centre > Amount::ZERO && head.centre > Amount::ZERO;
        let error = |side: Estimate| {
            let unit = if is_relative { side.centre.to_f64() } else { 1.0 };
            side.error.map(|error| StandardError { size: error.size / unit, ..error })
        };
        let borrowed = |error: StandardError, runs: usize| {
            quantile(error.degrees_of_freedom, tail) * error.size * (1.0 + runs as f64).sqrt()
        };
        let margin = match (error(base), error(head)) {
            (None, None) => return head.against_bound(base.centre, is_time, tail),
            (Some(error), None) => borrowed(error, base.runs),
            (None, Some(error)) => borrowed(error, head.runs),
            (Some(base), Some(head)) => match base.size.hypot(head.size) {
                0.0 => 0.0,
                error => quantile(freedom(base, head), tail) * error,
            },
        };
        Some(if is_relative { Interval::relative(size, head.centre, margin) } else { Interval::absolute(size, margin) })
    }
}

impl Interval {
    pub(super) fn absolute(size: f64, margin: f64) -> Self {
        Interval { low: size - margin, high: size + margin }
    }

    /// Around a difference of `size`, where the logarithm of `head` may be off by `margin`.
    fn relative(size: f64, head: Amount, margin: f64) -> Self {
        let head = head.to_f64().abs();
        Interval { low: size + head * (-margin).exp_m1(), high: size + head * margin.min(700.0).exp_m1() }
    }

    pub(super) fn holds_zero(self) -> bool {
        self.low < 0.0 && self.high > 0.0
    }
}

fn welch_degrees_of_freedom(base: StandardError, head: StandardError) -> f64 {
    let both = base.size.hypot(head.size);
    let weight = |side: StandardError| (side.size / both).powi(4) / side.degrees_of_freedom;
    1.0 / (weight(base) + weight(head))
}

fn quantile(degrees_of_freedom: f64, tail: f64) -> f64 {
    StudentsT::new(0.0, 1.0, degrees_of_freedom).map_or(f64::MAX, |t| -t.inverse_cdf(tail))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn estimate(sorted: &[u64]) -> Estimate {
        Estimate::of_runs(
            &Vec::from_iter(sorted.iter().map(|&run| run.into())),
            Trim::Usual { higher_is_better: false },
        )
    }

    /// These runs winsorize to 990, 990, 1000, 1010, 1010, whose squares about the mean sum to 400. Three are kept,
    /// so the squared error is 400 / (3 * 2). Any t table has 4.303 at 2 degrees of freedom, and 2.776 at 4.
    #[test]
    fn intervals_match_the_t_table() {
        let (five, one) = (estimate(&[700, 990, 1000, 1010, 9000]), estimate(&[1000]));
        let error = (400.0f64 / 6.0).sqrt();
        let change = |base, head| Change { base, head, is_time: false }.interval(TAIL);
        let grown = |margin: f64| 1000.0 * (margin / 1000.0).exp_m1();
        assert_eq!(five.centre, 1000.into());
        for (case, interval, want) in [
            ("one side", five.against_bound(1000.into(), false, TAIL), 4.303 * error),
            ("two like sides", change(five, five), grown(2.776 * error * 2f64.sqrt())),
            ("a lone run borrows the spread", change(five, one), grown(4.303 * error * 6f64.sqrt())),
        ] {
            assert!((interval.unwrap().high / want - 1.0).abs() < 1e-3, "{case}: {interval:?}, not {want}");
        }
        assert_eq!(change(one, one), None);
    }
}
