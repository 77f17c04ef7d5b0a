//! The lines that stand before and after a run's rows.

use super::simpleperf::Columns;
use crate::read::text::number;
use crate::record::{Nanos, Run};

/// perf goes on with `s for`, and simpleperf with `istics:`.
const HEADING: &[u8] = b"Performance counter stat";

/// What `strsignal` calls the signals that end programs, with their numbers on Linux.
const SIGNALS: [(&str, i32); 8] = [
    ("Illegal instruction", 4),
    ("Trace/breakpoint trap", 5),
    ("Aborted", 6),
    ("Bus error", 7),
    ("Floating point exception", 8),
    ("Killed", 9),
    ("Segmentation fault", 11),
    ("Terminated", 15),
];

pub(super) enum Frame {
    /// `./demo: Segmentation fault`, with the program and the signal.
    Killed(String, i32),
    /// `# started on ...`, which `-o` writes before each run, in every form.
    Started,
    /// The first line of a report for people: what a log or a quotation put before it, and what it says about the run.
    Heading(Box<[u8]>, Run),
    /// Its last line, with the wall time.
    Footer(Nanos),
    /// The first line of `simpleperf stat`, with whether the report is CSV.
    SimpleperfHeading(Box<[u8]>, bool),
    SimpleperfTitles(Columns),
}

impl Frame {
    /// Reads a trimmed line.
    pub fn parse(line: &[u8]) -> Option<Frame> {
        let after = |words: &str| memchr::memmem::find(line, words.as_bytes()).map(|at| &line[at + words.len()..]);
        let seconds = |text: &[u8]| number::plain(text.trim_ascii_start(), true)?.0.scaled(9);
        if let Some(at) = memchr::memmem::find(line, HEADING) {
            let prefix = line[..at].trim_ascii_end().into();
            return match line[at + HEADING.len()..].strip_prefix(b"s for ") {
                // A script that searches for these words names no command after them.
                Some(subject) => (subject.contains(&b'\'') || subject.ends_with(b":"))
                    .then(|| Frame::Heading(prefix, run_of(&String::from_utf8_lossy(subject)))),
                None => match after("statistics")? {
                    [b':', ..] => Some(Frame::SimpleperfHeading(prefix, false)),
                    [] | [b',' | b';' | b'"', ..] => Some(Frame::SimpleperfHeading(Box::default(), true)),
                    _ => None,
                },
            };
        }
        match line {
            [b'#', ..] if line.starts_with(b"# started on ") => Some(Frame::Started),
            [b'#', ..] => after(" event_name").map(|_| {
                Frame::SimpleperfTitles(Columns {
                    thread: after("thread_name").is_some(),
                    cpu: after(" cpu ").is_some(),
                })
            }),
            [b'0'..=b'9', ..] => after("seconds time elapsed").and_then(|_| seconds(line)).map(Frame::Footer),
            [b'T' | b'"', ..] if let Some(rest) = after("Total test time") => {
                let time = &rest[rest.iter().position(u8::is_ascii_digit)?..];
                number::plain(time, rest[0] != b',')?.0.scaled(9).map(Frame::Footer)
            }
            _ => killed(line),
        }
    }
}

fn killed(line: &[u8]) -> Option<Frame> {
    let (program, signal) = SIGNALS
        .iter()
        .find_map(|(name, signal)| Some((line.strip_suffix(name.as_bytes())?.strip_suffix(b": ")?, *signal)))?;
    // A shell that reports on its children says more: `sh: line 1: Killed`.
    (!program.contains(&b' ')).then(|| Frame::Killed(String::from_utf8_lossy(program).into(), signal))
}

/// Reads `'make -j4' (3 runs):`. A command with a line break in it lacks the end.
fn run_of(subject: &str) -> Run {
    let (command, after) = subject.rsplit_once('\'').filter(|(front, _)| !front.is_empty()).unwrap_or((subject, ""));
    let is_command = |name: &&str| *name != "system wide" && !name.starts_with("CPU(s) ");
    Run {
        command: command.strip_prefix('\'').filter(is_command).map(String::from),
        repeats: after.trim().strip_prefix('(').and_then(|runs| runs.split(' ').next()?.parse().ok()),
        ..Run::default()
    }
}
