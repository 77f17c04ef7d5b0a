//! Sums each event's counts by the function or module in which they were sampled.

use std::sync::Arc;

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

use super::{Cache, Layout, Location, Observer, SymbolOptions, Symbolizer};
use crate::record::{Count, Event, EventId, EventKind, Mode, Note, Origin, Record, Sample, Sink, Wants};
use crate::select::Selection;
use crate::{Error, Result};

/// The row of counts that came without a sample, such as a counter's remainder at the end.
const NO_ADDRESS: &str = "[no address]";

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

/// Each function's shares by event id, under its name and its module's path.
type Rows = IndexMap<(Option<Arc<str>>, String), Vec<CodeShare>, FxBuildHasher>;

/// A sink that makes a [`CodeTable`]. A sample counts wholly for the code at its address.
pub struct CodeTotals {
    split: CodeSplit,
    observer: Observer,
    events: Vec<Event>,
    rows: Rows,
    row_at: Cache<(Layout, u64, Mode), usize>,
    has_addresses: bool,
}

impl CodeTotals {
    /// Begins the totals of one recording.
    pub fn new(split: CodeSplit, selection: Selection, symbols: SymbolOptions) -> Self {
        let observer = Observer::new(selection, symbols);
        let (events, rows, row_at) = Default::default();
        CodeTotals { split, observer, events, rows, row_at, has_addresses: false }
    }

    #[inline]
    fn add(&mut self, origin: &Origin, counts: &[Count], sample: Option<&Sample<'_>>) -> Result<()> {
        self.has_addresses |= sample.is_some();
        let Observer { selector, symbolizer, .. } = &mut self.observer;
        if !(counts.iter().any(|count| selector.keeps(origin, count.event))) {
            return Ok(());
        }
        let pid = origin.task.map(|task| task.pid);
        let row = match sample {
            Some(sample) => self.row_at.get_or((symbolizer.layout(pid), sample.pc, sample.mode), || {
                let location = symbolizer.locate(pid, sample.mode, sample.pc);
                row_of(&mut self.rows, self.split, symbolizer, Some(location))
            }),
            None => row_of(&mut self.rows, self.split, symbolizer, None),
        };
        let shares = &mut self.rows[row];
        for count in counts {
            if shares.len() <= count.event.index() {
                shares.resize(count.event.index() + 1, CodeShare::default());
            }
            let share = &mut shares[count.event.index()];
            let too_large = || Error::Unusable("an event's total does not fit in 64 bits".into());
            share.total = share.total.checked_add(count.amount).ok_or_else(too_large)?;
            share.samples += u64::from(count.is_sample);
        }
        Ok(())
    }

    /// The table. Fails if the recording has no sampled addresses, or if the selection matches nothing.
    pub fn finish(self) -> Result<CodeTable> {
        if !self.has_addresses {
            let cause = "it has no sampled addresses, so its counts belong to no code; `perf record` takes samples";
            return Err(Error::Unusable(cause.into()));
        }
        self.observer.check_selection()?;
        let is_kept = |(id, event): &(u32, Event)| {
            event.kind == EventKind::Count && self.observer.selector.keeps_event(EventId(*id))
        };
        let (ids, events): (Vec<u32>, Vec<Event>) = (0..).zip(self.events).filter(is_kept).unzip();
        let rows = self.rows.into_iter().map(|((function, path), shares)| CodeRow {
            function: function.map(|name| name.to_string()),
            module: super::modules::file_name(&path).into(),
            path,
            shares: ids.iter().map(|&id| shares.get(id as usize).copied().unwrap_or_default()).collect(),
        });
        let mut rows: Vec<_> =
            rows.filter(|row| row.shares.iter().any(|share| *share != CodeShare::default())).collect();
        rows.sort_unstable_by(|a, b| (&b.shares, &a.function, &a.path).cmp(&(&a.shares, &b.function, &b.path)));
        Ok(CodeTable { events, rows, notes: self.observer.symbolizer.notes() })
    }
}

fn row_of(rows: &mut Rows, split: CodeSplit, symbolizer: &mut Symbolizer, location: Option<Location>) -> usize {
    let function = (split == CodeSplit::Function).then(|| location.map_or(NO_ADDRESS.into(), |at| symbolizer.name(at)));
    let path = location.map_or(NO_ADDRESS, |at| &symbolizer.module(at.module).path);
    let row = rows.entry((function, path.into()));
    let index = row.index();
    row.or_default();
    index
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
