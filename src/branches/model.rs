//! The analysis, as `cpuperf-branches/1` stores it.

use serde::Serialize;

use super::cycles::Cycles;
use crate::record::Branch;
use crate::resolve::{Address, Code};

/// The name and version of the JSON format.
pub(super) const SCHEMA: &str = "cpuperf-branches/1";

/// What a recording's branch records show. Only taken branches are recorded, so every rate is a share of the taken branches.
///
/// It serialises as `schemas/branches-1.schema.json` describes.
#[derive(Debug, Clone, Serialize)]
pub struct BranchReport {
    pub(super) schema: &'static str,
    /// Whether the recording was read to its end.
    pub complete: bool,
    /// Sums over the selected records, whatever code they are in.
    #[serde(flatten)]
    pub(super) totals: Totals,
    /// The same sums over the taken branches alone. Rates come from these.
    pub(super) taken: Totals,
    /// The entries and ranges that are in none of the lists.
    pub(super) left_out: LeftOut,
    /// How long each list is before it is cut.
    pub(super) distinct: Distinct,
    /// The taken branches.
    pub(super) edges: Vec<Edge>,
    /// The straight-line code between taken branches.
    pub(super) blocks: Vec<Block>,
    /// The branch instructions, each with its targets.
    pub sites: Vec<Site>,
    /// The loops of the code in focus; `None` without a focus.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) loops: Option<Vec<Loop>>,
}

/// Sums over the entries of branch stacks.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
pub(super) struct Totals {
    /// The stacks that have an entry.
    pub samples: u64,
    pub entries: u64,
    /// The entries that are marked as mispredicted.
    pub mispredicted: u64,
    /// The sum of the entries' cycle counts.
    pub cycles: u64,
    /// The entries that say whether they were predicted. At 0, `mispredicted` means nothing.
    pub entries_with_prediction: u64,
    /// The entries that have a cycle count. At 0, `cycles` means nothing.
    pub entries_with_cycles: u64,
}

impl Totals {
    /// Adds the entries of one stack.
    #[inline]
    pub(super) fn add<'a>(&mut self, entries: impl Iterator<Item = &'a Branch>) {
        let mut sums = *self;
        for entry in entries {
            sums.entries += 1;
            sums.mispredicted += u64::from(entry.mispredicted == Some(true));
            sums.entries_with_prediction += u64::from(entry.mispredicted.is_some());
            sums.cycles += u64::from(entry.cycles);
            sums.entries_with_cycles += u64::from(entry.cycles > 0);
        }
        sums.samples += u64::from(sums.entries > self.entries);
        *self = sums;
    }
}

/// Counts of what cannot be a real edge or block.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
pub(super) struct LeftOut {
    /// Stacks of `--call-graph lbr`, which hold open calls and not the latest branches. The totals leave them out too.
    pub call_stacks: u64,
    /// Unused entries.
    pub empty_slots: u64,
    /// Entries that lack their source or their target.
    pub half_records: u64,
    /// Branches that execution fell through.
    pub not_taken: u64,
    /// Branches that ran only speculatively.
    pub wrong_path: u64,
    /// Ranges between a stack's newest entry and the copy that Skylake makes of it.
    pub repeated_ranges: u64,
    /// Ranges that end before they start.
    pub backward_ranges: u64,
    /// Ranges whose ends lie in different modules.
    pub crossing_ranges: u64,
    /// Ranges of more than 1 MiB.
    pub overlong_ranges: u64,
    /// Ranges between branches of a recording that kept only some kinds of branch.
    pub filtered_ranges: u64,
}

/// The number of different edges, blocks and sites.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub(super) struct Distinct {
    pub edges: usize,
    pub blocks: usize,
    pub sites: usize,
}

/// A branch to one target.
#[derive(Debug, Clone, Serialize)]
pub(super) struct Edge {
    pub from: Address,
    /// The target, and how often the branch went there.
    #[serde(flatten)]
    pub target: Target,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from_code: Option<Code>,
}

/// One destination of a branch.
#[derive(Debug, Clone, Serialize)]
pub(super) struct Target {
    pub to: Address,
    pub count: u64,
    /// How often the branch was mispredicted, if the hardware says.
    pub mispredicted: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub to_code: Option<Code>,
}

/// A branch instruction.
#[derive(Debug, Clone, Serialize)]
pub struct Site {
    /// Its address.
    pub from: Address,
    /// How often it was taken.
    pub count: u64,
    /// How often the branch was mispredicted, if the hardware says.
    pub mispredicted: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) from_code: Option<Code>,
    /// All of its targets, by falling count.
    pub(super) targets: Vec<Target>,
}

/// Code that ran straight through, from a branch's target to the next taken branch.
#[derive(Debug, Clone, Serialize)]
pub(super) struct Block {
    /// Its first instruction.
    pub start: Address,
    /// The branch that ends it.
    pub end: Address,
    pub count: u64,
    /// How long it took, if the hardware says.
    pub cycles: Option<Cycles>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start_code: Option<Code>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub end_code: Option<Code>,
}

/// A backward branch that was taken twice in one stack.
#[derive(Debug, Clone, Serialize)]
pub(super) struct Loop {
    /// The branch's target.
    pub start: Address,
    /// The branch.
    pub end: Address,
    /// The time from one taking of the branch to the next, calls included.
    pub cycles_per_iteration: Cycles,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start_code: Option<Code>,
}
