//! Counts and samples events on Linux, through `perf_event_open`.
//!
//! - [`Counters`] measures stretches of this program, for benchmarks.
//! - [`Stat`] counts a command, a process or the machine, and sends the counts to a [`Sink`](crate::record::Sink).

mod binaries;
mod buffers;
mod build_id_cache;
mod command;
mod counter;
mod counter_set;
mod counters;
mod existing;
mod host;
mod hotplug;
mod interrupt;
mod kernel;
mod metric_events;
mod open;
mod perf_file;
mod plan;
mod record_options;
mod recorder;
mod refusal;
mod reporter;
mod ring;
mod running;
mod samplers;
mod sampling;
mod simulate;
mod stat;
mod target;
#[cfg(test)]
mod tests;
mod usage;
mod waits;

pub use counters::{Counters, Measurement, Snapshot};
pub(crate) use interrupt::Interrupt;
pub(crate) use metric_events::WantedMetrics;
pub(crate) use record_options::{CallGraph, Rate, RecordOptions};
pub(crate) use recorder::{Recorded, Recorder};
pub(crate) use running::Ending;
pub(crate) use simulate::Simulator;
pub use stat::{Stat, StatOptions};
pub use target::{Subject, Target};
