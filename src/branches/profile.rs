//! The counts of each distinct trace: a taken branch, with the straight-line code that ran after it.

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::cycles::Timings;
use super::model::{LeftOut, Totals};
use crate::record::{Note, NoteKind};
use crate::report::counted;
use crate::resolve::{Location, Resolver};

/// Cycle counts below this, which are nearly all, are counted without a second hash lookup.
const SHORT_CYCLES: usize = 12;

/// The range of addresses from a branch's target to the next taken branch.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum NextRange {
    /// A block of code, which ends here.
    Block(Location),
    Unknown,
    EndsBeforeItStarts,
    CrossesModules,
    TooLong,
}

/// Which of a trace's three addresses are in the code that the analysis is narrowed to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct InFocus {
    pub from: bool,
    pub to: bool,
    pub block_end: bool,
}

/// A taken branch and what followed it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Trace {
    pub(super) from: Location,
    pub(super) to: Location,
    pub(super) next_range: NextRange,
    pub(super) in_focus: InFocus,
    /// Whether `from` and `to` are in one function, if loops are timed and either has a name.
    pub(super) in_one_function: Option<bool>,
}

impl Trace {
    pub(super) fn edge_in_focus(&self) -> bool {
        self.in_focus.from || self.in_focus.to
    }

    /// The end of its block, if it has one in focus.
    pub(super) fn block_end(&self) -> Option<Location> {
        match self.next_range {
            NextRange::Block(end) if self.in_focus.to || self.in_focus.block_end => Some(end),
            _ => None,
        }
    }
}

/// How often a branch was taken.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Taken {
    pub(super) count: u64,
    pub(super) mispredicted: u64,
    pub(super) with_prediction: u64,
}

impl Taken {
    pub(super) fn add(&mut self, other: Taken) {
        self.count += other.count;
        self.mispredicted += other.mispredicted;
        self.with_prediction += other.with_prediction;
    }

    pub(super) fn known_mispredicted(&self) -> Option<u64> {
        (self.with_prediction > 0).then_some(self.mispredicted)
    }
}

#[derive(Debug, Clone, Default)]
pub(super) struct TraceCounts {
    pub taken: Taken,
    /// How often its block took each small number of cycles, where 0 is unmeasured.
    pub short: [u64; SHORT_CYCLES],
}

/// The traces of one recording, from which reports and exports are made.
pub struct BranchProfile {
    pub(super) resolver: Resolver,
    pub(super) totals: Totals,
    pub(super) taken: Totals,
    pub(super) left_out: LeftOut,
    /// Each loop's iterations, by its start and its backward branch. Loops are timed only with a focus.
    pub(super) loops: Option<FxHashMap<(Location, Location), Timings>>,
    pub(super) traces: IndexSet<Trace, FxBuildHasher>,
    pub(super) counts: Vec<TraceCounts>,
    /// How often each trace's block took each larger number of cycles.
    pub(super) long: FxHashMap<(usize, u16), u64>,
}

impl BranchProfile {
    pub(super) fn traces(&self) -> impl Iterator<Item = (Trace, Taken)> {
        self.traces.iter().zip(&self.counts).map(|(trace, counts)| (*trace, counts.taken))
    }

    /// Each trace with a number of cycles that its block took, and how often the block took that long.
    pub(super) fn timings(&self) -> impl Iterator<Item = (Trace, u64, u64)> {
        let short = self.traces.iter().zip(&self.counts).flat_map(|(trace, counts)| {
            (0..)
                .zip(counts.short)
                .skip(1)
                .filter(|(_, count)| *count > 0)
                .map(|(cycles, count)| (*trace, cycles, count))
        });
        short.chain(self.long.iter().map(|(&(trace, cycles), &count)| (self.traces[trace], cycles.into(), count)))
    }

    /// Says what was left out, and which code had no names in the reports made so far.
    pub fn notes(&self) -> Vec<Note> {
        let left_out = self.left_out;
        let parts = [
            (left_out.call_stacks, "record", " of call stacks"),
            (left_out.empty_slots, "empty slot", ""),
            (left_out.half_records, "half record", ""),
            (left_out.not_taken, "record", " of branches that were not taken"),
            (left_out.wrong_path, "record", " of branches on a wrong path"),
            (left_out.repeated_ranges, "range", " before a repeated newest entry"),
            (left_out.backward_ranges, "backward range", ""),
            (left_out.crossing_ranges, "range", " across modules"),
            (left_out.overlong_ranges, "range", " over 1 MiB"),
            (left_out.filtered_ranges, "range", " between filtered branches (blocks need `perf record -j any`)"),
        ];
        let parts =
            parts.iter().filter(|(count, ..)| *count > 0).map(|(count, noun, rest)| counted(*count, noun) + rest);
        let parts: Vec<String> = parts.collect();
        let mut notes = self.resolver.notes();
        notes.extend((!parts.is_empty()).then(|| NoteKind::LeftOut.info(format!("left out {}", parts.join(", ")))));
        notes
    }
}
