//! What threads did: when they ran and waited, their system calls, and their other tracepoints.

use super::canvas::Canvas;
use super::fit::{Folding, HeldActivities, HeldSlices};
use super::samples::Samples;
use super::tracepoints::Tracepoints;
use super::write::{CpuEvent, ThreadEvent};
use crate::Result;
use crate::buffers::grown;
use crate::record::{Block, Nanos, Note, NoteKind, Record};
use crate::report::{counted, grouped};
use crate::resolve::{Activity, Resolver, Running, Scheduler, Wait, WaitEnd};

pub(super) struct Threads {
    scheduler: Scheduler,
    pub tracepoints: Tracepoints,
    /// The runs and waits that wait to be thinned, if the trace must fit a browser.
    held: Option<HeldActivities>,
    /// When the latest run on each CPU ended.
    cpu_ends: Vec<Option<Nanos>>,
    has_made_up_cpus: bool,
    /// From the first run's start to the last one's end.
    pub span: Option<std::ops::Range<Nanos>>,
}

impl Threads {
    pub fn new(fits: bool) -> Self {
        let (scheduler, cpu_ends) = Default::default();
        Threads {
            scheduler,
            tracepoints: Tracepoints::new(fits),
            held: fits.then(HeldActivities::default),
            cpu_ends,
            has_made_up_cpus: false,
            span: None,
        }
    }

    /// Whether it holds ids of stacks, which must then stay in the resolver's table.
    pub fn holds_stacks(&self) -> bool {
        self.scheduler.has_stacks
    }

    /// Takes a record that the resolver has taken. Only Perfetto's format has a place for the threads' states.
    pub fn record<W>(&mut self, record: &Record<'_>, resolver: &mut Resolver, canvas: &Canvas<W>) {
        self.tracepoints.observe(record);
        if canvas.has_flame_graph {
            self.scheduler.record(record, resolver);
        }
    }

    pub fn block<W>(&mut self, block: &Block, resolver: &mut Resolver, canvas: &Canvas<W>) {
        if canvas.has_flame_graph {
            self.scheduler.block(block, resolver);
        }
    }

    /// Draws the runs and waits that are settled.
    #[inline]
    pub fn draw<W>(&mut self, resolver: &mut Resolver, samples: &mut Samples, canvas: &mut Canvas<W>) -> Result<()> {
        while let Some(activity) = self.scheduler.next(resolver) {
            match &activity {
                Activity::Ran(Running { span, .. }) => {
                    let whole = self.span.get_or_insert(span.clone());
                    *whole = whole.start.min(span.start)..whole.end.max(span.end);
                }
                Activity::Waited(wait) => samples.add_wait(wait, resolver, canvas),
                Activity::Unknown(..) => {}
            }
            match &mut self.held {
                Some(held) => held.add(activity),
                None => self.draw_activity(activity, resolver, samples, canvas),
            }
        }
        samples.send(resolver, !self.holds_stacks(), canvas)
    }

    fn draw_activity<W>(
        &mut self,
        activity: Activity,
        resolver: &Resolver,
        samples: &mut Samples,
        canvas: &mut Canvas<W>,
    ) {
        match activity {
            Activity::Ran(running) => {
                samples.show_thread(running.thread);
                self.draw_run(running, resolver, canvas);
            }
            Activity::Waited(wait) => {
                let Wait { thread, span, wakeup, end, .. } = wait;
                if let Some(wakeup) = wakeup.filter(|wakeup| end != WaitEnd::Woken && wakeup.time >= span.start) {
                    samples.show_thread(thread);
                    let event = ThreadEvent::Woken { by_interrupt: wakeup.is_interrupt };
                    canvas.cpu_event(CpuEvent { cpu: wakeup.cpu.unwrap_or(0), time: wakeup.time, thread, event });
                }
            }
            // At the very same time, the switch that began the stretch might come second.
            Activity::Unknown(thread, since) if samples.shows_thread(thread) => {
                canvas.cpu_event(CpuEvent { cpu: 0, time: since + 1, thread, event: ThreadEvent::Unknown });
            }
            Activity::Unknown(..) => {}
        }
    }

    /// Draws what stays of the samples, slices and states that were held, and says what was done to them.
    fn draw_held<W>(
        &mut self,
        resolver: &mut Resolver,
        samples: &mut Samples,
        canvas: &mut Canvas<W>,
    ) -> Result<Vec<String>> {
        let (Some(mut held), Some(activities)) = (samples.held.take(), self.held.take()) else { return Ok(Vec::new()) };
        let mut changes = Vec::from_iter(held.settle(!canvas.has_flame_graph, resolver));
        let mut slices = Vec::new();
        let mut keep = |held: HeldSlices, noun: &str, changes: &mut Vec<String>| {
            let (seen, kept) = (held.seen, held.kept());
            changes.extend(
                ((kept.len() as u64) < seen)
                    .then(|| format!("kept the longest {} of {}", grouped(kept.len() as u64), counted(seen, noun))),
            );
            slices.extend(kept);
        };
        self.tracepoints.held.take().into_iter().for_each(|held| keep(held, "tracepoint", &mut changes));
        let tasks = &mut resolver.selector.tasks;
        let mut folding = Folding::of(held.samples().map(|sample| sample.thread).chain(activities.threads()), tasks);
        changes.extend(
            (folding.folded > 0).then(|| format!("put {} small processes together", grouped(folding.folded as u64))),
        );
        let activities = activities.kept().unwrap_or_else(|waits| {
            changes.push("drew waits as slices in place of the threads' states".into());
            keep(waits, "wait", &mut changes);
            Vec::new()
        });
        let activities = Vec::from_iter(activities.into_iter().filter_map(|held| folding.activity_for(held, tasks)));
        slices.retain(|slice| !folding.holds(slice.thread, tasks));
        slices.extend(folding.lifetimes(tasks).into_iter().filter(|_| canvas.has_flame_graph));
        let mut kept = held.into_resolved();
        kept.samples.iter_mut().for_each(|sample| sample.thread = folding.thread_for(sample.thread, tasks));
        samples.add(&kept, canvas);
        for slice in slices {
            samples.show_thread(slice.thread);
            canvas.thread_slice(slice);
        }
        activities.into_iter().for_each(|activity| self.draw_activity(activity, resolver, samples, canvas));
        samples.send(resolver, false, canvas).map(|()| changes)
    }

    fn draw_run<W>(
        &mut self,
        Running { thread, cpu, span, then }: Running,
        resolver: &Resolver,
        canvas: &mut Canvas<W>,
    ) {
        let cpu = cpu.unwrap_or_else(|| self.made_up_cpu(span.start));
        let previous_end = grown(&mut self.cpu_ends, cpu).replace(span.end);
        if previous_end.is_none() {
            let time =
                resolver.selector.begin().unwrap_or(span.start).max(resolver.selector.window().start).min(span.start);
            canvas.cpu_event(CpuEvent { cpu, time, thread, event: ThreadEvent::CpuBegins });
        }
        // Only odd timestamps make runs on one CPU overlap.
        let time = span.start.max(previous_end.unwrap_or(0)).min(span.end);
        canvas.cpu_event(CpuEvent { cpu, time, thread, event: ThreadEvent::Ran { length: span.end - time, then } });
    }

    /// Perfetto has no state without a CPU. Taking the one that became free last needs the fewest.
    fn made_up_cpu(&mut self, start: Nanos) -> u32 {
        self.has_made_up_cpus = true;
        let free = (0..).zip(&self.cpu_ends).filter(|&(_, &end)| end <= Some(start)).max_by_key(|&(_, &end)| end);
        free.map_or(self.cpu_ends.len() as u32, |(cpu, _)| cpu)
    }

    /// Adds to `changes` what had to be thinned.
    pub fn finish<W>(
        &mut self,
        resolver: &mut Resolver,
        samples: &mut Samples,
        canvas: &mut Canvas<W>,
        changes: &mut Vec<String>,
    ) -> Result<Vec<Note>> {
        let mut notes = self.scheduler.finish();
        self.draw(resolver, samples, canvas)?;
        notes.extend(self.tracepoints.finish(canvas));
        changes.extend(self.draw_held(resolver, samples, canvas)?);
        if self.has_made_up_cpus {
            notes.push(NoteKind::Assumed.info(
                "its switches name no CPU, so the CPU rows show how many threads ran and not where; `perf record --sample-cpu` records the CPU",
            ));
        }
        Ok(notes)
    }
}
