//! Waits for the end of a measurement, and passes signals on to its command.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::Child;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, Signal, kill_process, pidfd_open};

use super::command::spawn;
use super::host::{failed, has_ended, now};
use super::interrupt::{Interrupt, reached_command};
use super::kernel::Kernel;
use super::target::{Subject, Target};
use super::usage::{Resources, try_reap};
use crate::Result;
use crate::record::{Nanos, Note, NoteKind};

const MILLISECOND: Nanos = 1_000_000;
const LONGEST_SLEEP: Nanos = 250 * MILLISECOND;
/// Nothing wakes us when a thread ends, nor before Linux 5.3 when a process does.
const SLEEP_WITHOUT_PIDFD: Nanos = 2 * MILLISECOND;
/// How long an interrupted command may take to end before it gets `SIGTERM`, and again before it is left behind.
const GRACE: Nanos = 2000 * MILLISECOND;

/// How a measurement ended.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Ending {
    /// The command's exit status, or 128 plus the signal that killed it.
    pub exit_status: Option<i32>,
    /// Whether a signal to this process ended it.
    pub interrupted: bool,
    /// What the user should be told.
    pub notes: Vec<Note>,
}

/// A measurement under way.
pub(super) struct Running<'a> {
    /// The command, until it has been waited for.
    child: Option<Child>,
    /// The processes whose end is awaited, each with a descriptor that becomes readable then.
    watched: Vec<(i32, Option<OwnedFd>)>,
    interrupt: Option<&'a Interrupt>,
    interrupted_at: Option<Nanos>,
    terminated: bool,
    /// What the command used, once it has ended.
    pub resources: Option<Resources>,
}

impl<'a> Running<'a> {
    /// Starts the target's command, if it has one.
    pub fn start(kernel: &'static dyn Kernel, target: &Target, interrupt: Option<&'a Interrupt>) -> Result<Self> {
        let child = (!target.command.is_empty()).then(|| spawn(kernel, target, || Ok(()))).transpose()?;
        Ok(Self::watch(child, target, interrupt))
    }

    pub fn watch(child: Option<Child>, target: &Target, interrupt: Option<&'a Interrupt>) -> Self {
        let watched = match (&child, &target.subject) {
            (Some(child), _) => vec![child.id() as i32],
            (None, Subject::Processes(ids) | Subject::Threads(ids)) => ids.clone(),
            (None, _) => Vec::new(),
        };
        let watch = |pid| (pid, Pid::from_raw(pid).and_then(|pid| pidfd_open(pid, PidfdFlags::empty()).ok()));
        let watched = watched.into_iter().map(watch).collect();
        Running { child, watched, interrupt, interrupted_at: None, terminated: false, resources: None }
    }

    /// Sleeps until `deadline` or the end, whichever comes first.
    pub fn wait_until(&mut self, deadline: Option<Nanos>) -> Result<Option<Ending>> {
        loop {
            let ending = self.wait(deadline, &[])?;
            if ending.is_some() || deadline.is_some_and(|deadline| now() >= deadline) {
                return Ok(ending);
            }
        }
    }

    /// Sleeps until `deadline`, until one of `buffers` needs draining, or until the end, but never for long.
    pub fn wait(&mut self, deadline: Option<Nanos>, buffers: &[BorrowedFd<'_>]) -> Result<Option<Ending>> {
        let ends = self.watched.iter().filter_map(|(_, descriptor)| descriptor.as_ref().map(AsFd::as_fd));
        let descriptors = buffers.iter().copied().chain(ends).chain(self.interrupt.map(Interrupt::wakeups));
        let mut polled: Vec<_> =
            descriptors.map(|descriptor| PollFd::from_borrowed_fd(descriptor, PollFlags::IN)).collect();
        let will_be_woken = self.watched.iter().all(|(_, descriptor)| descriptor.is_some());
        let longest = if will_be_woken { LONGEST_SLEEP } else { SLEEP_WITHOUT_PIDFD };
        let sleep = deadline.map_or(longest, |deadline| deadline.saturating_sub(now()).min(longest));
        match poll(&mut polled, Timespec::try_from(Duration::from_nanos(sleep)).ok().as_ref()) {
            Ok(_) | Err(rustix::io::Errno::INTR) => self.ending(),
            Err(cause) => Err(failed("wait for the command")(cause)),
        }
    }

    fn ending(&mut self) -> Result<Option<Ending>> {
        let signal = self.interrupt.and_then(Interrupt::signal);
        let mut ending = Ending { interrupted: signal.is_some(), ..Ending::default() };
        let Some(child) = &mut self.child else {
            let had_processes = !self.watched.is_empty();
            self.watched.retain(|(pid, _)| !has_ended(*pid));
            return Ok((ending.interrupted || had_processes && self.watched.is_empty()).then_some(ending));
        };
        if let Some((status, resources)) = try_reap(child.id() as i32).map_err(failed("wait for the command"))? {
            self.resources = Some(resources);
            self.child = None;
            ending.exit_status = status.code().or(status.signal().map(|signal| 128 + signal));
            if !status.success() {
                ending.notes.push(NoteKind::CommandFailed.warning(format!("the command ended with {status}")));
            }
            return Ok(Some(ending));
        }
        let Some(signal) = signal else { return Ok(None) };
        let pid = Pid::from_child(child);
        if self.interrupted_at.is_none() && !reached_command(signal) {
            let _ = kill_process(pid, signal);
        }
        let time = now();
        let waited = time - *self.interrupted_at.get_or_insert(time);
        if waited >= GRACE && !std::mem::replace(&mut self.terminated, true) {
            let _ = kill_process(pid, Signal::TERM);
        }
        if waited < 2 * GRACE {
            return Ok(None);
        }
        ending.exit_status = Some(128 + signal.as_raw());
        ending.notes.push(
            NoteKind::CommandFailed
                .warning(format!("the command (process {}) ignores SIGTERM, and still runs", child.id())),
        );
        Ok(Some(ending))
    }
}

impl Drop for Running<'_> {
    /// A measurement that fails takes its command with it.
    fn drop(&mut self) {
        if let Some(child) = &self.child {
            let _ = kill_process(Pid::from_child(child), Signal::TERM);
        }
    }
}
