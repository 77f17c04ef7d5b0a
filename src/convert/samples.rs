//! Passes resolved samples to the writer, and names the threads that they are in.

use super::canvas::Canvas;
use super::fit::HeldSamples;
use crate::Result;
use crate::buffers::grown;
use crate::convert::write::{MAX_FOLLOWERS, Order, SampledEvent, ThreadNames, event_slot};
use crate::metrics::EventName;
use crate::record::{Event, EventId, Method, Mode, Nanos, Task};
use crate::resolve::{Resolved, ResolvedSample, Resolver, TableSize, ThreadId, Wait, WaitEnd};

/// The events that stand for time. A flame graph opens on one of these, if the recording has any.
const TIME_EVENTS: [&str; 3] = ["cycles", "cpu-clock", "task-clock"];

const WAIT_PIECE: Nanos = 10_000_000;
const MAX_WAIT_PIECES: u64 = 16;

#[derive(Default)]
pub(super) struct Samples {
    /// The samples that wait to be thinned, if the trace must fit a browser.
    pub held: Option<HeldSamples>,
    /// By [`event_slot`]: the other events of its group. An event has an entry from its first sample on.
    followers: Vec<Option<Vec<EventId>>>,
    /// By thread id.
    threads: Vec<ThreadState>,
    /// The time of the latest sample, and its thread's position.
    latest: (Nanos, usize),
    /// The events that the writer has yet to be told of.
    undeclared: Vec<EventId>,
    /// How much of the resolver's table, and how many of its threads, the writer has been given.
    sent: TableSize,
    sent_threads: usize,
    /// Room for the samples of one wait.
    wait_pieces: Resolved,
}

#[derive(Clone, Default)]
struct ThreadState {
    samples: u64,
    /// Whether it has states or slices, and so needs its name even without samples.
    is_shown: bool,
    /// Its latest sample, unless the table has dropped that sample's stack.
    latest: Option<ResolvedSample>,
}

impl Samples {
    pub fn new(fits: bool) -> Self {
        Samples { held: fits.then(HeldSamples::default), ..Samples::default() }
    }

    /// Writes samples, weighted by their periods. [`Samples::send`] must follow before the canvas is flushed.
    pub fn add<W>(&mut self, resolved: &Resolved, canvas: &mut Canvas<W>) {
        if let Some(held) = &mut self.held {
            return held.add(resolved);
        }
        let batch = &mut canvas.queue.batch;
        for (position, sample) in resolved.samples.iter().enumerate() {
            let followers = grown(&mut self.followers, event_slot(sample.event)).get_or_insert_with(|| {
                std::hint::cold_path();
                self.undeclared.push(sample.event);
                resolved.followers(position).iter().take(MAX_FOLLOWERS).map(|other| other.event).collect()
            });
            if !followers.is_empty() {
                batch.follower_amounts.extend(resolved.amounts_of(position, followers));
            }
        }
        let mut latest = self.latest;
        for run in resolved.samples.chunk_by(|one, next| one.thread == next.thread && one.time <= next.time) {
            let last = &run[run.len() - 1];
            let thread = grown(&mut self.threads, last.thread.0);
            *thread = ThreadState { samples: thread.samples + run.len() as u64, is_shown: true, latest: Some(*last) };
            if last.time >= latest.0 {
                latest = (last.time, last.thread.0 as usize);
            }
        }
        self.latest = latest;
        if !resolved.aspaces.is_empty() {
            batch.aspaces.resize(batch.samples.len(), None);
            batch.aspaces.extend_from_slice(&resolved.aspaces);
        }
        batch.samples.extend_from_slice(&resolved.samples);
        canvas.contents.samples += resolved.samples.len() as u64;
    }

    /// Writes a wait as samples of time off the CPU. A selection takes a sample whole, so a long wait is several.
    pub fn add_wait<W>(&mut self, wait: &Wait, resolver: &mut Resolver, canvas: &mut Canvas<W>) {
        // The samples of `perf record --off-cpu` have been written as they are.
        let Some(stack) = wait.stack.filter(|_| wait.state.is_some() && wait.end != WaitEnd::Unfinished) else {
            return;
        };
        let pieces = (wait.duration() / WAIT_PIECE).clamp(1, MAX_WAIT_PIECES);
        let edge = |piece: u64| {
            wait.span.start + (u128::from(wait.duration()) * u128::from(piece) / u128::from(pieces)) as u64
        };
        let mut resolved = std::mem::take(&mut self.wait_pieces);
        resolved.clear();
        for (start, end) in (0..pieces).map(|piece| (edge(piece), edge(piece + 1))) {
            let sample = ResolvedSample {
                time: start.midpoint(end),
                amount: end - start,
                stack,
                thread: wait.thread,
                event: ResolvedSample::OFF_CPU,
                cpu: ResolvedSample::NO_CPU,
                mode: Mode::Kernel,
                is_sample: true,
            };
            // The sieve counts the waits, and leaves their thinning to the held samples.
            resolver.sieve.iter_mut().for_each(|sieve| _ = sieve.pass(sample.event, sample.amount, &mut [], None));
            resolved.push(sample, &[], None);
        }
        self.add(&resolved, canvas);
        self.wait_pieces = resolved;
    }

    #[inline]
    pub fn show_thread(&mut self, ThreadId(thread): ThreadId) {
        grown(&mut self.threads, thread).is_shown = true;
    }

    pub fn shows_thread(&self, ThreadId(thread): ThreadId) -> bool {
        self.threads.get(thread as usize).is_some_and(|thread| thread.is_shown)
    }

    /// Gives the writer the events, threads and stacks that the samples so far refer to.
    /// `may_drop_stacks` says that nobody else holds the id of a stack.
    pub fn send<W>(&mut self, resolver: &mut Resolver, may_drop_stacks: bool, canvas: &mut Canvas<W>) -> Result<()> {
        if let Some(held) = &mut self.held {
            held.make_room(resolver);
            return canvas.send();
        }
        for id in std::mem::take(&mut self.undeclared) {
            let event = self.described(id, &resolver.events, canvas.input.as_deref());
            canvas.order(Order::SampledEvent(event));
        }
        let (tasks, batch) = (&resolver.selector.tasks, &mut canvas.queue.batch);
        let new_threads = tasks.threads()[self.sent_threads..].iter();
        batch
            .threads
            .extend(new_threads.map(|thread| Task { pid: tasks.process(thread.process).id, tid: thread.life.id }));
        self.sent_threads = tasks.threads().len();
        if self.sent != resolver.table().size() {
            batch.stacks.append(resolver.table(), self.sent);
            self.sent = resolver.table().size();
            if may_drop_stacks && let Some(size) = resolver.make_room() {
                canvas.flush()?;
                canvas.order(Order::Truncate(size));
                self.sent = size;
                self.threads.iter_mut().for_each(|thread| thread.latest = None);
            }
        }
        canvas.send()
    }

    fn described(&self, id: EventId, events: &[Event], input: Option<&str>) -> SampledEvent {
        let input = input.map(|input| format!(" [{input}]")).unwrap_or_default();
        let (Some(event), Some(followers)) = (events.get(id.index()), &self.followers[event_slot(id) as usize]) else {
            // The name of the time off the CPU sorts after those of the events.
            let has_period = id == ResolvedSample::OFF_CPU;
            let name = format!("{}{input}", if has_period { "waiting (off-CPU ns)" } else { "samples" });
            return SampledEvent { id, measures: vec![name.clone()], name, has_period };
        };
        // Perfetto's flame graph opens on the measure whose name sorts first, so several get numbers.
        let mut ranking: Vec<usize> = (0..events.len()).collect();
        ranking
            .sort_by_cached_key(|&index| !TIME_EVENTS.contains(&EventName::parse(&events[index].name).base.as_str()));
        let measure = |id: &EventId| {
            let rank = ranking.iter().position(|&index| index == id.index()).filter(|_| events.len() > 1);
            let digits = events.len().to_string().len();
            let number = rank.map(|rank| format!("{:0digits$}. ", rank + 1)).unwrap_or_default();
            format!("{number}{}{input}", events[id.index()].label())
        };
        let measures = [id].iter().chain(followers).map(measure).collect();
        SampledEvent { id, name: event.label() + &input, measures, has_period: event.method != Method::PeriodUnknown }
    }

    /// Names the threads, which is done last because `exec` renames them.
    pub fn finish<W>(mut self, resolver: &mut Resolver, canvas: &mut Canvas<W>) -> Result<()> {
        if canvas.has_flame_graph {
            self.end_on_busiest_process(resolver, canvas)?;
        }
        canvas.flush()?;
        let (tasks, mut is_counted) = (&resolver.selector.tasks, Vec::<bool>::new());
        for (id, thread) in (0..).map(ThreadId).zip(tasks.threads()).filter(|&(id, _)| self.shows_thread(id)) {
            let (life, process) = (&thread.life, tasks.process(thread.process));
            canvas.contents.processes += u64::from(!std::mem::replace(grown(&mut is_counted, thread.process.0), true));
            let task = Task { pid: process.id, tid: life.id };
            let mut names = ThreadNames::new(id, task, life, process, self.latest.0);
            if task.pid == Task::MADE_UP_PID {
                let on_cpu = |cpu: i32| format!("CPU {cpu:00$} samples", canvas.cpu_digits);
                names.thread = Some(task.stands_for_cpu().map_or("Samples".into(), on_cpu));
                names.process = Some("Samples".into());
            }
            canvas.order(Order::Thread(names));
            canvas.send()?;
        }
        Ok(())
    }

    /// Perfetto's flame graph opens on the process of the last sample, which is often `sleep` or the idle task.
    /// In that case a sample of the busiest process is repeated after the last one, with no weight.
    fn end_on_busiest_process<W>(&mut self, resolver: &mut Resolver, canvas: &mut Canvas<W>) -> Result<()> {
        let tasks = &resolver.selector.tasks;
        let mut by_process = vec![0; tasks.threads().len()];
        for (thread, state) in tasks.threads().iter().zip(&self.threads) {
            let is_idle = tasks.process(thread.process).id == 0;
            by_process[thread.process.0 as usize] += if is_idle { 0 } else { state.samples };
        }
        let weight = |thread: usize| by_process[tasks.threads()[thread].process.0 as usize];
        let candidates =
            self.threads.iter().enumerate().filter_map(|(thread, state)| Some((weight(thread), state.latest?)));
        let busiest = candidates.max_by_key(|&(weight, _)| weight).filter(|&(most, _)| most > weight(self.latest.1));
        let Some((_, sample)) = busiest else { return Ok(()) };
        let batch = &mut canvas.queue.batch;
        let followers = self.followers[event_slot(sample.event) as usize].iter().flatten();
        batch.follower_amounts.extend(followers.map(|_| 0));
        batch.samples.push(ResolvedSample { time: self.latest.0 + 1, amount: 0, ..sample });
        self.send(resolver, false, canvas)
    }
}
