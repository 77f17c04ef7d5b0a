//! `perf stat`, Google Benchmark and Valgrind reports, and saved tallies.
#![no_main]

use cpuperf_import_fuzz::{exercise, is_fuchsia, is_perf_data};
use libfuzzer_sys::{Corpus, fuzz_target};

fuzz_target!(|bytes: &[u8]| -> Corpus {
    if is_fuchsia(bytes) || is_perf_data(bytes) {
        return Corpus::Reject;
    }
    exercise(bytes);
    Corpus::Keep
});
