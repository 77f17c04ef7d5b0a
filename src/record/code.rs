//! Records that point at code: samples, branches and mappings.

/// The code that was running when a sample was taken.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Sample<'a> {
    /// The sampled instruction's address.
    pub pc: u64,
    /// The privilege level at `pc`.
    pub mode: Mode,
    /// The call stack, innermost frame first and without markers. Empty if none was recorded or wanted.
    pub stack: &'a [u64],
    /// How many leading frames of `stack` are the kernel's.
    pub kernel_frames: usize,
    /// The user registers and stack, from which callers can be found, if they were recorded and wanted.
    pub user: Option<&'a UserState<'a>>,
    /// A tracepoint's fields. Empty if there are none, or if they were not wanted.
    pub payload: &'a [u8],
    /// The data address that the instruction touched.
    pub data_address: Option<u64>,
    /// The access's cost, usually a load latency in cycles.
    pub weight: Option<u64>,
    /// Fuchsia's address space, which it records instead of a process.
    pub aspace: Option<u64>,
}

/// A thread's registers and the top of its stack, as they were in user code.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct UserState<'a> {
    /// Whether the program is a 64-bit one.
    pub is_64_bit: bool,
    /// Has a bit for each register that was recorded, by perf's number for it.
    pub mask: u64,
    /// The values of those registers, in order.
    pub registers: &'a [u64],
    /// A copy of the memory from the stack pointer upwards, if the recorder asked for one.
    pub stack: Option<&'a [u8]>,
}

impl UserState<'_> {
    /// The register that perf knows by this number, if it was recorded.
    pub(crate) fn register(&self, number: u32) -> Option<u64> {
        let position = (self.mask & ((1 << number) - 1)).count_ones() as usize;
        self.registers.get(position).copied().filter(|_| self.mask >> number & 1 == 1)
    }
}

/// A privilege level.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub enum Mode {
    /// Not recorded.
    #[default]
    Unknown,
    /// The kernel.
    Kernel,
    /// A user program.
    User,
    /// The hypervisor.
    Hypervisor,
    /// A guest's kernel.
    GuestKernel,
    /// A guest's user program.
    GuestUser,
}

/// The branch history saved with one sample.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct BranchStack<'a> {
    /// The event whose sample saved it.
    pub event: super::EventId,
    /// The entries, newest first, with unused slots left in.
    pub entries: &'a [Branch],
    /// Which branches the hardware was told to keep.
    pub kind: BranchKind,
    /// Fuchsia's address space.
    pub aspace: Option<u64>,
    /// Fuchsia's time, in its own ticks.
    pub ticks: Option<u64>,
}

/// Which branches a [`BranchStack`] holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum BranchKind {
    /// Every taken branch, so the code between two entries ran straight through.
    All,
    /// Only some kinds, such as calls: the edges are real, the ranges between them are not.
    Filtered,
    /// The calls that have not returned yet (`--call-graph lbr`), which is no history at all.
    CallStack,
}

/// One entry of a branch stack. Most entries are taken branches; see [`Branch::is_taken`].
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Branch {
    /// The branch instruction's address.
    pub from: u64,
    /// Its target.
    pub to: u64,
    /// Cycles since the previous branch; 0 if not measured.
    pub cycles: u16,
    /// Whether it was mispredicted, if the hardware says.
    pub mispredicted: Option<bool>,
    /// Whether execution fell through the branch. Arm's SPE records such branches too.
    pub not_taken: bool,
    /// Whether the branch ran only speculatively, and was undone. AMD's LBR records such branches too.
    pub wrong_path: bool,
    /// The entry's flag word as the format stores it.
    pub raw_flags: u64,
}

impl Branch {
    /// Whether this is an unused slot.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.from == 0 && self.to == 0
    }

    /// Whether the program really jumped from `from` to `to`. Half records, which lack one address, do not count.
    #[inline]
    pub fn is_taken(&self) -> bool {
        self.from != 0 && self.to != 0 && !self.not_taken && !self.wrong_path
    }

    /// `N` for a branch that was not taken, as `perf script` prints it, and `W` for one on a wrong path.
    #[inline]
    pub(crate) fn untaken_letter(&self) -> Option<char> {
        if self.wrong_path { Some('W') } else { self.not_taken.then_some('N') }
    }

    /// `M` for mispredicted, `P` for predicted and `-` for unknown, as `perf script` prints them.
    #[inline]
    pub fn prediction_letter(&self) -> char {
        match self.mispredicted {
            Some(true) => 'M',
            Some(false) => 'P',
            None => '-',
        }
    }
}

/// A file or anonymous memory mapped into an address space.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Mapping<'a> {
    /// The process, or `None` for the kernel and its modules.
    pub pid: Option<i32>,
    /// The first address.
    pub start: u64,
    /// The length in bytes.
    pub length: u64,
    /// The file offset of `start`. For the kernel, the address of the symbol that ends `path`.
    pub file_offset: u64,
    /// The path on the recorded machine, or a name such as `[vdso]` or `[kernel.kallsyms]_text`.
    pub path: &'a str,
    /// The bytes of `path`. They differ from it where they are not UTF-8, and only they find the file.
    pub path_bytes: &'a [u8],
    /// The file's build id; empty if not recorded. Old recordings pad it to 20 bytes with zeros.
    pub build_id: &'a [u8],
    /// Whether it holds code.
    pub executable: bool,
    /// Which file it was, where the recording says. Without a build id, this tells one build from the next.
    pub inode: Option<Inode>,
    /// When it was mapped, unless that was before the recording began.
    pub time: Option<super::Nanos>,
}

/// A file's identity on its file system.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Inode {
    /// The inode's number.
    pub number: u64,
    /// Tells apart the files that have had this number. It is 0 if unknown.
    pub generation: u64,
}
