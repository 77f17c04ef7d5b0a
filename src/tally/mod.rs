//! Totals, their report formats, and the gate.
//!
//! A [`Collector`] makes a [`Tally`] of one recording, a [`Merger`] adds tallies
//! up, and a [`gate::Gate`] judges them against limits.

mod amount;
mod benchmark;
mod breakdown;
mod code;
mod collect;
mod commands;
mod derived;
pub(crate) mod diff;
mod event;
mod export;
pub mod gate;
mod impossible;
mod load;
mod merge;
mod model;
mod moments;
mod ranking;
mod report;
mod rows;
mod saved;
mod source;
mod sparklines;
mod spellings;
mod topdown;
pub(crate) mod units;

pub use amount::Amount;
pub use collect::Collector;
pub(crate) use event::Shares;
pub use event::{By, EventTotal};
pub use load::TallyOptions;
#[doc(hidden)]
pub use load::tally;
pub(crate) use load::{Recordings, uncompressed};
pub use merge::Merger;
pub(crate) use model::{Diagnostics, RankedMoment, RunInfo};
pub use model::{MetricValue, Tally};
#[doc(hidden)]
pub use moments::tally_moments;
#[doc(hidden)]
pub use ranking::Ranking;
pub(crate) use sparklines::Sparklines;
