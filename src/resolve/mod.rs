//! Says which thread and which code each sample belongs to.
//!
//! This is the only place that knows threads, processes and address spaces over time. A [`Resolver`] takes a
//! recording's records, selects the samples that the user asked for, and gives each an id in one [`StackTable`].

mod describe;
mod frames;
mod gaps;
mod named;
mod recent;
mod resolved;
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
pub(crate) use resolved::{Follower, Resolved, ResolvedSample, event_slot};
pub(crate) use schedule::{Activity, Running, Scheduler, Wait, WaitEnd, WaitState};
pub(crate) use sieve::{Sieve, is_rare, scaled};
pub(crate) use spaces::{AddressSpaces, Layout, View};
pub(crate) use table::{FrameId, StackId, StackTable, TableSize};

pub(crate) use crate::symbols::{Binary, Detail, Location, ModuleId, file_name, outline, short_names};

use stacks::Stacks;

use crate::Result;
use crate::buffers::{drop_elsewhere, grown};
use crate::record::{Block, Count, Event, Nanos, Note, Origin, Record, Sample, Severity, Task};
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
    /// All of them, since none is named until [`Resolver::name`] asks. For a consumer that shows few of its stacks.
    UntilNamed,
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
    resolved: Resolved,
    /// Room for the followers of one sample, and for the [`Stacks::hash_of`] of each row of a block.
    followers: Vec<Follower>,
    hashes: Vec<u64>,
    stacks: Stacks,
    /// Counts from 1, and goes up with each record that may change a thread or an address space.
    version: u64,
    recent: Vec<RecentThread>,
    /// The made-up threads of the samples that name none: that of no CPU, and then one for each.
    cpu_threads: Vec<Option<ThreadId>>,
    latest: Option<Nanos>,
}

impl Resolver {
    pub fn new(selection: Selection, options: SymbolOptions, request: Request) -> Self {
        let unused = RecentThread { task: Task::NONE, version: 0, thread: None, view: View::default() };
        Resolver {
            selector: Selector::new(selection),
            spaces: AddressSpaces::new(Symbols::new(
                options,
                request.detail,
                request.addresses != Addresses::UntilNamed,
            )),
            events: Vec::new(),
            complete: true,
            has_addresses: false,
            counts_without_samples: request.counts_without_samples,
            sieve: None,
            resolved: Resolved::default(),
            followers: Vec::new(),
            hashes: Vec::new(),
            stacks: Stacks::new(request),
            version: 1,
            recent: vec![unused; RECENT_THREADS],
            cpu_threads: Vec::new(),
            latest: None,
        }
    }

    pub fn table(&self) -> &StackTable {
        self.stacks.table()
    }

    pub fn into_table(self) -> StackTable {
        drop_elsewhere(self.spaces);
        self.stacks.into_table()
    }

    /// Takes a record, and gives it back resolved if it is a selected sample.
    #[inline]
    pub fn record(&mut self, record: &Record<'_>) -> &mut Resolved {
        self.follow(record);
        self.resolved.clear();
        if let Record::Counts(origin, counts, sample) = *record {
            let sample = sample.map(|sample| (sample, Stacks::hash_of(sample)));
            self.resolve::<true>(0, origin, counts.iter().copied(), sample);
        }
        &mut self.resolved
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
    pub fn block(&mut self, block: &Block) -> &mut Resolved {
        self.follow_block(block);
        self.resolved.clear();
        let keeps_all = self.selector.keeps_all() && self.sieve.is_none();
        match (block.fields.read || block.fields.details || block.fields.aspace || !block.fields.pc, keeps_all) {
            (false, true) => self.rows::<true, false>(block),
            (false, false) => self.rows::<true, true>(block),
            (true, true) => self.rows::<false, false>(block),
            (true, false) => self.rows::<false, true>(block),
        }
        &mut self.resolved
    }

    /// The compiler drops most of the work where it sees that the rows are only an address and a count, or that all are kept.
    #[inline(never)]
    fn rows<const ARE_BARE: bool, const SELECTS: bool>(&mut self, block: &Block) {
        let mut hashes = std::mem::take(&mut self.hashes);
        hashes.clear();
        if block.fields.details {
            hashes.extend((0..block.rows.len()).map(|index| Stacks::hash_of(&block.sample(index))));
        } else {
            hashes.extend(block.rows.iter().map(|row| Stacks::hash_of(&row.sample())));
        }
        if !SELECTS {
            for (row, &hash) in block.rows.iter().zip(&hashes) {
                self.stacks.warm(&self.recent[row.task.tid as usize % RECENT_THREADS].view, hash);
            }
        }
        for (index, (row, &hash)) in block.rows.iter().zip(&hashes).enumerate() {
            let origin = block.fields.of(&row.origin());
            if ARE_BARE {
                let count = row.event.map(|event| Count::sample(event, row.amount));
                self.resolve::<SELECTS>(index, &origin, count.into_iter(), Some((&row.sample(), hash)));
            } else {
                let sample = block.sample(index);
                self.resolve::<SELECTS>(
                    index,
                    &origin,
                    block.counts(index),
                    block.fields.pc.then_some((&sample, hash)),
                );
            }
        }
        self.hashes = hashes;
    }

    /// Adds a sample to `resolved`, unless the selection or the sieve drops it. The sample comes with its hash.
    #[inline(always)]
    fn resolve<const SELECTS: bool>(
        &mut self,
        row: usize,
        origin: &Origin,
        mut counts: impl ExactSizeIterator<Item = Count>,
        sample: Option<(&Sample<'_>, u64)>,
    ) {
        if SELECTS && !(self.selector.keeps_time(origin.time) && self.selector.keeps_place(origin)) {
            return;
        }
        let is_kept = |count: &Count| !SELECTS || self.selector.keeps_event(count.event);
        let first = match counts.len() {
            0 => Some(Count::sample(ResolvedSample::NO_EVENT, 0)),
            _ => counts.find(is_kept),
        };
        let Some(first) = first.filter(|_| sample.is_some() || self.counts_without_samples) else { return };
        let (Count { event, mut amount, is_sample, .. }, mut followers) = (first, 0);
        if counts.len() > 0 {
            self.followers.clear();
            for Count { event, amount, is_sample, .. } in counts.filter(is_kept) {
                self.followers.push(Follower { event, amount, is_sample });
            }
            followers = self.followers.len();
        }
        // A tracepoint's fields are needed whether or not its sample is kept.
        let has_payload = sample.is_some_and(|(sample, _)| !sample.payload.is_empty());
        if let (true, Some(sieve), Some((sample, _))) = (SELECTS, &mut self.sieve, sample) {
            let place = (!has_payload).then_some(sample.pc);
            let Some(weight) = sieve.pass(event, amount, &mut self.followers[..followers], place) else { return };
            amount = weight;
        }
        let slot = self.slot_of(origin);
        let RecentThread { thread, ref view, .. } = self.recent[slot];
        let stack = match sample {
            Some((sample, hash)) => self.stacks.of_sample(&mut self.spaces, view, sample, hash),
            None => self.stacks.of_no_address(&self.spaces),
        };
        let cpu = origin.cpu.and_then(|cpu| cpu.try_into().ok());
        let thread = thread.unwrap_or_else(|| self.thread_standing_for(cpu));
        let (time, cpu) = (origin.time.unwrap_or(0), cpu.unwrap_or(ResolvedSample::NO_CPU));
        let (mode, aspace) = sample.map_or(Default::default(), |(sample, _)| (sample.mode, sample.aspace));
        if has_payload {
            self.resolved.with_payloads.push((self.resolved.samples.len(), row));
        }
        let resolved = ResolvedSample { time, amount, stack, thread, event, cpu, mode, is_sample };
        self.resolved.push(resolved, &self.followers[..followers], aspace);
    }

    #[inline]
    fn thread_standing_for(&mut self, cpu: Option<u16>) -> ThreadId {
        let known = grown(&mut self.cpu_threads, cpu.map_or(0, |cpu| u32::from(cpu) + 1));
        *known.get_or_insert_with(|| self.selector.tasks.activate(Task::standing_for(cpu)))
    }

    /// The stack of a sample, whether it is selected or not.
    pub fn resolve_stack(&mut self, origin: &Origin, sample: &Sample<'_>) -> StackId {
        let slot = self.slot_of(origin);
        self.stacks.of_sample(&mut self.spaces, &self.recent[slot].view, sample, Stacks::hash_of(sample))
    }

    /// The stack that one of [`Addresses::UntilNamed`] becomes with names. One that has names stays as it is.
    pub fn name(&mut self, stack: StackId) -> StackId {
        self.stacks.name(&mut self.spaces, stack)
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
