//! Takes a block chain by chain: its regular runs as strips, and the rest row by row.

use super::EventTracker;
use crate::Result;
use crate::record::Block;
use crate::track::Timeline;

/// Fewer rows than this are quicker one by one.
const SHORTEST_STRIP: usize = 4;

impl<T: Timeline> EventTracker<T> {
    /// Whether it takes the block whole, with no look at the selection.
    pub(crate) fn takes_whole(&self, block: &Block) -> bool {
        self.takes_all && block.fields.time && !block.groups.overlap
    }

    pub(super) fn whole_block(&mut self, block: &Block) -> Result<()> {
        if block.rows.len() < SHORTEST_STRIP {
            return (0..block.rows.len()).try_for_each(|row| self.row(block, row));
        }
        let (mut chains, mut next) = (std::mem::take(&mut self.chains), 0);
        while next < block.rows.len() {
            next = chains.sort(block, next, &self.ledger.lanes);
            chains.iter().try_for_each(|rows| self.chain(block, rows))?;
        }
        self.chains = chains;
        Ok(())
    }

    /// Takes the rows of one chain.
    fn chain(&mut self, block: &Block, mut rows: &[u16]) -> Result<()> {
        while !rows.is_empty() {
            let taken = if rows.len() < SHORTEST_STRIP { 0 } else { self.strip(block, rows)? };
            // One irregular row is often followed by more, for which a strip would be tried in vain.
            let singles = if taken < SHORTEST_STRIP { SHORTEST_STRIP } else { 1 };
            let end = rows.len().min(taken + singles);
            rows[taken..end].iter().try_for_each(|&row| self.row(block, row.into()))?;
            rows = &rows[end..];
        }
        Ok(())
    }

    /// Takes the leading rows of a chain that are regular, and gives their number.
    fn strip(&mut self, block: &Block, rows: &[u16]) -> Result<usize> {
        let source = self.ledger.lanes.source_of(&block.origin(rows[0].into()));
        self.weaver.members.clear();
        for count in block.counts(rows[0].into()) {
            let index = self.series_of(source, count.event)?;
            self.weaver.members.push(index);
        }
        self.weaver.take(rows, block, &mut self.series, &mut self.ledger)
    }

    #[inline(never)]
    fn row(&mut self, block: &Block, row: usize) -> Result<()> {
        self.all_counts(&block.origin(row), block.counts(row), block.is_idle(row))
    }
}
