//! Names from a recording stay text, in every output of every command.

use std::fs;

use regex::Regex;
use serde_json::Value;

use crate::folder::Folder;
use crate::fuchsia::MS;
use crate::perf_file::{Attr, BRANCH_STACK, PC, PLAIN, PerfFile, WEIGHT};
use crate::viewer::{count_in, rows};

/// A formula, and what ends a string, a cell, a line or a comment in one format or another.
const NAME: &str = "=cmd(),\"}]\\\n\u{1b}[2J<b>|]]>&\u{202e}";

/// `in` has the name on its event, its thread and its module, and `jit` on its function too.
fn recordings() -> Folder {
    let invalid = [NAME.as_bytes(), b"\xff"].concat();
    let recording = |module: &[u8]| {
        let mut perf = PerfFile::new(&[Attr { fields: BRANCH_STACK | WEIGHT, ..PLAIN }]);
        perf.name_event(1, NAME.as_bytes()).name_thread(&invalid).map(module);
        for time in [1, 2, 2] {
            perf.sample(1, time * MS, 10, &[1, PC, PC + 16, 0, 7]);
        }
        perf.stream()
    };
    let folder = Folder::with(recording(&invalid)).and("jit", recording(b"//anon"));
    fs::create_dir(folder.join("tmp")).unwrap();
    folder.and("tmp/perf-100.map", [b"1000 100 ", NAME.replace('\n', "").as_bytes(), b"\xff\n"].concat())
}

const TALLIES: [&str; 6] = [
    "tally in --by thread",
    "tally in --by process",
    "tally in --by module",
    "tally in --bucket 1ms",
    "tally jit --symfs . --by function",
    "tally saved",
];
const ANALYSES: [&str; 4] =
    ["branches in", "branches jit --symfs .", "values in --of latency", "values jit --symfs . --of latency"];
const CHECK: &str = "check in saved";

/// What each command prints in `format`, which must show the name.
fn outputs(commands: &[&[&str]], format: &str) -> Vec<(String, String)> {
    let folder = recordings();
    folder.run("tally in --by thread --format json -o saved", 0);
    let output = |command: &&str| {
        let text = folder.run(&format!("{command} --format {format}"), 0).text().to_string();
        assert!(text.contains("cmd"), "{command}: {text}");
        (command.to_string(), text)
    };
    commands.concat().iter().map(output).collect()
}

fn assert_plain(command: &str, text: &str) {
    let steers = |c: char| (c.is_control() && c != '\n') || c == '\u{202e}';
    assert!(!text.contains(steers) && !text.contains("\\\n"), "{command}: {text:?}");
}

#[test]
fn traces_keep_the_name() {
    for view in recordings().views("in --by thread") {
        view.assert_area(NAME, 10.0, "an odd name");
        assert!(view.samples[0].stack[0].contains("\"}]\\"), "{:?}", view.samples[0]);
    }
}

#[test]
fn terminals_get_no_control_characters() {
    outputs(&[&TALLIES, &[CHECK]], "table").iter().for_each(|(command, text)| assert_plain(command, text));
    let folder = recordings();
    let others = [("dump in", 0), ("in", 0), ("in -e other", 2), ("check in --max *=1 --allow-estimates", 1)];
    for (command, status) in ANALYSES.map(|command| (command, 0)).into_iter().chain(others) {
        let ran = folder.run(command, status);
        let shown = ran.text().to_string() + &ran.stderr;
        assert!(shown.contains("=cmd()"), "{command}: {shown}");
        assert_plain(command, &shown);
    }
}

#[test]
fn json_is_valid() {
    let reports = outputs(&[&TALLIES, &ANALYSES, &[CHECK]], "json");
    for (command, text) in [reports, outputs(&[&TALLIES], "github"), outputs(&[&TALLIES], "bencher")].concat() {
        assert!(serde_json::from_str::<Value>(&text).is_ok(), "{command}: {text}");
    }
}

#[test]
fn no_cell_of_csv_is_a_formula() {
    for (command, text) in outputs(&[&TALLIES, &["in --by thread -o -"]], "csv") {
        for row in csv::Reader::from_reader(text.as_bytes()).records() {
            assert!(row.unwrap().iter().all(|cell| !cell.starts_with('=')), "{command}: {text}");
        }
    }
    let rows = rows(&recordings().run("in --by thread -o - --format csv", 0).stdout);
    assert!(rows[0].name.starts_with("'=cmd(),\"}]"), "{rows:?}");
    assert_eq!(count_in(&rows, &rows[0].name), 30.0);
}

#[test]
fn markdown_gains_no_tag_and_no_column() {
    let escape = Regex::new(r"\\[[:punct:]]").unwrap();
    for (command, text) in outputs(&[&TALLIES, &[CHECK]], "markdown") {
        assert_plain(&command, &text);
        let markup = escape.replace_all(&text, "");
        assert!(!markup.contains("<b>") && !markup.contains("|]"), "{command}: {text}");
    }
}

#[test]
fn junit_is_well_formed() {
    let ran = recordings().run("check in --max *=1 --allow-estimates --format junit", 1);
    let document = roxmltree::Document::parse(ran.text()).unwrap();
    let case = document.descendants().find(|node| node.has_tag_name("testcase")).unwrap();
    assert!(case.attribute("name").unwrap().contains("<b>|]]>&"), "{}", ran.text());
}
