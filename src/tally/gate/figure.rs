//! One side's figure, summed up from its runs.

use serde::Serialize;
use statrs::statistics::Statistics;

use super::noise::{Estimate, TAIL, Trim};
use super::shape;
use crate::Result;
use crate::tally::Amount;

/// One side's figure.
#[derive(Debug, Clone, Copy, Serialize)]
pub struct Figure {
    /// The typical run, which is what is judged: the mean without the best tenth and the worst three tenths.
    pub typical: Amount,
    /// The mean of all runs.
    pub mean: Amount,
    /// The number of runs.
    pub runs: usize,
    /// Their standard deviation, if there are several.
    pub stddev: Option<f64>,
    /// The typical run's 95 % confidence interval, likewise.
    pub interval: Option<[f64; 2]>,
}

/// The runs of one side, as far as they are known.
#[derive(Debug, Clone)]
pub(super) enum Runs {
    /// Each run's figure, in the order that they were made in. There is at least one.
    Each { figures: Vec<Amount>, mean: Amount, higher_is_better: bool },
    /// Only what Google Benchmark's aggregates tell.
    Summary { mean: Amount, stddev: f64, runs: usize },
}

/// What the judge needs of one side's runs.
#[derive(Debug, Clone)]
pub(super) struct Sample {
    pub(super) figure: Figure,
    pub(super) usual: Estimate,
    pub(super) cautious: Estimate,
    /// What stands out among the runs: the end of a sentence that begins with the side.
    pub(super) pattern: Option<String>,
}

impl Runs {
    pub(super) fn one(figure: Amount) -> Self {
        Runs::Each { figures: vec![figure], mean: figure, higher_is_better: false }
    }

    /// The same runs, multiplied by 10^`exponent`.
    pub(super) fn shifted(&self, exponent: i32) -> Result<Self> {
        Ok(match self {
            Runs::Each { figures, mean, higher_is_better } => Runs::Each {
                higher_is_better: *higher_is_better,
                figures: figures.iter().map(|figure| figure.shifted(exponent)).collect::<Result<_>>()?,
                mean: mean.shifted(exponent)?,
            },
            Runs::Summary { mean, stddev, runs } => {
                Runs::Summary { mean: mean.shifted(exponent)?, stddev: stddev * 10f64.powi(exponent), runs: *runs }
            }
        })
    }

    pub(super) fn sample(&self) -> Sample {
        match *self {
            Runs::Summary { mean, stddev, runs } => {
                let usual = Estimate::of_summary(mean, stddev, runs);
                Sample { figure: Figure::new(usual, mean, runs, Some(stddev)), usual, cautious: usual, pattern: None }
            }
            Runs::Each { ref figures, mean, higher_is_better } => {
                let values: Vec<f64> = figures.iter().map(|figure| figure.to_f64()).collect();
                let is_cold = shape::starts_cold(&values);
                let mut sorted = figures[is_cold.into()..].to_vec();
                sorted.sort_unstable();
                let usual = Estimate::of_runs(&sorted, Trim::Usual { higher_is_better });
                let stddev = (figures.len() > 1).then(|| figures.iter().map(|run| run.minus(figures[0])).std_dev());
                Sample {
                    figure: Figure::new(usual, mean, figures.len(), stddev),
                    usual,
                    cautious: Estimate::of_runs(&sorted, Trim::Cautious),
                    pattern: match is_cold {
                        true => Some("has an outlier as its first run, which is left out".into()),
                        false => shape::pattern_of(&values),
                    },
                }
            }
        }
    }
}

impl Figure {
    fn new(estimate: Estimate, mean: Amount, runs: usize, stddev: Option<f64>) -> Self {
        let interval = estimate.against_bound(Amount::ZERO, false, TAIL).map(|interval| [interval.low, interval.high]);
        Figure { typical: estimate.centre, mean, runs, stddev, interval }
    }
}
