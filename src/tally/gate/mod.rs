//! Judges a tally against limits, and against the tally of a base.
//!
//! A gate never passes by accident: whatever keeps a figure from being trusted
//! makes its limit [`Verdict::Unjudged`], with the reason.

mod comparable;
mod figure;
mod judge;
mod limits;
mod measure;
mod noise;
mod pairs;
mod report;
mod shape;
mod sides;
#[cfg(target_os = "linux")]
mod turns;

pub(crate) use figure::Figure;
pub use limits::Limit;
pub(crate) use limits::Rule;
pub(crate) use sides::Commands;
#[cfg(target_os = "linux")]
pub(crate) use turns::{Schedule, Turn};

use indexmap::{IndexMap, IndexSet};
use serde::Serialize;
use statrs::statistics::Statistics;

use super::derived::require_inputs;
use super::diff::Diff;
use super::{Amount, Tally};
use crate::metrics::MetricOptions;
use crate::select::Pattern;
use crate::{Error, Result};
use judge::Judge;
use pairs::{Case, Pair};

/// The most names that a problem lists.
const NAMES_SHOWN: usize = 8;

/// The limits to judge by.
#[derive(Debug, Clone, Default)]
pub struct Gate {
    /// With none, every figure is only compared.
    pub limits: Vec<Limit>,
    /// Further metrics that limits may name.
    pub metrics: MetricOptions,
    /// Judges figures that are multiplexed, lost samples, or have very few.
    pub allow_estimates: bool,
    /// Skips cases that the base lacks.
    pub allow_new_cases: bool,
    /// Accepts figures that are too noisy to tell, and nothing else that cannot be judged.
    pub allow_noisy: bool,
    /// Accepts a fall of over 90 % in instructions, cycles or time.
    pub allow_large_falls: bool,
    /// The cases of a suite to measure, each with the arguments that select it. Judging ignores them.
    pub cases: IndexMap<String, String>,
}

/// The outcome of a limit, or of a whole gate. The gravest sorts first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    /// The limit was broken.
    Fail,
    /// There is no telling.
    Unjudged,
    /// The runs are too noisy to tell, which the gate allows. A whole gate never has this verdict.
    Noisy,
    /// The limit was kept.
    Pass,
    /// The case is new, which the gate allows.
    Skipped,
    /// No limit was set.
    Compared,
}

/// What a gate found.
#[derive(Debug, Clone, Serialize)]
pub struct Judgement {
    /// The gravest verdict. Any of `problems` makes it at least unjudged.
    pub verdict: Verdict,
    /// What keeps the gate as a whole from passing.
    pub problems: Vec<String>,
    /// What casts doubt on the comparison, without deciding it.
    pub warnings: Vec<String>,
    /// What was compared.
    pub commands: Vec<Commands>,
    /// One for each limit, case and figure, the gravest first.
    pub results: Vec<Finding>,
    /// The change of each figure over a suite.
    pub geometric_means: Vec<GeometricMean>,
    /// The functions behind broken limits.
    pub(crate) explanations: Vec<Explanation>,
}

/// The functions that account for the change in one case.
#[derive(Debug, Clone, Serialize)]
pub(crate) struct Explanation {
    pub case: String,
    /// The event or metric whose limit was broken.
    pub name: String,
    #[serde(flatten)]
    pub diff: Diff,
}

/// One figure of one case, under one limit.
#[derive(Debug, Clone, Serialize)]
pub struct Finding {
    /// The case, which is empty outside a suite.
    pub case: String,
    /// The event or metric.
    pub name: String,
    /// The unit of both sides.
    pub unit: Option<String>,
    /// The limit: `+2%`, `max 5000`.
    pub limit: Option<String>,
    /// The outcome.
    pub verdict: Verdict,
    /// Whether noise is all that stands in the way of a pass or a failure.
    pub too_noisy: bool,
    /// Why, unless it simply passed.
    pub reason: Option<String>,
    /// What stands out among the runs: outliers, two modes, or a drift.
    pub remarks: Vec<String>,
    /// The base's figure.
    pub base: Option<Figure>,
    /// The head's figure.
    pub head: Option<Figure>,
    /// From base's typical run to head's, unless that is a rise from 0.
    pub change_percent: Option<f64>,
    /// The change's 95 % confidence interval, where runs were repeated.
    pub interval_percent: Option<[f64; 2]>,
}

/// The typical change of one figure over the cases of a suite.
#[derive(Debug, Clone, Serialize)]
#[doc(hidden)]
pub struct GeometricMean {
    /// The event or metric.
    pub name: String,
    /// How many cases have it above 0 on both sides.
    pub cases: usize,
    /// The geometric mean of head over base, as a change.
    pub change_percent: f64,
}

impl Gate {
    /// Judges `head`. Both tallies must come from a [`Merger`](super::Merger) or a [`Collector`](super::Collector).
    pub fn judge(&self, base: Option<&Tally>, head: &Tally) -> Result<Judgement> {
        self.judgement(base, head, false)
    }

    fn judgement(&self, base: Option<&Tally>, head: &Tally, is_early: bool) -> Result<Judgement> {
        if base.is_none() && self.needs_base() {
            return Err(Error::Usage(
                "comparing takes BASE and HEAD; only a maximum or a minimum can judge a single input".into(),
            ));
        }
        let sides: Vec<(&str, &Tally)> = base.map(|base| ("BASE", base)).into_iter().chain([("HEAD", head)]).collect();
        let mut problems: Vec<String> =
            sides.iter().filter_map(|(side, tally)| Some(format!("{side} {}", sides::problem_of(tally)?))).collect();
        // A formula that cannot be computed is a counter gone missing, as far as the gate can tell.
        let unbound = require_inputs(&self.metrics, sides.iter().flat_map(|(_, tally)| tally.scopes())).err();
        problems.extend(unbound.map(|error| error.to_string()));

        let cases = pairs::pair_cases(base, head, &self.metrics)?;
        let mut subjects = Vec::new();
        if self.limits.is_empty() {
            for case in &cases {
                subjects.extend(case.pairs.iter().map(|pair| Subject { case, pair, limit: None }));
            }
        }
        let mut results = Vec::new();
        for limit in &self.limits {
            problems.extend(find_subjects(limit, &cases, &mut subjects, &mut results).err());
        }
        let judge = Judge { gate: self, suite_size: (cases.len() > 1).then_some(subjects.len()), is_early };
        results.extend(subjects.iter().map(|subject| judge.finding(subject.case, subject.pair, subject.limit)));
        if !results.is_empty() && results.iter().all(|finding| finding.verdict == Verdict::Skipped) {
            problems.push("every limited case is new, so nothing was judged".into());
        }
        let commands = sides::commands(&cases);
        let mut warnings = sides::warnings(&sides);
        if !self.limits.is_empty() {
            warnings.extend(sides::different_arguments(&commands));
        }
        warnings.extend(self.idle_exceptions(&cases).into_iter().chain(wrong_signs(&subjects)));

        let geometric_means = geometric_means(&results);
        results.sort_by_key(|finding| finding.verdict);
        let verdict = match results.first().map_or(Verdict::Compared, |gravest| gravest.verdict) {
            Verdict::Noisy => Verdict::Pass,
            gravest => gravest,
        };
        let mut judgement = Judgement {
            verdict,
            problems: Vec::new(),
            warnings,
            commands,
            results,
            geometric_means,
            explanations: Vec::new(),
        };
        problems.into_iter().for_each(|problem| judgement.add_problem(problem));
        Ok(judgement)
    }

    /// Whether it compares with a base, and does not only hold one side to bounds.
    pub(crate) fn needs_base(&self) -> bool {
        self.limits.is_empty() || self.limits.iter().any(|limit| limit.rule.is_relative())
    }

    fn idle_exceptions(&self, cases: &[Case<'_>]) -> IndexSet<String> {
        let names = || cases.iter().map(|case| case.name);
        let patterns = self.limits.iter().flat_map(|limit| &limit.except);
        let idle = patterns.filter(|pattern| !names().any(|name| pattern.matches(name))).map(Pattern::as_str);
        idle.map(|pattern| format!("the exception `{pattern}` matches no case{}", suggestion(pattern, names())))
            .collect()
    }
}

impl Judgement {
    /// Records a reason why the gate as a whole cannot pass.
    pub(crate) fn add_problem(&mut self, problem: String) {
        self.problems.push(problem);
        self.verdict = self.verdict.min(Verdict::Unjudged);
    }
}

/// A figure that is to get a verdict.
struct Subject<'a> {
    case: &'a Case<'a>,
    pair: &'a Pair,
    limit: Option<&'a Limit>,
}

/// Adds every figure that `limit` names to `subjects`, and the cases that lack one to `missing`.
/// The error says why it names none.
fn find_subjects<'a>(
    limit: &'a Limit,
    cases: &'a [Case<'a>],
    subjects: &mut Vec<Subject<'a>>,
    missing: &mut Vec<Finding>,
) -> Result<(), String> {
    let wanted = limit.name.as_str();
    let covered: Vec<&Case<'_>> = cases.iter().filter(|case| limit.covers(case.name)).collect();
    if let Some(idle) = limit.cases.iter().find(|pattern| !covered.iter().any(|case| pattern.matches(case.name))) {
        let near = suggestion(idle.as_str(), cases.iter().map(|case| case.name));
        return Err(format!("the limit on {wanted} matches no case `{}`{near}", idle.as_str()));
    }
    let matches: Vec<_> = covered.iter().map(|case| case.matching(&limit.name)).collect();
    if matches.iter().all(Vec::is_empty) {
        let names = covered.iter().flat_map(|case| &case.pairs).map(|pair| pair.label());
        return Err(format!("the limit on {wanted} matches no event or metric{}", suggestion(wanted, names)));
    }
    for (case, pairs) in covered.into_iter().zip(matches) {
        if pairs.is_empty() && (!pairs::has_wildcard(&limit.name) || case.pairs.is_empty()) {
            missing.push(Finding::missing(case.name, limit));
        }
        subjects.extend(pairs.into_iter().map(|pair| Subject { case, pair, limit: Some(limit) }));
    }
    Ok(())
}

/// Warns of the figures that are limited only in the direction in which they get better.
fn wrong_signs(subjects: &[Subject<'_>]) -> IndexSet<String> {
    let mut suspects: IndexMap<*const Pair, Option<String>> = IndexMap::new();
    for Subject { pair, limit, .. } in subjects {
        let Some(limit) = limit else { continue };
        let name = pair.name_under(Some(limit));
        let warning = match (limit.rule, pair.measures().find_map(|measure| measure.higher_is_better)) {
            (Rule::Fall(percent), Some(false)) => Some(("rise", Rule::Rise(percent))),
            (Rule::Rise(percent), Some(true)) => Some(("fall", Rule::Fall(percent))),
            _ => None,
        };
        let warning = warning.map(|(worse, meant)| {
            format!("the limit {name}={} lets {name} {worse} without bound; did you mean {meant}?", limit.rule)
        });
        let suspect = suspects.entry(*pair).or_insert_with(|| warning.clone());
        *suspect = suspect.take().and(warning);
    }
    suspects.into_values().flatten().collect()
}

/// The end of a sentence that offers the name nearest to `wanted` or, if none is near, the first few.
fn suggestion<'a>(wanted: &str, names: impl Iterator<Item = &'a str>) -> String {
    let likeness = |name: &str| strsim::normalized_damerau_levenshtein(&name.to_lowercase(), &wanted.to_lowercase());
    let names: IndexSet<&str> = names.filter(|name| !name.is_empty()).collect();
    match names.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))) {
        None => String::new(),
        Some(name) if likeness(name) >= 0.5 => format!("; the nearest is `{name}`"),
        Some(_) => {
            let shown: Vec<&str> = names.iter().copied().take(NAMES_SHOWN).collect();
            format!("; there are {}{}", shown.join(", "), if names.len() > NAMES_SHOWN { " and more" } else { "" })
        }
    }
}

fn geometric_means(results: &[Finding]) -> Vec<GeometricMean> {
    // A figure under two limits counts once.
    let mut ratios: IndexMap<&str, IndexMap<&str, f64>> = IndexMap::new();
    for finding in results {
        let ratio = finding.change_percent.map(|change| 1.0 + change / 100.0);
        if let Some(ratio) =
            ratio.filter(|&ratio| ratio > 0.0 && finding.base.is_some_and(|base| base.typical > Amount::ZERO))
        {
            ratios.entry(&finding.name).or_default().insert(&finding.case, ratio);
        }
    }
    let means = ratios.into_iter().filter(|(_, ratios)| ratios.len() > 1).map(|(name, ratios)| GeometricMean {
        name: name.into(),
        cases: ratios.len(),
        change_percent: 100.0 * (ratios.values().geometric_mean() - 1.0),
    });
    means.collect()
}
