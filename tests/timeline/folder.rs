//! Runs the command in a temporary folder.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;
use tempfile::TempDir;

use crate::common::cpuperf;
use crate::viewer::View;

pub struct Folder(TempDir);

/// What a command left behind.
pub struct Ran {
    pub stdout: Vec<u8>,
    pub stderr: String,
}

impl Folder {
    pub fn new() -> Self {
        Folder(tempfile::tempdir().unwrap())
    }

    /// A folder with one recording, called `in`.
    pub fn with(recording: impl AsRef<[u8]>) -> Self {
        Folder::new().and("in", recording)
    }

    /// A folder in which `in` is a link to `recording`, for paths that may hold spaces.
    #[cfg(unix)]
    pub fn linking(recording: &Path) -> Self {
        let folder = Folder::new();
        std::os::unix::fs::symlink(recording, folder.join("in")).unwrap();
        folder
    }

    pub fn and(self, name: &str, bytes: impl AsRef<[u8]>) -> Self {
        fs::write(self.join(name), bytes).unwrap();
        self
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn join(&self, name: &str) -> PathBuf {
        self.path().join(name)
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.join(name)).unwrap()
    }

    /// The names of its files, hidden ones too, in order.
    pub fn list(&self) -> Vec<String> {
        let entries = self.path().read_dir().unwrap();
        let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    /// Runs the command with these space-separated arguments, and checks its exit status.
    #[track_caller]
    pub fn run(&self, arguments: &str, status: i32) -> Ran {
        self.pipe(&[], arguments, status)
    }

    #[track_caller]
    pub fn pipe(&self, stdin: &[u8], arguments: &str, status: i32) -> Ran {
        let mut command = cpuperf();
        let output = command.current_dir(self.path()).args(arguments.split_whitespace()).write_stdin(stdin).output();
        let output = output.unwrap();
        let stderr = String::from_utf8(output.stderr).unwrap();
        assert_eq!(output.status.code(), Some(status), "`{arguments}` said: {stderr}");
        Ran { stdout: output.stdout, stderr }
    }

    /// The tally of a complete recording.
    #[track_caller]
    pub fn tally(&self, arguments: &str) -> Value {
        self.tally_ending(arguments, 0).0
    }

    /// The tally, and what was said about it.
    #[track_caller]
    pub fn tally_ending(&self, arguments: &str, status: i32) -> (Value, String) {
        let ran = self.run(&format!("tally --format json {arguments}"), status);
        let tally: Value = serde_json::from_slice(&ran.stdout).unwrap();
        assert_eq!(tally["complete"], status == 0);
        (tally, ran.stderr)
    }

    /// The trace of a complete recording, in both formats.
    #[track_caller]
    pub fn views(&self, arguments: &str) -> [View; 2] {
        let convert = |format: &str| self.run(&format!("{arguments} -o - --format {format}"), 0).stdout;
        [View::of_protobuf(&convert("pftrace")), View::of_json(&convert("json"))]
    }
}

impl Ran {
    #[track_caller]
    pub fn says(self, words: &str) -> Self {
        assert!(self.stderr.contains(words), "`{words}` is not in: {}", self.stderr);
        self
    }

    pub fn text(&self) -> &str {
        std::str::from_utf8(&self.stdout).unwrap()
    }

    /// The number before `noun` in the summary line, which leaves out what there is none of.
    pub fn wrote(&self, noun: &str) -> usize {
        let summary = self.stderr.lines().find(|line| line.starts_with("wrote ")).unwrap();
        let number =
            |part: &str| part.split_once(' ').filter(|(_, own)| own.starts_with(noun))?.0.replace(',', "").parse().ok();
        summary.split(", ").find_map(number).unwrap_or(0)
    }
}

#[track_caller]
pub fn event<'a>(tally: &'a Value, name: &str) -> &'a Value {
    let mut events = tally["events"].as_array().unwrap().iter();
    events.find(|event| event["name"] == name).unwrap_or_else(|| panic!("no {name} in {tally}"))
}

pub fn event_names(tally: &Value) -> Vec<&str> {
    tally["events"].as_array().unwrap().iter().map(|event| event["name"].as_str().unwrap()).collect()
}
