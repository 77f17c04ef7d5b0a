//! The command line: one module per command, and what they share.

mod branches;
mod check;
mod code_flags;
mod compare;
mod convert;
mod diff;
mod dump;
mod events;
mod explain;
mod export;
mod flags;
mod gate_flags;
mod interrupt;
mod manual;
mod measure;
mod messages;
mod metric_flags;
mod progress;
mod record;
mod spelling;
mod stat;
mod symbol_flags;
mod tally;
mod values;
mod waits;

use std::io;
use std::path::Path;
use std::process::ExitCode;

use anyhow::bail;
use clap::{CommandFactory, Parser, Subcommand};

use crate::Error;

const EXAMPLES: &str = "\
Examples:
  cpuperf-import perf.data                      write perf.data.pftrace, for ui.perfetto.dev
  cpuperf-import trace.bin -o out.json          write a Chrome trace
  perf record -o - ./app | cpuperf-import - -o app.pftrace
  cpuperf-import perf.data --from 2s --to 3s --open
  cpuperf-import tally perf.data --by function
  cpuperf-import perf.data -o flame.svg         draw a flame graph
  cpuperf-import diff before.data after.data    find the code that changed
  cpuperf-import check base.json head.json --limit 'instructions=+2%'
  cpuperf-import compare old/app new/app        measure both, and show the change

Exit status:
  0  done
  1  a limit of `check` or `compare` was broken
  2  wrong usage, or nothing usable could be read or written
  3  the input is cut short or damaged, and the result is marked incomplete;
     or a limit could not be judged";

/// Turns hardware-counter recordings into timelines you can read and tallies you can gate on.
///
/// With no command, converts its inputs to a Perfetto or Chrome trace. It reads Linux perf,
/// simpleperf, `perf stat`, Fuchsia cpuperf, Google Benchmark, Cachegrind and Callgrind.
#[derive(Debug, Parser)]
#[command(version, args_conflicts_with_subcommands = true, subcommand_negates_reqs = true, arg_required_else_help = true, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    convert: convert::Args,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Print totals and metrics
    Tally(Box<tally::Args>),
    /// Compare totals with limits, to gate CI
    Check(check::Args),
    /// Measure two commands in turns, and compare or gate them (Linux)
    Compare(compare::Args),
    /// Rank functions, lines or call paths by their change between two recordings
    Diff(diff::Args),
    /// List where threads were held up
    Waits(waits::Args),
    /// Analyse last-branch records, or export them for a compiler
    Branches(branches::Args),
    /// List the most frequent addresses or latencies at each code site
    Values(values::Args),
    /// List, encode and decode event names
    Events(events::Args),
    /// Count a command's events (Linux)
    Stat(stat::Args),
    /// Sample a command (Linux)
    Record(record::Args),
    /// Print one line per record
    Dump(dump::Args),
    /// Print a shell's completion script
    Completions(manual::CompletionsArgs),
    /// Write the manual pages
    Man(manual::ManArgs),
}

/// How a command that did its job ended. Failing to do it is an error, and exit status 2.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    Done,
    LimitBroken,
    /// The input was incomplete, or a limit could not be judged.
    Incomplete,
    /// The measured command failed with this status.
    #[cfg_attr(not(target_os = "linux"), expect(dead_code))]
    CommandFailed(u8),
}

impl Outcome {
    pub fn of_input(complete: bool) -> Self {
        if complete { Outcome::Done } else { Outcome::Incomplete }
    }
}

/// Runs the command with this process's arguments.
pub fn main() -> ExitCode {
    crate::record::OPTION_SPELLING.get_or_init(|| spelling::flag_of);
    crate::symbols::SHOW_DOWNLOAD.get_or_init(|| progress::show_download);
    let cli = Cli::parse();
    let outcome = match cli.command {
        None => refuse_wrong_command(&cli.convert.inputs[0]).and_then(|()| convert::run(cli.convert)),
        Some(Command::Tally(args)) => tally::run(*args),
        Some(Command::Check(args)) => check::run(args),
        Some(Command::Compare(args)) => compare::run(args),
        Some(Command::Diff(args)) => diff::run(args),
        Some(Command::Branches(args)) => branches::run(args),
        Some(Command::Waits(args)) => waits::run(args),
        Some(Command::Values(args)) => values::run(args),
        Some(Command::Events(args)) => events::run(args),
        Some(Command::Stat(args)) => stat::run(args),
        Some(Command::Record(args)) => record::run(args),
        Some(Command::Dump(args)) => dump::run(args),
        Some(Command::Completions(args)) => manual::completions(&args),
        Some(Command::Man(args)) => manual::man(&args),
    };
    ExitCode::from(match outcome {
        Ok(Outcome::Done) => 0,
        Ok(Outcome::LimitBroken) => 1,
        Ok(Outcome::Incomplete) => 3,
        Ok(Outcome::CommandFailed(status)) => status,
        Err(error) if is_closed_pipe(&error) => 0,
        Err(error) => {
            messages::error(&error);
            2
        }
    })
}

/// A first word that is no command is taken for an input, so a slip would only be a missing file.
fn refuse_wrong_command(first: &Path) -> anyhow::Result<()> {
    let Some(word) = first.to_str().filter(|_| !first.exists()) else { return Ok(()) };
    if ["convert", "import"].contains(&word) {
        bail!("`{word}` is no command and no file; to convert, give only the recording: `cpuperf-import perf.data`");
    }
    let is_near = |name: &str| strsim::damerau_levenshtein(name, word) <= 1 + name.len() / 8;
    match Cli::command().get_subcommands().find(|command| is_near(command.get_name())) {
        Some(command) => bail!("`{word}` is no command and no file; did you mean `{}`?", command.get_name()),
        // A file's name nearly always has a dot or a folder in it.
        None if word.starts_with(char::is_alphabetic) && !word.contains(['.', '/', '\\']) => {
            bail!("`{word}` is no command and no file; `cpuperf-import --help` lists the commands")
        }
        None => Ok(()),
    }
}

/// Whether whoever read our output has seen enough, as `head` does.
fn is_closed_pipe(error: &anyhow::Error) -> bool {
    let cause = match error.downcast_ref::<Error>() {
        Some(Error::Write { cause, .. }) => Some(cause),
        _ => error.downcast_ref::<io::Error>(),
    };
    cause.is_some_and(|cause| cause.kind() == io::ErrorKind::BrokenPipe)
}
