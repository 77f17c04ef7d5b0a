//! Gets hold of the binaries that a recording maps, while their processes still run.
//!
//! An open file outlasts a rebuild, and the end of its container. So each binary is opened as soon as its
//! mapping is drained, and is copied to the build-id cache at the end if its process was sampled.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use perf_event_open_sys::bindings as abi;
use rustc_hash::{FxHashMap, FxHashSet};

use super::build_id_cache::{BuildIdCache, build_id_of};
use super::kernel::raise_file_limit;
use super::ring::{RawRecord, records_in};
use crate::record::{Note, NoteKind};

/// A mapping's record has either the file's device and inode here, or the length of its build id and the id.
const IDENTITY: std::ops::Range<usize> = 40..64;
const PATH_OFFSET: usize = 72;
const MAX_BUILD_ID_BYTES: usize = 20;
/// How many mount namespaces are searched for the binary of a process that has already ended.
const MAX_NAMESPACES: usize = 16;

#[derive(Debug, Default)]
pub(super) struct Binaries {
    cache: Option<BuildIdCache>,
    /// By build id.
    files: IndexMap<Vec<u8>, Binary>,
    /// The build ids that we read ourselves, by the device and inode in the record.
    read_ids: FxHashMap<Vec<u8>, Option<Vec<u8>>>,
    parents: FxHashMap<u32, u32>,
    sampled: FxHashSet<u32>,
    /// A process in each mount namespace that was seen lately.
    namespaces: IndexMap<PathBuf, u32>,
}

#[derive(Debug)]
struct Binary {
    path: PathBuf,
    is_cached: bool,
    file: Option<File>,
    processes: Vec<u32>,
}

/// What a record says of a mapped file.
struct Mapped<'a> {
    pid: u32,
    addresses: std::ops::Range<u64>,
    path: &'a Path,
}

impl Binaries {
    pub fn new(cache: Option<PathBuf>) -> Self {
        // Without this, fewer binaries can be held open.
        let _ = raise_file_limit();
        Binaries { cache: cache.map(BuildIdCache), ..Binaries::default() }
    }

    /// Looks at records on their way to the file, and adds the build ids that mappings lack.
    pub fn observe(&mut self, records: &mut [u8]) {
        for mut record in records_in(records).map_while(|record| record) {
            match record.kind() {
                abi::PERF_RECORD_SAMPLE if self.cache.is_some() => self.sampled.extend(record.u32_at(24)),
                abi::PERF_RECORD_FORK if self.cache.is_some() => {
                    let pids = record.u32_at(8).zip(record.u32_at(12));
                    self.parents.extend(pids.filter(|(child, parent)| child != parent));
                }
                abi::PERF_RECORD_MMAP2 => _ = self.mapping(&mut record),
                _ => {}
            }
        }
    }

    fn mapping(&mut self, record: &mut RawRecord<'_>) -> Option<()> {
        let path = record.0.get(PATH_OFFSET..)?.split(|&byte| byte == 0).next()?.to_vec();
        if !path.starts_with(b"/") || path.starts_with(b"//") {
            return None;
        }
        let (start, length) = (record.word(2)?, record.word(3)?);
        let mapped = Mapped {
            pid: record.u32_at(8)?,
            addresses: start..start.checked_add(length)?,
            path: Path::new(OsStr::from_bytes(&path)),
        };
        if record.misc() & abi::PERF_RECORD_MISC_MMAP_BUILD_ID == 0 {
            self.add_build_id(record, &mapped)?;
        }
        let cache = self.cache.as_ref().filter(|_| record.misc() & abi::PERF_RECORD_MISC_MMAP_DATA == 0)?;
        let id = record.0[IDENTITY][4..].get(..usize::from(record.0[IDENTITY.start]))?;
        if !self.files.contains_key(id) {
            let binary =
                Binary { path: mapped.path.into(), is_cached: cache.has(id), file: None, processes: Vec::new() };
            self.files.insert(id.into(), binary);
        }
        if let Ok(namespace) = fs::read_link(format!("/proc/{}/ns/mnt", mapped.pid)) {
            self.remember(namespace, mapped.pid);
        }
        if !self.files[id].is_cached {
            if self.files[id].file.is_none() {
                let file = self.candidates(&mapped).find(|file| build_id_of(file).as_deref() == Some(id));
                self.files[id].file = file;
            }
            self.files[id].processes.push(mapped.pid);
        }
        Some(())
    }

    /// The kernel gives no build ids before Linux 6.0, nor for the mappings that were there before the recording.
    fn add_build_id(&mut self, record: &mut RawRecord<'_>, mapped: &Mapped<'_>) -> Option<()> {
        let (key, inode) = (&record.0[IDENTITY], record.word(6)?);
        if !self.read_ids.contains_key(key) {
            let file = self.candidates(mapped).find(|file| file.metadata().is_ok_and(|found| found.ino() == inode))?;
            self.read_ids.insert(key.into(), build_id_of(&file).filter(|id| id.len() <= MAX_BUILD_ID_BYTES));
        }
        let id = self.read_ids[key].as_ref()?;
        let identity = &mut record.0[IDENTITY];
        identity.fill(0);
        identity[0] = id.len() as u8;
        identity[4..][..id.len()].copy_from_slice(id);
        record.set_misc(record.misc() | abi::PERF_RECORD_MISC_MMAP_BUILD_ID);
        Some(())
    }

    /// Keeps a namespace's oldest living process, which is likely to last the longest.
    fn remember(&mut self, namespace: PathBuf, pid: u32) {
        let known = self
            .namespaces
            .shift_remove(&namespace)
            .filter(|known| Path::new(&format!("/proc/{known}/ns/mnt")).exists());
        self.namespaces.insert(namespace, known.unwrap_or(pid));
        self.namespaces.drain(..self.namespaces.len().saturating_sub(MAX_NAMESPACES));
    }

    /// The files that may be the mapped one, likeliest first. Only root may open the first.
    fn candidates(&self, Mapped { pid, addresses, path }: &Mapped<'_>) -> impl Iterator<Item = File> {
        let mapped = PathBuf::from(format!("/proc/{pid}/map_files/{:x}-{:x}", addresses.start, addresses.end));
        let seen_by = |pid: &u32| Path::new(&format!("/proc/{pid}/root")).join(path.strip_prefix("/").unwrap_or(path));
        let paths = [mapped, seen_by(pid), path.into()].into_iter().chain(self.namespaces.values().rev().map(seen_by));
        // Opening a device can have effects, and opening a pipe can block.
        paths
            .filter(|path| path.is_file())
            .filter_map(|path| File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path).ok())
    }

    /// Copies the binaries of the sampled processes to the cache. Returns a warning if that fails.
    pub fn keep(&mut self) -> Option<Note> {
        let cache = self.cache.as_ref()?;
        // A process that was forked runs its parent's code until it calls `exec`.
        let mut unvisited: Vec<u32> = self.sampled.iter().copied().collect();
        while let Some(pid) = unvisited.pop() {
            unvisited.extend(self.parents.get(&pid).filter(|&&parent| self.sampled.insert(parent)));
        }
        let used =
            self.files.iter().filter(|(_, binary)| binary.processes.iter().any(|pid| self.sampled.contains(pid)));
        let failures = used.filter_map(|(id, binary)| {
            let cause = cache.add(id, &binary.path, binary.file.as_ref()?).err()?;
            Some(format!("cannot keep {} in {}: {cause}", binary.path.display(), cache.0.display()))
        });
        failures
            .collect::<Vec<_>>()
            .first()
            .map(|failure| NoteKind::MissingNames.warning(format!("{failure}; its names will be lost if it changes")))
    }
}
