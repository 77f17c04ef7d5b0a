//! What is measured, and for how long.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use super::host::{has_ended, ids_in};
use super::kernel::{Kernel, Site};
use crate::record::Nanos;
use crate::{Error, Result};

/// Whose events are measured.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Subject {
    /// The command, with its threads and children.
    #[default]
    Command,
    /// These running processes, with the threads and children that they start.
    Processes(Vec<i32>),
    /// These running threads. Counts also cover what they start, and samples do not, as in perf.
    Threads(Vec<i32>),
    /// All that runs on the CPUs.
    Machine,
    /// The threads of this control group, such as a container's, and of the groups beneath it.
    ControlGroup(String),
}

/// What to measure, and for how long: until the command or else the processes end, or an interrupt comes.
#[derive(Debug, Clone, Default)]
pub struct Target {
    /// Whose events are measured.
    pub subject: Subject,
    /// Confines the machine or a control group to these CPUs.
    pub cpus: Vec<u32>,
    /// Leaves out this much of the beginning.
    pub delay: Option<Nanos>,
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

/// The places to open counters at.
pub(super) struct Sites {
    pub list: Vec<Site>,
    /// The sites of a control group refer to this descriptor.
    _cgroup: Option<File>,
}

impl Target {
    /// `command` is the thread that a command's counters are opened on. Sampling needs a site on each CPU, where
    /// its ring buffer is.
    pub(super) fn sites(&self, kernel: &'static dyn Kernel, command: i32, on_each_cpu: bool) -> Result<Sites> {
        let existing = |ids: &[i32], noun: &str| match ids.iter().find(|&&id| has_ended(id)) {
            Some(id) => Err(Error::Usage(format!("there is no {noun} {id}"))),
            None => Ok(()),
        };
        let tids: BTreeSet<Option<i32>> = match &self.subject {
            Subject::Command if self.command.is_empty() => {
                return Err(Error::Usage("there is no command to run".into()));
            }
            Subject::Command => [Some(command)].into(),
            Subject::Machine | Subject::ControlGroup(_) => [None].into(),
            Subject::Threads(tids) => existing(tids, "thread").map(|()| tids.iter().copied().map(Some).collect())?,
            Subject::Processes(pids) => {
                existing(pids, "process")?;
                pids.iter().flat_map(|pid| ids_in(&format!("/proc/{pid}/task"))).map(Some).collect()
            }
        };
        let is_by_cpu = tids.contains(&None);
        if !is_by_cpu && !self.cpus.is_empty() {
            return Err(Error::Usage("CPUs can be chosen only for the machine or a control group".into()));
        }
        let mut cpus = vec![None];
        if on_each_cpu || is_by_cpu {
            let online = kernel.cpus("online")?;
            if let Some(cpu) = self.cpus.iter().find(|cpu| !online.contains(cpu)) {
                return Err(Error::Usage(format!("CPU {cpu} is offline or does not exist")));
            }
            cpus = online.into_iter().filter(|cpu| self.cpus.is_empty() || self.cpus.contains(cpu)).map(Some).collect();
        }
        let folder = self.control_group().map(|name| open_control_group(kernel, name)).transpose()?;
        let cgroup = folder.as_ref().map(File::as_raw_fd);
        let list = tids.into_iter().flat_map(|tid| cpus.iter().map(move |&cpu| Site { tid, cpu, cgroup })).collect();
        Ok(Sites { list, _cgroup: folder })
    }

    pub(super) fn control_group(&self) -> Option<&str> {
        if let Subject::ControlGroup(name) = &self.subject { Some(name) } else { None }
    }

    /// The command as one line, with quotes where they are needed. `None` if the command only sets the duration.
    pub(super) fn command_line(&self) -> Option<String> {
        let quoted = |word: &OsString| {
            let word = word.to_string_lossy();
            let is_plain = !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "%+,-./:=@_".contains(c));
            if is_plain { word.into() } else { format!("'{}'", word.replace('\'', r"'\''")) }
        };
        let is_measured = !self.command.is_empty() && matches!(self.subject, Subject::Command | Subject::Machine);
        is_measured.then(|| self.command.iter().map(quoted).collect::<Vec<_>>().join(" "))
    }
}

/// Opens a control group's folder, given its path in the hierarchy or in the file system.
fn open_control_group(kernel: &dyn Kernel, name: &str) -> Result<File> {
    let mounts = kernel.text("/proc/self/mounts").unwrap_or_default();
    let mount_of = |wanted: &str, option: &str| {
        mounts.lines().find_map(|line| match line.split(' ').collect::<Vec<_>>()[..] {
            [_, folder, kind, options, ..] if kind == wanted && options.contains(option) => Some(Path::new(folder)),
            _ => None,
        })
    };
    // A version 1 hierarchy with this controller takes it away from version 2.
    let root = mount_of("cgroup", "perf_event").or_else(|| mount_of("cgroup2", ""));
    let root = root.ok_or_else(|| Error::Usage("no control group hierarchy is mounted".into()))?;
    let folder = if Path::new(name).starts_with(root) { name.into() } else { root.join(name.trim_start_matches('/')) };
    File::open(folder.join(".")).map_err(|cause| {
        let remedy = "/proc/PID/cgroup names the group of a process";
        Error::Usage(format!("cannot open the control group {}: {cause}; {remedy}", folder.display()))
    })
}
