//! Finds the frequent values of a stream in bounded memory, by the method of Misra and Gries.
//!
//! A value that finds the table full is dropped, and takes one occurrence of
//! every kept value with it. Such a round cancels N + 1 different occurrences,
//! so there are at most 1/(N + 1) as many rounds as occurrences, and a value
//! that is more frequent than that survives, in whatever order they arrive.

use std::num::NonZeroUsize;

use rustc_hash::FxHashMap;

/// A value occurred at least `count` times, and at most `count + error` times.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Estimate {
    /// Its occurrences since it last entered the table.
    pub(super) count: u64,
    /// The rounds before it entered. Each of them may have cancelled one of its occurrences.
    pub(super) error: u64,
}

#[derive(Debug, Default)]
pub(super) struct Frequent {
    kept: FxHashMap<u64, Estimate>,
    rounds: u64,
    occurrences: u64,
}

impl Frequent {
    #[inline]
    pub(super) fn add(&mut self, value: u64, capacity: NonZeroUsize) {
        self.occurrences += 1;
        if let Some(estimate) = self.kept.get_mut(&value) {
            estimate.count += 1;
        } else if self.kept.len() < capacity.get() {
            self.kept.insert(value, Estimate { count: 1, error: self.rounds });
        } else {
            self.rounds += 1;
            self.kept.retain(|_, estimate| estimate.count + estimate.error > self.rounds);
        }
    }

    pub(super) fn occurrences(&self) -> u64 {
        self.occurrences
    }

    /// No value that is missing from the table occurred more often than this.
    pub(super) fn missing_at_most(&self) -> u64 {
        self.rounds
    }

    /// The kept values, by falling count, then by value.
    pub(super) fn ranked(&self) -> Vec<(u64, Estimate)> {
        let mut kept: Vec<_> = self.kept.iter().map(|(value, estimate)| (*value, *estimate)).collect();
        kept.sort_unstable_by_key(|(value, estimate)| (std::cmp::Reverse(estimate.count), *value));
        kept
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    /// Checks every promise against a full count, and returns the table.
    fn checked(stream: &[u64], capacity: usize) -> BTreeMap<u64, Estimate> {
        let (mut table, mut truth) = (Frequent::default(), BTreeMap::<u64, u64>::new());
        for &value in stream {
            table.add(value, capacity.try_into().unwrap());
            *truth.entry(value).or_default() += 1;
        }
        let kept: BTreeMap<_, _> = table.ranked().into_iter().collect();
        assert!(kept.len() <= capacity);
        assert!(table.missing_at_most() as usize * (capacity + 1) <= stream.len());
        for (value, &count) in &truth {
            match kept.get(value) {
                Some(estimate) if truth.len() <= capacity => assert_eq!(*estimate, Estimate { count, error: 0 }),
                Some(estimate) => {
                    assert!((estimate.count..=estimate.count + estimate.error).contains(&count));
                    assert!(estimate.error <= table.missing_at_most());
                }
                None => {
                    assert!(truth.len() > capacity && count <= table.missing_at_most());
                    assert!(count as usize * capacity <= stream.len(), "a frequent value was lost");
                }
            }
        }
        kept
    }

    #[test]
    fn it_is_exact_within_its_bound_and_keeps_frequent_values_beyond_it() {
        let mut random = StdRng::seed_from_u64(6);
        for _ in 0..500 {
            let (capacity, distinct) = (random.random_range(1..20), random.random_range(1..60));
            let skewed = |random: &mut StdRng| {
                let highest = random.random_range(0..distinct);
                random.random_range(0..=highest)
            };
            let stream: Vec<u64> = (0..random.random_range(0..600)).map(|_| skewed(&mut random)).collect();
            checked(&stream, capacity);
        }
    }

    #[test]
    fn interleaved_hot_values_outlast_a_cold_warm_up() {
        let mut random = StdRng::seed_from_u64(7);
        for _ in 0..100 {
            let (capacity, hot) = (random.random_range(16..32u64), random.random_range(2..6));
            // The warm-up fills every slot with a count that no newcomer can match at once.
            let mut stream: Vec<u64> = (0..capacity * 20).map(|turn| 100 + turn % capacity).collect();
            for turn in 0..300 {
                stream.extend(0..hot);
                stream.extend((0..random.random_range(0..4)).map(|cold| 1000 + turn * 4 + cold));
            }
            let kept = checked(&stream, capacity as usize);
            assert!((0..hot).all(|value| kept.contains_key(&value)));
        }
    }
}
