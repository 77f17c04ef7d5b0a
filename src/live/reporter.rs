//! Turns successive readings of counters into records.

use indexmap::{IndexMap, IndexSet};

use super::counter::Site;
use super::host::{status_field, thread_name};
use super::plan::{Plan, Wanted};
use super::readings::{Cell, Reading};
use crate::Result;
use crate::record::{Count, Event, EventId, Method, Nanos, Origin, Record, Sink, Status, Task, Timing};

/// The decimals of an event whose unit is larger than one count: a nanosecond of a `msec`, a microjoule.
const FRACTION_DECIMALS: u8 = 6;

/// Sends a sink what has changed between readings.
pub(super) struct Reporter<'a> {
    pub sink: &'a mut dyn Sink,
    /// For each event of the plan, its id, and how many units of its amount a count is worth if not one.
    events: Vec<(EventId, Option<f64>)>,
    /// Each cell, whose it is, and when it was last reported.
    cells: Vec<(Cell, Origin, Option<Nanos>)>,
    /// Each slot's reading as of its cell's last report.
    reported: Vec<Reading>,
    counts: Vec<Count>,
}

impl<'a> Reporter<'a> {
    pub fn declare(plan: &Plan, sink: &'a mut dyn Sink) -> Result<Self> {
        let mut names = IndexSet::new();
        let mut events = Vec::new();
        for wanted in &plan.events {
            let (event, worth) = event_of(wanted);
            let (index, is_new) = names.insert_full(&wanted.encoding.name);
            events.push((EventId(index as u32), worth));
            if is_new {
                sink.record(Record::Event(EventId(index as u32), &event))?;
            }
        }
        Ok(Reporter { sink, events, cells: Vec::new(), reported: Vec::new(), counts: Vec::new() })
    }

    pub fn begin_run(&mut self, cells: Vec<Cell>) -> Result<()> {
        self.reported = vec![Reading::default(); cells.iter().map(|cell| cell.parts.len()).sum()];
        let mut origins: IndexMap<Site, Origin> = IndexMap::new();
        self.cells.clear();
        for cell in cells {
            if !origins.contains_key(&cell.site) {
                origins.insert(cell.site, self.introduce(cell.site)?);
            }
            let origin = origins[&cell.site];
            self.cells.push((cell, origin, None));
        }
        Ok(())
    }

    /// The origin of a site's counts. A command's belong to no one thread.
    fn introduce(&mut self, site: Site) -> Result<Origin> {
        let process = |tid: i32| status_field(&tid.to_string(), "Tgid")?.parse().ok();
        let task = site.tid.filter(|&tid| tid != 0).map(|tid| Task { pid: process(tid).unwrap_or(Task::UNKNOWN), tid });
        if let Some((task, name)) = task.and_then(|task| Some((task, thread_name(task.tid)?))) {
            self.sink.record(Record::Thread { task, name: &name, exec: false, time: None })?;
        }
        Ok(Origin { cpu: site.cpu, task, ..Origin::default() })
    }

    /// Reports what has changed, in a run that has lasted for `run`.
    pub fn report(&mut self, readings: &[Reading], run: std::ops::Range<Nanos>, is_last: bool) -> Result<()> {
        for (cell, origin, since) in &mut self.cells {
            let origin = &Origin { time: Some(run.end), ..*origin };
            let estimates = || cell.estimates(|slot| readings[slot].since(self.reported[slot]));
            // A counter that has not had its turn yet gets a longer interval, so that its time is still made up for.
            if let Some((event, _, Timing { enabled, .. })) = estimates().find(|(_, count, _)| count.is_none()) {
                if is_last {
                    self.sink.record(Record::NotCounted { origin, event: self.events[event].0, enabled })?;
                }
                continue;
            }
            self.counts.clear();
            for (event, count, timing) in estimates() {
                let ((event, worth), count) = (self.events[event], count.unwrap_or(0));
                let amount = worth.map_or(count, |worth| (count as f64 * worth).round() as u64);
                match self.counts.iter_mut().find(|earlier| earlier.event == event) {
                    Some(Count { amount: sum, timing: Some(times), .. }) => {
                        *sum = sum.saturating_add(amount);
                        times.add(timing);
                    }
                    _ => self.counts.push(Count {
                        since: since.or(Some(run.start)),
                        timing: Some(timing),
                        ..Count::sample(event, amount)
                    }),
                }
            }
            self.sink.record(Record::Counts(origin, &self.counts, None))?;
            cell.parts.iter().for_each(|&(_, slot)| self.reported[slot] = readings[slot]);
            *since = Some(run.end);
        }
        Ok(())
    }
}

/// The event in the unit that `perf stat` shows, and how many units of its amount a count is worth if not one.
pub(super) fn event_of(Wanted { encoding, refusal, .. }: &Wanted) -> (Event, Option<f64>) {
    let mut event = Event::new(&encoding.name, Method::Counted);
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
    use crate::events::Machine;
    use crate::live::plan::Group;

    #[test]
    fn a_counter_that_waits_out_an_interval_loses_no_time() {
        let plan = Plan::new(&Machine::this(), &["faults"], true).unwrap();
        let groups = [Group { site: Site { tid: Some(0), cpu: None }, members: vec![(0, ())] }];
        let mut seen = Vec::new();
        let mut sink = |record: Record<'_>| {
            match record {
                Record::Counts(origin, [count], _) => seen.push((count.since, origin.time, Some(count.amount))),
                Record::NotCounted { origin, .. } => seen.push((None, origin.time, None)),
                _ => {}
            }
            Ok(())
        };
        let mut reporter = Reporter::declare(&plan, &mut sink).unwrap();
        reporter.begin_run(Cell::all(&plan, &groups)).unwrap();
        // It counts one event a nanosecond, and has the PMU from 0 to 5 and from 20 to 30.
        for (time, running) in [(10, 5), (20, 5), (30, 15), (40, 15)] {
            reporter.report(&[Reading { value: running, enabled: time, running }], 0..time, time == 40).unwrap();
        }
        assert_eq!(seen, [(Some(0), Some(10), Some(10)), (Some(10), Some(30), Some(20)), (None, Some(40), None)]);
    }
}
