//! The command without a name: recordings to a trace.

mod open;

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use indicatif::DecimalBytes;

use super::flags::{ReadFlags, SPLITS, TrackFlags};
use super::metric_flags::{MetricFlags, RecordedCpuFlags};
use super::symbol_flags::SymbolFlags;
use super::tally::load::Recordings;
use super::tally::report::format_of;
use super::{Outcome, export, interrupt, messages, progress};
use crate::convert::{Contents, ConvertOptions, Job, Start, TraceFormat};
use crate::output::{self, Output};
use crate::read::Input;
use crate::record::{Nanos, Split};
use crate::report::{counted, duration, parse_time};
use crate::track::Tracked;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The recordings, which go on one timeline, and any Chrome JSON or Perfetto trace of the application's own; - is standard input
    #[arg(required = true, value_name = "INPUT")]
    pub(super) inputs: Vec<PathBuf>,
    /// The trace (.pftrace, .json or .csv) or profile (.svg, .pprof or .folded), each also with .gz; - is standard output [default: INPUT.pftrace]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// The trace's format [default: by its extension]
    #[arg(long, ignore_case = true)]
    format: Option<Format>,
    /// What gets a track of its own [default: cpu where records carry one, else thread]
    #[arg(long, value_name = "PLACE", ignore_case = true, value_parser = split_parser())]
    by: Option<Split>,
    /// Even the intervals out to this width, such as 10ms; 0 keeps one for each sample
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    bucket: Option<Nanos>,
    #[command(flatten)]
    metrics: MetricFlags,
    #[command(flatten)]
    cpu: RecordedCpuFlags,
    /// Start each input at time 0, to compare runs or recordings from different clocks
    #[arg(long)]
    align: bool,
    /// Start a recording at this time, or where the application's trace starts, such as stat.csv=app.json
    #[arg(long, value_name = "[INPUT=]TIME|TRACE", value_parser = parse_start)]
    start_at: Vec<Start>,
    /// Leave out the PC samples
    #[arg(long)]
    no_samples: bool,
    /// Leave out the branch records
    #[arg(long)]
    no_branches: bool,
    /// Thin a large recording until its trace opens in a second or two; totals stay exact
    #[arg(long)]
    fit: bool,
    /// Show the trace in ui.perfetto.dev; implies --fit
    #[arg(long)]
    open: bool,
    /// How long --open waits for the browser
    #[arg(long, value_name = "TIME", value_parser = parse_time, default_value = "120s", requires = "open")]
    open_timeout: Nanos,
    /// Add the top-level lastBranch object that Fuchsia's JSON consumers expect
    #[arg(long)]
    fuchsia_json: bool,
    #[command(flatten)]
    track: TrackFlags,
    #[command(flatten)]
    symbols: SymbolFlags,
    #[command(flatten)]
    read: ReadFlags,
}

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
enum Format {
    /// Perfetto's protobuf
    #[value(aliases = ["perfetto", "protobuf", "pb", "perfetto-trace"])]
    Pftrace,
    /// Chrome's JSON
    #[value(alias = "chrome")]
    Json,
    /// One row per interval
    Csv,
    /// A flame graph for any browser
    Svg,
    /// A profile for `go tool pprof`
    Pprof,
    /// One line per call path
    Folded,
}

fn split_parser() -> impl TypedValueParser<Value = Split> {
    let split = |name: String| {
        SPLITS.iter().find(|(own, _)| own.eq_ignore_ascii_case(&name)).map_or(Split::Cpu, |(_, split)| *split)
    };
    PossibleValuesParser::new(SPLITS.map(|(name, _)| name)).map(split)
}

pub fn run(mut args: Args) -> anyhow::Result<Outcome> {
    args.metrics.set_cpu(args.cpu.clone());
    let mut job = Job::open(&args.inputs)?;
    if let Some(format) = args.profile_format() {
        ensure!(job.app_traces.is_empty(), "an application's trace applies to a timeline, not to a profile");
        return args.export(format, job.recordings);
    }
    job.read = args.read.options();
    job.starts = args.start_at.clone();
    let (path, format) = args.destination(&job)?;
    job.aim_at(&path, format)?;
    let options = ConvertOptions {
        format,
        track: args.track.options(args.by, args.bucket)?,
        samples: !args.no_samples,
        branches: !args.no_branches,
        fit: args.fit || args.open,
        align: args.align,
        metrics: args.metrics.options(),
        symbols: args.symbols.options(),
    };
    let output = Output::create(&path, &Vec::from_iter(job.files().into_iter().chain(args.symbols.files())))?;
    interrupt::guard(&output, args.inputs.iter().any(|input| input == Path::new("-")))?;

    let size = progress::size_of(&job.recordings);
    let (output, converted) = progress::while_showing(&job.read.progress.clone(), size, || job.run(options, output))?;
    output.commit()?;
    converted.notes.iter().for_each(|note| messages::say(&note.to_string()));
    messages::say(&summary(&path, format, &converted.contents, converted.recordings.iter()));
    if args.open {
        open::show(&path, Duration::from_nanos(args.open_timeout));
    }
    Ok(Outcome::of_input(converted.complete))
}

impl Args {
    fn profile_format(&self) -> Option<export::Format> {
        match self.format {
            Some(Format::Svg) => Some(export::Format::Svg),
            Some(Format::Pprof) => Some(export::Format::Pprof),
            Some(Format::Folded) => Some(export::Format::Folded),
            Some(_) => None,
            None => format_of(self.output.as_deref()?),
        }
    }

    fn export(&self, format: export::Format, inputs: Vec<Input>) -> anyhow::Result<Outcome> {
        let for_timelines = [
            ("--by", self.by.is_some()),
            ("--bucket", self.bucket.is_some()),
            ("--metric", !self.metrics.options().formulas.is_empty()),
            ("--align", self.align),
            ("--start-at", !self.start_at.is_empty()),
            ("--no-samples", self.no_samples),
            ("--no-branches", self.no_branches),
            ("--fit", self.fit),
            ("--open", self.open),
            ("--fuchsia-json", self.fuchsia_json),
        ];
        if let Some((flag, _)) = for_timelines.iter().find(|(_, is_given)| *is_given) {
            bail!("{flag} applies to a timeline, not to a profile");
        }
        let path = self.output.clone().map_or_else(|| self.path_beside_input(format.extension()), Ok)?;
        let (recordings, read) = (Recordings::of(inputs), self.read.options());
        let files = recordings.files().into_iter().chain(read.spec.clone()).chain(self.symbols.files());
        let output = Output::create(&path, &Vec::from_iter(files))?;
        interrupt::guard(&output, self.inputs.iter().any(|input| input == Path::new("-")))?;
        let (track, symbols) = (self.track.options(None, None)?, self.symbols.options());
        export::Export { format, path: &path, read, track, symbols }.run(recordings, output)
    }

    fn path_beside_input(&self, extension: &str) -> anyhow::Result<PathBuf> {
        let first = self.inputs[0].components().as_path();
        let input = PathBuf::from(if output::is_descriptor(first) { Path::new("stdin") } else { first });
        let input = if input.file_name().is_some() { input } else { input.canonicalize()? };
        Ok(input.with_added_extension(extension))
    }

    fn destination(&self, job: &Job) -> anyhow::Result<(PathBuf, TraceFormat)> {
        let is_standard = |path: &Path| path == Path::new("-");
        let is_stream = |path: &Path| {
            output::is_descriptor(path) || path.metadata().is_ok_and(|found| !found.is_file() && !found.is_dir())
        };
        let is_zip = |path: &Path| path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("zip"));
        let chosen = self.format.map(|format| match format {
            Format::Pftrace => TraceFormat::Perfetto,
            Format::Json => TraceFormat::Chrome,
            _ => TraceFormat::Csv,
        });
        let fallback = if self.fuchsia_json { TraceFormat::Chrome } else { TraceFormat::Perfetto };
        let (path, format) = match &self.output {
            Some(path) => {
                ensure!(!path.is_dir(), "{}: it is a folder; -o takes the trace's own name", path.display());
                let format =
                    chosen.or(TraceFormat::of_path(path)).or((is_stream(path) || is_zip(path)).then_some(fallback));
                let advice = "its name tells no format; end it in .pftrace, .json, .csv, .svg, .pprof or .folded, or give --format";
                (path.clone(), format.with_context(|| format!("{}: {advice}", path.display()))?)
            }
            None => {
                let format = chosen.unwrap_or(fallback);
                let extension = match format {
                    _ if !job.app_traces.is_empty() => "zip",
                    TraceFormat::Perfetto => "pftrace",
                    TraceFormat::Csv => "csv",
                    _ => "json",
                };
                (self.path_beside_input(extension)?, format)
            }
        };
        if self.open && (is_stream(&path) || format == TraceFormat::Csv) {
            bail!("--open needs a .pftrace or .json file to show");
        }
        ensure!(
            !(is_standard(&path) && format == TraceFormat::Perfetto && io::stdout().is_terminal()),
            "a Perfetto trace is binary; redirect it, or name a file with -o"
        );
        ensure!(!self.fuchsia_json || format == TraceFormat::Chrome, "--fuchsia-json needs a JSON trace");
        Ok((path, if self.fuchsia_json { TraceFormat::FuchsiaChrome } else { format }))
    }
}

fn parse_start(text: &str) -> anyhow::Result<Start> {
    let (recording, at) = text.rsplit_once('=').map_or((None, text), |(path, at)| (Some(path.into()), at));
    Ok(Start { recording, at: parse_time(at).map_err(|_| at.into()) })
}

/// The one line that says what was written.
pub fn summary<'a>(
    path: &Path,
    format: TraceFormat,
    contents: &Contents,
    recordings: impl Iterator<Item = &'a Tracked>,
) -> String {
    let (mut events, mut length, mut complete) = (0, 0, true);
    for tracked in recordings {
        events += tracked.events.iter().filter(|tracked| tracked.event.printed.is_none()).count() as u64;
        length = length.max(tracked.span.as_ref().map_or(0, |span| span.end.saturating_sub(span.start)));
        complete &= tracked.complete;
    }
    let name = output::name_of(path);
    let mut line = format!("wrote {name}: {} over {}", counted(events, "event"), duration(length));
    if format != TraceFormat::Csv {
        let parts =
            [(contents.points, "point"), (contents.samples, "sample"), (contents.branch_records, "branch record")];
        line.extend(
            parts
                .iter()
                .filter(|(number, _)| *number > 0)
                .map(|(number, noun)| format!(", {}", counted(*number, noun))),
        );
    }
    let size =
        path.metadata().ok().filter(|metadata| metadata.is_file()).map_or(contents.bytes, |metadata| metadata.len());
    line += &format!(", {}", DecimalBytes(size));
    if !complete {
        line += "; INCOMPLETE";
    }
    if contents.is_too_big(format) {
        line += "; too big for a browser, so add --fit or cut a window with --from and --to";
    }
    line
}
