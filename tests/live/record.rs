//! The `record` command.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use cpuperf_import::read::{Input, ReadOptions};
use cpuperf_import::record::Record;
use rustix::process::Signal;
use rustix::time::{ClockId, clock_gettime};
use tempfile::TempDir;

use super::{assert_faults, event, measuring, run, signal, start, tally_of, touch};

/// The recording, and what we said while making it.
fn record(flags: &str, command: &[&str], status: i32) -> (TempDir, PathBuf, String) {
    let folder = tempfile::tempdir().unwrap();
    let (_, notes) = run(measuring(&format!("record {flags}"), command).current_dir(&folder), status);
    let path = folder.path().join("perf.data");
    (folder, path, notes)
}

fn perf(arguments: &str, path: &Path) -> String {
    run(Command::new("perf").args(arguments.split(' ')).arg("-i").arg(path), 0).0
}

#[test]
#[ignore = "needs perf_event_open and perf"]
fn perf_report_gives_our_totals_for_each_function() {
    let (_folder, path, _) = record("-g -e cpu-clock,page-faults", &[touch(), "3000", "100"], 0);
    let (ours, report) =
        (tally_of(&path, &["--by", "function"]), perf("report --stdio -g none --no-children -F period,sym", &path));
    let sections: Vec<_> = report.split("# Event count (approx.): ").skip(1).collect();
    assert_eq!(sections.len(), 2, "{report}");
    for (section, (name, function)) in sections.into_iter().zip([("cpu-clock", "spin"), ("page-faults", "touch_pages")])
    {
        let first_number = |text: &str| text.split_whitespace().next().unwrap().parse::<u64>().unwrap();
        let row = section.lines().find(|line| line.trim_end().ends_with(&format!("] {function}"))).expect(section);
        assert_eq!(event(&ours, name)["total"], first_number(section));
        assert_eq!(event(&ours, name)["per_function"][function], first_number(row));
    }
    assert!(perf("script -F ip,sym", &path).contains(" main"), "stacks reach the caller");
}

#[test]
#[ignore = "needs perf_event_open"]
fn a_fixed_period_is_kept() {
    let (_folder, path, _) = record("-e page-faults -c 10", &[touch(), "2000", "0"], 0);
    let tally = tally_of(&path, &[]);
    let samples = event(&tally, "page-faults")["samples"].as_u64().unwrap();
    assert!((570..630).contains(&samples), "{samples}");
    assert_eq!(event(&tally, "page-faults")["total"], samples * 10);
}

#[test]
#[ignore = "needs perf_event_open on Linux 6.0"]
fn samples_and_losses_add_up_when_the_buffer_overflows() {
    // The recorder is stopped while the command fills one page many times over, and nothing follows on that CPU.
    let script = format!("kill -STOP $PPID; {} 5000 0; kill -CONT $PPID", touch());
    let (_folder, path, notes) = record("-e page-faults -c 1 --buffer 4K", &["sh", "-c", &script], 0);
    let tally = tally_of(&path, &[]);
    let lost = tally["diagnostics"]["lost_records"].as_u64().unwrap();
    assert!(
        lost > 14_000 && notes.contains(&format!("lost {},{:03} records", lost / 1000, lost % 1000)),
        "{lost}: {notes}"
    );
    assert_faults(&(event(&tally, "page-faults")["total"].as_u64().unwrap() + lost).into(), 15_000);
}

#[test]
#[ignore = "needs perf_event_open as root, and time namespaces"]
fn times_are_on_the_boot_clock_and_carry_a_cpu() {
    let folder = tempfile::tempdir().unwrap();
    // As if the machine had been suspended for a day.
    let seconds = || clock_gettime(ClockId::Boottime).tv_sec as u64 + 86_400;
    let before = seconds();
    let ours = [env!("CARGO_BIN_EXE_cpuperf-import"), "record", "-e", "faults", "-c", "1", "true"];
    run(Command::new("unshare").args(["--time", "--boottime", "86400", "--fork"]).args(ours).current_dir(&folder), 0);
    let mut origins = Vec::new();
    let mut sink = |record: Record<'_>| {
        origins.extend(if let Record::Counts(origin, ..) = record { Some(*origin) } else { None });
        Ok(())
    };
    Input::open(folder.path().join("perf.data")).read(&ReadOptions::default(), &mut sink).unwrap();
    let span = before..=seconds();
    assert!(origins.len() > 20);
    assert!(
        origins.iter().all(|origin| origin.cpu.is_some() && span.contains(&(origin.time.unwrap() / 1_000_000_000)))
    );
}

#[test]
#[ignore = "needs perf_event_open"]
fn a_running_process_gets_its_function_names() {
    let mut subject = start(Command::new(touch()).args(["1000", "0", "wait"]));
    let pid = subject.id();
    let (_folder, path, _) = record(&format!("-e faults -c 1 -p {pid}"), &["sh", "-c", &super::release(pid)], 0);
    assert_faults(&event(&tally_of(&path, &["--by", "function"]), "faults")["per_function"]["touch_pages"], 3000);
    subject.wait().unwrap();
}

#[test]
#[ignore = "needs perf_event_open as root, and perf"]
fn perf_reads_tracepoints_and_whole_machine_recordings() {
    let (_folder, path, _) = record("-a -e sched:sched_process_exit,cpu-clock", &[touch(), "0", "20"], 0);
    let script = perf("script", &path);
    assert!(script.lines().filter(|line| line.contains("sched_process_exit: comm=touch")).count() >= 3, "{script}");
    assert!(script.contains(" spin+0x"));
}

#[test]
#[ignore = "needs perf_event_open"]
fn a_crash_or_an_interrupt_leaves_a_whole_file() {
    let (folder, path, _) = record("-e faults -c 1", &["sh", "-c", "kill -ABRT $$"], 134);
    assert_eq!(tally_of(&path, &[])["complete"], true);
    let mut command = measuring("record -e faults -c 1 -o b.data.gz", &["sh", "-c", "echo; exec sleep 60"]);
    let mut ours = start(command.current_dir(&folder).process_group(0));
    signal(&ours, Signal::INT);
    assert_eq!(ours.wait().unwrap().code(), Some(130));
    assert_eq!(tally_of(&folder.path().join("b.data.gz"), &[])["complete"], true);
}

#[test]
#[ignore = "needs perf_event_open"]
fn branches_without_hardware_are_refused_with_the_cause() {
    let (_folder, path, message) = record("-b -e cpu-clock", &["true"], 2);
    assert!(message.contains("no branch hardware") && !path.exists(), "{message}");
}

#[test]
fn a_profiles_extension_is_refused_before_the_command_runs() {
    let (folder, _, said) = record("-o flame.svg", &["touch", "ran"], 2);
    assert!(said.contains("perf.data -o flame.svg") && folder.path().read_dir().unwrap().count() == 0, "{said}");
}

#[test]
#[ignore = "needs perf_event_open as root"]
fn the_stack_dumps_of_waits_are_not_said_to_be_cut() {
    let (.., said) = record("--waits", &["sleep", "0.05"], 0);
    assert!(!said.contains("cut short"), "{said}");
}

#[test]
#[ignore = "needs perf_event_open"]
fn a_traces_extension_gives_a_trace() {
    let (folder, ..) = record("-e faults -c 1 -o t.json", &[touch(), "100", "0"], 0);
    let text = std::fs::read_to_string(folder.path().join("t.json")).unwrap();
    assert!(serde_json::from_str::<serde_json::Value>(&text).unwrap()["traceEvents"].is_array());
    assert!(text.contains("All faults") && text.contains("touch_pages"));
    // Even a command that is over before its first sample leaves a trace.
    let (folder, ..) = record("-e faults -c 1000000 -o t.pftrace", &["false"], 1);
    assert!(folder.path().join("t.pftrace").exists());
}

#[test]
#[ignore = "needs perf_event_open and perf"]
fn the_recording_of_a_failed_command_passes_no_gate() {
    for (script, status, verdict) in [("exit 0", 0, 0), ("exit 7", 7, 3)] {
        let (folder, path, _) = record("-e page-faults -c 1", &["sh", "-c", script], status);
        run(measuring("check perf.data --max page-faults=1e6", &[]).current_dir(&folder), verdict);
        assert!(perf("report --stdio", &path).contains("page-faults"), "{script}");
    }
}

#[test]
#[ignore = "needs perf_event_open"]
fn each_event_may_have_its_own_period() {
    let (_folder, path, _) =
        record("-e faults/period=1,name=all/,faults/period=100,name=few/", &[touch(), "1000", "0"], 0);
    let tally = tally_of(&path, &[]);
    assert_faults(&event(&tally, "all")["samples"], 3000);
    // Each thread on each CPU leaves up to 99 faults unsampled.
    assert!((20..34).contains(&event(&tally, "few")["samples"].as_u64().unwrap()), "{tally}");
}

#[test]
#[ignore = "needs perf_event_open"]
fn a_command_that_only_sets_the_time_is_not_named_as_measured() {
    let (_folder, path, _) = record(&format!("-e cpu-clock -p {}", std::process::id()), &["true"], 0);
    assert!(tally_of(&path, &[])["command"].is_null());
    let (_folder, path, _) = record("-e cpu-clock", &["true", "-p"], 0);
    assert_eq!(tally_of(&path, &[])["command"], "true -p");
}

#[test]
#[ignore = "needs perf_event_open as root, and perf"]
fn perf_finds_the_format_of_a_renamed_tracepoint() {
    let (_folder, path, _) = record("-e sched:sched_process_exit/name=gone/", &["true"], 0);
    let (script, complaints) = run(Command::new("perf").args(["script", "-i"]).arg(&path), 0);
    assert!(script.contains("comm=true") && !complaints.contains("Error"), "{script}{complaints}");
}

#[test]
#[ignore = "needs perf_event_open, and a vDSO that names its clocks"]
fn the_running_kernel_names_the_vdso() {
    let folder = tempfile::tempdir().unwrap();
    let source = "#include <time.h>\nint main(void) { for (int i = 0; i < 50000000; i++) time(0); }\n";
    std::fs::write(folder.path().join("clock.c"), source).unwrap();
    run(Command::new("cc").args(["clock.c", "-o", "clock"]).current_dir(&folder), 0);
    let (_folder, path, _) = record("-e cpu-clock", &[folder.path().join("clock").to_str().unwrap()], 0);
    let modules = &tally_of(&path, &["--by", "function"])["function_modules"];
    let is_named = |(name, module): (&String, &serde_json::Value)| module == "[vdso]" && name.contains("time");
    assert!(modules.as_object().unwrap().iter().any(is_named), "{modules}");
}

#[test]
#[ignore = "needs perf_event_open"]
fn a_recording_is_private_and_keeps_the_previous_one() {
    for name in ["perf.data", "t.pftrace"] {
        let folder = tempfile::tempdir().unwrap();
        let (path, flags) = (folder.path().join(name), format!("record -e faults -c 1 -o {name}"));
        std::fs::write(&path, "previous").unwrap();
        run(measuring(&flags, &["./no-such-program"]).current_dir(&folder), 2);
        assert_eq!(std::fs::read(&path).unwrap(), b"previous");
        run(measuring(&flags, &["true"]).current_dir(&folder), 0);
        assert_eq!(std::os::unix::fs::MetadataExt::mode(&path.metadata().unwrap()) & 0o777, 0o600);
        assert_eq!(std::fs::read(path.with_added_extension("old")).unwrap(), b"previous");
        assert_eq!(folder.path().read_dir().unwrap().count(), 2);
    }
}

#[test]
#[ignore = "needs perf_event_open"]
fn a_failed_write_or_a_kill_keeps_what_was_recorded() {
    for (limit, ending, status) in [("100", "true", 3), ("unlimited", "sleep 1; kill -KILL $PPID", 137)] {
        let folder = tempfile::tempdir().unwrap();
        let script = format!(
            "ulimit -f {limit}; \"$0\" record -e faults -c 1 sh -c '{} 5000 50; {ending}; echo done'; exit $?",
            touch()
        );
        let (out, _) = run(
            Command::new("sh").args(["-c", &script, env!("CARGO_BIN_EXE_cpuperf-import")]).current_dir(&folder),
            status,
        );
        assert_eq!(out, "done\n", "the command runs to its end");
        let path = folder.path().join("perf.data");
        let tally = super::common::json_of(["tally", path.to_str().unwrap(), "--format", "json"], 3);
        assert!(tally["events"][0]["samples"].as_u64().unwrap() > 500, "{tally}");
    }
}

#[test]
#[ignore = "needs perf_event_open on Linux 6.12, and perf"]
fn group_reads_cover_threads_and_children() {
    let (_folder, path, _) = record("-e {faults,minor-faults,task-clock}:S -c 10", &[touch(), "2000", "0"], 0);
    let tally = tally_of(&path, &[]);
    // Each thread's last few faults on each CPU follow its last sample there.
    assert!((5900..6300).contains(&event(&tally, "minor-faults")["total"].as_u64().unwrap()), "{tally}");
    assert!(perf("evlist -g", &path).contains("{faults,minor-faults,task-clock}"));
}

#[test]
#[ignore = "needs perf_event_open"]
fn a_delay_leaves_the_beginning_out_and_keeps_the_names() {
    let script = format!("{0} 5000 0; sleep 3; exec {0} 1000 0", touch());
    let (_folder, path, _) = record("-e faults -c 1 -D 2000", &["sh", "-c", &script], 0);
    assert_faults(&event(&tally_of(&path, &["--by", "function"]), "faults")["per_function"]["touch_pages"], 3000);
}

#[test]
#[ignore = "needs perf_event_open and perf"]
fn missing_frame_pointers_are_named_and_perf_unwinds_our_stack_dumps() {
    let folder = tempfile::tempdir().unwrap();
    let program = folder.path().join("optimised");
    let flags = ["-O1", "-fomit-frame-pointer", "-pthread", "-o"];
    run(Command::new("cc").args(flags).arg(&program).arg(super::common::testdata("live/touch.c")), 0);
    for (program, is_named) in [(program.to_str().unwrap(), true), (touch(), false)] {
        let (.., notes) = record("-g -e cpu-clock:u", &[program, "0", "100"], 0);
        assert_eq!(notes.contains("--call-graph dwarf"), is_named, "{notes}");
    }
    let (_folder, path, _) =
        record("--call-graph dwarf,4096 -e cpu-clock:u -F 500", &[program.to_str().unwrap(), "0", "100"], 0);
    let script = perf("script -F ip,sym --no-inline", &path);
    let spinning: Vec<_> = script.split("\n\n").filter(|stack| stack.contains(" spin")).collect();
    assert!(spinning.len() > 10 && spinning.iter().all(|stack| stack.contains(" _start")), "{script}");
}

#[test]
#[ignore = "needs perf_event_open as root, mount namespaces and perf"]
fn names_outlast_a_rebuild_and_a_container() {
    let on_the_host = "cp $1 app; \"$0\" record $2 ./app 0 100; cp /bin/true app";
    let contained =
        "\"$0\" record $2 unshare -m sh -c \"mount -t tmpfs none root; cp $1 root/app; exec root/app 0 500\"";
    let attached = "cp $1 app; ./app 0 900 & sleep 0.2; rm app; \"$0\" record $2 -p $!";
    for (script, flags, is_kept) in
        [(on_the_host, "", true), (contained, "", true), (attached, "", true), (on_the_host, "-N", false)]
    {
        let folder = tempfile::tempdir().unwrap();
        let script = format!("set -e; mkdir root; {script}; perf report --stdio --sort sym");
        let mut shell = Command::new("sh");
        shell.args(["-c", &script, env!("CARGO_BIN_EXE_cpuperf-import"), touch(), flags]);
        let (report, _) = run(shell.current_dir(&folder).env("HOME", folder.path()).env_remove("PERF_BUILDID_DIR"), 0);
        assert_eq!(report.contains("] spin"), is_kept, "{script}: {report}");
    }
}

#[test]
#[ignore = "needs perf_event_open as root, and perf"]
fn waits_have_their_stacks_and_their_wakers_from_outside() {
    let folder = tempfile::tempdir().unwrap();
    let mut ours = start(measuring("record --waits -F 100", &[touch(), "0", "0", "wait"]).current_dir(&folder));
    // The program wakes us before it blocks on its input, so give it the time to do that.
    std::thread::sleep(std::time::Duration::from_millis(500));
    drop(ours.stdin.take());
    assert!(ours.wait().unwrap().success());
    let script = perf("script --show-switch-events -F pid,event,trace,ip,sym", &folder.path().join("perf.data"));
    let is_our_wakeup =
        |line: &str| line.trim().starts_with(&format!("{} ", std::process::id())) && line.contains("comm=touch");
    assert!(script.lines().any(is_our_wakeup), "{script}");
    assert!(script.split("\n\n").any(|sample| sample.contains("prev_comm=touch") && sample.contains("pipe_read")));
    assert!(script.contains("PERF_RECORD_SWITCH IN"));
}
