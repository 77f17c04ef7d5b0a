//! Draws all that the tracker makes of a recording: rates, values, metrics and gaps.

use super::canvas::Canvas;
use super::event_tracks::EventTracks;
use super::gap_tracks::GapTracks;
use super::metric_tracks::MetricTracks;
use super::profile::{Profile, Step};
use super::shape::FINEST_CELL;
use crate::Result;
use crate::metrics::Formula;
use crate::record::{Event, EventId, Method, Nanos};
use crate::track::{Flaw, Interval, LaneId, Lanes, Timeline, Undrawn};

pub(super) struct Counters<'a, W> {
    pub canvas: &'a mut Canvas<W>,
    /// By event id; `None` for those that were not selected.
    events: Vec<Option<EventTracks>>,
    /// Found once the first interval shows that the events are declared.
    metrics: Option<MetricTracks>,
    gaps: GapTracks,
    formulas: &'a [Formula],
    bucket: Option<Nanos>,
}

/// An overview whose cells line up with the buckets.
pub(super) fn new_overview(bucket: Option<Nanos>, keeps_edges: bool, lanes: &Lanes) -> Profile {
    let bucket = bucket.filter(|&width| width > 0);
    Profile::new(lanes.begin(), bucket.unwrap_or(FINEST_CELL), keeps_edges && bucket.is_none())
}

#[inline(always)]
fn bound<'a>(
    metrics: &'a mut Option<MetricTracks>,
    events: &[Option<EventTracks>],
    formulas: &[Formula],
) -> Result<&'a mut MetricTracks> {
    match metrics {
        Some(metrics) => Ok(metrics),
        None => Ok(metrics.insert(bind(events, formulas)?)),
    }
}

#[cold]
fn bind(events: &[Option<EventTracks>], formulas: &[Formula]) -> Result<MetricTracks> {
    let events: Vec<_> =
        (0..).zip(events).filter_map(|(id, tracks)| Some((EventId(id), &tracks.as_ref()?.event))).collect();
    MetricTracks::new(&events, formulas)
}

impl<'a, W> Counters<'a, W> {
    pub fn new(canvas: &'a mut Canvas<W>, formulas: &'a [Formula], bucket: Option<Nanos>) -> Self {
        Counters { canvas, events: Vec::new(), metrics: None, gaps: GapTracks::new(), formulas, bucket }
    }

    pub fn finish(mut self, lanes: &Lanes) -> Result<&'a mut Canvas<W>> {
        let metrics = bound(&mut self.metrics, &self.events, self.formulas)?;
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
        self.metrics.map_or(Ok(()), |metrics| metrics.finish(overview, self.canvas, lanes))?;
        self.gaps.finish(self.canvas);
        Ok(self.canvas)
    }
}

impl<W> Timeline for Counters<'_, W> {
    fn event(&mut self, id: EventId, event: &Event) {
        self.events.resize_with(id.index(), || None);
        self.events.push(Some(EventTracks::new(event)));
    }

    #[inline]
    fn interval(&mut self, interval: &Interval, lanes: &Lanes) -> Result<()> {
        let metrics = bound(&mut self.metrics, &self.events, self.formulas)?;
        let Some(tracks) = &mut self.events[interval.event.index()] else { return Ok(()) };
        let index = tracks.lane(interval.lane, self.bucket, lanes);
        // A rare event is 0 in most of a frequent one's readings.
        if interval.amount == 0.0
            && interval.timing.is_none()
            && !self.canvas.has_rows
            && !metrics.uses(interval.event)
            && tracks.stays_at_zero(index, interval.end)
        {
            return Ok(());
        }
        // Reports that say when each interval began share their edges among all lanes.
        let keeps_edges = tracks.event.method == Method::Counted;
        let overview = || new_overview(self.bucket, keeps_edges, lanes);
        tracks.overview.get_or_insert_with(overview).add(interval.into());
        if let Some(timing) = interval.timing {
            tracks.add_timing(index, interval, timing, overview);
        }
        let mut draw = |tracks: &mut EventTracks, interval: &Interval| {
            tracks.draw(index, interval, self.canvas, lanes);
            metrics.add(interval, true, self.canvas, lanes);
            self.canvas.send()
        };
        let Some(mut shape) = tracks.lanes[index].shape.take() else { return draw(tracks, interval) };
        let outcome = shape.add(interval, |interval| draw(tracks, interval));
        tracks.lanes[index].shape = Some(shape);
        outcome
    }

    fn undrawn(&mut self, undrawn: &Undrawn, lanes: &Lanes) -> Result<()> {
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
        let overview = || new_overview(None, true, lanes);
        // A report may not have declared all its events yet, and its ratios skip what was not counted anyway.
        if self.metrics.is_some() || flaw.kind != crate::track::FlawKind::NotCounted {
            bound(&mut self.metrics, &self.events, self.formulas)?
                .add_flaw(flaw.event, flaw.lane, &flaw.span, overview);
        }
        let event = flaw.event.and_then(|id| Some(self.events[id.index()].as_ref()?.event.label()));
        self.gaps.add(flaw, event.as_deref(), overview, self.canvas, lanes);
        self.canvas.send()
    }

    fn run_end(&mut self) -> Result<()> {
        self.events.iter_mut().flatten().for_each(EventTracks::end_run);
        Ok(())
    }
}
