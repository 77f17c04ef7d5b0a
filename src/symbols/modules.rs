//! The files and other bodies of code that a recording mentions.

use std::ops::Range;
use std::path::PathBuf;

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

use super::kernel::KernelPart;

pub(super) const VDSO: &str = "[vdso]";

/// Names a module of one [`super::Symbolizer`].
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct ModuleIndex(u32);

impl ModuleIndex {
    #[inline]
    pub(super) fn index(self) -> usize {
        self.0 as usize
    }

    /// Holds every address that no mapping covers, at an offset equal to the address.
    pub(crate) const UNKNOWN: ModuleIndex = ModuleIndex(0);
    /// The same for the kernel's addresses.
    pub(crate) const UNKNOWN_KERNEL: ModuleIndex = ModuleIndex(1);
}

/// A place in the code, which is the same in every process that maps it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Location {
    pub(crate) module: ModuleIndex,
    /// The offset in the file, or from the start of the kernel or its module. Otherwise the address.
    pub(crate) offset: u64,
}

impl Location {
    /// A recorded address, whatever was mapped there.
    pub(crate) fn raw(address: u64) -> Self {
        Location { module: ModuleIndex::UNKNOWN, offset: address }
    }

    /// Whether no mapping covers it.
    pub(crate) fn is_unmapped(self) -> bool {
        self.module <= ModuleIndex::UNKNOWN_KERNEL
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) enum Kind {
    Unknown,
    File,
    Generated { pid: i32 },
    Kernel { part: KernelPart, base: u64 },
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Module {
    /// The path as it is shown.
    pub(crate) path: String,
    /// The path as it is opened, which need not be UTF-8.
    pub(super) file: PathBuf,
    pub(crate) build_id: Vec<u8>,
    pub(super) kind: Kind,
}

impl Module {
    pub(super) fn recorded(path: &[u8], build_id: &[u8], kind: Kind) -> Self {
        // An id of zeros is padding alone.
        let build_id = if build_id.iter().any(|&byte| byte != 0) { build_id.into() } else { Vec::new() };
        #[cfg(unix)]
        let file = <std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(path).into();
        #[cfg(not(unix))]
        let file = String::from_utf8_lossy(path).as_ref().into();
        Module { path: String::from_utf8_lossy(path).into(), file, build_id, kind }
    }

    pub(super) fn made_up(path: &str, kind: Kind) -> Self {
        Module::recorded(path.as_bytes(), &[], kind)
    }

    /// Newer generated code may lie inside older code, so there a function's extent promises nothing.
    pub(super) fn is_generated(&self) -> bool {
        matches!(self.kind, Kind::Generated { .. })
    }

    /// The last part of its path.
    pub(crate) fn name(&self) -> &str {
        file_name(&self.path)
    }
}

/// The last part of a path of the recorded machine.
pub(super) fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// Each module, with the file offsets of its first mapping.
pub(super) struct Modules(IndexMap<Module, Range<u64>, FxBuildHasher>);

impl Modules {
    pub(super) fn new() -> Self {
        let mut modules = Modules(IndexMap::default());
        modules.add(Module::made_up("[unknown]", Kind::Unknown));
        modules.add(Module::made_up("[kernel]", Kind::Kernel { part: KernelPart::Unmapped, base: 0 }));
        modules
    }

    pub(super) fn add(&mut self, module: Module) -> ModuleIndex {
        self.add_file(module, 0..0)
    }

    pub(super) fn add_file(&mut self, module: Module, mapped: Range<u64>) -> ModuleIndex {
        let entry = self.0.entry(module);
        let index = ModuleIndex(entry.index() as u32);
        entry.or_insert(mapped);
        index
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (ModuleIndex, &Module)> {
        (0..).map(ModuleIndex).zip(self.0.keys())
    }

    pub(super) fn get(&self, index: ModuleIndex) -> &Module {
        self.0.get_index(index.0 as usize).expect("only `add` makes an index").0
    }

    pub(super) fn first_mapped(&self, index: ModuleIndex) -> &Range<u64> {
        &self.0[index.0 as usize]
    }
}
