//! One counter reading, as all three forms of `perf stat` print it.

use crate::events::is_common_event;
use crate::read::text::number::{self, Decimal};
use crate::record::{Nanos, Split, Status};

/// Thread names have 15 bytes, and those of kernel workers up to 63.
const MAX_THREAD_NAME: usize = 64;

/// What a line turned out to be.
pub(super) enum Parsed<'a> {
    Row(Row<'a>),
    /// A further metric of the previous row. perf puts the row's remarks after its last metric.
    Continuation(Remarks),
    /// Part of a row, which cannot be read.
    Garbled,
    Other,
}

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Row<'a> {
    /// The end of its interval, from the start of its run.
    pub time: Option<Nanos>,
    /// Whether it is labelled as a repetition of the intervals' totals.
    pub is_summary: bool,
    pub place: Place<'a>,
    pub reading: Reading,
    pub unit: &'a [u8],
    pub event: &'a [u8],
    pub cgroup: &'a [u8],
    /// How long the counter ran.
    pub running: Option<Nanos>,
    pub remarks: Remarks,
}

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Remarks {
    /// The percentage of its time that the counter ran.
    pub running: Option<f32>,
    /// The `+-` percentage of `perf stat -r`.
    pub noise: Option<f32>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Place<'a> {
    #[default]
    Everywhere,
    Cpu(u32),
    Group(Split, &'a [u8]),
    Thread(&'a [u8], i32),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Reading {
    Count(Decimal),
    Missing(Status),
}

impl Default for Reading {
    fn default() -> Self {
        Reading::Missing(Status::NotCounted)
    }
}

impl Reading {
    /// The reading that `text` begins with, and what follows it.
    #[inline]
    pub fn parse<'a>(
        text: &'a [u8],
        number: impl FnOnce(&'a [u8]) -> Option<(Decimal, &'a [u8])>,
    ) -> Option<(Self, &'a [u8])> {
        if text.first() != Some(&b'<') {
            return number(text).map(|(count, rest)| (Reading::Count(count), rest));
        }
        [(&b"<not counted>"[..], Status::NotCounted), (b"<not supported>", Status::NotSupported)]
            .into_iter()
            .find_map(|(words, status)| Some((Reading::Missing(status), strip_word(text, words)?)))
    }
}

impl<'a> Place<'a> {
    /// The `CPU3` or `S0-D0-C1` that `text` begins with, and what follows it.
    #[inline]
    pub fn parse_hardware(text: &'a [u8]) -> Option<(Self, &'a [u8])> {
        let numbered = |text: &'a [u8], letters: &[u8]| number::integer(strip_word(text, letters)?);
        let (mut split, mut rest) = match text.first()?.to_ascii_uppercase() {
            b'C' => {
                return numbered(text, b"CPU").and_then(|(cpu, rest)| Some((Place::Cpu(cpu.try_into().ok()?), rest)));
            }
            b'N' => (Split::Node, numbered(text, b"N")?.1),
            b'S' => (Split::Socket, numbered(text, b"S")?.1),
            _ => return None,
        };
        let levels = [
            ("-D", Split::Die),
            ("-CLS", Split::Cluster),
            ("-C", Split::Core),
            ("-L", Split::Cache),
            ("-ID", Split::Cache),
        ];
        for (letters, level) in levels {
            // An id that the machine does not report is printed as -1.
            let id = strip_word(rest, letters.as_bytes()).map(|id| id.strip_prefix(b"-").unwrap_or(id));
            if let Some((_, after)) = id.and_then(number::integer) {
                (split, rest) = (level, after);
            }
        }
        Some((Place::Group(split, &text[..text.len() - rest.len()]), rest))
    }

    /// Each way to read the beginning of `text` as `name-tid`, with what follows it. Names may hold anything.
    pub fn parse_threads(text: &'a [u8]) -> impl Iterator<Item = (Self, &'a [u8])> {
        memchr::memchr_iter(b'-', &text[..text.len().min(MAX_THREAD_NAME)]).filter_map(|dash| {
            let (tid, rest) = number::integer(&text[dash + 1..])?;
            Some((Place::Thread(&text[..dash], tid.try_into().ok()?), rest))
        })
    }
}

impl Row<'_> {
    /// Whether its event has the `percore` term, and so is labelled like `--per-core` without the number of CPUs.
    pub fn is_per_core(&self) -> bool {
        memchr::memmem::find(self.event, b"percore").is_some()
    }

    /// Whether its unit or event is one that a program's own output is unlikely to hold.
    pub fn has_perf_words(&self) -> bool {
        is_common_unit(self.unit) || looks_like_event(self.event)
    }
}

pub(super) fn is_common_unit(word: &[u8]) -> bool {
    matches!(word, b"msec" | b"ns" | b"Joules" | b"MiB" | b"Bytes")
}

pub(super) fn looks_like_event(word: &[u8]) -> bool {
    let is_raw = || matches!(word, [b'r', code @ ..] if code.len() > 1 && code.iter().all(u8::is_ascii_hexdigit));
    let is_compound = || word.windows(2).any(|pair| b"-_:./".contains(&pair[0]) && pair[1].is_ascii_alphabetic());
    is_compound() || is_raw() || str::from_utf8(word).is_ok_and(is_common_event)
}

/// What follows `word`, in any letter case, at the beginning of `text`.
#[inline]
pub(super) fn strip_word<'a>(text: &'a [u8], word: &[u8]) -> Option<&'a [u8]> {
    text.split_at_checked(word.len()).filter(|(front, _)| front.eq_ignore_ascii_case(word)).map(|(_, rest)| rest)
}
