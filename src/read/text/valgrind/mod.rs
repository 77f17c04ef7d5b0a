//! Reads Cachegrind files, and Callgrind's format, which many other profilers write too.
//!
//! Valgrind ends each file with its totals, so a file of Valgrind's without them is cut short.
//! Other profilers may state theirs first, or not at all.

mod location;
mod parts;

use std::path::PathBuf;

use super::lines::{Line, Lines};
use super::number;
use crate::read::Progress;
use crate::read::bytes::Bytes;
use crate::read::feed::Feed;
use crate::record::{About, Count, Event, EventId, Format, Method, NoteKind, Origin, Record, Run};
use crate::{Error, Place, Result};
use location::Location;
use parts::Dumps;
pub(in crate::read) use parts::runs_among;

/// Callgrind has about 25 with every option on.
const MAX_EVENTS: usize = 256;

/// Whether `events:` comes among header lines that only these files have.
pub(super) fn recognises(head: &[u8]) -> bool {
    let has = |keys: &[&str]| {
        let mut lines = head.split(|byte| matches!(byte, b'\n' | b'\r')).map(<[u8]>::trim_ascii_start);
        lines.any(|line| keys.iter().any(|key| line.starts_with(key.as_bytes())))
    };
    has(&["events:"]) && has(&["cmd:", "# callgrind format", "positions:", "fl=", "fn="])
}

/// Reads one run: the file `first`, and the files `others` that hold its other dumps, threads or processes.
pub(super) fn read(first: Lines, others: &[PathBuf], progress: &Progress, feed: &mut Feed<'_>) -> Result<()> {
    feed.send(Record::About(&About { format: Format::Valgrind, ..About::default() }))?;
    let mut run = RunReader::default();
    let mut outcome = run.read_file(first, feed);
    for path in others {
        let lines = Bytes::open(path, progress).map(|bytes| Lines::new(bytes.into_stream()));
        let read = lines.and_then(|lines| run.read_file(lines, feed));
        outcome = outcome.and(read.map_err(|error| error.in_file(&path.display().to_string())));
    }
    run.finish(feed)?;
    outcome
}

#[derive(Default)]
struct RunReader {
    command: Option<String>,
    events: Vec<String>,
    /// The sum of the files that were read, once one of them had any figures.
    totals: Option<Vec<u64>>,
    dumps: Dumps,
    has_negative_costs: bool,
}

/// The program that wrote a file.
#[derive(Clone, Copy, Default, PartialEq)]
enum Writer {
    /// No header line has told yet.
    #[default]
    Unknown,
    Cachegrind,
    Callgrind,
    Other,
}

/// One file, which holds several parts after `--combine-dumps=yes`. The sums are over all of them.
#[derive(Default)]
struct File {
    writer: Writer,
    /// How many columns precede the costs, if the header says.
    positions: Option<usize>,
    /// Where the code is, if the sink wants to know.
    location: Option<Location>,
    /// The costs of the latest line.
    costs: Vec<u64>,
    cost_sums: Option<Vec<u64>>,
    summaries: Option<Vec<u64>>,
    totals: Option<Vec<u64>>,
    /// Whether the latest part has ended with its totals.
    is_closed: bool,
    /// The line after `calls=` is a call's inclusive cost, which is counted where it was spent.
    follows_call: bool,
}

impl RunReader {
    fn read_file(&mut self, mut lines: Lines, feed: &mut Feed<'_>) -> Result<()> {
        let mut file = File { location: feed.wants().code_costs.then(Location::default), ..File::default() };
        let mut last_line = 1;
        let mut read_all = || {
            while let Some(line) = lines.next()? {
                last_line = line.number;
                self.line(&mut file, &line, feed)?;
            }
            Ok(())
        };
        let mut outcome = read_all();
        let is_cut = file.is_valgrinds() && !file.is_closed;
        let figures = if is_cut { file.cost_sums } else { file.into_totals() };
        if outcome.is_ok() && (is_cut || figures.is_none()) {
            outcome = Err(damaged(last_line, "it ends before its totals; copy it again, or let the profiler finish"));
        }
        figures.map_or(Ok(()), |figures| add(&mut self.totals, &figures)).map_err(|cause| damaged(last_line, cause))?;
        outcome
    }

    fn line(&mut self, file: &mut File, line: &Line<'_>, feed: &mut Feed<'_>) -> Result<()> {
        let text = line.text.trim_ascii();
        let fault = |cause| damaged(line.number, cause);
        if matches!(text, [b'0'..=b'9' | b'+' | b'-' | b'*', ..]) && !self.events.is_empty() {
            return self.cost_line(file, line, feed);
        }
        let Some(at) = memchr::memchr2(b'=', b':', text) else { return Ok(()) };
        let (key, value) = (&text[..at], text[at + 1..].trim_ascii());
        if text[at] == b'=' {
            file.follows_call |= key == b"calls";
            return file.location.as_mut().map_or(Ok(()), |location| location.set(key, value)).map_err(fault);
        }
        self.dumps.header(key, value);
        match key {
            b"events" => self.declare_events(value, line.number, feed)?,
            b"summary" | b"totals" if !self.events.is_empty() => {
                self.parse_costs(file, words(value)).map_err(fault)?;
                file.state_totals(key == b"totals", line.is_whole).map_err(fault)?;
            }
            _ => file.header(key, value),
        }
        if key == b"cmd" && self.command.is_none() {
            self.command = Some(String::from_utf8_lossy(value).into());
        }
        Ok(())
    }

    fn cost_line(&mut self, file: &mut File, line: &Line<'_>, feed: &mut Feed<'_>) -> Result<()> {
        let fault = |cause| damaged(line.number, cause);
        file.is_closed = false;
        // Other profilers may end their last line without a line break.
        if !line.is_whole && file.is_valgrinds() {
            return Ok(());
        }
        let positions = file.positions.unwrap_or(1);
        self.parse_costs(file, words(line.text).skip(positions)).map_err(fault)?;
        if !std::mem::take(&mut file.follows_call) {
            add(&mut file.cost_sums, &file.costs).map_err(fault)?;
        }
        let Some(location) = &mut file.location else { return Ok(()) };
        location.move_to(words(line.text)).map_err(fault)?;
        location.send(&file.costs, feed)
    }

    /// Fills `file.costs`. Costs of 0 may be left out at the end, or be written as a dot.
    fn parse_costs<'a>(&mut self, file: &mut File, words: impl Iterator<Item = &'a [u8]>) -> Result<(), &'static str> {
        file.costs.clear();
        for word in words {
            file.costs.push(match (number::integer(word), word) {
                (Some((cost, [])), _) => cost,
                (_, b".") => 0,
                // Xdebug writes freed memory as a negative cost.
                (_, [b'-', b'0'..=b'9', ..]) if !file.is_valgrinds() => {
                    self.has_negative_costs = true;
                    0
                }
                _ => return Err("a cost is negative, too large or no whole number"),
            });
        }
        if file.costs.len() > self.events.len() { Err("the line has more costs than there are events") } else { Ok(()) }
    }

    fn declare_events(&mut self, names: &[u8], line: u64, feed: &mut Feed<'_>) -> Result<()> {
        let events: Vec<String> =
            words(names).take(MAX_EVENTS + 1).map(|name| String::from_utf8_lossy(name).into()).collect();
        if events.len() > MAX_EVENTS {
            return Err(damaged(line, &format!("it has more than {MAX_EVENTS} events, which is the limit")));
        }
        if self.events.is_empty() {
            events.iter().try_for_each(|name| feed.declare_event(&Event::new(name, Method::Counted)).map(drop))?;
            self.events = events;
        } else if self.events != events {
            return Err(damaged(line, "this part has other events than the part before"));
        }
        Ok(())
    }

    fn finish(self, feed: &mut Feed<'_>) -> Result<()> {
        let Some(mut totals) = self.totals else { return Ok(()) };
        totals.resize(self.events.len(), 0);
        for (id, amount) in (0..).zip(totals) {
            feed.send(Record::Counts(&Origin::default(), &[Count::sample(EventId(id), amount)], None))?;
        }
        if self.has_negative_costs {
            feed.note(NoteKind::Assumed.warning("some of its costs are negative, and were counted as 0"))?;
        }
        self.dumps.missing().map_or(Ok(()), |note| feed.note(note))?;
        feed.send(Record::RunEnd(&Run { command: self.command, ..Run::default() }))
    }
}

impl File {
    fn is_valgrinds(&self) -> bool {
        matches!(self.writer, Writer::Cachegrind | Writer::Callgrind)
    }

    fn header(&mut self, key: &[u8], value: &[u8]) {
        self.writer = match key {
            b"creator" if value.starts_with(b"callgrind-") => Writer::Callgrind,
            // Cachegrind's header has only `desc:`, `cmd:` and `events:`.
            b"cmd" | b"desc" if self.writer == Writer::Unknown => Writer::Cachegrind,
            b"creator" | b"version" | b"part" | b"pid" | b"positions" | b"event"
                if self.writer != Writer::Callgrind =>
            {
                Writer::Other
            }
            _ => self.writer,
        };
        match key {
            b"part" => self.is_closed = false,
            b"positions" => {
                self.positions = Some(words(value).count());
                if let Some(location) = &mut self.location {
                    location.line_column = words(value).position(|column| column == b"line");
                }
            }
            _ => {}
        }
    }

    /// Takes the figures of a `totals:` or `summary:` line, which are in `self.costs`.
    fn state_totals(&mut self, is_totals: bool, is_whole: bool) -> Result<(), &'static str> {
        let stated = if is_totals { &mut self.totals } else { &mut self.summaries };
        let mut sums = stated.clone();
        add(&mut sums, &self.costs)?;
        // A last line without its line break may be cut inside a number.
        if is_whole || sums.as_deref().map(without_last_zeros) == self.cost_sums.as_deref().map(without_last_zeros) {
            *stated = sums;
            self.is_closed = is_totals || self.writer != Writer::Callgrind;
        }
        // Cachegrind's summary follows the costs.
        if self.writer == Writer::Cachegrind && self.cost_sums.is_none() {
            self.writer = Writer::Other;
        }
        Ok(())
    }

    /// The `totals:`, which for Callgrind are what Valgrind reports as collected. A `summary:` may include
    /// costs that no line lists, but some profilers state only the cost of the costliest function there.
    fn into_totals(self) -> Option<Vec<u64>> {
        self.totals.or(match (self.summaries, self.cost_sums) {
            (Some(summaries), Some(sums)) if self.writer != Writer::Cachegrind => Some(
                (0..summaries.len().max(sums.len()))
                    .filter_map(|at| summaries.get(at).max(sums.get(at)).copied())
                    .collect(),
            ),
            (summaries, sums) => summaries.or(sums),
        })
    }
}

fn damaged(line: u64, cause: &str) -> Error {
    Error::Damaged { place: Place::Line(line), cause: cause.into() }
}

fn words(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty())
}

fn without_last_zeros(costs: &[u64]) -> &[u64] {
    &costs[..costs.iter().rposition(|cost| *cost > 0).map_or(0, |last| last + 1)]
}

fn add(sums: &mut Option<Vec<u64>>, costs: &[u64]) -> Result<(), &'static str> {
    let sums = sums.get_or_insert_default();
    sums.resize(sums.len().max(costs.len()), 0);
    for (sum, cost) in sums.iter_mut().zip(costs) {
        *sum = sum.checked_add(*cost).ok_or("the costs add up to more than 64 bits hold")?;
    }
    Ok(())
}
