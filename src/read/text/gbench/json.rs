//! Finds the rows of Google Benchmark's JSON report.
//!
//! Rows are parsed one by one, so a report that a crash cut short keeps its finished
//! benchmarks, and text around the report or between its rows does no harm.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::bytes::{Captures, Regex};

use super::{Row, Suite};
use crate::read::feed::Feed;
use crate::read::text::{number, regex};
use crate::{Error, Place, Result};

static ROWS: LazyLock<Regex> = LazyLock::new(|| regex(r#""benchmarks"\s*:\s*\["#));
static EXECUTABLE: LazyLock<Regex> = LazyLock::new(|| regex(r#""executable"\s*:\s*("(?:[^"\\]|\\.)*")"#));

/// A member whose number JSON lacks: `NaN`, `Infinity`, or one with the marks of the program's locale.
static ODD_NUMBER: LazyLock<Regex> = LazyLock::new(|| {
    let mark = r"(?:[,']|[\x80-\xff]+)";
    let localised = format!(r"\d+(?:{mark}\d+|\.\d+(?:\.|{mark})\d+)(?:(?:\.|{mark})\d+)*(?:e[-+]\d+)?");
    regex(&format!(r#"([^\\]"\s*:\s*)(-?)(?:(?i:nan|inf(?:inity)?)\b|({localised}))"#))
});

pub(in crate::read::text) fn recognises(head: &[u8]) -> bool {
    let holds = |key: &str| memchr::memmem::find(head, key.as_bytes()).is_some();
    holds("\"mhz_per_cpu\"") || (holds("\"benchmarks\"") && holds("\"real_time\""))
}

pub(in crate::read::text) fn read(document: &[u8], feed: &mut Feed<'_>) -> Result<()> {
    let document = with_plain_numbers(document);
    let command = EXECUTABLE.captures(&document).and_then(|found| serde_json::from_slice(&found[1]).ok());
    let mut suite = Suite { command, ..Suite::default() };
    let outcome = read_rows(&document, &mut suite);
    if suite.benchmarks.is_empty() { outcome.and_then(|()| suite.send(feed)) } else { suite.send(feed).and(outcome) }
}

/// Reads every report in the document, as several programs may have written to one file.
fn read_rows(document: &[u8], suite: &mut Suite) -> Result<()> {
    let damaged = |at: usize, cause: &str| {
        let line = memchr::memchr_iter(b'\n', &document[..at]).count() as u64 + 1;
        Error::Damaged { place: Place::Line(line), cause: cause.into() }
    };
    let cut = || damaged(document.len(), "the report is cut short; a benchmark may have crashed");
    let mut at = ROWS.find(document).ok_or_else(cut)?.end();
    loop {
        // What a benchmark prints lands between the rows, when the report goes to standard output.
        at += next_row_or_end(&document[at..]).ok_or_else(cut)?;
        if document[at] == b']' {
            let Some(next) = ROWS.find_at(document, at) else { return Ok(()) };
            at = next.end();
            continue;
        }
        let mut rows = serde_json::Deserializer::from_slice(&document[at..]).into_iter::<Row>();
        match rows.next().ok_or_else(cut)? {
            Ok(row) => suite.add(&row).map_err(|cause| damaged(at, cause))?,
            Err(error) if error.is_eof() => return Err(cut()),
            Err(_) => return Err(damaged(at, "the row that begins here is not valid JSON")),
        }
        at += rows.byte_offset();
    }
}

/// The offset of the `{` that opens the next row, or of the `]` that closes the list.
fn next_row_or_end(text: &[u8]) -> Option<usize> {
    memchr::memchr2_iter(b'{', b']', text).find(|&at| match (text[at], text[at + 1..].trim_ascii_start()) {
        (b'{', [b'"', ..]) | (b']', [b'}', ..]) => true,
        // A formatter that sorts keys puts `context` after the list.
        (b']', [b',', rest @ ..]) => rest.trim_ascii_start().starts_with(b"\""),
        _ => false,
    })
}

fn with_plain_numbers(document: &[u8]) -> Cow<'_, [u8]> {
    ODD_NUMBER.replace_all(document, |found: &Captures<'_>| {
        let plain = found.get(3).and_then(|localised| match localised.as_bytes() {
            text if text.contains(&b'e') => Some(String::from_utf8_lossy(text).replace(',', ".")),
            text => number::grouped(text).map(|(number, _)| number.to_f64().to_string()),
        });
        match plain {
            Some(plain) => [&found[1], &found[2], plain.as_bytes()].concat(),
            None => [&found[1], b"null"].concat(),
        }
    })
}
