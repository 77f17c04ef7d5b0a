//! Address ranges in which a newer one hides whatever part of older ones it covers.

use std::collections::BTreeMap;
use std::ops::Range;

#[derive(Debug, Clone)]
pub(super) struct RangeMap<T> {
    /// Each piece's end and value, by its start. Pieces never overlap.
    pieces: BTreeMap<u64, (u64, T)>,
}

impl<T> Default for RangeMap<T> {
    fn default() -> Self {
        RangeMap { pieces: BTreeMap::new() }
    }
}

impl<T: Copy> RangeMap<T> {
    pub(super) fn insert(&mut self, range: Range<u64>, value: T) {
        if range.is_empty() {
            return;
        }
        while let Some((&start, &(end, old))) = self.pieces.range(..range.end).next_back()
            && end > range.start
        {
            if end > range.end {
                self.pieces.insert(range.end, (end, old));
            }
            if start < range.start {
                self.pieces.insert(start, (range.start, old));
            } else {
                self.pieces.remove(&start);
            }
        }
        self.pieces.insert(range.start, (range.end, value));
    }

    pub(super) fn get(&self, address: u64) -> Option<T> {
        self.pieces.range(..=address).next_back().filter(|(_, (end, _))| address < *end).map(|(_, (_, value))| *value)
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    #[test]
    fn the_newest_range_over_an_address_wins() {
        let mut random = StdRng::seed_from_u64(1);
        let (mut map, mut painted) = (RangeMap::default(), [None; 200]);
        for value in 0..300 {
            let start = random.random_range(0..170);
            let end = start + random.random_range(0..30);
            map.insert(start as u64..end as u64, value);
            painted[start..end].fill(Some(value));
            assert_eq!((0..200).map(|address| map.get(address)).collect::<Vec<_>>(), painted);
        }
    }
}
