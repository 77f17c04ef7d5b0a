//! Writes a profile of one event for other tools: pprof, folded stacks, or a flame graph.

use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::Path;

use anyhow::{Context, ensure};
use flate2::Compression;
use flate2::write::GzEncoder;

use super::tally::load::{Profiling, Recordings};
use super::{Outcome, messages};
use crate::Error;
use crate::output::{self, Output};
use crate::profile::{CodeSplit, FlameGraph, Paths, Profile, View};
use crate::read::ReadOptions;
use crate::report::counted;
use crate::resolve::Detail;
use crate::select::Selection;
use crate::symbols::SymbolOptions;
use crate::tally::{Amount, units};
use crate::track::TrackOptions;
use crate::waits::{OFF_CPU, WaitCollector};

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Pprof,
    Folded,
    Svg,
}

impl Format {
    pub fn extension(self) -> &'static str {
        match self {
            Format::Pprof => "pprof",
            Format::Folded => "folded",
            Format::Svg => "svg",
        }
    }
}

/// What to make of which recordings.
pub struct Export<'a> {
    pub format: Format,
    pub path: &'a Path,
    pub read: ReadOptions,
    pub track: TrackOptions,
    pub symbols: SymbolOptions,
}

/// The profile of one event, as it is written.
struct Chosen {
    paths: Paths,
    name: String,
    unit: Option<String>,
    command: Option<String>,
    complete: bool,
}

impl Export<'_> {
    fn of_samples(&self, recordings: Recordings) -> anyhow::Result<Chosen> {
        let detail = if self.format == Format::Pprof { Detail::Lines } else { Detail::Inlined };
        let profiling = Profiling::new(View::Own(CodeSplit::Module), self.track.clone(), self.symbols.clone());
        let side = recordings.profile(&self.read, &profiling.with_stacks(detail))?;
        ensure!(!side.profiles.is_empty(), "a profile needs a recording; a tally has no stacks");
        let mut events = side.tally.scopes().flat_map(|scope| &scope.events).filter(|event| event.samples > 0);
        let event = events.next().context("there are no samples to make a profile of")?;
        if events.any(|other| other.name != event.name) {
            messages::say(&format!("note: a profile holds one event, here {}; --event chooses another", event.label()));
        }
        Ok(Chosen {
            paths: paths(&side.profiles, &event.name),
            // Without a period, each sample weighs 1.
            name: if event.total.is_some() { event.label() } else { format!("samples of {}", event.label()) },
            unit: event.total.and(units::of(event)).map(String::from),
            command: side.tally.command.clone(),
            complete: side.tally.complete,
        })
    }

    fn of_waits(&self, recordings: Recordings) -> anyhow::Result<Chosen> {
        let (mut profiles, mut complete) = (Vec::new(), true);
        for mut input in recordings.inputs {
            let selection = Selection { events: Vec::new(), ..self.track.selection.clone() };
            let mut collector = WaitCollector::new(selection, self.symbols.for_recording(input.path()), 1);
            let notes = input.read(&self.read, &mut collector)?;
            let profile = collector.into_profile().map_err(|error| error.in_file(input.name()))?;
            complete &= messages::notes(input.name(), &[notes, profile.notes.clone()].concat());
            profiles.push(profile);
        }
        Ok(Chosen {
            paths: paths(&profiles, OFF_CPU),
            name: OFF_CPU.into(),
            unit: Some("ns".into()),
            command: None,
            complete,
        })
    }

    /// The recordings add up.
    pub fn run(self, recordings: Recordings, mut output: Output) -> anyhow::Result<Outcome> {
        let Export { format, path, .. } = self;
        ensure!(
            !(format == Format::Pprof && path == Path::new("-") && io::stdout().is_terminal()),
            "a pprof profile is binary; redirect it, or name a file with -o"
        );
        let first_input = recordings.inputs[0].name().to_owned();
        let Chosen { paths, name, unit, command, complete } = match &self.track.selection.events[..] {
            [event] if event.as_str().eq_ignore_ascii_case(OFF_CPU) => self.of_waits(recordings)?,
            _ => self.of_samples(recordings)?,
        };
        let (total, unit) = (paths.total(), unit.as_deref());
        ensure!(total.total > 0, "there are no samples of {name} to make a profile of");
        let amount = format!("{} of {name}", units::readable(Amount::from(total.total), unit));
        let is_gzip = output.is_compressed();
        write_buffered(&mut output, |out| match format {
            Format::Folded => paths.write_folded(out),
            Format::Svg => {
                let title = command.map_or(first_input, |command| format!("{command:.100}"));
                FlameGraph { title, subtitle: amount.clone(), unit: unit.unwrap_or(&name).into() }.write(&paths, out)
            }
            Format::Pprof => {
                let message = paths.to_pprof(&name, if unit == Some("ns") { "nanoseconds" } else { "count" });
                // pprof's files are gzipped under any name, and the output does that itself under `.gz`.
                if is_gzip {
                    return out.write_all(&message);
                }
                let mut encoder = GzEncoder::new(out, Compression::fast());
                encoder.write_all(&message)?;
                encoder.try_finish()
            }
        })?;
        output.commit()?;
        let samples = if total.samples > 0 { format!(", {}", counted(total.samples, "sample")) } else { String::new() };
        let caveat = if complete { "" } else { "; INCOMPLETE" };
        messages::say(&format!("wrote {}: {amount}{samples}{caveat}", output::name_of(path)));
        Ok(Outcome::of_input(complete))
    }
}

/// The call paths of the event with this name, summed over `profiles`.
pub fn paths(profiles: &[Profile], event: &str) -> Paths {
    messages::notes("profile", profiles.iter().find_map(Profile::path_note).as_slice());
    let mut paths = Paths::default();
    for profile in profiles {
        profile.position_of(event).into_iter().for_each(|position| paths.add(profile, position));
    }
    paths
}

pub fn write_buffered(
    output: &mut Output,
    write: impl FnOnce(&mut BufWriter<&mut Output>) -> io::Result<()>,
) -> Result<(), Error> {
    let mut buffered = BufWriter::with_capacity(1 << 18, output);
    write(&mut buffered).and_then(|()| buffered.flush()).map_err(Error::output)
}
