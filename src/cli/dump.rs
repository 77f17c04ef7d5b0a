//! The `dump` command.

use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use super::flags::ReadFlags;
use super::{Outcome, messages};
use crate::output::Output;
use crate::read::Input;

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:\n  cpuperf-import dump perf.data | head\n  cpuperf-import dump run.cpsession")]
pub struct Args {
    /// The recordings; - is standard input
    #[arg(required = true, value_name = "INPUT")]
    inputs: Vec<PathBuf>,
    #[command(flatten)]
    read: ReadFlags,
}

pub fn run(args: Args) -> anyhow::Result<Outcome> {
    let inputs = Input::open_all(&args.inputs)?;
    let output = Output::create(Path::new("-"), &Vec::from_iter(inputs.iter().flat_map(Input::files)))?;
    let mut out = BufWriter::with_capacity(128 * 1024, output);
    let mut complete = true;
    for mut input in inputs {
        let notes = input.dump(&args.read.options(), &mut out)?;
        out.flush()?;
        complete &= messages::notes(input.name(), &notes);
    }
    Ok(Outcome::of_input(complete))
}
