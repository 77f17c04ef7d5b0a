//! The functions in an ELF symbol table.

use std::cmp::Reverse;
use std::ops::Range;

use object::elf::{SHF_EXECINSTR, STB_GLOBAL, STB_WEAK, STT_FUNC, STT_GNU_IFUNC, STT_NOTYPE};
use object::read::elf::{FileHeader, SectionHeader, Sym};
use object::{Architecture, Object};

#[derive(Debug, Clone, Copy)]
struct Symbol {
    start: u64,
    end: u64,
    /// Where its name begins in the file.
    name: usize,
    has_size: bool,
    /// Global before local before weak.
    rank: u8,
}

/// The functions of the full symbol table, or else of the dynamic one.
#[derive(Default)]
pub(super) struct Symbols {
    functions: Vec<Symbol>,
    /// How many functions start before each stretch of `1 << shift` bytes. It spares a search most cache misses.
    before: Vec<u32>,
    shift: u32,
    pub(super) is_full: bool,
}

impl Symbols {
    /// `functions` must be sorted.
    fn new(functions: Vec<Symbol>, is_full: bool) -> Self {
        let (Some(first), Some(last)) = (functions.first(), functions.last()) else {
            return Symbols { is_full, ..Symbols::default() };
        };
        let shift = ((last.start - first.start) / functions.len() as u64 + 1).ilog2();
        let mut before = Vec::new();
        for (index, symbol) in (0..).zip(&functions) {
            before.resize(((symbol.start - first.start) >> shift) as usize + 1, index);
        }
        Symbols { functions, before, shift, is_full }
    }

    /// The extent of the function at an address, and where its name begins in the file.
    pub(super) fn at(&self, address: u64) -> Option<(Range<u64>, usize)> {
        let stretch = usize::try_from(address.checked_sub(self.functions.first()?.start)? >> self.shift).ok()?;
        let before = |stretch: usize| self.before.get(stretch).map_or(self.functions.len(), |&count| count as usize);
        let nearby = before(stretch)..before(stretch.saturating_add(1));
        let after = nearby.start + self.functions[nearby].partition_point(|symbol| symbol.start <= address);
        let symbol = self.functions[..after].last().filter(|symbol| address < symbol.end)?;
        let end = self.functions.get(after).map_or(symbol.end, |next| next.start.min(symbol.end));
        Some((symbol.start..end, symbol.name))
    }
}

/// A symbol's name, without a version such as `@@GLIBC_2.34`.
pub(super) fn name_at(bytes: &[u8], start: usize) -> &[u8] {
    let rest = bytes.get(start..).unwrap_or_default();
    &rest[..memchr::memchr2(0, b'@', rest).unwrap_or(0)]
}

pub(super) fn symbols<Elf: FileHeader>(elf: &object::read::elf::ElfFile<'_, Elf>) -> Symbols {
    let (endian, bytes, sections) = (elf.endian(), elf.data(), elf.elf_section_table());
    let is_full = !elf.elf_symbol_table().is_empty();
    let table = if is_full { elf.elf_symbol_table() } else { elf.elf_dynamic_symbol_table() };
    let Ok(strings) = sections.section(table.string_section()) else { return Symbols::default() };
    // The lowest bit of an Arm function's address selects the instruction set.
    let address_mask = if elf.architecture() == Architecture::Arm { !1 } else { !0 };
    let function = |(index, symbol): (object::SymbolIndex, &Elf::Sym)| {
        let is_label = symbol.st_type() == STT_NOTYPE;
        (is_label || [STT_FUNC, STT_GNU_IFUNC].contains(&symbol.st_type())).then_some(())?;
        let section = sections.section(table.symbol_section(endian, symbol, index).ok()??).ok()?;
        section.sh_flags(endian).contains(SHF_EXECINSTR).then_some(())?;
        let name =
            usize::try_from(strings.sh_offset(endian).into().checked_add(symbol.st_name(endian).into())?).ok()?;
        // Arm and RISC-V mark stretches of code and data with labels such as `$x`.
        (!is_label || !matches!(bytes.get(name)?, b'$' | b'.' | 0)).then_some(())?;
        let (start, size) = (symbol.st_value(endian).into() & address_mask, symbol.st_size(endian).into());
        let section_end = section.sh_addr(endian).into().saturating_add(section.sh_size(endian).into());
        let end = if size > 0 { start.saturating_add(size) } else { section_end };
        let rank = u8::from(symbol.st_bind() != STB_GLOBAL) + u8::from(symbol.st_bind() == STB_WEAK);
        Some(Symbol { start, end, name, has_size: size > 0, rank })
    };
    let mut functions: Vec<Symbol> = table.enumerate().filter_map(function).collect();
    functions.sort_unstable_by_key(|symbol| symbol.start);
    // Of several names for one address, this picks the one that perf does.
    let preference = |symbol: &Symbol| {
        let name = name_at(bytes, symbol.name);
        let underscores = name.iter().take_while(|&&byte| byte == b'_').count();
        (!symbol.has_size, symbol.rank, underscores, Reverse(name.len()), symbol.name)
    };
    functions.dedup_by(|next, kept| {
        if next.start == kept.start && preference(next) < preference(kept) {
            *kept = *next;
        }
        let is_inside = kept.has_size && next.start < kept.end && next.end <= kept.end;
        next.start == kept.start || is_inside || (kept.has_size && !next.has_size && next.start < kept.end)
    });
    Symbols::new(functions, is_full)
}
