//! The tracks of derived metrics: one for each lane, under one for all.

use std::ops::Range;

use super::canvas::{Canvas, Curve, Family, LaneIndex, Marks};
use super::profile::{Profile, Step};
use super::ratio::Ratio;
use crate::Result;
use crate::metrics::{self, Formula, Metric, Signal};
use crate::record::{Event, EventId, EventKind, Method, Nanos};
use crate::track::{Interval, Lane, LaneId, Lanes, SAMPLES_PER_RATIO};
use crate::write::{TrackKind, TrackPlace};

pub(super) struct MetricTracks {
    metrics: Vec<Drawn>,
    /// For each event, the metrics that it feeds and its position among their inputs.
    uses: Vec<Vec<(usize, usize)>>,
    lanes: Vec<LaneMetric>,
    sums: Vec<f64>,
}

struct Drawn {
    metric: Metric,
    /// Its inputs, each with the factor that brings an amount to the event's unit.
    inputs: Vec<(EventId, f64)>,
    samples_needed: f64,
    /// Readings of a counter cover the gaps before them, but samples and scaled counts do not.
    minds_flaws: bool,
    family: Family,
    undefined: Family,
    flaws: Option<Profile>,
    lane_index: LaneIndex,
}

struct LaneMetric {
    metric: usize,
    lane: LaneId,
    ratio: Ratio,
    curve: Option<Curve>,
    undefined: Option<Marks>,
}

impl MetricTracks {
    /// Finds the metrics that `events` allow.
    pub fn new(events: &[(EventId, &Event)], formulas: &[Formula]) -> Result<Self> {
        let events: Vec<_> = events
            .iter()
            .filter(|(_, event)| event.kind == EventKind::Count && event.method != Method::PeriodUnknown)
            .collect();
        let signals: Vec<Signal<'_>> = events.iter().map(|(_, event)| Signal::from(*event)).collect();
        let mut uses = vec![Vec::new(); events.last().map_or(0, |(id, _)| id.index() + 1)];
        let mut metrics = Vec::new();
        for metric in metrics::bind(&signals, formulas)?.into_iter().filter(|metric| !metric.inputs.is_empty()) {
            let inputs: Vec<(EventId, &Event)> = metric.inputs.iter().map(|&input| *events[input]).collect();
            inputs.iter().enumerate().for_each(|(position, (id, _))| uses[id.index()].push((metrics.len(), position)));
            let group = inputs[0].1.read_with;
            let is_exact = group.is_some() && inputs.iter().all(|(_, event)| event.read_with == group);
            let (kind, caveat) =
                if is_exact { (TrackKind::Metric, "") } else { (TrackKind::Estimate, " An estimate from samples.") };
            metrics.push(Drawn {
                family: Family::new(
                    &metric.name,
                    kind,
                    metric.unit.unwrap_or(""),
                    format!("{}.{caveat}", metric.description.trim_end_matches('.')),
                ),
                inputs: inputs.iter().map(|(id, event)| (*id, event.in_units(1.0))).collect(),
                samples_needed: if is_exact || inputs.len() == 1 { 0.0 } else { SAMPLES_PER_RATIO },
                minds_flaws: !(is_exact && matches!(inputs[0].1.method, Method::Read { .. })),
                undefined: Family::new(
                    format!("{} undefined", metric.name),
                    TrackKind::Slices,
                    "",
                    "Too few samples, a gap in them, or nothing to divide by.",
                ),
                flaws: None,
                lane_index: LaneIndex::default(),
                metric,
            });
        }
        Ok(MetricTracks { metrics, uses, lanes: Vec::new(), sums: Vec::new() })
    }

    #[inline]
    pub fn uses(&self, event: EventId) -> bool {
        self.uses.get(event.index()).is_some_and(|uses| !uses.is_empty())
    }

    /// Takes one of a lane's intervals. Unless more are to come at once, draws what it completes.
    #[inline]
    pub fn add<W>(&mut self, interval: &Interval, draws: bool, canvas: &mut Canvas<W>, lanes: &Lanes) {
        for index in 0..self.uses.get(interval.event.index()).map_or(0, Vec::len) {
            let (metric, input) = self.uses[interval.event.index()][index];
            let index = self.lane_metric(metric, interval.lane);
            if self.metrics[metric].inputs.len() == 1 {
                // There is nothing to line up.
                self.sums.clear();
                self.sums.push(interval.amount);
                self.draw_window(index, interval.start..interval.end, true, canvas, lanes);
                continue;
            }
            self.lanes[index].ratio.add(input, interval.into());
            if draws {
                self.draw_lane(index, canvas, lanes);
                self.lanes[index].ratio.bound(input);
            }
        }
    }

    pub fn add_flaw(
        &mut self,
        event: Option<EventId>,
        lane: LaneId,
        span: &Range<Nanos>,
        new_profile: impl Fn() -> Profile,
    ) {
        for metric in 0..self.metrics.len() {
            let drawn = &mut self.metrics[metric];
            // A single input's own track already rests at 0 where it is missing.
            if drawn.minds_flaws
                && drawn.inputs.len() > 1
                && event.is_none_or(|event| drawn.inputs.iter().any(|(id, _)| *id == event))
            {
                let span = span.start..span.end.max(span.start + 1);
                drawn.flaws.get_or_insert_with(&new_profile).add(Step { span: span.clone(), sum: 1.0, weight: 1.0 });
                let index = self.lane_metric(metric, lane);
                self.lanes[index].ratio.add_flaw(span);
            }
        }
    }

    /// Draws what the lanes still hold, and the `All` tracks from the steps that `overview` gives for some events.
    pub fn finish<W>(
        mut self,
        mut overview: impl FnMut(&[EventId]) -> Vec<Vec<Step>>,
        canvas: &mut Canvas<W>,
        lanes: &Lanes,
    ) -> Result<()> {
        for index in 0..self.lanes.len() {
            self.draw_lane(index, canvas, lanes);
            let LaneMetric { curve, undefined, .. } = &mut self.lanes[index];
            curve.iter_mut().for_each(|curve| canvas.close(curve));
            undefined.iter_mut().for_each(|marks| canvas.end_marks(marks));
            canvas.send()?;
        }
        for drawn in &mut self.metrics {
            let mut ratio = Ratio::new(drawn.inputs.len(), drawn.samples_needed);
            let events: Vec<EventId> = drawn.inputs.iter().map(|(id, _)| *id).collect();
            for (input, steps) in overview(&events).into_iter().enumerate() {
                steps.into_iter().for_each(|step| ratio.add(input, step));
            }
            drawn.flaws.iter_mut().flat_map(Profile::steps).for_each(|flaw| ratio.add_flaw(flaw.span));
            let mut windows = Vec::new();
            while let Some((span, is_sound)) = ratio.next_window(&mut self.sums) {
                windows.push((span.clone(), drawn.value(&mut self.sums, &span).filter(|_| is_sound)));
            }
            windows.extend(ratio.take_rest().map(|rest| (rest, None)));
            drawn.draw_overview(&windows, canvas);
            canvas.send()?;
        }
        Ok(())
    }

    #[inline]
    fn lane_metric(&mut self, metric: usize, lane: LaneId) -> usize {
        let Drawn { lane_index, inputs, samples_needed, .. } = &mut self.metrics[metric];
        lane_index.get_or_insert_with(lane, || {
            let ratio = Ratio::new(inputs.len(), *samples_needed);
            self.lanes.push(LaneMetric { metric, lane, ratio, curve: None, undefined: None });
            self.lanes.len() - 1
        })
    }

    #[inline]
    fn draw_lane<W>(&mut self, index: usize, canvas: &mut Canvas<W>, lanes: &Lanes) {
        while let Some((span, is_sound)) = self.lanes[index].ratio.next_window(&mut self.sums) {
            self.draw_window(index, span, is_sound, canvas, lanes);
        }
    }

    /// Draws the value of `sums`.
    #[inline]
    fn draw_window<W>(
        &mut self,
        index: usize,
        span: Range<Nanos>,
        is_sound: bool,
        canvas: &mut Canvas<W>,
        lanes: &Lanes,
    ) {
        let LaneMetric { metric, lane, curve, undefined, .. } = &mut self.lanes[index];
        let drawn = &mut self.metrics[*metric];
        match drawn.value(&mut self.sums, &span).filter(|_| is_sound) {
            Some(value) => {
                let curve = curve.get_or_insert_with(|| canvas.lane_curve(&mut drawn.family, *lane, lanes));
                canvas.draw(curve, span, value, None);
            }
            // Before its first value a curve shows nothing, so nothing misleads.
            None if curve.is_none() => {}
            None => {
                let marks = undefined.get_or_insert_with(|| {
                    Marks::on(canvas.adopt(&mut drawn.family, &lanes.get(*lane), Some(&drawn.undefined)))
                });
                canvas.mark(marks, span, &drawn.undefined.subject, true);
            }
        }
    }
}

impl Drawn {
    #[inline]
    fn value(&self, sums: &mut [f64], span: &Range<Nanos>) -> Option<f64> {
        sums.iter_mut().zip(&self.inputs).for_each(|(sum, (_, factor))| *sum *= factor);
        self.metric.value(sums, Some((span.end - span.start) as f64)).filter(|&value| self.metric.is_possible(value))
    }

    fn draw_overview<W>(&mut self, windows: &[(Range<Nanos>, Option<f64>)], canvas: &mut Canvas<W>) {
        let values = || windows.iter().filter_map(|(span, value)| Some((span.clone(), (*value)?)));
        if values().next().is_none() && !self.family.has_children() {
            return;
        }
        let parent = canvas.parent(&mut self.family);
        canvas.draw_all(parent, values());
        // Perfetto hides a top-level track without children in a collapsed group.
        if !self.family.has_children() {
            let total =
                canvas.adopt(&mut self.family, &Lane { split: None, key: String::new(), name: None, rank: 0 }, None);
            canvas.draw_all(total, values());
        }
        let mut marks = None;
        for (span, _) in windows.iter().filter(|(_, value)| value.is_none()) {
            let marks = marks
                .get_or_insert_with(|| Marks::on(canvas.track(Some(parent), TrackPlace::Nowhere(-2), &self.undefined)));
            canvas.mark(marks, span.clone(), &self.undefined.subject, true);
        }
        marks.iter_mut().for_each(|marks| canvas.end_marks(marks));
    }
}
