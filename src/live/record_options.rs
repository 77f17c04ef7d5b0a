//! What to sample, and what to keep of each sample.

use std::path::PathBuf;
use std::str::FromStr;

use perf_event_open_sys::bindings as abi;

use crate::{Error, Result};

const DEFAULT_DUMP_BYTES: u32 = 8192;
/// A record's size must fit 16 bits.
const MAX_DUMP_BYTES: u32 = 65_528;

/// perf's names for the kinds of branch.
const BRANCH_KINDS: [(&str, u32); 11] = [
    ("any", abi::PERF_SAMPLE_BRANCH_ANY),
    ("any_call", abi::PERF_SAMPLE_BRANCH_ANY_CALL),
    ("any_ret", abi::PERF_SAMPLE_BRANCH_ANY_RETURN),
    ("ind_call", abi::PERF_SAMPLE_BRANCH_IND_CALL),
    ("ind_jmp", abi::PERF_SAMPLE_BRANCH_IND_JUMP),
    ("call", abi::PERF_SAMPLE_BRANCH_CALL),
    ("cond", abi::PERF_SAMPLE_BRANCH_COND),
    ("in_tx", abi::PERF_SAMPLE_BRANCH_IN_TX),
    ("no_tx", abi::PERF_SAMPLE_BRANCH_NO_TX),
    ("abort_tx", abi::PERF_SAMPLE_BRANCH_ABORT_TX),
    ("stack", abi::PERF_SAMPLE_BRANCH_CALL_STACK),
];
/// perf's names for the privilege levels of branches, and for what is kept of each branch.
const BRANCH_QUALIFIERS: [(&str, u32); 8] = [
    ("u", abi::PERF_SAMPLE_BRANCH_USER),
    ("k", abi::PERF_SAMPLE_BRANCH_KERNEL),
    ("hv", abi::PERF_SAMPLE_BRANCH_HV),
    ("no_flags", abi::PERF_SAMPLE_BRANCH_NO_FLAGS),
    ("no_cycles", abi::PERF_SAMPLE_BRANCH_NO_CYCLES),
    ("save_type", abi::PERF_SAMPLE_BRANCH_TYPE_SAVE),
    ("hw_index", abi::PERF_SAMPLE_BRANCH_HW_INDEX),
    ("priv", abi::PERF_SAMPLE_BRANCH_PRIV_SAVE),
];

/// What to sample, and what to keep of each sample.
#[derive(Debug, Clone, Default)]
pub struct RecordOptions {
    /// Lists of events. With none, `cycles:P`, or `cpu-clock` where there is no PMU. In `{a,b}:S`, each sample
    /// of `a` also reads `b`.
    pub events: Vec<String>,
    /// By default, every hit of a tracepoint, and other events 4,000 times a second.
    pub rate: Option<Rate>,
    /// Keeps call stacks.
    pub call_graph: Option<CallGraph>,
    /// Keeps the hardware's record of the latest taken branches.
    pub branches: Option<BranchFilter>,
    /// Keeps the data address, and with precise events the latency.
    pub addresses: bool,
    /// Records when threads get and leave a CPU.
    pub switches: bool,
    /// Also records where threads wait and who wakes them. It implies `switches` and call stacks.
    pub waits: bool,
    /// The size of each CPU's ring buffer, which is rounded up to a power of two of pages.
    pub buffer_bytes: Option<usize>,
    /// Copies the sampled programs and libraries to this folder, which has the layout of perf's `~/.debug`.
    pub build_id_cache: Option<PathBuf>,
}

/// How often to sample.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Rate {
    /// About this many times a second of each running thread.
    Frequency(u64),
    /// Once in this many occurrences.
    Period(u64),
}

/// How the callers in user code are found. It parses from perf's `fp`, `lbr` and `dwarf[,SIZE]`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CallGraph {
    /// The kernel follows frame pointers.
    FramePointers,
    /// Intel's last branch record serves as a call stack.
    Lbr,
    /// Each sample keeps the registers and this many bytes of the stack, to be unwound later.
    Dwarf(u32),
}

impl FromStr for CallGraph {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.to_ascii_lowercase().split(',').map(str::trim).collect::<Vec<_>>()[..] {
            ["fp"] => Ok(CallGraph::FramePointers),
            ["lbr"] => Ok(CallGraph::Lbr),
            ["dwarf"] => Ok(CallGraph::Dwarf(DEFAULT_DUMP_BYTES)),
            ["dwarf", size] => match size.parse() {
                Ok(bytes @ 1..=MAX_DUMP_BYTES) => Ok(CallGraph::Dwarf(bytes.next_multiple_of(8))),
                _ => Err(Error::Usage(format!("a stack dump takes 1 to {MAX_DUMP_BYTES} bytes"))),
            },
            _ => Err(Error::Usage("expected fp, lbr, dwarf or dwarf,BYTES".into())),
        }
    }
}

/// Which branches the hardware records. It parses from perf's lists, such as `any_call,u`, and is `any` by default.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct BranchFilter(pub(super) u32);

impl Default for BranchFilter {
    fn default() -> Self {
        BranchFilter(abi::PERF_SAMPLE_BRANCH_ANY)
    }
}

impl FromStr for BranchFilter {
    type Err = Error;

    fn from_str(list: &str) -> Result<Self> {
        let known = || BRANCH_KINDS.iter().chain(&BRANCH_QUALIFIERS);
        let mut bits = 0;
        for word in list.split(',').map(str::trim) {
            let Some((_, bit)) = known().find(|(name, _)| name.eq_ignore_ascii_case(word)) else {
                let names: Vec<_> = known().map(|(name, _)| *name).collect();
                return Err(Error::Usage(format!("`{word}` is no branch filter; there are {}", names.join(", "))));
            };
            bits |= bit;
        }
        let has_kind = BRANCH_KINDS.iter().any(|(_, bit)| bits & bit != 0);
        Ok(BranchFilter(if has_kind { bits } else { bits | abi::PERF_SAMPLE_BRANCH_ANY }))
    }
}
