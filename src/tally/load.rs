//! Reads files and folders into one tally, in parallel.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use super::{By, Collector, Merger, Tally};
use crate::metrics::MetricOptions;
use crate::read::{Input, ReadOptions};
use crate::record::{Note, NoteKind};
use crate::select::Selection;
use crate::symbols::SymbolOptions;
use crate::track::TrackOptions;
use crate::{Error, Result};

/// What [`tally`] sums up. Start from the default, and set the fields that you need.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct TallyOptions {
    /// What the totals are split among. The default is CPUs where records carry one, else threads.
    pub by: Option<By>,
    /// The part of each recording to keep.
    pub selection: Selection,
    /// The metrics besides the built-in ones.
    pub metrics: MetricOptions,
    /// Where function names come from.
    pub symbols: SymbolOptions,
    /// What the recordings cannot say themselves.
    pub read: ReadOptions,
}

/// The totals and metrics of the recordings, saved tallies or folders at `inputs`, with the notes about them.
///
/// ```
/// let (tally, _notes) = cpuperf_import::tally(&["testdata/trace.bin"], &Default::default())?;
/// assert!(tally.complete && !tally.events.is_empty());
/// # Ok::<(), cpuperf_import::Error>(())
/// ```
pub fn tally(inputs: &[impl AsRef<Path>], options: &TallyOptions) -> Result<(Tally, Vec<Note>)> {
    let recordings = Recordings::open(&inputs.iter().map(|input| input.as_ref().into()).collect::<Vec<_>>())?;
    if recordings.inputs.is_empty() {
        return Err(Error::Usage("there is no recording among the inputs".into()));
    }
    let split = if let Some(By::Place(split)) = options.by { Some(split) } else { None };
    let track = TrackOptions { by: split, selection: options.selection.clone(), ..TrackOptions::default() };
    let mut notes = Vec::new();
    let mut tally = recordings.add_up(&mut notes, |input| {
        let mut collector = Collector::new(input.name(), track.clone());
        if let Some(by) = options.by.filter(|by| by.is_code()) {
            collector = collector.by_code(by, options.symbols.for_recording(input.path()))?;
        }
        collector.read(input, &options.read)
    })?;
    if options.by == Some(By::Run) {
        tally.split_by_run();
    }
    notes.extend(tally.derive_metrics(&options.metrics)?);
    Ok((tally, notes))
}

/// Recordings that are about to be read, each with the case that its folder makes it.
#[derive(Default)]
pub(crate) struct Recordings {
    pub inputs: Vec<Input>,
    cases: Vec<Option<String>>,
    notes: Vec<Note>,
}

impl Recordings {
    /// Recordings that belong to no case.
    pub fn of(inputs: Vec<Input>) -> Self {
        Recordings { cases: vec![None; inputs.len()], inputs, notes: Vec::new() }
    }

    /// A folder is a suite. Each of its files is a case, and so is each folder in it, whose files are runs.
    pub fn open(paths: &[PathBuf]) -> Result<Self> {
        let mut recordings = Recordings::default();
        for input in Input::open_all(paths)? {
            let Some(suite) = folder(&input) else {
                recordings.add(input, None);
                continue;
            };
            for member in recordings.members(suite)? {
                let name = Some(case_name(&member));
                match folder(&member) {
                    Some(case) => {
                        recordings.members(case)?.into_iter().for_each(|run| recordings.add(run, name.clone()))
                    }
                    None => recordings.add(member, name),
                }
            }
        }
        Ok(recordings)
    }

    fn add(&mut self, input: Input, case: Option<String>) {
        self.inputs.push(input);
        self.cases.push(case);
    }

    pub fn files(&self) -> Vec<PathBuf> {
        self.inputs.iter().flat_map(Input::files).collect()
    }

    /// Drops the files of a folder's other cases.
    pub fn keep_case(&mut self, name: &str) {
        let is_kept = |case: &Option<String>| {
            case.as_ref().is_none_or(|case| name == case || name.starts_with(&format!("{case}/")))
        };
        let all = std::mem::take(&mut self.inputs).into_iter().zip(std::mem::take(&mut self.cases));
        (self.inputs, self.cases) = all.filter(|(_, case)| is_kept(case)).unzip();
    }

    /// Tallies each recording with `tally`, and adds them up. `notes` gets their notes in order, even after an error.
    pub fn add_up(
        mut self,
        notes: &mut Vec<Note>,
        tally: impl Fn(&mut Input) -> Result<(Tally, Vec<Note>)> + Sync,
    ) -> Result<Tally> {
        notes.append(&mut self.notes);
        let outcomes = in_parallel(&mut self.inputs, tally);
        let mut merger = Merger::default();
        for ((input, case), outcome) in self.inputs.iter().zip(&self.cases).zip(outcomes) {
            let in_file = |error: Error| error.in_file(input.name());
            let (tally, its_notes) = outcome.map_err(in_file)?;
            notes.extend(its_notes.into_iter().map(|note| note.on(input.name())));
            merger.add(if let Some(name) = case { tally.into_case(name) } else { tally }).map_err(in_file)?;
        }
        merger.finish()
    }

    /// The recordings in a folder, which may also hold a page that describes them.
    fn members(&mut self, folder: &Path) -> Result<Vec<Input>> {
        let is_named = |part: Option<&OsStr>, name: &str| part.is_some_and(|part| part.eq_ignore_ascii_case(name));
        let is_prose = |input: &Input| {
            input.path().is_some_and(|path| {
                is_named(path.extension(), "md")
                    || is_named(path.file_name(), "readme")
                    || is_named(path.file_name(), "readme.txt")
            })
        };
        let (prose, recordings): (Vec<Input>, Vec<Input>) = Input::open_folder(folder)?.into_iter().partition(is_prose);
        for input in prose {
            self.notes.push(NoteKind::LeftOut.info("passed over, since it is no recording").on(input.name()));
        }
        Ok(recordings)
    }
}

fn folder(input: &Input) -> Option<&Path> {
    input.path().filter(|_| input.is_folder())
}

/// A folder's name, or a file's without its extension and that of its compression.
fn case_name(input: &Input) -> String {
    let path = input.path().unwrap_or(Path::new(input.name()));
    let name = if input.is_folder() { path.file_name() } else { uncompressed(path).file_stem() };
    name.unwrap_or_default().to_string_lossy().into()
}

/// The file's name without `.gz` or `.zst`.
pub(crate) fn uncompressed(path: &Path) -> &Path {
    let is_compressed =
        ["gz", "zst"].iter().any(|own| path.extension().is_some_and(|end| end.eq_ignore_ascii_case(own)));
    path.file_stem().filter(|_| is_compressed).map_or(path, Path::new)
}

/// The results of `work` on each input, in order.
fn in_parallel<T: Send>(inputs: &mut [Input], work: impl Fn(&mut Input) -> T + Sync) -> Vec<T> {
    let threads = if inputs.len() > 1 { std::thread::available_parallelism().map_or(1, usize::from) } else { 1 };
    let mut results: Vec<Option<T>> = inputs.iter().map(|_| None).collect();
    let queue = Mutex::new(inputs.iter_mut().zip(&mut results));
    let next = || queue.lock().expect("nothing panics under this lock").next();
    let worker = || std::iter::from_fn(next).for_each(|(input, result)| *result = Some(work(input)));
    std::thread::scope(|scope| {
        // The user may have no threads left. This thread then does all the work.
        (1..threads).for_each(|_| drop(std::thread::Builder::new().spawn_scoped(scope, worker)));
        worker();
    });
    results.into_iter().flatten().collect()
}
