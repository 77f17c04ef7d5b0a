//! Sums each event's counts by the stack at which they were sampled.

use crate::record::{Block, Event, EventId, EventKind, Note, Record, Sink, Wants};
use crate::resolve::{Addresses, Detail, Recorded, Request, ResolvedSample, Resolver, StackId, StackTable};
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
    /// No sum of one profile's costs can overflow, because [`Profiler::finish`] has checked each event's total.
    pub fn add(&mut self, other: Cost) {
        self.total += other.total;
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
    /// What could not be named.
    pub notes: Vec<Note>,
}

impl Profile {
    /// The stacks that have a cost in the event at this position of [`Profile::events`].
    pub fn costs(&self, event: usize) -> impl Iterator<Item = (StackId, Cost)> {
        (0..).map(StackId).zip(self.costs[event].iter().copied()).filter(|(_, cost)| *cost != Cost::default())
    }
}

/// A sink that makes a [`Profile`].
pub(crate) struct Profiler {
    resolver: Resolver,
    sums: Sums,
    wants: Wants,
}

#[derive(Default)]
struct Sums {
    /// By event id and stack id.
    costs: Vec<Vec<Cost>>,
    has_overflowed: bool,
}

impl Sums {
    #[inline(always)]
    fn add(&mut self, sample: ResolvedSample, recorded: Recorded<'_>) {
        self.add_count(sample.event, sample.stack, sample.amount, sample.is_sample);
        for other in recorded.followers {
            self.add_count(other.event, sample.stack, other.amount, other.is_sample);
        }
    }

    #[inline(always)]
    fn add_count(&mut self, event: EventId, StackId(stack): StackId, amount: u64, is_sample: bool) {
        let Some(costs) = self.costs.get_mut(event.index()) else { return };
        if costs.len() <= stack as usize {
            costs.resize(stack as usize + 1, Cost::default());
        }
        let cost = &mut costs[stack as usize];
        let (total, has_overflowed) = cost.total.overflowing_add(amount);
        *cost = Cost { total, samples: cost.samples + u64::from(is_sample) };
        self.has_overflowed |= has_overflowed;
    }
}

impl Profiler {
    /// Without `with_callers`, each stack holds only the sampled code.
    pub fn new(selection: Selection, symbols: SymbolOptions, detail: Detail, with_callers: bool) -> Self {
        let request = Request { detail, addresses: Addresses::None, counts_without_samples: true };
        let wants = Wants { stacks: with_callers, ..Wants::COUNTS };
        Profiler { resolver: Resolver::new(selection, symbols, request), sums: Sums::default(), wants }
    }

    /// The profile. Fails if the recording has no sampled addresses, or if the selection matches nothing.
    pub fn finish(mut self) -> Result<Profile> {
        if !self.resolver.has_addresses {
            let cause = "it has no sampled addresses, so its counts belong to no code; `perf record` takes samples";
            return Err(Error::Unusable(cause.into()));
        }
        self.resolver.check_selection()?;
        let total = |costs: &Vec<Cost>| costs.iter().try_fold(0u64, |sum, cost| sum.checked_add(cost.total));
        if self.sums.has_overflowed || self.sums.costs.iter().any(|costs| total(costs).is_none()) {
            return Err(Error::Unusable("an event's total does not fit in 64 bits".into()));
        }
        let declared = std::mem::take(&mut self.resolver.events).into_iter().zip(self.sums.costs).zip(0..);
        let (events, costs) = declared
            .filter(|((event, _), id)| {
                event.kind == EventKind::Count && self.resolver.selector.keeps_event(EventId(*id))
            })
            .map(|(event_and_costs, _)| event_and_costs)
            .unzip();
        Ok(Profile { notes: self.resolver.notes(), table: self.resolver.into_table(), events, costs })
    }
}

impl Sink for Profiler {
    fn record(&mut self, record: Record<'_>) -> Result<()> {
        self.resolver.record(&record, |sample, recorded| self.sums.add(sample, recorded));
        self.sums.costs.resize_with(self.resolver.events.len(), Vec::new);
        Ok(())
    }

    fn block(&mut self, block: &Block) -> Result<()> {
        self.resolver.block(block, |sample, recorded| self.sums.add(sample, recorded));
        Ok(())
    }

    fn wants(&self) -> Wants {
        self.wants
    }
}
