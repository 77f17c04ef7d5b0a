//! Chooses among the copies of an event that was counted in several groups.
//!
//! Groups take turns on the counters, and each is scaled up from a different part of the run.
//! So a metric must take its inputs from its own group, or from as near to that as can be told.

use rustc_hash::FxHashMap;

use super::Signal;

pub(super) struct Groups {
    /// The group of each signal, unless it was counted alone.
    groups: Vec<Option<u32>>,
}

impl Groups {
    pub fn new(signals: &[Signal<'_>]) -> Self {
        let group = |signal: &Signal<'_>| signal.group.or(signal.read_with.filter(|_| signal.is_sampled));
        let mut sizes: FxHashMap<Option<u32>, usize> = FxHashMap::default();
        for signal in signals.iter().filter(|signal| signal.printed.is_none()) {
            *sizes.entry(group(signal)).or_default() += 1;
        }
        Groups {
            groups: signals
                .iter()
                .map(|signal| group(signal).filter(|_| sizes.get(&group(signal)) > Some(&1)))
                .collect(),
        }
    }

    /// One position from each list of copies. `row` is a signal beside which perf printed the metric.
    pub fn choose(&self, copies: &[Vec<usize>], row: Option<usize>) -> Vec<usize> {
        // Beside an anchor, the best copy is one of its group, then one that was counted alone, and then the nearest.
        let cost = |anchor: usize, copy: usize| {
            let group = self.groups[copy];
            (group.is_some() && group != self.groups[anchor], group.is_none(), anchor.abs_diff(copy))
        };
        let around = |anchor: usize| -> Vec<usize> {
            copies.iter().filter_map(|list| list.iter().copied().min_by_key(|&copy| cost(anchor, copy))).collect()
        };
        let total_cost = |&anchor: &usize| {
            let chosen = around(anchor);
            let foreign = chosen.iter().filter(|&&copy| cost(anchor, copy).0).count();
            let alone = chosen.iter().filter(|&&copy| cost(anchor, copy).1).count();
            let span = chosen.iter().max().zip(chosen.iter().min()).map_or(0, |(last, first)| last - first);
            // Of several groups that have all the events, perf takes the first. Next best is a group that fell apart.
            let is_mixed = alone > 0 && alone < chosen.len();
            (foreign, is_mixed, if foreign + alone == 0 { 0 } else { span }, anchor)
        };
        let anchor = row.or_else(|| copies.iter().flatten().copied().take(MAX_ANCHORS).min_by_key(total_cost));
        anchor.map_or_else(Vec::new, around)
    }
}

/// The work grows with the square of the copies. perf's deepest level repeats an event about 100 times.
const MAX_ANCHORS: usize = 1024;
