//! Where threads wait: the report, the threads' states in the trace, and tracepoints.
//!
//! The figures for `stall.data` are differences of the times that `perf script --ns --show-switch-events` prints.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::common::testdata;
use crate::folder::Folder;
use crate::fuchsia::MS;
use crate::perf_file::{PID, PLAIN, PerfFile, words};
use crate::viewer::View;

const LOST: u32 = 2;
const SWITCH: u32 = 14;
const IN: u16 = 0;
const OUT: u16 = 1 << 13;
const PREEMPTED: u16 = OUT | 1 << 14;

fn stall() -> Folder {
    Folder::with(fs::read(testdata("perf/stall.data")).unwrap())
}

/// The JSON report, which must fit its schema.
fn report(folder: &Folder, flags: &str) -> Value {
    let report = serde_json::from_slice(&folder.run(&format!("waits in --format json {flags}"), 0).stdout).unwrap();
    let schema = fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("schemas/waits-1.schema.json")).unwrap();
    jsonschema::validate(&serde_json::from_slice(&schema).unwrap(), &report).unwrap();
    report
}

fn rows<'a>(report: &'a Value, list: &str) -> impl Iterator<Item = &'a Value> {
    report[list].as_array().unwrap().iter()
}

fn longest_of<'a>(report: &'a Value, thread: &str) -> &'a Value {
    rows(report, "waits").find(|wait| wait["thread"] == thread).unwrap()
}

fn columns(row: &Value, keys: &[&str]) -> Value {
    keys.iter().map(|&key| row[key].clone()).collect()
}

#[test]
fn a_wait_has_its_length_state_and_waker() {
    let report = report(&stall(), "--no-symbols");
    let keys = ["duration_ns", "runnable_ns", "state"];
    let lock = longest_of(&report, "worker");
    assert_eq!(columns(lock, &keys), json!([110_622_141, 12_349, "sleeping"]));
    assert_eq!(columns(lock, &["start_ns", "time_ns"]), json!([160_984_705, 4_942_788_005_699u64]));
    assert_eq!(columns(&lock["waker"], &["tid", "thread"]), json!([7164, "compactor"]));
    assert_eq!(columns(longest_of(&report, "starved"), &keys), json!([193_388_208, 193_388_208, "runnable"]));
    assert_eq!(columns(longest_of(&report, "timer"), &["duration_ns", "waker"]), json!([600_080_109, null]));
    assert!(rows(&report, "waits").any(|wait| wait["thread"] == "logger" && wait["state"] == "io"));
    assert!(rows(&report, "waits").map(|wait| wait["duration_ns"].as_u64()).is_sorted_by(|a, b| a >= b));
}

/// Few rows need only some stacks named, and must be the first of all the rows.
fn assert_few_rows_begin_all(folder: &Folder) {
    let all = report(folder, "--top 0");
    for top in [1, 3] {
        let few = report(folder, &format!("--top {top}"));
        for list in ["waits", "unfinished", "stacks"] {
            assert_eq!(Vec::from_iter(rows(&few, list).take(top)), Vec::from_iter(rows(&all, list).take(top)));
        }
        let unusual = |report| Vec::from_iter(rows(report, "waits").filter(|wait| wait["unusual"] == true).take(top));
        assert!(!unusual(&few).is_empty() && unusual(&few) == unusual(&all), "{few}");
    }
}

#[test]
fn a_short_report_has_the_first_rows_of_a_long_one() {
    assert_few_rows_begin_all(&stall());
}

#[test]
fn the_zoom_holds_the_whole_wait_and_a_filter_keeps_its_waker() {
    let folder = stall();
    let table = folder.run("waits in --no-symbols --thread worker --top 1", 0);
    let words: Vec<&str> = table.text().split_whitespace().skip_while(|&word| word != "--from").take(4).collect();
    let zoomed = report(&folder, &format!("--no-symbols --thread worker {}", words.join(" ")));
    assert_eq!(zoomed["waits"][0]["duration_ns"], 110_622_141);
    assert_eq!(zoomed["waits"][0]["waker"]["thread"], "compactor");
    assert_eq!(rows(&zoomed, "threads").count(), 1);
}

#[test]
fn tracepoints_have_their_fields_and_system_calls_are_spans() {
    let folder = stall();
    let fields = "prev_comm=worker prev_pid=7163 prev_prio=105 prev_state=1 next_comm=compactor next_pid=7164";
    assert!(folder.run("dump in", 0).text().contains(fields));
    for view in folder.views("in --no-symbols") {
        let call = view.slices_named("fsync").next().unwrap();
        assert_eq!((call.start, call.end), (4_942_717_690_403, 4_942_724_671_125));
        assert!(call.arguments["args"].starts_with("0x3,0x0,0x0,0x7f9c5d2fab98"));
    }
}

#[test]
fn a_process_has_its_lifetime_and_a_call_its_named_arguments() {
    let folder = Folder::with(fs::read(testdata("perf/sleeps.pipe.data")).unwrap());
    let [view, json] = folder.views("in --no-symbols");
    let call = json.slices_named("clock_nanosleep").find(|slice| slice.arguments.contains_key("rqtp")).unwrap();
    assert_eq!(
        (call.start, call.end, &call.arguments["rqtp"][..]),
        (6_032_028_796_773, 6_032_038_909_759, "0x7ffd35da1110")
    );
    let lives: Vec<_> = view.slices.iter().filter(|slice| slice.name == "sh → sleep").collect();
    assert!(
        lives.len() == 2 && lives[0].start < call.start && call.end < lives[0].end && lives[0].end < lives[1].start
    );
}

#[test]
fn the_time_off_the_cpu_is_a_measure_of_its_own() {
    let folder = stall();
    let total = |sum: &Value| sum["total_ns"].as_u64().unwrap();
    let waited: u64 = rows(&report(&folder, "--no-symbols --top 0"), "stacks").map(total).sum();
    assert_eq!(View::of_protobuf(&folder.run("in --no-symbols -o -", 0).stdout).off_cpu_ns, waited);
    let folded = folder.run("in --no-symbols --event off-cpu --format folded -o -", 0);
    assert_eq!(
        folded.text().lines().map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum::<u64>(),
        waited
    );

    let off_cpu = report(&Folder::with(fs::read(testdata("perf/off-cpu.data")).unwrap()), "--no-symbols");
    let blocked: Value = rows(&off_cpu, "threads").map(|thread| columns(thread, &["tid", "blocked_ns"])).collect();
    assert_eq!(blocked, json!([[50, 1100 * MS], [51, 200 * MS]]));
}

/// Switch records, each with its time in milliseconds, thread, CPU and kind. `None` is a loss.
fn switches(records: &[(u64, u64, u64, Option<u16>)]) -> Folder {
    let mut perf = PerfFile::new(&[PLAIN]);
    perf.sample(1, MS, 1, &[]);
    for &(time, thread, cpu, misc) in records {
        (perf.tid, perf.cpu) = (PID + thread, cpu);
        match misc {
            Some(misc) => perf.side_band(SWITCH, misc, time * MS, &[]),
            None => perf.side_band(LOST, 0, time * MS, &words(&[1, 9])),
        };
    }
    Folder::with(perf.file())
}

/// Thread 0 sleeps and is preempted before a loss on CPU 0, and sleeps once more after it.
/// The waits of both threads that overlap the loss may hide runs.
fn with_a_loss() -> Folder {
    let before = [(10, IN), (20, OUT), (50, IN), (60, PREEMPTED), (67, IN), (70, OUT)]
        .map(|(time, misc)| (time, 0, 0, Some(misc)));
    let during = [(71, IN), (72, OUT), (400, IN), (410, OUT)].map(|(time, misc)| (time, 1, 1, Some(misc)));
    let after = [(500, None), (510, Some(IN)), (520, Some(OUT)), (525, Some(IN)), (530, Some(OUT))];
    switches(&[&before[..], &during, &after.map(|(time, misc)| (time, 0, 0, misc))].concat())
}

#[test]
fn waits_that_overlap_a_loss_are_left_out() {
    let report = report(&with_a_loss(), "");
    let waits: Value = rows(&report, "waits").map(|wait| columns(wait, &["duration_ns", "state", "stack"])).collect();
    assert_eq!(waits, json!([[30 * MS, "sleeping", null], [7 * MS, "runnable", null], [5 * MS, "sleeping", null]]));
    assert_eq!(
        columns(&report["threads"][0], &["running_ns", "runnable_ns", "blocked_ns"]),
        json!([38 * MS, 7 * MS, 35 * MS])
    );
}

#[test]
fn a_regular_sleep_is_usual_however_long_it_is() {
    // Thread 0 sleeps for 900 ms each second. Thread 1 sleeps for 2 ms each time, but once for 120 ms.
    let mut records = Vec::new();
    for turn in 1..=8 {
        let (start, short) = (1000 * turn, if turn == 4 { 120 } else { 2 });
        records.extend([(start, 0, 0, Some(OUT)), (start + 1, 1, 1, Some(OUT))]);
        records.extend([(start + 1 + short, 1, 1, Some(IN)), (start + 900, 0, 0, Some(IN))]);
    }
    let report = report(&switches(&records), "--top 3");
    let unusual: Vec<_> = rows(&report, "waits").filter(|wait| wait["unusual"] == true).collect();
    assert_eq!(columns(unusual[0], &["tid", "duration_ns", "usual_ns"]), json!([PID + 1, 120 * MS, 2 * MS]));
    assert_eq!((unusual.len(), rows(&report, "waits").count()), (1, 4));
}

#[test]
fn damaged_descriptions_and_payloads_are_told_of() {
    let bytes = fs::read(testdata("perf/stall.data")).unwrap();
    let sound = b"next_pid;\toffset:56;";
    let at = bytes.windows(sound.len()).position(|window| window == sound).unwrap();
    for (damaged, warning) in [
        (b"next_pid;\toffset:5x;", "the description of sched:sched_switch is missing or damaged"),
        (b"next_pie;\toffset:56;", "lacks a field"),
        (b"next_pid;\toffset:96;", "with a damaged payload"),
    ] {
        let folder = Folder::with([&bytes[..at], damaged, &bytes[at + sound.len()..]].concat());
        folder.run("waits in --no-symbols", 0).says(warning);
        folder.run("in --no-symbols", 0).says(warning);
    }
    Folder::with(fs::read(testdata("perf/demo.data")).unwrap()).run("waits in", 2).says("record --waits");
}

#[cfg(unix)]
fn query(folder: &Folder, sql: &str) -> Value {
    folder.run("in -o out.pftrace", 0);
    serde_json::from_str(&crate::outside::tool("trace-sql", &folder.join("out.pftrace"), &["--check", "--json", sql]))
        .unwrap()
}

#[test]
#[cfg(unix)]
#[ignore = "needs CPUPERF_SHARED"]
fn perfettos_thread_states_agree_with_the_report() {
    // An unknown state begins one nanosecond after its switch.
    let sums = "select tid, sum(iif(state = 'Running', dur, 0)) as running_ns, sum(iif(state = 'R', dur, 0)) as runnable_ns,
        sum(iif(state in ('S', 'D') and dur > 1, dur, 0)) as blocked_ns from thread_state join thread using (utid) where dur > 0 group by tid";
    let keys = ["tid", "running_ns", "runnable_ns", "blocked_ns"];
    for folder in [stall(), with_a_loss(), Folder::with(fs::read(testdata("perf/pipe.data")).unwrap())] {
        let mut ours: Vec<Value> = rows(&report(&folder, ""), "threads").map(|row| columns(row, &keys)).collect();
        ours.sort_by_key(|row| row[0].as_u64());
        let theirs: Vec<Value> =
            query(&folder, sums).as_array().unwrap().iter().map(|row| columns(row, &keys)).collect();
        assert_eq!(ours, theirs);
    }
    let unknown = format!("select state from thread_state where ts < {0} and {0} < ts + dur", 200 * MS);
    assert_eq!(query(&with_a_loss(), &unknown), json!([{"state": null}, {"state": null}]));
    let waker = "select w.name from thread_state s join thread w on w.utid = s.waker_utid where s.ts = 4942898615491";
    assert_eq!(query(&stall(), waker), json!([{"name": "compactor"}]));
    let sleeps = Folder::with(fs::read(testdata("perf/sleeps.pipe.data")).unwrap());
    let children =
        "select c.pid from process c join process p on c.parent_upid = p.upid where p.pid = 12064 order by 1";
    assert_eq!(query(&sleeps, children), json!([{"pid": 12067}, {"pid": 12068}]));
}

#[test]
#[cfg(unix)]
#[ignore = "needs CPUPERF_SHARED"]
fn a_fitted_trace_of_many_processes_keeps_its_states_and_its_cpus_busy() {
    let mut perf = PerfFile::new(&[PLAIN]);
    perf.sample(1, MS, 1, &[]);
    // One process runs for 2 ms and sleeps for 8, while one of 300 others runs for 3 ms.
    for round in 1..=300 {
        for (pid, time, misc) in [(PID, 0, IN), (PID, 2, OUT), (1000 + round, 4, IN), (1000 + round, 7, OUT)] {
            perf.record(SWITCH, misc, &words(&[pid << 32 | pid, (10 * round + time) * MS, 0, 1]));
        }
    }
    let folder = Folder::with(perf.file());
    folder.run("in --fit -o out.pftrace", 0).says("201 small processes");
    let sql = format!(
        "select sum(iif(state = 'Running', dur, 0)) as busy, sum(iif(state = 'S' and tid = {PID}, dur, 0)) as asleep
        from thread_state join thread using (utid) where dur > 0 and tid > 0"
    );
    let sums = crate::outside::tool("trace-sql", &folder.join("out.pftrace"), &["--check", "--json", &sql]);
    assert_eq!(serde_json::from_str::<Value>(&sums).unwrap(), json!([{"busy": 1500 * MS, "asleep": 299 * 8 * MS}]));
}

fn shell(folder: &Folder, script: &str) -> String {
    let output =
        Command::new("sh").args(["-c", script]).arg(testdata("perf/stall.c")).current_dir(folder.path()).output();
    let output = output.unwrap();
    assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into()
}

#[test]
#[ignore = "needs perf_event_open as root, and perf"]
fn planted_waits_are_named_and_last_as_long_as_timehist_says() {
    let folder = Folder::new();
    shell(
        &folder,
        r#"cc -g -o stall "$0" -lpthread && perf sched record -q --call-graph dwarf,2048 -m 32M -o in ./stall"#,
    );
    let report = report(&folder, "--process stall --top 0");
    let timehist = shell(&folder, "perf sched timehist --no-call-graph -i in");
    for (thread, state, function) in
        [("worker", "sleeping", "table_get"), ("logger", "io", "flush_log"), ("starved", "runnable", "")]
    {
        let is_planted = |wait: &&Value| {
            wait["thread"] == thread && wait["state"] == state && wait["stack"].to_string().contains(function)
        };
        let wait = rows(&report, "waits").find(is_planted).unwrap_or_else(|| panic!("{thread} has no such wait"));
        let (own, nanos) = (format!("[{}/{}]", wait["tid"], wait["pid"]), wait["duration_ns"].as_u64().unwrap());
        let expected = format!("{}.{:03}", nanos / MS, nanos % MS / 1000);
        let mut waited = timehist.lines().filter_map(|line| line.split_once(&own)?.1.split_whitespace().next());
        assert!(waited.any(|milliseconds| milliseconds == expected), "{wait}");
        if thread == "worker" {
            assert!(wait["waker"]["thread"] == "compactor" && wait["unusual"] == true, "{wait}");
        }
    }
    assert_eq!(longest_of(&report, "timer")["unusual"], false);
    assert_few_rows_begin_all(&folder);

    folder.run("record --waits -o in -- ./stall", 0);
    let table = folder.run("waits in", 0);
    let is_lock = |line: &str| ["worker", "compactor", "table_get"].iter().all(|word| line.contains(word));
    assert!(table.text().lines().take_while(|&line| line != "Longest waits").any(is_lock), "{}", table.text());
}
