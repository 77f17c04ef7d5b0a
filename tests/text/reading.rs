//! Collects what a text is read as.

use std::io::Cursor;

use cpuperf_import::read::{Input, ReadOptions};
use cpuperf_import::record::{Benchmark, Event, Nanos, Note, Record, Run, Severity, Timing};

#[derive(Debug, Clone, PartialEq)]
pub struct Row {
    pub event: usize,
    pub run: usize,
    /// A CPU's number, a group's label, `name-tid`, or nothing.
    pub place: String,
    pub since: Option<Nanos>,
    pub time: Option<Nanos>,
    /// In the event's unit. `None` is `<not counted>`.
    pub value: Option<f64>,
    pub timing: Option<Timing>,
}

#[derive(Debug, Default, PartialEq)]
pub struct Reading {
    pub events: Vec<Event>,
    pub rows: Vec<Row>,
    pub runs: Vec<Run>,
    pub benchmarks: Vec<Benchmark>,
    pub notes: Vec<Note>,
}

pub fn try_read(text: impl AsRef<[u8]>) -> Result<Reading, String> {
    let mut reading = Reading::default();
    let (mut groups, mut threads) = (Vec::new(), std::collections::HashMap::new());
    let mut sink = |record: Record<'_>| {
        let (origin, event, count) = match record {
            Record::Counts(origin, [count], None) => (origin, count.event.index(), Some(count)),
            Record::NotCounted { origin, event, .. } => (origin, event.index(), None),
            other => {
                match other {
                    Record::Event(_, event) => reading.events.push(event.clone()),
                    Record::Group(_, _, label) => groups.push(label.to_owned()),
                    Record::Thread { task, name, .. } => drop(threads.insert(task.tid, format!("{name}-{}", task.tid))),
                    Record::RunEnd(run) => reading.runs.push(run.clone()),
                    Record::Benchmark(benchmark) => reading.benchmarks.push(benchmark.clone()),
                    _ => {}
                }
                return Ok(());
            }
        };
        let place = (origin.cpu.map(|cpu| cpu.to_string()))
            .or(origin.group.map(|group| groups[group.0 as usize].clone()))
            .or(origin.task.map(|task| threads[&task.tid].clone()));
        reading.rows.push(Row {
            event,
            run: reading.runs.len(),
            place: place.unwrap_or_default(),
            since: count.and_then(|count| count.since),
            time: origin.time,
            value: count.map(|count| reading.events[event].in_units(count.amount as f64)),
            timing: count.and_then(|count| count.timing),
        });
        Ok(())
    };
    let mut input = Input::from_reader("text", Cursor::new(text.as_ref().to_vec()));
    reading.notes = input.read(&ReadOptions::default(), &mut sink).map_err(|error| error.to_string())?;
    Ok(reading)
}

/// Reads a text that must be whole.
#[track_caller]
pub fn read(text: impl AsRef<[u8]>) -> Reading {
    let reading = try_read(text).unwrap();
    assert_eq!(reading.flaw(), None);
    reading
}

/// The tally of a text that must be whole, with its metrics.
#[track_caller]
pub fn tally_json(text: impl AsRef<[u8]>) -> serde_json::Value {
    let assert =
        crate::common::cpuperf().args(["tally", "-", "--format", "json"]).write_stdin(text.as_ref()).assert().success();
    serde_json::from_slice(&assert.get_output().stdout).unwrap()
}

pub fn sample(name: &str) -> Vec<u8> {
    std::fs::read(crate::common::testdata("text").join(name)).unwrap()
}

pub fn sample_text(name: &str) -> String {
    String::from_utf8(sample(name)).unwrap()
}

impl Reading {
    /// Why the result is incomplete, if it is.
    pub fn flaw(&self) -> Option<&str> {
        self.notes.iter().find(|note| note.severity == Severity::Incomplete).map(|note| note.message.as_str())
    }

    /// The sum of the counted rows that `keep` takes.
    pub fn sum(&self, keep: impl Fn(&Row) -> bool) -> Option<f64> {
        self.rows.iter().filter(|row| keep(row)).filter_map(|row| row.value).reduce(|sum, value| sum + value)
    }

    /// Each row as `[place ]event[ (cgroup)]=value[ unit]`.
    pub fn brief(&self) -> Vec<String> {
        let brief = |row: &Row| {
            let event = &self.events[row.event];
            let value = row.value.map_or("none".into(), |value| value.to_string());
            format!("{} {}={value} {}", row.place, event.label(), event.unit.as_deref().unwrap_or("")).trim().to_owned()
        };
        self.rows.iter().map(brief).collect()
    }
}

#[track_caller]
pub fn assert_close(got: Option<f64>, want: Option<f64>, what: &str) {
    let is_close = got.zip(want).map_or(got == want, |(got, want)| (got - want).abs() <= want.abs() * 1e-13);
    assert!(is_close, "{what}: got {got:?}, want {want:?}");
}
