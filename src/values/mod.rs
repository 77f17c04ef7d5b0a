//! Value profiles: the data addresses or latencies that each code site sees most often.
//!
//! Each site keeps a table of bounded size, so memory grows with the number of
//! sites and not with the length of the recording.

mod collect;
mod frequent;
mod report;
mod size_range;

pub use collect::{Field, ValueCollector, ValueOptions};
pub use report::{SCHEMA, Value, ValueCount, ValueReport, ValueSite};
pub use size_range::SizeRange;
