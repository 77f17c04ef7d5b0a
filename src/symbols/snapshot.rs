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

#[derive(Clone)]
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
}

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
        Some(Snapshot { length: version.0, source: Source::File { path: path.into(), version }, start: 0, position: 0 })
    }

    pub fn of_bytes(bytes: Vec<u8>) -> Self {
        Snapshot { length: bytes.len() as u64, source: Source::Memory(bytes.into()), start: 0, position: 0 }
    }

    /// Some of the bytes, as if they were a file.
    pub fn part(self, bytes: Range<u64>) -> Option<Self> {
        let length = bytes.end.checked_sub(bytes.start).filter(|_| bytes.end <= self.length)?;
        Some(Snapshot { start: self.start + bytes.start, length, position: 0, ..self })
    }

    pub fn length(&self) -> u64 {
        self.length
    }

    /// A copy of `length` bytes from `offset` on.
    pub fn copy(&self, offset: u64, length: u64) -> Option<Vec<u8>> {
        offset.checked_add(length).filter(|&end| end <= self.length)?;
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(length.try_into().ok()?).ok()?;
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
        self.fill(self.position, buffer).ok_or(())?;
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
