//! Turns the changes of counters into records.

use std::ops::Range;

use indexmap::{IndexMap, IndexSet};

use super::counter::Reading;
use super::counter_set::CounterSet;
use super::host::{process_of, thread_name};
use super::kernel::Site;
use super::plan::{Plan, Planned};
use crate::Result;
use crate::events::Scope;
use crate::record::{Count, Event, EventId, Method, Nanos, Note, NoteKind, Origin, Record, Sink, Status, Task, Timing};

/// The decimals of an event whose unit is larger than one count: a nanosecond of a `msec`, a microjoule.
const FRACTION_DECIMALS: u8 = 6;

/// The events of a plan, as a sink gets them. The units of an uncore event are one event.
#[derive(Debug, Default)]
pub(super) struct Declared {
    pub events: Vec<Event>,
    /// For each event of the plan, its id, and how many units of its amount a count is worth if not one.
    ids: Vec<(EventId, Option<f64>)>,
}

impl Declared {
    pub fn of(plan: &Plan, cgroup: Option<&str>) -> Self {
        let (mut declared, mut keys) = (Declared::default(), IndexSet::new());
        for planned in &plan.events {
            let (event, worth) = event_of(planned);
            let (index, is_new) = keys.insert_full((planned.braces, &planned.encoding.name));
            declared.ids.push((EventId(index as u32), worth));
            if is_new {
                let is_uncore = matches!(planned.encoding.scope, Scope::Shared(_));
                declared.events.push(Event { cgroup: cgroup.filter(|_| !is_uncore).map(String::from), ..event });
            }
        }
        declared
    }
}

/// Sends a sink the counts of one run.
pub(super) struct Reporter<'a> {
    declared: &'a Declared,
    series: Vec<Series>,
    /// Each slot's change since its series was last reported.
    pending: Vec<Reading>,
    /// The events that waited for the PMU to the end.
    starved: IndexSet<EventId>,
}

/// One event at one site.
struct Series {
    event: EventId,
    worth: Option<f64>,
    origin: Origin,
    slots: Vec<usize>,
    reported_at: Option<Nanos>,
}

impl<'a> Reporter<'a> {
    pub fn begin(declared: &'a Declared, counters: &CounterSet, sink: &mut dyn Sink) -> Result<Self> {
        let mut origins: IndexMap<Site, Origin> = IndexMap::new();
        let mut series: IndexMap<(EventId, Site), Series> = IndexMap::new();
        for (slot, (planned, site)) in counters.counters().enumerate() {
            if !origins.contains_key(&site) {
                origins.insert(site, introduce(site, sink)?);
            }
            let (event, worth) = declared.ids[planned];
            let new = Series { event, worth, origin: origins[&site], slots: Vec::new(), reported_at: None };
            series.entry((event, site)).or_insert(new).slots.push(slot);
        }
        let pending = vec![Reading::default(); counters.slots()];
        Ok(Reporter { declared, series: series.into_values().collect(), pending, starved: IndexSet::new() })
    }

    /// Reports each slot's change since the previous call, in a run that has lasted for `run`.
    pub fn report(&mut self, changes: &[Reading], run: Range<Nanos>, is_last: bool, sink: &mut dyn Sink) -> Result<()> {
        self.pending.iter_mut().zip(changes).for_each(|(pending, change)| *pending = pending.plus(*change));
        for series in &mut self.series {
            let origin = &Origin { time: Some(run.end), ..series.origin };
            let parts = || series.slots.iter().map(|&slot| self.pending[slot]);
            let Reading { enabled, running, .. } = parts().fold(Reading::default(), Reading::plus);
            // A counter that has not had its turn yet gets a longer interval, so that its time is still made up for.
            let Some(count) = parts().try_fold(0, |sum: u64, part| Some(sum.saturating_add(part.estimate()?))) else {
                if is_last {
                    self.starved.extend(series.reported_at.is_none().then_some(series.event));
                    sink.record(Record::NotCounted { origin, event: series.event, enabled })?;
                }
                continue;
            };
            let amount = series.worth.map_or(count, |worth| (count as f64 * worth).round() as u64);
            let since = series.reported_at.replace(run.end).or(Some(run.start));
            let count =
                Count { since, timing: Some(Timing { enabled, running }), ..Count::sample(series.event, amount) };
            sink.record(Record::Counts(origin, &[count], None))?;
            series.slots.iter().for_each(|&slot| self.pending[slot] = Reading::default());
        }
        Ok(())
    }

    /// Says why events have no count, if any never ran anywhere.
    pub fn note(&self) -> Option<Note> {
        let has_run = |id: EventId| self.series.iter().any(|series| series.event == id && series.reported_at.is_some());
        let starved = self.starved.iter().filter(|&&id| !has_run(id));
        let names: Vec<_> = starved.map(|id| self.declared.events[id.index()].name.as_str()).collect();
        (!names.is_empty()).then(|| {
            NoteKind::NotCounted.warning(format!(
                "{} never got a counter: another profiler holds the PMU, or the run was too short for the groups \
                 to take turns; stop that profiler, or count fewer events",
                names.join(", ")
            ))
        })
    }
}

/// Names a site's thread to the sink, and returns the origin of its counts. A command's belong to no one thread.
fn introduce(site: Site, sink: &mut dyn Sink) -> Result<Origin> {
    let task = site.tid.filter(|&tid| tid != 0).map(|tid| Task { pid: process_of(tid).unwrap_or(Task::UNKNOWN), tid });
    if let Some((task, name)) = task.and_then(|task| Some((task, thread_name(task.tid)?))) {
        sink.record(Record::Thread { task, name: &name, exec: false, time: None })?;
    }
    Ok(Origin { cpu: site.cpu, task, ..Origin::default() })
}

/// The event in the unit that `perf stat` shows, and how many units of its amount a count is worth if not one.
fn event_of(Planned { encoding, refusal, braces, .. }: &Planned) -> (Event, Option<f64>) {
    let mut event = Event { group: (*braces != 0).then_some(*braces), ..Event::new(&encoding.name, Method::Counted) };
    if refusal.is_some() {
        event.status_if_silent = Status::NotSupported;
    }
    if encoding.code.is_clock() {
        return (Event { unit: Some("msec".into()), decimals: FRACTION_DECIMALS, ..event }, None);
    }
    let decimals = if encoding.scale.is_some_and(|scale| scale.fract() != 0.0) { FRACTION_DECIMALS } else { 0 };
    (
        Event { unit: encoding.unit.clone(), decimals, ..event },
        encoding.scale.map(|scale| scale * 10f64.powi(decimals.into())),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_counter_that_waits_out_an_interval_loses_no_time() {
        let mut seen = Vec::new();
        let mut sink = |record: Record<'_>| {
            match record {
                Record::Counts(origin, [count], _) => seen.push((count.since, origin.time, Some(count.amount))),
                Record::NotCounted { origin, .. } => seen.push((None, origin.time, None)),
                _ => {}
            }
            Ok(())
        };
        let series = vec![Series {
            event: EventId(0),
            worth: None,
            origin: Origin::default(),
            slots: vec![0],
            reported_at: None,
        }];
        let mut reporter = Reporter {
            declared: &Declared::default(),
            series,
            pending: vec![Reading::default()],
            starved: IndexSet::new(),
        };
        // It counts one event a nanosecond, and has the PMU from 0 to 5 and from 20 to 30.
        for (time, running) in [(10, 5), (20, 0), (30, 10), (40, 0)] {
            reporter
                .report(&[Reading { value: running, enabled: 10, running }], 0..time, time == 40, &mut sink)
                .unwrap();
        }
        assert_eq!(seen, [(Some(0), Some(10), Some(10)), (Some(10), Some(30), Some(20)), (None, Some(40), None)]);
    }
}
