//! Samples a target through one ring buffer a CPU, into a perf.data file.
//!
//! The file's times are on the boot clock, as system traces are. The kernel refuses that clock to any event
//! that may fire in a non-maskable interrupt, so samples are taken on the monotonic clock, and the time
//! that the machine has spent suspended is added as they are drained.

use std::collections::BTreeMap;
use std::io::{self, BufWriter, Seek, Write};
use std::os::fd::{AsFd, AsRawFd};

use memmap2::MmapOptions;
use perf_event_open_sys::bindings::{self as abi, perf_event_attr};

use super::counter::{Counter, Site, attr_for};
use super::existing;
use super::host::{failed, ids_in, online_cpus, time_suspended, value_in};
use super::interrupt::Interrupt;
use super::perf_file::{Described, PerfFile, kernel_record};
use super::plan::{Group, Kernel, Plan};
use super::refusal::Circumstances;
use super::ring::{Drain, Ring};
use super::target::{Ending, Subject, Target};
use crate::display::{counted, grouped};
use crate::events::{AttrCode, Encoding, Machine, Scope, kind};
use crate::record::{Nanos, Note};
use crate::{Error, Result};

const DEFAULT_FREQUENCY: u64 = 4000;
/// With its page of bookkeeping, this is what `perf_event_mlock_kb` grants any user on each CPU.
const DEFAULT_BUFFER_BYTES: usize = 512 << 10;
/// The kernel samples a clock no more often than this many nanoseconds, whatever period it reports.
const SHORTEST_CLOCK_PERIOD: u64 = 10_000;
const SHORTEST_SUSPENSION: Nanos = 1_000_000;

/// How often to sample.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Rate {
    /// About this many times a second of each running thread.
    Frequency(u64),
    /// Once in this many occurrences.
    Period(u64),
}

/// What to sample, and what to keep of each sample.
#[derive(Debug, Clone, Default)]
pub struct RecordOptions {
    /// Lists of events. With none, `cycles`, or `cpu-clock` where there is no PMU.
    pub events: Vec<String>,
    /// By default, every hit of a tracepoint, and other events 4,000 times a second.
    pub rate: Option<Rate>,
    /// Keeps call stacks, which the kernel finds by frame pointers.
    pub call_stacks: bool,
    /// Keeps the hardware's record of the latest taken branches.
    pub branches: bool,
    /// Keeps the data address, and with precise events the latency.
    pub addresses: bool,
    /// Records when threads get and leave a CPU.
    pub switches: bool,
    /// The size of each CPU's ring buffer, which is rounded up to a power of two of pages.
    pub buffer_bytes: Option<usize>,
}

/// What a recording came to.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Recorded {
    /// How it ended.
    pub ending: Ending,
    /// The samples in the file.
    pub samples: u64,
    /// The records that the kernel or the hardware had to drop.
    pub lost: u64,
    /// How often the kernel paused an event that interrupted too often.
    pub throttles: u64,
}

/// Sampling counters that are open and have not started.
pub struct Recorder<'a> {
    sampling: Sampling<'a>,
    groups: Vec<Group<Counter>>,
    events: Vec<Described>,
    /// Each CPU's buffer. An idle counter of our own owns it, so that it outlives any measured thread.
    rings: BTreeMap<u32, (Counter, Ring)>,
    notes: Vec<Note>,
}

/// The real kernel, asked for counters that sample.
struct Sampling<'a> {
    machine: &'a Machine,
    target: &'a Target,
    options: RecordOptions,
    highest_frequency: u64,
    /// Whether the kernel is Linux 6.0 or later, which counts lost records and reads build ids.
    is_recent: bool,
    /// The event that also reports names, forks and mappings.
    tracker: std::cell::OnceCell<AttrCode>,
}

impl<'a> Recorder<'a> {
    /// Opens the counters and their buffers. It fails if no event can be sampled, and nothing has run then.
    pub fn open(machine: &'a Machine, target: &'a Target, options: RecordOptions) -> Result<Self> {
        let sampling = Sampling::new(machine, target, options);
        let highest_frequency = sampling.highest_frequency;
        let mut recorder =
            Recorder { sampling, groups: Vec::new(), events: Vec::new(), rings: BTreeMap::new(), notes: Vec::new() };
        match (recorder.sampling.options.events.clone(), recorder.sampling.options.branches) {
            (lists, _) if !lists.is_empty() => recorder.open_events(&lists)?,
            (_, true) => recorder.open_events(&["cycles"])?,
            _ => {
                if let Err(cause) = recorder.open_events(&["cycles"]) {
                    recorder.open_events(&["cpu-clock"])?;
                    recorder.notes.insert(0, Note::info(format!("sampling cpu-clock instead: {cause}")));
                }
            }
        }
        if recorder.sampling.tracker.get().is_none() {
            recorder.open_events(&["dummy:u"])?;
        }
        if matches!(recorder.sampling.options.rate, Some(Rate::Frequency(wanted)) if wanted > highest_frequency) {
            let limit = grouped(highest_frequency);
            recorder
                .notes
                .push(Note::warning(format!("sampling at {limit} Hz, the limit in kernel.perf_event_max_sample_rate")));
        }
        recorder.open_rings()?;
        Ok(recorder)
    }

    /// Which events are not supported or were opened in a lesser way, and why.
    pub fn notes(&self) -> &[Note] {
        &self.notes
    }

    /// Samples until the target ends, and writes a perf.data file to `out`, which must be empty.
    pub fn run(self, interrupt: Option<&Interrupt>, out: impl Write + Seek) -> Result<Recorded> {
        let Sampling { machine, target, .. } = self.sampling;
        let mut file = PerfFile::begin(BufWriter::new(out), &self.events).map_err(Error::output)?;
        self.write_existing(file.records()).map_err(Error::output)?;
        let buffers: Vec<_> = self.rings.values().map(|(owner, _)| owner.as_fd()).collect();
        let rings: Vec<_> = self.rings.values().map(|(_, ring)| ring).collect();
        let mut drained = Drain::default();
        let mut running = target.start(&self.groups, interrupt)?;
        let ending = loop {
            if let Some(ending) = running.wait(None, &buffers)? {
                break ending;
            }
            drain_round(&rings, &mut file, &mut drained).map_err(Error::output)?;
        };
        self.groups
            .iter()
            .try_for_each(|group| group.members[0].1.set_enabled(false))
            .map_err(failed("stop sampling"))?;
        drain_round(&rings, &mut file, &mut drained).map_err(Error::output)?;
        let lost = self.write_losses(file.records())?.max(drained.overflowed) + drained.dropped;
        file.finish(machine).map_err(Error::output)?;
        Ok(Recorded { ending, samples: drained.samples, lost, throttles: drained.throttles })
    }

    fn open_events(&mut self, lists: &[impl AsRef<str>]) -> Result<()> {
        let mut plan = Plan::new(self.sampling.machine, lists, false)?;
        plan.events.iter().try_for_each(|event| self.sampling.check_rate(&event.encoding))?;
        let groups = plan.open(&self.sampling, &self.sampling.target.sites(true)?)?;
        let mut ids = vec![Vec::new(); plan.events.len()];
        for (index, counter) in groups.iter().flat_map(|group| &group.members) {
            ids[*index].push(counter.id().map_err(failed("identify a counter"))?);
        }
        for (event, ids) in plan.events.iter().zip(ids).filter(|(_, ids)| !ids.is_empty()) {
            let attr = self.sampling.attr(&event.encoding, self.sampling.tracker.get() == Some(&event.encoding.code));
            let attr = perf_event_attr { clockid: libc::CLOCK_BOOTTIME, ..attr };
            self.events.push(Described { name: event.encoding.name.clone(), attr, ids });
        }
        self.groups.extend(groups);
        self.notes.extend(plan.notes());
        Ok(())
    }

    fn open_rings(&mut self) -> Result<()> {
        let page = rustix::param::page_size();
        let wanted = self.sampling.options.buffer_bytes;
        let mut size = wanted.unwrap_or(DEFAULT_BUFFER_BYTES).clamp(page, 1 << 30).next_power_of_two();
        let cpus = online_cpus()?;
        self.rings = loop {
            match cpus.iter().map(|&cpu| Ok((cpu, open_ring(cpu, size, page)?))).collect::<io::Result<_>>() {
                Ok(rings) => break rings,
                // Other recorders of this user have part of the allowance.
                Err(cause) if cause.kind() == io::ErrorKind::PermissionDenied && wanted.is_none() && size > page => {
                    size /= 2
                }
                Err(cause) => {
                    let remedy = match cause.raw_os_error() {
                        Some(libc::EMFILE) => "raise `ulimit -n`",
                        _ => "ask for less, or raise kernel.perf_event_mlock_kb or `ulimit -l`",
                    };
                    return Err(Error::Unusable(format!(
                        "cannot map {} KiB on each CPU: {cause}; {remedy}",
                        size >> 10
                    )));
                }
            }
        };
        for group in &self.groups {
            let ring = group.site.cpu.and_then(|cpu| self.rings.get(&cpu));
            let (owner, _) =
                ring.ok_or_else(|| Error::Unusable("a CPU went offline while sampling was set up".into()))?;
            group
                .members
                .iter()
                .try_for_each(|(_, counter)| counter.write_to(owner))
                .map_err(failed("share a ring buffer"))?;
        }
        Ok(())
    }

    fn write_existing(&self, out: &mut impl Write) -> io::Result<()> {
        if self.events.iter().any(|event| event.attr.exclude_kernel() == 0) {
            existing::write_kernel(out)?;
        }
        let processes = match &self.sampling.target.subject {
            Subject::Command => Vec::new(),
            Subject::Processes(pids) => pids.clone(),
            Subject::Machine => ids_in("/proc"),
        };
        processes.into_iter().try_for_each(|pid| existing::write_process(out, pid))
    }

    /// Writes and sums each counter's own count of lost records, which includes those that no later record told of.
    fn write_losses(&self, out: &mut impl Write) -> Result<u64> {
        let mut total = 0;
        for (_, counter) in self.groups.iter().flat_map(|group| &group.members).filter(|_| self.sampling.is_recent) {
            let mut words = [[0; 8]; 3];
            counter.read(&mut words).map_err(failed("read the number of lost records"))?;
            let [_, id, lost] = words.map(u64::from_ne_bytes);
            if lost > 0 {
                let record = kernel_record(abi::PERF_RECORD_LOST_SAMPLES, 0, &lost.to_ne_bytes(), (0, 0), id);
                out.write_all(&record).map_err(Error::output)?;
                total += lost;
            }
        }
        Ok(total)
    }
}

impl Recorded {
    /// What the user should know of the recording's quality.
    pub fn notes(&self) -> Vec<Note> {
        let lost = format!("lost {}; sample less often, or enlarge --buffer", counted(self.lost, "record"));
        let throttled = format!("the kernel paused sampling {}; sample less often", counted(self.throttles, "time"));
        let empty = "no sample was taken; sample more often, or for longer".into();
        let warnings = [(self.lost > 0, lost), (self.throttles > 0, throttled), (self.samples == 0, empty)];
        warnings.into_iter().filter(|(applies, _)| *applies).map(|(_, message)| Note::warning(message)).collect()
    }
}

impl<'a> Sampling<'a> {
    fn new(machine: &'a Machine, target: &'a Target, options: RecordOptions) -> Self {
        let highest_frequency = value_in("/proc/sys/kernel/perf_event_max_sample_rate").unwrap_or(u64::MAX);
        let is_recent =
            Counter::open(idle_attr(abi::PERF_FORMAT_LOST.into()), Site { tid: Some(0), cpu: None }, None).is_ok();
        Sampling { machine, target, options, highest_frequency, is_recent, tracker: Default::default() }
    }

    fn rate(&self, encoding: &Encoding) -> Rate {
        let default =
            if encoding.code.kind == kind::TRACEPOINT { Rate::Period(1) } else { Rate::Frequency(DEFAULT_FREQUENCY) };
        match encoding.period.map(Rate::Period).or(self.options.rate).unwrap_or(default) {
            Rate::Frequency(wanted) => Rate::Frequency(wanted.min(self.highest_frequency)),
            period => period,
        }
    }

    fn check_rate(&self, encoding: &Encoding) -> Result<()> {
        let least = if encoding.code.is_clock() { SHORTEST_CLOCK_PERIOD } else { 1 };
        let cause = match self.rate(encoding) {
            Rate::Frequency(0) => "the frequency must be at least 1".into(),
            Rate::Period(period) if period < least || period > i64::MAX as u64 => {
                format!("the period must be at least {least}, and below 2^63")
            }
            _ => return Ok(()),
        };
        Err(Error::Usage(format!("{}: {cause}", encoding.name)))
    }

    fn attr(&self, encoding: &Encoding, tracks: bool) -> perf_event_attr {
        let (code, rate) = (encoding.code, self.rate(encoding));
        let mut attr = on_monotonic_clock(attr_for(&code));
        let (Rate::Frequency(number) | Rate::Period(number)) = rate;
        attr.sample_period = number;
        attr.set_freq(matches!(rate, Rate::Frequency(_)).into());
        attr.set_precise_ip(code.precise_ip.into());
        let is_tracepoint = code.kind == kind::TRACEPOINT;
        let wants_branches = self.options.branches && code != dummy();
        let fields = [
            (abi::PERF_SAMPLE_IDENTIFIER | abi::PERF_SAMPLE_IP | abi::PERF_SAMPLE_TID, true),
            (abi::PERF_SAMPLE_TIME | abi::PERF_SAMPLE_CPU, true),
            // Asked for its period, a software event ignores a fixed one and samples every occurrence.
            (abi::PERF_SAMPLE_PERIOD, attr.freq() == 1 || is_tracepoint && number == 1),
            (abi::PERF_SAMPLE_ADDR, self.options.addresses),
            (abi::PERF_SAMPLE_WEIGHT, self.options.addresses && code.precise_ip > 0),
            (abi::PERF_SAMPLE_CALLCHAIN, self.options.call_stacks),
            (abi::PERF_SAMPLE_RAW, is_tracepoint),
            (abi::PERF_SAMPLE_BRANCH_STACK, wants_branches),
        ];
        attr.sample_type = fields.iter().filter(|(_, wanted)| *wanted).map(|(bits, _)| u64::from(*bits)).sum();
        attr.branch_sample_type = if wants_branches { abi::PERF_SAMPLE_BRANCH_ANY.into() } else { 0 };
        attr.read_format = (abi::PERF_FORMAT_ID | if self.is_recent { abi::PERF_FORMAT_LOST } else { 0 }).into();
        attr.set_sample_id_all(1);
        attr.set_inherit((self.target.subject != Subject::Machine).into());
        attr.set_enable_on_exec((self.target.subject == Subject::Command).into());
        if tracks {
            let flags = [perf_event_attr::set_mmap, perf_event_attr::set_mmap2, perf_event_attr::set_comm];
            flags.iter().for_each(|set| set(&mut attr, 1));
            attr.set_comm_exec(1);
            attr.set_task(1);
            attr.set_build_id(self.is_recent.into());
            attr.set_context_switch(self.options.switches.into());
        }
        attr
    }
}

impl Kernel for Sampling<'_> {
    type Counter = Counter;

    fn open(&self, encoding: &Encoding, site: Site, leader: Option<&Counter>) -> io::Result<Counter> {
        if matches!(encoding.scope, Scope::Shared(_)) {
            return Err(io::Error::other("uncore events can be counted, but not sampled"));
        }
        // The first event that opens and runs on every CPU does the tracking.
        let tracks = encoding.scope == Scope::Anywhere && self.tracker.get().is_none_or(|code| *code == encoding.code);
        let counter = Counter::open(self.attr(encoding, tracks), site, leader)?;
        if tracks {
            self.tracker.get_or_init(|| encoding.code);
        }
        Ok(counter)
    }

    /// Only groups in braces are shared, and those stay as the user wrote them.
    fn has_watchdog(&self) -> bool {
        false
    }

    fn explain(&self, error: &io::Error, encoding: &Encoding, site: Site) -> String {
        Circumstances::read(self.machine, self.options.branches).explain(error, encoding, site)
    }
}

/// One pass over the buffers.
fn drain_round<W: Write + Seek>(rings: &[&Ring], file: &mut PerfFile<'_, W>, drained: &mut Drain) -> io::Result<()> {
    let before = drained.bytes;
    // Two clocks cannot be read at one instant, so only a change as long as a suspension is believed.
    drained.clock_shift = Some(time_suspended())
        .filter(|&shift| shift > drained.clock_shift + SHORTEST_SUSPENSION)
        .unwrap_or(drained.clock_shift);
    rings.iter().try_for_each(|ring| drained.empty(ring, file.records()))?;
    if drained.bytes > before { file.end_round() } else { Ok(()) }
}

/// `dummy:u`, which never counts and which anyone may open.
fn dummy() -> AttrCode {
    AttrCode {
        exclude_kernel: true,
        exclude_hv: true,
        ..AttrCode::new(kind::SOFTWARE, abi::PERF_COUNT_SW_DUMMY.into())
    }
}

fn idle_attr(read_format: u64) -> perf_event_attr {
    perf_event_attr { read_format, ..on_monotonic_clock(attr_for(&dummy())) }
}

fn on_monotonic_clock(mut attr: perf_event_attr) -> perf_event_attr {
    attr.set_use_clockid(1);
    perf_event_attr { clockid: libc::CLOCK_MONOTONIC, ..attr }
}

fn open_ring(cpu: u32, size: usize, page: usize) -> io::Result<(Counter, Ring)> {
    let mut attr = idle_attr(0);
    // Waking at a quarter leaves three quarters for the time that it takes us to get a CPU.
    attr.set_watermark(1);
    attr.wakeup_events = (size / 4) as u32;
    let owner = Counter::open(attr, Site { tid: Some(0), cpu: Some(cpu) }, None)?;
    let memory = MmapOptions::new().len(page + size).map_raw(owner.as_fd().as_raw_fd())?;
    Ok((owner, Ring::new(memory, page)))
}

#[cfg(test)]
mod tests {
    use std::io::Cursor;

    use super::*;
    use crate::live::perf_file::record_header;
    use crate::live::ring::tests::{Writer, ring_at};
    use crate::read::{Input, ReadOptions};
    use crate::record::{Gap, Record};

    #[test]
    fn branch_stacks_and_losses_reach_the_reader() {
        let (machine, target) = (Machine::this(), Target::default());
        let options = RecordOptions { branches: true, rate: Some(Rate::Period(1009)), ..RecordOptions::default() };
        let sampling = Sampling::new(&machine, &target, options);
        let attr = sampling.attr(&Encoding::new("r20c4", AttrCode::new(kind::RAW, 0x20c4)), true);
        let events = [Described { name: "r20c4".into(), attr, ids: vec![1] }];
        // Id, address, task, time and CPU, and then two branches, of which the newer was mispredicted.
        let sample = |time: u64| {
            let words = [1, 0x4010, 7 << 32 | 7, time, 0, 2, 0x4020, 0x4000, 1 | 9 << 4, 0x4030, 0x4008, 2 | 3 << 4];
            record_header(abi::PERF_RECORD_SAMPLE, abi::PERF_RECORD_MISC_USER, 104).u64s(&words).0
        };
        let (ring, mut bytes, mut drain) = (ring_at(4000), Cursor::new(Vec::new()), Drain::default());
        let (mut writer, mut file) = (Writer::of(&ring), PerfFile::begin(&mut bytes, &events).unwrap());
        // A page holds 39 of the first 50.
        for times in [1..51, 51..61] {
            times.for_each(|time| _ = writer.push(&sample(time)));
            drain_round(&[&ring], &mut file, &mut drain).unwrap();
        }
        file.finish(&machine).unwrap();
        assert_eq!((drain.samples, drain.overflowed), (49, 11));

        let (mut total, mut lost, mut branches) = (0, 0, Vec::new());
        let mut sink = |record: Record<'_>| {
            match record {
                Record::Counts(_, counts, _) => total += counts[0].amount,
                Record::Gap(_, Gap::Overflow(records)) => lost += records,
                Record::Branches(_, stack) => {
                    branches.extend(stack.entries.iter().map(|one| (one.from, one.to, one.mispredicted, one.cycles)));
                }
                _ => {}
            }
            Ok(())
        };
        Input::from_reader("simulated", Cursor::new(bytes.into_inner()))
            .read(&ReadOptions::default(), &mut sink)
            .unwrap();
        assert_eq!((total, lost), (49 * 1009, 11));
        assert_eq!(branches, [(0x4020, 0x4000, Some(true), 9), (0x4030, 0x4008, Some(false), 3)].repeat(49));
    }
}
