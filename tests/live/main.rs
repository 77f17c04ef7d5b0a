//! Live counters, on software events, which need no PMU.
//!
//! Containers and some distributions forbid `perf_event_open` altogether, so the tests that
//! need it run only when asked for.
#![cfg(target_os = "linux")]

#[path = "../common/mod.rs"]
mod common;
mod library;
mod record;
mod stat;

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

use serde_json::Value;

/// `touch PAGES SPIN_MS` takes three page faults for each of PAGES.
static TOUCH: LazyLock<PathBuf> = LazyLock::new(|| {
    let program = Path::new(env!("CARGO_TARGET_TMPDIR")).join("touch");
    // Another test process may be running the program, so the new one is renamed into place.
    let fresh = program.with_extension(std::process::id().to_string());
    let flags = ["-O1", "-fno-omit-frame-pointer", "-pthread", "-o"];
    run(Command::new("cc").args(flags).arg(&fresh).arg(common::testdata("live/touch.c")), 0);
    let is_same = std::fs::read(&fresh).ok() == std::fs::read(&program).ok();
    if is_same { std::fs::remove_file(fresh) } else { std::fs::rename(fresh, &program) }.unwrap();
    program
});

/// What loading a program and starting a thread and a child may add to the page faults.
const STARTUP_FAULTS: u64 = 300;

fn touch() -> &'static str {
    TOUCH.to_str().unwrap()
}

/// Our command with `flags`, followed by `--` and `command` if there is one.
fn measuring(flags: &str, command: &[&str]) -> Command {
    let mut ours = Command::new(env!("CARGO_BIN_EXE_cpuperf-import"));
    ours.env("PERF_BUILDID_DIR", Path::new(env!("CARGO_TARGET_TMPDIR")).join("build-ids"));
    ours.args(flags.split(' ')).args(command.first().map(|_| "--")).args(command);
    ours
}

/// Runs a command, checks its exit status, and returns its standard output and error.
#[track_caller]
fn run(command: &mut Command, status: i32) -> (String, String) {
    let output = command.output().unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    assert_eq!(output.status.code(), Some(status), "{err}");
    (out, err)
}

/// Starts a command, and waits for its first line of output.
fn start(command: &mut Command) -> Child {
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
    child
}

/// A script that lets a waiting `touch` go, and ends once that is a zombie.
fn release(pid: u32) -> String {
    format!("echo > /proc/{pid}/fd/0; until grep -q '^State:.Z' /proc/{pid}/status; do sleep 0.01; done")
}

fn signal(child: &Child, signal: rustix::process::Signal) {
    rustix::process::kill_process(rustix::process::Pid::from_child(child), signal).unwrap();
}

fn tally_of(path: &Path, flags: &[&str]) -> Value {
    common::json_of([&["tally", path.to_str().unwrap(), "--format", "json"], flags].concat(), 0)
}

/// The event of this name, which has `:u` after it for an unprivileged user.
#[track_caller]
fn event<'a>(tally: &'a Value, name: &str) -> &'a Value {
    let is_named = |event: &&Value| event["name"].as_str().unwrap().trim_end_matches(":u") == name;
    tally["events"].as_array().unwrap().iter().find(is_named).unwrap_or_else(|| panic!("no {name} in {tally}"))
}

#[track_caller]
fn assert_faults(count: &Value, touched: u64) {
    assert!(
        (touched..touched + STARTUP_FAULTS).contains(&count.as_u64().unwrap()),
        "{count} faults for {touched} pages"
    );
}

#[test]
fn wrong_usage_runs_nothing_and_leaves_nothing() {
    let folder = tempfile::tempdir().unwrap();
    for (flags, cause) in [
        ("stat -o out.json -e page-fautls", "did you mean page-faults"),
        ("stat -o out.json -e absent/event=1/", "the PMU absent is absent"),
        ("stat -o out.json -p 2147483647", "there is no process"),
        ("stat -o out.json -t 2147483647", "there is no thread"),
        ("stat -o out.json -C 0-4000000000", "is offline or does not exist"),
        ("stat -o out.json -G no/such/group", "control group"),
        ("record --call-graph dwarf,65536", "1 to 65528 bytes"),
        ("record --call-graph frames", "expected fp, lbr"),
        ("record -j calls", "any_call"),
        ("record --topdown=4", "1..=3"),
        ("stat -M no-such-metric", "no-such-metric"),
        ("stat -I 0", "least interval"),
        ("stat --case=", "a value is required"),
        ("stat -I 5ms --case x", "needs --trace"),
        ("record -e cpu-clock -c 10", "at least 10000"),
        ("record -e page-faults -F 0", "at least 1"),
        ("record --buffer 12", "1K to 1024M"),
    ] {
        let (_, message) = run(measuring(flags, &["mkdir", "ran"]).current_dir(&folder), 2);
        assert!(message.contains(cause), "{flags}: {message}");
        assert_eq!(folder.path().read_dir().unwrap().count(), 0, "{flags}");
    }
}
