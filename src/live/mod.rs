//! Counts and samples events on Linux, through `perf_event_open`.
//!
//! - [`Counters`] measures stretches of this program, for benchmarks.
//! - [`Stat`] counts a command, a process or the machine, and sends the counts to a [`Sink`](crate::record::Sink).
//! - [`Recorder`] samples them into a perf.data file.

mod counter;
mod counter_set;
mod counters;
mod existing;
mod host;
mod interrupt;
mod perf_file;
mod plan;
mod readings;
mod recorder;
mod refusal;
mod reporter;
mod ring;
mod sampling;
mod simulate;
mod stat;
mod target;
mod usage;

pub use counters::{Counters, Measurement, Snapshot};
pub use interrupt::Interrupt;
pub use recorder::{Recorded, Recorder, Recording};
pub use sampling::{Rate, RecordOptions};
pub(crate) use simulate::Simulator;
pub use stat::{Stat, StatOptions};
pub use target::{Ending, Subject, Target};
