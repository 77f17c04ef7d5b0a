//! Turns one buffer's records into ours.

use std::ops::RangeInclusive;

use super::buffer::{Buffer, Payload, RawRecord};
use super::declare::{Declarations, Declared};
use crate::read::bytes::Seekable;
use crate::read::feed::Feed;
use crate::record::{
    Block, BlockRow, Branch, BranchKind, BranchStack, Count, EventKind, Mode, Nanos, Origin, Record, Sample, Task,
};
use crate::{Error, Result, setting};

/// Fuchsia documents bit 16 as the mispredict flag, but its kernel leaves the hardware's bit 63.
const MISPREDICTED: u64 = 1 << 63 | 1 << 16;

pub fn decode(
    cpu: u32,
    buffer: &Buffer,
    believed: &RangeInclusive<Nanos>,
    input: &mut Seekable,
    declarations: &mut Declarations<'_>,
    feed: &mut Feed<'_>,
) -> Result<()> {
    let stop = buffer.stop_group(input)?.unwrap_or(u64::MAX);
    let wants_branches = feed.wants().branches;
    let mut decoder = Decoder {
        cpu,
        buffer,
        believed: believed.clone(),
        stop,
        wants_branches,
        time: None,
        ticks: 0,
        branches: Vec::new(),
        block: Block::default(),
    };
    let outcome = buffer.walk(
        input,
        buffer.records(),
        #[inline(always)]
        |record| decoder.take(record, declarations, feed),
    );
    // The samples before a damaged record still stand.
    decoder.send_block(feed).and(outcome)
}

struct Decoder<'a> {
    cpu: u32,
    buffer: &'a Buffer,
    believed: RangeInclusive<Nanos>,
    /// The offset of the readings that the kernel took when counting stopped.
    stop: u64,
    wants_branches: bool,
    time: Option<Nanos>,
    ticks: u64,
    branches: Vec<Branch>,
    /// The samples that have not been sent yet.
    block: Block,
}

fn mode(pc: u64) -> Mode {
    if pc >> 63 == 1 { Mode::Kernel } else { Mode::User }
}

impl Decoder<'_> {
    /// Collects the plain samples that most buffers consist of, and sends any other record at once.
    /// Other records are passed on as copies, so that a plain sample can stay in registers.
    #[inline(always)]
    fn take(&mut self, record: RawRecord<'_>, declarations: &mut Declarations<'_>, feed: &mut Feed<'_>) -> Result<()> {
        let (has_pc, aspace, pc) = match record.payload {
            Payload::Time(ticks) => {
                let believe = |time: Nanos| time.max(*self.believed.start()).min(*self.believed.end());
                (self.time, self.ticks) = (self.buffer.nanos(ticks).map(believe), ticks);
                if record.event == 0 {
                    return Ok(());
                }
                (false, 0, 0)
            }
            Payload::Tick => (false, 0, 0),
            Payload::Pc { aspace, pc } => (true, aspace, pc),
            Payload::LastBranch { .. } if !self.wants_branches => return Ok(()),
            _ => return self.send(RawRecord { ..record }, declarations, feed),
        };
        let plain = declarations.declared(record.event).filter(|declared| declared.fits_block);
        let (Some(time), Some(declared)) = (self.time, plain) else {
            return self.send(RawRecord { ..record }, declarations, feed);
        };
        if self.block.fields.pc != has_pc || self.block.rows.len() == Block::ROWS {
            self.send_block(feed)?;
            self.block.fields.pc = has_pc;
        }
        let (event, amount, task) = (Some(declared.event), declared.period.unwrap_or(1), Task { pid: 0, tid: 0 });
        self.block.rows.push(BlockRow { time, pc, aspace, event, amount, task, cpu: self.cpu, mode: mode(pc) });
        Ok(())
    }

    #[inline(never)]
    fn send_block(&mut self, feed: &mut Feed<'_>) -> Result<()> {
        if self.block.rows.is_empty() {
            return Ok(());
        }
        (self.block.fields.time, self.block.fields.aspace) = (true, true);
        let outcome = feed.send_block(&self.block);
        self.block.clear();
        outcome
    }

    #[inline(never)]
    fn send(&mut self, record: RawRecord<'_>, declarations: &mut Declarations<'_>, feed: &mut Feed<'_>) -> Result<()> {
        self.send_block(feed)?;
        let RawRecord { offset, event: id, payload } = record;
        let Decoder { cpu, buffer, stop, time, ticks, ref mut branches, .. } = *self;
        let on_cpu = Origin { time, cpu: Some(cpu), ..Origin::default() };
        let origin = |declared: &Declared| Origin {
            group: declared.group,
            cpu: on_cpu.cpu.filter(|_| declared.group.is_none()),
            ..on_cpu
        };
        let mismatch = || {
            Error::at_byte(
                buffer.start + offset,
                format!(
                    "the record does not suit event {id:#06x}; the buffer is corrupt, or needs another {}",
                    setting("id_revision")
                ),
            )
        };
        match payload {
            Payload::Time(_) | Payload::Tick | Payload::Pc { .. } => {
                let sample = match payload {
                    Payload::Pc { aspace, pc } => {
                        Some(Sample { pc, mode: mode(pc), aspace: Some(aspace), ..Sample::default() })
                    }
                    _ => None,
                };
                if id == 0 {
                    return feed.send(Record::Counts(&on_cpu, &[], sample.as_ref()));
                }
                let declared = declarations.of(id, |seen| seen.is_sampled = true, feed)?;
                if declared.kind == EventKind::Value || !declared.takes_samples && declared.period.is_none() {
                    return Err(mismatch());
                }
                let count = Count {
                    is_sample: declared.takes_samples,
                    ..Count::sample(declared.event, declared.period.unwrap_or(1))
                };
                feed.send(Record::Counts(&origin(&declared), &[count], sample.as_ref()))
            }
            Payload::Count(amount) | Payload::Value(amount) => {
                let declared =
                    declarations.of(id, |seen| seen.is_value = matches!(payload, Payload::Value(_)), feed)?;
                if declared.kind == EventKind::Value {
                    return feed.send(Record::Value(&origin(&declared), declared.event, amount));
                }
                if matches!(payload, Payload::Value(_)) {
                    return Err(mismatch());
                }
                // Without a period the track counts samples, so the last reading only ends the track and adds nothing.
                let amount = if declared.takes_samples && declared.period.is_none() { 0 } else { amount };
                let count = Count { is_sample: amount > 0 && offset < stop, ..Count::sample(declared.event, amount) };
                feed.send(Record::Counts(&origin(&declared), &[count], None))
            }
            Payload::LastBranch { aspace, entries } => {
                branches.clear();
                branches.extend(entries.iter().map(|entry| {
                    let [from, to, info] = entry.map(u64::from_le_bytes);
                    Branch {
                        from,
                        to,
                        cycles: info as u16,
                        mispredicted: Some(info & MISPREDICTED != 0),
                        raw_flags: info,
                        ..Branch::default()
                    }
                }));
                let event = declarations.of(id, |seen| seen.is_sampled = true, feed)?.event;
                feed.send(Record::Branches(
                    &on_cpu,
                    &BranchStack {
                        event,
                        entries: branches,
                        kind: BranchKind::All,
                        aspace: Some(aspace),
                        ticks: Some(ticks),
                    },
                ))
            }
        }
    }
}
