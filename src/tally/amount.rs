//! Exact decimal numbers, so that sums do not depend on the order of merging.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};
use serde_json::value::RawValue;

use crate::report::{grouped, number};
use crate::{Error, Result};

/// The most that leaves room for a 64-bit count in 128 bits.
const DECIMALS: u32 = 18;
const ONE: i128 = 10i128.pow(DECIMALS);

/// A figure in a tally: a decimal with 18 places, up to ±1.7e20. In JSON, a whole one is an integer.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Amount(i128);

impl Amount {
    /// Nothing.
    pub const ZERO: Amount = Amount(0);

    /// `units` × 10^-`decimals`.
    pub(crate) fn with_decimals(units: u64, decimals: u8) -> Self {
        Amount(10i128.checked_pow(decimals.into()).map_or(0, |size| i128::from(units) * ONE / size))
    }

    /// The shortest decimal that reads back as `value`, unless that is not finite or out of range.
    pub(crate) fn from_f64(value: f64) -> Option<Self> {
        format!("{value:e}").parse().ok()
    }

    /// The nearest double.
    pub fn to_f64(self) -> f64 {
        match self.whole() {
            Some(whole) => whole as f64,
            None => self.to_string().parse().expect("an amount prints as a decimal"),
        }
    }

    /// The number, if it has no fraction.
    pub(crate) fn whole(self) -> Option<i128> {
        (self.0 % ONE == 0).then_some(self.0 / ONE)
    }

    pub(crate) fn plus(self, other: Amount) -> Result<Self> {
        self.0.checked_add(other.0).map(Amount).ok_or_else(too_large)
    }

    /// The difference, which is exact until it is rounded to a double.
    pub(crate) fn minus(self, other: Amount) -> f64 {
        Amount(self.0.saturating_sub(other.0)).to_f64()
    }

    /// Multiplies by 10^`exponent`.
    pub(crate) fn shifted(self, exponent: i32) -> Result<Self> {
        let factor = 10i128.checked_pow(exponent.unsigned_abs());
        if exponent < 0 || self.0 == 0 {
            return Ok(Amount(factor.map_or(0, |factor| self.0 / factor)));
        }
        factor.and_then(|factor| self.0.checked_mul(factor)).map(Amount).ok_or_else(too_large)
    }

    pub(crate) fn sum(amounts: &[Amount]) -> Result<Self> {
        amounts.iter().try_fold(Amount::ZERO, |sum, amount| sum.plus(*amount))
    }

    /// One of `parts` equal shares, to as many digits as a double has.
    pub(crate) fn divided(self, parts: usize) -> Self {
        let share = Amount(self.0 / parts.max(1) as i128);
        if share.whole().is_some() { share } else { Amount::from_f64(share.to_f64()).unwrap_or(share) }
    }
}

/// An amount with commas between thousands. Whole ones keep every digit.
pub(super) fn amount(amount: Amount) -> String {
    match amount.whole().and_then(|whole| u64::try_from(whole).ok()) {
        Some(count) => grouped(count),
        None => number(amount.to_f64()),
    }
}

fn too_large() -> Error {
    Error::TooLarge("a figure exceeds 1.7e20, which is the limit".into())
}

impl From<u64> for Amount {
    fn from(count: u64) -> Self {
        Amount::with_decimals(count, 0)
    }
}

impl FromStr for Amount {
    type Err = Error;

    /// Reads a number as JSON spells it.
    fn from_str(text: &str) -> Result<Self> {
        let malformed = || Error::Unusable(format!("expected a number, not `{text:.40}`"));
        let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let fraction = fraction.trim_end_matches('0');
        let digits: i128 = format!("{whole}{fraction}").parse().map_err(|_| malformed())?;
        let exponent: i16 = exponent.parse().map_err(|_| malformed())?;
        let places = i16::try_from(fraction.len()).map_err(|_| malformed())?;
        Amount(digits).shifted(DECIMALS as i32 + i32::from(exponent) - i32::from(places))
    }
}

impl fmt::Display for Amount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (sign, size) = (if self.0 < 0 { "-" } else { "" }, self.0.unsigned_abs());
        let digits = format!("{sign}{}.{:018}", size / ONE as u128, size % ONE as u128);
        f.write_str(digits.trim_end_matches('0').trim_end_matches('.'))
    }
}

impl Serialize for Amount {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.whole().and_then(|whole| u64::try_from(whole).ok()) {
            Some(count) => serializer.serialize_u64(count),
            None => RawValue::from_string(self.to_string()).map_err(ser::Error::custom)?.serialize(serializer),
        }
    }
}

impl<'de> Deserialize<'de> for Amount {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Box::<RawValue>::deserialize(deserializer)?.get().parse().map_err(de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_keeps_every_digit() {
        for (text, want) in [
            ("18446744073709551615", Some("18446744073709551615")),
            ("18446744073709.551615", Some("18446744073709.551615")),
            ("16.0", Some("16")),
            ("1.25e+3", Some("1250")),
            ("-2.5E-7", Some("-0.00000025")),
            ("0e400", Some("0")),
            ("1e-400", Some("0")),
            ("1e21", None),
            ("\"12\"", None),
        ] {
            let again = serde_json::from_str::<Amount>(text).map(|amount| serde_json::to_string(&amount).unwrap());
            assert_eq!(again.ok().as_deref(), want, "{text}");
        }
        assert_eq!(Amount::with_decimals(100_280_000, 6).to_string(), "100.28");
        assert_eq!(Amount::from_f64(f64::NAN), None);
    }
}
