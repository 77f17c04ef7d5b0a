//! An ELF file's segments, symbols and debug information.

use std::cell::{Cell, OnceCell};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::{Builder, JoinHandle};

use memmap2::Mmap;
use object::elf::{PF_X, PT_LOAD};
use object::read::elf::{FileHeader, ProgramHeader};
use object::{Object, ObjectKind, ObjectSection};

use super::ahead::joined;
use super::dwarf::{DebugFiles, Dwarf};
use super::files::map;
use super::inlined::Inlined;
use super::plt::{Stubs, Target, target};
use super::symtab::{Symbols, symbols};

/// Compressed DWARF of this size, such as a distribution's for libc, takes longer to inflate than most recordings to convert.
const COSTLY_DWARF: u64 = 1 << 20;
/// A separate file is mostly a distribution's, such as that of the loader, which every program passes through.
const COSTLY_SEPARATE_DWARF: u64 = 128 << 10;
const PAGE_SIZES: [u64; 3] = [4 << 10, 16 << 10, 64 << 10];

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

/// An ELF file, mapped into memory.
pub(super) struct ElfFile {
    path: PathBuf,
    bytes: Mmap,
    build_id: Vec<u8>,
}

impl ElfFile {
    pub(super) fn open(path: &Path) -> Option<Self> {
        Self::of_bytes(path, map(path)?)
    }

    pub(super) fn of_bytes(path: &Path, bytes: Mmap) -> Option<Self> {
        let mut file = ElfFile { path: path.into(), bytes, build_id: Vec::new() };
        file.build_id = file.parse()?.build_id().ok().flatten().unwrap_or_default().into();
        Some(file)
    }

    pub(super) fn parse(&self) -> Option<object::File<'_>> {
        self.bytes.starts_with(b"\x7fELF").then(|| object::File::parse(&*self.bytes).ok())?
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    pub(super) fn build_id(&self) -> &[u8] {
        &self.build_id
    }

    pub(super) fn has_dwarf(&self) -> bool {
        self.parse().is_some_and(|elf| elf.has_debug_symbols())
    }

    fn has_compressed_dwarf(&self, bytes: u64) -> bool {
        let range = self.parse().and_then(|elf| elf.section_by_name(".debug_info")?.compressed_file_range().ok());
        range.is_some_and(|range| range.format != object::CompressionFormat::None && range.compressed_size >= bytes)
    }

    /// Whether a loader would map these file offsets of it as code. Another file of its name seldom passes.
    pub(super) fn has_code_at(&self, mapped: &Range<u64>) -> bool {
        let fits = |segment: &Segment, page: u64| {
            let end = segment.offset.saturating_add(segment.file_size).div_ceil(page).saturating_mul(page);
            // The first segment is mapped over the room for all of them.
            mapped.start == segment.offset / page * page
                && (mapped.end == end || (mapped.start == 0 && mapped.end > end))
        };
        let segments: Vec<Segment> = for_class!(self, segments);
        segments.iter().any(|segment| segment.executable && PAGE_SIZES.iter().any(|&page| fits(segment, page)))
    }

    /// The name and the checksum of its separate debug file.
    pub(super) fn debug_link(&self) -> Option<(PathBuf, u32)> {
        let (name, checksum) = self.parse()?.gnu_debuglink().ok()??;
        Some((Path::new(str::from_utf8(name).ok()?).file_name()?.into(), checksum))
    }

    /// The path and the build id of its supplementary debug file.
    pub(super) fn supplement_link(&self) -> Option<(PathBuf, &[u8])> {
        let (path, build_id) = self.parse()?.gnu_debugaltlink().ok()??;
        Some((str::from_utf8(path).ok()?.into(), build_id))
    }

    pub(super) fn checksum(&self) -> u32 {
        let mut crc = flate2::Crc::new();
        crc.update(&self.bytes);
        crc.sum()
    }
}

/// A part of the file that is loaded into memory.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Segment {
    pub(crate) address: u64,
    pub(crate) offset: u64,
    pub(crate) file_size: u64,
    pub(crate) executable: bool,
}

fn segments<Elf: FileHeader>(elf: &object::read::elf::ElfFile<'_, Elf>) -> Vec<Segment> {
    let endian = elf.endian();
    let loaded = elf.elf_program_headers().iter().filter(|header| header.p_type(endian) == PT_LOAD);
    let segment = |header: &Elf::ProgramHeader| Segment {
        address: header.p_vaddr(endian).into(),
        offset: header.p_offset(endian).into(),
        file_size: header.p_filesz(endian).into(),
        executable: header.p_flags(endian).contains(PF_X),
    };
    loaded.map(segment).collect()
}

/// A program or library, with its debug information. DWARF and stubs are read when they are first needed.
pub(crate) struct Binary {
    file: Arc<ElfFile>,
    /// The separate debug file, or else `file` again.
    debug: DebugFiles,
    dwarf: OnceCell<Option<Dwarf>>,
    /// The thread that is reading `dwarf`.
    reader: Cell<Option<JoinHandle<Option<Dwarf>>>>,
    segments: Vec<Segment>,
    symbols: Symbols,
    /// Whether `symbols` are the debug file's.
    has_debug_symbols: bool,
    /// Whether inlined functions are left out, until the code proves worth the cost of its DWARF.
    skips_inlined: Cell<bool>,
    stubs: OnceCell<Stubs>,
}

impl Binary {
    pub(super) fn new(file: ElfFile, debug: Option<ElfFile>, supplement: Option<ElfFile>) -> Self {
        let segments = for_class!(file, segments);
        let full = debug.as_ref().map(|debug| for_class!(debug, symbols)).filter(|symbols| symbols.is_full);
        let (has_debug_symbols, symbols) = (full.is_some(), full.unwrap_or_else(|| for_class!(file, symbols)));
        let costly = if debug.is_some() { COSTLY_SEPARATE_DWARF } else { COSTLY_DWARF };
        let (file, (dwarf, reader, stubs)) = (Arc::new(file), Default::default());
        let debug = DebugFiles { own: debug.map_or(file.clone(), Arc::new), supplement: supplement.map(Arc::new) };
        let skips_inlined = Cell::new(debug.own.has_compressed_dwarf(costly));
        Binary { file, debug, dwarf, reader, segments, symbols, has_debug_symbols, skips_inlined, stubs }
    }

    pub(crate) fn segments(&self) -> &[Segment] {
        &self.segments
    }

    pub(crate) fn is_position_independent(&self) -> bool {
        self.file.parse().is_some_and(|elf| elf.kind() == ObjectKind::Dynamic)
    }

    /// The address that the linker gave to the code at a file offset.
    pub(crate) fn address_of(&self, offset: u64) -> Option<u64> {
        self.segments.iter().filter(|segment| segment.executable).find_map(|segment| {
            segment.address.checked_add(offset.checked_sub(segment.offset).filter(|&into| into < segment.file_size)?)
        })
    }

    /// Whether only the functions that it exports have names.
    pub(super) fn is_stripped(&self) -> bool {
        !self.symbols.is_full
    }

    /// The extent and the mangled name of the function at an address.
    pub(crate) fn function_at(&self, address: u64) -> Option<(Range<u64>, &[u8])> {
        let file = if self.has_debug_symbols { &self.debug.own } else { &self.file };
        self.symbols.at(address, &file.bytes)
    }

    /// The extent of the PLT stub at an address, and the mangled name of the function that it leads to.
    pub(super) fn stub_at(&self, address: u64) -> Option<(Range<u64>, &[u8])> {
        let stubs = self.stubs.get_or_init(|| self.file.parse().map(|elf| Stubs::of(&elf)).unwrap_or_default());
        let (extent, slot) = stubs.at(address)?;
        let name = match for_class!(self.file, target, slot)? {
            Target::Named(name) => name,
            Target::ChosenBy(resolver) => self.function_at(resolver)?.1,
        };
        Some((extent, name))
    }

    /// `file:line` of the code at a file offset.
    pub(super) fn line_at(&self, offset: u64) -> Option<String> {
        self.dwarf()?.line_at(self.address_of(offset)?)
    }

    /// Reads its DWARF, unless that is costly and has not proved worth it.
    pub(super) fn inlined(&self) -> Option<&Inlined> {
        if self.skips_inlined.get() { None } else { self.dwarf().map(Dwarf::inlined) }
    }

    /// Gives inlined functions from now on.
    pub(super) fn show_inlined(&self) {
        self.skips_inlined.set(false);
    }

    /// Whether it leaves inlined functions out, until [`Binary::show_inlined`].
    pub(super) fn skips_inlined(&self) -> bool {
        self.skips_inlined.get()
    }

    /// Starts to read its DWARF on another thread.
    pub(super) fn start_dwarf(&self) {
        let files = self.debug.clone();
        self.reader.set(Builder::new().spawn(|| Dwarf::load(files)).ok());
    }

    fn dwarf(&self) -> Option<&Dwarf> {
        let load = || joined(self.reader.take()).unwrap_or_else(|| Dwarf::load(self.debug.clone()));
        self.dwarf.get_or_init(load).as_ref()
    }
}
