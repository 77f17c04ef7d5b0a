//! The `dump` command.

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use cpuperf_import::read::Input;

use super::flags::ReadFlags;
use super::{Outcome, messages};

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:\n  cpuperf-import dump perf.data | head\n  cpuperf-import dump run.cpsession")]
pub struct Args {
    /// The recording; - is standard input
    #[arg(required = true, value_name = "INPUT")]
    inputs: Vec<PathBuf>,
    #[command(flatten)]
    read: ReadFlags,
}

pub fn run(args: Args) -> anyhow::Result<Outcome> {
    let mut out = BufWriter::with_capacity(128 * 1024, io::stdout().lock());
    let mut complete = true;
    for mut input in Input::open_all(&args.inputs)? {
        let notes = input.dump(&args.read.options(), &mut out)?;
        out.flush()?;
        complete &= messages::notes(input.name(), &notes);
    }
    Ok(Outcome::of_input(complete))
}
