//! Finds a sample's user callers from the registers and the copy of the stack that were recorded with it.
//!
//! A caller is never guessed. Each step needs a rule from the file's unwind tables, or code that is known to keep
//! a frame pointer, and must arrive in mapped code. Otherwise the stack is cut there, with the reason.

mod arm64;
mod step;
mod x86_64;

use framehop::FrameAddress;
use framehop::aarch64::CacheAarch64;
use framehop::x86_64::CacheX86_64;
use rustc_hash::FxHashMap;

pub(super) use step::Cut;
use step::{Dump, Step, Walk};

use super::spaces::{AddressSpaces, View};
use crate::buffers::Recent;
use crate::record::{Mode, UserState};
use crate::symbols::{Location, PlainFrame};

/// perf's largest dump, of 64 KiB, cannot hold more frames than this.
const MAX_FRAMES: usize = 8192;
/// The cache of steps starts afresh just under a size at which its table, of 7 MB, would double.
const CACHED_STEPS: usize = 114_000;

/// By location, and by whether the thread was interrupted there.
type Steps = FxHashMap<(Location, bool), Step>;
/// By a return address and the layout of its process.
type PlainFrames = Recent<PlainFrame, 4096>;

#[derive(Default)]
pub(super) struct Unwinder {
    /// The recorded machine's architecture, as `uname -m` prints it.
    pub architecture: Option<String>,
    steps: Steps,
    plain_frames: PlainFrames,
    x86_64: Option<CacheX86_64>,
    arm64: Option<CacheAarch64>,
}

/// A sample's addresses, innermost first. Callers are given as return addresses.
#[derive(Default)]
pub(super) struct Callers {
    pub addresses: Vec<u64>,
    /// How many leading addresses are the kernel's.
    pub kernel_frames: usize,
}

impl Unwinder {
    /// Completes a sample's user frames. Says why the stack is cut, if it is.
    pub fn complete(
        &mut self,
        spaces: &mut AddressSpaces,
        view: &View,
        state: &UserState<'_>,
        callers: &mut Callers,
    ) -> Option<Cut> {
        // A recorder that was killed has not said what its machine is, but x86-64 has no register 30.
        let architecture = self.architecture.as_deref();
        let is_arm64 = architecture.map_or(state.register(30).is_some(), |name| arm64::NAMES.contains(&name));
        let is_x86_64 = architecture.map_or(!is_arm64, |name| name == "x86_64");
        let highest = spaces.highest_user_address;
        let mut walker = Walker { steps: &mut self.steps, plain_frames: &mut self.plain_frames, spaces, view, callers };
        let walked = match state.stack {
            None if state.is_64_bit && is_arm64 => {
                walker.add_caller_of_leaf(arm64::Registers::of_link(
                    state,
                    highest,
                    self.arm64.get_or_insert_default(),
                )?);
                return None;
            }
            None => return None,
            Some(_) if !state.is_64_bit => None,
            Some(bytes) if is_arm64 => arm64::Registers::of(state, highest, self.arm64.get_or_insert_default())
                .map(|(registers, pc, start)| walker.walk(registers, pc, Dump { start, bytes })),
            Some(bytes) if is_x86_64 => x86_64::Registers::of(state, self.x86_64.get_or_insert_default())
                .map(|(registers, pc, start)| walker.walk(registers, pc, Dump { start, bytes })),
            Some(_) => None,
        };
        walked.unwrap_or(Err(Cut::Architecture)).err()
    }
}

struct Walker<'a> {
    steps: &'a mut Steps,
    plain_frames: &'a mut PlainFrames,
    spaces: &'a mut AddressSpaces,
    view: &'a View,
    callers: &'a mut Callers,
}

impl Walker<'_> {
    fn walk<W: Walk>(&mut self, mut registers: W, pc: u64, dump: Dump<'_>) -> Result<(), Cut> {
        self.callers.addresses.truncate(self.callers.kernel_frames);
        let mut at = FrameAddress::InstructionPointer(pc);
        let location = self.locate(at);
        // During `exec`, the registers are still those of the program that has just been unmapped.
        if location.is_none() && self.callers.kernel_frames > 0 {
            return Ok(());
        }
        self.callers.addresses.push(pc);
        location.ok_or(Cut::MissingFile)?;
        let mut plain = None;
        for _ in 0..MAX_FRAMES {
            let caller = match plain.and_then(|frame| registers.leave(frame, dump)) {
                None => self.take_step(&mut registers, at, dump)?,
                caller => caller,
            };
            let Some(caller) = caller else { return Ok(()) };
            plain = self.plain_frames.get(self.view.salt ^ caller.address()).filter(|_| caller.is_return_address());
            if plain.is_none() {
                self.locate(caller).ok_or(Cut::NoTable)?;
            }
            // Callers are named by the byte before their address. But a signal interrupts a thread anywhere, and
            // its handler returns to the very start of a function, so those two addresses are moved on by one.
            let is_interrupted = !caller.is_return_address();
            if let Some(last) = self.callers.addresses.last_mut().filter(|_| is_interrupted && at.is_return_address()) {
                *last += 1;
            }
            self.callers.addresses.push(caller.address() + u64::from(is_interrupted));
            at = caller;
        }
        Err(Cut::NoTable)
    }

    #[inline(never)]
    fn take_step<W: Walk>(
        &mut self,
        registers: &mut W,
        at: FrameAddress,
        dump: Dump<'_>,
    ) -> Result<Option<FrameAddress>, Cut> {
        let location = self.locate(at).ok_or(Cut::NoTable)?;
        let step = self.step_from::<W>(location, at);
        let Step::Table(_, _, Some(plain)) = *step else { return registers.take(step, dump) };
        let caller = registers.leave(plain, dump).map_or_else(|| registers.take(step, dump), |caller| Ok(Some(caller)));
        self.plain_frames.insert(self.view.salt ^ at.address(), plain);
        caller
    }

    /// On arm64 a function that calls none keeps its return address in a register, where the kernel's walk of the
    /// frame pointers does not see it. The function's table says whether that is so at the sampled address.
    fn add_caller_of_leaf(&mut self, mut registers: arm64::Registers<'_>) -> Option<()> {
        let leaf = self.callers.kernel_frames;
        let at = FrameAddress::InstructionPointer(*self.callers.addresses.get(leaf)?);
        let location = self.locate(at)?;
        let step = self.step_from::<arm64::Registers<'_>>(location, at);
        let caller = registers.take(step, Dump { start: 0, bytes: &[] }).ok()??;
        self.locate(caller).filter(|_| self.callers.addresses.get(leaf + 1) != Some(&caller.address()))?;
        self.callers.addresses.insert(leaf + 1, caller.address());
        Some(())
    }

    /// `None` unless the address is in the process's code.
    fn locate(&mut self, at: FrameAddress) -> Option<Location> {
        let location = self.spaces.locate(self.view, Mode::User, at.address_for_lookup());
        (!location.is_unmapped() && at.address() >> 63 == 0).then_some(location)
    }

    #[inline]
    fn step_from<W: Walk>(&mut self, location: Location, at: FrameAddress) -> &Step {
        if self.steps.len() == CACHED_STEPS {
            self.steps.clear();
        }
        let is_interrupted = !at.is_return_address();
        let find = || Step::find::<W>(&mut self.spaces.symbols, location, is_interrupted);
        self.steps.entry((location, is_interrupted)).or_insert_with(find)
    }
}
