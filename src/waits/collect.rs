//! Sums a recording's waits, and keeps the longest.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

use super::report::{Report, SCHEMA, StackSum, ThreadName, ThreadTimes, WaitEntry};
use super::stacks::Functions;
use crate::profile::{Cost, Profile};
use crate::record::{Block, Event, Gap, Method, Nanos, Note, NoteKind, Record, Sink, Wants};
use crate::resolve::{
    Activity, Addresses, Detail, Request, Resolver, Scheduler, StackId, ThreadId, Wait, WaitEnd, WaitState,
};
use crate::select::Selection;
use crate::symbols::SymbolOptions;
use crate::{Error, Result};

/// What a profile calls the time off the CPU.
pub(crate) const OFF_CPU: &str = "off-cpu";
/// So many waits at one place show what is usual there.
const WAITS_FOR_USUAL: u64 = 5;
/// Of a million waits with random lengths, the longest is about 14 times the mean.
const UNUSUAL_FACTOR: u64 = 20;
/// Shorter waits are everywhere, and hold nothing up that a person would look for.
const SHORTEST_UNUSUAL: Nanos = 1_000_000;

/// One thread's waits in one state at one stack.
struct Place {
    count: u64,
    total: Nanos,
    longest: Wait,
}

impl Place {
    /// The mean of its waits other than the longest, if there are enough.
    fn usual(&self) -> Option<Nanos> {
        (self.count >= WAITS_FOR_USUAL).then(|| (self.total - self.longest.duration()) / (self.count - 1))
    }
}

/// A sink that makes the report on a recording's waits.
pub(crate) struct WaitCollector {
    resolver: Resolver,
    scheduler: Scheduler,
    places: IndexMap<(ThreadId, Option<WaitState>, Option<StackId>), Place, FxBuildHasher>,
    /// At least the `top` longest waits so far, and the length that a wait must exceed to be among them.
    longest: Vec<Wait>,
    threshold: Nanos,
    top: usize,
    unfinished: Vec<Wait>,
    /// By thread id.
    threads: Vec<ThreadTimes>,
    lost_records: u64,
}

impl WaitCollector {
    /// Each list of the report keeps its `top` rows.
    pub fn new(selection: Selection, symbols: SymbolOptions, top: usize) -> Self {
        let request = Request { detail: Detail::Inlined, addresses: Addresses::None, counts_without_samples: false };
        let (scheduler, places, longest, unfinished, threads) = Default::default();
        let resolver = Resolver::new(selection, symbols, request);
        WaitCollector { resolver, scheduler, places, longest, threshold: 0, top, unfinished, threads, lost_records: 0 }
    }

    fn take_activities(&mut self) {
        while let Some(activity) = self.scheduler.next(&self.resolver) {
            match activity {
                Activity::Ran(running) => {
                    let sum = self.times_of(running.thread).running_ns.get_or_insert(0);
                    *sum = sum.saturating_add(running.span.end - running.span.start);
                }
                Activity::Waited(wait) if wait.end == WaitEnd::Unfinished => self.unfinished.push(wait),
                Activity::Waited(wait) => self.add(wait),
                Activity::Unknown(..) => {}
            }
        }
    }

    fn times_of(&mut self, ThreadId(id): ThreadId) -> &mut ThreadTimes {
        self.threads.resize_with(self.threads.len().max(id as usize + 1), ThreadTimes::default);
        &mut self.threads[id as usize]
    }

    fn add(&mut self, wait: Wait) {
        let (duration, runnable) = (wait.duration(), wait.runnable_time().unwrap_or(0));
        let times = self.times_of(wait.thread);
        times.waits += 1;
        times.runnable_ns = times.runnable_ns.saturating_add(runnable);
        times.blocked_ns = times.blocked_ns.saturating_add(duration - runnable);
        let place = self.places.entry((wait.thread, wait.state, wait.stack));
        let place = place.or_insert_with(|| Place { count: 0, total: 0, longest: wait.clone() });
        place.count += 1;
        place.total = place.total.saturating_add(duration);
        if wait.end == WaitEnd::Summed {
            return;
        }
        if duration > place.longest.duration() {
            place.longest = wait.clone();
        }
        if duration > self.threshold {
            self.longest.push(wait);
            if self.longest.len() / 2 >= self.top {
                keep_longest(&mut self.longest, self.top);
                self.threshold = self.longest.last().map_or(0, Wait::duration);
            }
        }
    }

    /// Ends the recording. Fails if it tells nothing of waits, or if the selection matches nothing.
    fn end(&mut self) -> Result<Vec<Note>> {
        let mut notes = self.scheduler.finish();
        self.take_activities();
        if !self.scheduler.has_switches && self.places.is_empty() {
            return Err(Error::Unusable(format!(
                "it has no context switches, so it does not say when threads waited; record it with \
                 `cpuperf-import record {}`, `perf sched record -g` or `perf record --switch-events`",
                crate::setting("waits")
            )));
        }
        self.resolver.check_selection()?;
        if self.lost_records > 0 {
            let lost = crate::report::counted(self.lost_records, "record");
            notes.push(
                NoteKind::Lost.warning(format!("the recorder lost {lost}, so the waits around each loss are left out")),
            );
        }
        notes.extend(self.resolver.notes());
        Ok(notes)
    }

    /// The time off the CPU, by the stack at which threads left it.
    pub fn into_profile(mut self) -> Result<Profile> {
        let notes = self.end()?;
        if !self.scheduler.has_stacks {
            let cause = format!(
                "its switches have no stacks; record it with `cpuperf-import record {}` or `perf sched record -g`",
                crate::setting("waits")
            );
            return Err(Error::Unusable(cause));
        }
        let mut costs = vec![Cost::default(); self.resolver.table().size().stacks];
        for (&(.., stack), place) in &self.places {
            stack.inspect(|stack| costs[stack.0 as usize].add(Cost { total: place.total, samples: place.count }));
        }
        let event = Event { unit: Some("ns".into()), ..Event::new(OFF_CPU, Method::Sampled { spacing: None }) };
        Ok(Profile::new(self.resolver.into_table(), vec![event], vec![costs], notes))
    }

    pub fn into_report(mut self) -> Result<(Report, Vec<Note>)> {
        let notes = self.end()?;
        let (top, table) = (self.top, self.resolver.table());
        let mut functions = BTreeMap::new();
        let all_stacks = self.places.keys().map(|key| key.2).chain(self.unfinished.iter().map(|wait| wait.stack));
        all_stacks
            .flatten()
            .for_each(|stack| _ = functions.entry(stack).or_insert_with(|| Functions::of(stack, table)));
        let functions_of = |wait: &Wait| wait.stack.map(|stack| &functions[&stack]);

        let is_unusual = |place: &&Place| {
            let wait = &place.longest;
            // A thread that lacked a CPU did not choose to wait, wherever it was.
            let is_idle = wait.state != Some(WaitState::Runnable) && functions_of(wait).is_some_and(Functions::is_idle);
            let stands_out = place.usual().map_or(!is_idle, |usual| wait.duration() / UNUSUAL_FACTOR > usual);
            stands_out && wait.duration() >= SHORTEST_UNUSUAL && wait.end != WaitEnd::Summed
        };
        let mut unusual: Vec<Wait> =
            self.places.values().filter(is_unusual).map(|place| place.longest.clone()).collect();
        let mut unfinished = std::mem::take(&mut self.unfinished);
        let mut waits = std::mem::take(&mut self.longest);
        [&mut unusual, &mut unfinished, &mut waits].into_iter().for_each(|waits| keep_longest(waits, top));
        waits.extend(unusual.iter().cloned());
        keep_longest(&mut waits, usize::MAX);
        waits.dedup();

        let begin = self.resolver.selector.begin().unwrap_or(0);
        let entry = |wait: &Wait| {
            let place = self.places.get(&(wait.thread, wait.state, wait.stack));
            let margin = wait.duration() / 4;
            WaitEntry {
                thread: self.name_of(wait.thread),
                start_ns: wait.span.start as i64 - begin as i64,
                time_ns: wait.span.start,
                duration_ns: wait.duration(),
                runnable_ns: wait.runnable_time(),
                usual_ns: place.and_then(Place::usual),
                unusual: place.is_some_and(|place| place.longest == *wait && is_unusual(&place)),
                state: wait.state,
                stack: functions_of(wait).cloned(),
                waker: wait.wakeup.and_then(|wakeup| wakeup.waker).map(|waker| self.name_of(waker)),
                woken_by_interrupt: wait.wakeup.map(|wakeup| wakeup.is_interrupt),
                from_ns: wait.span.start.saturating_sub(margin).saturating_sub(begin),
                to_ns: (wait.span.end + margin).saturating_sub(begin),
            }
        };

        // Stacks that differ only in their addresses have the same functions.
        let mut sums: IndexMap<_, StackSum, FxBuildHasher> = IndexMap::default();
        for Place { count, total, longest } in self.places.values() {
            let (state, stack) = (longest.state, functions_of(longest));
            let sum = sums.entry((state, stack));
            let sum =
                sum.or_insert_with(|| StackSum { state, stack: stack.cloned(), waits: 0, total_ns: 0, longest_ns: 0 });
            sum.waits += count;
            sum.total_ns = sum.total_ns.saturating_add(*total);
            sum.longest_ns = sum.longest_ns.max(longest.duration());
        }
        let mut stacks: Vec<StackSum> = sums.into_values().collect();
        stacks.sort_by_key(|sum| Reverse(sum.total_ns));
        stacks.truncate(top);

        let threads =
            (0..).map(ThreadId).zip(&self.threads).filter(|(_, times)| times.waits > 0 || times.running_ns.is_some());
        let mut threads: Vec<_> =
            threads.map(|(id, times)| ThreadTimes { thread: self.name_of(id), ..*times }).collect();
        threads.sort_by_key(|times| Reverse(times.running_ns.unwrap_or(0).saturating_add(times.runnable_ns)));
        let report = Report {
            schema: SCHEMA,
            complete: self.resolver.complete,
            count: self.places.values().map(|place| place.count).sum(),
            waits: waits.iter().map(entry).collect(),
            unfinished: unfinished.iter().map(entry).collect(),
            stacks,
            threads,
        };
        Ok((report, notes))
    }

    fn name_of(&self, id: ThreadId) -> ThreadName {
        let tasks = &self.resolver.selector.tasks;
        let thread = tasks.thread(id);
        let name = thread.life.name.as_deref().map(String::from);
        ThreadName { tid: thread.life.id, pid: tasks.process(thread.process).id, thread: name }
    }
}

fn keep_longest(waits: &mut Vec<Wait>, top: usize) {
    waits.sort_by_key(|wait| (Reverse(wait.duration()), wait.span.start, wait.thread));
    waits.truncate(top);
}

impl Sink for WaitCollector {
    fn record(&mut self, record: Record<'_>) -> Result<()> {
        if let Record::Gap(_, Gap::Overflow(lost) | Gap::Dropped(lost)) = record {
            self.lost_records = self.lost_records.saturating_add(lost);
        }
        self.resolver.follow(&record);
        self.scheduler.record(&record, &mut self.resolver);
        self.take_activities();
        Ok(())
    }

    fn block(&mut self, block: &Block) -> Result<()> {
        self.resolver.follow_block(block);
        self.scheduler.block(block, &mut self.resolver);
        self.take_activities();
        Ok(())
    }

    fn wants(&self) -> Wants {
        Wants { stacks: true, payloads: true, ..Wants::COUNTS }
    }
}
