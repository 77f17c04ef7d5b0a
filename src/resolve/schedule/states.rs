//! Follows each thread from running to waiting and back. A stretch is reported only if both its ends were seen.

use std::collections::VecDeque;

use super::activity::{Activity, Running, Wait, WaitEnd, WaitState, Wakeup};
use crate::buffers::grown;
use crate::record::Nanos;
use crate::resolve::{StackId, ThreadId};

/// The kernel tells of lost records only afterwards. So many activities are held back, so that a loss can undo them.
const HELD_ACTIVITIES: usize = 8192;

#[derive(Debug, Default)]
enum State {
    #[default]
    Unknown,
    Running {
        since: Nanos,
        cpu: Option<u32>,
    },
    Waiting(Wait),
}

#[derive(Debug, Default)]
pub(super) struct ThreadState {
    state: State,
    /// Whether the recording has the thread's own switches. Other threads appear only as those that got a CPU next.
    is_followed: bool,
    /// Whether it is in [`States::known`].
    is_listed: bool,
    /// Whether the user's selection kept the thread at its latest switch.
    pub is_selected: bool,
    exit: Option<Nanos>,
    /// Whether `sched_switch` has told of the switch that the thread's next switch record repeats.
    pub awaits_switch_record: bool,
    /// The stack of a `context-switches` sample, which comes just before its switch record.
    pub next_stack: Option<StackId>,
}

#[derive(Debug, Clone, Copy, Default)]
struct Cpu {
    thread: Option<ThreadId>,
    /// The time of its latest switch.
    latest: Nanos,
}

/// A thread leaves its CPU.
pub(super) struct Leaving {
    pub time: Nanos,
    pub cpu: Option<u32>,
    /// `None` if the thread has ended.
    pub state: Option<WaitState>,
    pub stack: Option<StackId>,
}

#[derive(Debug, Default)]
pub(super) struct States {
    /// By thread id.
    threads: Vec<ThreadState>,
    /// By CPU number.
    cpus: Vec<Cpu>,
    /// The threads whose state has been known since the latest loss.
    known: Vec<ThreadId>,
    activities: VecDeque<Activity>,
    /// How many waits lacked the switch that ended them.
    pub unpaired: u64,
    is_finished: bool,
}

impl States {
    #[inline]
    pub fn thread(&mut self, id: ThreadId) -> &mut ThreadState {
        grown(&mut self.threads, id.0)
    }

    pub fn has_exited(&mut self, id: ThreadId) -> bool {
        self.thread(id).exit.is_some()
    }

    /// Puts `next` on a CPU. A thread that was on it and has not been seen to leave has ended, or is unknown now.
    #[inline]
    pub fn occupy(&mut self, cpu: Option<u32>, next: Option<ThreadId>, time: Nanos) {
        let Some(number) = cpu else { return };
        let previous = std::mem::replace(grown(&mut self.cpus, number), Cpu { thread: next, latest: time }).thread;
        if let Some(previous) = previous.filter(|&previous| Some(previous) != next)
            && matches!(self.thread(previous).state, State::Running { cpu: own, .. } if own == cpu)
        {
            self.forget(previous);
        }
    }

    /// A thread gets a CPU. `is_own_record` says that its own switch record tells of that.
    pub fn resume(&mut self, id: ThreadId, time: Nanos, cpu: Option<u32>, is_own_record: bool) {
        let thread = self.thread(id);
        thread.is_followed |= is_own_record;
        thread.awaits_switch_record = false;
        match &mut thread.state {
            // `sched_switch` has told of this switch already.
            State::Running { cpu: own, .. } if is_own_record && (cpu.is_none() || *own == cpu) => return,
            State::Running { .. } => self.forget(id),
            State::Waiting(wait) => {
                let wait = Wait { span: wait.span.start..time.max(wait.span.end), ..*wait };
                self.report(id, Activity::Waited(wait));
            }
            State::Unknown => {}
        }
        self.occupy(cpu, Some(id), time);
        self.set(id, State::Running { since: time, cpu });
    }

    pub fn leave(&mut self, id: ThreadId, Leaving { time, cpu, state, stack }: Leaving) {
        let thread = self.thread(id);
        thread.is_followed = true;
        match thread.state {
            State::Running { since, cpu: own } if since <= time && (own == cpu || own.is_none() || cpu.is_none()) => {
                self.report(
                    id,
                    Activity::Ran(Running { thread: id, cpu: cpu.or(own), span: since..time, then: state }),
                );
            }
            State::Waiting(ref wait) => {
                let woken = wait.wakeup.map(|_| Wait { end: WaitEnd::Woken, ..wait.clone() });
                self.unpaired += 1;
                self.forget(id);
                woken.into_iter().for_each(|wait| self.report(id, Activity::Waited(wait)));
            }
            // Only the run's last instant is known. Without it, a trace would have no state for the wait that follows.
            State::Unknown => {
                let span = time.saturating_sub(1)..time;
                self.report(id, Activity::Ran(Running { thread: id, cpu, span, then: state }));
            }
            State::Running { .. } => self.forget(id),
        }
        let wait = |state| Wait {
            thread: id,
            span: time..time,
            state: Some(state),
            stack,
            wakeup: None,
            end: WaitEnd::Resumed,
        };
        self.set(id, state.map_or(State::Unknown, |state| State::Waiting(wait(state))));
    }

    /// Of `sched_waking` and `sched_wakeup`, the first counts.
    pub fn wake(&mut self, id: ThreadId, wakeup: Wakeup) {
        if let State::Waiting(wait) = &mut self.thread(id).state
            && wait.wakeup.is_none()
            && wait.state != Some(WaitState::Runnable)
            && wakeup.time >= wait.span.start
        {
            wait.wakeup = Some(wakeup);
            wait.span.end = wakeup.time;
        }
    }

    /// A thread ends. In a recording of whole CPUs, its last switch still follows.
    pub fn exit(&mut self, id: ThreadId, time: Nanos) {
        self.thread(id).exit = Some(time);
    }

    /// Records of a CPU were lost, or of an unknown one. Any waiting thread may have run there meanwhile.
    pub fn lose(&mut self, cpu: Option<u32>) {
        let since = cpu.and_then(|cpu| self.cpus.get(cpu as usize)).map_or(Nanos::MAX, |cpu| cpu.latest);
        for activity in self.activities.iter_mut().rev() {
            match activity {
                Activity::Waited(Wait { thread, span, .. }) if span.end > since => {
                    *activity = Activity::Unknown(*thread, span.start);
                }
                Activity::Ran(running) if running.span.end <= since => break,
                _ => {}
            }
        }
        for id in std::mem::take(&mut self.known) {
            match self.thread(id).state {
                State::Running { cpu: Some(own), .. } if cpu.is_some_and(|cpu| cpu != own) => self.known.push(id),
                _ => {
                    self.forget(id);
                    self.thread(id).is_listed = false;
                }
            }
        }
    }

    /// Gives up a thread's state. If the thread was running and has exited since, it ran until then.
    fn forget(&mut self, id: ThreadId) {
        let has_cpus = !self.cpus.is_empty();
        let ThreadState { state, exit, is_followed, .. } = self.thread(id);
        let activity = match (std::mem::take(state), *exit) {
            (State::Running { since, cpu }, Some(exit)) if since <= exit && cpu.is_some() == has_cpus => {
                Activity::Ran(Running { thread: id, cpu, span: since..exit, then: None })
            }
            (State::Running { since, .. }, _) => Activity::Unknown(id, since),
            (State::Waiting(wait), _) => Activity::Unknown(id, wait.span.start),
            (State::Unknown, _) => return,
        };
        if *is_followed {
            self.report(id, activity);
        }
    }

    #[inline]
    fn set(&mut self, id: ThreadId, state: State) {
        let thread = self.thread(id);
        thread.state = state;
        if !std::mem::replace(&mut thread.is_listed, true) {
            self.known.push(id);
        }
    }

    #[inline]
    pub fn report(&mut self, id: ThreadId, activity: Activity) {
        if self.thread(id).is_selected {
            self.activities.push_back(activity);
        }
    }

    /// Reports what goes on when the recording ends.
    pub fn finish(&mut self, time: Nanos) {
        self.is_finished = true;
        for id in std::mem::take(&mut self.known) {
            // Where switches to a CPU are missing, a thread that seems to wait may be running.
            let sees_all_switches = self.unpaired == 0;
            let ThreadState { state, exit, is_followed, .. } = self.thread(id);
            let activity = match *state {
                State::Running { since, cpu } if exit.is_none() && *is_followed && since < time => {
                    Activity::Ran(Running { thread: id, cpu, span: since..time, then: Some(WaitState::Runnable) })
                }
                State::Waiting(ref wait) if exit.is_none() && sees_all_switches => Activity::Waited(Wait {
                    span: wait.span.start..time.max(wait.span.end),
                    end: WaitEnd::Unfinished,
                    ..*wait
                }),
                _ => {
                    self.forget(id);
                    continue;
                }
            };
            self.report(id, activity);
        }
    }

    /// The oldest activity that need not be held back any longer.
    #[inline]
    pub fn pop(&mut self) -> Option<Activity> {
        if self.activities.len() > HELD_ACTIVITIES || self.is_finished { self.activities.pop_front() } else { None }
    }
}
