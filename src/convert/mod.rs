//! Turns recordings into a trace.
//!
//! ```
//! use cpuperf_import::convert::{ConvertOptions, Trace};
//! use cpuperf_import::read::{Input, ReadOptions};
//!
//! let mut trace = Trace::new(Vec::new(), ConvertOptions::default())?;
//! let mut converter = trace.converter(None, None);
//! Input::open("testdata/trace.bin").read(&ReadOptions::default(), &mut converter)?;
//! let totals = converter.finish()?;
//! let (bytes, contents) = trace.finish()?;
//! assert!(totals.complete && contents.points > 0 && !bytes.is_empty());
//! # Ok::<(), cpuperf_import::Error>(())
//! ```

mod branch_tracks;
mod by_lane;
mod canvas;
mod clocks;
mod counters;
mod event_tracks;
mod fit;
mod gap_tracks;
mod job;
mod metric_tracks;
mod overview;
mod ratio;
mod samples;
mod shape;
mod threads;
mod tracepoints;
mod values;
pub(crate) mod write;

use std::io::Write;
use std::path::Path;

use branch_tracks::BranchTracks;
use canvas::Canvas;
use clocks::Placement;
use counters::Counters;
use fit::{HeldIntervals, Holding};
use samples::Samples;
use threads::Threads;

pub use job::Converted;
#[doc(hidden)]
pub use job::convert;
pub(crate) use job::{Job, Start};
pub use write::TraceFormat;

use crate::buffers::drop_elsewhere;
use crate::metrics::{MetricOptions, Processor};
use crate::record::{Block, Nanos, Record, Sink, Wants};
use crate::resolve::{Addresses, Detail, Request, Resolved, Resolver, Sieve};
use crate::symbols::SymbolOptions;
use crate::track::{LAST_TIME, TrackOptions, Tracked, Tracker};
use crate::{Error, Result};
use write::{Order, Queue, Shift};

/// What goes into a trace.
#[derive(Debug, Clone)]
pub struct ConvertOptions {
    /// The file format.
    pub format: TraceFormat,
    /// The split, the buckets and the selection.
    pub track: TrackOptions,
    /// Whether to write the PC samples.
    pub samples: bool,
    /// Whether to write the branch records.
    pub branches: bool,
    /// Whether to thin a large recording until its trace opens in a second or two. Totals stay exact.
    pub fit: bool,
    /// Whether each recording starts at time 0, whatever its own clock says.
    pub align: bool,
    /// Metrics besides the built-in ones.
    pub metrics: MetricOptions,
    /// Where function names come from.
    pub symbols: SymbolOptions,
}

impl Default for ConvertOptions {
    fn default() -> Self {
        let (format, track, symbols) = Default::default();
        ConvertOptions {
            format,
            track,
            samples: true,
            branches: true,
            fit: false,
            align: false,
            metrics: MetricOptions::default(),
            symbols,
        }
    }
}

/// How much a trace holds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Contents {
    /// Tracks, other than those of threads.
    pub tracks: u64,
    /// Points on counter tracks.
    pub points: u64,
    /// PC samples.
    pub samples: u64,
    /// Branch records.
    pub branch_records: u64,
    /// Slices that mark gaps and undefined ratios.
    pub slices: u64,
    /// The size before any compression.
    pub bytes: u64,
    /// The processes that have a row.
    processes: u64,
}

/// A trace that is being written, of one or more recordings.
pub struct Trace<W> {
    canvas: Canvas<W>,
    options: ConvertOptions,
}

impl<W: Write + Send + 'static> Trace<W> {
    /// Starts a trace. `out` is written to from another thread, in large blocks.
    pub fn new(out: W, mut options: ConvertOptions) -> Result<Self> {
        if options.format == TraceFormat::Csv {
            (options.samples, options.branches) = (false, false);
        }
        let canvas = Canvas {
            queue: Queue::new(options.format, out).map_err(Error::output)?,
            contents: Contents::default(),
            curves: Vec::new(),
            input: None,
            cpu_digits: 2,
            has_flame_graph: options.format == TraceFormat::Perfetto,
            has_rows: options.format == TraceFormat::Csv,
        };
        Ok(Trace { canvas, options })
    }

    /// A sink for one recording. `label` tells its tracks from those of others.
    /// `path` is its file, whose age shows which binaries may have been rebuilt since.
    pub fn converter(&mut self, label: Option<&str>, path: Option<&Path>) -> Converter<'_, W> {
        let Trace { canvas, options } = self;
        canvas.input = label.map(String::from);
        canvas.queue.shift = Shift::default();
        canvas.order(Order::StartRecording);
        let detail = match (options.samples, options.branches) {
            (true, _) if options.format == TraceFormat::Perfetto => Detail::Lines,
            (true, _) => Detail::Inlined,
            (false, true) => Detail::Functions,
            (false, false) => Detail::Modules,
        };
        // Without symbols, the addresses are what lets Perfetto's own tools add names later.
        let addresses = if options.symbols.enabled { Addresses::Sampled } else { Addresses::All };
        let request = Request { detail, addresses, counts_without_samples: false };
        let mut resolver = Resolver::new(options.track.selection.clone(), options.symbols.for_recording(path), request);
        resolver.sieve = options.fit.then(Sieve::default);
        Converter {
            canvas,
            tracker: Tracker::new(options.track.clone()),
            counters: Counters::new(&options.metrics, options.track.bucket),
            resolver,
            held: options.fit.then(Default::default),
            samples: options.samples.then(|| Samples::new(options.fit)),
            threads: Threads::new(options.fit),
            branches: BranchTracks::new(options.branches, options.fit, options.track.bucket),
            wants: Wants {
                stacks: options.samples,
                payloads: options.samples,
                branches: options.branches || options.format == TraceFormat::Csv,
                ..Wants::COUNTS
            },
            latest: 0,
            has_totals: false,
            placement: if options.align { Placement::StartingAt(0) } else { Placement::AsRecorded },
        }
    }

    /// Ends the trace, and gives the output back.
    pub fn finish(self) -> Result<(W, Contents)> {
        let (out, bytes) = self.canvas.queue.finish().map_err(Error::output)?;
        Ok((out, Contents { bytes, ..self.canvas.contents }))
    }
}

/// A [`Sink`] that adds one recording to a [`Trace`].
pub struct Converter<'a, W> {
    canvas: &'a mut Canvas<W>,
    tracker: Tracker,
    counters: Counters<'a>,
    resolver: Resolver,
    samples: Option<Samples>,
    threads: Threads,
    branches: BranchTracks,
    /// The intervals that wait to be joined, if the trace must fit a browser.
    held: Option<HeldIntervals>,
    wants: Wants,
    latest: Nanos,
    has_totals: bool,
    /// Where the recording goes on the timeline. Once its start has been placed, this is `AsRecorded`.
    placement: Placement,
}

impl<W> Converter<'_, W> {
    /// Writes what must come last, and gives the recording's totals. A recording without times is an error.
    pub fn finish(mut self) -> Result<Tracked> {
        let canvas = self.canvas;
        let (mut tracked, mut lanes) = match &mut self.held {
            Some(held) => self.tracker.finish(&mut Holding(held, self.counters.on(canvas)))?,
            None => self.tracker.finish(&mut self.counters.on(canvas))?,
        };
        let held = self.held.map(|held| held.write(&mut self.counters, canvas, &mut lanes));
        let mut changes = held.transpose()?.unwrap_or_default();
        if let Some(samples) = &mut self.samples {
            tracked.notes.extend(self.threads.finish(&mut self.resolver, samples, canvas, &mut changes)?);
        }
        tracked.span = tracked.span.or(self.threads.span);
        if tracked.span.is_none() {
            let has_counts = self.has_totals || tracked.events.iter().any(|event| event.samples > 0 || event.total > 0);
            return Err(Error::Unusable(if has_counts {
                "it has totals but no times, so there is no timeline to draw; `cpuperf-import tally` prints them, and `perf stat -I 100` or `perf record -T` records times".into()
            } else {
                "it holds no samples or counts, so there is nothing to draw".into()
            }));
        }
        changes.extend(self.branches.held.take().and_then(|held| held.write(canvas)));
        tracked.notes.extend(fit::note(&changes));
        self.counters.finish(&mut tracked, canvas, &lanes)?;
        self.branches.finish(canvas, &lanes);
        canvas.flush()?;
        self.samples.map_or(Ok(()), |samples| samples.finish(&mut self.resolver, canvas))?;
        canvas.flush()?;
        tracked.notes.extend(self.resolver.notes());
        drop_elsewhere(self.resolver);
        Ok(tracked)
    }

    /// Passes the recording's beginning on, once the tracker knows it.
    #[inline]
    fn follow_beginning(&mut self) {
        let begin = self.tracker.begin();
        self.resolver.selector.begin_at(begin);
        if let (&Placement::StartingAt(start), Some(begin)) = (&self.placement, begin) {
            self.canvas.queue.shift = Shift { from: begin, to: start };
            self.placement = Placement::AsRecorded;
        }
    }
}

/// The time to show a record at. One that viewers cannot hold is replaced by the latest that they can.
#[inline]
fn shown_time(time: Nanos, latest: &mut Nanos) -> Nanos {
    if time < LAST_TIME {
        *latest = time;
    }
    *latest
}

/// Draws samples, and the fields of those that are tracepoints. `payload_of` gives those by row.
fn add_samples<'a, W>(
    resolved: &mut Resolved,
    payload_of: impl Fn(usize) -> &'a [u8],
    latest: &mut Nanos,
    samples: &mut Samples,
    threads: &mut Threads,
    canvas: &mut Canvas<W>,
) {
    resolved.samples.iter_mut().for_each(|sample| sample.time = shown_time(sample.time, latest));
    samples.add(resolved, canvas);
    for &(position, row) in &resolved.with_payloads {
        let sample = &resolved.samples[position];
        if samples.held.is_none() {
            samples.show_thread(sample.thread);
        }
        threads.tracepoints.add(sample, payload_of(row), canvas);
    }
}

impl<W> Sink for Converter<'_, W> {
    fn record(&mut self, record: Record<'_>) -> Result<()> {
        match &mut self.held {
            Some(held) => self.tracker.record(&record, &mut Holding(held, self.counters.on(self.canvas)))?,
            None => self.tracker.record(&record, &mut self.counters.on(self.canvas))?,
        }
        self.follow_beginning();
        let Converter { canvas, tracker, resolver, samples, threads, latest, .. } = self;
        match record {
            Record::Counts(origin, _, sample) => {
                let Some(samples) = samples.as_mut().filter(|_| origin.time.is_some()) else { return Ok(()) };
                let payload_of = |_| sample.map_or(&[][..], |sample| sample.payload);
                add_samples(resolver.record(&record), payload_of, latest, samples, threads, canvas);
                threads.record(&record, resolver, canvas);
                return threads.draw(resolver, samples, canvas);
            }
            Record::Branches(origin, stack) => {
                let Some(time) = origin.time.map(|time| shown_time(time, latest)) else { return Ok(()) };
                if resolver.selector.keeps(origin, stack.event) {
                    let lane = tracker.lane_at(origin)?;
                    self.branches.add((time, lane), origin, stack, &mut resolver.spaces, canvas, tracker.lanes());
                }
                return canvas.send();
            }
            Record::About(about) => {
                if let Placement::Beside(trace) = &self.placement {
                    canvas.queue.shift = clocks::shift_onto(trace, about).unwrap_or_default();
                }
                self.counters.processor = Processor::from(about);
                let highest = about.topology.keys().next_back().copied().unwrap_or(0);
                canvas.cpu_digits = highest.to_string().len().max(2);
            }
            Record::Benchmark(_) | Record::SavedTally(_) => self.has_totals = true,
            _ => {}
        }
        resolver.follow(&record);
        let Some(samples) = samples else { return Ok(()) };
        threads.record(&record, resolver, canvas);
        threads.draw(resolver, samples, canvas)
    }

    fn block(&mut self, block: &Block) -> Result<()> {
        match &mut self.held {
            Some(held) => self.tracker.block(block, &mut Holding(held, self.counters.on(self.canvas)))?,
            None => self.tracker.block(block, &mut self.counters.on(self.canvas))?,
        }
        self.follow_beginning();
        let Converter { canvas, resolver, samples, threads, latest, .. } = self;
        let Some(samples) = samples.as_mut().filter(|_| block.fields.pc && block.fields.time) else { return Ok(()) };
        add_samples(resolver.block(block), |row| block.sample(row).payload, latest, samples, threads, canvas);
        threads.block(block, resolver, canvas);
        threads.draw(resolver, samples, canvas)
    }

    fn wants(&self) -> Wants {
        self.wants
    }
}
