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

extern crate self as cpuperf_import;

pub mod branches;
mod cli;
pub mod convert;
pub mod cpu_list;
pub mod display;
mod document;
mod error;
pub mod events;
mod golden;
#[cfg(target_os = "linux")]
pub mod live;
pub mod metrics;
mod order;
pub mod output;
pub mod profile;
pub mod read;
pub mod record;
mod recycle;
mod resolve;
pub mod select;
#[path = "cli/spelling.rs"]
mod spelling;
pub mod symbols;
pub mod tally;
pub mod track;
pub mod values;
mod window;
mod write;

pub(crate) use error::setting;
pub use error::{Error, Place, Result};

/// Runs the `cpuperf-import` command with this process's arguments.
#[doc(hidden)]
pub fn run_command() -> std::process::ExitCode {
    error::OPTION_SPELLING.get_or_init(|| spelling::flag_of);
    cli::main()
}
