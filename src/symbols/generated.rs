//! Finds the `perf-PID.map` or jitdump file that names a process's generated code.
//!
//! Neither has a build id, and a process in a container names them by an id that the recording does not show.
//! So their dates and their addresses must agree with the recording.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::finder::{Finder, beneath};
use super::jitdump::Jitdump;
use super::machine::{earliest_date_of, is_other_file, time_suspended};
use super::modules::{FirstMapping, Module, Process};
use super::snapshot::open_regular;
use super::text::{Lines, SymbolList};
use super::unnamed::{Cause, Unnamed};
use crate::record::Nanos;

const CLOCK_MONOTONIC: i32 = 1;
const CLOCK_BOOTTIME: i32 = 7;
/// A compiler logs its first function within this time of opening the file.
const FIRST_FUNCTION_WITHIN: Nanos = 10_000_000_000;
/// Files are dated by a coarse clock.
const DATE_STEP: Duration = Duration::from_millis(50);
/// With more maps of unknown processes than this, none is tried.
const MAX_UNKNOWN_MAPS: usize = 64;

/// Whether a path is `jit-PID.dump`. A compiler maps that file so that the recording shows where it is.
pub(crate) fn is_jitdump(path: &str) -> bool {
    number_in(Path::new(path), "jit-", ".dump").is_some()
}

fn number_in(path: &Path, prefix: &str, suffix: &str) -> Option<i32> {
    path.file_name()?.to_str()?.strip_prefix(prefix)?.strip_suffix(suffix)?.parse().ok()
}

fn map_path(pid: i32) -> PathBuf {
    format!("/tmp/perf-{pid}.map").into()
}

impl Finder {
    /// The map of a process whose executable memory without a file is `memory`.
    /// `is_recorded` says whether an id is that of another process with generated code.
    pub(super) fn jit_map(
        &self,
        process: Process,
        memory: &[Range<u64>],
        is_recorded: impl Fn(i32) -> bool,
    ) -> Result<SymbolList, Unnamed> {
        if !self.has_recorded_files() {
            return Err(Cause::NoJitMap.into());
        }
        let running = self.running(process.pid);
        let started = process.start.and_then(|time| self.earliest_date_of(time));
        let started = started.or(running.as_ref().map(|process| process.started));
        let is_stale = |place: &Path| {
            let modified = place.metadata().and_then(|file| file.modified()).ok();
            modified.zip(started).is_some_and(|(modified, started)| modified + DATE_STEP < started)
        };
        let mut places = Vec::new();
        if let Some(running) = &running {
            let own = map_path(running.own_pid);
            // A link in a container would lead to this machine's file.
            places.extend(running.root.as_ref().map(|root| beneath(root, &own)).filter(|place| !place.is_symlink()));
            places.push(self.rooted(&own));
        }
        places.push(self.rooted(&map_path(process.pid)));
        places.dedup();
        let read = |place: &PathBuf| Some(SymbolList::read(Lines::open(place)?));
        let fits = |map: &SymbolList| memory.iter().any(|range| map.has_code_in(range));
        // Only the first place is sure to be this process's.
        let mut maps = places.iter().enumerate().filter(|(_, place)| !is_stale(place));
        if let Some(map) = maps.find_map(|(rank, place)| read(place).filter(|map| rank == 0 || fits(map))) {
            return Ok(map);
        }
        // The container has ended. Code is placed at random, so the one map with code in this memory is its map.
        if running.is_none() && (self.options.symfs.is_some() || started.is_some()) {
            let mut others = self.maps_in_folder();
            others.retain(|(pid, place)| !is_recorded(*pid) && !is_stale(place));
            let mut fitting = others.iter().filter_map(|(_, place)| read(place)).filter(fits);
            if others.len() <= MAX_UNKNOWN_MAPS
                && let (Some(map), None) = (fitting.next(), fitting.next())
            {
                return Ok(map);
            }
        }
        let cause = if places.iter().any(|place| is_stale(place)) { Cause::StaleJitMap } else { Cause::NoJitMap };
        Err(cause.after(places))
    }

    /// The maps in the recorded machine's `/tmp`, with their ids. Unless they are copies, later ones are left out.
    fn maps_in_folder(&self) -> Vec<(i32, PathBuf)> {
        let is_later = |place: &Path| {
            self.options.symfs.is_none()
                && place.metadata().and_then(|file| file.created()).is_ok_and(|created| created > self.end_date())
        };
        let places =
            self.rooted(Path::new("/tmp")).read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        let maps = places.filter_map(|place| Some((number_in(&place, "perf-", ".map")?, place)));
        maps.filter(|(_, place)| !is_later(place)).collect()
    }

    /// The jitdump file that a process mapped.
    pub(super) fn jitdump(&self, file: &Module, mapping: &FirstMapping) -> Result<Jitdump, Unnamed> {
        let in_container = mapping.pids.iter().filter_map(|&pid| Some(beneath(&self.running(pid)?.root?, &file.file)));
        let mut places: Vec<PathBuf> = in_container.collect();
        if self.has_recorded_files() {
            places.push(self.rooted(&file.file));
            places.extend(self.by_bare_name(&file.file));
        }
        let read = |place: &PathBuf| {
            let is_copy = self.options.symfs.as_ref().is_some_and(|root| place.starts_with(root));
            (is_copy || !mapping.inode.is_some_and(|inode| is_other_file(place, inode))).then_some(())?;
            let dump = Jitdump::read(open_regular(place)?)?;
            // A later process with the same id, as in each run of a container, writes over the file.
            let first = dump.functions.first().filter(|_| dump.is_monotonic && self.is_this_machine());
            let began = first.and_then(|function| earliest_date_of(function.time));
            let modified = place.metadata().and_then(|file| file.modified()).ok();
            let is_later =
                began.zip(modified).is_some_and(|(began, modified)| self.end_date() < began && began <= modified);
            (!is_later).then_some(dump)
        };
        places.iter().find_map(read).ok_or_else(|| Cause::NoJitdump.after(places.clone()))
    }

    /// What to add to a jitdump file's times to get the recording's, if that is known. It was mapped at `mapped`.
    pub(super) fn clock_offset(&self, dump: &Jitdump, mapped: Option<Nanos>) -> Option<Nanos> {
        let first = dump.functions.first().filter(|_| dump.is_monotonic)?.time;
        match (self.clock_id?, mapped) {
            (CLOCK_MONOTONIC, _) => Some(0),
            // This clock is ahead by the time that the machine has been suspended.
            (CLOCK_BOOTTIME, None) => self.is_this_machine().then(time_suspended).filter(|&time| time == 0),
            (CLOCK_BOOTTIME, Some(mapped)) => [0, time_suspended()].into_iter().find(|&offset| {
                first.saturating_add(offset).checked_sub(mapped).is_some_and(|delay| delay < FIRST_FUNCTION_WITHIN)
            }),
            _ => None,
        }
    }
}
