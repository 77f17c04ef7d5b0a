//! Finds the files of one Callgrind run, which writes a file for each dump and, on request, for each thread.
//!
//! Their names are `BASE[.DUMP][-THREAD]`, and their headers share the process id and the command.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use indexmap::IndexMap;

use crate::read::Progress;
use crate::read::bytes::Bytes;
use crate::read::text::number;
use crate::record::{Note, NoteKind};

/// What the header of a file of Callgrind's says.
#[derive(Default)]
struct Header {
    pid: u64,
    command: Vec<u8>,
    dump: u64,
    thread: u64,
}

impl Header {
    fn of(path: &Path) -> Option<Header> {
        let bytes = path.is_file().then(|| Bytes::open(path, &Progress::default()).ok())??;
        let mut header = Header::default();
        let mut is_callgrinds = false;
        for line in bytes.head().split(|byte| *byte == b'\n') {
            let Some(colon) = memchr::memchr(b':', line) else { continue };
            let value = line[colon + 1..].trim_ascii();
            match &line[..colon] {
                b"creator" => is_callgrinds = value.starts_with(b"callgrind-"),
                b"pid" => header.pid = number::integer(value)?.0,
                b"cmd" => header.command = value.into(),
                b"part" => header.dump = number::integer(value)?.0,
                b"thread" => header.thread = number::integer(value)?.0,
                b"events" => return is_callgrinds.then_some(header),
                _ => {}
            }
        }
        None
    }

    /// The name that the run was told to write to.
    fn base(&self, path: &Path) -> PathBuf {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let name = name.strip_suffix(&format!("-{:02}", self.thread)).filter(|_| self.thread > 0).unwrap_or(&name);
        let base = path.with_file_name(name.strip_suffix(&format!(".{}", self.dump)).unwrap_or(name));
        if base.exists() || self.thread > 0 { base } else { path.into() }
    }
}

/// The run that each of `paths` belongs to, for those that are parts of a run. A run is known by its base name.
pub(in crate::read) fn runs_among(paths: &[PathBuf]) -> BTreeMap<&Path, PathBuf> {
    let mut processes: IndexMap<_, Vec<(&Path, Header)>> = IndexMap::new();
    for path in paths.iter().filter(|_| paths.len() > 1) {
        if let Some(header) = Header::of(path) {
            processes.entry((path.parent(), header.pid, header.command.clone())).or_default().push((path, header));
        }
    }
    let mut runs = BTreeMap::new();
    for files in processes.values() {
        // In a container, every run may have the same process id. Then a dump comes twice, and only the names tell.
        let dumps: BTreeSet<(u64, u64)> = files.iter().map(|(_, header)| (header.dump, header.thread)).collect();
        let shared_base = (dumps.len() == files.len()).then(|| files[0].1.base(files[0].0));
        for (path, header) in files.iter().filter(|(_, header)| dumps.len() > 1 || header.thread > 0) {
            runs.insert(*path, shared_base.clone().unwrap_or_else(|| header.base(path)));
        }
    }
    runs
}

/// The dumps that the files of a run hold.
#[derive(Default)]
pub(super) struct Dumps {
    numbers: BTreeSet<u64>,
    is_periodic: bool,
    has_last: bool,
}

impl Dumps {
    pub fn header(&mut self, key: &[u8], value: &[u8]) {
        match key {
            b"part" => self.numbers.extend(number::integer(value).map(|(number, _)| number)),
            b"desc" => {
                self.is_periodic |= value.starts_with(b"Trigger: --dump-every-bb");
                self.has_last |= value == b"Trigger: Program termination";
            }
            _ => {}
        }
    }

    /// Says that dumps are missing. A program may ask for a dump of just the code that it measures, so only
    /// missing periodic dumps make the result incomplete.
    pub fn missing(&self) -> Option<Note> {
        let (held, last) = (self.numbers.len() as u64, *self.numbers.last()?);
        let lacks_last = self.is_periodic && !self.has_last;
        let at_least = if self.has_last { "" } else { "at least " };
        let all = last.saturating_add(lacks_last.into());
        let message = format!("it holds {held} of the {at_least}{all} dumps of its run; give all of the run's files");
        (held < all).then(|| {
            if self.is_periodic {
                NoteKind::PartlyMeasured.incomplete(message)
            } else {
                NoteKind::PartlyMeasured.warning(message)
            }
        })
    }
}
