//! Counts the rows that are missing or cannot be read, to report them once.

use crate::read::feed::Feed;
use crate::record::NoteKind;
use crate::report::counted;
use crate::{Error, Place, Result};

#[derive(Default)]
pub(super) struct Flaws {
    /// The line and the cause of the first flaw.
    first: Option<(u64, String)>,
    count: u64,
}

impl Flaws {
    pub fn add(&mut self, line: u64, cause: impl FnOnce() -> String) {
        self.first.get_or_insert_with(|| (line, cause()));
        self.count += 1;
    }

    pub fn add_unreadable(&mut self, line: u64) {
        self.add(line, || {
            "a row cannot be read: a number is missing or not as perf prints it, or other output ran into it (`perf stat -o FILE` prevents that)".into()
        });
    }

    /// Marks the result incomplete, or fails if no row could be read.
    pub fn report(self, has_rows: bool, feed: &mut Feed<'_>) -> Result<()> {
        match self.first {
            None => Ok(()),
            Some((line, cause)) if has_rows => {
                let more =
                    if self.count > 1 { format!("; {} in all", counted(self.count, "flaw")) } else { String::new() };
                feed.note(NoteKind::Damaged.incomplete(format!("line {line}: {cause}{more}; the other rows were read")))
            }
            Some((line, cause)) => Err(Error::Damaged { place: Place::Line(line), cause }),
        }
    }
}
