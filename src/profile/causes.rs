//! Splits each function's own cost by line and by caller, which shows where a change in that cost comes from.
//!
//! A change in the kernel or in a system library is nearly always caused by the program that uses it. So such
//! code is put down to the program's own function and line.

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashSet};

use super::Profile;
use crate::resolve::FrameId;
use crate::symbols::ModuleKind;

/// The source of a language's standard library lies in one of these folders.
const SYSTEM_SOURCES: [&str; 5] = ["/usr/include/", "/usr/lib/", "/rustc/", "/rustlib/", "/include/c++/"];

/// A part of one function's own cost.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Part<'a> {
    pub function: &'a str,
    /// The module's path on the recorded machine.
    pub module: &'a str,
    /// Whether the function is the kernel's or a system library's.
    pub is_system: bool,
    /// The inlined function that it was spent in, or the caller that it was spent for.
    pub other: Option<&'a str>,
    pub line: Option<(&'a str, u32)>,
    pub total: u64,
}

/// Which of a profile's frames are the program's own.
struct OwnCode {
    /// By frame: whether its line is.
    lines: Vec<bool>,
    /// By frame: whether any line of its function is. Valgrind gives a function the lines that were inlined into it.
    functions: Vec<bool>,
}

impl Profile {
    /// The cost of each line of the program's own. [`Part::other`] is the inlined function that the line belongs to.
    pub fn parts_by_line(&self, event: usize) -> Vec<Part<'_>> {
        let own = self.own_code();
        let mut sums = Sums::default();
        for (stack, cost) in self.costs(event) {
            let Some(&sampled) = self.table.stack(stack).last() else { continue };
            let frame = self.table.with_inliners(sampled).find(|frame| own.lines[frame.0 as usize]);
            sums.add(self.holder(sampled), frame, cost.total);
        }
        let part = |((holder, frame), total): ((FrameId, Option<FrameId>), u64)| Part {
            other: frame.filter(|&frame| frame != holder).map(|frame| self.name(frame)),
            line: frame.and_then(|frame| self.line(frame)),
            ..self.part(holder, total, &own)
        };
        sums.0.into_iter().map(part).collect()
    }

    /// The cost for each caller, which is [`Part::other`].
    pub fn parts_by_caller(&self, event: usize) -> Vec<Part<'_>> {
        let own = self.own_code();
        let is_own = |frame: &FrameId| own.functions[frame.0 as usize];
        let mut sums = Sums::default();
        self.for_each_path(event, |frames, cost| {
            let holder = self.holder(frames[0]);
            let outside = frames.iter().copied().skip_while(|&frame| frame != holder);
            let mut callers = outside.filter(|&frame| self.name(self.holder(frame)) != self.name(holder));
            let caller = if is_own(&holder) { callers.next() } else { callers.find(is_own) };
            if caller.is_some() {
                sums.add(holder, caller, cost.total);
            }
        });
        let part = |((holder, caller), total): ((FrameId, Option<FrameId>), u64)| Part {
            other: caller.map(|caller| self.name(caller)),
            ..self.part(holder, total, &own)
        };
        sums.0.into_iter().map(part).collect()
    }

    fn part(&self, holder: FrameId, total: u64, own: &OwnCode) -> Part<'_> {
        let is_system = !own.functions[holder.0 as usize];
        Part { function: self.name(holder), module: self.module(holder), is_system, other: None, line: None, total }
    }

    fn own_code(&self) -> OwnCode {
        let frames = || (0..self.table.size().frames as u32).map(FrameId);
        let is_own = |frame: FrameId| {
            let module = self.table.module(self.table.frame(frame).location.module);
            !(matches!(module.kind, ModuleKind::Kernel { .. })
                || module.is_system_library()
                || module.path.starts_with('[')
                || self.line(frame).is_some_and(|(file, _)| SYSTEM_SOURCES.iter().any(|folder| file.contains(folder))))
        };
        let lines: Vec<bool> = frames().map(is_own).collect();
        let function = |frame: FrameId| self.table.frame(frame).function;
        // A function is judged by its lines, where it has any.
        let with_lines = |wanted: bool| -> FxHashSet<_> {
            frames()
                .filter(|&frame| self.line(frame).is_some() && lines[frame.0 as usize] == wanted)
                .map(function)
                .collect()
        };
        let (with_own, with_system) = (with_lines(true), with_lines(false));
        let is_own_function = |frame: FrameId| {
            with_own.contains(&function(frame)) || lines[frame.0 as usize] && !with_system.contains(&function(frame))
        };
        OwnCode { functions: frames().map(is_own_function).collect(), lines }
    }

    /// The function that a frame is part of, after all inlining.
    fn holder(&self, frame: FrameId) -> FrameId {
        self.table.with_inliners(frame).last().unwrap_or(frame)
    }
}

/// Costs by a function's frame and one other frame.
#[derive(Default)]
struct Sums(IndexMap<(FrameId, Option<FrameId>), u64, FxBuildHasher>);

impl Sums {
    fn add(&mut self, holder: FrameId, other: Option<FrameId>, cost: u64) {
        let sum = self.0.entry((holder, other)).or_default();
        *sum = sum.saturating_add(cost);
    }
}
