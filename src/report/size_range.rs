//! The ranges that sizes and latencies are grouped into, as in LLVM's value profiling.

use std::fmt;

use serde::Serialize;

/// Values up to this one stand alone.
const LARGEST_ALONE: u64 = 8;

/// A small value alone, a power of two alone, or all that lies between two powers of two.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(crate) struct SizeRange {
    pub min: u64,
    pub max: u64,
}

impl SizeRange {
    /// The range that holds `value`.
    pub fn of(value: u64) -> Self {
        if value <= LARGEST_ALONE || value.is_power_of_two() {
            return SizeRange { min: value, max: value };
        }
        let power = 1 << value.ilog2();
        SizeRange { min: power + 1, max: power + (power - 1) }
    }
}

impl fmt::Display for SizeRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.min == self.max { write!(f, "{}", self.min) } else { write!(f, "{}-{}", self.min, self.max) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn small_values_and_powers_of_two_stand_alone() {
        let mut ranges: Vec<String> = (0..=64).map(|value| SizeRange::of(value).to_string()).collect();
        ranges.dedup();
        assert_eq!(ranges.join(" "), "0 1 2 3 4 5 6 7 8 9-15 16 17-31 32 33-63 64");
        assert_eq!(SizeRange::of(u64::MAX), SizeRange { min: (1 << 63) + 1, max: u64::MAX });
    }
}
