//! A first pass over all the buffers, since no buffer says what its ids mean or when the recording began.

use std::collections::BTreeMap;

use super::buffer::{Buffer, Payload, RawRecord};
use super::names::{self, ARM64};
use super::side_files::Spec;
use super::span::{BufferEnds, Span};
use crate::read::IdRevision::{self, FiveEleven, SixTen};
use crate::read::bytes::Seekable;
use crate::{Error, Result};

/// Frequent events show within this much of a buffer's start, and all events in its stop group.
pub const FIRST_PASS_BYTES: u64 = 256 * 1024;

/// The kinds of record that an id was seen in.
#[derive(Debug, Clone, Copy, Default)]
pub struct IdUse {
    pub is_sampled: bool,
    pub is_value: bool,
    /// Read before the stop, as the followers of a timebase are.
    pub is_follower: bool,
    has_branches: bool,
    beyond_cpu_0: bool,
}

#[derive(Debug, Default)]
pub struct Survey {
    pub arch: u16,
    ends: Vec<BufferEnds>,
    pub ids: BTreeMap<u16, IdUse>,
    /// Whether some buffer was too long to be seen whole.
    pub is_partial: bool,
    /// Whether such a buffer had no stop group, so that its last time was not seen.
    lacks_an_end: bool,
    /// Whether a CPU other than 0 has a stop group, and so lists every event that is not the package's.
    other_cpu_is_complete: bool,
}

impl Survey {
    /// Looks at a buffer's first `depth` bytes and its stop group. Damage is reported later, when the buffer is decoded.
    pub fn add(&mut self, cpu: u32, buffer: &Buffer, input: &mut Seekable, depth: u64) -> Result<()> {
        self.arch = self.arch.max(buffer.arch);
        let stop = buffer.stop_group(input)?;
        self.other_cpu_is_complete |= cpu > 0 && stop.is_some();
        self.is_partial |= buffer.length > depth;
        self.lacks_an_end |= buffer.length > depth && stop.is_none();
        let ends = self.ends.push_mut(BufferEnds::default());
        let mut see = |record: RawRecord<'_>| {
            if let Payload::Time(ticks) = record.payload {
                buffer.nanos(ticks).into_iter().for_each(|time| ends.add(time));
            }
            if record.event != 0 {
                let id_use = self.ids.entry(record.event).or_default();
                id_use.beyond_cpu_0 |= cpu > 0;
                match record.payload {
                    Payload::Time(_) | Payload::Tick | Payload::Pc { .. } => id_use.is_sampled = true,
                    Payload::Count(_) => id_use.is_follower |= stop.is_none_or(|stop| record.offset < stop),
                    Payload::Value(_) => id_use.is_value = true,
                    Payload::LastBranch { .. } => id_use.has_branches = true,
                }
            }
            Ok(())
        };
        for span in [
            Some(buffer.records().start..depth),
            stop.filter(|_| buffer.length > depth).map(|stop| stop..buffer.length),
        ]
        .into_iter()
        .flatten()
        {
            if let Err(error @ Error::Read(_)) = buffer.walk(input, span, &mut see) {
                return Err(error);
            }
        }
        Ok(())
    }

    /// Whether the beginnings of the buffers did not show if some event takes samples, or if a time is wild.
    pub fn needs_whole_buffers(&self) -> bool {
        let has_unknown_use = self.ids.values().any(|seen| !(seen.is_sampled || seen.is_value || seen.is_follower));
        self.is_partial && (has_unknown_use || self.lacks_an_end || self.span().moved.note().is_some())
    }

    pub fn span(&self) -> Span {
        Span::of(&self.ends)
    }

    /// The id revision, if the content, the spec or the session's age settles it.
    pub fn revision(&self, spec: Option<&Spec>, session_is_old: bool) -> Option<IdRevision> {
        let known = |revision| self.ids.keys().filter_map(move |&id| names::look_up(self.arch, revision, id));
        let better = |score: &dyn Fn(IdRevision) -> usize| match score(SixTen).cmp(&score(FiveEleven)) {
            std::cmp::Ordering::Greater => Some(SixTen),
            std::cmp::Ordering::Less => Some(FiveEleven),
            std::cmp::Ordering::Equal => None,
        };
        // These ids are fixed counters in 5+11, but in 6+10 events of the package, which only CPU 0 reads.
        let by_place = || {
            let mut disputed =
                self.ids.range(0x1001..=0x1003).map(|(_, seen)| seen).filter(|_| self.arch != ARM64).peekable();
            disputed.peek()?;
            let belongs_to_a_cpu = disputed.any(|seen| seen.beyond_cpu_0 || seen.is_sampled || seen.has_branches);
            if belongs_to_a_cpu { Some(FiveEleven) } else { self.other_cpu_is_complete.then_some(SixTen) }
        };
        better(&|revision| known(revision).count())
            .or_else(by_place)
            .or_else(|| {
                better(&|revision| {
                    known(revision).filter(|event| spec.is_some_and(|spec| event.position_in(spec).is_some())).count()
                })
            })
            .or(session_is_old.then_some(SixTen))
    }

    /// The revision under which the ids are fixed counters, and whether the other would name them differently.
    pub fn likeliest_revision(&self) -> (IdRevision, bool) {
        let revision = if self.ids.keys().any(|&id| id >= 0x1000) { FiveEleven } else { SixTen };
        let name = |revision, id| names::look_up(self.arch, revision, id).map(|event| event.name);
        (revision, self.ids.keys().any(|&id| name(SixTen, id) != name(FiveEleven, id)))
    }
}

impl names::ListedEvent {
    pub fn position_in(&self, spec: &Spec) -> Option<usize> {
        spec.events.iter().position(|event| {
            event.group_name.eq_ignore_ascii_case(self.group) && event.event_name.eq_ignore_ascii_case(self.name)
        })
    }
}
