//! Limits, as typed on the command line or kept in a TOML file.

use std::fmt;

use indexmap::IndexMap;
use serde::Deserialize;

use super::Gate;
use crate::metrics::MetricOptions;
use crate::select::Pattern;
use crate::tally::Amount;
use crate::{Error, Result};

/// A bound on some events or metrics, in some cases.
#[derive(Debug, Clone)]
pub struct Limit {
    /// The event or metric.
    pub name: Pattern,
    /// The bound.
    pub rule: Rule,
    /// The cases that it covers. An empty list covers all.
    pub cases: Vec<Pattern>,
    /// Cases that it does not cover after all.
    pub except: Vec<Pattern>,
    /// A change of less than this, in the event's unit, is ignored.
    pub floor: f64,
    /// Whether metrics go without the floor, because it was given for counts too and cannot be in both units.
    pub floor_for_events_only: bool,
}

/// What a [`Limit`] allows.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Rule {
    /// Rising by this many percent of the base.
    Rise(f64),
    /// Falling by this many percent.
    Fall(f64),
    /// Changing by this many percent, either way.
    Either(f64),
    /// Any figure up to this.
    Max(Amount),
    /// Any figure from this on.
    Min(Amount),
}

impl Rule {
    /// Whether it compares with a base.
    pub(crate) fn is_relative(self) -> bool {
        !matches!(self, Rule::Max(_) | Rule::Min(_))
    }

    fn change(text: &str) -> Result<Rule> {
        let text = text.trim();
        let signs = [
            ("+-", Rule::Either as fn(f64) -> Rule),
            ("±", Rule::Either),
            ("+", Rule::Rise),
            ("-", Rule::Fall),
            ("", Rule::Either),
        ];
        let rule = signs.iter().find_map(|(sign, rule)| {
            let percent: f64 = text.strip_prefix(sign)?.strip_suffix('%')?.trim().parse().ok()?;
            (percent.is_finite() && percent.is_sign_positive()).then(|| rule(percent))
        });
        rule.ok_or_else(|| usage(format!("expected +2% (may rise), -5% (may fall) or 2% (either way), not `{text}`")))
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Rule::Rise(percent) => write!(f, "+{percent}%"),
            Rule::Fall(percent) => write!(f, "-{percent}%"),
            Rule::Either(percent) => write!(f, "±{percent}%"),
            Rule::Max(bound) => write!(f, "max {bound}"),
            Rule::Min(bound) => write!(f, "min {bound}"),
        }
    }
}

impl Limit {
    /// Reads `NAME=+2%`, `NAME=-5%` or `NAME=2%`.
    pub fn change(text: &str) -> Result<Limit> {
        Limit::parse(text, "instructions=+2%", Rule::change)
    }

    /// Reads `NAME=NUMBER` as an upper bound.
    pub fn max(text: &str) -> Result<Limit> {
        Limit::parse(text, "page-faults=5000", |number| bound(number).map(Rule::Max))
    }

    /// Reads `NAME=NUMBER` as a lower bound.
    pub fn min(text: &str) -> Result<Limit> {
        Limit::parse(text, "IPC=1.5", |number| bound(number).map(Rule::Min))
    }

    fn parse(text: &str, example: &str, rule: impl Fn(&str) -> Result<Rule>) -> Result<Limit> {
        // Raw events such as `cpu/event=0x3c/` hold the sign too.
        let parts = text.rsplit_once('=').filter(|(name, _)| !name.trim().is_empty());
        let (name, value) = parts.ok_or_else(|| usage(format!("expected a name and a bound, such as {example}")))?;
        Ok(Limit::new(name.trim().parse()?, rule(value)?))
    }

    fn new(name: Pattern, rule: Rule) -> Limit {
        Limit { name, rule, cases: Vec::new(), except: Vec::new(), floor: 0.0, floor_for_events_only: false }
    }

    pub(super) fn without_floor(&self) -> Limit {
        Limit { floor: 0.0, ..self.clone() }
    }

    pub(super) fn covers(&self, case: &str) -> bool {
        let any = |patterns: &[Pattern]| patterns.iter().any(|pattern| pattern.matches(case));
        (self.cases.is_empty() || any(&self.cases)) && !any(&self.except)
    }
}

fn bound(text: &str) -> Result<Amount> {
    let text = text.trim();
    text.replace('_', "")
        .parse()
        .map_err(|_| usage(format!("expected a number such as 5000, 1.5 or 2e9, not `{text}`")))
}

fn usage(message: String) -> Error {
    Error::Usage(message)
}

/// A misspelt key would switch a limit off, so unknown ones are refused.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(default, alias = "allow-estimates")]
    allow_estimates: bool,
    #[serde(default, alias = "allow-new-cases")]
    allow_new_cases: bool,
    #[serde(default, alias = "allow-noisy")]
    allow_noisy: bool,
    #[serde(default, alias = "allow-large-falls")]
    allow_large_falls: bool,
    #[serde(default)]
    cases: IndexMap<String, String>,
    #[serde(default)]
    metrics: IndexMap<String, String>,
    #[serde(default)]
    limit: Vec<toml::Spanned<Entry>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    #[serde(alias = "metric", alias = "events")]
    event: Names,
    #[serde(alias = "cases")]
    case: Option<Names>,
    except: Option<Names>,
    change: Option<String>,
    max: Option<toml::Value>,
    min: Option<toml::Value>,
    floor: Option<f64>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a name or a list of names")]
enum Names {
    One(String),
    Many(Vec<String>),
}

impl Names {
    fn patterns(&self) -> Result<Vec<Pattern>> {
        match self {
            Names::One(name) => Ok(vec![name.parse()?]),
            Names::Many(names) if names.is_empty() => Err(usage("a list of names is empty".into())),
            Names::Many(names) => names.iter().map(|name| name.parse()).collect(),
        }
    }
}

impl Entry {
    fn limits(&self) -> Result<Vec<Limit>> {
        let rules = [
            self.change.as_deref().map(Rule::change),
            self.max.as_ref().map(|value| bound(&value.to_string()).map(Rule::Max)),
            self.min.as_ref().map(|value| bound(&value.to_string()).map(Rule::Min)),
        ];
        let rules: Vec<Rule> = rules.into_iter().flatten().collect::<Result<_>>()?;
        if rules.is_empty() {
            return Err(usage("a limit needs `change`, `max` or `min`".into()));
        }
        if self.floor.is_some_and(|floor| self.change.is_none() || !(0.0..f64::INFINITY).contains(&floor)) {
            return Err(usage("`floor` goes with `change`, and is a number from 0 on".into()));
        }
        let patterns = |names: &Option<Names>| names.as_ref().map_or(Ok(Vec::new()), Names::patterns);
        let (cases, except, floor) = (patterns(&self.case)?, patterns(&self.except)?, self.floor.unwrap_or(0.0));
        let mut limits = Vec::new();
        for name in self.event.patterns()? {
            let limit =
                |&rule| Limit { cases: cases.clone(), except: except.clone(), floor, ..Limit::new(name.clone(), rule) };
            limits.extend(rules.iter().map(limit));
        }
        Ok(limits)
    }
}

impl Gate {
    /// Reads a file of limits, as `docs/gate.md` describes it.
    pub fn from_toml(text: &str) -> Result<Gate> {
        let at = |offset: usize, cause: &dyn fmt::Display| {
            usage(format!("line {}: {cause}", 1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count()))
        };
        let file: File =
            toml::from_str(text).map_err(|error| at(error.span().map_or(0, |span| span.start), &error.message()))?;
        if file.limit.is_empty() {
            return Err(usage("it has no [[limit]], so the gate would always pass".into()));
        }
        let mut limits = Vec::new();
        for entry in &file.limit {
            limits.extend(entry.get_ref().limits().map_err(|error| at(entry.span().start, &error))?);
        }
        let formulas = file.metrics.iter().map(|(name, formula)| format!("{name}={formula}").parse());
        let metrics = MetricOptions { formulas: formulas.collect::<Result<_>>()?, ..MetricOptions::default() };
        let File { allow_estimates, allow_new_cases, allow_noisy, allow_large_falls, cases, .. } = file;
        if cases.contains_key("") {
            return Err(usage("each of the [cases] needs a name".into()));
        }
        Ok(Gate { limits, metrics, allow_estimates, allow_new_cases, allow_noisy, allow_large_falls, cases })
    }
}
