//! Sums a recording's waits, and keeps the longest.

use std::cmp::Reverse;

use super::places::{NamedPlaces, Place, Places, keep_longest};
use super::report::{Report, SCHEMA, ThreadName, ThreadTimes, WaitEntry};
use crate::buffers::{drop_elsewhere, grown};
use crate::profile::{Cost, Profile};
use crate::record::{Block, Event, Gap, Method, Nanos, Note, NoteKind, Record, Sink, Wants};
use crate::resolve::{
    Activity, Addresses, Detail, Request, Resolver, Scheduler, StackId, Tasks, ThreadId, Wait, WaitEnd,
};
use crate::select::Selection;
use crate::symbols::SymbolOptions;
use crate::{Error, Result};

/// What a profile calls the time off the CPU.
pub(crate) const OFF_CPU: &str = "off-cpu";

/// A sink that makes the report on a recording's waits.
pub struct WaitCollector {
    resolver: Resolver,
    scheduler: Scheduler,
    places: Places,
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
        let request =
            Request { detail: Detail::Inlined, addresses: Addresses::UntilNamed, counts_without_samples: false };
        let (scheduler, places, longest, unfinished, threads) = Default::default();
        let resolver = Resolver::new(selection, symbols, request);
        WaitCollector { resolver, scheduler, places, longest, threshold: 0, top, unfinished, threads, lost_records: 0 }
    }

    fn take_activities(&mut self) {
        while let Some(activity) = self.scheduler.next(&self.resolver) {
            match activity {
                Activity::Ran(running) => {
                    let sum = grown(&mut self.threads, running.thread.0).running_ns.get_or_insert(0);
                    *sum = sum.saturating_add(running.span.end - running.span.start);
                }
                Activity::Waited(wait) if wait.end == WaitEnd::Unfinished => self.unfinished.push(wait),
                Activity::Waited(wait) => self.add(wait),
                Activity::Unknown(..) => {}
            }
        }
    }

    fn add(&mut self, wait: Wait) {
        let (duration, runnable) = (wait.duration(), wait.runnable_time().unwrap_or(0));
        let times = grown(&mut self.threads, wait.thread.0);
        times.waits += 1;
        times.runnable_ns = times.runnable_ns.saturating_add(runnable);
        times.blocked_ns = times.blocked_ns.saturating_add(duration - runnable);
        self.places.add(&wait, 1, duration);
        if duration > self.threshold && wait.end != WaitEnd::Summed {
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
        if !self.scheduler.has_switches && self.places.all().next().is_none() {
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
        Ok(notes)
    }

    /// The time off the CPU, by the stack at which threads left it.
    pub(crate) fn into_profile(mut self) -> Result<Profile> {
        let mut notes = self.end()?;
        if !self.scheduler.has_stacks {
            let cause = format!(
                "its switches have no stacks; record it with `cpuperf-import record {}` or `perf sched record -g`",
                crate::setting("waits")
            );
            return Err(Error::Unusable(cause));
        }
        let (mut costs, mut names) = (Vec::<Cost>::new(), Vec::<Option<StackId>>::new());
        for &Place { count, total, ref longest } in self.places.all() {
            let Some(bare) = longest.stack else { continue };
            let stack = grown(&mut names, bare.0).get_or_insert_with(|| self.resolver.name(bare));
            grown(&mut costs, stack.0).add(Cost { total, samples: count });
        }
        notes.extend(self.resolver.notes());
        let event = Event { unit: Some("ns".into()), ..Event::new(OFF_CPU, Method::Sampled { spacing: None }) };
        Ok(Profile::new(self.resolver.into_table(), vec![event], vec![costs], notes))
    }

    /// The report, with the notes about the recording.
    pub fn into_report(mut self) -> Result<(Report, Vec<Note>)> {
        let mut notes = self.end()?;
        let (top, count) = (self.top, self.places.all().map(|place| place.count).sum());
        let mut named = NamedPlaces::new(self.places, top, &mut self.resolver);
        let [mut waits, unfinished] = [self.longest, self.unfinished].map(|mut waits| {
            keep_longest(&mut waits, top);
            Vec::from_iter(waits.into_iter().map(|wait| named.name(wait)))
        });
        named.keep_top();
        waits.append(&mut named.unusual);
        keep_longest(&mut waits, usize::MAX);
        waits.dedup();
        let stacks = std::mem::take(&mut named.sums);
        notes.extend(named.resolver.notes());

        let (tasks, begin) = (&named.resolver.selector.tasks, named.resolver.selector.begin().unwrap_or(0));
        let entry = |wait: &Wait| {
            let (functions, place) = named.describe(wait);
            let margin = wait.duration() / 4;
            WaitEntry {
                thread: name_of(wait.thread, tasks),
                start_ns: wait.span.start as i64 - begin as i64,
                time_ns: wait.span.start,
                duration_ns: wait.duration(),
                runnable_ns: wait.runnable_time(),
                usual_ns: place.and_then(Place::usual),
                unusual: place.is_some_and(|place| place.longest == *wait && place.is_unusual(functions)),
                state: wait.state,
                stack: functions.cloned(),
                waker: wait.wakeup.and_then(|wakeup| wakeup.waker).map(|waker| name_of(waker, tasks)),
                woken_by_interrupt: wait.wakeup.map(|wakeup| wakeup.is_interrupt),
                from_ns: wait.span.start.saturating_sub(margin).saturating_sub(begin),
                to_ns: (wait.span.end + margin).saturating_sub(begin),
            }
        };

        let threads =
            (0..).map(ThreadId).zip(&self.threads).filter(|(_, times)| times.waits > 0 || times.running_ns.is_some());
        let mut threads: Vec<_> =
            threads.map(|(id, times)| ThreadTimes { thread: name_of(id, tasks), ..*times }).collect();
        threads.sort_by_key(|times| Reverse(times.running_ns.unwrap_or(0).saturating_add(times.runnable_ns)));
        let report = Report {
            schema: SCHEMA,
            complete: named.resolver.complete,
            count,
            waits: waits.iter().map(entry).collect(),
            unfinished: unfinished.iter().map(entry).collect(),
            stacks,
            threads,
        };
        drop(named);
        drop_elsewhere(self.resolver);
        Ok((report, notes))
    }
}

fn name_of(id: ThreadId, tasks: &Tasks) -> ThreadName {
    let thread = tasks.thread(id);
    let name = thread.life.name.as_deref().map(String::from);
    ThreadName { tid: thread.life.id, pid: tasks.process(thread.process).id, thread: name }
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
        Wants { stacks: true, payloads: true, of_event: Scheduler::uses, ..Wants::COUNTS }
    }
}
