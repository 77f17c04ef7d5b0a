//! Reaches tracefs where nothing has mounted it, as in most containers and small VMs.

use std::os::fd::{AsRawFd, OwnedFd};
use std::path::PathBuf;
use std::sync::LazyLock;

use rustix::mount::{FsMountFlags, FsOpenFlags, MountAttrFlags, fsconfig_create, fsmount, fsopen};

/// The `events` folder of a mount that is attached nowhere, and ends with this process. It takes root and Linux 5.2.
pub(super) fn private_mount() -> Option<PathBuf> {
    static MOUNT: LazyLock<Option<OwnedFd>> = LazyLock::new(|| {
        let context = fsopen("tracefs", FsOpenFlags::FSOPEN_CLOEXEC).ok()?;
        fsconfig_create(&context).ok()?;
        fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::empty()).ok()
    });
    MOUNT.as_ref().map(|mount| format!("/proc/self/fd/{}/events", mount.as_raw_fd()).into())
}
