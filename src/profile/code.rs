//! A profile's costs by function, module, line or call path, and the callers and callees of a function.

use std::borrow::Cow;

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashSet};

use super::paths::folded_name;
use super::{Cost, FunctionPattern, Profile};
use crate::resolve::{Detail, FrameId, file_name};

/// The kinds of code that counts can be split among.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum CodeSplit {
    /// By function. Inlined code counts for the function that holds it.
    Function,
    /// By program, library or kernel module.
    Module,
    /// By source line. Inlined code counts for its own line.
    Line,
    /// By call path.
    Path,
}

/// Which table to make of a profile.
#[derive(Debug, Clone)]
pub(crate) enum View {
    /// What each piece of code cost by itself.
    Own(CodeSplit),
    /// What each function cost with all that it called.
    Inclusive,
    /// What a function cost with all that it called, for each of its callers.
    Callers(FunctionPattern),
    /// What a function's calls cost, for each function that it called.
    Callees(FunctionPattern),
    /// What each line of a function cost, with or without the calls that the line made.
    Source { function: FunctionPattern, inclusive: bool },
}

impl View {
    pub fn detail(&self) -> Detail {
        match self {
            View::Own(CodeSplit::Module) => Detail::Modules,
            View::Own(CodeSplit::Function) => Detail::Functions,
            View::Own(CodeSplit::Line) | View::Source { .. } => Detail::Lines,
            _ => Detail::Inlined,
        }
    }

    pub fn needs_callers(&self) -> bool {
        match self {
            View::Own(split) => *split == CodeSplit::Path,
            View::Source { inclusive, .. } => *inclusive,
            _ => true,
        }
    }

    /// The function that it is about.
    pub fn function(&self) -> Option<&FunctionPattern> {
        match self {
            View::Callers(function) | View::Callees(function) | View::Source { function, .. } => Some(function),
            _ => None,
        }
    }
}

/// One piece of code's part of each event.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct CodeRow<'a> {
    /// A function, a module's file name, `file:line`, or functions joined by `;`.
    /// A module's code without a name is `[module]`, and code without a line goes by its function.
    pub name: Cow<'a, str>,
    /// The module's path on the recorded machine.
    pub path: &'a str,
    /// The function that a line is in.
    pub function: Option<&'a str>,
    /// One for each of [`Profile::events`].
    pub costs: Vec<Cost>,
}

/// The rows of a view, while they are summed.
struct Rows<'a> {
    profile: &'a Profile,
    view: &'a View,
    rows: IndexMap<(Cow<'a, str>, &'a str), CodeRow<'a>, FxBuildHasher>,
    /// By frame: its row, once that is known.
    row_of: Vec<Option<usize>>,
    /// By frame: whether it is in the view's function.
    is_wanted: Vec<bool>,
    /// The rows that the cost at hand counts for. Recursion must not make it count twice.
    counted: Vec<usize>,
}

impl Profile {
    /// The rows, by falling cost in the first event, then in the next, then by name.
    ///
    /// Symbols of one module that read the same share a row, as a C++ constructor's two forms do.
    pub fn by_code<'a>(&'a self, view: &'a View) -> Vec<CodeRow<'a>> {
        let frames = self.table.size().frames;
        let is_wanted = |frame| view.function().is_some_and(|function| function.matches(self.name(FrameId(frame))));
        let is_wanted = (0..frames as u32).map(is_wanted).collect();
        let row_of = vec![None; frames];
        let mut rows = Rows { profile: self, view, rows: IndexMap::default(), row_of, is_wanted, counted: Vec::new() };
        for event in 0..self.events.len() {
            match view {
                View::Own(CodeSplit::Path) => {
                    self.for_each_path(event, |frames, cost| rows.add_path(frames, event, cost))
                }
                _ if self.calls.is_empty() => rows.add_stacks(event),
                _ => rows.add_calls(event),
            }
        }
        let mut rows: Vec<_> = rows.rows.into_values().collect();
        rows.sort_unstable_by(|a, b| (&b.costs, &a.name, a.path).cmp(&(&a.costs, &b.name, b.path)));
        rows
    }
}

impl<'a> Rows<'a> {
    fn add_stacks(&mut self, event: usize) {
        let (table, mut frames) = (&self.profile.table, Vec::new());
        for (stack, cost) in self.profile.costs(event) {
            let Some(&sampled) = table.stack(stack).last() else { continue };
            frames.clear();
            match self.view.needs_callers() {
                true => frames.extend(table.calls(stack)),
                false => frames.extend(table.with_inliners(sampled)),
            }
            for (depth, &frame) in frames.iter().enumerate() {
                let is_wanted = |depth: usize| frames.get(depth).is_some_and(|frame| self.is_wanted[frame.0 as usize]);
                let is_outermost = depth + 1 == frames.len();
                let counts = match self.view {
                    View::Own(CodeSplit::Line) => depth == 0,
                    View::Own(_) => is_outermost,
                    View::Inclusive => true,
                    View::Callers(_) if is_wanted(depth) => is_outermost,
                    View::Callers(_) => is_wanted(depth.wrapping_sub(1)),
                    View::Callees(_) if is_wanted(depth) => depth == 0,
                    View::Callees(_) => is_wanted(depth + 1),
                    View::Source { .. } => is_wanted(depth),
                };
                if counts {
                    self.count(frame);
                }
            }
            self.add(event, cost);
        }
    }

    /// Does for Callgrind's calls what [`Rows::add_stacks`] does for whole stacks.
    fn add_calls(&mut self, event: usize) {
        let profile = self.profile;
        let function = |frame: FrameId| profile.table.frame(frame).function;
        let called: FxHashSet<_> = profile.calls.iter().map(|call| function(call.callee)).collect();
        let is_root = |frame: FrameId| !called.contains(&function(frame));
        let own = profile.costs(event).map(|(stack, cost)| (profile.table.stack(stack)[0], None, cost));
        let calls = profile.calls.iter().filter(|call| call.costs[event] > 0);
        let calls = calls.map(|call| (call.caller, Some(call.callee), Cost { total: call.costs[event], samples: 0 }));
        for (frame, callee, cost) in own.chain(calls) {
            let is_wanted = self.is_wanted[frame.0 as usize];
            let calls_wanted = callee.is_some_and(|callee| self.is_wanted[callee.0 as usize]);
            let (counts_frame, counts_callee) = match self.view {
                View::Own(_) => (callee.is_none(), false),
                View::Inclusive => (is_root(frame), true),
                View::Callers(_) => (if is_wanted { is_root(frame) } else { calls_wanted }, false),
                View::Callees(_) => (is_wanted && callee.is_none(), is_wanted && !calls_wanted),
                View::Source { .. } => (is_wanted, false),
            };
            let counted = [counts_frame.then_some(frame), callee.filter(|_| counts_callee)];
            counted.into_iter().flatten().for_each(|frame| self.count(frame));
            self.add(event, cost);
        }
    }

    fn add_path(&mut self, frames: &[FrameId], event: usize, cost: Cost) {
        let names: Vec<_> = frames.iter().rev().map(|&frame| folded_name(self.profile.name(frame))).collect();
        let row = self.row(names.join(";").into(), self.profile.module(frames[0]), None);
        self.rows[row].costs[event].add(cost);
    }

    fn count(&mut self, frame: FrameId) {
        let row = self.row_of[frame.0 as usize].unwrap_or_else(|| {
            let (function, path) = (self.profile.name(frame), self.profile.module(frame));
            match (self.view, self.profile.line(frame)) {
                (View::Own(CodeSplit::Module), _) => self.row(file_name(path).into(), path, None),
                (View::Own(CodeSplit::Line) | View::Source { .. }, Some((file, number))) => {
                    self.row(format!("{file}:{number}").into(), path, Some(function))
                }
                (View::Callers(_), _) if self.is_wanted[frame.0 as usize] => {
                    self.row("[no caller recorded]".into(), path, None)
                }
                (View::Callees(_), _) if self.is_wanted[frame.0 as usize] => self.row("[self]".into(), path, None),
                _ => self.row(function.into(), path, None),
            }
        });
        self.row_of[frame.0 as usize] = Some(row);
        self.counted.push(row);
    }

    fn add(&mut self, event: usize, cost: Cost) {
        self.counted.sort_unstable();
        self.counted.dedup();
        self.counted.drain(..).for_each(|row| self.rows[row].costs[event].add(cost));
    }

    fn row(&mut self, name: Cow<'a, str>, path: &'a str, function: Option<&'a str>) -> usize {
        let entry = self.rows.entry((name.clone(), path));
        let row = entry.index();
        entry.or_insert_with(|| CodeRow {
            name,
            path,
            function,
            costs: vec![Cost::default(); self.profile.events.len()],
        });
        row
    }
}
