//! The kernel's symbols, in the format of `/proc/kallsyms`.
//!
//! Each boot moves the kernel by one random distance, which a reference symbol
//! reveals, and each loadable module by another, which nothing reveals. So a
//! module's symbols count only if they lie where the recording saw that module.

use std::io::Cursor;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use object::Endianness;
use object::elf::{FileHeader64, NT_GNU_BUILD_ID};
use object::read::elf::NoteIterator;
use rustc_hash::FxHashMap;

use super::files::{Finder, Unnamed, open_text, same_build};
use super::table::{Lines, NamePool, PooledName, hex_word, word};

/// How far the last symbol reaches, and how far into a module its first one may be.
const PAGE: u64 = 4096;

/// What the recording says of its kernel.
#[derive(Debug, Clone, Default)]
pub(super) struct RecordedKernel {
    pub(super) build_id: Vec<u8>,
    /// A symbol's name and its recorded address.
    pub(super) reference: Option<(String, u64)>,
    pub(super) embedded_symbols: Option<Arc<[u8]>>,
}

/// The part of the kernel that an address was mapped to.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) enum KernelPart {
    Core,
    Loadable { name: String },
    Unmapped,
}

struct Symbol {
    address: u64,
    name: PooledName,
    /// Data has no name here, and only ends the function before it.
    is_code: bool,
    /// The number of its loadable module, or 0.
    owner: u32,
}

pub(super) struct Kallsyms {
    /// The lines not read yet. The kernel takes 30 ms or more to print them all.
    unread: Option<Lines>,
    symbols: Vec<Symbol>,
    names: NamePool,
    /// Each loadable module's number, from 1, and the lowest address of its code.
    modules: FxHashMap<Vec<u8>, (u32, u64)>,
    /// What to add to a recorded address in the core kernel, wrapping.
    shift: u64,
    /// Whether the symbols are known to be of the recorded boot.
    same_boot: bool,
}

impl Kallsyms {
    /// The symbols that can also name loadable modules.
    pub(super) fn find(finder: &Finder, kernel: &RecordedKernel) -> Result<Self, Unnamed> {
        if let Some(path) = &finder.options.kallsyms {
            Self::open(open_text(path).ok_or(Unnamed::KallsymsUnusable)?, kernel, false, true)
        } else if let Some(text) = kernel.embedded_symbols.clone() {
            Self::open(Lines::new(Cursor::new(text)), kernel, false, true)
        } else if is_running(finder, kernel) {
            let text = open_text(Path::new("/proc/kallsyms")).ok_or(Unnamed::KernelHidden)?;
            Self::open(text, kernel, true, finder.is_live)
        } else {
            Self::cached(finder, kernel).ok_or(Unnamed::OtherKernel)
        }
    }

    /// The quickest symbols that can name the core kernel.
    pub(super) fn find_core(finder: &Finder, kernel: &RecordedKernel) -> Result<Self, Unnamed> {
        let is_given = finder.options.kallsyms.is_some() || kernel.embedded_symbols.is_some();
        (!is_given).then(|| Self::cached(finder, kernel)).flatten().map_or_else(|| Self::find(finder, kernel), Ok)
    }

    /// The build-id cache's copy. It is ten times as quick to read as `/proc`, but may be of an earlier boot.
    fn cached(finder: &Finder, kernel: &RecordedKernel) -> Option<Self> {
        let text =
            finder.cache_entries(&kernel.build_id).into_iter().find_map(|dir| open_text(&dir.join("kallsyms")))?;
        Self::open(text, kernel, true, false).ok()
    }

    /// Reads ahead as far as a recorded address of the core kernel, or until `stop` is set.
    pub(super) fn read_ahead(&mut self, end: u64, stop: &AtomicBool) {
        let end = end.wrapping_add(self.shift);
        self.read_until(|address, _| address >= end || stop.load(Ordering::Relaxed));
    }

    /// Text that the kernel printed is `in_order`, and so is read only as far as needed.
    fn open(lines: Lines, kernel: &RecordedKernel, in_order: bool, vouched_for: bool) -> Result<Self, Unnamed> {
        let mut table = Kallsyms {
            unread: Some(lines),
            symbols: Vec::new(),
            names: NamePool::default(),
            modules: FxHashMap::default(),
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
        if table.symbols.is_empty() {
            return Err(if in_order { Unnamed::KernelHidden } else { Unnamed::KallsymsUnusable });
        }
        match (found, reference) {
            (Some(found), Some((_, recorded))) => table.shift = found.wrapping_sub(*recorded),
            _ if vouched_for => {}
            _ => return Err(Unnamed::OtherKernel),
        }
        // Without a build id, only an equal address shows that the kernel was not rebuilt.
        if table.shift != 0 && kernel.build_id.is_empty() && !vouched_for {
            return Err(Unnamed::OtherKernel);
        }
        table.same_boot &= table.shift == 0;
        Ok(table)
    }

    /// Reads on until `is_enough` says so of a core symbol, or to the end.
    fn read_until(&mut self, mut is_enough: impl FnMut(u64, &[u8]) -> bool) {
        let Some(lines) = &mut self.unread else { return };
        while let Some(line) = lines.next() {
            // Hidden addresses are printed as 0.
            let Some((address @ 1.., rest)) = hex_word(line) else { continue };
            let (kind, mut name) = word(rest);
            let is_code = matches!(kind, b"t" | b"T" | b"w" | b"W");
            if name.is_empty() || name.starts_with(b"$") || matches!(kind, b"a" | b"A") {
                continue;
            }
            let mut owner = 0;
            if name.ends_with(b"]")
                && let (own, [b'[', module @ .., b']']) = word(name)
            {
                let number = self.modules.len() as u32 + 1;
                let (number, lowest) = self.modules.entry(module.into()).or_insert((number, u64::MAX));
                *lowest = if is_code { address.min(*lowest) } else { *lowest };
                (name, owner) = (own, *number);
            }
            let pooled = if is_code { self.names.add(name) } else { PooledName::default() };
            self.symbols.push(Symbol { address, name: pooled, is_code, owner });
            if owner == 0 && is_enough(address, name) {
                return;
            }
        }
        self.unread = None;
        self.symbols.sort_by_key(|symbol| symbol.address);
    }

    /// The function at a recorded address, in a part of the kernel that was mapped at `base`.
    pub(super) fn function_at(&mut self, part: &KernelPart, base: u64, address: u64) -> Option<(Range<u64>, &[u8])> {
        let shift = if *part == KernelPart::Core { self.shift } else { 0 };
        let address = address.wrapping_add(shift);
        if self.symbols.last().is_none_or(|last| last.address <= address) || *part != KernelPart::Core {
            self.read_until(|read, _| read > address && *part == KernelPart::Core);
        }
        let after = self.symbols.partition_point(|symbol| symbol.address <= address);
        let start = self.symbols[..after].last()?.address;
        // Of several names for one address, perf shows the last.
        let mut aliases = self.symbols[..after].iter().rev().take_while(|symbol| symbol.address == start);
        let symbol = aliases.find(|symbol| symbol.is_code)?;
        let next = self.symbols.get(after).filter(|next| next.owner == symbol.owner);
        let end = next.map_or((start | (PAGE - 1)).saturating_add(PAGE), |next| next.address);
        let belongs = match part {
            KernelPart::Core => symbol.owner == 0 || self.same_boot,
            KernelPart::Loadable { name } => self.modules.get(name.as_bytes()).is_some_and(|&(number, lowest)| {
                number == symbol.owner && (self.same_boot || lowest.wrapping_sub(base) < PAGE)
            }),
            KernelPart::Unmapped => self.same_boot,
        };
        let name = self.names.get(symbol.name);
        let ends_text = matches!(name, b"_etext" | b"_einittext");
        (belongs && address < end && !ends_text).then_some((start.wrapping_sub(shift)..end.wrapping_sub(shift), name))
    }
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
