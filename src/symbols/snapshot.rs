//! Reads parts of a file that someone may rewrite while we work, such as a program that is being rebuilt.
//!
//! A memory map would then end the process with SIGBUS, or mix two builds. So each part is copied, and a read
//! fails if the file is no longer the one that was first opened. No file stays open between reads, because a
//! recording of a whole machine can name more files than a process may open.

use std::fs::{File, Metadata};
use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use crate::buffers::large_buffer;

/// Short reads, such as those of the names of sections, take this much at once.
const READ_AHEAD: u64 = 16 << 10;

#[derive(Clone, PartialEq, Eq)]
enum Source {
    File { path: PathBuf, version: Version },
    Memory(Arc<[u8]>),
}

/// A file's length and the time of its last change.
type Version = (u64, Option<SystemTime>);

/// The bytes that a file had when it was opened.
#[derive(Clone)]
pub(super) struct Snapshot {
    source: Source,
    /// Where in the source the bytes begin.
    start: u64,
    length: u64,
    position: u64,
    /// The latest bytes that were read ahead, and their offset.
    ahead: (u64, Arc<[u8]>),
}

/// Equal for two snapshots only if they have the same bytes.
#[derive(PartialEq, Eq)]
pub(super) struct Identity(Source, Range<u64>);

/// Opens a regular file. Paths come from recordings, and opening a pipe or a device could block or act.
pub(super) fn open_regular(path: &Path) -> Option<File> {
    path.is_file().then(|| File::open(path).ok())?
}

fn version_of(metadata: Metadata) -> Version {
    (metadata.len(), metadata.modified().ok())
}

impl Snapshot {
    pub fn of_file(path: &Path) -> Option<Self> {
        let version = version_of(path.metadata().ok().filter(Metadata::is_file)?);
        Some(Snapshot::new(Source::File { path: path.into(), version }, 0, version.0))
    }

    pub fn of_bytes(bytes: Vec<u8>) -> Self {
        let length = bytes.len() as u64;
        Snapshot::new(Source::Memory(bytes.into()), 0, length)
    }

    fn new(source: Source, start: u64, length: u64) -> Self {
        Snapshot { source, start, length, position: 0, ahead: Default::default() }
    }

    /// Some of the bytes, as if they were a file.
    pub fn part(self, bytes: Range<u64>) -> Option<Self> {
        let length = bytes.end.checked_sub(bytes.start).filter(|_| bytes.end <= self.length)?;
        Some(Snapshot::new(self.source, self.start + bytes.start, length))
    }

    pub fn identity(&self) -> Identity {
        Identity(self.source.clone(), self.start..self.start + self.length)
    }

    pub fn length(&self) -> u64 {
        self.length
    }

    /// A copy of `length` bytes from `offset` on.
    pub fn copy(&self, offset: u64, length: u64) -> Option<Vec<u8>> {
        offset.checked_add(length).filter(|&end| end <= self.length)?;
        let mut bytes = large_buffer(length)?;
        bytes.resize(length as usize, 0);
        self.fill(offset, &mut bytes).map(|()| bytes)
    }

    fn fill(&self, offset: u64, buffer: &mut [u8]) -> Option<()> {
        offset.checked_add(buffer.len() as u64).filter(|&end| end <= self.length)?;
        let offset = self.start + offset;
        match &self.source {
            Source::Memory(bytes) => bytes.get(offset as usize..)?.read_exact(buffer).ok(),
            Source::File { path, version } => {
                let mut file = open_regular(path)?;
                file.seek(SeekFrom::Start(offset)).and_then(|_| file.read_exact(buffer)).ok()?;
                (version_of(file.metadata().ok()?) == *version).then_some(())
            }
        }
    }
}

impl object::ReadCacheOps for Snapshot {
    fn len(&mut self) -> Result<u64, ()> {
        Ok(self.length)
    }

    fn seek(&mut self, position: u64) -> Result<u64, ()> {
        self.position = position;
        Ok(position)
    }

    fn read(&mut self, buffer: &mut [u8]) -> Result<usize, ()> {
        let length = self.length.saturating_sub(self.position).min(buffer.len() as u64) as usize;
        object::ReadCacheOps::read_exact(self, &mut buffer[..length]).map(|()| length)
    }

    fn read_exact(&mut self, buffer: &mut [u8]) -> Result<(), ()> {
        let ahead = |(start, bytes): &(u64, Arc<[u8]>), buffer: &mut [u8]| {
            bytes.get(usize::try_from(self.position.checked_sub(*start)?).ok()?..)?.read_exact(buffer).ok()
        };
        if buffer.len() as u64 > READ_AHEAD / 2 {
            self.fill(self.position, buffer).ok_or(())?;
        } else if ahead(&self.ahead, buffer).is_none() {
            let start = self.position.saturating_sub(READ_AHEAD / 2);
            self.ahead = (start, self.copy(start, READ_AHEAD.min(self.length.saturating_sub(start))).ok_or(())?.into());
            ahead(&self.ahead, buffer).ok_or(())?;
        }
        self.position += buffer.len() as u64;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_was_rewritten_gives_no_more_bytes() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "the first build").unwrap();
        let snapshot = Snapshot::of_file(file.path()).unwrap();
        assert_eq!(snapshot.copy(4, 5).unwrap(), b"first");
        std::fs::write(&file, "the second build").unwrap();
        assert_eq!(snapshot.copy(4, 5), None);
    }
}
