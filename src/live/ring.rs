//! The reader's end of a kernel ring buffer.
//!
//! The kernel writes whole records and then advances `data_head`. It never passes `data_tail`, which
//! is ours to advance, and drops what does not fit. Both only grow; they are taken modulo the size.

use std::io;
use std::mem::offset_of;
use std::sync::atomic::{AtomicU64, Ordering};

use memmap2::MmapRaw;
use perf_event_open_sys::bindings::{self as abi, perf_event_mmap_page};

use crate::record::Nanos;

const HEAD: usize = offset_of!(perf_event_mmap_page, data_head);
const TAIL: usize = offset_of!(perf_event_mmap_page, data_tail);

#[derive(Debug)]
pub(super) struct Ring {
    /// A page of bookkeeping, and then the data, whose size is a power of two.
    memory: MmapRaw,
    page: usize,
}

impl Ring {
    pub fn new(memory: MmapRaw, page: usize) -> Self {
        assert!(
            page >= size_of::<perf_event_mmap_page>() && memory.len() > page && (memory.len() - page).is_power_of_two()
        );
        Ring { memory, page }
    }

    /// Appends the waiting records to `out`, and gives their space back.
    fn take(&self, out: &mut Vec<u8>) -> io::Result<()> {
        // Acquire: the records up to the head are complete before we look at them.
        let head = self.position(HEAD).load(Ordering::Acquire);
        let tail = self.position(TAIL).load(Ordering::Relaxed);
        let size = self.memory.len() - self.page;
        let length =
            usize::try_from(head.wrapping_sub(tail)).ok().filter(|&length| length <= size).ok_or_else(corrupt)?;
        let start = (tail % size as u64) as usize;
        let before_wrap = length.min(size - start);
        // SAFETY: both ranges lie within the data, between tail and head, where the kernel does not write
        // until the tail has moved.
        let (first, second) = unsafe {
            let data = self.memory.as_ptr().add(self.page);
            (
                std::slice::from_raw_parts(data.add(start), before_wrap),
                std::slice::from_raw_parts(data, length - before_wrap),
            )
        };
        out.extend_from_slice(first);
        out.extend_from_slice(second);
        // Release: our reads are over before the kernel may overwrite them.
        self.position(TAIL).store(head, Ordering::Release);
        Ok(())
    }

    fn position(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: the offset is an aligned field of the first page, which lives as long as `self`.
        unsafe { AtomicU64::from_ptr(self.memory.as_mut_ptr().add(offset).cast()) }
    }
}

/// Empties ring buffers, and keeps count of what went through.
#[derive(Debug, Default)]
pub(super) struct Drain {
    /// Added to every record's time.
    pub clock_shift: Nanos,
    pub bytes: u64,
    pub samples: u64,
    /// Records that found the buffer full.
    pub overflowed: u64,
    /// Samples that the hardware dropped.
    pub dropped: u64,
    pub throttles: u64,
    /// The records in hand, joined across the wrap.
    records: Vec<u8>,
}

impl Drain {
    /// Takes a buffer's records.
    pub fn empty(&mut self, ring: &Ring) -> io::Result<&mut [u8]> {
        self.records.clear();
        ring.take(&mut self.records)?;
        self.inspect().ok_or_else(corrupt)?;
        self.bytes += self.records.len() as u64;
        Ok(&mut self.records)
    }

    /// Counts the records in hand, and shifts their times. A sample begins with its id, address, task
    /// and time; any other record ends with its task, time, CPU and id.
    fn inspect(&mut self) -> Option<()> {
        for record in records_in(&mut self.records) {
            let record = record?;
            match record.kind() {
                abi::PERF_RECORD_SAMPLE => self.samples += 1,
                abi::PERF_RECORD_LOST => self.overflowed += record.word(2)?,
                abi::PERF_RECORD_LOST_SAMPLES => self.dropped += record.word(1)?,
                abi::PERF_RECORD_THROTTLE => self.throttles += 1,
                _ => {}
            }
            let last = (record.0.len() / 8).checked_sub(3)?;
            let times: &[usize] = match record.kind() {
                abi::PERF_RECORD_SAMPLE => &[4],
                abi::PERF_RECORD_THROTTLE | abi::PERF_RECORD_UNTHROTTLE => &[1, last],
                abi::PERF_RECORD_FORK | abi::PERF_RECORD_EXIT => &[3, last],
                _ => &[last],
            };
            for &position in times {
                let time = record.0.as_chunks_mut().0.get_mut(position)?;
                *time = u64::from_ne_bytes(*time).wrapping_add(self.clock_shift).to_ne_bytes();
            }
        }
        Some(())
    }
}

/// One record as the kernel wrote it. It is at least as long as its header.
pub(super) struct RawRecord<'a>(pub &'a mut [u8]);

impl RawRecord<'_> {
    pub fn kind(&self) -> u32 {
        self.u32_at(0).unwrap_or(0)
    }

    pub fn misc(&self) -> u32 {
        u16::from_ne_bytes([self.0[4], self.0[5]]).into()
    }

    pub fn set_misc(&mut self, misc: u32) {
        self.0[4..6].copy_from_slice(&(misc as u16).to_ne_bytes());
    }

    pub fn u32_at(&self, offset: usize) -> Option<u32> {
        self.0.get(offset..)?.first_chunk().copied().map(u32::from_ne_bytes)
    }

    /// The 64-bit word at a position, where the header is at 0.
    pub fn word(&self, position: usize) -> Option<u64> {
        self.0.as_chunks().0.get(position).copied().map(u64::from_ne_bytes)
    }
}

/// Splits bytes into records. A record of an impossible size is `None`, and is the last.
pub(super) fn records_in(mut rest: &mut [u8]) -> impl Iterator<Item = Option<RawRecord<'_>>> {
    std::iter::from_fn(move || {
        let &[.., low, high] = rest.first_chunk::<8>()?;
        let size = usize::from(u16::from_ne_bytes([low, high]));
        let parts = std::mem::take(&mut rest).split_at_mut_checked(size).filter(|_| size >= 8);
        Some(parts.map(|(record, after)| {
            rest = after;
            RawRecord(record)
        }))
    })
}

fn corrupt() -> io::Error {
    io::Error::other("the kernel's ring buffer is corrupt")
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;
    use crate::live::perf_file::{kernel_record, record_header};

    const PAGE: usize = 4096;

    /// Stands in for the kernel's end of a ring.
    #[derive(Debug)]
    pub struct Writer<'a> {
        ring: &'a Ring,
        lost: u64,
        /// The counter that losses are put down to.
        pub id: u64,
    }

    /// An empty ring that has already seen `position` bytes.
    pub fn ring_at(position: u64) -> Ring {
        let ring = Ring::new(memmap2::MmapMut::map_anon(2 * PAGE).unwrap().into(), PAGE);
        [HEAD, TAIL].into_iter().for_each(|offset| ring.position(offset).store(position, Ordering::Relaxed));
        ring
    }

    impl<'a> Writer<'a> {
        pub fn of(ring: &'a Ring) -> Self {
            Writer { ring, lost: 0, id: 1 }
        }

        /// Writes a record if it fits, after one that tells of those that did not.
        pub fn push(&mut self, record: &[u8]) -> bool {
            let lost = kernel_record(
                abi::PERF_RECORD_LOST,
                0,
                &[self.id.to_ne_bytes(), self.lost.to_ne_bytes()].concat(),
                (1, 1),
                self.id,
            );
            let bytes = [if self.lost > 0 { &lost[..] } else { &[] }, record].concat();
            let head = self.ring.position(HEAD).load(Ordering::Relaxed);
            let used = head.wrapping_sub(self.ring.position(TAIL).load(Ordering::Acquire));
            let size = self.ring.memory.len() - self.ring.page;
            if used as usize + bytes.len() > size {
                self.lost += 1;
                return false;
            }
            for (offset, byte) in bytes.iter().enumerate() {
                let at = self.ring.page + (head.wrapping_add(offset as u64) % size as u64) as usize;
                // SAFETY: the byte is within the data, and in the part that the reader has given back.
                unsafe { self.ring.memory.as_mut_ptr().add(at).write(*byte) };
            }
            self.ring.position(HEAD).store(head.wrapping_add(bytes.len() as u64), Ordering::Release);
            self.lost = 0;
            true
        }
    }

    fn sample(number: u64) -> Vec<u8> {
        kernel_record(abi::PERF_RECORD_SAMPLE, 0, &number.to_ne_bytes().repeat(number as usize % 7), (1, 1), number)
    }

    #[test]
    fn records_survive_the_wrap_wherever_it_cuts_them() {
        for start in (0..=120).step_by(8).map(|short| 0u64.wrapping_sub(short)) {
            let (ring, mut out, mut drained) = (ring_at(start), Vec::new(), Drain::default());
            let records = [sample(6), sample(3)];
            assert!(records.iter().all(|record| Writer::of(&ring).push(record)));
            out.extend_from_slice(drained.empty(&ring).unwrap());
            out.extend_from_slice(drained.empty(&ring).unwrap());
            assert_eq!((out, drained.samples), (records.concat(), 2), "{start}");
        }
    }

    #[test]
    fn a_racing_writers_records_arrive_whole_or_are_counted_as_lost() {
        let (ring, mut out, mut drained) = (ring_at(0), Vec::new(), Drain::default());
        let mut writer = Writer::of(&ring);
        // Nothing drains the first thousand, so that some are surely lost.
        let mut kept: Vec<u64> = (0..1000).filter(|&number| writer.push(&sample(number))).collect();
        std::thread::scope(|scope| {
            let writing = scope.spawn(|| kept.extend((1000..20_000).filter(|&number| writer.push(&sample(number)))));
            while !writing.is_finished() {
                out.extend_from_slice(drained.empty(&ring).unwrap());
            }
        });
        out.extend_from_slice(drained.empty(&ring).unwrap());
        kept.extend(writer.push(&sample(20_000)).then_some(20_000));
        out.extend_from_slice(drained.empty(&ring).unwrap());
        assert_eq!((drained.samples, drained.samples + drained.overflowed), (kept.len() as u64, 20_001));
        assert!(drained.overflowed > 900);
        let mut rest = &out[..];
        for number in kept {
            if rest.starts_with(&abi::PERF_RECORD_LOST.to_ne_bytes()) {
                rest = &rest[usize::from(u16::from_ne_bytes([rest[6], rest[7]]))..];
            }
            rest = rest.strip_prefix(&sample(number)[..]).expect("the next sample, unchanged");
        }
    }

    #[test]
    fn every_time_in_a_record_is_shifted() {
        let records = |time: u64| {
            let record = |kind: u32, words: &[u64]| record_header(kind, 0, 8 + words.len() * 8).u64s(words).0;
            [
                record(abi::PERF_RECORD_SAMPLE, &[1, 2, 3, time, 4, 5]),
                record(abi::PERF_RECORD_FORK, &[1, 2, time, 3, time, 4, 5]),
                record(abi::PERF_RECORD_THROTTLE, &[time, 1, 2, 3, time, 4, 5]),
                record(abi::PERF_RECORD_COMM, &[1, 2, 3, time, 4, 5]),
            ]
        };
        let (ring, mut out) = (ring_at(0), Vec::new());
        assert!(records(100).iter().all(|record| Writer::of(&ring).push(record)));
        out.extend_from_slice(Drain { clock_shift: 23, ..Drain::default() }.empty(&ring).unwrap());
        assert_eq!(out, records(123).concat());
    }

    #[test]
    fn a_record_without_a_size_is_an_error_and_no_hang() {
        let ring = ring_at(0);
        Writer::of(&ring).push(&[0; 8]);
        assert!(Drain::default().empty(&ring).is_err());
    }
}
