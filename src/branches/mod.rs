//! Last-branch analysis: hot and mispredicted edges, cycles per block, and profiles for compilers.
//!
//! A [`BranchCollector`] reads a recording into a [`BranchProfile`], which
//! counts each distinct *trace*: a taken branch, with the straight-line code
//! that ran after it. Reports and exports are different sums over those, so
//! memory grows only with the number of distinct branches.

mod collect;
mod cycles;
mod export;
mod focus;
mod loops;
mod model;
mod report;
mod text;

pub use collect::{BranchCollector, BranchOptions, BranchProfile};
pub use cycles::{CycleBin, Cycles};
pub use export::Export;
pub use focus::Focus;
pub use model::{Block, BranchReport, Distinct, Edge, LeftOut, Loop, SCHEMA, Site, Target, Totals};
pub use report::Order;
