//! All that counting and sampling ask of the kernel, behind one interface, so that tests can simulate machines.

use std::fmt::Debug;
use std::io;
use std::os::fd::RawFd;
use std::process::{Child, Command};
use std::str::FromStr;
use std::sync::OnceLock;

use memmap2::{MmapOptions, MmapRaw};
use perf_event_open_sys::bindings::{PERF_FLAG_FD_CLOEXEC, PERF_FLAG_PID_CGROUP, perf_event_attr};
use perf_event_open_sys::{ioctls, perf_event_open};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::record::cpu_list;
use crate::{Error, Result};

/// The limit on open files as it was before we raised it. Commands get this limit back.
pub(super) static ORIGINAL_FILE_LIMIT: OnceLock<Rlimit> = OnceLock::new();

/// Whose events a counter sees.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(super) struct Site {
    /// A thread, where 0 is the caller, or all of them.
    pub tid: Option<i32>,
    /// One CPU, or all of them.
    pub cpu: Option<u32>,
    /// The open folder of the control group that the threads must be in.
    pub cgroup: Option<RawFd>,
}

impl Site {
    pub const CALLER: Site = Site { tid: Some(0), cpu: None, cgroup: None };

    pub fn whole_cpu(cpu: u32) -> Site {
        Site { cpu: Some(cpu), ..Site::default() }
    }
}

/// The `ioctl`s of a counter.
#[derive(Debug, Clone, Copy)]
pub(super) enum Request {
    /// Starts the group that the counter leads, in every task that inherited it.
    Enable,
    Disable,
    /// Returns the number that the counter's records carry.
    Id,
    /// Sends the counter's records to another counter's ring buffer.
    WriteTo(RawFd),
}

pub(super) trait Kernel: Debug + Sync {
    /// `perf_event_open`.
    fn open(&self, attr: &perf_event_attr, site: Site, leader: Option<RawFd>) -> io::Result<RawFd>;
    fn control(&self, counter: RawFd, request: Request) -> io::Result<u64>;
    /// Returns how many words were read.
    fn read(&self, counter: RawFd, words: &mut [u64]) -> io::Result<usize>;
    /// Maps a counter's ring buffer.
    fn map(&self, counter: RawFd, bytes: usize) -> io::Result<MmapRaw>;
    fn close(&self, counter: RawFd);
    /// Forks and runs a command, which inherits counters and may start them.
    fn spawn(&self, command: &mut Command) -> io::Result<Child>;
    /// The text of a file in `/proc` or `/sys`.
    fn text(&self, path: &str) -> Option<String>;
    /// The architecture, as Rust names it.
    fn architecture(&self) -> &'static str;
}

impl dyn Kernel {
    /// A setting in `/proc/sys/kernel`.
    pub fn setting<T: FromStr>(&self, name: &str) -> Option<T> {
        self.text(&format!("/proc/sys/kernel/{name}"))?.trim().parse().ok()
    }

    /// The CPUs in one of sysfs's lists, such as `online`.
    pub fn cpus(&self, list: &str) -> Result<Vec<u32>> {
        let path = format!("/sys/devices/system/cpu/{list}");
        let cpus = self.text(&path).and_then(|list| cpu_list::expand(&list));
        cpus.ok_or_else(|| Error::Unusable(format!("cannot read the list of CPUs in {path}; is /sys mounted?")))
    }
}

/// The running kernel.
#[derive(Debug)]
pub(super) struct Linux;

impl Kernel for Linux {
    fn open(&self, attr: &perf_event_attr, site: Site, leader: Option<RawFd>) -> io::Result<RawFd> {
        let (owner, cpu) = (site.cgroup.or(site.tid).unwrap_or(-1), site.cpu.map_or(-1, |cpu| cpu as i32));
        let flags = PERF_FLAG_FD_CLOEXEC | if site.cgroup.is_some() { PERF_FLAG_PID_CGROUP } else { 0 };
        // SAFETY: the copy of `attr` is valid for its stated size, and holds no pointer.
        let open =
            || checked(unsafe { perf_event_open(&mut { *attr }, owner, cpu, leader.unwrap_or(-1), flags.into()) });
        match open() {
            Err(error) if error.raw_os_error() == Some(libc::EMFILE) => {
                raise_file_limit().or(Err(error)).and_then(|()| open())
            }
            result => result,
        }
    }

    fn control(&self, counter: RawFd, request: Request) -> io::Result<u64> {
        let mut id = 0;
        // SAFETY: the descriptors are counters', and the kernel writes one u64 through the only pointer.
        let result = unsafe {
            match request {
                Request::Enable => ioctls::ENABLE(counter, 0),
                Request::Disable => ioctls::DISABLE(counter, 0),
                Request::Id => ioctls::ID(counter, &mut id),
                Request::WriteTo(owner) => ioctls::SET_OUTPUT(counter, owner),
            }
        };
        checked(result).map(|_| id)
    }

    fn read(&self, counter: RawFd, words: &mut [u64]) -> io::Result<usize> {
        // SAFETY: the kernel writes no more than the slice's length.
        let bytes = unsafe { libc::read(counter, words.as_mut_ptr().cast(), size_of_val(words)) };
        checked(bytes as i32).map(|bytes| bytes as usize / size_of::<u64>())
    }

    fn map(&self, counter: RawFd, bytes: usize) -> io::Result<MmapRaw> {
        MmapOptions::new().len(bytes).map_raw(counter)
    }

    fn close(&self, counter: RawFd) {
        // SAFETY: only the `Counter` that owns the descriptor closes it, once.
        unsafe { libc::close(counter) };
    }

    fn spawn(&self, command: &mut Command) -> io::Result<Child> {
        command.spawn()
    }

    fn text(&self, path: &str) -> Option<String> {
        Some(String::from_utf8_lossy(&std::fs::read(path).ok()?).into())
    }

    fn architecture(&self) -> &'static str {
        std::env::consts::ARCH
    }
}

/// Lifts the soft limit on open files to the hard limit.
pub(super) fn raise_file_limit() -> io::Result<()> {
    let limit = *ORIGINAL_FILE_LIMIT.get_or_init(|| getrlimit(Resource::Nofile));
    Ok(setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit })?)
}

fn checked(result: i32) -> io::Result<i32> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}
