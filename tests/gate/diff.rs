//! `diff`, and the explanation of a failed check.

use serde_json::{Value, json};

use crate::common::testdata;
use crate::{Folder, and, assert_says, counts, event, tally};

/// A saved tally of sampled events. Each row is a function, its module, and its samples of each event.
fn sampled(events: &[&str], rows: &[(&str, &str, &[u64])]) -> Value {
    const PERIOD: u64 = 1000;
    let event = |(column, name): (usize, &&str)| {
        let samples: u64 = rows.iter().map(|row| row.2[column]).sum();
        let by_function = |factor: u64| Value::from_iter(rows.iter().map(|row| (row.0, row.2[column] * factor)));
        let split = json!({"sampled": true, "samples": samples, "per_function": by_function(PERIOD), "code_samples": by_function(1)});
        and(event(name, &[samples * PERIOD]), split)
    };
    let modules = Value::from_iter(rows.iter().map(|row| (row.0, row.1)));
    and(tally(events.iter().enumerate().map(event)), json!({"function_modules": modules}))
}

fn rows(report: &Value) -> Value {
    let row = |row: &Value| json!([row["function"], row["base"], row["head"], row["significant"]]);
    report["rows"].as_array().unwrap().iter().map(row).collect()
}

fn orders() -> Folder {
    let [base, head] =
        ["base", "head"].map(|side| std::fs::read_to_string(testdata(&format!("gate/orders-{side}.out"))).unwrap());
    Folder::with(base, head)
}

#[test]
fn rows_are_ranked_by_absolute_change_and_noise_is_marked() {
    let base = sampled(&["cycles"], &[("large", "app", &[4000]), ("small", "app", &[80]), ("gone", "app", &[300])]);
    let head = sampled(&["cycles"], &[("large", "app", &[4100]), ("small", "app", &[580]), ("new", "app", &[3])]);
    let report = Folder::with(base, head).json("diff base head", 0);
    let want = json!([
        ["small", 80_000, 580_000, true],
        ["gone", 300_000, 0, true],
        ["large", 4_000_000, 4_100_000, false],
        ["new", 0, 3000, false]
    ]);
    assert_eq!((rows(&report), &report["base"], &report["head"]), (want, &json!(4_380_000), &json!(4_683_000)));
}

#[test]
fn figures_are_per_run() {
    let run = sampled(&["cycles"], &[("work", "app", &[1000])]);
    let folder = Folder::with(&run, &run);
    folder.run("tally base base base -o three.json", 0);
    assert_eq!(rows(&folder.json("diff three.json head", 0)), json!([["work", 1_000_000, 1_000_000, false]]));
}

#[test]
fn functions_are_matched_across_a_rebuild() {
    let base: [(&str, &str, &[u64]); 4] = [
        ("parse.isra.0", "bench-0a1b", &[500]),
        ("parse.cold", "bench-0a1b", &[100]),
        ("libz.so.1+0x1234", "libz.so.1", &[150]),
        ("libz.so.1+0x2345", "libz.so.1", &[50]),
    ];
    let head: [(&str, &str, &[u64]); 2] =
        [("parse.llvm.77", "bench-9f8e", &[600]), ("[libz.so.1]", "libz.so.1", &[200])];
    let report = Folder::with(sampled(&["cycles"], &base), sampled(&["cycles"], &head)).json("diff base head", 0);
    assert_eq!(rows(&report), json!([["parse", 600_000, 600_000, false], ["[libz.so.1]", 200_000, 200_000, false]]));
}

#[test]
fn the_same_instructions_at_half_the_ipc_can_be_seen() {
    let side = |cycles: u64| {
        sampled(&["cycles", "instructions"], &[("scan", "app", &[cycles, 2000]), ("sort", "app", &[500, 500])])
    };
    let folder = Folder::with(side(1000), side(2000));
    let others = json!({"instructions": {"base": 2_000_000, "head": 2_000_000}, "IPC": {"base": 2, "head": 1}});
    assert_eq!(folder.json("diff base head", 0)["rows"][0]["others"], others);
    assert_says(&folder.run("diff base head", 0).out, "+0.00%  2 → 1");
    assert_eq!(folder.json("diff base head --sort instructions", 0)["event"], "instructions");
}

#[test]
fn what_cannot_be_compared_is_refused() {
    let folder =
        Folder::with(sampled(&["cycles"], &[("f", "app", &[9])]), sampled(&["page-faults"], &[("f", "app", &[9])]));
    folder.write("totals", counts("cycles", &[9]));
    for (line, cause) in [
        ("diff base head", "the sides share no event"),
        ("diff base totals", "not split by function"),
        ("diff base base --sort faults", "faults is not an event"),
        ("diff base base -o diff.svg", "a tally has no stacks"),
        ("diff base base -o diff.html", "cannot be written as .html"),
    ] {
        assert_says(&folder.run(line, 2).err, cause);
    }
}

#[test]
fn a_tally_that_version_0_2_saved_by_function_opens_whole() {
    let frozen = std::fs::read_to_string(testdata("gate/frozen-by-function.json")).unwrap();
    let (stored, folder): (Value, _) = (serde_json::from_str(&frozen).unwrap(), Folder::with(&frozen, &frozen));
    let again = folder.json("tally base --by function", 0);
    assert_eq!((&again["events"], &again["function_modules"]), (&stored["events"], &stored["function_modules"]));
    assert_eq!(rows(&folder.json("diff base head", 0))[0], json!(["hash", 192_000_000, 192_000_000, false]));
}

/// callgrind_annotate gives validate 1,729,570 instructions in HEAD, most of them in the inlined loop.
#[test]
fn a_failed_check_names_the_function_in_every_format() {
    let (folder, check) = (orders(), "check base head --limit instructions=+2%");
    let row = &folder.json(check, 1)["explanations"][0]["rows"][0];
    assert_eq!(json!([row["function"], row["head"]]), json!(["validate", 1_729_570]));
    assert!(["orders.c:9", "orders.c:10"].iter().any(|line| row["line"].as_str().unwrap().ends_with(line)), "{row}");
    for format in ["table", "markdown", "junit"] {
        assert_says(&folder.run(&format!("{check} --format {format}"), 1).out, "validate");
    }
    assert_eq!(folder.json("check base head --limit instructions=+20%", 0)["explanations"], json!([]));

    folder.run("tally base --by function -o base.json", 0);
    assert_says(&folder.run("check base.json head --limit instructions=+2%", 1).out, "validate");
    folder.write("old/a", folder.read("base")).write("old/b", folder.read("base"));
    folder.write("new/a", folder.read("base")).write("new/b", folder.read("head"));
    let report = folder.json("check old new --limit instructions=+2%", 1);
    assert_eq!(json!([report["explanations"][0]["case"], report["explanations"][1]]), json!(["b", null]));
}

/// HEAD has one line more, so every line of `price` and `main` has another number.
#[test]
fn lines_that_only_moved_have_not_changed() {
    let report = orders().json("diff base head --by line", 0);
    let changed = report["rows"].as_array().unwrap().iter().filter(|row| row["base"] != row["head"]);
    let functions: Vec<&Value> = changed.map(|row| &row["function"]).collect();
    assert!(!functions.is_empty() && functions.iter().all(|function| *function == "validate"), "{report:#}");
}
