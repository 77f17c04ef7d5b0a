//! Numbers as perf prints them, in any locale.
//!
//! perf gives a count 0, 2 or 6 decimals, and locales group digits in threes (a
//! few in fours, India in twos before the last three). So each number shows by
//! itself which mark is which: `2.909` is 2909, and `2,90` is not.

const BILLION: u64 = 1_000_000_000;
const POWERS: [u32; 10] = [1, 10, 100, 1_000, 10_000, 100_000, 1_000_000, 10_000_000, 100_000_000, 1_000_000_000];
/// U+066B, the decimal mark of Pashto locales.
const ARABIC_DECIMAL_MARK: &[u8] = "٫".as_bytes();

/// A number that is not negative, exact to nine decimals.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Decimal {
    pub whole: u64,
    pub billionths: u32,
    /// How many decimals were printed.
    pub places: u8,
    /// Whether its digits were grouped.
    pub is_grouped: bool,
}

impl Decimal {
    /// The number in units of 10^-`decimals`, rounded, if that fits.
    #[inline]
    pub fn scaled(self, decimals: u8) -> Option<u64> {
        let factor = u64::from(POWERS[usize::from(decimals)]);
        self.whole.checked_mul(factor)?.checked_add((u64::from(self.billionths) * factor + BILLION / 2) / BILLION)
    }

    pub fn to_f64(self) -> f64 {
        self.whole as f64 + f64::from(self.billionths) / BILLION as f64
    }

    /// Adds the decimals that `text` begins with, and returns what follows them.
    #[inline(always)]
    pub fn with_fraction(mut self, text: &[u8]) -> (Self, &[u8]) {
        let (fraction, rest) = text.split_at(digits(text));
        let kept = &fraction[..fraction.len().min(9)];
        let value = kept.iter().fold(0, |value, digit| value * 10 + u32::from(digit - b'0'));
        self.billionths = value * POWERS[9 - kept.len()];
        self.places = kept.len() as u8;
        (self, rest)
    }
}

/// How many digits `text` begins with.
#[inline]
pub(super) fn digits(text: &[u8]) -> usize {
    text.iter().position(|byte| !byte.is_ascii_digit()).unwrap_or(text.len())
}

/// The whole number that `text` begins with, and what follows it.
#[inline]
pub(super) fn integer(text: &[u8]) -> Option<(u64, &[u8])> {
    let (mut value, mut rest) = (0u64, text);
    while let [digit @ b'0'..=b'9', after @ ..] = rest {
        value = value.checked_mul(10)?.checked_add(u64::from(digit - b'0'))?;
        rest = after;
    }
    (rest.len() < text.len()).then_some((value, rest))
}

/// The ungrouped number that `text` begins with. A comma is a decimal mark only if `comma_is_mark`.
#[inline(always)]
pub(super) fn plain(text: &[u8], comma_is_mark: bool) -> Option<(Decimal, &[u8])> {
    let (whole, rest) = integer(text)?;
    let number = Decimal { whole, ..Decimal::default() };
    Some(match rest {
        [b'.', b'0'..=b'9', ..] => number.with_fraction(&rest[1..]),
        [b',', b'0'..=b'9', ..] if comma_is_mark => number.with_fraction(&rest[1..]),
        [0xd9, 0xab, b'0'..=b'9', ..] => number.with_fraction(&rest[ARABIC_DECIMAL_MARK.len()..]),
        _ => (number, rest),
    })
}

/// The count that `text` begins with, whose digits may be grouped.
#[inline]
pub(super) fn grouped(text: &[u8]) -> Option<(Decimal, &[u8])> {
    let (whole, mut rest) = integer(text)?;
    let first_group = text.len() - rest.len();
    let mut number = Decimal { whole, ..Decimal::default() };
    loop {
        let mark_length = match rest {
            [b'.' | b',' | b'\'' | b' ', ..] => 1,
            _ => rest.iter().take_while(|byte| !byte.is_ascii()).count(),
        };
        let (mark, after) = rest.split_at(mark_length);
        let length = digits(after);
        if length == 0 {
            return Some((number, rest));
        }
        let is_group = whole > 0
            && length <= 4
            && first_group <= length.max(3)
            && match mark {
                b" " | b"." => length == 3,
                b"," => matches!(length, 3 | 4) || (length == 2 && after.get(2) == Some(&b',')),
                ARABIC_DECIMAL_MARK => false,
                _ => true,
            };
        if !is_group {
            let is_decimal_mark = matches!(mark, b"." | b"," | ARABIC_DECIMAL_MARK);
            return Some(if is_decimal_mark { number.with_fraction(after) } else { (number, rest) });
        }
        let group;
        (group, rest) = integer(after)?;
        number.whole = number.whole.checked_mul(POWERS[length].into())?.checked_add(group)?;
        number.is_grouped = true;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_shows_which_mark_is_which() {
        for (text, hundredths) in [
            ("2.909", Some(290_900)),
            ("2,90", Some(290)),
            ("60,243.87", Some(6_024_387)),
            ("1.101,01", Some(110_101)),
            ("1708,761321", Some(170_876)),
            ("101\u{202f}903\u{202f}646", Some(10_190_364_600)),
            ("1 234,50", Some(123_450)),
            ("1’234.50", Some(123_450)),
            ("12,34,567", Some(123_456_700)),
            ("1,2345", Some(1_234_500)),
            ("1٬234٫50", Some(123_450)),
            ("18,446,744,073,709,551,616", None),
        ] {
            let got = grouped(text.as_bytes()).map(|(number, rest)| (number.scaled(2).unwrap(), rest.len()));
            assert_eq!(got, hundredths.map(|want| (want, 0)), "{text}");
        }
    }
}
