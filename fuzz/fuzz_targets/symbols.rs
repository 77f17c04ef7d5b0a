//! An ELF file, a `perf-PID.map` and a kallsyms.
#![no_main]

use cpuperf_import::record::{Mapping, Mode, Record, Sample};
use cpuperf_import::symbols::{Stacks, SymbolOptions, Symbolizer};
use cpuperf_import_fuzz::folder_of;
use libfuzzer_sys::fuzz_target;

const KERNEL: u64 = 0xffff_ffff_8100_0000;
/// Each one's process, address, file offset and path.
const MAPPINGS: [(Option<i32>, u64, u64, &str); 4] = [
    (Some(100), 0x10_0000, 0, "/program"),
    (Some(100), 0x40_1000, 0, "//anon"),
    (None, KERNEL, KERNEL, "[kernel.kallsyms]_text"),
    (None, 0xffff_ffff_c000_0000, 0, "/lib/modules/ext4.ko"),
];
/// The build-id cache's copy is taken to be in order, and is read another way.
const CACHED_KALLSYMS: &str = ".debug/.build-id/01/02/kallsyms";
const LENGTH: u64 = 0x2000;

fuzz_target!(|input: &[u8]| {
    let folder = folder_of(input, ["tmp/perf-100.map", "kallsyms", "program", CACHED_KALLSYMS]);
    let (symfs, kallsyms) =
        (Some(folder.path().into()), Some(folder.path().join("kallsyms")).filter(|file| file.exists()));
    let options = SymbolOptions { symfs, kallsyms, build_id_cache: None, ..SymbolOptions::default() };
    let (mut symbolizer, mut stacks) = (Symbolizer::new(options), Stacks::default());
    for (pid, start, file_offset, path) in MAPPINGS {
        let build_id: &[u8] = if start == KERNEL { &[1, 2] } else { &[] };
        let mapping = Mapping { pid, start, length: LENGTH, file_offset, path, build_id, executable: true };
        symbolizer.observe(&Record::Mapping(&mapping));
        for address in (start..start + LENGTH).step_by(if path == "/program" { 0x18 } else { 0xd0 }) {
            assert!(!symbolizer.name_at(Some(100), Mode::Unknown, address).is_empty());
            stacks.intern(&mut symbolizer, Some(100), &Sample { pc: address, ..Sample::default() }, &mut |_| ());
        }
    }
    symbolizer.notes();
});
