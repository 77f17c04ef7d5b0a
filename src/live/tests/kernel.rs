//! A kernel that runs one busy task on a simulated machine.
//!
//! A command takes one simulated second: half on CPU 0, and then half on CPU 3. Every CPU is always busy.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::process::{Child, Command};
use std::sync::{Mutex, MutexGuard};

use memmap2::{MmapOptions, MmapRaw};
use perf_event_open_sys::bindings::{self as abi, perf_event_attr};

use super::machines::Model;
use super::rules::{Hardware, SLOTS, admit, fits, is_share_of_slots};
use crate::events::{Machine, MachineOptions};
use crate::live::kernel::{Kernel, Request, Site};
use crate::live::perf_file::record_header;
use crate::live::ring::Ring;
use crate::live::ring::tests::Writer;
use crate::record::Nanos;

pub const MILLISECOND: Nanos = 1_000_000;
const READ_TIME: Nanos = 1000;

#[derive(Debug)]
pub struct Simulated {
    pub model: Model,
    pub machine: Machine,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
pub struct State {
    /// The open counters, by id.
    pub counters: BTreeMap<u64, Simulation>,
    /// The CPU that the task is on.
    pub cpu: u32,
    /// A CPU that goes offline half way through a command, and whether it comes back.
    pub unplugged: Option<(u32, bool)>,
    offline: Option<u32>,
    time: Nanos,
    latest_id: u64,
}

/// One simulated counter.
#[derive(Debug)]
pub struct Simulation {
    pub attr: perf_event_attr,
    pub site: Site,
    pub leader: u64,
    file: File,
    hardware: Option<Hardware>,
    is_on: bool,
    /// Whether its CPU went offline.
    is_detached: bool,
    value: u64,
    enabled: Nanos,
    running: Nanos,
    /// The counter whose buffer it writes to.
    output: u64,
    buffer: Option<Writer<'static>>,
}

impl Simulated {
    pub fn new(model: Model) -> &'static Simulated {
        // The kernel lives as long as the tests do, so its files go where the build's are cleaned up.
        let sysfs = tempfile::tempdir_in(env!("OUT_DIR")).unwrap().keep();
        model.write_sysfs(&sysfs);
        // An Arm machine names its cores in sysfs.
        let cpu_model = (!model.pmus[0].driver.is_arm()).then(|| model.cpuid.into());
        let machine = Machine::new(&MachineOptions { cpu_model, sysfs: Some(sysfs), pmu_events: None });
        Box::leak(Box::new(Simulated { model, machine: machine.unwrap(), state: Mutex::default() }))
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
    }

    /// Lets the task run on a CPU.
    pub fn run(&self, cpu: u32, milliseconds: u64) {
        let mut state = self.state();
        state.cpu = cpu;
        (0..milliseconds).for_each(|_| state.advance(&self.model, MILLISECOND));
    }
}

impl State {
    fn id_of(&self, descriptor: RawFd) -> u64 {
        *self.counters.iter().find(|(_, counter)| counter.file.as_raw_fd() == descriptor).expect("an open counter").0
    }

    fn counter(&mut self, id: u64) -> &mut Simulation {
        self.counters.get_mut(&id).unwrap()
    }

    fn group(&self, leader: u64) -> impl Iterator<Item = (u64, &Simulation)> {
        let is_member = move |(id, counter): &(u64, &Simulation)| {
            counter.leader == leader && (*id == leader || !counter.is_detached)
        };
        self.counters.range(leader..).map(|(id, counter)| (*id, counter)).filter(is_member)
    }

    fn hardware_of(&self, leader: u64) -> Vec<Hardware> {
        self.group(leader).filter_map(|(_, counter)| counter.hardware).collect()
    }

    fn advance(&mut self, model: &Model, time: Nanos) {
        self.time += time;
        let leaders = self.counters.iter().filter(|(id, counter)| counter.leader == **id && counter.is_on);
        let leaders: Vec<(u64, Site)> = leaders.map(|(id, counter)| (*id, counter.site)).collect();
        for &(leader, _) in &leaders {
            let members: Vec<u64> = self.group(leader).map(|(id, _)| id).collect();
            members.into_iter().for_each(|id| self.counter(id).enabled += time);
        }
        for cpu in 0..4 {
            let place = model.pmus.iter().position(|pmu| pmu.cpus.contains(&cpu)).unwrap();
            let pmu = &model.pmus[place];
            // event_filter_match
            let is_here = |site: Site| site.cpu.is_none_or(|own| own == cpu) && (site.tid.is_none() || self.cpu == cpu);
            let here = leaders.iter().filter(|(_, site)| is_here(*site)).map(|&(id, _)| (id, self.hardware_of(id)));
            let (mut scheduled, mut waiting): (Vec<_>, Vec<_>) = here.partition(|(_, events)| events.is_empty());
            waiting.retain(|(_, events)| events[0].pmu == place);
            // perf_rotate_context
            let turn = (self.time / MILLISECOND) as usize % waiting.len().max(1);
            waiting.rotate_left(turn);
            // hardlockup_detector_event_create pins a counter of cycles.
            let mut codes: Vec<u64> = model.watchdog.then_some(pmu.driver.codes()[0]).into_iter().collect();
            // merge_sched_in stops at the first group that does not fit.
            scheduled.extend(waiting.into_iter().take_while(|(_, events)| {
                codes.extend(events.iter().map(|event| event.code));
                fits(pmu, codes.iter().copied(), model.held_counters)
            }));
            scheduled.into_iter().for_each(|(leader, _)| self.count(model, leader, cpu, time));
        }
    }

    fn count(&mut self, model: &Model, leader: u64, cpu: u32, time: Nanos) {
        let members: Vec<u64> = self.group(leader).map(|(id, _)| id).collect();
        let mut samplers = Vec::new();
        for id in members {
            let counter = self.counter(id);
            let count = match counter.hardware.map(|event| (&model.pmus[event.pmu], event.code)) {
                Some((pmu, code)) if code == pmu.driver.codes()[0] => time * pmu.gigahertz,
                Some((pmu, code)) if code == pmu.driver.codes()[1] => time * pmu.gigahertz * pmu.ipc,
                Some((pmu, SLOTS)) => time * pmu.gigahertz * 6,
                Some((pmu, code)) if is_share_of_slots(pmu, code) => {
                    time * pmu.gigahertz * 6 / if code < 0x8400 { 4 } else { 12 }
                }
                Some((pmu, _)) => time * pmu.gigahertz / 100,
                None if counter.attr.config <= 1 => time,
                None if counter.attr.config == u64::from(abi::PERF_COUNT_SW_DUMMY) => 0,
                None => time / 1000,
            };
            counter.value += count;
            counter.running += time;
            samplers
                .extend((counter.attr.sample_period != 0 && count > 0 && time == MILLISECOND).then_some((id, count)));
        }
        samplers.into_iter().for_each(|(id, period)| self.sample(id, cpu, period));
    }

    /// perf_output_sample, once a millisecond whatever the rate.
    fn sample(&mut self, id: u64, cpu: u32, period: u64) {
        let Simulation { attr, site, output, .. } = self.counters[&id];
        let tid = site.tid.unwrap_or(100 + cpu as i32) as u64;
        let fields = [
            (abi::PERF_SAMPLE_IDENTIFIER, vec![id, 0x4010, tid << 32 | tid, self.time, cpu.into()]),
            (abi::PERF_SAMPLE_PERIOD, vec![period]),
            (abi::PERF_SAMPLE_READ, self.read(id)),
            (abi::PERF_SAMPLE_CALLCHAIN, vec![2, abi::PERF_CONTEXT_USER, 0x4010]),
            // The newer of two branches was mispredicted.
            (abi::PERF_SAMPLE_BRANCH_STACK, vec![2, 0x4020, 0x4000, 1 | 9 << 4, 0x4030, 0x4008, 2 | 3 << 4]),
            (abi::PERF_SAMPLE_REGS_USER, vec![0]),
            (abi::PERF_SAMPLE_STACK_USER, vec![0]),
        ];
        let wanted = fields.into_iter().filter(|(bit, _)| attr.sample_type & u64::from(*bit) != 0);
        let words: Vec<u64> = wanted.flat_map(|(_, words)| words).collect();
        let header = record_header(abi::PERF_RECORD_SAMPLE, abi::PERF_RECORD_MISC_USER, 8 + 8 * words.len());
        let buffer = self.counter(output).buffer.as_mut().expect("a mapped buffer");
        buffer.id = id;
        buffer.push(&header.u64s(&words).0);
    }

    /// perf_read_group and perf_read_one
    fn read(&self, id: u64) -> Vec<u64> {
        let counter = &self.counters[&id];
        let has = |bit: u32| counter.attr.read_format & u64::from(bit) != 0;
        let tail = |id: u64| {
            [has(abi::PERF_FORMAT_ID).then_some(id), has(abi::PERF_FORMAT_LOST).then_some(0)].into_iter().flatten()
        };
        if !has(abi::PERF_FORMAT_GROUP) {
            return [counter.value, counter.enabled, counter.running].into_iter().chain(tail(id)).collect();
        }
        let leader = &self.counters[&counter.leader];
        let header = [self.group(counter.leader).count() as u64, leader.enabled, leader.running];
        let members = self.group(counter.leader).flat_map(|(id, member)| [member.value].into_iter().chain(tail(id)));
        header.into_iter().chain(members).collect()
    }
}

impl Kernel for Simulated {
    fn open(&self, attr: &perf_event_attr, site: Site, leader: Option<RawFd>) -> io::Result<RawFd> {
        let mut state = self.state();
        let leader = leader.map(|leader| state.id_of(leader));
        let group = leader.into_iter().flat_map(|leader| state.group(leader));
        let group: Vec<_> = group.map(|(_, counter)| (counter.attr, counter.hardware)).collect();
        let hardware = admit(&self.model, attr, site, &group).map_err(io::Error::from_raw_os_error)?;
        let file = File::from(rustix::fs::memfd_create("counter", rustix::fs::MemfdFlags::CLOEXEC)?);
        let descriptor = file.as_raw_fd();
        state.latest_id += 1;
        let id = state.latest_id;
        let (is_on, is_detached, value, enabled, running, buffer) = Default::default();
        let leader = leader.unwrap_or(id);
        let counter = Simulation {
            attr: *attr,
            site,
            leader,
            file,
            hardware,
            is_on,
            is_detached,
            value,
            enabled,
            running,
            output: id,
            buffer,
        };
        state.counters.insert(id, counter);
        Ok(descriptor)
    }

    fn control(&self, counter: RawFd, request: Request) -> io::Result<u64> {
        let mut state = self.state();
        let id = state.id_of(counter);
        match request {
            Request::Enable => state.counter(id).is_on = true,
            Request::Disable => state.counter(id).is_on = false,
            Request::WriteTo(owner) => state.counter(id).output = state.id_of(owner),
            Request::Id => {}
        }
        Ok(id)
    }

    fn read(&self, counter: RawFd, words: &mut [u64]) -> io::Result<usize> {
        let mut state = self.state();
        state.advance(&self.model, READ_TIME);
        let read = state.read(state.id_of(counter));
        // __perf_read
        words.get_mut(..read.len()).ok_or(io::Error::from_raw_os_error(libc::ENOSPC))?.copy_from_slice(&read);
        Ok(read.len())
    }

    fn map(&self, counter: RawFd, bytes: usize) -> io::Result<MmapRaw> {
        let mut state = self.state();
        let id = state.id_of(counter);
        state.counter(id).file.set_len(bytes as u64)?;
        let ring = Ring::new(MmapOptions::new().map_raw(counter)?, rustix::param::page_size());
        state.counter(id).buffer = Some(Writer::of(Box::leak(Box::new(ring))));
        MmapOptions::new().map_raw(counter)
    }

    fn close(&self, counter: RawFd) {
        let mut state = self.state();
        let id = state.id_of(counter);
        state.counters.remove(&id);
    }

    fn spawn(&self, command: &mut Command) -> io::Result<Child> {
        let child = command.spawn()?;
        let mut state = self.state();
        // inherit_group checks each group again at every fork, and this time its leader is on.
        for (&id, counter) in state.counters.iter().filter(|(_, counter)| counter.attr.inherit() == 1) {
            if let events @ [first, ..] = &state.hardware_of(id)[..] {
                let codes = events.iter().map(|event| event.code);
                assert!(fits(&self.model.pmus[first.pmu], codes, 0), "{:?} can no longer fork", counter.site);
            }
        }
        // perf_event_enable_on_exec
        for counter in state.counters.values_mut() {
            let is_commands = counter.site.tid == Some(child.id() as i32)
                || counter.site.tid == Some(0) && counter.attr.inherit() == 1;
            counter.is_on |= is_commands && counter.attr.enable_on_exec() == 1;
        }
        drop(state);
        self.run(0, 500);
        let mut state = self.state();
        if let Some((cpu, comes_back)) = state.unplugged {
            // __perf_event_exit_context, and perf_group_detach, which leaves a member's pointer to its leader
            for counter in state.counters.values_mut().filter(|counter| counter.site == Site::whole_cpu(cpu)) {
                counter.is_on = false;
                counter.is_detached = true;
            }
            state.offline = Some(cpu).filter(|_| !comes_back);
        }
        drop(state);
        self.run(3, 500);
        Ok(child)
    }

    fn text(&self, path: &str) -> Option<String> {
        match path.rsplit('/').next()? {
            "nmi_watchdog" => Some(u8::from(self.model.watchdog).to_string()),
            "perf_event_paranoid" => Some(self.model.paranoid.to_string()),
            "status" => Some(format!("CapEff: {:x}", self.model.capabilities)),
            // Two CPUs share each core.
            "core_id" => Some(u8::from(path.contains("cpu2") || path.contains("cpu3")).to_string()),
            "physical_package_id" => Some("0".into()),
            "present" => Some("0-3".into()),
            "online" => {
                Some((0..4).filter(|&cpu| self.state().offline != Some(cpu)).map(|cpu| format!("{cpu},")).collect())
            }
            _ => None,
        }
    }

    fn architecture(&self) -> &'static str {
        if self.model.pmus[0].driver.is_arm() { "aarch64" } else { "x86_64" }
    }
}
