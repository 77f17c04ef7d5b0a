//! Metrics of sampled events, over a whole run and in its moments.

use cpuperf_import::record::{About, Count, Event, EventId, Gap, Method, Origin, Record, Sample, Sink, Timing};
use cpuperf_import::symbols::SymbolOptions;
use cpuperf_import::tally::By;
use cpuperf_import::tally::{Collector, Ranking, Tally, tally_moments};
use cpuperf_import::track::{EventTracker, Moments, TrackOptions};
use serde_json::json;

use crate::{Folder, assert_near, assert_says};

const MS: u64 = 1_000_000;

fn declare(sink: &mut dyn Sink, method: Method, read_with: Option<u32>) {
    sink.record(Record::About(&About::default())).unwrap();
    for (id, name) in [(0, "instructions"), (1, "cycles")] {
        sink.record(Record::Event(EventId(id), &Event { read_with, ..Event::new(name, method) })).unwrap();
    }
}

fn at(ms: u64) -> Origin {
    Origin { time: Some(ms * MS), cpu: Some(0), ..Origin::default() }
}

/// A sample of each event every millisecond. IPC is 2, but 0.5 from 300 to 400 ms and 0.1 around a loss at 750 ms.
fn sample(sink: &mut dyn Sink, length_ms: u64) {
    declare(sink, Method::Sampled { spacing: None }, None);
    for ms in 0..=length_ms {
        if ms == 750 {
            sink.record(Record::Gap(&at(ms), Gap::Dropped(9))).unwrap();
        }
        let instructions = match ms {
            301..=400 => 500,
            750 => 100,
            _ => 2000,
        };
        for count in [Count::sample(EventId(0), instructions), Count::sample(EventId(1), 1000)] {
            sink.record(Record::Counts(&at(ms), &[count], None)).unwrap();
        }
    }
}

fn worst(bucket_ms: u64) -> Tally {
    let mut tracker = EventTracker::new(TrackOptions::default(), Moments::new(bucket_ms * MS));
    sample(&mut tracker, 1000);
    let (tracked, moments) = tracker.finish().unwrap();
    let ranking = Ranking { sort: Some("ipc".into()), top: Some(0), ..Ranking::default() };
    tally_moments("run", (tracked, moments.into_moments()), &Default::default(), &ranking).unwrap().0
}

#[test]
fn the_worst_moment_comes_first_and_a_loss_is_not_ranked() {
    let moments = worst(100).moments;
    assert_eq!((moments[0].zoom.as_str(), moments[0].metrics[0].value), ("`from` 0.3s `to` 0.4s", 0.5));
    assert!(moments[0].metrics[0].estimate);
    assert_eq!(moments.len(), 9);
    assert!(moments.iter().all(|moment| moment.from_ns != 700 * MS));
}

#[test]
fn buckets_widen_until_a_ratio_has_twenty_samples() {
    let moments = worst(1).moments;
    assert_eq!(moments[0].metrics[0].value, 0.5);
    assert!(moments.iter().all(|moment| moment.to_ns - moment.from_ns == 20 * MS));
}

#[test]
fn a_run_with_few_samples_has_no_ratio() {
    for (length_ms, metrics) in [(18, 0), (19, 1)] {
        let mut collector = Collector::new("run", TrackOptions::default());
        sample(&mut collector, length_ms);
        let mut tally = collector.finish().unwrap().0;
        assert_eq!(
            (tally.derive_metrics(&Default::default()).unwrap().len(), tally.metrics.len()),
            (1 - metrics, metrics)
        );
    }
}

#[test]
fn code_gets_a_ratio_only_from_enough_samples() {
    let mut collector =
        Collector::new("run", TrackOptions::default()).by_code(By::Function, SymbolOptions::default()).unwrap();
    declare(&mut collector, Method::Sampled { spacing: None }, None);
    for ms in 0..39 {
        let sample = Sample { pc: if ms < 20 { 0xa0 } else { 0xb0 }, ..Sample::default() };
        for count in [Count::sample(EventId(0), 30), Count::sample(EventId(1), 10)] {
            collector.record(Record::Counts(&at(ms), &[count], Some(&sample))).unwrap();
        }
    }
    let folder = Folder::new();
    let report = folder.write("saved", collector.finish().unwrap().0.to_json()).json("tally saved --by function", 0);
    assert_eq!(report["events"][0]["per_function"], json!({"0xa0": 600, "0xb0": 570}));
    assert_eq!(report["metrics"][0]["per_function"], json!({"0xa0": 3.0}));
    let table = folder.run("tally saved", 0).out;
    let row = table.lines().find(|line| line.ends_with("0xa0")).unwrap();
    assert_eq!(row.split_whitespace().take(4).collect::<Vec<_>>(), ["51.28%", "600", "200", "~3.00"]);
}

#[test]
fn a_multiplexed_group_stays_as_counted_and_its_ratio_exact() {
    let mut collector = Collector::new("run", TrackOptions::default());
    declare(&mut collector, Method::Read { spacing: None }, Some(0));
    let read = |id, amount| Count {
        timing: Some(Timing { enabled: 400, running: 100 }),
        ..Count::sample(EventId(id), amount)
    };
    collector.record(Record::Counts(&at(1), &[read(0, 30), read(1, 20)], None)).unwrap();
    let report = Folder::new().write("saved", collector.finish().unwrap().0.to_json()).json("tally saved", 0);
    assert_eq!(
        ["total", "scaled", "running"].map(|key| report["events"][0][key].as_f64().unwrap()),
        [30.0, 120.0, 0.25]
    );
    assert_eq!(report["metrics"], json!([{"name": "IPC", "value": 1.5, "per_cpu": {"0": 1.5}}]));
}

#[test]
fn the_flags_of_a_moment_zoom_in_on_it() {
    let rows = |(time, instructions): &(&str, u64)| {
        format!("{time},{instructions},,instructions,100,100.00,,\n{time},1000,,cycles,100,100.00,,\n")
    };
    let intervals = [("0.100000000", 2000), ("0.200000000", 700), ("0.300000000", 3000)];
    let folder = Folder::new();
    folder.write("stat", intervals.iter().map(rows).collect::<String>());
    assert_says(&folder.run("tally stat --bucket 100ms --sort IPC --top 1", 0).out, "--from 0.1s --to 0.2s");
    for (flags, want) in
        [("IPC", 0.7), ("IPC --reverse", 3.0), ("instructions", 3.0), ("CPI --metric CPI=cycles/instructions", 0.7)]
    {
        let report = folder.json(&format!("tally stat --bucket 100ms --sort {flags}"), 0);
        let zoomed = folder.json(&format!("tally stat {}", report["moments"][0]["zoom"].as_str().unwrap()), 0);
        assert_near(&zoomed["metrics"][0]["value"], want);
    }
    assert_says(&folder.run("tally stat --bucket 100ms --sort GHz", 2).err, "there are instructions, cycles, IPC");
}

#[test]
fn too_many_figures_are_refused_before_they_are_stored() {
    let events: Vec<_> = (0..20_000).map(|number| Event::new(format!("e{number}"), Method::Counted)).collect();
    let declared = |options| {
        let mut tracker = EventTracker::new(options, Moments::new(MS));
        (0..).zip(&events).for_each(|(id, event)| tracker.record(Record::Event(EventId(id), event)).unwrap());
        tracker
    };
    let mut tracker = declared(TrackOptions { bucket: Some(MS), ..TrackOptions::default() });
    let long = Count { since: Some(0), ..Count::sample(EventId(0), 1_000_000) };
    let error = tracker.record(Record::Counts(&at(600), &[long], None)).and_then(|()| tracker.finish().map(drop));
    assert_says(&error.unwrap_err().to_string(), "more than 500 moments");

    let mut tracker = EventTracker::new(TrackOptions::default(), ());
    let run = cpuperf_import::record::Run::default();
    (0..20_000).for_each(|_| tracker.record(Record::RunEnd(&run)).unwrap());
    (0..).zip(&events[..600]).for_each(|(id, event)| tracker.record(Record::Event(EventId(id), event)).unwrap());
    assert_says(&tracker.record(Record::RunEnd(&run)).unwrap_err().to_string(), "600 events in 20001 runs");
}
