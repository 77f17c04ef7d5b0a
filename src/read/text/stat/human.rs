//! The form of `perf stat` for people:
//! `[time] [place [cpus]] count [unit] event [cgroup] [# metric] [( +- noise% )] [(running%)]`.

use memchr::memmem;

use super::row::{Parsed, Place, Reading, Remarks, Row, is_common_unit, looks_like_event};
use crate::read::text::number::{self, Decimal};

/// Counts are right-aligned in this many columns.
const COUNT_WIDTH: usize = 18;
/// Units are padded to the longest one. Event names, which old versions put in their place, are padded to 25.
const MAX_UNIT_WIDTH: usize = 12;

/// Reads a line.
#[inline]
pub(super) fn parse(line: &[u8]) -> Parsed<'_> {
    let (time, text) = match number::plain(skip_blanks(line), false) {
        Some((time @ Decimal { places: 9, .. }, [b' ' | b'\t', rest @ ..])) => (time.scaled(9), rest),
        _ => (None, line),
    };
    let words = skip_blanks(text);
    let row = |place, text| counter(Row { time, place, ..Row::default() }, text);
    let parsed = match Place::parse_hardware(words) {
        Some((place @ Place::Group(..), rest)) => {
            let after_cpus = number::integer(skip_blanks(rest)).map_or(rest, |(_, rest)| rest);
            match row(place, after_cpus) {
                Parsed::Other => match row(place, rest) {
                    Parsed::Row(row) if row.is_per_core() => Parsed::Row(row),
                    _ => Parsed::Other,
                },
                parsed => parsed,
            }
        }
        Some((place, rest)) => row(place, rest),
        None => row(Place::Everywhere, text),
    };
    if matches!(parsed, Parsed::Row(_) | Parsed::Continuation(_)) {
        return parsed;
    }
    let threads = Place::parse_threads(words).filter(|(_, rest)| rest.first().is_some_and(u8::is_ascii_whitespace));
    match threads.map(|(place, rest)| row(place, rest)).find(|parsed| !matches!(parsed, Parsed::Other)) {
        Some(parsed) => parsed,
        None if time.is_none() && has_lost_its_count(words) => Parsed::Garbled,
        None => parsed,
    }
}

/// Reads from the count on.
#[inline]
fn counter<'a>(mut row: Row<'a>, text: &'a [u8]) -> Parsed<'a> {
    let words = skip_blanks(text);
    if words.first() == Some(&b'#') {
        return Parsed::Continuation(remarks(words));
    }
    let Some((reading, mut rest)) = Reading::parse(words, number::grouped) else { return Parsed::Other };
    row.reading = reading;
    let is_aligned = text.len() - rest.len() >= COUNT_WIDTH;
    let (first, after_first) = word(rest);
    let gap = rest.len() - after_first.len() - first.len();
    if gap == 0 || first.is_empty() || first == b"seconds" || first == b"+-" {
        return Parsed::Other;
    }
    let (second, after_second) = word(after_first);
    let first_width = rest.len() - after_second.len() - second.len();
    if !second.is_empty() && (is_common_unit(first) || (gap == 1 && first_width <= MAX_UNIT_WIDTH)) {
        (row.unit, row.event, rest) = (first, second, after_second);
    } else {
        (row.event, rest) = (first, after_first);
    }
    if is_common_unit(row.event) {
        return Parsed::Other;
    }
    match rest {
        [b' ', b'(', b'm', b's', b'e', b'c', b')', after @ ..] => (row.unit, rest) = (b"msec", after),
        // `--no-merge` names the PMU: `cas_count_read [uncore_imc_0]`.
        [b' ', b'[', b'a'..=b'z', ..] => {
            let start = text.len() - rest.len() - row.event.len();
            rest = &rest[memchr::memchr(b']', rest).map_or(0, |end| end + 1)..];
            row.event = &text[start..text.len() - rest.len()];
        }
        _ => {}
    }
    (row.cgroup, rest) = word(rest);
    let rest = skip_blanks(rest);
    let ends_well = matches!(rest, [] | [b'#' | b'(' | b'[', ..]) && row.event[0].is_ascii_alphanumeric();
    if !(is_aligned || rest.starts_with(b"#") || row.has_perf_words()) {
        return Parsed::Other;
    }
    row.remarks = remarks(rest);
    match ends_well {
        true => Parsed::Row(row),
        false if is_aligned => Parsed::Garbled,
        false => Parsed::Other,
    }
}

/// Whether an event's name follows something with digits in it, as in a row that other output ran into.
fn has_lost_its_count(line: &[u8]) -> bool {
    let columns = &line[..memchr::memchr(b'#', line).unwrap_or(line.len())];
    let mut words = columns.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty() && !is_common_unit(word));
    let is_padded = columns.ends_with(b"  ") || memmem::find(columns, b"      ").is_some();
    is_padded
        && words.next_back().is_some_and(|event| event[0].is_ascii_alphabetic() && looks_like_event(event))
        && words.next_back().is_some_and(|count| count.iter().any(u8::is_ascii_digit))
}

/// Reads the percentages in brackets at the end of a line. Versions before 4.1 write `[50.00%]`.
#[inline]
pub(super) fn remarks(mut text: &[u8]) -> Remarks {
    let mut remarks = Remarks::default();
    while let [front @ .., b')' | b']'] = text.trim_ascii_end()
        && let Some(open) = memchr::memrchr2(b'(', b'[', front)
    {
        let inside = front[open + 1..].trim_ascii();
        let (slot, figure) = match inside.strip_prefix(b"+-") {
            Some(figure) => (&mut remarks.noise, figure),
            None => (&mut remarks.running, inside.strip_prefix(b"scaled from").unwrap_or(inside)),
        };
        if let Some((percent, b"%")) = number::plain(figure.trim_ascii_start(), true) {
            *slot = Some(percent.to_f64() as f32);
        }
        text = &front[..open];
    }
    remarks
}

/// The next word, unless the metric or the remarks begin there, and what follows it.
#[inline]
fn word(text: &[u8]) -> (&[u8], &[u8]) {
    match skip_blanks(text) {
        rest @ [b'#' | b'(' | b'[', ..] => (&[], rest),
        rest => rest.split_at(memchr::memchr2(b' ', b'\t', rest).unwrap_or(rest.len())),
    }
}

/// Most of a row is padding, so this takes eight bytes at a time.
#[inline]
fn skip_blanks(mut text: &[u8]) -> &[u8] {
    while let Some(chunk) = text.first_chunk::<8>() {
        let spaces = (u64::from_le_bytes(*chunk) ^ u64::from_le_bytes([b' '; 8])).trailing_zeros() as usize / 8;
        text = &text[spaces..];
        if spaces < 8 {
            break;
        }
    }
    text.trim_ascii_start()
}
