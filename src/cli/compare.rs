//! The `compare` command.
#![cfg_attr(not(target_os = "linux"), allow(dead_code, reason = "the flags are parsed, and then refused"))]

#[cfg(target_os = "linux")]
mod command;
#[cfg(target_os = "linux")]
mod profile;
#[cfg(target_os = "linux")]
mod run;

use std::path::PathBuf;

use super::gate_flags::{LimitFlags, VerdictFlags};
use crate::record::Nanos;
use crate::report::parse_time;

#[cfg(target_os = "linux")]
pub use run::run;

const EXAMPLES: &str = "\
Examples:
  cpuperf-import compare 'old/app in.txt' 'new/app in.txt'     compare, with no limit
  cpuperf-import compare old/app new/app --limit 'task-clock=+10%' --limit 'max-rss=+5%'
  cpuperf-import compare old/app new/app --simulate --limit 'instructions=+2%'
  cpuperf-import compare old/bench new/bench --limits limits.toml -o report.xml

Exit status:
  0  every limit was kept
  1  a limit was broken
  2  wrong usage, or a command could not be started
  3  no limit was broken, but one could not be judged, or a command failed";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The command to compare with, in quotes; a shell runs it only if it needs one
    base: String,
    /// The command to judge
    head: String,
    /// Events, as perf or libpfm4 spells them [default: those of `stat`]
    #[arg(short, long = "event", value_name = "NAME,...")]
    events: Vec<String>,
    /// Count instructions under Valgrind, for a machine without hardware counters
    #[arg(long)]
    simulate: bool,
    /// Run the commands without address randomisation, which steadies their counts
    #[arg(long)]
    no_aslr: bool,
    /// Let the commands use the terminal; otherwise their output is dropped, and errors are shown on failure
    #[arg(long)]
    show_output: bool,
    /// After a broken limit, do not run each side once more to find the functions behind it
    #[arg(long)]
    no_explain: bool,
    #[command(flatten)]
    runs: RunFlags,
    #[command(flatten)]
    limits: LimitFlags,
    #[command(flatten)]
    report: VerdictFlags,
    /// Also save BASE's runs as a tally
    #[arg(long, value_name = "FILE")]
    save_base: Option<PathBuf>,
    /// Also save HEAD's runs as a tally
    #[arg(long, value_name = "FILE")]
    save_head: Option<PathBuf>,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Runs")]
struct RunFlags {
    /// Run each command this many times first, without counting [default: 1, or 0 with --simulate]
    #[arg(short, long, value_name = "N")]
    warmup: Option<u32>,
    /// Begin no round after this long [default: 60s with limits, else 3s]
    #[arg(long, value_name = "TIME", value_parser = parse_time, alias = "time")]
    budget: Option<Nanos>,
    /// Run each command at least this many times [default: 3 with limits, else 10; 1 with --simulate]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    min_runs: Option<u32>,
    /// Run each command at most this many times [default: 1000]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    max_runs: Option<u32>,
    /// Run each command exactly this many times
    #[arg(short, long, value_name = "N", alias = "repeat", value_parser = clap::value_parser!(u32).range(1..),
          conflicts_with_all = ["budget", "min_runs", "max_runs"])]
    runs: Option<u32>,
}

#[cfg(not(target_os = "linux"))]
pub fn run(_: Args) -> anyhow::Result<super::Outcome> {
    super::measure::needs_linux("compare")
}
