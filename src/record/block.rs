//! Many samples at once, which is how a source with millions of them reaches its sink.
//!
//! A block means exactly what a [`Record::Counts`] for each of its rows would mean. It saves a dynamic call per sample,
//! and lets a sink run each of its stages as one tight loop.

use std::ops::Range;

use indexmap::IndexSet;

use super::Result;
use super::{Count, EventId, Mode, Nanos, Origin, Record, Sample, Sink, Task, Timing};

/// Samples that all have the same fields. It is `pub` only because [`Sink::block`] names it.
#[derive(Debug, Default)]
pub struct Block {
    pub(crate) fields: BlockFields,
    pub(crate) rows: Vec<BlockRow>,
    /// One for each row, or none.
    pub(crate) reads: Vec<BlockRead>,
    /// The amounts of all `reads`.
    pub(crate) amounts: Vec<u64>,
    /// The groups are kept across [`Block::clear`].
    pub(crate) groups: Groups,
    /// One for each row, or none. Their stacks are in `frames`.
    pub(crate) details: Vec<BlockDetails>,
    pub(crate) frames: Vec<u64>,
    pub(crate) payloads: Vec<u8>,
}

/// The lists of events that are read together.
pub(crate) type Groups = IndexSet<Vec<EventId>>;

/// Which fields a block's samples have. A row's other fields are to be ignored.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct BlockFields {
    pub time: bool,
    pub task: bool,
    pub pc: bool,
    pub aspace: bool,
    /// Counters that were read.
    pub read: bool,
    /// [`BlockDetails`].
    pub details: bool,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct BlockRow {
    pub time: Nanos,
    pub pc: u64,
    pub aspace: u64,
    /// The event that `amount` counts. For a group read it is the group's first event, or `None` if the read has no counts.
    pub event: Option<EventId>,
    pub amount: u64,
    pub task: Task,
    /// `u32::MAX` if unknown.
    pub cpu: u32,
    pub mode: Mode,
}

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct BlockRead {
    /// Its positions in [`Block::groups`] and [`Block::amounts`].
    pub group: u32,
    pub first: u32,
    pub since: Option<Nanos>,
    pub timing: Option<Timing>,
}

/// The rest of a [`Sample`].
#[derive(Debug, Clone, Default)]
pub(crate) struct BlockDetails {
    /// Its positions in [`Block::frames`].
    pub stack: Range<usize>,
    pub kernel_frames: usize,
    /// Its positions in [`Block::payloads`].
    pub payload: Range<usize>,
    pub data_address: Option<u64>,
    pub weight: Option<u64>,
}

impl Block {
    /// This many rows fit in a core's own cache.
    pub(crate) const ROWS: usize = 1024;

    /// A row's counts.
    #[inline(always)]
    pub(crate) fn counts(&self, index: usize) -> impl ExactSizeIterator<Item = Count> + Clone {
        let (row, read) = (&self.rows[index], self.reads.get(index).copied());
        let (events, amounts) = match read.filter(|_| row.event.is_some()) {
            Some(read) => (&self.groups[read.group as usize][..], &self.amounts[read.first as usize..]),
            None => (row.event.as_slice(), std::slice::from_ref(&row.amount)),
        };
        events.iter().zip(amounts).map(move |(&event, &amount)| match read {
            Some(BlockRead { since, timing, .. }) => Count { event, amount, is_sample: amount > 0, since, timing },
            None => Count::sample(event, amount),
        })
    }

    /// Whether a row is a sample of the idle task.
    #[inline]
    pub(crate) fn is_idle(&self, index: usize) -> bool {
        self.rows[index].task.is_idle(self.rows[index].mode) && self.fields.task && self.fields.pc
    }

    pub(crate) fn clear(&mut self) {
        self.rows.clear();
        self.reads.clear();
        self.amounts.clear();
        self.details.clear();
        self.frames.clear();
        self.payloads.clear();
    }

    #[inline(always)]
    pub(crate) fn origin(&self, index: usize) -> Origin {
        self.fields.of(&self.rows[index].origin())
    }

    /// A row's sample. It is valid only if the block has addresses.
    #[inline(always)]
    pub(crate) fn sample(&self, index: usize) -> Sample<'_> {
        let row = &self.rows[index];
        match self.details.get(index) {
            Some(&BlockDetails { ref stack, ref payload, kernel_frames, data_address, weight }) => {
                let (stack, payload) = (&self.frames[stack.clone()], &self.payloads[payload.clone()]);
                Sample { stack, payload, kernel_frames, data_address, weight, ..row.sample() }
            }
            None => Sample { aspace: self.fields.aspace.then_some(row.aspace), ..row.sample() },
        }
    }

    /// Gives `sink` its samples one by one.
    pub(crate) fn unroll(&self, sink: &mut (impl Sink + ?Sized)) -> Result<()> {
        let mut list = Vec::new();
        (0..self.rows.len()).try_for_each(|index| {
            list.clear();
            list.extend(self.counts(index));
            sink.record(Record::Counts(&self.origin(index), &list, self.fields.pc.then_some(&self.sample(index))))
        })
    }
}

impl BlockFields {
    /// A row's origin, without the fields that the block lacks.
    #[inline(always)]
    pub fn of(self, origin: &Origin) -> Origin {
        Origin { time: origin.time.filter(|_| self.time), task: origin.task.filter(|_| self.task), ..*origin }
    }
}

impl BlockRow {
    #[inline(always)]
    pub fn sample(&self) -> Sample<'static> {
        Sample { pc: self.pc, mode: self.mode, ..Sample::default() }
    }

    #[inline(always)]
    pub fn origin(&self) -> Origin {
        let cpu = (self.cpu != u32::MAX).then_some(self.cpu);
        Origin { time: Some(self.time), cpu, task: Some(self.task), group: None }
    }
}
