//! Recordings to timelines: the binary readers, the tracker, the writers and the command.

#[path = "../common/mod.rs"]
mod common;
#[path = "../../examples/generate_trace.rs"]
#[allow(dead_code, reason = "its main is not called")]
mod generate_trace;

mod app_trace;
mod blocks;
mod command;
mod conservation;
#[cfg(unix)]
mod corpus;
mod damage;
mod fit;
mod folder;
mod fuchsia;
mod fuchsia_defects;
mod names;
#[cfg(unix)]
mod outside;
mod perf;
mod perf_file;
#[cfg(unix)]
mod plausible;
#[cfg(unix)]
mod process;
mod rates;
mod recorded;
mod stream;
mod viewer;
mod waits;
