//! Reads files and folders into one tally, in parallel.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use crate::Result;
use crate::profile::{Profiler, View};
use crate::read::{Input, ReadOptions};
use crate::record::Note;
use crate::resolve::Detail;
use crate::symbols::SymbolOptions;
use crate::tally::diff::Side;
use crate::tally::{Collector, Merger, Tally};
use crate::track::TrackOptions;
use rayon::prelude::*;

use crate::cli::{messages, progress};

/// Recordings that are about to be read, each with the case that its folder makes it.
pub struct Recordings {
    pub inputs: Vec<Input>,
    cases: Vec<Option<String>>,
}

/// How to split recordings by code.
pub struct Profiling {
    view: View,
    track: TrackOptions,
    symbols: SymbolOptions,
    stacks: Option<Detail>,
    is_quiet: bool,
}

impl Profiling {
    pub fn new(view: View, track: TrackOptions, symbols: SymbolOptions) -> Self {
        Profiling { view, track, symbols, stacks: None, is_quiet: false }
    }

    /// Also keeps each recording's profile, with whole stacks in this detail.
    pub fn with_stacks(self, detail: Detail) -> Self {
        Profiling { stacks: Some(detail), ..self }
    }

    /// Prints no notes.
    pub fn quiet(self) -> Self {
        Profiling { is_quiet: true, ..self }
    }
}

impl Recordings {
    /// Recordings that belong to no case.
    pub fn of(inputs: Vec<Input>) -> Self {
        Recordings { cases: vec![None; inputs.len()], inputs }
    }

    /// A folder is a suite. Each of its files is a case, and so is each folder in it, whose files are runs.
    pub fn open(paths: &[PathBuf]) -> Result<Self> {
        let mut recordings = Recordings { inputs: Vec::new(), cases: Vec::new() };
        for input in Input::open_all(paths)? {
            let Some(suite) = folder(&input) else {
                recordings.add(input, None);
                continue;
            };
            for member in members(suite)? {
                let name = Some(case_name(&member));
                match folder(&member) {
                    Some(case) => members(case)?.into_iter().for_each(|run| recordings.add(run, name.clone())),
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

    /// Reads them into a tally that is split by code.
    pub fn profile(self, options: &ReadOptions, profiling: &Profiling) -> Result<Side> {
        let profiles = Mutex::new(Vec::new());
        let tally = self.read(options, |input| {
            let Profiling { view, track, symbols, stacks, is_quiet } = profiling;
            let (detail, with_callers) = (stacks.unwrap_or(view.detail()), stacks.is_some() || view.needs_callers());
            let profiler =
                Profiler::new(track.selection.clone(), symbols.for_recording(input.path()), detail, with_callers);
            let mut collector = Collector::new(input.name(), track.clone()).by_view(view.clone(), profiler)?;
            let notes = input.read(options, &mut collector)?;
            let (tally, more, profile) = collector.finish_with_profile()?;
            let named = profile.filter(|_| stacks.is_some()).map(|profile| (input.name().to_owned(), profile));
            profiles.lock().expect("a panic ends the process").extend(named);
            Ok((tally, if *is_quiet { Vec::new() } else { [notes, more].concat() }))
        })?;
        // They were read in parallel.
        let mut profiles = profiles.into_inner().expect("a panic ends the process");
        profiles.sort_by(|a, b| a.0.cmp(&b.0));
        Ok(Side { tally, profiles: profiles.into_iter().map(|(_, profile)| profile).collect() })
    }

    /// Tallies each recording with `tally`, prints their notes in order, and adds them up.
    pub fn read(
        mut self,
        options: &ReadOptions,
        tally: impl Fn(&mut Input) -> Result<(Tally, Vec<Note>)> + Sync,
    ) -> Result<Tally> {
        let size = progress::size_of(&self.inputs);
        let tallies: Vec<_> = progress::while_showing(&options.progress, size, || match &mut self.inputs[..] {
            [input] => vec![tally(input)],
            inputs => match rayon::ThreadPoolBuilder::new().build() {
                Ok(pool) => pool.install(|| inputs.par_iter_mut().map(&tally).collect()),
                // The user may have few threads left.
                Err(_) => inputs.iter_mut().map(&tally).collect(),
            },
        });
        let mut merger = Merger::default();
        for ((input, case), outcome) in self.inputs.iter().zip(&self.cases).zip(tallies) {
            let in_file = |error: crate::Error| error.in_file(input.name());
            let (tally, notes) = outcome.map_err(in_file)?;
            messages::notes(input.name(), &notes);
            merger.add(if let Some(name) = case { tally.into_case(name) } else { tally }).map_err(in_file)?;
        }
        merger.finish()
    }
}

/// The recordings in a folder, which may also hold a page that describes them.
fn members(folder: &Path) -> Result<Vec<Input>> {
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
        messages::notes(input.name(), &[Note::info("passed over, since it is no recording")]);
    }
    Ok(recordings)
}

fn folder(input: &Input) -> Option<&Path> {
    input.path().filter(|_| input.is_folder())
}

/// A folder's name, or a file's without its extension and that of its compression.
fn case_name(input: &Input) -> String {
    let path = input.path().unwrap_or(Path::new(input.name()));
    let name = if input.is_folder() { path.file_name() } else { super::report::uncompressed(path).file_stem() };
    name.unwrap_or_default().to_string_lossy().into()
}
