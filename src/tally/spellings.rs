//! Finds the events that count one thing: under several names, or on several types of core.

use indexmap::IndexMap;
use rustc_hash::FxHashMap;

use super::{Amount, EventTotal, Tally};
use crate::Result;
use crate::metrics::{EventName, Scope};
use crate::record::Status;

/// How far the shares of a task's core types may miss 100 %, which `perf stat` prints rounded.
const SHARE_TOLERANCE: f64 = 0.002;

/// Valgrind's events that have a namesake in perf. It never sees the kernel.
const SIMULATED: [&str; 4] = ["Ir", "Dr", "I1mr", "D1mr"];

/// What an event counts, and in which control group.
pub(super) type Meaning = (EventName, Option<String>);

impl EventTotal {
    pub(super) fn meaning(&self) -> Meaning {
        let mut name = self.signal().meaning();
        if SIMULATED.contains(&self.name.as_str()) {
            name.scope = Scope::User;
        }
        (name, self.cgroup.clone())
    }

    /// Replaces its figures with those of each of a tally's runs.
    pub(super) fn set_runs(&mut self, runs: &[Option<Amount>]) -> Result<()> {
        self.runs = runs.iter().flatten().copied().collect();
        self.missing_runs = (0..runs.len()).filter(|&run| runs[run].is_none()).collect();
        self.total = Some(Amount::sum(&self.runs)?);
        self.settle(runs.len())
    }

    fn unscaled_in(&self, run: usize) -> Option<Amount> {
        Some(self.unscaled()[self.position_of(run)?])
    }

    /// Whether this is `other`, which has the same meaning, under the name that other runs gave it.
    fn continues(&self, other: &EventTotal, runs: usize) -> bool {
        !(self.missing_runs.is_empty() || other.missing_runs.is_empty())
            && (0..runs).all(|run| self.in_run(run).and(other.in_run(run)).is_none())
            && (&self.unit, self.is_mean()) == (&other.unit, other.is_mean())
    }

    fn absorb(&mut self, other: &EventTotal, runs: usize) -> Result<()> {
        let sum = |a: Option<u64>, b: Option<u64>| a.into_iter().chain(b).reduce(u64::saturating_add);
        let figures: Vec<_> = (0..runs).map(|run| self.in_run(run).or(other.in_run(run))).collect();
        if self.scaled.or(other.scaled).is_some() {
            let [ours, theirs] = [&*self, other].map(|event| event.scaled.or(event.total).unwrap_or_default());
            self.scaled = Some(ours.plus(theirs)?);
        }
        self.unscaled_runs = (0..runs).filter_map(|run| self.unscaled_in(run).or(other.unscaled_in(run))).collect();
        self.running_weight = sum(self.running_weight, other.running_weight);
        self.enabled_weight = sum(self.enabled_weight, other.enabled_weight);
        self.samples = self.samples.saturating_add(other.samples);
        self.throttled = self.throttled.saturating_add(other.throttled);
        self.sampled |= other.sampled;
        self.impossible |= other.impossible;
        self.set_runs(&figures)
    }
}

impl Tally {
    /// Its events, with one for an event that some runs spell `cycles` and others `cpu-cycles`.
    pub(super) fn events_across_spellings(&self) -> Result<Vec<EventTotal>> {
        let runs = self.run_info.len();
        let mut events: Vec<EventTotal> = Vec::new();
        let mut with_gaps: FxHashMap<Meaning, Vec<usize>> = FxHashMap::default();
        for event in &self.events {
            let namesakes = with_gaps.entry(event.meaning()).or_default();
            match namesakes.iter().find(|&&earlier| event.continues(&events[earlier], runs)) {
                Some(&earlier) => events[earlier].absorb(event, runs)?,
                None => {
                    namesakes.extend((!event.missing_runs.is_empty()).then_some(events.len()));
                    events.push(event.clone());
                }
            }
        }
        Ok(events)
    }
}

/// For each event of a hybrid CPU, its sum over the types of core, and the positions of the events that it sums.
pub(super) fn core_type_sums(events: &[EventTotal], runs: usize) -> Result<Vec<(EventTotal, Vec<usize>)>> {
    let mut groups: IndexMap<Meaning, IndexMap<String, usize>> = IndexMap::new();
    for (position, event) in events.iter().enumerate() {
        let (mut name, cgroup) = event.meaning();
        if let Some(core_type) = name.core_type.take() {
            groups.entry((name, cgroup)).or_default().entry(core_type).or_insert(position);
        }
    }
    let mut sums = Vec::new();
    for ((name, cgroup), parts) in groups {
        let mut sum = EventTotal::new(format!("{}{}", name.base, name.scope), Status::NotCounted);
        sum.cgroup = cgroup;
        let parts: Vec<usize> = parts.into_values().collect();
        add_core_types(&mut sum, &at(&parts, events), runs)?;
        sums.push((sum, parts));
    }
    Ok(sums)
}

fn at<'a>(positions: &[usize], events: &'a [EventTotal]) -> Vec<&'a EventTotal> {
    positions.iter().map(|&position| &events[position]).collect()
}

/// A task is on one type of core at a time, so `perf stat` scales each up as if it were multiplexed.
/// What they really counted adds up, and so do their running times.
fn add_core_types(sum: &mut EventTotal, parts: &[&EventTotal], runs: usize) -> Result<()> {
    if parts.iter().any(|part| part.status == Status::NotSupported) {
        sum.status = Status::NotSupported;
        return Ok(());
    }
    let counted: Vec<&EventTotal> = parts.iter().copied().filter(|part| part.status == Status::Counted).collect();
    let Some(first) = counted.first() else { return Ok(()) };
    sum.status = Status::Counted;
    sum.unit = first.unit.clone();
    sum.per_iteration = first.per_iteration;
    sum.user_counter = first.user_counter;
    sum.sampled = first.sampled;
    sum.read_with = first.read_with;
    let idle: Vec<Amount> = counted.iter().filter_map(|part| part.idle).collect();
    sum.idle = (!idle.is_empty()).then(|| Amount::sum(&idle)).transpose()?;
    sum.impossible = counted.iter().any(|part| part.impossible);
    let total = |field: fn(&EventTotal) -> u64| counted.iter().map(|part| field(part)).fold(0, u64::saturating_add);
    sum.samples = total(|part| part.samples);
    sum.throttled = total(|part| part.throttled);
    if counted.iter().any(|part| part.lacks_period()) {
        return Ok(());
    }
    let in_run = |run: usize| {
        let figures: Vec<Amount> = counted.iter().filter_map(|part| part.unscaled_in(run)).collect();
        Amount::sum(&figures).map(|sum| Some(sum).filter(|_| !figures.is_empty()))
    };
    sum.set_runs(&(0..runs).map(in_run).collect::<Result<Vec<_>>>()?)?;
    let share = running_share(parts);
    if counted.iter().any(|part| part.is_multiplexed()) && (share - 1.0).abs() > SHARE_TOLERANCE {
        let lowest = counted.iter().filter_map(|part| part.running).fold(1.0, f64::min);
        sum.running = Some(if share < 1.0 { share } else { lowest });
        let estimates: Vec<Amount> = counted.iter().filter_map(|part| part.estimate_among(parts)).collect();
        sum.scaled = Some(Amount::sum(&estimates)?);
    }
    Ok(())
}

/// The share of the time that an event ran on any type of core.
/// It is above 100 % where whole CPUs were counted, since each type then has its own time.
fn running_share(parts: &[&EventTotal]) -> f64 {
    let enabled = parts.iter().filter_map(|part| part.enabled_weight).max().unwrap_or(0);
    parts.iter().filter_map(|part| part.running_weight).map(|running| running as f64).sum::<f64>() / enabled as f64
}

impl EventTotal {
    /// What this type of core would have counted without multiplexing.
    fn estimate_among(&self, parts: &[&EventTotal]) -> Option<Amount> {
        match running_share(parts) {
            share if share < 1.0 => Amount::from_f64((Amount::sum(self.unscaled()).ok()?.to_f64() / share).round()),
            _ => self.scaled.or(self.total),
        }
    }
}

impl Tally {
    /// The event at `position` as its part of `sum`, in figures that add up to the sum's.
    pub(super) fn part_of(&self, position: usize, (sum, parts): &(EventTotal, Vec<usize>)) -> Result<EventTotal> {
        let event = &self.events[position];
        let mut part = event.clone();
        if event.total.is_some() {
            part.scaled = sum.scaled.and(event.estimate_among(&at(parts, &self.events)));
            part.set_runs(&(0..self.run_info.len()).map(|run| event.unscaled_in(run)).collect::<Vec<_>>())?;
        }
        Ok(part)
    }

    /// Whether `perf stat` scaled the event at `position`, of one type of core, up to all of a task's CPU time.
    pub(super) fn is_scaled_to_task(&self, position: usize) -> bool {
        let sums = core_type_sums(&self.events, self.run_info.len()).unwrap_or_default();
        let is_one_task = |parts: &[usize]| running_share(&at(parts, &self.events)) <= 1.0 + SHARE_TOLERANCE;
        !self.events[position].sampled && sums.iter().any(|(_, parts)| parts.contains(&position) && is_one_task(parts))
    }
}
