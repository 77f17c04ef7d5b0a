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

use super::counter::{Counter, Site};
use super::existing;
use super::host::{self, failed, ids_in, time_suspended};
use super::interrupt::Interrupt;
use super::perf_file::{Described, PerfFile, kernel_record};
use super::plan::{Group, Plan};
use super::ring::{Drain, Ring};
use super::sampling::{Rate, RecordOptions, Sampling, idle_attr};
use super::target::{Ending, Running, Subject, Target};
use crate::events::Machine;
use crate::record::{Nanos, Note};
use crate::report::{counted, grouped};
use crate::{Error, Result};

/// With its page of bookkeeping, this is what `perf_event_mlock_kb` grants any user on each CPU.
const DEFAULT_BUFFER_BYTES: usize = 512 << 10;
const SHORTEST_SUSPENSION: Nanos = 1_000_000;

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
        self.start(interrupt, out)?.finish()
    }

    /// The first half of [`Recorder::run`]: writes the file's header, and starts the command.
    pub fn start<'b, W: Write + Seek>(&'b self, interrupt: Option<&'b Interrupt>, out: W) -> Result<Recording<'b, W>> {
        let mut file = PerfFile::begin(BufWriter::new(out), &self.events).map_err(Error::output)?;
        self.write_existing(file.records()).and_then(|()| file.records().flush()).map_err(Error::output)?;
        Ok(Recording { recorder: self, file, running: self.sampling.target.start(&self.groups, interrupt)? })
    }

    fn stop(&self) -> Result<()> {
        self.groups.iter().try_for_each(|group| group.members[0].1.set_enabled(false)).map_err(failed("stop sampling"))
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
            let attr = self.sampling.attr(&event.encoding, self.sampling.tracker.get() == Some(&event.encoding.name));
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
        let cpus = host::cpus("online")?;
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

/// A recording under way.
pub struct Recording<'a, W: Write> {
    recorder: &'a Recorder<'a>,
    file: PerfFile<'a, BufWriter<W>>,
    running: Running<'a>,
}

impl<W: Write + Seek> Recording<'_, W> {
    /// Samples until the target ends, and completes the file.
    ///
    /// If a write fails, as on a full disk, sampling stops and the command runs to its end. The file is then left
    /// as far as it got, which readers can salvage, and the ending has a note that the recording is incomplete.
    pub fn finish(self) -> Result<Recorded> {
        let Recording { recorder, mut file, mut running } = self;
        let buffers: Vec<_> = recorder.rings.values().map(|(owner, _)| owner.as_fd()).collect();
        let rings: Vec<_> = recorder.rings.values().map(|(_, ring)| ring).collect();
        let mut drained = Drain::default();
        let mut ending = None;
        let mut written = Ok(());
        while ending.is_none() && written.is_ok() {
            ending = running.wait(None, &buffers)?;
            written = drain_round(&rings, &mut file, &mut drained);
        }
        recorder.stop()?;
        while ending.is_none() && !recorder.sampling.target.command.is_empty() {
            ending = running.wait(None, &[])?;
        }
        let mut ending = ending.unwrap_or_default();
        let mut lost = 0;
        let completed =
            written.and_then(|()| drain_round(&rings, &mut file, &mut drained)).map_err(Error::output).and_then(|()| {
                lost = recorder.write_losses(file.records())?;
                file.finish(recorder.sampling.machine, ending.exit_status).map_err(Error::output)
            });
        if let Err(cause) = completed {
            ending.notes.push(Note::incomplete(format!("{cause}; the recording is kept as far as it got")));
        }
        let lost = lost.max(drained.overflowed) + drained.dropped;
        Ok(Recorded { ending, samples: drained.samples, lost, throttles: drained.throttles })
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
    use crate::events::{AttrCode, Encoding, kind};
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
        file.finish(&machine, None).unwrap();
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
