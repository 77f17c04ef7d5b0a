//! The formats that reports come in.

use serde_json::{Value, json};

use crate::common::cpuperf;
use crate::{Folder, and, assert_says, counts, event, tally, validator};

const HOSTILE: &str = "=a|<b>`c`]]>&\"[d](http://e) @f\n\u{1b}[2J";

fn suite() -> Folder {
    let unsupported = json!({"name": "branches", "kind": "count", "status": "not supported", "total": null});
    let events = [event("instructions", &[190, 200, 210]), event("cycles", &[100; 3]), unsupported];
    let folder = Folder::new();
    folder.write("suite/parse.json", tally(events));
    folder
}

fn parsed(folder: &Folder, format: &str) -> Value {
    serde_json::from_str(&folder.run(&format!("tally suite --format {format}"), 0).out).unwrap()
}

#[test]
fn charting_services_get_means_and_never_what_was_not_measured() {
    let folder = suite();
    assert_eq!(
        parsed(&folder, "github-action-benchmark"),
        json!([
            {"name": "parse/instructions", "unit": "count", "value": 200, "range": "± 10.00", "extra": "3 runs"},
            {"name": "parse/cycles", "unit": "count", "value": 100, "range": "± 0", "extra": "3 runs"},
        ])
    );
    assert_eq!(
        parsed(&folder, "github-action-benchmark-bigger"),
        json!([{"name": "parse/IPC", "unit": "ratio", "value": 2, "extra": "3 runs"}])
    );
    let measures = json!({
        "instructions": {"value": 200, "lower_value": 190.0, "upper_value": 210.0},
        "cycles": {"value": 100, "lower_value": 100.0, "upper_value": 100.0},
        "IPC": {"value": 2},
    });
    assert_eq!(parsed(&folder, "bencher"), json!({"parse": measures}));
    assert_eq!(parsed(&folder, "bencher-v1"), json!({"parse": [{"measures": measures}]}));
}

#[test]
fn long_measure_names_fit_bencher_and_stay_distinct() {
    let folder = Folder::new();
    folder.write("suite/a.json", tally(["1", "2"].map(|end| event(&("é".repeat(40) + end), &[1]))));
    let report = parsed(&folder, "bencher");
    assert_eq!(report["a"].as_object().unwrap().keys().filter(|name| name.len() <= 64).count(), 2);
}

#[test]
fn the_extension_picks_the_format() {
    let folder = suite();
    folder.run("tally suite -o out.csv", 0);
    let text = folder.read("out.csv");
    let rows: Vec<std::collections::HashMap<String, String>> =
        csv::Reader::from_reader(text.as_bytes()).deserialize().map(Result::unwrap).collect();
    let cells: Vec<_> = rows.iter().map(|row| ["name", "value", "mean"].map(|key| row[key].as_str())).collect();
    assert_eq!(
        cells,
        [["instructions", "600", "200"], ["cycles", "300", "100"], ["branches", "", ""], ["IPC", "2", ""]]
    );
    folder.run("tally suite -o out.md", 0);
    assert_says(&folder.read("out.md"), "| parse | branches | not supported |");
}

#[test]
fn junit_tells_failures_from_errors() {
    let side = |a| tally([event("a", &[a]), event("b", &[1])]);
    let folder = Folder::with(side(100), side(200));
    folder.run("check base head --limit a=+2% --limit b=1% --limit b=1% --limit c=1% -o report.xml", 1);
    let text = folder.read("report.xml");
    let xml = roxmltree::Document::parse(&text).unwrap();
    let numbers = ["tests", "failures", "errors"].map(|name| xml.root_element().attribute(name).unwrap());
    assert_eq!(numbers, ["4", "1", "1"]);
    let names: Vec<_> =
        xml.descendants().filter(|node| node.has_tag_name("testcase")).flat_map(|n| n.attribute("name")).collect();
    assert_eq!(names, ["inputs and limits", "a +2%", "b ±1%", "b ±1% (2)"]);
    assert_says(
        xml.descendants().find(|node| node.has_tag_name("failure")).unwrap().text().unwrap(),
        "base 100, head 200",
    );
}

#[test]
fn names_from_recordings_stay_text() {
    let side = |total| {
        let case = json!({"name": HOSTILE, "events": [and(event(HOSTILE, &[total]), json!({"unit": HOSTILE}))]});
        and(tally([]), json!({"command": HOSTILE, "cpu_model": format!("{HOSTILE}{total}"), "cases": [case]}))
    };
    let folder = Folder::with(side(1), side(2));
    for (line, status) in [("tally head", 0), ("check base head --limit *=1%", 1)] {
        let table = folder.run(line, status);
        assert!(!(table.out + &table.err).contains('\u{1b}'));
        let markdown = folder.run(&format!("{line} --format markdown"), status).out;
        assert_says(&markdown, r"=a\|&lt;b&gt;\`c\`\]\]&gt;&amp;");
        assert!(["<b>", "@f", "http://", "\u{1b}"].iter().all(|live| !markdown.contains(live)), "{markdown}");
    }
    assert_eq!(folder.json("check base head", 0)["results"][0]["name"], HOSTILE);
    assert_says(&folder.run("tally head --format csv", 0).out, "\n\"'=a|");
    let junit = folder.run("check base head --limit *=1% --format junit", 1).out;
    let xml = roxmltree::Document::parse(&junit).unwrap();
    let class = xml.descendants().find_map(|node| node.attribute("classname")).unwrap();
    assert_eq!(class, HOSTILE.replace('\n', "\\n").replace('\u{1b}', "\\u{1b}"));
}

#[test]
fn a_step_summary_is_appended_with_failures_first_and_cut_to_size() {
    let side = |last: u64| {
        let case = |index: u64| json!({"name": format!("case{index}"), "events": [event("n", &[if index == 2999 { last } else { 1 }])]});
        and(tally([]), json!({"cases": Vec::from_iter((0..3000).map(case))}))
    };
    let folder = Folder::with(side(1), side(2));
    folder.write("summary", "earlier\n\n");
    let mut command = cpuperf();
    command.current_dir(folder.path()).env("GITHUB_STEP_SUMMARY", "summary");
    command.args(["check", "base", "head", "--limit", "n=+2%", "--github-summary"]).assert().code(1);
    let summary = folder.read("summary");
    assert!(summary.starts_with("earlier\n\n### FAIL: 1 failed, 2,999 passed") && summary.len() < 65_536);
    assert!(summary.lines().nth(6).unwrap().starts_with("| FAIL | case2999 |"));
    assert_says(&summary, "more, which the JSON report has");
    assert_says(&summary, "geometric mean of n over 3,000 cases");
}

#[test]
fn the_schemas_refuse_wrong_reports() {
    assert!(validator("tally").is_valid(&counts("n", &[1])));
    for wrong in [json!({"runs": [null]}), json!({"status": "not counted"}), json!({"per_cpu": {"0": "1"}})] {
        assert!(!validator("tally").is_valid(&tally([and(event("n", &[1]), wrong)])));
    }
    let report = Folder::with(counts("n", &[1]), counts("n", &[1])).json("check base head", 0);
    assert!(!validator("check").is_valid(&and(report, json!({"verdict": "fine"}))));
}

#[test]
#[ignore = "needs actionlint"]
fn the_github_recipe_passes_actionlint() {
    let blocks =
        include_str!("../../docs/gate.md").split("```yaml").skip(1).filter_map(|rest| rest.split("```").next());
    let workflows: Vec<&str> = blocks.filter(|block| block.contains("runs-on:")).collect();
    assert!(!workflows.is_empty());
    for workflow in workflows {
        assert_cmd::Command::new("actionlint").arg("-").write_stdin(workflow).assert().success();
    }
}

#[test]
fn the_table_and_the_diagnostics_tell_of_throttling() {
    let folder = Folder::new();
    folder.write("saved", crate::tally([crate::and(crate::event("cycles", &[9]), json!({"throttled": 3}))]));
    assert_eq!(folder.json("tally saved saved", 0)["diagnostics"]["throttled"], 6);
    assert_says(&folder.run("tally saved", 0).out, "the kernel throttled cycles 3 times");
}

#[test]
fn a_long_command_is_cut_in_the_headline_and_kept_in_json() {
    let (folder, command) = (Folder::new(), format!("sh -c '\n  {}'", "é\n".repeat(99)));
    folder.write("saved", crate::and(crate::counts("cs", &[9]), json!({"command": command})));
    assert_says(&folder.run("tally saved", 0).out, &format!("1 run of sh -c ' {}...\n", "é ".repeat(26)));
    assert_eq!(folder.json("tally saved", 0)["command"], command);
}

#[test]
fn the_deviation_of_a_mean_is_labelled_as_that() {
    let folder = Folder::new();
    folder.write("stat", "400,,cs,2.50%,555,100.00,,\n");
    assert_eq!(folder.json("tally stat", 0)["events"][0]["stddev"], 10.0);
    assert_says(&folder.run("tally stat", 0).out, "standard error");
    assert_says(&folder.run("check stat --max cs=500", 0).err, "`perf stat -r`");
}

#[test]
#[cfg(target_os = "linux")]
fn ctrl_c_lets_a_piped_recording_end() {
    use std::io::{BufRead, BufReader, Write};
    use std::process::{Command, Stdio};

    use rustix::process::{Pid, Signal, kill_process};

    for command in ["tally - -o out.json", "check - --max cs=9 -o out.json"] {
        let folder = Folder::new();
        let mut ours = Command::new(env!("CARGO_BIN_EXE_cpuperf-import"));
        ours.args(command.split(' ')).current_dir(folder.path()).stdin(Stdio::piped()).stderr(Stdio::piped());
        let mut child = ours.spawn().unwrap();
        let (mut input, mut messages) = (child.stdin.take().unwrap(), BufReader::new(child.stderr.take().unwrap()));
        // More than a pipe holds, so it is reading once this is written.
        input.write_all(&b"output\n".repeat(200_000)).unwrap();
        kill_process(Pid::from_child(&child), Signal::INT).unwrap();
        let mut note = String::new();
        messages.read_line(&mut note).unwrap();
        assert_says(&note, "finishing once the input ends");
        input.write_all(b"7,,cs,5555,100.00,,\n").unwrap();
        drop(input);
        assert!(child.wait().unwrap().success(), "{command}");
        assert_says(&folder.read("out.json"), "\"cs\"");
    }
}

#[test]
fn the_report_does_not_replace_the_kernels_symbols() {
    let folder = Folder::with(counts("n", &[1]), "symbols");
    assert_says(&folder.run("tally base --kallsyms head -o head", 2).err, "is the input head");
    assert_eq!(folder.read("head"), "symbols");
}
