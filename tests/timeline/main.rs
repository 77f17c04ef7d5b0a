//! Recordings to timelines: the binary readers, the tracker, the writers and the command.

#[path = "../common/mod.rs"]
mod common;
#[path = "../../examples/generate_trace.rs"]
#[allow(dead_code, reason = "its main is not called")]
mod generate_trace;

mod recorded;
