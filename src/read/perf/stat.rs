//! The records of `perf stat record`: cumulative readings, and rounds that give them a time.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::catalog::Catalog;
use crate::Result;
use crate::read::feed::Feed;
use crate::read::fields::Fields;
use crate::record::cpu_list::MAX_CPUS;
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
    /// Whether readings give a position in the list of CPUs, as older perfs' do, and not a CPU's number.
    cpus_are_positions: bool,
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
        self.cpus_are_positions |= cpu == 0 && catalog.counted_cpus.first().is_some_and(|first| *first != Some(0));
        let listed = catalog.counted_cpus.get(cpu as usize).filter(|_| self.cpus_are_positions);
        let cpu = listed.copied().unwrap_or((cpu != u32::MAX).then_some(cpu));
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

/// Reads a CPU_MAP record, which is a list, a mask or a range. `None` in it stands for a task's counter, on any CPU.
pub fn cpu_map(mut body: Fields<'_>) -> Option<Vec<Option<u32>>> {
    match body.u16()? {
        0 => (0..body.u16()?).map(|_| body.u16().map(|cpu| (cpu != u16::MAX).then_some(cpu.into()))).collect(),
        1 => {
            let (words, word_size) = (body.u16()?, body.u16()?);
            let _padding = body.bytes(if word_size == 8 { 4 } else { 0 })?;
            let bits = 8 * u32::from(word_size.clamp(4, 8));
            let mut cpus = Vec::new();
            for first in (0..MAX_CPUS).step_by(bits as usize).take(words.into()) {
                let word = if word_size == 8 { body.u64()? } else { body.u32()?.into() };
                cpus.extend((0..bits).filter(|bit| word >> bit & 1 == 1).map(|bit| Some(first + bit)));
            }
            Some(cpus)
        }
        _ => {
            let has_any = body.bytes(2)?[0] != 0;
            let range = (body.u16()?..=body.u16()?).map(|cpu| Some(cpu.into()));
            Some(has_any.then_some(None).into_iter().chain(range).collect())
        }
    }
}
