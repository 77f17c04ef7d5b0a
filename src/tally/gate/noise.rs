//! How far a mean, or a change between two means, may be from the truth.

use statrs::distribution::{ContinuousCDF, StudentsT};

/// The share of intervals that hold the true figure.
pub(super) const CONFIDENCE: f64 = 0.95;

/// A summary of one side's runs.
#[derive(Debug, Clone, Copy)]
pub(super) struct Spread {
    pub(super) runs: usize,
    /// Unknown for a lone run.
    pub(super) stddev: Option<f64>,
}

impl Spread {
    fn degrees_of_freedom(self) -> f64 {
        self.runs as f64 - 1.0
    }

    /// Half the width of the mean's confidence interval.
    pub(super) fn margin(self) -> Option<f64> {
        Some(quantile(self.degrees_of_freedom()) * self.stddev? / (self.runs as f64).sqrt())
    }
}

/// Half the width of the interval for `head - base`, when that is judged as a share of `base`.
///
/// This is Welch's interval, with base's spread multiplied by `ratio`, head over base, as the
/// error of a quotient demands. A side with one run is taken to be as noisy as the other.
pub(super) fn margin_of_change(base: Spread, head: Spread, ratio: f64) -> Option<f64> {
    let (base_runs, head_runs) = (base.runs as f64, head.runs as f64);
    let borrowed = |stddev: f64, from: Spread| {
        quantile(from.degrees_of_freedom()) * stddev * (1.0 / base_runs + 1.0 / head_runs).sqrt()
    };
    Some(match (base.stddev.map(|stddev| stddev * ratio.abs()), head.stddev) {
        (None, None) => return None,
        (Some(stddev), None) => borrowed(stddev, base),
        (None, Some(stddev)) => borrowed(stddev, head),
        (Some(0.0), Some(0.0)) => 0.0,
        (Some(base_stddev), Some(head_stddev)) => {
            let (of_base, of_head) = (base_stddev.powi(2) / base_runs, head_stddev.powi(2) / head_runs);
            let variance = of_base + of_head;
            let weight = |part: f64, side: Spread| (part / variance).powi(2) / side.degrees_of_freedom();
            quantile(1.0 / (weight(of_base, base) + weight(of_head, head))) * variance.sqrt()
        }
    })
}

fn quantile(degrees_of_freedom: f64) -> f64 {
    StudentsT::new(0.0, 1.0, degrees_of_freedom).map_or(f64::INFINITY, |t| t.inverse_cdf(0.5 + CONFIDENCE / 2.0))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The quantiles are those of any printed t table: 2.776 at 4 degrees of freedom, 2.306 at 8.
    #[test]
    fn margins_match_the_t_table() {
        let five = Spread { runs: 5, stddev: Some(10.0) };
        let one = Spread { runs: 1, stddev: None };
        for (case, margin, want) in [
            ("one mean", five.margin(), 2.776 * 10.0 / 5f64.sqrt()),
            ("two like sides", margin_of_change(five, five, 1.0), 2.306 * 40f64.sqrt()),
            ("a lone run borrows the spread", margin_of_change(five, one, 1.0), 2.776 * 120f64.sqrt()),
        ] {
            assert!((margin.unwrap() / want - 1.0).abs() < 1e-3, "{case}: {margin:?}, not {want}");
        }
        assert_eq!(margin_of_change(one, one, 1.0), None);
    }
}
