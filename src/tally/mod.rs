//! Totals, their report formats, and the gate.

mod amount;
mod model;
mod saved;

pub use amount::Amount;
pub use model::{Diagnostics, EventTotal, MetricValue, RunInfo, Shares, Tally};
pub use saved::SCHEMA;
