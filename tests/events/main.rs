//! Event names and encodings.

mod command;
#[path = "../common/mod.rs"]
mod common;
mod libpfm4;
mod names;
mod sysfs;

use std::path::Path;

use cpuperf_import::events::{AttrCode, Machine, MachineOptions};

/// A machine with this CPU and, whatever the test runs on, no PMU in sysfs.
fn model(cpu: &str) -> Machine {
    let sysfs = Some(common::testdata("events"));
    Machine::new(&MachineOptions { cpu_model: Some(cpu.into()), sysfs, pmu_events: None }).unwrap()
}

/// The one encoding of `name`.
#[track_caller]
fn code(machine: &Machine, name: &str) -> AttrCode {
    let encodings = machine.encode(name).unwrap_or_else(|error| panic!("{error}"));
    assert_eq!(encodings.len(), 1, "{name}");
    encodings[0].code
}

#[track_caller]
fn assert_refused(machine: &Machine, name: &str, cause: &str) {
    let message = machine.encode(name).expect_err(name).to_string();
    assert!(message.contains(cause), "{name}: {message}");
}

/// Writes files, and the folders that they need.
fn write_tree(root: &Path, files: &[(&str, &str)]) {
    for (path, text) in files {
        let path = root.join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, format!("{text}\n")).unwrap();
    }
}
