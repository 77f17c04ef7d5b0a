//! The threads and processes of a recording, with their names over time.
//!
//! The kernel gives the id of a task that has ended to a new one. So a task is an id and a lifetime, and
//! a fork always begins another task. Names are only for selecting and for display.

use std::sync::Arc;

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::record::{Nanos, Record, Task};

/// A label lists at most this many of a task's names. Some thread pools rename their threads for every job.
const LISTED_NAMES: usize = 4;
/// A measured command has its recorder's name until its exec, which says nothing about it.
const RECORDERS: [&str; 2] = ["perf-exec", "cpuperf-import"];

impl Task {
    /// Stands for the task of a record that names none.
    pub(crate) const NONE: Task = Task { pid: Task::UNKNOWN, tid: Task::UNKNOWN };
    /// The process that holds what belongs to no recorded process. Linux's ids stop at 4,194,304.
    pub(crate) const MADE_UP_PID: i32 = 5_000_000;

    /// The made-up thread that holds a CPU's samples, where they name no thread.
    pub(crate) fn standing_for(cpu: Option<u16>) -> Task {
        Task { pid: Task::MADE_UP_PID, tid: Task::MADE_UP_PID + cpu.map_or(0, |cpu| 1 + i32::from(cpu)) }
    }

    /// The reverse of [`Task::standing_for`].
    pub(crate) fn stands_for_cpu(self) -> Option<i32> {
        (self.pid == Task::MADE_UP_PID && self.tid > self.pid).then(|| self.tid - self.pid - 1)
    }
}

/// Names one thread of a recording. Ids count up from 0.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct ThreadId(pub u32);

/// Names one process of a recording. Ids count up from 0.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct ProcessId(pub u32);

/// One lifetime of a thread id or a process id.
#[derive(Debug, Clone, Default)]
pub(crate) struct Life {
    /// The id that the kernel gave it.
    pub id: i32,
    /// How many other tasks were active under this id before it.
    pub predecessors: u32,
    /// The time of its fork, unless it is older than the recording.
    pub start: Option<Nanos>,
    /// When it last began a program, and when it ended, if the recording says.
    pub exec: Option<Nanos>,
    pub end: Option<Nanos>,
    /// The id of the process that forked it.
    pub parent: Option<i32>,
    /// Whether its name is still that of the thread that forked it.
    has_inherited_name: bool,
    /// Its name now. A process has the name of its main thread.
    pub name: Option<Arc<str>>,
    /// Whether [`Tasks::activate`] has been called for it.
    pub is_active: bool,
    /// The names that it had while it was active, oldest first.
    active_names: Vec<Arc<str>>,
}

impl Life {
    /// Its id as text. A task that reuses an id is told apart by a number: `500`, then `500#2`.
    pub fn key(&self) -> String {
        if self.predecessors == 0 { self.id.to_string() } else { format!("{}#{}", self.id, self.predecessors + 1) }
    }

    /// The names under which it was active, such as `sh → cc1`.
    pub fn label(&self) -> Option<String> {
        match &self.active_names[..] {
            [] => self.name.as_deref().map(String::from),
            names if names.len() > LISTED_NAMES => Some(format!("{} → …", names[..LISTED_NAMES].join(" → "))),
            names => Some(names.join(" → ")),
        }
    }

    /// `uses` counts the active tasks of each id.
    fn activate(&mut self, uses: &mut FxHashMap<i32, u32>) {
        if !std::mem::replace(&mut self.is_active, true) && self.id != Task::UNKNOWN {
            self.predecessors = *uses.entry(self.id).and_modify(|uses| *uses += 1).or_default();
        }
        // Equal names share their text.
        if let Some(name) = &self.name
            && !self.active_names.iter().any(|known| Arc::ptr_eq(known, name))
            && self.active_names.len() <= LISTED_NAMES
        {
            self.active_names.push(name.clone());
        }
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Thread {
    pub life: Life,
    pub process: ProcessId,
}

/// Follows the forks and names of one recording. It must [observe](Tasks::observe) every record.
#[derive(Debug, Clone, Default)]
pub(crate) struct Tasks {
    threads: Vec<Thread>,
    processes: Vec<Life>,
    /// The tasks that hold each id now.
    thread_ids: FxHashMap<Task, ThreadId>,
    process_ids: FxHashMap<i32, ProcessId>,
    thread_id_uses: FxHashMap<i32, u32>,
    process_id_uses: FxHashMap<i32, u32>,
    names: IndexSet<Arc<str>, FxBuildHasher>,
    version: u64,
}

impl Tasks {
    pub fn observe(&mut self, record: &Record<'_>) {
        let (task, name) = match *record {
            Record::Thread { task, name, .. } => (task, Some(self.shared(name))),
            Record::Fork { parent, child, time } => {
                // perf describes the tasks that are older than the recording with forks that have no time.
                if time.is_some() {
                    self.begin(child, time);
                }
                let [inherited, own] = [parent, child].map(|task| self.find(task).map(|id| &self.thread(id).life.name));
                (child, own.cloned().flatten().or(inherited.filter(|_| parent.tid != 0).cloned().flatten()))
            }
            Record::Exit { task, time, .. } => return self.exit(task, time),
            _ => return,
        };
        let thread = self.find_or_add(task);
        let thread = &mut self.threads[thread.0 as usize];
        let (is_fork, process) =
            (matches!(record, Record::Fork { .. }), &mut self.processes[thread.process.0 as usize]);
        let is_recorder = thread.life.name.as_deref().is_some_and(|name| RECORDERS.contains(&name));
        if is_recorder && matches!(record, Record::Thread { exec: true, .. }) {
            thread.life.active_names.clear();
            process.active_names.clear();
        }
        if task.pid == task.tid {
            process.name.clone_from(&name);
            match *record {
                Record::Fork { parent, .. } => process.parent = Some(parent.pid).filter(|&parent| parent > 0),
                Record::Thread { exec: true, time, .. } => process.exec = time,
                _ => {}
            }
        } else if std::mem::replace(&mut thread.life.has_inherited_name, is_fork) && !is_fork {
            // A new thread has its creator's name only until it has named itself.
            thread.life.active_names.clear();
        }
        thread.life.name = name;
        self.version += 1;
    }

    /// A process ends with the last of its threads.
    fn exit(&mut self, task: Task, time: Option<Nanos>) {
        if let Some(id) = self.find(task) {
            let thread = &mut self.threads[id.0 as usize];
            thread.life.end = time;
            let process = &mut self.processes[thread.process.0 as usize];
            if task.pid == task.tid || process.end.is_some() {
                process.end = time;
            }
        }
    }

    /// Changes whenever an id may have gone to another task, or a name may have changed.
    pub fn version(&self) -> u64 {
        self.version
    }

    /// The thread that has these ids now. It notes that the thread and its process did something under their
    /// present names, so a caller that keeps the answer must ask again when [`Tasks::version`] changes.
    pub fn activate(&mut self, task: Task) -> ThreadId {
        let id = self.find_or_add(task);
        let thread = &mut self.threads[id.0 as usize];
        thread.life.activate(&mut self.thread_id_uses);
        self.processes[thread.process.0 as usize].activate(&mut self.process_id_uses);
        id
    }

    /// The present names of a thread and of its process.
    pub fn names(&mut self, task: Task) -> [Option<&str>; 2] {
        let id = self.find_or_add(task);
        let thread = self.thread(id);
        [thread.life.name.as_deref(), self.process(thread.process).name.as_deref()]
    }

    pub fn thread(&self, id: ThreadId) -> &Thread {
        &self.threads[id.0 as usize]
    }

    pub fn process(&self, id: ProcessId) -> &Life {
        &self.processes[id.0 as usize]
    }

    /// All threads so far, in the order of their ids.
    pub fn threads(&self) -> &[Thread] {
        &self.threads
    }

    fn find(&self, task: Task) -> Option<ThreadId> {
        self.thread_ids.get(&task).copied()
    }

    fn find_or_add(&mut self, task: Task) -> ThreadId {
        let process = self.process_ids.get(&task.pid).copied();
        // A thread of an earlier process with this id is not the one that is meant.
        if let Some(known) = self.find(task).filter(|&id| Some(self.thread(id).process) == process) {
            return known;
        }
        // No record names the idle task.
        let idle = (task.pid == 0 || task.tid == 0).then(|| self.shared("swapper"));
        let life = |id: i32| Life { id, name: idle.clone().filter(|_| id == 0), ..Life::default() };
        let process = process.unwrap_or_else(|| {
            self.processes.push(life(task.pid));
            ProcessId(self.processes.len() as u32 - 1)
        });
        let id = ThreadId(self.threads.len() as u32);
        self.threads.push(Thread { life: life(task.tid), process });
        self.process_ids.insert(task.pid, process);
        self.thread_ids.insert(task, id);
        id
    }

    /// Gives `task`'s ids to a new thread, and to a new process if it is a main thread.
    fn begin(&mut self, task: Task, start: Option<Nanos>) {
        self.thread_ids.remove(&task);
        if task.pid == task.tid {
            self.process_ids.remove(&task.pid);
        }
        let id = self.find_or_add(task);
        let thread = &mut self.threads[id.0 as usize];
        thread.life.start = start;
        if task.pid == task.tid {
            self.processes[thread.process.0 as usize].start = start;
        }
    }

    /// A build has thousands of tasks and only a few names.
    fn shared(&mut self, name: &str) -> Arc<str> {
        let index = self.names.get_index_of(name).unwrap_or_else(|| self.names.insert_full(name.into()).0);
        self.names[index].clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SHELL: Task = Task { pid: 1, tid: 1 };
    const CHILD: Task = Task { pid: 500, tid: 500 };

    fn rename(tasks: &mut Tasks, task: Task, name: &str) {
        tasks.observe(&Record::Thread { task, name, exec: false, time: None });
    }

    fn described(tasks: &Tasks, id: ThreadId) -> [String; 2] {
        let thread = tasks.thread(id);
        [&thread.life, tasks.process(thread.process)].map(|life| format!("{} {}", life.key(), life.label().unwrap()))
    }

    #[test]
    fn a_reused_id_is_another_task() {
        let mut tasks = Tasks::default();
        let ids = ["heavy", "light"].map(|name| {
            tasks.observe(&Record::Fork { parent: SHELL, child: CHILD, time: Some(10) });
            rename(&mut tasks, CHILD, name);
            tasks.activate(Task { pid: 500, tid: 501 });
            tasks.activate(CHILD)
        });
        assert_eq!(described(&tasks, ids[0]), ["500 heavy", "500 heavy"]);
        assert_eq!(described(&tasks, ids[1]), ["500#2 light", "500#2 light"]);
        let worker = tasks.activate(Task { pid: 500, tid: 501 });
        assert_eq!(tasks.thread(worker).life.key(), "501#2");
    }

    #[test]
    fn a_label_has_only_the_names_under_which_the_task_was_active() {
        let mut tasks = Tasks::default();
        rename(&mut tasks, SHELL, "sh");
        tasks.observe(&Record::Fork { parent: SHELL, child: CHILD, time: Some(10) });
        assert_eq!(tasks.names(CHILD), [Some("sh"), Some("sh")]);
        let ids = ["gcc", "cc1"].map(|name| {
            rename(&mut tasks, CHILD, name);
            tasks.activate(CHILD)
        });
        rename(&mut tasks, CHILD, "idle");
        assert_eq!(ids[0], ids[1]);
        assert_eq!(described(&tasks, ids[0]), ["500 gcc → cc1", "500 gcc → cc1"]);
    }

    #[test]
    fn a_command_is_not_labelled_with_its_recorders_name() {
        let mut tasks = Tasks::default();
        rename(&mut tasks, CHILD, "perf-exec");
        tasks.activate(CHILD);
        tasks.observe(&Record::Thread { task: CHILD, name: "server", exec: true, time: Some(10) });
        let id = tasks.activate(CHILD);
        assert_eq!(described(&tasks, id), ["500 server", "500 server"]);
    }

    #[test]
    fn a_fork_without_a_time_describes_an_existing_task() {
        let mut tasks = Tasks::default();
        rename(&mut tasks, SHELL, "sh");
        rename(&mut tasks, CHILD, "server");
        let before = tasks.activate(CHILD);
        tasks.observe(&Record::Fork { parent: SHELL, child: CHILD, time: None });
        assert_eq!(tasks.activate(CHILD), before);
        assert_eq!(described(&tasks, before), ["500 server", "500 server"]);
    }
}
