//! Splits each function's own cost by line and by caller, which shows where a change in that cost comes from.

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

use super::Profile;
use crate::resolve::FrameId;
use crate::symbols::ModuleKind;

/// Inlined code from these folders is the language's, so a change in it is put down to the line that uses it.
const LIBRARY_FOLDERS: [&str; 5] = ["/usr/include/", "/usr/lib/", "/rustc/", "/rustlib/", "/include/c++/"];

/// A part of one function's own cost.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Part<'a> {
    pub function: &'a str,
    /// The module's path on the recorded machine.
    pub module: &'a str,
    /// The inlined function that it was spent in, or the caller that it was spent for.
    pub other: Option<&'a str>,
    pub line: Option<(&'a str, u32)>,
    pub total: u64,
}

impl Profile {
    /// The cost of each line. [`Part::other`] is the inlined function that the line belongs to.
    pub fn parts_by_line(&self, event: usize) -> Vec<Part<'_>> {
        let is_library =
            |frame| self.line(frame).is_some_and(|(file, _)| LIBRARY_FOLDERS.iter().any(|own| file.contains(own)));
        let sampled =
            self.costs(event).filter_map(|(stack, cost)| Some((*self.table.stack(stack).last()?, cost.total)));
        let part = |(sampled, total): (FrameId, u64)| {
            let holder = self.holder(sampled);
            let own = self.table.with_inliners(sampled).find(|&frame| !is_library(frame)).unwrap_or(holder);
            let other = (own != holder).then(|| self.name(own));
            Part { function: self.name(holder), module: self.module(holder), other, line: self.line(own), total }
        };
        summed(sampled).map(part).collect()
    }

    /// The cost for each caller, which is [`Part::other`]. Callgrind's costs include those of the function's own calls.
    /// The kernel's code is put down to the user code that it worked for.
    pub fn parts_by_caller(&self, event: usize) -> Vec<Part<'_>> {
        let sampled = self.costs(event).filter_map(|(stack, cost)| match self.table.stack(stack) {
            [callers @ .., sampled] => {
                let (holder, name) = (self.holder(*sampled), |frame| self.name(self.holder(frame)));
                let caller = match self.is_kernel(holder) {
                    true => callers.iter().rev().find(|&&caller| !self.is_kernel(caller))?,
                    false => callers.iter().rev().find(|&&caller| name(caller) != name(holder))?,
                };
                Some(((holder, *caller), cost.total))
            }
            [] => None,
        });
        let calls = self.calls.iter().map(|call| ((call.callee, call.caller), call.costs[event]));
        let part = |((callee, caller), total): ((FrameId, FrameId), u64)| {
            let (function, module) = (self.name(callee), self.module(callee));
            Part { function, module, other: Some(self.name(caller)), line: self.line(caller), total }
        };
        summed(sampled.chain(calls)).map(part).collect()
    }

    fn is_kernel(&self, frame: FrameId) -> bool {
        matches!(self.table.module(self.table.frame(frame).location.module).kind, ModuleKind::Kernel { .. })
    }

    /// The function that a frame is part of, after all inlining.
    fn holder(&self, frame: FrameId) -> FrameId {
        self.table.with_inliners(frame).last().unwrap_or(frame)
    }
}

fn summed<K: std::hash::Hash + Eq>(costs: impl Iterator<Item = (K, u64)>) -> impl Iterator<Item = (K, u64)> {
    let mut sums: IndexMap<K, u64, FxBuildHasher> = IndexMap::default();
    for (key, cost) in costs {
        let sum = sums.entry(key).or_default();
        *sum = sum.saturating_add(cost);
    }
    sums.into_iter()
}
