//! Judges one figure under one limit.
//!
//! A limit is kept if the whole confidence interval is within it, and broken if
//! the whole interval is beyond it. Anything between is too noisy to tell.

use std::cmp::Ordering;

use super::comparable::{comparable, require_equal_iterations, usable};
use super::figure::Sample;
use super::noise::{Change, Interval, TAIL};
use super::pairs::{Case, Pair};
use super::{Finding, Gate, Limit, Rule, Verdict};
use crate::record::EventKind;
use crate::report::number;
use crate::setting;
use crate::tally::Amount;
use crate::tally::amount::amount;

/// Work that falls by more than this many percent was more likely skipped than sped up.
const LARGE_FALL: f64 = 90.0;

/// What a look before the last run may get wrong on each side. A dozen such looks add little to [`TAIL`].
const EARLY_TAIL: f64 = 0.0002;

/// Gives the verdicts of one gate on one pair of tallies.
pub(super) struct Judge<'a> {
    pub(super) gate: &'a Gate,
    /// How many verdicts a suite asks for, each of which could be a false alarm. A single case has none.
    pub(super) suite_size: Option<usize>,
    /// Whether more runs can follow, so that only what is beyond doubt counts as decided.
    pub(super) is_early: bool,
}

/// Head's difference from the base, or from a bound.
#[derive(Clone, Copy)]
struct Difference<'a> {
    base: Option<&'a Sample>,
    head: &'a Sample,
    /// The base's typical run, or the bound.
    origin: Amount,
    is_time: bool,
    /// How far one sample more or less on each side would move it.
    grain: f64,
}

impl Difference<'_> {
    fn size(self) -> f64 {
        self.head.usual.centre.minus(self.origin)
    }

    fn interval(self) -> Option<Interval> {
        match self.base {
            Some(base) => Change { base: base.usual, head: self.head.usual, is_time: self.is_time }.interval(TAIL),
            None => self.head.usual.against_bound(self.origin, self.is_time, TAIL),
        }
    }

    /// An interval of a much higher confidence, from the estimates that trim less.
    fn cautious_interval(self, tail: f64, of_change: fn(Change, f64) -> Option<Interval>) -> Option<Interval> {
        let (head, is_time) = (self.head.cautious, self.is_time);
        match self.base {
            Some(base) => of_change(Change { base: base.cautious, head, is_time }, tail),
            None => head.against_bound(self.origin, is_time, tail),
        }
    }
}

impl Finding {
    fn new(case: &str, name: &str, limit: Option<&Limit>) -> Self {
        Finding {
            case: case.into(),
            name: name.into(),
            unit: None,
            limit: limit.map(|limit| limit.rule.to_string()),
            verdict: Verdict::Unjudged,
            too_noisy: false,
            reason: None,
            remarks: Vec::new(),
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

    fn record_change(&mut self, change: Difference<'_>) {
        let finite = |size: f64| Some(percent(size, change.origin)).filter(|percent| percent.is_finite());
        self.change_percent = finite(change.size());
        self.interval_percent = change.interval().and_then(|ends| Some([finite(ends.low)?, finite(ends.high)?]));
    }

    fn record_pattern(&mut self, side: &str, sample: &Sample) {
        self.remarks.extend(sample.pattern.iter().map(|pattern| format!("{side} {pattern}")));
    }
}

impl Judge<'_> {
    pub(super) fn finding(&self, case: &Case<'_>, pair: &Pair, limit: Option<&Limit>) -> Finding {
        let mut finding = Finding::new(case.name, pair.name_under(limit), limit);
        finding.unit = pair.measures().next().and_then(|measure| measure.unit.clone());
        match (self.weigh(&mut finding, case, pair, limit), limit) {
            (Ok(()), Some(_)) => {}
            (Err(reason), Some(_)) => {
                finding = Finding { verdict: Verdict::Unjudged, too_noisy: false, reason: Some(reason), ..finding }
            }
            (outcome, None) => {
                finding.verdict = Verdict::Compared;
                finding.reason = outcome.err().or(finding.reason);
            }
        }
        finding
    }

    /// Fills in as much of `finding` as can be known. The error says why there is no verdict.
    fn weigh(&self, finding: &mut Finding, case: &Case<'_>, pair: &Pair, limit: Option<&Limit>) -> Result<(), String> {
        let rule = limit.map(|limit| limit.rule);
        let is_relative = rule.is_none_or(Rule::is_relative);
        let base = usable("BASE", case.base, pair.base.as_ref(), &finding.name, rule);
        let (head, head_runs) = usable("HEAD", case.head, pair.head.as_ref(), &finding.name, rule)
            .inspect_err(|_| finding.base = base.as_ref().ok().map(|(_, runs)| runs.sample().figure))?;
        let head_sample = head_runs.sample();
        finding.head = Some(head_sample.figure);
        if is_relative && case.base.is_none() && self.gate.allow_new_cases {
            (finding.verdict, finding.reason) = (Verdict::Skipped, Some("the case is new".into()));
            return Ok(());
        }
        let base = base.and_then(|(base, runs)| Ok((base, comparable(base, &runs, head)?.sample())));
        let from = |origin: Amount| {
            let grain = head.grain * head_sample.figure.typical.to_f64().abs();
            Difference { base: None, head: &head_sample, origin, is_time: head.is_timed, grain }
        };
        let change = base.as_ref().map_err(String::clone).map(|(base, sample)| {
            let change = from(sample.figure.typical);
            let change = Difference {
                base: Some(sample),
                grain: change.grain + base.grain * change.origin.to_f64().abs(),
                ..change
            };
            finding.base = Some(sample.figure);
            finding.record_change(change);
            finding.record_pattern("BASE", sample);
            (change, base.doubt.as_ref())
        });
        finding.record_pattern("HEAD", &head_sample);
        let (difference, base_doubt) = match rule {
            Some(Rule::Max(bound) | Rule::Min(bound)) => (from(bound), None),
            _ => change?,
        };
        let doubts = [("BASE", base_doubt), ("HEAD", head.doubt.as_ref())];
        let doubt = doubts.into_iter().find_map(|(side, doubt)| Some(format!("{side} {}", doubt?)));
        finding.reason = doubt.as_ref().map(|doubt| format!("an estimate: {doubt}"));
        let Some(limit) = limit else { return Ok(()) };
        if let Some(doubt) = doubt.filter(|_| !self.gate.allow_estimates) {
            return Err(format!("{doubt}; {}", estimate_advice()));
        }
        if is_relative && head.event.as_ref().is_some_and(|(event, _)| event.kind == EventKind::Value) {
            return Err(format!("{} is a reading, not a count; only a maximum or a minimum can judge it", head.label));
        }
        if is_relative && let Some(change) = finding.change_percent {
            require_equal_iterations(case, head, change)?;
        }
        let unfloored = (limit.floor_for_events_only && head.event.is_none()).then(|| limit.without_floor());
        self.decide(finding, unfloored.as_ref().unwrap_or(limit), difference)?;
        if finding.verdict == Verdict::Fail { Ok(()) } else { self.require_work(case, pair) }
    }

    fn decide(&self, finding: &mut Finding, limit: &Limit, difference: Difference<'_>) -> Result<(), String> {
        let (size, origin) = (difference.size(), difference.origin);
        if let Some(noise) = self.noise(finding, limit, difference) {
            finding.verdict = if self.gate.allow_noisy { Verdict::Noisy } else { Verdict::Unjudged };
            finding.too_noisy = true;
            finding.reason = Some(format!("too noisy to tell: {noise}; add runs"));
            return Ok(());
        }
        if !(self.gate.allow_estimates || is_clear(limit, origin, Interval::absolute(size, difference.grain))) {
            return Err(format!(
                "so few samples that one could tip the verdict; sample more often, or {}",
                estimate_advice()
            ));
        }
        if side_of(limit, origin, size).is_eq() {
            finding.verdict = Verdict::Pass;
            if side_of(&limit.without_floor(), origin, size).is_ne() {
                finding.reason = Some(format!("the change is below the floor of {}", limit.floor));
            }
            return Ok(());
        }
        let (head, moved) = (amount(difference.head.figure.typical), if size > 0.0 { "rose" } else { "fell" });
        finding.verdict = Verdict::Fail;
        finding.reason = Some(match (limit.rule, finding.change_percent) {
            (Rule::Max(_), _) => format!("{head} is above the maximum of {}", amount(origin)),
            (Rule::Min(_), _) => format!("{head} is below the minimum of {}", amount(origin)),
            (rule, Some(change)) => format!("{moved} by {:.2}%, beyond the limit of {rule}", change.abs()),
            (rule, None) => format!("{moved} from 0 to {head}, beyond the limit of {rule}"),
        });
        Ok(())
    }

    /// How noise stands in the way of a verdict, if it does.
    fn noise(&self, finding: &Finding, limit: &Limit, difference: Difference<'_>) -> Option<String> {
        let (interval, origin) = (difference.interval()?, difference.origin);
        if !is_clear(limit, origin, interval) {
            let bound = if is_clear(&limit.without_floor(), origin, interval) { "floor" } else { "limit" };
            if difference.head.figure.runs == 1 && difference.base.is_none_or(|base| base.figure.runs == 1) {
                return Some(format!("a time from one run is easily 9% off, and this one is that near the {bound}"));
            }
            let ends = match (finding.interval_percent, difference.head.figure.interval) {
                (Some([low, high]), _) if limit.rule.is_relative() => format!(", {low:+.2}% to {high:+.2}%,"),
                (_, Some([low, high])) if !limit.rule.is_relative() => {
                    format!(", {} to {},", number(low), number(high))
                }
                _ => String::new(),
            };
            return Some(format!("the 95% interval{ends} spans the {bound}"));
        }
        let side = side_of(limit, origin, difference.size());
        if self.is_early {
            let wide = difference.cautious_interval(EARLY_TAIL, Change::interval)?;
            if [wide.low, wide.high].iter().any(|&end| side_of(limit, origin, end) != side) {
                return Some("it is too early".into());
            }
        }
        // Bonferroni's correction, but only of the claim that something changed. That keeps unchanged
        // suites from failing, and costs a real regression far less than a wider interval at the limit would.
        let suite_size = self.suite_size.filter(|_| side.is_ne())?;
        let wide = difference.cautious_interval(TAIL / suite_size as f64, Change::interval_if_unchanged)?;
        wide.holds_zero().then(|| format!("it is beyond the limit, but one of {suite_size} figures may be by chance"))
    }

    /// Refuses a HEAD that seems to have skipped its work: by this figure, or by every measure of work in its case.
    fn require_work(&self, case: &Case<'_>, pair: &Pair) -> Result<(), String> {
        if self.gate.allow_large_falls {
            return Ok(());
        }
        let by_all = || case.pairs.iter().filter(|pair| pair.is_work()).map(|pair| self.large_fall(case, pair));
        let fall = self.large_fall(case, pair).or_else(|| by_all().reduce(|first, next| next.and(first))?);
        fall.map_or(Ok(()), |fall| {
            Err(format!("{fall}, as if HEAD had skipped its work; {} accepts that", setting("allow_large_falls")))
        })
    }

    /// Describes a fall in a measure of work that is too good to be true, and that no limit expects.
    fn large_fall(&self, case: &Case<'_>, pair: &Pair) -> Option<String> {
        let head = pair.head.as_ref().filter(|_| pair.is_work())?;
        let after = head.runs.as_ref().ok()?.sample().figure.typical;
        let Some(base) = &pair.base else {
            return (after == Amount::ZERO).then(|| format!("{} is 0", head.label));
        };
        let before = comparable(base, base.runs.as_ref().ok()?, head).ok()?.sample().figure.typical;
        if before == Amount::ZERO && after == Amount::ZERO {
            return Some(format!("{} is 0 on both sides", head.label));
        }
        let fall = Some(-percent(after.minus(before), before)).filter(|&fall| fall > LARGE_FALL)?;
        let expects_it = |limit: &Limit| {
            matches!(limit.rule, Rule::Fall(allowed) | Rule::Either(allowed) if allowed >= fall)
                && limit.covers(case.name)
                && case.matching(&limit.name).iter().any(|other| std::ptr::eq(*other, pair))
        };
        (!self.gate.limits.iter().any(expects_it)).then(|| format!("{} fell by {fall:.2}%", head.label))
    }
}

fn estimate_advice() -> String {
    format!("{} judges it anyway", setting("allow_estimates"))
}

/// Multiplying first keeps a change that is exactly on its limit from rounding past it.
fn percent(size: f64, origin: Amount) -> f64 {
    if size == 0.0 { 0.0 } else { size * 100.0 / origin.to_f64().abs() }
}

fn is_clear(limit: &Limit, origin: Amount, interval: Interval) -> bool {
    side_of(limit, origin, interval.low) == side_of(limit, origin, interval.high)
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
