//! Counts a target, and sends the counts to a sink.

use super::counter_set::CounterSet;
use super::host::{self, now};
use super::interrupt::Interrupt;
use super::plan::{Plan, Wanted};
use super::readings::{Counting, Reading};
use super::reporter::{Reporter, event_of};
use super::target::{Ending, Subject, Target};
use super::usage::Usage;
use crate::events::{Machine, Scope, kind, split_list};
use crate::record::{About, Event, EventId, Nanos, Note, Origin, Record, Run, Sink};
use crate::tally::{Collector, Tally};
use crate::track::TrackOptions;
use crate::{Error, Result};

const DEFAULT_SOFTWARE: &str = "task-clock,context-switches,cpu-migrations,page-faults";
const DEFAULT_HARDWARE: &str = "cycles,instructions,branches,branch-misses";

/// What to count, and how often.
#[derive(Debug, Clone, Default)]
pub struct StatOptions {
    /// Lists of events, such as `{cycles,instructions},page-faults`. With none, a default set.
    /// `duration_time`, `user_time`, `system_time` and `max-rss` are added, unless there is an `interval`.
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
    set: CounterSet,
    usages: Vec<Usage>,
    about: About,
    notes: Vec<Note>,
}

impl<'a> Stat<'a> {
    /// Opens the counters. It fails if a name is wrong or if no event can be counted, and nothing has run then.
    pub fn open(machine: &'a Machine, target: &'a Target, options: StatOptions) -> Result<Self> {
        let defaults = [DEFAULT_SOFTWARE, DEFAULT_HARDWARE].map(String::from);
        let lists = if options.events.is_empty() { &defaults } else { &options.events[..] };
        let (named, counted): (Vec<_>, Vec<_>) =
            lists.iter().flat_map(|list| split_list(list)).partition(|name| Usage::named(name).is_some());
        let is_wanted = |usage: &Usage| {
            let applies = *usage == Usage::WallTime || target.command_line().is_some();
            applies && options.interval.is_none() || named.iter().any(|name| Usage::named(name) == Some(*usage))
        };
        let usages = Usage::ALL.into_iter().filter(is_wanted).collect();
        let (plan, about) = (Plan::new(machine, &counted, true)?, host::about(machine));
        let mut stat =
            Stat { machine, target, options, plan, set: CounterSet::default(), usages, about, notes: Vec::new() };
        match stat.open_groups() {
            // Many containers forbid all counters, and a command can still be timed there.
            Err(Error::Unusable(cause)) if stat.options.events.is_empty() && stat.usages.len() == Usage::ALL.len() => {
                stat.notes.push(Note::warning(format!("measuring only times and memory: {cause}")));
                stat.plan = Plan::default();
                return Ok(stat);
            }
            outcome => outcome?,
        }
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
        counted.chain(self.usages.iter().map(|usage| usage.event())).collect()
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
        let begin = *self.about.begin.insert(now());
        sink.record(Record::About(&self.about))?;
        let mut reporter = self.declare(sink)?;
        let mut overall = Ending::default();
        let repeats = self.options.repeats.max(1);
        for run in 0..repeats {
            // Fresh counters start from zero, and do not follow what an earlier run left behind.
            if run > 0 || self.options.warmups > 0 {
                self.open_groups()?;
            }
            let ending = self.count_run(self.target, begin, interrupt, &mut reporter)?;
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

    /// Counts one run of `target`, which may have another command than the one that this was opened for.
    ///
    /// To compare commands, call this on one `Stat`: the counters of two would compete for the PMU.
    pub fn measure(&mut self, target: &Target, interrupt: Option<&Interrupt>) -> Result<(Tally, Ending)> {
        self.open_groups()?;
        let mut collector = Collector::new("stat", TrackOptions::default());
        let begin = *self.about.begin.insert(now());
        collector.record(Record::About(&self.about))?;
        let mut reporter = self.declare(&mut collector)?;
        let ending = self.count_run(target, begin, interrupt, &mut reporter)?;
        Ok((collector.finish()?.0, ending))
    }

    fn declare<'s>(&self, sink: &'s mut dyn Sink) -> Result<Reporter<'s>> {
        let reporter = Reporter::declare(&self.plan, sink)?;
        self.usage_ids().try_for_each(|(id, usage)| reporter.sink.record(Record::Event(id, &usage.event())))?;
        Ok(reporter)
    }

    /// These follow the counted events.
    fn usage_ids(&self) -> impl Iterator<Item = (EventId, Usage)> {
        let names: std::collections::HashSet<_> = self.plan.events.iter().map(|event| &event.encoding.name).collect();
        (names.len() as u32..).map(EventId).zip(self.usages.iter().copied())
    }

    fn open_groups(&mut self) -> Result<()> {
        let start_at_exec = self.target.subject == Subject::Command;
        let kernel = Counting { machine: self.machine, inherit: true, start_at_exec };
        // The old counters close last, because the kernel patches its code when an event's last counter closes.
        let sites = self.target.sites(false)?;
        if !self.plan.events.is_empty() {
            self.set = CounterSet::open(self.machine, &mut self.plan, &kernel, &sites)?;
        }
        Ok(())
    }

    fn count_run(
        &self,
        target: &Target,
        begin: Nanos,
        interrupt: Option<&Interrupt>,
        reporter: &mut Reporter<'_>,
    ) -> Result<Ending> {
        let mut readings = vec![Reading::default(); self.set.slots()];
        reporter.begin_run(self.set.cells.clone())?;
        let start = now();
        let mut running = target.start(&self.set.groups, interrupt)?;
        // Ticks keep to the grid that buckets have, so that those share no count. Past ones are skipped.
        let next_tick = |time: Nanos| {
            self.options
                .interval
                .filter(|&width| width > 0)
                .map(|width| (time - (time - begin) % width).saturating_add(width))
        };
        let mut deadline = next_tick(start);
        let mut latest = start;
        loop {
            let ending = running.wait(deadline, &[])?;
            let time = now();
            if ending.is_some() || deadline.is_some_and(|deadline| time >= deadline) {
                self.set.read(&mut readings)?;
                reporter.report(&readings, start..time, ending.is_some())?;
                let resources = running.resources.filter(|_| target.command_line().is_some());
                for count in
                    self.usage_ids().filter_map(|(id, usage)| usage.count(id, [start, latest, time], resources))
                {
                    reporter.sink.record(Record::Counts(
                        &Origin { time: Some(time), ..Origin::default() },
                        &[count],
                        None,
                    ))?;
                }
                latest = time;
                deadline = next_tick(time);
            }
            if let Some(ending) = ending {
                let (case, command) = (self.options.case.clone(), target.command_line());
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
