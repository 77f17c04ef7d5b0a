//! The files that names come from.
#![no_main]

use cpuperf_import::convert::{ConvertOptions, Trace};
use cpuperf_import::record::{About, Format, Mapping, Origin, Record, Sample, Sink, Task};
use cpuperf_import::symbols::SymbolOptions;
use cpuperf_import_fuzz::folder_of;
use libfuzzer_sys::fuzz_target;

const KERNEL: u64 = 0xffff_ffff_8100_0000;
/// Each one's process, address, file offset and path.
const MAPPINGS: [(Option<i32>, u64, u64, &str); 7] = [
    (Some(100), 0x10_0000, 0, "/program"),
    (Some(100), 0x20_0000, 0, "/a.apk!/a.so"),
    (Some(100), 0x30_0000, 0x40, "/a.apk"),
    (Some(100), 0x50_0000, 0, "/jit-100.dump"),
    (Some(100), 0x40_1000, 0, "//anon"),
    (None, KERNEL, KERNEL, "[kernel.kallsyms]_text"),
    (None, 0xffff_ffff_c000_0000, 0, "/lib/modules/ext4.ko"),
];
/// The build-id cache's copy is taken to be in order, and is read another way.
const CACHED_KALLSYMS: &str = ".debug/.build-id/01/02/kallsyms";
const FILES: [&str; 7] =
    ["tmp/perf-100.map", "kallsyms", "program", CACHED_KALLSYMS, "jit-100.dump", "a.apk", "program.dwp"];
const LENGTH: u64 = 0x2000;

fuzz_target!(|input: &[u8]| {
    let folder = folder_of(input, FILES);
    let (symfs, kallsyms) =
        (Some(folder.path().into()), Some(folder.path().join("kallsyms")).filter(|file| file.exists()));
    let symbols = SymbolOptions { symfs, kallsyms, build_id_cache: None, ..SymbolOptions::default() };
    let mut trace = Trace::new(std::io::sink(), ConvertOptions { symbols, ..ConvertOptions::default() }).unwrap();
    let mut converter = trace.converter(None, None);
    let clock_id = input.len().is_multiple_of(2).then_some(1);
    converter.record(Record::About(&About { format: Format::PerfData, clock_id, ..About::default() })).unwrap();
    let origin = Origin { time: Some(2), task: Some(Task { pid: 100, tid: 100 }), ..Origin::default() };
    for (pid, start, file_offset, path) in MAPPINGS {
        let build_id: &[u8] = if start == KERNEL { &[1, 2] } else { &[] };
        let file = Mapping { path, path_bytes: path.as_bytes(), build_id, executable: true, ..Mapping::default() };
        converter.record(Record::Mapping(&Mapping { pid, start, length: LENGTH, file_offset, ..file })).unwrap();
        for pc in (start..start + LENGTH).step_by(if path == "/program" { 0x18 } else { 0xd0 }) {
            converter.record(Record::Counts(&origin, &[], Some(&Sample { pc, ..Sample::default() }))).unwrap();
        }
    }
    let _ = converter.finish();
    trace.finish().unwrap();
});
