//! A cache from the fingerprints of recent samples to their stacks.

use super::gaps::Chain;
use super::table::StackId;
use crate::buffers::cache_slot;

/// The cache grows between these numbers of sets, since a small one stays in the CPU's own cache. The largest takes 4 MB.
const FEWEST_SETS: usize = 1 << 10;
const MOST_SETS: usize = 1 << 16;
const WAYS: usize = 4;

/// One line of the CPU's cache, with the latest entry first. No fingerprint is 0.
#[derive(Clone, Copy)]
#[repr(align(64))]
struct Set {
    fingerprints: [u64; WAYS],
    stacks: [(StackId, Chain); WAYS],
}

const EMPTY: Set = Set { fingerprints: [0; WAYS], stacks: [(StackId(0), Chain::Absent); WAYS] };

pub(super) struct RecentStacks {
    sets: Vec<Set>,
    inserted: usize,
}

impl Default for RecentStacks {
    fn default() -> Self {
        RecentStacks { sets: vec![EMPTY; FEWEST_SETS], inserted: 0 }
    }
}

impl RecentStacks {
    #[inline(always)]
    pub fn get(&self, fingerprint: u64) -> Option<(StackId, Chain)> {
        let set = &self.sets[cache_slot(fingerprint, self.sets.len())];
        // Which way holds an entry cannot be predicted, so it is found without a branch.
        let way = (1..WAYS).fold(0, |found, way| found | (usize::from(set.fingerprints[way] == fingerprint) * way));
        (set.fingerprints[way] == fingerprint && fingerprint != 0).then_some(set.stacks[way])
    }

    #[inline(always)]
    pub fn warm(&self, fingerprint: u64) {
        std::hint::black_box(self.sets[cache_slot(fingerprint, self.sets.len())].fingerprints[0]);
    }

    #[inline(never)]
    pub fn insert(&mut self, fingerprint: u64, stack: (StackId, Chain)) {
        self.inserted += 1;
        if self.inserted > 2 * self.sets.len() && self.sets.len() < MOST_SETS {
            let larger = vec![EMPTY; 2 * self.sets.len()];
            for set in std::mem::replace(&mut self.sets, larger) {
                let entries = set.fingerprints.into_iter().zip(set.stacks).rev();
                entries.filter(|entry| entry.0 != 0).for_each(|(fingerprint, stack)| self.put(fingerprint, stack));
            }
        }
        self.put(fingerprint, stack);
    }

    fn put(&mut self, fingerprint: u64, stack: (StackId, Chain)) {
        let slot = cache_slot(fingerprint, self.sets.len());
        let Set { fingerprints: [a, b, c, _], stacks: [d, e, f, _] } = self.sets[slot];
        self.sets[slot] = Set { fingerprints: [fingerprint, a, b, c], stacks: [stack, d, e, f] };
    }

    pub fn clear(&mut self) {
        self.sets.fill(EMPTY);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_gives_only_what_was_put_in_and_keeps_most_of_that_as_it_grows() {
        let (mut recent, mut random) = (RecentStacks::default(), fastrand::Rng::with_seed(1));
        let entries = Vec::from_iter((0..20_000).map(|stack| (random.u64(..), (StackId(stack), Chain::Broken))));
        entries.iter().for_each(|&(fingerprint, stack)| recent.insert(fingerprint, stack));
        assert!(entries.iter().all(|(fingerprint, stack)| recent.get(*fingerprint).is_none_or(|got| got == *stack)));
        assert!(entries.iter().filter(|(fingerprint, _)| recent.get(*fingerprint).is_some()).count() > 17_000);
        assert!(entries.iter().all(|(fingerprint, _)| recent.get(!fingerprint).is_none()) && recent.get(0).is_none());
    }
}
