//! Inputs that are text: `perf stat`, Google Benchmark, Valgrind and saved tallies.

#[path = "../common/mod.rs"]
mod common;
mod corpus;
mod damage;
mod foreign;
mod pasted;
mod perf_stat;
mod reading;
mod simpleperf;
mod totals;
mod valgrind;
