//! What is known of the recorded machine, and where copies of its files may be.

use std::path::{Component, Path, PathBuf};
use std::time::SystemTime;

use super::container::Running;
use super::machine::{earliest_date_of, kernel_setting};
use super::options::SymbolOptions;
use crate::record::{About, Format, Nanos};

/// perf stores this many bytes of a build id, cutting longer ones and padding shorter ones.
const RECORDED_ID_BYTES: usize = 20;

/// Whether `recorded` is the build id `actual` as perf stores it.
pub(super) fn same_build(recorded: &[u8], actual: &[u8]) -> bool {
    let stored = &actual[..actual.len().min(recorded.len().max(RECORDED_ID_BYTES))];
    !actual.is_empty() && recorded.strip_prefix(stored).is_some_and(|padding| padding.iter().all(|&byte| byte == 0))
}

/// A build id, and each shorter one that it may be the padded form of.
pub(super) fn id_forms(build_id: &[u8]) -> impl Iterator<Item = &[u8]> {
    let unpadded = [16, 8].into_iter().filter_map(|length| build_id.get(..length).filter(|_| length < build_id.len()));
    [build_id].into_iter().chain(unpadded).filter(|id| same_build(build_id, id))
}

/// `.build-id/ab/cdef...` for each form of a build id.
pub(super) fn id_paths(build_id: &[u8]) -> impl Iterator<Item = String> {
    id_forms(build_id).map(|id| format!(".build-id/{:02x}/{}", id[0], hex::encode(&id[1..])))
}

/// Where a recorded path is beneath `root`. A `..` in it does not lead out.
pub(super) fn beneath(root: &Path, path: &Path) -> PathBuf {
    root.components().chain(path.components().filter(|part| matches!(part, Component::Normal(_)))).collect()
}

#[derive(Debug, Clone)]
pub(super) struct Finder {
    pub options: SymbolOptions,
    /// Whether the records are being made on this machine now.
    pub is_live: bool,
    /// Whether the recording could have said which kernel it is of. Fuchsia's cannot.
    pub identifies_kernel: bool,
    pub kernel_release: Option<String>,
    /// The clock of the recording's times, unless it is perf's own.
    pub clock_id: Option<i32>,
    hostname: Option<String>,
}

impl Finder {
    pub fn new(options: SymbolOptions) -> Self {
        Finder {
            options,
            is_live: false,
            identifies_kernel: true,
            kernel_release: None,
            clock_id: None,
            hostname: None,
        }
    }

    pub fn learn(&mut self, about: &About) {
        self.is_live = about.format == Format::Live;
        self.identifies_kernel = about.format != Format::Fuchsia;
        self.hostname.clone_from(&about.hostname);
        self.kernel_release.clone_from(&about.kernel_release);
        self.clock_id = about.clock_id;
    }

    pub fn is_this_machine(&self) -> bool {
        self.is_live || (self.hostname.is_some() && self.hostname == kernel_setting("hostname"))
    }

    pub fn is_this_release(&self) -> bool {
        self.kernel_release.is_some() && self.kernel_release == kernel_setting("osrelease")
    }

    /// Whether a file that has no build id can be the recorded one at all.
    pub fn has_recorded_files(&self) -> bool {
        self.options.symfs.is_some() || self.is_this_machine()
    }

    /// Where a path of the recorded machine is.
    pub fn rooted(&self, path: &Path) -> PathBuf {
        self.options.symfs.as_ref().map_or(path.into(), |root| beneath(root, path))
    }

    /// Where a file would be if the user had put it at the top of the copied files.
    pub fn by_bare_name(&self, path: &Path) -> Option<PathBuf> {
        Some(self.options.symfs.as_ref()?.join(path.file_name()?))
    }

    /// The places where perf's build-id cache may keep a build.
    pub fn cache_entries(&self, build_id: &[u8]) -> Vec<PathBuf> {
        let caches = [self.options.symfs.as_ref().map(|root| root.join(".debug")), self.options.build_id_cache.clone()];
        caches.iter().flatten().flat_map(|cache| id_paths(build_id).map(|entry| cache.join(entry))).collect()
    }

    /// When the recording was written, or for a stream the present.
    pub fn end_date(&self) -> SystemTime {
        self.options.recorded_at.unwrap_or_else(SystemTime::now)
    }

    /// The earliest date that a recorded time can stand for, if it is of this machine's present boot.
    pub fn earliest_date_of(&self, time: Nanos) -> Option<SystemTime> {
        // Read as a time of this boot, one of an earlier boot comes after the recording was written.
        self.is_this_machine().then(|| earliest_date_of(time))?.filter(|&date| date <= self.end_date())
    }

    /// A recorded process, if it still runs. A process that began after the recording has only inherited the id.
    pub fn running(&self, pid: i32) -> Option<Running> {
        self.is_this_machine().then(|| Running::find(pid))?.filter(|process| process.started <= self.end_date())
    }
}
