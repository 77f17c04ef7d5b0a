//! What a running process sees through its own mount and pid namespaces.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::machine::boot_date;

/// `/proc` counts time in hundredths of a second.
const TICK: Duration = Duration::from_millis(10);
/// Where a process's start is among the fields of `/proc/PID/stat` that follow its name.
const START_FIELD: usize = 19;

pub(super) struct Running {
    pub started: SystemTime,
    /// The id that it knows itself by.
    pub own_pid: i32,
    /// Leads to its root folder, if it has other mounts than this process.
    pub root: Option<PathBuf>,
}

impl Running {
    pub fn find(pid: i32) -> Option<Self> {
        let folder = Path::new("/proc").join(pid.to_string());
        let text = |name: &str| Some(String::from_utf8_lossy(&fs::read(folder.join(name)).ok()?).into_owned());
        let ticks: u32 = text("stat")?.rsplit_once(") ")?.1.split(' ').nth(START_FIELD)?.parse().ok()?;
        // It has an id in each namespace around it, and the innermost comes last.
        let status = text("status")?;
        let ids = status.lines().find_map(|line| line.strip_prefix("NStgid:"));
        let own_pid = ids.and_then(|ids| ids.split_whitespace().last()?.parse().ok()).unwrap_or(pid);
        let mounts = fs::read_link(folder.join("ns/mnt")).ok();
        let has_own_mounts = mounts.is_some() && mounts != fs::read_link("/proc/self/ns/mnt").ok();
        Some(Running {
            started: boot_date()?.checked_add(TICK * ticks)?,
            own_pid,
            root: has_own_mounts.then(|| folder.join("root")),
        })
    }
}
