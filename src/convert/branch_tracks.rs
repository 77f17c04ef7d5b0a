//! Writes branch records as instants, and draws the mispredict rate and the cycles per branch that they show.

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

use super::canvas::{Canvas, Family};
use super::fit::HeldBranches;
use super::overview::{Overview, Step};
use crate::convert::write::{BranchRecord, TrackId, TrackKind};
use crate::record::{Branch, BranchKind, BranchStack, Mode, Nanos, Origin};
use crate::resolve::AddressSpaces;
use crate::track::{LaneId, Lanes};

/// The entries of one record are neighbours in the code, so a rate needs several records.
const RECORDS_PER_VALUE: u32 = 8;
/// How many of the newest functions a record's summary names.
const SUMMARY_FUNCTIONS: usize = 3;

pub(super) struct BranchTracks {
    records: Family,
    /// The mispredict rate in percent, and the cycles per branch.
    figures: [(Family, Option<Overview>); 2],
    lanes: IndexMap<LaneId, BranchLane, FxBuildHasher>,
    bucket: Option<Nanos>,
    /// Whether the records themselves are written, and not only their figures.
    writes_records: bool,
    /// The records that wait, if the trace must fit a browser.
    pub held: Option<HeldBranches>,
    summary: String,
}

#[derive(Default)]
struct BranchLane {
    track: Option<TrackId>,
    curves: [Option<TrackId>; 2],
    /// The open window, its records, and each figure's numerator and denominator in it.
    start: Option<Nanos>,
    end: Nanos,
    records: u32,
    sums: [[u64; 2]; 2],
}

impl BranchTracks {
    pub fn new(writes_records: bool, fits: bool, bucket: Option<Nanos>) -> Self {
        let figure = |name, unit, description| (Family::new(name, TrackKind::Estimate, unit, description), None);
        BranchTracks {
            records: Family::new(
                "LBR",
                TrackKind::Group,
                "",
                "The latest taken branches at each sample, newest first: from/to/Mispredicted or Predicted/cycles.",
            ),
            figures: [
                figure(
                    "mispredict rate",
                    "%",
                    "The share of the recorded taken branches that were mispredicted. An estimate from samples.",
                ),
                figure(
                    "cycles per branch",
                    "",
                    "The mean cycles between recorded taken branches. An estimate from samples.",
                ),
            ],
            lanes: IndexMap::default(),
            bucket,
            writes_records,
            held: fits.then(HeldBranches::default),
            summary: String::new(),
        }
    }

    pub fn add<W>(
        &mut self,
        (time, lane): (Nanos, LaneId),
        origin: &Origin,
        stack: &BranchStack<'_>,
        spaces: &mut AddressSpaces,
        canvas: &mut Canvas<W>,
        lanes: &Lanes,
    ) {
        if stack.kind == BranchKind::CallStack || stack.entries.is_empty() {
            return;
        }
        let entry = self.lanes.entry(lane);
        let index = entry.index();
        let state = entry.or_default();
        let sums = sums_of(stack.entries);
        state.sums.as_flattened_mut().iter_mut().zip(sums.as_flattened()).for_each(|(sum, more)| *sum += more);
        (state.end, state.records) = (state.end.max(time), state.records + 1);
        let start = *state.start.get_or_insert(time);
        if self.writes_records && self.held.as_mut().is_none_or(HeldBranches::wants_next) {
            let track = *state.track.get_or_insert_with(|| {
                let own = Family::new("LBR", TrackKind::Slices, "", "");
                canvas.adopt(&mut self.records, &lanes.get(lane), Some(&own))
            });
            summarize(stack.entries, sums[0][0], origin, spaces, &mut self.summary);
            let BranchStack { entries, aspace, ticks, .. } = *stack;
            let record = BranchRecord { track, time, cpu: origin.cpu, entries, summary: &self.summary, aspace, ticks };
            match &mut self.held {
                Some(held) => held.add(record),
                None => canvas.add_branches(record),
            }
        }
        let needed = RECORDS_PER_VALUE * self.held.as_ref().map_or(1, HeldBranches::thinning);
        if state.records >= needed && state.end - start >= self.bucket.unwrap_or(0) {
            self.draw_window(index, canvas, lanes);
        }
    }

    fn draw_window<W>(&mut self, index: usize, canvas: &mut Canvas<W>, lanes: &Lanes) {
        let Some((&lane, state)) = self.lanes.get_index_mut(index) else { return };
        let Some(span) = state.start.map(|start| start..state.end).filter(|span| !span.is_empty()) else { return };
        for (figure, (family, overview)) in self.figures.iter_mut().enumerate() {
            let [sum, weight] = state.sums[figure].map(|sum| sum as f64);
            if weight > 0.0 {
                let sum = if figure == 0 { 100.0 * sum } else { sum };
                overview.get_or_insert_with(|| Overview::new(lanes.begin(), self.bucket, false)).add(Step::new(
                    span.clone(),
                    sum,
                    weight,
                ));
                let curve = *state.curves[figure].get_or_insert_with(|| canvas.lane_track(family, lane, lanes));
                canvas.draw(curve, span.clone(), sum / weight, None);
            }
        }
        (state.start, state.records, state.sums) = (Some(span.end), 0, Default::default());
    }

    pub fn finish<W>(mut self, canvas: &mut Canvas<W>, lanes: &Lanes) {
        for index in 0..self.lanes.len() {
            if self.lanes[index].records >= RECORDS_PER_VALUE / 2 {
                self.draw_window(index, canvas, lanes);
            }
            self.lanes[index].curves.into_iter().flatten().for_each(|curve| canvas.close(curve));
        }
        for (mut family, overview) in self.figures {
            if let Some(mut overview) = overview {
                let parent = canvas.parent(&mut family);
                canvas.draw_all(parent, overview.steps().into_iter().map(|step| (step.span, step.sum / step.weight)));
            }
        }
    }
}

/// The mispredicted entries and those with a verdict; the cycles and the entries that have some.
fn sums_of(entries: &[Branch]) -> [[u64; 2]; 2] {
    entries.iter().filter(|branch| branch.is_taken()).fold(
        [[0; 2]; 2],
        |[[missed, judged], [cycles, timed]], branch| {
            [
                [
                    missed + u64::from(branch.mispredicted == Some(true)),
                    judged + u64::from(branch.mispredicted.is_some()),
                ],
                [cycles + u64::from(branch.cycles), timed + u64::from(branch.cycles > 0)],
            ]
        },
    )
}

/// Writes `32 branches, 1 mispredicted: inner < outer`, with the newest functions first.
fn summarize(entries: &[Branch], mispredicted: u64, origin: &Origin, spaces: &mut AddressSpaces, summary: &mut String) {
    let (mut digits, view) = (itoa::Buffer::new(), spaces.view(origin.task.map(|task| task.pid)));
    summary.clear();
    summary.push_str(digits.format(entries.iter().filter(|branch| branch.is_taken()).count()));
    summary.push_str(" branches, ");
    summary.push_str(digits.format(mispredicted));
    summary.push_str(" mispredicted");
    let (mut named, mut latest) = (0, summary.len());
    let addresses = entries.iter().filter(|branch| branch.is_taken()).flat_map(|branch| [branch.to, branch.from]);
    // Looking further would cost more than writing the record.
    for address in addresses.take(4 * SUMMARY_FUNCTIONS) {
        let name = spaces.name_at(&view, Mode::Unknown, address);
        if named < SUMMARY_FUNCTIONS && name != &summary[latest..] {
            summary.push_str(if named == 0 { ": " } else { " < " });
            (named, latest) = (named + 1, summary.len());
            summary.push_str(name);
        }
    }
}
