//! Symbols that come as text: the kernel's, and those that a JIT compiler lists.

use std::io::{BufRead, Read};
use std::ops::Range;

use super::ranges::RangeMap;

/// Longer lines are cut into pieces, which then parse as no symbol.
const MAX_LINE: u64 = 64 * 1024;

/// Names stored end to end.
#[derive(Debug, Default)]
pub(super) struct NamePool(Vec<u8>);

#[derive(Debug, Clone, Copy)]
pub(super) struct PooledName {
    start: usize,
    end: usize,
}

impl NamePool {
    pub(super) fn add(&mut self, name: &[u8]) -> PooledName {
        let start = self.0.len();
        self.0.extend_from_slice(name);
        PooledName { start, end: self.0.len() }
    }

    pub(super) fn get(&self, name: PooledName) -> &[u8] {
        &self.0[name.start..name.end]
    }
}

/// Replaces `line` with the next one. False at the end, or if the rest cannot be read.
pub(super) fn next_line(reader: &mut dyn BufRead, line: &mut Vec<u8>) -> bool {
    line.clear();
    reader.take(MAX_LINE).read_until(b'\n', line).is_ok_and(|length| length > 0)
}

/// Splits off the first word.
pub(super) fn word(text: &[u8]) -> (&[u8], &[u8]) {
    let text = text.trim_ascii_start();
    let (word, rest) = text.split_at(memchr::memchr3(b' ', b'\t', b'\n', text).unwrap_or(text.len()));
    (word.trim_ascii_end(), rest)
}

/// Splits off a leading hexadecimal number.
pub(super) fn hex_word(text: &[u8]) -> Option<(u64, &[u8])> {
    let (digits, rest) = word(text);
    let digits = str::from_utf8(digits.strip_prefix(b"0x").unwrap_or(digits)).ok()?;
    Some((u64::from_str_radix(digits, 16).ok()?, rest))
}

/// A `perf-PID.map`: lines of start, size and name. Code that was generated later replaces earlier code.
#[derive(Debug, Default)]
pub(super) struct JitMap {
    functions: RangeMap<(u64, u64, PooledName)>,
    names: NamePool,
}

impl JitMap {
    pub(super) fn read(reader: &mut dyn BufRead) -> Self {
        let (mut map, mut line) = (JitMap::default(), Vec::new());
        while next_line(reader, &mut line) {
            if let Some((start, rest)) = hex_word(&line)
                && let Some((size, name)) = hex_word(rest)
                && !name.trim_ascii().is_empty()
            {
                let end = start.saturating_add(size);
                map.functions.insert(start..end, (start, end, map.names.add(name.trim_ascii())));
            }
        }
        map
    }

    pub(super) fn function_at(&self, address: u64) -> Option<(Range<u64>, &[u8])> {
        self.functions.get(address, &mut (0..u64::MAX)).map(|(start, end, name)| (start..end, self.names.get(name)))
    }
}
