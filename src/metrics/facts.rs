//! What formulas need to know of the machine, from the recording and from the user.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::MetricOptions;
use crate::events::{CpuId, Machine};
use crate::record::About;
use crate::{Error, Result, setting};

impl MetricOptions {
    /// The CPU with this id, or the first one of the model that `events list --models` calls so.
    pub(crate) fn cpu_named(text: &str) -> Result<CpuId> {
        CpuId::parse(text).or_else(|| cpu_of_model(text)).ok_or_else(|| {
            let advice = "give an id such as GenuineIntel-6-8F-8 or 0x410fd4f0, or a name such as amdzen4";
            Error::Usage(format!("{}: '{text}' is no single CPU; {advice}", setting("cpu_model")))
        })
    }
}

fn cpu_of_model(name: &str) -> Option<CpuId> {
    let machine = Machine::this();
    let models = machine.known_models();
    let mut patterns = models.iter().filter(|(own, _)| own.eq_ignore_ascii_case(name)).map(|(_, pattern)| *pattern);
    // Neoverse N2 and V2 share a name, but not their formulas.
    let pattern = patterns.next().filter(|_| patterns.next().is_none())?;
    if pattern.starts_with("0x") {
        return CpuId::parse(pattern);
    }
    let family = Vec::from_iter(pattern.split('-').take(2)).join("-");
    let ids = (0..=255).flat_map(|model| [0, 5].map(|stepping| format!("{family}-{model:X}-{stepping}")));
    let first_match = |cpu: &CpuId| models.iter().map(|(_, pattern)| *pattern).find(|pattern| cpu.matches(pattern));
    ids.filter_map(|id| CpuId::parse(&id)).find(|cpu| cpu.matches(pattern) && first_match(cpu) == Some(pattern))
}

/// What a recording says of its machine, as far as formulas depend on it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Processor {
    /// Its id, as perf writes it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cpuid: Option<String>,
    /// The constants of formulas, by perf's names in lower case.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub constants: BTreeMap<String, u32>,
}

impl From<&About> for Processor {
    fn from(about: &About) -> Self {
        let places = || about.topology.values();
        let distinct = |ids: Option<BTreeSet<_>>| ids.map(|ids| ids.len() as u32).filter(|&count| count > 0);
        let cores = distinct(places().map(|place| Some([place.socket, place.die, Some(place.core?)])).collect());
        let dies = distinct(places().map(|place| Some([place.socket, Some(place.die?), None])).collect());
        let packages = distinct(places().map(|place| Some([Some(place.socket?), None, None])).collect());
        let smt_on = cores.map(|cores| u32::from((cores as usize) < places().len()));
        let constants = [("smt_on", smt_on), ("num_cores", cores), ("num_dies", dies), ("num_packages", packages)];
        let constants = constants.into_iter().filter_map(|(name, value)| Some((name.into(), value?)));
        Processor { cpuid: about.cpuid.clone(), constants: constants.collect() }
    }
}

impl Processor {
    /// Adds what the user has said of the machine.
    pub(crate) fn complete_from(&mut self, options: &MetricOptions) {
        self.cpuid = self.cpuid.take().or_else(|| options.cpu_model.clone());
        let whole = options.constants.iter().filter(|(_, value)| f64::from(*value as u32) == *value);
        self.constants.extend(whole.map(|(name, value)| (constant_name(name), *value as u32)));
    }
}

fn constant_name(spelling: &str) -> String {
    spelling.trim_start_matches('#').to_lowercase()
}

/// All that is known of the machine, from the recording and the user.
#[derive(Debug, Clone, Default)]
pub(super) struct Facts {
    pub cpu: Option<CpuId>,
    pub constants: BTreeMap<String, f64>,
}

impl Facts {
    pub fn new(options: &MetricOptions, processor: &Processor) -> Result<Self> {
        let stated = options.cpu_model.as_deref().map(MetricOptions::cpu_named).transpose()?;
        let recorded = processor.constants.iter().map(|(name, &value)| (name.clone(), value.into()));
        let given = options.constants.iter().map(|(name, value)| (constant_name(name), *value));
        let cpu = processor.cpuid.as_deref().and_then(CpuId::parse).or(stated);
        Ok(Facts { cpu, constants: recorded.chain(given).collect() })
    }

    /// The facts with further constants, where it has none of those names.
    pub fn assuming<'a>(&self, constants: impl IntoIterator<Item = (&'a str, f64)>) -> Facts {
        let mut facts = self.clone();
        for (name, value) in constants {
            facts.constants.entry(name.into()).or_insert(value);
        }
        facts
    }
}
