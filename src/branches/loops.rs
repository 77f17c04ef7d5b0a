//! Times loops: an iteration lasts from one taking of a backward branch to the next in the same stack.
//!
//! A loop that is left by a `break` looks like a loop that makes a call. We know that it has ended only when it is entered again.

use rustc_hash::FxHashMap;

use super::cycles::Timings;
use super::profile::Trace;
use crate::resolve::Location;

/// Real stacks have at most 64 entries. The bound keeps a longer, damaged stack from taking quadratic time.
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

    /// Notes that a branch was taken.
    pub(super) fn branch(&mut self, trace: &Trace) {
        let Trace { from, to, in_focus, in_one_function, .. } = *trace;
        if from.module != to.module || in_one_function == Some(false) {
            return;
        }
        if to <= from {
            if in_focus.from && in_focus.to {
                self.repeat(to, from);
            }
        } else {
            // Only the symbols tell a jump into the middle of a loop from a return into it.
            let enters = |start, end| {
                from < start && (to == start || in_one_function == Some(true) && (start..=end).contains(&to))
            };
            self.open.retain(|((start, end), _)| !enters(*start, *end));
        }
    }

    /// Notes that the branch at `end` was taken back to `start`.
    fn repeat(&mut self, start: Location, end: Location) {
        if let Some((_, began)) = self.open.iter_mut().find(|(open, _)| *open == (start, end)) {
            *self.loops.entry((start, end)).or_default().entry(self.clock - *began).or_default() += 1;
            *began = self.clock;
        } else if self.open.len() < MAX_OPEN {
            self.open.push(((start, end), self.clock));
        }
    }

    /// Notes that a block ran. A loop has ended if the block ran past its backward branch, or into its start.
    pub(super) fn run(&mut self, start: Location, end: Location, cycles: u16) {
        self.clock += u64::from(cycles);
        self.open.retain(|&((head, branch), _)| !((start..end).contains(&branch) || start < head && head <= end));
    }
}
