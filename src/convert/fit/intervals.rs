//! A recording's intervals, held until it ends and joined with their neighbours whenever they grow too many.
//!
//! Intervals are joined whole, so no count moves to another time than that of its neighbours, and a pause that is
//! longer than the joined intervals stays as it is.

use std::mem::{Discriminant, discriminant};

use rustc_hash::FxHashMap;

use crate::Result;
use crate::buffers::grown;
use crate::convert::by_lane::ByLane;
use crate::convert::canvas::Canvas;
use crate::convert::counters::Counters;
use crate::record::{Event, EventId, Nanos, Split};
use crate::report::{duration, grouped};
use crate::track::{Flaw, FlawKind, Interval, LaneId, Lanes, Timeline, Undrawn};

/// Perfetto loads so many intervals, with the metrics that follow from them, in under a tenth of a second.
const TARGET: usize = 30_000;
/// However many curves there are, each keeps about this many steps, unless that would pass [`MOST`].
const LEAST_STEPS: Nanos = 100;
/// These take 12 MB, and twice that just before they are joined.
const MOST: usize = 150_000;
/// The busiest threads or processes keep tracks of their own.
const OWN_LANES: usize = 200;

#[derive(Default)]
pub(in crate::convert) struct HeldIntervals {
    intervals: Vec<Interval>,
    flaws: Vec<Flaw>,
    /// The position of each series' latest interval, by event id.
    latest: Vec<ByLane<usize>>,
    latest_flaws: FxHashMap<(LaneId, Option<EventId>, Discriminant<FlawKind>), usize>,
    /// Neighbours are joined while they span no more than this.
    width: Nanos,
    /// How many were left when they were last joined.
    left: usize,
}

impl HeldIntervals {
    #[inline]
    fn add(&mut self, interval: &Interval) {
        let latest = grown(&mut self.latest, interval.event.0).get_or_insert_with(interval.lane, || usize::MAX);
        match self.intervals.get_mut(*latest) {
            Some(held) if held.end.max(interval.end) - held.start.min(interval.start) <= self.width => {
                held.absorb(interval);
                held.start = held.start.min(interval.start);
                held.end = held.end.max(interval.end);
            }
            _ => {
                *latest = self.intervals.len();
                self.intervals.push(*interval);
            }
        }
    }

    fn add_flaw(&mut self, flaw: &Flaw) {
        let latest = self.latest_flaws.entry((flaw.lane, flaw.event, discriminant(&flaw.kind))).or_insert(usize::MAX);
        match self.flaws.get_mut(*latest) {
            Some(held) if flaw.span.start >= held.span.start && flaw.span.end - held.span.start < self.width => {
                held.span.end = held.span.end.max(flaw.span.end);
                if let (FlawKind::Lost(held), FlawKind::Lost(more)) = (&mut held.kind, flaw.kind) {
                    *held = held.saturating_add(more);
                }
            }
            _ => {
                *latest = self.flaws.len();
                self.flaws.push(flaw.clone());
            }
        }
    }

    fn len(&self) -> usize {
        self.intervals.len() + self.flaws.len()
    }

    #[inline]
    fn make_room(&mut self) {
        if self.len() > 2 * self.left.max(TARGET) {
            self.widen();
        }
    }

    /// Joins intervals at ever greater widths, until few enough are left.
    #[cold]
    fn widen(&mut self) {
        let spans =
            || self.intervals.iter().map(|it| it.start..it.end).chain(self.flaws.iter().map(|it| it.span.clone()));
        let length =
            spans().map(|span| span.end).max().unwrap_or(0) - spans().map(|span| span.start).min().unwrap_or(0);
        // Intervals that follow each other are far too many at any width below this.
        self.width = self.width.max(length / (4 * TARGET as Nanos)).max(1);
        while self.len() > TARGET && self.width < if self.len() > MOST { length } else { length / LEAST_STEPS } {
            self.width += self.width.div_ceil(2);
            let HeldIntervals { intervals, flaws, .. } =
                std::mem::replace(self, HeldIntervals { width: self.width, ..Default::default() });
            intervals.iter().for_each(|interval| self.add(interval));
            flaws.iter().for_each(|flaw| self.add_flaw(flaw));
        }
        self.left = self.len();
    }

    /// Moves the counts of all but the busiest threads or processes to one lane, and says how many lanes that took in.
    fn fold_lanes(&mut self, lanes: &mut Lanes) -> usize {
        let (mut totals, mut shares) = (Vec::<f64>::new(), Vec::<f64>::new());
        self.intervals.iter().for_each(|interval| *grown(&mut totals, interval.event.0) += interval.amount);
        for interval in &self.intervals {
            *grown(&mut shares, interval.lane.0) += interval.amount / totals[interval.event.index()].max(1.0);
        }
        let is_task =
            |lane: &LaneId| matches!(lanes.get(*lane).split, Some(Split::Thread | Split::Process | Split::Command));
        let mut ranking: Vec<LaneId> = (0..shares.len() as u32).map(LaneId).filter(is_task).collect();
        ranking.sort_by(|a, b| shares[b.index()].total_cmp(&shares[a.index()]));
        let Some(folded @ [first, _, ..]) = ranking.get(OWN_LANES..) else { return 0 };
        let others = lanes.add_others(*first);
        let mut new_lanes: Vec<LaneId> = (0..others.0).map(LaneId).collect();
        folded.iter().for_each(|lane| new_lanes[lane.index()] = others);
        let held = self.intervals.iter_mut().map(|it| &mut it.lane).chain(self.flaws.iter_mut().map(|it| &mut it.lane));
        held.for_each(|lane| *lane = new_lanes[lane.index()]);
        folded.len()
    }

    /// Draws what stays, and says what was done to it.
    pub fn write<W>(
        mut self,
        counters: &mut Counters<'_>,
        canvas: &mut Canvas<W>,
        lanes: &mut Lanes,
    ) -> Result<Vec<String>> {
        let folded = self.fold_lanes(lanes) as u64;
        if self.len() > TARGET {
            self.widen();
        }
        counters.widen_buckets(self.width);
        let changes = [
            (self.width > 0).then(|| format!("joined the counts into steps of up to {}", duration(self.width))),
            (folded > 0).then(|| format!("summed the {} smallest tracks of each event as `others`", grouped(folded))),
        ];
        self.pass_to(&mut counters.on(canvas), lanes)?;
        Ok(changes.into_iter().flatten().collect())
    }

    /// Passes them on. A flaw comes before each interval that it touches, so that no ratio is drawn across it.
    fn pass_to(mut self, timeline: &mut impl Timeline, lanes: &Lanes) -> Result<()> {
        self.flaws.sort_by_key(|flaw| flaw.span.start);
        let mut flaws = self.flaws.iter().peekable();
        for together in
            self.intervals.chunk_by(|a, b| (a.lane, a.start, a.end) == (b.lane, b.start, b.end) && a.event < b.event)
        {
            while let Some(flaw) = flaws.next_if(|flaw| flaw.span.start < together[0].end) {
                timeline.flaw(flaw, lanes)?;
            }
            timeline.intervals(together.iter().copied(), lanes)?;
        }
        flaws.try_for_each(|flaw| timeline.flaw(flaw, lanes))
    }
}

/// A timeline that holds intervals and flaws back from another, and passes all else on.
pub(in crate::convert) struct Holding<'a, T>(pub &'a mut HeldIntervals, pub T);

impl<T: Timeline> Timeline for Holding<'_, T> {
    fn event(&mut self, id: EventId, event: &Event) {
        self.1.event(id, event);
    }

    #[inline]
    fn intervals(&mut self, intervals: impl Iterator<Item = Interval> + Clone, _: &Lanes) -> Result<()> {
        intervals.for_each(|interval| self.0.add(&interval));
        self.0.make_room();
        Ok(())
    }

    fn undrawn(&mut self, undrawn: &Undrawn, lanes: &Lanes) -> Result<()> {
        self.1.undrawn(undrawn, lanes)
    }

    fn reading(&mut self, event: EventId, lane: LaneId, time: Nanos, value: u64, lanes: &Lanes) -> Result<()> {
        self.1.reading(event, lane, time, value, lanes)
    }

    fn flaw(&mut self, flaw: &Flaw, _: &Lanes) -> Result<()> {
        self.0.add_flaw(flaw);
        self.0.make_room();
        Ok(())
    }

    fn run_end(&mut self) -> Result<()> {
        self.1.run_end()
    }
}
