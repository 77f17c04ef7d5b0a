//! Names of generated code, from real recordings of a small JIT compiler and of Node.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

use crate::common::{cpuperf, testdata};
use crate::program::{Program, output_of};

/// `perf record` in a folder, to its `perf.data`.
pub fn perf_record(folder: &Path) -> Command {
    let mut command = Command::new("perf");
    command.current_dir(folder).env("PERF_BUILDID_DIR", folder.join("cache"));
    command.args(["record", "-q", "-N", "-o", "perf.data", "-e", "cpu-clock:u", "-F", "2000"]);
    command
}

/// The samples of each function of a module in a folder's `perf.data`, and the notes.
pub fn functions_in(module: &str, folder: &Path, flags: &[&str]) -> (BTreeMap<String, u64>, String) {
    let mut command = cpuperf();
    command.current_dir(folder).env("PERF_BUILDID_DIR", folder.join("cache"));
    let output =
        command.args(["tally", "perf.data", "--format", "json", "--by", "function"]).args(flags).output().unwrap();
    let notes = String::from_utf8_lossy(&output.stderr).into_owned();
    let tally: Value = serde_json::from_slice(&output.stdout).expect(&notes);
    let rows = tally["events"][0]["code_samples"].as_object().unwrap().iter();
    let rows = rows.filter(|(name, _)| tally["function_modules"][name] == module);
    (rows.map(|(name, samples)| (name.clone(), samples.as_u64().unwrap())).collect(), notes)
}

pub fn names(functions: &BTreeMap<String, u64>) -> Vec<&str> {
    functions.keys().map(String::as_str).collect()
}

/// The samples of each generated function, as perf has them after `perf inject --jit`.
fn injected(folder: &Path) -> BTreeMap<String, u64> {
    let perf = |words: &str| {
        let mut command = Command::new("perf");
        output_of(command.args(words.split(' ')).current_dir(folder).env("PERF_BUILDID_DIR", folder.join("cache")))
    };
    perf("inject -f --jit -i perf.data -o injected.data");
    let mut functions = BTreeMap::new();
    for line in perf("script -f -i injected.data -F ip,sym,dso").lines().filter(|line| line.contains("/jitted-")) {
        let name = line.trim().split_once(' ').unwrap().1.rsplit_once(" (").unwrap().0;
        *functions.entry(name.into()).or_default() += 1;
    }
    functions
}

#[test]
#[ignore = "needs perf, and the right to record"]
fn a_reused_address_has_the_name_that_perf_inject_gives_it_at_each_time() {
    let program = Program::compile("cc", "jit.c", &["-O1"]);
    let folder = program.folder.path();
    output_of(perf_record(folder).args(["-k", "mono", program.name()]));
    let (ours, notes) = functions_in("[jit]", folder, &[]);
    assert_eq!(names(&ours), ["first", "second", "steady"], "{notes}");
    assert_eq!(ours, injected(folder));
}

#[test]
#[ignore = "needs perf, and the right to record"]
fn on_another_clock_only_addresses_that_were_never_reused_have_names() {
    let program = Program::compile("cc", "jit.c", &["-O1"]);
    output_of(perf_record(program.folder.path()).arg(program.name()));
    let (ours, notes) = functions_in("[jit]", program.folder.path(), &[]);
    assert_eq!(names(&ours), ["[jit]", "steady"]);
    assert!(notes.contains("-k mono"), "{notes}");
}

#[test]
#[ignore = "needs the right to record"]
fn our_own_recordings_have_the_times_that_a_jitdump_file_needs() {
    let program = Program::compile("cc", "jit.c", &["-O1"]);
    let folder = program.folder.path();
    let record = ["record", "-e", "cpu-clock:u", "-o", "perf.data", "--", program.name()];
    cpuperf().current_dir(folder).env("PERF_BUILDID_DIR", folder.join("cache")).args(record).assert().success();
    let (ours, notes) = functions_in("[jit]", folder, &[]);
    assert_eq!(names(&ours), ["first", "second", "steady"], "{notes}");
    assert!(ours["second"] > ours["first"], "{ours:?}");
}

#[test]
#[ignore = "needs perf, node, and the right to record"]
fn nodes_functions_have_the_samples_that_perf_inject_gives_them() {
    let folder = tempfile::tempdir().unwrap();
    output_of(perf_record(folder.path()).args(["-k", "mono", "node", "--perf-prof"]).arg(testdata("code/hot.js")));
    let hot = |mut functions: BTreeMap<String, u64>| {
        functions.retain(|name, _| name.contains("hot.js"));
        functions
    };
    let ours = hot(functions_in("[jit]", folder.path(), &[]).0);
    assert!(ours.values().sum::<u64>() > 50, "{ours:?}");
    assert_eq!(ours, hot(injected(folder.path())));

    let lines = cpuperf().current_dir(&folder).args(["tally", "perf.data", "--by", "line"]).output().unwrap().stdout;
    let lines = String::from_utf8_lossy(&lines);
    // The sample of a division falls on the instruction after it, and after the last one that is the loop's.
    let mut busiest = lines.lines().filter(|row| row.contains("hot.js")).take(2);
    assert!(busiest.any(|row| row.contains("hot.js:6")), "{lines}");
}
