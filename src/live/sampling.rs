//! Turns the wish to sample an event into the attributes that the kernel takes.

use std::cell::OnceCell;
use std::io;

use perf_event_open_sys::bindings::{self as abi, perf_event_attr};

use super::counter::{Counter, Site, attr_for};
use super::host::value_in;
use super::plan::Kernel;
use super::refusal::Circumstances;
use super::target::{Subject, Target};
use crate::events::{AttrCode, Encoding, Machine, Scope, kind};
use crate::{Error, Result};

const DEFAULT_FREQUENCY: u64 = 4000;
/// The kernel samples a clock no more often than this many nanoseconds, whatever period it reports.
const SHORTEST_CLOCK_PERIOD: u64 = 10_000;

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

/// The real kernel, asked for counters that sample.
pub(super) struct Sampling<'a> {
    pub machine: &'a Machine,
    pub target: &'a Target,
    pub options: RecordOptions,
    pub highest_frequency: u64,
    /// Whether the kernel is Linux 6.0 or later, which counts lost records and reads build ids.
    pub is_recent: bool,
    /// The name of the event that also reports names, forks and mappings.
    pub tracker: OnceCell<String>,
}

impl<'a> Sampling<'a> {
    pub fn new(machine: &'a Machine, target: &'a Target, options: RecordOptions) -> Self {
        let highest_frequency = value_in("/proc/sys/kernel/perf_event_max_sample_rate").unwrap_or(u64::MAX);
        let is_recent =
            Counter::open(idle_attr(abi::PERF_FORMAT_LOST.into()), Site { tid: Some(0), cpu: None }, None).is_ok();
        Sampling { machine, target, options, highest_frequency, is_recent, tracker: Default::default() }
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

    pub fn attr(&self, encoding: &Encoding, tracks: bool) -> perf_event_attr {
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
        // Newer kernels forbid an unprivileged user to ask for kernel frames, even of samples that have none.
        attr.set_exclude_callchain_kernel((self.options.call_stacks && code.exclude_kernel).into());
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
        let tracks = encoding.scope == Scope::Anywhere && self.tracker.get().is_none_or(|name| *name == encoding.name);
        let counter = Counter::open(self.attr(encoding, tracks), site, leader)?;
        if tracks {
            self.tracker.get_or_init(|| encoding.name.clone());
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

/// `dummy:u`, which never counts and which anyone may open.
fn dummy() -> AttrCode {
    AttrCode {
        exclude_kernel: true,
        exclude_hv: true,
        ..AttrCode::new(kind::SOFTWARE, abi::PERF_COUNT_SW_DUMMY.into())
    }
}

/// A counter that never counts.
pub(super) fn idle_attr(read_format: u64) -> perf_event_attr {
    perf_event_attr { read_format, ..on_monotonic_clock(attr_for(&dummy())) }
}

fn on_monotonic_clock(mut attr: perf_event_attr) -> perf_event_attr {
    attr.set_use_clockid(1);
    perf_event_attr { clockid: libc::CLOCK_MONOTONIC, ..attr }
}
