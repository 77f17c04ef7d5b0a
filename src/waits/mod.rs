//! Finds where threads were held up: the longest and the most unusual waits, and the sums by stack and by thread.

mod collect;
mod report;
mod stacks;

pub(crate) use collect::{OFF_CPU, WaitCollector};
