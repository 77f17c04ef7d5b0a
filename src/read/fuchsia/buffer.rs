//! One CPU's buffer: its header, and its records.

use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;

use crate::buffers::Window;
use crate::read::bytes::Seekable;
use crate::read::fields::Order;
use crate::record::{Nanos, Note, NoteKind};
use crate::{Error, Result};

const HEADER: u64 = 24;
const MAX_BRANCHES: u32 = 32;
const LARGEST_RECORD: usize = 16 + 24 * MAX_BRANCHES as usize;
/// Linux's limit on CPUs; Fuchsia's is far lower.
pub const MAX_CPUS: usize = 8192;

const TIME: u8 = 1;
const TICK: u8 = 2;
const COUNT: u8 = 3;
const VALUE: u8 = 4;
const PC: u8 = 5;
const LAST_BRANCH: u8 = 6;

#[derive(Debug, Clone, Copy)]
pub enum Payload<'a> {
    Time(u64),
    Tick,
    Count(u64),
    Value(u64),
    Pc { aspace: u64, pc: u64 },
    LastBranch { aspace: u64, entries: &'a [[[u8; 8]; 3]] },
}

#[derive(Debug, Clone, Copy)]
pub struct RawRecord<'a> {
    /// Counted from the buffer's header.
    pub offset: u64,
    pub event: u16,
    pub payload: Payload<'a>,
}

#[derive(Debug, Clone, Copy)]
pub struct Buffer {
    /// Where its header is in its file.
    pub start: u64,
    /// Its length by its header, which may be more than the file holds.
    pub length: u64,
    pub arch: u16,
    pub is_full: bool,
    pub ticks_per_second: u64,
}

/// There is no magic number, so the header's fields and the first record's type must do.
pub fn recognises(head: &[u8]) -> bool {
    let is_header = |buffer: Buffer| {
        buffer.length.is_multiple_of(4)
            && (buffer.length == HEADER
                || head.get(24..26).is_none_or(|record| matches!(record, [TIME..=LAST_BRANCH, 0])))
    };
    // With a known architecture, a bad length or first record is damage to report, and not another format.
    matches!(head, [0, 0, 1 | 2, 0, 0 | 1, 0, 0, 0, ..]) || Buffer::parse(head, 0).is_some_and(is_header)
}

impl Buffer {
    fn parse(header: &[u8], start: u64) -> Option<Buffer> {
        let mut fields = Order::Little.fields(header);
        let (version, arch, flags, ticks_per_second, length) =
            (fields.u16()?, fields.u16()?, fields.u32()?, fields.u64()?, fields.u64()?);
        let is_valid = version == 0 && arch <= 2 && flags <= 1 && (HEADER..1 << 48).contains(&length);
        is_valid.then_some(Buffer { start, length, arch, is_full: flags == 1, ticks_per_second })
    }

    /// The buffers that follow each other in a file, and what is wrong with the bytes after them.
    pub fn find_all(input: &mut Seekable) -> Result<(Vec<Buffer>, Option<Note>)> {
        let (mut buffers, mut start) = (Vec::<Buffer>::new(), 0);
        while start < input.length {
            input.file.seek(SeekFrom::Start(start)).map_err(Error::Read)?;
            let mut window = Window::with_capacity(4096, &mut input.file);
            // A buffer that was saved whole has zeros after its records.
            while !buffers.is_empty()
                && let head @ [0, 0, 0, 0, ..] = window.peek(HEADER as usize).map_err(Error::Read)?
                && !(buffers[0].arch == 0
                    && Buffer::parse(head, 0).is_some_and(|next| next.ticks_per_second == buffers[0].ticks_per_second))
            {
                window.consume(4);
            }
            start += window.position();
            let head = window.peek(HEADER as usize).map_err(Error::Read)?;
            let Some(buffer) = Buffer::parse(head, start) else {
                let error =
                    Error::at_byte(start, "expected a buffer's header of 24 bytes, but it is cut short or corrupt");
                let Some(first) = buffers.first() else { return Err(error) };
                let resembles_header = head.starts_with(&[0, 0])
                    || head.len() < 2
                    || head.get(8..16) == Some(&first.ticks_per_second.to_le_bytes());
                let note = match resembles_header {
                    _ if start == input.length => None,
                    true => Some(NoteKind::Damaged.incomplete(error.to_string())),
                    false => Some(NoteKind::LeftOut.warning(format!(
                        "byte {start}: ignored {} bytes after the last buffer",
                        input.length - start
                    ))),
                };
                return Ok((buffers, note));
            };
            if buffers.len() == MAX_CPUS {
                return Err(Error::TooLarge(format!(
                    "it has buffers of more than {MAX_CPUS} CPUs, which is the limit"
                )));
            }
            start += buffer.length;
            buffers.push(buffer);
        }
        if buffers.is_empty() { Err(Error::Unusable("it is empty".into())) } else { Ok((buffers, None)) }
    }

    /// A time in nanoseconds, to the nearest, unless the header gives no frequency.
    #[inline]
    pub fn nanos(&self, ticks: u64) -> Option<Nanos> {
        let nanos = (u128::from(ticks) * 1_000_000_000 + u128::from(self.ticks_per_second / 2))
            .checked_div(self.ticks_per_second.into())?;
        Some(nanos.try_into().unwrap_or(Nanos::MAX))
    }

    pub fn records(&self) -> Range<u64> {
        HEADER..self.length
    }

    /// Finds the stop group: the readings that the kernel takes when counting stops. It is a TIME, then only COUNTs and VALUEs.
    /// All three have one size, so it can be found from the end.
    pub fn stop_group(&self, input: &mut Seekable) -> Result<Option<u64>> {
        if self.is_full || self.start + self.length > input.length {
            return Ok(None);
        }
        let mut tail = vec![0; (self.length - HEADER).min(12 * 256) as usize];
        let seek = SeekFrom::Start(self.start + self.length - tail.len() as u64);
        input.file.seek(seek).and_then(|_| input.file.read_exact(&mut tail)).map_err(Error::Read)?;
        let (back, first) = tail
            .rchunks_exact(12)
            .zip(1..)
            .find(|(record, _)| !matches!(record, [COUNT | VALUE, 0, ..]))
            .map(|(record, back)| (back, record))
            .unzip();
        Ok(back.filter(|_| matches!(first, Some([TIME, 0, ..]))).map(|back| self.length - 12 * back))
    }

    /// Visits the records that start within `span`, which must start at a record.
    #[inline]
    pub fn walk(
        &self,
        input: &mut Seekable,
        span: Range<u64>,
        mut visit: impl FnMut(RawRecord<'_>) -> Result<()>,
    ) -> Result<()> {
        input.file.seek(SeekFrom::Start(self.start + span.start)).map_err(Error::Read)?;
        let left = self.length - span.start;
        let mut window = Window::with_capacity(left.clamp(1024, 128 * 1024) as usize, (&mut input.file).take(left));
        let (mut offset, end) = (span.start, span.end.min(self.length));
        while offset < end {
            let mut bytes = window.peek(LARGEST_RECORD).map_err(Error::Read)?;
            let before = offset;
            while offset < end
                && let Some((event, payload, rest)) = parse_record(bytes)
            {
                visit(RawRecord { offset, event, payload })?;
                offset += (bytes.len() - rest.len()) as u64;
                bytes = rest;
            }
            if offset == before {
                return Err(Error::at_byte(self.start + offset, self.fault(bytes, input.length)));
            }
            window.consume((offset - before) as usize);
        }
        Ok(())
    }

    #[cold]
    fn fault(&self, bytes: &[u8], file_length: u64) -> String {
        let branches = Order::Little.fields(bytes).at(4).and_then(|mut fields| fields.u32());
        match bytes {
            [kind, ..] if !(TIME..=LAST_BRANCH).contains(kind) => {
                format!("expected a record, but there is none of type {kind}; the buffer is corrupt")
            }
            [LAST_BRANCH, ..] if branches > Some(MAX_BRANCHES) => {
                format!("a last-branch record has more than {MAX_BRANCHES} entries; the buffer is corrupt")
            }
            _ if self.start + self.length > file_length => {
                format!("the file ends, but its buffer goes on to byte {}; copy it again", self.start + self.length)
            }
            _ => "a record is cut by the end of its buffer".into(),
        }
    }
}

#[inline(always)]
fn parse_record(bytes: &[u8]) -> Option<(u16, Payload<'_>, &[u8])> {
    let mut fields = Order::Little.fields(bytes);
    let (kind, event) = (fields.u16()? as u8, fields.u16()?);
    let payload = match kind {
        TIME => Payload::Time(fields.u64()?),
        TICK => Payload::Tick,
        COUNT => Payload::Count(fields.u64()?),
        VALUE => Payload::Value(fields.u64()?),
        PC => Payload::Pc { aspace: fields.u64()?, pc: fields.u64()? },
        LAST_BRANCH => {
            let entries = fields.u32().filter(|&entries| entries <= MAX_BRANCHES)?;
            Payload::LastBranch { aspace: fields.u64()?, entries: fields.words(3 * u64::from(entries))?.as_chunks().0 }
        }
        _ => return None,
    };
    Some((event, payload, fields.rest()))
}
