//! The tracks of one event: one for each lane, under one for all.

use super::by_lane::ByLane;
use super::canvas::{Canvas, Cap, Family};
use super::overview::{Overview, Step};
use super::shape::Shape;
use super::values::ValueTracks;
use crate::convert::write::{Row, TrackId, TrackKind, TrackPlace};
use crate::record::{Event, EventKind, Method, Nanos, Timing};
use crate::track::{Interval, LaneId, Lanes, Undrawn, is_clock};

/// A task's counters on different CPUs are read at different times, which alone can cost this much.
const MULTIPLEXED_BELOW: f64 = 0.99;
/// How many group reads one value of the running share is made from.
const READS_PER_SHARE: u32 = 8;

pub(super) struct EventTracks {
    pub event: Event,
    pub rates: Family,
    pub values: ValueTracks,
    pub overview: Option<Overview>,
    /// The sum of the counts that no track shows.
    pub undrawn: u64,
    /// Turns an amount per nanosecond into units per second.
    rate_factor: f64,
    pub bucket: Option<Nanos>,
    curves: ByLane<TrackId>,
    shapes: ByLane<(LaneId, Shape)>,
    /// The share of the time that the counter ran, and each lane's times that have yet to be added to it.
    running: Option<Overview>,
    recent_reads: ByLane<RecentReads>,
}

struct RecentReads {
    since: Nanos,
    timing: Timing,
    number: u32,
}

impl EventTracks {
    /// `label` is what the tracks call the event.
    pub fn new(event: &Event, label: &str, bucket: Option<Nanos>) -> Self {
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
        EventTracks {
            event: event.clone(),
            rates: Family::new(label, TrackKind::Rate, rate_unit, format!("The rate per second, {how}.")),
            values: ValueTracks::new(Family::new(label, TrackKind::Value, value_unit, value_description)),
            overview: None,
            undrawn: 0,
            rate_factor: event.in_units(1e9),
            bucket,
            curves: ByLane::default(),
            shapes: ByLane::default(),
            running: None,
            recent_reads: ByLane::default(),
        }
    }

    /// The halves of a figure that perf printed only feed its metric.
    #[inline]
    pub fn is_shown(&self) -> bool {
        self.event.printed.is_none()
    }

    /// Keeps a sampled clock below the CPUs that it had, unless the user asked for each sample as it is.
    pub fn cap_if_clock(&mut self, lanes: &Lanes) {
        let is_sampled = matches!(self.event.method, Method::Sampled { .. } | Method::Read { .. });
        if is_sampled && self.bucket != Some(0) && is_clock(&self.event) {
            self.rates.cap = Some(Cap::of_clock(lanes.machine_cpus()));
        }
    }

    /// What turns a lane's intervals into buckets, or into a sum.
    #[inline]
    pub fn shape(&mut self, lane: LaneId, lanes: &Lanes) -> &mut Shape {
        &mut self
            .shapes
            .get_or_insert_with(lane, || (lane, Shape::new(self.bucket, lanes.begin(), lanes.is_sum(lane))))
            .1
    }

    pub fn take_shapes(&mut self) -> Vec<(LaneId, Shape)> {
        std::mem::take(&mut self.shapes).values
    }

    /// Draws one of a lane's final intervals.
    #[inline(always)]
    pub fn draw<W>(&mut self, interval: &Interval, canvas: &mut Canvas<W>, lanes: &Lanes) {
        if !self.is_shown() {
            return;
        }
        let track = self.rate_track(interval.lane, canvas, lanes);
        let rate = interval.amount * self.rate_factor / interval.nanos();
        canvas.draw(track, interval.start..interval.end, rate, Some((interval.count, self.event.decimals)));
    }

    #[inline]
    fn rate_track<W>(&mut self, lane: LaneId, canvas: &mut Canvas<W>, lanes: &Lanes) -> TrackId {
        *self.curves.get_or_insert_with(lane, || canvas.lane_track(&mut self.rates, lane, lanes))
    }

    /// Reports that say when each interval began share their edges among all lanes.
    fn new_overview(&self, lanes: &Lanes) -> Overview {
        Overview::new(lanes.begin(), self.bucket, self.event.method == Method::Counted)
    }

    /// Adds an interval to the `All` track.
    #[inline(always)]
    pub fn add_to_overview(&mut self, interval: &Interval, lanes: &Lanes) {
        match &mut self.overview {
            Some(overview) => overview.add(interval.into()),
            None => self.overview.insert(self.new_overview(lanes)).add(interval.into()),
        }
    }

    /// Takes an interval's times. Gives a step of the running share once there are enough, which holds for its whole group.
    #[inline]
    pub fn running_step(&mut self, interval: &Interval) -> Option<Step> {
        let Interval { lane, start, end, timing: Some(timing), .. } = *interval else { return None };
        let since = |since| RecentReads { since, timing: Timing::default(), number: 0 };
        let reads = self.recent_reads.get_or_insert_with(lane, || since(start));
        reads.timing.add(timing);
        reads.number += 1;
        let is_counted = self.event.method == Method::Counted;
        ((is_counted || reads.number >= READS_PER_SHARE) && reads.since < end).then(|| {
            let RecentReads { since, timing, .. } = std::mem::replace(reads, since(end));
            Step::new(if is_counted { start } else { since }..end, timing.running as f64, timing.enabled as f64)
        })
    }

    pub fn add_running(&mut self, step: Step, lanes: &Lanes) {
        match &mut self.running {
            Some(running) => running.add(step),
            None => self.running.insert(self.new_overview(lanes)).add(step),
        }
    }

    pub fn undrawn<W>(&mut self, undrawn: &Undrawn, canvas: &mut Canvas<W>, lanes: &Lanes) {
        let count = Some((undrawn.count, self.event.decimals));
        if let Some(time) = undrawn.time.filter(|_| undrawn.is_total) {
            let (track, total) =
                (self.values.track(undrawn.lane, canvas, lanes), self.event.in_units(undrawn.count as f64));
            canvas.show(track, time, total, count);
            return self.values.add_total(time, total);
        }
        self.undrawn += undrawn.count;
        if canvas.has_rows {
            let track = self.rate_track(undrawn.lane, canvas, lanes);
            canvas.row(Row { track, start: None, end: undrawn.time, count, value: None });
        }
    }

    /// Closes the lanes' curves, and draws the overviews.
    pub fn finish<W>(&mut self, canvas: &mut Canvas<W>) {
        self.curves.values.iter().for_each(|&curve| canvas.close(curve));
        self.values.finish(canvas);
        let Some(overview) = &mut self.overview else { return };
        let parent = canvas.parent(&mut self.rates);
        let rate =
            |step: Step| (step.span.clone(), step.sum * self.rate_factor / (step.span.end - step.span.start) as f64);
        canvas.draw_all(parent, overview.steps().into_iter().map(rate));
        let mut shares = self.running.as_mut().map(Overview::steps).unwrap_or_default();
        if shares.iter().map(|step| step.sum - step.weight * MULTIPLEXED_BELOW).sum::<f64>() < 0.0 {
            let description = "The share of the time that the counter was on the PMU.";
            let own = Family::new(format!("{} running", self.rates.subject), TrackKind::Metric, "%", description);
            let track = canvas.track(Some(parent), TrackPlace::Nowhere(-2), &own);
            shares.retain(|step| step.weight > 0.0);
            canvas.draw_all(
                track,
                shares.into_iter().map(|step| (step.span, (100.0 * step.sum / step.weight).min(100.0))),
            );
        }
    }
}
