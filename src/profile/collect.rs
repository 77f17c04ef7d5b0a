//! Sums each event's counts by the stack at which they were sampled.

use std::cell::OnceCell;

use super::calls::{Call, CallGraph};
use crate::buffers::grown;
use crate::record::{Block, Event, EventId, EventKind, Note, Record, Sink, Wants};
use crate::resolve::{Addresses, Detail, FrameId, Request, Resolved, Resolver, StackId, StackTable};
use crate::select::Selection;
use crate::symbols::SymbolOptions;
use crate::{Error, Result};

/// One event's counts in one piece of code.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Cost {
    /// The sum, in units of 10^-[`Event::decimals`].
    pub total: u64,
    /// The samples behind it.
    pub samples: u64,
}

impl Cost {
    pub fn add(&mut self, other: Cost) {
        self.total = self.total.saturating_add(other.total);
        self.samples += other.samples;
    }
}

/// What each stack of one recording cost.
pub(crate) struct Profile {
    pub table: StackTable,
    /// The selected events that add up, in the recording's order.
    pub events: Vec<Event>,
    /// For each of `events`, by stack id. A list may end early.
    costs: Vec<Vec<Cost>>,
    /// Callgrind's calls. A profile that has them has no callers in its stacks.
    pub(super) calls: Vec<Call>,
    /// The demangled names, first by function and then by frame, for frames that are bare addresses.
    names: Vec<OnceCell<String>>,
    /// What could not be named.
    pub notes: Vec<Note>,
}

impl Profile {
    /// `costs` has a list for each event, by stack id.
    pub fn new(table: StackTable, events: Vec<Event>, costs: Vec<Vec<Cost>>, notes: Vec<Note>) -> Self {
        let names = vec![OnceCell::new(); table.size().functions + table.size().frames];
        Profile { table, events, costs, calls: Vec::new(), names, notes }
    }

    /// The stacks that have a cost in the event at this position of [`Profile::events`].
    pub fn costs(&self, event: usize) -> impl Iterator<Item = (StackId, Cost)> {
        (0..).map(StackId).zip(self.costs[event].iter().copied()).filter(|(_, cost)| *cost != Cost::default())
    }

    /// What a frame is called. Each function is demangled once.
    pub fn name(&self, frame: FrameId) -> &str {
        let function = self.table.frame(frame).function;
        let slot = function.map_or(self.table.size().functions + frame.0 as usize, |function| function.0 as usize);
        self.names[slot].get_or_init(|| self.table.label(frame).into())
    }

    /// The path of a frame's module on the recorded machine.
    pub fn module(&self, frame: FrameId) -> &str {
        &self.table.module(self.table.frame(frame).location.module).path
    }

    /// A frame's source file and line.
    pub fn line(&self, frame: FrameId) -> Option<(&str, u32)> {
        self.table.frame(frame).line.map(|line| (self.table.file(line.file), line.number))
    }

    /// The position of the event with this name.
    pub fn position_of(&self, name: &str) -> Option<usize> {
        self.events.iter().position(|event| event.name == name)
    }
}

/// A sink that makes a [`Profile`].
pub(crate) struct Profiler {
    resolver: Resolver,
    sums: Sums,
    graph: CallGraph,
    wants: Wants,
}

#[derive(Default)]
struct Sums {
    /// By event id and stack id.
    costs: Vec<Vec<Cost>>,
    has_overflowed: bool,
}

impl Sums {
    fn add(&mut self, resolved: &Resolved) {
        for (position, sample) in resolved.samples.iter().enumerate() {
            self.add_count(sample.event, sample.stack, sample.amount, sample.is_sample);
            for other in resolved.followers(position) {
                self.add_count(other.event, sample.stack, other.amount, other.is_sample);
            }
        }
    }

    #[inline(always)]
    fn add_count(&mut self, event: EventId, StackId(stack): StackId, amount: u64, is_sample: bool) {
        let Some(costs) = self.costs.get_mut(event.index()) else { return };
        let cost = grown(costs, stack);
        let (total, has_overflowed) = cost.total.overflowing_add(amount);
        *cost = Cost { total, samples: cost.samples + u64::from(is_sample) };
        self.has_overflowed |= has_overflowed;
    }
}

impl Profiler {
    /// Without `with_callers`, each stack holds only the sampled code.
    pub fn new(selection: Selection, symbols: SymbolOptions, detail: Detail, with_callers: bool) -> Self {
        let request = Request { detail, addresses: Addresses::None, counts_without_samples: true };
        let wants = Wants { stacks: with_callers, code_costs: true, ..Wants::COUNTS };
        let graph = CallGraph::new(detail >= Detail::OwnLines, with_callers);
        Profiler { resolver: Resolver::new(selection, symbols, request), sums: Sums::default(), graph, wants }
    }

    /// The profile. Fails if the recording has no sampled addresses, or if the selection matches nothing.
    pub fn finish(mut self) -> Result<Profile> {
        let is_simulated = !self.graph.is_empty();
        if !(self.resolver.has_addresses || is_simulated) {
            let cause = "it has no sampled addresses, so its counts belong to no code; `perf record` takes samples";
            return Err(Error::Unusable(cause.into()));
        }
        self.resolver.check_selection()?;
        let total = |costs: &Vec<Cost>| costs.iter().try_fold(0u64, |sum, cost| sum.checked_add(cost.total));
        if self.sums.has_overflowed || self.sums.costs.iter().any(|costs| total(costs).is_none()) {
            return Err(Error::Unusable("an event's total does not fit in 64 bits".into()));
        }
        let declared = std::mem::take(&mut self.resolver.events);
        let is_kept = |id: &usize| {
            declared[*id].kind == EventKind::Count && self.resolver.selector.keeps_event(EventId(*id as u32))
        };
        let kept: Vec<usize> = (0..declared.len()).filter(is_kept).collect();
        let events = kept.iter().map(|&id| declared[id].clone()).collect();
        let costs = kept.iter().map(|&id| std::mem::take(&mut self.sums.costs[id])).collect();
        let notes = self.resolver.notes();
        let (table, calls) =
            if is_simulated { self.graph.finish(&kept) } else { (self.resolver.into_table(), Vec::new()) };
        Ok(Profile { calls, ..Profile::new(table, events, costs, notes) })
    }
}

impl Sink for Profiler {
    fn record(&mut self, record: Record<'_>) -> Result<()> {
        match record {
            Record::Cost(cost) => {
                let Some(stack) = self.graph.add(cost) else { return Ok(()) };
                for (event, &amount) in (0..).map(EventId).zip(cost.costs) {
                    self.sums.add_count(event, stack, amount, false);
                }
            }
            // Valgrind's totals repeat the costs of its lines.
            Record::Counts(..) if !self.graph.is_empty() => self.resolver.follow(&record),
            _ => self.sums.add(self.resolver.record(&record)),
        }
        self.sums.costs.resize_with(self.resolver.events.len(), Vec::new);
        Ok(())
    }

    fn block(&mut self, block: &Block) -> Result<()> {
        self.sums.add(self.resolver.block(block));
        Ok(())
    }

    fn wants(&self) -> Wants {
        self.wants
    }
}
