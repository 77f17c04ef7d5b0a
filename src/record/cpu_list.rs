//! Lists of numbers as Linux writes them for CPUs: `0-3,8`.

use std::ops::RangeInclusive;

use super::{Error, Result};

/// The most CPUs that Linux can be built for.
pub(crate) const MAX_CPUS: u32 = 8192;

/// Reads one item of a list: `0-3`, or `8`.
pub fn parse_range(text: &str) -> Result<RangeInclusive<u32>> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    match (first.trim().parse(), last.trim().parse()) {
        (Ok(first), Ok(last)) if first <= last => Ok(first..=last),
        (Ok(_), Ok(_)) => Err(Error::Usage("the range runs backwards".into())),
        _ => Err(Error::Usage("expected a number or a range, such as 4-7".into())),
    }
}

/// Every number in a list. `None` if it is malformed, or is beyond any machine.
pub(crate) fn expand(list: &str) -> Option<Vec<u32>> {
    let mut numbers = Vec::new();
    for item in list.trim().split_terminator(',') {
        let range = parse_range(item).ok().filter(|range| *range.end() < MAX_CPUS)?;
        numbers.extend(range);
        if numbers.len() > MAX_CPUS as usize {
            return None;
        }
    }
    Some(numbers)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_is_read_whole_or_not_at_all() {
        for (list, want) in [
            ("0-3,8\n", Some(&[0, 1, 2, 3, 8][..])),
            ("", Some(&[])),
            ("0,3-1", None),
            ("0,x", None),
            ("0-4294967295", None),
            ("0-8191,0-8191", None),
        ] {
            assert_eq!(expand(list).as_deref(), want, "{list}");
        }
    }
}
