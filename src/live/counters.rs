//! Counters for a program that measures itself.

use std::io::Write;
use std::ops::Sub;
use std::path::Path;

use super::counter::Reading;
use super::counter_set::CounterSet;
use super::host::{self, now};
use super::kernel::{Kernel, Linux, Site};
use super::plan::Plan;
use super::reporter::{Declared, Reporter};
use super::usage::Usage;
use crate::events::{Machine, with_modifiers};
use crate::output::Output;
use crate::record::{About, EventId, Nanos, Note, Origin, Record, Run, Sink};
use crate::tally::{Collector, Merger, Tally};
use crate::track::TrackOptions;
use crate::{Error, Result};

/// A snapshot has room for this many counters, so that it needs no heap.
const MAX_COUNTERS: usize = 32;
/// A hybrid CPU may also need a clock for each core type.
const MAX_SLOTS: usize = MAX_COUNTERS + 4;

/// Running counters of the calling thread.
///
/// ```no_run
/// use cpuperf_import::live::Counters;
///
/// let counters = Counters::open(&["instructions:u", "page-faults"])?;
/// let (sum, counts) = counters.measure(|| (0..1000u64).sum::<u64>())?;
/// for (name, count) in counts.iter() {
///     println!("{name}: {count:?} for a sum of {sum}");
/// }
/// # Ok::<(), cpuperf_import::Error>(())
/// ```
#[derive(Debug)]
pub struct Counters {
    plan: Plan,
    set: CounterSet,
    about: About,
    /// Each requested name as it is reported: with `:u` if the kernel had to be left out.
    names: Vec<String>,
}

/// The state of [`Counters`] at one moment. Subtracting an earlier one gives a [`Measurement`].
#[derive(Debug, Clone, Copy)]
pub struct Snapshot<'a> {
    counters: &'a Counters,
    time: Nanos,
    readings: [Reading; MAX_SLOTS],
}

/// What was counted between two [`Snapshot`]s.
#[derive(Debug, Clone, Copy)]
pub struct Measurement<'a> {
    counters: &'a Counters,
    elapsed: Nanos,
    changes: [Reading; MAX_SLOTS],
}

impl Counters {
    /// Starts counting events, by any name that [`Machine::encode`] takes, for the calling thread.
    ///
    /// It fails if a name is wrong, if no event can be counted, or past 32 counters. An event that
    /// the machine lacks has no figure, and [`Counters::notes`] says why.
    pub fn open(names: &[impl AsRef<str>]) -> Result<Self> {
        Self::start(&Linux, &Machine::this(), names, false)
    }

    /// Like [`Counters::open`], but also for the threads and processes that this thread starts from now on.
    pub fn open_with_children(names: &[impl AsRef<str>]) -> Result<Self> {
        Self::start(&Linux, &Machine::this(), names, true)
    }

    pub(super) fn start(
        kernel: &'static dyn Kernel,
        machine: &Machine,
        names: &[impl AsRef<str>],
        inherit: bool,
    ) -> Result<Self> {
        let mut plan = Plan::new(machine, names)?;
        let set = CounterSet::open(kernel, machine, &mut plan, &[Site::CALLER], inherit)?;
        let count = set.counters().count();
        if count > MAX_COUNTERS || set.slots() > MAX_SLOTS {
            return Err(Error::Usage(format!("these events take {count} counters, and the limit is {MAX_COUNTERS}")));
        }
        set.enable(|_| true)?;
        let name = |(request, name): (usize, &String)| {
            let mut events = plan.events.iter().filter(|event| event.requests.contains(&request));
            if events.any(|event| event.lost_kernel) { with_modifiers(name, "u") } else { name.clone() }
        };
        let names = plan.requests.iter().enumerate().map(name).collect();
        Ok(Counters { plan, set, about: host::about(machine), names })
    }

    /// Why events are not supported, or were opened in a lesser way.
    pub fn notes(&self) -> Vec<Note> {
        self.plan.notes()
    }

    /// Reads the counters, with one system call for each group and no allocation.
    pub fn snapshot(&self) -> Result<Snapshot<'_>> {
        let mut snapshot = Snapshot { counters: self, time: now(), readings: [Reading::default(); MAX_SLOTS] };
        self.set.read(&mut snapshot.readings)?;
        Ok(snapshot)
    }

    /// Saves measurements as a tally that `check` can judge. Each name is a case, and each measurement one of its runs.
    pub fn save<'a>(
        &'a self,
        path: impl AsRef<Path>,
        runs: impl IntoIterator<Item = (impl AsRef<str>, Measurement<'a>)>,
    ) -> Result<()> {
        let json = self.tally(runs)?.to_json();
        let mut output = Output::create_for_totals(path.as_ref(), &[])?;
        output.write_all(json.as_bytes()).map_err(Error::output)?;
        output.commit()
    }

    /// The tally that [`Counters::save`] writes. It also has each run's wall time.
    pub fn tally<'a>(&'a self, runs: impl IntoIterator<Item = (impl AsRef<str>, Measurement<'a>)>) -> Result<Tally> {
        let declared = Declared::of(&self.plan, None);
        let mut merger = Merger::default();
        for (case, measurement) in runs {
            if !std::ptr::eq(measurement.counters, self) || case.as_ref().is_empty() {
                return Err(Error::Usage("each run needs a name, and must come from these counters".into()));
            }
            let mut collector = Collector::new("counters", TrackOptions::default());
            measurement.report(&declared, case.as_ref(), &mut collector)?;
            merger.add(collector.finish()?.0)?;
        }
        let mut tally = merger.finish()?;
        tally.derive_metrics(&Default::default())?;
        Ok(tally)
    }

    /// Runs `work` between two snapshots.
    pub fn measure<T>(&self, work: impl FnOnce() -> T) -> Result<(T, Measurement<'_>)> {
        let before = self.snapshot()?;
        let result = std::hint::black_box(work());
        Ok((result, self.snapshot()? - before))
    }
}

impl<'a> Sub for Snapshot<'a> {
    type Output = Measurement<'a>;

    /// # Panics
    /// If the snapshots are of different [`Counters`].
    fn sub(mut self, earlier: Self) -> Measurement<'a> {
        assert!(std::ptr::eq(self.counters, earlier.counters), "the snapshots are of different counters");
        self.counters.set.subtract(&mut self.readings, &earlier.readings);
        Measurement { counters: self.counters, elapsed: self.time.saturating_sub(earlier.time), changes: self.readings }
    }
}

impl<'a> Measurement<'a> {
    /// The count of the event that was opened as `name`, summed over core types and scaled up for any time
    /// that it waited for the PMU. Clocks count nanoseconds. `None` if it is not supported, or never got the PMU.
    pub fn get(&self, name: &str) -> Option<u64> {
        let estimates = self.changes_of(self.request_of(name)?).map(Reading::estimate);
        estimates.reduce(|sum, count| Some(sum?.saturating_add(count?)))?
    }

    /// The share of the time that the event was on the PMU. Below 1, its count is an estimate.
    pub fn running(&self, name: &str) -> Option<f64> {
        let Reading { enabled, running, .. } = self.changes_of(self.request_of(name)?).reduce(Reading::plus)?;
        Some(if enabled == 0 { 1.0 } else { running as f64 / enabled as f64 })
    }

    /// Every event's name and count, in the order of opening.
    pub fn iter(&self) -> impl Iterator<Item = (&'a str, Option<u64>)> {
        let Counters { names, plan, .. } = self.counters;
        names.iter().zip(&plan.requests).map(|(name, request)| (name.as_str(), self.get(request)))
    }

    /// Sends a sink a recording of this one run.
    fn report(&self, declared: &Declared, case: &str, sink: &mut dyn Sink) -> Result<()> {
        sink.record(Record::About(&self.counters.about))?;
        for (id, event) in (0..).map(EventId).zip(declared.events.iter().chain([&Usage::WallTime.event()])) {
            sink.record(Record::Event(id, event))?;
        }
        let end = self.elapsed.max(1);
        Reporter::begin(declared, &self.counters.set, sink)?.report(&self.changes, 0..end, true, sink)?;
        let wall_time = Usage::WallTime.count(EventId(declared.events.len() as u32), [0, 0, end], None);
        sink.record(Record::Counts(&Origin { time: Some(end), ..Origin::default() }, wall_time.as_slice(), None))?;
        sink.record(Record::RunEnd(&Run { case: Some(case.into()), elapsed: Some(end), ..Run::default() }))
    }

    fn request_of(&self, name: &str) -> Option<usize> {
        let Counters { names, plan, .. } = self.counters;
        [&plan.requests, names].into_iter().find_map(|names| names.iter().position(|own| own == name))
    }

    fn changes_of(&self, request: usize) -> impl Iterator<Item = Reading> {
        let Counters { set, plan, .. } = self.counters;
        let is_its = move |event: usize| plan.events[event].requests.contains(&request);
        set.counters().zip(&self.changes).filter_map(move |((event, _), change)| is_its(event).then_some(*change))
    }
}
