//! The totals of recordings, as `cpuperf-tally/1` stores them.

use indexmap::{IndexMap, IndexSet};
use serde::{Deserialize, Serialize, Serializer};

use super::event::is_default;
use super::{Amount, By, EventTotal};
use crate::metrics::Processor;
use crate::record::Nanos;

/// The totals of one or more runs. The cases of a suite are tallies too, with a name.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Tally {
    /// The name of a case. It is empty at the top.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub name: String,
    /// Whether every input was read to its end. Otherwise totals are lower bounds.
    #[serde(default = "yes")]
    pub complete: bool,
    /// Why it is not complete: the first few causes, each with its input.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub why_incomplete: Vec<String>,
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
    /// The metrics that perf printed, each as a pair of counts. They serve where no formula is sure.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub printed: Vec<EventTotal>,
    /// What can be derived from those events. They are derived afresh, not read back.
    #[serde(skip_deserializing)]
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
    /// The module of each function that events are split among.
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    pub function_modules: IndexMap<String, String>,
    /// The path of each function's or module's file, which tells apart programs of one name.
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    pub code_paths: IndexMap<String, String>,
    /// The function of each source line that events are split among.
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    pub line_functions: IndexMap<String, String>,
    /// The totals and metrics of each command, if the runs measured several. They are not read back.
    #[serde(skip_deserializing, skip_serializing_if = "Vec::is_empty")]
    pub commands: Vec<Tally>,
    /// Stretches of the run, if it was cut into buckets. They are not read back.
    #[serde(skip_deserializing, skip_serializing_if = "Vec::is_empty")]
    pub moments: Vec<RankedMoment>,
    /// The course over time of each event and metric, by its name, for a table.
    #[serde(skip)]
    pub sparklines: IndexMap<String, String>,
    /// The cases of a suite.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cases: Vec<Tally>,
}

impl Default for Tally {
    fn default() -> Self {
        Tally {
            name: String::new(),
            complete: true,
            why_incomplete: Vec::new(),
            duration_ns: None,
            command: None,
            exit_status: None,
            cpu_model: None,
            events: Vec::new(),
            printed: Vec::new(),
            metrics: Vec::new(),
            diagnostics: Diagnostics::default(),
            run_info: Vec::new(),
            task_names: IndexMap::new(),
            function_modules: IndexMap::new(),
            code_paths: IndexMap::new(),
            line_functions: IndexMap::new(),
            commands: Vec::new(),
            moments: Vec::new(),
            sparklines: IndexMap::new(),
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

    /// The tally itself, then its cases.
    pub fn scopes(&self) -> impl Iterator<Item = &Tally> {
        std::iter::once(self).chain(&self.cases)
    }

    /// Whether it has any events or printed figures of its own.
    pub(super) fn has_figures(&self) -> bool {
        !(self.events.is_empty() && self.printed.is_empty())
    }

    /// Its events, then the halves of its printed figures.
    pub(super) fn counts(&self) -> impl Iterator<Item = &EventTotal> + Clone {
        self.events.iter().chain(&self.printed)
    }

    pub(super) fn counts_mut(&mut self) -> impl Iterator<Item = &mut EventTotal> {
        self.events.iter_mut().chain(&mut self.printed)
    }

    /// Moves the halves of printed figures from `events` to `printed`.
    pub(super) fn set_printed_apart(&mut self) {
        self.printed.extend(self.events.extract_if(.., |event| event.printed.is_some()));
    }

    pub(super) fn for_each_scope(&mut self, mut change: impl FnMut(&mut Tally)) {
        change(self);
        self.cases.iter_mut().for_each(change);
    }

    /// Makes a case of its runs, and puts `name/` before the names of the cases that it had.
    pub fn into_case(mut self, name: &str) -> Tally {
        let mut cases = std::mem::take(&mut self.cases);
        for case in cases.iter_mut().filter(|case| case.name != name) {
            case.name = format!("{name}/{}", case.name);
        }
        let complete = self.complete;
        if cases.is_empty() || self.has_figures() {
            cases.insert(0, Tally { name: name.into(), ..self });
        }
        Tally { complete, ..Tally::suite(cases) }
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
    /// Whether the recording holds only a part of the command's run.
    #[serde(default, skip_serializing_if = "is_default")]
    pub partial: bool,
    /// The processor.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu_model: Option<String>,
    /// What the formulas of metrics need to know of the processor.
    #[serde(flatten)]
    pub processor: Processor,
    /// How many repetitions a report of means (`perf stat -r`) stands for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repeats: Option<u32>,
    /// How many iterations a benchmark ran.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub iterations: Option<u64>,
}

impl RunInfo {
    pub(super) fn has_failed(&self) -> bool {
        self.exit_status.is_some_and(|status| status != 0)
    }
}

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
    /// How often the kernel throttled any of the events.
    #[serde(skip_serializing_if = "is_default")]
    pub throttled: u64,
}

/// A derived metric's value.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct MetricValue {
    /// Its name, such as `IPC`.
    pub name: String,
    /// What perf calls it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub perf_name: Option<String>,
    /// The top-down share that it is a part of.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent: Option<String>,
    /// Its value over all runs.
    pub value: f64,
    /// Its unit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unit: Option<String>,
    /// Whether its inputs were sampled separately or multiplexed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub estimate: bool,
    /// Whether it is a figure that perf printed, and not one worked out from counts.
    #[serde(skip_serializing_if = "is_default")]
    pub printed: bool,
    /// Whether no machine could produce `value`. Such a value is never judged, ranked or exported.
    #[serde(skip_serializing_if = "is_default")]
    pub impossible: bool,
    /// The places in `splits` whose values no machine could produce.
    #[serde(skip_serializing_if = "IndexSet::is_empty")]
    pub impossible_in: IndexSet<String>,
    /// Whether `value` blends the runs of different commands. [`Tally::commands`] has them apart.
    #[serde(skip_serializing_if = "is_default")]
    pub mixed: bool,
    /// Which way is better, if either is.
    #[serde(skip)]
    pub higher_is_better: Option<bool>,
    /// What the top-down tree shows of it, if it is a share.
    #[serde(skip)]
    pub(super) share: Option<Share>,
    /// Its value in each place where it has one, for each split.
    #[serde(flatten, serialize_with = "per_keys")]
    pub splits: IndexMap<By, IndexMap<String, f64>>,
}

/// A metric's place in the top-down tree.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Share {
    /// What tells its tree from the others, such as ` (cpu_atom)`.
    pub tree: String,
    /// What it means for a program if this share is its bottleneck.
    pub meaning: String,
    /// The event whose samples lead to the code behind it.
    pub sample: Option<String>,
}

fn per_keys<S: Serializer>(splits: &IndexMap<By, impl Serialize>, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(splits.iter().map(|(by, values)| (format!("per_{}", by.name()), values)))
}

fn yes() -> bool {
    true
}

/// A stretch of a run.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct RankedMoment {
    /// Its start, counted from the recording's beginning.
    pub from_ns: Nanos,
    /// Its end.
    pub to_ns: Nanos,
    /// The options that select it in the recording.
    pub zoom: String,
    /// Each event's count in it.
    pub events: IndexMap<String, Amount>,
    /// The metrics that it has enough samples for.
    pub metrics: Vec<MetricValue>,
    /// Whether records were lost in it, or an event throttled or not counted. It then has no metrics.
    #[serde(skip_serializing_if = "is_default")]
    pub flawed: bool,
}
