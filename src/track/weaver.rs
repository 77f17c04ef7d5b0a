//! Makes a strip of a regular run of records, which needs few of the decisions that a lone record does.
//!
//! All that is not regular is left to [`Series::count`]. A test holds the two to one result.

use super::Timeline;
use super::ledger::Ledger;
use super::series::{Series, Stride};
use super::strip::Strip;
use crate::Result;
use crate::record::{Block, Count, Timing};

/// Its memory is used again for each strip.
#[derive(Default)]
pub(super) struct Weaver {
    strip: Strip,
    /// The series of the first row's counts.
    pub members: Vec<usize>,
    /// One member's counts so far: to the end of what it had accepted, and then with each later record.
    sums: Vec<u64>,
}

impl Weaver {
    /// Takes as many leading `rows` of a chain as are regular, and gives their number.
    pub fn take<T: Timeline>(
        &mut self,
        rows: &[u16],
        block: &Block,
        all: &mut [Series],
        ledger: &mut Ledger<T>,
    ) -> Result<usize> {
        let in_step = |stride: &Stride| {
            stride.is_read == block.fields.read
                && self.members.is_sorted_by(|a, b| a < b)
                && self.members[1..].iter().all(|&index| all[index].stride() == Some(*stride))
        };
        let Some(mut stride) = all[self.members[0]].stride().filter(in_step) else { return Ok(0) };
        let (taken, timing) = match stride.is_read {
            true => self.find_rows::<true>(rows, block, &mut stride),
            false => self.find_rows::<false>(rows, block, &mut stride),
        };
        if taken == 0 {
            return Ok(0);
        }
        self.strip.start(all[self.members[0]].lane);
        for (column, &index) in self.members.iter().enumerate() {
            let (rows, series) = (rows[..taken].iter().map(|&row| usize::from(row)), &mut all[index]);
            let added = match stride.is_read {
                true => add_up(
                    series.held(),
                    rows.map(|row| block.amounts[block.reads[row].first as usize + column]),
                    &mut self.sums,
                ),
                false => add_up(series.held(), rows.map(|row| block.rows[row].amount), &mut self.sums),
            };
            let (event, (amount, nonzero)) = (series.event, added.ok_or_else(|| ledger.overflow(series.event))?);
            ledger.enter(series, &Count { event, amount, is_sample: false, since: None, timing }, true, true)?;
            ledger.accounts[event.index()].totals.samples += if stride.is_read { nonzero } else { taken as u64 };
            let drawn = self.strip.add_column(event, &self.sums);
            series.advance(stride, [self.sums[taken] - drawn, self.sums[taken + 1] - self.sums[taken]]);
        }
        let is_possible = |(column, &index): (usize, &usize)| {
            self.strip.column(column).all(|interval| all[index].limit.allows(interval.amount, interval.nanos()))
        };
        if !self.members.iter().enumerate().all(is_possible) {
            for (column, &index) in self.members.iter().enumerate() {
                self.strip.column(column).try_for_each(|interval| ledger.interval(&mut all[index], interval))?;
            }
        } else if !self.strip.rows.is_empty() {
            for (column, &index) in self.members.iter().enumerate() {
                ledger.book_column(&mut all[index], &self.strip, column);
            }
            ledger.timeline.strip(&self.strip, &ledger.lanes)?;
        }
        Ok(taken)
    }

    /// Finds the strip's rows. Gives how many of `rows` were regular, and the sum of their times.
    #[inline(never)]
    fn find_rows<const READ: bool>(
        &mut self,
        rows: &[u16],
        block: &Block,
        stride: &mut Stride,
    ) -> (usize, Option<Timing>) {
        self.strip.rows.clear();
        let (mut taken, mut sum, mut own) = (0, None, *stride);
        let group = block.reads.get(usize::from(rows[0])).map(|read| read.group);
        for index in rows.iter().map(|&row| usize::from(row)) {
            let (time, read) = (block.rows[index].time, READ.then(|| &block.reads[index]));
            if !own.is_followed_by(time)
                || block.is_idle(index)
                || read.is_some_and(|read| (read.since, Some(read.group)) != (Some(own.candidate), group))
            {
                break;
            }
            let timing = read.and_then(|read| read.timing);
            Timing::add_to(&mut sum, timing);
            taken += 1;
            if let Some(row) = own.step(time, timing, taken) {
                self.strip.rows.push(row);
            }
        }
        *stride = own;
        (taken as usize, sum)
    }
}

/// Fills `sums` with the running sums of `held` and then `amounts`. Gives the sum of `amounts`, and how many are not 0.
#[inline(always)]
fn add_up([open, candidate]: [u64; 2], amounts: impl Iterator<Item = u64>, sums: &mut Vec<u64>) -> Option<(u64, u64)> {
    let held = open + candidate;
    let (mut sum, mut nonzero) = (u128::from(held), 0);
    sums.clear();
    sums.extend([open, held]);
    sums.extend(amounts.map(|amount| {
        (sum, nonzero) = (sum + u128::from(amount), nonzero + u64::from(amount > 0));
        sum as u64
    }));
    Some((u64::try_from(sum).ok()? - held, nonzero))
}
