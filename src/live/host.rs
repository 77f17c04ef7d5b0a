//! Facts about the machine that is being measured.

use std::fs;
use std::io;
use std::str::FromStr;

use rustix::time::{ClockId, clock_gettime};

use crate::events::{Machine, cpuinfo};
use crate::record::cpu_list;
use crate::record::{About, Nanos};
use crate::{Error, Result};

/// The time on the clock that system traces use.
pub(super) fn now() -> Nanos {
    time_on(ClockId::Boottime)
}

/// How far the boot clock is ahead of the monotonic one. A delay between the two reads only lowers a result.
pub(super) fn time_suspended() -> Nanos {
    (0..3).map(|_| now().saturating_sub(time_on(ClockId::Monotonic))).max().unwrap_or(0)
}

fn time_on(clock: ClockId) -> Nanos {
    let time = clock_gettime(clock);
    time.tv_sec as Nanos * 1_000_000_000 + time.tv_nsec as Nanos
}

/// The one value in a file of `/proc` or `/sys`.
pub(super) fn value_in<T: FromStr>(path: &str) -> Option<T> {
    fs::read_to_string(path).ok()?.trim().parse().ok()
}

/// A field of `/proc/PID/status`.
pub(super) fn status_field(process: &str, key: &str) -> Option<String> {
    let status = fs::read(format!("/proc/{process}/status")).ok()?;
    String::from_utf8_lossy(&status)
        .lines()
        .find_map(|line| Some(line.strip_prefix(key)?.strip_prefix(':')?.trim().into()))
}

/// The CPUs in one of sysfs's lists, such as `online`.
pub(super) fn cpus(list: &str) -> Result<Vec<u32>> {
    let path = format!("/sys/devices/system/cpu/{list}");
    let cpus = value_in::<String>(&path).and_then(|list| cpu_list::expand(&list));
    cpus.ok_or_else(|| Error::Unusable(format!("cannot read the list of CPUs in {path}; is /sys mounted?")))
}

/// The ids in `/proc`, or in a process's `task` folder.
pub(super) fn ids_in(folder: &str) -> Vec<i32> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut ids: Vec<i32> = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    ids.sort_unstable();
    ids
}

pub(super) fn thread_name(tid: i32) -> Option<String> {
    Some(String::from_utf8_lossy(fs::read(format!("/proc/{tid}/comm")).ok()?.trim_ascii_end()).into())
}

pub(super) fn about(machine: &Machine) -> About {
    let system = rustix::system::uname();
    let [arch, hostname, kernel_release] =
        [system.machine(), system.nodename(), system.release()].map(|text| Some(text.to_string_lossy().into()));
    let cpu_model = cpuinfo().get("model name").cloned();
    About { cpu_model, cpuid: machine.cpuid(), arch, hostname, kernel_release, ..About::default() }
}

/// Wraps the failure of a system call that has no likely cause to name.
pub(super) fn failed<E: Into<io::Error>>(what: &str) -> impl Fn(E) -> Error {
    move |cause| Error::Unusable(format!("cannot {what}: {}", cause.into()))
}
