//! Fuchsia's buffers and the files beside them.
#![no_main]

use cpuperf_import::read::Input;
use cpuperf_import_fuzz::{Choices, exercise, folder_of};
use libfuzzer_sys::fuzz_target;

const FILES: [&str; 5] = ["a.0.0.cpuperf", "a.cpspec", "a.cpsession", "a.0.1.cpuperf", "a.1.0.cpuperf"];

fuzz_target!(|input: &[u8]| {
    let Some((choices, files)) = Choices::split(input) else { return };
    let folder = folder_of(files, FILES);
    let first = || Input::open_folder(folder.path()).into_iter().flatten().next();
    if first().is_some() {
        exercise(choices, &|| first().unwrap());
    }
});
