//! Samples and their stacks in Perfetto's format.
//!
//! Each sampled event has a sequence of packets, which must be told of a stack before a sample names it.
//! A frame stands for one address. Its source line and inlined functions follow after the last sample.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use super::{TRACK_SEQUENCE, proto, put};
use crate::buffers;
use crate::buffers::grown;
use crate::convert::write::tables::{SampledEvent, Tables};
use crate::convert::write::wire::{Context, EncodedContext, Packets};
use crate::convert::write::{Attached, event_slot};
use crate::record::Mode;
use crate::resolve::{FrameId, ResolvedSample, StackId, TableSize};

const RECENT_CONTEXTS: usize = 4096;
/// No sample has this thread, event, CPU and mode.
const NO_CONTEXT: [u64; 2] = [u64::MAX; 2];

/// By a module's path and build id, and then by offset.
type SourceLines = BTreeMap<(String, Vec<u8>), BTreeMap<u64, Vec<proto::Line>>>;

pub(super) struct SampleWriter {
    /// By [`event_slot`], for the recording at hand.
    sequences: Vec<Sequence>,
    last_sequence_id: u32,
    /// What recent samples had in common, as it is written.
    contexts: Vec<([u64; 2], EncodedContext)>,
    lines: SourceLines,
    /// The packet that defines a stack. It is kept for its buffers.
    packet: proto::SetupPacket,
}

#[derive(Default)]
struct Sequence {
    id: u32,
    has_period: bool,
    followers: usize,
    modules: Interned,
    names: Interned,
    frames: Interned,
    stacks: Interned,
}

/// The ids by which a sequence knows one kind of the table's entries. No id is given out twice.
#[derive(Default)]
struct Interned {
    /// By position in the table. 0 marks an entry that the sequence has not been told of.
    ids: Vec<u32>,
    last: u32,
}

impl Interned {
    /// An entry's id, and whether it is new.
    #[inline]
    fn id_of(&mut self, index: u32) -> (u64, bool) {
        let is_new = *grown(&mut self.ids, index) == 0;
        if is_new {
            self.ids[index as usize] = self.next();
        }
        (self.ids[index as usize].into(), is_new)
    }

    fn next(&mut self) -> u32 {
        self.last += 1;
        self.last
    }
}

impl SampleWriter {
    pub fn new() -> Self {
        let (sequences, lines, packet) = Default::default();
        let contexts = vec![(NO_CONTEXT, EncodedContext::default()); RECENT_CONTEXTS];
        SampleWriter { sequences, last_sequence_id: TRACK_SEQUENCE, contexts, lines, packet }
    }

    /// The next recording counts its threads and events from 0 again.
    pub fn start_recording(&mut self) {
        self.sequences.clear();
        self.contexts.iter_mut().for_each(|(key, _)| *key = NO_CONTEXT);
    }

    pub fn truncate(&mut self, size: TableSize) {
        for Sequence { modules, names, frames, stacks, .. } in &mut self.sequences {
            modules.ids.truncate(size.modules);
            names.ids.truncate(size.functions);
            frames.ids.truncate(size.frames);
            stacks.ids.truncate(size.stacks);
        }
    }

    pub fn declare(&mut self, event: &SampledEvent, out: &mut Vec<u8>) {
        self.last_sequence_id += 1;
        // Perfetto always draws a measure's rate of change, which must not pass for the event's rate.
        let mut names = event.measures.iter().map(|name| format!("{name} period"));
        let timebase = proto::Timebase { name: names.next().unwrap_or_default() };
        let followers: Vec<_> = names.map(|name| proto::Follower { name }).collect();
        *grown(&mut self.sequences, event_slot(event.id)) = Sequence {
            id: self.last_sequence_id,
            has_period: event.has_period,
            followers: followers.len(),
            ..Sequence::default()
        };
        let perf_sample_defaults = proto::PerfSampleDefaults { timebase, followers };
        let first = proto::SetupPacket {
            trusted_packet_sequence_id: self.last_sequence_id,
            sequence_flags: Some(1),
            trace_packet_defaults: Some(proto::TracePacketDefaults { perf_sample_defaults }),
            ..Default::default()
        };
        put(&first, out);
    }

    #[inline(never)]
    pub fn write(
        &mut self,
        samples: &[ResolvedSample],
        attached: &mut Attached<'_>,
        tables: &mut Tables,
        out: &mut Vec<u8>,
    ) {
        let mut packets = Packets::new(out);
        for sample in samples {
            let sequence = &mut self.sequences[event_slot(sample.event) as usize];
            let key = [
                u64::from(sample.thread.0) << 32 | u64::from(sample.event.0),
                u64::from(sample.cpu) << 8 | sample.mode as u64,
            ];
            let context = &mut self.contexts[buffers::cache_slot(key[0] ^ key[1] << 4, RECENT_CONTEXTS)];
            if context.0 != key {
                *context = (key, sequence.context_of(sample, tables));
            }
            let (stack, is_new) = sequence.stacks.id_of(sample.stack.0);
            if is_new {
                sequence.define(sample.stack, stack, tables, &mut self.packet, &mut self.lines);
                packets.interrupt(|out| put(&self.packet, out));
            }
            let followers = attached.follower_amounts.split_off(..sequence.followers).unwrap_or_default();
            packets.sample(sample.time, &context.1, stack, sample.amount, followers);
        }
    }

    /// Writes the source lines. Perfetto refuses those of a frame that no sample has used yet.
    pub fn finish(&mut self, out: &mut Vec<u8>) {
        for ((path, build_id), lines) in std::mem::take(&mut self.lines) {
            let address_symbols = lines.into_iter().map(|(address, lines)| proto::AddressSymbols { address, lines });
            let symbols = proto::ModuleSymbols { path, build_id, address_symbols: address_symbols.collect() };
            let packet = proto::SetupPacket {
                trusted_packet_sequence_id: TRACK_SEQUENCE,
                module_symbols: Some(symbols),
                ..Default::default()
            };
            put(&packet, out);
        }
    }
}

impl Sequence {
    #[inline(never)]
    fn context_of(&self, sample: &ResolvedSample, tables: &Tables) -> EncodedContext {
        let mode = match sample.mode {
            Mode::Unknown => 0,
            Mode::Kernel => 1,
            Mode::User => 2,
            Mode::Hypervisor => 3,
            Mode::GuestKernel => 4,
            Mode::GuestUser => 5,
        };
        let task = tables.threads[sample.thread.0 as usize];
        let (pid, tid) = (task.pid as u32, task.tid as u32);
        Context { sequence: self.id, cpu: sample.cpu(), pid, tid, mode, has_period: self.has_period }.into()
    }

    /// Fills `packet` with a stack, and with what the stack needs that the sequence has not been told of.
    #[inline(never)]
    fn define(
        &mut self,
        stack: StackId,
        iid: u64,
        tables: &mut Tables,
        packet: &mut proto::SetupPacket,
        lines: &mut SourceLines,
    ) {
        packet.trusted_packet_sequence_id = self.id;
        let data = packet.interned_data.get_or_insert_default();
        let mut callstack = data.callstacks.pop().unwrap_or_default();
        prost::Message::clear(data);
        callstack.iid = iid;
        callstack.frame_ids.clear();
        for depth in 0..tables.stacks.stack(stack).len() {
            let frame = tables.stacks.stack(stack)[depth];
            let (iid, is_new) = self.frames.id_of(frame.0);
            if is_new {
                self.define_frame(frame, iid, tables, data);
                keep_lines(frame, tables, lines);
            }
            callstack.frame_ids.push(iid);
        }
        data.callstacks.push(callstack);
    }

    fn define_frame(&mut self, frame: FrameId, iid: u64, tables: &mut Tables, data: &mut proto::InternedData) {
        let text = |iid: u64, bytes: &[u8]| proto::InternedString { iid, str: bytes.into() };
        let location = tables.stacks.frame(frame).location;
        let (mapping_id, is_new) = self.modules.id_of(location.module.0);
        if is_new {
            let module = tables.stacks.module(location.module);
            // Perfetto puts a slash in front.
            data.mapping_paths.push(text(mapping_id, module.path.trim_start_matches('/').as_bytes()));
            data.build_ids.push(text(mapping_id, &module.build_id));
            let path_string_ids = vec![mapping_id];
            data.mappings.push(proto::Mapping { iid: mapping_id, build_id: Some(mapping_id), path_string_ids });
        }
        let outermost = tables.stacks.with_inliners(frame).last().unwrap_or(frame);
        let (function_name_id, is_new) = match tables.stacks.frame(outermost).function {
            Some(function) => self.names.id_of(function.0),
            None => (self.names.next().into(), true),
        };
        if is_new {
            data.function_names.push(tables.with_label(outermost, |label| text(function_name_id, label.as_bytes())));
        }
        data.frames.push(proto::Frame { iid, function_name_id, mapping_id, rel_pc: location.offset });
    }
}

/// Keeps a frame's source line and inlined functions, if it has any.
fn keep_lines(frame: FrameId, tables: &mut Tables, lines: &mut SourceLines) {
    let innermost = *tables.stacks.frame(frame);
    if innermost.line.is_none() && innermost.inlined_into.is_none() {
        return;
    }
    let module = tables.stacks.module(innermost.location.module);
    let key = (format!("/{}", module.path.trim_start_matches('/')), module.build_id.clone());
    if let Entry::Vacant(entry) = lines.entry(key).or_default().entry(innermost.location.offset) {
        let frames: Vec<FrameId> = tables.stacks.with_inliners(frame).collect();
        let described = frames.into_iter().map(|frame| {
            let line = tables.stacks.frame(frame).line;
            proto::Line {
                function_name: tables.with_label(frame, str::to_owned),
                source_file_name: line.map(|line| tables.stacks.file(line.file).into()),
                line_number: line.map(|line| line.number),
            }
        });
        entry.insert(described.collect());
    }
}
