//! What the fuzz targets share. Errors are fine; panics, hangs and huge allocations are not.

mod recording;

use std::fs;
use std::path::Path;

pub use recording::{exercise, tally_of};
use tempfile::TempDir;

/// Divides an input that stands for several files.
const SEPARATOR: &[u8] = b"\n--file--\n";

/// An input's first bytes, which pick the command and its flags. One command a run keeps runs short.
pub struct Choices(u32);

impl Choices {
    /// The choices, and the rest of the input.
    pub fn split(input: &[u8]) -> Option<(Self, &[u8])> {
        input.split_first_chunk().map(|(first, rest)| (Choices(u32::from_le_bytes(*first)), rest))
    }

    pub fn pick<T, const N: usize>(&mut self, options: [T; N]) -> T {
        let index = self.0 as usize % N;
        self.0 /= N as u32;
        options.into_iter().nth(index).unwrap()
    }
}

/// The first `N` files of an input. Those that it lacks are empty.
pub fn files<const N: usize>(mut input: &[u8]) -> [&[u8]; N] {
    std::array::from_fn(|_| {
        let (file, rest) = input.split_at(memchr::memmem::find(input, SEPARATOR).unwrap_or(input.len()));
        input = rest.get(SEPARATOR.len()..).unwrap_or_default();
        file
    })
}

/// A temporary folder that holds the input's files under these names, but for the empty ones.
pub fn folder_of<const N: usize>(input: &[u8], names: [&str; N]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, content) in names.iter().zip(files::<N>(input)).filter(|(_, content)| !content.is_empty()) {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap_or(Path::new("."))).unwrap();
        fs::write(path, content).unwrap();
    }
    folder
}

pub fn assert_json(bytes: &[u8]) {
    serde_json::from_str::<serde::de::IgnoredAny>(str::from_utf8(bytes).unwrap()).unwrap();
}

/// Nothing from a recording may steer a terminal.
pub fn assert_plain(text: &str) {
    assert!(!text.contains(|c: char| c.is_control() && !"\n\r\t".contains(c)), "{text:?}");
}
