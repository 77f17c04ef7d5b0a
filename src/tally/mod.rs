//! Totals, their report formats, and the gate.

/// The totals of one or more recordings.
#[derive(Debug, Clone, Default, serde::Serialize)]
pub struct Tally {}
