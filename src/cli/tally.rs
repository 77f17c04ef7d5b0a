//! The `tally` command.

pub mod load;
pub mod report;

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anyhow::{bail, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};

use super::flags::{ReadFlags, SPLITS, TrackFlags};
use super::metric_flags::RecordedCpuFlags;
use super::symbol_flags::SymbolFlags;
use super::{Outcome, interrupt, messages, progress};
use crate::output::Output;
use crate::profile::{FunctionPattern, View};
use crate::read::ReadOptions;
use crate::record::Nanos;
use crate::report::parse_time;
use crate::tally::{By, Collector, Ranking, Sparklines, Tally, tally_moments};
use crate::track::{EventTracker, Moments, TrackOptions};
use load::{Profiling, Recordings};
pub use report::ReportFlags;

const EXAMPLES: &str = "\
Examples:
  cpuperf-import tally perf.data
  cpuperf-import tally perf.data --by function
  cpuperf-import tally perf.data --callers malloc
  cpuperf-import tally perf.data --source parse               the counts beside each line
  cpuperf-import tally perf.data --bucket 100ms --sort IPC    the worst moments
  cpuperf-import tally run1.txt run2.txt -o baseline.json     two runs, saved
  cpuperf-import tally host-*.json --format csv               merge saved tallies
  cpuperf-import tally results/ --format markdown             a suite: each file is a case";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Recordings, saved tallies, or folders of them; - is standard input
    #[arg(required = true, value_name = "INPUT")]
    inputs: Vec<PathBuf>,
    /// Split the totals [default: cpu where records carry one, else thread]
    #[arg(long, value_parser = by_parser())]
    by: Option<By>,
    /// List the stretches of this length, such as 100ms; --sort ranks them
    #[arg(long, value_name = "TIME", value_parser = parse_time, conflicts_with = "by")]
    bucket: Option<Nanos>,
    /// Draw each figure's course over one recording [default: on a terminal]
    #[arg(long, conflicts_with_all = ["bucket", "inclusive", "callers", "callees", "source"])]
    sparklines: bool,
    #[command(flatten)]
    code: CodeViewFlags,
    #[command(flatten)]
    report: ReportFlags,
    #[command(flatten)]
    cpu: RecordedCpuFlags,
    #[command(flatten)]
    track: TrackFlags,
    #[command(flatten)]
    symbols: SymbolFlags,
    #[command(flatten)]
    read: ReadFlags,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Callers and source")]
struct CodeViewFlags {
    /// Count for each function, or each line of --source, all that it called too
    #[arg(long, alias = "children", conflicts_with = "bucket")]
    inclusive: bool,
    /// Split a function's cost, with all that it called, among its callers
    #[arg(long, value_name = "FUNCTION", conflicts_with_all = ["by", "bucket", "inclusive", "callees", "source"])]
    callers: Option<FunctionPattern>,
    /// Split a function's cost among the functions that it called
    #[arg(long, value_name = "FUNCTION", conflicts_with_all = ["by", "bucket", "inclusive", "source"])]
    callees: Option<FunctionPattern>,
    /// Print a function's source, with the counts beside each line
    #[arg(long, value_name = "FUNCTION", conflicts_with_all = ["by", "bucket", "sort", "top"])]
    source: Option<FunctionPattern>,
    /// The folder that holds the source files [default: where the compiler saw them]
    #[arg(long, value_name = "DIR", requires = "source")]
    source_dir: Option<PathBuf>,
}

impl CodeViewFlags {
    fn view(&self, by: Option<By>) -> anyhow::Result<Option<View>> {
        ensure!(
            !self.inclusive || by.is_none_or(|by| by == By::Function),
            "--inclusive goes with --by function or --source"
        );
        let source = self.source.clone().map(|function| View::Source { function, inclusive: self.inclusive });
        let focused = source.or(self.callers.clone().map(View::Callers)).or(self.callees.clone().map(View::Callees));
        Ok(focused.or(self.inclusive.then_some(View::Inclusive)).or(by.and_then(By::view)))
    }
}

fn by_parser() -> impl TypedValueParser<Value = By> {
    let places = SPLITS.into_iter().map(|(name, split)| (name, By::Place(split)));
    let choices: Vec<(&str, By)> = places
        .chain([
            ("function", By::Function),
            ("module", By::Module),
            ("line", By::Line),
            ("path", By::Path),
            ("run", By::Run),
        ])
        .collect();
    PossibleValuesParser::new(choices.iter().map(|(name, _)| *name))
        .map(move |word| choices.iter().find(|(name, _)| *name == word).expect("clap offers only these").1)
}

pub fn run(mut args: Args) -> anyhow::Result<Outcome> {
    args.report.metrics.set_cpu(args.cpu.clone());
    let recordings = Recordings::open(&args.inputs)?;
    ensure!(!recordings.inputs.is_empty(), "{}: the folder holds no recordings", args.inputs[0].display());
    let read = args.read.options();
    let files = recordings
        .files()
        .into_iter()
        .chain(read.spec.clone())
        .chain(args.symbols.files())
        .chain(args.cpu.pmu_events.clone());
    let files = Vec::from_iter(files);
    let view = args.code.view(args.by)?;
    let output =
        if view.is_some() { Output::create(args.report.path()?, &files)? } else { args.report.open(&files)? };
    interrupt::guard(&output, args.inputs.iter().any(|input| input == Path::new("-")))?;
    let split = if let Some(By::Place(split)) = args.by { Some(split) } else { None };
    ensure!(args.bucket != Some(0), "--bucket takes the length of a moment, such as 100ms");
    let track = args.track.options(split, args.bucket)?;
    let can_draw = recordings.inputs.len() == 1 && view.is_none();
    ensure!(can_draw || !args.sparklines, "--sparklines goes with one recording, and no split by code");
    let draws_sparklines = can_draw && (args.sparklines || args.report.is_for_a_terminal());
    let mut tally = match (args.bucket, &view) {
        (Some(width), _) => moments(recordings, width, &args.report, &read, track)?,
        (None, Some(view)) => {
            recordings.profile(&read, &Profiling::new(view.clone(), track, args.symbols.options()))?.tally
        }
        (None, None) if draws_sparklines => with_sparklines(recordings, &args.report, &read, &track)?,
        (None, None) => {
            recordings.read(&read, |input| Collector::new(input.name(), track.clone()).read(input, &read))?
        }
    };
    if let Some(function) = view.as_ref().and_then(View::function) {
        let is_found = tally.scopes().any(|scope| !scope.function_modules.is_empty());
        ensure!(
            is_found,
            "no function called {} has a cost here; --by function lists those that do",
            function.as_str()
        );
    }
    if args.by == Some(By::Run) {
        tally.split_by_run();
    }
    args.report.derive_metrics(&mut tally)?;
    let source_dir = args.code.source.map(|_| args.code.source_dir.unwrap_or_default());
    let ranking = Ranking { by: view.as_ref().map(By::of_view).or(args.by), source_dir, ..args.report.ranking() };
    ranking.check(&tally)?;
    args.report.write_ranked(&tally, &ranking, output)?;
    Ok(Outcome::of_input(tally.complete))
}

fn with_sparklines(
    recording: Recordings,
    report: &ReportFlags,
    read: &ReadOptions,
    track: &TrackOptions,
) -> crate::Result<Tally> {
    let (lines, metrics) = (OnceLock::new(), report.metrics.options());
    let tally = recording.read(read, |input| {
        let mut collector = Collector::new(input.name(), track.clone());
        let mut sparklines = Sparklines::new(track.clone(), &mut collector);
        let notes = input.read(read, &mut sparklines)?;
        lines.get_or_init(|| sparklines.finish(&metrics));
        collector.finish().map(|(tally, more)| (tally, [notes, more].concat()))
    })?;
    Ok(Tally { sparklines: lines.into_inner().flatten().unwrap_or_default(), ..tally })
}

fn moments(
    mut recordings: Recordings,
    width: Nanos,
    report: &ReportFlags,
    read: &ReadOptions,
    track: TrackOptions,
) -> anyhow::Result<Tally> {
    let size = progress::size_of(&recordings.inputs);
    let [input] = &mut recordings.inputs[..] else { bail!("--bucket cuts one recording at a time") };
    let mut tracker = EventTracker::new(track, Moments::new(width));
    let notes = progress::while_showing(&read.progress, size, || input.read(read, &mut tracker))?;
    let ranked = tracker.finish().and_then(|(tracked, moments)| {
        tally_moments(input.name(), (tracked, moments.into_moments()), &report.metrics.options(), &report.ranking())
    });
    let (tally, more) = ranked.map_err(|error| error.in_file(input.name()))?;
    messages::notes(input.name(), &[notes, more].concat());
    Ok(tally)
}
