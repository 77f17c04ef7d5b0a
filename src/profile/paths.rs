//! Whole call paths of one event, gathered by name from any number of profiles.

use std::borrow::Cow;

use indexmap::{IndexMap, IndexSet};
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::{Cost, Profile};
use crate::record::{Note, NoteKind};
use crate::report::printable;
use crate::resolve::FrameId;

/// Callgrind's costs are not shared out in pieces smaller than the total divided by this.
const MOST_PIECES: u64 = 100_000;
/// Its paths end at this many callers.
const MAX_DEPTH: usize = 200;

/// One step of a path.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct Step {
    pub function: String,
    pub module: String,
    pub line: Option<(String, u32)>,
    pub is_inlined: bool,
}

/// The cost of each call path.
#[derive(Default)]
pub(crate) struct Paths {
    pub(super) steps: IndexSet<Step, FxBuildHasher>,
    /// Each path lists positions in `steps`, innermost first.
    pub(super) costs: IndexMap<Box<[u32]>, Cost, FxBuildHasher>,
}

impl Paths {
    /// Adds the event at this position of the profile's events.
    pub fn add(&mut self, profile: &Profile, event: usize) {
        let mut step_of = vec![None; profile.table.size().frames];
        profile.for_each_path(event, |frames, cost| {
            let step = |&frame: &FrameId| {
                *step_of[frame.0 as usize].get_or_insert_with(|| {
                    let step = Step {
                        function: profile.name(frame).into(),
                        module: profile.module(frame).into(),
                        line: profile.line(frame).map(|(file, number)| (file.into(), number)),
                        is_inlined: profile.table.frame(frame).inlined_into.is_some(),
                    };
                    self.steps.insert_full(step).0 as u32
                })
            };
            self.costs.entry(frames.iter().map(step).collect()).or_default().add(cost);
        });
    }

    pub fn total(&self) -> Cost {
        let mut total = Cost::default();
        self.costs.values().for_each(|cost| total.add(*cost));
        total
    }
}

impl Profile {
    /// What the user should know of this profile's call paths.
    pub fn path_note(&self) -> Option<Note> {
        let text = "Callgrind keeps only each function's direct callers, so longer call paths are estimates";
        (!self.calls.is_empty()).then(|| NoteKind::Estimated.info(text))
    }

    /// Passes each path's frames, innermost first, and its cost. The costs add up to the event's total.
    pub(super) fn for_each_path(&self, event: usize, mut take: impl FnMut(&[FrameId], Cost)) {
        let mut callers: FxHashMap<_, Vec<(FrameId, u64)>> = FxHashMap::default();
        for call in self.calls.iter().filter(|call| call.costs[event] > 0) {
            callers.entry(self.function_number(call.callee)).or_default().push((call.caller, call.costs[event]));
        }
        callers.values_mut().for_each(|callers| callers.sort_by_key(|&(_, cost)| std::cmp::Reverse(cost)));
        let least = (self.costs(event).map(|(_, cost)| cost.total).sum::<u64>() / MOST_PIECES).max(1);
        let (climber, mut frames) = (Climber { profile: self, callers, least }, Vec::new());
        for (stack, cost) in self.costs(event) {
            frames.clear();
            frames.extend(self.table.calls(stack));
            if !self.calls.is_empty() {
                climber.climb(&mut frames, cost.total, &mut take);
            } else if !frames.is_empty() {
                take(&frames, cost);
            }
        }
    }

    fn function_number(&self, frame: FrameId) -> Option<u32> {
        self.table.frame(frame).function.map(|function| function.0)
    }
}

/// Estimates paths from Callgrind's calls, by sharing a function's cost among its callers as its calls' costs are.
struct Climber<'a> {
    profile: &'a Profile,
    /// For each function, its callers with the cost of their calls, the highest first.
    callers: FxHashMap<Option<u32>, Vec<(FrameId, u64)>>,
    least: u64,
}

impl Climber<'_> {
    fn climb(&self, frames: &mut Vec<FrameId>, total: u64, take: &mut impl FnMut(&[FrameId], Cost)) {
        let function = |frame: FrameId| self.profile.function_number(frame);
        let is_new = |&&(caller, _): &&(FrameId, u64)| frames.iter().all(|&frame| function(frame) != function(caller));
        let all = self.callers.get(&function(frames[frames.len() - 1])).filter(|_| frames.len() < MAX_DEPTH);
        let wanted = if total < 2 * self.least { 1 } else { usize::MAX };
        let callers: Vec<(FrameId, u64)> = all.into_iter().flatten().filter(is_new).take(wanted).copied().collect();
        let sum: u128 = callers.iter().map(|&(_, cost)| u128::from(cost)).sum();
        let mut left = total;
        // The costliest caller comes last, and takes what is left.
        for (rank, &(caller, cost)) in callers.iter().enumerate().rev() {
            let share = if rank == 0 { left } else { (u128::from(total) * u128::from(cost) / sum) as u64 };
            if rank == 0 || share >= self.least {
                left -= share;
                frames.push(caller);
                self.climb(frames, share, take);
                frames.pop();
            }
        }
        if callers.is_empty() {
            take(frames, Cost { total, samples: 0 });
        }
    }
}

/// A name that cannot be taken for a folded stack's separators or for a line's end.
pub(super) fn folded_name(name: &str) -> Cow<'_, str> {
    match printable(name) {
        name if name.contains(';') => name.replace(';', ":").into(),
        name => name,
    }
}
