//! Turns the options of a recording into the attributes that the kernel takes.

use perf_event_open_sys::bindings::{self as abi, perf_event_attr};

use super::counter::{Counter, TIMES, counting_attr, dummy};
use super::kernel::{Kernel, Site};
use super::open::Role;
use super::plan::Planned;
use super::record_options::{CallGraph, Rate, RecordOptions};
use super::target::{Subject, Target};
use crate::events::{AttrCode, Encoding, kind};
use crate::{Error, Result};

const DEFAULT_FREQUENCY: u64 = 4000;
/// The kernel samples a clock no more often than this many nanoseconds, whatever period it reports.
const SHORTEST_CLOCK_PERIOD: u64 = 10_000;
/// Every sample has these fields, and every other record ends with the same ones, less the address.
const COMMON_FIELDS: u32 = abi::PERF_SAMPLE_IDENTIFIER
    | abi::PERF_SAMPLE_IP
    | abi::PERF_SAMPLE_TID
    | abi::PERF_SAMPLE_TIME
    | abi::PERF_SAMPLE_CPU;
const LBR_CALL_STACK: u32 = abi::PERF_SAMPLE_BRANCH_USER
    | abi::PERF_SAMPLE_BRANCH_CALL_STACK
    | abi::PERF_SAMPLE_BRANCH_NO_CYCLES
    | abi::PERF_SAMPLE_BRANCH_NO_FLAGS;
/// The registers that a stack dump comes with, as perf asks for them: all but x86-64's unused segment registers.
const DUMPED_REGISTERS: [(&str, u64); 2] = [("x86_64", 0xff_0fff), ("aarch64", (1 << 33) - 1)];
/// A leaf function on arm64 keeps its return address in this register, where no frame pointer leads.
const ARM64_LINK_REGISTER: u64 = 1 << 30;

#[derive(Debug, Clone)]
pub(super) struct Sampling {
    pub options: RecordOptions,
    pub highest_frequency: u64,
    /// Whether the kernel is Linux 6.0 or later, which counts lost records and reads build ids.
    pub is_recent: bool,
    /// Whether group reads follow new threads and children, as they do since Linux 6.12.
    pub inherits_group_reads: bool,
    pub may_sample_kernel: bool,
    pub inherit: bool,
    /// Whether the counters are enabled by hand after a delay, and must not start at an `exec`.
    is_delayed: bool,
    registers: u64,
    /// Whether the user left the kind of call graph open.
    has_default_call_graph: bool,
}

impl Sampling {
    pub fn new(kernel: &'static dyn Kernel, target: &Target, mut options: RecordOptions) -> Result<Self> {
        let has_default_call_graph = options.call_graph.is_none();
        if options.waits {
            options.switches = true;
            options.call_graph.get_or_insert(CallGraph::FramePointers);
        }
        let architecture = kernel.architecture();
        let registers = match (options.call_graph, DUMPED_REGISTERS.iter().find(|(name, _)| *name == architecture)) {
            (Some(CallGraph::Dwarf(_)), Some(&(_, all))) => all,
            (Some(CallGraph::Dwarf(_)), None) => return Err(Error::Usage("stack dumps need x86-64 or arm64".into())),
            (Some(CallGraph::FramePointers), _) if architecture == "aarch64" => ARM64_LINK_REGISTER,
            _ => 0,
        };
        if options.call_graph == Some(CallGraph::Lbr) && options.branches.is_some() {
            return Err(Error::Usage("the last branch record holds either calls or branches, and not both".into()));
        }
        let accepts = |attr: perf_event_attr| Counter::open(kernel, &attr, Site::CALLER, None).is_ok();
        let mut reading =
            perf_event_attr { sample_type: (abi::PERF_SAMPLE_READ | abi::PERF_SAMPLE_TID).into(), ..idle_attr() };
        reading.set_inherit(1);
        let mut in_kernel = idle_attr();
        in_kernel.set_exclude_kernel(0);
        Ok(Sampling {
            options,
            highest_frequency: kernel.setting("perf_event_max_sample_rate").unwrap_or(u64::MAX),
            is_recent: accepts(perf_event_attr { read_format: abi::PERF_FORMAT_LOST.into(), ..idle_attr() }),
            inherits_group_reads: accepts(reading),
            may_sample_kernel: accepts(in_kernel),
            inherit: matches!(target.subject, Subject::Command | Subject::Processes(_)),
            is_delayed: target.delay.is_some(),
            registers,
            has_default_call_graph,
        })
    }

    /// Dumps so many bytes of the stack, where the machine can and the user asked for no other call graph.
    pub fn prefer_stack_dumps(&mut self, architecture: &str, bytes: u32) {
        let dumped = DUMPED_REGISTERS.iter().find(|(name, _)| *name == architecture);
        if let Some(&(_, registers)) = dumped.filter(|_| self.has_default_call_graph) {
            self.options.call_graph = Some(CallGraph::Dwarf(bytes));
            self.registers = registers;
        }
    }

    fn rate(&self, encoding: &Encoding) -> Rate {
        let default =
            if encoding.code.kind == kind::TRACEPOINT { Rate::Period(1) } else { Rate::Frequency(DEFAULT_FREQUENCY) };
        let own = encoding.period.map(Rate::Period).or(encoding.frequency.map(Rate::Frequency));
        match own.or(self.options.rate).unwrap_or(default) {
            Rate::Frequency(wanted) => Rate::Frequency(wanted.min(self.highest_frequency)),
            period => period,
        }
    }

    pub fn check_rate(&self, encoding: &Encoding) -> Result<()> {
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

    /// The attributes of a sampled event, or of one that another's samples read.
    pub fn attr(&self, event: &Planned, role: Role, site: Site) -> perf_event_attr {
        let code = event.encoding.code;
        let mut attr = self.common_attr(&code, role.leads, site);
        attr.set_enable_on_exec((role.leads && !self.is_delayed).into());
        if event.group_read {
            attr.sample_type |= u64::from(abi::PERF_SAMPLE_READ);
            attr.read_format |= u64::from(abi::PERF_FORMAT_GROUP);
            attr.set_inherit(attr.inherit() & u64::from(self.inherits_group_reads));
        }
        let takes_samples = !event.group_read || role.samples_for_group;
        if takes_samples {
            let rate = self.rate(&event.encoding);
            let (Rate::Frequency(number) | Rate::Period(number)) = rate;
            attr.sample_period = number;
            attr.set_freq(matches!(rate, Rate::Frequency(_)).into());
            attr.set_precise_ip(code.precise_ip.into());
        }
        // The members of a group read have the fields of its samples too, since perf reports them with those.
        self.add_fields(&mut attr, takes_samples);
        attr
    }

    fn add_fields(&self, attr: &mut perf_event_attr, takes_samples: bool) {
        let RecordOptions { call_graph, branches, addresses, .. } = self.options;
        let is_tracepoint = attr.type_ == kind::TRACEPOINT;
        let lbr_stack = call_graph == Some(CallGraph::Lbr) && !matches!(attr.type_, kind::SOFTWARE | kind::TRACEPOINT);
        let branch_kinds = branches.map(|filter| filter.0).or(lbr_stack.then_some(LBR_CALL_STACK));
        // AMD refuses a branch stack to an event that takes no samples.
        attr.branch_sample_type = branch_kinds.filter(|_| takes_samples).unwrap_or(0).into();
        attr.sample_regs_user = if call_graph.is_some() { self.registers } else { 0 };
        if let Some(CallGraph::Dwarf(bytes)) = call_graph {
            attr.sample_stack_user = bytes;
            attr.set_exclude_callchain_user(1);
        }
        // Newer kernels forbid an unprivileged user to ask for kernel frames, even of samples that have none.
        attr.set_exclude_callchain_kernel(u64::from(call_graph.is_some()) & attr.exclude_kernel());
        let fields = [
            // Asked for its period, a software event ignores a fixed one and samples every occurrence.
            (abi::PERF_SAMPLE_PERIOD, attr.freq() == 1 || is_tracepoint && attr.sample_period == 1 || !takes_samples),
            (abi::PERF_SAMPLE_ADDR, addresses),
            (abi::PERF_SAMPLE_WEIGHT, addresses && attr.precise_ip() > 0),
            (abi::PERF_SAMPLE_CALLCHAIN, call_graph.is_some()),
            (abi::PERF_SAMPLE_RAW, is_tracepoint),
            (abi::PERF_SAMPLE_BRANCH_STACK, attr.branch_sample_type != 0),
            (abi::PERF_SAMPLE_REGS_USER, attr.sample_regs_user != 0),
            (abi::PERF_SAMPLE_STACK_USER, attr.sample_stack_user != 0),
        ];
        attr.sample_type |= fields.iter().filter(|(_, wanted)| *wanted).map(|(bit, _)| u64::from(*bit)).sum::<u64>();
    }

    /// The attributes of the idle event that reports names, forks, mappings and switches.
    pub fn tracker_attr(&self, site: Site) -> perf_event_attr {
        let mut attr = self.common_attr(&dummy(), true, site);
        attr.sample_period = 1;
        attr.set_mmap(1);
        attr.set_mmap2(1);
        attr.set_mmap_data(self.maps_data().into());
        attr.set_ksymbol(self.is_recent.into());
        attr.set_comm(1);
        attr.set_comm_exec(1);
        attr.set_task(1);
        attr.set_build_id(self.is_recent.into());
        attr.set_context_switch(self.options.switches.into());
        attr
    }

    /// Whether mappings without code are recorded too. perf looks in those for variables and for unwind tables.
    pub fn maps_data(&self) -> bool {
        self.options.addresses || self.dumps_stacks()
    }

    pub fn dumps_stacks(&self) -> bool {
        matches!(self.options.call_graph, Some(CallGraph::Dwarf(_)))
    }

    fn common_attr(&self, code: &AttrCode, leads: bool, site: Site) -> perf_event_attr {
        let mut attr = on_monotonic_clock(counting_attr(code, leads));
        attr.sample_type = COMMON_FIELDS.into();
        attr.read_format =
            TIMES | u64::from(abi::PERF_FORMAT_ID | if self.is_recent { abi::PERF_FORMAT_LOST } else { 0 });
        attr.set_sample_id_all(1);
        attr.set_inherit((self.inherit && site.tid.is_some()).into());
        attr
    }
}

/// A counter that never counts.
pub(super) fn idle_attr() -> perf_event_attr {
    on_monotonic_clock(counting_attr(&dummy(), true))
}

fn on_monotonic_clock(mut attr: perf_event_attr) -> perf_event_attr {
    attr.set_use_clockid(1);
    perf_event_attr { clockid: libc::CLOCK_MONOTONIC, ..attr }
}
