//! Remembers what recorded addresses mean, in bounded memory.

use std::hash::Hash;

use rustc_hash::FxHashMap;

/// Just under a size at which the table would double. That is 3 to 7 MB.
const MAX_ENTRIES: usize = 114_000;

/// A map that starts afresh when it is full: short-lived processes bring new addresses without end.
#[derive(Debug)]
pub(crate) struct Cache<K, V>(FxHashMap<K, V>);

impl<K, V> Default for Cache<K, V> {
    fn default() -> Self {
        Cache(FxHashMap::default())
    }
}

impl<K: Hash + Eq, V: Copy> Cache<K, V> {
    #[inline]
    pub(crate) fn get_or(&mut self, key: K, find: impl FnOnce() -> V) -> V {
        match self.0.get(&key) {
            Some(value) => *value,
            None => self.insert(key, find()),
        }
    }

    #[cold]
    fn insert(&mut self, key: K, value: V) -> V {
        if self.0.len() == MAX_ENTRIES {
            self.0.clear();
        }
        self.0.insert(key, value);
        value
    }
}
