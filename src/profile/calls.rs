//! The exact costs of Cachegrind and Callgrind, which know lines and calls but no whole stacks.

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

use crate::record::CodeCost;
use crate::resolve::{FrameId, NamedCode, StackId, StackTable};

/// All calls from one place to one function.
pub(super) struct Call {
    pub caller: FrameId,
    pub callee: FrameId,
    /// What they cost with all that they called, for each of the profile's events.
    pub costs: Vec<u64>,
}

pub(super) struct CallGraph {
    code: NamedCode,
    with_lines: bool,
    with_calls: bool,
    /// The costs by event id, for each caller and callee.
    calls: IndexMap<(FrameId, FrameId), Vec<u64>, FxBuildHasher>,
}

impl CallGraph {
    pub fn new(with_lines: bool, with_calls: bool) -> Self {
        CallGraph { code: NamedCode::default(), with_lines, with_calls, calls: IndexMap::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.code.table.size().frames == 0
    }

    /// Keeps the cost of a call. For any other cost, returns the stack that it belongs to.
    pub fn add(&mut self, cost: &CodeCost<'_>) -> Option<StackId> {
        let line = (self.with_lines && cost.line > 0 && is_known(cost.file)).then_some((cost.file, cost.line));
        let (caller, stack) = self.place(cost.module, cost.function, line);
        let Some(callee) = cost.callee else { return Some(stack) };
        // What a recursive call costs is already part of the outermost call of that function.
        let is_recursive = without_depth(callee.function) != callee.function
            || (callee.module, callee.function) == (cost.module, cost.function);
        if self.with_calls && !is_recursive {
            let (callee, _) = self.place(callee.module, callee.function, None);
            let sums = self.calls.entry((caller, callee)).or_default();
            sums.resize(sums.len().max(cost.costs.len()), 0);
            sums.iter_mut().zip(cost.costs).for_each(|(sum, cost)| *sum = sum.saturating_add(*cost));
        }
        None
    }

    fn place(&mut self, module: &str, function: &str, line: Option<(&str, u32)>) -> (FrameId, StackId) {
        let module = if is_known(module) { module } else { "" };
        // Callgrind calls a function without a symbol by its address, which changes with every build.
        if !is_known(function) || function.starts_with("0x") {
            let name = if module.is_empty() { "unknown" } else { crate::resolve::file_name(module) };
            return self.code.add(module, &format!("[{name}]"), line);
        }
        self.code.add(module, without_depth(function), line)
    }

    /// The table, and the calls with their costs in the events that have these ids.
    pub fn finish(self, events: &[usize]) -> (StackTable, Vec<Call>) {
        let table = self.code.table;
        let is_between_functions = |call: &Call| table.frame(call.caller).function != table.frame(call.callee).function;
        let call = |((caller, callee), costs): ((FrameId, FrameId), Vec<u64>)| Call {
            caller,
            callee,
            costs: events.iter().map(|&id| costs.get(id).copied().unwrap_or(0)).collect(),
        };
        let calls = self.calls.into_iter().map(call).filter(is_between_functions).collect();
        (table, calls)
    }
}

fn is_known(name: &str) -> bool {
    !matches!(name, "" | "???")
}

/// Callgrind calls a function `name'2` while it is inside another call of itself.
fn without_depth(function: &str) -> &str {
    function.rsplit_once('\'').filter(|(_, depth)| depth.parse::<u32>().is_ok()).map_or(function, |(name, _)| name)
}
