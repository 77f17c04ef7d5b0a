//! perf.data files and streams.
#![no_main]

use cpuperf_import_fuzz::{exercise, is_perf_data};
use libfuzzer_sys::{Corpus, fuzz_target};

fuzz_target!(|bytes: &[u8]| -> Corpus {
    if !is_perf_data(bytes) {
        return Corpus::Reject;
    }
    exercise(bytes);
    Corpus::Keep
});
