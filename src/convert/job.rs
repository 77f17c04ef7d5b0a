//! A whole conversion: from the inputs' paths to one trace, or to a zip that also holds the application's own traces.

use std::collections::HashMap;
use std::io::{self, Seek, Write};
use std::path::{Path, PathBuf};

use zip::ZipWriter;
use zip::write::SimpleFileOptions;

use super::clocks::{self, Placement};
use super::{Contents, ConvertOptions, Trace, TraceFormat};
use crate::output::Output;
use crate::read::{AppTrace, Input, ReadOptions};
use crate::record::{Nanos, Note, NoteKind};
use crate::track::Tracked;
use crate::{Error, Result, setting};

/// Writes one trace of the recordings at `inputs`, which may be folders, to the file `output`.
///
/// The extension of `output` picks the format, if it names one. If an input is the application's own Chrome JSON
/// or Perfetto trace, `output` must end in `.zip`.
///
/// ```
/// # let folder = tempfile::tempdir().unwrap();
/// # let output = folder.path().join("out.pftrace");
/// let converted = cpuperf_import::convert(&["testdata/trace.bin"], &output, &Default::default())?;
/// assert!(converted.complete && converted.contents.points > 0);
/// # Ok::<(), cpuperf_import::Error>(())
/// ```
pub fn convert(inputs: &[impl AsRef<Path>], output: impl AsRef<Path>, options: &ConvertOptions) -> Result<Converted> {
    let path = output.as_ref();
    let mut job = Job::open(&inputs.iter().map(|input| input.as_ref().into()).collect::<Vec<_>>())?;
    let options = ConvertOptions { format: TraceFormat::of_path(path).unwrap_or(options.format), ..options.clone() };
    job.aim_at(path, options.format)?;
    let output = Output::create(path, &job.files())?;
    let (output, converted) = job.run(options, output)?;
    output.commit().map(|()| converted)
}

/// What a conversion wrote.
#[derive(Debug)]
#[non_exhaustive]
pub struct Converted {
    /// Whether every input was read to its end.
    pub complete: bool,
    /// How much the trace holds.
    pub contents: Contents,
    /// What the user should know.
    pub notes: Vec<Note>,
    pub(crate) recordings: Vec<Tracked>,
}

/// Where on the timeline a recording starts, whatever its own clock says.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Start {
    /// The recording's path, which may be left out if there is only one.
    pub recording: Option<PathBuf>,
    /// A time, or the path of an application's trace for the first time in that.
    pub at: Result<Nanos, PathBuf>,
}

#[derive(Default)]
pub(crate) struct Job {
    pub recordings: Vec<Input>,
    pub app_traces: Vec<AppTrace>,
    pub read: ReadOptions,
    pub starts: Vec<Start>,
    is_zip: bool,
}

impl Job {
    pub fn open(paths: &[PathBuf]) -> Result<Job> {
        let mut job = Job::default();
        for input in Input::open_all(paths)? {
            match input.path() {
                Some(folder) if input.is_folder() => job.recordings.extend(Input::open_folder(folder)?),
                // A trace alone is refused as a recording, with the advice to open it as it is.
                Some(path)
                    if paths.len() > 1
                        && let Some(trace) = AppTrace::open(path)? =>
                {
                    job.app_traces.push(trace)
                }
                _ => job.recordings.push(input),
            }
        }
        match (&job.recordings[..], &job.app_traces[..], paths) {
            ([_, ..], ..) => Ok(job),
            (_, [], [folder, ..]) => {
                Err(Error::Unusable("the folder is empty".into()).in_file(&folder.display().to_string()))
            }
            _ => Err(Error::Usage("no input is a recording; ui.perfetto.dev opens traces as they are".into())),
        }
    }

    pub fn of(recording: Input) -> Job {
        Job { recordings: vec![recording], ..Job::default() }
    }

    /// Every file that it reads, which no output may replace.
    pub fn files(&self) -> Vec<PathBuf> {
        let traces = self.app_traces.iter().map(|trace| trace.path.clone());
        self.recordings.iter().flat_map(Input::files).chain(traces).chain(self.read.spec.clone()).collect()
    }

    /// Decides by the output's name whether to write a zip. Only a zip keeps two traces apart.
    pub fn aim_at(&mut self, path: &Path, format: TraceFormat) -> Result<()> {
        let is_named_zip = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("zip"));
        self.is_zip = is_named_zip || !self.app_traces.is_empty();
        if self.is_zip && (format != TraceFormat::Perfetto || (!is_named_zip && path.extension().is_some())) {
            return Err(Error::Usage(format!(
                "{}: an application's trace goes into a zip with our Perfetto trace; end the name in .zip, and choose no other format",
                path.display()
            )));
        }
        Ok(())
    }

    /// Writes to `output`, which the caller then commits.
    pub fn run(mut self, options: ConvertOptions, mut output: Output) -> Result<(Output, Converted)> {
        let converted;
        if self.is_zip {
            converted = self.write_zip(options, &mut output)?;
        } else {
            (output, converted) = self.write_trace(options, output)?;
        }
        Ok((output, converted))
    }

    /// Perfetto reads a zip as a stream, and so needs each size before its data. That takes a file that can seek.
    fn write_zip(&mut self, options: ConvertOptions, output: &mut Output) -> Result<Converted> {
        let failed = |error: zip::result::ZipError| Error::scratch(error.into());
        let stored = SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored);
        let mut zip = ZipWriter::new(tempfile::tempfile().map_err(Error::scratch)?);
        for (number, trace) in (1..).zip(&self.app_traces) {
            let extension = if trace.is_json { "json" } else { "pftrace" };
            zip.start_file(format!("application-{number}.{extension}"), stored).map_err(failed)?;
            trace.copy_to(&mut zip)?;
        }
        zip.start_file("counters.pftrace", stored).map_err(failed)?;
        let (zip, mut converted) = self.write_trace(options, zip)?;
        let mut file = zip.finish().map_err(failed)?;
        file.rewind().map_err(Error::scratch)?;
        converted.contents.bytes = io::copy(&mut file, output).map_err(Error::output)?;
        Ok(converted)
    }

    fn write_trace<W: Write + Send + 'static>(&mut self, options: ConvertOptions, out: W) -> Result<(W, Converted)> {
        let placements = self.placements(options.align)?;
        let is_placed = placements.iter().any(|placement| matches!(placement, Placement::StartingAt(_)));
        let mut trace = Trace::new(out, options)?;
        let (mut recordings, mut notes) = (Vec::new(), Vec::new());
        for ((label, placement), input) in
            labels(&self.recordings).into_iter().zip(placements).zip(&mut self.recordings)
        {
            let mut converter = trace.converter(label.as_deref(), input.path());
            converter.placement = placement.clone();
            let reading_notes = input.read(&self.read, &mut converter)?;
            let mut tracked = converter.finish().map_err(|error| error.in_file(input.name()))?;
            let mismatch = |trace| clocks::mismatch(trace, &tracked.about, tracked.span.as_ref()?, &placement);
            let mismatches: Vec<Note> = self.app_traces.iter().filter_map(mismatch).collect();
            let own = reading_notes.into_iter().chain(tracked.notes.drain(..)).chain(mismatches);
            notes.extend(own.map(|note| note.on(input.name())));
            recordings.push(tracked);
        }
        let spans = || recordings.iter().filter_map(|tracked| tracked.span.clone());
        if !is_placed && spans().map(|span| span.start).max() > spans().map(|span| span.end).min() {
            let (align, start_at) = (setting("align"), setting("start_at"));
            notes.push(NoteKind::ClockMismatch.info(format!(
                "the inputs do not all overlap in time; {align} starts each at 0, and {start_at} one at any time"
            )));
        }
        let (out, contents) = trace.finish()?;
        let complete = recordings.iter().all(|tracked| tracked.complete);
        Ok((out, Converted { complete, contents, notes, recordings }))
    }

    fn placements(&self, align: bool) -> Result<Vec<Placement>> {
        let refuse = |cause: String| Error::Usage(format!("{}: {cause}", setting("start_at")));
        let usual = match self.app_traces.first() {
            // Perfetto leaves the application's times as they are, so all else starts with its trace.
            trace if align => {
                Placement::StartingAt(trace.and_then(|trace| trace.span.as_ref()).map_or(0, |span| span.start))
            }
            Some(trace) => Placement::Beside(trace.clone()),
            None => Placement::AsRecorded,
        };
        let mut placements = vec![usual; self.recordings.len()];
        for Start { recording, at } in &self.starts {
            let position = match recording {
                Some(path) => self
                    .recordings
                    .iter()
                    .position(|input| input.path() == Some(path) || Path::new(input.name()) == path),
                None if self.recordings.len() > 1 => {
                    return Err(refuse("say which recording starts then, as in stat.csv=12.5s".into()));
                }
                None => Some(0),
            };
            let position = position.ok_or_else(|| refuse("the name before = is none of the recordings".into()))?;
            let time = at.clone().or_else(|path| {
                let span = self.app_traces.iter().find(|trace| trace.path == path).and_then(|trace| trace.span.clone());
                let cause =
                    format!("{} is no time with a unit, and no application's trace among the inputs", path.display());
                span.map(|span| span.start).ok_or_else(|| refuse(cause))
            })?;
            placements[position] = Placement::StartingAt(time);
        }
        Ok(placements)
    }
}

/// What tells the inputs apart: their file names, or their paths where those are alike.
fn labels(inputs: &[Input]) -> Vec<Option<String>> {
    let short = |input: &Input| {
        input.path().and_then(Path::file_name).map_or(input.name().into(), |name| name.to_string_lossy().into_owned())
    };
    let (mut by_short, mut by_name) = (HashMap::<String, usize>::new(), HashMap::<&str, usize>::new());
    for input in inputs {
        *by_short.entry(short(input)).or_default() += 1;
        *by_name.entry(input.name()).or_default() += 1;
    }
    let label = |(position, input): (usize, &Input)| match inputs {
        [_] => None,
        _ if by_short[&short(input)] == 1 => Some(short(input)),
        _ if by_name[input.name()] == 1 => Some(input.name().into()),
        _ => Some(format!("{} {}", input.name(), position + 1)),
    };
    inputs.iter().enumerate().map(label).collect()
}
