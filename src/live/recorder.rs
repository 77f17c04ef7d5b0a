//! Samples a target through one ring buffer a CPU, into a perf.data file.
//!
//! The file's times are on the boot clock, as system traces are. The kernel refuses that clock to any event
//! that may fire in a non-maskable interrupt, so samples are taken on the monotonic clock, and the time
//! that the machine has spent suspended is added as they are drained.

use std::collections::HashSet;
use std::io::{self, BufWriter, Seek, Write};

use super::binaries::Binaries;
use super::buffers::Buffers;
use super::command::HeldCommand;
use super::counter::Group;
use super::existing;
use super::host::{ids_in, now, time_suspended};
use super::hotplug::CpuWatch;
use super::interrupt::Interrupt;
use super::kernel::{Kernel, Linux};
use super::perf_file::PerfFile;
use super::record_options::{CallGraph, Rate, RecordOptions};
use super::ring::Drain;
use super::running::{Ending, Running};
use super::samplers::Samplers;
use super::sampling::Sampling;
use super::target::{Subject, Target};
use super::waits::add_wait_events;
use crate::events::Machine;
use crate::record::{Nanos, Note, NoteKind};
use crate::report::{counted, grouped};
use crate::{Error, Result, setting};

const SHORTEST_SUSPENSION: Nanos = 1_000_000;
/// While binaries are kept, the buffers are drained this often, so that mappings are seen before their processes end.
const MAPPING_INTERVAL: Nanos = 20_000_000;

/// What a recording came to.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Recorded {
    /// How it ended.
    pub ending: Ending,
    /// Whether all that was recorded reached the file.
    pub is_written: bool,
    /// The samples in the file.
    pub samples: u64,
    /// The records that the kernel or the hardware had to drop.
    pub lost: u64,
    /// How often the kernel paused an event that interrupted too often.
    pub throttles: u64,
}

/// Sampling counters that are open and have not started.
pub struct Recorder<'a> {
    target: &'a Target,
    command: Option<HeldCommand>,
    sampling: Sampling,
    samplers: Samplers<'a>,
    buffers: Buffers,
    cpu_watch: CpuWatch,
}

impl<'a> Recorder<'a> {
    /// Opens the counters and their buffers. It fails if no event can be sampled, and nothing has run then.
    pub fn open(machine: &'a Machine, target: &'a Target, options: RecordOptions) -> Result<Self> {
        Self::open_on(&Linux, machine, target, options)
    }

    pub(super) fn open_on(
        kernel: &'static dyn Kernel,
        machine: &'a Machine,
        target: &'a Target,
        options: RecordOptions,
    ) -> Result<Self> {
        let sampling = Sampling::new(kernel, target, options)?;
        let command = (!target.command.is_empty()).then(|| HeldCommand::fork(kernel, target)).transpose()?;
        let pid = command.as_ref().map_or(0, |command| command.pid);
        // Code that runs on the chosen CPUs may have been mapped on any other.
        let on_all_cpus = Target { cpus: Vec::new(), ..target.clone() }.sites(kernel, pid, true)?;
        let chosen: HashSet<_> = target.sites(kernel, pid, true)?.list.iter().map(|site| site.cpu).collect();
        let mut sites = on_all_cpus.list.clone();
        sites.retain(|site| chosen.contains(&site.cpu));

        let (groups, trackers, events, notes, head_starts) = Default::default();
        let mut samplers = Samplers { kernel, machine, groups, trackers, events, notes, head_starts };
        let options = &sampling.options;
        if !options.events.is_empty() {
            samplers.add(&sampling, &options.events, &sites)?;
        } else if let Err(cause) = samplers.add(&sampling, &["cycles:P"], &sites) {
            if options.branches.is_some() || options.call_graph == Some(CallGraph::Lbr) {
                return Err(cause);
            }
            samplers.add(&sampling, &["cpu-clock"], &sites)?;
            samplers.notes.insert(0, NoteKind::NotCounted.info(format!("sampling cpu-clock instead: {cause}")));
        }
        if options.waits {
            add_wait_events(&mut samplers, &sampling, &sites)?;
        }
        samplers.add_trackers(&sampling, &on_all_cpus.list)?;
        if matches!(options.rate, Some(Rate::Frequency(wanted)) if wanted > sampling.highest_frequency) {
            let limit = grouped(sampling.highest_frequency);
            samplers.notes.push(
                NoteKind::Lost
                    .warning(format!("sampling at {limit} Hz, the limit in kernel.perf_event_max_sample_rate")),
            );
        }
        let buffers = Buffers::open(kernel, options.buffer_bytes, sampling.dumps_stacks() || options.waits)?;
        samplers.all_groups().try_for_each(|group| buffers.attach(group))?;
        let cpu_watch = CpuWatch::open(kernel, target, sites.into_iter())?;
        Ok(Recorder { target, command, sampling, samplers, buffers, cpu_watch })
    }

    /// Which events are not supported or were opened in a lesser way, and why.
    pub fn notes(&self) -> &[Note] {
        &self.samplers.notes
    }

    /// Samples until the target ends, and writes a perf.data file to `out`, which must be empty.
    pub fn run(self, interrupt: Option<&'a Interrupt>, out: impl Write + Seek) -> Result<Recorded> {
        self.start(interrupt, out)?.finish()
    }

    /// The first half of [`Recorder::run`]: writes the file's header, and starts the command.
    pub fn start<W: Write + Seek>(mut self, interrupt: Option<&'a Interrupt>, out: W) -> Result<Recording<'a, W>> {
        let mut file = PerfFile::begin(BufWriter::new(out), &self.samplers.events).map_err(Error::output)?;
        // A command's counters start by themselves at its `exec`.
        let starts_by_hand = |group: &&Group| self.target.subject != Subject::Command || group.site.tid.is_none();
        self.samplers.trackers.iter().filter(starts_by_hand).try_for_each(Group::enable)?;
        let mut binaries = Binaries::new(self.sampling.options.build_id_cache.clone());
        let mut existing = Vec::new();
        self.write_existing(&mut existing).map_err(Error::output)?;
        binaries.observe(&mut existing);
        file.records().write_all(&existing).and_then(|()| file.records().flush()).map_err(Error::output)?;
        if self.target.delay.is_none() {
            self.samplers.groups.iter().filter(starts_by_hand).try_for_each(Group::enable)?;
            self.samplers.note_head_starts()?;
        }
        let delay_end = self.target.delay.map(|delay| now().saturating_add(delay));
        let child = self.command.as_ref().map(HeldCommand::release).transpose()?;
        let running = Running::watch(child, self.target, interrupt);
        Ok(Recording { recorder: self, file, running, delay_end, drained: Drain::default(), binaries })
    }

    fn write_existing(&self, out: &mut impl Write) -> io::Result<()> {
        if self.samplers.events.iter().any(|event| event.attr.exclude_kernel() == 0) {
            existing::write_kernel(out)?;
        }
        let tasks = match &self.target.subject {
            Subject::Command => Vec::new(),
            Subject::Processes(ids) | Subject::Threads(ids) => ids.clone(),
            Subject::Machine | Subject::ControlGroup(_) => {
                existing::write_cpu_wide(out)?;
                ids_in("/proc")
            }
        };
        // Wakers need their names, whichever process they belong to.
        if self.samplers.groups.iter().any(|group| group.site.tid.is_none()) {
            ids_in("/proc")
                .into_iter()
                .filter(|pid| tasks.binary_search(pid).is_err())
                .try_for_each(|pid| existing::write_names(out, pid))?;
        }
        tasks.into_iter().try_for_each(|tid| existing::write_process(out, tid, self.sampling.maps_data()))
    }
}

/// A recording under way.
pub struct Recording<'a, W: Write> {
    running: Running<'a>,
    recorder: Recorder<'a>,
    file: PerfFile<BufWriter<W>>,
    /// When the events start, while they wait for that.
    delay_end: Option<Nanos>,
    drained: Drain,
    binaries: Binaries,
}

impl<W: Write + Seek> Recording<'_, W> {
    /// Samples until the target ends, and completes the file.
    ///
    /// If a write fails, as on a full disk, sampling stops and the command runs to its end. The file is then left
    /// as far as it got, which readers can salvage, and the ending has a note that the recording is incomplete.
    pub fn finish(mut self) -> Result<Recorded> {
        let mut ending = None;
        let mut written = Ok(());
        while ending.is_none() && written.is_ok() {
            if self.delay_end.take_if(|end| now() >= *end).is_some() {
                self.recorder.samplers.groups.iter().try_for_each(Group::enable)?;
                self.recorder.samplers.note_head_starts()?;
            }
            let next_look = self.recorder.sampling.options.build_id_cache.as_ref().map(|_| now() + MAPPING_INTERVAL);
            ending = self
                .running
                .wait(self.delay_end.into_iter().chain(next_look).min(), &self.recorder.buffers.descriptors())?;
            written = self.drain_round();
        }
        let written = self.recorder.samplers.stop().and(written);
        if ending.is_none() && !self.recorder.target.command.is_empty() {
            ending = self.running.wait_until(None)?;
        }
        let mut ending = ending.unwrap_or_default();
        if self.delay_end.is_some() {
            ending.notes.push(NoteKind::PartlyMeasured.warning("the run ended before the delay did"));
        }
        ending.notes.extend(self.recorder.cpu_watch.notes(self.recorder.samplers.kernel)?);
        let lost = written.and_then(|()| self.complete(&mut ending));
        if let Err(cause) = &lost {
            ending.notes.push(
                NoteKind::Damaged
                    .incomplete(format!("cannot write the recording: {cause}; it is kept as far as it got")),
            );
        }
        ending.notes.extend(self.binaries.keep());
        let Drain { samples, overflowed, dropped, throttles, .. } = self.drained;
        Ok(Recorded {
            ending,
            is_written: lost.is_ok(),
            samples,
            lost: lost.unwrap_or(0).max(overflowed) + dropped,
            throttles,
        })
    }

    /// Writes the rest of the file, and returns how many records the counters say that they lost.
    fn complete(&mut self, ending: &mut Ending) -> io::Result<u64> {
        self.drain_round()?;
        let Recorder { samplers, sampling, .. } = &mut self.recorder;
        let lost = if sampling.is_recent { samplers.write_losses(self.file.records())? } else { 0 };
        ending.notes.extend(samplers.find_multiplexing()?);
        self.file.finish(&samplers.events, samplers.kernel, samplers.machine, ending.exit_status)?;
        Ok(lost)
    }

    /// One pass over the buffers.
    fn drain_round(&mut self) -> io::Result<()> {
        let before = self.drained.bytes;
        // Two clocks cannot be read at one instant, so only a change as long as a suspension is believed.
        let suspended = time_suspended();
        if suspended > self.drained.clock_shift + SHORTEST_SUSPENSION {
            self.drained.clock_shift = suspended;
        }
        for ring in self.recorder.buffers.rings() {
            let records = self.drained.empty(ring)?;
            self.binaries.observe(records);
            self.file.records().write_all(records)?;
        }
        if self.drained.bytes > before { self.file.end_round() } else { Ok(()) }
    }
}

impl Recorded {
    /// What the user should know of the recording's quality.
    pub fn notes(&self) -> Vec<Note> {
        let lost =
            format!("lost {}; sample less often, or enlarge {}", counted(self.lost, "record"), setting("buffer"));
        let throttled = format!("the kernel paused sampling {}; sample less often", counted(self.throttles, "time"));
        let empty = "no sample was taken; sample more often, or for longer".into();
        let warnings = [(self.lost > 0, lost), (self.throttles > 0, throttled), (self.samples == 0, empty)];
        warnings
            .into_iter()
            .filter(|(applies, _)| *applies)
            .map(|(_, message)| NoteKind::Lost.warning(message))
            .collect()
    }
}
