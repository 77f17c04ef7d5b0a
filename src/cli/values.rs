//! The `values` command.

use std::num::{NonZeroU64, NonZeroUsize};

use anyhow::Context;

use super::code_flags::{CodeFlags, json};
use super::{Outcome, messages};
use crate::values::{Field, ValueCollector, ValueOptions};

const EXAMPLES: &str = "\
Examples:
  perf record -e page-faults -c 1 -d ./app && cpuperf-import values perf.data --of page
  perf mem record ./app && cpuperf-import values perf.data --of latency
  cpuperf-import values perf.data --of line --max-values 1000 --format json";

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    /// Tables for a terminal
    #[value(alias = "text")]
    Table,
    /// cpuperf-values/1
    Json,
}

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// What to profile
    #[arg(long, value_name = "FIELD")]
    of: Field,
    /// What to write [default: json if the output's name ends in .json, else table]
    #[arg(long, ignore_case = true)]
    format: Option<Format>,
    /// The size of each site's table; any value with more than 1/N of the site's samples is kept
    #[arg(long, value_name = "N", default_value = "64")]
    max_values: NonZeroUsize,
    /// The bytes in a cache line
    #[arg(long, value_name = "BYTES", default_value = "64", value_parser = parse_size)]
    line_size: NonZeroU64,
    /// The bytes in a page
    #[arg(long, value_name = "BYTES", default_value = "4096", value_parser = parse_size)]
    page_size: NonZeroU64,
    #[command(flatten)]
    code: CodeFlags,
}

pub fn run(args: Args) -> anyhow::Result<Outcome> {
    let is_table = args.format.or(args.code.implied_format()) != Some(Format::Json);
    let mut analysis = args.code.open(None)?;
    let mut collector = ValueCollector::new(ValueOptions {
        field: args.of,
        line_size: args.line_size,
        page_size: args.page_size,
        max_values: args.max_values,
        raw: args.code.raw,
        selection: analysis.selection.clone(),
        symbols: analysis.symbols.clone(),
    });
    let (outcome, name) = (analysis.read(&mut collector)?, analysis.name());
    let top = args.code.top(is_table);
    let (report, notes) = collector.finish(top).map_err(|error| error.in_file(&name))?;
    analysis.finish(&if is_table { report.to_text(top.unwrap_or(usize::MAX)) } else { json(&report)? })?;
    messages::notes(&name, &notes);
    Ok(outcome)
}

fn parse_size(text: &str) -> anyhow::Result<NonZeroU64> {
    text.parse().ok().filter(|size: &NonZeroU64| size.is_power_of_two()).context("expected a power of two")
}
