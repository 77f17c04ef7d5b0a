//! What one side has to offer for an event or metric, and what stands against it.

use std::collections::BTreeSet;

use indexmap::IndexMap;
use rustc_hash::FxHashMap;

use super::figure::Runs;
use crate::metrics::{MetricOptions, Sampling, Scope};
use crate::record::{EventKind, Status};
use crate::report::counted;
use crate::tally::derived::Derived;
use crate::tally::report::status_name;
use crate::tally::spellings::{Meaning, core_type_sums};
use crate::tally::{Amount, EventTotal, Tally, units};
use crate::{Result, setting};

/// An event or a metric of one case, on one side.
#[derive(Debug, Clone)]
pub(super) struct Measure {
    pub(super) label: String,
    /// What perf calls a metric.
    pub(super) perf_name: Option<String>,
    pub(super) unit: Option<String>,
    /// The event and what it counts. Metrics have none.
    pub(super) event: Option<(EventTotal, Meaning)>,
    /// What each of a metric's inputs counts, or what the event does.
    pub(super) sources: Vec<Meaning>,
    /// The inputs of a user's formula, without their figures. It takes each in that event's own unit.
    pub(super) operands: Vec<EventTotal>,
    /// The types of core that it sums over, on a hybrid CPU.
    pub(super) core_types: BTreeSet<String>,
    /// Whether it is a time, or is worked out from one. A single run of such a figure is never exact.
    pub(super) is_timed: bool,
    /// Which way is better, if that is known.
    pub(super) higher_is_better: Option<bool>,
    /// Its runs, or why there are none to go by: the end of a sentence that begins with the side.
    pub(super) runs: Result<Runs, String>,
    /// Why the figure is only an estimate, in the same form.
    pub(super) doubt: Option<String>,
    /// The share by which one sample more or less in each run would move the figure.
    pub(super) grain: f64,
}

/// The events of one case, then its metrics. The core types of a hybrid CPU also appear as their sum.
pub(super) fn measures_of(scope: &Tally, options: &MetricOptions) -> Result<Vec<Measure>> {
    let mut events = scope.events_across_spellings()?;
    let sums = core_type_sums(&events, scope.run_info.len())?;
    let sum_count = sums.len();
    events.splice(0..0, sums.into_iter().map(|(sum, _)| sum));
    let (printed, run_info) = (scope.printed.clone(), scope.run_info.clone());
    let scope = Tally { events, printed, run_info, diagnostics: scope.diagnostics, ..Tally::default() };
    // An event that was counted in several groups is judged by its first copy that has a figure.
    let mut distinct: IndexMap<String, &EventTotal> = IndexMap::new();
    for event in &scope.events {
        let first = distinct.entry(event.label()).or_insert(event);
        *first = if first.total.is_some() { first } else { event };
    }
    let (mut metrics, _) = scope.derived(options)?;
    // A vendor's formula holds for one type of core, and not for the sums over all.
    metrics.retain(|Derived { metric, .. }| {
        !metric.is_for_one_core_type() || metric.inputs.iter().all(|&input| input >= sum_count)
    });
    let events = distinct.values().map(|event| Measure::of_event(event, &scope));
    let mut measures: Vec<Measure> =
        events.chain(metrics.iter().map(|metric| Measure::of_metric(metric, &scope))).collect();
    let mut summed: FxHashMap<Meaning, Vec<String>> = FxHashMap::default();
    for mut sum in scope.events.iter().map(EventTotal::meaning) {
        if let Some(core_type) = sum.0.core_type.take() {
            summed.entry(sum).or_default().push(core_type);
        }
    }
    for measure in &mut measures {
        measure.core_types =
            measure.sources.iter().filter_map(|source| summed.get(source)).flatten().cloned().collect();
    }
    Ok(measures)
}

impl Measure {
    fn of_event(event: &EventTotal, scope: &Tally) -> Self {
        let higher_is_better = higher_is_better(event);
        Measure {
            label: event.label(),
            perf_name: None,
            unit: units::of(event).map(Into::into),
            event: Some((event.clone(), event.meaning())),
            sources: vec![event.meaning()],
            operands: Vec::new(),
            core_types: BTreeSet::new(),
            is_timed: units::is_time(event) || is_rate(event),
            higher_is_better,
            runs: obstacle(event, scope).map_or_else(|| Ok(runs_of(event, scope, higher_is_better == Some(true))), Err),
            doubt: multiplexing(event).or_else(|| loss(event, scope)),
            grain: grain(event),
        }
    }

    fn of_metric(derived: &Derived<'_>, scope: &Tally) -> Self {
        let (inputs, name) = (&derived.inputs, &derived.metric.name);
        let higher_is_better = derived.metric.higher_is_better;
        let runs = || {
            if let Some(obstacle) = inputs.iter().find_map(|input| obstacle(input, scope)) {
                return Err(obstacle);
            }
            let over = |runs: &[usize]| {
                let undefined =
                    || format!("has no value for {name}: a divisor is zero or unknown, or the value impossible");
                derived.over(runs, runs.len()).and_then(Amount::from_f64).ok_or_else(undefined)
            };
            let runs: Vec<usize> = (0..scope.run_info.len()).collect();
            let figures = runs.chunks(1).map(over).collect::<Result<_, _>>()?;
            Ok(Runs::Each { figures, mean: over(&runs)?, higher_is_better: higher_is_better == Some(true) })
        };
        let scarce = !derived.has_enough(inputs.iter().map(|input| input.samples as f64));
        let doubt = (inputs.iter().find_map(|input| multiplexing(input)).filter(|_| derived.is_hurt_by_multiplexing()))
            .or_else(|| inputs.iter().find_map(|input| loss(input, scope)))
            .or_else(|| {
                derived.is_mean_over_time().then(|| format!("has {name} only as a mean of perf's printed figures"))
            })
            .or_else(|| scarce.then(|| format!("has too few samples for {name}")));
        Measure {
            label: name.clone(),
            perf_name: derived.metric.perf_name.clone(),
            unit: derived.metric.unit.clone(),
            event: None,
            sources: inputs.iter().map(|input| input.meaning()).collect(),
            operands: inputs.iter().filter(|_| derived.metric.is_custom()).map(|input| input.emptied()).collect(),
            core_types: BTreeSet::new(),
            is_timed: derived.metric.uses_wall_time() || inputs.iter().any(|input| units::is_time(input)),
            higher_is_better,
            runs: runs(),
            doubt,
            grain: if derived.metric.sampling == Sampling::Apart {
                inputs.iter().map(|input| grain(input)).sum()
            } else {
                0.0
            },
        }
    }

    /// Whether it measures the amount of work done.
    pub(super) fn is_work(&self) -> bool {
        self.event.as_ref().is_some_and(|(event, _)| is_work(event))
    }
}

fn runs_of(event: &EventTotal, scope: &Tally, higher_is_better: bool) -> Runs {
    let count = event.runs.len().max(1);
    let mean = event.scaled.map(|scaled| scaled.divided(count)).or(event.mean()).or(event.last).unwrap_or_default();
    if count == 1 {
        // The deviation that a lone `perf stat -r` report states is not that of the figure it prints.
        let repeats = scope.run_info.first().and_then(|run| run.repeats).filter(|&n| n > 1 && is_benchmark(scope));
        return match event.stddev.zip(repeats) {
            Some((stddev, repeats)) => Runs::Summary { mean, stddev, runs: repeats as usize },
            None => Runs::one(mean),
        };
    }
    let scale = event.scaled.zip(event.total).map(|(scaled, total)| scaled.to_f64() / total.to_f64());
    let scaled = |&run: &Amount| scale.and_then(|scale| Amount::from_f64(run.to_f64() * scale)).unwrap_or(run);
    Runs::Each { figures: event.runs.iter().map(scaled).collect(), mean, higher_is_better }
}

/// Instructions, cycles and times. A program can do all its work and spend no time in the kernel.
fn is_work(event: &EventTotal) -> bool {
    let (name, _) = event.meaning();
    let is_time = units::is_time(event) && name.base.replace('-', "_") != "system_time";
    let is_amount = is_time || ["instructions", "cycles", "ref-cycles"].contains(&&*name.base);
    is_amount && event.kind == EventKind::Count && name.scope != Scope::Kernel && name.core_type.is_none()
}

fn is_rate(event: &EventTotal) -> bool {
    event.name.ends_with("_per_second")
}

fn higher_is_better(event: &EventTotal) -> Option<bool> {
    const COSTS: [&str; 8] = ["miss", "fault", "switches", "migrations", "rss", "branches", "stall", "time"];
    let (name, _) = event.meaning();
    let is_cost = is_work(event) || COSTS.iter().any(|cost| name.base.contains(cost));
    if is_rate(event) { Some(true) } else { is_cost.then_some(false) }
}

/// Whether it is an event that happens only in the kernel, counted without the kernel.
fn is_blind(event: &EventTotal) -> bool {
    let (name, _) = event.meaning();
    name.scope == Scope::User
        && ["context-switches", "cpu-migrations"].contains(&&*name.base)
        && event.total == Some(Amount::ZERO)
}

fn obstacle(event: &EventTotal, scope: &Tally) -> Option<String> {
    let label = event.label();
    Some(if event.status != Status::Counted {
        format!("has {label} as {}", status_name(event.status))
    } else if event.impossible {
        format!("has more {label} than any machine could count in that time")
    } else if event.lacks_period() {
        format!("has no total for {label}, whose sample period is unknown; {} supplies it", setting("periods"))
    } else if event.kind == EventKind::Value && event.last.is_none() {
        format!("has no reading of {label}")
    } else if is_blind(event) {
        format!("has {label}, which is always 0, because only the kernel sees these")
    } else if !event.missing_runs.is_empty() {
        let runs = counted(scope.run_info.len() as u64, "run");
        format!("has no count of {label} in {} of its {runs}", event.missing_runs.len())
    } else {
        return None;
    })
}

fn multiplexing(event: &EventTotal) -> Option<String> {
    let percent = 100.0 * event.running.filter(|_| event.is_multiplexed())?.min(0.9999);
    Some(format!("has {} multiplexed: it ran {percent:.2}% of the time", event.label()))
}

fn loss(event: &EventTotal, scope: &Tally) -> Option<String> {
    Some(match scope.diagnostics.lost_records {
        lost @ 1.. => format!("lost {}", counted(lost, "record")),
        _ if event.throttled > 0 => format!("lost samples of {} to throttling", event.label()),
        _ if event.sampled && event.samples == 0 => format!("has no samples of {}", event.label()),
        _ => return None,
    })
}

fn grain(event: &EventTotal) -> f64 {
    // With a period of 1, every occurrence is a sample, and nothing is left over.
    let has_period_1 = event.read_with.is_none() && event.total == Some(event.samples.into());
    let is_exact = !event.sampled || event.samples == 0 || has_period_1;
    if is_exact { 0.0 } else { event.runs.len() as f64 / event.samples as f64 }
}

/// Whether it is a case of a benchmark harness, whose deviations are those of single repetitions.
pub(super) fn is_benchmark(scope: &Tally) -> bool {
    scope.events.iter().any(|event| event.is_mean())
}
