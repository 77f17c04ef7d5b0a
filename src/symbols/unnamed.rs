//! Why code has no names, and how the user is told.

use std::collections::BTreeMap;
use std::path::PathBuf;

use crate::record::{Note, NoteKind};
use crate::setting;

/// A note lists this many modules, and this many of the places that were tried for the first.
const LISTED_MODULES: usize = 4;
const LISTED_PLACES: usize = 8;
/// Nearly every recording has a stripped library, so that note is kept short.
const LISTED_DEBUG_PLACES: usize = 3;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Cause {
    OtherBuild,
    Changed,
    OtherShape,
    HostsBuildId,
    Unverified,
    Missing,
    NoVdso,
    Stripped,
    NoJitMap,
    StaleJitMap,
    NoJitdump,
    DamagedJitdump,
    OtherClock,
    OtherKernel,
    OtherVmlinux,
    KernelHidden,
    KallsymsUnusable,
}

/// Why a module's addresses have no names.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Unnamed {
    pub cause: Cause,
    /// Where the names were looked for.
    pub tried: Vec<PathBuf>,
}

impl From<Cause> for Unnamed {
    fn from(cause: Cause) -> Self {
        cause.after(Vec::new())
    }
}

impl Cause {
    pub fn after(self, tried: Vec<PathBuf>) -> Unnamed {
        Unnamed { cause: self, tried }
    }

    /// The cause and its remedy.
    fn explanation(self) -> String {
        let text = match self {
            Cause::OtherBuild => "the file here has another build id; put the recorded one under SYMFS",
            Cause::Changed => {
                "no build id was recorded, and the file has changed since it was mapped; SYMFS / uses it anyway"
            }
            Cause::OtherShape => {
                "no build id was recorded, and the file here does not fit what was mapped; \
                 SYMFS names a copy of the recorded files"
            }
            Cause::HostsBuildId => {
                "the recorded build id is that of another file with this path, as happens when a container ends \
                 before perf does; SYMFS names a copy of the container's files"
            }
            Cause::NoVdso => "it is not known to be this kernel's, and perf's build-id cache has no copy of it",
            Cause::Unverified => {
                "no build id was recorded, and the recording is not known to be of this machine; \
                 SYMFS names a copy of its files"
            }
            Cause::Missing => "no such ELF file is here; SYMFS names a copy of the recorded machine's files",
            Cause::Stripped => "the symbols were stripped; install the debug files",
            Cause::NoJitMap => {
                "generated code needs a jitdump file or the process's /tmp/perf-PID.map; \
                 SYMFS names a copy of its machine's or container's files"
            }
            Cause::StaleJitMap => "the map is older than the process, so an earlier process with its id wrote it",
            Cause::NoJitdump => "the recorded jitdump file is not here; put it under SYMFS",
            Cause::DamagedJitdump => "the jitdump file is damaged or cut short",
            Cause::OtherClock => {
                "their addresses were reused, and the recording's clock is not the jitdump file's; \
                 record with `perf record -k mono`"
            }
            Cause::OtherKernel => {
                "the recorded kernel is not known to be this one; KALLSYMS names a copy of its /proc/kallsyms, \
                 and VMLINUX its image"
            }
            Cause::OtherVmlinux => "the file that VMLINUX names is not the recorded kernel with its symbols",
            Cause::KernelHidden => "/proc/kallsyms hides its addresses (kernel.kptr_restrict); use KALLSYMS",
            Cause::KallsymsUnusable => "the kallsyms file holds no addresses; copy /proc/kallsyms as root",
        };
        let settings = ["symfs", "kallsyms", "vmlinux"];
        settings.iter().fold(text.into(), |text: String, name| text.replace(&name.to_uppercase(), &setting(name)))
    }
}

/// One note for each cause, from the recorded paths of modules and why each has no names.
pub(super) fn notes<'a>(modules: impl Iterator<Item = (&'a str, &'a Unnamed)>) -> Vec<Note> {
    let mut causes: BTreeMap<Cause, BTreeMap<&str, &[PathBuf]>> = BTreeMap::new();
    for (path, why) in modules {
        causes.entry(why.cause).or_default().entry(path).or_insert(&why.tried);
    }
    let note = |(cause, modules): (Cause, BTreeMap<&str, &[PathBuf]>)| {
        let some = matches!(cause, Cause::Stripped | Cause::DamagedJitdump | Cause::OtherClock);
        let list = listed(modules.keys().map(|&path| path.into()), LISTED_MODULES);
        let mut message =
            format!("{}functions in {list} have no names: {}", if some { "some " } else { "" }, cause.explanation());
        if let Some((path, tried)) = modules.iter().find(|(_, tried)| !tried.is_empty()) {
            let at_most = if cause == Cause::Stripped { LISTED_DEBUG_PLACES } else { LISTED_PLACES };
            let places = listed(tried.iter().map(|place| place.display().to_string()), at_most);
            let whose = if modules.len() > 1 { format!(" for {path}") } else { String::new() };
            message += &format!(" (tried{whose}: {places})");
        }
        NoteKind::MissingNames.info(message)
    };
    causes.into_iter().map(note).collect()
}

fn listed(items: impl ExactSizeIterator<Item = String>, at_most: usize) -> String {
    let more = items.len().saturating_sub(at_most);
    let list = items.take(at_most).collect::<Vec<_>>().join(", ");
    if more > 0 { format!("{list} and {more} more") } else { list }
}
