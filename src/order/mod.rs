//! Puts records in time order, in bounded memory.
//!
//! The sort is stable. Records leave in batches once a *round* has shown that
//! nothing older can follow. If they outgrow the memory budget before that, a look
//! ahead through the input may show the same. Failing that, they go to a temporary
//! file as sorted runs, which are merged at the end.

mod look_ahead;
mod outliers;
mod spill;

use std::io;
use std::ops::Range;

pub(crate) use look_ahead::TimesAhead;
pub(crate) use outliers::Outlier;
use outliers::Outliers;
use spill::Spill;

use crate::buffers::claim;
use crate::record::Nanos;
use crate::{Error, Result};

/// Records with times up to this have none of their own, and leave with the next batch.
pub(crate) const UNTIMED: Nanos = 1;
/// Small enough to stay in cache, large enough that handing it to another thread costs nothing.
const BATCH_SIZE: usize = 1 << 20;
const SHORT_RECORD: usize = 512;
/// The sorter's batch, the consumer's and a spare are alive at once.
const BUDGET: usize = 10 << 20;

#[derive(Debug, Clone, Copy)]
struct Key {
    time: Nanos,
    start: u32,
    length: u32,
}

impl Key {
    #[inline(always)]
    fn range(&self) -> Range<usize> {
        self.start as usize..self.start as usize + self.length as usize
    }
}

/// Records, each a run of bytes with a time.
#[derive(Debug, Default)]
pub(crate) struct Batch {
    bytes: Vec<u8>,
    keys: Vec<Key>,
}

impl Batch {
    /// Those of its records that have these positions.
    #[inline]
    pub fn records(&self, positions: Range<usize>) -> impl Iterator<Item = &[u8]> + Clone {
        let Batch { bytes, keys } = self;
        let bytes = &bytes[..];
        keys[positions.start..positions.end.min(keys.len())].iter().map(move |key| &bytes[key.range()])
    }

    #[inline]
    fn record(&self, key: &Key) -> &[u8] {
        &self.bytes[key.range()]
    }

    #[inline(always)]
    fn push(&mut self, time: Nanos, write: impl FnOnce(&mut Vec<u8>)) {
        let start = self.bytes.len();
        write(&mut self.bytes);
        self.keys.push(Key { time, start: start as u32, length: (self.bytes.len() - start) as u32 });
    }

    #[inline]
    fn size(&self) -> usize {
        self.bytes.len() + size_of_val(&self.keys[..])
    }

    /// Empty, and ready to take as much as it held.
    fn cleared(mut self) -> Self {
        let (bytes, keys) = (self.bytes.drain(..).len(), self.keys.drain(..).len());
        // Long records are written in whole cache lines anyway.
        claim(&mut self.bytes, bytes.min(BATCH_SIZE * 2).min(keys * SHORT_RECORD));
        claim(&mut self.keys, keys);
        self
    }
}

/// Takes ordered batches.
pub(crate) trait Consumer {
    /// A batch that it has finished with, for its memory, or a new one.
    fn spare(&mut self) -> Batch;
    fn take(&mut self, batch: Batch) -> io::Result<()>;
    /// Gives a record the outlier's likely time if its own is damaged, and returns whether it did.
    fn repair(&mut self, record: &mut [u8], outlier: Outlier) -> bool;
}

/// Takes records in the order of their file.
pub(crate) trait Arrivals {
    /// Adds the record that `write` appends.
    fn push(&mut self, time: Nanos, write: impl FnOnce(&mut Vec<u8>)) -> Result<()>;

    /// Adds a record without a time, which no other need wait for.
    fn push_unordered(&mut self, write: impl FnOnce(&mut Vec<u8>)) -> Result<()> {
        self.push(UNTIMED, write)
    }

    /// Ends one pass over all buffers. Whatever is no newer than the previous pass has now arrived.
    fn end_round(&mut self) -> Result<()>;

    /// Adds the record that is `header` and the first `length` of `source`.
    #[inline(always)]
    fn push_start(&mut self, time: Nanos, header: [u8; 8], source: &[u8], length: usize) -> Result<()> {
        self.push(
            time,
            #[inline(always)]
            |bytes| match source.first_chunk::<56>() {
                // Copying a constant length and cutting is quicker than copying a varying one.
                Some(chunk) if length <= chunk.len() => {
                    let (end, mut record) = (bytes.len() + header.len() + length, [0; 64]);
                    record[..8].copy_from_slice(&header);
                    record[8..].copy_from_slice(chunk);
                    bytes.extend_from_slice(&record);
                    bytes.truncate(end);
                }
                _ => {
                    bytes.extend(header);
                    bytes.extend_from_slice(&source[..length]);
                }
            },
        )
    }
}

/// Passes all of an input's records once more, to a [`TimesAhead`].
pub(crate) type LookAhead = Box<dyn FnOnce() -> Result<TimesAhead> + Send>;

pub(crate) struct Sorter<C> {
    consumer: C,
    open: Batch,
    /// Records up to this time may leave.
    settled: Nanos,
    newest: Nanos,
    newest_of_last_round: Nanos,
    /// The size from which a round's end sends a batch.
    send_at: usize,
    /// The size at which room is made without waiting for one.
    full_at: usize,
    sent: u64,
    look_ahead: Option<LookAhead>,
    times_ahead: Option<TimesAhead>,
    outliers: Outliers,
    spill: Option<Spill>,
}

impl<C: Consumer> Sorter<C> {
    pub fn new(consumer: C, look_ahead: Option<LookAhead>) -> Self {
        Sorter {
            consumer,
            open: Batch::default(),
            settled: UNTIMED,
            newest: UNTIMED,
            newest_of_last_round: UNTIMED,
            send_at: BATCH_SIZE,
            full_at: BUDGET,
            sent: 0,
            look_ahead,
            times_ahead: None,
            outliers: Outliers::default(),
            spill: None,
        }
    }

    /// Sends all remaining records, and gives the consumer back.
    pub fn finish(mut self) -> Result<C> {
        self.sort();
        match self.spill.take() {
            Some(mut spill) => {
                spill.write_run(&self.open).map_err(Error::scratch)?;
                drop(self.open);
                spill.merge_into(&mut self.consumer).map_err(Error::scratch)?;
            }
            None => self.consumer.take(self.open).map_err(Error::output)?,
        }
        Ok(self.consumer)
    }

    fn sort(&mut self) {
        self.open.keys.sort_by_key(|key| key.time);
        if self.outliers.repair(&mut self.open, &mut self.consumer) {
            self.open.keys.sort_by_key(|key| key.time);
            // A wild time may have made later records seem settled.
            self.newest = self.open.keys.last().map_or(UNTIMED, |key| key.time);
            self.newest_of_last_round = self.newest_of_last_round.min(self.newest);
            self.settled = if self.settled > self.newest { UNTIMED } else { self.settled };
        }
    }

    #[cold]
    fn make_room(&mut self) -> Result<()> {
        while self.spill.is_none() {
            if let Some(times_ahead) = &self.times_ahead {
                self.settled = self.settled.max(times_ahead.after(self.sent + self.open.keys.len() as u64));
            }
            self.send_settled()?;
            if self.times_ahead.is_some() {
                self.full_at = (3 * self.open.size()).clamp(BATCH_SIZE, BUDGET);
            }
            if self.open.size() < BUDGET - BUDGET / 8 {
                return Ok(());
            }
            let Some(look_ahead) = self.look_ahead.take() else { break };
            self.times_ahead = Some(look_ahead()?.finish());
        }
        self.sort();
        let spill = match &mut self.spill {
            Some(spill) => spill,
            None => self.spill.insert(Spill::new().map_err(Error::scratch)?),
        };
        spill.write_run(&self.open).map_err(Error::scratch)?;
        self.open = std::mem::take(&mut self.open).cleared();
        Ok(())
    }

    fn send_settled(&mut self) -> Result<()> {
        self.sort();
        let settled = self.open.keys.partition_point(|key| key.time <= self.settled);
        if settled == 0 {
            return Ok(());
        }
        let mut batch = std::mem::replace(&mut self.open, self.consumer.spare().cleared());
        for key in &batch.keys[settled..] {
            self.open.push(key.time, |bytes| bytes.extend_from_slice(batch.record(key)));
        }
        batch.keys.truncate(settled);
        self.sent += settled as u64;
        // What stays is copied, so it should be a small part of the next batch.
        self.send_at = (3 * self.open.size()).clamp(BATCH_SIZE, BUDGET / 2);
        self.consumer.take(batch).map_err(Error::output)
    }
}

impl<C: Consumer> Arrivals for Sorter<C> {
    #[inline(always)]
    fn push(&mut self, time: Nanos, write: impl FnOnce(&mut Vec<u8>)) -> Result<()> {
        self.open.push(time, write);
        self.newest = self.newest.max(time);
        if self.open.size() < self.full_at { Ok(()) } else { self.make_room() }
    }

    fn end_round(&mut self) -> Result<()> {
        self.settled = std::mem::replace(&mut self.newest_of_last_round, self.newest);
        if self.spill.is_none() && self.open.size() >= self.send_at { self.send_settled() } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    impl Consumer for &mut Vec<(u64, u64)> {
        fn spare(&mut self) -> Batch {
            Batch::default()
        }

        fn repair(&mut self, record: &mut [u8], outlier: Outlier) -> bool {
            record[..8].copy_from_slice(&outlier.likely_time.to_le_bytes());
            true
        }

        fn take(&mut self, batch: Batch) -> io::Result<()> {
            let word = |bytes: &[u8]| u64::from_le_bytes(*bytes.first_chunk().unwrap());
            self.extend(batch.records(0..usize::MAX).map(|record| (word(record), word(&record[8..]))));
            Ok(())
        }
    }

    #[test]
    fn a_lone_outlier_keeps_its_place_in_the_file() {
        const FAR: u64 = 1 << 48;
        for (case, changes, moved) in [
            ("far ahead, in the middle", &[(15_000, 2 * FAR)][..], 0),
            ("far behind, in the middle", &[(15_000, 77)], 0),
            ("at both ends", &[(0, 77), (29_999, 2 * FAR)], 0),
            ("two in a row vouch for each other", &[(29_997, 2 * FAR), (29_998, 2 * FAR)], 3),
        ] {
            let mut got = Vec::new();
            let mut sorter = Sorter::new(&mut got, None);
            for serial in 0..30_000u64 {
                let time =
                    changes.iter().find(|change| change.0 == serial).map_or(FAR + 10 * serial, |change| change.1);
                let record = [&time.to_le_bytes()[..], &serial.to_le_bytes(), &[0; 100]].concat();
                sorter.push(time, |bytes| bytes.extend(record)).unwrap();
                if serial % 500 == 0 {
                    sorter.end_round().unwrap();
                }
            }
            sorter.finish().unwrap();
            assert!(got.is_sorted(), "{case}");
            assert_eq!((0..).zip(&got).filter(|(serial, record)| record.1 != *serial).count(), moved, "{case}");
        }
    }

    #[test]
    fn the_order_is_that_of_a_stable_sort_and_only_wide_disorder_spills() {
        for (case, round, disorder, looks_ahead, spills) in [
            ("rounds", 500, 200, false, false),
            ("no rounds", u64::MAX, 200, false, true),
            ("a look ahead", u64::MAX, 200, true, false),
            ("a look ahead at wide disorder", u64::MAX, 30_000, true, true),
        ] {
            let mut random = StdRng::seed_from_u64(7);
            let mut want: Vec<_> =
                (0..30_000u64).map(|serial| (serial / 2 + random.random_range(2..disorder), serial)).collect();
            let (mut got, mut times_ahead) = (Vec::new(), TimesAhead::default());
            want.iter().for_each(|&(time, _)| times_ahead.push(time, |_| ()).unwrap());
            let mut sorter = Sorter::new(&mut got, looks_ahead.then_some(Box::new(|| Ok(times_ahead))));
            for &(time, serial) in &want {
                let record = [&time.to_le_bytes()[..], &serial.to_le_bytes(), &[0; 1000]].concat();
                sorter.push(time, |bytes| bytes.extend(record)).unwrap();
                if serial % round == round - 1 {
                    sorter.end_round().unwrap();
                }
            }
            assert_eq!(sorter.spill.is_some(), spills, "{case}");
            sorter.finish().unwrap();
            want.sort();
            assert!(got == want, "{case}");
        }
    }
}
