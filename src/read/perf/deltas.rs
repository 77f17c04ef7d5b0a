//! Turns the cumulative values of group reads into counts.
//!
//! Readings must arrive in time order. Only each counter's latest is kept.

use std::hash::Hash;

use indexmap::{IndexMap, IndexSet};
use rustc_hash::FxBuildHasher;

use super::attr::Attr;
use super::catalog::Catalog;
use super::sample::Reading;
use crate::record::{Block, BlockRead, EventId, Nanos, Timing};

/// One group of counters, as opened on one CPU or thread.
#[derive(Debug, Default)]
struct Group {
    /// How many counters its longest reading had.
    size: usize,
    /// Those that are events: each one's position in a reading, and its latest value.
    members: Vec<(usize, u64)>,
    /// The first of their events, and the position of them all in [`Block::groups`].
    events: Option<(EventId, u32)>,
    /// The latest value of the first counter, which may be no event.
    leader: u64,
    enabled: u64,
    running: u64,
    read_at: Option<Nanos>,
    /// The thread that it last counted for, and its entry in [`Deltas::longest_enabled`].
    longest: Option<(i32, usize)>,
}

#[derive(Debug, Default)]
pub struct Deltas {
    /// By the leader's id, and by the thread where it is inherited.
    groups: IndexMap<(u64, i32), Group, FxBuildHasher>,
    /// The group that was last seen with the same low bits of its key, which is quicker than hashing.
    recent: Recent,
    /// The longest enabled time so far among a task's counters of one event, on any CPU or core type.
    longest_enabled: IndexMap<(u32, u64, bool, bool, i32), u64, FxBuildHasher>,
}

#[derive(Debug)]
struct Recent(Box<[u32; 1024]>);

impl Default for Recent {
    fn default() -> Self {
        Recent(Box::new([0; _]))
    }
}

impl Deltas {
    /// Gives the counts since the previous reading to the block's row at `index`. `sampled` is the attr that took it.
    #[inline(always)]
    pub fn count(
        &mut self,
        reading: Reading<'_>,
        (sampled, attr): (usize, &Attr),
        catalog: &Catalog,
        block: &mut Block,
        index: usize,
    ) -> Option<BlockRead> {
        let row = &mut block.rows[index];
        let (leader, tid) = (reading.value(0), if block.fields.task { row.task.tid } else { 0 });
        // Inherited counters share an id, but each thread counts alone.
        let is_inherited = attr.inherit && block.fields.task && !catalog.is_cpu_wide();
        let id = reading.id(0).unwrap_or_else(|| (sampled as u64) << 32 | u64::from(row.cpu));
        let key = (id, if is_inherited { tid } else { 0 });
        let recent = &mut self.recent.0[id.wrapping_add(key.1 as u64) as usize % 1024];
        if self.groups.get_index(*recent as usize).is_none_or(|(own, _)| *own != key) {
            *recent = position_of(key, &mut self.groups) as u32;
        }
        let group = &mut self.groups[*recent as usize];
        if leader < group.leader {
            if !is_inherited {
                // A later reading came first, and has covered this one.
                return None;
            }
            // A new thread has got an old one's id.
            *group = Group::default();
        }
        if group.size < reading.members {
            group.grow(reading, sampled, catalog, &mut block.groups);
        }
        let timing = reading.times().map(|(enabled, running)| {
            let ran = running.saturating_sub(std::mem::replace(&mut group.running, running));
            let waited = enabled.saturating_sub(std::mem::replace(&mut group.enabled, enabled));
            let enabled = match attr.code {
                _ if attr.is_software() => ran,
                _ if catalog.is_cpu_wide() => waited,
                // A task's counter on one CPU stays enabled while the task runs on another.
                code => {
                    let known = group.longest.filter(|&(own, _)| own == tid).map(|(_, position)| position);
                    let key =
                        (code.kind, code.config & u64::from(u32::MAX), code.exclude_user, code.exclude_kernel, tid);
                    let position = known.unwrap_or_else(|| position_of(key, &mut self.longest_enabled));
                    group.longest = Some((tid, position));
                    let longest = &mut self.longest_enabled[position];
                    enabled.saturating_sub(std::mem::replace(longest, enabled.max(*longest)))
                }
            };
            Timing { enabled, running: ran }
        });
        let first = block.amounts.len();
        block.amounts.extend(group.members.iter_mut().map(|(position, previous)| {
            let value = reading.value(*position).max(*previous);
            value - std::mem::replace(previous, value)
        }));
        group.leader = leader;
        let since = std::mem::replace(&mut group.read_at, block.fields.time.then_some(row.time));
        let (event, group) = group.events?;
        (row.event, row.amount) = (Some(event), block.amounts[first]);
        Some(BlockRead { group, first: first as u32, since, timing })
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
    /// Finds the events of a reading that is its first, or longer than any before.
    #[cold]
    fn grow(&mut self, reading: Reading<'_>, sampled: usize, catalog: &Catalog, groups: &mut IndexSet<Vec<EventId>>) {
        let event_at = |position: usize| {
            let index = reading.id(position).map_or(Some(sampled + position), |id| catalog.attrs.with_id(id));
            Some((position, catalog.declared.get(index?)?.event?))
        };
        let (positions, events): (Vec<usize>, Vec<EventId>) = (0..reading.members).filter_map(event_at).unzip();
        let latest = |index: usize| self.members.get(index).map_or(0, |&(_, value)| value);
        self.members = positions.into_iter().enumerate().map(|(index, position)| (position, latest(index))).collect();
        self.events = events.first().copied().map(|first| (first, groups.insert_full(events).0 as u32));
        self.size = reading.members;
    }
}
