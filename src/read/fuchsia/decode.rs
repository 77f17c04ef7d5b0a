//! Turns one buffer's records into ours.

use super::buffer::{Buffer, Payload, RawRecord};
use super::meaning::{Meaning, Meanings};
use crate::read::bytes::Seekable;
use crate::read::feed::Feed;
use crate::record::{Branch, BranchKind, BranchStack, Count, EventKind, Mode, Origin, Record, Sample};
use crate::{Error, Result};

/// Fuchsia documents bit 16 as the mispredict flag, but its kernel leaves the hardware's bit 63.
const MISPREDICTED: u64 = 1 << 63 | 1 << 16;

pub fn decode(
    cpu: u32,
    buffer: &Buffer,
    input: &mut Seekable,
    meanings: &mut Meanings<'_>,
    feed: &mut Feed<'_>,
) -> Result<()> {
    let stop = buffer.stop_group(input)?.unwrap_or(u64::MAX);
    let wants_branches = feed.wants().branches;
    let (mut time, mut ticks) = (None, 0);
    let mut branches = Vec::new();
    buffer.walk(input, buffer.records(), |RawRecord { offset, event: id, payload }| {
        if let Payload::Time(now) = payload {
            (time, ticks) = (buffer.nanos(now), now);
            if id == 0 {
                return Ok(());
            }
        }
        let on_cpu = Origin { time, cpu: Some(cpu), ..Origin::default() };
        let origin = |meaning: &Meaning| Origin {
            group: meaning.group,
            cpu: on_cpu.cpu.filter(|_| meaning.group.is_none()),
            ..on_cpu
        };
        let mismatch = || {
            Error::at_byte(
                buffer.start + offset,
                format!(
                    "the record does not suit event {id:#06x}; the buffer is corrupt, or needs another --id-revision"
                ),
            )
        };
        match payload {
            Payload::Time(_) | Payload::Tick | Payload::Pc { .. } => {
                let sample = match payload {
                    Payload::Pc { aspace, pc } => {
                        let mode = if pc >> 63 == 1 { Mode::Kernel } else { Mode::User };
                        Some(Sample { pc, mode, aspace: Some(aspace), ..Sample::default() })
                    }
                    _ => None,
                };
                if id == 0 {
                    return feed.send(Record::Counts(&on_cpu, &[], sample.as_ref()));
                }
                let meaning = meanings.of(id, |seen| seen.is_sampled = true, feed)?;
                if meaning.kind == EventKind::Value || !meaning.takes_samples && meaning.period.is_none() {
                    return Err(mismatch());
                }
                let count = Count {
                    is_sample: meaning.takes_samples,
                    ..Count::sample(meaning.event, meaning.period.unwrap_or(1))
                };
                feed.send(Record::Counts(&origin(&meaning), &[count], sample.as_ref()))
            }
            Payload::Count(amount) | Payload::Value(amount) => {
                let meaning = meanings.of(id, |seen| seen.is_value = matches!(payload, Payload::Value(_)), feed)?;
                if meaning.kind == EventKind::Value {
                    return feed.send(Record::Value(&origin(&meaning), meaning.event, amount));
                }
                if matches!(payload, Payload::Value(_)) {
                    return Err(mismatch());
                }
                // Without a period the track is in samples, and the remainder at the stop only closes it.
                let amount = if meaning.takes_samples && meaning.period.is_none() { 0 } else { amount };
                let count = Count { is_sample: amount > 0 && offset < stop, ..Count::sample(meaning.event, amount) };
                feed.send(Record::Counts(&origin(&meaning), &[count], None))
            }
            Payload::LastBranch { aspace, entries } if wants_branches => {
                branches.clear();
                branches.extend(entries.iter().map(|entry| {
                    let [from, to, info] = entry.map(u64::from_le_bytes);
                    Branch {
                        from,
                        to,
                        cycles: info as u16,
                        mispredicted: Some(info & MISPREDICTED != 0),
                        raw_flags: info,
                    }
                }));
                let event = meanings.of(id, |seen| seen.is_sampled = true, feed)?.event;
                feed.send(Record::Branches(
                    &on_cpu,
                    &BranchStack {
                        event,
                        entries: &branches,
                        kind: BranchKind::All,
                        aspace: Some(aspace),
                        ticks: Some(ticks),
                    },
                ))
            }
            Payload::LastBranch { .. } => Ok(()),
        }
    })
}
