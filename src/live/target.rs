//! What is measured, and for how long.
//!
//! A command's counters are opened on the calling thread, switched off, and marked to be inherited
//! and to start at `exec`. So the command counts from its first instruction, with no handshake.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, Signal, kill_process, pidfd_open};

use super::counter::{Counter, Site};
use super::host::{self, failed, ids_in, now, status_field};
use super::interrupt::{Interrupt, reached_command};
use super::plan::Group;
use super::usage::{Resources, try_reap};
use crate::record::{Nanos, Note};
use crate::{Error, Result};

const MILLISECOND: Nanos = 1_000_000;
/// The longest sleep, and the one where nothing wakes us when a process ends (before Linux 5.3).
const LONGEST_SLEEP: Nanos = 250 * MILLISECOND;
const SLEEP_WITHOUT_PIDFD: Nanos = 2 * MILLISECOND;
/// How long an interrupted command may take to end before it gets `SIGTERM`, and again before it is left behind.
const GRACE: Nanos = 2000 * MILLISECOND;

/// Whose events are measured.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Subject {
    /// The command, with its threads and children.
    #[default]
    Command,
    /// These running processes, with the threads and children that they start.
    Processes(Vec<i32>),
    /// Every CPU.
    Machine,
}

/// What to measure, and for how long: until the command or else the processes end, or an [`Interrupt`] comes.
#[derive(Debug, Clone, Default)]
pub struct Target {
    /// Whose events are measured.
    pub subject: Subject,
    /// A program to run and its arguments. It keeps this process's standard streams, unless it is `silent`.
    pub command: Vec<OsString>,
    /// Runs the command without address space layout randomisation.
    pub no_aslr: bool,
    /// Connects the command's three standard streams to `/dev/null`.
    pub silent: bool,
    /// Writes the command's standard error to this file, which each run empties.
    pub error_log: Option<PathBuf>,
    /// The folder to run the command in, if not the current one.
    pub directory: Option<PathBuf>,
}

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

impl Target {
    /// The sites to open counters at. Sampling needs one on each CPU, where its ring buffer is.
    pub(super) fn sites(&self, on_each_cpu: bool) -> Result<Vec<Site>> {
        let tids = match &self.subject {
            Subject::Command if self.command.is_empty() => {
                return Err(Error::Usage("there is no command to run".into()));
            }
            Subject::Command => vec![Some(0)],
            Subject::Machine => vec![None],
            Subject::Processes(pids) => {
                if let Some(pid) = pids.iter().find(|&&pid| has_ended(pid)) {
                    return Err(Error::Usage(format!("there is no process {pid}")));
                }
                let threads = pids.iter().flat_map(|pid| ids_in(&format!("/proc/{pid}/task")));
                threads.map(Some).collect::<std::collections::BTreeSet<_>>().into_iter().collect()
            }
        };
        let per_cpu = on_each_cpu || self.subject == Subject::Machine;
        let cpus = if per_cpu { host::cpus("online")?.into_iter().map(Some).collect() } else { vec![None] };
        Ok(tids.into_iter().flat_map(|tid| cpus.iter().map(move |&cpu| Site { tid, cpu })).collect())
    }

    /// The command as one line, with the arguments that need it in quotes. Beside other processes it only sets the time.
    pub(super) fn command_line(&self) -> Option<String> {
        let quoted = |word: &OsString| {
            let word = word.to_string_lossy();
            let is_plain = !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "%+,-./:=@_".contains(c));
            if is_plain { word.into() } else { format!("'{}'", word.replace('\'', r"'\''")) }
        };
        let is_measured = !self.command.is_empty() && !matches!(self.subject, Subject::Processes(_));
        is_measured.then(|| self.command.iter().map(quoted).collect::<Vec<_>>().join(" "))
    }

    /// Starts the counters that do not wait for `exec`, and then the command.
    pub(super) fn start<'a>(
        &'a self,
        groups: &[Group<Counter>],
        interrupt: Option<&'a Interrupt>,
    ) -> Result<Running<'a>> {
        let mut by_hand = groups.iter().filter(|group| group.site.tid != Some(0));
        by_hand.try_for_each(|group| group.members[0].1.set_enabled(true)).map_err(failed("start counting"))?;
        let child =
            self.command.split_first().map(|(program, arguments)| self.spawn(program, arguments)).transpose()?;
        let watched = match (&child, &self.subject) {
            (Some(child), _) => vec![child.id() as i32],
            (None, Subject::Processes(pids)) => pids.clone(),
            (None, _) => Vec::new(),
        };
        let watch = |pid| (pid, Pid::from_raw(pid).and_then(|pid| pidfd_open(pid, PidfdFlags::empty()).ok()));
        let watched = watched.into_iter().map(watch).collect();
        Ok(Running { child, watched, interrupt, interrupted_at: None, terminated: false, resources: None })
    }

    fn spawn(&self, program: &OsString, arguments: &[OsString]) -> Result<Child> {
        let mut command = Command::new(program);
        command.args(arguments);
        if self.silent {
            command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        }
        if let Some(path) = &self.error_log {
            command.stderr(File::create(path).map_err(failed(&format!("write {}", path.display())))?);
        }
        if let Some(directory) = &self.directory {
            command.current_dir(directory);
        }
        // A hook makes the standard library fork. Otherwise the child shares our memory until `exec`, and
        // the kernel reports our own peak as the command's.
        // SAFETY: the hook does nothing.
        unsafe { command.pre_exec(|| Ok(())) };
        let mut spawn = || command.spawn().map_err(failed(&format!("run {}", program.display())));
        if !self.no_aslr {
            return spawn();
        }
        // The child takes the personality over, and this thread gets its own back.
        let refused = failed("turn address randomisation off, which a container's seccomp filter may forbid");
        let own = personality(0xffff_ffff).map_err(&refused)?;
        personality(own | libc::ADDR_NO_RANDOMIZE as libc::c_ulong).map_err(&refused)?;
        let child = spawn();
        personality(own).map_err(&refused)?;
        child
    }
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

impl Running<'_> {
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
                ending.notes.push(Note::warning(format!("the command ended with {status}")));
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
        ending
            .notes
            .push(Note::warning(format!("the command (process {}) ignores SIGTERM, and still runs", child.id())));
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

/// Whether a process is gone, or is a zombie with no thread left running.
fn has_ended(pid: i32) -> bool {
    let field = |key| status_field(&pid.to_string(), key);
    field("State")
        .is_none_or(|state| state.starts_with(['Z', 'X']) && field("Threads").is_none_or(|count| count == "1"))
}

/// Sets the calling thread's personality, and returns the previous one.
fn personality(persona: libc::c_ulong) -> io::Result<libc::c_ulong> {
    // SAFETY: the call takes a plain number, and changes only how later programs are laid out.
    libc::c_ulong::try_from(unsafe { libc::personality(persona) }).map_err(|_| io::Error::last_os_error())
}
