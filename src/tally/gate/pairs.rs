//! Lines up the cases and figures of base and head, and finds those that a limit names.

use indexmap::IndexMap;
use rustc_hash::FxHashMap;

use super::Limit;
use super::measure::{Measure, measures_of};
use crate::Result;
use crate::metrics::{EventName, MetricOptions, Scope};
use crate::select::Pattern;
use crate::tally::Tally;
use crate::tally::ranking::metric_stem;
use crate::tally::spellings::Meaning;

/// A case, or the runs that belong to none.
pub(super) struct Case<'a> {
    pub(super) name: &'a str,
    pub(super) base: Option<&'a Tally>,
    pub(super) head: Option<&'a Tally>,
    pub(super) pairs: Vec<Pair>,
}

/// One figure, on the sides that have it.
pub(super) struct Pair {
    pub(super) base: Option<Measure>,
    pub(super) head: Option<Measure>,
}

pub(super) fn pair_cases<'a>(
    base: Option<&'a Tally>,
    head: &'a Tally,
    options: &MetricOptions,
) -> Result<Vec<Case<'a>>> {
    let scopes = |tally: &'a Tally| tally.scopes().filter(|scope| !scope.name.is_empty() || scope.has_figures());
    let mut sides: IndexMap<&str, [Option<&Tally>; 2]> = IndexMap::new();
    for (side, tally) in [(1, Some(head)), (0, base)] {
        for scope in tally.into_iter().flat_map(scopes) {
            sides.entry(&scope.name).or_default()[side] = Some(scope);
        }
    }
    let measures = |scope: Option<&Tally>| scope.map_or(Ok(Vec::new()), |scope| measures_of(scope, options));
    let case = |(name, [base, head]): (&'a str, [Option<&'a Tally>; 2])| {
        Ok(Case { name, base, head, pairs: pair_measures(measures(base)?, measures(head)?) })
    };
    sides.into_iter().map(case).collect()
}

/// Pairs by spelling, then by meaning, and last across privilege levels, which the judge then refuses by name.
fn pair_measures(base: Vec<Measure>, head: Vec<Measure>) -> Vec<Pair> {
    type Likeness = (bool, String, Vec<Meaning>);
    let by_meaning = |measure: &Measure| {
        let stem = if measure.event.is_some() { "" } else { metric_stem(&measure.label) };
        (measure.event.is_some(), stem.into(), measure.sources.clone())
    };
    let likenesses: [&dyn Fn(&Measure) -> Likeness; 3] =
        [&|measure| (measure.event.is_some(), measure.label.clone(), Vec::new()), &by_meaning, &|measure| {
            let (is_event, stem, mut sources): Likeness = by_meaning(measure);
            sources.iter_mut().filter(|_| is_event).for_each(|(name, _)| name.scope = Scope::All);
            (is_event, stem, sources)
        }];
    let mut pairs: Vec<Pair> = head.into_iter().map(|head| Pair { base: None, head: Some(head) }).collect();
    let mut base: Vec<Option<Measure>> = base.into_iter().map(Some).collect();
    for likeness in likenesses {
        let mut unpaired: FxHashMap<Likeness, Vec<&mut Option<Measure>>> = FxHashMap::default();
        for slot in base.iter_mut().rev() {
            if let Some(measure) = slot {
                unpaired.entry(likeness(measure)).or_default().push(slot);
            }
        }
        for pair in pairs.iter_mut().filter(|pair| pair.base.is_none()) {
            pair.base = pair.head.as_ref().and_then(|head| unpaired.get_mut(&likeness(head))?.pop()?.take());
        }
    }
    pairs.extend(base.into_iter().flatten().map(|base| Pair { base: Some(base), head: None }));
    pairs
}

impl Pair {
    /// Head's measure, then base's.
    pub(super) fn measures(&self) -> impl Iterator<Item = &Measure> {
        self.head.iter().chain(&self.base)
    }

    pub(super) fn label(&self) -> &str {
        self.measures().next().map_or("", |measure| &measure.label)
    }

    /// Its label, or the alias by which `limit` names it, so that `instructions` is not reported as `Ir`.
    pub(super) fn name_under<'a>(&'a self, limit: Option<&'a Limit>) -> &'a str {
        let is_event = self.measures().any(|measure| measure.event.is_some());
        let typed = limit.map(|limit| &limit.name).filter(|name| is_event && !has_wildcard(name)).map(Pattern::as_str);
        typed.filter(|typed| !self.label().to_lowercase().starts_with(&typed.to_lowercase())).unwrap_or(self.label())
    }

    /// Whether it measures the amount of work done.
    pub(super) fn is_work(&self) -> bool {
        self.measures().any(Measure::is_work)
    }
}

impl Case<'_> {
    /// The figures that `pattern` names. Exact names go before aliases, and events before metrics,
    /// so that `*` means every event. One type of core is meant only where the pattern says so.
    pub(super) fn matching(&self, pattern: &Pattern) -> Vec<&Pair> {
        let wanted = EventName::parse(pattern.as_str());
        let is_whole = |measure: &Measure| measure.sources.iter().all(|(name, _)| name.core_type.is_none());
        let spelled = |measure: &Measure| match &measure.event {
            Some((event, _)) => pattern.matches(&measure.label) || pattern.matches(&event.name),
            None => false,
        };
        let meant = |measure: &Measure| {
            measure.event.as_ref().is_some_and(|(event, (name, _))| {
                (name.base == wanted.base || event.alias.as_ref().is_some_and(|alias| pattern.matches(alias)))
                    && name.core_type == wanted.core_type
                    && (name.scope == wanted.scope || wanted.scope == Scope::All)
            })
        };
        let is_metric = |measure: &Measure, name: &str| measure.event.is_none() && pattern.matches(name);
        let tests: [&dyn Fn(&Measure) -> bool; 7] = [
            &|measure| is_whole(measure) && spelled(measure),
            &spelled,
            &meant,
            &|measure| is_whole(measure) && is_metric(measure, metric_stem(&measure.label)),
            &|measure| is_metric(measure, &measure.label),
            &|measure| is_metric(measure, metric_stem(&measure.label)),
            &|measure| measure.perf_name.as_ref().is_some_and(|name| pattern.matches(name)),
        ];
        let passing =
            |test: &&dyn Fn(&Measure) -> bool| self.pairs.iter().filter(|pair| pair.measures().any(test)).collect();
        tests.iter().map(passing).find(|pairs: &Vec<&Pair>| !pairs.is_empty()).unwrap_or_default()
    }
}

pub(super) fn has_wildcard(pattern: &Pattern) -> bool {
    pattern.as_str().contains(['*', '?'])
}
