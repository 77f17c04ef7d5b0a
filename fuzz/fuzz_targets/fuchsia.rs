//! Fuchsia's buffers.
#![no_main]

use cpuperf_import_fuzz::{exercise, is_fuchsia};
use libfuzzer_sys::{Corpus, fuzz_target};

fuzz_target!(|bytes: &[u8]| -> Corpus {
    if !is_fuchsia(bytes) {
        return Corpus::Reject;
    }
    exercise(bytes);
    Corpus::Keep
});
