//! Plants regressions in a real program, and compares our figures with those of perf, Valgrind and pprof.

use std::process::Command;

use serde_json::Value;

use crate::common::testdata;
use crate::{Folder, assert_says};

const PERF: &str = "perf record -q -N -e cpu-clock:u -c 250000 -g -o SIDE.out SIDE/app 200000";
const CALLGRIND: &str = "valgrind -q --tool=callgrind --callgrind-out-file=SIDE.out SIDE/app 1000";
const CACHEGRIND: &str = "valgrind -q --tool=cachegrind --cache-sim=no --cachegrind-out-file=SIDE.out SIDE/app 1000";

impl Folder {
    fn shell(&self, script: &str) -> String {
        let output = Command::new("sh").args(["-ec", script]).current_dir(self.path()).output().unwrap();
        assert!(output.status.success(), "{script}: {output:?}");
        String::from_utf8_lossy(&output.stdout).into()
    }

    /// Builds `SIDE/app` from the side's own copy of the source.
    fn build(&self, side: &str, flag: &str) -> &Self {
        self.write(&format!("{side}/app.c"), std::fs::read_to_string(testdata("gate/planted.c")).unwrap());
        // GCC gives a function that calls none a frame only when it does not optimise.
        self.shell(&format!("cd {side}; cc -O0 -g {flag} -o app app.c"));
        self
    }

    fn record(&self, side: &str, recorder: &str) -> &Self {
        self.shell(&recorder.replace("SIDE", side));
        self
    }

    fn shares(&self, flags: &str, key: &str) -> Value {
        self.json(&format!("tally base.out {flags}"), 0)["events"][0][key].clone()
    }
}

#[test]
#[ignore = "needs gcc, perf and Valgrind"]
fn the_culprit_is_the_first_row() {
    for recorder in [PERF, CALLGRIND, CACHEGRIND] {
        let folder = Folder::new();
        folder.build("base", "").record("base", recorder);
        for (flag, function, line) in
            [("-DGROWS", "validate", 12), ("-DCALLER", "checksum", 8), ("-DINLINED", "render", 20)]
        {
            folder.build("head", flag).record("head", recorder);
            let first = |by: &str| folder.json(&format!("diff base.out head.out --by {by}"), 0)["rows"][0].clone();
            for row in [first("function"), first("line")] {
                assert_says(row["line"].as_str().unwrap(), &format!("head/app.c:{line}"));
                assert_eq!(row["significant"], true, "{row}");
            }
            let row = first("function");
            assert_eq!(row["function"], function, "{recorder}: {row}");
            assert_eq!(row["inlined"] == "round_off", flag == "-DINLINED" && recorder == PERF, "{row}");
            if flag == "-DCALLER" && recorder != CACHEGRIND {
                assert_eq!(row["caller"], "audit", "{recorder}: {row}");
                assert_says(&first("path")["path"].to_string(), r#""main","audit","checksum"]"#);
            }
        }
    }
}

#[test]
#[ignore = "needs gcc and perf"]
fn a_program_does_not_differ_from_itself() {
    let folder = Folder::new();
    folder.build("base", "").record("base", PERF).build("head", "");
    let differs = |_: &usize| {
        let report = folder.record("head", PERF).json("diff base.out head.out", 0);
        folder.shell("mv head.out base.out");
        let marked: Vec<&Value> =
            report["rows"].as_array().unwrap().iter().filter(|row| row["significant"] == true).collect();
        marked.iter().for_each(|row| println!("{row}"));
        !marked.is_empty()
    };
    assert!((0..20).filter(differs).count() <= 1);
}

#[test]
#[ignore = "needs gcc and Valgrind"]
fn compare_profiles_both_sides_after_a_broken_limit() {
    let folder = Folder::new();
    folder.build("base", "").build("head", "-DGROWS");
    for (scale, flags) in [(1000, "--simulate --limit instructions=+2%"), (50_000, "--limit task-clock=+10%")] {
        let commands = ["base", "head"].map(|side| format!("{side}/app {scale}"));
        let words = ["compare", &commands[0], &commands[1], "--format=json"].into_iter().chain(flags.split(' '));
        let report: Value = serde_json::from_str(&folder.run_words(&Vec::from_iter(words), 1).out).unwrap();
        assert_eq!(report["explanations"][0]["rows"][0]["function"], "validate", "{report:#}");
    }
}

/// The lines of a report that hold `marker`, split into words, without commas between thousands.
fn words_of(report: &str, marker: &str) -> Vec<Vec<String>> {
    let words = |line: &str| line.split_whitespace().map(|word| word.replace(',', "")).collect();
    let rows: Vec<Vec<String>> = report.lines().filter(|line| line.contains(marker)).map(words).collect();
    assert!(rows.len() >= 3, "too few rows with {marker} in:\n{report}");
    rows
}

#[test]
#[ignore = "needs gcc and perf"]
fn figures_equal_perf_reports() {
    let folder = Folder::new();
    folder.build("base", "").record("base", PERF);
    let report = |flags: &str| folder.shell(&format!("perf report -i base.out --stdio -g none --dsos app {flags}"));
    let total = folder.shares("--by function", "total").as_f64().unwrap();
    let inclusive = folder.shares("--inclusive", "per_inclusive");
    for row in words_of(&report("--children --no-inline --sort sym --percentage absolute"), "[.]") {
        let share = 100.0 * inclusive[&row[3]].as_f64().unwrap_or(0.0) / total;
        assert!((share - row[0].trim_end_matches('%').parse::<f64>().unwrap()).abs() < 0.006, "{row:?}: {share}");
    }
    let (lines, source) = (folder.shares("--by line", "per_line"), folder.path().canonicalize().unwrap().join("base"));
    for row in words_of(&report("--no-children --sort srcline --show-total-period"), "app.c:") {
        assert_eq!(lines[source.join(&row[2]).to_str().unwrap()].to_string(), row[1], "{row:?}");
    }
}

#[test]
#[ignore = "needs gcc and Valgrind"]
fn figures_equal_valgrinds_annotators() {
    let folder = Folder::new();
    folder.build("base", "");
    for (recorder, annotator, flags, key) in [
        (CACHEGRIND, "cg_annotate", "--by function", "per_function"),
        (CALLGRIND, "callgrind_annotate --inclusive=yes", "--inclusive", "per_inclusive"),
    ] {
        let ours = folder.record("base", recorder).shares(flags, key);
        // We count a recursive function's depths as one.
        let report =
            folder.shell(&format!("cd /; {annotator} --auto=no {}/base.out | grep -v \"'2\"", folder.path().display()));
        for row in words_of(&report, "app.c:") {
            let function = row.iter().find_map(|word| word.split_once("app.c:")).unwrap().1;
            assert_eq!(ours[function].to_string(), row[0], "{annotator}: {row:?}");
        }
    }
}

#[test]
#[ignore = "needs gcc, perf and Go"]
fn pprof_reads_our_profile_with_the_tallys_figures() {
    let folder = Folder::new();
    folder.build("base", "").record("base", PERF).run("base.out -o out.pprof", 0);
    let top = folder.shell("go tool pprof -top -noinlines -unit ns -nodefraction 0 out.pprof");
    assert_says(&top, &format!("of {}ns total", folder.shares("--by function", "total")));
    let [own, all] = [folder.shares("--by function", "per_function"), folder.shares("--inclusive", "per_inclusive")];
    for function in ["checksum", "render", "validate"] {
        let row = words_of(&top, "ns ").into_iter().find(|row| row.last().unwrap() == function).unwrap();
        assert_eq!([&row[0], &row[3]], [&format!("{}ns", own[function]), &format!("{}ns", all[function])]);
    }
    assert_says(&folder.shell("go tool pprof -list round_off out.pprof"), "sink -= i");
}

#[test]
#[ignore = "needs gcc and Valgrind"]
fn a_change_in_a_library_is_put_down_to_the_programs_own_function() {
    let folder = Folder::new();
    folder.write(
        "app.c",
        "#include <stdio.h>
         #include <stdlib.h>
         void describe(int n) { char text[64]; while (n--) snprintf(text, sizeof text, \"%d\", n); }
         int main(int argc, char **argv) { describe(atoi(argv[1])); }",
    );
    folder.shell("cc -g -o app app.c");
    let words = ["compare", "./app 1000", "./app 2000", "--simulate", "--limit=instructions=+2%", "--format=json"];
    let report: Value = serde_json::from_str(&folder.run_words(&words, 1).out).unwrap();
    let row = &report["explanations"][0]["rows"][0];
    assert!(row["module"].as_str().unwrap().starts_with("libc") && row["caller"] == "describe", "{row}");
}
