//! Sorted runs in a temporary file, and their merge.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::fs::File;
use std::io::{self, BufWriter, Read, Seek, SeekFrom, Write};
use std::ops::Range;

use super::{BATCH_SIZE, BUDGET, Batch, Consumer};
use crate::buffers::Window;
use crate::record::Nanos;

/// Each record follows its time and its length.
const PREFIX: usize = 12;

pub(super) struct Spill {
    file: BufWriter<File>,
    runs: Vec<Range<u64>>,
}

impl Spill {
    pub fn new() -> io::Result<Self> {
        Ok(Spill { file: BufWriter::with_capacity(256 * 1024, tempfile::tempfile()?), runs: Vec::new() })
    }

    pub fn write_run(&mut self, sorted: &Batch) -> io::Result<()> {
        let start = self.runs.last().map_or(0, |run| run.end);
        for key in &sorted.keys {
            self.file.write_all(&key.time.to_le_bytes())?;
            self.file.write_all(&key.length.to_le_bytes())?;
            self.file.write_all(sorted.record(key))?;
        }
        self.runs.push(start..self.file.stream_position()?);
        Ok(())
    }

    pub fn merge_into(self, consumer: &mut impl Consumer) -> io::Result<()> {
        let file = self.file.into_inner()?;
        let capacity = (BUDGET / self.runs.len()).clamp(4096, 256 * 1024);
        let mut runs: Vec<_> =
            self.runs.into_iter().map(|range| Window::with_capacity(capacity, Section(&file, range))).collect();
        // Ties go to the earlier run, which keeps the sort stable.
        let mut heads = BinaryHeap::new();
        for (index, run) in runs.iter_mut().enumerate() {
            heads.extend(head(run)?.map(|(time, length)| Reverse((time, index, length))));
        }
        let mut batch = consumer.spare().cleared();
        while let Some(mut oldest) = heads.peek_mut() {
            let Reverse((time, index, length)) = *oldest;
            let run = &mut runs[index];
            let record = run.peek(PREFIX + length)?.get(PREFIX..PREFIX + length).ok_or(io::ErrorKind::UnexpectedEof)?;
            batch.push(time, |bytes| bytes.extend_from_slice(record));
            run.consume(PREFIX + length);
            match head(run)? {
                Some((time, length)) => *oldest = Reverse((time, index, length)),
                None => drop(PeekMut::pop(oldest)),
            }
            if batch.size() >= BATCH_SIZE {
                let spare = consumer.spare().cleared();
                consumer.take(std::mem::replace(&mut batch, spare))?;
            }
        }
        consumer.take(batch)
    }
}

/// The time and length of a run's next record.
#[inline]
fn head(run: &mut Window<Section<'_>>) -> io::Result<Option<(Nanos, usize)>> {
    let prefix = run.peek(PREFIX)?.split_first_chunk().and_then(|(time, rest)| Some((*time, *rest.first_chunk()?)));
    Ok(prefix.map(|(time, length)| (u64::from_le_bytes(time), u32::from_le_bytes(length) as usize)))
}

/// The unread part of one run, in a file that all runs share.
struct Section<'a>(&'a File, Range<u64>);

impl Read for Section<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Section(file, rest) = self;
        file.seek(SeekFrom::Start(rest.start))?;
        let length = file.take(rest.end - rest.start).read(buffer)?;
        rest.start += length as u64;
        Ok(length)
    }
}
