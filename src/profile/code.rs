//! A profile's costs by the function or module that was sampled.

use std::borrow::Cow;

use rustc_hash::FxHashMap;

use super::{Cost, Profile};
use crate::resolve::Detail;

/// The kinds of code that counts can be split among.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum CodeSplit {
    /// By function. Inlined code counts for the function that holds it.
    Function,
    /// By program, library or kernel module.
    Module,
}

impl CodeSplit {
    pub(crate) fn detail(self) -> Detail {
        match self {
            CodeSplit::Function => Detail::Functions,
            CodeSplit::Module => Detail::Modules,
        }
    }
}

/// One function's or module's part of each event.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct CodeRow<'a> {
    /// The function's name, or `None` when split by module. A module's code without a name is `[module]`.
    pub function: Option<Cow<'a, str>>,
    /// The module's path on the recorded machine.
    pub path: &'a str,
    /// One for each of [`Profile::events`].
    pub costs: Vec<Cost>,
}

impl Profile {
    /// The rows, by falling cost in the first event, then in the next, then by name.
    ///
    /// Symbols of one module that read the same share a row, as a C++ constructor's two forms do.
    pub fn by_code(&self, split: CodeSplit) -> Vec<CodeRow<'_>> {
        let mut rows: FxHashMap<_, Vec<Cost>> = FxHashMap::default();
        for event in 0..self.events.len() {
            for (stack, cost) in self.costs(event) {
                let Some(&sampled) = self.table.stack(stack).last() else { continue };
                let frame = self.table.with_inliners(sampled).last().unwrap_or(sampled);
                let function = (split == CodeSplit::Function).then(|| self.table.label(frame));
                let path = self.table.module(self.table.frame(frame).location.module).path.as_str();
                rows.entry((function, path)).or_insert_with(|| vec![Cost::default(); self.events.len()])[event]
                    .add(cost);
            }
        }
        let mut rows: Vec<_> =
            rows.into_iter().map(|((function, path), costs)| CodeRow { function, path, costs }).collect();
        rows.sort_unstable_by(|a, b| (&b.costs, &a.function, a.path).cmp(&(&a.costs, &b.function, b.path)));
        rows
    }
}
