//! The flags that say where function names come from.

use std::path::PathBuf;

use anyhow::ensure;

use crate::symbols::SymbolOptions;

#[derive(Debug, Clone, Default, clap::Args)]
#[command(next_help_heading = "Function names")]
pub struct SymbolFlags {
    /// Read no symbols, and call every address MODULE+OFFSET
    #[arg(long, conflicts_with_all = ["symfs", "kallsyms", "vmlinux"])]
    no_symbols: bool,
    /// A copy of the recorded machine's files, which recorded paths are relative to
    #[arg(long, value_name = "DIR", value_parser = parse_folder)]
    symfs: Option<PathBuf>,
    /// A copy of the recorded machine's /proc/kallsyms
    #[arg(long, value_name = "FILE", value_parser = parse_file)]
    kallsyms: Option<PathBuf>,
    /// The recorded kernel's ELF image, which adds its inlined functions and source lines
    #[arg(long, value_name = "FILE", value_parser = parse_file)]
    vmlinux: Option<PathBuf>,
}

impl SymbolFlags {
    pub fn options(&self) -> SymbolOptions {
        let SymbolFlags { no_symbols, symfs, kallsyms, vmlinux } = self.clone();
        SymbolOptions { enabled: !no_symbols, symfs, kallsyms, vmlinux, ..SymbolOptions::default() }
    }

    /// The files that the flags name, which no output may replace.
    pub fn files(&self) -> Vec<PathBuf> {
        self.kallsyms.iter().chain(&self.vmlinux).cloned().collect()
    }
}

fn parse_folder(text: &str) -> anyhow::Result<PathBuf> {
    ensure!(std::fs::metadata(text)?.is_dir(), "it is not a folder");
    Ok(text.into())
}

pub fn parse_file(text: &str) -> anyhow::Result<PathBuf> {
    ensure!(std::fs::metadata(text)?.is_file(), "it is not a regular file");
    Ok(text.into())
}
