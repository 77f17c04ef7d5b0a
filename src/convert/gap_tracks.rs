//! Slices that mark loss, throttling and impossible counts: one track for each lane and cause, under one for all.

use indexmap::IndexMap;

use super::canvas::{Canvas, Family, Marks};
use super::overview::Overview;
use crate::convert::write::TrackKind;
use crate::record::EventId;
use crate::report::counted;
use crate::track::{Flaw, FlawKind, LaneId, Lanes};

const CAUSES: [&str; 4] = ["lost", "throttled", "not counted", "impossible"];

pub(super) struct GapTracks {
    family: Family,
    lanes: IndexMap<(LaneId, Option<EventId>, usize), Marks>,
    /// When there were gaps of each cause.
    overviews: [Option<Overview>; CAUSES.len()],
}

impl GapTracks {
    pub fn new() -> Self {
        let family =
            Family::new("Gaps", TrackKind::Slices, "", "Counts are missing here, so a rate of 0 does not mean idle.");
        GapTracks { family, lanes: IndexMap::new(), overviews: Default::default() }
    }

    /// Marks a flaw of the event that is called `event`, or of all.
    pub fn add<W>(
        &mut self,
        flaw: &Flaw,
        event: Option<&str>,
        new_overview: impl FnOnce() -> Overview,
        canvas: &mut Canvas<W>,
        lanes: &Lanes,
    ) {
        let (cause, name) = match flaw.kind {
            FlawKind::Lost(records) => (0, format!("lost {}", counted(records, "record"))),
            FlawKind::Throttled => (1, CAUSES[1].into()),
            FlawKind::NotCounted => (2, CAUSES[2].into()),
            FlawKind::Impossible => (3, CAUSES[3].into()),
        };
        let marks = self.lanes.entry((flaw.lane, flaw.event, cause)).or_insert_with(|| {
            let own =
                Family::new(format!("{} {}", event.unwrap_or("records"), CAUSES[cause]), TrackKind::Slices, "", "");
            Marks::on(canvas.adopt(&mut self.family, &lanes.get(flaw.lane), Some(&own)))
        });
        canvas.mark(marks, flaw.span.clone(), &name, cause != 0);
        self.overviews[cause].get_or_insert_with(new_overview).add(flaw.into());
    }

    pub fn finish<W>(mut self, canvas: &mut Canvas<W>) {
        self.lanes.values_mut().for_each(|marks| canvas.end_marks(marks));
        let mut gaps = Vec::new();
        for (cause, overview) in CAUSES.iter().zip(&mut self.overviews) {
            gaps.extend(overview.iter_mut().flat_map(Overview::steps).map(|step| (step.span, format!("gap: {cause}"))));
        }
        gaps.sort_by_key(|(span, _)| span.start);
        if !gaps.is_empty() {
            let mut marks = Marks::on(canvas.parent(&mut self.family));
            gaps.into_iter().for_each(|(span, name)| canvas.mark(&mut marks, span, &name, true));
            canvas.end_marks(&mut marks);
        }
    }
}
