//! Decides whether a side has a figure to go by, and whether two sides' figures count the same thing.

use super::Rule;
use super::figure::Runs;
use super::measure::Measure;
use super::pairs::Case;
use super::sides::flaw_of;
use crate::metrics::Scope;
use crate::tally::{Amount, EventTotal, Tally, units};

/// One side's measure and runs, or why it has none to go by.
pub(super) fn usable<'a>(
    side: &str,
    scope: Option<&Tally>,
    measure: Option<&'a Measure>,
    label: &str,
    rule: Option<Rule>,
) -> Result<(&'a Measure, Runs), String> {
    let scope = scope.ok_or_else(|| format!("the case is missing from {side}"))?;
    let measure = measure.ok_or_else(|| format!("{label} is missing from {side}"))?;
    let runs = flaw_of(scope).map_or_else(|| measure.runs.clone(), Err).map_err(|cause| format!("{side} {cause}"))?;
    Ok((measure, extreme(measure, rule).map_or(runs, Runs::one)))
}

/// The reading that a bound on a value is about: its highest, or its lowest.
fn extreme(measure: &Measure, rule: Option<Rule>) -> Option<Amount> {
    let (event, _) = measure.event.as_ref()?;
    match rule? {
        Rule::Max(_) => event.max,
        Rule::Min(_) => event.min,
        _ => None,
    }
}

/// Base's runs in head's unit, unless the two count different things.
pub(super) fn comparable(base: &Measure, runs: &Runs, head: &Measure) -> Result<Runs, String> {
    if let Some(((ours, _), (theirs, _))) = base.sources.iter().zip(&head.sources).find(|(a, b)| a.0.scope != b.0.scope)
    {
        let [in_base, in_head] = [&ours.scope, &theirs.scope].map(|scope| match scope {
            Scope::All => "user and kernel code".into(),
            Scope::User => "only user code (:u)".into(),
            Scope::Kernel => "only kernel code (:k)".into(),
            other => format!("with the modifier {other}"),
        });
        return Err(format!("BASE counts {in_base}, but HEAD counts {in_head}"));
    }
    if base.core_types != head.core_types && !(base.core_types.is_empty() || head.core_types.is_empty()) {
        let [in_base, in_head] = [base, head].map(|side| Vec::from_iter(side.core_types.clone()).join(" and "));
        return Err(format!("BASE counts on {in_base}, but HEAD counts on {in_head}"));
    }
    let differ = |(ours, theirs): &(&EventTotal, &EventTotal)| !matches!(units::exponent(ours, theirs), Ok(0));
    if let Some((ours, theirs)) = base.operands.iter().zip(&head.operands).find(differ) {
        let [in_base, in_head] = [ours, theirs].map(units::name);
        return Err(format!("its formula gets {} in {in_base} from BASE, but in {in_head} from HEAD", ours.label()));
    }
    let (Some((base, _)), Some((head, _))) = (&base.event, &head.event) else { return Ok(runs.clone()) };
    if (base.kind, base.is_mean()) != (head.kind, head.is_mean()) {
        return Err("BASE and HEAD hold different kinds of figure, such as a total and a count per iteration".into());
    }
    units::exponent(base, head).and_then(|exponent| runs.shifted(exponent)).map_err(|error| format!("BASE's {error}"))
}

/// A counter that a benchmark sets itself may be a sum over however many iterations the harness chose to run.
/// It is refused if its change is nearer to the change in iterations than to none.
pub(super) fn require_equal_iterations(case: &Case<'_>, head: &Measure, change_percent: f64) -> Result<(), String> {
    let mean_iterations = |scope: Option<&Tally>| {
        let runs = &scope?.run_info;
        Some(runs.iter().map(|run| run.iterations.map(|count| count as f64)).sum::<Option<f64>>()? / runs.len() as f64)
    };
    let may_be_a_sum = !head.is_timed && head.event.as_ref().is_some_and(|(event, _)| event.user_counter);
    let Some((in_base, in_head)) = mean_iterations(case.base).zip(mean_iterations(case.head)) else { return Ok(()) };
    let (change, expected) = ((change_percent / 100.0).ln_1p(), (in_head / in_base).ln());
    if may_be_a_sum && (change - expected).abs() < change.abs() {
        return Err(format!(
            "it changed with the number of iterations, {in_base:.0} to {in_head:.0}; give the counter kAvgIterations"
        ));
    }
    Ok(())
}
