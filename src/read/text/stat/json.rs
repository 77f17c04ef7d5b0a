//! The form of `perf stat -j`: one flat object per row.
//!
//! It is often not JSON. Numbers take the locale's decimal comma, names are not
//! escaped, and some commas are missing; hence this forgiving scanner.

use std::borrow::Cow;

use super::MAX_ROW;
use super::figure::{self, Figure};
use super::row::{Parsed, Place, Reading, Row};
use crate::read::text::number::{self, Decimal};

/// Undoes what a JSON formatter does to rows: it spreads them over lines, and escapes their names.
#[derive(Default)]
pub(super) struct Joiner {
    /// The open object, as far as it has been read.
    object: Vec<u8>,
}

impl Joiner {
    /// Takes a trimmed line, and returns the text that may hold rows, unless the next line continues it.
    #[inline]
    pub fn join<'a>(&mut self, line: &'a [u8]) -> Option<Cow<'a, [u8]>> {
        let text = if self.is_open() || matches!(line, b"{" | b"[{") {
            self.object.extend(line);
            if matches!(line, [b'"', ..] | b"{" | b"[{") && !line.contains(&b'}') && self.object.len() < MAX_ROW {
                return None;
            }
            Cow::Owned(std::mem::take(&mut self.object))
        } else {
            memchr::memchr(b'"', line)?;
            Cow::Borrowed(line)
        };
        let escaped = memchr::memchr(b'\\', &text).map(|_| text.strip_suffix(b",").unwrap_or(&text));
        let value = escaped.and_then(|text| serde_json::from_slice::<serde_json::Value>(text).ok());
        Some(value.map_or(text, |value| value.to_string().into_bytes().into()))
    }

    pub fn is_open(&self) -> bool {
        !self.object.is_empty()
    }
}

/// The objects in `text`, wherever they begin.
#[inline]
pub(super) fn objects(mut text: &[u8]) -> impl Iterator<Item = (Parsed<'_>, Metrics<'_>)> {
    std::iter::from_fn(move || {
        let Some(brace) = memchr::memchr(b'{', text) else {
            return is_part_of_row(std::mem::take(&mut text)).then(|| (Parsed::Garbled, Metrics::default()));
        };
        let inside = &text[brace + 1..];
        let (bounded, mut object) = (&inside[..inside.len().min(MAX_ROW)], Object::default());
        let rest = object.read(bounded);
        let has_event = !object.row.event.is_empty();
        let parsed = match rest {
            Some(_) if object.has_count && has_event && !object.has_bad_member => Parsed::Row(object.row),
            _ if object.has_count || (has_event && object.row.running.is_some()) => Parsed::Garbled,
            _ => Parsed::Other,
        };
        text = match (rest, &parsed) {
            (Some(rest), _) => &inside[bounded.len() - rest.len()..],
            (None, Parsed::Garbled) => &inside[memchr::memchr(b'{', inside).unwrap_or(inside.len())..],
            (None, _) => from_next_row(inside),
        };
        let metrics =
            if rest.is_some() { Metrics { origin: object.row, ..object.metrics } } else { Metrics::default() };
        Some((parsed, metrics))
    })
}

/// Skips other JSON, which may be long and deeply nested, up to the brace before the next count.
fn from_next_row(text: &[u8]) -> &[u8] {
    let before = &text[..memchr::memmem::find(text, b"\"counter-value\"").unwrap_or(text.len())];
    &text[memchr::memrchr(b'{', before).unwrap_or(0)..]
}

#[inline]
fn is_part_of_row(text: &[u8]) -> bool {
    !text.is_empty()
        && [&b"\"counter-value\" : "[..], b"\"event-runtime\" : "]
            .iter()
            .any(|key| memchr::memmem::find(text, key).is_some())
}

/// What an object says of metrics.
#[derive(Default)]
pub(super) struct Metrics<'a> {
    /// Its time, place and remarks.
    pub origin: Row<'a>,
    pub value: &'a [u8],
    pub title: &'a [u8],
    /// The title of hidden rows, such as `TopdownL1`.
    pub group: &'a [u8],
    /// The members of a row of `--metric-only`, whose keys are titles.
    pub columns: Vec<Figure<'a>>,
}

#[derive(Default)]
struct Object<'a> {
    metrics: Metrics<'a>,
    row: Row<'a>,
    has_count: bool,
    has_bad_member: bool,
}

impl<'a> Object<'a> {
    #[inline]
    fn read(&mut self, mut text: &'a [u8]) -> Option<&'a [u8]> {
        loop {
            text = match text {
                [b' ' | b',' | b'\t', rest @ ..] => rest,
                [b'}', rest @ ..] => return Some(rest),
                [b'"', rest @ ..] => {
                    let (key, rest) = rest.split_at(memchr::memchr(b'"', rest)?);
                    let (value, rest) = value(rest[1..].trim_ascii_start().strip_prefix(b":")?.trim_ascii_start())?;
                    let is_bad = self.member(key, value).is_none();
                    self.has_bad_member |= is_bad;
                    rest
                }
                _ => return None,
            };
        }
    }

    #[inline]
    fn member(&mut self, key: &'a [u8], value: &'a [u8]) -> Option<()> {
        let number = || all_of(number::plain(value, true));
        let row = &mut self.row;
        match key {
            b"counter-value" => {
                // A second count comes from another perf that wrote at the same time.
                self.has_bad_member |= std::mem::replace(&mut self.has_count, true);
                row.reading = match all_of(Reading::parse(value, |text| number::plain(text, true)))? {
                    // Every count has six decimals here, so they say nothing about the event.
                    Reading::Count(count @ Decimal { billionths: 0, .. }) => {
                        Reading::Count(Decimal { places: 0, ..count })
                    }
                    reading => reading,
                };
            }
            b"interval" | b"timestamp" => row.time = Some(number()?.scaled(9)?),
            b"unit" => row.unit = value.trim_ascii(),
            b"event" => row.event = value,
            b"cgroup" => row.cgroup = value,
            b"event-runtime" => row.running = Some(number()?.whole),
            b"pcnt-running" => row.remarks.running = Some(number()?.to_f64() as f32),
            b"variance" => row.remarks.noise = number().map(|percent| percent.to_f64() as f32),
            b"cpu" => row.place = Place::Cpu(number()?.whole.try_into().ok()?),
            b"thread" => row.place = Place::parse_threads(value).find_map(|parsed| all_of(Some(parsed)))?,
            b"core" | b"cache" | b"cluster" | b"die" | b"socket" | b"node" => {
                row.place = all_of(Place::parse_hardware(value))?;
            }
            b"metric-value" => self.metrics.value = value,
            b"metric-unit" => self.metrics.title = value,
            b"metricgroup" => self.metrics.group = value,
            _ if figure::is_title(key) => self.metrics.columns.push(figure::column(key, value)),
            _ => {}
        }
        Some(())
    }
}

/// The value that `text` begins with, without its quotes, and what follows it.
#[inline]
fn value(text: &[u8]) -> Option<(&[u8], &[u8])> {
    if let [b'"', text @ ..] = text {
        let closes = |at: &usize| matches!(text[at + 1..].trim_ascii_start(), [b',' | b'}' | b'"', ..]);
        let end = memchr::memchr_iter(b'"', text).find(closes)?;
        return Some((&text[..end], &text[end + 1..]));
    }
    if matches!(text, [b'{' | b'[', ..]) {
        return None;
    }
    let ends = |at: &usize| !matches!(text[*at..], [b',', b'0'..=b'9', ..]);
    let (value, rest) = text.split_at(memchr::memchr2_iter(b',', b'}', text).find(ends)?);
    Some((value.trim_ascii_end(), rest))
}

/// What was parsed, if nothing follows it.
fn all_of<T>(parsed: Option<(T, &[u8])>) -> Option<T> {
    parsed.filter(|(_, rest)| rest.is_empty()).map(|(value, _)| value)
}
