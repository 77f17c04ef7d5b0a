//! Adds tallies up. The result does not depend on how they were grouped on the way.

use indexmap::IndexMap;
use rustc_hash::FxHashMap;
use statrs::statistics::Statistics;

use super::{Amount, EventTotal, Tally, units};
use crate::record::Status;
use crate::track::Tracked;
use crate::{Error, Result};

/// A fleet's tally keeps only so many causes of being incomplete.
const MAX_CAUSES: usize = 8;

/// Merges tallies: each one's runs follow those before it, and events or cases of one name add up.
#[derive(Debug, Default)]
pub struct Merger {
    top: Scope,
    cases: IndexMap<String, Scope>,
}

impl Merger {
    /// Adds a tally from a [`Collector`](super::Collector), or one that was saved.
    pub fn add(&mut self, mut tally: Tally) -> Result<()> {
        tally.normalise("")?;
        for case in std::mem::take(&mut tally.cases) {
            self.top.tally.complete &= case.complete;
            self.cases.entry(case.name.clone()).or_default().add(case)?;
        }
        self.top.add(tally)
    }

    /// The sum. [`Tally::derive_metrics`] fills in its metrics.
    pub fn finish(self) -> Result<Tally> {
        let cases = self.cases.into_iter().map(|(name, scope)| Ok(Tally { name, ..scope.finish()? }));
        let mut tally = Tally { cases: cases.collect::<Result<_>>()?, ..self.top.finish()? };
        tally.summarise_runs();
        Ok(tally)
    }
}

/// The top of a tally, or one case.
#[derive(Debug, Default)]
struct Scope {
    tally: Tally,
    /// Finds events by label. One input may count an event twice, in different groups, and those stay apart.
    positions: FxHashMap<(String, usize), usize>,
}

impl Scope {
    fn add(&mut self, mut other: Tally) -> Result<()> {
        other.identify_code()?;
        let tally = &mut self.tally;
        let before = tally.run_info.len();
        Tracked::check_size(tally.events.len().max(other.events.len()), before + other.run_info.len())?;
        let mut repeats: FxHashMap<String, usize> = FxHashMap::default();
        for event in other.events.into_iter().chain(other.printed) {
            let label = event.label();
            let repeat = *repeats.entry(label.clone()).and_modify(|repeat| *repeat += 1).or_default();
            let position = *self.positions.entry((label, repeat)).or_insert(tally.events.len());
            if position == tally.events.len() {
                Tracked::check_size(position + 1, before + other.run_info.len())?;
                tally.events.push(event.emptied());
            }
            tally.events[position].add(event, before)?;
        }
        tally.complete &= other.complete;
        for cause in other.why_incomplete {
            if tally.why_incomplete.len() < MAX_CAUSES && !tally.why_incomplete.contains(&cause) {
                tally.why_incomplete.push(cause);
            }
        }
        tally.diagnostics.add(other.diagnostics);
        append(&mut tally.run_info, other.run_info);
        for (id, name) in other.task_names {
            tally.task_names.entry(id).or_insert(name);
        }
        tally.line_functions.extend(other.line_functions);
        for (function, module) in other.function_modules {
            tally.function_modules.entry(function).or_insert(module);
        }
        Ok(())
    }

    fn finish(self) -> Result<Tally> {
        let mut tally = self.tally;
        tally.label_code()?;
        for event in &mut tally.events {
            event.settle(tally.run_info.len())?;
        }
        tally.set_printed_apart();
        tally.diagnostics.throttled = tally.events.iter().map(|event| event.throttled).fold(0, u64::saturating_add);
        tally.task_names.sort_by_cached_key(|id, _| natural_order(id));
        tally.function_modules.sort_keys();
        tally.line_functions.sort_keys();
        tally.summarise_runs();
        Ok(tally)
    }
}

impl Tally {
    /// States what the runs have in common, those of the cases included.
    fn summarise_runs(&mut self) {
        fn shared<'a>(mut values: impl Iterator<Item = &'a Option<String>>) -> Option<String> {
            let first = values.next()?;
            first.clone().filter(|_| values.all(|value| value == first))
        }
        let runs = || self.scopes().flat_map(|scope| &scope.run_info);
        let summary = (
            runs().try_fold(0, |sum: u64, run| sum.checked_add(run.duration_ns?)).filter(|_| runs().next().is_some()),
            shared(runs().map(|run| &run.command)),
            shared(runs().map(|run| &run.cpu_model)),
            runs().filter_map(|run| run.exit_status).min_by_key(|status| *status == 0),
        );
        (self.duration_ns, self.command, self.cpu_model, self.exit_status) = summary;
    }
}

impl super::Diagnostics {
    fn add(&mut self, other: Self) {
        self.backwards = self.backwards.saturating_add(other.backwards);
        self.empty = self.empty.saturating_add(other.empty);
        self.late = self.late.saturating_add(other.late);
        self.lost_records = self.lost_records.saturating_add(other.lost_records);
    }
}

impl EventTotal {
    /// The same event before any run.
    pub(super) fn emptied(&self) -> EventTotal {
        let mut empty = EventTotal::new(&self.name, Status::NotSupported);
        empty.alias = self.alias.clone();
        empty.cgroup = self.cgroup.clone();
        empty.modifiers = self.modifiers.clone();
        empty.group = self.group;
        empty.printed = self.printed.clone();
        empty.kind = self.kind;
        empty.unit = self.unit.clone();
        empty
    }

    /// Adds an event whose runs follow `before` earlier ones.
    fn add(&mut self, mut other: EventTotal, before: usize) -> Result<()> {
        if self.status != Status::Counted {
            // With no figure yet, there is nothing to agree with.
            self.unit = other.unit.clone();
            self.per_iteration = other.per_iteration;
            self.user_counter = other.user_counter;
            self.read_with = other.read_with;
            self.stddev = other.stddev;
        }
        if other.status == Status::Counted {
            if (self.kind, self.is_mean()) != (other.kind, other.is_mean()) {
                return Err(Error::Unusable(format!(
                    "{} is another kind of figure than in the inputs before it, so they cannot be added",
                    other.label()
                )));
            }
            other.shift(units::exponent(&other, self)?)?;
            self.read_with = self.read_with.filter(|group| Some(*group) == other.read_with);
        }
        let period_unknown = self.lacks_period() || other.lacks_period();
        if self.status != Status::Counted && other.status != Status::NotSupported {
            self.status = other.status;
        }
        self.sampled |= other.sampled;
        self.impossible |= other.impossible;
        self.samples = self.samples.saturating_add(other.samples);
        self.throttled = self.throttled.saturating_add(other.throttled);
        self.running_weight = combined(self.running_weight, other.running_weight, |a, b| Ok(a.saturating_add(b)))?;
        self.enabled_weight = combined(self.enabled_weight, other.enabled_weight, |a, b| Ok(a.saturating_add(b)))?;
        self.last = other.last.or(self.last);
        self.min = combined(self.min, other.min, |a, b| Ok(a.min(b)))?;
        self.max = self.max.max(other.max);
        for (code, samples) in &other.code_samples {
            let sum = self.code_samples.entry(code.clone()).or_default();
            *sum = sum.saturating_add(*samples);
        }
        if period_unknown {
            self.forget_counts();
            return Ok(());
        }
        self.add_counts(other, before)
    }

    fn add_counts(&mut self, other: EventTotal, before: usize) -> Result<()> {
        if self.scaled.or(other.scaled).is_some() {
            self.scaled = combined(self.scaled.or(self.total), other.scaled.or(other.total), Amount::plus)?;
        }
        self.total = combined(self.total, other.total, Amount::plus)?;
        self.undrawn = combined(self.undrawn, other.undrawn, Amount::plus)?;
        self.excluded = combined(self.excluded, other.excluded, Amount::plus)?;
        self.idle = combined(self.idle, other.idle, Amount::plus)?;
        for (place, idle) in &other.idle_by_place {
            let sum = self.idle_by_place.entry(place.clone()).or_default();
            *sum = sum.plus(*idle)?;
        }
        for (split, theirs) in other.splits() {
            let Some(ours) = self.shares_mut(split) else { continue };
            for (place, amount) in theirs {
                let sum = ours.entry(place.clone()).or_default();
                *sum = sum.plus(*amount)?;
            }
        }
        if other.runs.is_empty() {
            return Ok(());
        }
        if !(self.unscaled_runs.is_empty() && other.unscaled_runs.is_empty()) {
            if self.unscaled_runs.is_empty() {
                self.unscaled_runs = self.runs.clone();
            }
            self.unscaled_runs.extend(other.unscaled());
        }
        self.mark_missing_until(before);
        self.missing_runs.extend(other.missing_runs.iter().map(|run| before + run));
        append(&mut self.runs, other.runs);
        Ok(())
    }

    fn mark_missing_until(&mut self, runs: usize) {
        let known = self.runs.len() + self.missing_runs.len();
        self.missing_runs.extend(known..runs);
    }

    /// A sum with an unknown part is unknown.
    fn forget_counts(&mut self) {
        self.total = None;
        self.undrawn = None;
        self.excluded = None;
        self.scaled = None;
        self.stddev = None;
        (self.runs, self.unscaled_runs, self.missing_runs) = Default::default();
        self.splits_mut().for_each(|(_, shares)| shares.clear());
    }

    /// Multiplies every figure by 10^`exponent`.
    pub(super) fn shift(&mut self, exponent: i32) -> Result<()> {
        let shift = |amount: &mut Amount| amount.shifted(exponent).map(|shifted| *amount = shifted);
        let EventTotal { total, undrawn, excluded, scaled, last, min, max, runs, unscaled_runs, .. } = self;
        let singles = [&mut self.idle, total, undrawn, excluded, scaled, last, min, max].into_iter().flatten();
        singles.chain(runs).chain(unscaled_runs).chain(self.idle_by_place.values_mut()).try_for_each(shift)?;
        self.splits_mut().flat_map(|(_, shares)| shares.values_mut()).try_for_each(shift)
    }

    /// Works out the figures that follow from the others.
    pub(super) fn settle(&mut self, runs: usize) -> Result<()> {
        if !self.runs.is_empty() {
            self.mark_missing_until(runs);
        }
        if self.is_mean() && self.total.is_some() {
            self.total = Some(Amount::sum(&self.runs)?.divided(self.runs.len()));
        }
        if self.runs.len() > 1 {
            // Exact differences give equal runs a deviation of exactly 0, however large they are.
            self.stddev = Some(self.runs.iter().map(|run| run.minus(self.runs[0])).std_dev());
        }
        let times = self.running_weight.zip(self.enabled_weight).filter(|(_, enabled)| *enabled > 0);
        self.running = times.map(|(running, enabled)| (running as f64 / enabled as f64).min(1.0));
        for (by, shares) in self.splits_mut() {
            if by.is_code() {
                shares.sort_by(|name, amount, next_name, next| (next, name).cmp(&(amount, next_name)));
            } else {
                shares.sort_by_cached_key(|place, _| natural_order(place));
            }
        }
        self.code_samples.sort_keys();
        Ok(())
    }
}

/// Most merges have one input, whose lists of runs then need no copy.
fn append<T>(list: &mut Vec<T>, more: Vec<T>) {
    if list.is_empty() { *list = more } else { list.extend(more) }
}

/// Combines two figures, of which either may be absent.
fn combined<T: Copy>(a: Option<T>, b: Option<T>, both: impl Fn(T, T) -> Result<T>) -> Result<Option<T>> {
    a.zip(b).map_or(Ok(a.or(b)), |(a, b)| both(a, b).map(Some))
}

/// Sorts `2` before `10`, and `S0-C2` before `S0-C10`.
pub(super) fn natural_order(place: &str) -> (Vec<u64>, String) {
    (place.split(|c: char| !c.is_ascii_digit()).filter_map(|digits| digits.parse().ok()).collect(), place.into())
}
