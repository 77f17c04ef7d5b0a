//! The output formats, behind one trait.

mod addresses;
mod background;
mod chrome;
mod csv;
mod json_text;
mod perfetto;
mod queue;
mod stage;
mod tables;
mod wire;

use std::io::{self, Write};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use addresses::{address, branch_lines};
use background::Background;
use queue::Batch;
use tables::Tables;

pub(crate) use queue::{Order, Queue, Shift};
pub(crate) use tables::SampledEvent;
pub(crate) use wire::MAX_FOLLOWERS;

use crate::record::{Branch, Nanos, Task};
pub(crate) use crate::resolve::event_slot;
use crate::resolve::{Life, ResolvedSample, TableSize, ThreadId, WaitState};
use crate::track::{LAST_TIME, Lane};

const MADE_UP_PID: i32 = Task::MADE_UP_PID;

/// A file format for timelines.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum TraceFormat {
    /// Perfetto's protobuf: the smallest, and the only one with flame graphs.
    #[default]
    Perfetto,
    /// Chrome's JSON, for chrome://tracing and Perfetto.
    Chrome,
    /// Chrome's JSON with the top-level `lastBranch` object that Fuchsia's tools expect.
    FuchsiaChrome,
    /// One row per interval, without samples or branches.
    Csv,
}

impl TraceFormat {
    /// The format that a file name's extension stands for, looking past `.gz`.
    pub fn of_path(path: &Path) -> Option<Self> {
        let name = path.file_name()?.to_string_lossy().to_lowercase();
        match name.strip_suffix(".gz").unwrap_or(&name).rsplit_once('.')?.1 {
            "pftrace" | "perfetto-trace" | "pb" => Some(TraceFormat::Perfetto),
            "json" => Some(TraceFormat::Chrome),
            "csv" => Some(TraceFormat::Csv),
            _ => None,
        }
    }

    fn writer<W: Write + Send + 'static>(self, out: W) -> io::Result<Box<dyn TraceWriter<W> + Send>> {
        let out = Background::new(out)?;
        Ok(match self {
            TraceFormat::Perfetto => Box::new(perfetto::Perfetto::new(out)),
            TraceFormat::Chrome => Box::new(chrome::Chrome::new(out, None)),
            TraceFormat::FuchsiaChrome => Box::new(chrome::Chrome::new(out, Some(tempfile::tempfile()?))),
            TraceFormat::Csv => Box::new(csv::Csv::new(out)?),
        })
    }
}

/// Tracks are numbered from 0, in the order that they are declared.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct TrackId(pub u32);

#[derive(Debug, Clone)]
pub(crate) struct Track {
    pub parent: Option<TrackId>,
    pub place: TrackPlace,
    /// What it shows: an event, a metric, `LBR`.
    pub subject: String,
    /// The recording's name, where a trace holds several.
    pub input: Option<String>,
    pub kind: TrackKind,
    pub unit: String,
    pub description: String,
    /// For a top-down share, its position among its siblings, from 1. Shares have an axis from 0 to 100 %.
    pub share_rank: Option<u32>,
}

#[derive(Debug, Clone)]
pub(crate) enum TrackPlace {
    /// The track is named by its subject alone, and has this rank among its siblings.
    Nowhere(i32),
    All,
    /// With the number of digits that the recording's highest CPU needs.
    Lane(Lane, usize),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum TrackKind {
    /// Counts per second.
    Rate,
    /// Readings, or totals that have no interval.
    Value,
    Metric,
    Estimate,
    Slices,
    /// Holds only other tracks.
    Group,
}

impl TrackKind {
    fn is_counter(self) -> bool {
        !matches!(self, TrackKind::Slices | TrackKind::Group)
    }
}

impl Track {
    /// Its name, given what its lane is called.
    fn name(&self, lane_title: impl FnOnce(&Lane, usize) -> String) -> String {
        let place = match &self.place {
            TrackPlace::Nowhere(_) => String::new(),
            // Viewers sort the top level by name, so a number puts the shares first, and in their order.
            TrackPlace::All if let (None, Some(rank)) = (self.parent, self.share_rank) => format!("All {rank}: "),
            TrackPlace::All => "All ".into(),
            TrackPlace::Lane(lane, digits) => lane_title(lane, *digits) + " ",
        };
        let task = match &self.place {
            TrackPlace::Lane(Lane { name: Some(name), .. }, _) => format!(" · {name}"),
            _ => String::new(),
        };
        format!(
            "{place}{}{task}{}",
            self.subject,
            self.input.as_ref().map(|input| format!(" [{input}]")).unwrap_or_default()
        )
    }
}

/// What a counter track shows for a stretch of time, for formats that keep rows and not points.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Row {
    pub track: TrackId,
    pub start: Option<Nanos>,
    pub end: Option<Nanos>,
    /// The amount, and the decimals that bring it to the event's unit.
    pub count: Option<(u64, u8)>,
    pub value: Option<f64>,
}

/// What goes with a batch's samples. A writer takes each sample's part from the front.
struct Attached<'a> {
    /// As many for a sample as its event has followers.
    follower_amounts: &'a [u64],
    /// One for each sample, up to the last that has an address space.
    aspaces: &'a [Option<u64>],
}

/// What a thread and its process are called.
#[derive(Debug, Clone)]
pub(crate) struct ThreadNames {
    pub id: ThreadId,
    pub task: Task,
    pub thread: Option<String>,
    pub process: Option<String>,
    /// The times of their forks, unless they are older than the recording.
    pub thread_start: Option<Nanos>,
    pub process_start: Option<Nanos>,
    pub parent: Option<i32>,
    /// From the process's fork or exec to its exit, if it began during the recording.
    pub lifetime: Option<Range<Nanos>>,
}

impl ThreadNames {
    /// A process that has not exited lives until `end`.
    pub fn new(id: ThreadId, task: Task, thread: &Life, process: &Life, end: Nanos) -> Self {
        ThreadNames {
            id,
            task,
            parent: process.parent,
            lifetime: process
                .start
                .or(process.exec)
                .map(|start| start..process.end.unwrap_or(end))
                .filter(|span| span.end < LAST_TIME && !span.is_empty()),
            thread: thread.label(),
            process: process.label(),
            thread_start: thread.start,
            process_start: process.start,
        }
    }
}

/// A change of a thread's state, as one CPU saw it.
#[derive(Debug, Clone, Copy)]
pub(crate) struct CpuEvent {
    pub cpu: u32,
    pub time: Nanos,
    pub thread: ThreadId,
    pub event: ThreadEvent,
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum ThreadEvent {
    /// It must come before the CPU's first run. The thread means nothing.
    CpuBegins,
    /// The runs of one CPU must come in order. `then` is `None` if the thread ended.
    Ran {
        length: Nanos,
        then: Option<WaitState>,
    },
    Woken {
        by_interrupt: bool,
    },
    Unknown,
}

/// A system call or a tracepoint on its thread's track. An empty span is an instant.
#[derive(Debug, Clone)]
pub(crate) struct ThreadSlice {
    pub thread: ThreadId,
    pub span: Range<Nanos>,
    pub name: Arc<str>,
    pub arguments: Vec<(Arc<str>, Argument)>,
}

#[derive(Debug, Clone, serde::Serialize)]
#[serde(untagged)]
pub(crate) enum Argument {
    Number(i64),
    Text(String),
}

/// A counter track has this value from this time on.
pub(crate) type Point = (TrackId, Nanos, f64);

#[derive(Debug, Clone, Copy)]
pub(crate) struct BranchRecord<'a> {
    pub track: TrackId,
    pub time: Nanos,
    pub cpu: Option<u32>,
    pub entries: &'a [Branch],
    pub summary: &'a str,
    pub aspace: Option<u64>,
    pub ticks: Option<u64>,
}

/// Encodes a timeline into the buffer of its output.
#[allow(unused_variables, reason = "a format ignores what it cannot hold")]
trait TraceWriter<W> {
    fn track(&mut self, id: TrackId, track: &Track);
    fn points(&mut self, points: &[Point]) {}
    fn row(&mut self, row: &Row) {}
    /// An empty span is an instant.
    fn slice(&mut self, track: TrackId, span: Range<Nanos>, name: &str) {}
    fn sampled_event(&mut self, event: &SampledEvent) {}
    fn samples(&mut self, samples: &[ResolvedSample], attached: &mut Attached<'_>, tables: &mut Tables) {}
    /// The table of stacks was cut back to this size, so the ids past it will be used again.
    fn truncate(&mut self, size: TableSize) {}
    fn branches(&mut self, record: &BranchRecord<'_>) -> io::Result<()> {
        Ok(())
    }
    fn cpu_events(&mut self, events: &mut [CpuEvent], tables: &Tables) {}
    fn thread_slice(&mut self, slice: ThreadSlice, tables: &Tables) {}
    fn thread(&mut self, names: &ThreadNames) {}
    /// The next recording's times may be on another clock, and its ids begin at 0 again.
    fn start_recording(&mut self) {}
    /// Writes what must follow all else.
    fn end(&mut self) {}
    fn out(&mut self) -> &mut Background<W>;
    fn finish(self: Box<Self>) -> io::Result<W>;

    /// Here each format gets loops of its own, with no dynamic call in them.
    fn encode(&mut self, batch: &mut Batch, tables: &mut Tables) -> io::Result<()> {
        batch.encode(self, tables)
    }
}

/// A whole number, if rounding to it changes the value by less than a millionth.
#[inline(always)]
fn as_whole(value: f64) -> Option<i64> {
    if value < 1e6 {
        // Most of these are ratios, and a narrow conversion is the quicker.
        return Some(value as i32).filter(|&whole| f64::from(whole) == value).map(i64::from);
    }
    (value < 1e18).then_some((value + 0.5) as i64)
}
