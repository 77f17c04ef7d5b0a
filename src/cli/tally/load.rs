//! Reads the recordings of a command, with a progress bar and their notes.

use std::sync::Mutex;

use crate::cli::{messages, progress};
use crate::profile::{Profiler, View};
use crate::read::{Input, ReadOptions};
use crate::record::Note;
use crate::resolve::Detail;
use crate::symbols::SymbolOptions;
pub(crate) use crate::tally::Recordings;
use crate::tally::diff::Side;
use crate::tally::{Collector, Tally};
use crate::track::TrackOptions;
use crate::{Error, Result};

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
    /// Reads them into a tally that is split by code.
    pub fn profile(self, options: &ReadOptions, profiling: &Profiling) -> Result<Side> {
        let size = progress::size_of(&self.inputs);
        with_bar_and_notes(options, size, |notes| self.read_side(options, profiling, notes))
    }

    /// Does the same for BASE and HEAD at once.
    pub fn profile_both([base, head]: [Self; 2], options: &ReadOptions, profiling: &Profiling) -> Result<[Side; 2]> {
        let size = progress::size_of(&base.inputs).zip(progress::size_of(&head.inputs)).map(|(base, head)| base + head);
        with_bar_and_notes(options, size, |notes| {
            let mut later_notes = Vec::new();
            let (base, head) = std::thread::scope(|scope| {
                let thread = std::thread::Builder::new()
                    .spawn_scoped(scope, || head.read_side(options, profiling, &mut later_notes));
                let base = base.read_side(options, profiling, notes);
                (base, thread.map(|thread| thread.join().expect("a panic ends the process")))
            });
            notes.append(&mut later_notes);
            Ok([base?, head.map_err(|cause| Error::Unusable(format!("cannot start a thread: {cause}")))??])
        })
    }

    fn read_side(self, options: &ReadOptions, profiling: &Profiling, notes: &mut Vec<Note>) -> Result<Side> {
        let profiles = Mutex::new(Vec::new());
        let tally = self.add_up(notes, |input| {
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
        self,
        options: &ReadOptions,
        tally: impl Fn(&mut Input) -> Result<(Tally, Vec<Note>)> + Sync,
    ) -> Result<Tally> {
        let size = progress::size_of(&self.inputs);
        with_bar_and_notes(options, size, |notes| self.add_up(notes, tally))
    }
}

/// Does `work` on `size` bytes behind a progress bar, and then prints the notes that it gave.
fn with_bar_and_notes<T>(options: &ReadOptions, size: Option<u64>, work: impl FnOnce(&mut Vec<Note>) -> T) -> T {
    let mut notes = Vec::new();
    let outcome = progress::while_showing(&options.progress, size, || work(&mut notes));
    notes.iter().for_each(|note| messages::say(&note.to_string()));
    outcome
}
