//! Values, such as a temperature. Their times are judged like those of counts, but they make no intervals.

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

use super::judge::{Judge, Oddity, Verdict};
use super::lanes::Place;
use super::ledger::Ledger;
use super::{LaneId, Timeline};
use crate::Result;
use crate::record::{EventId, Nanos};

/// One value event at one place.
struct Gauge {
    event: EventId,
    lane: LaneId,
    judge: Judge,
    /// The reading whose time the judge has yet to accept.
    candidate: u64,
}

#[derive(Default)]
pub(super) struct Gauges(IndexMap<(Place, EventId), Gauge, FxBuildHasher>);

impl Gauges {
    pub fn read(
        &mut self,
        (place, event): (Place, EventId),
        time: Nanos,
        value: u64,
        ledger: &mut Ledger,
        timeline: &mut impl Timeline,
    ) -> Result<()> {
        let lane = ledger.lanes.lane_of(place)?;
        let gauge = self.0.entry((place, event));
        let gauge = gauge.or_insert_with(|| Gauge { event, lane, judge: Judge::starting_at(None), candidate: 0 });
        match gauge.judge.next(time) {
            Verdict::Confirms(accepted) => gauge.show(accepted, ledger, timeline)?,
            Verdict::First => {}
            Verdict::Overrules(wild) => ledger.odd(Oddity::Backwards, event, lane, wild),
            Verdict::Rejects(oddity) => {
                ledger.odd(oddity, event, lane, time);
                return Ok(());
            }
        }
        gauge.candidate = value;
        Ok(())
    }

    /// Shows each gauge's last reading.
    pub fn close(&mut self, ledger: &mut Ledger, timeline: &mut impl Timeline) -> Result<()> {
        for gauge in self.0.values_mut() {
            if let Some(time) = gauge.judge.close() {
                gauge.show(time, ledger, timeline)?;
                gauge.judge = Judge::starting_at(Some(time));
            }
        }
        Ok(())
    }
}

impl Gauge {
    fn show(&self, time: Nanos, ledger: &mut Ledger, timeline: &mut impl Timeline) -> Result<()> {
        ledger.spans(time..time);
        if !ledger.lanes.selector.keeps_time(Some(time)) {
            return Ok(());
        }
        timeline.reading(self.event, self.lane, time, self.candidate, &ledger.lanes)
    }
}
