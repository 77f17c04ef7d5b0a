//! The tracks of derived metrics: one for each lane, under one for all.

use std::ops::Range;

use super::canvas::{Canvas, Cap, Columns, Family, LaneIndex, Marks, Names};
use super::profile::{Profile, Step};
use super::ratio::Ratio;
use crate::Result;
use crate::metrics::{self, Formula, Metric, Signal};
use crate::record::{Event, EventId, EventKind, Method, Nanos};
use crate::track::{Flaw, FlawKind, Interval, Lane, LaneId, Lanes, SAMPLES_PER_RATIO, Strip, StripRow, is_clock};
use crate::write::{TrackId, TrackKind, TrackPlace};

#[derive(Default)]
pub(super) struct MetricTracks {
    metrics: Vec<Drawn>,
    /// For each event, the metrics that it feeds and its position among their inputs.
    uses: Vec<Vec<(usize, usize)>>,
    /// Those of a metric's inputs that a strip has, each with its column.
    found: Vec<(usize, usize)>,
}

/// One metric, with its lanes.
struct Drawn {
    look: Look,
    samples_needed: f64,
    /// Readings of a counter cover the gaps before them, but samples and scaled counts do not.
    minds_flaws: bool,
    flaws: Option<Profile>,
    lanes: Vec<LaneMetric>,
    lane_index: LaneIndex,
    /// The positions of the lanes whose ratios need trimming.
    crowded: Vec<usize>,
}

/// What all of a metric's tracks share.
struct Look {
    metric: Metric,
    /// Its inputs, each with the factor that brings an amount to the event's unit.
    inputs: Vec<(EventId, f64)>,
    /// Whether the idle task's samples are left out of all its inputs, since they are not CPU time.
    uses_cpu_time: bool,
    family: Family,
    undefined: Family,
}

struct LaneMetric {
    /// Boxed, as the marks are: with thousands of threads, what most metrics never touch would crowd the cache.
    ratio: Box<Ratio>,
    track: LaneTrack,
}

struct LaneTrack {
    lane: LaneId,
    curve: Option<TrackId>,
    undefined: Option<Box<Marks>>,
}

impl MetricTracks {
    /// Adds the metrics that `events` allow and that it does not have yet.
    /// A formula that lacks an event is an error only once `events` are all there are.
    pub fn bind(
        &mut self,
        events: &[(EventId, &Event)],
        formulas: &[Formula],
        are_all: bool,
        names: &mut Names,
        lanes: &Lanes,
    ) -> Result<()> {
        let events: Vec<_> = events
            .iter()
            .filter(|(_, event)| event.kind == EventKind::Count && event.method != Method::PeriodUnknown)
            .collect();
        let signals: Vec<Signal<'_>> = events.iter().map(|(_, event)| Signal::from(*event)).collect();
        let has_inputs = |formula: &&Formula| are_all || metrics::bind(&signals, std::slice::from_ref(formula)).is_ok();
        let formulas: Vec<Formula> = formulas.iter().filter(has_inputs).cloned().collect();
        let MetricTracks { metrics, uses, .. } = self;
        uses.resize(events.last().map_or(0, |(id, _)| id.index() + 1), Vec::new());
        for metric in metrics::bind(&signals, &formulas)?.into_iter().filter(|metric| !metric.inputs.is_empty()) {
            // Events are only ever added, so a metric's inputs keep their positions.
            let is_same = |&(index, _): &(usize, usize)| {
                let known = &metrics[index].look.metric;
                (&known.inputs, &known.description) == (&metric.inputs, &metric.description)
                    && (!metric.is_custom() || known.name == metric.name)
            };
            let inputs: Vec<(EventId, &Event)> = metric.inputs.iter().map(|&input| *events[input]).collect();
            if uses[inputs[0].0.index()].iter().any(is_same) {
                continue;
            }
            inputs.iter().enumerate().for_each(|(position, (id, _))| uses[id.index()].push((metrics.len(), position)));
            let group = inputs[0].1.read_with;
            let is_exact = group.is_some() && inputs.iter().all(|(_, event)| event.read_with == group);
            let (kind, caveat) =
                if is_exact { (TrackKind::Metric, "") } else { (TrackKind::Estimate, " An estimate from samples.") };
            let description = format!("{}.{caveat}", metric.description.trim_end_matches('.'));
            let why_undefined = "Too few samples, a gap in them, or nothing to divide by.";
            let name = names.unique(metric.name.clone());
            let uses_cpu_time = !metric.is_custom() && inputs.iter().any(|(_, event)| is_clock(event));
            let mut family = Family::new(&name, kind, metric.unit.unwrap_or(""), description);
            if uses_cpu_time && inputs.len() == 1 {
                family.cap = Some(Cap::of_utilization(inputs[0].1, lanes.machine_cpus()));
            }
            metrics.push(Drawn {
                samples_needed: if is_exact || inputs.len() == 1 { 0.0 } else { SAMPLES_PER_RATIO },
                minds_flaws: !(is_exact && matches!(inputs[0].1.method, Method::Read { .. })),
                flaws: None,
                lanes: Vec::new(),
                lane_index: LaneIndex::default(),
                crowded: Vec::new(),
                look: Look {
                    family,
                    uses_cpu_time,
                    undefined: Family::new(format!("{name} undefined"), TrackKind::Slices, "", why_undefined),
                    inputs: inputs.iter().map(|(id, event)| (*id, event.in_units(1.0))).collect(),
                    metric,
                },
            });
        }
        Ok(())
    }

    /// The `CPUs utilized` track that shows the same curve as a clock, if there is one.
    pub fn repeating<W>(&mut self, clock: EventId, canvas: &mut Canvas<W>) -> Option<TrackId> {
        let &(index, _) =
            self.uses.get(clock.index())?.iter().find(|&&(index, _)| self.metrics[index].look.family.cap.is_some())?;
        Some(canvas.parent(&mut self.metrics[index].look.family))
    }

    #[inline(always)]
    pub fn uses(&self, event: EventId) -> bool {
        self.uses.get(event.index()).is_some_and(|uses| !uses.is_empty())
    }

    /// Takes one of a lane's intervals. Unless more are to come at once, draws what it completes.
    #[inline(always)]
    pub fn add<W>(&mut self, interval: &Interval, draws: bool, canvas: &mut Canvas<W>, lanes: &Lanes) {
        for &(metric, input) in self.uses.get(interval.event.index()).map_or(&[][..], Vec::as_slice) {
            let drawn = &mut self.metrics[metric];
            let index = drawn.lane(interval.lane);
            let Drawn { look, lanes: own, .. } = drawn;
            let LaneMetric { ratio, track } = &mut own[index];
            let span = interval.start..interval.end;
            let step = look.input(interval.into());
            if let [(_, factor)] = look.inputs[..] {
                // There is nothing to line up.
                let value = look.value_of_units(&[step.sum * factor], &span);
                track.draw(span, value, look, canvas, lanes);
            } else if draws && ratio.joins_reading(input, &span) {
                if let Some(sums) = ratio.add_to_reading(input, step) {
                    let value = look.value(sums, &span);
                    track.draw(span, value, look, canvas, lanes);
                }
            } else {
                drawn.line_up(index, input, step, draws, canvas, lanes);
            }
        }
    }

    /// Takes a strip. Metrics that it has all the inputs of are added to `columns`, and others are drawn.
    #[inline(never)]
    pub fn add_strip<W>(&mut self, strip: &Strip, columns: &mut Columns, canvas: &mut Canvas<W>, lanes: &Lanes) {
        for drawn in &mut self.metrics {
            let column_of = |(input, (id, _)): (usize, &(EventId, f64))| {
                Some((input, strip.events.iter().position(|event| event == id)?))
            };
            self.found.clear();
            self.found.extend(drawn.look.inputs.iter().enumerate().filter_map(column_of));
            if self.found.is_empty() {
                continue;
            }
            let index = drawn.lane(strip.lane);
            let (lane, look) = (&mut drawn.lanes[index], &mut drawn.look);
            if self.found.len() < look.inputs.len() || !(look.inputs.len() == 1 || lane.ratio.is_idle()) {
                for &(input, column) in &self.found {
                    strip.column(column).for_each(|interval| lane.ratio.add(input, Step::from(&interval)));
                }
                drawn.draw_waiting(index, canvas, lanes);
                continue;
            }
            let first = columns.values.len();
            let in_units =
                |(&(_, column), &(_, factor)): (&(usize, usize), &(EventId, f64))| (strip.counts(column), factor);
            let inputs: Vec<(&[u64], f64)> = self.found.iter().zip(&look.inputs).map(in_units).collect();
            let rows = strip.rows.iter().enumerate();
            // Most metrics have one or two inputs, and a known number spares a loop over them.
            match inputs[..] {
                [one] => columns.values.extend(rows.map(|(index, row)| look.value_in_row([one], [0.0], index, row))),
                [one, two] => {
                    columns.values.extend(rows.map(|(index, row)| look.value_in_row([one, two], [0.0; 2], index, row)))
                }
                _ => {
                    let mut sums = vec![0.0; inputs.len()];
                    columns.values.extend(rows.map(|(index, row)| look.value_in_row(&inputs, &mut sums, index, row)))
                }
            }
            let values = &columns.values[first..];
            if lane.track.curve.is_none() || values.iter().any(|value| value.is_nan()) {
                for (row, value) in strip.rows.iter().zip(values) {
                    lane.track.admit(row.start..row.end, !value.is_nan(), look, canvas, lanes);
                }
            }
            match lane.track.curve {
                Some(track) => columns.tracks.push(track),
                None => columns.values.truncate(first),
            }
        }
    }

    /// Bounds the steps that wait for an input. It must not be called while that input may be on its way.
    #[inline]
    pub fn trim(&mut self) {
        for Drawn { lanes, crowded, .. } in &mut self.metrics {
            while let Some(index) = crowded.pop() {
                lanes[index].ratio.trim();
            }
        }
    }

    pub fn add_flaw(&mut self, flaw: &Flaw, new_profile: impl Fn() -> Profile) {
        for drawn in &mut self.metrics {
            let inputs = &drawn.look.inputs;
            // A single input's own track already rests at 0 where it is missing.
            if (drawn.minds_flaws || flaw.kind == FlawKind::Impossible)
                && inputs.len() > 1
                && flaw.event.is_none_or(|event| inputs.iter().any(|(id, _)| *id == event))
            {
                drawn.flaws.get_or_insert_with(&new_profile).add(flaw.into());
                let index = drawn.lane(flaw.lane);
                drawn.lanes[index].ratio.add_flaw(Step::from(flaw).span);
            }
        }
    }

    /// Draws what the lanes still hold, and the `All` tracks from the steps that `overview` gives for some events.
    pub fn finish<W>(
        self,
        mut overview: impl FnMut(&[EventId]) -> Vec<Vec<Step>>,
        canvas: &mut Canvas<W>,
        lanes: &Lanes,
    ) -> Result<()> {
        for Drawn { mut look, samples_needed, flaws, lanes: own, .. } in self.metrics {
            for mut lane in own {
                lane.draw_windows(&mut look, canvas, lanes);
                lane.track.curve.into_iter().for_each(|curve| canvas.close(curve));
                lane.track.undefined.iter_mut().for_each(|marks| canvas.end_marks(marks));
                canvas.send()?;
            }
            let mut ratio = Ratio::new(look.inputs.len(), samples_needed);
            let events: Vec<EventId> = look.inputs.iter().map(|(id, _)| *id).collect();
            for (input, steps) in overview(&events).into_iter().enumerate() {
                steps.into_iter().for_each(|step| ratio.add(input, look.input(step)));
            }
            flaws.into_iter().flat_map(|mut flaws| flaws.steps()).for_each(|flaw| ratio.add_flaw(flaw.span));
            let mut windows = Vec::new();
            while let Some((span, sums)) = ratio.next_window() {
                windows.push((span.clone(), sums.and_then(|sums| look.value(sums, &span))));
            }
            windows.extend(ratio.take_rest().map(|rest| (rest, None)));
            look.draw_overview(&windows, canvas);
            canvas.send()?;
        }
        Ok(())
    }
}

impl Drawn {
    #[inline(always)]
    fn lane(&mut self, lane: LaneId) -> usize {
        self.lane_index.get_or_insert_with(lane, || {
            let ratio = Box::new(Ratio::new(self.look.inputs.len(), self.samples_needed));
            self.lanes.push(LaneMetric { ratio, track: LaneTrack { lane, curve: None, undefined: None } });
            self.lanes.len() - 1
        })
    }

    #[inline(never)]
    fn line_up<W>(
        &mut self,
        index: usize,
        input: usize,
        step: Step,
        draws: bool,
        canvas: &mut Canvas<W>,
        lanes: &Lanes,
    ) {
        self.lanes[index].ratio.add(input, step);
        if draws {
            self.draw_waiting(index, canvas, lanes);
        }
    }

    /// Draws the windows that a lane's waiting steps complete.
    #[inline]
    fn draw_waiting<W>(&mut self, index: usize, canvas: &mut Canvas<W>, lanes: &Lanes) {
        let lane = &mut self.lanes[index];
        let was_crowded = lane.ratio.is_crowded();
        lane.draw_windows(&mut self.look, canvas, lanes);
        if was_crowded {
            lane.ratio.trim_in_block();
            if self.crowded.last() != Some(&index) {
                self.crowded.push(index);
            }
        }
    }
}

impl LaneMetric {
    #[inline]
    fn draw_windows<W>(&mut self, look: &mut Look, canvas: &mut Canvas<W>, lanes: &Lanes) {
        while let Some((span, sums)) = self.ratio.next_window() {
            let value = sums.and_then(|sums| look.value(sums, &span));
            self.track.draw(span, value, look, canvas, lanes);
        }
    }
}

impl LaneTrack {
    #[inline(always)]
    fn draw<W>(
        &mut self,
        span: Range<Nanos>,
        value: Option<f64>,
        look: &mut Look,
        canvas: &mut Canvas<W>,
        lanes: &Lanes,
    ) {
        if let (Some(track), Some(value)) = (self.admit(span.clone(), value.is_some(), look, canvas, lanes), value) {
            canvas.draw(track, span, value, None);
        }
    }

    /// Gives the track for a span with a value, and marks one without.
    #[inline(always)]
    fn admit<W>(
        &mut self,
        span: Range<Nanos>,
        has_value: bool,
        look: &mut Look,
        canvas: &mut Canvas<W>,
        lanes: &Lanes,
    ) -> Option<TrackId> {
        if has_value {
            return Some(*self.curve.get_or_insert_with(|| canvas.lane_track(&mut look.family, self.lane, lanes)));
        }
        // Before its first value a curve shows nothing, so nothing misleads.
        if self.curve.is_some() {
            self.mark_undefined(span, look, canvas, lanes);
        }
        None
    }

    #[inline(never)]
    fn mark_undefined<W>(&mut self, span: Range<Nanos>, look: &mut Look, canvas: &mut Canvas<W>, lanes: &Lanes) {
        let marks = self.undefined.get_or_insert_with(|| {
            Box::new(Marks::on(canvas.adopt(&mut look.family, &lanes.get(self.lane), Some(&look.undefined))))
        });
        canvas.mark(marks, span, &look.undefined.subject, true);
    }
}

impl Look {
    /// The part of an event's step that the metric is made from.
    #[inline]
    fn input(&self, step: Step) -> Step {
        if self.uses_cpu_time { step.busy() } else { step }
    }

    /// The value for the inputs' amounts, which are used up.
    #[inline(always)]
    fn value(&self, sums: &mut [f64], span: &Range<Nanos>) -> Option<f64> {
        sums.iter_mut().zip(&self.inputs).for_each(|(sum, (_, factor))| *sum *= factor);
        self.value_of_units(sums, span)
    }

    /// The value in one row of a strip, or NaN. Each input is a column with its factor, and `sums` is room for them.
    #[inline(always)]
    fn value_in_row<'a>(
        &self,
        inputs: impl AsRef<[(&'a [u64], f64)]>,
        mut sums: impl AsMut<[f64]>,
        index: usize,
        row: &StripRow,
    ) -> f64 {
        let sums = sums.as_mut();
        sums.iter_mut().zip(inputs.as_ref()).for_each(|(sum, (counts, factor))| *sum = counts[index] as f64 * factor);
        self.value_of_units(sums, &(row.start..row.end)).unwrap_or(f64::NAN)
    }

    #[inline(always)]
    fn value_of_units(&self, sums: &[f64], span: &Range<Nanos>) -> Option<f64> {
        let nanos = (span.end - span.start) as i64 as f64;
        self.metric.value(sums, Some(nanos)).filter(|&value| self.metric.is_possible(value))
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
