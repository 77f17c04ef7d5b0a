//! Libraries inside APKs, which Android maps straight from the archive.
//!
//! simpleperf records such a library as `base.apk!/lib/arm64-v8a/libapp.so`, with offsets in the library.
//! Other recorders give the archive's path, with offsets in the archive.

use std::ops::Range;
use std::path::Path;

use rawzip::{CompressionMethod, RECOMMENDED_BUFFER_SIZE, ZipArchive};

use super::snapshot::open_regular;

pub(super) const SEPARATOR: &str = "!/";

/// A library, and the bytes of the archive that hold it.
pub(super) struct Library {
    pub name: String,
    pub bytes: Range<u64>,
}

/// The archive's path and the library's name in it.
pub(super) fn split(path: &Path) -> Option<(&Path, &str)> {
    path.to_str()?.split_once(SEPARATOR).map(|(archive, name)| (Path::new(archive), name))
}

/// The libraries that can be mapped, which are those stored without compression. Damage ends the list.
pub(super) fn libraries(archive: &Path) -> Vec<Library> {
    let mut buffer = vec![0; RECOMMENDED_BUFFER_SIZE];
    let Some(archive) = open_regular(archive).and_then(|file| ZipArchive::from_file(file, &mut buffer).ok()) else {
        return Vec::new();
    };
    let (mut entries, mut libraries) = (archive.entries(&mut buffer), Vec::new());
    while let Ok(Some(entry)) = entries.next_entry() {
        let name = String::from_utf8_lossy(entry.file_path().as_ref()).into_owned();
        if name.ends_with(".so")
            && entry.compression_method() == CompressionMethod::STORE
            && let Ok(entry) = archive.get_entry(entry.wayfinder())
        {
            let (start, end) = entry.compressed_data_range();
            libraries.push(Library { name, bytes: start..end });
        }
    }
    libraries
}
