//! Spreads numbers by the golden ratio, whose multiples fall as evenly as any can.

/// The ratio's fraction, in 64 bits.
pub(crate) const STEP: u64 = 0x9e37_79b9_7f4a_7c15;

/// A key's place in a cache of `slots` entries, which is a power of two. This is Fibonacci hashing.
#[inline(always)]
pub(crate) fn slot(key: u64, slots: usize) -> usize {
    (key.wrapping_mul(STEP) >> (64 - slots.ilog2())) as usize
}
