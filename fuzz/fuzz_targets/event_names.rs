//! Lists of events, against the built-in tables.
#![no_main]

use std::sync::LazyLock;

use cpuperf_import::events::{Machine, MachineOptions, parse_groups};
use cpuperf_import_fuzz::Choices;
use libfuzzer_sys::fuzz_target;

/// Intel with many and with few events, hybrid Intel, AMD and Arm.
const MODELS: [&str; 5] = ["skylake", "silvermont", "alderlake", "amdzen2", "0x410fd0c0"];

/// An unknown name is compared with every known one, at a cost that grows with its length.
const MAX_BYTES: usize = 64;

static MACHINES: LazyLock<[Machine; 5]> = LazyLock::new(|| {
    // An empty sysfs keeps this machine's PMUs and tracepoints out of it.
    let empty = tempfile::tempdir().unwrap();
    let options = MachineOptions { sysfs: Some(empty.path().into()), ..MachineOptions::default() };
    MODELS.map(|model| Machine::new(&MachineOptions { cpu_model: Some(model.into()), ..options.clone() }).unwrap())
});

fuzz_target!(|input: &[u8]| {
    let Some((mut choices, text)) = Choices::split(input).filter(|(_, text)| text.len() <= MAX_BYTES) else { return };
    let machine = choices.pick(MACHINES.each_ref());
    // Each name costs a walk through a table, so one is enough.
    let Some(name) = parse_groups(&String::from_utf8_lossy(text)).into_iter().flatten().flatten().next() else {
        return;
    };
    if let Some(encoding) = machine.encode(&name).into_iter().flatten().next() {
        let _ = machine.decode(None, &encoding.code);
    }
});
