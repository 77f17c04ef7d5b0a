//! Adds the functions behind each broken limit to a judgement.

use indexmap::IndexMap;

use super::tally::load::Profiling;
use crate::metrics::MetricOptions;
use crate::profile::{CodeSplit, View};
use crate::resolve::Detail;
use crate::symbols::SymbolOptions;
use crate::tally::By;
use crate::tally::diff::{Diff, Side};
use crate::tally::gate::{Explanation, Finding, Judgement, Verdict};
use crate::track::TrackOptions;

/// Each explanation reads or runs both sides again.
const MAX_EXPLANATIONS: usize = 5;

/// How the sides of an explanation are read.
pub fn profiling(track: TrackOptions, symbols: SymbolOptions) -> Profiling {
    Profiling::new(View::Own(CodeSplit::Function), track, symbols).with_stacks(Detail::OwnLines).quiet()
}

/// `profile` gives the two sides of a finding's case. An explanation is an extra, so a side that has none is no error.
pub fn explain(judgement: &mut Judgement, mut profile: impl FnMut(&Finding) -> Option<[Side; 2]>) {
    let mut by_case: IndexMap<&str, &Finding> = IndexMap::new();
    for finding in judgement.results.iter().filter(|finding| finding.verdict == Verdict::Fail && finding.base.is_some())
    {
        by_case.entry(&finding.case).or_insert(finding);
    }
    let explain = |finding: &Finding| {
        let sides = profile(finding)?;
        let has_event = sides.iter().all(|side| side.tally.events.iter().any(|event| event.is_called(&finding.name)));
        let mut diff =
            Diff::of(sides, By::Function, has_event.then_some(&finding.name), &MetricOptions::default()).ok()?;
        if has_event {
            diff.event = finding.name.clone();
        }
        diff.keep_main_rows(finding.change_percent.unwrap_or(0.0));
        Some(Explanation { case: finding.case.clone(), name: finding.name.clone(), diff })
    };
    judgement.explanations = by_case.into_values().take(MAX_EXPLANATIONS).filter_map(explain).collect();
}
