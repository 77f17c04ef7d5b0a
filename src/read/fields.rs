//! Reads fixed-width fields from a byte slice, in either byte order. A field past the end is `None`.

use std::borrow::Cow;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Order {
    Little,
    Big,
}

impl Order {
    #[inline]
    pub fn fields(self, bytes: &[u8]) -> Fields<'_> {
        Fields { bytes, order: self }
    }

    #[inline]
    pub fn word(self, bytes: [u8; 8]) -> u64 {
        if self == Order::Big { u64::from_be_bytes(bytes) } else { u64::from_le_bytes(bytes) }
    }

    #[inline(always)]
    pub fn words(self, bytes: &[u8]) -> Words<'_> {
        Words(bytes.as_chunks().0, self)
    }

    /// A C bitfield within a 64-bit word. Big-endian compilers lay them out from the top bit.
    #[inline]
    pub fn bitfield(self, word: u64, offset: u32, width: u32) -> u64 {
        word >> (if self == Order::Big { 64 - offset - width } else { offset }) & ((1 << width) - 1)
    }
}

/// Fields of 64 bits, found by number.
#[derive(Debug, Clone, Copy)]
pub(super) struct Words<'a>(&'a [[u8; 8]], Order);

impl Words<'_> {
    #[inline(always)]
    pub fn get(self, at: usize) -> Option<u64> {
        self.0.get(at).map(|word| self.1.word(*word))
    }

    /// A word that holds two 32-bit fields.
    #[inline(always)]
    pub fn halves(self, at: usize) -> Option<(u32, u32)> {
        let word = self.get(at)?;
        Some(if self.1 == Order::Big { ((word >> 32) as u32, word as u32) } else { (word as u32, (word >> 32) as u32) })
    }
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Fields<'a> {
    bytes: &'a [u8],
    pub order: Order,
}

macro_rules! integer_field {
    ($($integer:ident),*) => {$(
        #[inline]
        pub fn $integer(&mut self) -> Option<$integer> {
            let (field, rest) = self.bytes.split_first_chunk()?;
            self.bytes = rest;
            Some(if self.order == Order::Big { $integer::from_be_bytes(*field) } else { $integer::from_le_bytes(*field) })
        }
    )*};
}

impl<'a> Fields<'a> {
    integer_field!(u16, u32, i32, u64);

    #[inline]
    pub fn rest(&self) -> &'a [u8] {
        self.bytes
    }

    #[inline]
    pub fn bytes(&mut self, length: u64) -> Option<&'a [u8]> {
        self.bytes.split_off(..usize::try_from(length).ok()?)
    }

    /// `number` 64-bit words, still in the file's byte order.
    #[inline]
    pub fn words(&mut self, number: u64) -> Option<&'a [[u8; 8]]> {
        Some(self.bytes(number.checked_mul(8)?)?.as_chunks().0)
    }

    /// The same bytes from `offset` on.
    #[inline]
    pub fn at(&self, offset: usize) -> Option<Fields<'a>> {
        Some(self.order.fields(self.bytes.get(offset..)?))
    }

    /// Text up to a NUL or the end.
    pub fn c_string(&mut self) -> Cow<'a, str> {
        String::from_utf8_lossy(self.c_bytes())
    }

    /// The bytes up to a NUL or the end.
    pub fn c_bytes(&mut self) -> &'a [u8] {
        let end = memchr::memchr(0, self.bytes).unwrap_or(self.bytes.len());
        let text = &self.bytes[..end];
        self.bytes = self.bytes.get(end + 1..).unwrap_or_default();
        text
    }

    /// Text after its padded 32-bit length.
    pub fn string(&mut self) -> Option<String> {
        let length = self.u32()?;
        Some(self.order.fields(self.bytes(length.into())?).c_string().into_owned())
    }

    /// Strings after their 32-bit number.
    pub fn strings(&mut self) -> Option<Vec<String>> {
        (0..self.u32()?).map(|_| self.string()).collect()
    }
}
