//! The symbols that simpleperf stores in its recordings.

use serde_json::json;

use crate::common::{json_of, shared, testdata};
use crate::recording::{ANY, Recording};

/// A recording of a library and of bytecode that are not at hand, with an entry of each in simpleperf's `file2` section.
fn with_stored_symbols() -> Vec<u8> {
    let mut recording = Recording::new(ANY);
    recording.map(0x10_0000, 0x1000, 0x30, "/a");
    recording.map(0x20_0000, 0x1000, 0x10, "/d");
    for pc in [0x10_0008, 0x10_000b, 0x10_000c, 0x20_0010] {
        recording.sample(pc, 0, 0, &[]);
    }
    // The library's code is linked at 0x70 and stored at 0x30. It has 4 bytes of `f` at 0x78. The bytecode has `g` at 0x20.
    let library = b"\x0a\x02/a\x10\x02\x18\x70\x22\x07\x08\x78\x10\x04\x1a\x01f\x32\x02\x08\x30";
    let bytecode = b"\x0a\x02/d\x10\x03\x22\x07\x08\x20\x10\x04\x1a\x01g";
    let section = [&library[..], bytecode].map(|entry| [&(entry.len() as u32).to_le_bytes(), entry].concat()).concat();
    let mut bytes = recording.with_feature(132, &section);
    // Bytecode is mapped as data, which a bit in the record's header says. The path follows 40 bytes of fields.
    let path = memchr::memmem::find(&bytes, b"/d\0").unwrap();
    bytes[path - 40 + 5] |= 0x20;
    bytes
}

#[test]
fn stored_symbols_name_libraries_and_bytecode_that_are_not_at_hand() {
    let path = testdata("code/stored-symbols.data");
    if std::env::var_os("UPDATE_TESTDATA").is_some() {
        std::fs::write(&path, with_stored_symbols()).unwrap();
    }
    assert!(std::fs::read(&path).unwrap() == with_stored_symbols());
    let tally = json_of(["tally", path.to_str().unwrap(), "--by", "function", "--format", "json"], 0);
    assert_eq!(tally["events"][0]["code_samples"], json!({"f": 2, "[a]": 1, "g": 1}));
}

/// simpleperf stores only the functions that were hit, so a wrong reading of their addresses would leave samples unnamed.
#[test]
#[ignore = "needs the reference folder"]
fn the_kernel_and_libraries_of_real_recordings_have_names() {
    let path = shared("corpus/perf/simpleperf-tracepoint.data");
    let tally = json_of(["tally", path.to_str().unwrap(), "--by", "function", "--format", "json"], 0);
    assert_eq!(tally["events"][0]["code_samples"], json!({"__schedule": 31}), "where every switch happens");

    let path = shared("corpus/perf/simpleperf-arm64-callchain.data");
    let tally = json_of(["tally", path.to_str().unwrap(), "--by", "function", "--format", "json"], 0);
    let modules = tally["function_modules"].as_object().unwrap();
    let in_libc: Vec<&String> =
        modules.iter().filter(|(_, module)| *module == "libc.so").map(|(name, _)| name).collect();
    assert!(!in_libc.is_empty() && in_libc.iter().all(|name| !name.starts_with('[')), "{modules:?}");
}
