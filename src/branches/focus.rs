//! The code that an analysis is narrowed to.

use std::ops::RangeInclusive;

use crate::resolve::{AddressSpaces, Location};
use crate::select::Pattern;

/// The code that an analysis is narrowed to. With both lists empty, all code is kept.
#[derive(Debug, Clone, Default)]
pub struct Focus {
    /// Addresses, either as recorded or as reports show them.
    pub ranges: Vec<RangeInclusive<u64>>,
    /// Function names. A C++ name may go without its parameters.
    pub symbols: Vec<Pattern>,
}

impl Focus {
    pub(super) fn is_everything(&self) -> bool {
        self.ranges.is_empty() && self.symbols.is_empty()
    }

    /// Whether the focus holds the code at `location`, which was recorded at `address`.
    pub(super) fn holds(&self, spaces: &mut AddressSpaces, address: u64, location: Location) -> bool {
        let is_named = |name: &str| {
            let without_parameters = name.match_indices('(').map(|(end, _)| &name[..end]);
            without_parameters.chain([name]).any(|name| self.symbols.iter().any(|pattern| pattern.matches(name)))
        };
        self.is_everything()
            || self.ranges.iter().any(|range| range.contains(&address) || range.contains(&spaces.address(location).0))
            || (!self.symbols.is_empty() && spaces.function(location).is_some_and(|found| is_named(&found.name)))
    }
}
