//! Facts about the machine that is being measured.

use std::collections::BTreeMap;
use std::fs;
use std::io;

use rustix::time::{ClockId, clock_gettime};

use super::kernel::Kernel;
use crate::Error;
use crate::events::{Machine, cpuinfo};
use crate::record::{About, CpuPlace, Nanos};
pub(super) use crate::symbols::time_suspended;

/// The time on the clock that system traces use.
pub(super) fn now() -> Nanos {
    let time = clock_gettime(ClockId::Boottime);
    time.tv_sec as Nanos * 1_000_000_000 + time.tv_nsec as Nanos
}

/// A field of `/proc/PID/status`.
pub(super) fn status_field(process: &str, key: &str) -> Option<String> {
    let status = fs::read(format!("/proc/{process}/status")).ok()?;
    field_in(&String::from_utf8_lossy(&status), key).map(String::from)
}

/// The value in a line of the form `key: value`.
pub(super) fn field_in<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    text.lines().find_map(|line| Some(line.strip_prefix(key)?.strip_prefix(':')?.trim()))
}

pub(super) fn process_of(tid: i32) -> Option<i32> {
    status_field(&tid.to_string(), "Tgid")?.parse().ok()
}

/// Whether a process is gone, or is a zombie with no thread left running.
pub(super) fn has_ended(pid: i32) -> bool {
    let field = |key| status_field(&pid.to_string(), key);
    field("State")
        .is_none_or(|state| state.starts_with(['Z', 'X']) && field("Threads").is_none_or(|count| count == "1"))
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

/// Where each online CPU sits.
pub(super) fn topology(kernel: &'static dyn Kernel) -> BTreeMap<u32, CpuPlace> {
    let place = |cpu: u32| {
        let id = |file: &str| kernel.text(&topology_path(cpu, file))?.trim().parse().ok();
        (cpu, CpuPlace { core: id("core_id"), die: id("die_id"), socket: id("physical_package_id"), node: None })
    };
    kernel.cpus("online").unwrap_or_default().into_iter().map(place).collect()
}

pub(super) fn topology_path(cpu: u32, file: &str) -> String {
    format!("/sys/devices/system/cpu/cpu{cpu}/topology/{file}")
}

/// Wraps the failure of a system call that has no likely cause to name.
pub(super) fn failed<E: Into<io::Error>>(what: &str) -> impl Fn(E) -> Error {
    move |cause| Error::Unusable(format!("cannot {what}: {}", cause.into()))
}
