//! The headers and sections of an ELF file.

use std::ops::Range;
use std::path::{Path, PathBuf};

use flate2::{Decompress, FlushDecompress};
use object::{CompressionFormat, Object, ObjectSection, ObjectSegment, ReadCache};
use zstd::bulk::Decompressor;

use super::apk;
use super::snapshot::Snapshot;
use crate::buffers::large_buffer;

const PAGE_SIZES: [u64; 3] = [4 << 10, 16 << 10, 64 << 10];
/// Debug information shrinks to about a fifth. A section that claims far more is damaged.
const MAX_EXPANSION: u64 = 1000;

/// What the `object` library parses.
pub(super) type Bytes<'a> = &'a ReadCache<Snapshot>;
pub(super) type Parsed<'a> = object::File<'a, Bytes<'a>>;

/// Runs a function that is generic over the ELF class.
macro_rules! for_class {
    ($file:expr, $function:ident $(, $argument:expr)?) => {
        match $file.parse() {
            Some(object::File::Elf32(elf)) => $function(&elf $(, $argument)?),
            Some(object::File::Elf64(elf)) => $function(&elf $(, $argument)?),
            _ => Default::default(),
        }
    };
}
pub(super) use for_class;

/// A part of the file that is loaded into memory.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Segment {
    pub address: u64,
    pub offset: u64,
    pub file_size: u64,
    pub executable: bool,
}

pub(super) struct ElfFile {
    pub path: PathBuf,
    pub build_id: Vec<u8>,
    pub segments: Vec<Segment>,
    pub snapshot: Snapshot,
    /// The headers and tables that have been read so far.
    cache: ReadCache<Snapshot>,
}

impl ElfFile {
    /// The path may be that of a library inside an APK.
    pub fn open(path: &Path) -> Option<Self> {
        let in_archive = || {
            let (archive, name) = apk::split(path)?;
            let snapshot = Snapshot::of_file(archive)?;
            snapshot.part(apk::libraries(archive).into_iter().find(|library| library.name == name)?.bytes)
        };
        Self::new(path, Snapshot::of_file(path).or_else(in_archive)?)
    }

    pub fn new(path: &Path, snapshot: Snapshot) -> Option<Self> {
        (snapshot.copy(0, 4)? == b"\x7fELF").then_some(())?;
        let cache = ReadCache::new(snapshot.clone());
        let elf = Parsed::parse(&cache).ok()?;
        let build_id = elf.build_id().ok().flatten().unwrap_or_default().into();
        let segments = elf.segments().map(|segment| {
            let (offset, file_size) = segment.file_range();
            Segment { address: segment.address(), offset, file_size, executable: segment.permissions().executable() }
        });
        Some(ElfFile { path: path.into(), build_id, segments: segments.collect(), snapshot, cache })
    }

    pub fn parse(&self) -> Option<Parsed<'_>> {
        Parsed::parse(&self.cache).ok()
    }

    /// A section's contents, uncompressed. They are empty if there is no such section, and `None` if it is damaged.
    pub fn section(&self, name: &str) -> Option<Vec<u8>> {
        self.section_reader(name)()
    }

    /// What reads a section, on any thread.
    pub fn section_reader(&self, name: &str) -> impl Fn() -> Option<Vec<u8>> + Sync + use<> {
        let find = |elf: Parsed<'_>| elf.section_by_name(name).map(|it| it.compressed_file_range()).transpose().ok();
        let (range, snapshot) = (self.parse().and_then(find), self.snapshot.clone());
        move || {
            let Some(range) = range? else { return Some(Vec::new()) };
            let data = snapshot.copy(range.offset, range.compressed_size)?;
            if range.format == CompressionFormat::None {
                return Some(data);
            }
            (range.uncompressed_size / MAX_EXPANSION <= range.compressed_size).then_some(())?;
            let mut bytes = large_buffer(range.uncompressed_size)?;
            match range.format {
                CompressionFormat::Zlib => {
                    _ = Decompress::new(true).decompress_vec(&data, &mut bytes, FlushDecompress::Finish).ok()?
                }
                CompressionFormat::Zstandard => {
                    _ = Decompressor::new().ok()?.decompress_to_buffer(&data, &mut bytes).ok()?
                }
                _ => return None,
            }
            (bytes.len() as u64 == range.uncompressed_size).then_some(bytes)
        }
    }

    pub fn has_dwarf(&self) -> bool {
        self.parse().is_some_and(|elf| elf.has_debug_symbols())
    }

    /// Whether a loader would map these file offsets of it as code. Another file of its name seldom passes.
    pub fn has_code_at(&self, mapped: &Range<u64>) -> bool {
        let fits = |segment: &Segment, page: u64| {
            let end = segment.offset.saturating_add(segment.file_size).div_ceil(page).saturating_mul(page);
            // The first segment is mapped over the room for all of them.
            mapped.start == segment.offset / page * page
                && (mapped.end == end || (mapped.start == 0 && mapped.end > end))
        };
        self.segments.iter().any(|segment| segment.executable && PAGE_SIZES.iter().any(|&page| fits(segment, page)))
    }

    /// The name and the checksum of its separate debug file.
    pub fn debug_link(&self) -> Option<(PathBuf, u32)> {
        let (name, checksum) = self.parse()?.gnu_debuglink().ok()??;
        Some((Path::new(str::from_utf8(name).ok()?).file_name()?.into(), checksum))
    }

    /// The path and the build id of its supplementary debug file.
    pub fn supplement_link(&self) -> Option<(PathBuf, &[u8])> {
        let (path, build_id) = self.parse()?.gnu_debugaltlink().ok()??;
        Some((str::from_utf8(path).ok()?.into(), build_id))
    }

    pub fn checksum(&self) -> Option<u32> {
        let mut crc = flate2::Crc::new();
        crc.update(&self.snapshot.copy(0, self.snapshot.length())?);
        Some(crc.sum())
    }
}
