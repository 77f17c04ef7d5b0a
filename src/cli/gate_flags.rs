//! What `check` and `compare` share: the flags that set limits, and the report of a judgement.

use std::fs::File;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use encoding_rs_io::DecodeReaderBytes;
use same_file::Handle;

use super::metric_flags::MetricFlags;
use super::tally::report::{deliver, format_of, refuse_foreign_extension};
use super::{Outcome, messages};
use crate::Error;
use crate::output::Output;
use crate::select::Pattern;
use crate::tally::gate::{Gate, Judgement, Limit, Verdict};

/// Room for limits on tens of thousands of cases.
const MAX_LIMITS_BYTES: u64 = 4 << 20;
/// The reasons that are repeated on standard error when the report goes elsewhere.
const COMPLAINTS_SHOWN: usize = 10;
const SUMMARY_VARIABLE: &str = "GITHUB_STEP_SUMMARY";

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Limits")]
pub struct LimitFlags {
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
    pub limits: Option<PathBuf>,
    #[command(flatten)]
    pub metrics: MetricFlags,
    /// Judge figures that are multiplexed, lost samples, or have very few
    #[arg(long)]
    allow_estimates: bool,
    /// Skip cases that BASE lacks
    #[arg(long)]
    allow_new_cases: bool,
    /// Accept figures that are too noisy to tell; a crash or a missing figure still is no pass
    #[arg(long)]
    allow_noisy: bool,
    /// Accept a fall of over 90% in instructions, cycles or time
    #[arg(long)]
    allow_large_falls: bool,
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
    pub fn gate(&self) -> anyhow::Result<Gate> {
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
        let from_file = std::mem::replace(&mut gate.metrics, self.metrics.options());
        gate.metrics.formulas.splice(0..0, from_file.formulas);
        gate.allow_estimates |= self.allow_estimates;
        gate.allow_new_cases |= self.allow_new_cases;
        gate.allow_noisy |= self.allow_noisy;
        gate.allow_large_falls |= self.allow_large_falls;
        Ok(gate)
    }
}

fn read_limits(path: &Path) -> anyhow::Result<Gate> {
    let mut text = String::new();
    DecodeReaderBytes::new(File::open(path)?).take(MAX_LIMITS_BYTES + 1).read_to_string(&mut text)?;
    ensure!(text.len() as u64 <= MAX_LIMITS_BYTES, "it is larger than {MAX_LIMITS_BYTES} bytes, which is the limit");
    Ok(Gate::from_toml(&text)?)
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Report")]
pub struct VerdictFlags {
    /// The report's format [default: from the output's extension, else table]
    #[arg(long, ignore_case = true)]
    format: Option<Format>,
    /// Write the report to this file [default: standard output]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Also append the report, as Markdown, to the file that $GITHUB_STEP_SUMMARY names
    #[arg(long)]
    github_summary: bool,
}

impl VerdictFlags {
    fn chosen_format(&self) -> Option<Format> {
        self.format.or_else(|| format_of(self.output.as_deref()?))
    }

    fn summary_path(&self) -> anyhow::Result<Option<PathBuf>> {
        let path = || std::env::var_os(SUMMARY_VARIABLE).with_context(|| format!("${SUMMARY_VARIABLE} is not set"));
        Ok(self.github_summary.then(path).transpose()?.map(PathBuf::from))
    }

    /// Opens the destination. Doing so before the work spares the user from waiting for a refusal.
    pub fn open(&self, inputs: &[PathBuf]) -> anyhow::Result<Output> {
        self.summary_path()?;
        let path = self.output.as_deref().unwrap_or(Path::new("-"));
        if self.chosen_format().is_none() {
            refuse_foreign_extension(path)?;
        }
        Ok(Output::create_for_totals(path, inputs)?)
    }

    pub fn write(&self, judgement: &Judgement, output: Output) -> anyhow::Result<Outcome> {
        if let Some(path) = self.summary_path()? {
            let file = File::options().append(true).create(true).open(&path);
            file.and_then(|mut file| file.write_all(judgement.to_markdown().as_bytes()))
                .map_err(|cause| Error::Write { what: path.display().to_string(), cause })?;
        }
        let format = self.chosen_format().unwrap_or(Format::Table);
        let text = match format {
            Format::Table => judgement.to_table(),
            Format::Json => judgement.to_json(),
            Format::Markdown => judgement.to_markdown(),
            Format::Junit => judgement.to_junit(),
        };
        deliver(&text, output)?;
        // A terminal, and most CI logs, show both streams, and the table says it all.
        let is_one_stream = Handle::stdout().is_ok_and(|out| Handle::stderr().is_ok_and(|err| out == err));
        if !(format == Format::Table && self.output.is_none() && is_one_stream) {
            sum_up(judgement);
        }
        Ok(match judgement.verdict {
            Verdict::Fail => Outcome::LimitBroken,
            Verdict::Unjudged => Outcome::Incomplete,
            Verdict::Noisy | Verdict::Pass | Verdict::Skipped | Verdict::Compared => Outcome::Done,
        })
    }
}

/// Gives the verdict on standard error.
fn sum_up(judgement: &Judgement) {
    judgement.warnings.iter().for_each(|warning| messages::say(&format!("warning: {warning}")));
    judgement.complaints().iter().take(COMPLAINTS_SHOWN).for_each(|complaint| messages::say(complaint));
    messages::say(&judgement.summary());
}
