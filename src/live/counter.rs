//! One open counter: the system calls, and nothing else.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd};

use perf_event_open_sys::bindings::{PERF_ATTR_SIZE_VER5, PERF_FLAG_FD_CLOEXEC, perf_event_attr};
use perf_event_open_sys::{ioctls, perf_event_open};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::events::AttrCode;

/// A read of an inherited group fails while a task is half way through forking or exiting.
const READ_ATTEMPTS: usize = 1000;

/// Whose events a counter sees.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Site {
    /// A thread, where 0 is the caller, or all of them.
    pub tid: Option<i32>,
    /// One CPU, or all of them.
    pub cpu: Option<u32>,
}

#[derive(Debug)]
pub(super) struct Counter(File);

/// The attributes that count `code`. They have the size of Linux 4.1's, which every later kernel and perf reads.
pub(super) fn attr_for(code: &AttrCode) -> perf_event_attr {
    let mut attr =
        perf_event_attr { type_: code.kind, size: PERF_ATTR_SIZE_VER5, config: code.config, ..Default::default() };
    (attr.config1, attr.config2) = (code.config1, code.config2);
    attr.set_exclude_user(code.exclude_user.into());
    attr.set_exclude_kernel(code.exclude_kernel.into());
    attr.set_exclude_hv(code.exclude_hv.into());
    attr
}

impl Counter {
    /// Opens a counter. Without a `leader` it heads a group of its own, which is off until it is enabled.
    pub fn open(mut attr: perf_event_attr, site: Site, leader: Option<&Counter>) -> io::Result<Self> {
        attr.set_disabled(leader.is_none().into());
        let (tid, cpu) = (site.tid.unwrap_or(-1), site.cpu.map_or(-1, |cpu| cpu as i32));
        let leader = leader.map_or(-1, |leader| leader.0.as_raw_fd());
        // SAFETY: `attr` is valid for its stated size, and holds no pointer.
        let mut open = || checked(unsafe { perf_event_open(&mut attr, tid, cpu, leader, PERF_FLAG_FD_CLOEXEC.into()) });
        let descriptor = match open() {
            Err(error) if error.raw_os_error() == Some(libc::EMFILE) => {
                let limit = getrlimit(Resource::Nofile);
                setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }).map_err(|_| error)?;
                open()
            }
            result => result,
        }?;
        // SAFETY: the kernel has just made this descriptor, and nothing else owns it.
        Ok(Counter(unsafe { File::from_raw_fd(descriptor) }))
    }

    /// Starts or stops the group that this counter leads, in every task that inherited it.
    pub fn set_enabled(&self, enabled: bool) -> io::Result<()> {
        let request = if enabled { ioctls::ENABLE } else { ioctls::DISABLE };
        // SAFETY: the descriptor is a counter's, and the argument is a plain number.
        checked(unsafe { request(self.0.as_raw_fd(), 0) }).map(drop)
    }

    /// Sends its records to the ring buffer of `owner`.
    pub fn write_to(&self, owner: &Counter) -> io::Result<()> {
        // SAFETY: both descriptors are counters'.
        checked(unsafe { ioctls::SET_OUTPUT(self.0.as_raw_fd(), owner.0.as_raw_fd()) }).map(drop)
    }

    /// The number that its records carry.
    pub fn id(&self) -> io::Result<u64> {
        let mut id = 0;
        // SAFETY: the kernel writes one u64 through the pointer.
        checked(unsafe { ioctls::ID(self.0.as_raw_fd(), &mut id) }).map(|_| id)
    }

    /// Reads exactly as many words as its `read_format` makes.
    pub fn read(&self, words: &mut [[u8; 8]]) -> io::Result<()> {
        let mut attempts = 0;
        loop {
            match (&self.0).read_exact(words.as_flattened_mut()) {
                Err(error) if error.raw_os_error() == Some(libc::ECHILD) && attempts < READ_ATTEMPTS => attempts += 1,
                result => return result,
            }
            std::thread::sleep(std::time::Duration::from_micros(100));
        }
    }
}

impl AsFd for Counter {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

fn checked(result: i32) -> io::Result<i32> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}
