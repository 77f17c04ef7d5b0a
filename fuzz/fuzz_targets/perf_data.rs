//! perf.data files, streams and `--threads` directories.
#![no_main]

use std::io::Cursor;

use cpuperf_import::read::Input;
use cpuperf_import_fuzz::{Choices, exercise, files, folder_of};
use libfuzzer_sys::{Corpus, fuzz_target};

fuzz_target!(|input: &[u8]| -> Corpus {
    let is_perf_data = |bytes: &[u8]| bytes.starts_with(b"PERFILE2") || bytes.starts_with(b"2ELIFREP");
    let Some((choices, bytes)) = Choices::split(input).filter(|(_, bytes)| is_perf_data(bytes)) else {
        return Corpus::Reject;
    };
    match files(bytes) {
        [_, []] => exercise(choices, &|| Input::from_reader("input", Cursor::new(bytes.to_vec()))),
        _ => {
            let folder = folder_of(bytes, ["data", "data.0", "data.1"]);
            exercise(choices, &|| Input::open(folder.path()));
        }
    }
    Corpus::Keep
});
