//! The `stat` command.

use std::collections::HashMap;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{assert_faults, event, measuring, run, signal, start, tally_of, touch};

fn stat(flags: &str, command: &[&str], status: i32) -> (Value, String) {
    let (out, err) = run(&mut measuring(&format!("stat --format json {flags}"), command), status);
    (serde_json::from_str(&out).unwrap(), err)
}

#[test]
#[ignore = "needs perf_event_open and perf"]
fn page_faults_agree_with_arithmetic_and_with_perf() {
    let faults = |pages| event(&stat("-e page-faults", &[touch(), pages, "0"], 0).0, "page-faults")["total"].clone();
    let (none, ours) = (faults("0"), faults("5000"));
    assert_faults(&ours, 15_000);
    let ours = ours.as_u64().unwrap();
    assert!((ours - none.as_u64().unwrap()).abs_diff(15_000) <= 15);
    let (_, report) = run(Command::new("perf").args(["stat", "-x,", "-e", "page-faults", touch(), "5000", "0"]), 0);
    let perfs: u64 = report.split(',').next().unwrap().parse().unwrap();
    assert!(ours.abs_diff(perfs) <= 15, "{ours} against perf's {perfs}");
}

#[test]
#[ignore = "needs perf_event_open"]
fn repeats_keep_each_run_and_leave_warmups_out() {
    let folder = tempfile::tempdir().unwrap();
    let script = format!("echo >> {}/runs; exec {} 1000 0", folder.path().display(), touch());
    let (tally, _) = stat("-e faults -r 3 --warmup 2 --case pages", &["sh", "-c", &script], 0);
    assert_eq!(tally["cases"][0]["name"], "pages");
    let runs = event(&tally["cases"][0], "faults")["runs"].as_array().unwrap();
    assert_eq!((runs.len(), folder.path().join("runs").metadata().unwrap().len()), (3, 5));
    runs.iter().for_each(|run| assert_faults(run, 3000));
}

#[test]
#[ignore = "needs perf_event_open"]
fn an_unsupported_event_leaves_the_rest_counting() {
    let (tally, notes) = stat("-e software/config=999/,{task-clock,faults},absent/x/", &[touch(), "100", "30"], 0);
    for name in ["software/config=999/", "absent/x/"] {
        assert_eq!(
            (&event(&tally, name)["status"], &event(&tally, name)["total"]),
            (&json!("not supported"), &Value::Null)
        );
        assert!(notes.contains(&format!("not supported: {name}")), "{notes}");
    }
    assert_faults(&event(&tally, "faults")["total"], 300);
    assert_eq!(event(&tally, "task-clock")["unit"], "msec");
    assert!(event(&tally, "task-clock")["total"].as_f64().unwrap() > 25.0);
}

#[test]
#[ignore = "needs perf_event_open"]
fn the_defaults_have_hardware_events_or_say_why_not() {
    let (tally, notes) = stat("-r 1", &["true"], 0);
    assert_eq!(event(&tally, "page-faults")["status"], "counted");
    assert_ne!(tally["events"].as_array().unwrap().len() > 8, notes.contains("software events only"));
}

#[test]
#[ignore = "needs perf_event_open"]
fn the_commands_streams_and_status_pass_through() {
    let folder = tempfile::tempdir().unwrap();
    for (script, status) in [("echo out; echo err >&2; exit 7", 7), ("echo out; echo err >&2; kill -SEGV $$", 139)] {
        let (out, err) = run(measuring("stat -e faults -o t.json", &["sh", "-c", script]).current_dir(&folder), status);
        assert!(out == "out\n" && err.contains("err\n"), "{out} {err}");
        assert_eq!(event(&tally_of(&folder.path().join("t.json"), &[]), "faults")["status"], "counted");
    }
    assert!(
        run(&mut measuring("stat -e faults", &["./no-such-program"]), 2).1.contains("cannot run ./no-such-program")
    );
}

#[test]
#[ignore = "needs perf_event_open"]
fn a_signal_ends_the_command_and_leaves_a_whole_tally() {
    let folder = tempfile::tempdir().unwrap();
    for (sent, script, status) in [
        (Signal::INT, "echo; exec sleep 60", 130),
        (Signal::TERM, "echo; exec sleep 60", 143),
        (Signal::INT, "trap '' INT; echo; exec sleep 60", 143),
    ] {
        let mut ours =
            start(measuring("stat -e faults -o t.json", &["sh", "-c", script]).current_dir(&folder).process_group(0));
        signal(&ours, sent);
        assert_eq!(ours.wait().unwrap().code(), Some(status), "{script}");
        assert_eq!(tally_of(&folder.path().join("t.json"), &[])["complete"], true);
    }
}

#[test]
#[ignore = "needs perf_event_open"]
fn a_running_process_is_counted_with_what_it_starts() {
    let mut subject = start(Command::new(touch()).args(["1000", "0", "wait"]));
    let pid = subject.id();
    let (tally, _) = stat(&format!("-e faults -p {pid}"), &["sh", "-c", &super::release(pid)], 0);
    assert_faults(&event(&tally, "faults")["per_thread"][pid.to_string()], 3000);
    assert_eq!(tally["command"], Value::Null, "the script was not measured");
    subject.wait().unwrap();
}

#[test]
#[ignore = "needs perf_event_open"]
fn duration_time_is_the_wall_time_of_each_run() {
    for flags in ["-e duration_time", "-e duration_time,faults -I 5ms", "-a -e duration_time"] {
        let (tally, _) = stat(&format!("-r 2 {flags}"), &["sleep", "0.02"], 0);
        let duration = event(&tally, "duration_time");
        assert_eq!((&duration["total"], &duration["unit"]), (&tally["duration_ns"], &json!("ns")), "{flags}");
        assert!(duration["runs"][1].as_u64().unwrap() >= 20_000_000, "{flags}");
    }
}

#[test]
#[ignore = "needs perf_event_open as root"]
fn the_whole_machine_is_counted_by_cpu() {
    let (tally, _) = stat("-a -e cpu-clock", &["sleep", "0.1"], 0);
    let elapsed = tally["duration_ns"].as_f64().unwrap() / 1e6;
    let per_cpu = event(&tally, "cpu-clock")["per_cpu"].as_object().unwrap();
    assert!(per_cpu.len() >= std::thread::available_parallelism().unwrap().get());
    assert!(per_cpu.values().all(|msec| (99.0..elapsed * 2.0).contains(&msec.as_f64().unwrap())), "{per_cpu:?}");
}

#[test]
#[ignore = "needs perf_event_open and the personality call"]
fn no_aslr_repeats_the_layout() {
    let layout =
        || run(&mut measuring("stat -e faults --no-aslr -o /dev/null", &["grep", "stack", "/proc/self/maps"]), 0).0;
    assert!(layout().contains("[stack]"));
    assert_eq!(layout(), layout());
}

#[test]
#[ignore = "needs perf_event_open as root, and kernel.perf_event_paranoid at 2"]
fn an_unprivileged_user_gets_user_counts_or_the_remedy() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::set_permissions(&folder, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
    let copy = folder.path().join("cpuperf-import");
    run(Command::new("cp").arg(env!("CARGO_BIN_EXE_cpuperf-import")).arg(&copy), 0);
    let nobody = |flags: &str, status| {
        run(Command::new(&copy).args(flags.split(' ')).uid(65534).gid(65534).current_dir("/"), status)
    };
    let (out, _) = nobody("stat -e faults --format json true", 0);
    assert_eq!(serde_json::from_str::<Value>(&out).unwrap()["events"][0]["name"], "faults:u");
    assert!(nobody("stat -e faults:k true", 2).1.contains("perf_event_paranoid=1"));
    assert!(nobody("stat -e faults -a true", 2).1.contains("perf_event_paranoid=0"));
    assert!(nobody("record --waits -o /dev/null true", 0).1.contains("waits lack a waiting thread's stack"));
    for flags in ["", " -g", " -d --switch-events"] {
        assert!(nobody(&format!("record -e faults -c 1{flags} -o /dev/null true"), 0).1.contains("samples"));
    }
}

#[test]
#[ignore = "needs perf_event_open"]
fn too_many_open_files_is_named() {
    let events: Vec<_> = (0..40).map(|number| format!("software/config=2,name=e{number}/")).collect();
    let with_limit = |limit: &str, status| {
        let script = format!("ulimit {limit}; exec \"$0\" stat -e {} true", events.join(","));
        run(Command::new("sh").args(["-c", &script, env!("CARGO_BIN_EXE_cpuperf-import")]), status)
    };
    assert!(with_limit("-n 24", 2).1.contains("too many open files"));
    assert!(with_limit("-Sn 24", 0).0.contains("e39"), "a soft limit is raised");
}

#[test]
#[ignore = "needs perf_event_open"]
fn a_traces_intervals_add_up_to_the_tally() {
    let folder = tempfile::tempdir().unwrap();
    let trace = folder.path().join("t.csv");
    let (tally, _) = stat(&format!("-e faults -I 5ms --trace {}", trace.display()), &[touch(), "3000", "60"], 0);
    let rows: Vec<HashMap<String, String>> =
        csv::Reader::from_path(trace).unwrap().deserialize().map(Result::unwrap).collect();
    let counts: Vec<u64> = rows.iter().map(|row| row["count"].parse().unwrap()).collect();
    assert!(counts.len() >= 3, "{counts:?}");
    assert_eq!(event(&tally, "faults")["total"], counts.iter().sum::<u64>());
}

#[test]
#[ignore = "needs perf_event_open as root, and mount namespaces"]
fn tracepoints_work_without_a_mounted_tracefs() {
    let script = "umount -l /sys/kernel/tracing /sys/kernel/debug; \"$0\" stat --format json -e sched:sched_process_exit \"$1\" 0 0";
    let (out, _) = run(
        Command::new("unshare").args(["--mount", "sh", "-c", script, env!("CARGO_BIN_EXE_cpuperf-import"), touch()]),
        0,
    );
    assert_eq!(event(&serde_json::from_str(&out).unwrap(), "sched:sched_process_exit")["total"], 3);
}

#[test]
#[ignore = "needs perf_event_open"]
fn a_report_that_cannot_be_made_is_refused_before_the_command_runs() {
    let folder = tempfile::tempdir().unwrap();
    for (flags, cause) in [("--metric x=cs/faults", "there is no event 'cs'"), ("-I 5 --sort IPC", "IPC has no figure")]
    {
        let (_, message) =
            run(measuring(&format!("stat -e faults {flags}"), &["mkdir", "ran"]).current_dir(&folder), 2);
        assert!(message.contains(cause), "{flags}: {message}");
        assert_eq!(folder.path().read_dir().unwrap().count(), 0, "{flags}");
    }
    run(&mut measuring("stat -e faults --metric x=2*faults -I 5 --sort x", &["true"]), 0);
}

#[test]
#[ignore = "needs perf_event_open"]
fn times_and_peak_memory_are_the_commands_own() {
    let figure = |command: &[&str], name| event(&stat("-e faults", command, 0).0, name)["total"].as_u64().unwrap();
    let filling = ["dd", "if=/dev/zero", "of=/dev/null", "bs=64M", "count=1", "status=none"];
    assert!((64 << 20..70 << 20).contains(&figure(&filling, "max-rss")));
    assert!(figure(&["true"], "max-rss") < 8 << 20, "our own memory is not the command's");
    assert!(figure(&filling, "system_time") > 0);
    assert!(figure(&["sleep", "0.1"], "user_time") < 50_000_000);
    assert!(figure(&["sleep", "0.1"], "duration_time") >= 100_000_000);
}

#[test]
#[ignore = "needs perf_event_open"]
fn the_command_gets_the_file_limit_that_we_were_given() {
    let events: Vec<_> = (0..40).map(|number| format!("software/config=2,name=e{number}/")).collect();
    for command in ["stat", "record"] {
        let script =
            format!("ulimit -Sn 24; exec \"$0\" {command} -o /dev/null -e {} sh -c 'ulimit -n'", events.join(","));
        assert_eq!(run(Command::new("sh").args(["-c", &script, env!("CARGO_BIN_EXE_cpuperf-import")]), 0).0, "24\n");
    }
}

#[test]
#[ignore = "needs perf_event_open"]
fn a_delay_leaves_the_beginning_out() {
    let script = format!("{0} 5000 0; sleep 3; exec {0} 1000 0", touch());
    let (tally, _) = stat("-e faults -D 2s", &["sh", "-c", &script], 0);
    assert_faults(&event(&tally, "faults")["total"], 3000);
    assert!(run(&mut measuring("stat -e faults -D 60s", &["true"]), 2).1.contains("before the delay"));
}

#[test]
#[ignore = "needs perf_event_open as root"]
fn one_thread_or_one_cpu_can_be_chosen() {
    let mut subject = start(Command::new(touch()).args(["1000", "0", "wait"]));
    let (tally, _) = stat(&format!("-e faults -t {}", subject.id()), &["sh", "-c", &super::release(subject.id())], 0);
    assert_faults(&event(&tally, "faults")["total"], 3000);
    subject.wait().unwrap();
    let (tally, _) = stat("-C 0 -e cpu-clock", &["true"], 0);
    assert_eq!(event(&tally, "cpu-clock")["per_cpu"].as_object().unwrap().keys().collect::<Vec<_>>(), ["0"]);
}

#[test]
#[ignore = "needs perf_event_open as root, and control groups"]
fn a_control_group_is_measured_apart_from_the_rest() {
    let folder = tempfile::tempdir().unwrap();
    let script = r#"set -e; mkdir groups; mount -t cgroup -o perf_event none groups || mount -t cgroup2 none groups
        name=cpuperf-$$; mkdir groups/$name; trap 'rmdir groups/$name' EXIT
        work="$1 5000 0; sh -c 'echo 0 > groups/$name/cgroup.procs; exec $1 1000 0'"
        "$0" stat -e faults -G $name -o t.json sh -c "$work"; "$0" record -e faults -c 1 -G /$name sh -c "$work""#;
    let ours = env!("CARGO_BIN_EXE_cpuperf-import");
    run(Command::new("unshare").args(["--mount", "sh", "-c", script, ours, touch()]).current_dir(&folder), 0);
    for file in ["t.json", "perf.data"] {
        assert_faults(&event(&tally_of(&folder.path().join(file), &[]), "faults")["total"], 3000);
    }
}
