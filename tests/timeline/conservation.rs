//! No count is lost or made up, whatever the records and the flags.

use cpuperf_import::convert::TraceFormat;
use cpuperf_import::record::{Count, Event, EventId, Gap, Method, Origin, Split, Task, Timing};
use cpuperf_import::select::Selection;
use cpuperf_import::track::TrackOptions;
use proptest::option;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use crate::stream::{Step, Stream, at};
use crate::viewer::{View, count_in, rows};

const START: u64 = 1_000_000;
const SPACING: u64 = 1000;
const EVENTS: [(&str, Method); 4] = [
    ("cpu-clock", Method::Sampled { spacing: Some(SPACING) }),
    ("cycles", Method::Sampled { spacing: None }),
    ("instructions", Method::Read { spacing: Some(SPACING) }),
    ("page-faults", Method::Counted),
];

/// What a record's time is, given the true one.
#[derive(Debug, Clone, Copy)]
enum Stamp {
    Off(i64),
    Fixed(u64),
    Missing,
}

fn stamps() -> impl Strategy<Value = Stamp> {
    prop_oneof![
        60 => Just(Stamp::Off(0)),
        8 => (-5000..5000i64).prop_map(Stamp::Off),
        2 => select(vec![0, 3 * START, u64::MAX]).prop_map(Stamp::Fixed),
        1 => Just(Stamp::Missing),
    ]
}

/// Times in a step say how long before the record they lie.
fn steps() -> impl Strategy<Value = Step> {
    let event = || (0..EVENTS.len() as u32).prop_map(EventId);
    let amount = prop_oneof![0..3u64, 0..10_000u64, 0..1u64 << 44];
    let timing = (0..3000u64, 0..3000u64).prop_map(|(running, waiting)| Timing { enabled: running + waiting, running });
    let count =
        (event(), amount, option::of(0..9000u64), option::of(timing)).prop_map(|(event, amount, since, timing)| {
            let is_read = event.0 >= 2;
            Count {
                since: since.filter(|_| is_read),
                timing: timing.filter(|_| is_read),
                ..Count::sample(event, amount)
            }
        });
    prop_oneof![
        60 => prop::collection::vec(count, 1..3).prop_map(Step::Counts),
        12 => any::<bool>().prop_map(|on_cpu| Step::Switch { on_cpu }),
        2 => select(vec![Gap::Overflow(3), Gap::Dropped(1)]).prop_map(Step::Gap),
        2 => (event(), 0..5000u64).prop_map(|(event, since)| Step::Gap(Gap::Throttle { event, since })),
        1 => Just(Step::NotCounted(EventId(3))),
        1 => Just(Step::RunEnd),
    ]
}

fn streams() -> impl Strategy<Value = Stream> {
    let record = (prop_oneof![1 => Just(0), 9 => 0..SPACING], stamps(), 0..3u32, 0..3i32, steps());
    prop::collection::vec(record, 1..120).prop_map(|records| {
        let mut stream = Stream::new(EVENTS.map(|(name, method)| Event::new(name, method)));
        let mut clock = START;
        stream.sample(at(clock), 0, 1);
        for (wait, stamp, cpu, thread, mut step) in records {
            clock += wait;
            let time = match stamp {
                Stamp::Off(error) => clock.checked_add_signed(error),
                Stamp::Fixed(time) => Some(time),
                Stamp::Missing => None,
            };
            match &mut step {
                Step::Counts(counts) => {
                    counts.iter_mut().flat_map(|count| &mut count.since).for_each(|since| *since = clock - *since)
                }
                Step::Gap(Gap::Throttle { since, .. }) => *since = clock - *since,
                _ => {}
            }
            let task = Some(Task { pid: 100 + thread / 2 * 2, tid: 100 + thread });
            stream.steps.push((Origin { time, cpu: Some(cpu), task, group: None }, step));
        }
        // Whatever came before, there is a time for every window to start by.
        stream.sample(Origin { cpu: Some(3), task: Some(Task { pid: 99, tid: 99 }), ..at(clock + 60 * SPACING) }, 1, 1);
        stream
    })
}

fn options() -> impl Strategy<Value = TrackOptions> {
    let by = option::of(select(vec![Split::Cpu, Split::Thread, Split::Process, Split::Core, Split::Socket]));
    let bucket = option::of(prop_oneof![Just(0), 500..20_000u64]);
    (by, bucket, option::of(START - 5000..START)).prop_map(|(by, bucket, measured_from)| TrackOptions {
        by,
        bucket,
        measured_from,
        ..TrackOptions::default()
    })
}

fn within(options: &TrackOptions, from: Option<u64>, to: Option<u64>) -> TrackOptions {
    TrackOptions { selection: Selection { from, to, ..Selection::default() }, ..options.clone() }
}

/// The sum of an event's counts in the records that `keeps` keeps.
fn sum(stream: &Stream, event: usize, keeps: impl Fn(&Origin) -> bool) -> u64 {
    let counts = stream.steps.iter().filter(|(origin, _)| keeps(origin)).flat_map(|(_, step)| match step {
        Step::Counts(counts) => &counts[..],
        _ => &[],
    });
    counts.filter(|count| count.event.index() == event).map(|count| count.amount).sum()
}

fn config(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_iters: 2000,
        ..ProptestConfig::default()
    }
}

proptest! {
    #![proptest_config(config(150))]

    #[test]
    fn intervals_and_undrawn_add_up_to_the_total(
        stream in streams(),
        mut options in options(),
        measured_to in option::of(START..START + 60 * SPACING),
        last_cpu in 0..4u32,
    ) {
        (options.measured_to, options.selection.cpus) = (measured_to, vec![0..=last_cpu]);
        let (tracked, intervals) = stream.track(&options).unwrap();
        let is_late = |origin: &Origin| measured_to.is_some() && origin.time > measured_to;
        for (index, event) in tracked.events.iter().enumerate() {
            let [total, excluded] =
                [false, true].map(|late| sum(&stream, index, |origin| origin.cpu <= Some(last_cpu) && is_late(origin) == late));
            let own = || intervals.0.iter().filter(|interval| interval.event.index() == index);
            prop_assert!(own().all(|interval| interval.start < interval.end));
            prop_assert_eq!((event.total, event.excluded), (total, excluded));
            prop_assert_eq!(own().map(|interval| interval.count).sum::<u64>() + event.undrawn, total);
            prop_assert_eq!(event.per_lane.iter().map(|(_, share)| share).sum::<u64>(), total);
            prop_assert_eq!(event.per_run.iter().flatten().sum::<u64>(), total);
        }
    }

    #[test]
    fn adjoining_windows_share_the_total_out(
        mut stream in streams(),
        options in options(),
        first in 1..30 * SPACING,
        length in 1..30 * SPACING,
    ) {
        // A count without a possible time is in every window.
        stream.steps.retain(|(origin, _)| origin.time.is_some_and(|time| time < u64::MAX));
        let edges = [None, Some(first), Some(first + length), None];
        let parts: Vec<_> = edges.windows(2).map(|edges| stream.track(&within(&options, edges[0], edges[1])).unwrap().0).collect();
        for index in 0..EVENTS.len() {
            prop_assert_eq!(parts.iter().map(|part| part.events[index].total).sum::<u64>(), sum(&stream, index, |_| true));
        }
    }

    #[test]
    fn the_area_and_the_csv_match_the_total(
        stream in streams(),
        options in options(),
        window in option::of((0..30 * SPACING, 1..30 * SPACING)),
    ) {
        let options = within(&options, window.map(|(from, _)| from), window.map(|(from, length)| from + length));
        let tracked = stream.track(&options).unwrap().0;
        let convert = |format| stream.convert(&options, format).unwrap();
        let views = [View::of_protobuf(&convert(TraceFormat::Perfetto)), View::of_json(&convert(TraceFormat::Chrome))];
        let rows = rows(&convert(TraceFormat::Csv));
        for event in &tracked.events {
            let name = &event.event.name;
            views.iter().for_each(|view| view.assert_area(name, (event.total - event.undrawn) as f64, "a stream"));
            prop_assert_eq!(count_in(&rows, name), event.total as f64, "{}", name);
        }
    }
}
