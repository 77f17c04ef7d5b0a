//! The form of `perf stat -x SEP`:
//! `[time] [place [cpus]] count unit event [cgroup] [noise%] run-time running% metric metric-unit`.
//!
//! perf quotes nothing, so the separator can also be a decimal mark or part of a
//! name. Fields are therefore known by their shape, and not by their position.

use std::sync::LazyLock;

use regex::bytes::Regex;

use super::row::{Parsed, Place, Reading, Remarks, Row, is_common_unit, looks_like_event, strip_word};
use crate::events::is_common_event;
use crate::read::text::number::{self, Decimal};
use crate::read::text::regex;
use crate::record::Nanos;

/// Separators that are tried on any line. A spreadsheet saves with one of them, and reformats numbers.
pub(super) const USUAL: [&[u8]; 3] = [b",", b";", b"\t"];

/// Switching a counter on and off takes at least this long.
const MIN_RUN_TIME: Nanos = 1_000;

/// The run time and the running percentage, with what stands between them.
static TIMES: LazyLock<Regex> = LazyLock::new(|| regex(r"[0-9]([^0-9]{1,8})[0-9]{1,3}[.,][0-9]{2}"));

/// A metric and its unit fit in this many bytes, but for those with long names.
const MAX_METRIC: usize = 28;

static PERF_WORDS: LazyLock<Regex> = LazyLock::new(|| {
    regex(
        r"task-clock|cpu-clock|cycles|instructions|faults|switches|migrations|branch|-misses|-loads|CPUs utilized|/sec",
    )
});

/// The separators with which `line` might be a row.
pub(super) fn candidates(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    let usual = USUAL.into_iter().filter(|separator| line.contains(&separator[0]));
    let mut from = 0;
    let others = std::iter::from_fn(move || {
        let between = TIMES.captures_at(line, from)?.get(1)?;
        from = between.end();
        Some(between.as_bytes())
    });
    usual.chain(others.take(4).filter(|separator| !USUAL.contains(separator)))
}

#[derive(Clone, Copy)]
pub(super) struct Separator<'s>(pub &'s [u8]);

impl Separator<'_> {
    #[inline]
    pub fn parse<'a>(self, line: &'a [u8]) -> Parsed<'a> {
        let text = line.trim_ascii_start();
        let timed = number::plain(text, self.0 != b",").filter(|(time, _)| time.places > 0).and_then(|(time, rest)| {
            self.placed(Row { time: Some(time.scaled(9)?), ..Row::default() }, self.skip(rest)?)
        });
        let row = timed.or_else(|| match strip_word(text, b"summary").and_then(|rest| self.skip(rest)) {
            Some(rest) => self.placed(Row { is_summary: true, ..Row::default() }, rest),
            None => self.placed(Row::default(), text),
        });
        match row {
            Some(row) => Parsed::Row(row),
            None if self.ends_like_row(text) || self.is_piece_of_row(text) => Parsed::Garbled,
            // A further metric has empty fields in place of the count, the unit and the event.
            None if self.has_empty_fields(text) => Parsed::Continuation(Remarks::default()),
            None => Parsed::Other,
        }
    }

    #[inline]
    fn placed<'a>(self, row: Row<'a>, text: &'a [u8]) -> Option<Row<'a>> {
        let at = |place, rest| self.counter(Row { place, ..row }, self.skip(rest)?);
        let placed = match Place::parse_hardware(text) {
            Some((place @ Place::Group(..), rest)) => {
                let after_cpus = self.skip(rest).and_then(|cpus| number::plain(cpus, false));
                after_cpus.and_then(|(_, rest)| at(place, rest)).or_else(|| at(place, rest).filter(Row::is_per_core))
            }
            Some((place, rest)) => at(place, rest),
            None => self.counter(row, text),
        };
        // An empty first field is a time that has gone missing, and no part of a thread's name.
        let threads = || Place::parse_threads(text.trim_ascii_start()).find_map(|(place, rest)| at(place, rest));
        placed.or_else(|| threads().filter(|row| row.time.is_some() || self.0 == b" " || self.skip(text).is_none()))
    }

    /// Reads from the count on.
    #[inline]
    fn counter<'a>(self, mut row: Row<'a>, text: &'a [u8]) -> Option<Row<'a>> {
        let (reading, rest) = Reading::parse(text, |text| self.count(text))?;
        row.reading = reading;
        let (unit, rest) = self.field(self.skip(rest)?);
        let names = self.skip(rest)?;
        let mut rest = self.field(names).1;
        // The terms between slashes may hold the separator.
        while memchr::memchr_iter(b'/', &names[..names.len() - rest.len()]).count() % 2 == 1 && self.0 != b"/" {
            rest = self.field(self.skip(rest)?).1;
        }
        let mut event_length = names.len() - rest.len();
        let is_in_names = matches!(self.0, b":" | b"-" | b"_" | b"/");
        while self.times(&mut row, rest).is_none() {
            let next = self.skip(rest)?;
            if event_length < names.len() - rest.len() {
                return None;
            }
            (row.cgroup, rest) = self.field(next);
            if is_in_names || row.cgroup.starts_with(b"[") {
                (row.cgroup, event_length) = (b"", names.len() - rest.len());
            }
        }
        (row.unit, row.event) = (unit.trim_ascii(), names[..event_length].trim_ascii());
        let is_distinct = row.unit.is_empty() || row.has_perf_words();
        let has_words = row.event.first()?.is_ascii_alphanumeric() && !row.unit.first().is_some_and(u8::is_ascii_digit);
        (is_distinct && has_words && !is_common_unit(row.event)).then_some(row)
    }

    /// Reads the noise, the run time and the running percentage, if `text` begins with them.
    #[inline]
    fn times(self, row: &mut Row<'_>, text: &[u8]) -> Option<()> {
        let mut text = self.skip(text)?;
        let mut noise = None;
        if let Some((percent, [b'%', rest @ ..])) = number::plain(text, true) {
            (noise, text) = (Some(percent.to_f64() as f32), self.skip(rest)?);
        }
        let running = if self.0 == b"," { number::plain(text, false) } else { self.count(text) };
        let (Decimal { whole: running, billionths: 0, .. }, rest) = running? else { return None };
        let (percent, rest) = self.decimal(self.skip(rest)?)?;
        let is_whole = self.skip(rest).is_some() || (percent.places == 2 && rest.trim_ascii().is_empty());
        // A metric and its unit follow. More fields than those may be a row of another perf that ran at the same time.
        let has_second_row = rest.len() > MAX_METRIC && self.has_times(rest);
        (percent.whole < 1000 && is_whole && !has_second_row).then(|| {
            row.running = Some(running);
            row.remarks.noise = noise;
            // perf rounds this percentage down to a whole one, so a counter that ran may show 0.
            row.remarks.running = Some(if running > 0 { percent.to_f64().max(0.5) } else { percent.to_f64() } as f32);
        })
    }

    /// Whether a unit or none, an event's name and its times stand side by side, as in a row.
    fn ends_like_row(self, line: &[u8]) -> bool {
        let mut rest = Some(line);
        let mut fields = std::iter::from_fn(|| {
            let (field, after) = self.field(rest?);
            rest = self.skip(after);
            Some(field.trim_ascii())
        });
        let mut latest: [&[u8]; 4] = [b"-"; 4];
        fields.any(|field| {
            latest = [latest[1], latest[2], latest[3], field];
            let [unit, event, running, percent] = latest;
            (unit.is_empty() || is_common_unit(unit))
                && number::digits(running) + number::digits(percent) > 0
                && looks_like_event(event)
        })
    }

    /// Whether a line has a run time and a percentage among perf's words, as when several perfs write at once.
    fn is_piece_of_row(self, line: &[u8]) -> bool {
        (line.starts_with(self.0) || PERF_WORDS.is_match(line)) && self.has_times(line)
    }

    fn has_times(self, text: &[u8]) -> bool {
        let mut separators = memchr::memmem::find_iter(text, self.0).map(|at| &text[at + self.0.len()..]);
        separators.any(|field| {
            let percent = self.skip(&field[number::digits(field)..]).and_then(|rest| number::plain(rest, true));
            number::digits(field) >= 4
                && percent.is_some_and(|(percent, _)| percent.places == 2 && percent.whole <= 100)
        })
    }

    fn has_empty_fields(self, line: &[u8]) -> bool {
        memchr::memchr_iter(self.0[0], line).any(|at| (0..3).try_fold(&line[at..], |rest, _| self.skip(rest)).is_some())
    }

    /// Whether a row is so like perf's that it proves this separator. A row of a program's own table must not.
    pub fn is_shown_by(self, row: &Row<'_>) -> bool {
        let (running, percent) = (row.running.unwrap_or(0), row.remarks.running.unwrap_or(0.0));
        let name = row.event.split(|&byte| byte == b':').next().and_then(|name| str::from_utf8(name).ok());
        let has_likely_times =
            running >= MIN_RUN_TIME && (percent == 100.0 || (percent < 100.0 && USUAL.contains(&self.0)));
        // On a hybrid CPU, a thread may run on one type of core for less than a microsecond.
        let names_pmu =
            memchr::memchr_iter(b'/', row.event).count() == 2 && !row.event.contains(&b' ') && percent < 1.0;
        has_likely_times || names_pmu || matches!(row.reading, Reading::Missing(_)) || name.is_some_and(is_common_event)
    }

    /// A number that a spreadsheet may have grouped.
    #[inline]
    fn count(self, text: &[u8]) -> Option<(Decimal, &[u8])> {
        if matches!(self.0, b";" | b"\t") { number::grouped(text) } else { self.decimal(text) }
    }

    /// Where the separator is a comma, a field of 2 or 6 digits after a whole number is its fraction.
    #[inline]
    fn decimal(self, text: &[u8]) -> Option<(Decimal, &[u8])> {
        Some(match number::plain(text, self.0 != b",")? {
            (number @ Decimal { places: 0, .. }, [b',', rest @ ..]) if matches!(number::digits(rest), 2 | 6) => {
                match number.with_fraction(rest) {
                    fraction @ (_, [] | [b',', ..]) => fraction,
                    _ => number::plain(text, false)?,
                }
            }
            parsed => parsed,
        })
    }

    /// What follows the separator that `text` begins with.
    #[inline]
    fn skip(self, text: &[u8]) -> Option<&[u8]> {
        match (self.0, text) {
            ([separator], [first, rest @ ..]) => (first == separator).then_some(rest),
            _ => text.strip_prefix(self.0),
        }
    }

    /// The text before the next separator, and the rest.
    #[inline]
    fn field(self, text: &[u8]) -> (&[u8], &[u8]) {
        let length = match self.0 {
            [separator] => text.iter().position(|byte| byte == separator),
            separator => memchr::memmem::find(text, separator),
        };
        text.split_at(length.unwrap_or(text.len()))
    }
}
