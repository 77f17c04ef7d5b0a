//! The metrics that need no flag. Those that `perf stat` prints are computed as it does.

use super::ceiling::{MAX_GHZ, MAX_IPC};

/// Stands for `task-clock` or `cpu-clock`, in nanoseconds.
pub(super) const CPU_TIME: &str = "CPU time";
/// The most inputs that a built-in metric has.
pub(super) const MAX_INPUTS: usize = 5;

#[derive(Debug)]
pub(super) struct Builtin {
    pub(super) name: &'static str,
    pub(super) unit: Option<&'static str>,
    pub(super) description: &'static str,
    /// Base names of events. The first of several definitions with one name that finds them is used.
    pub(super) inputs: &'static [&'static str],
    pub(super) formula: Arithmetic,
    pub(super) higher_is_better: Option<bool>,
    pub(super) max: f64,
}

#[derive(Debug)]
pub(super) enum Arithmetic {
    /// The first input times this factor, over the second.
    Ratio(f64),
    /// The only input over the wall time.
    OverWallTime,
    /// The input at this index as a percentage of all inputs.
    ShareOfSum(usize),
    Other(fn(&[f64; MAX_INPUTS]) -> f64),
}

impl Arithmetic {
    #[inline(always)]
    pub(super) fn apply(&self, inputs: &[f64; MAX_INPUTS], wall_ns: Option<f64>) -> Option<f64> {
        Some(match self {
            Arithmetic::Ratio(factor) => factor * inputs[0] / inputs[1],
            Arithmetic::OverWallTime => inputs[0] / wall_ns?,
            Arithmetic::ShareOfSum(index) => 100.0 * inputs[*index] / inputs.iter().sum::<f64>(),
            Arithmetic::Other(formula) => formula(inputs),
        })
    }
}

type Text = &'static str;

const fn percent(name: Text, description: Text, inputs: &'static [Text], formula: Arithmetic) -> Builtin {
    Builtin { name, unit: Some("%"), description, inputs, formula, higher_is_better: Some(false), max: 100.0 }
}

const fn rate(name: Text, description: Text, inputs: &'static [Text; 2]) -> Builtin {
    percent(name, description, inputs, Arithmetic::Ratio(100.0))
}

const fn mpki(name: Text, inputs: &'static [Text; 2]) -> Builtin {
    let description = "misses per thousand instructions";
    Builtin { unit: None, max: f64::INFINITY, ..percent(name, description, inputs, Arithmetic::Ratio(1000.0)) }
}

const fn stalls(inputs: &'static [Text]) -> Builtin {
    let formula = Arithmetic::Other(|[instructions, one, other, ..]| one.max(*other) / instructions);
    let description = "the larger of the frontend's and the backend's stalled cycles, per instruction";
    Builtin { unit: None, max: f64::INFINITY, ..percent("stalls per instruction", description, inputs, formula) }
}

const fn retiring(inputs: &'static [Text], formula: Arithmetic) -> Builtin {
    Builtin { higher_is_better: Some(true), ..percent("retiring", "issue slots that did useful work", inputs, formula) }
}

const fn bad_speculation(inputs: &'static [Text], formula: Arithmetic) -> Builtin {
    percent("bad speculation", "issue slots lost to work that was thrown away", inputs, formula)
}

const fn frontend_bound(inputs: &'static [Text], formula: Arithmetic) -> Builtin {
    percent("frontend bound", "issue slots that waited for instructions", inputs, formula)
}

const fn backend_bound(inputs: &'static [Text], formula: Arithmetic) -> Builtin {
    percent("backend bound", "issue slots that waited for data or execution units", inputs, formula)
}

/// A share of older cores' slots. Their counters are read apart, so perf takes down to -2 % as none.
fn slot_share(slots: f64, total: f64) -> f64 {
    let share = 100.0 * slots / total;
    if (-2.0..0.0).contains(&share) { 0.0 } else { share }
}

/// Ice Lake and later.
const TOPDOWN: &[Text] = &["topdown-retiring", "topdown-bad-spec", "topdown-fe-bound", "topdown-be-bound"];
/// Earlier cores.
const SLOTS: &[Text] = &[
    "topdown-total-slots",
    "topdown-slots-retired",
    "topdown-fetch-bubbles",
    "topdown-slots-issued",
    "topdown-recovery-bubbles",
];

pub(super) static BUILTINS: &[Builtin] = &[
    Builtin {
        name: "IPC",
        unit: None,
        description: "instructions per cycle",
        inputs: &["instructions", "cycles"],
        formula: Arithmetic::Ratio(1.0),
        higher_is_better: Some(true),
        max: MAX_IPC,
    },
    Builtin {
        name: "GHz",
        unit: Some("GHz"),
        description: "cycles per nanosecond of CPU time",
        inputs: &["cycles", CPU_TIME],
        formula: Arithmetic::Ratio(1.0),
        higher_is_better: None,
        max: MAX_GHZ,
    },
    Builtin {
        name: "CPUs utilized",
        unit: None,
        description: "CPU time over wall time",
        inputs: &[CPU_TIME],
        formula: Arithmetic::OverWallTime,
        higher_is_better: None,
        max: f64::INFINITY,
    },
    rate("branch miss rate", "branches that were mispredicted", &["branch-misses", "branches"]),
    rate("branch miss rate", "branches that were mispredicted", &["branch-load-misses", "branch-loads"]),
    rate("cache miss rate", "cache references that missed", &["cache-misses", "cache-references"]),
    rate("L1d miss rate", "level 1 data cache loads that missed", &["l1-dcache-load-misses", "l1-dcache-loads"]),
    rate("L1i miss rate", "level 1 instruction cache loads that missed", &["l1-icache-load-misses", "l1-icache-loads"]),
    rate("LLC miss rate", "last-level cache loads that missed", &["llc-load-misses", "llc-loads"]),
    rate("dTLB miss rate", "data TLB loads that missed", &["dtlb-load-misses", "dtlb-loads"]),
    // Intel's iTLB-loads counts only second-level hits, so misses often outnumber them.
    Builtin {
        max: f64::INFINITY,
        ..rate("iTLB miss rate", "instruction TLB misses over its loads", &["itlb-load-misses", "itlb-loads"])
    },
    mpki("branch MPKI", &["branch-misses", "instructions"]),
    mpki("branch MPKI", &["branch-load-misses", "instructions"]),
    mpki("cache MPKI", &["cache-misses", "instructions"]),
    mpki("L1d MPKI", &["l1-dcache-load-misses", "instructions"]),
    mpki("L1i MPKI", &["l1-icache-load-misses", "instructions"]),
    mpki("LLC MPKI", &["llc-load-misses", "instructions"]),
    mpki("dTLB MPKI", &["dtlb-load-misses", "instructions"]),
    mpki("iTLB MPKI", &["itlb-load-misses", "instructions"]),
    rate("frontend idle", "cycles in which the frontend stalled", &["stalled-cycles-frontend", "cycles"]),
    rate("backend idle", "cycles in which the backend stalled", &["stalled-cycles-backend", "cycles"]),
    stalls(&["instructions", "stalled-cycles-frontend", "stalled-cycles-backend"]),
    stalls(&["instructions", "stalled-cycles-frontend"]),
    stalls(&["instructions", "stalled-cycles-backend"]),
    retiring(TOPDOWN, Arithmetic::ShareOfSum(0)),
    retiring(SLOTS, Arithmetic::Other(|&[total, retired, ..]| slot_share(retired, total))),
    bad_speculation(TOPDOWN, Arithmetic::ShareOfSum(1)),
    bad_speculation(
        SLOTS,
        Arithmetic::Other(|&[total, retired, _, issued, recovery]| slot_share(issued - retired + recovery, total)),
    ),
    frontend_bound(TOPDOWN, Arithmetic::ShareOfSum(2)),
    frontend_bound(SLOTS, Arithmetic::Other(|&[total, _, bubbles, ..]| slot_share(bubbles, total))),
    backend_bound(TOPDOWN, Arithmetic::ShareOfSum(3)),
    backend_bound(
        SLOTS,
        Arithmetic::Other(|&[total, _, bubbles, issued, recovery]| {
            slot_share(total - bubbles - issued - recovery, total)
        }),
    ),
];
