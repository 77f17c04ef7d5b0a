//! What a thread did for a stretch of time.

use std::ops::Range;

use crate::record::Nanos;
use crate::resolve::{StackId, ThreadId};

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Activity {
    Ran(Running),
    Waited(Wait),
    /// The recording does not tell what the thread did from this time until its next [`Running`].
    Unknown(ThreadId, Nanos),
}

/// A stretch in which a thread was on a CPU.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Running {
    pub thread: ThreadId,
    pub cpu: Option<u32>,
    pub span: Range<Nanos>,
    /// Why it left the CPU, or `None` if it ended there.
    pub then: Option<WaitState>,
}

/// The state in which a thread left its CPU.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum WaitState {
    /// It could have gone on, but another thread got its CPU.
    Runnable,
    Sleeping,
    /// A sleep that signals do not end, which is nearly always for a disk. Only `sched_switch` tells it from sleep.
    Io,
}

/// The time from a thread's leaving a CPU until it is on one again.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Wait {
    pub thread: ThreadId,
    pub span: Range<Nanos>,
    /// `None` for the samples of `perf record --off-cpu`.
    pub state: Option<WaitState>,
    /// Where it left the CPU.
    pub stack: Option<StackId>,
    pub wakeup: Option<Wakeup>,
    pub end: WaitEnd,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Wakeup {
    pub time: Nanos,
    /// The CPU that the wake-up came from.
    pub cpu: Option<u32>,
    /// `None` for an interrupt, such as a timer's, and for a thread that the recording cannot name.
    pub waker: Option<ThreadId>,
    pub is_interrupt: bool,
}

/// What the end of a wait's span is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum WaitEnd {
    Resumed,
    /// Its wake-up. The recording does not say when the thread got a CPU after that.
    Woken,
    /// The end of the recording.
    Unfinished,
    /// Nothing: the wait is a sum of short waits from `perf record --off-cpu`, and only its length has a meaning.
    Summed,
}

impl Wait {
    pub fn duration(&self) -> Nanos {
        self.span.end - self.span.start
    }

    /// The part of the wait in which the thread lacked only a CPU, if the recording tells.
    pub fn runnable_time(&self) -> Option<Nanos> {
        match self.wakeup {
            _ if self.state == Some(WaitState::Runnable) => Some(self.duration()),
            Some(wakeup) if self.end != WaitEnd::Woken => Some(self.span.end - wakeup.time.max(self.span.start)),
            _ => None,
        }
    }
}
