//! Reads Google Benchmark's JSON report, with one case per benchmark.
//!
//! Rows are parsed one by one, so a report that a crash cut short keeps its finished
//! benchmarks, and text around the report or between its rows does no harm.

use std::borrow::Cow;
use std::sync::LazyLock;

use indexmap::IndexMap;
use regex::bytes::{Captures, Regex};
use serde_json::{Map, Value};

use crate::read::feed::Feed;
use crate::record::{Format, Note, Status};
use crate::tally::{Amount, EventTotal, RunInfo, Tally};
use crate::{Error, Place, Result};

/// The numbers in a row that describe it. All others are counters.
const DESCRIPTIVE: [&str; 7] = [
    "family_index",
    "per_family_instance_index",
    "repetitions",
    "repetition_index",
    "threads",
    "iterations",
    "complexity_n",
];
const TIMES: [&str; 2] = ["real_time", "cpu_time"];
const AGGREGATES: [&str; 6] = ["mean", "median", "stddev", "cv", "BigO", "RMS"];
/// Every counter has an entry for every repetition, even for those that lack it.
const MAX_FIGURES: usize = 10_000_000;

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is valid")
}

static ROWS: LazyLock<Regex> = LazyLock::new(|| regex(r#"(?-u)"benchmarks"\s*:\s*\["#));
static EXECUTABLE: LazyLock<Regex> = LazyLock::new(|| regex(r#"(?-u)"executable"\s*:\s*("(?:[^"\\]|\\.)*")"#));
static NON_NUMBER: LazyLock<Regex> = LazyLock::new(|| regex(r"(?-u):\s*-?(?i:nan|inf)"));
static STRING_OR_NON_NUMBER: LazyLock<Regex> =
    LazyLock::new(|| regex(r#"(?-u)"(?:[^"\\\n]|\\.)*"|-?(?i:nan|inf(?:inity)?)\b"#));

type Row = Map<String, Value>;

pub(super) fn recognises(head: &[u8]) -> bool {
    let holds = |key: &str| memchr::memmem::find(head, key.as_bytes()).is_some();
    holds("\"mhz_per_cpu\"") || (holds("\"benchmarks\"") && holds("\"real_time\""))
}

pub(super) fn read(document: &[u8], feed: &mut Feed<'_>) -> Result<()> {
    let document = without_non_numbers(document);
    let mut suite = Suite::default();
    let outcome = suite.read(&document);
    let figures = |benchmark: &Benchmark| benchmark.counters.len().saturating_mul(benchmark.repetitions);
    if suite.benchmarks.values().map(figures).fold(0, usize::saturating_add) > MAX_FIGURES {
        let cause = format!("its counters times their repetitions are more than {MAX_FIGURES}, which is the limit");
        return Err(Error::Unusable(cause));
    }
    let cases = suite.benchmarks.into_iter().map(|(name, benchmark)| benchmark.into_case(name));
    let cases: Vec<Tally> = cases.collect::<Result<_>>()?;
    if cases.is_empty() {
        let cause = suite.notes.first().map_or("no benchmark ran; check --benchmark_filter", |note| &note.message);
        return outcome.and(Err(Error::Unusable(format!("its report has no results: {cause}"))));
    }
    let command = EXECUTABLE.captures(&document).and_then(|found| serde_json::from_slice(&found[1]).ok());
    super::send_totals(Format::GoogleBenchmark, &Tally { command, ..Tally::suite(cases) }, feed)?;
    suite.notes.into_iter().try_for_each(|note| feed.note(note))?;
    outcome
}

/// The library writes `NaN` and `Infinity`, which JSON lacks.
fn without_non_numbers(document: &[u8]) -> Cow<'_, [u8]> {
    if !NON_NUMBER.is_match(document) {
        return document.into();
    }
    let replacement = |found: &Captures<'_>| if found[0][0] == b'"' { found[0].to_vec() } else { b"null".to_vec() };
    STRING_OR_NON_NUMBER.replace_all(document, replacement)
}

#[derive(Default)]
struct Suite {
    benchmarks: IndexMap<String, Benchmark>,
    notes: Vec<Note>,
}

#[derive(Default)]
struct Benchmark {
    counters: IndexMap<String, Counter>,
    repetitions: usize,
    /// How many repetitions the aggregates stand for.
    aggregated: Option<u32>,
}

#[derive(Default)]
struct Counter {
    /// Its figure in each repetition that has one, by the repetition's number.
    runs: Vec<(usize, Amount)>,
    mean: Option<Amount>,
    stddev: Option<Amount>,
}

impl Suite {
    /// Reads every report in the document, as several programs may have written to one file.
    fn read(&mut self, document: &[u8]) -> Result<()> {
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
                Ok(row) => self.add(&row).map_err(|cause| damaged(at, cause))?,
                Err(error) if error.is_eof() => return Err(cut()),
                Err(_) => return Err(damaged(at, "the row that begins here is not valid JSON")),
            }
            at += rows.byte_offset();
        }
    }

    fn add(&mut self, row: &Row) -> Result<(), &'static str> {
        let text = |key: &str| row.get(key).and_then(Value::as_str);
        let is_set = |key: &str| row.get(key).and_then(Value::as_bool) == Some(true);
        let name = text("name").ok_or("the row that begins here has no name")?;
        let (name, aggregate) = match text("run_name") {
            Some(run_name) if text("run_type") == Some("aggregate") => {
                (run_name, Some(text("aggregate_name").ok_or("the aggregate that begins here has no aggregate_name")?))
            }
            Some(run_name) => (run_name, None),
            // Before version 1.5, only the name shows an aggregate.
            None => match name.rsplit_once('_').filter(|(_, suffix)| AGGREGATES.contains(suffix)) {
                Some((stem, suffix)) => (stem, Some(suffix)),
                None => (name, None),
            },
        };
        let note = if is_set("error_occurred") {
            Some(Note::incomplete(format!("{name} failed: {}", text("error_message").unwrap_or("no reason given"))))
        } else {
            is_set("skipped").then(|| {
                Note::info(format!("{name} was skipped: {}", text("skip_message").unwrap_or("no reason given")))
            })
        };
        if let Some(note) = note {
            if self.notes.last() != Some(&note) {
                self.notes.push(note);
            }
            return Ok(());
        }
        if !matches!(aggregate, None | Some("mean" | "stddev")) {
            return Ok(());
        }
        let exponent = match text("time_unit").unwrap_or("ns") {
            "ns" => 0,
            "us" => 3,
            "ms" => 6,
            "s" => 9,
            _ => return Err("the row that begins here has an unknown time_unit"),
        };
        if !TIMES.iter().all(|key| matches!(row.get(*key), Some(Value::Number(_) | Value::Null))) {
            return Err("the row that begins here lacks a number for real_time or cpu_time");
        }
        let benchmark = self.benchmarks.entry(name.into()).or_default();
        let figures = row
            .iter()
            .filter(|(key, value)| (value.is_number() || value.is_null()) && !DESCRIPTIVE.contains(&key.as_str()));
        for (key, value) in figures {
            let exponent = if TIMES.contains(&key.as_str()) { exponent } else { 0 };
            let amount = value.as_f64().and_then(Amount::from_f64).and_then(|amount| amount.shifted(exponent).ok());
            let counter = benchmark.counters.entry(key.clone()).or_default();
            match aggregate {
                None => counter.runs.extend(amount.map(|amount| (benchmark.repetitions, amount))),
                Some("mean") => counter.mean = amount,
                Some(_) => counter.stddev = amount,
            }
        }
        match aggregate {
            None => benchmark.repetitions += 1,
            Some(_) => {
                benchmark.aggregated = row.get("repetitions").and_then(Value::as_u64).and_then(|n| n.try_into().ok())
            }
        }
        Ok(())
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

impl Benchmark {
    /// A report of aggregates only gives one run: their mean.
    fn into_case(mut self, name: String) -> Result<Tally> {
        self.counters.sort_by_cached_key(|key, _| TIMES.iter().position(|time| time == key));
        let mut events = Vec::new();
        for (key, counter) in self.counters {
            let (numbers, runs): (Vec<usize>, Vec<Amount>) = match self.repetitions {
                0 => counter.mean.map(|mean| (0, mean)).into_iter().unzip(),
                _ => counter.runs.into_iter().unzip(),
            };
            let mut event = match runs.is_empty() {
                true => EventTotal::new(&key, Status::NotCounted),
                false => EventTotal::per_iteration(&key, runs)?,
            };
            event.missing_runs = (0..self.repetitions).filter(|run| numbers.binary_search(run).is_err()).collect();
            event.stddev = counter.stddev.filter(|_| self.repetitions == 0).map(Amount::to_f64);
            events.push(if TIMES.contains(&key.as_str()) { event.with_unit("ns") } else { event });
        }
        let mut case = Tally::case(name, events);
        if self.repetitions == 0 {
            case.run_info.push(RunInfo { repeats: self.aggregated, ..RunInfo::default() });
        }
        Ok(case)
    }
}
