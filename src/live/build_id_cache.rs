//! Writes perf's build-id cache, where a binary is `PATH/ID/elf`, and `.build-id/ab/cdef` links to its folder.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Seek};
use std::os::unix::fs::{DirBuilderExt, symlink};
use std::path::{Component, Path, PathBuf};

use object::elf::{ELF_NOTE_GNU, FileHeader32, FileHeader64, NT_GNU_BUILD_ID};
use object::read::elf::{FileHeader, ProgramHeader};
use object::{Endianness, ReadCache};

#[derive(Debug)]
pub(super) struct BuildIdCache(pub PathBuf);

impl BuildIdCache {
    fn link(&self, id: &[u8]) -> PathBuf {
        let (first, rest) = id.split_at(id.len().min(1));
        self.0.join(".build-id").join(hex::encode(first)).join(hex::encode(rest))
    }

    pub fn has(&self, id: &[u8]) -> bool {
        File::open(self.link(id).join("elf")).is_ok_and(|file| build_id_of(&file).as_deref() == Some(id))
    }

    /// Copies a binary. perf makes a hard link, whose content changes when the binary is overwritten.
    pub fn add(&self, id: &[u8], path: &Path, mut file: &File) -> io::Result<()> {
        let link = self.link(id);
        if !link.is_dir() {
            let names = path.components().filter(|part| matches!(part, Component::Normal(_)));
            let inner = names.collect::<PathBuf>().join(hex::encode(id));
            // The binaries may be private to this user.
            for folder in [&self.0.join(&inner), link.parent().unwrap_or(&self.0)] {
                DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
            }
            // A link may be left from a folder that was deleted, and another recorder may be making the same one.
            let _ = fs::remove_file(&link);
            symlink(Path::new("../..").join(inner), &link)
                .or_else(|error| if link.is_dir() { Ok(()) } else { Err(error) })?;
        }
        let mut copy = tempfile::NamedTempFile::new_in(&link)?;
        file.rewind()?;
        io::copy(&mut file, copy.as_file_mut())?;
        if build_id_of(copy.as_file()).as_deref() != Some(id) {
            return Err(io::Error::other("it was overwritten during the recording"));
        }
        Ok(copy.persist(link.join("elf")).map(drop)?)
    }
}

/// An ELF file's build id. Only the program headers and notes are read, since a machine maps hundreds of files.
pub(super) fn build_id_of(file: &File) -> Option<Vec<u8>> {
    fn read<Header: FileHeader>(data: &ReadCache<&File>) -> Option<Vec<u8>> {
        let header = Header::parse(data).ok()?;
        let endian = header.endian().ok()?;
        let segments = header.program_headers(endian, data).ok()?;
        let mut notes = segments.iter().filter_map(|segment| segment.notes(endian, data).ok()?).flatten().flatten();
        notes
            .find(|note| note.name() == ELF_NOTE_GNU && note.n_type(endian) == NT_GNU_BUILD_ID)
            .map(|note| note.desc().into())
    }
    let data = ReadCache::new(file);
    read::<FileHeader64<Endianness>>(&data).or_else(|| read::<FileHeader32<Endianness>>(&data))
}
