//! Finds the counter groups in a report that lists an event more than once.
//!
//! The text does not mark them. But a group's rows are adjacent, have one running time and repeat no event,
//! `slots` leads its group, and perf opens the largest groups first.

use indexmap::IndexMap;
use rustc_hash::FxHashSet;

use super::entry::Entry;
use super::names::Names;

/// The group of each row, numbered from `next` on. Rows have none where nothing is repeated.
pub(super) fn find(entries: &[Entry], names: &Names, next: &mut u32) -> Vec<Option<u32>> {
    let mut on_each_pmu: IndexMap<_, Vec<usize>> = IndexMap::new();
    for (row, entry) in entries.iter().enumerate() {
        on_each_pmu.entry((entry.place, &names.meaning(entry.name).core_type)).or_default().push(row);
    }
    let mut groups = vec![None; entries.len()];
    let is_same_turn = |&one: &usize, &next: &usize| {
        let (one, next) = (&entries[one], &entries[next]);
        (one.running, one.remarks.running) == (next.running, next.remarks.running)
            && names.meaning(next.name).base != "slots"
    };
    for rows in on_each_pmu.values().filter(|rows| distinct_prefix(rows.iter(), entries) < rows.len()) {
        for mut turn in rows.chunk_by(is_same_turn) {
            for size in sizes(turn, entries) {
                turn.split_off(..size).into_iter().flatten().for_each(|&row| groups[row] = Some(*next));
                *next = next.saturating_add(1);
            }
        }
    }
    groups
}

/// How many of these rows come before the first that repeats an event.
fn distinct_prefix<'a>(rows: impl Iterator<Item = &'a usize>, entries: &[Entry]) -> usize {
    let mut seen = FxHashSet::default();
    rows.take_while(|&&row| seen.insert(entries[row].name)).count()
}

/// Cuts rows that ran equally long into the fewest groups, and makes those as even as their repeats allow.
fn sizes(rows: &[usize], entries: &[Entry]) -> Vec<usize> {
    // Going backwards with the largest groups gives the earliest row at which each group can end.
    let mut earliest_ends = Vec::new();
    let mut end = rows.len();
    while end > 0 {
        earliest_ends.push(end);
        end -= distinct_prefix(rows[..end].iter().rev(), entries);
    }
    let mut sizes = Vec::new();
    let mut start = 0;
    while let Some(earliest_end) = earliest_ends.pop() {
        let even = (rows.len() - start).div_ceil(earliest_ends.len() + 1);
        let size = even.max(earliest_end.saturating_sub(start)).min(distinct_prefix(rows[start..].iter(), entries));
        sizes.push(size);
        start += size;
    }
    sizes
}
