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
mod formula;
mod grammar;
mod metric;
mod options;
mod perf_tables;
mod plan;
mod vendor;

pub(crate) use crate::events::name::{EventName, Scope, is_common_event};
pub(crate) use binding::{Bound, bind, require_events};
pub(crate) use catalog::Signal;
pub(crate) use ceiling::Ceiling;
pub use formula::Formula;
pub(crate) use metric::{Metric, Origin, SAMPLES_PER_RATIO, Sampling};
pub use options::MetricOptions;
#[doc(hidden)]
pub use options::Processor;
#[doc(hidden)]
pub use perf_tables::PerfTables;
pub(crate) use plan::{Plan, plan};
