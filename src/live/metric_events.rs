//! Chooses and groups the events that metrics need on this machine.

use std::cell::RefCell;
use std::collections::HashMap;

use super::host::topology;
use super::kernel::{Kernel, Linux};
use super::plan::Planned;
use super::refusal::NO_PMU;
use super::target::{Subject, Target};
use super::usage::Usage;
use crate::events::Machine;
use crate::metrics::{self, MetricOptions, Processor};
use crate::record::About;
use crate::{Error, Result};

/// Metrics that are to be measured.
#[derive(Debug, Clone, Default)]
pub(crate) struct WantedMetrics {
    /// The top-down levels up to this one.
    pub topdown: Option<u8>,
    /// Our names, perf's names, or perf's groups.
    pub names: Vec<String>,
    pub options: MetricOptions,
    /// Whether samples of cycles are to read the events. Otherwise they are counted.
    pub sampled: bool,
}

impl WantedMetrics {
    /// The lists of events to open. Each is one group.
    pub fn event_lists(&self, machine: &Machine, target: &Target) -> Result<Vec<String>> {
        self.event_lists_on(&Linux, machine, target)
    }

    pub(super) fn event_lists_on(
        &self,
        kernel: &'static dyn Kernel,
        machine: &Machine,
        target: &Target,
    ) -> Result<Vec<String>> {
        let levels = (1..=self.topdown.unwrap_or(0)).map(|level| format!("TopdownL{level}"));
        let wanted: Vec<String> = levels.chain(self.names.iter().cloned()).collect();
        if wanted.is_empty() {
            return Ok(Vec::new());
        }
        let mut processor =
            Processor::from(&About { cpuid: machine.cpuid(), topology: topology(kernel), ..About::default() });
        // Events that count both threads of a core suit only a measurement of all that runs there.
        let core_wide = target.subject == Subject::Machine && target.cpus.is_empty();
        let target_cpu = matches!(target.subject, Subject::Machine | Subject::ControlGroup(_));
        processor.constants.extend([("core_wide".into(), core_wide.into()), ("target_cpu".into(), target_cpu.into())]);
        let core_pmus = machine.core_pmus();
        let can_count = |encoding| !core_pmus.is_empty() || !Planned::new(machine, encoding).is_core;
        let has_event = |name: &str| {
            Usage::named(name).is_some() || machine.find(name).is_some_and(|all| all.into_iter().all(can_count))
        };
        // Formulas ask about the same events many times, and each answer takes a search of the vendor's table.
        let known = RefCell::new(HashMap::<String, bool>::new());
        let groups = metrics::plan(&metrics::Plan {
            wanted: &wanted,
            options: &self.options,
            processor,
            core_pmus: &core_pmus,
            nmi_watchdog: kernel.setting("nmi_watchdog") == Some(1),
            sampled: self.sampled,
            has_event: &|name| *known.borrow_mut().entry(name.into()).or_insert_with(|| has_event(name)),
        });
        let list_of = |group: Vec<String>| match &group[..] {
            _ if self.sampled => format!("{{{}}}:S", group.join(",")),
            [only] => only.clone(),
            _ => format!("{{{}}}", group.join(",")),
        };
        match groups {
            Err(Error::Usage(_)) if core_pmus.is_empty() => {
                Err(Error::Unusable(format!("cannot measure {}: {NO_PMU}", wanted[0])))
            }
            groups => Ok(groups?.into_iter().map(list_of).collect()),
        }
    }
}
