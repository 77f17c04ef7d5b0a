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
mod canvas;
mod counters;
mod event_tracks;
mod fit;
mod gap_tracks;
mod metric_tracks;
mod profile;
mod ratio;
mod samples;
mod shape;

use std::io::Write;
use std::path::Path;

use branch_tracks::BranchTracks;
use canvas::Canvas;
use counters::Counters;
use samples::{Samples, Weight};

pub use crate::write::TraceFormat;

use crate::metrics::Formula;
use crate::record::{Block, Count, Nanos, Origin, Record, Sample, Sink, Wants};
use crate::symbols::{Lookahead, SymbolOptions, Symbolizer};
use crate::track::{EventTracker, TrackOptions, Tracked};
use crate::write::{Order, Queue, Sizes};
use crate::{Error, Result};

/// What goes into a trace.
#[derive(Debug, Clone)]
pub struct ConvertOptions {
    /// The file format.
    pub format: TraceFormat,
    /// The split, the buckets and the selection.
    pub track: TrackOptions,
    /// The share of the PC samples to keep, up to 1, or `None` for no samples.
    pub samples: Option<f64>,
    /// The same for branch records.
    pub branches: Option<f64>,
    /// Whether each recording starts at time 0, whatever its own clock says.
    pub align: bool,
    /// Metrics besides the built-in ones.
    pub metrics: Vec<Formula>,
    /// Where function names come from.
    pub symbols: SymbolOptions,
}

impl Default for ConvertOptions {
    fn default() -> Self {
        let (format, track, symbols) = Default::default();
        ConvertOptions {
            format,
            track,
            samples: Some(1.0),
            branches: Some(1.0),
            align: false,
            metrics: Vec::new(),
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
    sizes: Sizes,
    /// The time from each curve's start to its end, summed.
    curve_time: u128,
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
            (options.samples, options.branches) = (None, None);
        }
        let canvas = Canvas {
            queue: Queue::new(options.format, out).map_err(Error::output)?,
            contents: Contents::default(),
            curves: Vec::new(),
            input: None,
            cpu_digits: 2,
            sampled_events: 0,
            has_rows: options.format == TraceFormat::Csv,
        };
        Ok(Trace { canvas, options })
    }

    /// A sink for one recording. `label` tells its tracks from those of others.
    /// `path` is its file, whose age shows which binaries may have been rebuilt since.
    pub fn converter(&mut self, label: Option<&str>, path: Option<&Path>) -> Converter<'_, W> {
        let Trace { canvas, options } = self;
        canvas.input = label.map(String::from);
        canvas.order(Order::StartRecording);
        canvas.order(Order::Forget { frames_too: true });
        let counters = Counters::new(canvas, &options.metrics, options.track.bucket);
        let ahead = match (options.samples, options.branches) {
            (Some(_), _) => Lookahead::SymbolsAndDwarf,
            (None, Some(_)) => Lookahead::Symbols,
            (None, None) => Lookahead::Nothing,
        };
        Converter {
            tracker: EventTracker::new(options.track.clone(), counters),
            symbolizer: Symbolizer::reading_ahead(options.symbols.for_recording(path), ahead),
            samples: options.samples.map(Samples::new),
            branches: BranchTracks::new(options.branches, options.track.bucket),
            wants: Wants {
                stacks: options.samples.is_some(),
                branches: options.branches.is_some() || options.format == TraceFormat::Csv,
                weights: false,
            },
            latest: 0,
            has_totals: false,
            awaits_beginning: options.align,
        }
    }

    /// Ends the trace, and gives the output back.
    pub fn finish(self) -> Result<(W, Contents)> {
        let (out, sizes) = self.canvas.queue.finish().map_err(Error::output)?;
        Ok((out, Contents { bytes: sizes.all, sizes, ..self.canvas.contents }))
    }
}

/// A [`Sink`] that adds one recording to a [`Trace`].
pub struct Converter<'a, W> {
    tracker: EventTracker<Counters<'a, W>>,
    symbolizer: Symbolizer,
    samples: Option<Samples>,
    branches: BranchTracks,
    wants: Wants,
    latest: Nanos,
    has_totals: bool,
    /// Whether the recording is to start at 0, and its beginning is not known yet.
    awaits_beginning: bool,
}

impl<W> Converter<'_, W> {
    /// Writes what must come last, and gives the recording's totals. A recording without times is an error.
    pub fn finish(self) -> Result<Tracked> {
        let (mut tracked, counters, lanes) = self.tracker.finish_with_lanes()?;
        if tracked.span.is_none() {
            let has_counts = self.has_totals || tracked.events.iter().any(|event| event.samples > 0 || event.total > 0);
            return Err(Error::Unusable(if has_counts {
                "it has totals but no times, so there is no timeline to draw; `cpuperf-import tally` prints them, and `perf stat -I 100` or `perf record -T` records times".into()
            } else {
                "it holds no samples or counts, so there is nothing to draw".into()
            }));
        }
        let canvas = counters.finish(&lanes)?;
        self.branches.finish(canvas, &lanes);
        canvas.flush()?;
        self.samples.map_or(Ok(()), |samples| samples.finish(lanes.selector(), canvas))?;
        canvas.flush()?;
        tracked.notes.extend(self.symbolizer.notes());
        // Large symbol tables take milliseconds to free, which nobody need wait for.
        let symbolizer = self.symbolizer;
        let _ = std::thread::Builder::new().spawn(move || drop(symbolizer));
        Ok(tracked)
    }

    #[inline]
    fn sample(&mut self, origin: &Origin, counts: &[Count], sample: &Sample<'_>) -> Result<()> {
        let (Some(time), Some(samples)) = (self.time_of(origin), &mut self.samples) else { return Ok(()) };
        let (counters, lanes) = self.tracker.parts();
        let selector = lanes.selector_mut();
        // A group's sample belongs to its leader, or to the first member that was selected.
        let count = counts.iter().find(|count| selector.keeps_event(count.event));
        if (count.is_some() || counts.is_empty()) && selector.keeps_time(origin.time) && selector.keeps_place(origin) {
            let weight =
                Weight { event: count.map(|count| count.event), period: count.map_or(0, |count| count.amount) };
            samples.add(time, origin, weight, sample, &mut self.symbolizer, counters.canvas)?;
        }
        counters.canvas.send()
    }

    #[inline]
    fn align(&mut self) {
        let (counters, lanes) = self.tracker.parts();
        if self.awaits_beginning
            && let Some(begin) = lanes.selector().begin()
        {
            (counters.canvas.queue.origin, self.awaits_beginning) = (begin, false);
        }
    }

    #[inline]
    fn time_of(&mut self, origin: &Origin) -> Option<Nanos> {
        self.latest = shown_time(origin.time?, self.latest);
        Some(self.latest)
    }
}

/// The time to show a record at. One that viewers cannot hold is replaced by the latest that they can.
#[inline(always)]
fn shown_time(time: Nanos, latest: Nanos) -> Nanos {
    if time < i64::MAX as Nanos { time } else { latest }
}

impl<W> Sink for Converter<'_, W> {
    #[inline]
    fn record(&mut self, record: Record<'_>) -> Result<()> {
        if let Record::Counts(origin, counts, sample) = record {
            self.tracker.counts(origin, counts)?;
            self.tracker.parts().0.trim();
            self.align();
            return sample.map_or(Ok(()), |sample| self.sample(origin, counts, sample));
        }
        self.tracker.record(record)?;
        self.align();
        match record {
            Record::Branches(origin, stack) => {
                let Some(time) = self.time_of(origin) else { return Ok(()) };
                let (counters, lanes) = self.tracker.parts();
                if lanes.selector_mut().keeps(origin, stack.event) {
                    let lane = lanes.lane_at(origin)?;
                    self.branches.add((time, lane), origin, stack, &mut self.symbolizer, counters.canvas, lanes);
                }
                return counters.canvas.send();
            }
            Record::About(about) => {
                let highest = about.topology.keys().next_back().copied().unwrap_or(0);
                self.tracker.parts().0.canvas.cpu_digits = highest.to_string().len().max(2);
            }
            Record::Event(_, event) => self.samples.iter_mut().for_each(|samples| samples.declare(event)),
            Record::Totals(_) => self.has_totals = true,
            _ => {}
        }
        self.symbolizer.observe(&record);
        Ok(())
    }

    fn block(&mut self, block: &Block) -> Result<()> {
        if !self.tracker.takes_whole(block) {
            return block.unroll(self);
        }
        self.tracker.block(block)?;
        self.tracker.parts().0.trim();
        let Converter { tracker, symbolizer, samples, latest, .. } = self;
        let Some(samples) = samples.as_mut().filter(|_| block.fields.pc) else {
            self.latest = block.rows.iter().fold(self.latest, |latest, row| shown_time(row.time, latest));
            return Ok(());
        };
        let canvas = &mut *tracker.parts().0.canvas;
        *latest = samples.add_block(block, *latest, symbolizer, canvas)?;
        canvas.send()
    }

    fn wants(&self) -> Wants {
        self.wants
    }
}
