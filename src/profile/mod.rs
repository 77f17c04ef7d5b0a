//! Sums of samples by call stack, and the tables by function or module that follow from them.

mod code;
mod collect;

pub(crate) use code::CodeRow;
pub use code::CodeSplit;
pub(crate) use collect::{Cost, Profile, Profiler};
