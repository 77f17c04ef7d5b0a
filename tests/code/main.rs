//! Function names, branch analysis and value profiles.

#[path = "../common/mod.rs"]
mod common;

mod branches;
mod recording;
mod stored;
mod values;

#[cfg(target_os = "linux")]
mod against_perf;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod containers;
#[cfg(target_os = "linux")]
mod debuginfod;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod exports;
#[cfg(target_os = "linux")]
mod files;
#[cfg(target_os = "linux")]
mod flame_graph;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod generated;
#[cfg(target_os = "linux")]
mod program;
#[cfg(target_os = "linux")]
mod unwinding;
