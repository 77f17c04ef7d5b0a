//! Says why the kernel refused a counter, and what to do about it.

use std::io;

use perf_event_open_sys::bindings::perf_event_attr;

use super::host::field_in;
use super::kernel::{Kernel, Site};
use super::plan::Planned;
use crate::events::{Machine, kind};

pub(super) const NO_PMU: &str = "this machine or VM has no PMU; enable the hypervisor's virtual PMU, \
    use bare metal, or count software events such as task-clock";
/// Intel's flag for an event that also counts for the core's other thread.
const ANY_THREAD: u64 = 1 << 21;
const CAP_SYS_ADMIN: u64 = 1 << 21;
const CAP_PERFMON: u64 = 1 << 38;

/// The facts that tell one refusal from another.
#[derive(Debug, Clone, Copy)]
pub(super) struct Circumstances {
    paranoid: i32,
    capabilities: u64,
    seccomp_filter: bool,
    has_core_pmu: bool,
}

impl Circumstances {
    pub fn read(kernel: &'static dyn Kernel, machine: &Machine) -> Self {
        let status = kernel.text("/proc/self/status").unwrap_or_default();
        let capabilities = field_in(&status, "CapEff").and_then(|digits| u64::from_str_radix(digits, 16).ok());
        // Capabilities count only outside a user namespace, where every user id maps to itself.
        let is_outermost = kernel.text("/proc/self/uid_map").is_none_or(|map| map.trim().ends_with("4294967295"));
        Circumstances {
            paranoid: kernel.setting("perf_event_paranoid").unwrap_or(2),
            capabilities: capabilities.filter(|_| is_outermost).unwrap_or(0),
            seccomp_filter: field_in(&status, "Seccomp") == Some("2"),
            has_core_pmu: !machine.core_pmus().is_empty(),
        }
    }

    pub fn explain(&self, error: &io::Error, event: &Planned, attr: &perf_event_attr, site: Site) -> String {
        let code = event.encoding.code;
        let (most_allowed, what) = match site.tid {
            None => (0, "measuring whole CPUs"),
            Some(_) if event.is_core && code.kind == kind::RAW && code.config & ANY_THREAD != 0 => {
                (0, "measuring both threads of a core")
            }
            Some(_) if !code.exclude_kernel => (1, "measuring the kernel"),
            Some(_) => (2, "measuring anything"),
        };
        let privileged = self.capabilities & (CAP_SYS_ADMIN | CAP_PERFMON) != 0;
        let wants_branches = attr.branch_sample_type != 0;
        match error.raw_os_error().unwrap_or(0) {
            libc::EMFILE | libc::ENFILE => "too many open files: each event takes one on each CPU or thread; \
                raise the limit with `ulimit -n`, or ask for fewer events"
                .into(),
            libc::EPERM | libc::ENOSYS if self.seccomp_filter => "a seccomp filter blocks perf_event_open, as in most \
                containers; start this one with `--cap-add PERFMON` or `--security-opt seccomp=unconfined`"
                .into(),
            libc::ENOSYS => "this kernel or sandbox has no perf_event_open; it takes CONFIG_PERF_EVENTS".into(),
            // Debian and Ubuntu add these levels, which CAP_PERFMON does not lift.
            libc::EACCES | libc::EPERM if self.paranoid > 2 && self.capabilities & CAP_SYS_ADMIN == 0 => format!(
                "kernel.perf_event_paranoid is {}, which forbids measuring anything; \
                 run `sysctl kernel.perf_event_paranoid={most_allowed}` as root, or grant CAP_SYS_ADMIN",
                self.paranoid
            ),
            libc::EACCES | libc::EPERM if !privileged && self.paranoid > most_allowed => format!(
                "kernel.perf_event_paranoid is {}, which forbids {what}; \
                 run `sysctl kernel.perf_event_paranoid={most_allowed}` as root, or grant CAP_PERFMON",
                self.paranoid
            ),
            libc::EACCES | libc::EPERM if !privileged && site.tid.is_some_and(|tid| tid != 0) => {
                "the process is another user's or may not be traced; run as that user, or grant CAP_PERFMON".into()
            }
            libc::EACCES | libc::EPERM => {
                "permission denied, although kernel.perf_event_paranoid allows it; see SELinux, AppArmor or lockdown"
                    .into()
            }
            libc::EBUSY => "another program has the PMU to itself; stop that program".into(),
            libc::EOPNOTSUPP | libc::EINVAL | libc::ENOENT if wants_branches && !self.has_core_pmu => {
                "there is no branch hardware, because this machine or VM has no PMU".into()
            }
            libc::EOPNOTSUPP | libc::EINVAL if wants_branches => "there is no branch hardware for it: branch stacks \
                take a hardware event, and Intel's LBR, AMD's LbrExtV2 or Arm's BRBE, which most VMs hide; \
                only Intel's keeps call stacks"
                .into(),
            _ if event.is_core && !self.has_core_pmu => NO_PMU.into(),
            libc::EOPNOTSUPP | libc::EINVAL if code.precise_ip > 0 => {
                "the PMU cannot sample it that precisely; use fewer `p`s, or `:P` for the best there is".into()
            }
            libc::EINVAL if event.topdown.is_some() && !event.group_read && attr.sample_type != 0 => {
                "top-down events cannot be sampled; read them with another event's samples, \
                as in {cycles,topdown-retiring}:S"
                    .into()
            }
            libc::ENOENT => "this CPU or kernel has no such event".into(),
            _ => format!("its PMU cannot measure it in this way: {error}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_refusal_names_its_cause_and_remedy() {
        let user = Circumstances { paranoid: 2, capabilities: 0, seccomp_filter: false, has_core_pmu: true };
        let container = Circumstances { seccomp_filter: true, ..user };
        for (circumstances, errno, event, tid, want) in [
            (user, libc::EACCES, "cycles:k", Some(0), "perf_event_paranoid=1"),
            (user, libc::EACCES, "cycles:u", None, "perf_event_paranoid=0"),
            (Circumstances { paranoid: 4, ..user }, libc::EACCES, "cycles:u", Some(0), "perf_event_paranoid=2"),
            (user, libc::EACCES, "cycles:u", Some(1), "another user's"),
            (container, libc::EPERM, "cycles:u", Some(0), "seccomp"),
            (container, libc::EACCES, "cycles:k", Some(0), "perf_event_paranoid=1"),
            (Circumstances { has_core_pmu: false, ..user }, libc::ENOENT, "cycles", Some(0), "has no PMU"),
            (user, libc::ENOENT, "bus-cycles", Some(0), "no such event"),
            (user, libc::EACCES, "r20010d:u", Some(0), "both threads of a core"),
            (user, libc::EMFILE, "cycles", Some(0), "ulimit -n"),
        ] {
            let event = Planned::new(&Machine::this(), Machine::this().encode(event).unwrap().remove(0));
            let (error, site) = (io::Error::from_raw_os_error(errno), Site { tid, ..Site::default() });
            let text = circumstances.explain(&error, &event, &perf_event_attr::default(), site);
            assert!(text.contains(want), "{want}: {text}");
        }
    }
}
