//! Compiles the programs in `testdata/code`, and runs outside tools.

use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::common::testdata;

/// Runs a command that must succeed, and returns what it printed.
pub fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into()
}

pub fn hex(text: &str) -> u64 {
    u64::from_str_radix(text.trim().trim_start_matches("0x"), 16).unwrap()
}

pub struct Program {
    pub folder: TempDir,
    pub path: PathBuf,
}

impl Program {
    pub fn compile(compiler: &str, source: &str, flags: &[&str]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().canonicalize().unwrap().join("app");
        output_of(Command::new(compiler).arg(testdata("code").join(source)).args(flags).arg("-o").arg(&path));
        Program { folder, path }
    }

    pub fn name(&self) -> &str {
        self.path.to_str().unwrap()
    }

    pub fn beside(&self, name: impl AsRef<Path>) -> PathBuf {
        let path = self.folder.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    /// Runs a program that prints some addresses and then its memory map. Returns those addresses,
    /// and the start, length and file offset of its code.
    pub fn layout(&self) -> (Vec<u64>, [u64; 3]) {
        let printed = output_of(&mut Command::new(&self.path));
        let code = printed.lines().find(|line| line.contains(" r-xp ") && line.ends_with(self.name())).unwrap();
        let fields: Vec<&str> = code.split_whitespace().collect();
        let (start, end) = fields[0].split_once('-').unwrap();
        let addresses = printed.lines().next().unwrap().split_whitespace().map(hex).collect();
        (addresses, [hex(start), hex(end) - hex(start), hex(fields[2])])
    }
}
