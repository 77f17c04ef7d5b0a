//! The files that names and unwind tables come from, and a stack dump to unwind with them.
#![no_main]

use cpuperf_import::convert::{ConvertOptions, Trace};
use cpuperf_import::record::{About, Format, Mapping, Mode, Origin, Record, Sample, Sink, Task, UserState};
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
const FILES: [&str; 8] =
    ["tmp/perf-100.map", "kallsyms", "program", CACHED_KALLSYMS, "jit-100.dump", "a.apk", "program.dwp", "dump"];
const LENGTH: u64 = 0x2000;
const STACK: u64 = 0x7ffe_0000;
/// perf's bits for x86-64's frame pointer, stack pointer and instruction pointer.
const REGISTERS: u64 = 0b111 << 6;

fuzz_target!(|input: &[u8]| {
    let folder = folder_of(input, FILES);
    let (symfs, kallsyms) =
        (Some(folder.path().into()), Some(folder.path().join("kallsyms")).filter(|file| file.exists()));
    let symbols = SymbolOptions { symfs, kallsyms, build_id_cache: None, ..SymbolOptions::default() };
    let mut trace = Trace::new(std::io::sink(), ConvertOptions { symbols, ..ConvertOptions::default() }).unwrap();
    let mut converter = trace.converter(None, None);
    let clock_id = input.len().is_multiple_of(2).then_some(1);
    let about = About { format: Format::PerfData, clock_id, arch: Some("x86_64".into()), ..About::default() };
    converter.record(Record::About(&about)).unwrap();
    let dump = std::fs::read(folder.path().join("dump")).ok();
    let origin = Origin { time: Some(2), task: Some(Task { pid: 100, tid: 100 }), ..Origin::default() };
    for (pid, start, file_offset, path) in MAPPINGS {
        let build_id: &[u8] = if start == KERNEL { &[1, 2] } else { &[] };
        let file = Mapping { path, path_bytes: path.as_bytes(), build_id, executable: true, ..Mapping::default() };
        converter.record(Record::Mapping(&Mapping { pid, start, length: LENGTH, file_offset, ..file })).unwrap();
        for pc in (start..start + LENGTH).step_by(if path == "/program" { 0x18 } else { 0xd0 }) {
            let registers = &[STACK + 16, STACK, pc];
            let state = UserState { is_64_bit: true, mask: REGISTERS, registers, stack: dump.as_deref() };
            let sample = match dump {
                Some(_) => Sample { pc, mode: Mode::User, user: Some(&state), ..Sample::default() },
                None => Sample { pc, ..Sample::default() },
            };
            converter.record(Record::Counts(&origin, &[], Some(&sample))).unwrap();
        }
    }
    let _ = converter.finish();
    trace.finish().unwrap();
});
