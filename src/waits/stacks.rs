//! What the stack of a wait says to a reader.

use crate::resolve::{FrameId, StackId, StackTable, outline};
use crate::symbols::ModuleKind;

/// Every wait ends in the scheduler's own functions, which therefore say nothing.
const SCHEDULER_PREFIXES: [&str; 6] = ["perf_", "__perf_", "__traceiter_", "trace_", "__schedule", "preempt_schedule"];
/// A thread in a function with one of these words asked to sleep, or waits for work or for a child.
const IDLE_WORDS: [&str; 23] = [
    "nanosleep",
    "usleep",
    "epoll",
    "ep_poll",
    "sys_poll",
    "do_select",
    "pthread_cond",
    "pthread_join",
    "timedjoin",
    "futex_abstimed_wait",
    "pthread_clockjoin",
    "do_wait",
    "sigtimedwait",
    "sigsuspend",
    "sys_pause",
    "accept",
    "pipe_read",
    "tty_read",
    "kthread",
    "worker_thread",
    "user_worker",
    "io_cqring_wait",
    "park",
];

/// The functions of a stack, innermost first and without the scheduler's.
#[derive(Debug, Clone, PartialEq, Eq, Hash, serde::Serialize)]
#[serde(transparent)]
pub(super) struct Functions {
    names: Vec<String>,
    /// How many of the leading functions are the kernel's.
    #[serde(skip)]
    in_kernel: usize,
    /// How many of the next ones are in the system's libraries.
    #[serde(skip)]
    in_libraries: usize,
}

impl Functions {
    pub fn of(stack: StackId, table: &StackTable) -> Self {
        let is_scheduler =
            |name: &str| name == "schedule" || SCHEDULER_PREFIXES.iter().any(|start| name.starts_with(start));
        let module = |frame: &FrameId| table.module(table.frame(*frame).location.module);
        let is_kernel = |frame: &FrameId| matches!(module(frame).kind, ModuleKind::Kernel { .. });
        let is_library = |frame: &FrameId| module(frame).is_system_library();
        let frames: Vec<FrameId> =
            table.calls(stack).skip_while(|frame| is_kernel(frame) && is_scheduler(&table.label(*frame))).collect();
        let in_kernel = frames.iter().take_while(|frame| is_kernel(frame)).count();
        let in_libraries = frames[in_kernel..].iter().take_while(|frame| is_library(frame)).count();
        let names = frames.iter().map(|&frame| table.label(frame).into_owned()).collect();
        Functions { names, in_kernel, in_libraries }
    }

    /// Whether the thread had nothing to do, as far as the kernel's functions and the innermost of the program's tell.
    pub fn is_idle(&self) -> bool {
        self.names.iter().take(self.in_kernel + 4).any(|name| IDLE_WORDS.iter().any(|word| name.contains(word)))
    }

    /// The kernel function that blocked, and the innermost of the program's functions.
    pub fn outline(&self) -> impl Iterator<Item = &str> {
        let (kernel, user) = self.names.split_at(self.in_kernel);
        let kernel_shown = if user.is_empty() { 4 } else { 1 };
        let user = outline(&Vec::from_iter(user.iter().map(String::as_str)), self.in_libraries, 5);
        kernel.iter().take(kernel_shown).map(String::as_str).chain(user)
    }
}
