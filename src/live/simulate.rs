//! Counts a command's instructions under Valgrind, where the machine has no counter for them.
//!
//! Valgrind follows child processes, but a forked child starts with its parent's counts, and `exec` discards
//! a process's counts. So Callgrind is told to write its counts out, and start from zero, before either.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

use super::{Ending, Interrupt, Stat, StatOptions, Target};
use crate::events::{Machine, split_list};
use crate::metrics::EventName;
use crate::read::{Input, ReadOptions};
use crate::tally::{Amount, Collector, EventTotal, Tally};
use crate::track::TrackOptions;
use crate::{Error, Result, setting};

const OPTIONS: [&str; 5] =
    ["--command-line-only=yes", "--quiet", "--vgdb=no", "--tool=callgrind", "--trace-children=yes"];
/// The C library's functions that start a process or replace one. `system` and `popen` call them.
const PROCESS_STARTERS: [&str; 7] = ["fork", "_Fork", "vfork", "posix_spawn*", "pidfd_spawn*", "execve*", "fexecve"];
/// It stands in for the processor, so that a comparison with real counts gets a warning.
const CPU_MODEL: &str = "Valgrind's simulated CPU";

/// Runs commands under Valgrind.
pub(crate) struct Simulator<'a> {
    machine: &'a Machine,
}

/// Callgrind's files of one run, which last as long as this does.
pub(crate) struct Simulated {
    folder: TempDir,
    pub ending: Ending,
}

impl<'a> Simulator<'a> {
    /// Fails if Valgrind is missing, or if `events` name anything but instructions.
    pub fn new(machine: &'a Machine, events: &[String]) -> Result<Self> {
        let mut names = events.iter().flat_map(|list| split_list(list));
        if let Some(name) = names.find(|name| EventName::parse(name).base != "instructions") {
            return Err(Error::Usage(format!("{} counts only instructions, not {name}", setting("simulate"))));
        }
        match Command::new("valgrind").arg("--version").output() {
            Ok(_) => Ok(Simulator { machine }),
            Err(cause) => Err(Error::Usage(format!(
                "{} needs Valgrind, which cannot be run: {cause}; install it, as with `apt-get install valgrind`",
                setting("simulate")
            ))),
        }
    }

    pub fn run(&self, target: &Target, interrupt: Option<&Interrupt>) -> Result<Simulated> {
        let folder = tempfile::tempdir().map_err(Error::scratch)?;
        let files = folder.path().display().to_string().replace('%', "%%") + "/%p";
        let dumps = PROCESS_STARTERS.map(|function| format!("--dump-before={function}"));
        let words = ["valgrind"].into_iter().chain(OPTIONS).map(String::from).chain(dumps);
        let words = words.chain([format!("--callgrind-out-file={files}"), "--".into()]).map(OsString::from);
        let target = Target { command: words.chain(target.command.iter().cloned()).collect(), ..target.clone() };
        let options = StatOptions { events: vec!["duration_time".into()], ..StatOptions::default() };
        let (_, ending) = Stat::open(self.machine, &target, options)?.measure(&target, interrupt)?;
        Ok(Simulated { folder, ending })
    }

    /// Counts one run of `target`, with all its child processes.
    pub fn measure(&self, target: &Target, interrupt: Option<&Interrupt>) -> Result<(Tally, Ending)> {
        let simulated = self.run(target, interrupt)?;
        let mut instructions = Amount::ZERO;
        let mut why_incomplete = Vec::new();
        for file in simulated.files()? {
            match instructions_in(Input::open(&file)) {
                Some(count) => instructions = instructions.plus(count)?,
                None => why_incomplete = vec!["one of its processes was killed, or outlived the command".into()],
            }
        }
        let mut event = EventTotal::counted("instructions", instructions);
        event.modifiers = Some("u".into());
        let tally = Tally {
            complete: why_incomplete.is_empty(),
            why_incomplete,
            command: target.command_line(),
            exit_status: simulated.ending.exit_status,
            cpu_model: Some(CPU_MODEL.into()),
            ..Tally::of(vec![event])
        };
        Ok((tally, simulated.ending))
    }
}

impl Simulated {
    /// One file for each process, and one more for each time that it started another.
    pub fn files(&self) -> Result<Vec<PathBuf>> {
        let list = || self.folder.path().read_dir()?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<_>>();
        let mut files: Vec<PathBuf> = list().map_err(Error::Read)?;
        files.sort();
        Ok(files)
    }
}

/// The count in one of Callgrind's files, unless it is unfinished.
fn instructions_in(mut input: Input) -> Option<Amount> {
    let mut collector = Collector::new(input.name(), TrackOptions::default());
    input.read(&ReadOptions::default(), &mut collector).ok()?;
    let (tally, _) = collector.finish().ok()?;
    tally.events.first()?.total.filter(|_| tally.complete)
}
