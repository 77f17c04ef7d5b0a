//! `perf stat`, Google Benchmark and Valgrind reports, saved tallies, and whatever is in no format.
#![no_main]

use std::io::Cursor;

use cpuperf_import::read::Input;
use cpuperf_import_fuzz::{Choices, exercise};
use libfuzzer_sys::fuzz_target;

fuzz_target!(|input: &[u8]| {
    if let Some((choices, bytes)) = Choices::split(input) {
        exercise(choices, &|| Input::from_reader("input", Cursor::new(bytes.to_vec())));
    }
});
