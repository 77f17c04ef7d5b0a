//! The record types of perf.data. Those below 64 are the kernel's.

pub const MMAP: u32 = 1;
pub const LOST: u32 = 2;
pub const COMM: u32 = 3;
pub const EXIT: u32 = 4;
pub const THROTTLE: u32 = 5;
pub const UNTHROTTLE: u32 = 6;
pub const FORK: u32 = 7;
pub const SAMPLE: u32 = 9;
pub const MMAP2: u32 = 10;
pub const LOST_SAMPLES: u32 = 13;
pub const SWITCH: u32 = 14;
pub const SWITCH_CPU_WIDE: u32 = 15;
pub const KSYMBOL: u32 = 17;
pub const BPF_EVENT: u32 = 18;
pub const CALLCHAIN_DEFERRED: u32 = 22;

pub const ATTR: u32 = 64;
pub const TRACING_DATA: u32 = 66;
pub const BUILD_ID: u32 = 67;
pub const FINISHED_ROUND: u32 = 68;
pub const AUXTRACE: u32 = 71;
pub const THREAD_MAP: u32 = 73;
pub const CPU_MAP: u32 = 74;
pub const STAT_CONFIG: u32 = 75;
pub const STAT: u32 = 76;
pub const STAT_ROUND: u32 = 77;
pub const EVENT_UPDATE: u32 = 78;
pub const FEATURE: u32 = 80;
pub const COMPRESSED: u32 = 81;
pub const COMPRESSED2: u32 = 83;

/// From here on the types are simpleperf's, and `misc` holds the high half of a 32-bit size.
pub const SIMPLEPERF: u32 = 32768;
pub const SIMPLEPERF_KERNEL_SYMBOLS: u32 = 32769;
pub const SIMPLEPERF_SPLIT: u32 = 32772;
pub const SIMPLEPERF_SPLIT_END: u32 = 32773;
pub const SIMPLEPERF_EVENT_ID: u32 = 32774;
pub const SIMPLEPERF_TRACING_DATA: u32 = 32777;

/// Whether a recorder could have written this type. Unknown types in these ranges are skipped.
pub fn is_plausible(kind: u32) -> bool {
    matches!(kind, 1..256 | SIMPLEPERF..33024)
}

/// Whether a record describes the recording, and so must be seen before the records that it describes.
pub fn is_description(kind: u32) -> bool {
    matches!(
        kind,
        ATTR | TRACING_DATA
            | BUILD_ID
            | THREAD_MAP
            | CPU_MAP
            | STAT_CONFIG
            | EVENT_UPDATE
            | FEATURE
            | SIMPLEPERF_KERNEL_SYMBOLS
            | SIMPLEPERF_EVENT_ID
            | SIMPLEPERF_TRACING_DATA
    )
}
