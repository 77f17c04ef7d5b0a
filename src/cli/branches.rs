//! The `branches` command.

use std::ops::RangeInclusive;
use std::path::PathBuf;

use anyhow::{Context, ensure};

use super::code_flags::{CodeFlags, json};
use super::symbol_flags::parse_file;
use super::{Outcome, messages};
use crate::branches::{BranchCollector, BranchOptions, Export, Focus, Order};
use crate::record::NoteKind;
use crate::report::grouped;
use crate::select::Pattern;

const EXAMPLES: &str = "\
Examples:
  perf record -b ./app && cpuperf-import branches perf.data
  cpuperf-import branches perf.data --sort mispredicted --top 20
  cpuperf-import branches perf.data --symbol parse_line      with cycles per loop iteration
  cpuperf-import branches perf.data --format json --raw
  cpuperf-import branches perf.data --format bolt --binary ./app -o app.preagg";

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    /// Tables for a terminal
    #[value(alias = "text")]
    Table,
    /// cpuperf-branches/1
    Json,
    /// For `perf2bolt --pa`, in B and F records
    Bolt,
    /// For `perf2bolt --pa` 21 and later, in T records
    BoltTraces,
    /// For `llvm-profgen --unsymbolized-profile`
    LlvmProfgen,
}

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// What to write [default: json if the output's name ends in .json, else table]
    #[arg(long, ignore_case = true)]
    format: Option<Format>,
    /// What comes first in the lists
    #[arg(long, value_name = "KEY", value_enum, default_value_t)]
    sort: Order,
    /// Keep the branches that start or end at these hexadecimal addresses, and time their loops
    #[arg(long, value_name = "START-END", value_parser = parse_range)]
    range: Vec<RangeInclusive<u64>>,
    /// The same for a function; * and ? are wildcards
    #[arg(long, value_name = "NAME", conflicts_with = "no_symbols")]
    symbol: Vec<Pattern>,
    /// The program or library to write a compiler's profile for
    #[arg(long, value_name = "FILE", value_parser = parse_file, conflicts_with_all = ["raw", "top", "sort"])]
    binary: Option<PathBuf>,
    #[command(flatten)]
    code: CodeFlags,
}

pub fn run(args: Args) -> anyhow::Result<Outcome> {
    let format = args.format.or(args.code.implied_format()).unwrap_or(Format::Table);
    let export = match format {
        Format::Table | Format::Json => None,
        Format::Bolt => Some(Export::Bolt),
        Format::BoltTraces => Some(Export::BoltTraces),
        Format::LlvmProfgen => Some(Export::LlvmProfgen),
    };
    ensure!(
        export.is_some() == args.binary.is_some(),
        "--binary FILE and a --format of bolt, bolt-traces or llvm-profgen need each other"
    );
    let mut analysis = args.code.open(args.binary.as_ref())?;
    let mut collector = BranchCollector::new(BranchOptions {
        raw: args.code.raw,
        focus: Focus { ranges: args.range, symbols: args.symbol },
        selection: analysis.selection.clone(),
        symbols: analysis.symbols.clone(),
    });
    let (outcome, name) = (analysis.read(&mut collector)?, analysis.name());
    let mut profile = collector.finish().map_err(|error| error.in_file(&name))?;
    let (text, remark) = if let Some((export, binary)) = export.zip(args.binary.as_ref()) {
        let mut text = Vec::new();
        let taken = profile.export(export, binary, &mut text).map_err(|error| error.in_file(&name))?;
        let remark = format!("taken branches in the profile of {}: {}", binary.display(), grouped(taken));
        (String::from_utf8(text)?, Some(remark))
    } else {
        let top = args.code.top(format == Format::Table);
        let report = profile.report(args.sort, top).map_err(|error| error.in_file(&name))?;
        let untimed = "its branch records have no cycle counts, so there are no timings";
        let text = if format == Format::Table { report.to_text() } else { json(&report)? };
        (text, (!report.has_cycle_counts()).then(|| untimed.into()))
    };
    analysis.finish(&text)?;
    messages::notes(
        &name,
        &profile.notes().into_iter().chain(remark.map(|message| NoteKind::Assumed.info(message))).collect::<Vec<_>>(),
    );
    Ok(outcome)
}

fn parse_range(text: &str) -> anyhow::Result<RangeInclusive<u64>> {
    let address = |text: &str| u64::from_str_radix(text.trim().to_lowercase().trim_start_matches("0x"), 16).ok();
    let range = text.split_once('-').and_then(|(start, end)| Some(address(start)?..=address(end)?));
    let range = range.context("expected two hexadecimal addresses, such as 0x401132-0x401145")?;
    ensure!(!range.is_empty(), "the range runs backwards");
    Ok(range)
}
