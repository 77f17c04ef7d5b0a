//! Reads a recording's samples into a table of values for each site.

use std::cmp::Reverse;
use std::num::{NonZeroU64, NonZeroUsize};

use rustc_hash::FxHashMap;

use super::frequent::Frequent;
use super::report::{Field, SCHEMA, Value, ValueCount, ValueReport, ValueSite};
use crate::record::{EventId, Note, NoteKind, Record, Sample, Sink, Wants};
use crate::report::{SizeRange, counted};
use crate::resolve::{Address, Location, Request, Resolver};
use crate::select::Selection;
use crate::symbols::SymbolOptions;
use crate::{Error, Result};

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
    resolver: Resolver,
    /// An address or a weight means something else for each event, so each event has its own table at a site.
    sites: FxHashMap<(EventId, Location), Frequent>,
    without_value: u64,
    has_values: bool,
}

impl ValueCollector {
    /// Begins the profile of one recording.
    pub fn new(options: ValueOptions) -> Self {
        let resolver = Resolver::new(options.selection.clone(), options.symbols.clone(), Request::MODULES);
        ValueCollector { options, resolver, sites: FxHashMap::default(), without_value: 0, has_values: false }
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

    /// The report on the `top` sites with the most samples, or on all, with notes about the recording.
    pub fn finish(mut self, top: Option<usize>) -> Result<(ValueReport, Vec<Note>)> {
        let (noun, flag) = if self.options.field == Field::Latency { ("weight", "-W") } else { ("data address", "-d") };
        if !self.has_values {
            return Err(Error::Unusable(format!(
                "none of its samples has a {noun}; `perf mem record` records them, \
                 as does `perf record {flag}` with an event that supplies them"
            )));
        }
        self.resolver.check_selection()?;
        let spaces = &mut self.resolver.spaces;
        let mut sites: Vec<_> =
            self.sites.iter().map(|(&(event, at), table)| (spaces.address(at), at, event, table)).collect();
        sites.sort_unstable_by_key(|&(address, at, event, table)| (Reverse(table.occurrences()), address, at, event));
        let value = |value: u64| match self.options.field {
            Field::Latency => Value::Latency(SizeRange::of(value)),
            _ => Value::Address(Address(value)),
        };
        let listed = sites.iter().take(top.unwrap_or(usize::MAX)).map(|&(address, at, event, table)| ValueSite {
            address,
            code: spaces.describe(at),
            event: self.resolver.events[event.index()].label(),
            samples: table.occurrences(),
            unlisted_at_most: table.missing_at_most(),
            values: (table.ranked().into_iter())
                .map(|(key, estimate)| ValueCount { value: value(key), count: estimate.count, error: estimate.error })
                .collect(),
        });
        let report = ValueReport {
            schema: SCHEMA,
            complete: self.resolver.complete,
            of: self.options.field,
            max_values: self.options.max_values.get(),
            samples: self.sites.values().map(Frequent::occurrences).sum(),
            without_value: self.without_value,
            distinct_sites: sites.len(),
            sites: listed.collect(),
        };
        let mut notes = self.resolver.notes();
        if self.without_value > 0 {
            notes.push(
                NoteKind::LeftOut.info(format!("left out {} without a {noun}", counted(self.without_value, "sample"))),
            );
        }
        Ok((report, notes))
    }
}

impl Sink for ValueCollector {
    #[inline]
    fn record(&mut self, record: Record<'_>) -> Result<()> {
        let selected = self.resolver.record(&record).samples.first().map(|sample| sample.event);
        let Record::Counts(origin, [_, ..], Some(sample)) = record else { return Ok(()) };
        let value = self.value_of(sample);
        self.has_values |= value.is_some();
        match (selected, value) {
            (Some(event), Some(value)) => {
                let spaces = &mut self.resolver.spaces;
                let site = spaces.locate(&spaces.view(origin.task.map(|task| task.pid)), sample.mode, sample.pc);
                let site = if self.options.raw { Location::raw(sample.pc) } else { site };
                self.sites.entry((event, site)).or_default().add(value, self.options.max_values);
            }
            (Some(_), None) => self.without_value += 1,
            (None, _) => {}
        }
        Ok(())
    }

    fn wants(&self) -> Wants {
        Wants { weights: self.options.field == Field::Latency, ..Wants::COUNTS }
    }
}
