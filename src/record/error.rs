//! The library's error type.

use std::fmt;
use std::io;
use std::sync::OnceLock;

/// The result of anything that can fail in this library.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a job could not be done. To tell the causes apart, match on [`Error::without_file`].
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The input is cut short or corrupt from this place on. What came before it may stand.
    #[error("{place}: {cause}")]
    #[non_exhaustive]
    Damaged {
        /// Where reading stopped.
        place: Place,
        /// What is wrong there, and the remedy if there is one.
        cause: String,
    },
    /// The input is in no format that is read. The text says what it seems to be.
    #[error("{0}")]
    Unrecognised(String),
    /// The input is past one of the limits in `docs/limits.md`.
    #[error("{0}")]
    TooLarge(String),
    /// The input is ambiguous, or lacks what the job needs.
    #[error("{0}")]
    Unusable(String),
    /// The request makes no sense, or none for this input.
    #[error("{0}")]
    Usage(String),
    /// The input could not be opened or read.
    #[error("{0}")]
    Read(io::Error),
    /// The output or a temporary file could not be written.
    #[error("cannot write {what}: {cause}")]
    #[non_exhaustive]
    Write {
        /// What was being written.
        what: String,
        /// What the system said.
        cause: io::Error,
    },
    /// Another error, with the file that it concerns.
    #[error("{name}: {error}")]
    #[non_exhaustive]
    InFile {
        /// The file's name as the user gave it.
        name: String,
        /// What went wrong.
        error: Box<Error>,
    },
}

/// A place in an input, after decompression.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Place {
    /// An offset from 0.
    Byte(u64),
    /// A line number from 1.
    Line(u64),
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Place::Byte(offset) => write!(f, "byte {offset}"),
            Place::Line(number) => write!(f, "line {number}"),
        }
    }
}

impl Error {
    pub(crate) fn at_byte(offset: u64, cause: impl Into<String>) -> Self {
        Error::Damaged { place: Place::Byte(offset), cause: cause.into() }
    }

    /// Wraps a failure to write the job's output.
    pub(crate) fn output(cause: io::Error) -> Self {
        Error::Write { what: "the output".into(), cause }
    }

    /// Wraps a failure to write a temporary file.
    pub(crate) fn scratch(cause: io::Error) -> Self {
        let what = format!("a temporary file in {} (TMPDIR chooses the folder)", std::env::temp_dir().display());
        Error::Write { what, cause }
    }

    /// Names the input that the error concerns, unless it has a name or concerns no input.
    pub fn in_file(self, name: &str) -> Self {
        match self {
            Error::Write { .. } | Error::InFile { .. } => self,
            error => Error::InFile { name: name.into(), error: Box::new(error) },
        }
    }

    /// The error itself, without the name of the file that it concerns. This is never [`Error::InFile`].
    pub fn without_file(&self) -> &Error {
        match self {
            Error::InFile { error, .. } => error.without_file(),
            error => error,
        }
    }

    /// Whether what was read before this error still stands.
    pub(crate) fn spares_earlier_records(&self) -> bool {
        matches!(self.without_file(), Error::Damaged { .. } | Error::Read(_))
    }
}

/// How messages spell the name of an option. Only the command line sets it.
pub(crate) static OPTION_SPELLING: OnceLock<fn(&str) -> String> = OnceLock::new();

/// What a message calls the option whose field is `name`.
///
/// A caller of the library reads the field's name, and a user of the command reads the flag.
pub(crate) fn setting(name: &str) -> String {
    OPTION_SPELLING.get().map_or_else(|| format!("`{name}`"), |spell| spell(name))
}
