//! A small cache that takes one probe.

use super::cache_slot;

/// The latest value for each of `SLOTS` slots. Keys must be fingerprints: wide enough that none repeats by chance.
pub(crate) struct Recent<T, const SLOTS: usize>(Box<[Option<(u64, T)>; SLOTS]>);

impl<T: Copy, const SLOTS: usize> Default for Recent<T, SLOTS> {
    fn default() -> Self {
        Recent(vec![None; SLOTS].try_into().ok().expect("it has that length"))
    }
}

impl<T: Copy, const SLOTS: usize> Recent<T, SLOTS> {
    #[inline]
    pub fn get(&self, key: u64) -> Option<T> {
        self.0[cache_slot(key, SLOTS)].filter(|entry| entry.0 == key).map(|entry| entry.1)
    }

    pub fn insert(&mut self, key: u64, value: T) {
        self.0[cache_slot(key, SLOTS)] = Some((key, value));
    }
}
