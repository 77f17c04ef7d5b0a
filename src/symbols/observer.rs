//! What every analysis of code addresses keeps track of while it reads a recording.

use super::{Lookahead, SymbolOptions, Symbolizer};
use crate::Result;
use crate::record::{Nanos, Record, Severity};
use crate::select::{Selection, Selector};

pub(crate) struct Observer {
    pub(crate) selector: Selector,
    pub(crate) symbolizer: Symbolizer,
    /// Whether the source has delivered the whole recording.
    pub(crate) complete: bool,
    latest: Option<Nanos>,
}

impl Observer {
    pub(crate) fn new(selection: Selection, symbols: SymbolOptions, ahead: Lookahead) -> Self {
        Observer {
            selector: Selector::new(selection),
            symbolizer: Symbolizer::reading_ahead(symbols, ahead),
            complete: true,
            latest: None,
        }
    }

    #[inline]
    pub(crate) fn observe(&mut self, record: &Record<'_>) {
        self.selector.observe(record);
        self.symbolizer.observe(record);
        match record {
            Record::Counts(origin, ..) | Record::Branches(origin, _) => self.latest = self.latest.max(origin.time),
            Record::Note(note) => self.complete &= note.severity != Severity::Incomplete,
            _ => {}
        }
    }

    /// Refuses a selection that matched nothing.
    pub(crate) fn check_selection(&self) -> Result<()> {
        self.selector.check(self.latest)
    }
}
