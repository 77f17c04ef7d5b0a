//! Figures derived from several events: IPC, miss rates, top-down shares, perf's metrics and users' own formulas.
//!
//! `bind` finds which metrics a set of events allows. Callers sum the counts
//! first and ask for `Metric::value` last, so that ratios are never averaged.
//! To add a built-in metric, add it to a file in `builtin/`.

mod binding;
mod builtin;
mod catalog;
mod ceiling;
mod copies;
mod expand;
mod expr;
mod facts;
mod formula;
mod grammar;
mod metric;
mod perf_tables;
mod plan;
mod vendor;

pub(crate) use crate::events::name::{EventName, Scope, is_common_event};
pub(crate) use binding::{Bound, bind, require_events};
pub(crate) use catalog::Signal;
pub(crate) use ceiling::Ceiling;
#[doc(hidden)]
pub use facts::Processor;
pub use formula::Formula;
pub(crate) use formula::Origin;
pub(crate) use metric::{Metric, SAMPLES_PER_RATIO, Sampling};
#[doc(hidden)]
pub use perf_tables::PerfTables;
pub(crate) use plan::{Plan, plan};

/// Which metrics to derive besides the built-in ones, and what to assume of the machine.
#[derive(Debug, Clone, Default)]
pub struct MetricOptions {
    /// Further metrics. Each replaces a built-in metric of the same name.
    pub formulas: Vec<Formula>,
    /// The processor's id, such as `GenuineIntel-6-8F-8` or an Arm MIDR, for recordings that do not state it.
    pub cpu_model: Option<String>,
    /// Values for the constants of formulas, such as `smt_on`.
    pub constants: Vec<(String, f64)>,
    /// perf's own metrics.
    pub perf_tables: Option<PerfTables>,
}
