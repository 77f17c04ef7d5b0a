//! One event's figures in a tally.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::Amount;
use crate::metrics::Signal;
use crate::record::{Event, EventKind, Method, Nanos, Printed, Split, Status};
use crate::report::cell;

/// An event's total in each place of one kind, by the place's number or label.
pub type Shares = IndexMap<String, Amount>;

/// What totals can be split among.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum By {
    /// CPUs, groups of them, or tasks.
    Place(Split),
    /// The functions that samples fell in.
    Function,
    /// The executables and libraries that samples fell in.
    Module,
    /// Source lines.
    Line,
    /// Call paths.
    Path,
    /// Functions or lines, each with all that it called. These overlap.
    Inclusive,
    /// The callers of one function.
    Caller,
    /// The functions that one function called.
    Callee,
    /// The runs, numbered from 1.
    Run,
}

impl By {
    /// The word that `--by` takes, and that follows `per_` in JSON.
    pub fn name(self) -> String {
        match self {
            By::Place(split) => split.title().to_lowercase(),
            By::Function => "function".into(),
            By::Module => "module".into(),
            By::Line => "line".into(),
            By::Path => "path".into(),
            By::Inclusive => "inclusive".into(),
            By::Caller => "caller".into(),
            By::Callee => "callee".into(),
            By::Run => "run".into(),
        }
    }

    pub(super) fn is_code(self) -> bool {
        !matches!(self, By::Place(_) | By::Run)
    }
}

/// One event's figures, in its `unit`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct EventTotal {
    /// The recording's own spelling.
    pub name: String,
    /// The vendor's name, when `name` is only a raw code.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub alias: Option<String>,
    /// perf's letters for the privilege levels that it counts, where `name` cannot say.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub modifiers: Option<String>,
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
    /// Whether a benchmark program set it, so that it may be a sum, a mean or a rate. `total` is the mean of `runs`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub user_counter: bool,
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
    /// `running_weight` over `enabled_weight`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub running: Option<f64>,
    /// The share's numerator, kept for merging. It is in nanoseconds only where the recording has running times.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub running_weight: Option<Nanos>,
    /// The share's denominator.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub enabled_weight: Option<Nanos>,
    /// Events that share this number were on the counters at the same times.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<u32>,
    /// What it stands for, if it is one of [`Tally::printed`](super::Tally::printed).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub printed: Option<Box<Printed>>,
    /// The part of `total` that was sampled in the idle task.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idle: Option<Amount>,
    /// That part in each place that has one.
    #[serde(default, skip_serializing_if = "Shares::is_empty")]
    pub idle_by_place: Shares,
    /// How often the kernel throttled it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub throttled: u64,
    /// Whether no machine could have counted so much in the time of one of its runs. It is then never judged.
    #[serde(default, skip_serializing_if = "is_default")]
    pub impossible: bool,
    /// Its figure in each run that has one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub runs: Vec<Amount>,
    /// `runs` as counted, where they arrived scaled. The core types of a hybrid CPU add up by these.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unscaled_runs: Vec<Amount>,
    /// The runs that `runs` skips, by ascending index into [`Tally::run_info`](super::Tally::run_info).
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
    per_command: Shares,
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
    #[serde(default, skip_serializing_if = "Shares::is_empty")]
    per_function: Shares,
    #[serde(default, skip_serializing_if = "Shares::is_empty")]
    per_module: Shares,
    #[serde(default, skip_serializing_if = "Shares::is_empty")]
    per_line: Shares,
    #[serde(default, skip_serializing_if = "Shares::is_empty")]
    per_path: Shares,
    #[serde(default, skip_serializing_if = "Shares::is_empty")]
    per_inclusive: Shares,
    #[serde(default, skip_serializing_if = "Shares::is_empty")]
    per_caller: Shares,
    #[serde(default, skip_serializing_if = "Shares::is_empty")]
    per_callee: Shares,
    /// Merging renumbers the runs, so this split is made afresh and not read back.
    #[serde(skip_deserializing, skip_serializing_if = "Shares::is_empty")]
    per_run: Shares,
    /// Its samples in each function or module.
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    pub code_samples: IndexMap<String, u64>,
}

impl EventTotal {
    /// A count that has no figure yet.
    pub fn new(name: impl Into<String>, status: Status) -> Self {
        EventTotal {
            name: name.into(),
            alias: None,
            modifiers: None,
            cgroup: None,
            kind: EventKind::Count,
            status,
            unit: None,
            sampled: false,
            read_with: None,
            per_iteration: false,
            user_counter: false,
            samples: 0,
            total: None,
            undrawn: None,
            excluded: None,
            scaled: None,
            running: None,
            running_weight: None,
            enabled_weight: None,
            group: None,
            printed: None,
            idle: None,
            idle_by_place: Shares::new(),
            throttled: 0,
            impossible: false,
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
            per_command: Shares::new(),
            per_core: Shares::new(),
            per_cache: Shares::new(),
            per_cluster: Shares::new(),
            per_die: Shares::new(),
            per_socket: Shares::new(),
            per_node: Shares::new(),
            per_function: Shares::new(),
            per_module: Shares::new(),
            per_line: Shares::new(),
            per_path: Shares::new(),
            per_inclusive: Shares::new(),
            per_caller: Shares::new(),
            per_callee: Shares::new(),
            per_run: Shares::new(),
            code_samples: IndexMap::new(),
        }
    }

    /// An event that was counted exactly, in one run.
    pub fn counted(name: impl Into<String>, total: impl Into<Amount>) -> Self {
        let total = total.into();
        EventTotal { samples: 1, total: Some(total), runs: vec![total], ..EventTotal::new(name, Status::Counted) }
    }

    /// Whether `total` is the mean of `runs`, as a benchmark's figures are, and not their sum.
    pub(crate) fn is_mean(&self) -> bool {
        self.per_iteration || self.user_counter
    }

    /// The name to show to people, with the alias and the control group beside it.
    pub fn label(&self) -> String {
        let name = format!("{}{}", self.name, cell(self.modifiers.as_ref(), |letters| format!(":{letters}")));
        Event { alias: self.alias.clone(), cgroup: self.cgroup.clone(), ..Event::new(name, Method::Counted) }.label()
    }

    pub(super) fn signal(&self) -> Signal<'_> {
        Signal {
            name: &self.name,
            alias: self.alias.as_deref(),
            modifiers: self.modifiers.as_deref(),
            unit: self.unit.as_deref(),
            cgroup: self.cgroup.as_deref(),
            is_sampled: self.sampled,
            read_with: self.read_with,
            group: self.group,
            printed: self.printed.as_deref(),
            is_silent: self.total.is_none(),
        }
    }

    /// The mean over the runs that counted it.
    pub fn mean(&self) -> Option<Amount> {
        Some(self.total?.divided(if self.is_mean() { 1 } else { self.runs.len() }))
    }

    /// Whether it was sampled at a period that nobody supplied.
    pub(super) fn lacks_period(&self) -> bool {
        self.kind == EventKind::Count && self.status == Status::Counted && self.total.is_none()
    }

    /// Whether its counter was off the PMU for part of the time.
    pub(super) fn is_multiplexed(&self) -> bool {
        self.running.is_some_and(|share| share < 1.0)
    }

    /// Its figures in `runs`, as counted.
    pub(super) fn unscaled(&self) -> &[Amount] {
        if self.unscaled_runs.is_empty() { &self.runs } else { &self.unscaled_runs }
    }

    /// Where `runs` has the figure of the tally's run number `run`.
    pub(super) fn position_of(&self, run: usize) -> Option<usize> {
        let skipped = self.missing_runs.binary_search(&run).err()?;
        Some(run - skipped).filter(|position| *position < self.runs.len())
    }

    pub(super) fn in_run(&self, run: usize) -> Option<Amount> {
        Some(self.runs[self.position_of(run)?])
    }

    pub(super) fn shares_mut(&mut self, by: By) -> Option<&mut Shares> {
        self.splits_mut().find(|(split, _)| *split == by).map(|(_, shares)| shares)
    }

    /// Its total in each place of one kind.
    pub fn shares(&self, by: By) -> Option<&Shares> {
        self.splits().find(|(split, _)| *split == by).map(|(_, shares)| shares)
    }
}

/// Pairs each kind of split with the field that stores it.
macro_rules! splits {
    ($($field:ident: $by:expr),*) => {
        impl EventTotal {
            /// Its total in each place, for each split that it has.
            pub fn splits(&self) -> impl Iterator<Item = (By, &Shares)> {
                [$(($by, &self.$field)),*].into_iter().filter(|(_, shares)| !shares.is_empty())
            }

            pub(super) fn splits_mut(&mut self) -> impl Iterator<Item = (By, &mut Shares)> {
                [$(($by, &mut self.$field)),*].into_iter()
            }
        }
    };
}

splits!(
    per_cpu: By::Place(Split::Cpu),
    per_thread: By::Place(Split::Thread),
    per_process: By::Place(Split::Process),
    per_command: By::Place(Split::Command),
    per_core: By::Place(Split::Core),
    per_cache: By::Place(Split::Cache),
    per_cluster: By::Place(Split::Cluster),
    per_die: By::Place(Split::Die),
    per_socket: By::Place(Split::Socket),
    per_node: By::Place(Split::Node),
    per_function: By::Function,
    per_module: By::Module,
    per_line: By::Line,
    per_path: By::Path,
    per_inclusive: By::Inclusive,
    per_caller: By::Caller,
    per_callee: By::Callee,
    per_run: By::Run
);

pub(super) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
