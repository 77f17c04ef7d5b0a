//! Things to tell the user that are not errors.

use std::fmt;

/// A remark about a recording. The library returns notes, and the command prints them.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Note {
    /// What it is about.
    pub kind: NoteKind,
    /// How much it matters.
    pub severity: Severity,
    /// What happened, where, and what to do about it. It may quote text from the recording.
    pub message: String,
    /// The input that it concerns, in the result of a job that takes several.
    pub input: Option<String>,
}

/// What a [`Note`] is about.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum NoteKind {
    /// The input is cut short or corrupt.
    Damaged,
    /// The recording covers only a part of the run, its threads or the machine.
    PartlyMeasured,
    /// The recorder lost samples, or the kernel throttled an event.
    Lost,
    /// Timestamps are missing, or out of order.
    OddTimes,
    /// The inputs are on different clocks.
    ClockMismatch,
    /// An event has no total, or another event was measured in its place.
    NotCounted,
    /// A figure is an estimate, because its counter was shared or its samples are few.
    Estimated,
    /// A figure is more than any machine could count.
    Impossible,
    /// A metric has no value.
    MissingMetric,
    /// Functions have no names.
    MissingNames,
    /// Call stacks are cut short.
    MissingCallers,
    /// The measured command or a benchmark failed.
    CommandFailed,
    /// A part of the input is not in the result, on purpose.
    LeftOut,
    /// The input left something open, and the note says how it was read.
    Assumed,
}

/// How much a [`Note`] matters.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    /// Explains the result.
    Info,
    /// The result is whole, but something in the recording is odd.
    Warning,
    /// Part of the recording is missing, so every total is a lower bound.
    Incomplete,
}

impl NoteKind {
    pub(crate) fn info(self, message: impl Into<String>) -> Note {
        Note { kind: self, severity: Severity::Info, message: message.into(), input: None }
    }

    pub(crate) fn warning(self, message: impl Into<String>) -> Note {
        Note { severity: Severity::Warning, ..self.info(message) }
    }

    pub(crate) fn incomplete(self, message: impl Into<String>) -> Note {
        Note { severity: Severity::Incomplete, ..self.info(message) }
    }
}

impl Note {
    /// The same note, about the input called `name`.
    pub(crate) fn on(self, name: &str) -> Note {
        Note { input: Some(name.into()), ..self }
    }
}

impl fmt::Display for Note {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.severity {
            Severity::Info => "note: ",
            Severity::Warning => "warning: ",
            Severity::Incomplete => "incomplete: ",
        })?;
        self.input.iter().try_for_each(|input| write!(f, "{input}: "))?;
        f.write_str(&self.message)
    }
}
