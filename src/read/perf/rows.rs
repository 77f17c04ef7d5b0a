//! Turns a run of perf's samples into a [`Block`], one kind of field at a time.
//!
//! The intake has checked that each sample holds all its fields.

use super::attr::{Attr, HeadLayout, field};
use super::catalog::{Catalog, Declared};
use super::deltas::{Deltas, Taken};
use super::intake::Entry;
use super::kind;
use super::sample::{self, Needs, Tails, UserFields};
use crate::Result;
use crate::order::Batch;
use crate::read::feed::Feed;
use crate::read::fields::Order;
use crate::record::{
    Block, BlockDetails, BlockFields, BlockRead, BlockRow, Branch, BranchStack, EventId, Record, Sample, Task, Wants,
};

/// All that is needed to make a row of one attr's sample.
struct Plan {
    head: HeadLayout,
    event: Option<EventId>,
    /// What a sample without a period counts.
    period: u64,
    fields: BlockFields,
    /// A set of bits that is equal for two attrs if their samples can share a block.
    layout: usize,
    /// Whether each sample is followed by its branches, and so must end its block.
    has_branches: bool,
    /// Whether its samples may have user registers. One that does is sent alone, which spares its stack dump a copy.
    has_user_state: bool,
    counts_nothing: bool,
}

pub struct Rows {
    wants: Wants,
    plans: Vec<Plan>,
    block: Block,
    deltas: Deltas,
    /// The branch entries of the latest sample.
    branches: Vec<Branch>,
}

impl Plan {
    fn new(attr: &Attr, declared: &Declared, wants: Wants) -> Self {
        let [time, task, pc, read] = [field::TIME, field::TID, field::IP, field::READ].map(|bit| attr.has(bit));
        // Samples with empty details can share a block with their neighbours.
        let details = attr.has(field::ADDR) || Needs::of_any_event(attr, wants) > Needs::Counts;
        let has_branches = wants.branches && attr.has(field::BRANCH_STACK) && declared.event.is_some();
        let counts_nothing = declared.event.is_none() && !read || declared.is_off_cpu;
        let has_user_state = wants.stacks && attr.has(field::REGS_USER);
        let traits = [time, task, pc, read, details, has_branches, has_user_state, counts_nothing];
        Plan {
            head: attr.head,
            event: declared.event,
            period: declared.period,
            fields: BlockFields { time, task, pc, read, details, aspace: false },
            layout: traits.into_iter().fold(0, |bits, bit| bits << 1 | usize::from(bit)),
            has_branches,
            has_user_state,
            counts_nothing,
        }
    }
}

impl Rows {
    pub fn new(wants: Wants) -> Self {
        let (plans, block, deltas, branches) = Default::default();
        Rows { wants, plans, block, deltas, branches }
    }

    /// Sends the sample at position `first` of `batch` and the following samples that fit its block. Returns how many were sent.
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
        let can_join = |entry: &Entry<'_>| {
            entry.is_bare_sample() && self.plans.get(entry.attr).is_some_and(|own| own.layout == plan.layout)
        };
        let length = match plan {
            Plan { has_branches: true, .. } => 1,
            Plan { has_user_state: true, .. } => entries(Block::ROWS).take_while(can_join).count().max(1),
            _ => Block::ROWS,
        };
        let (entries, block) = (entries(length), &mut self.block);
        block.clear();
        block.fields = plan.fields;
        // A constant byte order spares a swap of every field.
        match order {
            Order::Little => add_rows::<false>(entries.clone(), &self.plans, plan.layout, &mut block.rows),
            Order::Big => add_rows::<true>(entries.clone(), &self.plans, plan.layout, &mut block.rows),
        }
        let entries = entries.take(block.rows.len());
        match order {
            _ if !plan.fields.read => {}
            Order::Little => add_reads::<false>(entries.clone(), catalog, &mut self.deltas, block),
            Order::Big => add_reads::<true>(entries.clone(), catalog, &mut self.deltas, block),
        }
        let has_details = plan.fields.details;
        let details = || add_details(order, entries.clone(), catalog, self.wants, block, &mut self.branches);
        match has_details.then(details).flatten() {
            Some((attr, user)) => {
                let (counts, mut registers) = (Vec::from_iter(block.counts(0)), Vec::new());
                let sample = Sample { user: Some(&user.state(attr, order, &mut registers)), ..block.sample(0) };
                feed.send(Record::Counts(&block.origin(0), &counts, plan.fields.pc.then_some(&sample)))?;
            }
            None => feed.send_block(block)?,
        }
        if let Some((event, entry)) = plan.event.zip(entries.take(plan.has_branches.into()).next()) {
            let kind = sample::branch_kind(&catalog.attrs.all[entry.attr]);
            let stack = BranchStack { event, entries: &self.branches, kind, aspace: None, ticks: None };
            feed.send(Record::Branches(&block.origin(0), &stack))?;
        }
        Ok(block.rows.len())
    }
}

/// Adds a row for each of the leading entries that are samples with this [`Plan::layout`].
#[inline(never)]
fn add_rows<'a, const BIG: bool>(
    entries: impl Iterator<Item = Entry<'a>>,
    plans: &[Plan],
    layout: usize,
    rows: &mut Vec<BlockRow>,
) {
    let order = if BIG { Order::Big } else { Order::Little };
    for entry in entries {
        let plan = plans.get(entry.attr).filter(|plan| entry.kind == kind::SAMPLE && plan.layout == layout);
        let Some(&Plan { ref head, event, period, .. }) = plan else { break };
        let words = order.words(entry.body);
        let (pid, tid) = words.halves(head.task).unwrap_or_default();
        rows.push(BlockRow {
            time: words.get(head.time).unwrap_or(0),
            pc: words.get(head.pc).unwrap_or(0),
            aspace: 0,
            event,
            amount: words.get(head.period).unwrap_or(period),
            task: Task { pid: pid as i32, tid: tid as i32 },
            cpu: words.halves(head.cpu).map_or(u32::MAX, |(cpu, _)| cpu),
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
    let Block { fields, rows, reads, amounts, groups, .. } = block;
    reads.resize(rows.len(), BlockRead::default());
    for ((row, read), entry) in rows.iter_mut().zip(reads).zip(entries) {
        let first = amounts.len();
        let taken = deltas.count(order.words(entry.body), entry.attr, catalog, row, amounts, groups);
        row.event = None;
        if let Some(Taken { event, group, since, timing }) = taken {
            (row.event, row.amount) = (Some(event), amounts[first]);
            *read = BlockRead { group, first: first as u32, since: since.filter(|_| fields.time), timing };
        }
    }
}

#[inline(never)]
/// Also gives the user fields of the last sample, if it has any that are wanted.
fn add_details<'a>(
    order: Order,
    entries: impl Iterator<Item = Entry<'a>>,
    catalog: &'a Catalog,
    wants: Wants,
    block: &mut Block,
    branches: &mut Vec<Branch>,
) -> Option<(&'a Attr, UserFields<'a>)> {
    let Block { rows, details, frames, payloads, .. } = block;
    details.resize(rows.len(), BlockDetails::default());
    let (mut tails, mut latest_attr) = (Tails { wants, frames, payloads, branches, user: None }, None);
    for ((row, details), entry) in rows.iter().zip(details).zip(entries) {
        let attr = &catalog.attrs.all[entry.attr];
        details.data_address = order.words(entry.body).get(attr.head.address);
        let fields = attr.read.rest(order.fields(entry.body));
        fields.and_then(|fields| tails.decode(attr, fields, row, details));
        latest_attr = Some(attr);
    }
    latest_attr.zip(tails.user)
}
