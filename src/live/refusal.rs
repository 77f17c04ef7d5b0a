//! Says why the kernel refused a counter, and what to do about it.

use std::io;

use super::counter::Site;
use super::host::{status_field, value_in};
use crate::events::{Encoding, Machine, kind};

/// `CAP_SYS_ADMIN` and `CAP_PERFMON`, either of which lifts `perf_event_paranoid`.
const PRIVILEGES: u64 = 1 << 21 | 1 << 38;

/// The facts that tell one refusal from another.
#[derive(Debug, Clone, Copy)]
pub(super) struct Circumstances {
    pub paranoid: i32,
    pub privileged: bool,
    pub seccomp_filter: bool,
    pub has_core_pmu: bool,
    pub wants_branches: bool,
}

impl Circumstances {
    pub fn read(machine: &Machine, wants_branches: bool) -> Self {
        let capabilities = status_field("self", "CapEff").and_then(|digits| u64::from_str_radix(&digits, 16).ok());
        // Capabilities count only outside a user namespace, where every user id maps to itself.
        let is_outermost = value_in::<String>("/proc/self/uid_map").is_none_or(|map| map.ends_with("4294967295"));
        Circumstances {
            paranoid: value_in("/proc/sys/kernel/perf_event_paranoid").unwrap_or(2),
            privileged: is_outermost && capabilities.is_some_and(|bits| bits & PRIVILEGES != 0),
            seccomp_filter: status_field("self", "Seccomp").as_deref() == Some("2"),
            has_core_pmu: machine.has_core_pmu(),
            wants_branches,
        }
    }

    pub fn explain(&self, error: &io::Error, encoding: &Encoding, site: Site) -> String {
        let code = encoding.code;
        let (most_allowed, what) = match site.tid {
            None => (0, "measuring whole CPUs"),
            Some(_) if !code.exclude_kernel => (1, "measuring the kernel"),
            Some(_) => (2, "measuring anything"),
        };
        let is_core = matches!(code.kind, kind::HARDWARE | kind::CACHE | kind::RAW);
        match error.raw_os_error().unwrap_or(0) {
            libc::EMFILE | libc::ENFILE => "too many open files: each event takes one on each CPU or thread; \
                raise the limit with `ulimit -n`, or ask for fewer events"
                .into(),
            libc::EPERM | libc::ENOSYS if self.seccomp_filter => "a seccomp filter blocks perf_event_open, as in most \
                containers; start this one with `--cap-add PERFMON` or `--security-opt seccomp=unconfined`"
                .into(),
            libc::ENOSYS => "this kernel or sandbox has no perf_event_open; it takes CONFIG_PERF_EVENTS".into(),
            libc::EACCES | libc::EPERM if !self.privileged && self.paranoid > most_allowed => format!(
                "kernel.perf_event_paranoid is {}, which forbids {what}; \
                 run `sysctl kernel.perf_event_paranoid={most_allowed}` as root, or grant CAP_PERFMON",
                self.paranoid
            ),
            libc::EACCES | libc::EPERM if !self.privileged && site.tid.is_some_and(|tid| tid != 0) => {
                "the process is another user's or may not be traced; run as that user, or grant CAP_PERFMON".into()
            }
            libc::EACCES | libc::EPERM => {
                "permission denied, although kernel.perf_event_paranoid allows it; see SELinux, AppArmor or lockdown"
                    .into()
            }
            libc::EBUSY => "another program has the PMU to itself; stop that one".into(),
            libc::EOPNOTSUPP | libc::EINVAL | libc::ENOENT if self.wants_branches && !self.has_core_pmu => {
                "there is no branch hardware, because this machine or VM has no PMU; record without -b".into()
            }
            libc::EOPNOTSUPP | libc::EINVAL if self.wants_branches => "there is no branch hardware for it: -b takes a \
                hardware event, and Intel's LBR, AMD's LbrExtV2 or Arm's BRBE, which most VMs hide"
                .into(),
            _ if is_core && !self.has_core_pmu => {
                "this machine or VM has no PMU; enable the hypervisor's virtual PMU, \
                use bare metal, or count software events such as task-clock"
                    .into()
            }
            libc::EOPNOTSUPP | libc::EINVAL if code.precise_ip > 0 => {
                "the PMU cannot sample it that precisely; use fewer `p`s, or `:P` for the best there is".into()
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
        let user = Circumstances {
            paranoid: 2,
            privileged: false,
            seccomp_filter: false,
            has_core_pmu: true,
            wants_branches: false,
        };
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
            (Circumstances { wants_branches: true, ..user }, libc::EOPNOTSUPP, "cycles", Some(0), "no branch hardware"),
            (user, libc::EMFILE, "cycles", Some(0), "ulimit -n"),
        ] {
            let encoding = &Machine::this().encode(event).unwrap()[0];
            let text = circumstances.explain(&io::Error::from_raw_os_error(errno), encoding, Site { tid, cpu: None });
            assert!(text.contains(want), "{want}: {text}");
        }
    }
}
