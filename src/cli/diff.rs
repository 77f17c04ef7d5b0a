//! The `diff` command.

use std::path::{Path, PathBuf};

use anyhow::{bail, ensure};

use super::flags::{ReadFlags, SelectFlags};
use super::metric_flags::{MetricFlags, RecordedCpuFlags};
use super::symbol_flags::SymbolFlags;
use super::tally::load::{Profiling, Recordings};
use super::tally::report::{deliver, format_of, refuse_foreign_extension};
use super::{Outcome, export, interrupt, messages};
use crate::output::Output;
use crate::profile::{CodeSplit, FlameGraph, Paths, View};
use crate::resolve::Detail;
use crate::tally::diff::{Diff, Side, ranked_event};
use crate::tally::{By, Tally};
use crate::track::TrackOptions;

const DEFAULT_TOP: usize = 10;

const EXAMPLES: &str = "\
Examples:
  cpuperf-import diff before.data after.data
  cpuperf-import diff before.data after.data --by line
  cpuperf-import diff before.data after.data --sort page-faults --format markdown
  cpuperf-import diff callgrind.out.101 callgrind.out.202 -o diff.svg";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A recording with samples, a Cachegrind or Callgrind file, or a tally that was saved with the same --by
    base: PathBuf,
    /// The same, after the change
    head: PathBuf,
    /// What to compare [default: function]
    #[arg(long, ignore_case = true)]
    by: Option<Kind>,
    /// The case to compare, where the sides are suites
    #[arg(long, value_name = "NAME")]
    case: Option<String>,
    /// Rank by the change in this event, or in the slots behind this top-down share [default: the first event]
    #[arg(long, value_name = "NAME", help_heading = "Report")]
    sort: Option<String>,
    /// Show this many rows; 0 shows all [default: 10, or all in JSON]
    #[arg(long, value_name = "N", help_heading = "Report")]
    top: Option<usize>,
    /// The report's format [default: from the output's extension, else table]
    #[arg(long, ignore_case = true, help_heading = "Report")]
    format: Option<Format>,
    /// Write the report to this file [default: standard output]
    #[arg(short, long, value_name = "FILE", help_heading = "Report")]
    output: Option<PathBuf>,
    #[command(flatten)]
    metrics: MetricFlags,
    #[command(flatten)]
    cpu: RecordedCpuFlags,
    #[command(flatten)]
    select: SelectFlags,
    #[command(flatten)]
    symbols: SymbolFlags,
    #[command(flatten)]
    read: ReadFlags,
}

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
enum Kind {
    Function,
    Module,
    Line,
    /// Whole call paths
    #[value(aliases = ["stack", "call-path"])]
    Path,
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
    /// A flame graph of HEAD, red where it grew and blue where it shrank
    Svg,
}

pub fn run(mut args: Args) -> anyhow::Result<Outcome> {
    args.metrics.set_cpu(args.cpu.clone());
    let path = args.output.as_deref().unwrap_or(Path::new("-"));
    let format = args.format.or_else(|| format_of(path));
    if format.is_none() {
        ensure!(
            path.extension().is_none_or(|end| end != "csv"),
            "a diff cannot be written as .csv; use .json, .md or .svg"
        );
        refuse_foreign_extension(path)?;
    }
    let is_picture = format == Some(Format::Svg);
    ensure!(!is_picture || args.by.is_none() && args.top.is_none(), "--by and --top do not apply to a flame graph");
    let inputs = [args.base.clone(), args.head.clone()];
    ensure!(inputs.iter().any(|input| input != Path::new("-")), "standard input (-) can be given only once");
    let mut recordings = [Recordings::open(&inputs[..1])?, Recordings::open(&inputs[1..])?];
    let read = args.read.options();
    let files = recordings.iter().flat_map(Recordings::files).chain(read.spec.clone()).chain(args.symbols.files());
    let mut output = Output::create(path, &Vec::from_iter(files))?;
    interrupt::guard(&output, inputs.iter().any(|input| input == Path::new("-")))?;

    let track = TrackOptions { selection: args.select.selection()?, ..TrackOptions::default() };
    let view = View::Own(match args.by.unwrap_or(Kind::Function) {
        Kind::Function => CodeSplit::Function,
        Kind::Module => CodeSplit::Module,
        Kind::Line => CodeSplit::Line,
        Kind::Path => CodeSplit::Path,
    });
    let by = By::of_view(&view);
    let mut profiling = Profiling::new(view, track, args.symbols.options());
    if by == By::Function {
        profiling = profiling.with_stacks(if is_picture { Detail::Inlined } else { Detail::OwnLines });
    }
    if let Some(case) = &args.case {
        recordings.iter_mut().for_each(|recordings| recordings.keep_case(case));
    }
    let [base, head] = Recordings::profile_both(recordings, &read, &profiling)?
        .map(|side| anyhow::Ok(Side { tally: only_case(side.tally, args.case.as_deref())?, ..side }));
    let sides = [base?, head?];
    let outcome = Outcome::of_input(sides.iter().all(|side| side.tally.complete));

    let paths = is_picture.then(|| paths_of(&sides, args.sort.as_deref())).transpose()?;
    let mut diff = Diff::of(sides, by, args.sort.as_deref(), &args.metrics.options())?;
    let top =
        args.top.or((format != Some(Format::Json)).then_some(DEFAULT_TOP)).filter(|&top| top > 0).unwrap_or(usize::MAX);
    let headline = diff.headline();
    match (format, paths) {
        (_, Some((paths, scales))) => {
            let subtitle = format!("Widths are HEAD's. Red grew and blue shrank, against {}.", args.base.display());
            let picture = FlameGraph { title: headline.clone(), subtitle, unit: diff.unit.unwrap_or(diff.event) };
            export::write_buffered(&mut output, |out| picture.write_difference(paths.each_ref(), scales, out))?;
            output.commit()?;
        }
        (Some(Format::Json), _) => {
            diff.rows.truncate(top);
            deliver(&diff.to_json(), output)?;
        }
        (Some(Format::Markdown), _) => deliver(&diff.document(top).markdown(), output)?,
        _ => deliver(&diff.document(top).terminal(), output)?,
    }
    if path != Path::new("-") {
        messages::say(&format!("wrote {}: {headline}", path.display()));
    }
    Ok(outcome)
}

/// The case called `name`, or else the only one.
pub fn only_case(mut tally: Tally, name: Option<&str>) -> anyhow::Result<Tally> {
    let mut scopes = std::mem::take(&mut tally.cases);
    scopes.push(tally);
    scopes.retain(|scope| !scope.events.is_empty() && name.is_none_or(|name| scope.name == name));
    match (scopes.pop(), name) {
        (Some(scope), _) if scopes.is_empty() => Ok(scope),
        (Some(scope), _) => bail!(
            "a side is a suite, so choose a case, as with --case {}; `tally --by function -o FILE` makes one side of several runs",
            scope.name
        ),
        (None, Some(name)) => bail!("a side has no case called {name}"),
        (None, None) => bail!("a side holds no recordings"),
    }
}

/// Each side's call paths, and what makes their costs per run.
fn paths_of(sides: &[Side; 2], event: Option<&str>) -> anyhow::Result<([Paths; 2], [f64; 2])> {
    ensure!(
        sides.iter().all(|side| !side.profiles.is_empty()),
        "a flame graph needs recordings; a tally has no stacks"
    );
    let [(in_base, base_scale), (in_head, head_scale)] = ranked_event(sides, By::Function, event)?;
    let paths = [export::paths(&sides[0].profiles, &in_base), export::paths(&sides[1].profiles, &in_head)];
    ensure!(paths[1].total().total > 0, "HEAD has no samples of {in_head} to draw");
    Ok((paths, [base_scale, head_scale]))
}
