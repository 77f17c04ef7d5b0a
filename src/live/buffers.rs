//! The ring buffers of a recording: one for each CPU, which all counters on that CPU share.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use super::counter::{Counter, Group};
use super::host::failed;
use super::kernel::{Kernel, Site};
use super::ring::Ring;
use super::sampling::idle_attr;
use crate::{Error, Result};

/// With its page of bookkeeping, this is what `perf_event_mlock_kb` grants any user on each CPU.
const DEFAULT_BYTES: usize = 512 << 10;
/// Bulky samples fill the default in 15 ms. They get this much where it is allowed, up to a sum over all CPUs.
const BULKY_BYTES: usize = 8 << 20;
const BULKY_TOTAL_BYTES: usize = 128 << 20;

/// An idle counter of our own owns each buffer, so that the buffer outlives any measured thread.
pub(super) struct Buffers(BTreeMap<u32, (Counter, Ring)>);

impl Buffers {
    /// Maps buffers of the size that is `wanted`, or else of the default size or what the user's allowance leaves.
    pub fn open(kernel: &'static dyn Kernel, wanted: Option<usize>, is_bulky: bool) -> Result<Self> {
        let (page, cpus) = (rustix::param::page_size(), kernel.cpus("online")?);
        let bulky = (BULKY_TOTAL_BYTES / cpus.len().next_power_of_two()).clamp(DEFAULT_BYTES, BULKY_BYTES);
        let default = if is_bulky { bulky } else { DEFAULT_BYTES };
        let mut size = wanted.unwrap_or(default).clamp(page, 1 << 30).next_power_of_two();
        loop {
            match cpus.iter().map(|&cpu| Ok((cpu, open_ring(kernel, cpu, size, page)?))).collect::<io::Result<_>>() {
                Ok(rings) => return Ok(Buffers(rings)),
                Err(cause) if cause.kind() == io::ErrorKind::PermissionDenied && wanted.is_none() && size > page => {
                    size /= 2
                }
                Err(cause) => {
                    let remedy = match cause.raw_os_error() {
                        Some(libc::EMFILE) => "raise `ulimit -n`",
                        _ => "ask for less, or raise kernel.perf_event_mlock_kb or `ulimit -l`",
                    };
                    return Err(Error::Unusable(format!(
                        "cannot map {} KiB on each CPU: {cause}; {remedy}",
                        size >> 10
                    )));
                }
            }
        }
    }

    /// Sends a group's records to the buffer of its CPU.
    pub fn attach(&self, group: &Group) -> Result<()> {
        let ring = group.site.cpu.and_then(|cpu| self.0.get(&cpu));
        let (owner, _) = ring.ok_or_else(|| Error::Unusable("a CPU went offline while sampling was set up".into()))?;
        group
            .members
            .iter()
            .try_for_each(|member| member.counter.write_to(owner))
            .map_err(failed("share a ring buffer"))
    }

    /// Each becomes readable when its buffer needs draining.
    pub fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        self.0.values().map(|(owner, _)| owner.as_fd()).collect()
    }

    pub fn rings(&self) -> impl Iterator<Item = &Ring> {
        self.0.values().map(|(_, ring)| ring)
    }
}

fn open_ring(kernel: &'static dyn Kernel, cpu: u32, size: usize, page: usize) -> io::Result<(Counter, Ring)> {
    let mut attr = idle_attr();
    // Waking at a quarter leaves three quarters for the time that it takes us to get a CPU.
    attr.set_watermark(1);
    attr.wakeup_events = (size / 4) as u32;
    let owner = Counter::open(kernel, &attr, Site { cpu: Some(cpu), ..Site::CALLER }, None)?;
    let memory = owner.map(page + size)?;
    Ok((owner, Ring::new(memory, page)))
}
