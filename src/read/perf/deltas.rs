//! Turns the cumulative values of group reads into counts.
//!
//! Readings must arrive in time order. Only each counter's latest is kept.

use std::hash::Hash;

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

use super::attr::{Attr, ReadLayout, field};
use super::catalog::Catalog;
use crate::read::fields::Words;
use crate::record::{BlockRow, EventId, Groups, Nanos, Timing};

const RECENT_GROUPS: usize = 1024;

/// One group of counters, as opened on one CPU or thread.
#[derive(Debug, Default)]
struct Group {
    /// How many counters its longest reading had.
    size: usize,
    /// For each counter that is an event: the position of its value in a sample, and its latest value.
    members: Vec<(usize, u64)>,
    /// As [`Taken::event`] and [`Taken::group`].
    events: Option<(EventId, u32)>,
    /// The latest value of the first counter, which may be no event.
    leader: u64,
    enabled: u64,
    running: u64,
    read_at: Option<Nanos>,
    /// The thread that the group last counted for, and that thread's entry in [`Deltas::longest_enabled`].
    longest: Option<(i32, usize)>,
}

#[derive(Debug, Default)]
pub struct Deltas {
    /// Keyed by the leader's id, and for inherited counters by the thread too.
    groups: IndexMap<(u64, i32), Group, FxBuildHasher>,
    /// A cache of positions in `groups`, indexed by the key's low bits. It is quicker than hashing.
    recent: Recent,
    longest_enabled: LongestEnabled,
}

/// The longest enabled time so far among a task's counters of one event, on any CPU or core type.
type LongestEnabled = IndexMap<(u32, u64, bool, bool, i32), u64, FxBuildHasher>;

#[derive(Debug)]
struct Recent(Box<[u32; RECENT_GROUPS]>);

impl Default for Recent {
    fn default() -> Self {
        Recent(Box::new([0; _]))
    }
}

/// What is known of a group read, besides its amounts.
pub struct Taken {
    /// The group's first event.
    pub event: EventId,
    /// The position of the group's events in the block's list of groups.
    pub group: u32,
    pub since: Option<Nanos>,
    pub timing: Option<Timing>,
}

impl Deltas {
    /// Appends a sample's counts since the previous reading to `amounts`, and a new list of events to `groups`.
    /// `sampled` is the position of the attr that took the sample.
    #[inline(always)]
    pub fn count(
        &mut self,
        sample: Words<'_>,
        sampled: usize,
        catalog: &Catalog,
        row: &BlockRow,
        amounts: &mut Vec<u64>,
        groups: &mut Groups,
    ) -> Option<Taken> {
        let attr = &catalog.attrs.all[sampled];
        // Inherited counters share an id, but each thread counts alone.
        let is_inherited = attr.inherit && attr.has(field::TID) && !catalog.is_cpu_wide();
        let (size, leader) = (attr.read.members(sample), sample.get(attr.read.value)?);
        let id = sample.get(attr.read.id).unwrap_or_else(|| (sampled as u64) << 32 | u64::from(row.cpu));
        let key = (id, if is_inherited { row.task.tid } else { 0 });
        let recent = &mut self.recent.0[id.wrapping_add(key.1 as u64) as usize % RECENT_GROUPS];
        if self.groups.get_index(*recent as usize).is_none_or(|(own, _)| *own != key) {
            *recent = position_of(key, &mut self.groups) as u32;
        }
        let group = &mut self.groups[*recent as usize];
        if leader < group.leader || size != group.size {
            std::hint::cold_path();
            if leader < group.leader && is_inherited {
                // A new thread has reused the id of a thread that ended.
                *group = Group::default();
            }
            if leader < group.leader || size < group.size {
                // The reading is out of order or lacks members. Values are cumulative, so another reading includes its counts.
                return None;
            }
            group.grow(sample, size, sampled, catalog, groups);
        }
        group.leader = leader;
        for (at, previous) in &mut group.members {
            let value = sample.get(*at).unwrap_or(0).max(*previous);
            amounts.push(value - std::mem::replace(previous, value));
        }
        let times = sample.get(attr.read.times).zip(sample.get(attr.read.times + 1));
        let timing = times.map(|(enabled, running)| {
            group.timing(Timing { enabled, running }, attr, catalog, row.task.tid, &mut self.longest_enabled)
        });
        let (event, position) = group.events?;
        Some(Taken { event, group: position, since: group.read_at.replace(row.time), timing })
    }
}

#[inline(never)]
fn position_of<K: Hash + Eq, V: Default>(key: K, map: &mut IndexMap<K, V, FxBuildHasher>) -> usize {
    let entry = map.entry(key);
    let position = entry.index();
    entry.or_default();
    position
}

impl Group {
    /// Finds the group's events from its first reading, or from a reading with more members than any before.
    #[inline(never)]
    fn grow(&mut self, sample: Words<'_>, size: usize, sampled: usize, catalog: &Catalog, groups: &mut Groups) {
        let ReadLayout { value, id, stride, .. } = catalog.attrs.all[sampled].read;
        let event_at = |member: usize| {
            let index = sample.get(id + member * stride).map_or(Some(sampled + member), |id| catalog.attrs.with_id(id));
            Some((value + member * stride, catalog.declared.get(index?)?.event?))
        };
        let (places, events): (Vec<usize>, Vec<EventId>) = (0..size).filter_map(event_at).unzip();
        let latest = |index: usize| self.members.get(index).map_or(0, |&(_, value)| value);
        self.members = places.into_iter().enumerate().map(|(index, at)| (at, latest(index))).collect();
        self.events = events.first().copied().map(|first| (first, groups.insert_full(events).0 as u32));
        self.size = size;
    }

    /// Turns the cumulative enabled and running times into the times since the previous reading.
    #[inline(never)]
    fn timing(
        &mut self,
        Timing { enabled, running }: Timing,
        attr: &Attr,
        catalog: &Catalog,
        tid: i32,
        all: &mut LongestEnabled,
    ) -> Timing {
        let ran = running.saturating_sub(std::mem::replace(&mut self.running, running));
        let waited = enabled.saturating_sub(std::mem::replace(&mut self.enabled, enabled));
        if attr.is_software() || catalog.is_cpu_wide() {
            return Timing { enabled: if attr.is_software() { ran } else { waited }, running: ran };
        }
        // A task's counter on one CPU stays enabled while the task runs on another.
        let (code, known) = (&attr.code, self.longest.filter(|&(own, _)| own == tid));
        let key = || (code.kind, code.config & u64::from(u32::MAX), code.exclude_user, code.exclude_kernel, tid);
        let position = known.map_or_else(|| position_of(key(), all), |(_, position)| position);
        self.longest = Some((tid, position));
        let longest = &mut all[position];
        Timing { enabled: enabled.saturating_sub(std::mem::replace(longest, enabled.max(*longest))), running: ran }
    }
}
