//! Walks a stack of x86-64.

use framehop::FrameAddress;
use framehop::x86_64::{CacheX86_64, Reg, UnwindRegsX86_64, UnwinderX86_64};

use super::step::{Cut, Dump, Step, Walk};
use crate::record::UserState;
use crate::symbols::PlainFrame;

/// perf's numbers for the registers.
const FRAME_POINTER: u32 = 6;
const STACK_POINTER: u32 = 7;
const INSTRUCTION_POINTER: u32 = 8;
const FROM_0: [Reg; 6] = [Reg::RAX, Reg::RBX, Reg::RCX, Reg::RDX, Reg::RSI, Reg::RDI];
const FROM_16: [Reg; 8] = [Reg::R8, Reg::R9, Reg::R10, Reg::R11, Reg::R12, Reg::R13, Reg::R14, Reg::R15];

pub(super) struct Registers<'a> {
    values: UnwindRegsX86_64,
    cache: &'a mut CacheX86_64,
}

impl<'a> Registers<'a> {
    /// The registers, the instruction pointer and the stack pointer.
    pub fn of(state: &UserState<'_>, cache: &'a mut CacheX86_64) -> Option<(Self, u64, u64)> {
        let (pc, stack_pointer) = (state.register(INSTRUCTION_POINTER)?, state.register(STACK_POINTER)?);
        let mut values = UnwindRegsX86_64::new(pc, stack_pointer, state.register(FRAME_POINTER)?);
        for (number, register) in (0..).zip(FROM_0).chain((16..).zip(FROM_16)) {
            state.register(number).into_iter().for_each(|value| values.set(register, value));
        }
        Some((Registers { values, cache }, pc, stack_pointer))
    }
}

impl Walk for Registers<'_> {
    /// `push rbp`, and then `mov rbp, rsp` in either of its encodings.
    fn keeps_frame_pointer(prologue: &[u8]) -> bool {
        let is_move = |code: &[u8]| matches!(code, [0x48, 0x89, 0xe5] | [0x48, 0x8b, 0xec]);
        prologue.iter().position(|&byte| byte == 0x55).is_some_and(|push| prologue[push..].windows(3).any(is_move))
    }

    /// The C library describes its signal frames in its tables.
    fn is_signal_return(_: &[u8]) -> bool {
        false
    }

    #[inline]
    fn leave(&mut self, frame: PlainFrame, dump: Dump<'_>) -> Option<FrameAddress> {
        let (stack_pointer, frame_pointer) = (self.values.sp(), self.values.bp());
        let base = if frame.uses_frame_pointer { frame_pointer } else { stack_pointer };
        let top = base.checked_add(frame.size.into()).filter(|&top| top > stack_pointer)?;
        let below_top = |bytes: u16| dump.word(top.wrapping_sub(bytes.into())).ok();
        let saved = frame.saved_frame_pointer.map_or(Some(frame_pointer), |bytes| below_top(bytes.get()))?;
        let caller = FrameAddress::from_return_address(below_top(8)?)?;
        self.values.set_ip(caller.address());
        self.values.set_sp(top);
        self.values.set_bp(saved);
        Some(caller)
    }

    fn take(&mut self, step: &Step, dump: Dump<'_>) -> Result<Option<FrameAddress>, Cut> {
        let (stack_pointer, frame_pointer) = (self.values.sp(), self.values.bp());
        // Where the return address is, and the caller's frame pointer.
        let (slot, frame_pointer) = match *step {
            Step::Table(ref table, at, _) => {
                let read = &mut |address: u64| dump.word(address).map_err(drop);
                let caller =
                    UnwinderX86_64::unwind_frame_with_module(Some(table), at, &mut self.values, self.cache, read);
                return caller.map_err(|error| dump.cut_by(error));
            }
            Step::FramePointer => (frame_pointer.wrapping_add(8), dump.follow(frame_pointer, stack_pointer)?),
            Step::Frameless => (stack_pointer, frame_pointer),
            // A trampoline takes one word. Newer ones save the frame pointer there, and older ones leave it alone.
            Step::PythonTrampoline if frame_pointer == stack_pointer => {
                (stack_pointer.wrapping_add(8), dump.word(stack_pointer)?)
            }
            Step::PythonTrampoline => (stack_pointer.wrapping_add(8), frame_pointer),
            Step::Outermost => return Ok(None),
            Step::SignalReturn => return Err(Cut::NoTable),
            Step::Stop(cut) => return Err(cut),
        };
        let caller = dump.word(slot)?;
        self.values = UnwindRegsX86_64::new(caller, slot.wrapping_add(8), frame_pointer);
        FrameAddress::from_return_address(caller).map(Some).ok_or(Cut::NoTable)
    }
}

#[cfg(all(test, target_os = "linux", target_arch = "x86_64"))]
mod tests {
    use super::*;
    use crate::record::Mapping;
    use crate::symbols::{Detail, Location, SymbolOptions, Symbols};

    #[test]
    fn a_plain_frame_is_left_as_framehop_leaves_it() {
        let options = SymbolOptions { symfs: Some("/".into()), ..SymbolOptions::default() };
        let (mut symbols, path) = (Symbols::new(options, Detail::Functions, false), "/proc/self/exe");
        let (module, _) = symbols.add_file(&Mapping { path, path_bytes: path.as_bytes(), ..Mapping::default() });
        let code = *symbols.binary(module).unwrap().segments().iter().find(|segment| segment.executable).unwrap();
        let bytes = Vec::from_iter((1..=1 << 14).flat_map(|word: u64| (word << 16).to_le_bytes()));
        let (dump, mut cache) = (Dump { start: 1 << 20, bytes: &bytes }, CacheX86_64::default());
        let mut seen = [0; 3];
        for offset in (code.offset..code.offset + code.file_size).step_by(code.file_size as usize / 5000) {
            let step = Step::find::<Registers<'_>>(&mut symbols, Location { module, offset }, false);
            let Step::Table(_, _, Some(plain)) = step else { continue };
            let values = UnwindRegsX86_64::new(1, dump.start + 256, dump.start + 4096);
            let mut registers = Registers { values, cache: &mut cache };
            let Some(caller) = registers.leave(plain, dump) else { continue };
            let quick = std::mem::replace(&mut registers.values, values);
            assert_eq!(registers.take(&step, dump), Ok(Some(caller)), "{plain:?}");
            assert_eq!((registers.values.sp(), registers.values.bp()), (quick.sp(), quick.bp()), "{plain:?}");
            seen[if plain.uses_frame_pointer { 2 } else { plain.saved_frame_pointer.is_some().into() }] += 1;
        }
        assert!(seen.iter().all(|&frames| frames > 0), "{seen:?}");
    }
}
