//! The events that the kernel names alike on every CPU.

use super::code::{AttrCode, kind, with_modifiers};

/// Each event's spellings, by `config`. The first is the one that perf prints.
const HARDWARE: [&[&str]; 10] = [
    &["cycles", "cpu-cycles"],
    &["instructions"],
    &["cache-references"],
    &["cache-misses"],
    &["branches", "branch-instructions"],
    &["branch-misses"],
    &["bus-cycles"],
    &["stalled-cycles-frontend", "idle-cycles-frontend"],
    &["stalled-cycles-backend", "idle-cycles-backend"],
    &["ref-cycles"],
];

const SOFTWARE: [&[&str]; 12] = [
    &["cpu-clock"],
    &["task-clock"],
    &["page-faults", "faults"],
    &["context-switches", "cs"],
    &["cpu-migrations", "migrations"],
    &["minor-faults"],
    &["major-faults"],
    &["alignment-faults"],
    &["emulation-faults"],
    &["dummy"],
    &["bpf-output"],
    &["cgroup-switches"],
];

/// A cache event's `config` is cache | operation << 8 | result << 16.
const CACHES: [&[&str]; 7] = [
    &["L1-dcache", "l1-d", "l1d", "L1-data"],
    &["L1-icache", "l1-i", "l1i", "L1-instruction"],
    &["LLC", "L2"],
    &["dTLB", "d-tlb", "Data-TLB"],
    &["iTLB", "i-tlb", "Instruction-TLB"],
    &["branch", "bpu", "btb", "bpc"],
    &["node"],
];

/// The singular goes before `-misses`, and the plural stands alone.
const OPERATIONS: [&[&str]; 3] = [
    &["load", "loads", "read"],
    &["store", "stores", "write"],
    &["prefetch", "prefetches", "speculative-read", "speculative-load"],
];

/// What Arm's architecture calls the generic events.
#[cfg(target_os = "linux")]
pub(super) const ARM_NAMES: [(&str, &str); 19] = [
    ("cycles", "cpu_cycles"),
    ("instructions", "inst_retired"),
    ("cache-references", "l1d_cache"),
    ("cache-misses", "l1d_cache_refill"),
    ("branches", "br_retired"),
    ("branch-misses", "br_mis_pred"),
    ("bus-cycles", "bus_cycles"),
    ("stalled-cycles-frontend", "stall_frontend"),
    ("stalled-cycles-backend", "stall_backend"),
    ("L1-dcache-loads", "l1d_cache"),
    ("L1-dcache-load-misses", "l1d_cache_refill"),
    ("L1-icache-loads", "l1i_cache"),
    ("L1-icache-load-misses", "l1i_cache_refill"),
    ("LLC-loads", "ll_cache_rd"),
    ("LLC-load-misses", "ll_cache_miss_rd"),
    ("dTLB-loads", "l1d_tlb"),
    ("dTLB-load-misses", "l1d_tlb_refill"),
    ("iTLB-loads", "l1i_tlb"),
    ("iTLB-load-misses", "l1i_tlb_refill"),
];

/// Names an event for which a recording stores only a code. Where possible, perf accepts the name.
///
/// It reads no table and nothing from this machine, so a PMU that is known only by number shows as `pmu8/cycles/`.
pub fn name_of_attr(code: &AttrCode) -> String {
    let AttrCode { kind, config, config1, config2, .. } = *code;
    let extras = [("config1", config1), ("config2", config2)];
    let extras: String =
        extras.iter().filter(|(_, value)| *value != 0).map(|(term, value)| format!(",{term}={value:#x}")).collect();
    let name = match (kind, generic_name(kind, config)) {
        (_, Some(name)) if config >> 32 == 0 => name,
        (_, Some(name)) => format!("pmu{}/{name}/", config >> 32),
        (kind::RAW, _) if extras.is_empty() => format!("r{config:x}"),
        (kind::RAW, _) => format!("cpu/config={config:#x}{extras}/"),
        (kind::SOFTWARE, _) => format!("software/config={config}/"),
        (kind::TRACEPOINT, _) => format!("tracepoint/config={config}/"),
        (kind::BREAKPOINT, _) => format!("mem:{config1:#x}"),
        _ => format!("pmu{kind}/config={config:#x}{extras}/"),
    };
    with_modifiers(&name, &code.modifiers())
}

/// perf's name for a hardware, software or cache event, whichever PMU `config` names.
pub(super) fn generic_name(kind: u32, config: u64) -> Option<String> {
    let event = config as u32 as usize;
    match kind {
        kind::HARDWARE => Some(HARDWARE.get(event)?[0].into()),
        kind::SOFTWARE if config >> 32 == 0 => Some(SOFTWARE.get(event)?[0].into()),
        kind::CACHE => {
            let (cache, operation) = (CACHES.get(event & 0xff)?[0], OPERATIONS.get(event >> 8 & 0xff)?);
            match event >> 16 {
                0 => Some(format!("{cache}-{}", operation[1])),
                1 => Some(format!("{cache}-{}-misses", operation[0])),
                _ => None,
            }
        }
        _ => None,
    }
}

/// The `type` and `config` of a generic event, by any of perf's spellings or the kernel's constant.
pub(super) fn generic_code(name: &str) -> Option<AttrCode> {
    let name = name.to_ascii_lowercase();
    let constant = ["perf_count_hw_", "perf_count_sw_"].iter().find_map(|prefix| name.strip_prefix(prefix));
    let name = constant.map_or(name.clone(), |constant| constant.replace('_', "-"));
    let position = |events: &[&[&str]]| events.iter().position(|spellings| spellings.contains(&name.as_str()));
    let (kind, config) = None
        .or_else(|| Some((kind::HARDWARE, position(&HARDWARE)?)))
        .or_else(|| Some((kind::SOFTWARE, position(&SOFTWARE)?)))
        .or_else(|| Some((kind::CACHE, cache_config(&name)?)))?;
    Some(AttrCode::new(kind, config as u64))
}

/// The name that perf prints for a generic event, given any spelling that perf accepts for it.
pub(crate) fn usual_spelling(name: &str) -> Option<String> {
    generic_code(name).and_then(|code| generic_name(code.kind, code.config))
}

/// The names of all generic events, with their `type`.
pub(super) fn generic_names() -> impl Iterator<Item = (String, u32)> {
    let caches = (0..CACHES.len()).flat_map(|cache| {
        let operations = (0..OPERATIONS.len()).filter(move |&operation| has_operation(cache, operation));
        operations.flat_map(move |operation| [0, 1 << 16].map(|misses| (kind::CACHE, cache | operation << 8 | misses)))
    });
    let plain = [(kind::HARDWARE, HARDWARE.len()), (kind::SOFTWARE, SOFTWARE.len())];
    let plain = plain.into_iter().flat_map(|(kind, count)| (0..count).map(move |config| (kind, config)));
    plain.chain(caches).filter_map(|(kind, config)| Some((generic_name(kind, config as u64)?, kind)))
}

/// Reads `cache[-operation][-result]`. As in perf, the defaults are loads and accesses.
fn cache_config(name: &str) -> Option<usize> {
    const RESULTS: [&[&str]; 2] = [&["refs", "reference", "ops", "access"], &["misses", "miss"]];
    let dashed = format!("{name}-");
    let mut rest = dashed.as_str();
    let mut take = |choices: &[&[&str]]| {
        let spellings = choices.iter().enumerate().flat_map(|(index, all)| all.iter().map(move |one| (index, one)));
        let (index, after) = spellings
            .filter_map(|(index, one)| Some((index, rest.strip_prefix(&format!("{}-", one.to_ascii_lowercase()))?)))
            .next()?;
        rest = after;
        Some(index)
    };
    let (cache, operation, result) = (take(&CACHES)?, take(&OPERATIONS), take(&RESULTS).unwrap_or(0));
    // perf also takes the result before the operation.
    let operation = operation.or_else(|| take(&OPERATIONS)).unwrap_or(0);
    (rest.is_empty() && has_operation(cache, operation)).then_some(cache | operation << 8 | result << 16)
}

/// Nothing stores to the instruction side, and only its first-level cache prefetches.
fn has_operation(cache: usize, operation: usize) -> bool {
    match CACHES[cache][0] {
        "L1-icache" => operation != 1,
        "iTLB" | "branch" => operation == 0,
        _ => true,
    }
}
