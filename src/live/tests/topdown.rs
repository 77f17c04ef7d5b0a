//! The groups that top-down analysis and other metrics open.

use super::kernel::Simulated;
use super::machines::{self, Model};
use super::{Measured, record, stat, target};
use crate::live::{Subject, WantedMetrics};

const LEVELS: [&[&str]; 3] = [
    &["retiring", "bad speculation", "frontend bound", "backend bound"],
    &["memory bound", "core bound", "fetch latency", "branch mispredicts"],
    &["L1 bound", "DRAM bound", "store bound"],
];

/// Each machine, and the deepest level that is built in for it.
fn models() -> [(Model, u8); 7] {
    [
        // With two threads on a core, its formulas need events that count both.
        (Model { paranoid: 0, ..machines::skylake() }, 3),
        (machines::sapphire_rapids(), 3),
        (machines::alder_lake(), 3),
        (machines::zen4(), 2),
        (Model { cpuid: "AuthenticAMD-26-2-1", ..machines::zen4() }, 2),
        (machines::neoverse_v2(), 1),
        (machines::graviton(), 1),
    ]
}

fn measure(model: &Model, subject: Subject, wanted: &WantedMetrics) -> crate::Result<Measured> {
    let kernel = Simulated::new(model.clone());
    let lists = wanted.event_lists_on(kernel, &kernel.machine, &target(subject.clone()))?.join(" ");
    if wanted.sampled { record(kernel, subject, &lists) } else { stat(kernel, subject, &lists) }
}

#[track_caller]
fn assert_metrics(measured: &Measured, names: &[&str], case: &str) {
    let (json, notes) = (measured.json(), &measured.notes);
    assert!(json["events"].as_array().unwrap().iter().all(|event| event["status"] == "counted"), "{case}: {notes}");
    let found: Vec<_> =
        json["metrics"].as_array().unwrap().iter().map(|metric| metric["name"].as_str().unwrap()).collect();
    assert!(names.iter().all(|name| found.iter().any(|own| own.contains(name))), "{case}: {found:?}\n{notes}");
}

#[test]
fn topdown_opens_groups_that_run_and_gives_the_shares() {
    for (model, deepest) in models() {
        for level in 1..=deepest {
            for (sampled, capabilities, subject) in
                [(false, 0, Subject::Command), (false, u64::MAX, Subject::Machine), (true, 0, Subject::Command)]
            {
                let case = format!("{} level {level}, {subject:?}, sampled {sampled}", model.cpuid);
                let wanted = WantedMetrics { topdown: Some(level), sampled, ..Default::default() };
                let measured = measure(&Model { capabilities, ..model.clone() }, subject, &wanted).expect(&case);
                assert_metrics(&measured, &LEVELS[..level.into()].concat(), &case);
                assert_eq!(measured.notes.contains("was split"), model.pmus[0].general_counters == 2, "{case}");
            }
        }
    }
}

#[test]
fn the_shares_are_those_that_were_counted() {
    for sampled in [false, true] {
        let wanted = WantedMetrics { topdown: Some(2), sampled, ..Default::default() };
        let measured = measure(&machines::sapphire_rapids(), Subject::Command, &wanted).unwrap();
        // The simulated core gives each share of level 1 a quarter of its slots, and each of level 2 a twelfth.
        measured.assert_metric("retiring", 25.0);
        measured.assert_metric("memory bound", 100.0 / 12.0);
        measured.assert_metric("core bound", 100.0 / 6.0);
    }
}

#[test]
fn metrics_are_chosen_by_our_names_or_perfs() {
    let named =
        |names: &str| WantedMetrics { names: names.split(',').map(String::from).collect(), ..Default::default() };
    for model in machines::all() {
        assert_metrics(&measure(&model, Subject::Command, &named("ipc")).unwrap(), &["IPC"], model.cpuid);
    }
    let measured =
        measure(&machines::sapphire_rapids(), Subject::Command, &named("tma_memory_bound,DRAM bound")).unwrap();
    assert_metrics(&measured, &["memory bound", "DRAM bound"], "by name");
    let topdown = WantedMetrics { topdown: Some(1), ..Default::default() };
    let error = measure(&machines::apple_m1(), Subject::Command, &topdown).err().unwrap().to_string();
    assert!(error.contains("this CPU has no metric"), "{error}");
}
