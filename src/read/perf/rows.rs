//! Turns a run of perf's samples into a [`Block`], one kind of field at a time.
//!
//! The intake has checked that each sample holds all its fields.

use super::attr::{Attr, HeadLayout, field};
use super::catalog::{Catalog, Declared};
use super::deltas::Deltas;
use super::intake::Entry;
use super::kind;
use super::sample::{self, Needs, Reading, Tail};
use crate::Result;
use crate::order::Batch;
use crate::read::feed::Feed;
use crate::read::fields::{Fields, Order};
use crate::record::{Block, BlockFields, BlockRow, BranchStack, EventId, Record, Sample, Task, Wants};

/// All that is needed to make a row of one attr's sample.
struct Plan {
    head: HeadLayout,
    event: Option<EventId>,
    /// What a sample without a period counts.
    period: u64,
    fields: BlockFields,
    /// Attrs with one number may share a block.
    kind: usize,
    /// Whether each sample is followed by its branches, and so must end its block.
    has_branches: bool,
    counts_nothing: bool,
}

pub struct Rows {
    wants: Wants,
    plans: Vec<Plan>,
    block: Block,
    deltas: Deltas,
    tail: Tail,
}

impl Plan {
    fn new(attr: &Attr, declared: &Declared, wants: Wants) -> Self {
        let [time, task, pc, read] = [field::TIME, field::TID, field::IP, field::READ].map(|bit| attr.has(bit));
        let details = attr.has(field::ADDR) || Needs::of(attr, wants) > Needs::Counts;
        let has_branches = wants.branches && attr.has(field::BRANCH_STACK) && declared.event.is_some();
        let counts_nothing = declared.event.is_none() && !read;
        let traits = [time, task, pc, read, details, has_branches, counts_nothing];
        Plan {
            head: attr.head,
            event: declared.event,
            period: declared.period,
            fields: BlockFields { time, task, pc, read, details },
            kind: traits.into_iter().fold(0, |bits, bit| bits << 1 | usize::from(bit)),
            has_branches,
            counts_nothing,
        }
    }
}

impl Rows {
    pub fn new(wants: Wants) -> Self {
        let (plans, block, deltas, tail) = Default::default();
        Rows { wants, plans, block, deltas, tail }
    }

    /// Sends the sample at position `first` of `batch` and some that follow it, and gives their number.
    pub fn send(
        &mut self,
        order: Order,
        batch: &Batch,
        first: usize,
        catalog: &Catalog,
        feed: &mut Feed<'_>,
    ) -> Result<usize> {
        for (attr, declared) in catalog.attrs.all.iter().zip(&catalog.declared).skip(self.plans.len()) {
            self.plans.push(Plan::new(attr, declared, self.wants));
        }
        let entries = |number: usize| batch.records(first..first + number).map_while(Entry::parse);
        let plan = entries(1).next().and_then(|entry| self.plans.get(entry.attr));
        let Some(plan) = plan.filter(|plan| !plan.counts_nothing) else { return Ok(1) };
        let (entries, block) = (entries(if plan.has_branches { 1 } else { Block::ROWS }), &mut self.block);
        block.clear();
        block.fields = plan.fields;
        // A constant byte order spares a swap of every field.
        match order {
            Order::Little => add_rows::<false>(entries.clone(), &self.plans, plan.kind, &mut block.rows),
            Order::Big => add_rows::<true>(entries.clone(), &self.plans, plan.kind, &mut block.rows),
        }
        let entries = entries.take(block.rows.len());
        match order {
            _ if !plan.fields.read => {}
            Order::Little => add_reads::<false>(entries.clone(), catalog, &mut self.deltas, block),
            Order::Big => add_reads::<true>(entries.clone(), catalog, &mut self.deltas, block),
        }
        for (index, entry) in entries.enumerate().take_while(|_| plan.fields.details) {
            let (attr, row) = (&catalog.attrs.all[entry.attr], block.rows[index]);
            let data_address = entry.body.as_chunks().0.get(attr.head.address).map(|word| order.word(*word));
            let mut sample = Sample { data_address, ..row.sample() };
            let mut fields = after_head(order, attr, &entry);
            if plan.fields.read {
                Reading::parse(attr, &mut fields);
            }
            let branches = self.tail.decode(attr, fields, self.wants, &mut sample);
            block.add_details(&sample);
            if let Some((event, entries)) = plan.event.zip(branches).filter(|_| plan.has_branches) {
                let kind = sample::branch_kind(attr);
                let stack = BranchStack { event, entries, kind, aspace: None, ticks: None };
                feed.send_block(block)?;
                return feed.send(Record::Branches(&plan.fields.of(&row.origin()), &stack)).map(|()| 1);
            }
        }
        feed.send_block(block).map(|()| block.rows.len())
    }
}

#[inline(always)]
fn after_head<'a>(order: Order, attr: &Attr, entry: &Entry<'a>) -> Fields<'a> {
    order.fields(entry.body.get(8 * attr.head.words..).unwrap_or_default())
}

/// Adds a row for each of the leading entries that are samples of this kind of plan.
#[inline(never)]
fn add_rows<'a, const BIG: bool>(
    entries: impl Iterator<Item = Entry<'a>>,
    plans: &[Plan],
    kind: usize,
    rows: &mut Vec<BlockRow>,
) {
    let order = if BIG { Order::Big } else { Order::Little };
    for entry in entries {
        let plan = plans.get(entry.attr).filter(|plan| entry.kind == kind::SAMPLE && plan.kind == kind);
        let Some(&Plan { ref head, event, period, .. }) = plan else { break };
        let words = entry.body.as_chunks().0;
        let word = |at: usize| words.get(at).map(|word| order.word(*word));
        let halves = |at: usize| words.get(at).map_or((u32::MAX, u32::MAX), |word| order.halves(*word));
        let (pid, tid) = halves(head.task);
        rows.push(BlockRow {
            time: word(head.time).unwrap_or(0),
            pc: word(head.pc).unwrap_or(0),
            event,
            amount: word(head.period).unwrap_or(period),
            task: Task { pid: pid as i32, tid: tid as i32 },
            cpu: halves(head.cpu).0,
            mode: sample::mode(entry.misc),
        });
    }
}

#[inline(never)]
fn add_reads<'a, const BIG: bool>(
    entries: impl Iterator<Item = Entry<'a>>,
    catalog: &Catalog,
    deltas: &mut Deltas,
    block: &mut Block,
) {
    let order = if BIG { Order::Big } else { Order::Little };
    for (index, entry) in entries.enumerate() {
        let attr = &catalog.attrs.all[entry.attr];
        block.rows[index].event = None;
        let reading = Reading::parse(attr, &mut after_head(order, attr, &entry)).filter(|reading| reading.members > 0);
        let read = reading.and_then(|reading| deltas.count(reading, (entry.attr, attr), catalog, block, index));
        block.reads.push(read.unwrap_or_default());
    }
}
