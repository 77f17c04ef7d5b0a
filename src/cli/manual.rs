//! The `completions` and `man` commands.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Context;
use clap::CommandFactory;

use super::{Cli, Outcome};

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  cpuperf-import completions bash > ~/.local/share/bash-completion/completions/cpuperf-import
  cpuperf-import completions fish | source")]
pub struct CompletionsArgs {
    /// The shell to complete in
    shell: clap_complete::Shell,
}

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:\n  cpuperf-import man | man -l -\n  cpuperf-import man ~/.local/share/man/man1")]
pub struct ManArgs {
    /// The folder for one page per command [default: the main page, on standard output]
    folder: Option<PathBuf>,
}

pub fn completions(args: &CompletionsArgs) -> anyhow::Result<Outcome> {
    // The generator panics when a write fails, so it gets a buffer.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), env!("CARGO_PKG_NAME"), &mut script);
    io::stdout().write_all(&script).context("cannot write the script")?;
    Ok(Outcome::Done)
}

pub fn man(args: &ManArgs) -> anyhow::Result<Outcome> {
    match &args.folder {
        Some(folder) => std::fs::create_dir_all(folder)
            .and_then(|()| clap_mangen::generate_to(Cli::command(), folder))
            .with_context(|| format!("cannot write to {}", folder.display()))?,
        None => clap_mangen::Man::new(Cli::command()).render(&mut io::stdout()).context("cannot write the page")?,
    }
    Ok(Outcome::Done)
}
