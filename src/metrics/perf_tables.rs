//! perf's own metrics, from Linux's `pmu-events` folder or from the output of `perf list -j`.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use rustc_hash::FxHashMap;
use serde::Deserialize;

use super::builtin::{Core, GENERAL, key};
use super::expand::{Definition, Table};
use super::grammar::{Dialect, parse};
use super::{Metric, Origin};
use crate::events::{CpuId, read_metric_entries};
use crate::{Error, Result};

/// perf's definitions of metrics. They are read when a recording first needs them.
#[derive(Debug, Clone)]
pub struct PerfTables {
    path: PathBuf,
    loaded: Arc<Mutex<FxHashMap<Machine, Arc<Table>>>>,
}

/// A CPU's id, and a type of core.
type Machine = (Option<String>, Option<String>);

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Entry {
    metric_name: String,
    metric_expr: String,
    #[serde(default)]
    metric_group: String,
    scale_unit: Option<String>,
    #[serde(default)]
    brief_description: String,
    #[serde(default)]
    public_description: String,
    /// The PMU that it is for.
    unit: Option<String>,
}

impl PerfTables {
    /// The metrics at `path`: a `pmu-events` folder, one model's folder in it, or a file that `perf list -j` wrote.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        PerfTables { path: path.into(), loaded: Arc::default() }
    }

    /// The folder or file.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The metrics for one type of core. `builtin` supplies the shares that they refer to and lack.
    pub(super) fn table(
        &self,
        cpu: Option<&CpuId>,
        core_type: Option<&str>,
        builtin: Option<&Core>,
    ) -> Result<Arc<Table>> {
        let machine = (cpu.map(CpuId::to_string), core_type.map(String::from));
        let mut loaded = self.loaded.lock().expect("loading does not panic");
        if let Some(table) = loaded.get(&machine) {
            return Ok(table.clone());
        }
        let mut table = self.read(cpu, core_type)?;
        // For a hybrid CPU, `perf list -j` keeps one formula for each name and group, and so loses some.
        if let Some(Core { table: builtin, .. }) = builtin.filter(|_| core_type.is_some()) {
            let shares = builtin
                .definitions
                .iter()
                .filter_map(|share| Some((share.metric.perf_name.clone()?, share.formulas.first()?.clone())));
            for (name, term) in shares.chain(builtin.terms.clone()) {
                table.terms.entry(name).or_insert(term);
            }
        }
        Ok(loaded.entry(machine).or_insert(Arc::new(table)).clone())
    }

    fn read(&self, cpu: Option<&CpuId>, core_type: Option<&str>) -> Result<Table> {
        let unusable = |cause: String| Error::Unusable(cause).in_file(&self.path.display().to_string());
        // `perf list -j` repeats a metric for each of its groups.
        let mut entries: indexmap::IndexMap<String, Entry> = indexmap::IndexMap::new();
        for object in read_metric_entries(&self.path, cpu)? {
            let entry: Entry = serde_json::from_value(object.into()).map_err(|cause| unusable(cause.to_string()))?;
            if entry.unit.as_deref().is_some_and(|pmu| pmu.starts_with("cpu_") && Some(pmu) != core_type) {
                continue;
            }
            match entries.get_mut(&entry.metric_name.to_lowercase()) {
                Some(earlier) if earlier.unit == entry.unit => {
                    earlier.metric_group += &format!(";{}", entry.metric_group)
                }
                Some(_) if entry.unit.as_deref() != core_type => {}
                _ => drop(entries.insert(entry.metric_name.to_lowercase(), entry)),
            }
        }
        let mut table = Table::default();
        for (name, entry) in &entries {
            let formula = parse(&entry.metric_expr, Dialect::Perf);
            let formula = Arc::new(formula.map_err(|cause| unusable(format!("{}: {cause}", entry.metric_name)))?);
            let (scale, unit) = split_scale(entry.scale_unit.as_deref().unwrap_or("1"));
            let groups: Vec<String> = entry.metric_group.split(';').map(str::to_lowercase).collect();
            let mut metric = describe(&entry.metric_name, Some(unit), Origin::Table);
            let parent =
                groups.iter().filter_map(|group| group.strip_suffix("_group")).find(|name| entries.contains_key(*name));
            if let (None, Some(parent), true) = (&metric.parent, parent, metric.is_share) {
                metric.parent = Some(describe(&entries[parent].metric_name, Some("%"), Origin::Table).name);
            }
            if GENERAL.find(name).is_none() {
                let is_level_1 = groups.iter().any(|group| group == "topdownl1");
                metric.is_share &= metric.parent.is_some() || is_level_1 && !name.contains("_info_");
                metric.description = entry.brief_description.clone();
                let advice = entry.public_description.split_once("Sample with: ").map(|(_, rest)| rest);
                metric.sample = advice
                    .and_then(|rest| rest.split([' ', ';', ',']).next())
                    .map(|event| event.trim_end_matches('.').into());
            }
            table.terms.insert(name.clone(), formula.clone());
            table.definitions.push(Definition { metric, formulas: vec![formula], scale, groups });
        }
        // Parents then come before their parts.
        let is_known = |definition: &Definition| GENERAL.find(&definition.metric.name).is_some();
        table.definitions.sort_by_cached_key(|definition| {
            (!is_known(definition), definition.groups.iter().find(|group| group.starts_with("topdownl")).cloned())
        });
        Ok(table)
    }
}

/// `100%` is a factor of 100 and the unit `%`.
fn split_scale(text: &str) -> (f64, &str) {
    let splits = (1..=text.len().min(32)).rev().filter_map(|end| text.split_at_checked(end));
    splits.into_iter().find_map(|(number, unit)| Some((number.parse().ok()?, unit.trim()))).unwrap_or((1.0, text))
}

/// The metric that perf calls `perf_name`: under our name and with our description, if it is built in.
pub(super) fn describe(perf_name: &str, unit: Option<&str>, origin: Origin) -> Metric {
    // AMD's shares are in `%slots`, and Arm's in `percent of slots`.
    let is_percent = unit.is_some_and(|unit| unit.starts_with('%') || unit.starts_with("percent"));
    let perf_name = Some(perf_name.to_owned());
    let name = perf_name.as_deref().unwrap_or_default();
    match GENERAL.find(name).map(|builtin| &builtin.metric) {
        Some(builtin) if is_percent == (builtin.unit.as_deref() == Some("%")) => {
            Metric { perf_name, origin, ..builtin.clone() }
        }
        _ => {
            let is_summary = ["tma_info_", "tma_bottleneck_"].iter().any(|prefix| name.starts_with(prefix));
            let share = name.strip_prefix("tma_").filter(|_| is_percent && !is_summary);
            Metric {
                unit: if is_percent {
                    Some("%".into())
                } else {
                    unit.filter(|unit| !unit.is_empty()).map(String::from)
                },
                description: format!("{name}, as perf printed it"),
                // Only a table says where in the tree it belongs.
                is_share: share.is_some() && origin == Origin::Table,
                higher_is_better: share.map(|_| false),
                perf_name: perf_name.clone(),
                ..Metric::new(&share.map_or_else(|| name.into(), |share| key(share).replace('_', " ")), origin)
            }
        }
    }
}
