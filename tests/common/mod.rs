//! What the integration tests share.
#![allow(dead_code, reason = "each test binary uses a part of it")]

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use assert_cmd::Command;
use perfetto_protos::trace_packet::TracePacket;
use protobuf::{Message, UnknownValueRef};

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

/// A Perfetto trace's packets, decoded with Perfetto's own schema.
///
/// Those with source lines are left out: Perfetto wants a raw build id in a field that its schema calls a string.
pub fn packets_of(trace: &[u8]) -> Vec<TracePacket> {
    const MODULE_SYMBOLS: u32 = 61;
    let untyped = protobuf::well_known_types::empty::Empty::parse_from_bytes;
    let typed = |(_, packet): (u32, UnknownValueRef<'_>)| {
        let UnknownValueRef::LengthDelimited(packet) = packet else { panic!("a trace holds only packets") };
        let has_lines = || untyped(packet).unwrap().unknown_fields().get(MODULE_SYMBOLS).is_some();
        TracePacket::parse_from_bytes(packet).map_err(|error| assert!(has_lines(), "{error}")).ok()
    };
    untyped(trace).expect("a Perfetto trace").unknown_fields().iter().filter_map(typed).collect()
}
