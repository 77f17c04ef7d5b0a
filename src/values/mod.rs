//! Value profiles: the data addresses or latencies that each code site sees most often.
//!
//! Each site keeps a table of bounded size, so memory grows with the number of
//! sites and not with the length of the recording.

mod collect;
mod frequent;
mod report;

pub use collect::{ValueCollector, ValueOptions};
pub use report::{Field, ValueReport};
