//! Judges one figure under one limit.
//!
//! A limit is kept if the whole confidence interval is within it, and broken if
//! the whole interval is beyond it. Anything between is too noisy to tell.

use std::cmp::Ordering;

use super::measure::{Measure, flaw_of};
use super::noise::margin_of_change;
use super::pairs::{Case, Pair};
use super::{Figure, Finding, Gate, Limit, Rule, Verdict};
use crate::document::number;
use crate::metrics::Scope;
use crate::record::EventKind;
use crate::tally::amount::amount;
use crate::tally::{Amount, EventTotal, Tally, units};

const ESTIMATE_ADVICE: &str = "--allow-estimates judges it anyway";

/// A difference between two figures, with how far it may be off.
#[derive(Clone, Copy)]
struct Difference {
    size: f64,
    /// By the noise between runs, where they were repeated.
    margin: Option<f64>,
    /// By one sample on each side.
    grain: f64,
}

impl Finding {
    fn new(case: &str, name: &str, limit: Option<&Limit>) -> Self {
        Finding {
            case: case.into(),
            name: name.into(),
            unit: None,
            limit: limit.map(|limit| limit.rule.to_string()),
            verdict: Verdict::Unjudged,
            reason: None,
            base: None,
            head: None,
            change_percent: None,
            interval_percent: None,
        }
    }

    /// For a case that lacks what the limit names, though others have it.
    pub(super) fn missing(case: &str, limit: &Limit) -> Self {
        let name = limit.name.as_str();
        Finding { reason: Some(format!("{name} is missing from this case")), ..Finding::new(case, name, Some(limit)) }
    }
}

impl Gate {
    pub(super) fn finding(&self, case: &Case<'_>, pair: &Pair, limit: Option<&Limit>) -> Finding {
        let mut finding = Finding::new(case.name, pair.label(), limit);
        finding.unit = pair.measures().next().and_then(|measure| measure.unit.clone());
        let outcome = self.weigh(&mut finding, case, pair, limit);
        (finding.verdict, finding.reason) = match (outcome, limit) {
            (Ok(()), Some(_)) => (finding.verdict, finding.reason),
            (Err(reason), Some(_)) => (Verdict::Unjudged, Some(reason)),
            (outcome, None) => (Verdict::Compared, outcome.err().or(finding.reason)),
        };
        finding
    }

    /// Fills in as much of `finding` as can be known. The error says why there is no verdict.
    fn weigh(&self, finding: &mut Finding, case: &Case<'_>, pair: &Pair, limit: Option<&Limit>) -> Result<(), String> {
        let rule = limit.map(|limit| limit.rule);
        let is_relative = rule.is_none_or(Rule::is_relative);
        let head = usable("HEAD", case.head, pair.head.as_ref(), pair.label());
        let base = usable("BASE", case.base, pair.base.as_ref(), pair.label());
        finding.head = head.as_ref().ok().map(|(measure, figure)| extreme(measure, rule).unwrap_or(*figure));
        if head.is_err() {
            finding.base = base.as_ref().ok().map(|(_, figure)| *figure);
        }
        let (head, head_figure) = head.map(|(measure, figure)| (measure, finding.head.unwrap_or(figure)))?;
        if is_relative && case.base.is_none() && self.allow_new_cases {
            (finding.verdict, finding.reason) = (Verdict::Skipped, Some("the case is new".into()));
            return Ok(());
        }
        let change = base.and_then(|(base, figure)| {
            let figure = comparable(base, extreme(base, rule).unwrap_or(figure), head)?;
            Ok((base, figure, finding.compare((base, figure), (head, head_figure))))
        });
        let (origin, difference, base_doubt) = match rule {
            Some(Rule::Max(bound) | Rule::Min(bound)) => {
                let (size, margin) = (head_figure.mean.minus(bound), head_figure.spread().margin());
                (bound, Difference { size, margin, grain: head.grain * head_figure.mean.to_f64().abs() }, None)
            }
            _ => change.map(|(base, figure, difference)| (figure.mean, difference, base.doubt.as_ref()))?,
        };
        let doubts = [("BASE", base_doubt), ("HEAD", head.doubt.as_ref())];
        let doubt = doubts.into_iter().find_map(|(side, doubt)| Some(format!("{side} {}", doubt?)));
        finding.reason = doubt.as_ref().map(|doubt| format!("an estimate: {doubt}"));
        let Some(limit) = limit else { return Ok(()) };
        if let Some(doubt) = doubt.filter(|_| !self.allow_estimates) {
            return Err(format!("{doubt}; {ESTIMATE_ADVICE}"));
        }
        if is_relative && head.event.as_ref().is_some_and(|(event, _)| event.kind == EventKind::Value) {
            return Err(format!("{} is a reading, not a count; --max and --min can judge it", head.label));
        }
        let unfloored = (limit.floor_for_events_only && head.event.is_none()).then(|| limit.without_floor());
        self.decide(finding, unfloored.as_ref().unwrap_or(limit), origin, difference)
    }

    /// Gives the verdict on a `difference` from `origin`, which is the base or the bound.
    fn decide(
        &self,
        finding: &mut Finding,
        limit: &Limit,
        origin: Amount,
        difference: Difference,
    ) -> Result<(), String> {
        let Difference { size, margin, grain } = difference;
        let side = |offset: f64| side_of(limit, origin, size + offset);
        let is_clear = |by: f64| side(-by) == side(by);
        let margin = margin.unwrap_or(0.0);
        if !is_clear(margin) {
            let interval = match (finding.interval_percent, finding.head.and_then(|head| head.interval)) {
                (Some([low, high]), _) if limit.rule.is_relative() => format!(", {low:+.2}% to {high:+.2}%,"),
                (_, Some([low, high])) if !limit.rule.is_relative() => {
                    format!(", {} to {},", number(low), number(high))
                }
                _ => String::new(),
            };
            let unfloored = |offset: f64| side_of(&limit.without_floor(), origin, size + offset);
            let bound = if unfloored(-margin) == unfloored(margin) { "floor" } else { "limit" };
            return Err(format!("too noisy to tell: the 95% interval{interval} spans the {bound}; add runs"));
        }
        if !(self.allow_estimates || is_clear(grain)) {
            return Err(format!(
                "so few samples that one could tip the verdict; sample more often, or {ESTIMATE_ADVICE}"
            ));
        }
        if side(0.0).is_eq() {
            finding.verdict = Verdict::Pass;
            if side_of(&limit.without_floor(), origin, size).is_ne() {
                finding.reason = Some(format!("the change is below the floor of {}", limit.floor));
            }
            return Ok(());
        }
        let (head, moved) =
            (amount(finding.head.map_or(origin, |head| head.mean)), if size > 0.0 { "rose" } else { "fell" });
        finding.verdict = Verdict::Fail;
        finding.reason = Some(match (limit.rule, finding.change_percent) {
            (Rule::Max(_), _) => format!("{head} is above the maximum of {}", amount(origin)),
            (Rule::Min(_), _) => format!("{head} is below the minimum of {}", amount(origin)),
            (rule, Some(change)) => format!("{moved} by {:.2}%, beyond the limit of {rule}", change.abs()),
            (rule, None) => format!("{moved} from 0 to {head}, beyond the limit of {rule}"),
        });
        Ok(())
    }
}

impl Finding {
    /// Records the base and the change from it.
    fn compare(&mut self, base: (&Measure, Figure), head: (&Measure, Figure)) -> Difference {
        let (before, after) = (base.1.mean.to_f64(), head.1.mean.to_f64());
        let size = head.1.mean.minus(base.1.mean);
        let margin =
            margin_of_change(base.1.spread(), head.1.spread(), if before == 0.0 { 1.0 } else { after / before });
        let finite = |size: f64| Some(percent(size, base.1.mean)).filter(|percent| percent.is_finite());
        self.base = Some(base.1);
        self.change_percent = finite(size);
        self.interval_percent = margin.and_then(|margin| Some([finite(size - margin)?, finite(size + margin)?]));
        Difference { size, margin, grain: base.0.grain * before.abs() + head.0.grain * after.abs() }
    }
}

/// Multiplying first keeps a change that is exactly on its limit from rounding past it.
fn percent(size: f64, origin: Amount) -> f64 {
    if size == 0.0 { 0.0 } else { size * 100.0 / origin.to_f64().abs() }
}

/// Whether a difference of `size` from `origin` is below what `limit` allows, within it, or above it.
fn side_of(limit: &Limit, origin: Amount, size: f64) -> Ordering {
    let beyond = |allowed: f64| percent(size, origin).abs() > allowed && size.abs() >= limit.floor;
    match limit.rule {
        Rule::Rise(allowed) | Rule::Either(allowed) if size > 0.0 && beyond(allowed) => Ordering::Greater,
        Rule::Fall(allowed) | Rule::Either(allowed) if size < 0.0 && beyond(allowed) => Ordering::Less,
        Rule::Max(_) if size > 0.0 => Ordering::Greater,
        Rule::Min(_) if size < 0.0 => Ordering::Less,
        _ => Ordering::Equal,
    }
}

/// One side's measure and figure, or why it has none to go by.
fn usable<'a>(
    side: &str,
    scope: Option<&Tally>,
    measure: Option<&'a Measure>,
    label: &str,
) -> Result<(&'a Measure, Figure), String> {
    let scope = scope.ok_or_else(|| format!("the case is missing from {side}"))?;
    let measure = measure.ok_or_else(|| format!("{label} is missing from {side}"))?;
    let figure = flaw_of(scope).map_or_else(|| measure.figure.clone(), Err);
    Ok((measure, figure.map_err(|cause| format!("{side} {cause}"))?))
}

/// The reading that a bound on a value is about: its highest, or its lowest.
fn extreme(measure: &Measure, rule: Option<Rule>) -> Option<Figure> {
    let (event, _) = measure.event.as_ref()?;
    let reading = match rule? {
        Rule::Max(_) => event.max,
        Rule::Min(_) => event.min,
        _ => None,
    };
    Some(Figure::new(reading?, 1, None))
}

/// Base's figure in head's unit, unless the two count different things.
fn comparable(base: &Measure, figure: Figure, head: &Measure) -> Result<Figure, String> {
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
    let (Some((base, _)), Some((head, _))) = (&base.event, &head.event) else { return Ok(figure) };
    if (base.kind, base.per_iteration) != (head.kind, head.per_iteration) {
        return Err("BASE and HEAD hold different kinds of figure, such as a total and a count per iteration".into());
    }
    let converted = units::exponent(base, head).and_then(|exponent| {
        let stddev = figure.stddev.map(|stddev| stddev * 10f64.powi(exponent));
        Ok(Figure::new(figure.mean.shifted(exponent)?, figure.runs, stddev))
    });
    converted.map_err(|error| format!("BASE's {error}"))
}
