//! Text for people: numbers, durations, and names that came from a recording.

use std::borrow::Cow;

use crate::record::Nanos;
use crate::{Error, Result};

const TIME_UNITS: [(&str, Nanos); 7] = [
    ("h", 3_600_000_000_000),
    ("min", 60_000_000_000),
    ("s", 1_000_000_000),
    ("ms", 1_000_000),
    ("us", 1_000),
    ("µs", 1_000),
    ("ns", 1),
];

/// Spells out control and text-direction characters, so that a recorded name cannot steer a terminal.
pub fn printable(text: &str) -> Cow<'_, str> {
    let steers = |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(steers) {
        return text.into();
    }
    text.chars().map(|c| if steers(c) { c.escape_default().to_string() } else { c.to_string() }).collect()
}

/// Makes a recorded name safe as a CSV cell: spreadsheets run one that starts like a formula.
pub(crate) fn inert_cell(text: &str) -> Cow<'_, str> {
    let text = printable(text);
    if text.starts_with(['=', '+', '-', '@']) { format!("'{text}").into() } else { text }
}

/// The same for the key of a place, where a thread's id of -1 is a number, not a formula.
pub(crate) fn place_cell(key: &str) -> Cow<'_, str> {
    if key.parse::<i64>().is_ok() { key.into() } else { inert_cell(key) }
}

/// A whole number with commas between thousands.
pub fn grouped(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", grouped(number / 1000), number % 1000),
    }
}

/// A number with its noun: `1 sample`, `2,000 samples`.
pub fn counted(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", grouped(number), if number == 1 { "" } else { "s" })
}

/// A duration to about four digits: `1.250 s`, `17.50 ms`.
pub fn duration(nanos: Nanos) -> String {
    // Rounding comes first, since it can reach the next unit or digit.
    let step = 10u64.pow(nanos.max(1).ilog10().saturating_sub(3).min(9));
    let nanos = nanos.saturating_add(step / 2) / step * step;
    let (unit, size) = TIME_UNITS[2..].iter().find(|(_, size)| nanos >= *size).unwrap_or(&("ns", 1));
    let value = nanos as f64 / *size as f64;
    let decimals = if *size == 1 { 0 } else { 3 - (value.log10() as usize).min(3) };
    format!("{value:.decimals$} {unit}")
}

/// A time in seconds with every digit that matters, as [`parse_time`] reads it: `5.25s`.
pub fn exact_time(nanos: Nanos) -> String {
    let digits = format!("{}.{:09}", nanos / 1_000_000_000, nanos % 1_000_000_000);
    format!("{}s", digits.trim_end_matches('0').trim_end_matches('.'))
}

/// Reads a time or duration such as `5.25s` or `1200ms`. Only `0` may go without a unit.
pub fn parse_time(text: &str) -> Result<Nanos> {
    let text = text.trim().to_lowercase();
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let exact = || {
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
        let size = TIME_UNITS.iter().find(|(name, _)| *name == unit.trim()).map(|(_, size)| *size);
        let size = size.or((digits == 0 && unit.is_empty()).then_some(1))?;
        Nanos::try_from(digits.checked_mul(size.into())? / 10u128.checked_pow(fraction.len() as u32)?).ok()
    };
    exact().ok_or_else(|| {
        Error::Usage("expected a number with a unit (ns, us, ms, s, min or h), such as 5.25s or 1200ms".into())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_read_without_rounding() {
        for (text, want) in [
            ("5.25s", Some(5_250_000_000)),
            ("1200 MS", Some(1_200_000_000)),
            ("1798404.232519041s", Some(1_798_404_232_519_041)),
            ("0", Some(0)),
            ("5", None),
            ("1,5s", None),
            ("-1s", None),
            ("99999999999h", None),
        ] {
            assert_eq!(parse_time(text).ok(), want, "{text}");
        }
        assert_eq!(exact_time(5_250_000_000), "5.25s");
        assert_eq!(exact_time(10_000_000_000), "10s");
    }

    #[test]
    fn a_duration_has_four_digits() {
        for (nanos, want) in [
            (0, "0 ns"),
            (999, "999 ns"),
            (17_504_000, "17.50 ms"),
            (9_999_600, "10.00 ms"),
            (999_999_001, "1.000 s"),
            (123_456_400_000_000, "123456 s"),
        ] {
            assert_eq!(duration(nanos), want);
        }
    }

    #[test]
    fn recorded_names_stay_text() {
        assert_eq!(printable("a\x1b[2Jb\n"), "a\\u{1b}[2Jb\\n");
        assert_eq!(inert_cell("=cmd()"), "'=cmd()");
        assert_eq!(inert_cell("cycles:u"), "cycles:u");
    }
}
