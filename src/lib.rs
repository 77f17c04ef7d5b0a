//! Turns hardware-counter recordings into traces, branch analyses and tallies.

pub mod branches;
pub mod convert;
pub mod cpu_list;
pub mod display;
mod document;
mod error;
pub mod events;
#[cfg(target_os = "linux")]
pub mod live;
pub mod metrics;
mod order;
pub mod output;
pub mod read;
pub mod record;
pub mod select;
pub mod symbols;
pub mod tally;
pub mod track;
pub mod values;
mod window;
mod write;

pub use error::{Error, Place, Result};
