//! Turns hardware-counter recordings into traces, branch analyses and tallies.
//!
//! [`convert()`] and [`tally()`] each do a whole job in one call:
//!
//! ```no_run
//! let converted = cpuperf_import::convert(&["perf.data"], "perf.pftrace", &Default::default())?;
//! converted.notes.iter().for_each(|note| eprintln!("{note}"));
//!
//! let (tally, _notes) = cpuperf_import::tally(&["perf.data"], &Default::default())?;
//! tally.metrics.iter().for_each(|metric| println!("{}: {}", metric.name, metric.value));
//! # Ok::<(), cpuperf_import::Error>(())
//! ```
//!
//! The library prints nothing. It returns [`record::Note`]s, each with a [`record::NoteKind`], and [`Error`]s.
//! With `default-features = false`, the command line and its dependencies are not built.
//!
//! Beneath those calls, a source pushes borrowed [`record::Record`]s into a [`record::Sink`]. The sources are
//! [`read::Input`] and, on Linux, `live::Stat`. Each job has a sink:
//!
//! | Job | Start with |
//! |---|---|
//! | A Perfetto, Chrome or CSV timeline | [`convert::Trace`] |
//! | Totals, and limits on them | [`tally::Collector`], [`tally::gate::Gate`] |
//! | Last-branch analysis | [`branches::BranchCollector`] |
//! | Value profiles | [`values::ValueCollector`] |
//!
//! [`events::Machine`] encodes event names, and `live::Counters` measures Rust code. Any release may add
//! fields and variants, so build options from their `Default`. What these pages do not show is not API.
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
mod profile;
pub mod read;
pub mod record;
#[doc(hidden)]
pub mod report;
mod resolve;
pub mod select;
pub mod symbols;
pub mod tally;
pub mod track;
pub mod values;
#[doc(hidden)]
pub mod waits;

#[cfg(feature = "cli")]
#[doc(hidden)]
pub use cli::main as run_command;
#[doc(inline)]
pub use convert::convert;
pub(crate) use record::setting;
#[doc(inline)]
pub use record::{Error, Place, Result};
#[doc(inline)]
pub use tally::tally;
