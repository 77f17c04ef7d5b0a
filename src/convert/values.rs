//! The tracks of an event's readings, or of its totals where those have no interval.

use super::by_lane::ByLane;
use super::canvas::{Canvas, Family};
use crate::convert::write::TrackId;
use crate::record::Nanos;
use crate::track::{LaneId, Lanes};

const MAX_OVERVIEW_READINGS: usize = 1000;

pub(super) struct ValueTracks {
    family: Family,
    lanes: ByLane<TrackId>,
    /// For the `All` track: one of every `step` readings, and the latest.
    overview: Vec<(Nanos, f64)>,
    step: u64,
    seen: u64,
    /// The earliest time among this run's totals, and their sum.
    run_total: Option<(Nanos, f64)>,
}

impl ValueTracks {
    pub fn new(family: Family) -> Self {
        ValueTracks { family, lanes: ByLane::default(), overview: Vec::new(), step: 1, seen: 0, run_total: None }
    }

    pub fn reading<W>(&mut self, lane: LaneId, time: Nanos, value: f64, canvas: &mut Canvas<W>, lanes: &Lanes) {
        let track = self.track(lane, canvas, lanes);
        canvas.show(track, time, value, None);
        self.add_to_overview(time, value);
    }

    pub fn track<W>(&mut self, lane: LaneId, canvas: &mut Canvas<W>, lanes: &Lanes) -> TrackId {
        *self.lanes.get_or_insert_with(lane, || canvas.lane_track(&mut self.family, lane, lanes))
    }

    /// Adds a lane's total to that of the run.
    pub fn add_total(&mut self, time: Nanos, total: f64) {
        let (earliest, sum) = self.run_total.unwrap_or((time, 0.0));
        self.run_total = Some((earliest.min(time), sum + total));
    }

    pub fn end_run(&mut self) {
        if let Some((time, total)) = self.run_total.take() {
            self.add_to_overview(time, total);
        }
    }

    fn add_to_overview(&mut self, time: Nanos, value: f64) {
        // The latest reading is there only until the next one comes, unless its turn keeps it.
        if self.seen > 0 && !(self.seen - 1).is_multiple_of(self.step) {
            self.overview.pop();
        }
        if self.overview.len() == MAX_OVERVIEW_READINGS {
            self.overview = self.overview.iter().copied().step_by(2).collect();
            self.step *= 2;
        }
        self.overview.push((time, value));
        self.seen += 1;
    }

    /// Draws the `All` track.
    pub fn finish<W>(&mut self, canvas: &mut Canvas<W>) {
        self.overview.sort_by_key(|(time, _)| *time);
        for &(time, value) in &self.overview {
            let parent = canvas.parent(&mut self.family);
            canvas.show(parent, time, value, None);
        }
    }
}
