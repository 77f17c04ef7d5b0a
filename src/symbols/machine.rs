//! What this machine can tell about a recording that was made on it.

use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;
use std::time::{Duration, SystemTime};

use super::elf::ElfFile;
use super::modules::VDSO;
use super::snapshot::Snapshot;
use crate::record::{Inode, Nanos};

/// A setting of the running kernel, such as `hostname`.
pub(super) fn kernel_setting(name: &str) -> Option<String> {
    Some(fs::read_to_string(Path::new("/proc/sys/kernel").join(name)).ok()?.trim().into())
}

/// The vDSO is in no file, so it is copied out of this process's memory.
pub(super) fn own_vdso() -> Option<ElfFile> {
    let maps = fs::read("/proc/self/maps").ok()?;
    let maps = String::from_utf8_lossy(&maps);
    let (start, end) = maps.lines().find(|line| line.ends_with(VDSO))?.split(' ').next()?.split_once('-')?;
    let (start, end) = (u64::from_str_radix(start, 16).ok()?, u64::from_str_radix(end, 16).ok()?);
    let (mut memory, mut copy) = (File::open("/proc/self/mem").ok()?, vec![0; (end - start) as usize]);
    memory.seek(SeekFrom::Start(start)).and_then(|_| memory.read_exact(&mut copy)).ok()?;
    ElfFile::new(Path::new(VDSO), Snapshot::of_bytes(copy))
}

/// When this machine was started. `/proc` cuts the time since then to hundredths of a second.
pub(super) fn boot_date() -> Option<SystemTime> {
    let seconds: f64 = fs::read_to_string("/proc/uptime").ok()?.split(' ').next()?.parse().ok()?;
    SystemTime::now().checked_sub(Duration::try_from_secs_f64(seconds + 0.01).ok()?)
}

/// The earliest date that a time since this boot can stand for, on any clock.
pub(super) fn earliest_date_of(time: Nanos) -> Option<SystemTime> {
    // perf's clock is not kept in step with the others. A crystal is off by less than this share.
    const DRIFT: f64 = 2e-4;
    boot_date()?.checked_add(Duration::from_nanos(time).mul_f64(1.0 - DRIFT))
}

/// How far the boot clock is ahead of the monotonic one. A delay between the two reads only lowers a result.
#[cfg(target_os = "linux")]
pub(crate) fn time_suspended() -> Nanos {
    use rustix::time::{ClockId, clock_gettime};

    let read = |clock: ClockId| Duration::try_from(clock_gettime(clock)).unwrap_or_default();
    let lead = |_| read(ClockId::Boottime).saturating_sub(read(ClockId::Monotonic));
    (0..3).map(lead).max().unwrap_or_default().as_nanos() as Nanos
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn time_suspended() -> Nanos {
    0
}

/// The latest date that a time of perf's clock can stand for.
///
/// No system call reads that clock. The scheduler shows its own copy, which leaves out the time spent in interrupts.
/// So the copy is behind, and the date that follows from it is late. It is also late for a time of an earlier boot.
pub(super) fn latest_date_of(time: Nanos) -> Option<SystemTime> {
    let statistics = fs::read_to_string("/proc/thread-self/sched").ok()?;
    let milliseconds = statistics.lines().find(|line| line.starts_with("se.exec_start"))?.rsplit(' ').next()?;
    let since_boot = Duration::try_from_secs_f64(milliseconds.parse::<f64>().ok()? / 1e3).ok()?;
    SystemTime::now().checked_sub(since_boot)?.checked_add(Duration::from_nanos(time))
}

/// Whether the file at `path` is known to be another than the one with this inode.
#[cfg(target_os = "linux")]
pub(super) fn is_other_file(path: &Path, recorded: Inode) -> bool {
    use std::os::unix::fs::MetadataExt;

    use rustix::ioctl::{Updater, ioctl, opcode};

    let Some(file) = super::snapshot::open_regular(path) else { return true };
    // An overlay file system may put the number of its layer in the high bits.
    if file.metadata().is_ok_and(|metadata| metadata.ino() as u32 != recorded.number as u32) {
        return true;
    }
    // ext4 gives the number of a deleted file to the next new one, so only the generation shows a rebuild.
    const GET_VERSION: rustix::ioctl::Opcode = opcode::read::<libc::c_long>(b'v', 1);
    let mut generation = [0u32; 2];
    // SAFETY: FS_IOC_GETVERSION writes at most a `long`, and file systems write an `int` at its start.
    let outcome = unsafe { ioctl(&file, Updater::<GET_VERSION, _>::new(&mut generation)) };
    outcome.is_ok() && recorded.generation != 0 && generation[0] != recorded.generation as u32
}

/// Only Linux can have made the recording.
#[cfg(not(target_os = "linux"))]
pub(super) fn is_other_file(_: &Path, _: Inode) -> bool {
    true
}
