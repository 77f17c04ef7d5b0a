//! Sums traces into edges, sites, blocks and loops, and ranks them.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::cycles::{self, Cycles, Timings};
use super::model::{Block, BranchReport, Distinct, Edge, Loop, SCHEMA, Site, Target};
use super::profile::{BranchProfile, Taken};
use crate::resolve::{AddressSpaces, Location};
use crate::{Error, Result};

/// How the lists of a report are sorted.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
pub enum Order {
    /// The most often taken or run
    #[default]
    Count,
    /// The edges and sites with the most mispredictions
    #[cfg_attr(feature = "cli", value(alias = "mispredicts"))]
    Mispredicted,
    /// The blocks with the most cycles in all
    Cycles,
}

type Pair = (Location, Location);

/// The first `top` rows by falling weight, then by the addresses of their two places.
fn ranked<Row>(
    spaces: &mut AddressSpaces,
    rows: impl IntoIterator<Item = (Pair, Row)>,
    weight: impl Fn(&Row) -> (u64, u64),
    top: usize,
) -> Vec<(Pair, Row)> {
    let mut rows: Vec<_> = rows.into_iter().collect();
    // Finding an address opens its module, so rows that are too light for the list are dropped first.
    if let Some(last) = top.checked_sub(1).filter(|&last| last < rows.len()) {
        let least = weight(&rows.select_nth_unstable_by_key(last, |(_, row)| Reverse(weight(row))).1.1);
        rows.retain(|(_, row)| weight(row) >= least);
    }
    rows.sort_by_cached_key(|(pair, row)| {
        (Reverse(weight(row)), spaces.address(pair.0), spaces.address(pair.1), *pair)
    });
    rows.truncate(top);
    rows
}

fn target(spaces: &mut AddressSpaces, to: Location, taken: Taken) -> Target {
    let (to, to_code) = (spaces.address(to), spaces.describe(to));
    Target { to, count: taken.count, mispredicted: taken.known_mispredicted(), to_code }
}

impl BranchProfile {
    /// The report, with each list cut to `top` rows. Fails if `order` needs what was not recorded.
    pub fn report(&mut self, order: Order, top: Option<usize>) -> Result<BranchReport> {
        let missing = match order {
            Order::Mispredicted if self.taken.entries_with_prediction == 0 => Some("predictions"),
            Order::Cycles if self.taken.entries_with_cycles == 0 => Some("cycle counts"),
            _ => None,
        };
        if let Some(missing) = missing {
            return Err(Error::Usage(format!("its branch records have no {missing} to sort by")));
        }
        let top = top.unwrap_or(usize::MAX);
        let mut edges = FxHashMap::<Pair, Taken>::default();
        for (trace, taken) in self.traces().filter(|(trace, _)| trace.edge_in_focus()) {
            edges.entry((trace.from, trace.to)).or_default().add(taken);
        }
        let (distinct_blocks, blocks) = self.blocks(order, top);
        let loops = self.timed_loops(top);
        let spaces = &mut self.resolver.spaces;
        let weight = |taken: &Taken| (if order == Order::Mispredicted { taken.mispredicted } else { 0 }, taken.count);
        let (distinct_sites, sites) = sites(spaces, &edges, weight, top);
        let distinct = Distinct { edges: edges.len(), blocks: distinct_blocks, sites: distinct_sites };
        let edges = ranked(spaces, edges, weight, top).into_iter().map(|((from, to), taken)| Edge {
            from: spaces.address(from),
            target: target(spaces, to, taken),
            from_code: spaces.describe(from),
        });
        Ok(BranchReport {
            schema: SCHEMA,
            edges: edges.collect(),
            complete: self.resolver.complete,
            totals: self.totals,
            taken: self.taken,
            left_out: self.left_out,
            distinct,
            blocks,
            sites,
            loops,
        })
    }

    fn blocks(&mut self, order: Order, top: usize) -> (usize, Vec<Block>) {
        let mut blocks = FxHashMap::<Pair, (u64, Timings)>::default();
        for (trace, taken) in self.traces() {
            if let Some(end) = trace.block_end() {
                blocks.entry((trace.to, end)).or_default().0 += taken.count;
            }
        }
        for (trace, cycles, count) in self.timings() {
            if let Some(end) = trace.block_end() {
                *blocks.entry((trace.to, end)).or_default().1.entry(cycles).or_default() += count;
            }
        }
        let (spaces, distinct) = (&mut self.resolver.spaces, blocks.len());
        let weight = |(count, timings): &(u64, Timings)| {
            (if order == Order::Cycles { cycles::total(timings) } else { 0 }, *count)
        };
        let blocks = ranked(spaces, blocks, weight, top).into_iter().map(|((start, end), (count, timings))| Block {
            start: spaces.address(start),
            end: spaces.address(end),
            count,
            cycles: Cycles::of(&timings),
            start_code: spaces.describe(start),
            end_code: spaces.describe(end),
        });
        (distinct, blocks.collect())
    }

    fn timed_loops(&mut self, top: usize) -> Option<Vec<Loop>> {
        let spaces = &mut self.resolver.spaces;
        let loops = self.loops.as_ref()?.iter().filter_map(|(pair, timings)| Some((*pair, Cycles::of(timings)?)));
        let loops = ranked(spaces, loops, |cycles| (0, cycles.timed), top).into_iter();
        let described = loops.map(|((start, end), cycles_per_iteration)| Loop {
            start: spaces.address(start),
            end: spaces.address(end),
            cycles_per_iteration,
            start_code: spaces.describe(start),
        });
        Some(described.collect())
    }
}

fn sites(
    spaces: &mut AddressSpaces,
    edges: &FxHashMap<Pair, Taken>,
    weight: impl Fn(&Taken) -> (u64, u64),
    top: usize,
) -> (usize, Vec<Site>) {
    let mut sites = FxHashMap::<Pair, (Taken, Vec<(Pair, Taken)>)>::default();
    for (&(from, to), &taken) in edges {
        let (sum, targets) = sites.entry((from, from)).or_default();
        sum.add(taken);
        targets.push(((from, to), taken));
    }
    let distinct = sites.len();
    let sites = ranked(spaces, sites, |(sum, _)| weight(sum), top).into_iter().map(|((from, _), (sum, targets))| {
        let targets = ranked(spaces, targets, |taken| (0, taken.count), usize::MAX);
        Site {
            from: spaces.address(from),
            count: sum.count,
            mispredicted: sum.known_mispredicted(),
            from_code: spaces.describe(from),
            targets: targets.into_iter().map(|((_, to), taken)| target(spaces, to, taken)).collect(),
        }
    });
    (distinct, sites.collect())
}
