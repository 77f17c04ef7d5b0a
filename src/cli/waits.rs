//! The `waits` command.

use anyhow::ensure;

use super::code_flags::{CodeFlags, json};
use super::{Outcome, messages};
use crate::waits::WaitCollector;

const EXAMPLES: &str = "\
Examples:
  cpuperf-import record --waits -- ./server && cpuperf-import waits perf.data
  perf sched record -g -- sleep 5 && cpuperf-import waits perf.data --process server
  cpuperf-import perf.data --event off-cpu -o waits.svg       a flame graph of the waits";

/// A recording may have millions of waits, so JSON too lists only so many unless told otherwise.
const JSON_ROWS: usize = 100;

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    /// Tables for a terminal
    #[value(alias = "text")]
    Table,
    /// cpuperf-waits/1
    Json,
}

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
#[command(mut_arg("top", |top| top.help("Cut each list to this many rows; 0 keeps all [default: 10 in a table, 100 in JSON]")))]
#[command(mut_arg("raw", |raw| raw.hide(true)))]
pub struct Args {
    /// What to write [default: json if the output's name ends in .json, else table]
    #[arg(long, ignore_case = true)]
    format: Option<Format>,
    #[command(flatten)]
    code: CodeFlags,
}

pub fn run(args: Args) -> anyhow::Result<Outcome> {
    let is_table = args.format.or(args.code.implied_format()) != Some(Format::Json);
    let mut analysis = args.code.open(None)?;
    ensure!(!args.code.raw, "--raw does not apply to waits; --no-symbols leaves out the functions' names");
    ensure!(analysis.selection.events.is_empty(), "--event does not apply to waits, which uses all scheduler events");
    let top = args.code.top_or(is_table, Some(JSON_ROWS)).unwrap_or(usize::MAX);
    let mut collector = WaitCollector::new(analysis.selection.clone(), analysis.symbols.clone(), top);
    let (outcome, name) = (analysis.read(&mut collector)?, analysis.name());
    let (report, notes) = collector.into_report().map_err(|error| error.in_file(&name))?;
    analysis.finish(&if is_table { report.to_text(top) } else { json(&report)? })?;
    messages::notes(&name, &notes);
    Ok(outcome)
}
