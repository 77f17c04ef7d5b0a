//! Says which thread and which code each sample belongs to.
//!
//! This is the only place that knows threads, processes and address spaces over time. A [`Resolver`] takes a
//! recording's records, selects the samples that the user asked for, and gives each an id in one [`StackTable`].

mod describe;
mod frames;
mod gaps;
mod named;
mod schedule;
mod sieve;
mod spaces;
mod spans;
mod stacks;
mod table;
#[cfg(test)]
mod tests;
mod unwind;

pub(crate) use crate::select::{Life, Tasks, ThreadId};
pub(crate) use describe::{Address, Code};
pub(crate) use describe::{code_cell, percent};
pub(crate) use named::NamedCode;
pub(crate) use schedule::{Activity, Running, Scheduler, Wait, WaitEnd, WaitState};
pub(crate) use sieve::{Sieve, is_rare, scaled};
pub(crate) use spaces::{AddressSpaces, Layout, View};
pub(crate) use table::{FrameId, StackId, StackTable, TableSize};

pub(crate) use crate::symbols::{Binary, Detail, Location, file_name, outline, short_names};

use stacks::Stacks;

use crate::Result;
use crate::record::{Block, Count, Event, EventId, Mode, Nanos, Note, Origin, Record, Sample, Severity, Task};
use crate::select::{Selection, Selector};
use crate::symbols::{SymbolOptions, Symbols};

const RECENT_THREADS: usize = 4096;

/// What a consumer needs to know of each sample.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Request {
    pub detail: Detail,
    pub addresses: Addresses,
    /// Whether counts that came without a sample are resolved too, to the function `[no address]`.
    pub counts_without_samples: bool,
}

impl Request {
    /// For a consumer that names only a few addresses, which it asks [`AddressSpaces`] for.
    pub const MODULES: Request =
        Request { detail: Detail::Modules, addresses: Addresses::None, counts_without_samples: false };
}

/// Which addresses without a name get a frame of their own, beneath the frame of their module.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Addresses {
    None,
    Sampled,
    All,
}

/// A sample's first selected count, with the thread and the code that it belongs to.
#[derive(Debug, Clone, Copy)]
pub(crate) struct ResolvedSample {
    /// 0 if the recording has no times.
    pub time: Nanos,
    pub amount: u64,
    pub stack: StackId,
    pub thread: ThreadId,
    /// [`ResolvedSample::NO_EVENT`] if the sample counts none.
    pub event: EventId,
    /// [`ResolvedSample::NO_CPU`] if it is unknown.
    pub cpu: u16,
    pub mode: Mode,
    /// Whether it adds one to its event's number of samples.
    pub is_sample: bool,
}

/// Millions of samples pass between threads, so they hold these in place of options and fit 32 bytes.
impl ResolvedSample {
    pub const NO_EVENT: EventId = EventId(u32::MAX);
    /// The event of the samples that stand for time off the CPU.
    pub const OFF_CPU: EventId = EventId(u32::MAX - 1);
    pub const NO_CPU: u16 = u16::MAX;

    pub fn cpu(&self) -> Option<u32> {
        (self.cpu != Self::NO_CPU).then_some(self.cpu.into())
    }
}

/// An event's position in a list that begins with the two made-up events of [`ResolvedSample`].
#[inline]
pub(crate) fn event_slot(event: EventId) -> u32 {
    event.0.wrapping_add(2)
}

/// What else was recorded with a [`ResolvedSample`].
#[derive(Debug, Clone, Copy)]
pub(crate) struct Recorded<'a> {
    pub sample: &'a Sample<'a>,
    /// The other selected counts of its group.
    pub followers: &'a [Follower],
}

impl Recorded<'_> {
    /// The amount of each of these followers. Only a damaged recording changes their order, or lacks one.
    #[inline]
    pub fn amounts_of(self, events: &[EventId]) -> impl Iterator<Item = u64> {
        events.iter().enumerate().map(move |(position, &event)| {
            self.followers.iter().skip(position).find(|other| other.event == event).map_or(0, |found| found.amount)
        })
    }
}

/// A count that was read together with a sample's own.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Follower {
    pub event: EventId,
    pub amount: u64,
    pub is_sample: bool,
}

/// What a task's ids meant at one version of the resolver.
#[derive(Clone, Copy)]
struct RecentThread {
    task: Task,
    version: u64,
    /// `None` if the ids name no thread.
    thread: Option<ThreadId>,
    view: View,
}

/// Resolves the samples of one recording. It must be given every record.
pub(crate) struct Resolver {
    pub selector: Selector,
    pub spaces: AddressSpaces,
    /// The events so far, by id.
    pub events: Vec<Event>,
    /// Whether the source has delivered the whole recording.
    pub complete: bool,
    /// Whether any record so far has a sampled address.
    pub has_addresses: bool,
    /// If there is one, only the samples that pass it are resolved, and the table is never emptied.
    pub sieve: Option<Sieve>,
    counts_without_samples: bool,
    followers: Vec<Follower>,
    stacks: Stacks,
    /// Counts from 1, and goes up with each record that may change a thread or an address space.
    version: u64,
    recent: Vec<RecentThread>,
    latest: Option<Nanos>,
}

impl Resolver {
    pub fn new(selection: Selection, options: SymbolOptions, request: Request) -> Self {
        let unused = RecentThread { task: Task::NONE, version: 0, thread: None, view: View::default() };
        Resolver {
            selector: Selector::new(selection),
            spaces: AddressSpaces::new(Symbols::new(options, request.detail)),
            events: Vec::new(),
            complete: true,
            has_addresses: false,
            counts_without_samples: request.counts_without_samples,
            sieve: None,
            followers: Vec::new(),
            stacks: Stacks::new(request),
            version: 1,
            recent: vec![unused; RECENT_THREADS],
            latest: None,
        }
    }

    pub fn table(&self) -> &StackTable {
        self.stacks.table()
    }

    pub fn into_table(self) -> StackTable {
        self.stacks.into_table()
    }

    /// Takes a record, and passes it to `take` if it is a selected sample.
    #[inline]
    pub fn record(&mut self, record: &Record<'_>, mut take: impl FnMut(ResolvedSample, Recorded<'_>)) {
        self.follow(record);
        if let Record::Counts(origin, counts, sample) = *record
            && self.selector.keeps_time(origin.time)
            && self.selector.keeps_place(origin)
        {
            self.resolve(origin, counts.iter().copied(), sample, &mut take);
        }
    }

    /// Takes a record, for a consumer that asks for the few stacks it needs with [`Resolver::resolve_stack`].
    #[inline]
    pub fn follow(&mut self, record: &Record<'_>) {
        self.selector.observe(record);
        match *record {
            Record::Counts(origin, _, sample) => {
                self.latest = self.latest.max(origin.time);
                self.has_addresses |= sample.is_some();
            }
            Record::Branches(origin, _) => {
                self.latest = self.latest.max(origin.time);
                self.advance(origin);
            }
            Record::Switch { origin, .. } => self.latest = self.latest.max(origin.time),
            Record::Event(_, event) => self.events.push(event.clone()),
            Record::About(about) => {
                self.stacks.unwinder.architecture.clone_from(&about.arch);
                self.spaces.observe(record);
            }
            Record::Note(note) => self.complete &= note.severity != Severity::Incomplete,
            _ => {
                self.version += 1;
                self.spaces.observe(record);
            }
        }
    }

    /// Does what [`Resolver::follow`] would for each of a block's rows.
    pub fn follow_block(&mut self, block: &Block) {
        let Some(last) = block.rows.len().checked_sub(1) else { return };
        self.selector.observe(&Record::Counts(&block.origin(0), block.counts(0).next().as_slice(), None));
        self.latest = self.latest.max(block.origin(last).time);
        self.has_addresses |= block.fields.pc;
    }

    /// Does what [`Resolver::record`] would for each of a block's rows.
    #[inline(always)]
    pub fn block(&mut self, block: &Block, mut take: impl FnMut(ResolvedSample, Recorded<'_>)) {
        self.follow_block(block);
        let keeps_all = self.selector.keeps_all();
        if keeps_all && self.sieve.is_none() && !block.fields.details {
            for row in &block.rows {
                self.stacks.warm(&self.recent[row.task.tid as usize % RECENT_THREADS].view, &row.sample());
            }
        }
        for row in 0..block.rows.len() {
            let origin = block.origin(row);
            if keeps_all || self.selector.keeps_time(origin.time) && self.selector.keeps_place(&origin) {
                self.resolve(&origin, block.counts(row), block.fields.pc.then_some(&block.sample(row)), &mut take);
            }
        }
    }

    #[inline(always)]
    fn resolve(
        &mut self,
        origin: &Origin,
        counts: impl Iterator<Item = Count>,
        sample: Option<&Sample<'_>>,
        take: &mut impl FnMut(ResolvedSample, Recorded<'_>),
    ) {
        let mut counts = counts.peekable();
        let first = match counts.peek() {
            None => Some(Count::sample(ResolvedSample::NO_EVENT, 0)),
            Some(_) => counts.find(|count| self.selector.keeps_event(count.event)),
        };
        let Some(first) = first.filter(|_| sample.is_some() || self.counts_without_samples) else { return };
        self.followers.clear();
        for Count { event, amount, is_sample, .. } in counts.filter(|count| self.selector.keeps_event(count.event)) {
            self.followers.push(Follower { event, amount, is_sample });
        }
        let Count { event, mut amount, is_sample, .. } = first;
        if let (Some(sieve), Some(sample)) = (&mut self.sieve, sample) {
            // A tracepoint's fields are needed whether or not its sample is kept.
            let place = sample.payload.is_empty().then_some(sample.pc);
            let Some(weight) = sieve.pass(event, amount, &mut self.followers, place) else { return };
            amount = weight;
        }
        let slot = self.slot_of(origin);
        let RecentThread { thread, ref view, .. } = self.recent[slot];
        let stack = match sample {
            Some(sample) => self.stacks.of_sample(&mut self.spaces, view, sample),
            None => self.stacks.of_no_address(&self.spaces),
        };
        let cpu = origin.cpu.and_then(|cpu| cpu.try_into().ok());
        let thread = thread.unwrap_or_else(|| self.selector.tasks.activate(Task::standing_for(cpu)));
        let (no_sample, time) = (Sample::default(), origin.time.unwrap_or(0));
        let (sample, cpu) = (sample.unwrap_or(&no_sample), cpu.unwrap_or(ResolvedSample::NO_CPU));
        let resolved = ResolvedSample { time, amount, stack, thread, event, cpu, mode: sample.mode, is_sample };
        take(resolved, Recorded { sample, followers: &self.followers });
    }

    /// The stack of a sample, whether it is selected or not.
    pub fn resolve_stack(&mut self, origin: &Origin, sample: &Sample<'_>) -> StackId {
        let slot = self.slot_of(origin);
        self.stacks.of_sample(&mut self.spaces, &self.recent[slot].view, sample)
    }

    /// The position in `recent` of what a record's ids mean now.
    #[inline(always)]
    fn slot_of(&mut self, origin: &Origin) -> usize {
        self.advance(origin);
        let task = origin.task.unwrap_or(Task::NONE);
        let slot = task.tid as usize % RECENT_THREADS;
        if (self.recent[slot].task, self.recent[slot].version) != (task, self.version) {
            self.recent[slot] = self.look_up(task);
        }
        slot
    }

    /// Maps the code that was generated before a record.
    #[inline(always)]
    fn advance(&mut self, origin: &Origin) {
        if self.spaces.advance(origin.time.unwrap_or(0)) {
            self.version += 1;
        }
    }

    #[inline(never)]
    fn look_up(&mut self, task: Task) -> RecentThread {
        let thread = (task.pid >= 0 && task.tid >= 0).then(|| self.selector.tasks.activate(task));
        RecentThread { task, version: self.version, thread, view: self.spaces.view(Some(task.pid)) }
    }

    /// Empties the table if it has outgrown its memory budget, and returns what is left of it.
    /// Only a consumer that keeps no ids may call this.
    pub fn make_room(&mut self) -> Option<TableSize> {
        if self.sieve.is_some() { None } else { self.stacks.make_room() }
    }

    /// Refuses a selection that matched nothing.
    pub fn check_selection(&self) -> Result<()> {
        self.selector.check(self.latest)
    }

    /// What could not be named or unwound so far, and why.
    pub fn notes(&self) -> Vec<Note> {
        [self.spaces.symbols.notes(), self.stacks.gaps.notes(self.spaces.symbols.reads_files())].concat()
    }
}
