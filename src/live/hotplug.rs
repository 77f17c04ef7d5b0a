//! Notices CPUs that go offline or come online while whole CPUs are measured.
//!
//! A CPU that goes offline stops its counters for good, and dissolves their groups. So a group of two idle
//! counters on each CPU shows whether that has happened, even if the CPU has come back.

use std::collections::{BTreeMap, BTreeSet};

use super::counter::{Counter, counting_attr, dummy};
use super::host::failed;
use super::kernel::{Kernel, Site};
use super::target::{Subject, Target};
use crate::Result;
use crate::record::{Note, NoteKind};

#[derive(Debug, Default)]
pub(super) struct CpuWatch {
    pairs: BTreeMap<u32, [Counter; 2]>,
    /// Whether a CPU that comes online should have been measured too.
    wants_all_cpus: bool,
}

impl CpuWatch {
    /// Watches those of `sites` that belong to no thread.
    pub fn open(kernel: &'static dyn Kernel, target: &Target, sites: impl Iterator<Item = Site>) -> Result<Self> {
        let open_pair = |cpu: u32| {
            let leader = Counter::open(kernel, &counting_attr(&dummy(), true), Site::whole_cpu(cpu), None)?;
            let member = Counter::open(kernel, &counting_attr(&dummy(), false), Site::whole_cpu(cpu), Some(&leader))?;
            Ok((cpu, [leader, member]))
        };
        let cpus: BTreeSet<u32> = sites.filter(|site| site.tid.is_none()).filter_map(|site| site.cpu).collect();
        let pairs =
            cpus.into_iter().map(open_pair).collect::<std::io::Result<_>>().map_err(failed("watch the CPUs"))?;
        let is_by_cpu = matches!(target.subject, Subject::Machine | Subject::ControlGroup(_));
        Ok(CpuWatch { pairs, wants_all_cpus: is_by_cpu && target.cpus.is_empty() })
    }

    /// What has happened to the CPUs since they were opened.
    pub fn notes(&self, kernel: &'static dyn Kernel) -> Result<Vec<Note>> {
        if self.pairs.is_empty() {
            return Ok(Vec::new());
        }
        let online = kernel.cpus("online")?;
        let mut notes = Vec::new();
        for (cpu, [leader, _]) in &self.pairs {
            if leader.reading().map_err(failed("watch the CPUs"))?.value < 2 {
                notes.push(if online.contains(cpu) {
                    NoteKind::PartlyMeasured
                        .incomplete(format!("CPU {cpu} went offline and came back, and was not measured from then on"))
                } else {
                    NoteKind::PartlyMeasured.warning(format!("CPU {cpu} went offline, so its figures end there"))
                });
            }
        }
        let newcomers = online.iter().filter(|cpu| self.wants_all_cpus && !self.pairs.contains_key(cpu));
        notes
            .extend(newcomers.map(|cpu| {
                NoteKind::PartlyMeasured.incomplete(format!("CPU {cpu} came online, and was not measured"))
            }));
        Ok(notes)
    }
}
