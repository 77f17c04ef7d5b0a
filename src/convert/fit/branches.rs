//! Branch records, held until the recording ends and thinned evenly whenever they grow too many.

use crate::buffers::GOLDEN_RATIO;
use crate::convert::canvas::Canvas;
use crate::convert::write::BranchRecord;
use crate::record::Branch;
use crate::report::counted;

/// Between half as many and this many are kept. Each takes about a kilobyte.
const MOST: usize = 6000;

#[derive(Default)]
pub(in crate::convert) struct HeldBranches {
    /// Each record's phase, the record without its entries and summary, and those.
    records: Vec<(u64, BranchRecord<'static>, Vec<Branch>, String)>,
    seen: u64,
    /// One record in two to this power is kept.
    halvings: u32,
}

impl HeldBranches {
    /// Every nth record would favour some of the CPUs that take turns, so the choice follows the golden ratio.
    fn phase(&self) -> u64 {
        self.seen.wrapping_mul(GOLDEN_RATIO)
    }

    /// Counts a record, and says whether it is to be added.
    pub fn wants_next(&mut self) -> bool {
        self.seen += 1;
        self.phase().leading_zeros() >= self.halvings
    }

    /// How many records there are for each that is kept.
    pub fn thinning(&self) -> u32 {
        1 << self.halvings.min(20)
    }

    pub fn add(&mut self, record: BranchRecord<'_>) {
        let bare = BranchRecord { entries: &[], summary: "", ..record };
        self.records.push((self.phase(), bare, record.entries.into(), record.summary.into()));
        if self.records.len() > MOST {
            self.halvings += 1;
            self.records.retain(|(phase, ..)| phase.leading_zeros() >= self.halvings);
        }
    }

    /// Writes the records, and says what was left out, if anything was.
    pub fn write<W>(self, canvas: &mut Canvas<W>) -> Option<String> {
        for (_, bare, entries, summary) in &self.records {
            canvas.add_branches(BranchRecord { entries, summary, ..*bare });
        }
        (self.halvings > 0).then(|| format!("kept 1 in {} of {}", self.thinning(), counted(self.seen, "branch record")))
    }
}
