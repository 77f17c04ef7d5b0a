//! Names for addresses.
//!
//! A [`Symbolizer`] follows a recording's mappings and reads symbols only for
//! the files that are asked about. A wrong name is worse than none, so a file
//! is used only if it is known to be the recorded one; every other address is
//! called `module+0xoffset`, and [`Symbolizer::notes`] says why.

mod ahead;
mod demangle;
mod describe;
mod dwarf;
mod elf;
mod files;
mod frames;
mod identify;
mod inlined;
mod kallsyms;
mod kernel;
mod modules;
mod observer;
mod plt;
mod ranges;
mod scope;
mod sources;
mod spaces;
mod stacks;
mod symbolizer;
mod symtab;
mod table;
mod totals;

pub(crate) use ahead::Lookahead;
pub(crate) use demangle::demangle;
pub use describe::{Address, Code};
pub(crate) use describe::{code_cell, percent};
pub(crate) use elf::Binary;
pub(crate) use modules::{Location, ModuleIndex};
pub(crate) use observer::Observer;
pub(crate) use scope::Scope;
pub(crate) use spaces::{Layout, View};
pub use stacks::{Definition, FrameId, ModuleId, StackId, Stacks};
pub use symbolizer::Symbolizer;
pub use totals::{CodeRow, CodeShare, CodeSplit, CodeTable, CodeTotals};

use std::path::{Path, PathBuf};
use std::time::SystemTime;

/// Where names may come from.
#[derive(Debug, Clone)]
pub struct SymbolOptions {
    /// Whether to read symbols at all. Without them, addresses are still placed in their modules.
    pub enabled: bool,
    /// A copy of the recorded machine's files, which recorded paths are relative to.
    pub symfs: Option<PathBuf>,
    /// A copy of the recorded kernel's `/proc/kallsyms`.
    pub kallsyms: Option<PathBuf>,
    /// perf's build-id cache. By default `$PERF_BUILDID_DIR`, or else `~/.debug`.
    pub build_id_cache: Option<PathBuf>,
    /// When the recording was written. A newer file is used only if its build id vouches for it.
    pub recorded_at: Option<SystemTime>,
}

impl Default for SymbolOptions {
    fn default() -> Self {
        let chosen = std::env::var_os("PERF_BUILDID_DIR").map(PathBuf::from);
        let build_id_cache = chosen.or_else(|| Some(std::env::home_dir()?.join(".debug")));
        SymbolOptions { enabled: true, symfs: None, kallsyms: None, build_id_cache, recorded_at: None }
    }
}

impl SymbolOptions {
    /// These options for the recording at `path`, which is `None` for a stream.
    pub fn for_recording(&self, path: Option<&Path>) -> Self {
        let metadata = path.and_then(|path| path.metadata().ok()).filter(|file| file.is_file() || file.is_dir());
        SymbolOptions { recorded_at: metadata.and_then(|file| file.modified().ok()), ..self.clone() }
    }
}
