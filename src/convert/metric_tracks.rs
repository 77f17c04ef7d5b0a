//! The tracks of derived metrics: one for each lane, under one for all.

use std::ops::Range;

use super::by_lane::ByLane;
use super::canvas::{Canvas, Cap, Family, Marks, Names};
use super::overview::{Overview, Step};
use super::ratio::Ratio;
use crate::Result;
use crate::convert::write::{TrackId, TrackKind, TrackPlace};
use crate::metrics::{Metric, Sampling};
use crate::record::{Event, EventId, Method, Nanos};
use crate::track::{Flaw, FlawKind, Interval, Lane, LaneId, Lanes};

#[derive(Default)]
pub(super) struct MetricTracks {
    metrics: Vec<BoundMetric>,
    /// By event id.
    events: Vec<EventInput>,
    /// Counts the calls of [`MetricTracks::add`].
    arrival: u64,
    /// Room for the amounts of a metric's inputs.
    amounts: Vec<f64>,
}

#[derive(Default, Clone)]
struct EventInput {
    /// The metrics that it feeds, each with its position among that metric's inputs.
    uses: Vec<(usize, usize)>,
    /// The amount of its latest interval, with and without the idle task's part, and the arrival that brought it.
    amount: f64,
    busy_amount: f64,
    arrival: u64,
}

/// One metric, with its lanes.
struct BoundMetric {
    curves: Curves,
    samples_needed: f64,
    /// Readings of a counter cover the gaps before them, but samples and scaled counts do not.
    minds_flaws: bool,
    flaws: Option<Overview>,
    /// For the lanes whose inputs do not arrive together.
    ratios: ByLane<(LaneId, Ratio)>,
}

/// Works out a metric's values, and draws them.
struct Curves {
    metric: Metric,
    /// Its inputs, each with the factor that brings an amount to the event's unit.
    inputs: Vec<(EventId, f64)>,
    family: Family,
    undefined: Family,
    lanes: ByLane<LaneCurve>,
}

#[derive(Default)]
struct LaneCurve {
    track: Option<TrackId>,
    undefined: Option<Box<Marks>>,
}

impl MetricTracks {
    /// Adds those of `metrics` that it does not have yet. Their inputs are positions in `events`.
    pub fn add_new<W>(
        &mut self,
        metrics: Vec<Metric>,
        events: &[(EventId, &Event)],
        names: &mut Names,
        canvas: &mut Canvas<W>,
        lanes: &Lanes,
    ) {
        self.events.resize(events.last().map_or(0, |(id, _)| id.index() + 1), EventInput::default());
        // CPU time is known only for all types of core together, and only totals show whether perf made up for that.
        for metric in metrics.into_iter().filter(|metric| !metric.shares_clock) {
            // Events are only ever added, so a metric's inputs keep their positions.
            let is_same = |&(index, _): &(usize, usize)| {
                let known = &self.metrics[index].curves.metric;
                (&known.inputs, &known.description) == (&metric.inputs, &metric.description)
                    && (!metric.is_custom() || known.name == metric.name)
            };
            let inputs: Vec<(EventId, &Event)> = metric.inputs.iter().map(|&input| events[input]).collect();
            if self.events[inputs[0].0.index()].uses.iter().any(is_same) {
                continue;
            }
            for (position, (id, _)) in inputs.iter().enumerate() {
                self.events[id.index()].uses.push((self.metrics.len(), position));
            }
            self.amounts.resize(self.amounts.len().max(inputs.len()), 0.0);
            let mut bound = BoundMetric::new(&names.unique(metric.name.clone()), metric, &inputs, lanes);
            if bound.curves.metric.is_share {
                self.place_share(&mut bound.curves, canvas);
            }
            self.metrics.push(bound);
        }
    }

    /// Puts a top-down share beneath its parent, or else at the top, after the shares before it.
    fn place_share<W>(&mut self, share: &mut Curves, canvas: &mut Canvas<W>) {
        let mut shares = self.metrics.iter_mut().map(|bound| &mut bound.curves).filter(|other| other.metric.is_share);
        let parent = shares.find(|other| share.metric.parent.as_ref() == Some(&other.metric.name));
        share.family.beneath = parent.map(|parent| canvas.parent(&mut parent.family));
        let is_sibling =
            |other: &&BoundMetric| other.curves.metric.is_share && other.curves.family.beneath == share.family.beneath;
        share.family.share_rank = Some(self.metrics.iter().filter(is_sibling).count() as u32 + 1);
    }

    /// The `CPUs utilized` track that shows the same curve as a clock, if there is one.
    pub fn repeating<W>(&mut self, clock: EventId, canvas: &mut Canvas<W>) -> Option<TrackId> {
        let mut users = self.events.get(clock.index())?.uses.iter().map(|&(index, _)| index);
        let index = users.find(|&index| self.metrics[index].curves.family.cap.is_some())?;
        Some(canvas.parent(&mut self.metrics[index].curves.family))
    }

    /// Whether any metric has this event as an input.
    #[inline]
    pub fn uses(&self, event: EventId) -> bool {
        self.events.get(event.index()).is_some_and(|input| !input.uses.is_empty())
    }

    /// Takes intervals that have the same lane and times, and draws the values that they complete.
    #[inline]
    pub fn add<W>(&mut self, intervals: impl Iterator<Item = Interval> + Clone, canvas: &mut Canvas<W>, lanes: &Lanes) {
        let MetricTracks { metrics, events, arrival, amounts } = self;
        *arrival += 1;
        for interval in intervals.clone() {
            if let Some(input) = events.get_mut(interval.event.index()).filter(|input| !input.uses.is_empty()) {
                input.amount = interval.amount;
                input.busy_amount = Step::from(&interval).busy().sum;
                input.arrival = *arrival;
            }
        }
        for interval @ Interval { event, lane, start, end, .. } in intervals {
            let Some(EventInput { uses, .. }) = events.get(event.index()) else { continue };
            for &(metric, position) in uses {
                let metric = &mut metrics[metric];
                let (inputs, mut has_all) = (&metric.curves.inputs, true);
                let amounts = &mut amounts[..inputs.len()];
                for (amount, (id, _)) in amounts.iter_mut().zip(inputs) {
                    let input = &events[id.index()];
                    has_all &= input.arrival == *arrival;
                    *amount = if metric.curves.metric.uses_cpu_time { input.busy_amount } else { input.amount };
                }
                if !has_all {
                    metric.line_up(lane, position, Step::from(&interval), canvas, lanes);
                } else if position == 0 {
                    metric.curves.draw(lane, start..end, Some(amounts), canvas, lanes);
                }
            }
        }
    }

    pub fn add_flaw(&mut self, flaw: &Flaw, new_overview: impl Fn() -> Overview) {
        for metric in &mut self.metrics {
            let inputs = &metric.curves.inputs;
            // A single input's own track already rests at 0 where it is missing.
            if (metric.minds_flaws || flaw.kind == FlawKind::Impossible)
                && inputs.len() > 1
                && flaw.event.is_none_or(|event| inputs.iter().any(|(id, _)| *id == event))
            {
                metric.flaws.get_or_insert_with(&new_overview).add(flaw.into());
                metric.ratio(flaw.lane).0.add_flaw(Step::from(flaw).span);
            }
        }
    }

    /// Closes the lanes' curves, and draws the `All` tracks from the steps that `overview` gives for some events.
    pub fn finish<W>(
        self,
        mut overview: impl FnMut(&[EventId]) -> Vec<Vec<Step>>,
        canvas: &mut Canvas<W>,
        lanes: &Lanes,
    ) -> Result<()> {
        for BoundMetric { mut curves, samples_needed, flaws, ratios, .. } in self.metrics {
            for (lane, mut ratio) in ratios.values {
                curves.draw_windows(lane, &mut ratio, canvas, lanes);
            }
            for LaneCurve { track, undefined } in &mut curves.lanes.values {
                track.iter().for_each(|&track| canvas.close(track));
                undefined.iter_mut().for_each(|marks| canvas.end_marks(marks));
                canvas.send()?;
            }
            let mut ratio = Ratio::new(curves.inputs.len(), samples_needed);
            let events: Vec<EventId> = curves.inputs.iter().map(|(id, _)| *id).collect();
            for (input, steps) in overview(&events).into_iter().enumerate() {
                steps.into_iter().for_each(|step| ratio.add(input, curves.input(step)));
            }
            flaws.into_iter().flat_map(|mut flaws| flaws.steps()).for_each(|flaw| ratio.add_flaw(flaw.span));
            let mut windows = Vec::new();
            while let Some((span, amounts)) = ratio.next_window() {
                windows.push((span.clone(), curves.value(amounts, &span)));
            }
            windows.extend(ratio.rest().map(|rest| (rest, None)));
            curves.draw_overview(&windows, canvas);
            canvas.send()?;
        }
        Ok(())
    }
}

impl BoundMetric {
    fn new(name: &str, metric: Metric, inputs: &[(EventId, &Event)], lanes: &Lanes) -> Self {
        let first = inputs[0].1;
        let is_exact = metric.sampling != Sampling::Apart;
        let (kind, caveat) =
            if is_exact { (TrackKind::Metric, "") } else { (TrackKind::Estimate, " An estimate from samples.") };
        let description = format!("{}.{caveat}", metric.description.trim_end_matches('.'));
        let mut family = Family::new(name, kind, metric.unit.clone().unwrap_or_default(), description);
        family.cap =
            (metric.uses_cpu_time && inputs.len() == 1).then(|| Cap::of_utilization(first, lanes.machine_cpus()));
        let why_undefined = "Too few samples, a gap in them, or nothing to divide by.";
        BoundMetric {
            samples_needed: metric.samples_needed(),
            minds_flaws: !(is_exact && matches!(first.method, Method::Read { .. })),
            flaws: None,
            ratios: ByLane::default(),
            curves: Curves {
                metric,
                inputs: inputs.iter().map(|(id, event)| (*id, event.in_units(1.0))).collect(),
                family,
                undefined: Family::new(format!("{name} undefined"), TrackKind::Slices, "", why_undefined),
                lanes: ByLane::default(),
            },
        }
    }

    fn ratio(&mut self, lane: LaneId) -> (&mut Ratio, &mut Curves) {
        let new = || (lane, Ratio::new(self.curves.inputs.len(), self.samples_needed));
        (&mut self.ratios.get_or_insert_with(lane, new).1, &mut self.curves)
    }

    /// Takes one input's interval, which must wait for those of the other inputs.
    #[inline(never)]
    fn line_up<W>(&mut self, lane: LaneId, input: usize, step: Step, canvas: &mut Canvas<W>, lanes: &Lanes) {
        let (ratio, curves) = self.ratio(lane);
        ratio.add(input, curves.input(step));
        curves.draw_windows(lane, ratio, canvas, lanes);
        ratio.trim(input);
    }
}

impl Curves {
    /// The part of an event's step that the metric is made from.
    #[inline]
    fn input(&self, step: Step) -> Step {
        if self.metric.uses_cpu_time { step.busy() } else { step }
    }

    /// The metric's value over `span`, given its inputs' amounts, which are used up.
    #[inline(always)]
    fn value(&self, amounts: Option<&mut [f64]>, span: &Range<Nanos>) -> Option<f64> {
        let amounts = amounts?;
        amounts.iter_mut().zip(&self.inputs).for_each(|(amount, (_, factor))| *amount *= factor);
        let nanos = (span.end - span.start) as i64 as f64;
        self.metric.drawn_value(amounts, nanos)
    }

    fn draw_windows<W>(&mut self, lane: LaneId, ratio: &mut Ratio, canvas: &mut Canvas<W>, lanes: &Lanes) {
        while let Some((span, amounts)) = ratio.next_window() {
            self.draw(lane, span, amounts, canvas, lanes);
        }
    }

    /// Draws a lane's value over `span`, or marks it as undefined.
    #[inline(always)]
    fn draw<W>(
        &mut self,
        lane: LaneId,
        span: Range<Nanos>,
        amounts: Option<&mut [f64]>,
        canvas: &mut Canvas<W>,
        lanes: &Lanes,
    ) {
        let value = self.value(amounts, &span);
        let curve = self.lanes.get_or_insert_with(lane, LaneCurve::default);
        if let Some(value) = value {
            let track = *curve.track.get_or_insert_with(|| canvas.lane_track(&mut self.family, lane, lanes));
            canvas.draw(track, span, value, None);
        } else if curve.track.is_some() {
            // Before its first value a curve shows nothing, so only later gaps need a mark.
            let new = || Box::new(Marks::on(canvas.adopt(&mut self.family, &lanes.get(lane), Some(&self.undefined))));
            let marks = curve.undefined.get_or_insert_with(new);
            canvas.mark(marks, span, &self.undefined.subject, true);
        }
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
            let nowhere = Lane { split: None, key: String::new(), name: None, rank: 0 };
            let total = canvas.adopt(&mut self.family, &nowhere, None);
            canvas.draw_all(total, values());
        }
        let mut marks = None;
        for (span, _) in windows.iter().filter(|(_, value)| value.is_none()) {
            let new = || Marks::on(canvas.track(Some(parent), TrackPlace::Nowhere(-2), &self.undefined));
            let marks = marks.get_or_insert_with(new);
            canvas.mark(marks, span.clone(), &self.undefined.subject, true);
        }
        marks.iter_mut().for_each(|marks| canvas.end_marks(marks));
    }
}
