//! The files and other bodies of code that a recording mentions.

use std::ops::Range;
use std::path::PathBuf;

use crate::record::{Inode, Mapping, Nanos};

pub(crate) const VDSO: &str = "[vdso]";
/// The folders of the system's libraries, on Linux and on Android.
const LIBRARY_FOLDERS: [&str; 4] = ["/lib", "/usr/lib", "/system/lib", "/apex/"];

/// Names a module of one recording. Ids count up from 0.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct ModuleId(pub u32);

impl ModuleId {
    /// Holds every address that no mapping covers, at an offset equal to the address.
    pub const UNKNOWN: ModuleId = ModuleId(0);
    /// The same for the kernel's addresses.
    pub const UNKNOWN_KERNEL: ModuleId = ModuleId(1);
    /// Holds the counts that came without a sample, such as a counter's remainder at the end.
    pub const NO_ADDRESS: ModuleId = ModuleId(2);

    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// A place in the code, which is the same in every process that maps it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Location {
    pub module: ModuleId,
    /// The offset in the file, or from the start of the kernel or its module. Otherwise the address.
    pub offset: u64,
}

impl Location {
    /// A recorded address, whatever was mapped there.
    pub fn raw(address: u64) -> Self {
        Location { module: ModuleId::UNKNOWN, offset: address }
    }

    /// Whether no mapping covers it.
    pub fn is_unmapped(self) -> bool {
        self.module <= ModuleId::UNKNOWN_KERNEL
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) enum ModuleKind {
    Unknown,
    /// The inode is kept only where no build id tells one build from another.
    File(Option<Inode>),
    /// Code that a process generated.
    Generated {
        process: Process,
        /// Whether its offsets are those of a jitdump file's functions, and not addresses.
        from_jitdump: bool,
    },
    Kernel {
        part: KernelPart,
        base: u64,
    },
}

/// One program's run in a process.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Process {
    pub pid: i32,
    /// The time of its fork or exec, unless that was before the recording began.
    pub start: Option<Nanos>,
}

/// The part of the kernel that an address was mapped to.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) enum KernelPart {
    Core,
    Loadable {
        name: String,
    },
    /// A function that the kernel generated, such as a BPF program.
    Function {
        name: String,
        length: u64,
    },
    Unmapped,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Module {
    /// Its path on the recorded machine, or a name such as `[vdso]`.
    pub path: String,
    /// The path as it is opened, which need not be UTF-8.
    pub(super) file: PathBuf,
    pub build_id: Vec<u8>,
    pub kind: ModuleKind,
}

impl Module {
    pub fn new(path: impl AsRef<[u8]>, build_id: &[u8], kind: ModuleKind) -> Self {
        let path = path.as_ref();
        // An id of zeros is padding alone.
        let build_id = if build_id.iter().any(|&byte| byte != 0) { build_id.into() } else { Vec::new() };
        #[cfg(unix)]
        let file = <std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(path).into();
        #[cfg(not(unix))]
        let file = String::from_utf8_lossy(path).as_ref().into();
        Module { path: String::from_utf8_lossy(path).into(), file, build_id, kind }
    }

    pub fn is_system_library(&self) -> bool {
        LIBRARY_FOLDERS.iter().any(|folder| self.path.starts_with(folder))
    }

    /// The last part of its path.
    pub fn name(&self) -> &str {
        file_name(&self.path)
    }
}

/// The first mapping of a file. Without a build id, it helps to tell whether a file here is the recorded one.
#[derive(Debug, Clone, Default)]
pub(super) struct FirstMapping {
    pub offsets: Range<u64>,
    pub time: Option<Nanos>,
    pub inode: Option<Inode>,
    /// The processes that mapped it first, in whose containers it may be.
    pub pids: Vec<i32>,
    /// Whether the recording gave it the build id of another file.
    pub had_wrong_id: bool,
}

impl FirstMapping {
    pub fn of(mapping: &Mapping<'_>) -> Self {
        FirstMapping {
            offsets: mapping.file_offset..mapping.file_offset.saturating_add(mapping.length),
            time: mapping.time,
            inode: mapping.inode,
            pids: Vec::from_iter(mapping.pid),
            had_wrong_id: false,
        }
    }
}

/// The last part of a path of the recorded machine.
pub(crate) fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}
