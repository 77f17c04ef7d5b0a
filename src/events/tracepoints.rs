//! The tracepoints that tracefs lists.

use std::fs;
use std::path::{Path, PathBuf};

use globset::GlobBuilder;

use super::pmu::file_names;
use super::syntax::parse_number;
use crate::{Error, Result};

/// The `events` folder of tracefs.
pub(crate) struct Tracepoints(pub PathBuf);

impl Tracepoints {
    pub fn beneath(sysfs: &Path) -> Result<Self> {
        let folders = ["kernel/tracing/events", "kernel/debug/tracing/events"].map(|inner| sysfs.join(inner));
        let mounted = folders.into_iter().find(|folder| folder.is_dir());
        #[cfg(target_os = "linux")]
        let mounted = mounted.or_else(|| (sysfs == Path::new("/sys")).then(private_mount)?);
        let cause = "tracepoints cannot be read here; they need root, and `mount -t tracefs nodev /sys/kernel/tracing`";
        mounted.map(Tracepoints).ok_or_else(|| Error::Unusable(cause.into()))
    }

    /// Every tracepoint, as `system:name`.
    pub fn names(&self) -> Vec<String> {
        // Listing folders is much quicker than reading each id.
        let in_system = |system: String| {
            let names =
                file_names(&self.0.join(&system)).into_iter().filter(|name| name != "enable" && name != "filter");
            names.map(move |name| format!("{system}:{name}"))
        };
        file_names(&self.0).into_iter().flat_map(in_system).collect()
    }

    pub fn name_of(&self, id: u64) -> Option<String> {
        Some(self.matching("*", "*").ok()?.into_iter().find(|(_, own)| *own == id)?.0)
    }

    /// The names and ids of the tracepoints that match two patterns.
    pub fn matching(&self, system: &str, tracepoint: &str) -> Result<Vec<(String, u64)>> {
        let matching = |folder: &Path, pattern: &str| {
            let glob = GlobBuilder::new(pattern).case_insensitive(true).build().map(|glob| glob.compile_matcher());
            file_names(folder).into_iter().filter(move |name| glob.as_ref().is_ok_and(|glob| glob.is_match(name)))
        };
        let mut found = Vec::new();
        for system in matching(&self.0, system) {
            for tracepoint in matching(&self.0.join(&system), tracepoint) {
                match fs::read_to_string(self.0.join(&system).join(&tracepoint).join("id")) {
                    Ok(id) => found.push((format!("{system}:{tracepoint}"), parse_number(&id)?)),
                    Err(cause) if cause.kind() == std::io::ErrorKind::PermissionDenied => {
                        return Err(Error::Unusable(format!("only root may read {}", self.0.display())));
                    }
                    Err(_) => {}
                }
            }
        }
        Ok(found)
    }
}

/// Mounts tracefs for this process alone, since most containers and small VMs lack it. This takes root and Linux 5.2.
#[cfg(target_os = "linux")]
fn private_mount() -> Option<PathBuf> {
    use std::os::fd::{AsRawFd, OwnedFd};
    use std::sync::LazyLock;

    use rustix::mount::{FsMountFlags, FsOpenFlags, MountAttrFlags, fsconfig_create, fsmount, fsopen};

    static MOUNT: LazyLock<Option<OwnedFd>> = LazyLock::new(|| {
        let context = fsopen("tracefs", FsOpenFlags::FSOPEN_CLOEXEC).ok()?;
        fsconfig_create(&context).ok()?;
        fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::empty()).ok()
    });
    MOUNT.as_ref().map(|mount| format!("/proc/self/fd/{}/events", mount.as_raw_fd()).into())
}
