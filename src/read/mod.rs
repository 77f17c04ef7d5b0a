//! Recognises inputs by their content, and turns them into [`Record`](crate::record::Record)s.

mod app_trace;
mod bytes;
mod dump;
mod feed;
mod fields;
mod fuchsia;
mod input;
pub(crate) mod perf;
mod text;
mod wild;

pub(crate) use app_trace::AppTrace;
#[doc(hidden)]
pub use bytes::Progress;
pub use input::Input;

use std::path::PathBuf;

/// What a recording may need to be told about itself.
#[derive(Debug, Clone, Default)]
pub struct ReadOptions {
    /// Occurrences per Fuchsia sample. They override the `.cpspec`.
    pub periods: Vec<Period>,
    /// The `.cpspec` that a Fuchsia recording was made with, if it does not lie beside it.
    pub spec: Option<PathBuf>,
    /// The layout of Fuchsia's event ids, for recordings whose content leaves it open.
    pub id_revision: Option<IdRevision>,
    /// Counts the bytes read.
    pub progress: Progress,
}

/// How many occurrences one Fuchsia sample stands for.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Period {
    /// The event's name, or `None` for every sampled event.
    pub event: Option<String>,
    /// The occurrences.
    pub occurrences: u64,
}

/// How a Fuchsia event id divides its 16 bits between group and event.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[doc(hidden)]
pub enum IdRevision {
    /// Until 6 May 2019.
    SixTen,
    /// From 7 May 2019.
    FiveEleven,
}
