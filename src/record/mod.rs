//! The vocabulary that every source speaks and every consumer understands.
//!
//! A source (a file reader or live counters) pushes borrowed [`Record`]s into a
//! [`Sink`]. A recording opens with one [`Record::About`], declares each event
//! and group before it uses it, and closes each run with [`Record::RunEnd`].
//! Records of one CPU or thread arrive in time order, unless the recording's
//! own timestamps are odd; judging those is left to the tracker.

mod about;
mod benchmark;
mod block;
mod code;
mod cost;
#[doc(hidden)]
pub mod cpu_list;
mod error;
mod event;
mod note;
mod stored;
mod tracepoint;

#[doc(hidden)]
pub use about::{About, CpuPlace, Format, Run};
#[doc(hidden)]
pub use benchmark::{Benchmark, BenchmarkCounter};
pub(crate) use block::{Block, BlockDetails, BlockFields, BlockRead, BlockRow, Groups};
#[doc(hidden)]
pub use code::{Branch, BranchKind, BranchStack, Inode, Mapping, Mode, Sample, UserState};
#[doc(hidden)]
pub use cost::{Callee, CodeCost};
#[doc(hidden)]
pub use error::{Error, Place, Result};
pub(crate) use error::{OPTION_SPELLING, setting};
pub use event::{Event, Status};
#[doc(hidden)]
pub use event::{EventId, EventKind, Method, Printed, Weight};
pub use note::{Note, NoteKind, Severity};
pub(crate) use stored::StoredFile;
#[doc(hidden)]
pub use stored::StoredFiles;
#[doc(hidden)]
pub use tracepoint::TracepointFormat;
pub(crate) use tracepoint::{FieldValue, TracepointField};

/// A time or a duration, in nanoseconds. Times are on the recording's own clock.
pub type Nanos = u64;

/// One fact from a recording.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub enum Record<'a> {
    /// What is known of the recording as a whole.
    About(&'a About),
    /// Declares an event. Ids count up from 0.
    Event(EventId, &'a Event),
    /// Says how to read the [`Sample::payload`] of the tracepoint that has just been declared.
    Format(EventId, &'a Event, &'a TracepointFormat),
    /// Declares a group of CPUs that is counted as one, with its label (`S0-D0-C1`). Ids count up from 0.
    Group(GroupId, Split, &'a str),
    /// Counts taken together, and the code that was running if they come from a sample.
    Counts(&'a Origin, &'a [Count], Option<&'a Sample<'a>>),
    /// A counter was read, and had not run since its previous reading. This is not a count of zero.
    NotCounted {
        /// Where and when it was read.
        origin: &'a Origin,
        /// The event that was not counted.
        event: EventId,
        /// How long it waited for the PMU; 0 if its task merely slept.
        enabled: Nanos,
    },
    /// A reading of a [`EventKind::Value`] event.
    Value(&'a Origin, EventId, u64),
    /// The branches that led up to a sample.
    Branches(&'a Origin, &'a BranchStack<'a>),
    /// A thread got a name. With `exec`, its process also dropped all its mappings.
    Thread {
        /// The thread.
        task: Task,
        /// Its new name.
        name: &'a str,
        /// Whether it began a new program.
        exec: bool,
        /// When, unless the thread had this name before the recording began.
        time: Option<Nanos>,
    },
    /// A new thread or process, which inherits its parent's name and mappings.
    Fork {
        /// The task that forked.
        parent: Task,
        /// The new task.
        child: Task,
        /// When, unless the task existed before the recording began.
        time: Option<Nanos>,
    },
    /// A thread ended. The kernel may still sample it for a moment.
    Exit {
        /// The thread.
        task: Task,
        /// Its parent, as the kernel reports it.
        parent: Task,
        /// When, if the recording says.
        time: Option<Nanos>,
    },
    /// Code or data was mapped into memory.
    Mapping(&'a Mapping<'a>),
    /// The origin's thread got or left its CPU.
    Switch {
        /// Where and when.
        origin: &'a Origin,
        /// Whether the thread runs from now on.
        on_cpu: bool,
        /// Whether it left the CPU though it could have gone on. Linux says so since 4.17.
        preempted: bool,
        /// Whether the CPU's counters go on counting other threads meanwhile.
        cpu_wide: bool,
    },
    /// A stretch that was not recorded in full. It ends at the origin's time.
    Gap(&'a Origin, Gap),
    /// Ends a run: an iteration, or one of several reports in a file. Counters start afresh after it.
    RunEnd(&'a Run),
    /// The exact cost of a source line. The run's [`Record::Counts`] follow, and hold the sums.
    Cost(&'a CodeCost<'a>),
    /// A benchmark's figures, which have no counts behind them.
    Benchmark(&'a Benchmark),
    /// The JSON text of a saved tally.
    SavedTally(&'a [u8]),
    /// Something that the user should be told.
    Note(&'a Note),
}

/// Where and when something was recorded, as far as the recording says.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Origin {
    /// The time.
    pub time: Option<Nanos>,
    /// The CPU's number.
    pub cpu: Option<u32>,
    /// The thread.
    pub task: Option<Task>,
    /// The group of CPUs, for counts that were summed before they were recorded.
    pub group: Option<GroupId>,
}

impl Origin {
    /// A thread at some time, on no particular CPU.
    pub(crate) fn of_task(task: Task, time: Option<Nanos>) -> Self {
        Origin { time, task: Some(task), ..Origin::default() }
    }
}

/// A thread and its process. The kernel reports -1 for a task that has already gone.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[doc(hidden)]
pub struct Task {
    /// The process id, or [`Task::UNKNOWN`].
    pub pid: i32,
    /// The thread id.
    pub tid: i32,
}

impl Task {
    /// Stands for an id that the recording does not give.
    pub const UNKNOWN: i32 = -1;

    /// Whether a sample of this task at this privilege level is the idle task's.
    /// Tasks outside the recorder's PID namespace have id 0 too, but the idle task never runs user code.
    #[inline]
    pub(crate) fn is_idle(self, mode: Mode) -> bool {
        self.tid == 0 && mode == Mode::Kernel
    }

    /// Both ids as one number, with the thread's in the low half.
    #[inline(always)]
    pub(crate) fn bits(self) -> u64 {
        u64::from(self.pid as u32) << 32 | u64::from(self.tid as u32)
    }
}

/// Names a group declared by [`Record::Group`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[doc(hidden)]
pub struct GroupId(pub u32);

/// A way to divide an event's counts among places.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Split {
    /// By logical CPU.
    Cpu,
    /// By thread.
    Thread,
    /// By process.
    Process,
    /// By the name that a thread had at the time.
    Command,
    /// By physical core.
    Core,
    /// By shared cache.
    Cache,
    /// By cluster of cores.
    Cluster,
    /// By die.
    Die,
    /// By socket.
    Socket,
    /// By NUMA node.
    Node,
    /// The whole package, for events that belong to no CPU.
    Package,
}

impl Split {
    /// The word that opens a track's name: `CPU` in `CPU 2 cycles`.
    pub fn title(self) -> &'static str {
        match self {
            Split::Cpu => "CPU",
            Split::Thread => "Thread",
            Split::Process => "Process",
            Split::Command => "Command",
            Split::Core => "Core",
            Split::Cache => "Cache",
            Split::Cluster => "Cluster",
            Split::Die => "Die",
            Split::Socket => "Socket",
            Split::Node => "Node",
            Split::Package => "Package",
        }
    }
}

/// How often an event occurred since its counter's previous record.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Count {
    /// The event.
    pub event: EventId,
    /// The occurrences, in units of 10^-[`Event::decimals`].
    pub amount: u64,
    /// Whether this adds one to the event's number of samples.
    pub is_sample: bool,
    /// When the counter was last read or started, if the recording says.
    pub since: Option<Nanos>,
    /// How long the counter ran for this count, if the recording says.
    pub timing: Option<Timing>,
}

impl Count {
    /// A sample that stands for `amount` occurrences.
    #[inline]
    pub fn sample(event: EventId, amount: u64) -> Self {
        Count { event, amount, is_sample: true, since: None, timing: None }
    }
}

/// A count's share of its counter's times. Summed over counts, `running / enabled` is the running share.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[doc(hidden)]
pub struct Timing {
    /// How long the counter was wanted. Counters of one task on several CPUs contribute this only once.
    pub enabled: Nanos,
    /// How long it was on the PMU.
    pub running: Nanos,
}

impl Timing {
    /// Adds times, if there are any, to a sum that has none until then.
    #[inline(always)]
    pub(crate) fn add_to(sum: &mut Option<Timing>, more: Option<Timing>) {
        if let Some(more) = more {
            sum.get_or_insert_default().add(more);
        }
    }

    /// Adds another count's times.
    #[inline]
    pub fn add(&mut self, other: Timing) {
        self.enabled = self.enabled.saturating_add(other.enabled);
        self.running = self.running.saturating_add(other.running);
    }
}

/// Why a stretch was not recorded in full.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[doc(hidden)]
pub enum Gap {
    /// A full ring buffer dropped this many records, of any event, since the origin's previous record.
    Overflow(u64),
    /// This many samples were dropped at about the origin's time, or at an unknown one.
    Dropped(u64),
    /// The kernel stopped an event, which interrupted too often.
    Throttle {
        /// The stopped event.
        event: EventId,
        /// When it stopped. Equal to the origin's time if the restart was never recorded.
        since: Nanos,
    },
}

/// The bulky parts of a sample, which a source may skip when its sink has no use for them.
#[derive(Debug, Clone, Copy)]
#[doc(hidden)]
pub struct Wants {
    /// Callers in [`Sample::stack`].
    pub stacks: bool,
    /// [`Record::Branches`].
    pub branches: bool,
    /// [`Sample::weight`].
    pub weights: bool,
    /// [`Record::Cost`].
    pub code_costs: bool,
    /// [`Sample::payload`] and [`Record::Format`].
    pub payloads: bool,
    /// Whether any of these is wanted of the event with this name.
    pub of_event: fn(&str) -> bool,
}

impl Wants {
    /// Everything.
    pub const ALL: Wants =
        Wants { stacks: true, branches: true, weights: true, code_costs: true, payloads: true, of_event: |_| true };
    /// Counts and sampled addresses only.
    pub const COUNTS: Wants =
        Wants { stacks: false, branches: false, weights: false, code_costs: false, payloads: false, ..Wants::ALL };
}

/// Consumes the records of one recording.
pub trait Sink {
    /// Takes the next record. An error stops the source.
    fn record(&mut self, record: Record<'_>) -> Result<()>;

    /// Takes many [`Record::Counts`] at once. Only this crate's sinks can do better than one by one.
    #[doc(hidden)]
    fn block(&mut self, block: &Block) -> Result<()> {
        block.unroll(self)
    }

    /// What this sink looks at.
    fn wants(&self) -> Wants {
        Wants::ALL
    }
}

impl<F: FnMut(Record<'_>) -> Result<()>> Sink for F {
    fn record(&mut self, record: Record<'_>) -> Result<()> {
        self(record)
    }
}
