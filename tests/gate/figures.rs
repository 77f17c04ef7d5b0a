//! Recordings whose figures were once misread, or passed a gate that they should not have.

use super::*;

fn testdata(name: &str) -> String {
    format!("{}/testdata/{name}", env!("CARGO_MANIFEST_DIR"))
}

fn named<'a>(list: &'a Value, name: &str) -> &'a Value {
    list.as_array().unwrap().iter().find(|item| item["name"] == name).unwrap_or(&Value::Null)
}

/// The cells of the table's row that begins with `label`.
fn row<'a>(table: &'a str, label: &str) -> Vec<&'a str> {
    let line = table.lines().find(|line| line.starts_with(label)).unwrap_or_else(|| panic!("no {label} in\n{table}"));
    line[label.len()..].split_whitespace().collect()
}

/// One report of `perf stat` that lasted a second.
fn report(command: &str, rows: &str) -> String {
    format!(" Performance counter stats for '{command}':\n\n{rows}\n\n 1.000000000 seconds time elapsed\n\n")
}

#[test]
fn llc_misses_are_load_misses() {
    let rows = [("400", "LLC-misses", 100.0), ("1000", "LLC-loads", 100.0), ("8000", "cache-references", 100.0)];
    let metrics = &Folder::with("", perf_stat(&rows)).json("tally head", 0)["metrics"];
    assert_eq!(*metrics, json!([{"name": "LLC miss rate", "value": 40.0, "unit": "%"}]));
}

#[test]
fn an_impossible_ratio_is_marked_and_never_judged_or_exported() {
    let folder = Folder::with("", perf_stat(&[("900000", "instructions", 100.0), ("1000", "cycles", 100.0)]));
    assert_eq!(folder.json("tally head", 0)["metrics"], json!([{"name": "IPC", "value": 900.0, "impossible": true}]));
    assert_eq!(row(&folder.run("tally head", 0).out, "IPC"), ["900.00", "impossible"]);
    assert_eq!(folder.run("tally head --format github-action-benchmark-bigger", 0).out, "[]\n");
    folder.run("check head --min IPC=1 --allow-estimates", 3);
}

#[test]
fn an_impossible_count_stays_marked_among_good_runs() {
    let folder = Folder::new();
    folder
        .write("good", report("a", "3,000,000,000 cycles"))
        .write("bad", report("a", "36,028,797,018,963,968 cycles"));
    assert_eq!(folder.json("tally good", 0)["events"][0]["impossible"], Value::Null);
    folder.run("tally good bad good -o all.json", 0);
    assert_eq!(folder.json("tally all.json", 0)["events"][0]["impossible"], true);
    folder.run("check all.json --min cycles=1 --allow-estimates", 3);
}

#[test]
#[ignore = "needs CPUPERF_SHARED"]
fn one_threads_68_billion_cycles_a_second_are_impossible() {
    let path = common::shared("corpus/perf/x86-5.15-hybrid.data");
    assert_eq!(Folder::new().json(&format!("tally {}", path.display()), 0)["events"][0]["impossible"], true);
}

#[test]
fn the_columns_of_a_hybrid_cpu_add_up() {
    let rows =
        "2,000,000,000 cpu_atom/cycles/ (20.00%)\n4,000,000,000 cpu_core/cycles/ (60.00%)\n1,000.00 msec task-clock";
    let table = Folder::with("", report("a", rows)).run("tally head", 0).out;
    // As counted, per second, running, without the multiplexing, and as perf scaled it.
    assert_eq!(
        row(&table, "cpu_atom/cycles/"),
        ["400,000,000", "400,000,000", "20.00%", "500,000,000", "2,000,000,000"]
    );
    assert_eq!(row(&table, "cpu_core/cycles/")[..4], ["2,400,000,000", "2,400,000,000", "60.00%", "3,000,000,000"]);
    assert_eq!(row(&table, "cycles (all core types)"), ["2,800,000,000", "2,800,000,000", "80.00%", "3,500,000,000"]);
    assert_eq!(row(&table, "GHz (cpu_core)")[0], "4.00");
}

#[test]
fn one_core_types_cycles_are_not_divided_by_the_time_of_all() {
    let rows = "2,000,000,000 cpu_atom/cycles/\n4,000,000,000 cpu_core/cycles/\n2,000.00 msec cpu-clock";
    let metrics = &Folder::with("", report("system wide", rows)).json("tally head", 0)["metrics"];
    assert_eq!(named(metrics, "GHz")["value"], 3.0);
    assert_eq!(*named(metrics, "GHz (cpu_core)"), Value::Null);
}

#[test]
fn different_commands_are_shown_apart() {
    let run = |command, instructions| report(command, &format!("{instructions} instructions\n1000 cycles"));
    let folder = Folder::with("", [run("fast", 3000), run("slow", 500), run("fast", 4000)].concat());
    let tally = folder.json("tally head", 0);
    assert_eq!((&tally["events"][0]["total"], &tally["metrics"]), (&json!(7500), &json!([])));
    let ipc = |part: &Value| (part["command"].clone(), part["metrics"][0]["value"].clone());
    let each: Vec<_> = tally["commands"].as_array().unwrap().iter().map(ipc).collect();
    assert_eq!(each, [(json!("fast"), json!(3.5)), (json!("slow"), json!(0.5))]);
    assert_says(&folder.run("tally head", 0).out, "2 runs of fast");
    assert_eq!(folder.json("tally head --by run", 0)["metrics"][0]["per_run"], json!({"1": 3.0, "2": 0.5, "3": 4.0}));
    assert_eq!(row(&folder.run("tally head --by run", 0).out, "2    slow"), ["500", "1,000", "0.500"]);
}

#[test]
fn a_recording_of_part_of_a_run_passes_no_gate() {
    let folder = Folder::new();
    for (file, cause) in [("overwrite.data", "--overwrite"), ("killed.pipe.data", "before its command exits")] {
        let path = testdata(&format!("perf/{file}"));
        assert_says(folder.json(&format!("tally {path}"), 3)["why_incomplete"][0].as_str().unwrap(), cause);
        folder.run(&format!("check {path} --max cpu-clock=1e12"), 3);
    }
    folder.run(&format!("tally {}", testdata("perf/pipe.data")), 0);
}

#[test]
fn the_pieces_of_switch_output_are_one_run() {
    let mut pieces: Vec<_> =
        fs::read_dir(testdata("perf/pieces")).unwrap().map(|entry| entry.unwrap().path()).collect();
    pieces.sort();
    let pieces: Vec<_> = pieces.iter().map(|path| path.to_str().unwrap()).collect();
    let folder = Folder::new();
    let whole = folder.json(&format!("tally {}", pieces.join(" ")), 0);
    // The counters run on, so the last piece alone has each one's whole count, as in `perf report`.
    let last = folder.json(&format!("tally {}", pieces[pieces.len() - 1]), 0);
    assert_eq!(whole["events"][1]["runs"], last["events"][1]["runs"]);
    assert_eq!((&whole["run_info"][0]["partial"], &last["run_info"][0]["partial"]), (&Value::Null, &json!(true)));
    folder.run(&format!("check {} --max task-clock=1e12", pieces[0]), 3);
}

#[test]
fn off_cpu_time_is_read_from_the_payload() {
    let tally = Folder::new().json(&format!("tally {} --by thread", testdata("perf/off-cpu.data")), 0);
    assert_eq!(named(&tally["events"], "offcpu-time")["per_thread"], json!({"50": 1_100_000_000, "51": 200_000_000}));
    assert_eq!(tally["diagnostics"]["backwards"], 0);
}

#[test]
fn throttling_stops_a_whole_group() {
    let line = format!("check {} --max instructions=1e12", testdata("perf/throttled-group.data.gz"));
    assert_says(&Folder::new().run(&line, 3).out, "throttling");
}

#[test]
fn a_group_led_by_slots_is_exact() {
    let tally = Folder::new().json(&format!("tally {}", testdata("perf/slots-leader.data")), 0);
    assert!(tally["events"].as_array().unwrap().iter().all(|event| event["read_with"] == 1));
    assert_eq!(named(&tally["metrics"], "IPC")["value"], 2.0);
    assert_eq!(named(&tally["metrics"], "IPC")["estimate"], Value::Null);
}

#[test]
fn an_oversized_ksymbol_leaves_the_order_alone() {
    let tally = Folder::new().json(&format!("tally {}", testdata("perf/oversized-ksymbol.data.zst")), 0);
    assert_eq!((&tally["diagnostics"]["backwards"], &tally["events"][0]["samples"]), (&json!(0), &json!(60_000)));
}

#[test]
fn fuchsias_user_only_counts_are_not_compared_with_others() {
    let [base, head] = ["user-only", "user-and-kernel"].map(|name| testdata(&format!("fuchsia/{name}/r.cpsession")));
    let folder = Folder::new();
    assert_says(
        &folder.run(&format!("check {base} {head} --limit instructions_retired=+90%"), 3).out,
        "only user code",
    );
    folder.run(&format!("tally {base} -o saved.json"), 0);
    folder.run(&format!("check {base} saved.json --limit instructions_retired=+1%"), 0);
}

#[test]
fn flags_that_cannot_apply_are_refused() {
    let folder = Folder::with("", perf_stat(&[("2000", "instructions", 100.0), ("1000", "cycles", 100.0)]));
    for (line, cause) in [
        ("tally head -o x.html", "cannot be written as .html"),
        ("tally head --by function", "no sampled addresses"),
        ("tally head --sort IPC", "no rows to rank"),
        ("summary head", "no command"),
    ] {
        assert_says(&folder.run(line, 2).err, cause);
    }
    assert!(!folder.path().join("x.html").exists());
}

#[test]
fn a_suite_is_split_on_request() {
    let folder = Folder::new();
    fs::create_dir(folder.path().join("suite")).unwrap();
    for case in ["a", "b"] {
        fs::copy(testdata("perf/demo.data"), folder.path().join("suite").join(case)).unwrap();
    }
    assert_eq!(folder.run("tally suite --by module", 0).out.matches("share").count(), 2);
    assert!(!folder.run("tally suite", 0).out.contains("thread"));
}
