//! Sums each event's counts by the function or module in which they were sampled.

use rustc_hash::FxHashMap;

use super::modules::file_name;
use super::symbolizer::Function;
use super::{Location, Lookahead, ModuleIndex, Observer, SymbolOptions, Symbolizer};
use crate::record::{Count, Event, EventId, EventKind, Note, Origin, Record, Sample, Sink, Wants};
use crate::select::Selection;
use crate::{Error, Result};

/// The row of counts that came without a sample, such as a counter's remainder at the end.
const NO_ADDRESS: &str = "[no address]";
/// Counts are summed this many at a time. In a tight loop, their cache misses overlap.
const BATCH: usize = 4096;

/// The kinds of code that counts can be split among.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CodeSplit {
    /// By function. Inlined code counts for the function that holds it.
    Function,
    /// By program, library or kernel module.
    Module,
}

/// The totals of one recording, by function or module.
#[derive(Debug, Clone)]
pub struct CodeTable {
    /// The selected events that add up, in the recording's order.
    pub events: Vec<Event>,
    /// The rows, by falling count of the first event, then of the next, then by name.
    pub rows: Vec<CodeRow>,
    /// What could not be named.
    pub notes: Vec<Note>,
}

/// One function's or module's part of each event.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CodeRow {
    /// The function's name, or `module+0xoffset`; `None` when split by module.
    pub function: Option<String>,
    /// The module's file name, such as `libc.so.6`.
    pub module: String,
    /// The module's path on the recorded machine.
    pub path: String,
    /// Its part of each of [`CodeTable::events`].
    pub shares: Vec<CodeShare>,
}

/// One event's counts in one piece of code.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct CodeShare {
    /// The sum, in units of 10^-[`Event::decimals`].
    pub total: u64,
    /// The samples behind it.
    pub samples: u64,
}

impl CodeShare {
    #[inline]
    fn add(&mut self, other: CodeShare) -> Result<()> {
        let too_large = || Error::Unusable("an event's total does not fit in 64 bits".into());
        self.total = self.total.checked_add(other.total).ok_or_else(too_large)?;
        self.samples += other.samples;
        Ok(())
    }
}

/// A [`Location`] with an event in the room that its padding would take.
type Key = (ModuleIndex, u64, EventId);

/// A sink that makes a [`CodeTable`]. A sample counts wholly for the code at its address.
///
/// It sums by address, and names the addresses at the end, when their symbols have been read meanwhile.
pub struct CodeTotals {
    split: CodeSplit,
    observer: Observer,
    events: Vec<Event>,
    sums: FxHashMap<Key, CodeShare>,
    batch: Vec<(Key, CodeShare)>,
    without_address: FxHashMap<EventId, CodeShare>,
    has_addresses: bool,
}

impl CodeTotals {
    /// Begins the totals of one recording.
    pub fn new(split: CodeSplit, selection: Selection, symbols: SymbolOptions) -> Self {
        let ahead = if split == CodeSplit::Function { Lookahead::Symbols } else { Lookahead::Nothing };
        let observer = Observer::new(selection, symbols, ahead);
        let (events, sums, batch, without_address) = Default::default();
        CodeTotals { split, observer, events, sums, batch, without_address, has_addresses: false }
    }

    #[inline]
    fn add(&mut self, origin: &Origin, counts: &[Count], sample: Option<&Sample<'_>>) -> Result<()> {
        self.has_addresses |= sample.is_some();
        let Observer { selector, symbolizer, .. } = &mut self.observer;
        let location = sample.map(|sample| symbolizer.locate_sample(origin, sample));
        for count in counts.iter().filter(|count| selector.keeps(origin, count.event)) {
            let share = CodeShare { total: count.amount, samples: count.is_sample.into() };
            match location {
                Some(Location { module, offset }) => {
                    let offset = if self.split == CodeSplit::Function { offset } else { 0 };
                    self.batch.push(((module, offset, count.event), share));
                }
                None => self.without_address.entry(count.event).or_default().add(share)?,
            }
        }
        if self.batch.len() < BATCH { Ok(()) } else { self.sum_batch() }
    }

    fn sum_batch(&mut self) -> Result<()> {
        self.batch.drain(..).try_for_each(|(key, share)| self.sums.entry(key).or_default().add(share))
    }

    /// The table. Fails if the recording has no sampled addresses, or if the selection matches nothing.
    pub fn finish(mut self) -> Result<CodeTable> {
        if !self.has_addresses {
            let cause = "it has no sampled addresses, so its counts belong to no code; `perf record` takes samples";
            return Err(Error::Unusable(cause.into()));
        }
        self.observer.check_selection()?;
        self.sum_batch()?;
        let Observer { selector, symbolizer, .. } = &mut self.observer;
        let is_kept = |(id, event): &(EventId, Event)| event.kind == EventKind::Count && selector.keeps_event(*id);
        let (ids, events): (Vec<_>, Vec<_>) = (0..).map(EventId).zip(self.events).filter(is_kept).unzip();

        let by_function = self.split == CodeSplit::Function;
        let mut sums: Vec<(Key, CodeShare)> = self.sums.into_iter().collect();
        sums.sort_unstable_by_key(|&((module, offset, _), _)| (module, offset));
        let mut rows = Rows { ids, rows: FxHashMap::default() };
        let mut rest = &sums[..];
        while let [((module, offset, _), _), ..] = *rest {
            let (name, last) = if by_function { stretch(symbolizer, Location { module, offset }) } else { (None, 0) };
            let length = rest.iter().take_while(|((other, at, _), _)| *other == module && *at <= last).count();
            let shares = rest[..length].iter().map(|&((.., event), share)| (event, share));
            rows.add(name, &symbolizer.module(module).path, shares)?;
            rest = &rest[length..];
        }
        rows.add(by_function.then(|| NO_ADDRESS.into()), NO_ADDRESS, self.without_address.into_iter())?;
        Ok(CodeTable { events, rows: rows.ranked(), notes: symbolizer.notes() })
    }
}

/// A location's name, and the last offset that shares it.
fn stretch(symbolizer: &mut Symbolizer, location: Location) -> (Option<String>, u64) {
    match symbolizer.function(location) {
        Some(Function { name, .. }) if symbolizer.module(location.module).is_generated() => {
            (Some(name.to_string()), location.offset)
        }
        Some(Function { name, extent }) => (Some(name.to_string()), (extent.end - 1).max(location.offset)),
        None => (Some(symbolizer.placeholder(location)), location.offset),
    }
}

struct Rows {
    /// The events that have a column, in rising order.
    ids: Vec<EventId>,
    /// By function and path.
    rows: FxHashMap<(Option<String>, String), Vec<CodeShare>>,
}

impl Rows {
    fn add(
        &mut self,
        function: Option<String>,
        path: &str,
        shares: impl Iterator<Item = (EventId, CodeShare)>,
    ) -> Result<()> {
        let row =
            self.rows.entry((function, path.into())).or_insert_with(|| vec![CodeShare::default(); self.ids.len()]);
        for (event, share) in shares {
            if let Ok(column) = self.ids.binary_search(&event) {
                row[column].add(share)?;
            }
        }
        Ok(())
    }

    fn ranked(self) -> Vec<CodeRow> {
        let rows =
            self.rows.into_iter().filter(|(_, shares)| shares.iter().any(|share| *share != CodeShare::default()));
        let rows =
            rows.map(|((function, path), shares)| CodeRow { function, module: file_name(&path).into(), path, shares });
        let mut rows: Vec<CodeRow> = rows.collect();
        rows.sort_unstable_by(|a, b| (&b.shares, &a.function, &a.path).cmp(&(&a.shares, &b.function, &b.path)));
        rows
    }
}

impl Sink for CodeTotals {
    #[inline]
    fn record(&mut self, record: Record<'_>) -> Result<()> {
        self.observer.observe(&record);
        match record {
            Record::Counts(origin, counts, sample) => self.add(origin, counts, sample)?,
            Record::Event(_, event) => self.events.push(event.clone()),
            _ => {}
        }
        Ok(())
    }

    fn wants(&self) -> Wants {
        Wants::COUNTS
    }
}
