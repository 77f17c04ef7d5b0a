//! Counts a target, and sends the counts to a sink.

use indexmap::IndexMap;

use super::bank::Bank;
use super::counter::Site;
use super::host::{self, now, status_field, thread_name};
use super::interrupt::Interrupt;
use super::plan::{Plan, Wanted};
use super::readings::{Cell, Counting, Reading};
use super::target::{Ending, Subject, Target};
use crate::Result;
use crate::events::{Machine, Scope, kind};
use crate::record::{Count, Event, EventId, Method, Nanos, Note, Origin, Record, Run, Sink, Status, Task, Timing};

const DEFAULT_SOFTWARE: &str = "task-clock,context-switches,cpu-migrations,page-faults";
const DEFAULT_HARDWARE: &str = "cycles,instructions,branches,branch-misses";

/// The decimals of an event whose unit is larger than one count: a nanosecond of a `msec`, a microjoule.
const FRACTION_DECIMALS: u8 = 6;

/// What to count, and how often.
#[derive(Debug, Clone, Default)]
pub struct StatOptions {
    /// Lists of events, such as `{cycles,instructions},page-faults`. With none, a default set.
    pub events: Vec<String>,
    /// Reads the counters this often, and not only at the end.
    pub interval: Option<Nanos>,
    /// How many runs to count; at least one is.
    pub repeats: u32,
    /// How many runs to make first, without counting.
    pub warmups: u32,
    /// The name of the runs in a suite.
    pub case: Option<String>,
}

/// Counters that are open and have not started.
#[derive(Debug)]
pub struct Stat<'a> {
    machine: &'a Machine,
    target: &'a Target,
    options: StatOptions,
    plan: Plan,
    bank: Bank,
    notes: Vec<Note>,
}

impl<'a> Stat<'a> {
    /// Opens the counters. It fails if a name is wrong or if no event can be counted, and nothing has run then.
    pub fn open(machine: &'a Machine, target: &'a Target, options: StatOptions) -> Result<Self> {
        let defaults = [DEFAULT_SOFTWARE, DEFAULT_HARDWARE].map(String::from);
        let plan = Plan::new(machine, if options.events.is_empty() { &defaults } else { &options.events }, true)?;
        let mut stat = Stat { machine, target, options, plan, bank: Bank::default(), notes: Vec::new() };
        stat.open_groups()?;
        let events = &mut stat.plan.events;
        // The hardware events come last, so dropping them renumbers nothing.
        let software = events.iter().take_while(|event| event.encoding.code.kind == kind::SOFTWARE).count();
        if stat.options.events.is_empty() && events[software..].iter().all(|event| event.refusal.is_some()) {
            let cause = events.drain(software..).find_map(|event| event.refusal).unwrap_or_default();
            stat.notes.push(Note::info(format!("counting software events only: {cause}")));
        }
        let is_shared = |event: &&Wanted| matches!(event.encoding.scope, Scope::Shared(_)) && event.refusal.is_none();
        if let Some(event) = events.iter().find(is_shared).filter(|_| target.subject != Subject::Machine) {
            stat.notes
                .push(Note::info(format!("uncore events such as {} count the whole machine", event.encoding.name)));
        }
        stat.notes.extend(stat.plan.notes());
        Ok(stat)
    }

    /// Which events are not supported or were opened in a lesser way, and why.
    pub fn notes(&self) -> &[Note] {
        &self.notes
    }

    /// The events, as a sink will get them.
    pub fn events(&self) -> Vec<Event> {
        self.plan.events.iter().map(|wanted| event_of(wanted).0).collect()
    }

    /// Makes the runs. The exit status is that of the first run to fail.
    pub fn run(mut self, interrupt: Option<&Interrupt>, sink: &mut dyn Sink) -> Result<Ending> {
        for _ in 0..self.options.warmups {
            let mut running = self.target.start(&[], interrupt)?;
            while running.wait(None, &[])?.is_none() {}
            if interrupt.and_then(Interrupt::signal).is_some() {
                return Err(crate::Error::Unusable("interrupted while warming up, so nothing was counted".into()));
            }
        }
        let mut about = host::about(self.machine);
        let begin = *about.begin.insert(now());
        sink.record(Record::About(&about))?;
        let mut reporter = Reporter::declare(&self.plan, sink)?;
        let mut overall = Ending::default();
        let repeats = self.options.repeats.max(1);
        for run in 0..repeats {
            // Fresh counters start from zero, and do not follow what an earlier run left behind.
            if run > 0 || self.options.warmups > 0 {
                self.open_groups()?;
            }
            let ending = self.run_once(begin, interrupt, &mut reporter)?;
            if overall.exit_status.is_none_or(|status| status == 0) {
                (overall.exit_status, overall.notes) = (ending.exit_status, ending.notes);
            }
            overall.interrupted = ending.interrupted;
            if ending.interrupted && repeats > 1 {
                let note = Note::incomplete(format!("run {} of {repeats} was interrupted", run + 1));
                reporter.sink.record(Record::Note(&note))?;
                overall.notes.push(note);
                break;
            }
        }
        Ok(overall)
    }

    fn open_groups(&mut self) -> Result<()> {
        let start_at_exec = self.target.subject == Subject::Command;
        let kernel = Counting { machine: self.machine, inherit: true, start_at_exec };
        // The old counters must give their files back first.
        self.bank = Bank::default();
        self.bank = Bank::open(self.machine, &mut self.plan, &kernel, &self.target.sites(false)?)?;
        Ok(())
    }

    fn run_once(&self, begin: Nanos, interrupt: Option<&Interrupt>, reporter: &mut Reporter<'_>) -> Result<Ending> {
        let mut readings = vec![Reading::default(); self.bank.slots()];
        reporter.begin_run(self.bank.cells.clone())?;
        let start = now();
        let mut running = self.target.start(&self.bank.groups, interrupt)?;
        // Ticks keep to the grid that buckets have, so that those share no count. Past ones are skipped.
        let next_tick = |time: Nanos| {
            self.options
                .interval
                .filter(|&width| width > 0)
                .map(|width| (time - (time - begin) % width).saturating_add(width))
        };
        let mut deadline = next_tick(start);
        loop {
            let ending = running.wait(deadline, &[])?;
            let time = now();
            if ending.is_some() || deadline.is_some_and(|deadline| time >= deadline) {
                self.bank.read(&mut readings)?;
                reporter.report(&readings, start..time, ending.is_some())?;
                deadline = next_tick(time);
            }
            if let Some(ending) = ending {
                let (case, command) = (self.options.case.clone(), self.target.command_line());
                let run = Run {
                    case,
                    command,
                    exit_status: ending.exit_status,
                    elapsed: Some(time - start),
                    ..Run::default()
                };
                reporter.sink.record(Record::RunEnd(&run))?;
                return Ok(ending);
            }
        }
    }
}

/// Turns successive readings into records.
struct Reporter<'a> {
    sink: &'a mut dyn Sink,
    /// For each event of the plan, its id, and how many units of its amount a count is worth if not one.
    events: Vec<(EventId, Option<f64>)>,
    /// Each cell, whose it is, and when it was last reported.
    cells: Vec<(Cell, Origin, Option<Nanos>)>,
    /// Each slot's reading as of its cell's last report.
    reported: Vec<Reading>,
    counts: Vec<Count>,
}

impl<'a> Reporter<'a> {
    fn declare(plan: &Plan, sink: &'a mut dyn Sink) -> Result<Self> {
        let mut ids: IndexMap<&str, ()> = IndexMap::new();
        let mut events = Vec::new();
        for wanted in &plan.events {
            let (event, worth) = event_of(wanted);
            let (index, earlier) = ids.insert_full(&wanted.encoding.name, ());
            events.push((EventId(index as u32), worth));
            if earlier.is_none() {
                sink.record(Record::Event(EventId(index as u32), &event))?;
            }
        }
        Ok(Reporter { sink, events, cells: Vec::new(), reported: Vec::new(), counts: Vec::new() })
    }

    fn begin_run(&mut self, cells: Vec<Cell>) -> Result<()> {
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
            self.sink.record(Record::Thread { task, name: &name, exec: false })?;
        }
        Ok(Origin { cpu: site.cpu, task, ..Origin::default() })
    }

    /// Reports what has changed, in a run that has lasted for `run`.
    fn report(&mut self, readings: &[Reading], run: std::ops::Range<Nanos>, is_last: bool) -> Result<()> {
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
                        *times =
                            Timing { enabled: times.enabled + timing.enabled, running: times.running + timing.running };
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
fn event_of(Wanted { encoding, refusal, .. }: &Wanted) -> (Event, Option<f64>) {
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

    #[test]
    fn a_counter_that_waits_out_an_interval_loses_no_time() {
        let plan = Plan::new(&Machine::this(), &["faults"], true).unwrap();
        let groups = [crate::live::plan::Group { site: Site { tid: Some(0), cpu: None }, members: vec![(0, ())] }];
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
