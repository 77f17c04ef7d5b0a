//! What `branches` and `values` share: one recording in, and one report on its code out.

use std::path::{Path, PathBuf};

use anyhow::bail;

use super::flags::{ReadFlags, SelectFlags};
use super::symbol_flags::SymbolFlags;
use super::tally::report::{deliver, format_of};
use super::{Outcome, interrupt, messages, progress};
use crate::output::Output;
use crate::read::Input;
use crate::record::Sink;
use crate::select::Selection;
use crate::symbols::SymbolOptions;

/// How many rows a table shows unless told otherwise.
const TABLE_ROWS: usize = 10;

#[derive(Debug, clap::Args)]
pub struct CodeFlags {
    /// The recording; - is standard input
    #[arg(required = true, value_name = "INPUT")]
    inputs: Vec<PathBuf>,
    /// Where to write the result
    #[arg(short, long, value_name = "FILE", default_value = "-")]
    output: PathBuf,
    /// Cut each list to this many rows; 0 keeps all [default: 10 in a table, all in JSON]
    #[arg(long, value_name = "N")]
    top: Option<usize>,
    /// Keep the recorded addresses, without placing them in modules
    #[arg(long)]
    pub raw: bool,
    #[command(flatten)]
    select: SelectFlags,
    #[command(flatten)]
    symbols: SymbolFlags,
    #[command(flatten)]
    read: ReadFlags,
}

/// A recording that is being analysed, and the place for its result.
pub struct Analysis<'a> {
    flags: &'a CodeFlags,
    input: Input,
    output: Output,
    pub selection: Selection,
    pub symbols: SymbolOptions,
}

impl CodeFlags {
    /// Opens the recording and the output, which may replace neither the recording nor `other_input`.
    pub fn open(&self, other_input: Option<&PathBuf>) -> anyhow::Result<Analysis<'_>> {
        let selection = self.select.selection()?;
        let Ok([input]) = <[Input; 1]>::try_from(Input::open_all(&self.inputs)?) else {
            bail!("these are several recordings; give one, or the buffers of one Fuchsia recording");
        };
        let symbols = self.symbols.options().for_recording(input.path());
        let mut inputs = input.files();
        inputs.extend(other_input.into_iter().chain(&self.read.options().spec).cloned());
        inputs.extend(self.symbols.files());
        let output = Output::create(&self.output, &inputs)?;
        interrupt::guard(&output, self.inputs.iter().any(|input| input == Path::new("-")))?;
        Ok(Analysis { flags: self, input, output, selection, symbols })
    }

    /// The format that the output's extension names.
    pub fn implied_format<F: clap::ValueEnum>(&self) -> Option<F> {
        format_of(&self.output)
    }

    /// How many rows each list keeps, if not all.
    pub fn top(&self, is_table: bool) -> Option<usize> {
        self.top_or(is_table, None)
    }

    /// The same, with a default for JSON.
    pub fn top_or(&self, is_table: bool, json_rows: Option<usize>) -> Option<usize> {
        self.top.or(if is_table { Some(TABLE_ROWS) } else { json_rows }).filter(|&rows| rows > 0)
    }
}

impl Analysis<'_> {
    pub fn name(&self) -> String {
        self.input.name().into()
    }

    /// Reads the recording, prints its notes, and returns how the command should end.
    pub fn read(&mut self, sink: &mut dyn Sink) -> anyhow::Result<Outcome> {
        let options = self.flags.read.options();
        let size = progress::size_of(std::slice::from_ref(&self.input));
        let notes = progress::while_showing(&options.progress, size, || self.input.read(&options, sink))?;
        Ok(Outcome::of_input(messages::notes(self.input.name(), &notes)))
    }

    /// Writes the result.
    pub fn finish(self, text: &str) -> crate::Result<()> {
        deliver(text, self.output)
    }
}

pub fn json(report: &impl serde::Serialize) -> serde_json::Result<String> {
    Ok(serde_json::to_string_pretty(report)? + "\n")
}
