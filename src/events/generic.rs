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

/// The name of an event that a recording stores without one, in a form that perf accepts where there is one.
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
