//! Symbols that come as text: the kernel's, and those that a JIT compiler lists.

use std::io::Read;
use std::ops::Range;
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;

use super::ranges::RangeMap;
use super::snapshot::open_regular;
use crate::buffers::Window;
use crate::record::StoredFile;

/// Longer lines are cut into pieces, which then parse as no symbol.
const MAX_LINE: usize = 64 * 1024;

/// Names stored end to end.
#[derive(Debug, Default)]
pub(super) struct NamePool(Vec<u8>);

/// Past 4 GB of names, the rest are empty.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct PooledName {
    start: u32,
    end: u32,
}

impl NamePool {
    #[inline]
    pub(super) fn add(&mut self, name: &[u8]) -> PooledName {
        let Ok(end) = u32::try_from(self.0.len() + name.len()) else { return PooledName::default() };
        self.0.extend_from_slice(name);
        PooledName { start: end - name.len() as u32, end }
    }

    pub(super) fn get(&self, name: PooledName) -> &[u8] {
        &self.0[name.start as usize..name.end as usize]
    }
}

/// Lends out lines, since a kernel's table has so many that copying each would show.
pub(super) struct Lines {
    window: Window<Box<dyn Read + Send>>,
    /// The length of the line that was lent last, with its end.
    lent: usize,
}

impl Lines {
    pub(super) fn new(reader: impl Read + Send + 'static) -> Self {
        Lines { window: Window::new(Box::new(reader)), lent: 0 }
    }

    pub(super) fn open(path: &Path) -> Option<Self> {
        Some(Lines::new(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(open_regular(path)?)))
    }

    /// `None` at the end, or if the rest cannot be read.
    #[inline]
    pub(super) fn next(&mut self) -> Option<&[u8]> {
        self.window.consume(std::mem::take(&mut self.lent));
        let mut find_end = |wanted| Some(memchr::memchr2(b'\n', b'\r', self.window.peek(wanted).ok()?));
        let end = find_end(1)?.map_or_else(|| find_end(MAX_LINE), |end| Some(Some(end)))?;
        let text = self.window.peek(0).ok().filter(|text| !text.is_empty())?;
        self.lent = end.map_or(text.len(), |end| end + 1);
        Some(&text[..end.unwrap_or(text.len())])
    }
}

/// Splits off the first word, and trims the rest.
#[inline]
pub(super) fn word(text: &[u8]) -> (&[u8], &[u8]) {
    let text = text.trim_ascii_start();
    let (word, rest) = text.split_at(text.iter().position(u8::is_ascii_whitespace).unwrap_or(text.len()));
    (word, rest.trim_ascii())
}

/// Splits off a leading hexadecimal number.
#[inline]
pub(super) fn hex_word(text: &[u8]) -> Option<(u64, &[u8])> {
    // This is how a 64-bit kernel prints its hundred thousand addresses.
    if let Some((digits, [b' ', rest @ ..])) = text.split_first_chunk::<16>()
        && let Ok(bytes) = hex::decode_to_array(digits)
    {
        return Some((u64::from_be_bytes(bytes), rest));
    }
    let (digits, rest) = word(text);
    let digits = str::from_utf8(digits.strip_prefix(b"0x").unwrap_or(digits)).ok()?;
    Some((u64::from_str_radix(digits, 16).ok()?, rest))
}

/// Functions that come as a list. Where they overlap, the later replaces the earlier.
#[derive(Debug, Default)]
pub(super) struct SymbolList {
    functions: RangeMap<(u64, u64, PooledName)>,
    names: NamePool,
}

impl SymbolList {
    /// Reads a `perf-PID.map`: lines of start, size and name.
    pub(super) fn read(mut lines: Lines) -> Self {
        let mut list = SymbolList::default();
        while let Some(line) = lines.next() {
            if let Some((start, rest)) = hex_word(line)
                && let Some((size, name)) = hex_word(rest)
                && !name.trim_ascii().is_empty()
            {
                list.insert(start..start.saturating_add(size), name.trim_ascii());
            }
        }
        list
    }

    /// The functions that a recording stores for a file, by offset. An offset is an address less `bias`, wrapping.
    pub(super) fn of_stored(file: &StoredFile, bias: u64) -> Self {
        let mut list = SymbolList::default();
        for (addresses, name) in &file.functions {
            list.insert(addresses.start.wrapping_sub(bias)..addresses.end.wrapping_sub(bias), name.as_bytes());
        }
        list
    }

    pub(super) fn insert(&mut self, extent: Range<u64>, name: &[u8]) {
        self.functions.insert(extent.clone(), (extent.start, extent.end, self.names.add(name)));
    }

    pub(super) fn function_at(&self, address: u64) -> Option<(Range<u64>, &[u8])> {
        self.functions.get(address, &mut (0..u64::MAX)).map(|(start, end, name)| (start..end, self.names.get(name)))
    }

    pub(super) fn has_code_in(&self, range: &Range<u64>) -> bool {
        let mut same = range.clone();
        self.functions.get(range.start, &mut same).is_some() || same.end < range.end
    }
}
