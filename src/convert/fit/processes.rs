//! Folds small processes into one, since a viewer is slow to list thousands.

use std::cmp::Reverse;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::buffers::grown;
use crate::convert::write::ThreadSlice;
use crate::record::{Nanos, Record, Task};
use crate::resolve::{Activity, Running, Tasks, ThreadId, Wait, WaitState};

/// The busiest processes stay apart.
const OWN_PROCESSES: usize = 100;
/// The longest lifetimes of the others are drawn, in at most so many rows.
const LIFETIMES: usize = 10_000;
const ROWS: usize = 32;
/// The made-up process that holds the others. Its ids lie above all other made-up ones.
const FOLDED_PID: i32 = 7_000_000;

pub(in crate::convert) struct Folding {
    /// By process id.
    is_folded: Vec<bool>,
    pub folded: usize,
    /// The made-up threads, by name.
    threads: FxHashMap<Arc<str>, ThreadId>,
}

impl Folding {
    /// `work` names a thread for each sample or slice that is to be drawn.
    pub fn of(work: impl Iterator<Item = ThreadId>, tasks: &Tasks) -> Self {
        let mut by_process = Vec::<u64>::new();
        work.for_each(|thread| *grown(&mut by_process, tasks.thread(thread).process.0) += 1);
        let mut ranking: Vec<usize> = (0..by_process.len()).filter(|&process| by_process[process] > 0).collect();
        ranking.sort_by_key(|&process| Reverse(by_process[process]));
        let folded = ranking.get(OWN_PROCESSES..).filter(|folded| folded.len() > 1).unwrap_or_default();
        // A process whose samples were all thinned out is a small one too.
        let mut is_folded = vec![!folded.is_empty(); tasks.threads().len()];
        ranking.iter().take(OWN_PROCESSES).for_each(|&process| is_folded[process] = false);
        Folding { is_folded, folded: folded.len(), threads: FxHashMap::default() }
    }

    pub fn holds(&self, thread: ThreadId, tasks: &Tasks) -> bool {
        self.is_folded.get(tasks.thread(thread).process.0 as usize) == Some(&true)
    }

    /// The thread that shows this thread's samples: itself, or the one for its command.
    pub fn thread_for(&mut self, thread: ThreadId, tasks: &mut Tasks) -> ThreadId {
        if !self.holds(thread, tasks) {
            return thread;
        }
        let command = tasks.process(tasks.thread(thread).process).name.clone();
        self.thread_named(command.unwrap_or_else(|| "unnamed".into()), tasks)
    }

    /// What is drawn of an activity. A CPU stays busy while a folded process runs on it, and their waits are left out.
    pub fn activity_for(&mut self, activity: Activity, tasks: &mut Tasks) -> Option<Activity> {
        match activity {
            // One thread for each CPU keeps the runs of a made-up thread from overlapping.
            Activity::Ran(run @ Running { cpu: Some(cpu), .. }) if self.holds(run.thread, tasks) => {
                let thread = self.thread_named(format!("on CPU {cpu}").into(), tasks);
                Some(Activity::Ran(Running { thread, then: Some(WaitState::Sleeping), ..run }))
            }
            Activity::Ran(_) => Some(activity),
            Activity::Waited(Wait { thread, .. }) | Activity::Unknown(thread, _) => {
                (!self.holds(thread, tasks)).then_some(activity)
            }
        }
    }

    fn thread_named(&mut self, name: Arc<str>, tasks: &mut Tasks) -> ThreadId {
        let tid = FOLDED_PID + 1 + self.threads.len() as i32;
        *self.threads.entry(name).or_insert_with_key(|name| {
            for (tid, name) in [(FOLDED_PID, "Small processes"), (tid, name)] {
                tasks.observe(&Record::Thread { task: Task { pid: FOLDED_PID, tid }, name, exec: false, time: None });
            }
            tasks.activate(Task { pid: FOLDED_PID, tid })
        })
    }

    /// A slice for each folded process's lifetime, in rows that are made-up threads.
    pub fn lifetimes(&mut self, tasks: &mut Tasks) -> Vec<ThreadSlice> {
        let main_threads = (0..)
            .map(ThreadId)
            .zip(tasks.threads())
            .filter(|&(id, thread)| self.holds(id, tasks) && thread.life.id == tasks.process(thread.process).id);
        let lifetime = |(thread, _)| {
            let life = tasks.process(tasks.thread(thread).process);
            let name = life.name.clone()?;
            Some(ThreadSlice {
                thread,
                span: life.start?..life.end.filter(|&end| Some(end) > life.start)?,
                name,
                arguments: Vec::new(),
            })
        };
        let mut slices: Vec<ThreadSlice> = main_threads.filter_map(lifetime).collect();
        slices.sort_by_key(|slice| Reverse(slice.span.end - slice.span.start));
        slices.truncate(LIFETIMES);
        slices.sort_by_key(|slice| slice.span.start);
        let mut row_ends: [Nanos; ROWS] = [0; ROWS];
        slices.retain_mut(|slice| {
            let Some(row) = row_ends.iter().position(|&end| end <= slice.span.start) else { return false };
            row_ends[row] = slice.span.end;
            slice.thread = self.thread_named(format!("lifetimes {:02}", row + 1).into(), tasks);
            true
        });
        slices
    }
}
