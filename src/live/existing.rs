//! Records for what was there before sampling began, of which the kernel says nothing.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};

use perf_event_open_sys::bindings::{
    PERF_RECORD_COMM, PERF_RECORD_MISC_KERNEL, PERF_RECORD_MISC_MMAP_DATA, PERF_RECORD_MISC_USER, PERF_RECORD_MMAP,
    PERF_RECORD_MMAP2,
};

use super::host::{ids_in, process_of, thread_name};
use super::perf_file::{Bytes, kernel_record, record_header};
use crate::read::perf::kind::THREAD_MAP;

/// The start of the kernel's code is among its first symbols. Reading all of them takes tens of milliseconds.
const KALLSYMS_LINES: usize = 4096;
/// A record's size must fit 16 bits.
const MAX_PATH_BYTES: usize = 4096;

/// Writes where the kernel and its modules lie, unless their addresses are hidden from this user.
pub(super) fn write_kernel(out: &mut impl Write) -> io::Result<()> {
    let symbols =
        File::open("/proc/kallsyms").into_iter().flat_map(|file| BufReader::with_capacity(1024, file).lines());
    let text = symbols.map_while(Result::ok).take(KALLSYMS_LINES).find_map(|line| {
        let [address, _, name @ ("_text" | "_stext")] = line.split(' ').collect::<Vec<_>>()[..] else { return None };
        Some((hex(address)?, format!("[kernel.kallsyms]{name}")))
    });
    let Some((start, name)) = text.filter(|(start, _)| *start != 0) else { return Ok(()) };
    let module = |line: &str| {
        let [name, size, _, _, _, address, ..] = line.split(' ').collect::<Vec<_>>()[..] else { return None };
        Some((hex(address.strip_prefix("0x")?)?, size.parse().ok()?, 0, format!("[{name}]")))
    };
    let modules: Vec<_> = fs::read_to_string("/proc/modules").unwrap_or_default().lines().filter_map(module).collect();
    let end = modules.iter().map(|module| module.0).filter(|&address| address > start).min().unwrap_or(u64::MAX);
    for (start, length, offset, name) in [(start, end - start, start, name)].into_iter().chain(modules) {
        let body = Bytes::default().u32(u32::MAX).u32(0).u64s(&[start, length, offset]).padded(name.as_bytes());
        out.write_all(&kernel_record(PERF_RECORD_MMAP, PERF_RECORD_MISC_KERNEL, &body.0, (-1, 0), 0))?;
    }
    Ok(())
}

/// Says that the counters belong to CPUs and not to threads, as perf does: with a list of threads that holds only -1.
pub(super) fn write_cpu_wide(out: &mut impl Write) -> io::Result<()> {
    out.write_all(&record_header(THREAD_MAP, 0, 40).u64s(&[1, u64::MAX, 0, 0]).0)
}

/// Writes the thread names and the code mappings of the process that has this thread, if it still exists.
/// `with_data` adds the other mappings of files.
pub(super) fn write_process(out: &mut impl Write, tid: i32, with_data: bool) -> io::Result<()> {
    let Some(pid) = process_of(tid) else { return Ok(()) };
    write_names(out, pid)?;
    let maps = fs::read(format!("/proc/{pid}/maps")).unwrap_or_default();
    let mut records = maps.split(|&byte| byte == b'\n').filter_map(|line| mapping(pid, line, with_data));
    records.try_for_each(|record| out.write_all(&record))
}

/// Writes the names of a process's threads.
pub(super) fn write_names(out: &mut impl Write, pid: i32) -> io::Result<()> {
    for (tid, name) in ids_in(&format!("/proc/{pid}/task")).into_iter().filter_map(|tid| Some((tid, thread_name(tid)?)))
    {
        let body = Bytes::default().u32(pid as u32).u32(tid as u32).padded(name.as_bytes());
        out.write_all(&kernel_record(PERF_RECORD_COMM, 0, &body.0, (pid, tid), 0))?;
    }
    Ok(())
}

/// Reads `start-end perms offset major:minor inode path` into a record.
fn mapping(pid: i32, line: &[u8], with_data: bool) -> Option<Vec<u8>> {
    let mut columns = line.splitn(6, |&byte| byte == b' ');
    let mut next = || std::str::from_utf8(columns.next()?).ok();
    let ((start, end), access, offset) = (next()?.split_once('-')?, next()?, next()?);
    let ((major, minor), inode) = (next()?.split_once(':')?, next()?.parse().ok()?);
    let path = columns.next().map(<[u8]>::trim_ascii_start).filter(|path| !path.is_empty()).unwrap_or(b"//anon");
    let rights = [('r', libc::PROT_READ), ('w', libc::PROT_WRITE), ('x', libc::PROT_EXEC)];
    let protection: i32 = rights.iter().filter(|(letter, _)| access.contains(*letter)).map(|(_, bit)| bit).sum();
    let sharing = if access.ends_with('s') { libc::MAP_SHARED } else { libc::MAP_PRIVATE };
    let (start, end) = (hex(start)?, hex(end)?);
    let body = Bytes::default().u32(pid as u32).u32(pid as u32).u64s(&[start, end.checked_sub(start)?, hex(offset)?]);
    let body = body.u32(hex(major)? as u32).u32(hex(minor)? as u32).u64s(&[inode, 0]);
    let body = body.u32(protection as u32).u32(sharing as u32).padded(&path[..path.len().min(MAX_PATH_BYTES)]);
    let is_code = access.contains('x');
    let misc = PERF_RECORD_MISC_USER | if is_code { 0 } else { PERF_RECORD_MISC_MMAP_DATA };
    (is_code || with_data && inode != 0).then(|| kernel_record(PERF_RECORD_MMAP2, misc, &body.0, (pid, pid), 0))
}

fn hex(digits: &str) -> Option<u64> {
    u64::from_str_radix(digits, 16).ok()
}
