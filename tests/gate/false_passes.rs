//! Comparisons that look fine by their figures, but do not compare what the user meant.

use serde_json::json;

use crate::{Folder, and, assert_says, counts, event, tally};

const CHECK: &str = "check base head --limit instructions=+2%";

#[test]
fn a_fall_too_good_to_be_true_is_no_pass() {
    let base = counts("instructions", &[1000]);
    for (head, flags, status) in [
        (0, "", 3),
        (99, "", 3),
        (99, " --allow-noisy --allow-estimates", 3),
        (100, "", 0),
        (99, " --allow-large-falls", 0),
        (99, " --limit instructions=-95%", 0),
    ] {
        Folder::with(&base, counts("instructions", &[head])).run(&format!("{CHECK}{flags}"), status);
    }
    assert_says(
        &Folder::with(&base, counts("instructions", &[0])).run("check head --max instructions=5", 3).out,
        "is 0",
    );

    let side = |instructions, misses| tally([event("instructions", &[instructions]), event("cache-misses", &[misses])]);
    Folder::with(side(1000, 100), side(1000, 1)).run("check base head --limit cache-misses=+2%", 0);
    Folder::with(side(1000, 100), side(10, 1)).run("check base head --limit cache-misses=+2%", 3);
}

#[test]
fn one_file_on_both_sides_is_no_pass() {
    let folder = Folder::with(counts("instructions", &[1000]), counts("instructions", &[1000]));
    folder.run(CHECK, 0);
    assert_says(&folder.run("check head ./head --limit instructions=+2%", 3).out, "is on both sides");
    folder.run("check . . --limit instructions=+2%", 3);
}

#[test]
fn a_side_that_mixes_commands_is_no_pass() {
    let run = |command| and(counts("instructions", &[1000]), json!({"command": command}));
    let folder = Folder::with(run("app small"), run("app small"));
    folder.write("other", run("app large")).run("tally head other -o mixed.json", 0);
    assert_says(&folder.run("check base mixed.json --limit instructions=+2%", 3).out, "HEAD mixes runs of different");
}

#[test]
fn the_report_shows_both_commands_and_warns_of_different_arguments() {
    let run = |command| and(counts("instructions", &[1000]), json!({"command": command}));
    let like = Folder::with(run("old/app old/in.txt -n 5"), run("new/app new/in.txt -n 5"));
    assert_says(&like.run(CHECK, 0).out, "BASE: old/app old/in.txt -n 5\nHEAD: new/app new/in.txt -n 5");
    assert_eq!(like.json(CHECK, 0)["warnings"], json!([]));
    assert_says(&Folder::with(run("app -n 5"), run("app -n 4")).run(CHECK, 0).out, "arguments differ");
}

#[test]
fn a_limit_that_guards_nothing_gets_a_warning() {
    let side = tally([event("instructions", &[1000]), event("cycles", &[500])]);
    let folder = Folder::with(&side, &side);
    folder.write("limits.toml", "[[limit]]\nevent = 'cycles'\nchange = '+2%'\nexcept = 'flaky'");
    for (flags, warning) in [
        (
            "--limit instructions=-2%",
            Some("the limit instructions=-2% lets instructions rise without bound; did you mean +2%?"),
        ),
        ("--limit IPC=+5%", Some("the limit IPC=+5% lets IPC fall without bound; did you mean -5%?")),
        ("--limit instructions=-2% --limit instructions=+1% --limit IPC=-5%", None),
        ("--limits limits.toml", Some("the exception `flaky` matches no case")),
    ] {
        assert_eq!(folder.json(&format!("check base head {flags}"), 0)["warnings"], json!(Vec::from_iter(warning)));
    }
}

#[test]
fn a_figure_has_the_name_that_the_user_typed() {
    let report = Folder::with(counts("Ir", &[1000]), counts("Ir", &[1000])).json(CHECK, 0);
    assert_eq!(report["results"][0]["name"], "instructions");
}

#[test]
fn a_page_in_a_folder_of_results_is_passed_over() {
    let folder = Folder::new();
    folder.write("base/a.json", counts("instructions", &[1000])).write("head/a.json", counts("instructions", &[1000]));
    assert_says(&folder.write("head/README.md", "# Results").run(CHECK, 0).err, "README.md: passed over");
}

#[test]
fn the_least_json_in_the_docs_can_be_gated() {
    let (_, rest) = include_str!("../../docs/gate.md").split_once("```json").unwrap();
    let (least, _) = rest.split_once("```").unwrap();
    Folder::with(least, least).run("check base head --limit time=+10%", 0);
}

#[test]
fn a_benchmarks_own_counter_is_not_judged_where_it_follows_the_iterations() {
    let report = |iterations: u64, allocations: u64| json!({"benchmarks": [{"name": "BM", "iterations": iterations, "real_time": 5, "cpu_time": 5, "allocs": allocations}]});
    for (head, status) in
        [(report(1600, 3200), 3), (report(400, 800), 3), (report(1000, 3200), 1), (report(1600, 2000), 0)]
    {
        Folder::with(report(1000, 2000), head).run("check base head --limit allocs=+2%", status);
    }
}
