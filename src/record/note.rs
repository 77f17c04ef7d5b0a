//! Things to tell the user that are not errors.

/// A remark about a recording. Libraries return these; the command prints them.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Note {
    /// How much it matters.
    pub severity: Severity,
    /// What happened, where, and what to do about it. It may quote text from the recording.
    pub message: String,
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

impl Note {
    /// A note that explains the result.
    pub fn info(message: impl Into<String>) -> Self {
        Note { severity: Severity::Info, message: message.into() }
    }

    /// A note about something odd.
    pub fn warning(message: impl Into<String>) -> Self {
        Note { severity: Severity::Warning, message: message.into() }
    }

    /// A note that part of the recording is missing.
    pub fn incomplete(message: impl Into<String>) -> Self {
        Note { severity: Severity::Incomplete, message: message.into() }
    }
}
