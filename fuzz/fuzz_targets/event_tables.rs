//! A `pmu-events` folder and a sysfs, with an event name. Small tables make this the quick way to fuzz names.
#![no_main]

use cpuperf_import::events::{Machine, MachineOptions};
use cpuperf_import_fuzz::{files, folder_of};
use libfuzzer_sys::fuzz_target;

const FILES: [&str; 16] = [
    "name",
    "x86/mapfile.csv",
    "x86/model/events.json",
    "sys/cpu/type",
    "sys/cpu/format/event",
    "sys/cpu/format/umask",
    "sys/cpu/events/alias",
    "sys/cpu/events/alias.scale",
    "sys/cpu/cpus",
    "sys/uncore_cha_0/type",
    "sys/uncore_cha_0/format/event",
    "sys/uncore_cha_0/format/umask",
    "sys/kernel/tracing/events/sched/switch/id",
    "sys/cpu_atom/type",
    "sys/cpu_atom/cpus",
    "sys/cpu_atom/format/event",
];

fuzz_target!(|input: &[u8]| {
    let [name, mapfile] = files(input).map(String::from_utf8_lossy);
    // The map names folders, which must stay inside ours.
    if mapfile.contains('/') || mapfile.contains("..") {
        return;
    }
    let folder = folder_of(input, FILES);
    let options = MachineOptions {
        cpu_model: Some("GenuineIntel-6-55-4".into()),
        sysfs: Some(folder.path().join("sys")).filter(|sysfs| sysfs.is_dir()).or(Some(folder.path().into())),
        pmu_events: Some(folder.path().into()),
    };
    let Ok(machine) = Machine::new(&options) else { return };
    for encoding in machine.encode(&name).into_iter().flatten() {
        let _ = machine.decode(None, &encoding.code);
    }
    let _ = machine.list();
});
