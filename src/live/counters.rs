//! Counters for a program that measures itself.

use std::ops::Sub;

use super::counter::Site;
use super::counter_set::CounterSet;
use super::host::failed;
use super::plan::Plan;
use super::readings::{Counting, Reading};
use crate::events::{Machine, with_modifiers};
use crate::record::{Note, Timing};
use crate::{Error, Result};

/// A snapshot has room for this many counters, so that it needs no heap.
const MAX_COUNTERS: usize = 32;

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
    /// Each requested name as it is reported: with `:u` if the kernel had to be left out.
    names: Vec<String>,
}

/// The state of [`Counters`] at one moment. Subtracting an earlier one gives a [`Measurement`].
#[derive(Debug, Clone, Copy)]
pub struct Snapshot<'a> {
    counters: &'a Counters,
    readings: [Reading; MAX_COUNTERS],
}

/// What was counted between two [`Snapshot`]s.
#[derive(Debug, Clone, Copy)]
pub struct Measurement<'a>(Snapshot<'a>);

impl Counters {
    /// Starts counting events, by any name that [`Machine::encode`] takes, for the calling thread.
    ///
    /// It fails if a name is wrong, if no event can be counted, or past 32 counters. An event that
    /// the machine lacks has no figure, and [`Counters::notes`] says why.
    pub fn open(names: &[impl AsRef<str>]) -> Result<Self> {
        Self::start(names, false)
    }

    /// Like [`Counters::open`], but also for the threads and processes that this thread starts from now on.
    pub fn open_with_children(names: &[impl AsRef<str>]) -> Result<Self> {
        Self::start(names, true)
    }

    fn start(names: &[impl AsRef<str>], inherit: bool) -> Result<Self> {
        let machine = Machine::this();
        let mut plan = Plan::new(&machine, names, true)?;
        let kernel = Counting { machine: &machine, inherit, start_at_exec: false };
        let set = CounterSet::open(&machine, &mut plan, &kernel, &[Site { tid: Some(0), cpu: None }])?;
        let count = set.slots();
        if count > MAX_COUNTERS {
            return Err(Error::Usage(format!("these events take {count} counters, and the limit is {MAX_COUNTERS}")));
        }
        set.groups
            .iter()
            .try_for_each(|group| group.members[0].1.set_enabled(true))
            .map_err(failed("start counting"))?;
        let name = |(request, name): (usize, &String)| {
            let mut events = plan.events.iter().filter(|event| event.requests.contains(&request));
            if events.any(|event| event.lost_kernel) { with_modifiers(name, "u") } else { name.clone() }
        };
        let names = plan.requests.iter().enumerate().map(name).collect();
        Ok(Counters { plan, set, names })
    }

    /// Why events are not supported, or were opened in a lesser way.
    pub fn notes(&self) -> Vec<Note> {
        self.plan.notes()
    }

    /// Reads the counters, with one system call for each group and no allocation.
    pub fn snapshot(&self) -> Result<Snapshot<'_>> {
        let mut snapshot = Snapshot { counters: self, readings: [Reading::default(); MAX_COUNTERS] };
        self.set.read(&mut snapshot.readings)?;
        Ok(snapshot)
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
        self.readings.iter_mut().zip(earlier.readings).for_each(|(reading, earlier)| *reading = reading.since(earlier));
        Measurement(self)
    }
}

impl<'a> Measurement<'a> {
    /// The count of the event that was opened as `name`, summed over kinds of core and scaled up for any time
    /// that it waited for the PMU. Clocks count nanoseconds. `None` if it is not supported, or never got the PMU.
    pub fn get(&self, name: &str) -> Option<u64> {
        self.count(self.request_of(name)?)
    }

    /// The share of the time that the event was on the PMU. Below 1, its count is an estimate.
    pub fn running(&self, name: &str) -> Option<f64> {
        let times = self.estimates(self.request_of(name)?).map(|(.., timing)| (timing.running, timing.enabled));
        let (running, enabled) = times.reduce(|sum, time| (sum.0 + time.0, sum.1 + time.1))?;
        Some(if enabled == 0 { 1.0 } else { running as f64 / enabled as f64 })
    }

    /// Every event's name and count, in the order of opening.
    pub fn iter(&self) -> impl Iterator<Item = (&'a str, Option<u64>)> {
        let Counters { names, plan, .. } = self.0.counters;
        names.iter().zip(&plan.requests).map(|(name, request)| (name.as_str(), self.get(request)))
    }

    fn request_of(&self, name: &str) -> Option<usize> {
        let Counters { names, plan, .. } = self.0.counters;
        [&plan.requests, names].into_iter().find_map(|names| names.iter().position(|own| own == name))
    }

    fn count(&self, request: usize) -> Option<u64> {
        self.estimates(request).map(|(_, count, _)| count).reduce(|sum, count| Some(sum?.saturating_add(count?)))?
    }

    fn estimates(&self, request: usize) -> impl Iterator<Item = (usize, Option<u64>, Timing)> {
        let Counters { set, plan, .. } = self.0.counters;
        let all = set.cells.iter().flat_map(|cell| cell.estimates(|slot| self.0.readings[slot]));
        all.filter(move |(event, ..)| plan.events[*event].requests.contains(&request))
    }
}
