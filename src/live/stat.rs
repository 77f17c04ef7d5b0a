//! Counts a target, and sends the counts to a sink.

use super::counter::Reading;
use super::counter_set::CounterSet;
use super::host::{self, now};
use super::hotplug::CpuWatch;
use super::interrupt::Interrupt;
use super::kernel::{Kernel, Linux};
use super::plan::{Plan, Planned};
use super::reporter::{Declared, Reporter};
use super::running::{Ending, Running};
use super::target::{Subject, Target};
use super::usage::Usage;
use crate::events::{Machine, Scope, split_list};
use crate::record::{About, Event, EventId, Nanos, Note, NoteKind, Origin, Record, Run, Sink};
use crate::tally::{Collector, Tally};
use crate::track::TrackOptions;
use crate::{Error, Result};

const DEFAULT_EVENTS: &str =
    "task-clock,context-switches,cpu-migrations,page-faults,cycles,instructions,branches,branch-misses";
/// What each level of detail adds, as in `perf stat -ddd`.
const DETAILS: [&str; 3] = [
    "L1-dcache-loads,L1-dcache-load-misses,LLC-loads,LLC-load-misses",
    "L1-icache-loads,L1-icache-load-misses,dTLB-loads,dTLB-load-misses,iTLB-loads,iTLB-load-misses",
    "L1-dcache-prefetches,L1-dcache-prefetch-misses",
];

/// What to count, and how often.
#[derive(Debug, Clone, Default)]
pub struct StatOptions {
    /// Lists of events, such as `{cycles,instructions},page-faults`. With none, a default set. `duration_time`,
    /// `user_time`, `system_time` and `max-rss` are added, unless there is an `interval`.
    pub events: Vec<String>,
    /// From 1 to 3, adds the data caches, then the instruction cache and the TLBs, then the prefetches.
    pub detail: u8,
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
    kernel: &'static dyn Kernel,
    machine: &'a Machine,
    target: &'a Target,
    options: StatOptions,
    plan: Plan,
    counters: CounterSet,
    cpu_watch: CpuWatch,
    declared: Declared,
    usages: Vec<Usage>,
    about: About,
    notes: Vec<Note>,
}

impl<'a> Stat<'a> {
    /// Opens the counters. It fails if a name is wrong or if no event can be counted, and nothing has run then.
    pub fn open(machine: &'a Machine, target: &'a Target, options: StatOptions) -> Result<Self> {
        Self::open_on(&Linux, machine, target, options)
    }

    pub(super) fn open_on(
        kernel: &'static dyn Kernel,
        machine: &'a Machine,
        target: &'a Target,
        options: StatOptions,
    ) -> Result<Self> {
        let lists =
            options.events.iter().map(String::as_str).chain(options.events.is_empty().then_some(DEFAULT_EVENTS));
        let lists = lists.chain(DETAILS.into_iter().take(options.detail.into()));
        let (named, counted): (Vec<_>, Vec<_>) =
            lists.flat_map(split_list).partition(|name| Usage::named(name).is_some());
        let is_wanted = |usage: &Usage| {
            // The kernel reports a command's usage for its whole life, delay included.
            let applies = *usage == Usage::WallTime || target.command_line().is_some() && target.delay.is_none();
            applies && options.interval.is_none() || named.iter().any(|name| Usage::named(name) == Some(*usage))
        };
        let mut stat = Stat {
            kernel,
            machine,
            target,
            plan: Plan::new(machine, &counted)?,
            counters: CounterSet::default(),
            cpu_watch: CpuWatch::default(),
            declared: Declared::default(),
            usages: Usage::ALL.into_iter().filter(is_wanted).collect(),
            about: host::about(machine),
            notes: Vec::new(),
            options,
        };
        let has_defaults = stat.options.events.is_empty() && stat.options.detail == 0;
        match stat.open_counters() {
            // Many containers forbid all counters, and a command can still be timed there.
            Err(Error::Unusable(cause)) if has_defaults && stat.usages.len() == Usage::ALL.len() => {
                stat.notes.push(NoteKind::NotCounted.warning(format!("measuring only times and memory: {cause}")));
                stat.plan = Plan::default();
            }
            outcome => outcome?,
        }
        let events = &mut stat.plan.events;
        // The hardware events come last, so dropping them renumbers nothing.
        if let Some(first) = events.iter().position(|event| event.is_core).filter(|_| has_defaults)
            && events[first..].iter().all(|event| event.refusal.is_some())
        {
            let cause = events.drain(first..).find_map(|event| event.refusal).unwrap_or_default();
            stat.notes.push(NoteKind::NotCounted.info(format!("counting software events only: {cause}")));
        }
        let is_uncore = |event: &&Planned| matches!(event.encoding.scope, Scope::Shared(_)) && event.refusal.is_none();
        let is_whole_machine = target.subject == Subject::Machine && target.cpus.is_empty();
        if let Some(event) = events.iter().find(is_uncore).filter(|_| !is_whole_machine) {
            stat.notes.push(
                NoteKind::Assumed
                    .info(format!("uncore events such as {} count the whole machine", event.encoding.name)),
            );
        }
        stat.notes.extend(stat.plan.notes());
        // Metrics may depend on the topology. It takes milliseconds to read on a large machine.
        if stat.plan.events.iter().any(|event| event.is_core && event.braces != 0) {
            stat.about.topology = host::topology(kernel);
        }
        stat.declared = Declared::of(&stat.plan, target.control_group());
        Ok(stat)
    }

    /// Which events are not supported or were opened in a lesser way, and why.
    pub fn notes(&self) -> &[Note] {
        &self.notes
    }

    /// The events, as a sink will get them.
    pub fn events(&self) -> Vec<Event> {
        self.declared.events.iter().cloned().chain(self.usages.iter().map(|usage| usage.event())).collect()
    }

    /// Makes the runs. The exit status is that of the first run to fail.
    pub fn run(mut self, interrupt: Option<&Interrupt>, sink: &mut dyn Sink) -> Result<Ending> {
        for _ in 0..self.options.warmups {
            Running::start(self.kernel, self.target, interrupt)?.wait_until(None)?;
            if interrupt.and_then(Interrupt::signal).is_some() {
                return Err(Error::Unusable("interrupted while warming up, so nothing was counted".into()));
            }
        }
        self.declare(sink)?;
        let mut overall = Ending::default();
        let repeats = self.options.repeats.max(1);
        for run in 0..repeats {
            // Fresh counters start from zero, and do not follow what an earlier run left behind.
            if run > 0 || self.options.warmups > 0 {
                self.open_counters()?;
            }
            let mut ending = self.count_run(self.target, interrupt, sink)?;
            if overall.exit_status.is_none_or(|status| status == 0) {
                overall.exit_status = ending.exit_status;
            }
            ending.notes.retain(|note| !overall.notes.contains(note));
            overall.notes.append(&mut ending.notes);
            overall.interrupted = ending.interrupted;
            if ending.interrupted && repeats > 1 {
                let note = NoteKind::PartlyMeasured.incomplete(format!("run {} of {repeats} was interrupted", run + 1));
                sink.record(Record::Note(&note))?;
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
        self.open_counters()?;
        let mut collector = Collector::new("stat", TrackOptions::default());
        self.declare(&mut collector)?;
        let ending = self.count_run(target, interrupt, &mut collector)?;
        Ok((collector.finish()?.0, ending))
    }

    fn declare(&mut self, sink: &mut dyn Sink) -> Result<()> {
        self.about.begin = Some(now());
        sink.record(Record::About(&self.about))?;
        (0..).map(EventId).zip(self.events()).try_for_each(|(id, event)| sink.record(Record::Event(id, &event)))
    }

    fn open_counters(&mut self) -> Result<()> {
        let sites = self.target.sites(self.kernel, 0, false)?;
        if !self.plan.events.is_empty() {
            // The old counters close last, because the kernel patches its code when an event's last counter closes.
            self.counters = CounterSet::open(self.kernel, self.machine, &mut self.plan, &sites.list, true)?;
            self.cpu_watch = CpuWatch::open(self.kernel, self.target, self.counters.counters().map(|(_, site)| site))?;
        }
        Ok(())
    }

    /// A command's counters are open on the calling thread, where they stay off. The command inherits them, and
    /// they start at its `exec`.
    fn count_run(&self, target: &Target, interrupt: Option<&Interrupt>, sink: &mut dyn Sink) -> Result<Ending> {
        let mut reporter = Reporter::begin(&self.declared, &self.counters, sink)?;
        let mut previous = vec![Reading::default(); self.counters.slots()];
        let mut readings = previous.clone();
        let mut start = now();
        self.counters.enable(|tid| tid != Some(0))?;
        let mut running = Running::start(self.kernel, target, interrupt)?;
        if let Some(delay) = target.delay {
            if running.wait_until(Some(start.saturating_add(delay)))?.is_some() {
                return Err(Error::Unusable("the run ended before the delay did, so nothing was counted".into()));
            }
            start = now();
            self.counters.read(&mut previous)?;
        }
        let mut latest = start;
        loop {
            let ending = running.wait_until(self.next_tick(latest))?;
            let time = now();
            self.counters.read(&mut readings)?;
            let mut changes = readings.clone();
            self.counters.subtract(&mut changes, &previous);
            std::mem::swap(&mut previous, &mut readings);
            reporter.report(&changes, start..time, ending.is_some(), sink)?;
            let resources = running.resources.filter(|_| target.command_line().is_some());
            let usages = (self.declared.events.len() as u32..).map(EventId).zip(&self.usages);
            for count in usages.filter_map(|(id, usage)| usage.count(id, [start, latest, time], resources)) {
                sink.record(Record::Counts(&Origin { time: Some(time), ..Origin::default() }, &[count], None))?;
            }
            latest = time;
            let Some(mut ending) = ending else { continue };
            for note in self.cpu_watch.notes(self.kernel)?.into_iter().chain(reporter.note()) {
                sink.record(Record::Note(&note))?;
                ending.notes.push(note);
            }
            let (case, command) = (self.options.case.clone(), target.command_line());
            let run =
                Run { case, command, exit_status: ending.exit_status, elapsed: Some(time - start), ..Run::default() };
            sink.record(Record::RunEnd(&run))?;
            return Ok(ending);
        }
    }

    /// Ticks keep to the grid that buckets have, so that no count is shared between buckets. Past ticks are skipped.
    fn next_tick(&self, time: Nanos) -> Option<Nanos> {
        let width = self.options.interval.filter(|&width| width > 0)?;
        Some((time - (time - self.about.begin?) % width).saturating_add(width))
    }
}
