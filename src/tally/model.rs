//! The totals of recordings, as `cpuperf-tally/1` stores them.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::Amount;
use crate::Result;
use crate::record::{EventKind, Nanos, Split, Status};

/// An event's total in each place of one kind, by the place's number or label.
pub type Shares = IndexMap<String, Amount>;

/// The totals of one or more runs. The cases of a suite are tallies too, with a name.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Tally {
    /// The name of a case. It is empty at the top.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub name: String,
    /// Whether every input was read to its end. Otherwise totals are lower bounds.
    #[serde(default = "yes")]
    pub complete: bool,
    /// The runs' summed wall time, if each one's is known.
    pub duration_ns: Option<Nanos>,
    /// The measured command, if the runs share one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
    /// The first failing exit status among the runs, or 0.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exit_status: Option<i32>,
    /// The processor, if the runs share one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu_model: Option<String>,
    /// The events of the runs that belong to no case.
    pub events: Vec<EventTotal>,
    /// What can be derived from those events.
    #[serde(default)]
    pub metrics: Vec<MetricValue>,
    /// What was odd or lost.
    #[serde(default)]
    pub diagnostics: Diagnostics,
    /// Where each run came from, in the order of [`EventTotal::runs`].
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub run_info: Vec<RunInfo>,
    /// The names of the threads or processes that events are split among, by id.
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    pub task_names: IndexMap<String, String>,
    /// The cases of a suite.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cases: Vec<Tally>,
}

impl Default for Tally {
    fn default() -> Self {
        Tally {
            name: String::new(),
            complete: true,
            duration_ns: None,
            command: None,
            exit_status: None,
            cpu_model: None,
            events: Vec::new(),
            metrics: Vec::new(),
            diagnostics: Diagnostics::default(),
            run_info: Vec::new(),
            task_names: IndexMap::new(),
            cases: Vec::new(),
        }
    }
}

impl Tally {
    /// A tally of these events. Its `command`, `exit_status` and `cpu_model` apply to all runs and cases.
    pub fn of(events: Vec<EventTotal>) -> Self {
        Tally { events, ..Tally::default() }
    }

    /// One case of a suite.
    pub fn case(name: impl Into<String>, events: Vec<EventTotal>) -> Self {
        Tally { name: name.into(), events, ..Tally::default() }
    }

    /// A suite of cases.
    pub fn suite(cases: Vec<Tally>) -> Self {
        Tally { cases, ..Tally::default() }
    }
}

/// What is known of one run.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RunInfo {
    /// The input that it was first read from.
    #[serde(default)]
    pub input: String,
    /// Its wall time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub duration_ns: Option<Nanos>,
    /// The measured command.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
    /// The command's exit status.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exit_status: Option<i32>,
    /// The processor.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu_model: Option<String>,
    /// How many repetitions a report of means (`perf stat -r`) stands for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repeats: Option<u32>,
}

/// One event's figures, in its `unit`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct EventTotal {
    /// The recording's own spelling.
    pub name: String,
    /// The vendor's name, when `name` is only a raw code.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub alias: Option<String>,
    /// The control group that it was confined to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cgroup: Option<String>,
    /// Whether its records add up.
    pub kind: EventKind,
    /// Whether it has a figure in any run.
    pub status: Status,
    /// The unit that the recording's own tool reports it in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unit: Option<String>,
    /// Whether the total is a sum over samples.
    #[serde(default)]
    pub sampled: bool,
    /// Events that share this number were read at the same instants, so their ratios are exact.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub read_with: Option<u32>,
    /// Whether each run's figure is per iteration of a benchmark, which makes `total` their mean.
    #[serde(default, skip_serializing_if = "is_default")]
    pub per_iteration: bool,
    /// Its samples, rows, non-zero deltas or readings.
    #[serde(default)]
    pub samples: u64,
    /// The sum of `runs`. Values have none, nor have events that were not counted or have no known period.
    pub total: Option<Amount>,
    /// The part of `total` that has no interval to stand in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub undrawn: Option<Amount>,
    /// What was counted after the measurement's stated end, and is no part of `total`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub excluded: Option<Amount>,
    /// An estimate for the whole time, where `total` is as counted and `running` is below 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scaled: Option<Amount>,
    /// `running_ns` over `enabled_ns`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub running: Option<f64>,
    /// How long its counters were on the PMU.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub running_ns: Option<Nanos>,
    /// How long its counters were wanted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub enabled_ns: Option<Nanos>,
    /// How often the kernel throttled it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub throttled: u64,
    /// Its figure in each run that has one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub runs: Vec<Amount>,
    /// `runs` as counted, where they arrived scaled. The core types of a hybrid CPU add up by these.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unscaled_runs: Vec<Amount>,
    /// The runs that `runs` skips, by ascending index into [`Tally::run_info`].
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub missing_runs: Vec<usize>,
    /// The standard deviation of `runs`, or the one that a lone report of means states.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stddev: Option<f64>,
    /// A value's latest reading.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last: Option<Amount>,
    /// A value's lowest reading.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min: Option<Amount>,
    /// A value's highest reading.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max: Option<Amount>,
    #[serde(default, skip_serializing_if = "Shares::is_empty")]
    per_cpu: Shares,
    #[serde(default, skip_serializing_if = "Shares::is_empty")]
    per_thread: Shares,
    #[serde(default, skip_serializing_if = "Shares::is_empty")]
    per_process: Shares,
    #[serde(default, skip_serializing_if = "Shares::is_empty")]
    per_core: Shares,
    #[serde(default, skip_serializing_if = "Shares::is_empty")]
    per_cache: Shares,
    #[serde(default, skip_serializing_if = "Shares::is_empty")]
    per_cluster: Shares,
    #[serde(default, skip_serializing_if = "Shares::is_empty")]
    per_die: Shares,
    #[serde(default, skip_serializing_if = "Shares::is_empty")]
    per_socket: Shares,
    #[serde(default, skip_serializing_if = "Shares::is_empty")]
    per_node: Shares,
}

impl EventTotal {
    /// A count that has no figure yet.
    pub fn new(name: impl Into<String>, status: Status) -> Self {
        EventTotal {
            name: name.into(),
            alias: None,
            cgroup: None,
            kind: EventKind::Count,
            status,
            unit: None,
            sampled: false,
            read_with: None,
            per_iteration: false,
            samples: 0,
            total: None,
            undrawn: None,
            excluded: None,
            scaled: None,
            running: None,
            running_ns: None,
            enabled_ns: None,
            throttled: 0,
            runs: Vec::new(),
            unscaled_runs: Vec::new(),
            missing_runs: Vec::new(),
            stddev: None,
            last: None,
            min: None,
            max: None,
            per_cpu: Shares::new(),
            per_thread: Shares::new(),
            per_process: Shares::new(),
            per_core: Shares::new(),
            per_cache: Shares::new(),
            per_cluster: Shares::new(),
            per_die: Shares::new(),
            per_socket: Shares::new(),
            per_node: Shares::new(),
        }
    }

    /// An event that was counted exactly, in one run.
    pub fn counted(name: impl Into<String>, total: impl Into<Amount>) -> Self {
        let total = total.into();
        EventTotal { samples: 1, total: Some(total), runs: vec![total], ..EventTotal::new(name, Status::Counted) }
    }

    /// A benchmark's counter, from its figure per iteration in each repetition.
    pub fn per_iteration(name: impl Into<String>, runs: Vec<Amount>) -> Result<Self> {
        Ok(EventTotal {
            per_iteration: true,
            samples: runs.len() as u64,
            total: Some(Amount::sum(&runs)?.divided(runs.len())),
            runs,
            ..EventTotal::new(name, Status::Counted)
        })
    }

    /// The same event, with a unit.
    pub fn with_unit(self, unit: impl Into<String>) -> Self {
        EventTotal { unit: Some(unit.into()), ..self }
    }

    /// Its total in each place, for each split that it has.
    pub fn splits(&self) -> impl Iterator<Item = (Split, &Shares)> {
        let EventTotal { per_cpu, per_thread, per_process, per_core, per_cache, per_cluster, per_die, .. } = self;
        let (per_socket, per_node) = (&self.per_socket, &self.per_node);
        let all = [per_cpu, per_thread, per_process, per_core, per_cache, per_cluster, per_die, per_socket, per_node];
        SPLITS.into_iter().zip(all).filter(|(_, shares)| !shares.is_empty())
    }

    pub(super) fn splits_mut(&mut self) -> impl Iterator<Item = (Split, &mut Shares)> {
        let EventTotal {
            per_cpu,
            per_thread,
            per_process,
            per_core,
            per_cache,
            per_cluster,
            per_die,
            per_socket,
            per_node,
            ..
        } = self;
        let all = [per_cpu, per_thread, per_process, per_core, per_cache, per_cluster, per_die, per_socket, per_node];
        SPLITS.into_iter().zip(all)
    }
}

/// The splits that have a `per_` key, in the keys' order.
const SPLITS: [Split; 9] = [
    Split::Cpu,
    Split::Thread,
    Split::Process,
    Split::Core,
    Split::Cache,
    Split::Cluster,
    Split::Die,
    Split::Socket,
    Split::Node,
];

/// The stored form of [`crate::track::Diagnostics`], summed over runs.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Diagnostics {
    /// Records whose time is before their series' previous one.
    pub backwards: u64,
    /// Records whose time equals their series' previous one.
    pub empty: u64,
    /// Records after the measurement's stated end.
    pub late: u64,
    /// Records or samples that the recorder says it lost.
    pub lost_records: u64,
}

/// A derived metric's value.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct MetricValue {
    /// Its name, such as `IPC`.
    pub name: String,
    /// Its value over all runs.
    pub value: f64,
    /// Whether its inputs were sampled separately or multiplexed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub estimate: bool,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

fn yes() -> bool {
    true
}
