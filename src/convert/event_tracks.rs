//! The tracks of one event: one for each lane, under one for all.

use super::canvas::{Canvas, Cap, Columns, Family, LaneIndex};
use super::profile::{Profile, Step};
use super::shape::Shape;
use crate::record::{Event, EventKind, Method, Nanos, Timing};
use crate::track::{Interval, LaneId, Lanes, Strip, Undrawn, is_clock};
use crate::write::{Row, TrackId, TrackKind, TrackPlace};

const MAX_OVERVIEW_READINGS: usize = 1000;
/// A task's counters on different CPUs are read at different times, which alone can cost this much.
const MULTIPLEXED_BELOW: f64 = 0.99;
/// How many group reads one value of the running share is made from.
const READS_PER_SHARE: u32 = 8;

pub(super) struct EventTracks {
    pub event: Event,
    pub rates: Family,
    values: Family,
    /// Turns an amount per nanosecond into units per second.
    rate_factor: f64,
    pub overview: Option<Profile>,
    pub lanes: Vec<LaneTrack>,
    lane_index: LaneIndex,
    /// Every `reading_stride`th reading, and the latest.
    readings: Vec<(Nanos, f64)>,
    reading_stride: u64,
    readings_seen: u64,
    /// The sum of this run's totals that have no interval, and the earliest of their times.
    run_total: Option<(Nanos, u64)>,
    running: Option<Profile>,
}

pub(super) struct LaneTrack {
    lane: LaneId,
    /// `None` where intervals are drawn as they come.
    pub shape: Option<Box<Shape>>,
    curve: Option<TrackId>,
    value_curve: Option<TrackId>,
    /// Times that have not been added to the running share yet: since when, their sum, and how many.
    timing: Option<(Nanos, Timing, u32)>,
}

impl EventTracks {
    /// `label` is what the tracks call the event.
    pub fn new(event: &Event, label: &str) -> Self {
        let unit = if event.method == Method::PeriodUnknown { "samples" } else { event.unit.as_deref().unwrap_or("") };
        let how = match event.method {
            Method::Counted => "counted",
            Method::Read { .. } => "read at each sample",
            Method::Sampled { .. } | Method::PeriodUnknown => "sampled",
        };
        let (value_unit, value_description) = match event.kind {
            EventKind::Value => (unit, "A reading, shown from its own time."),
            EventKind::Count => {
                (if unit.is_empty() { "total" } else { unit }, "The total of a run whose start is not recorded.")
            }
        };
        // Clocks count nanoseconds, which goes without saying.
        let rate_unit = format!("{}/s", if unit == "ns" { "" } else { unit });
        let rates = Family::new(label, TrackKind::Rate, rate_unit, format!("The rate per second, {how}."));
        EventTracks {
            event: event.clone(),
            rates,
            values: Family::new(label, TrackKind::Value, value_unit, value_description),
            rate_factor: event.in_units(1e9),
            overview: None,
            lanes: Vec::new(),
            lane_index: LaneIndex::default(),
            readings: Vec::new(),
            reading_stride: 1,
            readings_seen: 0,
            run_total: None,
            running: None,
        }
    }

    /// Keeps a sampled clock below the CPUs that it had.
    pub fn cap_if_clock(&mut self, lanes: &Lanes) {
        if matches!(self.event.method, Method::Sampled { .. } | Method::Read { .. }) && is_clock(&self.event) {
            self.rates.cap = Some(Cap::of_clock(lanes.machine_cpus()));
        }
    }

    #[inline(always)]
    pub fn lane(&mut self, lane: LaneId, bucket: Option<Nanos>, lanes: &Lanes) -> usize {
        self.lane_index.get_or_insert_with(lane, || {
            let shape = Shape::new(bucket, lanes.begin(), lanes.is_sum(lane)).map(Box::new);
            self.lanes.push(LaneTrack { lane, shape, curve: None, value_curve: None, timing: None });
            self.lanes.len() - 1
        })
    }

    /// If the lane's curve is at 0, lets it stay there until `end`.
    #[inline(always)]
    pub fn stays_at_zero<W>(&self, index: usize, end: Nanos, canvas: &mut Canvas<W>) -> bool {
        let LaneTrack { shape, curve, .. } = &self.lanes[index];
        shape.is_none() && curve.is_some_and(|track| canvas.stays_at_zero(track, end))
    }

    /// Draws one of a lane's final intervals.
    #[inline(always)]
    pub fn draw<W>(&mut self, index: usize, interval: &Interval, canvas: &mut Canvas<W>, lanes: &Lanes) {
        let (track, count) = (self.rate_track(index, canvas, lanes), (interval.count, self.event.decimals));
        canvas.draw(track, interval.start..interval.end, self.rate(interval), Some(count));
    }

    /// Adds one of a strip's columns to the overviews, and its rates to `columns`.
    #[inline(never)]
    pub fn add_column<W>(
        &mut self,
        index: usize,
        strip: &Strip,
        column: usize,
        columns: &mut Columns,
        canvas: &mut Canvas<W>,
        lanes: &Lanes,
    ) {
        let new_profile = || Profile::overview(lanes.begin(), None, false);
        self.overview
            .get_or_insert_with(new_profile)
            .add_all(strip.column(column).map(|interval| Step::from(&interval)));
        if strip.has_timing() {
            self.add_to_running_share(index, strip.column(column), new_profile);
        }
        columns.tracks.push(self.rate_track(index, canvas, lanes));
        columns.values.extend(strip.column(column).map(|interval| self.rate(&interval)));
    }

    #[inline(always)]
    fn rate_track<W>(&mut self, index: usize, canvas: &mut Canvas<W>, lanes: &Lanes) -> TrackId {
        let LaneTrack { lane, curve, .. } = &mut self.lanes[index];
        *curve.get_or_insert_with(|| canvas.lane_track(&mut self.rates, *lane, lanes))
    }

    #[inline(always)]
    fn rate(&self, interval: &Interval) -> f64 {
        interval.amount * self.rate_factor / interval.nanos()
    }

    /// Adds an interval to the `All` track, and its times to the running share.
    #[inline(always)]
    pub fn add_to_overviews(&mut self, index: usize, interval: &Interval, bucket: Option<Nanos>, lanes: &Lanes) {
        // Reports that say when each interval began share their edges among all lanes.
        let keeps_edges = self.event.method == Method::Counted;
        let new_profile = move || Profile::overview(lanes.begin(), bucket, keeps_edges);
        self.overview.get_or_insert_with(new_profile).add(interval.into());
        if interval.timing.is_some() {
            self.add_to_running_share(index, std::iter::once(*interval), new_profile);
        }
    }

    #[inline(always)]
    fn add_to_running_share(
        &mut self,
        index: usize,
        intervals: impl Iterator<Item = Interval>,
        new_profile: impl Fn() -> Profile,
    ) {
        let (is_counted, mut held) = (self.event.method == Method::Counted, self.lanes[index].timing);
        for Interval { start, end, timing, .. } in intervals {
            let Some(timing) = timing else { continue };
            let (since, sum, reads) = held.get_or_insert((start, Timing::default(), 0));
            sum.add(timing);
            *reads += 1;
            if (is_counted || *reads >= READS_PER_SHARE) && *since < end {
                let span = if is_counted { start } else { *since }..end;
                let step = Step::new(span, sum.running as f64, sum.enabled as f64);
                self.running.get_or_insert_with(&new_profile).add(step);
                held = Some((end, Timing::default(), 0));
            }
        }
        self.lanes[index].timing = held;
    }

    pub fn undrawn<W>(&mut self, index: usize, undrawn: &Undrawn, canvas: &mut Canvas<W>, lanes: &Lanes) {
        let count = Some((undrawn.count, self.event.decimals));
        match undrawn.time {
            Some(time) if undrawn.is_total => {
                self.show(index, time, undrawn.count, count, canvas, lanes);
                let (earliest, sum) = self.run_total.unwrap_or((time, 0));
                self.run_total = Some((earliest.min(time), sum + undrawn.count));
            }
            _ if canvas.has_rows => {
                let track = self.rate_track(index, canvas, lanes);
                canvas.row(Row { track, start: None, end: undrawn.time, count, value: None });
            }
            _ => {}
        }
    }

    pub fn reading<W>(&mut self, index: usize, time: Nanos, value: u64, canvas: &mut Canvas<W>, lanes: &Lanes) {
        self.show(index, time, value, None, canvas, lanes);
        self.add_to_readings(time, value);
    }

    pub fn end_run(&mut self) {
        if let Some((time, total)) = self.run_total.take() {
            self.add_to_readings(time, total);
        }
    }

    fn show<W>(
        &mut self,
        index: usize,
        time: Nanos,
        value: u64,
        count: Option<(u64, u8)>,
        canvas: &mut Canvas<W>,
        lanes: &Lanes,
    ) {
        let LaneTrack { lane, value_curve, .. } = &mut self.lanes[index];
        let track = *value_curve.get_or_insert_with(|| canvas.lane_track(&mut self.values, *lane, lanes));
        canvas.show(track, time, self.event.in_units(value as f64), count);
    }

    fn add_to_readings(&mut self, time: Nanos, value: u64) {
        // The latest reading is there only until the next one comes, unless its turn keeps it.
        if self.readings_seen > 0 && !(self.readings_seen - 1).is_multiple_of(self.reading_stride) {
            self.readings.pop();
        }
        if self.readings.len() == MAX_OVERVIEW_READINGS {
            self.readings = self.readings.iter().copied().step_by(2).collect();
            self.reading_stride *= 2;
        }
        self.readings.push((time, self.event.in_units(value as f64)));
        self.readings_seen += 1;
    }

    /// Closes the lanes' curves, and draws the overviews.
    pub fn finish<W>(&mut self, canvas: &mut Canvas<W>) {
        self.lanes.iter().filter_map(|lane| lane.curve).for_each(|curve| canvas.close(curve));
        if let Some(overview) = &mut self.overview {
            let parent = canvas.parent(&mut self.rates);
            let rate = |step: Step| {
                (step.span.clone(), step.sum * self.rate_factor / (step.span.end - step.span.start) as f64)
            };
            canvas.draw_all(parent, overview.steps().into_iter().map(rate));
            let shares = self.running.as_mut().map(Profile::steps).unwrap_or_default();
            if shares.iter().map(|step| step.sum - step.weight * MULTIPLEXED_BELOW).sum::<f64>() < 0.0 {
                let own = Family::new(
                    format!("{} running", self.rates.subject),
                    TrackKind::Metric,
                    "%",
                    "The share of the time that the counter was on the PMU.",
                );
                let track = canvas.track(Some(parent), TrackPlace::Nowhere(-2), &own);
                canvas.draw_all(
                    track,
                    shares
                        .into_iter()
                        .filter(|step| step.weight > 0.0)
                        .map(|step| (step.span, (100.0 * step.sum / step.weight).min(100.0))),
                );
            }
        }
        self.readings.sort_by_key(|(time, _)| *time);
        for &(time, value) in &self.readings {
            let parent = canvas.parent(&mut self.values);
            canvas.show(parent, time, value, None);
        }
    }
}
