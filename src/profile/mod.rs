//! Sums of samples by call stack, and the tables and files that follow from them.

mod calls;
mod causes;
mod code;
mod collect;
mod folded;
mod names;
mod paths;
mod pprof;

pub(crate) use causes::Part;
pub(crate) use code::CodeSplit;
pub(crate) use code::{CodeRow, View};
pub(crate) use collect::{Cost, Profile, Profiler};
pub(crate) use folded::FlameGraph;
pub(crate) use names::{FunctionPattern, stable_name};
pub(crate) use paths::Paths;
