//! Reads files and folders into one tally, in parallel.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use crate::Result;
use crate::read::{Input, ReadOptions};
use crate::record::Note;
use crate::tally::{Merger, Tally};
use rayon::prelude::*;

use crate::cli::{messages, progress};

/// Recordings that are about to be read, each with the case that its folder makes it.
pub struct Recordings {
    pub inputs: Vec<Input>,
    cases: Vec<Option<String>>,
}

impl Recordings {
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
