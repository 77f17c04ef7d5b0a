//! Draws all that the tracker makes of a recording: rates, values, metrics and gaps.

use super::canvas::{Canvas, Columns, Names};
use super::event_tracks::EventTracks;
use super::gap_tracks::GapTracks;
use super::metric_tracks::MetricTracks;
use super::profile::{Profile, Step};
use crate::Result;
use crate::metrics::Formula;
use crate::record::{Event, EventId, Nanos};
use crate::track::{Flaw, FlawKind, Interval, LaneId, Lanes, Strip, Timeline, Undrawn};

pub(super) struct Counters<'a, W> {
    pub canvas: &'a mut Canvas<W>,
    /// By event id; `None` for those that were not selected.
    events: Vec<Option<EventTracks>>,
    metrics: MetricTracks,
    /// How many of `events` the metrics were last bound to.
    bound_events: usize,
    names: Names,
    gaps: GapTracks,
    columns: Columns,
    formulas: &'a [Formula],
    bucket: Option<Nanos>,
}

/// Draws one of a lane's final intervals, and the metrics that it completes.
#[inline(always)]
fn draw<W>(
    interval: &Interval,
    tracks: &mut EventTracks,
    index: usize,
    metrics: &mut MetricTracks,
    canvas: &mut Canvas<W>,
    lanes: &Lanes,
) -> Result<()> {
    tracks.draw(index, interval, canvas, lanes);
    metrics.add(interval, true, canvas, lanes);
    canvas.send_curves()
}

/// Gives an interval to its lane's shape, and draws those that come out of it.
#[inline(never)]
fn reshape<W>(
    interval: Interval,
    tracks: &mut EventTracks,
    index: usize,
    metrics: &mut MetricTracks,
    canvas: &mut Canvas<W>,
    lanes: &Lanes,
) -> Result<()> {
    let Some(mut shape) = tracks.lanes[index].shape.take() else { return Ok(()) };
    let outcome = shape.add(&interval, |interval| draw(interval, tracks, index, metrics, canvas, lanes));
    tracks.lanes[index].shape = Some(shape);
    outcome
}

impl<'a, W> Counters<'a, W> {
    pub fn new(canvas: &'a mut Canvas<W>, formulas: &'a [Formula], bucket: Option<Nanos>) -> Self {
        Counters {
            canvas,
            events: Vec::new(),
            metrics: MetricTracks::default(),
            bound_events: 0,
            names: Names::default(),
            gaps: GapTracks::new(),
            columns: Columns::default(),
            formulas,
            bucket,
        }
    }

    /// To be called once the tracker has taken a record or a whole block, so that no event is ahead of another.
    #[inline]
    pub fn trim(&mut self) {
        self.metrics.trim();
    }

    /// Finds the metrics that newly declared events allow, as when a later run adds `instructions`.
    /// Among thousands of events it waits for several new ones, so that the time stays linear.
    #[inline]
    fn bind_new_events(&mut self, lanes: &Lanes) -> Result<()> {
        if self.events.len() > self.bound_events + self.bound_events / 128 { self.bind(false, lanes) } else { Ok(()) }
    }

    #[cold]
    fn bind(&mut self, are_all: bool, lanes: &Lanes) -> Result<()> {
        self.bound_events = self.events.len();
        let events: Vec<_> =
            (0..).zip(&self.events).filter_map(|(id, tracks)| Some((EventId(id), &tracks.as_ref()?.event))).collect();
        self.metrics.bind(&events, self.formulas, are_all, &mut self.names, lanes)?;
        for (id, tracks) in (0..).zip(&mut self.events) {
            if let Some(tracks) = tracks {
                tracks.rates.repeats = self.metrics.repeating(EventId(id), self.canvas);
                if self.bucket != Some(0) {
                    tracks.cap_if_clock(lanes);
                }
            }
        }
        Ok(())
    }

    pub fn finish(mut self, lanes: &Lanes) -> Result<&'a mut Canvas<W>> {
        self.bind(true, lanes)?;
        let metrics = &mut self.metrics;
        for tracks in self.events.iter_mut().flatten() {
            for index in 0..tracks.lanes.len() {
                for interval in tracks.lanes[index].shape.take().map(|shape| shape.finish()).unwrap_or_default() {
                    tracks.draw(index, &interval, self.canvas, lanes);
                    metrics.add(&interval, false, self.canvas, lanes);
                }
                self.canvas.send()?;
            }
            tracks.finish(self.canvas);
        }
        let overview = |ids: &[EventId]| -> Vec<Vec<Step>> {
            let width =
                ids.iter().filter_map(|id| self.events[id.index()].as_ref()?.overview.as_ref()?.cell_width()).max();
            let steps = |id: &EventId| {
                let overview = self.events[id.index()].as_mut()?.overview.as_mut()?;
                width.inspect(|&width| overview.coarsen_to(width));
                Some(overview.steps())
            };
            ids.iter().map(steps).map(Option::unwrap_or_default).collect()
        };
        self.metrics.finish(overview, self.canvas, lanes)?;
        self.gaps.finish(self.canvas);
        Ok(self.canvas)
    }
}

impl<W> Timeline for Counters<'_, W> {
    fn event(&mut self, id: EventId, event: &Event) {
        self.events.resize_with(id.index(), || None);
        self.events.push(Some(EventTracks::new(event, &self.names.unique(event.label()))));
    }

    #[inline(always)]
    fn interval(&mut self, interval: &Interval, lanes: &Lanes) -> Result<()> {
        self.bind_new_events(lanes)?;
        let metrics = &mut self.metrics;
        let Some(tracks) = &mut self.events[interval.event.index()] else { return Ok(()) };
        let index = tracks.lane(interval.lane, self.bucket, lanes);
        // A rare event is 0 in most of a frequent one's readings.
        if interval.amount == 0.0
            && interval.timing.is_none()
            && !self.canvas.has_rows
            && !metrics.uses(interval.event)
            && tracks.stays_at_zero(index, interval.end, self.canvas)
        {
            return Ok(());
        }
        tracks.add_to_overviews(index, interval, self.bucket, lanes);
        if tracks.lanes[index].shape.is_some() {
            // A copy, so that only this branch needs the interval in memory.
            return reshape(Interval { ..*interval }, tracks, index, metrics, self.canvas, lanes);
        }
        draw(interval, tracks, index, metrics, self.canvas, lanes)
    }

    fn strip(&mut self, strip: &Strip, lanes: &Lanes) -> Result<()> {
        if self.canvas.has_rows || self.bucket.is_some_and(|width| width > 0) || lanes.is_sum(strip.lane) {
            return strip.unroll(self, lanes);
        }
        self.bind_new_events(lanes)?;
        let metrics = &mut self.metrics;
        let end = strip.rows.last().map_or(0, |row| row.end);
        self.columns.tracks.clear();
        self.columns.values.clear();
        for (column, event) in strip.events.iter().enumerate() {
            if let Some(tracks) = &mut self.events[event.index()] {
                let index = tracks.lane(strip.lane, self.bucket, lanes);
                let is_idle = strip.totals[column] == 0 && !strip.has_timing() && !metrics.uses(*event);
                if !(is_idle && tracks.stays_at_zero(index, end, self.canvas)) {
                    tracks.add_column(index, strip, column, &mut self.columns, self.canvas, lanes);
                }
            }
        }
        metrics.add_strip(strip, &mut self.columns, self.canvas, lanes);
        self.canvas.draw_strip(strip, &self.columns);
        self.canvas.send_curves()
    }

    fn undrawn(&mut self, undrawn: &Undrawn, lanes: &Lanes) -> Result<()> {
        self.bind_new_events(lanes)?;
        if let Some(tracks) = &mut self.events[undrawn.event.index()] {
            let index = tracks.lane(undrawn.lane, self.bucket, lanes);
            tracks.undrawn(index, undrawn, self.canvas, lanes);
        }
        self.canvas.send()
    }

    fn reading(&mut self, event: EventId, lane: LaneId, time: Nanos, value: u64, lanes: &Lanes) -> Result<()> {
        if let Some(tracks) = &mut self.events[event.index()] {
            let index = tracks.lane(lane, self.bucket, lanes);
            tracks.reading(index, time, value, self.canvas, lanes);
        }
        self.canvas.send()
    }

    fn flaw(&mut self, flaw: &Flaw, lanes: &Lanes) -> Result<()> {
        let overview = || Profile::overview(lanes.begin(), None, true);
        // A report may not have declared all its events yet, and its ratios skip what was not counted anyway.
        if flaw.kind != FlawKind::NotCounted {
            self.bind_new_events(lanes)?;
        }
        self.metrics.add_flaw(flaw, overview);
        let event = flaw.event.and_then(|id| Some(self.events[id.index()].as_ref()?.rates.subject.clone()));
        self.gaps.add(flaw, event.as_deref(), overview, self.canvas, lanes);
        self.canvas.send()
    }

    fn run_end(&mut self) -> Result<()> {
        self.events.iter_mut().flatten().for_each(EventTracks::end_run);
        Ok(())
    }
}
