//! Finds the counter groups in a report that lists an event more than once.
//!
//! The text does not mark them. But a group's rows are adjacent and repeat no event, `slots` leads its group,
//! and perf opens the largest groups first. A group's rows also have one running time, unless the group was too
//! large for the counters and fell apart into lone events.

use indexmap::IndexMap;
use rustc_hash::FxHashSet;

use super::entry::Entry;
use super::names::Names;

/// perf's longest list of lone events has about 100.
const MAX_RANKED: usize = 256;

/// The group of each row, numbered from `next` on. Rows have none where nothing is repeated.
///
/// A metric takes the group with the lowest number that has all its events.
pub(super) fn find(entries: &[Entry], names: &Names, next: &mut u32) -> Vec<Option<u32>> {
    let mut on_each_pmu: IndexMap<_, Vec<usize>> = IndexMap::new();
    for (row, entry) in entries.iter().enumerate() {
        on_each_pmu.entry((entry.place, &names.meaning(entry.name).core_type)).or_default().push(row);
    }
    let mut numbers = vec![None; entries.len()];
    for rows in on_each_pmu.values().filter(|rows| distinct_prefix(rows.iter(), entries) < rows.len()) {
        for group in groups(rows, entries, names) {
            group.iter().for_each(|&row| numbers[row] = Some(*next));
            *next = next.saturating_add(1);
        }
    }
    numbers
}

/// Cuts the rows of one place and PMU into groups.
fn groups(rows: &[usize], entries: &[Entry], names: &Names) -> Vec<Vec<usize>> {
    let base = |row: usize| names.meaning(entries[row].name).base.as_str();
    let running = |row: usize| (entries[row].running, entries[row].remarks.running);
    let mut groups: Vec<Vec<usize>> = Vec::new();
    // The events of the latest group, if it fell apart and so may go on.
    let mut lone = FxHashSet::default();
    let mut begins_with_lone_events = false;
    for mut turn in rows.chunk_by(|&one, &next| running(one) == running(next) && base(next) != "slots") {
        let is_new = turn.iter().all(|&row| !lone.contains(&entries[row].name)) && base(turn[0]) != "slots";
        let is_distinct = distinct_prefix(turn.iter(), entries) == turn.len();
        // Even in a group that fell apart, `slots` keeps its shares. Lone events may also share a rounded percentage.
        let stays_with_slots = turn.iter().all(|&row| base(row) == "slots" || base(row).starts_with("topdown-"));
        let may_be_chance = running(turn[0]).0.is_none() && is_new && !lone.is_empty();
        if !(is_distinct && (turn.len() == 1 || stays_with_slots || may_be_chance)) {
            lone.clear();
            groups.extend(sizes(turn, entries).into_iter().filter_map(|size| Some(turn.split_off(..size)?.to_vec())));
            continue;
        }
        if !is_new || lone.is_empty() {
            let strays = if lone.is_empty() { Vec::new() } else { take_strays(&mut groups, entries) };
            lone = strays.iter().map(|&row| entries[row].name).collect();
            groups.push(strays);
        }
        lone.extend(turn.iter().map(|&row| entries[row].name));
        groups.last_mut().into_iter().for_each(|group| group.extend(turn));
        begins_with_lone_events |= turn[0] == rows[0] && (base(turn[0]) != "slots" || turn.len() > 4);
    }
    // perf lists first the lone events of the metrics that must not be grouped, and other metrics do not use those.
    groups.rotate_left(usize::from(begins_with_lone_events));
    groups
}

/// Takes those rows from the end of the latest group that begin the next one, though they repeat nothing.
/// perf lists events in much the same order in every group, so these rows are where that order starts again.
fn take_strays(groups: &mut [Vec<usize>], entries: &[Entry]) -> Vec<usize> {
    let [first, .., latest] = groups else { return Vec::new() };
    let rank = |row: usize| first.iter().take(MAX_RANKED).position(|&other| entries[other].name == entries[row].name);
    let ranked = latest.iter().enumerate().take(MAX_RANKED).filter_map(|(position, &row)| Some((position, rank(row)?)));
    let ranked: Vec<(usize, usize)> = ranked.collect();
    let restart = ranked.windows(2).rfind(|pair| pair[1].1 + first.len() / 3 < pair[0].1);
    restart.map_or_else(Vec::new, |pair| latest.split_off(pair[1].0))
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
