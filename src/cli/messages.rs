//! What commands say on standard error.

use std::io::{self, Write};

use crate::record::{Note, Severity};
use crate::report::printable;

/// Prints a line. There is nobody to tell if standard error is closed, so that is ignored.
pub fn say(line: &str) {
    let _ = writeln!(io::stderr(), "{}", printable(line));
}

pub fn error(error: &anyhow::Error) {
    say(&format!("error: {error:#}"));
}

/// Prints the notes about the input called `name`, and returns whether they leave it complete.
pub fn notes(name: &str, notes: &[Note]) -> bool {
    notes.iter().for_each(|note| say(&note.clone().on(name).to_string()));
    notes.iter().all(|note| note.severity != Severity::Incomplete)
}
