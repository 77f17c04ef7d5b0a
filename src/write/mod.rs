//! The output formats, behind one trait.

mod addresses;
mod background;
mod chrome;
mod csv;
mod json_text;
mod perfetto;
mod queue;
mod stack_store;
mod stage;
mod wire;

use std::io::{self, Write};
use std::ops::Range;
use std::path::Path;
use std::slice;

use addresses::{address, branch_lines};
use background::Background;
use queue::Batch;
use stack_store::StackStore;

pub(crate) use queue::{Order, Queue, Sizes};

use crate::record::{Branch, Mode, Nanos, Task};
use crate::track::Lane;

/// The process that holds what belongs to no recorded process. Linux's ids stop at 4,194,304.
pub(crate) const MADE_UP_PID: i32 = 5_000_000;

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
            TrackPlace::All => "All ".into(),
            TrackPlace::Lane(lane, digits) => lane_title(lane, *digits) + " ",
        };
        format!("{place}{}{}", self.subject, self.input.as_ref().map(|input| format!(" [{input}]")).unwrap_or_default())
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

/// A writer keeps this many [`SampleContext`]s, so that a sample need only name its own.
pub(crate) const CONTEXT_SLOTS: usize = 4096;

/// What many samples have in common.
#[derive(Debug, Clone, Copy)]
pub(crate) struct SampleContext {
    pub cpu: Option<u32>,
    pub task: Task,
    pub mode: Mode,
    /// An index into the sampled events that were declared to the writer.
    pub event: u32,
    pub has_period: bool,
    pub aspace: Option<u64>,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct PcSample {
    pub time: Nanos,
    pub period: u64,
    /// A [`StackId`](crate::symbols::StackId). They start again long before 32 bits run out.
    pub stack: u32,
    pub slot: u16,
    /// Whether the slot first gets the next of its batch's contexts.
    pub has_new_context: bool,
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
    /// Declares the next sampled event.
    fn sampled_event(&mut self, name: &str) {}
    fn samples(&mut self, samples: &[PcSample], contexts: &mut slice::Iter<'_, SampleContext>, stacks: &StackStore) {}
    fn branches(&mut self, record: &BranchRecord<'_>) -> io::Result<()> {
        Ok(())
    }
    fn thread(&mut self, task: Task, name: Option<&str>, process_name: Option<&str>) {}
    /// The next recording's times may be on another clock.
    fn start_recording(&mut self) {}
    fn out(&mut self) -> &mut Background<W>;
    fn finish(self: Box<Self>) -> io::Result<W>;

    /// Here each format gets loops of its own, with no dynamic call in them.
    fn encode(&mut self, batch: &mut Batch, store: &mut StackStore, sizes: &mut Sizes) -> io::Result<()> {
        batch.encode(self, store, sizes)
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
