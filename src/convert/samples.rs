//! Writes PC samples with their stacks, and names the threads that they are in.

use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashSet};

use super::canvas::Canvas;
use super::fit::Thinner;
use super::shown_time;
use crate::record::{Block, BlockRow, Event, EventId, Method, Mode, Nanos, Origin, Sample, Task};
use crate::select::Selector;
use crate::symbols::{Definition, Scope, Stacks, Symbolizer};
use crate::write::{CONTEXT_SLOTS, MADE_UP_PID, Order, PcSample, SampleContext};
use crate::{Result, golden};

/// Bytes of frames with their names, and of stacks, that the writer holds. The interner holds about as much again.
const FRAME_BUDGET: usize = 6 << 20;
const STACK_BUDGET: usize = 8 << 20;
/// Writers keep a flag for each stack since frames were last forgotten.
const MAX_STACKS: usize = 1 << 21;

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

/// What a sample stands for.
#[derive(Clone, Copy)]
pub(super) struct Weight {
    pub event: Option<EventId>,
    pub period: u64,
}

impl From<&BlockRow> for Weight {
    #[inline(always)]
    fn from(row: &BlockRow) -> Self {
        Weight { event: row.event, period: row.amount }
    }
}

pub(super) struct Samples {
    stacks: Stacks,
    held: Held,
    /// First that of the samples which count no event, then by event id.
    events: Vec<SampledEvent>,
    tasks: FxHashSet<Task>,
    /// What the writer holds in each of its slots.
    slots: Box<[Slot; CONTEXT_SLOTS]>,
    share: f64,
}

struct SampledEvent {
    name: String,
    has_period: bool,
    /// Its number in the writer, once it has a sample.
    number: Option<u32>,
    thinner: Thinner,
}

#[derive(Clone, Copy)]
struct Slot {
    /// All that the slot's [`SampleContext`] was made from, as words that compare quickly.
    key: [u64; 4],
    scope: Scope,
}

impl Samples {
    /// Keeps `share` of each event's samples.
    pub fn new(share: f64) -> Self {
        let nameless =
            SampledEvent { name: "samples".into(), has_period: false, number: None, thinner: Thinner::new(share) };
        Samples {
            held: Held::default(),
            stacks: Stacks::with_mangled_names(),
            events: vec![nameless],
            tasks: FxHashSet::default(),
            slots: Box::new([Slot { key: [u64::MAX; 4], scope: Scope::default() }; CONTEXT_SLOTS]),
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

    /// Writes the samples of a block with times and addresses, and gives the latest time that was shown.
    #[inline(never)]
    pub fn add_block<W>(
        &mut self,
        block: &Block,
        mut latest: Nanos,
        symbolizer: &mut Symbolizer,
        canvas: &mut Canvas<W>,
    ) -> Result<Nanos> {
        // In the usual case, all that concerns stacks and absent fields is folded out of the loop.
        if block.fields.details || block.fields.aspace || !block.fields.task {
            for (index, row) in block.rows.iter().enumerate() {
                latest = shown_time(row.time, latest);
                let (origin, sample) = (block.origin(index), block.sample(index));
                self.add(latest, &origin, row.into(), &sample, symbolizer, canvas)?;
            }
        } else {
            for row in &block.rows {
                latest = shown_time(row.time, latest);
                self.add(latest, &row.origin(), row.into(), &row.sample(), symbolizer, canvas)?;
            }
        }
        Ok(latest)
    }

    /// Writes a sample, weighted by its period.
    #[inline(always)]
    pub fn add<W>(
        &mut self,
        time: Nanos,
        origin: &Origin,
        Weight { event, mut period }: Weight,
        sample: &Sample<'_>,
        symbolizer: &mut Symbolizer,
        canvas: &mut Canvas<W>,
    ) -> Result<()> {
        let event = event.map_or(0, |event| event.index() + 1);
        if self.share < 1.0 {
            if !self.events[event].thinner.keeps() {
                return Ok(());
            }
            // A kept sample also stands for those that were thinned out.
            period = (period as f64 / self.share) as u64;
        }
        let Sample { mode, aspace, .. } = *sample;
        let (task, cpu) = (origin.task.map_or(u64::MAX, Task::bits), origin.cpu.unwrap_or(u32::MAX));
        let key = [
            task,
            u64::from(cpu) << 32 | event as u64,
            mode as u64 | u64::from(aspace.is_some()) << 8,
            aspace.unwrap_or(0),
        ];
        let slot = slot_of(key);
        let has_new_context = (0..4).any(|word| self.slots[slot].key[word] != key[word]);
        if has_new_context {
            self.slots[slot] = Slot { key, scope: Scope::default() };
            // A copy, so that only this branch needs the origin in memory.
            self.add_context(event, Origin { ..*origin }, mode, aspace, canvas);
        }
        let scope = &mut self.slots[slot].scope;
        scope.refresh(symbolizer, origin.task.map(|task| task.pid), mode);
        let mut is_new = false;
        let stack = self.stacks.intern_in(symbolizer, scope, sample, &mut |definition| {
            is_new = true;
            self.held.add(definition);
            canvas.queue.batch.stacks.define(definition);
        });
        canvas.queue.batch.samples.push(PcSample {
            time,
            period,
            stack: stack as u32,
            slot: slot as u16,
            has_new_context,
        });
        canvas.contents.samples += 1;
        if is_new { self.keep_to_budget(canvas) } else { Ok(()) }
    }

    #[inline(never)]
    fn add_context<W>(
        &mut self,
        event: usize,
        origin: Origin,
        mode: Mode,
        aspace: Option<u64>,
        canvas: &mut Canvas<W>,
    ) {
        let SampledEvent { name, has_period, number, .. } = &mut self.events[event];
        let event = *number.get_or_insert_with(|| {
            let input = canvas.input.as_ref().map(|input| format!(" [{input}]")).unwrap_or_default();
            canvas.order(Order::SampledEvent(format!("{name}{input}")));
            canvas.sampled_events += 1;
            canvas.sampled_events - 1
        });
        // Samples that name no thread go to one that stands for their CPU.
        let on_cpu =
            || Task { pid: MADE_UP_PID, tid: MADE_UP_PID + 1 + origin.cpu.map_or(-1, |cpu| cpu.min(999_000) as i32) };
        let task = origin.task.filter(|task| task.pid >= 0 && task.tid >= 0).unwrap_or_else(on_cpu);
        self.tasks.insert(task);
        canvas.queue.batch.contexts.push(SampleContext {
            cpu: origin.cpu,
            task,
            mode,
            event,
            has_period: *has_period,
            aspace,
        });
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
                let name = |id| selector.name_of(id).map(String::from);
                canvas.order(Order::Thread(task, name(task.tid), name(task.pid)));
            }
            canvas.send()?;
        }
        Ok(())
    }
}

/// The words are folded so that neighbouring threads and CPUs do not cancel out.
#[inline(always)]
fn slot_of([task, cpu_and_event, mode, aspace]: [u64; 4]) -> usize {
    let folded = (task << 8 ^ mode << 4 ^ aspace).wrapping_add(cpu_and_event);
    golden::slot(folded, CONTEXT_SLOTS)
}
