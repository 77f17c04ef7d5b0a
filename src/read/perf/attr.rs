//! `perf_event_attr`: what each event counts, how its records are laid out, and which ids belong to it.

use rustc_hash::FxHashMap;

use super::kind;
use crate::events::AttrCode;
use crate::events::kind::{SOFTWARE, TRACEPOINT};
use crate::read::fields::{Fields, Order, Words};
use crate::record::{Nanos, Origin, Task};

/// The bits of `sample_type`.
pub mod field {
    pub const IP: u64 = 1 << 0;
    pub const TID: u64 = 1 << 1;
    pub const TIME: u64 = 1 << 2;
    pub const ADDR: u64 = 1 << 3;
    pub const READ: u64 = 1 << 4;
    pub const CALLCHAIN: u64 = 1 << 5;
    pub const ID: u64 = 1 << 6;
    pub const CPU: u64 = 1 << 7;
    pub const PERIOD: u64 = 1 << 8;
    pub const STREAM_ID: u64 = 1 << 9;
    pub const RAW: u64 = 1 << 10;
    pub const BRANCH_STACK: u64 = 1 << 11;
    pub const REGS_USER: u64 = 1 << 12;
    pub const STACK_USER: u64 = 1 << 13;
    pub const WEIGHT: u64 = 1 << 14;
    pub const IDENTIFIER: u64 = 1 << 16;
    pub const WEIGHT_STRUCT: u64 = 1 << 24;
}

/// The bits of `read_format`.
pub mod read_format {
    pub const ENABLED: u64 = 1 << 0;
    pub const RUNNING: u64 = 1 << 1;
    pub const ID: u64 = 1 << 2;
    pub const GROUP: u64 = 1 << 3;
    pub const LOST: u64 = 1 << 4;
}

/// The first published size. Later kernels append fields.
const SMALLEST_ATTR: usize = 64;
/// More than the limit on events, which leaves dummies out.
const MAX_ATTRS: usize = u16::MAX as usize;
/// The position of a field that a sample lacks. It is still out of range when a record's length is added.
pub const ABSENT: usize = usize::MAX / 2;
const ID_SLOTS: usize = 2048;
/// The software event that counts nothing.
const DUMMY: u64 = 9;
/// The software event that carries what a BPF program writes.
const BPF_OUTPUT: u64 = 10;
/// simpleperf's period for a counter that is only read.
const NEVER: u64 = 1 << 62;

#[derive(Debug, Clone)]
pub struct Attr {
    pub code: AttrCode,
    /// The period, or the frequency in Hz.
    rate: u64,
    is_frequency: bool,
    pub sample_type: u64,
    pub read_format: u64,
    pub inherit: bool,
    /// Whether it began to count when perf's command began.
    pub starts_at_exec: bool,
    /// Whether new samples replaced the oldest in a full ring buffer.
    pub overwrites: bool,
    /// The POSIX clock that its times are on, unless they are on the kernel's own clock for perf.
    pub clock_id: Option<i32>,
    has_trailer: bool,
    pub branch_sample_type: u64,
    /// Has a bit for each user register that a sample holds.
    pub user_registers: u64,
    /// Whether user call chains may follow their samples in records of their own.
    pub defers_chains: bool,
    /// Whether the sink wants no more than the counts of its samples, though it may want more of others.
    pub wants_only_counts: bool,
    pub head: HeadLayout,
    pub read: ReadLayout,
}

/// Where a sample has its leading fixed-width fields, counted in words. Absent ones are out of any range.
#[derive(Debug, Clone, Copy)]
pub struct HeadLayout {
    pub words: usize,
    pub pc: usize,
    pub task: usize,
    pub time: usize,
    pub address: usize,
    pub cpu: usize,
    pub period: usize,
}

impl HeadLayout {
    fn of(sample_type: u64) -> Self {
        let mut words = 0;
        let in_order = [
            field::IDENTIFIER,
            field::IP,
            field::TID,
            field::TIME,
            field::ADDR,
            field::ID,
            field::STREAM_ID,
            field::CPU,
            field::PERIOD,
        ];
        let [_, pc, task, time, address, _, _, cpu, period] = in_order.map(|field| {
            words += usize::from(sample_type & field != 0);
            if sample_type & field != 0 { words - 1 } else { ABSENT }
        });
        HeadLayout { words, pc, task, time, address, cpu, period }
    }
}

/// Where a sample has its counters' cumulative values, counted in words. Absent fields are out of any range.
#[derive(Debug, Clone, Copy)]
pub struct ReadLayout {
    size: usize,
    /// The enabled time, which the running time follows.
    pub times: usize,
    /// The first counter's value and id, and the distance from one counter to the next.
    pub value: usize,
    pub id: usize,
    pub stride: usize,
}

impl ReadLayout {
    /// The layout of the values that follow `head` words.
    pub fn of(sample_type: u64, read_format: u64, head: usize) -> Self {
        let mut layout = ReadLayout { size: ABSENT, times: ABSENT, value: head, id: ABSENT, stride: 0 };
        if sample_type & field::READ == 0 {
            return layout;
        }
        let has = |bit: u64| usize::from(read_format & bit != 0);
        let times = has(read_format::ENABLED) + has(read_format::RUNNING);
        // A group has its times before its values; a lone counter has them between its value and its id.
        let mut id = 1 + times;
        if has(read_format::GROUP) == 1 {
            (layout.size, layout.value, id) = (head, head + 1 + times, 1);
        }
        layout.stride = id + has(read_format::ID) + has(read_format::LOST);
        layout.times = if times == 2 { head + 1 } else { ABSENT };
        layout.id = if has(read_format::ID) == 1 { layout.value + id } else { ABSENT };
        layout
    }

    /// How many counters a sample has values of. A damaged number is capped at more than any record can hold.
    #[inline(always)]
    pub fn members(&self, sample: Words<'_>) -> usize {
        sample.get(self.size).map_or(1, |size| size.min(1 << 16) as usize)
    }

    /// The fields of a sample that follow its head and its values.
    #[inline(always)]
    pub fn rest<'a>(&self, sample: Fields<'a>) -> Option<Fields<'a>> {
        sample.at(8 * (self.value + self.members(sample.order.words(sample.rest())) * self.stride))
    }
}

impl Attr {
    /// Reads an attr of any age: fields that it lacks are zero.
    pub fn parse(bytes: &[u8], order: Order) -> Option<Attr> {
        if bytes.len() < SMALLEST_ATTR {
            return None;
        }
        let fields = order.fields(bytes);
        let word = |offset| fields.at(offset).and_then(|mut fields| fields.u64()).unwrap_or(0);
        let flag = |bit| order.bitfield(word(40), bit, 1) == 1;
        let sample_type = word(24);
        let head = HeadLayout::of(sample_type);
        Some(Attr {
            code: AttrCode {
                kind: fields.at(0)?.u32()?,
                config: word(8),
                config1: word(56),
                config2: word(64),
                exclude_user: flag(4),
                exclude_kernel: flag(5),
                exclude_hv: flag(6),
                precise_ip: order.bitfield(word(40), 15, 2) as u8,
            },
            rate: word(16),
            is_frequency: flag(10),
            sample_type,
            read_format: word(32),
            inherit: flag(1),
            starts_at_exec: flag(12),
            overwrites: flag(27),
            clock_id: fields.at(92).and_then(|mut fields| fields.i32()).filter(|_| flag(25)),
            has_trailer: flag(18),
            branch_sample_type: word(72),
            user_registers: word(80),
            defers_chains: flag(38),
            wants_only_counts: false,
            head,
            read: ReadLayout::of(sample_type, word(32), head.words),
        })
    }

    /// The size that an attr states for itself. The oldest attrs state 0.
    pub fn stated_size(fields: Fields<'_>) -> Option<u64> {
        Some(u64::from(fields.at(4)?.u32()?).max(SMALLEST_ATTR as u64))
    }

    #[inline]
    pub fn has(&self, fields: u64) -> bool {
        self.sample_type & fields != 0
    }

    pub fn is_dummy(&self) -> bool {
        (self.code.kind, self.code.config) == (SOFTWARE, DUMMY)
    }

    #[inline]
    pub fn is_bpf_output(&self) -> bool {
        (self.code.kind, self.code.config) == (SOFTWARE, BPF_OUTPUT)
    }

    /// Whether it counts nanoseconds.
    pub fn is_clock(&self) -> bool {
        self.code.is_clock()
    }

    /// Whether the kernel counts it without a PMU.
    pub fn is_software(&self) -> bool {
        matches!(self.code.kind, SOFTWARE | TRACEPOINT)
    }

    pub fn takes_samples(&self) -> bool {
        (1..NEVER).contains(&self.rate)
    }

    /// The intended time between samples.
    pub fn spacing(&self) -> Option<Nanos> {
        if self.is_frequency {
            1_000_000_000u64.checked_div(self.rate)
        } else {
            (self.is_clock() && self.takes_samples()).then_some(self.rate)
        }
    }

    /// What a sample without a PERIOD field is worth. The kernel gives a clock's frequency a fixed period.
    pub fn fixed_period(&self) -> Option<u64> {
        if self.is_frequency { self.spacing().filter(|_| self.is_clock()) } else { Some(self.rate) }
    }

    fn trailer_size(&self) -> usize {
        let fields = field::TID | field::TIME | field::ID | field::STREAM_ID | field::CPU | field::IDENTIFIER;
        if self.has_trailer { size_of_fields(self.sample_type, fields) } else { 0 }
    }

    /// Splits a kernel record other than a sample into its own fields and its origin.
    /// Records that the recorder synthesised have time 0, which means that they have no time.
    pub fn split_trailer<'a>(&self, body: Fields<'a>) -> Option<(Fields<'a>, Origin)> {
        let (own, trailer) = body.rest().split_at(body.rest().len().checked_sub(self.trailer_size())?);
        let (mut trailer, mut origin) = (body.order.fields(trailer), Origin::default());
        if self.has_trailer {
            if self.has(field::TID) {
                origin.task = Some(Task { pid: trailer.i32()?, tid: trailer.i32()? });
            }
            if self.has(field::TIME) {
                origin.time = Some(trailer.u64()?).filter(|&time| time != 0 && time != u64::MAX);
            }
            trailer.bytes(size_of_fields(self.sample_type, field::ID | field::STREAM_ID) as u64)?;
            if self.has(field::CPU) {
                origin.cpu = Some(trailer.u32()?).filter(|&cpu| cpu != u32::MAX);
            }
        }
        Some((body.order.fields(own), origin))
    }
}

fn size_of_fields(sample_type: u64, fields: u64) -> usize {
    8 * (sample_type & fields).count_ones() as usize
}

/// A recording's attrs, and the ids that its records name them by.
#[derive(Debug, Clone, Default)]
pub struct Attrs {
    pub all: Vec<Attr>,
    by_id: FxHashMap<u64, u16>,
    /// Entries of `by_id` by their low bits, which is quicker than hashing. The kernel counts ids up.
    by_low_bits: Vec<(u64, Option<u16>)>,
    /// Where a sample has its id, by the first attr's layout.
    id_offset: Option<usize>,
}

impl Attrs {
    pub fn add(&mut self, attr: Attr, ids: &[u8], order: Order) -> Option<()> {
        if self.all.is_empty() {
            let before_id = size_of_fields(attr.sample_type, field::IP | field::TID | field::TIME | field::ADDR);
            self.id_offset =
                if attr.has(field::IDENTIFIER) { Some(0) } else { attr.has(field::ID).then_some(before_id) };
        }
        (self.all.len() < MAX_ATTRS).then(|| self.all.push(attr))?;
        self.add_ids(self.all.len() - 1, ids.as_chunks().0.iter().map(|id| order.word(*id)));
        Some(())
    }

    pub fn add_ids(&mut self, index: usize, ids: impl IntoIterator<Item = u64>) {
        if index < self.all.len() {
            self.by_low_bits.resize(ID_SLOTS, (0, None));
            for id in ids {
                self.by_id.insert(id, index as u16);
                self.by_low_bits[id as usize % ID_SLOTS] = (id, Some(index as u16));
            }
        }
    }

    pub fn ids(&self) -> Vec<u64> {
        let mut ids: Vec<u64> = self.by_id.keys().copied().collect();
        ids.sort_unstable();
        ids
    }

    /// Cuts off what follows the trailer of a KSYMBOL record. Some kernels leave room for the trailer twice.
    pub fn without_excess<'a>(&self, ksymbol: Fields<'a>) -> Fields<'a> {
        const BEFORE_NAME: usize = 16;
        let bytes = ksymbol.rest();
        let name = bytes.iter().skip(BEFORE_NAME).take_while(|&&byte| byte != 0).count();
        let trailer = self.all.iter().map(Attr::trailer_size).max().unwrap_or(0);
        ksymbol.order.fields(&bytes[..bytes.len().min(BEFORE_NAME + (name + 1).next_multiple_of(8) + trailer)])
    }

    /// Takes in the records that add attrs or ids, and ignores the rest.
    pub fn learn(&mut self, kind: u32, mut body: Fields<'_>) -> Option<()> {
        match kind {
            kind::ATTR => {
                let attr = Attr::parse(body.bytes(Attr::stated_size(body)?)?, body.order)?;
                self.add(attr, body.rest(), body.order)?;
            }
            kind::SIMPLEPERF_EVENT_ID => {
                for _ in 0..body.u64()? {
                    self.add_ids(usize::try_from(body.u64()?).ok()?, [body.u64()?]);
                }
            }
            _ => {}
        }
        Some(())
    }

    #[inline(always)]
    pub fn with_id(&self, id: u64) -> Option<usize> {
        match self.by_low_bits.get(id as usize % ID_SLOTS) {
            Some(&(own, Some(index))) if own == id => Some(index.into()),
            _ => self.search(id),
        }
    }

    #[inline(never)]
    fn search(&self, id: u64) -> Option<usize> {
        if self.all.len() == 1 { Some(0) } else { self.by_id.get(&id).map(|&index| index.into()) }
    }

    #[inline(always)]
    pub fn of_sample(&self, body: Fields<'_>) -> Option<usize> {
        if self.all.len() == 1 { Some(0) } else { self.with_id(body.at(self.id_offset?)?.u64()?) }
    }

    /// The attr whose trailer a kernel record has. Trailers can differ only where they end in an identifier.
    pub fn of_trailer(&self, body: Fields<'_>) -> Option<usize> {
        let first = self.all.first()?;
        let id = body.rest().last_chunk().filter(|_| first.has_trailer && first.has(field::IDENTIFIER));
        Some(id.and_then(|id| self.with_id(body.order.word(*id))).unwrap_or(0))
    }
}
