//! Writes PC samples with their stacks, and names the threads that they are in.

use rustc_hash::FxHashSet;

use super::canvas::Canvas;
use super::fit::Thinner;
use crate::record::{Count, Event, Method, Nanos, Origin, Sample, Task};
use crate::select::Selector;
use crate::symbols::{Stacks, Symbolizer};
use crate::write::{MADE_UP_PID, PcSample, StackStore};

/// What lasts from one recording of a trace to the next.
#[derive(Default)]
pub(super) struct SampleTables {
    store: StackStore,
    sampled_events: usize,
}

pub(super) struct Samples<'a> {
    tables: &'a mut SampleTables,
    stacks: Stacks,

    events: Vec<SampledEvent>,
    /// Takes the samples that count no event.
    nameless: SampledEvent,
    tasks: FxHashSet<Task>,
    latest_task: Option<Task>,
    share: f64,
}

struct SampledEvent {
    name: String,
    has_period: bool,
    /// Its number in the writer, once it has a sample.
    number: Option<usize>,
    thinner: Thinner,
}

impl<'a> Samples<'a> {
    /// Keeps `share` of each event's samples.
    pub fn new(tables: &'a mut SampleTables, share: f64) -> Self {
        tables.store.clear();
        let nameless =
            SampledEvent { name: "samples".into(), has_period: false, number: None, thinner: Thinner::new(share) };
        Samples {
            tables,
            stacks: Stacks::default(),
            events: Vec::new(),
            nameless,
            tasks: FxHashSet::default(),
            latest_task: None,
            share,
        }
    }

    pub fn declare(&mut self, event: &Event) {
        let has_period = event.method != Method::PeriodUnknown;
        self.events.push(SampledEvent {
            name: event.label(),
            has_period,
            number: None,
            thinner: Thinner::new(self.share),
        });
    }

    /// Writes a sample, weighted by `count`.
    #[inline]
    pub fn add<W>(
        &mut self,
        time: Nanos,
        origin: &Origin,
        count: Option<&Count>,
        sample: &Sample<'_>,
        symbolizer: &mut Symbolizer,
        canvas: &mut Canvas<W>,
    ) {
        let event = count.map_or(&mut self.nameless, |count| &mut self.events[count.event.index()]);
        if !event.thinner.keeps() {
            return;
        }
        let number = *event.number.get_or_insert_with(|| {
            let input = canvas.input.as_ref().map(|input| format!(" [{input}]")).unwrap_or_default();
            canvas.writer.sampled_event(&format!("{}{input}", event.name));
            self.tables.sampled_events += 1;
            self.tables.sampled_events - 1
        });
        let store = &mut self.tables.store;
        if store.is_full() {
            store.clear();
            self.stacks.restart_ids();
        } else if store.is_full_of_stacks() {
            store.forget_stacks();
            self.stacks.forget_stacks();
        }
        let stack = self
            .stacks
            .intern(symbolizer, origin.task.map(|task| task.pid), sample, &mut |definition| store.define(definition));
        // Samples that name no thread go to one that stands for their CPU.
        let on_cpu =
            || Task { pid: MADE_UP_PID, tid: MADE_UP_PID + 1 + origin.cpu.map_or(-1, |cpu| cpu.min(999_000) as i32) };
        let task = origin.task.filter(|task| task.pid >= 0 && task.tid >= 0).unwrap_or_else(on_cpu);
        if self.latest_task.replace(task) != Some(task) {
            self.tasks.insert(task);
        }
        // A kept sample also stands for those that were thinned out.
        let period = count
            .filter(|_| event.has_period)
            .map(|count| if self.share < 1.0 { (count.amount as f64 / self.share) as u64 } else { count.amount });
        let before = canvas.writer.size();
        canvas.writer.sample(
            &PcSample {
                time,
                cpu: origin.cpu,
                task,
                mode: sample.mode,
                event: number,
                period,
                stack,
                aspace: sample.aspace,
            },
            store,
        );
        canvas.contents.sample_bytes += canvas.writer.size() - before;
        canvas.contents.samples += 1;
    }

    /// Names the threads, which is done last because `exec` renames them.
    pub fn finish<W>(self, selector: &Selector, canvas: &mut Canvas<W>) -> crate::Result<()> {
        let mut tasks: Vec<Task> = self.tasks.into_iter().collect();
        tasks.sort_unstable();
        for task in tasks {
            if task.pid == MADE_UP_PID {
                let name = if task.tid == MADE_UP_PID {
                    "Samples".into()
                } else {
                    format!("CPU {:01$} samples", task.tid - MADE_UP_PID - 1, canvas.cpu_digits)
                };
                canvas.writer.thread(task, Some(&name), Some("Samples"));
            } else {
                let name = |id| selector.name_of(id).or((id == 0).then_some("swapper"));
                canvas.writer.thread(task, name(task.tid), name(task.pid));
            }
            canvas.send()?;
        }
        Ok(())
    }
}
