//! The `tally` command.

pub mod load;
pub mod report;

use std::path::{Path, PathBuf};

use crate::output::Output;
use crate::profile::CodeSplit;
use crate::read::{Input, ReadOptions};
use crate::record::{Nanos, Note};
use crate::report::parse_time;
use crate::tally::{By, Collector, Ranking, Tally, tally_moments};
use crate::track::{EventTracker, Moments, TrackOptions};
use anyhow::{bail, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};

use super::flags::{ReadFlags, SPLITS, TrackFlags};
use super::metric_flags::RecordedCpuFlags;
use super::symbol_flags::SymbolFlags;
use super::{Outcome, interrupt, messages, progress};
use load::Recordings;
pub use report::ReportFlags;

const EXAMPLES: &str = "\
Examples:
  cpuperf-import tally perf.data
  cpuperf-import tally perf.data --by function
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

fn by_parser() -> impl TypedValueParser<Value = By> {
    let places = SPLITS.into_iter().map(|(name, split)| (name, By::Place(split)));
    let choices: Vec<(&str, By)> =
        places.chain([("function", By::Function), ("module", By::Module), ("run", By::Run)]).collect();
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
    let output = match args.by {
        None | Some(By::Place(_) | By::Run) => args.report.open(&files)?,
        Some(_) => Output::create(args.report.path()?, &files)?,
    };
    interrupt::guard(&output, args.inputs.iter().any(|input| input == Path::new("-")))?;
    let (split, code) = match args.by {
        Some(By::Place(split)) => (Some(split), None),
        Some(By::Function) => (None, Some(CodeSplit::Function)),
        Some(By::Module) => (None, Some(CodeSplit::Module)),
        Some(By::Run) | None => (None, None),
    };
    ensure!(args.bucket != Some(0), "--bucket takes the length of a moment, such as 100ms");
    let track = args.track.options(split, args.bucket)?;
    let mut tally = match args.bucket {
        Some(width) => moments(recordings, width, &args.report, &read, track)?,
        None => recordings.read(&read, |input| {
            let mut collector = Collector::new(input.name(), track.clone());
            if let Some(split) = code {
                collector = collector.by_code(split, args.symbols.options().for_recording(input.path()))?;
            }
            totals(collector, input, &read)
        })?,
    };
    if args.by == Some(By::Run) {
        tally.split_by_run();
    }
    args.report.derive_metrics(&mut tally)?;
    let ranking = Ranking { by: args.by, ..args.report.ranking() };
    ranking.check(&tally)?;
    args.report.write_ranked(&tally, &ranking, output)?;
    Ok(Outcome::of_input(tally.complete))
}

/// The tally of one recording, and all the notes about it.
pub fn totals(mut collector: Collector, input: &mut Input, read: &ReadOptions) -> crate::Result<(Tally, Vec<Note>)> {
    let notes = input.read(read, &mut collector)?;
    collector.finish().map(|(tally, more)| (tally, [notes, more].concat()))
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
