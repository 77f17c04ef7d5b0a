//! What Perfetto itself makes of our samples: source lines, measures, processes, and where its flame graph opens.

use std::process::Command;

use serde_json::{Value, json};

use crate::common::{cpuperf, shared, testdata};
use crate::program::{Program, output_of};

/// Records a shell command in a program's folder, converts it, and gives the rows of a query.
fn queried(program: &Program, command: &str, query: &str) -> Value {
    let folder = program.folder.path();
    output_of(Command::new("sh").args(["-c", command]).current_dir(folder).env("HOME", folder));
    cpuperf().args(["perf.data", "-o", "out.pftrace"]).current_dir(folder).assert().success();
    let mut perfetto = Command::new(shared("tools/trace-sql"));
    serde_json::from_str(&output_of(perfetto.arg(folder.join("out.pftrace")).args(["--check", "--json", query])))
        .unwrap()
}

#[test]
#[ignore = "needs perf and CPUPERF_SHARED"]
fn the_hottest_frame_has_its_source_line() {
    let program = Program::compile("cc", "callers.c", &["-O2", "-g", "-pthread"]);
    let query = "select y.name, source_file, line_number from perf_sample s
        join stack_profile_callsite c on c.id = s.callsite_id join stack_profile_frame f on f.id = c.frame_id
        join stack_profile_symbol y using (symbol_set_id) group by 1, 2, 3 order by count(*) desc limit 1";
    let rows = queried(&program, "perf record -q -o perf.data -e cpu-clock:u ./app deep", query);
    let source = testdata("code/callers.c");
    let line = std::fs::read_to_string(&source).unwrap().lines().position(|line| line.contains("sink += turn"));
    assert_eq!(rows, json!([{"name": "spin", "source_file": source, "line_number": line.unwrap() + 1}]));
}

#[test]
#[ignore = "needs perf and CPUPERF_SHARED"]
fn each_member_of_a_group_is_a_measure_and_time_comes_first() {
    let program = Program::compile("cc", "busy.c", &["-O1"]);
    let query = "select t.name, cast(sum(value) as int) as total from counter c
        join perf_counter_track t on t.id = c.track_id group by 1 order by 1";
    let record = "perf record -q -o perf.data -c 10 -e '{page-faults,task-clock,minor-faults}:S' ./app";
    let rows = queried(&program, record, query);
    let tally = crate::common::json_of(["tally", "--format", "json", program.beside("perf.data").to_str().unwrap()], 0);
    let measure = |number: usize, event: usize| {
        let event = &tally["events"][event];
        json!({"name": format!("{number}. {} period", event["name"].as_str().unwrap()), "total": event["total"]})
    };
    assert_eq!(rows, json!([measure(1, 1), measure(2, 0), measure(3, 2)]));
}

#[test]
#[ignore = "needs perf and CPUPERF_SHARED"]
fn the_last_sample_is_of_the_busiest_process() {
    let program = Program::compile("cc", "busy.c", &["-O1"]);
    let query =
        "select p.name from perf_sample join thread using (utid) join process p using (upid) order by ts desc limit 1";
    let rows =
        queried(&program, "perf record -q -o perf.data -e cpu-clock -F 20000 sh -c './app; sleep 0.01; :'", query);
    assert!(rows[0]["name"].as_str().unwrap().ends_with("app"), "{rows}");
}

#[test]
#[ignore = "needs perf, root and CPUPERF_SHARED"]
fn processes_that_reuse_an_id_stay_apart() {
    let program = Program::compile("cc", "busy.c", &["-O1"]);
    let reuse = "for name in one two; do echo 499 >/proc/sys/kernel/ns_last_pid; ./$name; done; :";
    let record = format!(
        "cp app one; cp app two; unshare -pf --mount-proc perf record -q -o perf.data -e cpu-clock sh -c '{reuse}'"
    );
    let query =
        "select substr(p.name, -3) as process, substr(t.name, -3) as thread, count(*) > 20 as is_busy from perf_sample
        join thread t using (utid) join process p using (upid) where pid = 500 group by upid order by min(ts)";
    let row = |name: &str| json!({"process": name, "thread": name, "is_busy": 1});
    assert_eq!(queried(&program, &record, query), json!([row("one"), row("two")]));
}
