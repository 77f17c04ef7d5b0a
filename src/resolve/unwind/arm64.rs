//! Walks a stack of arm64.

use framehop::FrameAddress;
use framehop::aarch64::{CacheAarch64, PtrAuthMask, UnwindRegsAarch64, UnwinderAarch64};

use super::step::{Cut, Dump, Step, Walk};
use crate::record::UserState;

/// What perf and simpleperf call the architecture.
pub(super) const NAMES: [&str; 2] = ["aarch64", "arm64"];

/// perf numbers the registers as the architecture does.
const FIRST_CALLEE_SAVED: u32 = 19;
const FRAME_POINTER: u32 = 29;
const LINK_REGISTER: u32 = 30;
const STACK_POINTER: u32 = 31;
const PROGRAM_COUNTER: u32 = 32;
/// Where the kernel's `rt_sigframe` has the interrupted thread's registers, which follow in the same order.
const REGISTERS_IN_SIGNAL_FRAME: u64 = 312;

pub(super) struct Registers<'a> {
    values: UnwindRegsAarch64,
    cache: &'a mut CacheAarch64,
}

/// Pointer authentication signs a return address in the bits above those that any user address has.
fn address_mask(highest_address: u64) -> PtrAuthMask {
    PtrAuthMask::from_max_known_address(highest_address.max(1 << 38))
}

/// The registers that `register` gives by number, and the program counter.
fn values_of(mask: PtrAuthMask, register: impl Fn(u32) -> Option<u64>) -> Option<(UnwindRegsAarch64, u64)> {
    let [link, stack, frame] = [LINK_REGISTER, STACK_POINTER, FRAME_POINTER].map(&register);
    let mut values = UnwindRegsAarch64::new_with_ptr_auth_mask(mask, link?, stack?, frame?);
    (FIRST_CALLEE_SAVED..FRAME_POINTER).for_each(|number| values.set_callee_saved(number as u16, register(number)));
    Some((values, register(PROGRAM_COUNTER)?))
}

impl<'a> Registers<'a> {
    /// The registers, the program counter and the stack pointer.
    pub fn of(state: &UserState<'_>, highest_address: u64, cache: &'a mut CacheAarch64) -> Option<(Self, u64, u64)> {
        let (values, pc) = values_of(address_mask(highest_address), |number| state.register(number))?;
        Some((Registers { values, cache }, pc, state.register(STACK_POINTER)?))
    }

    /// Registers of which only the link register is known.
    pub fn of_link(state: &UserState<'_>, highest_address: u64, cache: &'a mut CacheAarch64) -> Option<Self> {
        let link = state.register(LINK_REGISTER)?;
        let values = UnwindRegsAarch64::new_with_ptr_auth_mask(address_mask(highest_address), link, 16, 32);
        Some(Registers { values, cache })
    }
}

impl Walk for Registers<'_> {
    /// `add x29, sp, #n`, of which `mov x29, sp` is one form.
    fn keeps_frame_pointer(prologue: &[u8]) -> bool {
        prologue.as_chunks().0.iter().any(|code| u32::from_le_bytes(*code) & 0xffc0_03ff == 0x9100_03fd)
    }

    /// `mov x8, #139` and `svc #0`, which call `rt_sigreturn`.
    fn is_signal_return(code: &[u8]) -> bool {
        code == [0x68, 0x11, 0x80, 0xd2, 0x01, 0x00, 0x00, 0xd4]
    }

    fn take(&mut self, step: &Step, dump: Dump<'_>) -> Result<Option<FrameAddress>, Cut> {
        let (table, at) = match *step {
            Step::Table(ref table, at, _) => (Some(&**table), at),
            // Without a table, framehop follows the frame pointer, whatever the address.
            Step::FramePointer | Step::PythonTrampoline => {
                dump.follow(self.values.fp(), self.values.sp())?;
                (None, FrameAddress::InstructionPointer(0))
            }
            Step::Frameless => return Ok(FrameAddress::from_return_address(self.values.lr())),
            Step::SignalReturn => {
                let saved = self.values.sp().wrapping_add(REGISTERS_IN_SIGNAL_FRAME);
                let register = |number: u32| dump.word(saved.wrapping_add(8 * u64::from(number))).ok();
                let (values, pc) = values_of(self.values.lr_mask(), register).ok_or(Cut::SmallDump)?;
                self.values = values;
                return Ok(Some(FrameAddress::InstructionPointer(pc)));
            }
            Step::Outermost => return Ok(None),
            Step::Stop(cut) => return Err(cut),
        };
        let read = &mut |address: u64| dump.word(address).map_err(drop);
        let caller = UnwinderAarch64::unwind_frame_with_module(table, at, &mut self.values, self.cache, read);
        caller.map_err(|error| dump.cut_by(error))
    }
}
