//! Samples that reach a sink in blocks give what they would give one by one.

use std::io::Cursor;

use cpuperf_import::convert::{ConvertOptions, Trace};
use cpuperf_import::read::{Input, ReadOptions};
use cpuperf_import::record::{Record, Sink, Split};
use cpuperf_import::track::TrackOptions;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::folder::Folder;
use crate::perf_file::*;
use crate::viewer::{View, rows};

/// Far enough apart that samples are not joined.
const STEP: u64 = 50_000;
const LOST_SAMPLES: u32 = 13;
const SWITCH: u32 = 14;
const SWITCHES_OUT: u16 = 1 << 13;
/// `read_format`: a group with ids, and the same with its enabled and running times.
const GROUP: u64 = 0b1100;
const TIMED_GROUP: u64 = 0b1111;

/// Long regular runs of two events, broken by odd times, switches, moves and zeros. Gives each event's total too.
fn recording(seed: u64, read_format: u64) -> (Vec<u8>, [u64; 2]) {
    let mut random = StdRng::seed_from_u64(seed);
    let leader = Attr { fields: if read_format == 0 { 0 } else { READ }, read_format, ..PLAIN };
    let mut perf = PerfFile::new(&[leader, Attr { period: if read_format == 0 { 1000 } else { 0 }, ..leader }]);
    let (mut time, mut totals, mut running) = (1_000_000, [0; 2], 0);
    for _ in 0..1500 {
        let step = if random.random_ratio(1, 150) { 0 } else { random.random_range(500..20_000) };
        time += step;
        running += if random.random_ratio(1, 5) { step / 2 } else { step };
        if random.random_ratio(1, 40) {
            (perf.cpu, perf.tid) = (random.random_range(0..3), PID + random.random_range(0..3));
        }
        if random.random_ratio(1, 300) {
            perf.side_band(SWITCH, SWITCHES_OUT, time, &[]).side_band(SWITCH, 0, time + 300, &[]);
        }
        // Long stretches of nothing make ratios undefined, and columns idle.
        let amounts = [5, 3].map(|phase| if time >> 20 & 7 >= phase { 0 } else { random.random_range(200..1500) });
        if read_format == 0 {
            let event = random.random_range(0..2);
            totals[event] += amounts[event];
            perf.sample(1 + event as u64, time, amounts[event], &[]);
        } else {
            totals = [totals[0] + amounts[0], totals[1] + amounts[1]];
            let times = if read_format == TIMED_GROUP { &[time, running][..] } else { &[] };
            perf.sample(1, time, 1000, &[&[2], times, &[totals[0], 1, totals[1], 2]].concat());
        }
    }
    (perf.file(), totals)
}

/// The totals as text, and the trace.
fn convert(bytes: &[u8], track: &TrackOptions, in_blocks: bool, totals: [u64; 2]) -> (String, View) {
    let mut trace = Trace::new(Vec::new(), ConvertOptions { track: track.clone(), ..Default::default() }).unwrap();
    let mut converter = trace.converter(None, None);
    let mut input = Input::from_reader("input", Cursor::new(bytes.to_vec()));
    match in_blocks {
        true => input.read(&ReadOptions::default(), &mut converter).unwrap(),
        false => input.read(&ReadOptions::default(), &mut |record: Record<'_>| converter.record(record)).unwrap(),
    };
    let tracked = converter.finish().unwrap();
    let view = View::of_protobuf(&trace.finish().unwrap().0);
    for (event, total) in tracked.events.iter().zip(totals) {
        assert_eq!(event.total, total);
        view.assert_area(&event.event.name, (total - event.undrawn) as f64, "a recording");
    }
    (format!("{:?} {:?} {:?}", tracked.events, tracked.diagnostics, tracked.span), view)
}

#[test]
fn blocks_give_the_totals_curves_and_samples_of_single_records() {
    let splits = [(None, None), (Some(Split::Thread), None), (None, Some(0)), (Some(Split::Process), Some(50_000))];
    for (seed, read_format) in (0..).zip([0, GROUP, TIMED_GROUP].repeat(2)) {
        let (bytes, totals) = recording(seed, read_format);
        for (by, bucket) in splits {
            let (track, case) = (TrackOptions { by, bucket, ..Default::default() }, (seed, by, bucket));
            let [(got, blocks), (want, single)] = [true, false].map(|way| convert(&bytes, &track, way, totals));
            assert_eq!(got, want, "{case:?}");
            assert!(blocks.samples == single.samples, "{case:?}");
            assert!(single.curves.len() >= 4 + usize::from(read_format != 0), "{case:?}");
            assert!(blocks.curves == single.curves && blocks.slices == single.slices, "{case:?}");
        }
    }
}

#[test]
fn a_long_run_of_samples_that_count_nothing_is_drawn_at_zero() {
    let mut perf = PerfFile::new(&[PLAIN]);
    for step in 1..=10_000 {
        perf.sample(1, step * STEP, if step <= 100 { 50 } else { 0 }, &[]);
    }
    let view = View::of_protobuf(&Folder::with(perf.file()).run("in -o -", 0).stdout);
    assert_eq!(view.curve("CPU 0 cycles").at(9000 * STEP), 0.0);
    // The first sample has no interval.
    view.assert_area("cycles", 99.0 * 50.0, "zeros");
}

#[test]
fn an_estimate_has_a_value_for_every_twenty_samples_though_one_event_is_tracked_first() {
    let mut perf = PerfFile::new(&[PLAIN; 2]);
    for step in 0..=5000 {
        perf.sample(1, (step + 1) * STEP, 1000, &[]).sample(2, (step + 1) * STEP, 2000, &[]);
    }
    let rows = rows(&Folder::with(perf.file()).run("in -o - --format csv", 0).stdout);
    assert_eq!(rows.iter().filter(|row| row.name == "IPC" && row.split == "cpu").count(), 5000 / 20);
}

#[test]
fn a_loss_at_the_last_time_that_viewers_hold_is_marked() {
    let mut perf = PerfFile::new(&[PLAIN]);
    // So many losses outgrow the overview's exact edges.
    for step in 1..=1100 {
        perf.sample(1, step * STEP, 50, &[]).side_band(LOST_SAMPLES, 0, step * STEP + 1, &words(&[1]));
    }
    // A lone record that far off would be taken for a wild one.
    perf.side_band(LOST_SAMPLES, 0, i64::MAX as u64 - 1, &words(&[1]));
    perf.side_band(LOST_SAMPLES, 0, i64::MAX as u64, &words(&[7]));
    let view = View::of_protobuf(&Folder::with(perf.file()).run("in -o -", 0).stdout);
    assert_eq!(view.slices_named("lost 7").map(|slice| slice.start).collect::<Vec<_>>(), [i64::MAX as u64]);
}

#[test]
fn an_event_that_is_read_with_two_leaders_keeps_its_order() {
    let mut perf = PerfFile::new(&[Attr { fields: READ, read_format: GROUP, ..PLAIN }; 2]);
    for time in 1..=10_000 {
        let (in_group, alone) = ([2, time, 1, time, 2], [1, time, 2]);
        perf.sample(1, 1000 * time, 1, &in_group).sample(2, 1000 * time + 500, 1, &alone);
    }
    let [(got, _), (want, _)] =
        [true, false].map(|way| convert(&perf.file(), &TrackOptions::default(), way, [10_000, 20_000]));
    assert_eq!(got, want);
}
