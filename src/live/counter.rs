//! One open counter, and a group of them.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, RawFd};

use memmap2::MmapRaw;
use perf_event_open_sys::bindings::{self as abi, perf_event_attr};

use super::host::failed;
use super::kernel::{Kernel, Request, Site};
use crate::Result;
use crate::events::{AttrCode, kind};
use crate::record::Nanos;

/// The most counters in a group, so that a read fits a buffer on the stack.
pub(super) const MAX_GROUP: usize = 64;
/// A read of an inherited group fails while a task is half way through forking or exiting.
const READ_ATTEMPTS: usize = 1000;
/// With this `read_format`, a read begins with a value or the group's size, the enabled time and the running time.
pub(super) const TIMES: u64 = (abi::PERF_FORMAT_TOTAL_TIME_ENABLED | abi::PERF_FORMAT_TOTAL_TIME_RUNNING) as u64;
pub(super) const HEADER_WORDS: usize = 3;

/// `dummy:u`, which counts nothing and which anyone may open. The kernel still keeps its times.
pub(super) fn dummy() -> AttrCode {
    AttrCode::new(kind::SOFTWARE, abi::PERF_COUNT_SW_DUMMY.into()).user_only()
}

/// The attributes that count `code`. A group's leader is off until it is enabled, and reads the whole group.
///
/// They have the size of Linux 4.1's, which every later kernel and perf reads.
pub(super) fn counting_attr(code: &AttrCode, leads: bool) -> perf_event_attr {
    let mut attr = perf_event_attr {
        type_: code.kind,
        size: abi::PERF_ATTR_SIZE_VER5,
        config: code.config,
        read_format: TIMES | if leads { abi::PERF_FORMAT_GROUP.into() } else { 0 },
        ..Default::default()
    };
    attr.config1 = code.config1;
    attr.config2 = code.config2;
    attr.set_exclude_user(code.exclude_user.into());
    attr.set_exclude_kernel(code.exclude_kernel.into());
    attr.set_exclude_hv(code.exclude_hv.into());
    attr.set_disabled(leads.into());
    // Arm's driver checks a group's size without a disabled leader that lacks this flag. The group could then get
    // one event too many, so that it never runs and the measured process cannot fork.
    attr.set_enable_on_exec(leads.into());
    attr
}

/// A counter's figures, since it was opened or over an interval.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Reading {
    pub value: u64,
    pub enabled: Nanos,
    pub running: Nanos,
}

impl Reading {
    pub fn since(self, earlier: Reading) -> Reading {
        self.combined(earlier, u64::saturating_sub)
    }

    pub fn plus(self, other: Reading) -> Reading {
        self.combined(other, u64::saturating_add)
    }

    fn combined(self, other: Reading, operation: fn(u64, u64) -> u64) -> Reading {
        Reading {
            value: operation(self.value, other.value),
            enabled: operation(self.enabled, other.enabled),
            running: operation(self.running, other.running),
        }
    }

    /// The count, scaled up for the time that the counter waited for the PMU. `None` if it waited throughout.
    pub fn estimate(self) -> Option<u64> {
        if self.running >= self.enabled {
            return Some(self.value);
        }
        let scaled = (u128::from(self.value) * u128::from(self.enabled)).checked_div(self.running.into())?;
        Some(scaled.try_into().unwrap_or(u64::MAX))
    }
}

#[derive(Debug)]
pub(super) struct Counter {
    kernel: &'static dyn Kernel,
    descriptor: RawFd,
}

impl Counter {
    pub fn open(
        kernel: &'static dyn Kernel,
        attr: &perf_event_attr,
        site: Site,
        leader: Option<&Counter>,
    ) -> io::Result<Self> {
        Ok(Counter { kernel, descriptor: kernel.open(attr, site, leader.map(|leader| leader.descriptor))? })
    }

    pub fn control(&self, request: Request) -> io::Result<u64> {
        self.kernel.control(self.descriptor, request)
    }

    pub fn write_to(&self, owner: &Counter) -> io::Result<()> {
        self.control(Request::WriteTo(owner.descriptor)).map(drop)
    }

    pub fn map(&self, bytes: usize) -> io::Result<MmapRaw> {
        self.kernel.map(self.descriptor, bytes)
    }

    /// Returns the part of `buffer` that the counter's `read_format` fills.
    pub fn read<'a>(&self, buffer: &'a mut [u64]) -> io::Result<&'a [u64]> {
        let mut attempts = 0;
        loop {
            match self.kernel.read(self.descriptor, buffer) {
                Ok(words) if words >= HEADER_WORDS => return Ok(&buffer[..words]),
                Ok(_) => return Err(io::Error::other("the kernel has shut the counter down")),
                Err(error) if error.raw_os_error() == Some(libc::ECHILD) && attempts < READ_ATTEMPTS => attempts += 1,
                Err(error) => return Err(error),
            }
            std::thread::sleep(std::time::Duration::from_micros(100));
        }
    }

    /// Reads the times. For a group's leader, the value is the group's size.
    pub fn reading(&self) -> io::Result<Reading> {
        let mut buffer = [0; HEADER_WORDS + 3 * MAX_GROUP];
        let words = self.read(&mut buffer)?;
        Ok(Reading { value: words[0], enabled: words[1], running: words[2] })
    }
}

impl AsFd for Counter {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the descriptor stays open until `self` is dropped.
        unsafe { BorrowedFd::borrow_raw(self.descriptor) }
    }
}

impl Drop for Counter {
    fn drop(&mut self) {
        self.kernel.close(self.descriptor);
    }
}

/// Counters that run together. The first leads.
#[derive(Debug)]
pub(super) struct Group {
    pub site: Site,
    pub members: Vec<Member>,
}

#[derive(Debug)]
pub(super) struct Member {
    /// Its place among the events of the plan.
    pub event: usize,
    pub counter: Counter,
}

impl Group {
    pub fn leader(&self) -> &Counter {
        &self.members[0].counter
    }

    pub fn enable(&self) -> Result<()> {
        self.leader().control(Request::Enable).map(drop).map_err(failed("start the counters"))
    }

    /// Fills in a reading for each member, with one system call.
    pub fn read(&self, readings: &mut [Reading]) -> io::Result<()> {
        let mut buffer = [0; HEADER_WORDS + MAX_GROUP];
        let (header, values) = self.leader().read(&mut buffer)?.split_at(HEADER_WORDS);
        for (reading, &value) in readings.iter_mut().zip(values) {
            *reading = Reading { value, enabled: header[1], running: header[2] };
        }
        // A CPU that goes offline dissolves its groups, and each member keeps its own last figures.
        if values.len() < self.members.len() {
            for (reading, member) in readings.iter_mut().zip(&self.members).skip(1) {
                *reading = member.counter.reading()?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_time_spent_waiting_for_the_pmu_is_made_up_for() {
        for (case, value, enabled, running, want) in [
            ("always running", 700, 100, 100, Some(700)),
            ("a quarter of the time", 700, 100, 25, Some(2800)),
            ("never scheduled", 0, 100, 0, None),
            ("asleep", 0, 0, 0, Some(0)),
            ("past 64 bits on the way", 1 << 60, 1 << 40, 1 << 39, Some(1 << 61)),
        ] {
            assert_eq!(Reading { value, enabled, running }.estimate(), want, "{case}");
        }
    }
}
