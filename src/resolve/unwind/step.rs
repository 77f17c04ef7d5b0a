//! One step of a walk up a stack: from the code at an address to its caller.

use framehop::FrameAddress;

use crate::symbols::{Location, ModuleKind, PlainFrame, Symbols, UnwindModule, VDSO};

/// A function sets its frame pointer up within so many bytes.
const PROLOGUE_BYTES: u64 = 64;
/// The loader's first code has no unwind table, and ends within so many bytes of its entry point.
const ENTRY_BYTES: u64 = 128;

/// Why a stack ends before its outermost caller.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::resolve) enum Cut {
    SmallDump,
    MissingFile,
    NoTable,
    /// The dump is of a 32-bit program, or of another architecture than x86-64 and arm64.
    Architecture,
}

/// How to get from the code at one address to its caller.
#[derive(Clone)]
pub(super) enum Step {
    /// By a table's rule, for this linked address. A plain rule is also given by itself.
    Table(UnwindModule, FrameAddress, Option<PlainFrame>),
    FramePointer,
    /// The code has put nothing on the stack, as in a PLT stub.
    Frameless,
    /// The body of a trampoline of `python -X perf`.
    PythonTrampoline,
    /// The code that a signal handler returns to, where it has no table.
    SignalReturn,
    Outermost,
    Stop(Cut),
}

/// The recorded part of a stack.
#[derive(Clone, Copy)]
pub(super) struct Dump<'a> {
    pub start: u64,
    pub bytes: &'a [u8],
}

impl Dump<'_> {
    pub fn word(self, address: u64) -> Result<u64, Cut> {
        let offset = address.checked_sub(self.start).ok_or(Cut::NoTable)?;
        let word = usize::try_from(offset).ok().and_then(|offset| self.bytes.get(offset..)?.first_chunk());
        word.map(|word| u64::from_le_bytes(*word)).ok_or(Cut::SmallDump)
    }

    /// The caller's frame pointer, which a frame pointer points at.
    pub fn follow(self, frame_pointer: u64, stack_pointer: u64) -> Result<u64, Cut> {
        // Threads have stacks of 8 MB by default. A value further away than that is no frame pointer.
        let is_plausible = frame_pointer.is_multiple_of(8) && frame_pointer.wrapping_sub(stack_pointer) < 8 << 20;
        if is_plausible { self.word(frame_pointer) } else { Err(Cut::NoTable) }
    }

    /// What framehop's failure means.
    pub fn cut_by(self, error: framehop::Error) -> Cut {
        match error {
            framehop::Error::CouldNotReadStack(address) => self.word(address).err().unwrap_or(Cut::NoTable),
            _ => Cut::NoTable,
        }
    }
}

/// The registers of one architecture, while a stack is walked.
pub(super) trait Walk {
    /// Whether the start of a function sets a frame pointer up.
    fn keeps_frame_pointer(prologue: &[u8]) -> bool;
    /// Whether this code returns from a signal handler, and needs [`Step::SignalReturn`].
    fn is_signal_return(code: &[u8]) -> bool;
    /// Moves to the caller, and gives its address. `None` is the end of a whole stack.
    fn take(&mut self, step: &Step, dump: Dump<'_>) -> Result<Option<FrameAddress>, Cut>;
    /// The same for a plain frame, several times as fast. It changes nothing and gives `None` where anything is unusual.
    fn leave(&mut self, _: PlainFrame, _: Dump<'_>) -> Option<FrameAddress> {
        None
    }
}

impl Step {
    /// The step from a location. Unless the thread was interrupted there, it is the last byte of a call.
    #[inline(never)]
    pub fn find<W: Walk>(symbols: &mut Symbols, location: Location, is_interrupted: bool) -> Step {
        if matches!(symbols.module(location.module).kind, ModuleKind::Generated { .. }) {
            // JITs keep frame pointers for profilers, except for Python, whose trampolines are all alike.
            let trampoline = symbols.symbol(location).filter(|symbol| symbol.name().starts_with("py::"));
            return match trampoline.map(|symbol| [symbol.extent.start, symbol.extent.end - 1]) {
                Some(first_and_last) if is_interrupted && first_and_last.contains(&location.offset) => Step::Frameless,
                Some(_) => Step::PythonTrampoline,
                None => Step::FramePointer,
            };
        }
        let is_vdso = symbols.module(location.module).path == VDSO;
        let Some(binary) = symbols.binary(location.module) else { return Step::Stop(Cut::MissingFile) };
        let Some(address) = binary.address_of(location.offset) else { return Step::Stop(Cut::NoTable) };
        let table = binary.unwind_table(address, is_interrupted);
        // Older kernels give the vDSO's signal return a table that skips the interrupted function.
        let next = location.offset + u64::from(!is_interrupted);
        if (is_vdso || table.is_none()) && binary.code(next, 8).is_some_and(|code| W::is_signal_return(&code)) {
            return Step::SignalReturn;
        }
        if let Some((table, plain)) = table {
            let as_return = FrameAddress::from_return_address(address.wrapping_add(1)).filter(|_| !is_interrupted);
            return Step::Table(table.clone(), as_return.unwrap_or(FrameAddress::InstructionPointer(address)), plain);
        }
        if address.wrapping_sub(binary.entry_point()) < ENTRY_BYTES && binary.entry_point() != 0 {
            return Step::Outermost;
        }
        let function = binary.function_at(address);
        if function.is_none() && is_interrupted && binary.stub_at(address).is_some() {
            return Step::Frameless;
        }
        let Some((extent, name)) = function else { return Step::Stop(Cut::NoTable) };
        let bytes_before = address - extent.start;
        let length = if is_vdso { bytes_before } else { bytes_before.min(PROLOGUE_BYTES) };
        let prologue = binary.code(location.offset.wrapping_sub(bytes_before), length);
        // V8's built-in functions run in the frames of the generated code that jumps to them.
        if name.starts_with(b"Builtins_") || prologue.is_some_and(|prologue| W::keeps_frame_pointer(&prologue)) {
            Step::FramePointer
        } else if is_interrupted && (is_vdso || name.ends_with(b"clone3")) {
            // The vDSO of arm64 has no tables, and each of its functions has either a frame pointer or no frame.
            // glibc leaves the system call of `clone3` out of its tables, and has pushed nothing by then.
            Step::Frameless
        } else {
            Step::Stop(Cut::NoTable)
        }
    }
}
