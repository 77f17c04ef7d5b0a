//! Chooses among the copies of an event that was counted in several groups.
//!
//! Groups take turns on the counters, and each is scaled up from a different part of the run.
//! So a metric must take its inputs from its own group, or from as near to that as can be told.

use super::Signal;

/// The work grows with the square of the copies. perf's deepest level repeats an event about 100 times.
const MAX_ANCHORS: usize = 1024;

/// One position from each list of copies. `row` is a signal of the group in which perf printed the metric.
pub(super) fn choose(copies: &[Vec<usize>], row: Option<usize>, signals: &[Signal<'_>]) -> Vec<usize> {
    let group = |position: usize| {
        let Signal { group, read_with, is_sampled, .. } = signals[position];
        group.or(read_with.filter(|_| is_sampled))
    };
    let is_foreign =
        |anchor: usize, copy: usize| copy != anchor && (group(copy).is_none() || group(copy) != group(anchor));
    // Beside an anchor, the best copy is the one of its group, or else the nearest.
    let around = |anchor: usize| -> Vec<usize> {
        let best = |list: &Vec<usize>| {
            list.iter().copied().min_by_key(|&copy| (is_foreign(anchor, copy), anchor.abs_diff(copy)))
        };
        copies.iter().filter_map(best).collect()
    };
    let cost = |&anchor: &usize| {
        let chosen = around(anchor);
        let foreign = chosen.iter().filter(|&&copy| is_foreign(anchor, copy)).count();
        let span = chosen.iter().max().zip(chosen.iter().min()).map_or(0, |(last, first)| last - first);
        // Of several groups that have all the events, perf takes the first.
        (foreign, if foreign == 0 { 0 } else { span }, group(anchor))
    };
    let anchors = copies.iter().flatten().copied().take(MAX_ANCHORS);
    let in_printed_group = anchors.clone().find(|&anchor| row.is_some_and(|row| !is_foreign(row, anchor)));
    in_printed_group.or_else(|| anchors.min_by_key(cost)).map_or_else(Vec::new, around)
}
