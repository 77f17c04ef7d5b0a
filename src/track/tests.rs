//! The tracker on a few records at a time, with figures from arithmetic.

use super::*;
use crate::record::{Count, Method, Mode, Origin, Sample, Task};

const MS: Nanos = 1_000_000;
const SHELL: Task = Task { pid: 1, tid: 1 };
const CHILD: Task = Task { pid: 500, tid: 500 };
const SAMPLED: Method = Method::Sampled { spacing: None };

/// Keeps what arrives in each call of [`Timeline::intervals`].
#[derive(Default)]
struct Calls(Vec<Vec<Interval>>);

impl Timeline for Calls {
    fn intervals(&mut self, intervals: impl Iterator<Item = Interval> + Clone, _: &Lanes) -> Result<()> {
        self.0.push(intervals.collect());
        Ok(())
    }
}

struct Recording(EventTracker<Calls>);

impl Recording {
    fn new(by: Option<Split>, method: Method, names: &[&str]) -> Self {
        let mut recording = Recording(EventTracker::new(TrackOptions { by, ..Default::default() }, Calls::default()));
        for (id, name) in (0..).zip(names) {
            recording.send(Record::Event(EventId(id), &Event { read_with: Some(0), ..Event::new(*name, method) }));
        }
        recording
    }

    fn send(&mut self, record: Record<'_>) -> &mut Self {
        self.0.record(record).unwrap();
        self
    }

    fn fork(&mut self, millisecond: u64) -> &mut Self {
        self.send(Record::Fork { parent: SHELL, child: CHILD, time: Some(millisecond * MS) })
    }

    fn exec(&mut self, millisecond: u64, name: &str) -> &mut Self {
        self.send(Record::Thread { task: CHILD, name, exec: true, time: Some(millisecond * MS) })
    }

    fn sample(&mut self, task: Task, millisecond: u64, amounts: &[u64]) -> &mut Self {
        let counts: Vec<Count> = (0..).zip(amounts).map(|(id, &amount)| Count::sample(EventId(id), amount)).collect();
        let sample =
            Sample { mode: if amounts[0].is_multiple_of(2) { Mode::Kernel } else { Mode::User }, ..Sample::default() };
        self.send(Record::Counts(&Origin::of_task(task, Some(millisecond * MS)), &counts, Some(&sample)))
    }

    /// The totals, and for each call the start and end in milliseconds followed by the counts.
    fn finish(self) -> (Tracked, Vec<Vec<u64>>) {
        let (tracked, Calls(calls)) = self.0.finish().unwrap();
        let row = |call: &Vec<Interval>| {
            [call[0].start / MS, call[0].end / MS].into_iter().chain(call.iter().map(|own| own.count)).collect()
        };
        (tracked, calls.iter().map(row).collect())
    }
}

/// Each lane's key, name and total of the first event.
fn shares(tracked: &Tracked) -> Vec<String> {
    let share = |&(lane, total): &(usize, u64)| {
        let Lane { key, name, .. } = &tracked.lanes[lane];
        format!("{key}/{}/{total}", name.as_deref().unwrap_or(""))
    };
    tracked.events[0].per_lane.iter().map(share).collect()
}

#[test]
fn a_fork_is_a_known_start_and_a_reused_id_is_another_lane() {
    for by in [Split::Thread, Split::Process] {
        let mut recording = Recording::new(Some(by), SAMPLED, &["page-faults"]);
        recording.fork(100).exec(101, "heavy").sample(CHILD, 120, &[7]).sample(CHILD, 130, &[9]);
        recording.fork(900).exec(901, "light").sample(CHILD, 902, &[1]);
        let (tracked, intervals) = recording.finish();
        assert_eq!(intervals, [[100, 120, 7], [120, 130, 9], [900, 902, 1]]);
        assert_eq!(shares(&tracked), ["500/heavy/16", "500#2/light/1"]);
    }
}

#[test]
fn a_command_has_the_counts_that_threads_made_under_its_name() {
    let mut recording = Recording::new(Some(Split::Command), SAMPLED, &["page-faults"]);
    for start in [100, 200] {
        recording.fork(start).exec(start + 1, "gcc").sample(CHILD, start + 5, &[1]);
        recording.exec(start + 10, "cc1").sample(CHILD, start + 50, &[20]);
    }
    let (tracked, intervals) = recording.finish();
    assert_eq!(intervals, [[101, 105, 1], [110, 150, 20], [201, 205, 1], [210, 250, 20]]);
    assert_eq!(shares(&tracked), ["gcc//2", "cc1//40"]);
}

#[test]
fn pauses_before_a_first_sample_are_left_out_of_its_interval() {
    let mut recording = Recording::new(None, SAMPLED, &["page-faults"]);
    recording.fork(0);
    for (millisecond, on_cpu) in [(10, true), (20, false), (50, true)] {
        let origin = &Origin::of_task(CHILD, Some(millisecond * MS));
        recording.send(Record::Switch { origin, on_cpu, preempted: false, cpu_wide: false });
    }
    recording.sample(CHILD, 80, &[400]);
    assert_eq!(recording.finish().1, [[10, 20, 100], [50, 80, 300]]);
}

#[test]
fn events_that_are_read_together_arrive_together_and_odd_times_carry_all_of_them() {
    let mut recording = Recording::new(None, Method::Read { spacing: None }, &["cycles", "instructions"]);
    for (millisecond, amounts) in [(10, [1, 2]), (20, [10, 20]), (5, [100, 200]), (30, [1000, 2000])] {
        recording.sample(CHILD, millisecond, &amounts);
    }
    let (tracked, intervals) = recording.finish();
    assert_eq!(intervals, [[10, 20, 10, 20], [20, 30, 1100, 2200]]);
    assert_eq!([0, 1].map(|event| tracked.events[event].undrawn), [1, 2]);
}

#[test]
fn only_kernel_samples_of_thread_0_are_idle() {
    let mut recording = Recording::new(None, SAMPLED, &["page-faults"]);
    // `sample` takes even amounts in the kernel.
    recording.sample(Task { pid: 0, tid: 0 }, 10, &[2]).sample(Task { pid: 0, tid: 0 }, 20, &[31]).sample(
        CHILD,
        30,
        &[400],
    );
    let event = &recording.finish().0.events[0];
    assert_eq!((event.total, event.idle), (433, 2));
}

#[test]
fn an_interval_that_no_cpu_could_count_is_undrawn_and_stays_in_the_total() {
    let mut recording = Recording::new(None, SAMPLED, &["cycles"]);
    // 3, 68 and 3 GHz.
    for (millisecond, cycles) in [(0, 0), (1, 3 * MS), (2, 68 * MS), (3, 3 * MS)] {
        recording.sample(CHILD, millisecond, &[cycles]);
    }
    let (tracked, intervals) = recording.finish();
    assert_eq!(intervals, [[0, 1, 3 * MS], [2, 3, 3 * MS]]);
    let event = &tracked.events[0];
    assert_eq!([event.total, event.undrawn, event.impossible], [74 * MS, 68 * MS, 68 * MS]);
}

#[test]
fn counting_cannot_begin_after_the_last_record() {
    let options = TrackOptions { measured_from: Some(2000 * MS), ..Default::default() };
    let mut recording = Recording(EventTracker::new(options, Calls::default()));
    recording.send(Record::Event(EventId(0), &Event::new("cycles", SAMPLED))).sample(CHILD, 1, &[1]);
    assert!(recording.0.finish().is_err_and(|error| error.to_string().contains("is past its end")));
}
