//! From counts to rates: one rule at a time, with figures from arithmetic.

use cpuperf_import::convert::TraceFormat;
use cpuperf_import::record::{Count, Event, EventId, Gap, Method, Origin, Split, Task, Timing};
use cpuperf_import::select::Selection;
use cpuperf_import::track::TrackOptions;

use crate::folder::Folder;
use crate::fuchsia::MS;
use crate::perf_file::{PC, PLAIN, PerfFile, words};
use crate::stream::{Step, Stream, at};
use crate::viewer::{View, assert_close};

const SAMPLED: Method = Method::Sampled { spacing: None };
const EACH_MS: Method = Method::Sampled { spacing: Some(MS) };

/// Samples of `cycles`, each a time in milliseconds and a count.
fn cycles(samples: &[(u64, u64)]) -> Stream {
    let mut stream = Stream::new([Event::new("cycles", SAMPLED)]);
    samples.iter().for_each(|&(time, amount)| stream.sample(at(time * MS), 0, amount));
    stream
}

/// The start and end in milliseconds, and the count, of each interval.
fn intervals(stream: &Stream, options: &TrackOptions) -> Vec<[u64; 3]> {
    let intervals = stream.track(options).unwrap().1.0;
    intervals.iter().map(|interval| [interval.start / MS, interval.end / MS, interval.count]).collect()
}

fn bucket(width: u64) -> TrackOptions {
    TrackOptions { bucket: Some(width), ..TrackOptions::default() }
}

#[test]
fn a_first_count_is_undrawn_unless_the_start_is_known() {
    let stream = cycles(&[(10, 5), (20, 30)]);
    for (measured_from, expected, undrawn) in
        [(None, &[[10, 20, 30]][..], 5), (Some(8 * MS), &[[8, 10, 5], [10, 20, 30]], 0)]
    {
        let options = TrackOptions { measured_from, ..TrackOptions::default() };
        assert_eq!(intervals(&stream, &options), expected);
        assert_eq!(stream.track(&options).unwrap().0.events[0].undrawn, undrawn);
    }
}

#[test]
fn odd_timestamps_are_judged_and_warned_of_twice() {
    // The counts are 1, 2, 4 and so on, so that each sum shows what is in it.
    for (case, times, expected, [backwards, empty, late], undrawn) in [
        ("before the last", [10, 20, 30, 5, 40], &[[10, 20, 2], [20, 30, 4], [30, 40, 24]][..], [1, 0, 0], 1),
        ("one wild time", [10, 20, 900, 30, 40], &[[10, 20, 2], [20, 30, 12], [30, 40, 16]], [1, 0, 0], 1),
        ("a wild first time", [900, 10, 20, 30, 40], &[[10, 20, 4], [20, 30, 8], [30, 40, 16]], [1, 0, 0], 3),
        ("repeated", [10, 20, 20, 20, 40], &[[10, 20, 2], [20, 40, 28]], [0, 2, 0], 1),
        ("carried to the end", [10, 20, 30, 40, 40], &[[10, 20, 2], [20, 30, 4], [30, 40, 8]], [0, 1, 0], 17),
        ("late", [10, 20, 1000, 1001, 1002], &[[10, 20, 2], [20, 1000, 4]], [0, 0, 2], 1),
    ] {
        let stream = cycles(&std::array::from_fn::<_, 5, _>(|index| (times[index], 1 << index)));
        let options = TrackOptions { measured_to: Some(1000 * MS), ..TrackOptions::default() };
        assert_eq!(intervals(&stream, &options), expected, "{case}");
        let tracked = stream.track(&options).unwrap().0;
        let (found, event) = (tracked.diagnostics, &tracked.events[0]);
        assert_eq!([found.backwards, found.empty, found.late], [backwards, empty, late], "{case}");
        assert_eq!((event.undrawn, event.excluded), (undrawn, if late > 0 { 24 } else { 0 }), "{case}");
        let [first, last] = &tracked.notes[..] else { panic!("{case}: {:?}", tracked.notes) };
        assert!(first.message.contains("CPU 0 cycles"), "{case}: {first:?}");
        assert!(last.message.starts_with(&(backwards + empty + late).to_string()), "{case}: {last:?}");
    }
}

#[test]
fn timestamps_are_judged_for_each_series_apart() {
    let mut stream = cycles(&[(10, 1), (20, 1)]);
    stream.sample(Origin { cpu: Some(1), ..at(5 * MS) }, 0, 1);
    stream.sample(Origin { cpu: Some(1), ..at(20 * MS) }, 0, 1);
    assert_eq!(stream.track(&TrackOptions::default()).unwrap().0.diagnostics, Default::default());
}

#[test]
fn windows_and_buckets_share_a_count_out_by_time() {
    let stream = cycles(&[(100, 0), (130, 100), (140, 7)]);
    let window = |from, to| TrackOptions {
        selection: Selection { from: Some(from * MS), to: Some(to * MS), ..Selection::default() },
        ..TrackOptions::default()
    };
    let parts = [(0, 10), (10, 20), (20, 35)].map(|(from, to)| intervals(&stream, &window(from, to)));
    assert_eq!(parts.concat(), [[100, 110, 33], [110, 120, 33], [120, 130, 34], [130, 135, 3]]);

    let view = stream.view(&bucket(20 * MS));
    let curve = view.curve("CPU 0 cycles");
    assert_eq!(curve.points.iter().map(|(time, _)| time / MS).collect::<Vec<_>>(), [100, 120, 140]);
    assert_close(curve.at(100 * MS), 100.0 * 2.0 / 3.0 / 0.02, "the first bucket");
    assert_close(curve.at(120 * MS), (100.0 / 3.0 + 7.0) / 0.02, "the second bucket");
}

#[test]
fn small_rates_keep_their_fractions() {
    assert_close(
        cycles(&[(0, 0), (4000, 1)]).view(&TrackOptions::default()).curve("All cycles").peak(),
        0.25,
        "the rate",
    );
}

#[test]
fn huge_counts_stay_exact_or_are_refused() {
    let mut stream = cycles(&[(0, 0), (3_000_000, u64::MAX)]);
    // A tracepoint's amounts have no physical limit.
    stream.events[0].name = "sched:sched_stat_sleep".into();
    let third = Selection { to: Some(1_000_000 * MS), ..Selection::default() };
    assert_eq!(
        intervals(&stream, &TrackOptions { selection: third, ..TrackOptions::default() }),
        [[0, 1_000_000, u64::MAX / 3]]
    );
    let error = cycles(&[(0, 1), (1, u64::MAX)]).track(&TrackOptions::default()).err().unwrap();
    assert!(error.to_string().contains("64 bits"), "{error}");
}

#[test]
fn jittery_samples_are_joined_into_four_spacings() {
    let mut stream = Stream::new([Event::new("cycles", EACH_MS)]);
    // Every other interrupt is so late that the next follows after a tenth of a spacing.
    (0..=40).for_each(|sample| stream.sample(at(sample * MS + sample % 2 * 900_000), 0, MS));
    let joined = stream.track(&TrackOptions::default()).unwrap().1.0;
    assert_eq!(joined.len(), 10);
    assert!(joined[1..].iter().all(|interval| (interval.end - interval.start, interval.count) == (4 * MS, 4 * MS)));
    assert_eq!(intervals(&stream, &bucket(0)).len(), 40);
    assert_eq!(stream.view(&bucket(0)).curve("CPU 0 cycles").peak(), 1e10);
}

#[test]
fn a_count_is_drawn_only_while_its_counter_ran() {
    let mut switched = cycles(&[(0, 0)]);
    switched
        .steps
        .extend([(at(10 * MS), Step::Switch { on_cpu: false }), (at(80 * MS), Step::Switch { on_cpu: true })]);
    switched.sample(at(100 * MS), 0, 300);
    assert_eq!(intervals(&switched, &TrackOptions::default()), [[0, 10, 100], [80, 100, 200]]);

    let mut read = Stream::new([Event::new("cycles", Method::Read { spacing: None })]);
    let timing = Some(Timing { enabled: 100 * MS, running: 25 * MS });
    read.steps
        .push((at(100 * MS), Step::Counts(vec![Count { since: Some(0), timing, ..Count::sample(EventId(0), 300) }])));
    assert_eq!(intervals(&read, &TrackOptions::default()), [[75, 100, 300]]);
}

#[test]
fn loss_and_throttling_are_marked_and_the_counter_rests_there() {
    for (gap, name) in
        [(Gap::Overflow(9), "lost 9 records"), (Gap::Throttle { event: EventId(0), since: 20 * MS }, "throttled")]
    {
        let mut stream = cycles(&[(10, 1), (20, 1)]);
        stream.steps.push((at(50 * MS), Step::Gap(gap)));
        [60, 70].into_iter().for_each(|time| stream.sample(at(time * MS), 0, 1));
        let view = stream.view(&TrackOptions::default());
        assert_eq!([15, 35, 65].map(|time| view.curve("CPU 0 cycles").at(time * MS)), [100.0, 0.0, 100.0], "{name}");
        assert_eq!(view.curve("All cycles").at(35 * MS), 0.0, "{name}");
        let slice = view.slices.iter().find(|slice| slice.name == name).unwrap();
        assert_eq!((slice.start, slice.end), (20 * MS, 50 * MS), "{name}");
    }
}

/// Cycles and instructions, sampled apart. Single samples give an IPC of 10 and of 0.53, and any two give 1.
fn sampled_apart(samples: u64) -> Stream {
    let mut stream = Stream::new(["cycles", "instructions"].map(|name| Event::new(name, SAMPLED)));
    for sample in 0..samples {
        stream.sample(at(sample * MS), 0, 1000);
        stream.sample(at(sample * MS + sample % 2 * 900_000), 1, 1000);
    }
    stream
}

#[test]
fn a_ratio_of_samples_waits_for_twenty_of_each() {
    assert_eq!(sampled_apart(15).view(&TrackOptions::default()).curves_of("IPC").count(), 0);
    let view = sampled_apart(200).view(&TrackOptions::default());
    for name in ["CPU 0 IPC", "All IPC"] {
        let curve = view.curve(name);
        assert!(curve.unit.contains("estimate"));
        assert!(curve.points.is_sorted_by(|a, b| a.0 + 19 * MS <= b.0), "{curve:?}");
        assert!((0.95..1.05).contains(&curve.peak()), "{curve:?}");
    }
}

#[test]
fn a_ratio_is_undefined_where_one_side_was_throttled() {
    let mut stream = sampled_apart(200);
    let is_throttled = |origin: &Origin| (80 * MS + 1..120 * MS).contains(&origin.time.unwrap());
    stream.steps.retain(|(origin, step)| {
        !(is_throttled(origin) && matches!(step, Step::Counts(counts) if counts[0].event.0 == 0))
    });
    let end = stream.steps.iter().position(|(origin, _)| origin.time == Some(120 * MS)).unwrap();
    stream.steps.insert(end, (at(119 * MS), Step::Gap(Gap::Throttle { event: EventId(0), since: 80 * MS })));
    let view = stream.view(&TrackOptions::default());
    for curve in ["CPU 0 IPC", "All IPC"].map(|name| view.curve(name)) {
        assert!(curve.at(100 * MS) == 0.0 && curve.at(150 * MS) > 0.9 && curve.peak() < 1.1, "{curve:?}");
    }
    assert!(view.slices_named("IPC undefined").any(|slice| slice.start <= 80 * MS && slice.end >= 119 * MS));
}

#[test]
fn a_ratio_divides_sums() {
    let mut stream = Stream::new(["cycles", "instructions"].map(|name| Event::new(name, Method::Counted)));
    for (cpu, amounts) in [(0, [900, 900]), (1, [100, 300])] {
        let counts =
            [0, 1].map(|event| Count { since: Some(0), ..Count::sample(EventId(event), amounts[event as usize]) });
        stream.steps.push((Origin { cpu: Some(cpu), ..at(MS) }, Step::Counts(counts.into())));
    }
    let view = stream.view(&TrackOptions::default());
    assert_eq!(["CPU 0 IPC", "CPU 1 IPC", "All IPC"].map(|name| view.curve(name).at(0)), [1.0, 3.0, 1.2]);
}

#[test]
fn tracks_are_named_by_their_split_under_a_short_overview() {
    let mut stream = cycles(&[]);
    (0..5000).for_each(|sample| stream.sample(Origin { cpu: Some(2), ..at(sample * MS) }, 0, 1 + sample * sample % 97));
    for (by, name) in [
        (None, "CPU 2 cycles"),
        (Some(Split::Thread), "Thread 101 cycles"),
        (Some(Split::Process), "Process 100 cycles"),
    ] {
        let view = stream.view(&TrackOptions { by, ..TrackOptions::default() });
        assert_eq!((view.curve(name).parent.as_deref(), &view.curve(name).unit[..]), (Some("All cycles"), "/s"));
        assert!((500..=1001).contains(&view.curve("All cycles").points.len()));
    }
}

#[test]
fn a_threads_track_has_its_name_and_a_repeated_event_has_its_own_track() {
    let folder = Folder::with(std::fs::read(crate::common::testdata("perf/stall.data")).unwrap());
    for view in folder.views("in --by thread --no-samples") {
        assert_eq!(view.curve("Thread 7163 sched:sched_switch").task.as_deref(), Some("worker"));
    }
    let mut stream = Stream::new([Event::new("cycles", SAMPLED), Event::new("cycles", SAMPLED)]);
    (0..4).for_each(|sample| stream.sample(at(sample * MS), sample as u32 % 2, 10 + sample));
    let view = View::of_json(&stream.convert(&TrackOptions::default(), TraceFormat::Chrome).unwrap());
    assert_close(view.curve("CPU 0 cycles").area(), 12.0, "the first");
    assert_close(view.curve("CPU 0 cycles #2").area(), 13.0, "the second");
}

#[test]
fn a_metric_is_drawn_though_only_a_later_run_has_its_events() {
    let report =
        |time: &str, event: &str, count: u32| format!("     {time}00000000,{count},,{event},100000000,100.00,,\n");
    let first = report("0.1", "cycles", 1000) + &report("0.2", "cycles", 1000);
    let second = ["0.1", "0.2"].map(|time| report(time, "cycles", 1000) + &report(time, "instructions", 3000)).concat();
    let [view, _] = Folder::with(first + &second).views("in");
    assert_close(view.curve("All IPC").peak(), 3.0, "the IPC");
}

#[test]
fn a_wild_time_in_perf_data_stays_at_its_place_in_the_file() {
    for (position, wild) in [(0, 1 << 48), (50, 1 << 48), (99, 1 << 48), (50, 77)] {
        let mut perf = PerfFile::new(&[PLAIN]);
        for sample in 0..100 {
            perf.sample(1, if sample == position { wild } else { (5_000_000 + sample) * MS }, 10, &[]);
        }
        let (tally, said) = Folder::with(perf.file()).tally_ending("in", 0);
        assert!((98 * MS..=99 * MS).contains(&tally["duration_ns"].as_u64().unwrap()), "{position}: {tally}");
        assert!(said.contains("1 wild timestamp") && tally["events"][0]["total"] == 1000, "{position}: {said}");
    }
}

#[test]
fn a_wild_time_in_perf_stats_intervals_stays_at_its_place_in_the_file() {
    let tally_with = |position: u64, running: u64| {
        let row = |interval: u64| match interval == position {
            true => format!("40000{interval}.000000000,10,,cycles,{running},100.00,,\n"),
            false => format!("{interval}.000000000,10,,cycles,1000000000,100.00,,\n"),
        };
        Folder::with((1..=4).map(row).collect::<String>()).tally_ending("in", 0)
    };
    for position in 1..=4 {
        let (tally, said) = tally_with(position, 1000 * MS);
        assert_eq!(tally["duration_ns"], 4000 * MS, "{position}");
        assert!(said.contains("1 wild timestamp") && tally["events"][0]["total"] == 40, "{position}: {said}");
    }
    // A counter that ran for all that time shows that perf was only stopped.
    assert_eq!(tally_with(4, 400_001_000 * MS).0["duration_ns"], 400_004_000 * MS);
}

#[test]
fn the_idle_tasks_samples_are_counted_but_are_no_utilization() {
    const KERNEL: u16 = 1;
    let mut perf = PerfFile::new(&[PLAIN]);
    perf.name_event(1, b"cpu-clock");
    for time in (0..=400).map(|sample| sample * MS) {
        match time <= 100 * MS {
            true => perf.sample(1, time + MS, MS, &[]),
            false => perf.record(9, KERNEL, &words(&[1, PC, 0, time + MS, 0, MS])),
        };
    }
    let folder = Folder::with(perf.stream());
    let tally = folder.tally("in");
    assert_eq!(tally["events"][0]["total"], 401 * MS);
    assert_eq!(tally["metrics"][0]["name"], "CPUs utilized");
    assert_close(tally["metrics"][0]["value"].as_f64().unwrap(), 101.0 / 400.0, "CPUs utilized");
    for view in folder.views("in") {
        let utilized = view.curves_of("CPUs utilized").next().unwrap();
        assert!((utilized.at(50 * MS) - 1.0).abs() < 0.01 && utilized.at(300 * MS) == 0.0);
    }
}

#[test]
fn one_core_types_cycles_are_not_drawn_over_the_time_of_all() {
    let interval = |end: u64| {
        ["2000.00,msec,cpu-clock", "4000000000,,cpu_core/cycles/", "8000000000,,cpu_core/instructions/"]
            .map(|row| format!("{end}.000000000,{row},1000000000,100.00,,\n"))
    };
    for view in Folder::with([interval(1), interval(2)].concat().concat()).views("in") {
        assert_eq!(view.curves_of("IPC").next().unwrap().peak(), 2.0);
        assert_eq!(view.curves_of("GHz").count(), 0);
    }
}

#[test]
fn a_process_sums_its_threads() {
    let mut stream = cycles(&[]);
    for (time, tid, amount) in [(0, 101, 0), (10, 102, 0), (20, 101, 20), (30, 102, 60)] {
        stream.sample(Origin { task: Some(Task { pid: 100, tid }), ..at(time * MS) }, 0, amount);
    }
    let view = stream.view(&TrackOptions { by: Some(Split::Process), ..TrackOptions::default() });
    for (time, rate) in [(5, 1000.0), (15, 4000.0), (25, 3000.0)] {
        assert_close(view.curve("Process 100 cycles").at(time * MS), rate, "the rate");
    }
}

#[test]
fn a_track_does_not_go_back_after_a_loss() {
    let mut stream = cycles(&[(10, 1), (50, 2)]);
    stream.steps.push((at(50 * MS), Step::Gap(Gap::Overflow(1))));
    [20, 30, 60, 70].into_iter().for_each(|time| stream.sample(at(time * MS), 0, 4));
    assert_eq!(intervals(&stream, &TrackOptions::default()), [[10, 50, 2], [60, 70, 4]]);
    assert_eq!(stream.track(&TrackOptions::default()).unwrap().0.diagnostics.backwards, 2);
}
