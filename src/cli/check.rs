//! The `check` command.

use std::fs::File;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use cpuperf_import::Error;
use cpuperf_import::metrics::Formula;
use cpuperf_import::output::Output;
use cpuperf_import::read::Input;
use cpuperf_import::record::Note;
use cpuperf_import::select::Pattern;
use cpuperf_import::tally::gate::{Gate, Judgement, Limit, Verdict};
use cpuperf_import::tally::{Collector, Tally};
use encoding_rs_io::DecodeReaderBytes;
use same_file::Handle;

use super::flags::{ReadFlags, TrackFlags};
use super::tally::load::Recordings;
use super::tally::report::{deliver, format_of};
use super::tally::totals;
use super::{Outcome, interrupt, messages};

/// Room for limits on tens of thousands of cases.
const MAX_LIMITS_BYTES: u64 = 4 << 20;
/// The reasons that are repeated on standard error when the report goes elsewhere.
const COMPLAINTS_SHOWN: usize = 10;

const EXAMPLES: &str = "\
Examples:
  cpuperf-import check base.json head.json                 compare, with no limit
  cpuperf-import check base.txt head.txt --limit 'instructions=+2%' --limit 'IPC=-5%'
  cpuperf-import check perf.data --max page-faults=5000 --min IPC=1.5
  cpuperf-import check base/ head/ --limits limits.toml -o report.xml

Exit status:
  0  every limit was kept
  1  a limit was broken
  2  wrong usage, or an input could not be read
  3  no limit was broken, but one could not be judged";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES, override_usage = "cpuperf-import check [OPTIONS] [BASE] HEAD")]
pub struct Args {
    /// BASE and HEAD, or HEAD alone: each a recording, a saved tally, or a folder of them
    #[arg(required = true, num_args = 1..=2, action = clap::ArgAction::Append, value_name = "INPUT")]
    sides: Vec<PathBuf>,
    #[command(flatten)]
    limits: LimitFlags,
    /// The report's format [default: from the output's extension, else table]
    #[arg(long, ignore_case = true, help_heading = "Report")]
    format: Option<Format>,
    /// Write the report to this file [default: standard output]
    #[arg(short, long, value_name = "FILE", help_heading = "Report")]
    output: Option<PathBuf>,
    /// Also append the report, as Markdown, to the file that $GITHUB_STEP_SUMMARY names
    #[arg(long, help_heading = "Report")]
    github_summary: bool,
    #[command(flatten)]
    track: TrackFlags,
    #[command(flatten)]
    read: ReadFlags,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Limits")]
struct LimitFlags {
    /// How far an event or metric may move from BASE: +2% (rise), -5% (fall) or 2% (either)
    #[arg(long, value_name = "NAME=CHANGE", value_parser = Limit::change)]
    limit: Vec<Limit>,
    /// The most that HEAD may have per run
    #[arg(long, value_name = "NAME=N", value_parser = Limit::max)]
    max: Vec<Limit>,
    /// The least that HEAD may have per run
    #[arg(long, value_name = "NAME=N", value_parser = Limit::min)]
    min: Vec<Limit>,
    /// Apply these three flags only to such cases; * and ? are wildcards
    #[arg(long, value_name = "NAME")]
    case: Vec<Pattern>,
    /// Let --limit ignore a change of less than this, in the event's unit; with several --limit, not that of a metric
    #[arg(long, value_name = "N", requires = "limit")]
    floor: Option<f64>,
    /// Read further limits from a TOML file
    #[arg(long, value_name = "FILE", alias = "config")]
    limits: Option<PathBuf>,
    /// Add a metric, such as 'CPI=cycles/instructions'
    #[arg(long, value_name = "NAME=FORMULA")]
    metric: Vec<Formula>,
    /// Judge figures that are multiplexed, lost samples, or have very few
    #[arg(long)]
    allow_estimates: bool,
    /// Skip cases that BASE lacks
    #[arg(long)]
    allow_new_cases: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    /// For a terminal
    Table,
    /// For programs
    Json,
    /// For a pull request or a job summary
    #[value(alias = "md")]
    Markdown,
    /// JUnit XML, for a CI system's list of tests
    #[value(alias = "xml")]
    Junit,
}

impl LimitFlags {
    fn gate(&self) -> anyhow::Result<Gate> {
        let mut gate = match &self.limits {
            Some(path) => read_limits(path).with_context(|| path.display().to_string())?,
            None => Gate::default(),
        };
        let floor = self.floor.unwrap_or(0.0);
        ensure!((0.0..f64::INFINITY).contains(&floor), "--floor takes a number from 0 on");
        let typed: Vec<&Limit> = [&self.limit, &self.max, &self.min].into_iter().flatten().collect();
        ensure!(self.case.is_empty() || !typed.is_empty(), "--case goes with --limit, --max or --min");
        let floor_for_events_only = self.limit.len() > 1;
        let confined =
            |limit: &Limit| Limit { cases: self.case.clone(), floor, floor_for_events_only, ..limit.clone() };
        gate.limits.extend(typed.into_iter().map(confined));
        gate.formulas.extend(self.metric.iter().cloned());
        gate.allow_estimates |= self.allow_estimates;
        gate.allow_new_cases |= self.allow_new_cases;
        Ok(gate)
    }
}

fn read_limits(path: &Path) -> anyhow::Result<Gate> {
    let mut text = String::new();
    DecodeReaderBytes::new(File::open(path)?).take(MAX_LIMITS_BYTES + 1).read_to_string(&mut text)?;
    ensure!(text.len() as u64 <= MAX_LIMITS_BYTES, "it is larger than {MAX_LIMITS_BYTES} bytes, which is the limit");
    Ok(Gate::from_toml(&text)?)
}

pub fn run(args: Args) -> anyhow::Result<Outcome> {
    ensure!(
        args.sides.len() <= 2,
        "check takes BASE and HEAD; `cpuperf-import tally -o` makes one side of several runs"
    );
    let gate = args.limits.gate()?;
    let summary =
        args.github_summary.then(|| std::env::var_os("GITHUB_STEP_SUMMARY").context("$GITHUB_STEP_SUMMARY is not set"));
    let summary = summary.transpose()?.map(PathBuf::from);
    let sides: Vec<Recordings> = args.sides.chunks(1).map(Recordings::open).collect::<Result<_, _>>()?;
    let (read, track) = (args.read.options(), args.track.options(None, None)?);
    let settings = [&args.limits.limits, &read.spec].into_iter().flatten().cloned();
    let files: Vec<PathBuf> = sides.iter().flat_map(Recordings::files).chain(settings).collect();
    let output = Output::create_for_totals(args.output.as_deref().unwrap_or(Path::new("-")), &files)?;
    interrupt::guard(&output, args.sides.iter().any(|side| side == Path::new("-")))?;

    let tally = |input: &mut Input| {
        if is_empty(input) { Ok(nothing()) } else { totals(Collector::new(input.name(), track.clone()), input, &read) }
    };
    let tallies: Vec<Tally> = sides.into_iter().map(|side| side.read(&read, tally)).collect::<Result<_, _>>()?;
    let (head, base) = tallies.split_last().context("HEAD is missing")?;
    let judgement = gate.judge(base.first(), head)?;

    if let Some(path) = summary {
        let file = File::options().append(true).create(true).open(&path);
        file.and_then(|mut file| file.write_all(judgement.to_markdown().as_bytes()))
            .map_err(|cause| Error::Write { what: path.display().to_string(), cause })?;
    }
    let format = args.format.or_else(|| format_of(args.output.as_deref()?)).unwrap_or(Format::Table);
    let text = match format {
        Format::Table => judgement.to_table(),
        Format::Json => judgement.to_json(),
        Format::Markdown => judgement.to_markdown(),
        Format::Junit => judgement.to_junit(),
    };
    deliver(&text, output)?;
    // A terminal, and most CI logs, show both streams, and the table says it all.
    let is_one_stream = Handle::stdout().is_ok_and(|out| Handle::stderr().is_ok_and(|err| out == err));
    if !(format == Format::Table && args.output.is_none() && is_one_stream) {
        sum_up(&judgement);
    }
    Ok(match judgement.verdict {
        Verdict::Fail => Outcome::LimitBroken,
        Verdict::Unjudged => Outcome::Incomplete,
        Verdict::Pass | Verdict::Skipped | Verdict::Compared => Outcome::Done,
    })
}

/// A benchmark that died leaves an empty file. That is a measurement which cannot be judged, not wrong usage.
fn is_empty(input: &Input) -> bool {
    input.path().and_then(|path| path.metadata().ok()).is_some_and(|metadata| metadata.is_file() && metadata.len() == 0)
}

fn nothing() -> (Tally, Vec<Note>) {
    (Tally { complete: false, ..Tally::default() }, vec![Note::incomplete("it is empty")])
}

/// Gives the verdict on standard error.
fn sum_up(judgement: &Judgement) {
    judgement.warnings.iter().for_each(|warning| messages::say(&format!("warning: {warning}")));
    judgement.complaints().iter().take(COMPLAINTS_SHOWN).for_each(|complaint| messages::say(complaint));
    messages::say(&judgement.summary());
}
