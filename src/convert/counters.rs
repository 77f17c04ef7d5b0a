//! Draws all that the tracker makes of a recording: rates, values, metrics and gaps.

use super::canvas::{Canvas, Names};
use super::event_tracks::EventTracks;
use super::gap_tracks::GapTracks;
use super::metric_tracks::MetricTracks;
use super::overview::{Overview, Step};
use crate::Result;
use crate::metrics::{Bound, MetricOptions, Processor, Signal, bind, require_events};
use crate::record::{Event, EventId, EventKind, Method, Nanos, NoteKind};
use crate::track::{Flaw, FlawKind, Interval, LaneId, Lanes, Timeline, Tracked, Undrawn};

/// The counter tracks of one recording.
pub(super) struct Counters<'a> {
    /// By event id; `None` for events that were not selected.
    events: Vec<Option<EventTracks>>,
    metrics: MetricTracks,
    /// How many of `events` the metrics were last bound to.
    bound_events: usize,
    names: Names,
    gaps: GapTracks,
    completed: Vec<Interval>,
    options: &'a MetricOptions,
    pub processor: Processor,
    bucket: Option<Nanos>,
}

/// A [`Timeline`] that draws the counter tracks on a canvas.
pub(super) struct Drawing<'a, 'b, W> {
    counters: &'a mut Counters<'b>,
    canvas: &'a mut Canvas<W>,
}

impl<'b> Counters<'b> {
    pub fn new(options: &'b MetricOptions, bucket: Option<Nanos>) -> Self {
        let (events, metrics, names, completed, processor) = Default::default();
        Counters {
            events,
            metrics,
            bound_events: 0,
            names,
            gaps: GapTracks::new(),
            completed,
            options,
            processor,
            bucket,
        }
    }

    /// Makes any buckets at least so wide. No interval may have come yet.
    pub fn widen_buckets(&mut self, least: Nanos) {
        self.bucket = self.bucket.map(|width| if width == 0 { 0 } else { width * least.div_ceil(width).max(1) });
        self.events.iter_mut().flatten().for_each(|tracks| tracks.bucket = self.bucket);
    }

    pub fn on<'a, W>(&'a mut self, canvas: &'a mut Canvas<W>) -> Drawing<'a, 'b, W> {
        Drawing { counters: self, canvas }
    }

    /// Finds the metrics that newly declared events allow, as when a later run adds `instructions`.
    /// Among thousands of events it waits for several new ones, so that the time stays linear.
    #[inline]
    fn bind_new_events<W>(&mut self, canvas: &mut Canvas<W>, lanes: &Lanes) -> Result<()> {
        let has_new_events = self.events.len() > self.bound_events + self.bound_events / 128;
        if has_new_events { self.bind(false, canvas, lanes).map(drop) } else { Ok(()) }
    }

    /// Gives the reasons for missing metrics. A formula that lacks an event is an error only once the events `are_all` there.
    #[cold]
    fn bind<W>(&mut self, are_all: bool, canvas: &mut Canvas<W>, lanes: &Lanes) -> Result<Vec<String>> {
        self.bound_events = self.events.len();
        let events: Vec<_> =
            (0..).zip(&self.events).filter_map(|(id, tracks)| Some((EventId(id), &tracks.as_ref()?.event))).collect();
        let is_usable = |event: &Event| event.kind == EventKind::Count && event.method != Method::PeriodUnknown;
        let events: Vec<_> = events.into_iter().filter(|(_, event)| is_usable(event)).collect();
        let signals: Vec<Signal<'_>> = events.iter().map(|(_, event)| Signal::from(*event)).collect();
        for formula in self.options.formulas.iter().filter(|_| are_all) {
            require_events(&signals, formula, self.options, &self.processor)?;
        }
        let Bound { metrics, notes } = bind(&signals, self.options, &self.processor)?;
        self.metrics.add_new(metrics, &events, &mut self.names, canvas, lanes);
        for (id, tracks) in (0..).zip(&mut self.events) {
            if let Some(tracks) = tracks {
                tracks.rates.beneath = self.metrics.repeating(EventId(id), canvas);
                tracks.cap_if_clock(lanes);
            }
        }
        Ok(notes)
    }

    /// Draws the sums and buckets that are complete.
    #[inline(never)]
    fn draw_completed<W>(&mut self, canvas: &mut Canvas<W>, lanes: &Lanes) -> Result<()> {
        for interval in self.completed.drain(..) {
            if let Some(tracks) = &mut self.events[interval.event.index()] {
                tracks.draw(&interval, canvas, lanes);
            }
            self.metrics.add(std::iter::once(interval), canvas, lanes);
            canvas.send_curves()?;
        }
        canvas.send()
    }

    /// Adds an interval to its lane's sum or buckets, and draws those that it completes.
    #[inline]
    fn reshape<W>(&mut self, interval: &Interval, canvas: &mut Canvas<W>, lanes: &Lanes) -> Result<()> {
        let Some(tracks) = &mut self.events[interval.event.index()] else { return Ok(()) };
        tracks.add_to_overview(interval, lanes);
        tracks.shape(interval.lane, lanes).add(interval, &mut self.completed)?;
        if self.completed.is_empty() { Ok(()) } else { self.draw_completed(canvas, lanes) }
    }

    /// Draws what is still held, and the `All` tracks. Adds a note where a track misses much of its total.
    pub fn finish<W>(mut self, tracked: &mut Tracked, canvas: &mut Canvas<W>, lanes: &Lanes) -> Result<()> {
        tracked
            .notes
            .extend(self.bind(true, canvas, lanes)?.into_iter().map(|message| NoteKind::MissingMetric.info(message)));
        let mut shapes: Vec<_> = self.events.iter_mut().flatten().flat_map(EventTracks::take_shapes).collect();
        shapes.sort_by_key(|(lane, _)| lane.0);
        for shapes in shapes.chunk_by_mut(|a, b| a.0 == b.0) {
            // A metric needs its inputs side by side, in order of time.
            self.completed.extend(shapes.iter_mut().flat_map(|(_, shape)| shape.finish()));
            self.completed.sort_by_key(|interval| interval.start);
            self.draw_completed(canvas, lanes)?;
        }
        let mut undrawn = Vec::new();
        for (tracks, totals) in
            self.events.iter_mut().flatten().zip(&tracked.events).filter(|(tracks, _)| tracks.is_shown())
        {
            tracks.finish(canvas);
            // Impossible counts have a warning of their own.
            let missing = tracks.undrawn.saturating_sub(totals.impossible);
            if missing > totals.total / 100 {
                undrawn.push(format!(
                    "{:.0}% of {}",
                    100.0 * missing as f64 / totals.total as f64,
                    tracks.rates.subject
                ));
            }
        }
        if let Some((last, others)) = undrawn.split_last() {
            let shares =
                if others.is_empty() { format!("{last} is") } else { format!("{} and {last} are", others.join(", ")) };
            let message = format!("{shares} not drawn, because the recording does not say when those counts began");
            tracked.notes.push(NoteKind::LeftOut.info(message));
        }
        let overview = |ids: &[EventId]| -> Vec<Vec<Step>> {
            let cell_width = |id: &EventId| self.events[id.index()].as_ref()?.overview.as_ref()?.cell_width();
            let width = ids.iter().filter_map(cell_width).max();
            let steps = |id: &EventId| {
                let overview = self.events[id.index()].as_mut()?.overview.as_mut()?;
                width.inspect(|&width| overview.coarsen_to(width));
                Some(overview.steps())
            };
            ids.iter().map(steps).map(Option::unwrap_or_default).collect()
        };
        self.metrics.finish(overview, canvas, lanes)?;
        self.gaps.finish(canvas);
        Ok(())
    }
}

impl<W> Timeline for Drawing<'_, '_, W> {
    fn event(&mut self, id: EventId, event: &Event) {
        let Counters { events, names, bucket, .. } = self.counters;
        events.resize_with(id.index(), || None);
        events.push(Some(EventTracks::new(event, &names.unique(event.label()), *bucket)));
    }

    #[inline]
    fn intervals(&mut self, intervals: impl Iterator<Item = Interval> + Clone, lanes: &Lanes) -> Result<()> {
        let Drawing { counters, canvas } = self;
        counters.bind_new_events(canvas, lanes)?;
        let Some(first) = intervals.clone().next() else { return Ok(()) };
        if let Some(step) = counters.events[first.event.index()].as_mut().and_then(|tracks| tracks.running_step(&first))
        {
            for Interval { event, .. } in intervals.clone() {
                counters.events[event.index()].iter_mut().for_each(|tracks| tracks.add_running(step.clone(), lanes));
            }
        }
        if counters.bucket > Some(0) || lanes.is_sum(first.lane) {
            return intervals.into_iter().try_for_each(|interval| counters.reshape(&interval, canvas, lanes));
        }
        for interval in intervals.clone() {
            let Some(tracks) = &mut counters.events[interval.event.index()] else { continue };
            // A rare event is 0 in most readings of its group. A curve rests at 0 where nothing is drawn.
            let needs_zeros = || tracks.overview.is_none() || canvas.has_rows || counters.metrics.uses(interval.event);
            if interval.amount > 0.0 || needs_zeros() {
                tracks.add_to_overview(&interval, lanes);
                tracks.draw(&interval, canvas, lanes);
            }
        }
        counters.metrics.add(intervals, canvas, lanes);
        canvas.send_curves()
    }

    fn undrawn(&mut self, undrawn: &Undrawn, lanes: &Lanes) -> Result<()> {
        self.counters.bind_new_events(self.canvas, lanes)?;
        if let Some(tracks) = self.counters.events[undrawn.event.index()].as_mut().filter(|tracks| tracks.is_shown()) {
            tracks.undrawn(undrawn, self.canvas, lanes);
        }
        self.canvas.send()
    }

    fn reading(&mut self, event: EventId, lane: LaneId, time: Nanos, value: u64, lanes: &Lanes) -> Result<()> {
        if let Some(tracks) = &mut self.counters.events[event.index()] {
            tracks.values.reading(lane, time, tracks.event.in_units(value as f64), self.canvas, lanes);
        }
        self.canvas.send()
    }

    fn flaw(&mut self, flaw: &Flaw, lanes: &Lanes) -> Result<()> {
        let Drawing { counters, canvas } = self;
        let overview = || Overview::new(lanes.begin(), None, true);
        // A report may not have declared all its events yet, and its ratios skip what was not counted anyway.
        if flaw.kind != FlawKind::NotCounted {
            counters.bind_new_events(canvas, lanes)?;
        }
        counters.metrics.add_flaw(flaw, overview);
        let event = flaw.event.and_then(|id| Some(counters.events[id.index()].as_ref()?.rates.subject.as_str()));
        counters.gaps.add(flaw, event, overview, canvas, lanes);
        canvas.send()
    }

    fn run_end(&mut self) -> Result<()> {
        self.counters.events.iter_mut().flatten().for_each(|tracks| tracks.values.end_run());
        Ok(())
    }
}
