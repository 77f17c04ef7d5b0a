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

    /// The value at an address. Narrows `same` to the addresses around it that have that value, or none, too.
    pub(super) fn get(&self, address: u64, same: &mut Range<u64>) -> Option<T> {
        let (start, end, value) = match self.pieces.range(..=address).next_back() {
            Some((&start, &(end, value))) if address < end => (start, end, Some(value)),
            before => {
                let after = self.pieces.range(address..).next();
                (before.map_or(0, |(_, &(end, _))| end), after.map_or(u64::MAX, |(&start, _)| start), None)
            }
        };
        *same = same.start.max(start)..same.end.min(end);
        value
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
            for address in 0..200 {
                let mut same = 0..200;
                let found = map.get(address, &mut same);
                assert!(same.contains(&address) && same.all(|other| painted[other as usize] == found));
            }
        }
    }
}
