//! Turns hardware-counter recordings into traces, branch analyses and tallies.
//!
//! A source pushes borrowed [`record::Record`]s into a [`record::Sink`]. The sources are [`read::Input`] and,
//! on Linux, `live::Stat`. Each job has a sink:
//!
//! | Job | Start with |
//! |---|---|
//! | A Perfetto, Chrome or CSV timeline | [`convert::Trace`] |
//! | Totals, and limits on them | [`tally::Collector`], [`tally::gate::Gate`] |
//! | Last-branch analysis | [`branches::BranchCollector`] |
//! | Value profiles | [`values::ValueCollector`] |
//!
//! [`events::Machine`] encodes event names, and `live::Counters` measures Rust code. The library prints
//! nothing: it returns [`record::Note`]s and [`Error`]s.
//!
//! ```
//! use cpuperf_import::read::{Input, ReadOptions};
//! use cpuperf_import::tally::Collector;
//! use cpuperf_import::tally::gate::{Gate, Limit, Verdict};
//! use cpuperf_import::track::TrackOptions;
//!
//! let perf_stat = "3000,,instructions,1000,100.00,,\n2000,,cycles,1000,100.00,,\n";
//! let mut input = Input::from_reader("example", perf_stat.as_bytes());
//! let mut collector = Collector::new(input.name(), TrackOptions::default());
//! input.read(&ReadOptions::default(), &mut collector)?;
//! let (tally, _notes) = collector.finish()?;
//! assert_eq!(tally.events[0].total, Some(3000.into()));
//!
//! let gate = Gate { limits: vec![Limit::min("IPC=2")?], ..Gate::default() };
//! assert_eq!(gate.judge(None, &tally)?.verdict, Verdict::Fail);
//! # Ok::<(), cpuperf_import::Error>(())
//! ```

// Much of the crate is private, and only the command uses it.
#![cfg_attr(not(feature = "cli"), allow(dead_code, unused_imports))]

pub mod branches;
mod buffers;
#[cfg(feature = "cli")]
mod cli;
pub mod convert;
pub mod events;
#[cfg(target_os = "linux")]
pub mod live;
pub mod metrics;
mod order;
pub mod output;
pub mod profile;
pub mod read;
pub mod record;
pub mod report;
mod resolve;
pub mod select;
pub mod symbols;
pub mod tally;
pub mod track;
pub mod values;

#[cfg(feature = "cli")]
#[doc(hidden)]
pub use cli::main as run_command;
pub use convert::convert;
pub(crate) use record::setting;
pub use record::{Error, Place, Result};
pub use tally::tally;

// The former paths of modules that have moved.
#[allow(unused_imports)]
use {convert::write, record::cpu_list, report as display, report as document};
