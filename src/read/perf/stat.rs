//! The records of `perf stat record`: cumulative readings, and rounds that give them a time.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::catalog::Catalog;
use crate::Result;
use crate::read::feed::Feed;
use crate::read::fields::Fields;
use crate::record::{Count, EventId, Nanos, Origin, Record, Task, Timing};

const FINAL_ROUND: u64 = 1;

/// An event, with its CPU or thread.
type Row = (EventId, Option<u32>, Option<i32>);

#[derive(Debug, Default)]
pub struct StatRounds {
    /// Each counter's latest value, enabled time and running time.
    latest: FxHashMap<(u64, u32, u32), [u64; 3]>,
    /// The scaled counts since the last round.
    round: BTreeMap<Row, (u64, Timing)>,
    previous_round: Option<Nanos>,
    pub elapsed: Option<Nanos>,
}

impl StatRounds {
    pub fn reading(&mut self, mut body: Fields<'_>, catalog: &Catalog) -> Option<()> {
        let (id, cpu, thread) = (body.u64()?, body.u32()?, body.u32()?);
        let now = [body.u64()?, body.u64()?, body.u64()?];
        let before = self.latest.insert((id, cpu, thread), now).unwrap_or_default();
        let [value, enabled, running] = std::array::from_fn(|index| now[index].saturating_sub(before[index]));
        let declared = catalog.declared.get(catalog.attrs.with_id(id)?)?;
        let Some(event) = declared.event else { return Some(()) };
        let scaled = if (1..enabled).contains(&running) {
            u64::try_from(u128::from(value) * u128::from(enabled) / u128::from(running)).ok()?
        } else {
            value
        };
        let amount = declared.factor.map_or(scaled, |factor| (scaled as f64 * factor).round() as u64);
        let cpu = (cpu != u32::MAX).then_some(cpu);
        // The one counter of a command includes all its children, so it is no thread's.
        let tid = catalog
            .threads
            .get(thread as usize)
            .filter(|_| cpu.is_none() && catalog.threads.len() > 1)
            .map(|(tid, _)| *tid);
        let (sum, timing) = self.round.entry((event, cpu, tid)).or_default();
        *sum = sum.checked_add(amount)?;
        timing.add(Timing { enabled, running });
        Some(())
    }

    /// Sends the readings since the previous round. Those after the last round are dropped, as perf drops them.
    pub fn end_round(&mut self, kind: u64, time: Nanos, feed: &mut Feed<'_>) -> Result<()> {
        let is_interval = kind != FINAL_ROUND || self.previous_round.is_some();
        let since = is_interval.then(|| self.previous_round.replace(time).unwrap_or(0));
        self.elapsed = Some(time);
        for ((event, cpu, tid), (amount, timing)) in std::mem::take(&mut self.round) {
            let task = tid.map(|tid| Task { pid: Task::UNKNOWN, tid });
            let origin = &Origin { time: is_interval.then_some(time), cpu, task, group: None };
            if timing.running == 0 {
                feed.send(Record::NotCounted { origin, event, enabled: timing.enabled })?;
            } else {
                feed.send(Record::Counts(
                    origin,
                    &[Count { event, amount, is_sample: true, since, timing: Some(timing) }],
                    None,
                ))?;
            }
        }
        Ok(())
    }
}
