//! Counts the traces of a recording.
//!
//! Entries come newest first. The code that ran after an entry ends at the
//! next newer entry's branch, and that newer entry holds its time.

use rustc_hash::FxHashMap;

use super::Focus;
use super::loops::LoopTimer;
use super::profile::{BranchProfile, InFocus, NextRange, Taken, Trace, TraceCounts};
use crate::record::{Branch, BranchKind, BranchStack, Mode, Origin, Record, Sink, Wants};
use crate::resolve::{AddressSpaces, Layout, Location, Request, Resolver, View};
use crate::select::Selection;
use crate::symbols::SymbolOptions;
use crate::{Error, Result, setting};

/// No real code runs this far without a branch: a record is missing between the two ends.
const MAX_BLOCK_BYTES: u64 = 1 << 20;
/// Every new process brings new addresses, so the cache of traces is emptied when it reaches this size, which is 11 MB.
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

/// A sink that counts a recording's branches.
pub struct BranchCollector {
    profile: BranchProfile,
    raw: bool,
    focus: Focus,
    loop_timer: Option<LoopTimer>,
    /// Finds a trace by its recorded addresses: the branch, its target, and the next branch or 0.
    trace_at: FxHashMap<(Layout, [u64; 3]), usize>,
    has_history: bool,
    has_call_stacks: bool,
}

impl BranchCollector {
    /// Begins the profile of one recording.
    pub fn new(options: BranchOptions) -> Self {
        let BranchOptions { raw, focus, selection, symbols } = options;
        let (totals, taken, left_out, traces, counts, long) = Default::default();
        let resolver = Resolver::new(selection, symbols, Request::MODULES);
        let profile = BranchProfile { resolver, totals, taken, left_out, loops: None, traces, counts, long };
        BranchCollector {
            profile,
            raw,
            loop_timer: (!focus.is_everything()).then(LoopTimer::default),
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
        let BranchProfile { resolver, traces, counts, long, .. } = &mut self.profile;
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
        if let Some(loops) = &mut self.loop_timer {
            let trace = &traces[index];
            loops.branch(trace);
            match trace.next_range {
                NextRange::Block(end) if next.cycles > 0 => loops.run(trace.to, end, next.cycles),
                _ => loops.interrupt(),
            }
        }
    }

    /// The profile. Fails if the recording, the selection or the focus holds no branch.
    pub fn finish(self) -> Result<BranchProfile> {
        let mut profile = BranchProfile { loops: self.loop_timer.map(|timer| timer.loops), ..self.profile };
        if !self.has_history {
            let found =
                if self.has_call_stacks { "only call stacks (`perf record --call-graph lbr`) in its" } else { "no" };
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
            return Err(Error::Usage(format!(
                "no branch starts or ends in the code of {} or {}{causes}",
                setting("ranges"),
                setting("symbols")
            )));
        }
        for (trace, counts) in profile.traces.iter().zip(&profile.counts) {
            *match trace.next_range {
                NextRange::EndsBeforeItStarts => &mut profile.left_out.backward_ranges,
                NextRange::CrossesModules => &mut profile.left_out.crossing_ranges,
                NextRange::TooLong => &mut profile.left_out.overlong_ranges,
                NextRange::Block(_) | NextRange::Unknown => continue,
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
    let [from, to, block_end] = std::array::from_fn(|index| focus.holds(spaces, addresses[index], locations[index]));
    let in_focus = InFocus { from, to, block_end };
    let [from, to, end] = if raw { addresses.map(Location::raw) } else { locations };
    let [_, start_address, end_address] = addresses;
    let [_, start_place, end_place] = locations;
    let next_range = match end_address.checked_sub(start_address) {
        _ if end_address == 0 => NextRange::Unknown,
        None => NextRange::EndsBeforeItStarts,
        // A file may be mapped twice, so the distance must agree too.
        Some(length) if end_place != (Location { offset: start_place.offset.wrapping_add(length), ..start_place }) => {
            NextRange::CrossesModules
        }
        Some(length) if length > MAX_BLOCK_BYTES => NextRange::TooLong,
        Some(_) => NextRange::Block(end),
    };
    // Looking a function up loads its module's symbols, so functions are looked up only for code in focus.
    let is_timed = !focus.is_everything() && (in_focus.from || in_focus.to);
    let mut function = |at: Location| Some((at.module, is_timed.then(|| spaces.function(at))??.extent.start));
    let functions = [function(locations[0]), function(locations[1])];
    let in_one_function = (functions != [None; 2]).then(|| functions[0] == functions[1]);
    Trace { from, to, next_range, in_focus, in_one_function }
}

impl Sink for BranchCollector {
    #[inline]
    fn record(&mut self, record: Record<'_>) -> Result<()> {
        self.profile.resolver.record(&record);
        if let Record::Branches(origin, stack) = record {
            self.add(origin, stack);
        }
        Ok(())
    }

    fn wants(&self) -> Wants {
        Wants { branches: true, ..Wants::COUNTS }
    }
}
