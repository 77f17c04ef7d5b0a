//! Counts a target, and sends the counts to a sink.

use super::bank::Bank;
use super::host::{self, now};
use super::interrupt::Interrupt;
use super::plan::{Plan, Wanted};
use super::readings::{Counting, Reading};
use super::reporter::{DURATION, Reporter, duration_event, event_of};
use super::target::{Ending, Subject, Target};
use crate::events::{Machine, Scope, kind, split_list};
use crate::record::{Event, Nanos, Note, Record, Run, Sink};
use crate::{Error, Result};

const DEFAULT_SOFTWARE: &str = "task-clock,context-switches,cpu-migrations,page-faults";
const DEFAULT_HARDWARE: &str = "cycles,instructions,branches,branch-misses";

/// What to count, and how often.
#[derive(Debug, Clone, Default)]
pub struct StatOptions {
    /// Lists of events, such as `{cycles,instructions},page-faults`. With none, a default set.
    /// As in perf, `duration_time` is the wall time.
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
    with_duration: bool,
    notes: Vec<Note>,
}

impl<'a> Stat<'a> {
    /// Opens the counters. It fails if a name is wrong or if no event can be counted, and nothing has run then.
    pub fn open(machine: &'a Machine, target: &'a Target, options: StatOptions) -> Result<Self> {
        let defaults = [DEFAULT_SOFTWARE, DEFAULT_HARDWARE].map(String::from);
        let lists = if options.events.is_empty() { &defaults } else { &options.events[..] };
        let (durations, counted): (Vec<_>, Vec<_>) =
            lists.iter().flat_map(|list| split_list(list)).partition(|name| name.eq_ignore_ascii_case(DURATION));
        let with_duration = !durations.is_empty();
        let plan = if with_duration { Plan::new(machine, &counted, true) } else { Plan::new(machine, lists, true) }?;
        let mut stat = Stat { machine, target, options, plan, bank: Bank::default(), with_duration, notes: Vec::new() };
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
        let counted = self.plan.events.iter().map(|wanted| event_of(wanted).0);
        counted.chain(self.with_duration.then(duration_event)).collect()
    }

    /// Makes the runs. The exit status is that of the first run to fail.
    pub fn run(mut self, interrupt: Option<&Interrupt>, sink: &mut dyn Sink) -> Result<Ending> {
        for _ in 0..self.options.warmups {
            let mut running = self.target.start(&[], interrupt)?;
            while running.wait(None, &[])?.is_none() {}
            if interrupt.and_then(Interrupt::signal).is_some() {
                return Err(Error::Unusable("interrupted while warming up, so nothing was counted".into()));
            }
        }
        let mut about = host::about(self.machine);
        let begin = *about.begin.insert(now());
        sink.record(Record::About(&about))?;
        let mut reporter = Reporter::declare(&self.plan, self.with_duration, sink)?;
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
        let sites = self.target.sites(false)?;
        if !self.plan.events.is_empty() {
            self.bank = Bank::open(self.machine, &mut self.plan, &kernel, &sites)?;
        }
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
