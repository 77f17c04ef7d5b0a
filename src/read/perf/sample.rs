//! The fields of a sample record.

use super::attr::{Attr, field};
use crate::read::fields::{Fields, Order};
use crate::record::{BlockDetails, BlockRow, Branch, BranchKind, Mode, UserState, Wants};

/// The bits of `branch_sample_type`.
const BRANCH_ANY: u64 = 1 << 3;
/// The bits that keep only some kinds of branch: calls, returns, conditions, indirect jumps and transactions.
const BRANCH_FILTERS: u64 = 0x37f0;
const BRANCH_CALL_STACK: u64 = 1 << 11;
const BRANCH_HW_INDEX: u64 = 1 << 17;
pub const BRANCH_COUNTERS: u64 = 1 << 19;
/// The value of a branch entry's `spec` field for a branch that was undone.
const WRONG_PATH: u64 = 1;
/// The bits of a register dump's ABI word for a 64-bit program, and for vector registers after the general ones.
const ABI_64: u64 = 1 << 1;
const ABI_SIMD: u64 = 1 << 2;

/// In a call chain, a value from here up is a marker that says whether kernel or user frames follow.
pub const FIRST_MARKER: u64 = -4095i64 as u64;
const KERNEL_MARKER: u64 = -128i64 as u64;
pub const USER_MARKER: u64 = -512i64 as u64;
/// What follows this marker is a cookie, not a frame.
pub const DEFERRED_MARKER: u64 = -640i64 as u64;

#[inline]
pub fn call_chain<'a>(attr: &Attr, fields: &mut Fields<'a>) -> Option<&'a [[u8; 8]]> {
    let frames = if attr.has(field::CALLCHAIN) { fields.u64()? } else { 0 };
    fields.words(frames)
}

/// A tracepoint's fields, which follow the call chain.
#[inline]
fn payload<'a>(attr: &Attr, fields: &mut Fields<'a>) -> Option<&'a [u8]> {
    let length = if attr.has(field::RAW) { fields.u32()? } else { 0 };
    fields.bytes(length.into())
}

/// The words of the branch entries, which follow the call chain and the payload.
#[inline]
pub fn branch_words<'a>(attr: &Attr, fields: &mut Fields<'a>) -> Option<&'a [[u8; 8]]> {
    payload(attr, fields)?;
    if !attr.has(field::BRANCH_STACK) {
        return Some(&[]);
    }
    let entries = fields.u64()?;
    // A sample with no branch data at all has no index either, and then may end here.
    if attr.branch_sample_type & BRANCH_HW_INDEX != 0 && (entries > 0 || !fields.rest().is_empty()) {
        fields.u64()?;
    }
    fields.words(entries.checked_mul(3)?)
}

/// A sample's user registers and stack dump, as they are stored.
#[derive(Clone, Copy)]
pub struct UserFields<'a> {
    /// 0 if the thread has no user code.
    pub abi: u64,
    registers: &'a [[u8; 8]],
    /// The part of the dump that the kernel filled.
    stack: Option<&'a [u8]>,
    /// How many bytes of the sample follow that part.
    pub bytes_after: usize,
}

impl<'a> UserFields<'a> {
    pub fn state(&self, attr: &Attr, order: Order, registers: &'a mut Vec<u64>) -> UserState<'a> {
        registers.extend(self.registers.iter().map(|word| order.word(*word)));
        UserState { is_64_bit: self.abi & ABI_64 != 0, mask: attr.user_registers, registers, stack: self.stack }
    }
}

/// The user registers and stack dump, which follow `entries` branch entries.
/// A sample may end within its dump, since the intake cuts off what the kernel did not fill.
pub fn user_fields<'a>(attr: &Attr, entries: usize, fields: &mut Fields<'a>) -> Option<UserFields<'a>> {
    if attr.branch_sample_type & BRANCH_COUNTERS != 0 {
        fields.words(entries as u64)?;
    }
    let abi = if attr.has(field::REGS_USER) { fields.u64()? } else { 0 };
    let registers = fields.words(if abi == 0 { 0 } else { attr.user_registers.count_ones().into() })?;
    if abi & ABI_SIMD != 0 {
        let vector_words = fields.u64()?.checked_mul(fields.u64()?)?;
        let predicate_words = fields.u64()?.checked_mul(fields.u64()?)?;
        fields.words(vector_words.checked_add(predicate_words)?)?;
    }
    let room = if attr.has(field::STACK_USER) { Some(fields.u64()?) } else { None };
    let rest = fields.rest();
    let stack = room.map(|room| match room {
        0 => &[][..],
        _ => fields.bytes(room).and_then(|dump| dump.get(..fields.u64()? as usize)).unwrap_or(rest),
    });
    Some(UserFields { abi, registers, stack, bytes_after: rest.len() - stack.map_or(0, <[u8]>::len) })
}

/// The weight, which follows the user fields.
fn weight(attr: &Attr, fields: &mut Fields<'_>) -> Option<u64> {
    // The struct's first member, the latency, is the word's low half in either byte order.
    fields.u64().map(|word| if attr.has(field::WEIGHT_STRUCT) { word & u64::from(u32::MAX) } else { word })
}

pub fn branch_kind(attr: &Attr) -> BranchKind {
    match attr.branch_sample_type {
        bits if bits & BRANCH_CALL_STACK != 0 => BranchKind::CallStack,
        // Stacks made from a hardware trace state no filter.
        bits if bits & BRANCH_ANY != 0 || bits & BRANCH_FILTERS == 0 => BranchKind::All,
        _ => BranchKind::Filtered,
    }
}

#[inline]
fn decode_branches(attr: &Attr, words: &[[u8; 8]], order: Order, branches: &mut Vec<Branch>) {
    // perf marks every branch that it decodes from a CoreSight trace as predicted, though the trace does not say.
    // Of the stacks that perf decodes, only those of Arm's SPE have real predictions, and they have cycles too.
    let is_from_trace = attr.branch_sample_type & (BRANCH_ANY | BRANCH_FILTERS) == 0;
    branches.clear();
    branches.extend(words.as_chunks().0.iter().map(|&[from, to, flags]| {
        let flags = order.word(flags);
        let cycles = order.bitfield(flags, 4, 16) as u16;
        let mispredicted = order.bitfield(flags, 0, 1) == 1;
        let predicted = order.bitfield(flags, 1, 1) == 1 && (!is_from_trace || cycles > 0);
        Branch {
            from: order.word(from),
            to: order.word(to),
            cycles,
            mispredicted: (mispredicted | predicted).then_some(mispredicted),
            not_taken: order.bitfield(flags, 33, 1) == 1,
            wrong_path: order.bitfield(flags, 24, 2) == WRONG_PATH,
            raw_flags: flags,
        }
    }));
}

/// Appends the chain's frames, and returns how many of them are the kernel's.
#[inline(always)]
fn decode_stack(chain: &[[u8; 8]], order: Order, mode: Mode, frames: &mut Vec<u64>) -> usize {
    let (first, mut in_kernel, mut kernel_frames) = (frames.len(), mode == Mode::Kernel, 0);
    for word in chain {
        match order.word(*word) {
            address @ ..FIRST_MARKER => {
                frames.push(address);
                kernel_frames += usize::from(in_kernel);
            }
            DEFERRED_MARKER => break,
            marker => in_kernel = marker == KERNEL_MARKER && kernel_frames == frames.len() - first,
        }
    }
    kernel_frames
}

#[inline(always)]
pub fn mode(misc: u16) -> Mode {
    use Mode::*;
    static MODES: [Mode; 8] = [Unknown, Kernel, User, Hypervisor, GuestKernel, GuestUser, Unknown, Unknown];
    MODES[usize::from(misc & 7)]
}

/// The last of a sample's fields that a sink needs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Needs {
    Counts,
    Chain,
    /// The payload or the branches.
    Branches,
    UserState,
    Weight,
}

impl Needs {
    #[inline]
    pub fn of(attr: &Attr, wants: Wants) -> Self {
        if attr.wants_only_counts { Needs::Counts } else { Needs::of_any_event(attr, wants) }
    }

    #[inline]
    pub fn of_any_event(attr: &Attr, wants: Wants) -> Self {
        if wants.weights && attr.has(field::WEIGHT | field::WEIGHT_STRUCT) {
            Needs::Weight
        } else if wants.stacks && attr.has(field::REGS_USER) {
            Needs::UserState
        } else if attr.has(field::BRANCH_STACK)
            && (wants.branches || wants.stacks && branch_kind(attr) == BranchKind::CallStack)
            || wants.payloads && attr.has(field::RAW)
        {
            Needs::Branches
        } else if wants.stacks && attr.has(field::CALLCHAIN) {
            Needs::Chain
        } else {
            Needs::Counts
        }
    }
}

/// Decodes the fields that follow samples' counts.
pub struct Tails<'a, 'b> {
    pub wants: Wants,
    /// The stacks of all samples so far.
    pub frames: &'a mut Vec<u64>,
    pub payloads: &'a mut Vec<u8>,
    /// The branch entries of the latest sample that needed any.
    pub branches: &'a mut Vec<Branch>,
    pub user: Option<UserFields<'b>>,
}

impl<'b> Tails<'_, 'b> {
    /// Fills in a sample's stack and weight. Gives `None` if the fields end too soon.
    #[inline(always)]
    pub fn decode(
        &mut self,
        attr: &Attr,
        mut fields: Fields<'b>,
        row: &BlockRow,
        details: &mut BlockDetails,
    ) -> Option<()> {
        let Tails { wants, ref mut frames, ref mut branches, .. } = *self;
        let (needs, first) = (Needs::of(attr, wants), frames.len());
        if needs == Needs::Counts {
            return Some(());
        }
        let chain = call_chain(attr, &mut fields)?;
        if wants.stacks {
            details.kernel_frames = decode_stack(chain, fields.order, row.mode, frames);
        }
        if needs >= Needs::Branches {
            if wants.payloads {
                let start = self.payloads.len();
                self.payloads.extend_from_slice(payload(attr, &mut { fields })?);
                details.payload = start..self.payloads.len();
            }
            match branch_words(attr, &mut fields)? {
                [] => branches.clear(),
                words => decode_branches(attr, words, fields.order, branches),
            }
            if !branches.is_empty() && wants.stacks && branch_kind(attr) == BranchKind::CallStack {
                use_calls(branches, row, &mut details.kernel_frames, frames, first);
            }
        }
        details.stack = first..frames.len();
        if needs >= Needs::UserState {
            let user = user_fields(attr, branches.len(), &mut fields)?;
            details.weight = (needs == Needs::Weight).then(|| weight(attr, &mut fields)).flatten();
            self.user = Some(user).filter(|user| wants.stacks && user.abi != 0);
        }
        Some(())
    }
}

/// Replaces the user callers of the stack that begins at `first` with those that the branch hardware kept.
fn use_calls(calls: &[Branch], row: &BlockRow, kernel_frames: &mut usize, frames: &mut Vec<u64>, first: usize) {
    frames.truncate(first + *kernel_frames + 1);
    if frames.len() == first {
        frames.push(row.pc);
        *kernel_frames = usize::from(row.mode == Mode::Kernel);
    }
    if frames.len() == first + *kernel_frames {
        frames.push(calls[0].to);
    }
    // Callers are looked up one byte back, as return addresses are.
    frames.extend(calls.iter().filter(|call| !call.is_empty()).map(|call| call.from.wrapping_add(1)));
}
