//! `perf stat` text: our own recordings, and layouts written after perf's source where no machine at hand prints them.

use cpuperf_import::record::{EventId, Status, Timing};

use crate::common::testdata;
use crate::reading::{assert_close, read, sample, sample_text, try_read};

const INTERVALS: [&str; 3] = ["per-cpu-intervals.txt", "per-cpu-intervals.csv", "per-cpu-intervals.json"];

fn report(rows: &str) -> String {
    format!("\n Performance counter stats for 'demo':\n\n{rows}\n\n       2.000000000 seconds time elapsed\n\n")
}

#[test]
fn one_recording_reads_alike_in_every_form_and_locale() {
    let plain = sample_text("locales/C-comma.csv");
    let want: Vec<f64> = plain.lines().filter_map(|line| line.split(',').next()?.parse().ok()).collect();
    let files: Vec<_> = testdata("text/locales").read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    assert_eq!((files.len(), want.len()), (18, 3));
    for path in files {
        let got = read(std::fs::read(&path).unwrap());
        let names: Vec<&str> = got.events.iter().map(|event| event.name.as_str()).collect();
        assert_eq!(names, ["task-clock", "page-faults", "context-switches", "cycles"], "{path:?}");
        let values: Vec<f64> = got.rows.iter().map(|row| (row.value.unwrap() * 100.0).round() / 100.0).collect();
        assert_eq!(values, want, "{path:?}");
        assert_eq!(got.events[3].status_if_silent, Status::NotSupported, "{path:?}");
    }
}

#[test]
fn intervals_add_up_to_the_summary_which_is_not_added() {
    for name in INTERVALS {
        let text = sample_text(name);
        let got = read(&text);
        let summary = text.rsplit_once("page-faults").unwrap().0;
        let want = summary.rsplit([' ', ',', '"']).find_map(|word| word.parse().ok());
        assert_close(got.sum(|row| row.event == 1 && row.place == "1"), want, name);
        assert_eq!(got.runs.len(), 1, "{name}");
        let series: Vec<_> = got.rows.iter().filter(|row| row.event == 0 && row.place == "0").collect();
        assert_eq!(series[0].since, Some(0), "{name}");
        assert!(series.windows(2).all(|pair| pair[1].since == pair[0].time), "{name}");
    }
}

#[test]
fn appended_interval_runs_follow_each_other() {
    for name in INTERVALS {
        let (once, twice) = (read(sample(name)), read(sample(name).repeat(2)));
        let (end, second) = (once.rows.last().unwrap().time, &twice.rows[once.rows.len()..]);
        assert_eq!((twice.runs.len(), second.len(), second[0].since), (2, once.rows.len(), end), "{name}");
        assert_eq!(second.last().unwrap().time, end.map(|end| 2 * end), "{name}");
    }
}

#[test]
fn runs_are_told_from_events_listed_twice() {
    let rows = |names: &str| -> String {
        names.split(' ').enumerate().map(|(at, name)| format!("5,,{name},10{at},100.00,,\n")).collect()
    };
    for (case, text, runs, events) in [
        ("with -o", sample_text("appended.txt"), 3, 2),
        ("with nothing between", sample_text("appended.csv"), 3, 2),
        ("two groups", rows("cycles cs cycles faults"), 1, 4),
        ("two groups, twice", rows("cycles cs cycles faults cycles cs cycles faults"), 2, 4),
        ("after a start line", format!("# started on Sat\n\n{}", rows("cs cs")), 1, 2),
        ("with one run time", "5,,cs,100,100.00,,\n".repeat(2), 1, 2),
        ("a plain run after intervals", format!("1.000000000,90,,cs,7,100.00,,\n{}", rows("cs")), 2, 1),
        ("two forms", sample_text("locales/C.json") + &sample_text("locales/C-comma.csv"), 2, 4),
    ] {
        let got = read(text);
        assert_eq!((got.runs.len(), got.events.len()), (runs, events), "{case}");
    }
}

#[test]
fn a_report_of_means_is_one_run_with_its_noise() {
    let got = read(sample("repeated.txt"));
    assert_eq!((got.runs.len(), got.rows.len(), got.runs[0].repeats), (1, 2, Some(3)));
    assert_eq!(got.runs[0].command.as_deref(), Some("dd if=/dev/zero of=/dev/null bs=64M count=4 status=none"));
    for text in ["41,,cs,2.15%,555,100.00,,\n", "41,,cs,2,15%,555,100,00,,\n", &report("41      cs  ( +-  2.15% )")] {
        assert_eq!(read(text).runs[0].relative_stddev, [(EventId(0), 0.0215)], "{text}");
    }
}

#[test]
fn a_sum_over_cpus_gets_no_noise_from_one_of_them() {
    for text in [
        "CPU0,41,,cs,2.15%,555,100.00,,\nCPU1,9,,cs,40.00%,556,100.00,,\n",
        &report("CPU0     41      cs").replace("':", "' (2 runs):"),
    ] {
        assert_eq!(read(text).runs[0].relative_stddev, [], "{text}");
    }
}

#[test]
fn duration_time_gives_a_run_its_wall_time() {
    let text = "41,,cs,555,100.00,,\n7000123,ns,duration_time,7000123,100.00,,\n";
    assert_eq!(read(text).runs[0].elapsed, Some(7_000_123));
}

#[test]
fn a_run_that_a_signal_ended_has_that_exit_status() {
    let (report, row) = (report("5      cs"), |nanos: u32| format!("5,,cs,{nanos},100.00,,\n"));
    for (text, want) in [
        (format!("demo: Segmentation fault\n{report}{report}"), &[Some(139), None][..]),
        (format!("child: Killed\n{report}"), &[None]),
        (format!("{}demo: Aborted\n{}{}", row(1), row(2), row(3)), &[None, Some(134), None]),
        (format!("1.000000000,{}demo: Killed\n1.500000000,{}", row(1), row(2)), &[Some(137)]),
    ] {
        assert_eq!(read(&text).runs.iter().map(|run| run.exit_status).collect::<Vec<_>>(), want, "{text}");
    }
}

#[test]
fn rows_for_people_are_taken_apart() {
    for (row, want) in [
        ("       1249.500900      task-clock (msec)         #    0.999 CPUs utilized", "task-clock=1249.5009 msec"),
        ("       1708.761321 task-clock                #   11.037 CPUs utilized", "task-clock=1708.761321 msec"),
        ("            41,190 cs                        pod/a  #    0.024 M/sec", "cs (pod/a)=41190"),
        ("             12.50 Joules power/energy-pkg/", "power/energy-pkg/=12.5 Joules"),
        ("          1,024.25 MiB  cas_count_read [uncore_imc_0]", "cas_count_read [uncore_imc_0]=1024.25 MiB"),
        ("S0-D0-L3-ID1        8              1,500      cycles", "S0-D0-L3-ID1 cycles=1500"),
        ("S1-D0-CLS24         2                 15      cycles", "S1-D0-CLS24 cycles=15"),
        ("N1        2      <not counted>      cycles            (0.00%)", "N1 cycles=none"),
        ("S0-D0-C1                  15      cpu/event=0x3c,percore=1/", "S0-D0-C1 cpu/event=0x3c,percore=1/=15"),
        ("  Web Content-1 -4321                  7      cs", "Web Content-1 -4321 cs=7"),
        ("   7z-12                  7      cs", "7z-12 cs=7"),
        ("12 cycles\n5 tests passed", "cycles=12"),
        ("    16,061,923,339      cpu-clock      #     16.0 CPUs  CPUs_utilized", "cpu-clock=16061923339 ns"),
        ("  12      cycles\n          TopdownL1 (cpu_core)       #  20.0 %  tma_retiring   (50.00%)", "cycles=12"),
        ("S0  2    12      cycles\nS0  2          TopdownL1     #  20.0 %  tma_retiring", "S0 cycles=12"),
    ] {
        assert_eq!(read(report(row)).brief(), [want], "{row}");
    }
    assert_eq!(
        read(sample("cgroup.txt")).events.iter().map(|event| event.label()).collect::<Vec<_>>(),
        ["task-clock (/)", "task-clock"]
    );
}

#[test]
fn separated_and_json_rows_are_taken_apart() {
    for (row, want) in [
        (
            "429,,software/config=2,period=1000/u,pod,1002,100.00,4.278,K/sec",
            "software/config=2,period=1000/u (pod)=429",
        ),
        ("7::sched:sched_switch:k:1002:100.00::", "sched:sched_switch:k=7"),
        ("S0-D0,2,22,01,msec,task-clock,22006835,100,00,2,CPUs utilized", "S0-D0 task-clock=22.01 msec"),
        ("a,b-3-77,5,,cs,1002,100.00,,", "a,b-3-77 cs=5"),
        ("summary,5,,cs,1002,100.00,,\nsummary,,,,,0.3,stalled cycles per insn", "cs=5"),
        ("\"1151,67\";\"msec\";\"task-clock\";\"1151673490\";\"100\";\"\";\"\"", "task-clock=1151.67 msec"),
        ("262.204;;cs;929.240.123;100;;", "cs=262204"),
        ("5.0,,cs,1002.0,100.0,,", "cs=5"),
        ("S0-D0-C1,15,,cpu/event=0x3c,percore=1/,1002,100.00,,", "S0-D0-C1 cpu/event=0x3c,percore=1/=15"),
        (r#"{"a": {"b": {"c": {"counter-value" : "5.000000", "unit" : "", "event" : "cs"}"#, "cs=5"),
        ("1,alice,bob,30,99.50\n5,,cs,1002,100.00,,\n1234,cycles", "cs=5"),
        (r#"{"thread" : "a"b-9", "counter-value" : "5,000000", "unit" : "", "event" : "cs"}"#, "a\"b-9 cs=5"),
        (r#"{"core" : "S0-D0-C1""counter-value" : "5.000000", "unit" : "", "event" : "cs", }"#, "S0-D0-C1 cs=5"),
        ("[\n {\n  \"counter-value\": \"5\",\n  \"event\": \"msr\\/tsc\\/\"\n }\n]", "msr/tsc/=5"),
    ] {
        assert_eq!(read(format!("{row}\n")).brief(), [want], "{row}");
    }
}

#[test]
fn the_running_share_is_found_in_every_form() {
    let second_metric =
        "   900      instructions  #  0.47  insn per cycle\n      #  0.30  stalled cycles per insn  (25.00%)";
    for (text, enabled, running) in [
        (report(second_metric), 2_000_000_000, 500_000_000),
        (report("   900 instructions  #  0.47  insns per cycle  ( +-  1.00% ) [25.00%]"), 2_000_000_000, 500_000_000),
        ("     0.400000000     900      instructions     (25,00%)\n".into(), 400_000_000, 100_000_000),
        ("900,,instructions,100,25.00,,\n".into(), 400, 100),
        ("900,,instructions,100,0.00,,\n".into(), 20_000, 100),
    ] {
        assert_eq!(read(&text).rows[0].timing, Some(Timing { enabled, running }), "{text}");
    }
}

#[test]
fn what_logs_and_editors_do_to_a_text_changes_nothing() {
    for name in INTERVALS.into_iter().chain(["appended.txt", "appended.csv", "per-core.txt", "locales/fr_FR.txt"]) {
        let text = sample_text(name);
        let each_line = |before: &str, after: &str| -> Vec<u8> {
            text.lines().flat_map(|line| [before, line, after].concat().into_bytes()).collect()
        };
        for (case, changed) in [
            ("CRLF", each_line("", "\r\n")),
            ("no last line break", text.trim_end().into()),
            ("BOM", format!("\u{feff}{text}").into()),
            ("UTF-16", format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect()),
            ("colours", each_line("\x1b[1;32m", "\x1b[0m\n")),
            ("GitHub", each_line("2027-01-02T10:00:00.1234567Z ", "\n")),
            ("gh", each_line("bench\tRun perf\t2027-01-02T10:00:00.1234567Z ", "\n")),
            ("GitLab", each_line("2027-01-02T10:00:00.123456Z 01E ", "\n")),
            ("Jenkins", each_line("[10:00:00] ", "\n")),
            ("other lines", each_line("3 files, 12 tests passed {\"ok\": 1}\n50%\r", "\n")),
            ("binary output", [&b"\x00\xff\xfe\x80junk\n"[..], &vec![0xc3; 5 << 20], b"\n", text.as_bytes()].concat()),
        ] {
            assert_eq!(try_read(changed), Ok(read(&text)), "{name}: {case}");
        }
    }
}

#[test]
fn a_report_may_have_any_prefix_on_all_its_lines() {
    let text = sample_text("per-core.txt");
    for prefix in ["bench-1  | ", "> ", "// "] {
        assert_eq!(
            read(text.lines().map(|line| format!("{prefix}{line}\n")).collect::<String>()),
            read(&text),
            "{prefix}"
        );
    }
}

#[test]
fn there_may_be_more_appended_runs_than_rows_are_held() {
    let got = read("1,,cs,1001,100.00,,\n2,,faults,1002,100.00,,\n3,,cycles,1003,100.00,,\n".repeat(140_000));
    assert_eq!((got.runs.len(), got.events.len(), got.sum(|_| true)), (140_000, 3, Some(840_000.0)));
}

#[test]
fn a_programs_own_tables_are_no_rows() {
    let tables = "5  step_a 12000 3.50\n1,,bob,30,99.50\nx,,file.txt,12,3\n1234\tcycles\n      1,234  cycles\n\
                  + jq '.[\"counter-value\"]'\n0.250000000 42 items\n";
    for name in ["appended.txt", "per-cpu-intervals.txt", "locales/C.json", "locales/C-semicolon.csv"] {
        assert_eq!(read(format!("{tables}{}{tables}", sample_text(name))), read(sample(name)), "{name}");
    }
}

#[test]
fn output_that_runs_into_a_row_never_changes_its_count() {
    for name in
        INTERVALS.into_iter().chain(["appended.csv", "locales/C.json", "locales/de_DE-comma.csv", "repeated.txt"])
    {
        assert_eq!(read(format!("working...{}", sample_text(name))), read(sample(name)), "{name}");
    }
    for glued in [
        "step 342,,page-faults,1002,100.00,,",
        "v1.25,,page-faults,1002,100.00,,",
        "n=31.00,msec,task-clock,1000000,100.00,,",
    ] {
        let got = try_read(format!("{glued}\n5,,cs,1002,100.00,,\n")).unwrap();
        assert_eq!(got.brief(), ["cs=5"], "{glued}");
        assert!(got.flaw().unwrap().starts_with("line 1: a row cannot be read"), "{glued}");
    }
}
