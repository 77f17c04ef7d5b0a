//! Says where a function's change lies: in which inlined function, on which line, and for which caller.

use indexmap::IndexMap;
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::Row;
use super::lines::{Lines, align};
use super::matching::Matches;
use super::side::{Column, Side};
use crate::profile::{Part, Profile, stable_name};
use crate::resolve::file_name;

/// Only so many rows, the significant ones or the first, are looked into.
const ROWS_EXAMINED: usize = 50;
/// A part is named if it has at least this share of its function's change.
const LEAST_SHARE: f64 = 0.5;
/// The change is often spread over the lines of a loop, so a line needs less.
const LEAST_LINE_SHARE: f64 = 0.2;

/// What accounts for most of a function's change.
#[derive(Debug, Clone, Default, Serialize)]
pub(crate) struct Causes {
    /// A function that was inlined into it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inlined: Option<String>,
    /// One of its several callers, or the program's own function that the kernel or a system library worked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub caller: Option<String>,
}

/// The parts of one function on each side, with their costs per run.
type Parts<'a> = [Vec<(Part<'a>, f64)>; 2];

/// Fills in the causes of rows, each of which comes with its key.
pub(super) fn add(rows: &mut [(&String, Row)], sides: &[Side; 2], event: &[Column<'_>; 2], matches: &Matches) {
    let is_examined = |rank: usize, row: &Row| row.significant || rank == 0 && row.change() != 0.0;
    let examined = rows.iter_mut().enumerate().filter(|(rank, (_, row))| is_examined(*rank, row));
    let mut examined = examined.take(ROWS_EXAMINED).peekable();
    if sides.iter().any(|side| side.profiles.is_empty()) || examined.peek().is_none() {
        return;
    }
    let gather = |parts_of: fn(&Profile, usize) -> Vec<Part<'_>>| {
        let mut by_name: FxHashMap<(&str, &str), Parts<'_>> = FxHashMap::default();
        for (index, (side, column)) in sides.iter().zip(event).enumerate() {
            for profile in &side.profiles {
                let Some(position) = profile.position_of(&column.event.name) else { continue };
                for part in parts_of(profile, position) {
                    let cost = profile.events[position].in_units(part.total as f64) * column.scale;
                    by_name.entry((part.function, part.module)).or_default()[index].push((part, cost));
                }
            }
        }
        let mut by_key: FxHashMap<String, Parts<'_>> = FxHashMap::default();
        for ((function, module), parts) in by_name {
            let all = by_key.entry(matches.key(function, module)).or_default();
            all.iter_mut().zip(parts).for_each(|(all, parts)| all.extend(parts));
        }
        by_key
    };
    let (lines, callers) = (gather(Profile::parts_by_line), gather(Profile::parts_by_caller));
    for (_, (key, row)) in examined {
        if let Some(parts) = lines.get(*key) {
            row.causes.inlined = main_other(parts, row.change(), 1);
            row.code.line = main_line(parts, row.change());
        }
        if let Some(parts) = callers.get(*key) {
            // An only caller says nothing new, unless it tells which part of the program the system worked for.
            let is_system = parts.iter().flatten().any(|(part, _)| part.is_system);
            row.causes.caller = main_other(parts, row.change(), if is_system { 1 } else { 2 });
        }
    }
}

/// The inlined function or the caller that has most of the change, if there are at least `fewest` to choose from.
fn main_other(parts: &Parts<'_>, change: f64, fewest: usize) -> Option<String> {
    let mut changes: IndexMap<_, f64> = IndexMap::new();
    for (side, sign) in parts.iter().zip([-1.0, 1.0]) {
        for (part, cost) in side {
            *changes.entry(part.other.map(stable_name)).or_default() += sign * cost / change;
        }
    }
    let whole = changes.values().sum::<f64>().max(1.0);
    let (name, share) = changes.iter().max_by(|a, b| a.1.total_cmp(b.1)).filter(|_| changes.len() >= fewest)?;
    name.as_deref().filter(|_| *share >= LEAST_SHARE * whole).map(Into::into)
}

/// The line that changed most: HEAD's for a rise, and BASE's for a fall.
fn main_line(parts: &Parts<'_>, change: f64) -> Option<String> {
    let mut files: IndexMap<&str, [(&str, Lines); 2]> = IndexMap::new();
    for (index, side) in parts.iter().enumerate() {
        for ((path, number), cost) in side.iter().filter_map(|(part, cost)| Some((part.line?, cost))) {
            let (known_path, lines) = &mut files.entry(file_name(path)).or_default()[index];
            *known_path = path;
            *lines.entry(number).or_default() += cost;
        }
    }
    let mut best: Option<(f64, String)> = None;
    for [base, head] in files.values() {
        let ((path, more), (_, less)) = if change > 0.0 { (head, base) } else { (base, head) };
        let matching = align(more, less);
        for (number, cost) in more {
            let gain = cost - matching.get(number).and_then(|other| less.get(other)).unwrap_or(&0.0);
            if gain >= LEAST_LINE_SHARE * change.abs() && best.as_ref().is_none_or(|(most, _)| gain > *most) {
                best = Some((gain, format!("{path}:{number}")));
            }
        }
    }
    best.map(|(_, line)| line)
}
