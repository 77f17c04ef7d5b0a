//! `stat`, `record` and the library on simulated machines.

mod attrs;
mod counting;
mod kernel;
mod machines;
mod rules;
mod sampling;
mod topdown;

use std::io::Cursor;

use kernel::Simulated;

use super::{RecordOptions, Recorder, Stat, StatOptions, Subject, Target};
use crate::Result;
use crate::read::{Input, ReadOptions};
use crate::record::{Note, Record, Sink};
use crate::tally::{Collector, Tally};
use crate::track::TrackOptions;

/// A tally, and all that the user was told.
struct Measured {
    tally: Tally,
    notes: String,
}

impl Measured {
    fn new(collector: Collector, notes: Vec<Note>) -> Self {
        let (mut tally, _) = collector.finish().unwrap();
        tally.derive_metrics(&Default::default()).unwrap();
        Measured { tally, notes: notes.into_iter().map(|note| note.message + "\n").collect() }
    }

    fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.tally.to_json()).unwrap()
    }

    /// One figure of each event that has this name.
    fn figures(&self, name: &str, key: &str) -> Vec<Option<f64>> {
        let json = self.json();
        let named = json["events"].as_array().unwrap().iter().filter(|event| event["name"] == name);
        named.map(|event| event[key].as_f64()).collect()
    }

    #[track_caller]
    fn assert_metric(&self, name: &str, want: f64) {
        let metrics = &self.json()["metrics"];
        let is_it = |metric: &serde_json::Value| {
            metric["name"] == name && (metric["value"].as_f64().unwrap() - want).abs() < 0.01
        };
        assert!(metrics.as_array().unwrap().iter().any(is_it), "no {name} of {want} in {metrics}");
    }

    #[track_caller]
    fn assert_figure(&self, name: &str, key: &str, want: f64) {
        let figures = self.figures(name, key);
        let is_close = |figure: &Option<f64>| figure.is_some_and(|figure| (figure - want).abs() <= want * 0.005);
        assert!(
            !figures.is_empty() && figures.iter().all(is_close),
            "{name}: {key} {figures:?}, not {want}\n{}{:#}",
            self.notes,
            self.json()
        );
    }
}

fn target(subject: Subject) -> Target {
    Target { subject, command: vec!["true".into()], ..Target::default() }
}

fn lists(events: &str) -> Vec<String> {
    events.split_whitespace().map(String::from).collect()
}

fn stat(kernel: &'static Simulated, subject: Subject, events: &str) -> Result<Measured> {
    let target = target(subject);
    let stat =
        Stat::open_on(kernel, &kernel.machine, &target, StatOptions { events: lists(events), ..Default::default() })?;
    let (notes, mut collector) = (stat.notes().to_vec(), Collector::new("stat", TrackOptions::default()));
    let ending = stat.run(None, &mut collector)?;
    Ok(Measured::new(collector, [notes, ending.notes].concat()))
}

/// Records, and sends what the reader finds in the file to `sink` as well.
fn record_with(
    kernel: &'static Simulated,
    subject: Subject,
    options: RecordOptions,
    sink: &mut dyn Sink,
) -> Result<Measured> {
    let (target, mut file) = (target(subject), Cursor::new(Vec::new()));
    let recorder = Recorder::open_on(kernel, &kernel.machine, &target, options)?;
    let (notes, recorded) = (recorder.notes().to_vec(), recorder.run(None, &mut file)?);
    let mut collector = Collector::new("record", TrackOptions::default());
    let mut both = |record: Record<'_>| collector.record(record).and_then(|()| sink.record(record));
    Input::from_reader("simulated", Cursor::new(file.into_inner())).read(&ReadOptions::default(), &mut both)?;
    Ok(Measured::new(collector, [notes, recorded.notes(), recorded.ending.notes].concat()))
}

fn record(kernel: &'static Simulated, subject: Subject, events: &str) -> Result<Measured> {
    let options = RecordOptions { events: lists(events), ..Default::default() };
    record_with(kernel, subject, options, &mut |_: Record<'_>| Ok(()))
}

/// Each core type's name for an event, and how many cycles and instructions the command takes there.
fn by_core_type(kernel: &Simulated, event: &str, letters: &str) -> Vec<(String, f64, f64)> {
    let pmus = &kernel.model.pmus;
    let row = |pmu: &machines::CorePmu| {
        let colon = if letters.is_empty() { "" } else { ":" };
        let name = if pmus.len() == 1 {
            format!("{event}{colon}{letters}")
        } else {
            format!("{}/{event}/{letters}", pmu.name)
        };
        let cycles = pmu.gigahertz as f64 * 1e9 / pmus.len() as f64;
        (name, cycles, cycles * pmu.ipc as f64)
    };
    pmus.iter().map(row).collect()
}
