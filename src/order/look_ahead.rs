//! What a first pass over a file shows of the times that are still to come, at any point of the second.

use super::Arrivals;
use crate::Result;
use crate::record::Nanos;

/// One time is kept for this many records.
const STRETCH: u64 = 1024;

#[derive(Debug, Default)]
pub(crate) struct TimesAhead {
    /// The earliest time in each stretch, and once it is finished, in that and all later ones.
    earliest: Vec<Nanos>,
    records: u64,
}

impl TimesAhead {
    pub(super) fn finish(mut self) -> Self {
        for index in (1..self.earliest.len()).rev() {
            self.earliest[index - 1] = self.earliest[index - 1].min(self.earliest[index]);
        }
        self
    }

    /// No record after the first `records` is earlier than this.
    pub(super) fn after(&self, records: u64) -> Nanos {
        self.earliest.get((records / STRETCH) as usize).copied().unwrap_or(0)
    }
}

impl Arrivals for TimesAhead {
    #[inline(always)]
    fn push(&mut self, time: Nanos, _: impl FnOnce(&mut Vec<u8>)) -> Result<()> {
        match self.earliest.last_mut() {
            Some(earliest) if !self.records.is_multiple_of(STRETCH) => *earliest = time.min(*earliest),
            _ => self.earliest.push(time),
        }
        self.records += 1;
        Ok(())
    }

    fn push_unordered(&mut self, write: impl FnOnce(&mut Vec<u8>)) -> Result<()> {
        self.push(Nanos::MAX, write)
    }

    fn end_round(&mut self) -> Result<()> {
        Ok(())
    }
}
