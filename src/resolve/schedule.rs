//! Works out when each thread ran and waited, from switch records and the scheduler's tracepoints.
//!
//! Where both tell of one switch, the tracepoint's time counts, as in `perf sched timehist`.

mod activity;
mod states;

use rustc_hash::FxHashMap;

use activity::Wakeup;
pub(crate) use activity::{Activity, Running, Wait, WaitEnd, WaitState};
use states::{Leaving, States};

use super::{Resolver, StackId, ThreadId};
use crate::record::cpu_list::MAX_CPUS;
use crate::record::{
    Block, Count, Gap, Nanos, Note, NoteKind, Origin, Record, Sample, Task, TracepointField, TracepointFormat,
};
use crate::report::counted;

/// The bits of `common_flags` for a hardware interrupt, a soft one and an NMI.
const IN_INTERRUPT: i64 = 0x08 | 0x10 | 0x40;

/// What an event's samples tell of scheduling.
enum Role {
    None,
    /// `sched_switch`
    Switch {
        previous: TracepointField,
        state: TracepointField,
        next: TracepointField,
    },
    /// `sched_waking` or `sched_wakeup`
    Wakeup {
        own: TracepointField,
        flags: TracepointField,
        woken: TracepointField,
    },
    /// `context-switches`, whose samples have the stack at which a thread left its CPU.
    SwitchStack,
    /// The samples of `perf record --off-cpu`, each of which is a wait.
    OffCpu,
}

impl Role {
    /// `None` if the event's format lacks a field that its role needs.
    fn of(name: &str, format: Option<&TracepointFormat>) -> Option<Self> {
        let field = |name: &str| format?.field(name).cloned();
        // Modifiers and terms may follow a name.
        let name: Vec<&str> = name.split([':', '/']).collect();
        Some(match name[..] {
            ["sched", "sched_switch", ..] => {
                Role::Switch { previous: field("prev_pid")?, state: field("prev_state")?, next: field("next_pid")? }
            }
            ["sched", "sched_waking" | "sched_wakeup", ..] => {
                Role::Wakeup { own: field("common_pid")?, flags: field("common_flags")?, woken: field("pid")? }
            }
            ["context-switches" | "cs", ..] => Role::SwitchStack,
            ["offcpu-time", ..] => Role::OffCpu,
            _ => Role::None,
        })
    }
}

/// A thread's ids, and the thread that they meant at one version of the tasks.
#[derive(Clone, Copy)]
struct Known {
    task: Task,
    thread: Option<(ThreadId, u64)>,
}

/// Follows the threads of one recording. It must be given every record, after the [`Resolver`].
#[derive(Default)]
pub(crate) struct Scheduler {
    states: States,
    /// By event id.
    roles: Vec<Role>,
    has_roles: bool,
    /// The threads by the ids that tracepoints give them. In a PID namespace, those differ from the ids of all records.
    by_kernel_id: FxHashMap<i32, Known>,
    is_in_namespace: bool,
    /// The kernel's id of the thread that each CPU last switched to, and when, if we could not name that thread.
    unnamed: FxHashMap<Option<u32>, (i32, Nanos)>,
    /// Whether any switch has been seen.
    pub has_switches: bool,
    /// Whether it has given out a stack, which must then stay in the resolver's table.
    pub has_stacks: bool,
    has_losses: bool,
    latest: Nanos,
    /// The samples whose payloads could not be read.
    damaged: u64,
    /// The events whose descriptions lack a field.
    unreadable: Vec<String>,
}

impl Scheduler {
    /// Whether it looks at the samples of the event with this name.
    pub fn uses(name: &str) -> bool {
        !matches!(Role::of(name, None), Some(Role::None))
    }

    pub fn record(&mut self, record: &Record<'_>, resolver: &mut Resolver) {
        match *record {
            Record::Event(_, event) => self.add_role(Role::of(&event.name, None)),
            Record::Format(_, event, format) => {
                let role = Role::of(&event.name, Some(format));
                self.unreadable.extend(role.is_none().then(|| event.name.clone()));
                self.roles.pop();
                self.add_role(role);
            }
            Record::Counts(origin, [count, ..], Some(sample)) => self.sample(origin, count, sample, resolver),
            Record::Switch { origin, on_cpu, preempted, .. } => self.switch_record(origin, on_cpu, preempted, resolver),
            Record::Thread { task, .. } | Record::Fork { child: task, .. }
                if self.has_roles && !self.is_in_namespace =>
            {
                self.by_kernel_id.insert(task.tid, Known { task, thread: None });
            }
            Record::Exit { task, time: Some(time), .. } if self.has_switches && task.tid > 0 => {
                self.latest = self.latest.max(time);
                self.states.exit(resolver.selector.tasks.activate(task), time);
            }
            Record::Gap(origin, Gap::Overflow(_)) => self.lose(origin),
            _ => {}
        }
    }

    fn add_role(&mut self, role: Option<Role>) {
        self.has_roles |= !matches!(role, None | Some(Role::None));
        self.roles.push(role.unwrap_or(Role::None));
    }

    pub fn block(&mut self, block: &Block, resolver: &mut Resolver) {
        let Some(last) = block.rows.last().filter(|_| self.has_roles || self.has_switches) else { return };
        for (index, row) in block.rows.iter().enumerate() {
            if let Some(event) = row.event.filter(|event| !matches!(self.roles[event.index()], Role::None)) {
                self.sample(&block.origin(index), &Count::sample(event, row.amount), &block.sample(index), resolver);
            }
        }
        self.latest = self.latest.max(last.time);
    }

    fn sample(&mut self, origin: &Origin, count: &Count, sample: &Sample<'_>, resolver: &mut Resolver) {
        let role = &self.roles[count.event.index()];
        if matches!(role, Role::OffCpu) {
            return self.off_cpu_sample(origin, count, sample, resolver);
        }
        let Some(time) = origin.time else { return };
        self.latest = self.latest.max(time);
        let fields = match role {
            Role::Switch { previous, state, next } => [previous, state, next],
            Role::Wakeup { own, flags, woken } => [own, flags, woken],
            Role::SwitchStack => {
                if let Some(thread) = thread_of(origin, resolver).filter(|_| resolver.selector.keeps_place(origin)) {
                    self.states.thread(thread).next_stack = self.stack_of(origin, sample, resolver);
                }
                return;
            }
            _ => return,
        };
        let number = |position: usize| fields[position].number(sample.payload);
        let (Some(own), Some(detail), Some(other)) = (number(0), number(1), number(2)) else {
            self.damaged += 1;
            return self.lose(origin);
        };
        let is_switch = matches!(role, Role::Switch { .. });
        let own = (own as i32, self.own_thread(own as i32, origin, resolver));
        let other = (other as i32, self.thread(other as i32, resolver));
        let cpu = origin.cpu.filter(|&cpu| cpu < MAX_CPUS);
        if !is_switch {
            let is_interrupt = detail & IN_INTERRUPT != 0;
            let waker = own.1.map(|(_, thread)| thread).filter(|_| !is_interrupt);
            other.1.inspect(|&(_, woken)| self.states.wake(woken, Wakeup { time, cpu, waker, is_interrupt }));
            return;
        }
        // A sample that stands for several switches leaves the others out.
        if count.amount > 1 {
            self.lose(origin);
        }
        self.has_switches = true;
        let unnamed = if self.unnamed.is_empty() { None } else { self.unnamed.remove(&cpu) };
        if let Some((task, thread)) = own.1 {
            let origin = Origin { task: Some(task), ..*origin };
            let is_selected = self.select(thread, &origin, resolver);
            unnamed.filter(|&(id, _)| id == own.0).inspect(|&(_, since)| self.states.resume(thread, since, cpu, true));
            let state = wait_state(detail);
            let stack = (is_selected && state.is_some()).then(|| self.stack_of(&origin, sample, resolver)).flatten();
            self.states.leave(thread, Leaving { time, cpu, state, stack });
            self.states.thread(thread).awaits_switch_record = true;
        }
        match other {
            (_, Some((_, thread))) => self.states.resume(thread, time, cpu, false),
            (id, None) => {
                self.unnamed.extend((id > 0).then_some((cpu, (id, time))));
                self.states.occupy(cpu, None, time);
            }
        }
    }

    fn switch_record(&mut self, origin: &Origin, on_cpu: bool, preempted: bool, resolver: &mut Resolver) {
        let (Some(time), Some(thread)) = (origin.time, thread_of(origin, resolver)) else { return };
        let cpu = origin.cpu.filter(|&cpu| cpu < MAX_CPUS);
        self.has_switches = true;
        self.latest = self.latest.max(time);
        if on_cpu {
            self.states.resume(thread, time, cpu, true);
            self.select(thread, origin, resolver);
        } else if !std::mem::take(&mut self.states.thread(thread).awaits_switch_record) {
            self.select(thread, origin, resolver);
            let state = if preempted { WaitState::Runnable } else { WaitState::Sleeping };
            let state = (preempted || !self.states.has_exited(thread)).then_some(state);
            let stack = self.states.thread(thread).next_stack.take();
            self.states.leave(thread, Leaving { time, cpu, state, stack });
            self.states.occupy(cpu, None, time);
        }
    }

    /// Switches tell of the same waits in more detail, so these samples count only in a recording without any.
    fn off_cpu_sample(&mut self, origin: &Origin, count: &Count, sample: &Sample<'_>, resolver: &mut Resolver) {
        if let Some(thread) = thread_of(origin, resolver).filter(|_| !self.has_switches) {
            self.select(thread, origin, resolver);
            let (span, end) = match origin.time {
                Some(time) => (time.saturating_sub(count.amount)..time, WaitEnd::Resumed),
                None => (0..count.amount, WaitEnd::Summed),
            };
            let stack = self.stack_of(origin, sample, resolver);
            self.states.report(thread, Activity::Waited(Wait { thread, span, state: None, stack, wakeup: None, end }));
        }
    }

    fn select(&mut self, thread: ThreadId, origin: &Origin, resolver: &mut Resolver) -> bool {
        let is_selected = resolver.selector.keeps_place(origin);
        self.states.thread(thread).is_selected = is_selected;
        is_selected
    }

    /// A sample's stack, if it has callers. Its address alone is always the scheduler's.
    fn stack_of(&mut self, origin: &Origin, sample: &Sample<'_>, resolver: &mut Resolver) -> Option<StackId> {
        let has_callers = !sample.stack.is_empty() || sample.user.is_some();
        self.has_stacks |= has_callers;
        has_callers.then(|| resolver.resolve_stack(origin, sample))
    }

    /// The thread that a tracepoint fired in. Its last samples lack its ids, which earlier ones have shown.
    fn own_thread(&mut self, kernel_id: i32, origin: &Origin, resolver: &mut Resolver) -> Option<(Task, ThreadId)> {
        if let Some(task) = origin.task.filter(|task| task.tid >= 0 && kernel_id > 0) {
            if task.tid != kernel_id && !std::mem::replace(&mut self.is_in_namespace, true) {
                self.by_kernel_id.clear();
            }
            let known = self.by_kernel_id.entry(kernel_id).or_insert(Known { task, thread: None });
            if known.task != task {
                *known = Known { task, thread: None };
            }
        }
        self.thread(kernel_id, resolver)
    }

    /// The thread that tracepoints know by this id. The idle task and tasks outside the namespace have id 0, and none.
    fn thread(&mut self, kernel_id: i32, resolver: &mut Resolver) -> Option<(Task, ThreadId)> {
        let Known { task, thread } = self.by_kernel_id.get_mut(&kernel_id).filter(|known| known.task.tid > 0)?;
        let tasks = &mut resolver.selector.tasks;
        thread.take_if(|&mut (_, version)| version != tasks.version());
        Some((*task, thread.get_or_insert_with(|| (tasks.activate(*task), tasks.version())).0))
    }

    fn lose(&mut self, origin: &Origin) {
        self.has_losses = true;
        self.unnamed.clear();
        self.states.lose(origin.cpu);
    }

    /// Ends the recording, after which [`Scheduler::next`] gives all the remaining activities.
    pub fn finish(&mut self) -> Vec<Note> {
        self.states.finish(self.latest);
        let lacks_field =
            |event| NoteKind::Damaged.warning(format!("the description of {event} lacks a field, so it is not used"));
        let mut notes: Vec<Note> = self.unreadable.iter().map(lacks_field).collect();
        if self.damaged > 0 {
            let samples = counted(self.damaged, "scheduler sample");
            notes.push(
                NoteKind::Damaged.warning(format!("{samples} with a damaged payload left threads in an unknown state")),
            );
        }
        if self.states.unpaired > 0 && !self.has_losses {
            notes.push(NoteKind::PartlyMeasured.info(format!(
                "it lacks the switch that ended {}, so threads have gaps in their states; use `perf record --switch-events` or `-a`",
                counted(self.states.unpaired, "wait")
            )));
        }
        notes
    }

    /// The next of the selected threads' activities, cut to the window. Those of one thread come in order of time.
    #[inline]
    pub fn next(&mut self, resolver: &Resolver) -> Option<Activity> {
        let window = resolver.selector.window();
        loop {
            let mut activity = self.states.pop()?;
            let span = match &mut activity {
                Activity::Waited(Wait { end: WaitEnd::Summed, .. }) if !resolver.selector.has_window() => {
                    return Some(activity);
                }
                Activity::Waited(Wait { end: WaitEnd::Summed, .. }) => continue,
                Activity::Waited(Wait { span, wakeup, .. }) => {
                    wakeup.take_if(|wakeup| wakeup.time > window.end);
                    span
                }
                Activity::Ran(Running { span, .. }) => span,
                Activity::Unknown(_, since) if window.contains(since) => return Some(activity),
                Activity::Unknown(..) => continue,
            };
            *span = span.start.max(window.start)..span.end.min(window.end).min(i64::MAX as Nanos);
            if span.start < span.end {
                return Some(activity);
            }
        }
    }
}

fn thread_of(origin: &Origin, resolver: &mut Resolver) -> Option<ThreadId> {
    origin.task.filter(|task| task.tid > 0).map(|task| resolver.selector.tasks.activate(task))
}

/// What `prev_state` means, or `None` for a thread that has ended. These bits have kept their meanings since Linux 3.
fn wait_state(bits: i64) -> Option<WaitState> {
    const UNINTERRUPTIBLE: i64 = 0x02;
    const ENDED: i64 = 0x10 | 0x20;
    /// Before Linux 4.14, an idle kernel thread is uninterruptible with this bit.
    const NO_LOAD: i64 = 0x400;
    match bits & 0xff {
        0 => Some(WaitState::Runnable),
        low if low & ENDED != 0 => None,
        low if low & UNINTERRUPTIBLE != 0 && bits & NO_LOAD == 0 => Some(WaitState::Io),
        _ => Some(WaitState::Sleeping),
    }
}
