//! The fields of a sample record.

use super::attr::{Attr, field};
use crate::read::fields::{Fields, Order};
use crate::record::{Branch, BranchKind, Mode, Sample, Wants};

/// The bits of `read_format`.
pub mod read_format {
    pub const ENABLED: u64 = 1 << 0;
    pub const RUNNING: u64 = 1 << 1;
    pub const ID: u64 = 1 << 2;
    pub const GROUP: u64 = 1 << 3;
    pub const LOST: u64 = 1 << 4;
}

/// The bits of `branch_sample_type`.
const BRANCH_ANY: u64 = 1 << 3;
const BRANCH_CALL_STACK: u64 = 1 << 11;
const BRANCH_HW_INDEX: u64 = 1 << 17;
const BRANCH_COUNTERS: u64 = 1 << 19;

/// Call chains hold markers, from here up, that say whose frames follow.
const FIRST_MARKER: u64 = -4095i64 as u64;
const KERNEL_MARKER: u64 = -128i64 as u64;
/// What follows this marker is a cookie, not a frame.
const DEFERRED_MARKER: u64 = -640i64 as u64;

/// How a sample's counter values are laid out, counted in words.
#[derive(Debug, Clone, Copy)]
pub struct ReadLayout {
    is_group: bool,
    /// Either follows the first word: a group's size, or a lone counter's value.
    has_both_times: bool,
    /// Where the first value is, and how far the next is from it.
    first: usize,
    stride: usize,
    /// How far an id is from its value.
    id: Option<usize>,
}

impl ReadLayout {
    pub fn of(read_format: u64) -> Self {
        let has = |bit: u64| usize::from(read_format & bit != 0);
        let times = has(read_format::ENABLED) + has(read_format::RUNNING);
        let is_group = has(read_format::GROUP) == 1;
        let (first, id) = if is_group { (1 + times, 1) } else { (0, 1 + times) };
        let stride = id + has(read_format::ID) + has(read_format::LOST);
        let id = (has(read_format::ID) == 1).then_some(id);
        ReadLayout { is_group, has_both_times: times == 2, first, stride, id }
    }
}

/// The cumulative counter values in a sample.
#[derive(Debug, Clone, Copy)]
pub struct Reading<'a> {
    pub members: usize,
    words: &'a [[u8; 8]],
    layout: ReadLayout,
    order: Order,
}

impl<'a> Reading<'a> {
    #[inline(always)]
    pub fn parse(attr: &Attr, fields: &mut Fields<'a>) -> Option<Self> {
        let layout = attr.read;
        // No record has room for more.
        let members = if layout.is_group { u16::try_from(fields.at(0)?.u64()?).ok()?.into() } else { 1 };
        let words = fields.bytes(8 * (layout.first + members * layout.stride) as u64)?.as_chunks().0;
        Some(Reading { members, words, layout, order: fields.order })
    }

    /// The enabled and the running time.
    #[inline(always)]
    pub fn times(&self) -> Option<(u64, u64)> {
        self.layout.has_both_times.then(|| (self.order.word(self.words[1]), self.order.word(self.words[2])))
    }

    /// 0 past its last member.
    #[inline(always)]
    pub fn value(&self, member: usize) -> u64 {
        self.words.get(self.layout.first + member * self.layout.stride).map_or(0, |word| self.order.word(*word))
    }

    #[inline(always)]
    pub fn id(&self, member: usize) -> Option<u64> {
        Some(self.order.word(*self.words.get(self.layout.first + member * self.layout.stride + self.layout.id?)?))
    }
}

#[inline]
pub fn call_chain<'a>(attr: &Attr, fields: &mut Fields<'a>) -> Option<&'a [[u8; 8]]> {
    let frames = if attr.has(field::CALLCHAIN) { fields.u64()? } else { 0 };
    fields.words(frames)
}

/// The words of the branch entries, which follow the call chain.
#[inline]
pub fn branch_words<'a>(attr: &Attr, fields: &mut Fields<'a>) -> Option<&'a [[u8; 8]]> {
    if attr.has(field::RAW) {
        let length = fields.u32()?;
        fields.bytes(length.into())?;
    }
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

/// The weight, which follows `entries` branch entries.
fn weight(attr: &Attr, entries: usize, fields: &mut Fields<'_>) -> Option<u64> {
    if attr.branch_sample_type & BRANCH_COUNTERS != 0 {
        fields.words(entries as u64)?;
    }
    if attr.has(field::REGS_USER) && fields.u64()? != 0 {
        fields.words(attr.user_registers)?;
    }
    if attr.has(field::STACK_USER) {
        let length = fields.u64()?;
        fields.bytes(if length == 0 { 0 } else { length.checked_add(8)? })?;
    }
    // The struct's first member, the latency, is the word's low half in either byte order.
    fields.u64().map(|word| if attr.has(field::WEIGHT_STRUCT) { word & u64::from(u32::MAX) } else { word })
}

pub fn branch_kind(attr: &Attr) -> BranchKind {
    match attr.branch_sample_type {
        bits if bits & BRANCH_CALL_STACK != 0 => BranchKind::CallStack,
        // Stacks made from a hardware trace state no filter.
        bits if bits & BRANCH_ANY != 0 || bits & 0x1_37f0 == 0 => BranchKind::All,
        _ => BranchKind::Filtered,
    }
}

#[inline]
fn decode_branches(words: &[[u8; 8]], order: Order, branches: &mut Vec<Branch>) {
    branches.clear();
    branches.extend(words.as_chunks().0.iter().map(|&[from, to, flags]| {
        let flags = order.word(flags);
        let (mispredicted, predicted) = (order.bitfield(flags, 0, 1) == 1, order.bitfield(flags, 1, 1) == 1);
        Branch {
            from: order.word(from),
            to: order.word(to),
            cycles: order.bitfield(flags, 4, 16) as u16,
            mispredicted: (mispredicted | predicted).then_some(mispredicted),
            raw_flags: flags,
        }
    }));
}

/// Fills `stack` with the chain's frames, and returns how many of them are the kernel's.
#[inline]
fn decode_stack(chain: &[[u8; 8]], order: Order, mode: Mode, stack: &mut Vec<u64>) -> usize {
    let (mut in_kernel, mut kernel_frames) = (mode == Mode::Kernel, 0);
    for word in chain {
        match order.word(*word) {
            DEFERRED_MARKER => break,
            marker @ FIRST_MARKER.. => in_kernel = marker == KERNEL_MARKER && kernel_frames == stack.len(),
            address => {
                stack.push(address);
                kernel_frames += usize::from(in_kernel);
            }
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
    Branches,
    Weight,
}

impl Needs {
    #[inline]
    pub fn of(attr: &Attr, wants: Wants) -> Self {
        if wants.weights && attr.has(field::WEIGHT | field::WEIGHT_STRUCT) {
            Needs::Weight
        } else if attr.has(field::BRANCH_STACK)
            && (wants.branches || wants.stacks && branch_kind(attr) == BranchKind::CallStack)
        {
            Needs::Branches
        } else if wants.stacks && attr.has(field::CALLCHAIN) {
            Needs::Chain
        } else {
            Needs::Counts
        }
    }
}

/// Decodes the fields that follow a sample's counts, into buffers that are used again.
#[derive(Debug, Default)]
pub struct Tail {
    stack: Vec<u64>,
    branches: Vec<Branch>,
}

impl Tail {
    /// Fills in the sample's stack and weight, and gives its branch entries if it has that field.
    pub fn decode<'a>(
        &'a mut self,
        attr: &Attr,
        mut fields: Fields<'_>,
        wants: Wants,
        sample: &mut Sample<'a>,
    ) -> Option<&'a [Branch]> {
        let (needs, chain) = (Needs::of(attr, wants), call_chain(attr, &mut fields)?);
        self.stack.clear();
        if wants.stacks {
            sample.kernel_frames = decode_stack(chain, fields.order, sample.mode, &mut self.stack);
        }
        if needs >= Needs::Branches {
            decode_branches(branch_words(attr, &mut fields)?, fields.order, &mut self.branches);
            if wants.stacks && branch_kind(attr) == BranchKind::CallStack && !self.branches.is_empty() {
                self.use_calls(sample);
            }
        }
        if needs == Needs::Weight {
            sample.weight = weight(attr, self.branches.len(), &mut fields);
        }
        sample.stack = &self.stack;
        (needs >= Needs::Branches && attr.has(field::BRANCH_STACK)).then_some(&self.branches)
    }

    /// Replaces the stack's user callers with those that the branch hardware kept.
    fn use_calls(&mut self, sample: &mut Sample<'_>) {
        self.stack.truncate(sample.kernel_frames + 1);
        if self.stack.is_empty() {
            self.stack.push(sample.pc);
            sample.kernel_frames = usize::from(sample.mode == Mode::Kernel);
        }
        if self.stack.len() == sample.kernel_frames {
            self.stack.push(self.branches[0].to);
        }
        // Callers are looked up one byte back, as return addresses are.
        self.stack.extend(self.branches.iter().filter(|call| !call.is_empty()).map(|call| call.from.wrapping_add(1)));
    }
}
