//! A value for each of the lanes that have one.

use crate::track::LaneId;

/// Most events occur in few of a recording's threads, so the other lanes cost only four bytes each.
#[derive(Debug)]
pub(super) struct ByLane<T> {
    /// Each lane's position in `values`, or `u32::MAX`.
    positions: Vec<u32>,
    /// In the order that they were added.
    pub values: Vec<T>,
}

impl<T> Default for ByLane<T> {
    fn default() -> Self {
        ByLane { positions: Vec::new(), values: Vec::new() }
    }
}

impl<T> ByLane<T> {
    #[inline]
    pub fn get_or_insert_with(&mut self, lane: LaneId, new: impl FnOnce() -> T) -> &mut T {
        let position = match self.positions.get(lane.index()) {
            Some(&position) if position != u32::MAX => position as usize,
            _ => self.insert(lane, new),
        };
        &mut self.values[position]
    }

    #[cold]
    fn insert(&mut self, lane: LaneId, new: impl FnOnce() -> T) -> usize {
        self.positions.resize(self.positions.len().max(lane.index() + 1), u32::MAX);
        self.positions[lane.index()] = self.values.len() as u32;
        self.values.push(new());
        self.values.len() - 1
    }
}
