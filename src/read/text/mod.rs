//! Inputs that are text, and the message for those that are nothing we read.

mod foreign;
mod gbench;
mod lines;
mod stat;
mod valgrind;

use memchr::memmem;
use serde::de::IgnoredAny;

use super::bytes::Stream;
use super::feed::Feed;
use crate::record::{About, Format, Record};
use crate::tally::Tally;
use crate::{Error, Result};
use lines::Lines;

/// JSON reports are read whole. This holds 70,000 rows of Google Benchmark.
const MAX_DOCUMENT: usize = 32 << 20;

/// Reads whatever is not a binary recording. `head` repeats the first bytes of `stream`.
pub(super) fn read(head: &[u8], stream: Stream, feed: &mut Feed<'_>) -> Result<()> {
    if let Some(advice) = foreign::by_signature(head) {
        return Err(Error::Unusable(advice.into()));
    }
    let mut lines = Lines::new(stream);
    let text = lines.head().to_vec();
    if is_tally(&text) {
        let (mut document, outcome) = lines.into_document(MAX_DOCUMENT)?;
        outcome?;
        send_totals(Format::Tally, &Tally::from_json(without_other_output(&mut document))?, feed)
    } else if gbench::recognises(&text) {
        let (document, outcome) = lines.into_document(MAX_DOCUMENT)?;
        gbench::read(&document, feed).and(outcome)
    } else if valgrind::recognises(&text) {
        valgrind::read(lines, feed)
    } else if stat::read(lines, feed)? {
        Ok(())
    } else {
        Err(Error::Unusable(foreign::by_content(&text).into()))
    }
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

fn send_totals(format: Format, tally: &Tally, feed: &mut Feed<'_>) -> Result<()> {
    feed.send(Record::About(&About { format, ..About::default() }))?;
    feed.send(Record::Totals(tally))
}
