//! Turns the cumulative values of group reads into counts.
//!
//! Readings must arrive in time order. Only each counter's latest is kept.

use rustc_hash::FxHashMap;

use super::attr::field;
use super::catalog::Catalog;
use super::sample::Reading;
use crate::record::{Count, EventId, Nanos, Origin, Timing};

/// One group of counters, as opened on one CPU or thread.
#[derive(Debug, Default)]
struct Group {
    /// Each member's event and latest value.
    members: Vec<(Option<EventId>, u64)>,
    enabled: u64,
    running: u64,
    read_at: Option<Nanos>,
}

#[derive(Debug, Default)]
pub struct Deltas {
    groups: FxHashMap<(u64, i32), Group>,
    /// The longest enabled time so far among a task's counters of one event, on any CPU or core type.
    longest_enabled: FxHashMap<(u32, u64, bool, bool, i32), u64>,
}

impl Deltas {
    /// Appends the counts since the previous reading. `sampled` is the attr that took the sample.
    #[inline(always)]
    pub fn count(
        &mut self,
        reading: &Reading<'_>,
        sampled: usize,
        origin: &Origin,
        catalog: &Catalog,
        counts: &mut Vec<Count>,
    ) {
        let attr = &catalog.attrs.all[sampled];
        let Some((leader_id, leader_value)) = reading.values().next() else { return };
        let tid = origin.task.map_or(0, |task| task.tid);
        // Inherited counters share an id, but each thread counts alone.
        let is_inherited = attr.inherit && attr.has(field::TID) && !catalog.is_cpu_wide();
        let id = leader_id.unwrap_or((sampled as u64) << 32 | u64::from(origin.cpu.unwrap_or(0)));
        let group = self.groups.entry((id, if is_inherited { tid } else { 0 })).or_default();
        if group.members.first().is_some_and(|&(_, previous)| leader_value < previous) {
            if !is_inherited {
                // A later reading came first, and has covered this one.
                return;
            }
            // A new thread has got an old one's id.
            *group = Group::default();
        }
        let timing = reading.times.map(|(enabled, running)| {
            let ran = running.saturating_sub(std::mem::replace(&mut group.running, running));
            let waited = enabled.saturating_sub(std::mem::replace(&mut group.enabled, enabled));
            let enabled = match attr.code {
                _ if attr.is_software() => ran,
                _ if catalog.is_cpu_wide() => waited,
                // A task's counter on one CPU stays enabled while the task runs on another.
                code => {
                    let key =
                        (code.kind, code.config & u64::from(u32::MAX), code.exclude_user, code.exclude_kernel, tid);
                    let longest = self.longest_enabled.entry(key).or_default();
                    enabled.saturating_sub(std::mem::replace(longest, enabled.max(*longest)))
                }
            };
            Timing { enabled, running: ran }
        });
        let since = std::mem::replace(&mut group.read_at, origin.time);
        for (position, (id, value)) in reading.values().enumerate() {
            if position == group.members.len() {
                let index = id.map_or(Some(sampled + position), |id| catalog.attrs.with_id(id));
                group.members.push((index.and_then(|index| catalog.declared.get(index)?.event), 0));
            }
            let (event, previous) = &mut group.members[position];
            let amount = value.saturating_sub(*previous);
            *previous += amount;
            if let Some(event) = *event {
                counts.push(Count { event, amount, is_sample: amount > 0, since, timing });
            }
        }
    }
}
