//! Last-branch analysis: hot and mispredicted edges, cycles per block, and profiles for compilers.
//!
//! A [`BranchCollector`] reads a recording into a profile, which
//! counts each distinct *trace*: a taken branch, with the straight-line code
//! that ran after it. Reports and exports are different sums over the traces, so
//! memory grows only with the number of distinct branches.
//!
//! ```no_run
//! use cpuperf_import::branches::{BranchCollector, BranchOptions, Order};
//! use cpuperf_import::read::{Input, ReadOptions};
//!
//! let mut collector = BranchCollector::new(BranchOptions::default());
//! Input::open("perf.data").read(&ReadOptions::default(), &mut collector)?;
//! for site in collector.finish()?.report(Order::Mispredicted, Some(10))?.sites {
//!     println!("{}: {:?} of {}", site.from, site.mispredicted, site.count);
//! }
//! # Ok::<(), cpuperf_import::Error>(())
//! ```

mod collect;
mod cycles;
mod export;
mod focus;
mod loops;
mod model;
mod profile;
mod report;
mod text;

pub use collect::{BranchCollector, BranchOptions};
pub(crate) use export::Export;
pub use focus::Focus;
pub use model::BranchReport;
pub use report::Order;
