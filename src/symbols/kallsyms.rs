//! The lines of `/proc/kallsyms`: an address, a letter for the kind, a name, and perhaps a `[module]`.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::text::{NamePool, PooledName, hex_word, word};

/// How far the last symbol reaches, and how far into a module its first one may be.
pub(super) const PAGE: u64 = 4096;
/// So many bytes of lines hold all the names of one address.
const ALIAS_BYTES: usize = 512;

struct Symbol {
    address: u64,
    name: PooledName,
    /// Data has no name here, and only ends the function before it.
    is_code: bool,
    /// The number of its loadable module, or 0.
    owner: u32,
}

#[derive(Default)]
pub(super) struct Listing {
    symbols: Vec<Symbol>,
    names: NamePool,
    /// Each loadable module's number, from 1, and the lowest address of its code.
    pub modules: FxHashMap<Vec<u8>, (u32, u64)>,
}

pub(super) struct Function<'a> {
    pub extent: Range<u64>,
    pub name: &'a [u8],
    /// The number of its loadable module, or 0.
    pub owner: u32,
}

impl Listing {
    /// Adds a line's symbol. Gives its address and name if it is of the core kernel.
    #[inline]
    pub fn add<'a>(&mut self, line: &'a [u8]) -> Option<(u64, &'a [u8])> {
        // Hidden addresses are printed as 0.
        let (address, rest) = hex_word(line).filter(|&(address, _)| address != 0)?;
        let (kind, mut name) = word(rest);
        let is_code = matches!(kind, b"t" | b"T" | b"w" | b"W");
        if name.is_empty() || name.starts_with(b"$") || matches!(kind, b"a" | b"A") {
            return None;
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
        (owner == 0).then_some((address, name))
    }

    /// Only the core kernel's symbols around an address, from text that the kernel printed: those in order, then the modules'.
    pub fn around(address: u64, text: &[u8]) -> Self {
        let lines_from = |at: usize| {
            let line =
                move |start: &mut usize, end: usize| Some(&text[std::mem::replace(start, at + end + 1)..at + end]);
            memchr::memchr_iter(b'\n', &text[at..]).scan(at, line).skip(usize::from(at > 0))
        };
        let is_before = |line: &[u8]| !line.ends_with(b"]") && hex_word(line).is_some_and(|(own, _)| own <= address);
        let mut range = 0..text.len();
        while range.len() > ALIAS_BYTES / 4 {
            let middle = range.start.midpoint(range.end);
            *(if lines_from(middle).next().is_some_and(is_before) { &mut range.start } else { &mut range.end }) =
                middle;
        }
        let mut listing = Listing::default();
        for line in lines_from(range.start.saturating_sub(ALIAS_BYTES)).take_while(|line| !line.ends_with(b"]")) {
            if listing.add(line).is_some_and(|(own, _)| own > address) {
                break;
            }
        }
        listing
    }

    /// The address of the symbol that was added last, or after [`Listing::sort`] the highest.
    pub fn last_address(&self) -> Option<u64> {
        self.symbols.last().map(|symbol| symbol.address)
    }

    pub fn sort(&mut self) {
        self.symbols.sort_by_key(|symbol| symbol.address);
    }

    /// The function at an address. The symbols must be in order.
    pub fn function_at(&self, address: u64) -> Option<Function<'_>> {
        let after = self.symbols.partition_point(|symbol| symbol.address <= address);
        let start = self.symbols[..after].last()?.address;
        // Of several names for one address, perf shows the last.
        let mut aliases = self.symbols[..after].iter().rev().take_while(|symbol| symbol.address == start);
        let symbol = aliases.find(|symbol| symbol.is_code)?;
        let next = self.symbols.get(after).filter(|next| next.owner == symbol.owner);
        let end = next.map_or((start | (PAGE - 1)).saturating_add(PAGE), |next| next.address);
        let name = self.names.get(symbol.name);
        let ends_text = matches!(name, b"_etext" | b"_einittext");
        (address < end && !ends_text).then_some(Function { extent: start..end, name, owner: symbol.owner })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_search_of_the_text_finds_each_function_by_its_last_name() {
        const BASE: u64 = 0xffff_ffff_8100_0000;
        let line = |number: u64| {
            let (address, padding) = (BASE + 64 * number, "x".repeat(number as usize % 90));
            format!("{address:x} t alias\n{address:x} T f{number}{padding}\n{:x} d data\n", address + 48)
        };
        let core: String = (0..300).map(line).collect();
        let text = format!("0000000000000000 A fixed\n{core}{}", "ffffffff80000000 t low\t[module]\n".repeat(900));
        for address in (BASE - 16..BASE + 64 * 301).step_by(8) {
            let number = address.checked_sub(BASE).filter(|offset| offset % 64 < 48).map(|offset| offset / 64);
            let want = number.filter(|&number| number < 300).map(|number| (BASE + 64 * number, format!("f{number}")));
            let listing = Listing::around(address, text.as_bytes());
            let name = |name| str::from_utf8(name).unwrap().trim_end_matches('x').to_string();
            assert_eq!(listing.function_at(address).map(|found| (found.extent.start, name(found.name))), want);
        }
    }
}
