//! The functions in an ELF symbol table.
//!
//! A compiler's library has hundreds of thousands, and a recording hits few of them. So they are
//! put in order by counting, and no name is looked at until its address is asked for.

use std::cmp::Reverse;
use std::ops::Range;

use object::elf::{SHF_EXECINSTR, STB_GLOBAL, STB_WEAK, STT_FUNC, STT_GNU_IFUNC, STT_NOTYPE};
use object::read::elf::{ElfFile, FileHeader, SectionHeader, Sym};
use object::{Architecture, Object};

use super::elf::Bytes;
use super::snapshot::Snapshot;

const SIZE_BITS: u32 = 30;

#[derive(Debug, Clone, Copy, Default)]
struct Symbol {
    start: u64,
    /// Its size, which is 0 for a label, and above that its rank: global before local before weak.
    size_and_rank: u32,
    /// Where its name begins in the string table.
    name: u32,
}

impl Symbol {
    /// A label's is its start.
    fn end(&self) -> u64 {
        self.start.saturating_add((self.size_and_rank & ((1 << SIZE_BITS) - 1)).into())
    }

    fn is_label(&self) -> bool {
        self.end() == self.start
    }
}

/// The functions of the full symbol table, or else of the dynamic one.
#[derive(Default)]
pub(super) struct SymbolTable {
    /// In order of address, with all the names of each.
    functions: Vec<Symbol>,
    /// How many functions start before each stretch of `1 << shift` bytes from `lowest` on.
    before: Vec<u32>,
    lowest: u64,
    shift: u32,
    /// The sections of code. A label reaches no further than its own.
    sections: Vec<Range<u64>>,
    strings: Vec<u8>,
    pub(super) is_full: bool,
}

impl SymbolTable {
    /// Sorts the functions, and leaves out those that lie within another.
    fn fill(&mut self, functions: impl Iterator<Item = Symbol> + Clone, at_most: usize) {
        let lowest = self.sections.iter().map(|section| section.start).min().unwrap_or(0);
        let length = self.sections.iter().map(|section| section.end - lowest).max().unwrap_or(0);
        // A stretch holds about two symbols.
        (self.lowest, self.shift) = (lowest, (length / (at_most as u64 / 2 + 1)).saturating_add(1).ilog2());
        let mut before = vec![0u32; (length >> self.shift) as usize + 2];
        let last = before.len() - 2;
        let stretch = |symbol: &Symbol| self.stretch(symbol.start).min(last);
        functions.clone().for_each(|symbol| before[stretch(&symbol) + 1] += 1);
        let mut total = 0;
        before.iter_mut().for_each(|count| (total, *count) = (total + *count, total));
        // Each count moves from its stretch's first place to the next stretch's.
        let mut sorted = vec![Symbol::default(); total as usize];
        for symbol in functions {
            let next = &mut before[stretch(&symbol) + 1];
            sorted[*next as usize] = symbol;
            *next += 1;
        }
        let (mut first, mut kept, mut outer) = (0, 0, 0..0);
        for next in &mut before[1..] {
            let own = std::mem::replace(&mut first, *next as usize)..*next as usize;
            sorted[own.clone()].sort_unstable_by_key(|symbol| symbol.start);
            for index in own {
                let symbol = sorted[index];
                if symbol.start == outer.start || symbol.start >= outer.end || symbol.end() > outer.end {
                    outer = symbol.start..symbol.end().max(outer.end);
                    sorted[kept] = symbol;
                    kept += 1;
                }
            }
            *next = kept as u32;
        }
        sorted.truncate(kept);
        (self.functions, self.before) = (sorted, before);
    }

    /// Adds the functions of another table of the same code.
    pub(super) fn merge(&mut self, other: SymbolTable) {
        let Ok(names) = u32::try_from(self.strings.len()) else { return };
        let mut all = std::mem::take(&mut self.functions);
        all.extend(other.functions.iter().map(|symbol| Symbol { name: symbol.name.saturating_add(names), ..*symbol }));
        self.strings.extend(other.strings);
        self.fill(all.iter().copied(), all.len());
    }

    #[inline]
    fn stretch(&self, address: u64) -> usize {
        usize::try_from(address.saturating_sub(self.lowest) >> self.shift).unwrap_or(usize::MAX)
    }

    /// The extent and the name of the function at an address.
    pub(super) fn at(&self, address: u64) -> Option<(Range<u64>, &[u8])> {
        let stretch = self.stretch(address).min(self.before.len().checked_sub(2)?);
        let nearby = self.before[stretch] as usize..self.before[stretch + 1] as usize;
        let after = nearby.start + self.functions[nearby].partition_point(|symbol| symbol.start <= address);
        let start = self.functions[..after].last()?.start;
        let aliases = self.functions[..after].iter().rev().take_while(|symbol| symbol.start == start);
        let named = aliases.map(|symbol| (symbol, name_at(&self.strings, symbol.name as usize)));
        // Of several names for one address, this picks the one that perf does.
        let (symbol, name) = named.min_by_key(|(symbol, name)| {
            let underscores = name.iter().take_while(|&&byte| byte == b'_').count();
            (symbol.is_label(), symbol.size_and_rank >> SIZE_BITS, underscores, Reverse(name.len()), symbol.name)
        })?;
        let section = || self.sections.iter().find(|section| section.contains(&start));
        let end = if symbol.is_label() { section()?.end } else { symbol.end() };
        let end = self.functions.get(after).map_or(end, |next| next.start.min(end));
        (address < end && !name.is_empty()).then_some((start..end, name))
    }
}

/// A symbol's name, without a version such as `@@GLIBC_2.34`.
fn name_at(bytes: &[u8], start: usize) -> &[u8] {
    let rest = bytes.get(start..).unwrap_or_default();
    &rest[..memchr::memchr2(0, b'@', rest).unwrap_or(0)]
}

pub(super) fn symbols<'a, Elf: FileHeader>(elf: &ElfFile<'a, Elf, Bytes<'a>>, file: &Snapshot) -> Option<SymbolTable> {
    let (endian, sections) = (elf.endian(), elf.elf_section_table());
    let is_full = !elf.elf_symbol_table().is_empty();
    let table = if is_full { elf.elf_symbol_table() } else { elf.elf_dynamic_symbol_table() };
    let (offset, size) = sections.section(table.string_section()).ok()?.file_range(endian)?;
    let strings = file.copy(offset, size)?;
    let is_code: Vec<bool> = sections.iter().map(|section| section.sh_flags(endian).contains(SHF_EXECINSTR)).collect();
    // The lowest bit of an Arm function's address selects the instruction set.
    let address_mask = if elf.architecture() == Architecture::Arm { !1 } else { !0 };
    let function = |(index, symbol): (usize, &Elf::Sym)| {
        let (is_label, name) = (symbol.st_type() == STT_NOTYPE, symbol.st_name(endian));
        (is_label || [STT_FUNC, STT_GNU_IFUNC].contains(&symbol.st_type())).then_some(())?;
        is_code.get(table.symbol_section(endian, symbol, object::SymbolIndex(index)).ok()??.0)?.then_some(())?;
        // Arm and RISC-V mark stretches of code and data with labels such as `$x`.
        (!is_label || !matches!(strings.get(name as usize)?, b'$' | b'.' | 0)).then_some(())?;
        let size = symbol.st_size(endian).into().min((1 << SIZE_BITS) - 1) as u32;
        let rank = u32::from(symbol.st_bind() != STB_GLOBAL) + u32::from(symbol.st_bind() == STB_WEAK);
        Some(Symbol {
            start: symbol.st_value(endian).into() & address_mask,
            size_and_rank: rank << SIZE_BITS | size,
            name,
        })
    };
    let extent = |section: &Elf::SectionHeader| {
        let start: u64 = section.sh_addr(endian).into();
        start..start.saturating_add(section.sh_size(endian).into())
    };
    let code = sections.iter().zip(&is_code).filter(|(_, is_code)| **is_code).map(|(section, _)| extent(section));
    let mut symbols = SymbolTable { sections: code.collect(), is_full, ..SymbolTable::default() };
    symbols.fill(table.symbols().iter().enumerate().filter_map(function), table.len());
    Some(SymbolTable { strings, ..symbols })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lone_function_is_found_in_a_section_that_claims_all_addresses() {
        let mut symbols =
            SymbolTable { sections: vec![0..u64::MAX, 0..1], strings: b"main\0".into(), ..SymbolTable::default() };
        symbols.fill([Symbol { start: 100, size_and_rank: 8, name: 0 }].into_iter(), 1);
        assert_eq!(symbols.at(107), Some((100..108, &b"main"[..])));
        assert_eq!(symbols.at(108), None);
    }
}
