//! Drops samples before their stacks are looked up, for a consumer that keeps only some.
//!
//! A sample that weighs less than its event's *quantum* passes with a chance of its weight over the quantum, and then
//! weighs one quantum. So every piece of code keeps its expected cost.

use super::{Follower, event_slot};
use crate::buffers::{GOLDEN_RATIO, cache_slot, grown};
use crate::record::EventId;

const PHASES: usize = 4096;
/// A sample always passes if it has more than one part in this many of another event of its group.
const RARE: u64 = 200;

/// What has come of one event, whether it passed or not.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Sieved {
    /// 0 lets all pass.
    pub quantum: u64,
    pub samples: u64,
    pub total: u64,
}

pub(crate) struct Sieve {
    /// By [`event_slot`].
    events: Vec<Sieved>,
    /// Each 64 bytes of code step through a golden sequence of their own. That keeps their share much better than
    /// chance would, and unlike every nth sample it favours none of the CPUs that take turns.
    phases: Vec<u64>,
}

/// Whether an amount is so much of an event that thinning it out would hide where the event occurs.
pub(crate) fn is_rare(amount: u64, total: u64) -> bool {
    amount > total / RARE
}

/// The amount of another event that goes with a sample whose own `weight` has become `quantum`.
pub(crate) fn scaled(amount: u64, weight: u64, quantum: u64) -> u64 {
    (amount as f64 * (quantum as f64 / weight as f64)).round() as u64
}

impl Default for Sieve {
    fn default() -> Self {
        let phases = (0..PHASES as u64).map(|slot| slot.wrapping_mul(slot).wrapping_mul(GOLDEN_RATIO)).collect();
        Sieve { events: Vec::new(), phases }
    }
}

impl Sieve {
    #[inline]
    pub fn event(&mut self, event: EventId) -> &mut Sieved {
        grown(&mut self.events, event_slot(event))
    }

    /// The weight of a sample that passes. Its followers are scaled to match. One without a `place` always passes.
    #[inline]
    pub fn pass(&mut self, event: EventId, amount: u64, followers: &mut [Follower], place: Option<u64>) -> Option<u64> {
        let mut has_rare = false;
        for follower in followers.iter() {
            let total = &mut self.event(follower.event).total;
            *total = total.saturating_add(follower.amount);
            has_rare |= is_rare(follower.amount, *total);
        }
        let sieved = self.event(event);
        sieved.samples += 1;
        sieved.total = sieved.total.saturating_add(amount);
        let (weight, quantum) = (amount.max(1), sieved.quantum);
        let Some(pc) = place.filter(|_| weight < quantum && !has_rare) else { return Some(amount) };
        let phase = &mut self.phases[cache_slot(pc >> 6 ^ u64::from(event.0) << 48, PHASES)];
        *phase = phase.wrapping_add(GOLDEN_RATIO);
        if (u128::from(*phase) * u128::from(quantum)) >> 64 >= u128::from(weight) {
            return None;
        }
        followers.iter_mut().for_each(|follower| follower.amount = scaled(follower.amount, weight, quantum));
        Some(quantum)
    }
}
