//! Reads names and source lines from the files that a recording mapped.
//!
//! A wrong name is worse than none, so a file is used only if it is known to be the recorded one.
//! A note says why any other code has no names.

mod apk;
mod binary;
mod compilers;
mod container;
mod debug_files;
mod debuginfod;
mod demangle;
#[cfg(feature = "debuginfod")]
mod download;
mod dwarf;
mod elf;
mod files;
mod finder;
mod generated;
mod identify;
mod inlined;
mod jitdump;
mod kallsyms;
mod kernel;
mod lines;
mod machine;
mod modules;
mod options;
mod outline;
mod plt;
mod prefetch;
mod ranges;
mod recorded;
mod shared;
mod short;
mod snapshot;
mod sources;
mod split;
mod symtab;
mod text;
mod unnamed;
mod unwind_tables;
mod vmlinux;

pub(crate) use binary::Binary;
pub(crate) use compilers::CodeLoad;
#[cfg(feature = "cli")]
pub(crate) use debuginfod::{DownloadProgress, SHOW_DOWNLOAD};
pub(crate) use demangle::demangle;
pub(crate) use generated::is_jitdump;
pub(crate) use inlined::{CallId, Inlined, SourceFile};
#[cfg(target_os = "linux")]
pub(crate) use machine::time_suspended;
pub(crate) use modules::{Location, Module, ModuleId, ModuleKind, Process, VDSO, file_name};
pub(crate) use options::Detail;
pub use options::SymbolOptions;
pub(crate) use outline::outline;
pub(crate) use ranges::SharedRanges;
pub(crate) use short::{short_name, short_names};
pub(crate) use sources::Symbols;
pub(crate) use unwind_tables::{PlainFrame, UnwindModule};
