//! Reads Google Benchmark's reports, and gathers their rows into one record for each benchmark.

pub(super) mod console;
pub(super) mod json;

use indexmap::IndexMap;
use serde_json::{Map, Value};

use crate::events::is_common_event;
use crate::read::feed::Feed;
use crate::record::{About, Benchmark, BenchmarkCounter, Format, Note, NoteKind, Record};
use crate::{Error, Result};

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
/// In a tally, every counter has an entry for every repetition, even for those that lack it.
const MAX_FIGURES: usize = 10_000_000;

/// A row, with the keys of the JSON report.
type Row = Map<String, Value>;

#[derive(Default)]
struct Suite {
    command: Option<String>,
    benchmarks: IndexMap<String, Rows>,
    notes: Vec<Note>,
}

/// What the rows of one benchmark hold.
#[derive(Default)]
struct Rows {
    counters: IndexMap<String, Counter>,
    /// The iterations of each repetition.
    iterations: Vec<Option<u64>>,
    /// How many repetitions the aggregates stand for.
    aggregated: Option<u32>,
}

#[derive(Default)]
struct Counter {
    /// Its figure in each repetition that has one, by the repetition's position.
    figures: Vec<(usize, f64)>,
    mean: Option<f64>,
    stddev: Option<f64>,
}

impl Suite {
    fn add(&mut self, row: &Row) -> Result<(), &'static str> {
        let text = |key: &str| row.get(key).and_then(Value::as_str);
        let count = |key: &str| row.get(key).and_then(Value::as_u64);
        let is_set = |key: &str| row.get(key).and_then(Value::as_bool) == Some(true);
        let (name, aggregate) = self.name_and_aggregate(row)?;
        if is_set("error_occurred") || is_set("skipped") {
            self.leave_out(name, is_set("error_occurred"), text("error_message").or(text("skip_message")));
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
        let rows = self.benchmarks.entry(name.into()).or_default();
        let figures = row
            .iter()
            .filter(|(key, value)| (value.is_number() || value.is_null()) && !DESCRIPTIVE.contains(&key.as_str()));
        for (key, value) in figures {
            let figure = if TIMES.contains(&key.as_str()) { shifted(value.as_f64(), exponent) } else { value.as_f64() };
            let counter = rows.counters.entry(key.clone()).or_default();
            match aggregate {
                None => counter.figures.extend(figure.map(|figure| (rows.iterations.len(), figure))),
                Some("mean") => counter.mean = figure,
                Some(_) => counter.stddev = figure,
            }
        }
        match aggregate {
            None => rows.iterations.push(count("iterations")),
            Some(aggregate) => {
                // Old versions give the mean the iterations of one repetition, and the deviation none.
                let stated =
                    count("repetitions").filter(|n| *n > 0).or(count("iterations").filter(|_| aggregate == "stddev"));
                rows.aggregated = stated.and_then(|n| n.try_into().ok()).filter(|n| *n > 0);
            }
        }
        Ok(())
    }

    /// The benchmark that a row belongs to, and which aggregate the row holds, if any.
    fn name_and_aggregate<'a>(&self, row: &'a Row) -> Result<(&'a str, Option<&'a str>), &'static str> {
        let text = |key: &str| row.get(key).and_then(Value::as_str);
        let name = text("name").ok_or("the row that begins here has no name")?;
        // The program's own statistics, such as `max`, directly follow the built-in ones.
        let has_just_ended = |stem: &str| {
            self.benchmarks.last().is_some_and(|(last, rows)| {
                last == stem && rows.aggregated.is_some_and(|n| row.get("iterations") == Some(&n.into()))
            })
        };
        Ok(match text("run_name") {
            Some(run_name) if text("run_type") == Some("aggregate") => {
                (run_name, Some(text("aggregate_name").ok_or("the aggregate that begins here has no aggregate_name")?))
            }
            Some(run_name) => (run_name, None),
            // In the console table, and in JSON before version 1.5, only the name shows an aggregate.
            None => match name.rsplit_once('_') {
                Some((stem, suffix)) if AGGREGATES.contains(&suffix) || has_just_ended(stem) => (stem, Some(suffix)),
                _ => (name, None),
            },
        })
    }

    /// Notes a benchmark that failed or was skipped, once for all its repetitions.
    fn leave_out(&mut self, name: &str, has_failed: bool, reason: Option<&str>) {
        let reason = reason.unwrap_or("no reason given");
        let note = match has_failed {
            true => NoteKind::CommandFailed.incomplete(format!("{name} failed: {reason}")),
            false => NoteKind::LeftOut.info(format!("{name} was skipped: {reason}")),
        };
        if self.notes.last() != Some(&note) {
            self.notes.push(note);
        }
    }

    fn send(self, feed: &mut Feed<'_>) -> Result<()> {
        if self.benchmarks.is_empty() {
            let cause = self.notes.first().map_or("no benchmark ran; check --benchmark_filter", |note| &note.message);
            return Err(Error::Unusable(format!("its report has no results: {cause}")));
        }
        let figures = |rows: &Rows| rows.counters.len().saturating_mul(rows.iterations.len());
        if self.benchmarks.values().map(figures).fold(0, usize::saturating_add) > MAX_FIGURES {
            let cause = format!("its counters times their repetitions are more than {MAX_FIGURES}, which is the limit");
            return Err(Error::Unusable(cause));
        }
        feed.send(Record::About(&About { format: Format::GoogleBenchmark, ..About::default() }))?;
        for (name, rows) in self.benchmarks {
            feed.send(Record::Benchmark(&rows.into_benchmark(name, self.command.clone())))?;
        }
        self.notes.into_iter().try_for_each(|note| feed.note(note))
    }
}

impl Rows {
    /// A report of aggregates only gives one repetition: their mean.
    fn into_benchmark(mut self, name: String, command: Option<String>) -> Benchmark {
        self.counters.sort_by_cached_key(|key, _| TIMES.iter().position(|time| time == key));
        let has_only_aggregates = self.iterations.is_empty();
        let counters = self.counters.into_iter().map(|(name, counter)| BenchmarkCounter {
            unit: TIMES.contains(&name.as_str()).then_some("ns"),
            per_iteration: is_per_iteration(&name),
            figures: if has_only_aggregates {
                Vec::from_iter(counter.mean.map(|mean| (0, mean)))
            } else {
                counter.figures
            },
            stddev: counter.stddev.filter(|_| has_only_aggregates),
            name,
        });
        Benchmark {
            name,
            command,
            counters: counters.collect(),
            iterations: if has_only_aggregates { vec![None] } else { self.iterations },
            aggregated: self.aggregated.filter(|_| has_only_aggregates),
        }
    }
}

/// The library divides its times and its hardware counters by the iterations. Only a counter's name tells
/// a hardware counter from one that the program set: libpfm4's names are perf's, or capitals with a colon.
fn is_per_iteration(name: &str) -> bool {
    let is_vendors = name.contains(':') && !name.contains(' ') && name.contains(|c: char| c.is_ascii_uppercase());
    let stem = name.split(':').next().unwrap_or(name);
    TIMES.contains(&name)
        || name == "allocs_per_iter"
        || name.starts_with("PERF_COUNT_")
        || is_vendors
        || is_common_event(stem)
}

/// Multiplies by 10^`exponent` in decimal, so that 0.07 ms is exactly 70,000 ns.
fn shifted(value: Option<f64>, exponent: i32) -> Option<f64> {
    format!("{}e{exponent}", value?).parse().ok()
}
