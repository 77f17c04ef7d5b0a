//! Reaches tracefs where nothing has mounted it, as in most containers and small VMs.

use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::path::PathBuf;
use std::sync::LazyLock;

/// `FSOPEN_CLOEXEC` and `FSMOUNT_CLOEXEC`.
const CLOSE_ON_EXEC: libc::c_long = 1;
const FSCONFIG_CMD_CREATE: libc::c_long = 6;

/// The `events` folder of a mount that is attached nowhere, and ends with this process. It takes root and Linux 5.2.
pub(super) fn private_mount() -> Option<PathBuf> {
    static MOUNT: LazyLock<Option<OwnedFd>> = LazyLock::new(|| {
        const NONE: libc::c_long = 0;
        // SAFETY: the only pointer is to a constant string, and each descriptor is new and has one owner.
        unsafe {
            let owned = |result: libc::c_long| (result >= 0).then(|| OwnedFd::from_raw_fd(result as i32));
            let context = owned(libc::syscall(libc::SYS_fsopen, c"tracefs".as_ptr(), CLOSE_ON_EXEC))?;
            // If this fails, so does the mount.
            libc::syscall(libc::SYS_fsconfig, context.as_raw_fd(), FSCONFIG_CMD_CREATE, NONE, NONE, NONE);
            owned(libc::syscall(libc::SYS_fsmount, context.as_raw_fd(), CLOSE_ON_EXEC, NONE))
        }
    });
    MOUNT.as_ref().map(|mount| format!("/proc/self/fd/{}/events", mount.as_raw_fd()).into())
}
