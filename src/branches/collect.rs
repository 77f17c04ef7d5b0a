//! Counts the traces of a recording.
//!
//! Entries come newest first. The code that ran after an entry ends at the
//! next newer entry's branch, and that newer entry holds its time.

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::loops::LoopTimer;
use super::{Focus, LeftOut, Totals};
use crate::record::{Branch, BranchKind, BranchStack, Mode, Note, Origin, Record, Sink, Wants};
use crate::report::counted;
use crate::resolve::{AddressSpaces, Layout, Location, Request, Resolver, View};
use crate::select::Selection;
use crate::symbols::SymbolOptions;
use crate::{Error, Result};

/// No real code runs this far without a branch: a record is missing between the two ends.
const MAX_BLOCK_BYTES: u64 = 1 << 20;
/// Cycle counts below this, which are nearly all, are counted without a second hash lookup.
const SHORT_CYCLES: usize = 12;
/// New processes bring new addresses without end, so their cache starts afresh at this size, which is 11 MB.
const CACHED_TRACES: usize = 229_000;

/// The CPUs before Skylake keep this many entries at most, and do not repeat the newest.
const ENTRIES_BEFORE_SKYLAKE: usize = 16;

/// Which branches to analyse.
#[derive(Debug, Clone, Default)]
pub struct BranchOptions {
    /// Whether to keep the recorded addresses, and not place them in modules.
    pub raw: bool,
    /// The code whose branches are kept.
    pub focus: Focus,
    /// The part of the recording to read.
    pub selection: Selection,
    /// Where names come from.
    pub symbols: SymbolOptions,
}

/// What followed a branch.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Sequel {
    /// A block, which ends here.
    Block(Location),
    Unknown,
    Backward,
    Crossing,
    Overlong,
}

/// A taken branch and what followed it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Trace {
    pub(super) from: Location,
    pub(super) to: Location,
    pub(super) sequel: Sequel,
    /// Whether the focus holds `from`, `to` and the end of the block.
    pub(super) in_focus: [bool; 3],
    /// Whether `from` and `to` are in one function, if loops are timed and either has a name.
    pub(super) in_one_function: Option<bool>,
}

impl Trace {
    pub(super) fn edge_in_focus(&self) -> bool {
        self.in_focus[0] || self.in_focus[1]
    }

    /// The end of its block, if it has one in focus.
    pub(super) fn block_end(&self) -> Option<Location> {
        match self.sequel {
            Sequel::Block(end) if self.in_focus[1] || self.in_focus[2] => Some(end),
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
struct TraceCounts {
    taken: Taken,
    /// How often its block took each small number of cycles, where 0 is unmeasured.
    short: [u64; SHORT_CYCLES],
}

/// The traces of one recording, from which reports and exports are made.
pub struct BranchProfile {
    pub(super) resolver: Resolver,
    pub(super) totals: Totals,
    pub(super) taken: Totals,
    pub(super) left_out: LeftOut,
    /// Only code in focus has its loops timed.
    pub(super) loops: Option<LoopTimer>,
    traces: IndexSet<Trace, FxBuildHasher>,
    counts: Vec<TraceCounts>,
    /// How often each trace's block took each larger number of cycles.
    long: FxHashMap<(usize, u16), u64>,
}

impl BranchProfile {
    pub(super) fn traces(&self) -> impl Iterator<Item = (Trace, Taken)> {
        self.traces.iter().zip(&self.counts).map(|(trace, counts)| (*trace, counts.taken))
    }

    /// Each trace with a number of cycles that its block took, and how often it did.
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

    /// What was left out, and what could not be named in the reports made so far.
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
        notes.extend((!parts.is_empty()).then(|| Note::info(format!("left out {}", parts.join(", ")))));
        notes
    }
}

/// A sink that makes a [`BranchProfile`].
pub struct BranchCollector {
    profile: BranchProfile,
    raw: bool,
    focus: Focus,
    /// By recorded addresses: the branch, its target, and the next branch or 0.
    trace_at: FxHashMap<(Layout, [u64; 3]), usize>,
    has_history: bool,
    has_call_stacks: bool,
}

impl BranchCollector {
    /// Begins the profile of one recording.
    pub fn new(options: BranchOptions) -> Self {
        let BranchOptions { raw, focus, selection, symbols } = options;
        let (totals, taken, left_out, traces, counts, long) = Default::default();
        let (resolver, loops) =
            (Resolver::new(selection, symbols, Request::MODULES), (!focus.is_everything()).then(LoopTimer::default));
        let profile = BranchProfile { resolver, totals, taken, left_out, loops, traces, counts, long };
        BranchCollector {
            profile,
            raw,
            focus,
            trace_at: FxHashMap::default(),
            has_history: false,
            has_call_stacks: false,
        }
    }

    fn add(&mut self, origin: &Origin, stack: &BranchStack<'_>) {
        let is_call_stack = stack.kind == BranchKind::CallStack;
        self.has_call_stacks |= is_call_stack;
        self.has_history |= !is_call_stack && stack.entries.iter().any(|entry| !entry.is_empty());
        if stack.entries.is_empty() || !self.profile.resolver.selector.keeps(origin, stack.event) {
            return;
        }
        if is_call_stack {
            self.profile.left_out.call_stacks += 1;
            return;
        }
        let view = self.profile.resolver.spaces.view(origin.task.map(|task| task.pid));
        let entries = stack.entries;
        self.profile.totals.add(entries.iter());
        self.profile.taken.add(entries.iter().filter(|entry| entry.is_taken()));
        for (position, entry) in entries.iter().enumerate().rev() {
            let left_out = &mut self.profile.left_out;
            if !entry.is_taken() {
                *match entry {
                    _ if entry.is_empty() => &mut left_out.empty_slots,
                    Branch { wrong_path: true, .. } => &mut left_out.wrong_path,
                    Branch { not_taken: true, .. } => &mut left_out.not_taken,
                    _ => &mut left_out.half_records,
                } += 1;
                continue;
            }
            let mut next = next_taken(&entries[..position]);
            if stack.kind == BranchKind::Filtered && !next.is_empty() {
                left_out.filtered_ranges += 1;
                next = Branch::default();
            } else if position == 1 && repeats_newest(entries) {
                // A third entry of the same edge shows that the range is a real loop. Only its time is in doubt.
                if is_same_edge(entry, &entries[2]) {
                    next.cycles = 0;
                } else {
                    left_out.repeated_ranges += 1;
                    next = Branch::default();
                }
            }
            self.add_trace(view, entry, &next);
        }
    }

    /// `next` is the following branch, which is empty if that is not known.
    #[inline]
    fn add_trace(&mut self, view: View, entry: &Branch, next: &Branch) {
        let BranchProfile { resolver, loops, traces, counts, long, .. } = &mut self.profile;
        let addresses = [entry.from, entry.to, next.from];
        let index = self.trace_at.get(&(view.layout, addresses)).copied().unwrap_or_else(|| {
            let (index, _) = traces.insert_full(trace_of(&mut resolver.spaces, &self.focus, self.raw, view, addresses));
            counts.resize_with(traces.len(), TraceCounts::default);
            if self.trace_at.len() == CACHED_TRACES {
                self.trace_at.clear();
            }
            self.trace_at.insert((view.layout, addresses), index);
            index
        });
        let counts = &mut counts[index];
        counts.taken.add(Taken {
            count: 1,
            mispredicted: (entry.mispredicted == Some(true)).into(),
            with_prediction: entry.mispredicted.is_some().into(),
        });
        match counts.short.get_mut(usize::from(next.cycles)) {
            Some(count) => *count += 1,
            None => *long.entry((index, next.cycles)).or_default() += 1,
        }
        if let Some(loops) = loops {
            let trace = &traces[index];
            loops.branch(trace);
            match trace.sequel {
                Sequel::Block(end) if next.cycles > 0 => loops.run(trace.to, end, next.cycles),
                _ => loops.interrupt(),
            }
        }
    }

    /// The profile. Fails if the recording, the selection or the focus holds no branch.
    pub fn finish(self) -> Result<BranchProfile> {
        let mut profile = self.profile;
        if !self.has_history {
            let found = if self.has_call_stacks { "only call stacks (--call-graph lbr) in its" } else { "no" };
            return Err(Error::Unusable(format!(
                "it has {found} branch records; `perf record -b -- COMMAND` records branches, \
                 on a CPU with Intel LBR, AMD BRS or LBR, or Arm BRBE"
            )));
        }
        profile.resolver.check_selection()?;
        if profile.totals.entries == profile.left_out.empty_slots {
            return Err(Error::Usage("none of its branch records is in the selection".into()));
        }
        if !self.focus.is_everything() && !profile.traces.iter().any(Trace::edge_in_focus) {
            let causes = profile.notes().into_iter().filter(|_| !self.focus.symbols.is_empty());
            let causes: String = causes.map(|note| format!("; {}", note.message)).collect();
            return Err(Error::Usage(format!("no branch starts or ends in the code of --range or --symbol{causes}")));
        }
        for (trace, counts) in profile.traces.iter().zip(&profile.counts) {
            *match trace.sequel {
                Sequel::Backward => &mut profile.left_out.backward_ranges,
                Sequel::Crossing => &mut profile.left_out.crossing_ranges,
                Sequel::Overlong => &mut profile.left_out.overlong_ranges,
                Sequel::Block(_) | Sequel::Unknown => continue,
            } += counts.taken.count;
        }
        Ok(profile)
    }
}

/// The branch that ends the block before the `newer` entries, with that block's cycles. Its source is 0 if unknown.
#[inline]
fn next_taken(newer: &[Branch]) -> Branch {
    let mut cycles = 0u16;
    for entry in newer.iter().rev() {
        cycles = cycles.saturating_add(entry.cycles);
        if !entry.not_taken && !entry.wrong_path {
            return Branch { cycles, ..*entry };
        }
    }
    Branch::default()
}

/// Whether the newest entry may be a copy of the one before it. Skylake makes such a copy in about a quarter of its
/// stacks, and the code between the two never ran.
fn repeats_newest(entries: &[Branch]) -> bool {
    entries.len() > ENTRIES_BEFORE_SKYLAKE && entries[0].cycles > 0 && is_same_edge(&entries[0], &entries[1])
}

fn is_same_edge(one: &Branch, other: &Branch) -> bool {
    (one.from, one.to) == (other.from, other.to)
}

#[cold]
fn trace_of(spaces: &mut AddressSpaces, focus: &Focus, raw: bool, view: View, addresses: [u64; 3]) -> Trace {
    let locations = addresses.map(|address| spaces.locate(&view, Mode::Unknown, address));
    let in_focus = std::array::from_fn(|index| focus.holds(spaces, addresses[index], locations[index]));
    let [from, to, end] = if raw { addresses.map(Location::raw) } else { locations };
    let ([_, start_address, end_address], [_, start_place, end_place]) = (addresses, locations);
    let sequel = match end_address.checked_sub(start_address) {
        _ if end_address == 0 => Sequel::Unknown,
        None => Sequel::Backward,
        // A file may be mapped twice, so the distance must agree too.
        Some(length) if end_place != (Location { offset: start_place.offset.wrapping_add(length), ..start_place }) => {
            Sequel::Crossing
        }
        Some(length) if length > MAX_BLOCK_BYTES => Sequel::Overlong,
        Some(_) => Sequel::Block(end),
    };
    // Looking a function up loads its module's symbols, so code out of focus is spared.
    let is_timed = !focus.is_everything() && (in_focus[0] || in_focus[1]);
    let mut function = |at: Location| Some((at.module, is_timed.then(|| spaces.function(at))??.extent.start));
    let functions = [function(locations[0]), function(locations[1])];
    let in_one_function = (functions != [None; 2]).then(|| functions[0] == functions[1]);
    Trace { from, to, sequel, in_focus, in_one_function }
}

impl Sink for BranchCollector {
    #[inline]
    fn record(&mut self, record: Record<'_>) -> Result<()> {
        self.profile.resolver.record(&record, |_, _| {});
        if let Record::Branches(origin, stack) = record {
            self.add(origin, stack);
        }
        Ok(())
    }

    fn wants(&self) -> Wants {
        Wants { branches: true, ..Wants::COUNTS }
    }
}
