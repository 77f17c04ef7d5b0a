//! Reads a recording's samples into a table of values for each site.

use std::cmp::Reverse;
use std::num::{NonZeroU64, NonZeroUsize};

use rustc_hash::FxHashMap;
use serde::Serialize;

use super::frequent::Frequent;
use super::{SCHEMA, SizeRange, Value, ValueCount, ValueReport, ValueSite};
use crate::display::counted;
use crate::record::{Count, EventId, Note, Origin, Record, Sample, Sink, Wants};
use crate::select::Selection;
use crate::symbols::{Address, Location, Lookahead, Observer, SymbolOptions};
use crate::{Error, Result};

/// What is profiled.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Field {
    /// The data address
    Address,
    /// The cache line of the data address
    Line,
    /// The page of the data address
    Page,
    /// The sample's weight, which for loads is a latency in cycles
    Latency,
}

/// What to profile, and in how much detail.
#[derive(Debug, Clone)]
pub struct ValueOptions {
    /// The profiled field.
    pub field: Field,
    /// The bytes in a cache line.
    pub line_size: NonZeroU64,
    /// The bytes in a page.
    pub page_size: NonZeroU64,
    /// The size N of each site's table. A value with more than 1/N of the site's samples is kept.
    pub max_values: NonZeroUsize,
    /// Whether sites are the recorded addresses, and not places in modules.
    pub raw: bool,
    /// The part of the recording to read.
    pub selection: Selection,
    /// Where names come from.
    pub symbols: SymbolOptions,
}

/// A sink that makes a [`ValueReport`].
pub struct ValueCollector {
    options: ValueOptions,
    observer: Observer,
    events: Vec<String>,
    /// Different events mean different things by an address or a weight, so they never share a table.
    sites: FxHashMap<(EventId, Location), Frequent>,
    without_value: u64,
    has_values: bool,
}

impl ValueCollector {
    /// Begins the profile of one recording.
    pub fn new(options: ValueOptions) -> Self {
        let observer = Observer::new(options.selection.clone(), options.symbols.clone(), Lookahead::Nothing);
        let (events, sites) = Default::default();
        ValueCollector { options, observer, events, sites, without_value: 0, has_values: false }
    }

    /// The kernel stores 0 where the hardware gave no address or weight.
    #[inline]
    fn value_of(&self, sample: &Sample<'_>) -> Option<u64> {
        let address = sample.data_address.filter(|&address| address != 0);
        match self.options.field {
            Field::Address => address,
            Field::Line => address.map(|address| address - address % self.options.line_size),
            Field::Page => address.map(|address| address - address % self.options.page_size),
            Field::Latency => sample.weight.filter(|&weight| weight != 0).map(|weight| SizeRange::of(weight).min),
        }
    }

    #[inline]
    fn add(&mut self, origin: &Origin, counts: &[Count], sample: &Sample<'_>) {
        let value = self.value_of(sample);
        self.has_values |= value.is_some();
        let Observer { selector, symbolizer, .. } = &mut self.observer;
        let Some(&Count { event, .. }) = counts.iter().find(|count| selector.keeps(origin, count.event)) else {
            return;
        };
        let Some(value) = value else {
            self.without_value += 1;
            return;
        };
        let site = if self.options.raw { Location::raw(sample.pc) } else { symbolizer.locate_sample(origin, sample) };
        self.sites.entry((event, site)).or_default().add(value, self.options.max_values);
    }

    /// The report on the `top` sites with the most samples, or on all, and what the user should know of it.
    pub fn finish(mut self, top: Option<usize>) -> Result<(ValueReport, Vec<Note>)> {
        let (noun, flag) = if self.options.field == Field::Latency { ("weight", "-W") } else { ("data address", "-d") };
        if !self.has_values {
            return Err(Error::Unusable(format!(
                "none of its samples has a {noun}; `perf mem record` records them, \
                 as does `perf record {flag}` with an event that supplies them"
            )));
        }
        self.observer.check_selection()?;
        let symbolizer = &mut self.observer.symbolizer;
        let mut sites: Vec<_> =
            self.sites.iter().map(|(&(event, at), table)| (symbolizer.address(at), at, event, table)).collect();
        sites.sort_unstable_by_key(|&(address, at, event, table)| (Reverse(table.occurrences()), address, at, event));
        let value = |value: u64| match self.options.field {
            Field::Latency => Value::Latency(SizeRange::of(value)),
            _ => Value::Address(Address(value)),
        };
        let listed = sites.iter().take(top.unwrap_or(usize::MAX)).map(|&(address, at, event, table)| ValueSite {
            address,
            code: symbolizer.describe(at),
            event: self.events[event.index()].clone(),
            samples: table.occurrences(),
            unlisted_at_most: table.missing_at_most(),
            values: (table.ranked().into_iter())
                .map(|(key, estimate)| ValueCount { value: value(key), count: estimate.count, error: estimate.error })
                .collect(),
        });
        let report = ValueReport {
            schema: SCHEMA,
            complete: self.observer.complete,
            of: self.options.field,
            max_values: self.options.max_values.get(),
            samples: self.sites.values().map(Frequent::occurrences).sum(),
            without_value: self.without_value,
            distinct_sites: sites.len(),
            sites: listed.collect(),
        };
        let mut notes = symbolizer.notes();
        if self.without_value > 0 {
            notes.push(Note::info(format!("left out {} without a {noun}", counted(self.without_value, "sample"))));
        }
        Ok((report, notes))
    }
}

impl Sink for ValueCollector {
    #[inline]
    fn record(&mut self, record: Record<'_>) -> Result<()> {
        self.observer.observe(&record);
        match record {
            Record::Counts(origin, counts, Some(sample)) => self.add(origin, counts, sample),
            Record::Event(_, event) => self.events.push(event.label()),
            _ => {}
        }
        Ok(())
    }

    fn wants(&self) -> Wants {
        Wants { weights: self.options.field == Field::Latency, ..Wants::COUNTS }
    }
}
