//! Judges a tally against limits, and against the tally of a base.
//!
//! A gate never passes by accident: whatever keeps a figure from being trusted
//! makes its limit [`Verdict::Unjudged`], with the reason.

mod judge;
mod limits;
mod measure;
mod noise;
mod pairs;
mod report;

pub use limits::{Limit, Rule};

use indexmap::{IndexMap, IndexSet};
use serde::Serialize;
use statrs::statistics::Statistics;

use super::derived::require_inputs;
use super::{Amount, Tally};
use crate::metrics::Formula;
use crate::{Error, Result};
use pairs::Case;

/// The most names that a problem lists.
const NAMES_SHOWN: usize = 8;

/// The limits to judge by.
#[derive(Debug, Clone, Default)]
pub struct Gate {
    /// With none, every figure is only compared.
    pub limits: Vec<Limit>,
    /// Further metrics that limits may name.
    pub formulas: Vec<Formula>,
    /// Judges figures that are multiplexed, lost samples, or have very few.
    pub allow_estimates: bool,
    /// Skips cases that the base lacks.
    pub allow_new_cases: bool,
}

/// The outcome of a limit, or of a whole gate. The gravest sorts first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    /// The limit was broken.
    Fail,
    /// There is no telling.
    Unjudged,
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
    /// One for each limit, case and figure, the gravest first.
    pub results: Vec<Finding>,
    /// The change of each figure over a suite.
    pub geometric_means: Vec<GeometricMean>,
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
    /// Why, unless it simply passed.
    pub reason: Option<String>,
    /// The base's figure.
    pub base: Option<Figure>,
    /// The head's figure.
    pub head: Option<Figure>,
    /// From base to head, unless that is a rise from 0.
    pub change_percent: Option<f64>,
    /// The change's 95 % confidence interval, where runs were repeated.
    pub interval_percent: Option<[f64; 2]>,
}

/// One side's figure.
#[derive(Debug, Clone, Copy, Serialize)]
pub struct Figure {
    /// The mean per run.
    pub mean: Amount,
    /// The number of runs.
    pub runs: usize,
    /// Their standard deviation, if there are several.
    pub stddev: Option<f64>,
    /// The mean's 95 % confidence interval, likewise.
    pub interval: Option<[f64; 2]>,
}

/// The typical change of one figure over the cases of a suite.
#[derive(Debug, Clone, Serialize)]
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
        if base.is_none() && (self.limits.is_empty() || self.limits.iter().any(|limit| limit.rule.is_relative())) {
            return Err(Error::Usage("comparing takes BASE and HEAD; --max and --min judge a single input".into()));
        }
        let sides: Vec<(&str, &Tally)> = base.map(|base| ("BASE", base)).into_iter().chain([("HEAD", head)]).collect();
        let mut problems: Vec<String> = sides.iter().flat_map(|(side, tally)| problems_of(side, tally)).collect();
        // A formula that cannot be computed is a counter gone missing, as far as the gate can tell.
        let unbound = require_inputs(&self.formulas, sides.iter().flat_map(|(_, tally)| tally.scopes())).err();
        problems.extend(unbound.map(|error| error.to_string()));

        let cases = pairs::pair_cases(base, head, &self.formulas)?;
        let mut results = Vec::new();
        if self.limits.is_empty() {
            results.extend(
                cases.iter().flat_map(|case| case.pairs.iter().map(move |pair| self.finding(case, pair, None))),
            );
        }
        for limit in &self.limits {
            match self.apply(limit, &cases) {
                Ok(findings) => results.extend(findings),
                Err(problem) => problems.push(problem),
            }
        }
        if !results.is_empty() && results.iter().all(|finding| finding.verdict == Verdict::Skipped) {
            problems.push("every limited case is new, so nothing was judged".into());
        }
        let geometric_means = geometric_means(&results);
        results.sort_by_key(|finding| finding.verdict);
        let verdicts = results.iter().map(|finding| finding.verdict).chain(problems.iter().map(|_| Verdict::Unjudged));
        let verdict = verdicts.min().unwrap_or(Verdict::Compared);
        Ok(Judgement { verdict, problems, warnings: warnings(&sides), results, geometric_means })
    }

    /// Judges every figure that `limit` names, or says why there is none.
    fn apply(&self, limit: &Limit, cases: &[Case<'_>]) -> Result<Vec<Finding>, String> {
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
        let mut findings = Vec::new();
        for (case, pairs) in covered.iter().zip(matches) {
            if pairs.is_empty() && (!pairs::has_wildcard(&limit.name) || case.pairs.is_empty()) {
                findings.push(Finding::missing(case.name, limit));
            }
            findings.extend(pairs.into_iter().map(|pair| self.finding(case, pair, Some(limit))));
        }
        Ok(findings)
    }
}

fn problems_of(side: &str, tally: &Tally) -> Option<String> {
    if tally.scopes().all(|scope| scope.events.is_empty()) {
        return Some(format!("{side} is empty"));
    }
    measure::flaw_of(tally).map(|flaw| format!("{side} {flaw}"))
}

fn warnings(sides: &[(&str, &Tally)]) -> Vec<String> {
    let mut warnings = Vec::new();
    let mut models = Vec::new();
    for (side, tally) in sides {
        let runs = || tally.scopes().flat_map(|scope| &scope.run_info);
        // Only the form for people states how often it repeated.
        if runs().any(|run| run.repeats > Some(1)) || tally.scopes().any(Tally::holds_a_report_of_means) {
            warnings.push(format!(
                "{side} holds only a mean, as `perf stat -r` prints, which is one run; keep every run, as with --append"
            ));
        }
        let named: IndexSet<&str> = runs().filter_map(|run| run.cpu_model.as_deref()).collect();
        models.extend(named.into_iter().map(|model| (*side, model)));
    }
    if models.iter().any(|(_, model)| *model != models[0].1) {
        let list: Vec<String> = models.iter().map(|(side, model)| format!("{side} ran on {model}")).collect();
        warnings.push(format!("the CPU models differ, and their counts may too: {}", list.join("; ")));
    }
    warnings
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
            ratio.filter(|&ratio| ratio > 0.0 && finding.base.is_some_and(|base| base.mean > Amount::ZERO))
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
