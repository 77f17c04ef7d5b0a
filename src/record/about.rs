//! Facts about a recording and its runs.

use std::collections::BTreeMap;

use super::stored::StoredFiles;
use super::{EventId, Nanos};

/// What is known of a recording as a whole. Whatever it does not state stays empty.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct About {
    /// The kind of input.
    pub format: Format,
    /// The earliest time in the recording, from sources that do not deliver it first.
    pub begin: Option<Nanos>,
    /// The clock of its times, by Linux's number: 1 is `CLOCK_MONOTONIC`. perf's default clock has none.
    pub clock_id: Option<i32>,
    /// One instant, on that clock and on the wall clock.
    pub wall_clock: Option<(Nanos, Nanos)>,
    /// The processor's marketing name.
    pub cpu_model: Option<String>,
    /// The processor's id as perf writes it, such as `GenuineIntel-6-55-4`.
    pub cpuid: Option<String>,
    /// The architecture, as `uname -m` prints it.
    pub arch: Option<String>,
    /// The recorded machine's name.
    pub hostname: Option<String>,
    /// The recorded kernel, as `uname -r` prints it.
    pub kernel_release: Option<String>,
    /// Where each CPU sits, by CPU number.
    pub topology: BTreeMap<u32, CpuPlace>,
    /// The recorded kernel's symbols in the format of `/proc/kallsyms`, if the recording embeds them.
    pub kallsyms: Option<String>,
    /// The paths and build ids that its header lists. perf lists the files that samples hit.
    pub build_ids: Vec<(String, Vec<u8>)>,
    /// The symbols of programs and libraries, if the recording embeds them.
    pub stored_files: StoredFiles,
}

/// The kinds of input.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Format {
    /// Fuchsia cpuperf buffers.
    Fuchsia,
    /// `perf record` or simpleperf.
    PerfData,
    /// `perf stat`, as text or recorded.
    PerfStat,
    /// Google Benchmark's JSON report.
    GoogleBenchmark,
    /// Cachegrind or Callgrind output.
    Valgrind,
    /// A saved tally.
    Tally,
    /// Counters read by this program or its caller.
    #[default]
    Live,
}

/// Where a CPU sits in its machine.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct CpuPlace {
    /// The core's number within its die.
    pub core: Option<u32>,
    /// The die's number within its socket.
    pub die: Option<u32>,
    /// The socket's number.
    pub socket: Option<u32>,
    /// The NUMA node's number.
    pub node: Option<u32>,
}

/// What is known of a run once it has ended.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Run {
    /// The case of a suite that it belongs to.
    pub case: Option<String>,
    /// The measured command.
    pub command: Option<String>,
    /// The command's exit status; 128 plus the signal if one killed it.
    pub exit_status: Option<i32>,
    /// Whether the recording holds only a part of the command's run, though the recorder finished it in good order.
    pub partial: bool,
    /// The wall time, if the recording states it. Otherwise its timestamps tell.
    pub elapsed: Option<Nanos>,
    /// How many repetitions a report of means (`perf stat -r`) stands for.
    pub repeats: Option<u32>,
    /// The spread that the report states, as a fraction of each event's mean. perf's is the standard error.
    pub relative_stddev: Vec<(EventId, f64)>,
}
