//! Decides whether a line that reads as a row for people is one, when no row or heading directly precedes it.
//!
//! Pasted reports often lack their heading, but a program's own `500 instructions` reads as a row too.
//! So a line that does not look exactly like perf's waits, until a row that does or a report's last line follows.

use std::sync::LazyLock;

use regex::bytes::Regex;

use super::row::Row;
use crate::events::is_common_event;
use crate::read::text::lines::Line;
use crate::read::text::regex;
use crate::record::{Note, NoteKind};

/// A metric, a percentage in brackets, a missing count, a clock with its unit, or a count in perf's own column.
static MARK_OF_PERF: LazyLock<Regex> =
    LazyLock::new(|| regex(r"#\s*\d+[.,]\d|\d%\s*\)\s*$|<not |msec\s+(task|cpu)-clock|^.{17,}\d {6,}[a-zA-Z]"));
/// The padding between a count and its event, which survives when a paste loses its indentation.
static PADDING: LazyLock<Regex> = LazyLock::new(|| regex(r"\d {6,}[a-zA-Z]"));

/// No report has more rows than this without a mark of perf among them.
const MAX_WAITING: usize = 4096;

pub(super) fn is_surely_row(row: &Row<'_>, line: &[u8]) -> bool {
    row.has_perf_words() && MARK_OF_PERF.is_match(line)
}

pub(super) struct WaitingLine {
    text: Vec<u8>,
    number: u64,
    is_whole: bool,
    /// Whether it is padded as perf pads, and names a common event.
    is_likely: bool,
}

impl WaitingLine {
    pub fn line(&self) -> Line<'_> {
        Line { text: &self.text, number: self.number, is_whole: self.is_whole, end: 0 }
    }
}

#[derive(Default)]
pub(super) struct DoubtfulRows {
    waiting: Vec<WaitingLine>,
    /// The first lines that were likely rows, and that nothing confirmed.
    passed_over: Vec<WaitingLine>,
}

impl DoubtfulRows {
    pub fn add(&mut self, row: &Row<'_>, line: &Line<'_>) {
        if self.waiting.len() == MAX_WAITING {
            self.pass_over();
        }
        let name = String::from_utf8_lossy(row.event);
        let is_likely = PADDING.is_match(line.text) && name.split(':').next().is_some_and(is_common_event);
        self.waiting.push(WaitingLine {
            text: line.text.into(),
            number: line.number,
            is_whole: line.is_whole,
            is_likely,
        });
    }

    /// Gives up on the waiting lines, because other text follows them.
    pub fn pass_over(&mut self) {
        let waiting = std::mem::take(&mut self.waiting);
        if self.passed_over.is_empty() && waiting.iter().any(|line| line.is_likely) {
            self.passed_over = waiting;
        }
    }

    /// The waiting lines, which have proved to be rows.
    pub fn confirm(&mut self) -> Vec<WaitingLine> {
        std::mem::take(&mut self.waiting)
    }

    /// The likely rows, for a text that has no others.
    pub fn last_resort(&mut self) -> Vec<WaitingLine> {
        self.pass_over();
        std::mem::take(&mut self.passed_over)
    }

    pub fn warning(mut self) -> Option<Note> {
        let line = self.last_resort().into_iter().find(|line| line.is_likely)?.number;
        Some(NoteKind::LeftOut.warning(format!(
            "line {line} was passed over: it stands outside any report, and may be the program's own output and no row of perf's"
        )))
    }
}
