//! Finds the recorded kernel's symbols, and reads as few of them as will do.
//!
//! Each boot moves the kernel by one random distance, which a reference symbol
//! reveals, and each loadable module by another, which nothing reveals. So a
//! module's symbols count only if they lie where the recording saw that module.

use std::io::Cursor;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use memmap2::Mmap;
use object::Endianness;
use object::elf::{FileHeader64, NT_GNU_BUILD_ID};
use object::read::elf::NoteIterator;

use super::finder::{Finder, same_build};
use super::kallsyms::{Function, Listing, PAGE};
use super::modules::KernelPart;
use super::snapshot::open_regular;
use super::text::Lines;
use super::unnamed::Cause;

/// So many searches of the text take about as long as reading all of it.
const MAX_SEARCHES: u32 = 5000;

/// What the recording says of its kernel.
#[derive(Debug, Clone, Default)]
pub(super) struct RecordedKernel {
    pub(super) build_id: Vec<u8>,
    /// A symbol's name and its recorded address.
    pub(super) reference: Option<(String, u64)>,
    pub(super) embedded_symbols: Option<Arc<[u8]>>,
}

pub(super) struct Kallsyms {
    /// The lines not read yet. The kernel takes 30 ms or more to print them all.
    unread: Option<Lines>,
    read: Listing,
    /// The whole text, where it is in order and in a file, while searching it is quicker than reading on.
    searchable: Option<Mmap>,
    searches: u32,
    found: Listing,
    /// What to add to a recorded address in the core kernel, wrapping.
    shift: u64,
    /// Whether the symbols are known to be of the recorded boot.
    same_boot: bool,
}

impl Kallsyms {
    /// The symbols that can also name loadable modules.
    pub(super) fn find(finder: &Finder, kernel: &RecordedKernel) -> Result<Self, Cause> {
        if let Some(path) = &finder.options.kallsyms {
            Self::open(Lines::open(path).ok_or(Cause::KallsymsUnusable)?, kernel, false, true)
        } else if let Some(text) = kernel.embedded_symbols.clone() {
            Self::open(Lines::new(Cursor::new(text)), kernel, false, true)
        } else if is_running(finder, kernel) {
            let text = Lines::open(Path::new("/proc/kallsyms")).ok_or(Cause::KernelHidden)?;
            Self::open(text, kernel, true, finder.is_live)
        } else {
            Self::cached(finder, kernel).ok_or(Cause::OtherKernel)
        }
    }

    /// The quickest symbols that can name the core kernel.
    pub(super) fn find_core(finder: &Finder, kernel: &RecordedKernel) -> Result<Self, Cause> {
        let is_given = finder.options.kallsyms.is_some() || kernel.embedded_symbols.is_some();
        (!is_given).then(|| Self::cached(finder, kernel)).flatten().map_or_else(|| Self::find(finder, kernel), Ok)
    }

    /// The build-id cache's copy. It is ten times as quick to read as `/proc`, but may be of an earlier boot.
    fn cached(finder: &Finder, kernel: &RecordedKernel) -> Option<Self> {
        let mut paths = finder.cache_entries(&kernel.build_id).into_iter().map(|dir| dir.join("kallsyms"));
        let (text, searchable) = paths.find_map(|path| Some((Lines::open(&path)?, map(&path))))?;
        Some(Kallsyms { searchable, ..Self::open(text, kernel, true, false).ok()? })
    }

    /// Reads ahead as far as a recorded address of the core kernel, or until `stop` is set.
    pub(super) fn read_ahead(&mut self, end: u64, stop: &AtomicBool) {
        let end = end.wrapping_add(self.shift);
        if self.searchable.is_none() {
            self.read_until(|address, _| address >= end || stop.load(Ordering::Relaxed));
        }
    }

    /// Text that the kernel printed is `in_order`, and so is read only as far as needed.
    fn open(lines: Lines, kernel: &RecordedKernel, in_order: bool, vouched_for: bool) -> Result<Self, Cause> {
        let mut table = Kallsyms {
            unread: Some(lines),
            read: Listing::default(),
            searchable: None,
            searches: 0,
            found: Listing::default(),
            shift: 0,
            same_boot: vouched_for,
        };
        let reference = kernel.reference.as_ref();
        let is_reference = |name: &[u8]| reference.is_some_and(|(wanted, _)| wanted.as_bytes() == name);
        let mut found = None;
        table.read_until(|address, name| {
            found = found.or(is_reference(name).then_some(address));
            in_order && (found.is_some() || reference.is_none())
        });
        if table.read.last_address().is_none() {
            return Err(if in_order { Cause::KernelHidden } else { Cause::KallsymsUnusable });
        }
        match (found, reference) {
            (Some(found), Some((_, recorded))) => table.shift = found.wrapping_sub(*recorded),
            _ if vouched_for => {}
            _ => return Err(Cause::OtherKernel),
        }
        // Without a build id, only an equal address shows that the kernel was not rebuilt.
        if table.shift != 0 && kernel.build_id.is_empty() && !vouched_for {
            return Err(Cause::OtherKernel);
        }
        table.same_boot &= table.shift == 0;
        Ok(table)
    }

    /// Reads on until `is_enough` says so of a core symbol, or to the end.
    fn read_until(&mut self, mut is_enough: impl FnMut(u64, &[u8]) -> bool) {
        let Some(lines) = &mut self.unread else { return };
        while let Some(line) = lines.next() {
            if self.read.add(line).is_some_and(|(address, name)| is_enough(address, name)) {
                return;
            }
        }
        self.unread = None;
        self.read.sort();
    }

    /// The function at a recorded address, in a part of the kernel that was mapped at `base`.
    pub(super) fn function_at(&mut self, part: &KernelPart, base: u64, address: u64) -> Option<(Range<u64>, &[u8])> {
        let shift = if *part == KernelPart::Core { self.shift } else { 0 };
        let address = address.wrapping_add(shift);
        let is_core = *part == KernelPart::Core;
        let listing = match &self.searchable {
            Some(text) if is_core && self.searches < MAX_SEARCHES => {
                (self.found, self.searches) = (Listing::around(address, text), self.searches + 1);
                &self.found
            }
            _ => {
                if !is_core || self.read.last_address().is_none_or(|last| last <= address) {
                    self.read_until(|read, _| is_core && read > address);
                }
                &self.read
            }
        };
        let Function { extent, name, owner } = listing.function_at(address)?;
        let belongs = match part {
            KernelPart::Core => owner == 0 || self.same_boot,
            KernelPart::Loadable { name } => listing.modules.get(name.as_bytes()).is_some_and(|&(number, lowest)| {
                number == owner && (self.same_boot || lowest.wrapping_sub(base) < PAGE)
            }),
            KernelPart::Unmapped | KernelPart::Function { .. } => self.same_boot,
        };
        belongs.then_some((extent.start.wrapping_sub(shift)..extent.end.wrapping_sub(shift), name))
    }
}

fn map(path: &Path) -> Option<Mmap> {
    // SAFETY: the map is only read. perf never rewrites a copy of kallsyms in its cache, whose path holds the build id.
    unsafe { Mmap::map(&open_regular(path)?) }.ok()
}

/// Whether the recorded kernel is the build that this machine runs.
fn is_running(finder: &Finder, kernel: &RecordedKernel) -> bool {
    if finder.is_live || kernel.build_id.is_empty() {
        return finder.is_live || (finder.is_this_machine() && finder.is_this_release());
    }
    let notes = std::fs::read("/sys/kernel/notes").unwrap_or_default();
    let notes = NoteIterator::<FileHeader64<Endianness>>::new(Endianness::default(), 4, &notes);
    notes.into_iter().flatten().map_while(Result::ok).any(|note| {
        note.name() == b"GNU"
            && note.n_type(Endianness::default()) == NT_GNU_BUILD_ID
            && same_build(&kernel.build_id, note.desc())
    })
}
