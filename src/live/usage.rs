//! The figures of a run that need no counter: its wall time, and what the kernel reports when the command ends.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use crate::record::{Count, Event, EventId, Method, Nanos};

/// One such figure. The times have perf's names.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Usage {
    WallTime,
    UserTime,
    SystemTime,
    PeakMemory,
}

impl Usage {
    pub const ALL: [Usage; 4] = [Usage::WallTime, Usage::UserTime, Usage::SystemTime, Usage::PeakMemory];

    pub fn named(name: &str) -> Option<Usage> {
        Usage::ALL.into_iter().find(|usage| usage.event().name.eq_ignore_ascii_case(name))
    }

    pub fn event(self) -> Event {
        let (name, unit) = match self {
            Usage::WallTime => ("duration_time", "ns"),
            Usage::UserTime => ("user_time", "ns"),
            Usage::SystemTime => ("system_time", "ns"),
            Usage::PeakMemory => ("max-rss", "bytes"),
        };
        Event { unit: Some(unit.into()), ..Event::new(name, Method::Counted) }
    }

    /// Its count at the time `now`, in a run that began at `start` and was last reported at `latest`.
    pub fn count(self, id: EventId, [start, latest, now]: [Nanos; 3], resources: Option<Resources>) -> Option<Count> {
        let (since, amount) = match self {
            Usage::WallTime => (latest, now - latest),
            Usage::UserTime => (start, resources?.user_time),
            Usage::SystemTime => (start, resources?.system_time),
            Usage::PeakMemory => (start, resources?.peak_bytes),
        };
        Some(Count { since: Some(since), ..Count::sample(id, amount) })
    }
}

/// What a command used, together with the children that it waited for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Resources {
    pub user_time: Nanos,
    pub system_time: Nanos,
    /// The peak resident size of its largest process.
    pub peak_bytes: u64,
}

/// Collects the status of a child, if the child has ended.
pub(super) fn try_reap(pid: i32) -> io::Result<Option<(ExitStatus, Resources)>> {
    let mut status = 0;
    // SAFETY: the structure is plain numbers, for which zero is valid.
    let mut used: libc::rusage = unsafe { std::mem::zeroed() };
    // SAFETY: both pointers are valid for the call.
    let reaped = unsafe { libc::wait4(pid, &mut status, libc::WNOHANG, &mut used) };
    if reaped < 0 {
        return Err(io::Error::last_os_error());
    }
    let nanos = |time: libc::timeval| time.tv_sec as Nanos * 1_000_000_000 + time.tv_usec as Nanos * 1000;
    let resources = Resources {
        user_time: nanos(used.ru_utime),
        system_time: nanos(used.ru_stime),
        peak_bytes: used.ru_maxrss as u64 * 1024,
    };
    Ok((reaped > 0).then(|| (ExitStatus::from_raw(status), resources)))
}
