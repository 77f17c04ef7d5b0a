//! Writes PC samples with their stacks, and names the threads that they are in.

use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashSet};

use super::canvas::Canvas;
use super::fit::Thinner;
use crate::Result;
use crate::record::{Count, Event, Method, Nanos, Origin, Sample, Task};
use crate::select::Selector;
use crate::symbols::{Definition, Stacks, Symbolizer};
use crate::write::{MADE_UP_PID, Order, PcSample};

/// Bytes of frames with their names, and of stacks, that the writer holds. The interner holds about as much again.
const FRAME_BUDGET: usize = 6 << 20;
const STACK_BUDGET: usize = 8 << 20;
/// Writers keep a flag for each stack since frames were last forgotten.
const MAX_STACKS: usize = 1 << 21;
const RECENT_TASKS: usize = 256;

/// How much the writer has been given to hold.
#[derive(Default)]
struct Held {
    /// Hashes of the function names, which frames share.
    names: FxHashSet<u64>,
    frame_bytes: usize,
    stack_bytes: usize,
    stacks: usize,
}

impl Held {
    fn add(&mut self, definition: Definition<'_>) {
        match definition {
            Definition::Module { .. } => {}
            Definition::Frame { name, .. } => {
                self.frame_bytes +=
                    16 + if self.names.insert(FxBuildHasher.hash_one(name)) { name.len() + 48 } else { 0 };
            }
            Definition::Stack { frames, .. } => {
                (self.stacks, self.stack_bytes) = (self.stacks + 1, self.stack_bytes + 8 + 4 * frames.len())
            }
        }
    }
}

pub(super) struct Samples {
    stacks: Stacks,
    held: Held,
    events: Vec<SampledEvent>,
    /// Takes the samples that count no event.
    nameless: SampledEvent,
    tasks: FxHashSet<Task>,
    /// Some of `tasks`, by the low bits of their ids, which is quicker than hashing.
    recent_tasks: [Task; RECENT_TASKS],
    share: f64,
}

struct SampledEvent {
    name: String,
    has_period: bool,
    /// Its number in the writer, once it has a sample.
    number: Option<u32>,
    thinner: Thinner,
}

impl Samples {
    /// Keeps `share` of each event's samples.
    pub fn new(share: f64) -> Self {
        let nameless =
            SampledEvent { name: "samples".into(), has_period: false, number: None, thinner: Thinner::new(share) };
        Samples {
            held: Held::default(),
            stacks: Stacks::default(),
            events: Vec::new(),
            nameless,
            tasks: FxHashSet::default(),
            recent_tasks: [Task { pid: Task::UNKNOWN, tid: Task::UNKNOWN }; RECENT_TASKS],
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
    ) -> Result<()> {
        let event = count.map_or(&mut self.nameless, |count| &mut self.events[count.event.index()]);
        if !event.thinner.keeps() {
            return Ok(());
        }
        let number = *event.number.get_or_insert_with(|| {
            let input = canvas.input.as_ref().map(|input| format!(" [{input}]")).unwrap_or_default();
            canvas.order(Order::SampledEvent(format!("{}{input}", event.name)));
            canvas.sampled_events += 1;
            canvas.sampled_events - 1
        });
        let mut is_new = false;
        let stack = self.stacks.intern(symbolizer, origin.task.map(|task| task.pid), sample, &mut |definition| {
            is_new = true;
            self.held.add(definition);
            canvas.queue.batch.stacks.define(definition);
        });
        // Samples that name no thread go to one that stands for their CPU.
        let on_cpu =
            || Task { pid: MADE_UP_PID, tid: MADE_UP_PID + 1 + origin.cpu.map_or(-1, |cpu| cpu.min(999_000) as i32) };
        let task = origin.task.filter(|task| task.pid >= 0 && task.tid >= 0).unwrap_or_else(on_cpu);
        if std::mem::replace(&mut self.recent_tasks[task.tid as usize % RECENT_TASKS], task) != task {
            self.tasks.insert(task);
        }
        // A kept sample also stands for those that were thinned out.
        let period = count
            .filter(|_| event.has_period)
            .map(|count| if self.share < 1.0 { (count.amount as f64 / self.share) as u64 } else { count.amount });
        let Sample { mode, aspace, .. } = *sample;
        canvas.queue.batch.samples.push(PcSample {
            time,
            cpu: origin.cpu,
            task,
            mode,
            event: number,
            period,
            stack,
            aspace,
        });
        canvas.contents.samples += 1;
        if is_new { self.keep_to_budget(canvas) } else { Ok(()) }
    }

    /// Stacks outgrow their room long before frames do, and are far cheaper to define again.
    #[inline(never)]
    fn keep_to_budget<W>(&mut self, canvas: &mut Canvas<W>) -> Result<()> {
        let frames_too = self.held.frame_bytes > FRAME_BUDGET || self.held.stacks > MAX_STACKS;
        if frames_too {
            self.held = Held::default();
            self.stacks.restart_ids();
        } else if self.held.stack_bytes > STACK_BUDGET {
            self.held.stack_bytes = 0;
            self.stacks.forget_stacks();
        } else {
            return Ok(());
        }
        canvas.flush()?;
        canvas.order(Order::Forget { frames_too });
        Ok(())
    }

    /// Names the threads, which is done last because `exec` renames them.
    pub fn finish<W>(self, selector: &Selector, canvas: &mut Canvas<W>) -> Result<()> {
        let mut tasks: Vec<Task> = self.tasks.into_iter().collect();
        tasks.sort_unstable();
        for task in tasks {
            if task.pid == MADE_UP_PID {
                let name = if task.tid == MADE_UP_PID {
                    "Samples".into()
                } else {
                    format!("CPU {:01$} samples", task.tid - MADE_UP_PID - 1, canvas.cpu_digits)
                };
                canvas.order(Order::Thread(task, Some(name), Some("Samples".into())));
            } else {
                let name = |id| selector.name_of(id).or((id == 0).then_some("swapper")).map(String::from);
                canvas.order(Order::Thread(task, name(task.tid), name(task.pid)));
            }
            canvas.send()?;
        }
        Ok(())
    }
}
