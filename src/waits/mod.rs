//! Finds where threads were held up: the longest and the most unusual waits, and the sums by stack and by thread.

mod collect;
mod places;
mod report;
mod stacks;

pub(crate) use collect::OFF_CPU;
pub use collect::WaitCollector;
pub use report::Report;
