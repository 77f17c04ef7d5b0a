//! Says what an input is that users may well try and we do not read, and what to do instead.

use std::sync::LazyLock;

use regex::bytes::{RegexSet, RegexSetBuilder};

const PROGRAM: &str = "it is a program or library, not a recording; `cpuperf-import stat -- PROGRAM` counts one, \
                       and `cpuperf-import record -- PROGRAM` samples it";
const ARCHIVE: &str = "it is an archive; unpack it, and give the recordings that are in it";
const UNKNOWN: &str = "it is no recording that this program knows; it reads perf.data, the text of `perf stat`, \
                       Fuchsia cpuperf buffers, Google Benchmark reports, Cachegrind and Callgrind files, and its own tallies";

/// The titles of `perf stat --metric-only`, and its rows of `-j`.
const METRICS_ONLY: &str = concat!(
    r#""metric-value"|^#\s+time\s|^\{"interval" : |^ ?time[,;\t].*\s+\d+\.\d{9}[,;\t]"#,
    r"|^(cpu|comm-pid|node|(core|cache|cluster|die|socket)[,;\t]cpus)[,;\t].*\s+(CPU\d|[SN]\d|.+-\d+[,;\t])",
    r#"|(^|[,;\t"])[% ]*(GHz|CPUs utilized|insn per cycle|[\w -]*of all [\w -]+|tma_\w+)([,;\t]|" : ")"#,
);

/// An offset, the bytes that stand there, and the advice.
const SIGNATURES: &[(usize, &[u8], &str)] = &[
    (0, b"\x7fELF", PROGRAM),
    (0, b"\xcf\xfa\xed\xfe", PROGRAM),
    (0, b"MZ\x90\0", PROGRAM),
    (0, b"PK\x03\x04", "it is a zip archive; unpack it with `unzip`, and give the recordings that are in it"),
    (257, b"ustar", "it is a tar archive; unpack it with `tar xf`, and give the recordings that are in it"),
    (0, b"7z\xbc\xaf\x27\x1c", ARCHIVE),
    (0, b"Rar!\x1a\x07", ARCHIVE),
    (
        0,
        b"\xfd7zXZ\0",
        "it is compressed with xz, and only gzip and zstd are read; pipe it in: `xz -dc FILE | cpuperf-import -`",
    ),
    (
        4,
        b"1AY&SY",
        "it is compressed with bzip2, and only gzip and zstd are read; pipe it in: `bzip2 -dc FILE | cpuperf-import -`",
    ),
    (
        0,
        b"\x04\x22\x4d\x18",
        "it is compressed with LZ4, and only gzip and zstd are read; pipe it in: `lz4 -dc FILE | cpuperf-import -`",
    ),
    (
        0,
        b"PERFFILE",
        "it is a perf.data in the first format (PERFFILE, up to Linux 3.3), which is not read; record again with a newer perf",
    ),
    (0, b"SIMPLEPERF", "it is the output of `simpleperf report-sample`; give the perf.data that it was made from"),
    (
        0,
        b"\x10\x00\x04\x46\x78\x54\x16\x00",
        "it is a Fuchsia trace (FXT), which ui.perfetto.dev opens as it is; give the .cpuperf buffers instead",
    ),
    (
        0,
        b"\x17\x08\x44tracing",
        "it is a trace-cmd recording, which holds no counters; record with `perf record` instead",
    ),
    (0, b"version https://git-lfs", "it is a Git LFS pointer, not the file itself; fetch that with `git lfs pull`"),
];

/// A pattern for the beginning of the input, and the advice. The first match wins.
const CONTENTS: &[(&str, &str)] = &[
    (
        r"\A\s*\z",
        "it holds only blank space; `perf stat` writes to standard error, so save it with `-o FILE` or `2> FILE`, \
         and without --metric-only",
    ),
    (r#""cpuperf-[a-z]+/[0-9]"#, "it is a report of this program that cannot be read back; only a tally in JSON can"),
    (
        r#""traceEvents"|\A\s*\[\s*\{[^}]*"ph"\s*:"#,
        "it is a Chrome JSON trace, which ui.perfetto.dev opens as it is; to see it beside counters, convert it together with a recording",
    ),
    (
        r#""linux-perf-json-version""#,
        "it is the output of `perf data convert --to-json`; give the perf.data that it was made from",
    ),
    (
        r#""(preprocessedProfileVersion|stringTable|stringArray)""#,
        "it is a Firefox Profiler (samply) profile, which profiler.firefox.com opens; give a perf.data instead",
    ),
    (
        r#""(configs|output_path_prefix|session_result_spec_path)"\s*:"#,
        "it is a Fuchsia .cpspec, which says what to record; give the .cpuperf buffers, with this file beside them",
    ),
    (
        r#"\A\s*\{\s*"results"\s*:"#,
        "it is a hyperfine report, which holds no counters; `cpuperf-import stat -- COMMAND` counts a command",
    ),
    (
        r"^==\d+== (Cachegrind|Callgrind)",
        "it is Valgrind's log; give the cachegrind.out.PID or callgrind.out.PID that the run wrote",
    ),
    (r"PROGRAM TOTALS", "it is the output of cg_annotate or callgrind_annotate; give the file that it was made from"),
    (
        r"^Benchmark +Time +CPU +Iterations|^name,iterations,real_time",
        "it is Google Benchmark's CSV, or its table without rows; save the JSON report with --benchmark_out=FILE, and give that",
    ),
    (
        r"^# (Samples: |Overhead|Total Lost Samples)",
        "it is the text of `perf report`; give the perf.data that it was made from",
    ),
    (r"^# tracer: ", "it is ftrace text, which holds no counters and which ui.perfetto.dev opens as it is"),
    (
        r"^[^\n]{1,40} \d+(/\d+)? +(\[\d+\] +)?\d+\.\d{6,9}: ",
        "it is the text of `perf script`; give the perf.data that it was made from",
    ),
    (
        r"perf_event_paranoid|No permission to enable|^event syntax error|^ Usage: perf |Workload failed|perf not found for kernel|perf: (command )?not found",
        "it holds an error message of perf, and no counts; read the file to see what stopped `perf stat`",
    ),
    (r"^\[ perf record: ", "it holds the messages of `perf record`; give the perf.data that it wrote"),
    (
        METRICS_ONLY,
        "it is `perf stat` text with no counts, and no metrics that can be read; record without --metric-only",
    ),
    (
        r"^\s*[\d,.]+ +(task-clock|cycles|instructions)\b",
        "its counts cannot be told from a program's own output; if they are rows of `perf stat`, keep the report's heading or last line",
    ),
    (
        r"^[\d. ,]+[,;](msec[,;]|[,;])?(task-clock|cpu-clock|cycles|instructions|page-faults|cs|context-switches|branches|cache-[a-z]+)(:[a-z]+)?\r?$",
        "its counts lack the run times of `perf stat -x`, and so cannot be told from a program's own output; perf prints those from version 4.1 on",
    ),
    (
        r"^# started on ",
        "`perf stat` began it and wrote no counts; it may have been killed, be running still, or have had --metric-only",
    ),
    (
        r"\A([^\n;]+(;[^\n;]+)+ \d+\r?\n){2}",
        "it holds folded stacks, which are for flame graph tools; give the perf.data that they were made from",
    ),
    (
        r"(?s)\A[\x0a\x48].{0,64}[\x00-\x08\x10-\x1a]",
        "it looks like a Perfetto trace or a pprof profile, which ui.perfetto.dev opens as it is; give the recording that it was made from",
    ),
];

/// The advice for a file whose first bytes show that it is none of ours.
pub(super) fn by_signature(head: &[u8]) -> Option<&'static str> {
    let stands_at = |offset: usize, bytes: &[u8]| head.get(offset..).is_some_and(|rest| rest.starts_with(bytes));
    SIGNATURES.iter().find(|(offset, bytes, _)| stands_at(*offset, bytes)).map(|(.., advice)| *advice)
}

/// The advice for an input in which no counts were found.
pub(super) fn by_content(head: &[u8]) -> &'static str {
    static PATTERNS: LazyLock<RegexSet> = LazyLock::new(|| {
        let patterns = CONTENTS.iter().map(|(pattern, _)| pattern);
        RegexSetBuilder::new(patterns).unicode(false).multi_line(true).build().expect("the patterns are valid")
    });
    PATTERNS.matches(head).iter().next().map_or(UNKNOWN, |first| CONTENTS[first].1)
}
