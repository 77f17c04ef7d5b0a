//! Tests of `tally` and `check`.

#[path = "../common/mod.rs"]
mod common;

mod accidents;
#[cfg(target_os = "linux")]
mod compare;
mod diff;
mod false_passes;
mod figures;
mod limits;
mod merging;
mod moments;
mod noise;
#[cfg(target_os = "linux")]
mod planted;
mod profiles;
#[cfg(target_os = "linux")]
mod recipes;
mod recordings;
mod reports;

use std::fs;
use std::path::Path;

use serde_json::{Value, json};
use tempfile::TempDir;

/// A scratch folder in which commands run.
struct Folder(TempDir);

/// What a command printed.
struct Printed {
    out: String,
    err: String,
}

impl Folder {
    fn new() -> Self {
        Folder(TempDir::new().unwrap())
    }

    /// A folder with the files `base` and `head`.
    fn with(base: impl ToString, head: impl ToString) -> Self {
        let folder = Folder::new();
        folder.write("base", base).write("head", head);
        folder
    }

    fn path(&self) -> &Path {
        self.0.path()
    }

    fn write(&self, name: &str, content: impl ToString) -> &Self {
        let path = self.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content.to_string()).unwrap();
        self
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path().join(name)).unwrap()
    }

    /// Runs a command line, split at spaces, and checks its exit status.
    #[track_caller]
    fn run(&self, line: &str, status: i32) -> Printed {
        self.run_words(&Vec::from_iter(line.split(' ')), status)
    }

    #[track_caller]
    fn run_words(&self, words: &[&str], status: i32) -> Printed {
        let output = common::cpuperf().current_dir(self.path()).args(words).output().unwrap();
        let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert_eq!(output.status.code(), Some(status), "{words:?}\n{out}{err}");
        Printed { out, err }
    }

    /// Runs a command for its JSON report, which must follow its schema.
    #[track_caller]
    fn json(&self, line: &str, status: i32) -> Value {
        let report = serde_json::from_str(&self.run(&format!("{line} --format json"), status).out).unwrap();
        assert_follows_schema(&report);
        report
    }
}

fn validator(name: &str) -> jsonschema::Validator {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("schemas/{name}-1.schema.json"));
    jsonschema::validator_for(&serde_json::from_slice(&fs::read(path).unwrap()).unwrap()).unwrap()
}

#[track_caller]
fn assert_follows_schema(report: &Value) {
    let name = report["schema"].as_str().unwrap().trim_start_matches("cpuperf-").trim_end_matches("/1");
    if let Err(error) = validator(name).validate(report) {
        panic!("{}: {error}", error.instance_path());
    }
}

#[track_caller]
fn assert_says(text: &str, words: &str) {
    assert!(text.contains(words), "expected `{words}` in:\n{text}");
}

#[track_caller]
fn assert_near(value: &Value, want: f64) {
    assert!((value.as_f64().unwrap() - want).abs() <= want.abs() * 1e-9, "{value}, not {want}");
}

/// A saved event with these runs.
fn event(name: &str, runs: &[u64]) -> Value {
    json!({"name": name, "kind": "count", "status": "counted", "total": runs.iter().sum::<u64>(), "runs": runs})
}

fn tally(events: impl IntoIterator<Item = Value>) -> Value {
    json!({"schema": "cpuperf-tally/1", "complete": true, "events": Vec::from_iter(events)})
}

/// A saved tally of one event.
fn counts(name: &str, runs: &[u64]) -> Value {
    tally([event(name, runs)])
}

/// An object with further keys.
fn and(mut object: Value, more: Value) -> Value {
    object.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    object
}

/// One report of `perf stat -x,` from each row's figure, event and running percentage.
fn perf_stat(rows: &[(&str, &str, f64)]) -> String {
    let row = |(figure, name, percent): &(&str, &str, f64)| {
        format!("{figure},,{name},{},{percent:.2},,\n", (percent * 1e7).round() as u64)
    };
    format!("# started on Sat Jan  2 10:00:00 2027\n\n{}", rows.iter().map(row).collect::<String>())
}
