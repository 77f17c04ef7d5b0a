//! Inputs that are text, and the message for those that are nothing we read.

mod foreign;
mod gbench;
mod lines;
mod log;
mod number;
mod stat;
mod valgrind;

use std::path::PathBuf;

use memchr::memmem;
use regex::bytes::{Regex, RegexBuilder};
use serde::de::IgnoredAny;

use super::Progress;
use super::bytes::Bytes;
use super::feed::Feed;
use crate::record::{About, Format, Record};
use crate::{Error, Result};
use lines::Lines;
pub(super) use valgrind::runs_among as valgrind_runs_among;

/// JSON reports are read whole. This holds 70,000 rows of Google Benchmark.
const MAX_DOCUMENT: usize = 32 << 20;

/// Reads whatever is not a binary recording. `other_parts` are further files of the same Valgrind run.
pub(super) fn read(bytes: Bytes, other_parts: &[PathBuf], progress: &Progress, feed: &mut Feed<'_>) -> Result<()> {
    if let Some(advice) = foreign::by_signature(bytes.head()) {
        return Err(Error::Unrecognised(advice.into()));
    }
    let mut lines = Lines::new(bytes.into_stream());
    let head = lines.head().to_vec();
    if is_tally(&head) {
        let (mut document, outcome) = lines.into_document(MAX_DOCUMENT)?;
        outcome?;
        feed.send(Record::About(&About { format: Format::Tally, ..About::default() }))?;
        return feed.send(Record::SavedTally(without_other_output(&mut document)));
    }
    if gbench::json::recognises(&head) {
        let (document, outcome) = lines.into_document(MAX_DOCUMENT)?;
        return gbench::json::read(&document, feed).and(outcome);
    }
    if valgrind::recognises(&head) {
        return valgrind::read(lines, other_parts, progress, feed);
    }
    // The log of `perf stat ./bench` holds the benchmark's table too, and is read for perf's counts.
    let mut table = gbench::console::Table::default();
    let is_table = |line: &[u8]| {
        table.line(line);
        !table.is_empty()
    };
    match stat::read(lines, is_table, feed)? {
        true => Ok(()),
        false if table.is_empty() => Err(Error::Unrecognised(foreign::by_content(&head).into())),
        false => table.send(feed),
    }
}

/// Compiles a fixed pattern for bytes, which need not be UTF-8.
pub(super) fn regex(pattern: &str) -> Regex {
    RegexBuilder::new(pattern).unicode(false).build().expect("the pattern is valid")
}

/// A formatter that sorts keys puts `schema` last, so the keys that it puts first count too.
fn is_tally(head: &[u8]) -> bool {
    let holds = |text: &str| memmem::find(head, text.as_bytes()).is_some();
    let has_sorted_keys =
        head.trim_ascii_start().starts_with(b"{") && holds("\"complete\"") && holds("\"lost_records\"");
    holds("\"cpuperf-tally") || (has_sorted_keys && !holds("\"cpuperf-"))
}

/// Drops what a measured program or a `2>&1` wrote around a tally. Its lines keep their numbers.
fn without_other_output(document: &mut [u8]) -> &[u8] {
    let schema =
        memmem::find(document, b"\"cpuperf-tally").and_then(|at| memmem::rfind(&document[..at], b"\"schema\""));
    let start = schema.and_then(|at| document[..at].trim_ascii_end().strip_suffix(b"{")).map_or(0, <[u8]>::len);
    document[..start].iter_mut().filter(|byte| **byte != b'\n').for_each(|byte| *byte = b' ');
    let mut values = serde_json::Deserializer::from_slice(document).into_iter::<IgnoredAny>();
    let end = values.next().and_then(Result::ok).map_or(document.len(), |_| values.byte_offset());
    // A second tally stays, to be refused rather than lost.
    if memmem::find(&document[end..], b"\"cpuperf-tally").is_some() { document } else { &document[..end] }
}
