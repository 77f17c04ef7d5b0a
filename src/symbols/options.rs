//! What a caller may choose about names.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::modules::Module;

/// How finely code is told apart. Each step costs more to read.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Detail {
    Modules,
    /// The functions of the symbol tables.
    Functions,
    /// Also the functions that were inlined into them.
    Inlined,
    /// Also the source lines of all of them, but no more than `Functions` in the system's libraries.
    OwnLines,
    /// The source lines of all code.
    Lines,
}

impl Detail {
    /// What it means for one module, which is never `OwnLines`.
    pub fn of(self, module: &Module) -> Detail {
        match self {
            Detail::OwnLines if module.is_system_library() => Detail::Functions,
            Detail::OwnLines => Detail::Lines,
            detail => detail,
        }
    }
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
    /// The recorded kernel's ELF image, which adds its inlined functions and source lines.
    pub vmlinux: Option<PathBuf>,
    /// perf's build-id cache. By default `$PERF_BUILDID_DIR`, or else `~/.debug`.
    pub build_id_cache: Option<PathBuf>,
    /// The debuginfod servers to ask for files that are missing or stripped. By default those of `$DEBUGINFOD_URLS`.
    pub debuginfod_urls: Vec<String>,
    /// When the recording was written. A newer file is used only if its build id vouches for it.
    pub recorded_at: Option<SystemTime>,
}

impl Default for SymbolOptions {
    fn default() -> Self {
        let chosen = std::env::var_os("PERF_BUILDID_DIR").map(PathBuf::from);
        let build_id_cache = chosen.or_else(|| Some(std::env::home_dir()?.join(".debug")));
        SymbolOptions {
            enabled: true,
            symfs: None,
            kallsyms: None,
            vmlinux: None,
            build_id_cache,
            debuginfod_urls: usual_servers(),
            recorded_at: None,
        }
    }
}

/// The servers of `$DEBUGINFOD_URLS`, without those whose files the user wants checked against signatures.
fn usual_servers() -> Vec<String> {
    let (mut servers, mut needs_signatures) = (Vec::new(), false);
    for word in std::env::var("DEBUGINFOD_URLS").unwrap_or_default().split_whitespace() {
        match word.strip_prefix("ima:") {
            Some(policy) => needs_signatures = policy != "ignore",
            None if needs_signatures => {}
            None => servers.push(word.into()),
        }
    }
    servers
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
