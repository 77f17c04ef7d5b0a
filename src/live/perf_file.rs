//! Writes the perf.data container around the kernel's records, in this machine's byte order.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::Path;
use std::time::SystemTime;

use indexmap::{IndexMap, IndexSet};
use perf_event_open_sys::bindings::{PERF_ATTR_SIZE_VER5, PERF_SAMPLE_BRANCH_CALL_STACK, perf_event_attr};

use super::host::{self, now};
use super::kernel::Kernel;
use crate::events::{CpuId, Machine, kind};
use crate::read::perf::features as section;
use crate::read::perf::kind::FINISHED_ROUND;
use crate::record::Timing;

const MAGIC: u64 = u64::from_le_bytes(*b"PERFILE2");
const HEADER_BYTES: u64 = 104;
const ATTR_BYTES: usize = PERF_ATTR_SIZE_VER5 as usize;
/// A section is an offset and a size.
const SECTION_BYTES: u64 = 16;

/// The sections that our reader has no use for.
const BRANCH_STACK: u64 = 15;
const CLOCK_RESOLUTION: u64 = 23;

/// A sampled event, and the ids of its counters.
pub(super) struct Described {
    pub name: String,
    pub attr: perf_event_attr,
    pub ids: Vec<u64>,
    /// The position of the event that leads its group.
    pub leader: usize,
    /// Its times, if it had to take turns on the PMU.
    pub timing: Option<Timing>,
}

impl Described {
    pub fn can_wait_for_pmu(&self) -> bool {
        !matches!(self.attr.type_, kind::SOFTWARE | kind::TRACEPOINT)
    }
}

/// Bytes under construction.
#[derive(Debug, Default)]
pub(super) struct Bytes(pub Vec<u8>);

impl Bytes {
    pub fn raw(mut self, bytes: &[u8]) -> Self {
        self.0.extend_from_slice(bytes);
        self
    }

    pub fn u32(self, number: u32) -> Self {
        self.raw(&number.to_ne_bytes())
    }

    pub fn u64s(self, numbers: &[u64]) -> Self {
        numbers.iter().fold(self, |bytes, number| bytes.raw(&number.to_ne_bytes()))
    }

    /// Text that ends in at least one zero, and fills whole words.
    pub fn padded(self, text: &[u8]) -> Self {
        self.raw(text).raw(&[0; 8][text.len() % 8..])
    }

    fn string(self, text: &str) -> Self {
        self.u32((text.len() / 8 * 8 + 8) as u32).padded(text.as_bytes())
    }

    fn strings(self, texts: impl ExactSizeIterator<Item = impl AsRef<str>>) -> Self {
        let counted = self.u32(texts.len() as u32);
        texts.fold(counted, |bytes, text| bytes.string(text.as_ref()))
    }

    fn attr(self, attr: &perf_event_attr) -> Self {
        // SAFETY: the structure is plain numbers without padding, and is longer than this.
        self.raw(unsafe { std::slice::from_raw_parts(std::ptr::from_ref(attr).cast(), ATTR_BYTES) })
    }

    /// A file's size and its content.
    fn file(self, path: &Path) -> io::Result<Self> {
        // tracefs's headers answer only the first read, and `fs::read` begins with a small one.
        let mut content = Vec::with_capacity(8192);
        let read = File::open(path).and_then(|mut file| file.read_to_end(&mut content));
        read.map_err(|cause| io::Error::other(format!("{}: {cause}", path.display())))?;
        Ok(self.u64s(&[content.len() as u64]).raw(&content))
    }
}

pub(super) fn record_header(kind: u32, misc: u32, size: usize) -> Bytes {
    Bytes::default().u32(kind).raw(&(misc as u16).to_ne_bytes()).raw(&(size as u16).to_ne_bytes())
}

/// A record like the kernel's, ending in the fields that all our events share: task, time, CPU and id.
/// The time is 0, which marks it as made up by the recorder.
pub(super) fn kernel_record(kind: u32, misc: u32, body: &[u8], (pid, tid): (i32, i32), id: u64) -> Vec<u8> {
    let trailer = Bytes::default().u32(pid as u32).u32(tid as u32).u64s(&[0, 0, id]).0;
    record_header(kind, misc, 8 + body.len() + trailer.len()).raw(body).raw(&trailer).0
}

/// A perf.data file that is being written. Records are written to it as bytes.
pub(super) struct PerfFile<W> {
    out: W,
    attrs_start: u64,
    data_start: u64,
}

impl<W: Write + Seek> PerfFile<W> {
    /// Writes all that precedes the records. A file that gets no further is read like that of a killed perf.
    pub fn begin(mut out: W, events: &[Described]) -> io::Result<Self> {
        let (mut ids, mut attrs) = (Bytes::default(), Bytes::default());
        for event in events {
            attrs = attrs.attr(&event.attr).u64s(&[HEADER_BYTES + ids.0.len() as u64, event.ids.len() as u64 * 8]);
            ids = ids.u64s(&event.ids);
        }
        let attrs_start = HEADER_BYTES + ids.0.len() as u64;
        let data_start = attrs_start + attrs.0.len() as u64;
        out.write_all(&header(attrs_start, data_start, 0, [0; 4]).raw(&ids.0).raw(&attrs.0).0)?;
        Ok(PerfFile { out, attrs_start, data_start })
    }

    pub fn records(&mut self) -> &mut W {
        &mut self.out
    }

    /// Marks the end of a pass over all ring buffers, which lets readers sort with little memory.
    pub fn end_round(&mut self) -> io::Result<()> {
        self.out.write_all(&record_header(FINISHED_ROUND, 0, 8).0)?;
        // What has been flushed survives if this process is killed.
        self.out.flush()
    }

    /// Describes the events, the machine and how the command ended, and completes the header.
    pub fn finish(
        &mut self,
        events: &[Described],
        kernel: &'static dyn Kernel,
        machine: &Machine,
        exit_status: Option<i32>,
    ) -> io::Result<()> {
        let data_end = self.out.stream_position()?;
        let mut features = features(events, kernel, machine)?;
        if let Some(status) = exit_status.filter(|&status| status != 0) {
            features.insert(section::EXIT_STATUS, Bytes::default().u32(status as u32));
        }
        let mut offset = data_end + features.len() as u64 * SECTION_BYTES;
        let (mut table, mut sections) = (Bytes::default(), Bytes::default());
        for Bytes(section) in features.values() {
            (table, sections) = (table.u64s(&[offset, section.len() as u64]), sections.raw(section));
            offset += section.len() as u64;
        }
        self.out.write_all(&table.raw(&sections.0).0)?;
        let mut bits = [0; 4];
        features.keys().for_each(|&feature| bits[feature as usize / 64] |= 1 << (feature as usize % 64));
        self.out.seek(SeekFrom::Start(0))?;
        self.out.write_all(&header(self.attrs_start, self.data_start, data_end - self.data_start, bits).0)?;
        self.out.flush()
    }
}

fn header(attrs_start: u64, data_start: u64, data_size: u64, features: [u64; 4]) -> Bytes {
    let start = [MAGIC, HEADER_BYTES, ATTR_BYTES as u64 + SECTION_BYTES];
    let sections = [attrs_start, data_start - attrs_start, data_start, data_size, 0, 0];
    Bytes::default().u64s(&start).u64s(&sections).u64s(&features)
}

fn features(events: &[Described], kernel: &'static dyn Kernel, machine: &Machine) -> io::Result<BTreeMap<u64, Bytes>> {
    let (about, new) = (host::about(machine), Bytes::default);
    let texts = [
        (section::HOSTNAME, about.hostname),
        (section::OS_RELEASE, about.kernel_release),
        (section::ARCH, about.arch),
        (section::CPU_MODEL, about.cpu_model),
        (section::CPUID, about.cpuid.and_then(|text| Some(CpuId::parse(&text)?.recorded()))),
    ];
    let mut features: BTreeMap<_, _> =
        texts.into_iter().filter_map(|(bit, text)| Some((bit, new().string(&text?)))).collect();

    let arguments: Vec<_> = std::env::args_os().map(|word| word.to_string_lossy().into_owned()).collect();
    features.insert(section::COMMAND_LINE, new().strings(arguments.iter()));
    let name = |bytes: Bytes, event: &Described| {
        bytes.attr(&event.attr).u32(event.ids.len() as u32).string(&event.name).u64s(&event.ids)
    };
    features
        .insert(section::EVENT_NAMES, events.iter().fold(new().u32(events.len() as u32).u32(ATTR_BYTES as u32), name));
    let pmus = machine.pmu_numbers();
    let pmu = |bytes: Bytes, &(name, number): &(&str, u32)| bytes.u32(number).string(name);
    features.insert(section::PMU_NAMES, pmus.iter().fold(new().u32(pmus.len() as u32), pmu));

    let wall = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64;
    features.insert(CLOCK_RESOLUTION, new().u64s(&[1]));
    features.insert(section::CLOCK_DATA, new().u32(1).u32(libc::CLOCK_BOOTTIME as u32).u64s(&[wall, now()]));

    if let (Ok([.., highest]), Ok(online)) = (kernel.cpus("present").as_deref(), kernel.cpus("online")) {
        features.insert(section::CPU_COUNT, new().u32(highest + 1).u32(online.len() as u32));
        features.insert(section::CPU_TOPOLOGY, topology(kernel, *highest));
    }
    // With this feature, perf reports branches instead of samples.
    let keeps_branches = |kinds: u64| kinds != 0 && kinds & u64::from(PERF_SAMPLE_BRANCH_CALL_STACK) == 0;
    if events.iter().any(|event| keeps_branches(event.attr.branch_sample_type)) {
        features.insert(BRANCH_STACK, new());
    }
    let groups: Vec<_> = events.chunk_by(|a, b| a.leader == b.leader).filter(|group| group.len() > 1).collect();
    let groups: Vec<_> = groups.into_iter().filter(|group| std::ptr::eq(&group[0], &events[group[0].leader])).collect();
    if !groups.is_empty() {
        let group = |bytes: Bytes, group: &&[Described]| {
            bytes.string("{anon_group}").u32(group[0].leader as u32).u32(group.len() as u32)
        };
        features.insert(section::GROUPS, groups.iter().fold(new().u32(groups.len() as u32), group));
    }
    let timings = (0..)
        .zip(events)
        .filter_map(|(position, event)| event.timing.map(|time| [position, time.enabled, time.running]));
    if let timings @ [_, ..] = &timings.flatten().collect::<Vec<u64>>()[..] {
        features.insert(section::MULTIPLEXING, new().u64s(timings));
    }
    if events.iter().any(|event| event.attr.type_ == kind::TRACEPOINT) {
        features.insert(section::TRACING_DATA, tracing_data(events, machine)?);
    }
    Ok(features)
}

/// The CPUs of each socket and of each core, and then each CPU's core and socket.
fn topology(kernel: &'static dyn Kernel, highest_cpu: u32) -> Bytes {
    let list = |cpu: u32, file: &str| Some(kernel.text(&host::topology_path(cpu, file))?.trim().to_owned());
    let lists = |file| (0..=highest_cpu).filter_map(|cpu| list(cpu, file)).collect::<BTreeSet<String>>();
    let siblings =
        Bytes::default().strings(lists("core_siblings_list").iter()).strings(lists("thread_siblings_list").iter());
    let online = host::topology(kernel);
    let places = (0..=highest_cpu).map(|cpu| online.get(&cpu).copied().unwrap_or_default());
    places.flat_map(|place| [place.core, place.socket]).fold(siblings, |bytes, id| bytes.u32(id.unwrap_or(u32::MAX)))
}

/// The tracepoints' formats, without which perf refuses the file.
fn tracing_data(events: &[Described], machine: &Machine) -> io::Result<Bytes> {
    let tracepoints = machine.tracepoints().map_err(io::Error::other)?;
    let folder = &tracepoints.0;
    let mut systems: IndexMap<String, IndexSet<String>> = IndexMap::new();
    for event in events.iter().filter(|event| event.attr.type_ == kind::TRACEPOINT) {
        let listed = |name: &str| {
            let mut words = name.split(':').map(String::from);
            words.next().zip(words.next()).filter(|(system, tracepoint)| folder.join(system).join(tracepoint).is_dir())
        };
        // Finding a renamed one by its id reads every tracepoint's.
        let by_id = || listed(&tracepoints.name_of(event.attr.config)?);
        if let Some((system, tracepoint)) = listed(&event.name).or_else(by_id) {
            systems.entry(system).or_default().insert(tracepoint);
        }
    }
    let word_order_and_size = [cfg!(target_endian = "big").into(), size_of::<libc::c_long>() as u8];
    let mut bytes = Bytes::default().raw(b"\x17\x08Dtracing0.6\0").raw(&word_order_and_size);
    bytes = bytes.u32(rustix::param::page_size() as u32);
    for name in ["header_page", "header_event"] {
        bytes = bytes.raw(name.as_bytes()).raw(&[0]).file(&folder.join(name))?;
    }
    // None of ftrace's own events go first.
    bytes = bytes.u32(0).u32(systems.len() as u32);
    for (system, tracepoints) in systems {
        bytes = bytes.raw(system.as_bytes()).raw(&[0]).u32(tracepoints.len() as u32);
        for tracepoint in tracepoints {
            bytes = bytes.file(&folder.join(&system).join(tracepoint).join("format"))?;
        }
    }
    // No kernel symbols, printk formats or saved command lines follow.
    Ok(bytes.u32(0).u32(0).u64s(&[0]))
}
