//! Takes a recorded event name apart, so that the spellings of one event can be matched.

use std::fmt;

use super::generic::usual_spelling;

/// Events that a core counts: perf's generic name, then the other names for the same count.
/// The Arm names follow Linux's own mapping of the generic events.
const HARDWARE: &[&[&str]] = &[
    &[
        "cycles",
        "cpu-cycles",
        "unhalted-core-cycles",
        "cycle-counter",
        "cpu-clk-unhalted.thread",
        "cpu-clk-unhalted.thread-p",
        "cpu-clk-unhalted.core",
        "cpu-clk-unhalted.core-p",
        "ls-not-halted-cyc",
        "cycles-not-in-halt",
    ],
    &[
        "instructions",
        "instructions-retired",
        "instruction-retired",
        "inst-retired",
        "inst-retired.any",
        "inst-retired.any-p",
        "ex-ret-instr",
        "retired-instructions",
        "ir",
    ],
    &["ref-cycles", "ref-cpu-cycles", "unhalted-reference-cycles", "cpu-clk-unhalted.ref-tsc"],
    &["bus-cycles"],
    &[
        "branches",
        "branch-instructions",
        "branch-instructions-retired",
        "br-inst-retired.all-branches",
        "br-retired",
        "ex-ret-brn",
        "retired-branch-instructions",
    ],
    &[
        "branch-misses",
        "branch-misses-retired",
        "mispredicted-branch-retired",
        "br-misp-retired.all-branches",
        "br-mis-pred-retired",
        "ex-ret-brn-misp",
        "retired-branch-instructions-mispredicted",
    ],
    &["branch-loads", "br-pred"],
    &["branch-load-misses", "br-mis-pred"],
    &["cache-references", "llc-references", "llc-cache-reference", "longest-lat-cache.reference"],
    &["cache-misses", "llc-misses", "llc-cache-miss", "longest-lat-cache.miss"],
    &["stalled-cycles-frontend", "idle-cycles-frontend", "stall-frontend"],
    &["stalled-cycles-backend", "idle-cycles-backend", "stall-backend"],
    &["l1-dcache-loads", "l1d-cache", "dr"],
    &["l1-dcache-load-misses", "l1d-cache-refill", "d1mr"],
    &["l1-icache-loads", "l1i-cache"],
    &["l1-icache-load-misses", "l1i-cache-refill", "i1mr"],
    &["llc-loads", "ll-cache-rd"],
    &["llc-load-misses", "ll-cache-miss-rd"],
    &["dtlb-loads", "l1d-tlb"],
    &["dtlb-load-misses", "l1d-tlb-refill"],
    &["itlb-loads", "l1i-tlb"],
    &["itlb-load-misses", "l1i-tlb-refill"],
    &["slots", "topdown.slots"],
];

/// Events that the kernel counts, laid out like [`HARDWARE`].
const SOFTWARE: &[&[&str]] = &[
    &["task-clock"],
    &["cpu-clock"],
    &["page-faults", "faults"],
    &["minor-faults", "page-faults-min"],
    &["major-faults", "page-faults-maj"],
    &["context-switches", "cs"],
    &["cpu-migrations", "migrations"],
];

/// What libpfm and simpleperf put before a name.
const PREFIXES: [&str; 3] = ["perf-count-hw-", "perf-count-sw-", "raw-"];

/// Terms that say how an event is recorded, and leave alone what it counts.
const RECORDING_TERMS: &[&str] = &[
    "period",
    "freq",
    "name",
    "metric-id",
    "time",
    "call-graph",
    "stack-size",
    "max-stack",
    "nr",
    "branch_type",
    "inherit",
    "no-inherit",
    "overwrite",
    "no-overwrite",
    "aux-output",
    "aux-sample-size",
    "precise",
];

/// The modifier letters of `perf list`.
const MODIFIERS: &str = "ukhIGHpPSDWebRX";

/// What an event name says about what was counted. Two spellings of one event are equal.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct EventName {
    /// The PMU, if it stands for one type of core: `cpu_atom`, `armv8_cortex_a53`.
    pub core_type: Option<String>,
    /// The event in lower case, under perf's generic name if it has one: `cycles`, `msr/tsc/`.
    pub base: String,
    /// The privilege levels that were counted.
    pub scope: Scope,
}

/// The privilege levels that an event counts. It displays as perf's modifier: `:u`.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) enum Scope {
    /// User and kernel code.
    All,
    /// User code only.
    User,
    /// Kernel code only.
    Kernel,
    /// A rarer restriction, as modifier letters: `h` (hypervisor), `G` (guests), `I` (not while idle).
    Other(String),
}

impl EventName {
    /// Reads a name as perf, simpleperf, libpfm, Fuchsia or Valgrind spells it.
    pub fn parse(name: &str) -> Self {
        let name = name.trim();
        let name = name.rsplit_once("::").map_or(name, |(_libpfm_pmu, event)| event);
        let mut letters = String::new();
        let Some((front, (terms, modifiers))) =
            name.split_once('/').and_then(|(front, rest)| Some((front, rest.rsplit_once('/')?)))
        else {
            let base = canonical(without_modifiers(name, &mut letters));
            return EventName::new(None, base, &letters);
        };
        letters.push_str(modifiers);
        let counts = |term: &&str| !term.is_empty() && !RECORDING_TERMS.contains(&term.split('=').next().unwrap_or(""));
        let terms = terms.split(',').map(str::trim).filter(counts).map(|term| without_modifiers(term, &mut letters));
        let terms: Vec<String> = terms.map(with_decimal_cmask).collect();
        let (front, terms) = (without_modifiers(front, &mut letters), terms.join(","));
        let core_type = is_core_type(front).then(|| front.to_owned());
        let base = if terms.is_empty() {
            canonical(front)
        } else if core_type.is_some() || matches!(front, "cpu" | "armv8_pmuv3" | "software") {
            canonical(&terms)
        } else {
            format!("{}/{}/", canonical(front), terms.to_lowercase())
        };
        EventName::new(core_type, base, &letters)
    }

    fn new(core_type: Option<String>, base: String, letters: &str) -> Self {
        // With `R`, perf reports the event's mean retirement latency, and not its count.
        let base = if letters.contains('R') { base + ":R" } else { base };
        EventName { core_type, base, scope: Scope::of(letters) }
    }

    /// Reads an event's name, where `alias` says what it really counts.
    pub fn with_alias(name: &str, alias: Option<&str>) -> Self {
        let name = EventName::parse(name);
        EventName { base: alias.map_or(name.base, |alias| EventName::parse(alias).base), ..name }
    }

    /// Whether it is one of the kernel's software events.
    pub(crate) fn is_counted_by_kernel(&self) -> bool {
        SOFTWARE.iter().any(|names| names[0] == self.base)
    }

    /// Whether each type of core has its own counter for this event.
    pub(crate) fn is_counted_by_cores(&self) -> bool {
        self.base.starts_with("topdown-") || HARDWARE.iter().any(|names| names[0] == self.base)
    }
}

/// Whether this is one of perf's generic events, as perf spells it.
pub(crate) fn is_common_event(name: &str) -> bool {
    let hardware = HARDWARE.iter().map(|names| &names[0]);
    hardware.chain(SOFTWARE.iter().copied().flatten()).any(|known| known.eq_ignore_ascii_case(name))
}

/// Formulas spell one counter mask as `cmask=6` and as `cmask=0x6`.
fn with_decimal_cmask(term: &str) -> String {
    let mask = term.strip_prefix("cmask=0x").and_then(|digits| u8::from_str_radix(digits, 16).ok());
    mask.map_or_else(|| term.into(), |mask| format!("cmask={mask}"))
}

fn is_core_type(pmu: &str) -> bool {
    pmu != "armv8_pmuv3"
        && (matches!(pmu, "cpu_core" | "cpu_atom" | "cpu_lowpower")
            || ["armv7_", "armv8_", "armv9_", "apple_"].iter().any(|family| pmu.starts_with(family)))
}

/// Moves perf's `:upp` and libpfm's `:u=1:k=0` from the end of `name` into `letters`.
fn without_modifiers<'a>(mut name: &'a str, letters: &mut String) -> &'a str {
    while let Some((stem, last)) = name.rsplit_once(':') {
        letters.push_str(match last.split_once('=') {
            None if last == "U" => "u",
            None if last == "K" => "k",
            None if last.chars().all(|letter| MODIFIERS.contains(letter)) && !is_unit_mask(stem, last) => last,
            // Declining one level leaves the other.
            Some(("u" | "U", "1") | ("k" | "K", "0")) => "u",
            Some(("k" | "K", "1") | ("u" | "U", "0")) => "k",
            Some(("h", "1")) => "h",
            Some(("h" | "e", "0")) => "",
            Some((key, _)) if RECORDING_TERMS.contains(&key) => "",
            _ => break,
        });
        name = stem;
    }
    name
}

/// Whether `word` is the unit mask of libpfm's `UNC_M_CAS_COUNT:RD`, although perf has such modifiers.
fn is_unit_mask(stem: &str, word: &str) -> bool {
    let is_capitals = |text: &str| !text.contains(char::is_lowercase);
    is_capitals(stem) && !stem.contains(['.', ':']) && is_capitals(word) && word != "P"
}

fn canonical(name: &str) -> String {
    // perf's spellings come first: its `LLC-misses` counts only loads, while libpfm's `LLC_MISSES` is `cache-misses`.
    let name = usual_spelling(name).as_deref().unwrap_or(name).to_lowercase();
    let plain = name.replace('_', "-").replace(':', ".");
    let plain = PREFIXES.iter().find_map(|prefix| plain.strip_prefix(prefix)).unwrap_or(&plain);
    HARDWARE.iter().chain(SOFTWARE).find(|names| names.contains(&plain)).map_or(name, |names| names[0].into())
}

impl Scope {
    pub(crate) fn of(letters: &str) -> Self {
        let has = |letter: &char| letters.contains(*letter);
        let levels = if has(&'u') && has(&'k') { "" } else { "ukh" };
        let guest = if has(&'H') { "" } else { "G" };
        let kept: String = levels.chars().chain(guest.chars()).chain(['I']).filter(has).collect();
        match kept.as_str() {
            "" => Scope::All,
            "u" => Scope::User,
            "k" | "kh" => Scope::Kernel,
            _ => Scope::Other(kept),
        }
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Scope::All => Ok(()),
            Scope::User => f.write_str(":u"),
            Scope::Kernel => f.write_str(":k"),
            Scope::Other(letters) => write!(f, ":{letters}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_event_are_equal() {
        for (name, core_type, base, scope) in [
            ("cpu-cycles", None, "cycles", ""),
            ("unhalted_core_cycles", None, "cycles", ""),
            ("perf::PERF_COUNT_HW_CPU_CYCLES:u=1:k=0", None, "cycles", ":u"),
            ("INST_RETIRED:ANY_P", None, "instructions", ""),
            ("raw-inst-retired:k", None, "instructions", ":k"),
            ("cycles:ppp", None, "cycles", ""),
            ("cycles:uppH", None, "cycles", ":u"),
            ("cycles:ku", None, "cycles", ""),
            ("cycles:Gu", None, "cycles", ":uG"),
            ("cycles/period=10/u", None, "cycles", ":u"),
            ("cpu/branch-instructions,period=10/P", None, "branches", ""),
            ("cpu/event=0x3C,period=10/", None, "event=0x3c", ""),
            ("cpu_atom/cycles:u/", Some("cpu_atom"), "cycles", ":u"),
            ("cpu_core/cycles/:k", Some("cpu_core"), "cycles", ":k"),
            ("armv8_cortex_a53/l1d_cache_refill/", Some("armv8_cortex_a53"), "l1-dcache-load-misses", ""),
            ("arm_dsu_0/cycles/", None, "arm_dsu_0/cycles/", ""),
            ("msr/tsc/u", None, "msr/tsc/", ":u"),
            ("sched:sched_switch", None, "sched:sched_switch", ""),
            ("instructions:k=0", None, "instructions", ":u"),
            ("CYCLES:u=0", None, "cycles", ":k"),
            ("CYCLES:U", None, "cycles", ":u"),
            ("INST_RETIRED.ANY:SD", None, "instructions", ""),
            ("UNC_M_CAS_COUNT:RD", None, "unc_m_cas_count:rd", ""),
            ("L2_LINES_IN:I:u", None, "l2_lines_in:i", ":u"),
            ("UOPS_ISSUED:ANY:c=1:e=1", None, "uops_issued:any:c=1:e=1", ""),
            ("LLC-misses", None, "llc-load-misses", ""),
            ("LLC_MISSES", None, "cache-misses", ""),
            ("LLC-refs:u", None, "llc-loads", ":u"),
            ("L2-read-miss", None, "llc-load-misses", ""),
            ("l1d-misses", None, "l1-dcache-load-misses", ""),
            ("L1-dcache-misses-write", None, "l1-dcache-store-misses", ""),
            ("Data-TLB-access", None, "dtlb-loads", ""),
            ("bpu-misses", None, "branch-load-misses", ""),
            ("branch-misses", None, "branch-misses", ""),
            ("faults", None, "page-faults", ""),
        ] {
            let parsed = EventName::parse(name);
            let got = (parsed.core_type.as_deref(), parsed.base.as_str(), parsed.scope.to_string());
            assert_eq!(got, (core_type, base, scope.to_owned()), "{name}");
        }
    }
}
