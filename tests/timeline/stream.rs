//! Feeds records straight to the library, as a reader would.

use cpuperf_import::Result;
use cpuperf_import::convert::{ConvertOptions, Trace, TraceFormat};
use cpuperf_import::record::{About, Count, CpuPlace, Event, EventId, Gap, Origin, Record, Run, Sink, Task};
use cpuperf_import::track::{EventTracker, Interval, Lanes, Timeline, TrackOptions, Tracked};

use crate::viewer::View;

#[derive(Debug, Clone)]
pub enum Step {
    Counts(Vec<Count>),
    NotCounted(EventId),
    Switch { on_cpu: bool },
    Gap(Gap),
    RunEnd,
}

#[derive(Clone)]
pub struct Stream {
    pub events: Vec<Event>,
    pub steps: Vec<(Origin, Step)>,
}

/// One line for each step, so that a failing case can be read.
impl std::fmt::Debug for Stream {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.steps.iter().try_for_each(|(Origin { time, cpu, task, .. }, step)| {
            write!(f, "\n{time:?} CPU {cpu:?} {task:?} {step:?}")
        })
    }
}

/// Keeps the intervals that a tracker gives out.
#[derive(Default)]
pub struct Intervals(pub Vec<Interval>);

impl Timeline for Intervals {
    fn interval(&mut self, interval: &Interval, _: &Lanes) -> Result<()> {
        self.0.push(*interval);
        Ok(())
    }
}

/// A time on CPU 0, in thread 101 of process 100.
pub fn at(time: u64) -> Origin {
    Origin { time: Some(time), cpu: Some(0), task: Some(Task { pid: 100, tid: 101 }), group: None }
}

impl Stream {
    pub fn new(events: impl Into<Vec<Event>>) -> Self {
        Stream { events: events.into(), steps: Vec::new() }
    }

    pub fn sample(&mut self, origin: Origin, event: u32, amount: u64) {
        self.steps.push((origin, Step::Counts(vec![Count::sample(EventId(event), amount)])));
    }

    /// The machine has two cores of two CPUs each.
    fn send(&self, sink: &mut impl Sink) -> Result<()> {
        let place = |cpu| (cpu, CpuPlace { core: Some(cpu / 2), die: None, socket: Some(0), node: Some(0) });
        sink.record(Record::About(&About { topology: (0..4).map(place).collect(), ..About::default() }))?;
        (0..).zip(&self.events).try_for_each(|(id, event)| sink.record(Record::Event(EventId(id), event)))?;
        let run = Run::default();
        self.steps.iter().try_for_each(|(origin, step)| {
            sink.record(match *step {
                Step::Counts(ref counts) => Record::Counts(origin, counts, None),
                Step::NotCounted(event) => Record::NotCounted { origin, event, enabled: 1000 },
                Step::Switch { on_cpu } => Record::Switch { origin, on_cpu, preempted: false, cpu_wide: false },
                Step::Gap(gap) => Record::Gap(origin, gap),
                Step::RunEnd => Record::RunEnd(&run),
            })
        })
    }

    pub fn track(&self, options: &TrackOptions) -> Result<(Tracked, Intervals)> {
        let mut tracker = EventTracker::new(options.clone(), Intervals::default());
        self.send(&mut tracker)?;
        tracker.finish()
    }

    pub fn convert(&self, options: &TrackOptions, format: TraceFormat) -> Result<Vec<u8>> {
        let mut trace =
            Trace::new(Vec::new(), ConvertOptions { format, track: options.clone(), ..Default::default() })?;
        let mut converter = trace.converter(None, None);
        self.send(&mut converter)?;
        converter.finish()?;
        Ok(trace.finish()?.0)
    }

    pub fn view(&self, options: &TrackOptions) -> View {
        View::of_protobuf(&self.convert(options, TraceFormat::Perfetto).unwrap())
    }
}
