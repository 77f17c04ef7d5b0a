//! Address ranges in which a newer one hides whatever part of older ones it covers.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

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
    pub fn insert(&mut self, range: Range<u64>, value: T) {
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
    pub fn get(&self, address: u64, same: &mut Range<u64>) -> Option<T> {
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

/// A [`RangeMap`] whose copies share what they had in common, so that a fork costs little however much is mapped.
#[derive(Debug)]
pub(crate) struct SharedRanges<T> {
    /// Newer layers hide older ones. All but the newest are under half the size of the one before, so they are few.
    layers: Vec<Arc<RangeMap<T>>>,
}

impl<T> Default for SharedRanges<T> {
    fn default() -> Self {
        SharedRanges { layers: Vec::new() }
    }
}

impl<T: Copy> SharedRanges<T> {
    pub fn insert(&mut self, range: Range<u64>, value: T) {
        if self.layers.last_mut().and_then(Arc::get_mut).is_none() {
            self.layers.push(Arc::default());
        }
        let newest = self.layers.len() - 1;
        Arc::make_mut(&mut self.layers[newest]).insert(range, value);
    }

    /// As [`RangeMap::get`].
    pub fn get(&self, address: u64, same: &mut Range<u64>) -> Option<T> {
        self.layers.iter().rev().find_map(|layer| layer.get(address, same))
    }

    /// A copy. Later changes to either leave the other alone.
    pub fn fork(&mut self) -> Self {
        while let [.., older, newer] = &mut self.layers[..]
            && newer.pieces.len() * 2 >= older.pieces.len()
        {
            let older = Arc::make_mut(older);
            newer.pieces.iter().for_each(|(&start, &(end, value))| older.insert(start..end, value));
            self.layers.pop();
        }
        SharedRanges { layers: self.layers.clone() }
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

    #[test]
    fn copies_change_apart() {
        let mut random = StdRng::seed_from_u64(2);
        let mut family = vec![(SharedRanges::default(), [None; 200])];
        for value in 0..1000 {
            let chosen = random.random_range(0..family.len());
            let (map, painted) = &mut family[chosen];
            let start = random.random_range(0..190);
            let end = start + random.random_range(0..10);
            map.insert(start as u64..end as u64, value);
            painted[start..end].fill(Some(value));
            if value % 20 == 0 {
                let child = (map.fork(), *painted);
                family.push(child);
            }
        }
        for ((map, painted), address) in family.iter().flat_map(|one| (0..200).map(move |address| (one, address))) {
            let mut same = 0..200;
            let found = map.get(address, &mut same);
            assert!(same.contains(&address) && same.all(|other| painted[other as usize] == found));
        }
    }

    #[test]
    fn a_child_that_maps_a_page_does_not_copy_its_parents_ranges() {
        let mut parent = SharedRanges::default();
        (0..1000).for_each(|page| parent.insert(page..page + 1, page));
        for page in 1000..2000 {
            let mut child = parent.fork();
            child.insert(5000..5001, 0);
            let own = child.layers.iter().filter(|layer| Arc::strong_count(layer) == 1);
            assert_eq!(own.map(|layer| layer.pieces.len()).sum::<usize>(), 1);
            assert!(child.layers.len() <= 12);
            parent.insert(page..page + 1, page);
        }
    }
}
