//! Loads the metrics that need no flag from the files in `builtin/`.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::{Arc, LazyLock};

use rustc_hash::FxHashMap;
use serde::Deserialize;

use super::expand::{Definition, Table};
use super::expr::Expr;
use super::grammar::{Dialect, parse};
use super::{EventName, Metric, Origin, is_common_event};
use crate::events::CpuId;

/// Events that take turns on the counters put a share a few points beyond its bounds.
const POSSIBLE_SHARES: RangeInclusive<f64> = -5.0..=105.0;

const GENERAL_FILES: [&str; 2] = [include_str!("builtin/general.toml"), include_str!("builtin/shares.toml")];
const FAMILY_FILES: [&str; 7] = [
    include_str!("builtin/skylake.toml"),
    include_str!("builtin/ice-lake.toml"),
    include_str!("builtin/golden-cove.toml"),
    include_str!("builtin/lion-cove.toml"),
    include_str!("builtin/e-cores.toml"),
    include_str!("builtin/zen.toml"),
    include_str!("builtin/neoverse.toml"),
];

pub(super) static GENERAL: LazyLock<General> = LazyLock::new(General::load);
/// The kinds of core of each family.
pub(super) static FAMILIES: LazyLock<Vec<Vec<Core>>> = LazyLock::new(|| FAMILY_FILES.map(load_family).into());

/// The metrics of every CPU, then the top-down tree.
pub(super) struct General {
    pub table: Table,
    /// The position of each definition, under the [`key`] of every name that it has.
    positions: FxHashMap<String, usize>,
}

/// One kind of core, with its top-down formulas.
pub(super) struct Core {
    ids: Vec<String>,
    before: Option<String>,
    /// Its PMU on a hybrid CPU.
    pmu: Option<String>,
    pub constants: BTreeMap<String, f64>,
    pub counting: Counting,
    pub table: Table,
    /// The vendor's events among those that its formulas name, as [`EventName::base`] has them.
    pub own_events: Vec<String>,
}

/// What the cores of a family can count.
#[derive(Clone, Deserialize)]
pub(super) struct Counting {
    /// The general counters of a thread.
    pub counters: usize,
    /// The events that have counters of their own.
    #[serde(default)]
    pub free: Vec<String>,
    /// Events that show a recording to be from another family.
    #[serde(default)]
    pub lacks: Vec<String>,
    /// Whether a figure that perf printed is safer than a model that only the events' names suggest.
    #[serde(default)]
    pub prefer_printed: bool,
}

type Texts = BTreeMap<String, String>;

#[derive(Deserialize)]
struct GeneralFile {
    terms: Texts,
    metric: Vec<MetricEntry>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct MetricEntry {
    name: String,
    perf_name: Option<String>,
    #[serde(default)]
    also: Vec<String>,
    parent: Option<String>,
    unit: Option<String>,
    description: String,
    advice: Option<String>,
    #[serde(default)]
    formulas: Vec<String>,
    /// `higher` or `neither`. By default, lower is better.
    better: Option<String>,
    max: Option<f64>,
}

#[derive(Deserialize)]
struct FamilyFile {
    #[serde(flatten)]
    counting: Counting,
    cpu: Vec<CoreEntry>,
    formulas: Texts,
    #[serde(default)]
    perf_names: Texts,
    sample: Texts,
}

/// What differs between the cores of a family.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct CoreEntry {
    ids: Vec<String>,
    /// The first revision of an Arm core that the entry is not for.
    before: Option<String>,
    pmu: Option<String>,
    constants: BTreeMap<String, f64>,
    formulas: Texts,
    perf_names: Texts,
}

/// What the spellings of one metric's name have in common.
pub(super) fn key(name: &str) -> String {
    name.to_lowercase().replace([' ', '-'], "_")
}

fn tree(text: &str) -> Arc<Expr> {
    Arc::new(parse(text, Dialect::Own).expect("a test reads every built-in formula"))
}

fn terms(texts: &Texts) -> impl Iterator<Item = (String, Arc<Expr>)> {
    texts.iter().map(|(name, text)| (name.clone(), tree(text)))
}

impl General {
    fn load() -> Self {
        let mut general = General { table: Table::default(), positions: FxHashMap::default() };
        for text in GENERAL_FILES {
            let file: GeneralFile = toml::from_str(text).expect("a test reads every built-in file");
            general.table.terms.extend(terms(&file.terms));
            for entry in file.metric {
                let names = entry.also.iter().chain(&entry.perf_name).chain([&entry.name]);
                general.positions.extend(names.map(|name| (key(name), general.table.definitions.len())));
                let definition = general.define(entry);
                general.table.definitions.push(definition);
            }
        }
        general
    }

    fn define(&self, entry: MetricEntry) -> Definition {
        let is_share = entry.advice.is_some();
        let unit = if is_share { Some("%".into()) } else { entry.unit };
        let parent = |name: &String| Some(&self.find(name)?.metric);
        let ancestors = std::iter::successors(entry.parent.as_ref().and_then(parent), |up| parent(up.parent.as_ref()?));
        let level = ancestors.count() + 1;
        let groups = [format!("topdownl{level}"), format!("pipelinel{level}")].into_iter().filter(|_| is_share);
        let siblings =
            entry.parent.iter().flat_map(|name| ["", "tma_"].map(|prefix| format!("{prefix}{}_group", key(name))));
        Definition {
            formulas: entry.formulas.iter().map(|text| tree(text)).collect(),
            scale: if unit.as_deref() == Some("%") { 100.0 } else { 1.0 },
            groups: groups.chain(siblings).collect(),
            metric: Metric {
                perf_name: entry.perf_name,
                unit,
                description: entry.description,
                higher_is_better: entry.better.map_or(Some(false), |better| (better == "higher").then_some(true)),
                is_share,
                parent: entry.parent,
                advice: entry.advice,
                possible: if is_share { POSSIBLE_SHARES } else { 0.0..=entry.max.unwrap_or(f64::INFINITY) },
                ..Metric::new(&entry.name, Origin::Builtin)
            },
        }
    }

    /// The position of the definition that has this name, whether ours or one of perf's.
    pub fn position(&self, name: &str) -> Option<usize> {
        self.positions.get(&key(name)).copied()
    }

    pub fn find(&self, name: &str) -> Option<&Definition> {
        self.position(name).map(|position| &self.table.definitions[position])
    }
}

fn load_family(text: &str) -> Vec<Core> {
    let file: FamilyFile = toml::from_str(text).expect("a test reads every built-in file");
    let shared: FxHashMap<String, Arc<Expr>> = terms(&file.formulas).collect();
    let core = |entry: &CoreEntry| {
        let mut table = Table { terms: shared.clone(), definitions: Vec::new() };
        table.terms.extend(terms(&entry.formulas));
        for share in GENERAL.table.definitions.iter().filter(|definition| definition.metric.is_share) {
            let (mut share, name) = (share.clone(), key(&share.metric.name));
            let parent = share.metric.parent.as_deref().map(key).unwrap_or_default();
            share.formulas = table.terms.get(&name).cloned().into_iter().collect();
            share.metric.sample = file.sample.get(&name).or(file.sample.get(&parent)).cloned();
            let perf_name = entry.perf_names.get(&name).or(file.perf_names.get(&name)).cloned();
            share.metric.perf_name = perf_name.or(share.metric.perf_name);
            table.definitions.push(share);
        }
        let names = table.terms.values().flat_map(|term| term.names()).filter(|name| !table.terms.contains_key(*name));
        let own_events = names.map(|name| EventName::parse(name).base).filter(|base| !is_common_event(base)).collect();
        Core {
            ids: entry.ids.clone(),
            before: entry.before.clone(),
            pmu: entry.pmu.clone(),
            constants: entry.constants.clone(),
            counting: file.counting.clone(),
            own_events,
            table,
        }
    };
    file.cpu.iter().map(core).collect()
}

impl Core {
    /// The cores that a PMU may stand for: at most one of each family if the CPU is known.
    pub fn candidates(cpu: Option<&CpuId>, core_type: Option<&str>) -> Vec<&'static Core> {
        let fits = |core: &&Core| {
            let has_pmu = core_type.is_none_or(|pmu| !pmu.starts_with("cpu_") || core.pmu.as_deref() == Some(pmu));
            let is_earlier = |cpu: &CpuId| core.before.as_ref().is_none_or(|id| !cpu.is_at_least(id));
            has_pmu && cpu.is_none_or(|cpu| core.ids.iter().any(|id| cpu.matches(id)) && is_earlier(cpu))
        };
        let most = if cpu.is_some() { 1 } else { usize::MAX };
        FAMILIES.iter().flat_map(|family| family.iter().filter(fits).take(most)).collect()
    }
}
