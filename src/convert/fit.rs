//! How big a trace the viewers can open, and how to shrink one to that.

use super::{Contents, ConvertOptions};
use crate::buffers;
use crate::convert::write::TraceFormat;
use crate::record::Nanos;
use crate::report::{counted, duration};

/// What a viewer spends on a trace's parts, and how much it has.
struct Costs {
    point: u64,
    sample: u64,
    per_byte: u64,
    limit: u64,
    /// What `--fit` aims at, which also loads in seconds.
    target: u64,
}

/// Heap bytes in Perfetto's browser build, where a tab has about 2 GB.
const PERFETTO: Costs = Costs { point: 100, sample: 260, per_byte: 2, limit: 1_500_000_000, target: 500_000_000 };
/// File bytes, since chrome://tracing fails near 256 MB.
const CHROME: Costs = Costs { point: 110, sample: 0, per_byte: 1, limit: 250_000_000, target: 150_000_000 };

impl Contents {
    /// The costs of its points, samples and branch records, unless no viewer opens the format.
    fn costs(&self, format: TraceFormat) -> Option<([u64; 3], Costs)> {
        let costs = match format {
            TraceFormat::Perfetto => PERFETTO,
            TraceFormat::Chrome | TraceFormat::FuchsiaChrome => CHROME,
            TraceFormat::Csv => return None,
        };
        Some((
            [
                self.points * costs.point,
                self.samples * costs.sample + self.sizes.samples * costs.per_byte,
                self.sizes.branches * costs.per_byte,
            ],
            costs,
        ))
    }

    /// Whether a browser is likely to run out of memory on it.
    pub fn is_too_big(&self, format: TraceFormat) -> bool {
        self.costs(format).is_some_and(|(parts, costs)| parts.iter().sum::<u64>() > costs.limit)
    }
}

impl ConvertOptions {
    /// Changes these options so that a trace which had `contents` under them opens quickly, and says how.
    pub fn fit(&mut self, contents: &Contents) -> Vec<String> {
        let Some((parts, costs)) = contents.costs(self.format) else { return Vec::new() };
        // Each part gets an equal share, and what a small one does not need goes to the others.
        let (mut sorted, mut left) = (parts, costs.target);
        sorted.sort_unstable();
        let allowance = sorted.iter().zip([3, 2, 1]).find_map(|(&part, sharers)| {
            let share = left / sharers;
            left -= part.min(share);
            (part > share).then_some(share)
        });
        let [points, samples, branches] = parts.map(|part| {
            allowance.filter(|&allowance| part > allowance).map(|allowance| allowance as f64 / part as f64)
        });
        let mut changes = Vec::new();
        if let Some(share) = points {
            // A curve that is drawn only in bursts still gets a point in each bucket that it touches.
            let by_time = contents.curve_time as f64 / (contents.points as f64 * share);
            let width = round_up((by_time as Nanos).max(self.track.bucket.unwrap_or(0)));
            self.track.bucket = Some(width);
            changes.push(format!("summed the counts into buckets of {}", duration(width)));
        }
        for (share, own, number, noun) in [
            (samples, &mut self.samples, contents.samples, "sample"),
            (branches, &mut self.branches, contents.branch_records, "branch record"),
        ] {
            if let (Some(share), Some(own)) = (share, own) {
                *own *= share;
                changes.push(format!("kept {:.3}% of {}, evenly spread", 100.0 * share, counted(number, noun)));
            }
        }
        changes
    }
}

/// The next of 1, 2, 5, 10, 20 and so on.
fn round_up(nanos: Nanos) -> Nanos {
    (0..18)
        .flat_map(|exponent| [1, 2, 5].map(|digit| digit * 10u64.pow(exponent)))
        .find(|&round| round >= nanos)
        .unwrap_or(nanos)
}

/// Keeps a share of a stream. Every nth record would favour some of the CPUs that take turns in it.
#[derive(Debug)]
pub(super) struct Thinner {
    phase: u64,
    threshold: u64,
}

impl Thinner {
    pub fn new(share: f64) -> Self {
        Thinner { phase: 0, threshold: (share * u64::MAX as f64) as u64 }
    }

    #[inline]
    pub fn keeps(&mut self) -> bool {
        let phase = self.phase;
        self.phase = phase.wrapping_add(buffers::GOLDEN_RATIO);
        phase <= self.threshold
    }
}
