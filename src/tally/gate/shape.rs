//! Notices when a side's runs are not one even cloud: a cold start, outliers, two modes or a drift.

use statrs::statistics::{Data, Median, OrderStatistics, RankTieBreaker, Statistics};

use crate::report::counted;

/// A pattern that moves the runs by less than this share is not worth a remark.
const LEAST_SHARE: f64 = 0.05;
/// An outlier is this many standard deviations from the median.
const OUTLIER_DEVIATIONS: f64 = 5.0;
/// A cold first run is further from the others than this many times their range, and this share of their median.
const COLD_RANGES: f64 = 10.0;
const COLD_SHARE: f64 = 0.25;
/// Fewer runs than this often show modes and trends by chance.
const RUNS_FOR_A_PATTERN: usize = 8;
/// The gap between two modes is this many times their standard deviations together.
const MODE_GAP: f64 = 3.0;
/// The t statistic of the runs' rank correlation with their order that counts as a drift.
const DRIFT_T: f64 = 4.5;

/// Whether the first of at least four runs is far from all the others, as when it filled the caches.
pub(super) fn starts_cold(runs: &[f64]) -> bool {
    let [first, rest @ ..] = runs else { return false };
    if rest.len() < 3 {
        return false;
    }
    let (middle, range) = (median(rest), Statistics::max(rest) - Statistics::min(rest));
    (first - middle).abs() > (COLD_RANGES * range).max(COLD_SHARE * middle.abs()).max(OUTLIER_DEVIATIONS * step(runs))
}

/// The most telling pattern in `runs`, which are in the order that they were made in.
pub(super) fn pattern_of(runs: &[f64]) -> Option<String> {
    if runs.len() < 3 {
        return None;
    }
    let middle = median(runs);
    let least = (LEAST_SHARE * middle.abs()).max(2.0 * step(runs));
    if runs.len() >= RUNS_FOR_A_PATTERN {
        if let Some((early, late)) = drift(runs).filter(|&(early, late)| early > 0.0 && (late - early).abs() > least) {
            return Some(format!("drifts by {:+.0}% across its runs", 100.0 * (late - early) / early));
        }
        if let Some((low, high)) = modes(runs).filter(|&(low, high)| low > 0.0 && high - low > least) {
            return Some(format!("has two modes, {:.0}% apart", 100.0 * (high - low) / low));
        }
    }
    let far = least.max(OUTLIER_DEVIATIONS * deviation(runs).max(step(runs)));
    let outliers = runs.iter().filter(|&run| (run - middle).abs() > far).count();
    (outliers > 0).then(|| format!("has {}", counted(outliers as u64, "outlier")))
}

/// The medians of the first third of the runs and of the last, if they trend.
fn drift(runs: &[f64]) -> Option<(f64, f64)> {
    let ranks = Data::new(runs.to_vec()).ranks(RankTieBreaker::Average);
    let order: Vec<f64> = (0..runs.len()).map(|run| run as f64).collect();
    let correlation = (&ranks).covariance(&order) / ((&ranks).std_dev() * (&order).std_dev());
    let squared = correlation * correlation;
    let trends = squared * (runs.len() as f64 - 2.0) > DRIFT_T * DRIFT_T * (1.0 - squared);
    let third = runs.len() / 3;
    trends.then(|| (median(&runs[..third]), median(&runs[runs.len() - third..])))
}

/// Splits the runs at their widest gap that leaves over a fifth of them on each side.
fn modes(runs: &[f64]) -> Option<(f64, f64)> {
    let mut sorted = runs.to_vec();
    sorted.sort_by(f64::total_cmp);
    let fewest = (runs.len() / 5 + 1).max(3);
    let gap = |split: &usize| sorted[*split] - sorted[split - 1];
    let split = (fewest..=runs.len() - fewest).max_by(|a, b| gap(a).total_cmp(&gap(b)))?;
    let (low, high) = sorted.split_at(split);
    (gap(&split) > MODE_GAP * (deviation(low) + deviation(high))).then(|| (median(low), median(high)))
}

fn median(values: &[f64]) -> f64 {
    Data::new(values.to_vec()).median()
}

/// The median absolute deviation, scaled to match the standard deviation of normal runs.
fn deviation(values: &[f64]) -> f64 {
    let middle = median(values);
    1.4826 * median(&Vec::from_iter(values.iter().map(|value| (value - middle).abs())))
}

/// Whole counts move in steps of 1, so a step or two from a small count is no pattern.
fn step(runs: &[f64]) -> f64 {
    if runs.iter().all(|run| run.fract() == 0.0) { 1.0 } else { 0.0 }
}
