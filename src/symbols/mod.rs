//! Reads names and source lines from the files that a recording mapped.
//!
//! A wrong name is worse than none, so a file is used only if it is known to be the recorded one.
//! A note says why any other code has no names.

mod binary;
mod demangle;
mod dwarf;
mod elf;
mod files;
mod identify;
mod inlined;
mod kallsyms;
mod kernel;
mod lines;
mod machine;
mod modules;
mod plt;
mod prefetch;
mod ranges;
mod short;
mod snapshot;
mod sources;
mod symtab;
mod text;
mod unwind_tables;

pub(crate) use binary::Binary;
pub(crate) use demangle::demangle;
pub(crate) use inlined::{CallId, Inlined, SourceFile};
pub(crate) use modules::{Location, Module, ModuleId, ModuleKind, VDSO, file_name};
pub(crate) use ranges::SharedRanges;
pub(crate) use short::{short_name, short_names};
pub(crate) use sources::Symbols;
pub(crate) use unwind_tables::UnwindModule;

use std::path::{Path, PathBuf};
use std::time::SystemTime;

/// How finely code is told apart. Each step costs more to read.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Detail {
    Modules,
    /// The functions of the symbol tables.
    Functions,
    /// Also the functions that were inlined into them.
    Inlined,
    /// Also the source lines of all of them.
    Lines,
}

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
        SymbolOptions {
            recorded_at: metadata.and_then(|file| file.modified().ok()).or(self.recorded_at),
            ..self.clone()
        }
    }
}
