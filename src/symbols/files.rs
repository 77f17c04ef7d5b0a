//! Finds the files that were recorded, and refuses look-alikes.

use std::fs;
use std::path::{Component, Path, PathBuf};

use super::SymbolOptions;
use super::binary::Binary;
use super::elf::ElfFile;
use super::machine::{is_other_file, kernel_setting, latest_date_of, own_vdso};
use super::modules::{FirstMapping, Module, ModuleKind, VDSO};
use super::text::{JitMap, Lines};
use crate::record::{About, Format};
use crate::setting;

/// perf stores this many bytes of a build id, cutting longer ones and padding shorter ones.
const RECORDED_ID_BYTES: usize = 20;
const DEBUG_ROOT: &str = "/usr/lib/debug";

/// Why a module's addresses have no names.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Unnamed {
    OtherBuild,
    Changed,
    OtherShape,
    Unverified,
    Missing,
    NoVdso,
    Stripped,
    NoJitMap,
    OtherKernel,
    KernelHidden,
    KallsymsUnusable,
}

impl Unnamed {
    /// The cause and its remedy.
    pub(crate) fn explanation(self) -> String {
        let text = match self {
            Unnamed::OtherBuild => "the file here has another build id; put the recorded one under SYMFS",
            Unnamed::Changed => {
                "no build id was recorded, and the file has changed since it was mapped; SYMFS / uses it anyway"
            }
            Unnamed::OtherShape => {
                "no build id was recorded, and the file here does not fit what was mapped; \
                 SYMFS names a copy of the recorded files"
            }
            Unnamed::NoVdso => "it is not known to be this kernel's, and perf's build-id cache has no copy of it",
            Unnamed::Unverified => {
                "no build id was recorded, and the recording is not known to be of this machine; \
                 SYMFS names a copy of its files"
            }
            Unnamed::Missing => "no such ELF file is here; SYMFS names a copy of the recorded machine's files",
            Unnamed::Stripped => "the symbols were stripped; install the debug files",
            Unnamed::NoJitMap => "generated code needs the recorded machine's /tmp/perf-PID.map",
            Unnamed::OtherKernel => {
                "the recorded kernel is not known to be this one; KALLSYMS names a copy of its /proc/kallsyms"
            }
            Unnamed::KernelHidden => "/proc/kallsyms hides its addresses (kernel.kptr_restrict); use KALLSYMS",
            Unnamed::KallsymsUnusable => "the kallsyms file holds no addresses; copy /proc/kallsyms as root",
        };
        text.replace("SYMFS", &setting("symfs")).replace("KALLSYMS", &setting("kallsyms"))
    }
}

/// Whether `recorded` is the build id `actual` as perf stores it.
pub(super) fn same_build(recorded: &[u8], actual: &[u8]) -> bool {
    let stored = &actual[..actual.len().min(recorded.len().max(RECORDED_ID_BYTES))];
    !actual.is_empty() && recorded.strip_prefix(stored).is_some_and(|padding| padding.iter().all(|&byte| byte == 0))
}

/// `ab/cdef...` for a build id, and for each shorter one that it may be the padded form of.
fn id_paths(build_id: &[u8]) -> impl Iterator<Item = String> {
    let unpadded = [16, 8].into_iter().filter_map(|length| build_id.get(..length).filter(|_| length < build_id.len()));
    let ids = [build_id].into_iter().chain(unpadded).filter(|id| same_build(build_id, id));
    ids.map(|id| format!(".build-id/{:02x}/{}", id[0], hex::encode(&id[1..])))
}

#[derive(Debug, Clone)]
pub(super) struct Finder {
    pub(super) options: SymbolOptions,
    /// Whether the records are being made on this machine now.
    pub(super) is_live: bool,
    /// Whether the recording could have said which kernel it is of. Fuchsia's cannot.
    pub(super) identifies_kernel: bool,
    hostname: Option<String>,
    kernel_release: Option<String>,
}

impl Finder {
    pub(super) fn new(options: SymbolOptions) -> Self {
        Finder { options, is_live: false, identifies_kernel: true, hostname: None, kernel_release: None }
    }

    pub(super) fn learn(&mut self, about: &About) {
        self.is_live = about.format == Format::Live;
        self.identifies_kernel = about.format != Format::Fuchsia;
        self.hostname.clone_from(&about.hostname);
        self.kernel_release.clone_from(&about.kernel_release);
    }

    pub(super) fn is_this_machine(&self) -> bool {
        self.is_live || (self.hostname.is_some() && self.hostname == kernel_setting("hostname"))
    }

    pub(super) fn is_this_release(&self) -> bool {
        self.kernel_release.is_some() && self.kernel_release == kernel_setting("osrelease")
    }

    /// Where a path of the recorded machine is.
    fn rooted(&self, path: &Path) -> PathBuf {
        let Some(root) = &self.options.symfs else { return path.into() };
        root.components().chain(path.components().filter(|part| matches!(part, Component::Normal(_)))).collect()
    }

    /// The places where perf's build-id cache may keep a build.
    pub(super) fn cache_entries(&self, build_id: &[u8]) -> Vec<PathBuf> {
        let caches = [self.options.symfs.as_ref().map(|root| root.join(".debug")), self.options.build_id_cache.clone()];
        caches.iter().flatten().flat_map(|cache| id_paths(build_id).map(|entry| cache.join(entry))).collect()
    }

    /// A module's file, with its separate debug file if it has one.
    pub(super) fn binary(&self, module: &Module, mapping: &FirstMapping) -> Result<Binary, Unnamed> {
        let Module { path, build_id, .. } = module;
        if let Some(vdso) = (path == VDSO).then(|| self.running_vdso(build_id)).flatten() {
            return Ok(self.with_debug_file(vdso, Path::new(path)));
        }
        let absent = if path == VDSO { Unnamed::NoVdso } else { Unnamed::Missing };
        // A name such as `[vdso]` is no path.
        let is_path = path.starts_with('/');
        let undeleted = module.name().strip_suffix(" (deleted)").filter(|_| !build_id.is_empty());
        let path = &undeleted.map_or(module.file.clone(), |name| module.file.with_file_name(name));
        let mut places = Vec::from_iter(is_path.then(|| self.rooted(path)));
        let file = if build_id.is_empty() {
            self.unidentified(places.first().ok_or(absent)?, module, mapping)?
        } else {
            if let Some(root) = &self.options.symfs {
                places.extend(path.file_name().map(|name| root.join(name)));
                places.extend(is_path.then(|| path.into()));
            }
            let cached = self.cache_entries(build_id);
            places.extend(cached.into_iter().flat_map(|entry| [entry.join("elf"), entry.join("vdso"), entry]));
            let mut failure = absent;
            let mut files = places.iter().filter_map(|place| ElfFile::open(place));
            let file = files.find(|file| {
                failure = Unnamed::OtherBuild;
                same_build(build_id, &file.build_id)
            });
            file.ok_or(failure)?
        };
        Ok(self.with_debug_file(file, path))
    }

    /// This process's own vDSO, if it has the recorded build id or, without one, is of the recorded kernel.
    fn running_vdso(&self, build_id: &[u8]) -> Option<ElfFile> {
        let is_this_kernel = self.is_live || self.is_this_machine() && self.is_this_release();
        let vdso = (is_this_kernel || !build_id.is_empty()).then(own_vdso)??;
        (build_id.is_empty() || same_build(build_id, &vdso.build_id)).then_some(vdso)
    }

    /// Adds the debug file of `file`, which was at `path` on the recorded machine.
    pub(super) fn with_debug_file(&self, file: ElfFile, path: &Path) -> Binary {
        let debug = if file.has_dwarf() { None } else { self.debug_file(&file, path) };
        let supplement = self.supplement(debug.as_ref().unwrap_or(&file));
        Binary::new(file, debug, supplement)
    }

    /// Without a build id, only the user's word, or else the machine's name and the file's inode, age and shape,
    /// can vouch for a file. The shape tells a container's libraries from its host's.
    fn unidentified(&self, place: &Path, module: &Module, mapping: &FirstMapping) -> Result<ElfFile, Unnamed> {
        let file = ElfFile::open(place).ok_or(Unnamed::Missing)?;
        if self.options.symfs.is_some() {
            return Ok(file);
        }
        if !self.is_this_machine() {
            return Err(Unnamed::Unverified);
        }
        let modified = place.metadata().and_then(|metadata| metadata.modified()).ok();
        // A copy of a recording is younger than the recording, and a pipe has no age, so the mapping's time counts too.
        let mut deadlines = self.options.recorded_at.into_iter().chain(mapping.time.and_then(latest_date_of));
        let is_replaced = matches!(module.kind, ModuleKind::File(Some(inode)) if is_other_file(place, inode));
        if is_replaced || deadlines.any(|deadline| modified > Some(deadline)) {
            return Err(Unnamed::Changed);
        }
        if file.has_code_at(&mapping.offsets) { Ok(file) } else { Err(Unnamed::OtherShape) }
    }

    fn debug_files_by_id(&self, build_id: &[u8]) -> Vec<PathBuf> {
        let paths = id_paths(build_id).map(|entry| Path::new(DEBUG_ROOT).join(entry + ".debug"));
        paths.flat_map(|path| [self.rooted(&path), path]).collect()
    }

    fn debug_file(&self, file: &ElfFile, path: &Path) -> Option<ElfFile> {
        let mut places = self.debug_files_by_id(&file.build_id);
        let link = file.debug_link();
        if let (Some((name, _)), Some(folder)) = (&link, path.parent()) {
            let mirrored = Path::new(DEBUG_ROOT).join(folder.strip_prefix("/").unwrap_or(folder));
            places.push(file.path.with_file_name(name));
            places.extend([folder.into(), folder.join(".debug"), mirrored].map(|dir| self.rooted(&dir.join(name))));
        }
        places.extend(self.cache_entries(&file.build_id).iter().map(|entry| entry.join("debug")));
        places.iter().filter(|place| **place != file.path).filter_map(|place| ElfFile::open(place)).find(|debug| {
            match &file.build_id[..] {
                [] => link.as_ref().is_some_and(|(_, checksum)| Some(*checksum) == debug.checksum()),
                build_id => build_id == debug.build_id,
            }
        })
    }

    /// The file in which `dwz` has put what several debug files share.
    fn supplement(&self, debug: &ElfFile) -> Option<ElfFile> {
        let (link, build_id) = debug.supplement_link()?;
        let mut places = self.debug_files_by_id(build_id);
        let beside = fs::canonicalize(&debug.path).ok()?.with_file_name(&link);
        places.push(if link.is_absolute() { self.rooted(&link) } else { beside });
        places.iter().filter_map(|place| ElfFile::open(place)).find(|file| file.build_id == build_id)
    }

    pub(super) fn jit_map(&self, pid: i32) -> Result<JitMap, Unnamed> {
        let path = self.rooted(Path::new(&format!("/tmp/perf-{pid}.map")));
        let file = (self.options.symfs.is_some() || self.is_this_machine()).then(|| Lines::open(&path)).flatten();
        Ok(JitMap::read(file.ok_or(Unnamed::NoJitMap)?))
    }
}
