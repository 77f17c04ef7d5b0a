//! What metrics need beyond the counts: the user's choices, and facts about the machine.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{Formula, PerfTables};
use crate::events::CpuId;
use crate::record::About;
use crate::{Error, Result, setting};

/// Which metrics to derive besides the built-in ones, and what to assume of the machine.
#[derive(Debug, Clone, Default)]
pub struct MetricOptions {
    /// Further metrics. Each replaces a built-in metric of the same name.
    pub formulas: Vec<Formula>,
    /// The processor's id, such as `GenuineIntel-6-8F-8` or an Arm MIDR, for recordings that do not state it.
    pub cpu_model: Option<String>,
    /// Values for the constants of formulas, such as `smt_on`.
    pub constants: Vec<(String, f64)>,
    /// perf's own metrics.
    pub perf_tables: Option<PerfTables>,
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
        let parse = |model: &str| {
            let advice = "give one such as GenuineIntel-6-8F-8, AuthenticAMD-25-11-1 or 0x410fd4f0";
            CpuId::parse(model)
                .ok_or_else(|| Error::Usage(format!("{}: '{model}' is no CPU id; {advice}", setting("cpu_model"))))
        };
        let stated = options.cpu_model.as_deref().map(parse).transpose()?;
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
