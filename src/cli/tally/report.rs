//! The flags that choose a tally's form and destination, which `stat` shares.

use std::io::{ErrorKind, IsTerminal, Write};
use std::path::{Path, PathBuf};

use anyhow::ensure;
use clap::ValueEnum;

use crate::Error;
use crate::cli::messages;
use crate::cli::metric_flags::MetricFlags;
use crate::output::Output;
use crate::tally::{Ranking, Tally, uncompressed};

#[derive(Debug, Clone, Default, clap::Args)]
#[command(next_help_heading = "Report")]
pub struct ReportFlags {
    /// The report's format [default: from the output's extension, else table]
    #[arg(long, ignore_case = true)]
    format: Option<Format>,
    /// Write the report to this file [default: standard output]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    pub metrics: MetricFlags,
    /// Put the worst places or moments first, by this event or metric
    #[arg(long, value_name = "NAME")]
    sort: Option<String>,
    /// Put the best first instead
    #[arg(long, requires = "sort")]
    reverse: bool,
    /// Show this many places or moments; 0 shows all [default: 20 of a ranked list]
    #[arg(long, value_name = "N")]
    top: Option<usize>,
}

#[derive(Debug, Clone, Copy, ValueEnum)]
enum Format {
    /// For a terminal
    Table,
    /// The form to keep as a baseline, and to merge
    Json,
    /// One row per figure
    Csv,
    /// For a pull request or a job summary
    #[value(alias = "md")]
    Markdown,
    /// Counts and miss rates, for that action's customSmallerIsBetter
    #[value(alias = "github")]
    GithubActionBenchmark,
    /// IPC and the like, for its customBiggerIsBetter
    GithubActionBenchmarkBigger,
    /// Bencher Metric Format, version 0
    #[value(alias = "bmf")]
    Bencher,
    /// Bencher Metric Format, version 1
    BencherV1,
}

impl ReportFlags {
    pub fn ranking(&self) -> Ranking {
        Ranking { sort: self.sort.clone(), reverse: self.reverse, top: self.top, ..Ranking::default() }
    }

    /// Whether the report is a table on a terminal.
    pub fn is_for_a_terminal(&self) -> bool {
        matches!(self.format, None | Some(Format::Table)) && self.output.is_none() && std::io::stdout().is_terminal()
    }

    /// Opens the destination. Doing so before the work spares the user from waiting for a refusal.
    pub fn open(&self, inputs: &[PathBuf]) -> anyhow::Result<Output> {
        Ok(Output::create_for_totals(self.path()?, inputs)?)
    }

    /// The destination's name. Fails if its extension names a format that the report cannot have.
    pub fn path(&self) -> anyhow::Result<&Path> {
        let path = self.output.as_deref().unwrap_or(Path::new("-"));
        if self.format.is_none() {
            refuse_foreign_extension(path)?;
        }
        Ok(path)
    }

    /// Refuses a `--metric` or `--sort` that these events cannot serve, so that no measurement is wasted on it.
    #[cfg(target_os = "linux")]
    pub fn rehearse(&self, events: &[crate::record::Event]) -> crate::Result<()> {
        Tally::check_request(events, &self.metrics.options(), &self.ranking())
    }

    /// Derives the tally's metrics, and writes its report.
    #[cfg(target_os = "linux")]
    pub fn write(&self, tally: &mut Tally, output: Output) -> anyhow::Result<()> {
        self.derive_metrics(tally)?;
        self.write_ranked(tally, &self.ranking(), output)
    }

    pub fn derive_metrics(&self, tally: &mut Tally) -> anyhow::Result<()> {
        for note in tally.derive_metrics(&self.metrics.options())? {
            messages::say(&format!("note: {}", note.message));
        }
        Ok(())
    }

    /// Writes the report of a tally whose metrics have been derived.
    pub fn write_ranked(&self, tally: &Tally, ranking: &Ranking, output: Output) -> anyhow::Result<()> {
        let text = match self.format.or_else(|| format_of(self.output.as_deref()?)).unwrap_or(Format::Table) {
            Format::Table => tally.to_table(ranking)?,
            Format::Json => tally.to_json(),
            Format::Csv => tally.to_csv(),
            Format::Markdown => tally.to_markdown(ranking)?,
            Format::GithubActionBenchmark => tally.to_github_benchmark(false),
            Format::GithubActionBenchmarkBigger => tally.to_github_benchmark(true),
            Format::Bencher => tally.to_bencher(false),
            Format::BencherV1 => tally.to_bencher(true),
        };
        deliver(&text, output)?;
        if let Some(path) = self.output.as_ref().filter(|path| path.as_os_str() != "-") {
            messages::say(&format!("wrote {}: {}", path.display(), tally.headline()));
        }
        Ok(())
    }
}

/// The format that a file's extension names.
pub fn format_of<F: ValueEnum>(path: &Path) -> Option<F> {
    F::from_str(uncompressed(path).extension()?.to_str()?, true).ok()
}

/// Fails if a file's extension promises a format that no report has. Other extensions, such as `.txt`, get a table.
pub fn refuse_foreign_extension(path: &Path) -> anyhow::Result<()> {
    const FOREIGN: &str =
        "html htm xml svg png pdf yaml yml toml tsv xls xlsx jsonl pftrace perfetto-trace pb pprof folded";
    let extension = uncompressed(path).extension().unwrap_or_default();
    ensure!(
        !FOREIGN.split(' ').any(|foreign| extension.eq_ignore_ascii_case(foreign)),
        "{}: a report cannot be written as .{}; use .json, .csv, .md or .txt, or give --format",
        path.display(),
        extension.display()
    );
    Ok(())
}

/// Writes a whole report. A reader that has seen enough, as `head` does, must not change the exit status.
pub fn deliver(text: &str, mut output: Output) -> Result<(), Error> {
    let written = output.write_all(text.as_bytes()).map_err(|cause| Error::Write { what: "the report".into(), cause });
    match written.and_then(|()| output.commit()) {
        Err(Error::Write { cause, .. }) if cause.kind() == ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome,
    }
}
