//! Cuts a stream into records, finds their times, and hands them to the sorter.
//!
//! This runs on its own thread. It keeps only the part of a sample that the
//! sink wants, so that unwanted stack dumps are never copied, sorted or spilled.

use std::io::Read;

use zstd::stream::raw::{DParameter, Decoder, Operation};

use super::attr::{Attr, Attrs, field};
use super::deferred::{Deferred, Waiting};
use super::kind;
use super::sample::{self, Needs};
use crate::buffers::Window;
use crate::order::{Arrivals, UNTIMED};
use crate::read::bytes::{ZSTD_WINDOW_LOG, check_expansion};
use crate::read::fields::{Fields, Order};
use crate::record::{Nanos, Wants};
use crate::{Error, Result};

const HEADER: usize = 8;
/// Tracing formats and simpleperf's kernel symbols are the only large records, at a few megabytes.
const MAX_RECORD: usize = 32 << 20;
/// Descriptions sort first, then records without a time, in the file's order.
const DESCRIPTION: Nanos = 0;
/// A bit of `misc` that samples do not use. It marks those without user registers, as simpleperf's are once unwound.
const NO_USER_STATE: u16 = 1 << 12;
const RECOPY: &str = "copy the file again, or record again and let the recorder finish";

/// A record as the sorter holds it: in the file's byte order, behind a header of our own.
pub struct Entry<'a> {
    pub kind: u32,
    pub misc: u16,
    pub attr: usize,
    pub body: &'a [u8],
    /// The record's offset in the file, for errors. Samples are checked before they are sorted, so they need no offset.
    pub offset: u64,
}

impl<'a> Entry<'a> {
    #[inline(always)]
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let (header, rest) = bytes.split_first_chunk()?;
        let header = u64::from_le_bytes(*header);
        let (kind, misc, attr) = (header as u32, (header >> 32) as u16, (header >> 48) as usize);
        let mut fields = Order::Little.fields(rest);
        let offset = if kind == kind::SAMPLE { 0 } else { fields.u64()? };
        Some(Entry { kind, misc, attr, body: fields.rest(), offset })
    }

    /// Whether it is a sample that is known to have no user registers that are wanted.
    pub fn is_bare_sample(&self) -> bool {
        self.kind == kind::SAMPLE && self.misc & NO_USER_STATE != 0
    }

    #[inline(always)]
    fn header(&self) -> [u8; HEADER] {
        (u64::from(self.kind) | u64::from(self.misc) << 32 | (self.attr as u64) << 48).to_le_bytes()
    }
}

#[derive(Clone, Copy)]
struct Header {
    kind: u32,
    misc: u16,
    size: usize,
}

/// The zstd stream that a file's compressed records make up together. Records are cut anywhere in it.
struct Inflater {
    decoder: Decoder<'static>,
    /// Begins with the part of a record that is still waiting for its end.
    output: Vec<u8>,
    packed: u64,
    unpacked: u64,
}

pub struct Intake<A> {
    arrivals: A,
    attrs: Attrs,
    order: Order,
    wants: Wants,
    trusts_rounds: bool,
    /// The pieces so far of a long simpleperf record.
    pieces: Vec<u8>,
    /// How many samples named no attr, and where the first is.
    strays: Option<(u64, u64)>,
    deferred: Deferred,
}

impl<A: Arrivals> Intake<A> {
    pub fn new(arrivals: A, attrs: Attrs, order: Order, wants: Wants, trusts_rounds: bool) -> Self {
        Intake {
            arrivals,
            attrs,
            order,
            wants,
            trusts_rounds,
            pieces: Vec::new(),
            strays: None,
            deferred: Deferred::default(),
        }
    }

    /// Reads records to the end of `stream`, which starts at byte `base` of its file. Returns where it ended.
    pub fn read(&mut self, stream: impl Read, base: u64) -> Result<u64> {
        let mut window = Window::new(stream);
        let mut inflater = None;
        loop {
            let offset = base + window.position();
            let taken = self.leading_samples(window.peek(HEADER).map_err(Error::Read)?, offset)?;
            window.consume(taken);
            let bytes = window.peek(HEADER).map_err(Error::Read)?;
            let available = bytes.len();
            let offset = base + window.position();
            if available == 0 {
                return match inflater {
                    Some(Inflater { output, .. }) if !output.is_empty() => {
                        Err(Error::at_byte(offset, format!("the compressed data ends inside a record; {RECOPY}")))
                    }
                    _ => Ok(offset),
                };
            }
            let header = self
                .header(window.peek(HEADER).map_err(Error::Read)?, offset)?
                .ok_or_else(|| cut(offset, HEADER as u64, available))?;
            let bytes = window.peek(header.size).map_err(Error::Read)?;
            let mut body = self
                .order
                .fields(bytes.get(HEADER..header.size).ok_or_else(|| cut(offset, header.size as u64, bytes.len()))?);
            match header.kind {
                kind::SAMPLE => self.leading_samples(&bytes[..header.size], offset).map(drop)?,
                kind::COMPRESSED => self.inflate(&mut inflater, body.rest(), offset)?,
                kind::COMPRESSED2 => {
                    let packed = body
                        .u64()
                        .and_then(|length| body.bytes(length))
                        .ok_or_else(|| too_short(header.kind, offset))?;
                    self.inflate(&mut inflater, packed, offset)?;
                }
                // Early simpleperf keeps the payload inside the record.
                kind::TRACING_DATA if header.size > 2 * HEADER => self.other(header, body, offset)?,
                kind::AUXTRACE | kind::TRACING_DATA => {
                    let payload = if header.kind == kind::AUXTRACE { body.u64() } else { body.u32().map(u64::from) };
                    window.consume(header.size);
                    self.payload(header, payload.ok_or_else(|| too_short(header.kind, offset))?, &mut window, offset)?;
                    continue;
                }
                _ => self.other(header, body, offset)?,
            }
            window.consume(header.size);
        }
    }

    /// Returns the sorter. Samples of unknown events are an error, since their counts are missing.
    pub fn finish(mut self) -> (A, Result<()>) {
        let waiting = self.deferred.give_up();
        let pushed = self.push_samples(waiting);
        let unknown = |(number, offset): (u64, u64)| {
            let cause =
                format!("this sample and {} more name no event of the recording, and were left out", number - 1);
            Err(Error::at_byte(offset, cause))
        };
        (self.arrivals, pushed.and(self.strays.map_or(Ok(()), unknown)))
    }

    /// Passes on samples that have waited for their user frames.
    fn push_samples(&mut self, samples: Vec<Waiting>) -> Result<()> {
        samples.into_iter().try_for_each(|Waiting { misc, attr, body, .. }| {
            let time = self.order.words(&body).get(self.attrs.all[attr].head.time).unwrap_or(UNTIMED);
            let header = Entry { kind: kind::SAMPLE, misc, attr, body: &body, offset: 0 }.header();
            self.arrivals.push_start(time.max(UNTIMED), header, &body, body.len())
        })
    }

    /// Takes the whole samples at the start of `bytes`, which are nearly all records, and gives their length.
    fn leading_samples(&mut self, bytes: &[u8], offset: u64) -> Result<usize> {
        // A constant byte order spares a swap of every field.
        match self.order {
            Order::Little => self.leading_samples_in(Order::Little, bytes, offset),
            Order::Big => self.leading_samples_in(Order::Big, bytes, offset),
        }
    }

    #[inline(always)]
    fn leading_samples_in(&mut self, order: Order, bytes: &[u8], offset: u64) -> Result<usize> {
        let mut rest = bytes;
        while let Some(header) = rest.first_chunk::<HEADER>()
            && let mut fields = order.fields(header)
            && let (Some(kind::SAMPLE), Some(misc), Some(size)) = (fields.u32(), fields.u16(), fields.u16())
            && let Some(body) = rest.get(HEADER..size.into())
        {
            let offset = || offset + (bytes.len() - rest.len()) as u64;
            if let Some(index) = self.attrs.of_sample(order.fields(body)) {
                let attr = &self.attrs.all[index];
                let Some((body, mark)) = wanted_part(attr, order.fields(body), self.wants) else {
                    return Err(too_short(kind::SAMPLE, offset()));
                };
                let misc = misc & !NO_USER_STATE | mark;
                if attr.defers_chains
                    && self.wants.stacks
                    && let Some(sample) = Waiting::of(attr, index, misc, order.fields(body))
                {
                    let ready = self.deferred.add_sample(sample, order);
                    self.push_samples(ready)?;
                    rest = &rest[size.into()..];
                    continue;
                }
                let time = order.words(body).get(attr.head.time).unwrap_or(UNTIMED);
                let header = Entry { kind: kind::SAMPLE, misc, attr: index, body, offset: 0 }.header();
                self.arrivals.push_start(time.max(UNTIMED), header, &rest[HEADER..], body.len())?;
            } else {
                self.strays.get_or_insert((0, offset())).0 += 1;
            }
            rest = &rest[size.into()..];
        }
        Ok(bytes.len() - rest.len())
    }

    /// The header at the start of `bytes`, if it is all there.
    #[inline]
    fn header(&self, bytes: &[u8], offset: u64) -> Result<Option<Header>> {
        let mut fields = self.order.fields(bytes);
        let (Some(kind), Some(misc), Some(size)) = (fields.u32(), fields.u16(), fields.u16()) else { return Ok(None) };
        let size = usize::from(size) | if kind >= kind::SIMPLEPERF { usize::from(misc) << 16 } else { 0 };
        if !kind::is_plausible(kind) || !(HEADER..=MAX_RECORD).contains(&size) {
            return Err(implausible(kind, size, offset));
        }
        Ok(Some(Header { kind, misc, size }))
    }

    /// Handles the bytes that two kinds of record carry beyond their stated size.
    fn payload(&mut self, header: Header, length: u64, window: &mut Window<impl Read>, offset: u64) -> Result<()> {
        if header.kind == kind::TRACING_DATA && length <= MAX_RECORD as u64 {
            let bytes = window.peek(length as usize).map_err(Error::Read)?;
            self.other(header, self.order.fields(&bytes[..bytes.len().min(length as usize)]), offset)?;
        }
        let start = window.position();
        if window.skip(length).map_err(Error::Read)? {
            Ok(())
        } else {
            Err(cut(offset, length, (window.position() - start) as usize))
        }
    }

    fn other(&mut self, header: Header, body: Fields<'_>, offset: u64) -> Result<()> {
        let body = if header.kind == kind::KSYMBOL { self.attrs.without_excess(body) } else { body };
        let mut entry = Entry { kind: header.kind, misc: header.misc, attr: 0, body: body.rest(), offset };
        let time = match header.kind {
            // A sample that waits is older than the round, so the round goes on.
            kind::FINISHED_ROUND if self.trusts_rounds && !self.deferred.is_waiting() => {
                return self.arrivals.end_round();
            }
            kind::CALLCHAIN_DEFERRED if self.wants.stacks => {
                let completed = self.deferred.add_chain(body).ok_or_else(|| too_short(header.kind, offset))?;
                return self.push_samples(completed);
            }
            kind::SIMPLEPERF_SPLIT if self.pieces.len() < MAX_RECORD => {
                self.pieces.extend_from_slice(body.rest());
                return Ok(());
            }
            kind::SIMPLEPERF_SPLIT_END => {
                let pieces = std::mem::take(&mut self.pieces);
                return match self.header(&pieces, offset)? {
                    Some(whole) if kind::is_description(whole.kind) => {
                        self.other(whole, self.order.fields(&pieces[HEADER..]), offset)
                    }
                    _ => Ok(()),
                };
            }
            kind::STAT | kind::STAT_ROUND => UNTIMED,
            description if kind::is_description(description) => {
                self.attrs.learn(description, body).ok_or_else(|| too_short(description, offset))?;
                DESCRIPTION
            }
            kind::BPF_EVENT | kind::CALLCHAIN_DEFERRED | kind::ATTR.. => return Ok(()),
            _ => {
                // A stream may describe threads and mappings before any attr. Such records have no time anyway.
                let attr = self.attrs.of_trailer(body);
                entry.attr = attr.unwrap_or(usize::from(u16::MAX));
                let origin = attr.and_then(|attr| self.attrs.all[attr].split_trailer(body));
                origin.and_then(|(_, origin)| origin.time).unwrap_or(UNTIMED)
            }
        };
        let parts = [&entry.header(), &offset.to_le_bytes(), entry.body];
        let write = |bytes: &mut Vec<u8>| parts.iter().for_each(|part| bytes.extend_from_slice(part));
        // perf sums up its losses at the very end.
        let is_summary = header.kind == kind::LOST_SAMPLES && time == UNTIMED;
        if is_summary { self.arrivals.push_unordered(write) } else { self.arrivals.push(time, write) }
    }

    /// Reads the records that `packed` completes. Their errors get the compressed record's offset.
    fn inflate(&mut self, inflater: &mut Option<Inflater>, mut packed: &[u8], offset: u64) -> Result<()> {
        let corrupt = |cause| Error::at_byte(offset, format!("the compressed record cannot be unpacked ({cause})"));
        let inflater = match inflater {
            Some(inflater) => inflater,
            None => {
                let mut decoder = Decoder::new().map_err(corrupt)?;
                decoder.set_parameter(DParameter::WindowLogMax(ZSTD_WINDOW_LOG)).map_err(corrupt)?;
                inflater.insert(Inflater { decoder, output: Vec::new(), packed: 0, unpacked: 0 })
            }
        };
        inflater.packed += packed.len() as u64;
        loop {
            let waiting = inflater.output.len();
            inflater.output.reserve(128 * 1024);
            let (mut input, capacity) = (zstd::stream::raw::InBuffer::around(packed), inflater.output.capacity());
            inflater
                .decoder
                .run(&mut input, &mut zstd::stream::raw::OutBuffer::around_pos(&mut inflater.output, waiting))
                .map_err(corrupt)?;
            packed = &packed[input.pos()..];
            let filled = inflater.output.len();
            inflater.unpacked += (filled - waiting) as u64;
            check_expansion(inflater.packed, inflater.unpacked).map_err(corrupt)?;
            let mut rest = &inflater.output[..];
            while let Some(header) = self.header(rest, offset)?
                && let Some(record) = rest.split_off(..header.size)
            {
                if header.kind == kind::SAMPLE {
                    self.leading_samples(record, offset)?;
                } else {
                    self.other(header, self.order.fields(&record[HEADER..]), offset)?;
                }
            }
            inflater.output.drain(..filled - rest.len());
            if packed.is_empty() && filled < capacity {
                return Ok(());
            }
        }
    }
}

/// Checks that a sample has every field that its attr lists, and returns its bytes up to the last wanted field.
/// They come with [`NO_USER_STATE`] where that holds, and else with 0.
#[inline(always)]
fn wanted_part<'a>(attr: &Attr, body: Fields<'a>, wants: Wants) -> Option<(&'a [u8], u16)> {
    let mut fields = attr.read.rest(body)?;
    let so_far = |fields: &Fields<'_>| &body.rest()[..body.rest().len() - fields.rest().len()];
    let counts = so_far(&fields);
    if !attr.has(
        field::CALLCHAIN | field::RAW | field::BRANCH_STACK | field::REGS_USER | field::WEIGHT | field::WEIGHT_STRUCT,
    ) {
        return Some((counts, 0));
    }
    if attr.is_bpf_output() {
        // It may be a sample of off-CPU time, whose counts are in its payload.
        return Some((body.rest(), 0));
    }
    sample::call_chain(attr, &mut fields)?;
    let chain = so_far(&fields);
    let branch_entries = sample::branch_words(attr, &mut fields)?.len() / 3;
    Some(match Needs::of(attr, wants) {
        Needs::Counts => (counts, NO_USER_STATE),
        Needs::Chain => (chain, 0),
        Needs::Branches => (so_far(&fields), 0),
        Needs::UserState => {
            let user = sample::user_fields(attr, branch_entries, &mut fields)?;
            (&body.rest()[..body.rest().len() - user.bytes_after], if user.abi == 0 { NO_USER_STATE } else { 0 })
        }
        Needs::Weight => (body.rest(), 0),
    })
}

#[cold]
fn cut(offset: u64, needed: u64, left: usize) -> Error {
    Error::at_byte(offset, format!("a record needs {needed} bytes but only {left} remain; {RECOPY}"))
}

#[cold]
fn implausible(kind: u32, size: usize, offset: u64) -> Error {
    Error::at_byte(
        offset,
        format!("expected a record, but no record has type {kind} and size {size}; the file is corrupt"),
    )
}

#[cold]
pub fn too_short(kind: u32, offset: u64) -> Error {
    Error::at_byte(offset, format!("a record of type {kind} is too short for its fields; the file is corrupt"))
}
