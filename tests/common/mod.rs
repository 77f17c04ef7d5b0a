//! What the integration tests share.
#![allow(dead_code, reason = "each test binary uses a part of it")]

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use assert_cmd::Command;

/// The command under test.
pub fn cpuperf() -> Command {
    Command::new(env!("CARGO_BIN_EXE_cpuperf-import"))
}

/// A file in `testdata/`.
pub fn testdata(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("testdata").join(name)
}

/// A path in the reference folder of other people's recordings and of viewer tools.
pub fn shared(path: &str) -> PathBuf {
    let folder = std::env::var_os("CPUPERF_SHARED").expect("CPUPERF_SHARED must name the reference folder");
    Path::new(&folder).join(path)
}

/// Runs a command that prints JSON, and checks its exit status.
pub fn json_of(args: impl IntoIterator<Item = impl AsRef<OsStr>>, status: i32) -> serde_json::Value {
    let assert = cpuperf().args(args).assert().code(status);
    serde_json::from_slice(&assert.get_output().stdout).expect("the output is JSON")
}
