//! Times loops: an iteration lasts from one taking of a backward branch to the next in the same stack.

use rustc_hash::FxHashMap;

use super::cycles::Timings;
use crate::symbols::Location;

/// Real stacks have at most 64 entries. The bound keeps a long made-up one from taking quadratic time.
const MAX_OPEN: usize = 64;

#[derive(Debug, Default)]
pub(super) struct LoopTimer {
    /// Each loop's iterations, by its start and its backward branch.
    pub(super) loops: FxHashMap<(Location, Location), Timings>,
    /// The loops that are running, and the clock when their iteration began.
    open: Vec<((Location, Location), u64)>,
    clock: u64,
}

impl LoopTimer {
    /// Notes that an unknown time has passed.
    pub(super) fn interrupt(&mut self) {
        self.open.clear();
    }

    /// Notes that the branch at `end` was taken back to `start`.
    pub(super) fn repeat(&mut self, start: Location, end: Location) {
        if let Some((_, began)) = self.open.iter_mut().find(|(open, _)| *open == (start, end)) {
            *self.loops.entry((start, end)).or_default().entry(self.clock - *began).or_default() += 1;
            *began = self.clock;
        } else if self.open.len() < MAX_OPEN {
            self.open.push(((start, end), self.clock));
        }
    }

    /// Notes that a block ran. If it ran past a loop's backward branch, that loop has ended.
    pub(super) fn run(&mut self, start: Location, end: Location, cycles: u16) {
        self.clock += u64::from(cycles);
        self.open.retain(|((_, branch), _)| !(start..end).contains(branch));
    }
}
