//! Looks for a row in a line whose form is not known, and which other output may precede.
//!
//! A program whose last line lacks its line break runs into perf's first number:
//! `step 3` and `42,,page-faults` read as 342. So such a row is taken only where
//! something else shows that its number is whole.

use super::human;
use super::row::{Parsed, Place, Reading, Row};
use super::separated::{self, Separator};
use crate::read::text::number;
use crate::record::Nanos;

/// How many numbers in a line are tried as the beginning of a row.
const MAX_ATTEMPTS: usize = 32;

#[derive(PartialEq, Eq)]
pub(super) enum Form {
    Human,
    Json,
    Separated(Box<[u8]>),
}

impl Form {
    pub fn is_usual(&self) -> bool {
        !matches!(self, Form::Separated(separator) if !separated::USUAL.contains(&&**separator))
    }
}

pub(super) enum Found<'a> {
    Row(Form, Row<'a>),
    /// A line that is a damaged row if the text proves to have this form.
    Garbled(Form),
    Nothing,
}

/// Looks for a row of `-x`, or an interval's row for people. `latest` is the time of the row before.
pub(super) fn find(line: &[u8], latest: Option<Nanos>) -> Found<'_> {
    if !line.iter().any(u8::is_ascii_digit) {
        return Found::Nothing;
    }
    let row_at = |start: usize| match in_any_form(&line[start..]) {
        Found::Row(form, row) => Some((start, form, row)),
        _ => None,
    };
    let found = in_any_form(line);
    let glued = match (&found, start_of_time(line)) {
        // Other output before a row can read as a thread's name. perf never prints a time after a name.
        (Found::Row(_, Row { time: None, place: Place::Thread(..), .. }), Some(start)) => row_at(start),
        (Found::Row(..), _) | (Found::Nothing, None) => None,
        (_, Some(start)) => row_at(start),
        (Found::Garbled(_), None) => {
            let starts =
                (1..line.len()).filter(|&at| may_begin_row(&line[at..]) && number::digits(&line[at - 1..]) < 2);
            starts.take(MAX_ATTEMPTS).find_map(row_at)
        }
    };
    // An empty first field is a time that has gone missing. Without it, intervals would pass for runs.
    let lacks_time = || line.iter().find(|&&byte| byte != b' ').is_some_and(|byte| b",;".contains(byte));
    match glued {
        Some((_, form, Row { time: None, .. })) if lacks_time() => Found::Garbled(form),
        Some((start, form, row)) if is_whole(&row, line.split_at(start), latest) => Found::Row(form, row),
        Some((_, form, _)) => Found::Garbled(form),
        None => found,
    }
}

pub(super) fn may_begin_row(text: &[u8]) -> bool {
    number::digits(text) > 0 || text.starts_with(b"<n") || Place::parse_hardware(text).is_some()
}

fn in_any_form(text: &[u8]) -> Found<'_> {
    let separated = separated::candidates(text).map(|separator| (Some(separator), Separator(separator).parse(text)));
    let has_time = matches!(number::plain(text.trim_ascii_start(), false), Some((time, _)) if time.places == 9);
    let mut found = Found::Nothing;
    for (separator, parsed) in has_time.then(|| (None, human::parse(text))).into_iter().chain(separated) {
        let form = || separator.map_or(Form::Human, |separator| Form::Separated(separator.into()));
        match parsed {
            Parsed::Row(row) if separator.is_none_or(|separator| Separator(separator).is_shown_by(&row)) => {
                return Found::Row(form(), row);
            }
            Parsed::Row(_) | Parsed::Garbled if matches!(found, Found::Nothing) => found = Found::Garbled(form()),
            _ => {}
        }
    }
    found
}

/// Where the last number with nine decimals begins, if other text stands before it.
fn start_of_time(line: &[u8]) -> Option<usize> {
    let point = memchr::memrchr_iter(b'.', line).find(|point| number::digits(&line[point + 1..]) == 9)?;
    let start = line[..point].iter().rposition(|byte| !byte.is_ascii_digit())? + 1;
    (start < point && !line[..start].trim_ascii().is_empty()).then_some(start)
}

/// Whether the number that begins a row's text surely has no digits from the output before it.
fn is_whole(row: &Row<'_>, (before, text): (&[u8], &[u8]), latest: Option<Nanos>) -> bool {
    let digits = number::digits(text);
    match (row.time, row.reading, row.running) {
        (Some(_), ..) => {
            let usual_digits = latest.map_or(1, |latest| (latest / 1_000_000_000).max(1).ilog10() as usize + 1);
            digits <= usual_digits || before.ends_with(b"  ")
        }
        _ if digits == 0 => true,
        (_, Reading::Count(count), Some(running)) if row.unit == b"msec" => {
            count.scaled(6).is_some_and(|nanos| nanos.abs_diff(running) <= running / 20)
        }
        (_, Reading::Count(count), _) => digits == 1 && count.places == 0,
        _ => false,
    }
}
