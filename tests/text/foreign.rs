//! Inputs that are none of ours.

use crate::common::cpuperf;
use crate::reading::{sample, try_read};

#[test]
fn the_message_says_what_the_input_is() {
    let tar = [&[0; 257][..], b"ustar\0", &sample("appended.csv")].concat();
    let cases: [(&[u8], &str); 24] = [
        (b"PK\x03\x04....", "zip archive"),
        (&tar, "tar archive"),
        (b"\xfd7zXZ\0\0\x04", "xz -dc"),
        (b"BZh91AY&SY...", "bzip2 -dc"),
        (b"PERFFILE\x68\0\0\0", "first format"),
        (b"\x0a\x09\x50\x01\x32\x05\x0a\x03\x08\x06\x10", "Perfetto trace"),
        (b"{\"traceEvents\": [{\"ph\": \"C\"}]}", "Chrome JSON trace"),
        (b"[{\"name\": \"a\", \"ph\": \"X\"}]", "Chrome JSON trace"),
        (b"{\"schema\": \"cpuperf-branches/1\"}", "cannot be read back"),
        (b"// spec\n{\"configs\": [{\"events\": []}]}", ".cpspec"),
        (b"            demo  4242 [001]  81.123456:     250000 cpu-clock:  401132 spin+0xc (demo)\n", "perf script"),
        (b"# Samples: 4K of event 'cycles'\n# Overhead  Command\n    99.10%  demo\n", "perf report"),
        (b"main;work;spin 120\nmain;work 3\n", "folded stacks"),
        (&sample("callgrind.log"), "Valgrind's log"),
        (b"Benchmark        Time             CPU   Iterations\n", "--benchmark_out"),
        (b"Error:\nConsider adjusting /proc/sys/kernel/perf_event_paranoid\n", "error message of perf"),
        (b"--interval-clear does not work with output\n\n Usage: perf stat [<options>]\n", "error message of perf"),
        (b"# started on Sat Jan  2 07:12:51 2027\n\n", "wrote no counts"),
        (b" Performance counter stats for 'x':\n\n 1.000000000 seconds time elapsed\n", "--null"),
        (b"1,234 cycles\n", "keep the report's heading"),
        (b"1234,,cycles:u\n", "from version 4.1 on"),
        (b"\n\n", "blank space"),
        (b"name,age\n1,bob,30,99.50\n", "no recording that this program knows"),
        (b"{\"context\": {\"mhz_per_cpu\": 1}, \"benchmarks\": [\n]\n}", "no benchmark ran"),
    ];
    for (input, want) in cases {
        let message = try_read(input).unwrap_err();
        assert!(message.contains(want), "{want}: {message}");
    }
}

/// The first are from perf 6.1 without a PMU. The rest follow `stat-display.c` of Linux 6.12.
#[test]
fn metric_only_without_figures_is_named_in_every_form() {
    for text in [
        "\n\n",
        "# started on Sat Jan  2 07:12:51 2027\n\n\n\n",
        " time,\n     0.100164900,\n     0.200449871,,,\n",
        "cpu,\nCPU0;\nCPU1;\n",
        " time,socket,cpus\n     0.100147295,S0,2,\n",
        "#           time \n     0.100243989 \n",
        "{}\n{\"interval\" : 0.100218732}\n",
    ] {
        assert!(try_read(text).unwrap_err().contains("--metric-only"), "{text}");
    }
    for text in ["model name\t: Xeon @ 2.20GHz\n", "time,size\n1.5,3\n", "cpu,load\n0,3\n"] {
        assert!(try_read(text).unwrap_err().contains("no recording that"), "{text}");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_program_is_refused_with_the_command_that_measures_it() {
    let refusal = cpuperf().args(["tally", env!("CARGO_BIN_EXE_cpuperf-import")]).assert().code(2);
    assert!(String::from_utf8_lossy(&refusal.get_output().stderr).contains("stat -- PROGRAM"));
}
