//! A recording's samples, held until it ends. Frequent events are thinned.

use std::cmp::Reverse;

use super::pool::Pool;
use crate::buffers::grown;
use crate::record::EventId;
use crate::report::{counted, grouped};
use crate::resolve::{Follower, Resolved, ResolvedSample, Resolver, StackTable, event_slot};

/// Perfetto loads so many samples with their stacks in about a tenth of a second.
const TARGET: usize = 25_000;
/// However many events there are, each keeps enough samples for shares within half a point.
const LEAST_OF_EVENT: usize = 2000;
/// The resolver's sieve leaves shares to chance, and the pools do not. So the pools take in several times the target.
const MOST_HELD: usize = 150_000;
/// JSON spells each sample's stack out, and should take no more than this for them.
const JSON_BYTES: usize = 30_000_000;

#[derive(Default)]
pub(in crate::convert) struct HeldSamples {
    /// By [`event_slot`], with the other events of its group.
    pools: Vec<(Pool, Vec<EventId>)>,
    held: usize,
}

impl HeldSamples {
    /// Holds samples that have passed the resolver's sieve.
    pub fn add(&mut self, resolved: &Resolved) {
        for (position, sample) in resolved.samples.iter().enumerate() {
            let (pool, followers) = grown(&mut self.pools, event_slot(sample.event));
            if pool.samples.is_empty() {
                *followers = resolved.followers(position).iter().map(|follower| follower.event).collect();
            }
            pool.follower_amounts.extend(resolved.amounts_of(position, followers));
            pool.samples.push((*sample, resolved.aspaces.get(position).copied().flatten()));
        }
        self.held += resolved.samples.len();
    }

    #[inline]
    pub fn make_room(&mut self, resolver: &mut Resolver) {
        if self.held > MOST_HELD.max(4 * LEAST_OF_EVENT * self.pools.len()) {
            self.thin(MOST_HELD / 3, resolver);
        }
    }

    /// Each event gets an equal part of `target`, and what a rare one does not need goes to the others.
    #[cold]
    fn thin(&mut self, mut target: usize, resolver: &mut Resolver) {
        let mut pools: Vec<&mut Pool> = self.pools.iter_mut().map(|(pool, _)| pool).collect();
        pools.sort_by_key(|pool| Reverse(pool.samples.len()));
        let least = LEAST_OF_EVENT.min(target);
        self.held = 0;
        while let Some(pool) = pools.pop() {
            let part = (target / (pools.len() + 1)).max(least);
            if let Some(&(ResolvedSample { event, .. }, _)) = pool.samples.get(part) {
                let quantum = pool.thin(part, resolver.table());
                resolver.sieve.get_or_insert_default().event(event).quantum = quantum;
            }
            target = target.saturating_sub(pool.samples.len());
            self.held += pool.samples.len();
        }
    }

    pub fn samples(&self) -> impl Iterator<Item = &ResolvedSample> {
        self.pools.iter().flat_map(|(pool, _)| &pool.samples).map(|(sample, _)| sample)
    }

    fn mean_stack_text(&self, table: &StackTable) -> usize {
        let some: Vec<_> = self.samples().step_by(self.held / 100 + 1).collect();
        let frames = some.iter().flat_map(|sample| table.calls(sample.stack));
        frames.map(|frame| table.label(frame).len()).sum::<usize>() / some.len().max(1)
    }

    /// Thins the samples for the last time, and says how many stay, unless all do.
    pub fn settle(&mut self, is_json: bool, resolver: &mut Resolver) -> Option<String> {
        let affordable = || JSON_BYTES / self.mean_stack_text(resolver.table()).max(1);
        self.thin(if is_json { TARGET.min(affordable()).max(100) } else { TARGET }, resolver);
        let (sieve, mut seen) = (resolver.sieve.get_or_insert_default(), 0);
        for (pool, events) in &mut self.pools {
            let Some(&(ResolvedSample { event, .. }, _)) = pool.samples.first() else { continue };
            seen += sieve.event(event).samples;
            if sieve.event(event).quantum > 0 {
                pool.match_totals(&Vec::from_iter([event].iter().chain(&*events).map(|&id| sieve.event(id).total)));
            }
        }
        ((self.held as u64) < seen)
            .then(|| format!("kept {} of {}", grouped(self.held as u64), counted(seen, "sample")))
    }

    pub fn into_resolved(self) -> Resolved {
        let mut resolved = Resolved::default();
        for (pool, events) in self.pools {
            let (mut amounts, mut followers) = (pool.follower_amounts.into_iter(), Vec::new());
            for (sample, aspace) in pool.samples {
                followers.clear();
                followers.extend(events.iter().zip(&mut amounts).map(|(&event, amount)| Follower {
                    event,
                    amount,
                    is_sample: true,
                }));
                resolved.push(sample, &followers, aspace);
            }
        }
        resolved
    }
}
