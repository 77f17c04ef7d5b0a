//! What users type: lists of events, and formulas.
#![no_main]

use std::sync::LazyLock;

use cpuperf_import::events::{Machine, MachineOptions, parse_groups};
use cpuperf_import::metrics::Formula;
use libfuzzer_sys::fuzz_target;

/// Intel, hybrid Intel, AMD and Arm.
const MODELS: [&str; 4] = ["skylakex", "alderlake", "amdzen4", "0x410fd0c0"];

static MACHINES: LazyLock<[Machine; 4]> = LazyLock::new(|| {
    MODELS.map(|model| Machine::new(&MachineOptions { cpu_model: Some(model.into()), ..Default::default() }).unwrap())
});

fuzz_target!(|text: &str| {
    let _ = text.parse::<Formula>();
    let machine = &MACHINES[text.len() % MODELS.len()];
    for name in parse_groups(text).into_iter().flatten().flatten() {
        for encoding in machine.encode(&name).into_iter().flatten() {
            let _ = machine.decode(None, &encoding.code);
        }
    }
});
