//! Perfetto's protobuf trace format.
//!
//! No clock is stated, so Perfetto takes the times as they are.

use std::io;
use std::ops::Range;
use std::slice;

use prost::Message;
use rustc_hash::FxHashSet;

use super::background::Background;
use super::wire::{Context, EncodedContext, MAX_VALUES, Packets, Value};
use super::{
    BranchRecord, CONTEXT_SLOTS, PcSample, Point, SampleContext, StackStore, TraceWriter, Track, TrackId, TrackKind,
    TrackPlace, address, as_whole, branch_lines,
};
use crate::record::{Mode, Nanos, Task};

#[allow(dead_code, reason = "`wire` encodes the samples and counter values, and is tested against these")]
pub(super) mod proto {
    include!(concat!(env!("OUT_DIR"), "/perfetto.rs"));
}

/// The tracing service numbers sequences from 1, so ours can be concatenated with its traces.
const TRACK_SEQUENCE: u32 = 1_000_000;
/// Small uuids are short on the wire; those of other producers are random 64-bit numbers.
const FIRST_TASK_UUID: u64 = 1 << 40;
const SLICE_BEGIN: u32 = 1;
const SLICE_END: u32 = 2;
const INSTANT: u32 = 3;
const EXPLICIT_ORDER: u32 = 3;

pub(super) struct Perfetto<W> {
    out: Background<W>,
    /// Each slot's event, and its context as it is written.
    contexts: Box<[(u32, EncodedContext); CONTEXT_SLOTS]>,
    branches: proto::SlicePacket,
    /// One for each sampled event, since a sequence has one event's name.
    sequences: Vec<Sequence>,
    /// The stack store's, when the sequences were last told of its entries.
    first_id: u64,
    interned: proto::SetupPacket,
    processes: FxHashSet<i32>,
    next_task_uuid: u64,
}

/// What a sequence has been told of the stack store's entries.
#[derive(Default)]
struct Sequence {
    modules: Vec<bool>,
    names: Vec<bool>,
    frames: Vec<bool>,
    stacks: Vec<bool>,
}

/// Marks an entry as told, and returns whether it was not before.
#[inline]
fn is_news(told: &mut Vec<bool>, index: usize) -> bool {
    if told.len() <= index {
        told.resize(index + 1, false);
    }
    !std::mem::replace(&mut told[index], true)
}

#[inline]
fn put(packet: &impl Message, buffer: &mut Vec<u8>) {
    prost::encoding::message::encode(1, packet, buffer);
}

#[inline]
fn uuid(track: TrackId) -> u64 {
    u64::from(track.0) + 1
}

impl<W> Perfetto<W> {
    pub fn new(mut out: Background<W>) -> Self {
        put(
            &proto::SetupPacket {
                trusted_packet_sequence_id: TRACK_SEQUENCE,
                sequence_flags: Some(1),
                ..Default::default()
            },
            &mut out.buffer,
        );
        let branches = proto::SliceEvent { r#type: INSTANT, name: Some("LBR".into()), ..Default::default() };
        Perfetto {
            out,
            contexts: Box::new([Default::default(); CONTEXT_SLOTS]),
            first_id: 0,
            branches: proto::SlicePacket {
                timestamp: 0,
                trusted_packet_sequence_id: TRACK_SEQUENCE,
                track_event: branches,
            },
            sequences: Vec::new(),
            interned: proto::SetupPacket::default(),
            processes: FxHashSet::default(),
            next_task_uuid: FIRST_TASK_UUID,
        }
    }

    fn describe(&mut self, track: proto::TrackDescriptor) {
        put(
            &proto::SetupPacket {
                trusted_packet_sequence_id: TRACK_SEQUENCE,
                track_descriptor: Some(track),
                ..Default::default()
            },
            &mut self.out.buffer,
        );
    }
}

impl Sequence {
    /// Tells the sequence of a stack, and of what it needs that the sequence has not heard of.
    #[inline(never)]
    fn intern(&mut self, id: u32, stack: u64, store: &StackStore, packet: &mut proto::SetupPacket, out: &mut Vec<u8>) {
        let data = packet.interned_data.get_or_insert_default();
        is_news(&mut self.stacks, stack as usize);
        let iid = |index: u32| store.first_id + u64::from(index) + 1;
        let text = |index, bytes: &[u8]| proto::InternedString { iid: iid(index), str: bytes.into() };
        let frames = store.frames_of(stack);
        for &index in frames.iter().filter(|&&index| is_news(&mut self.frames, index as usize)) {
            let frame = store.frames[index as usize];
            if is_news(&mut self.modules, frame.module as usize) {
                let (path, build_id) = &store.modules[frame.module as usize];
                // Perfetto puts a slash in front.
                data.mapping_paths.push(text(frame.module, path.trim_start_matches('/').as_bytes()));
                data.build_ids.push(text(frame.module, build_id));
                let iid = iid(frame.module);
                data.mappings.push(proto::Mapping { iid, build_id: Some(iid), path_string_ids: vec![iid] });
            }
            if is_news(&mut self.names, frame.name as usize) {
                data.function_names.push(text(frame.name, store.names[frame.name as usize].as_bytes()));
            }
            data.frames.push(proto::Frame {
                iid: iid(index),
                function_name_id: iid(frame.name),
                mapping_id: iid(frame.module),
                rel_pc: frame.offset,
            });
        }
        data.callstacks.resize_with(1, Default::default);
        let callstack = &mut data.callstacks[0];
        callstack.iid = store.first_id + stack;
        callstack.frame_ids.clear();
        callstack.frame_ids.extend(frames.iter().map(|&index| iid(index)));
        packet.trusted_packet_sequence_id = id;
        put(packet, out);
        if let Some(data) = &mut packet.interned_data {
            let callstacks = std::mem::take(&mut data.callstacks);
            data.clear();
            data.callstacks = callstacks;
        }
    }
}

fn sequence_id(event: usize) -> u32 {
    TRACK_SEQUENCE + 1 + event as u32
}

#[inline(never)]
fn encoded(&SampleContext { cpu, task, mode, event, has_period, .. }: &SampleContext) -> (u32, EncodedContext) {
    let mode = match mode {
        Mode::Unknown => 0,
        Mode::Kernel => 1,
        Mode::User => 2,
        Mode::Hypervisor => 3,
        Mode::GuestKernel => 4,
        Mode::GuestUser => 5,
    };
    let (pid, tid, sequence) = (task.pid as u32, task.tid as u32, sequence_id(event as usize));
    (event, Context { sequence, cpu, pid, tid, mode, has_period }.into())
}

impl<W> TraceWriter<W> for Perfetto<W> {
    fn track(&mut self, id: TrackId, track: &Track) {
        let text = |text: &str| (!text.is_empty()).then(|| text.to_string());
        let unit =
            if track.kind == TrackKind::Estimate { format!("{} (estimate)", track.unit) } else { track.unit.clone() };
        let (rank, shared_axis) = match &track.place {
            TrackPlace::Nowhere(rank) => (Some(*rank), None),
            TrackPlace::All => (None, None),
            TrackPlace::Lane(lane, _) => (Some(lane.rank.clamp(-1, i32::MAX.into()) as i32), text(&track.subject)),
        };
        self.describe(proto::TrackDescriptor {
            uuid: uuid(id),
            name: Some(track.name(|lane, _| lane.title())),
            parent_uuid: track.parent.map(uuid),
            counter: track
                .kind
                .is_counter()
                .then(|| proto::CounterDescriptor { unit_name: text(unit.trim()), y_axis_share_key: shared_axis }),
            child_ordering: (!matches!(track.place, TrackPlace::Lane(..))).then_some(EXPLICIT_ORDER),
            sibling_order_rank: rank,
            description: text(&track.description),
            ..Default::default()
        });
    }

    #[inline(never)]
    fn points(&mut self, mut points: &[Point]) {
        let mut packets = Packets::new(&mut self.out.buffer);
        // The points of one instant share a packet.
        while let [(_, time, _), ..] = *points {
            let length = points.iter().take(MAX_VALUES).take_while(|point| point.1 == time).count();
            let value =
                |&(track, _, value): &Point| (uuid(track), as_whole(value).map_or(Value::Double(value), Value::Whole));
            packets.counters(time, TRACK_SEQUENCE, points[..length].iter().map(value));
            points = &points[length..];
        }
    }

    fn slice(&mut self, track: TrackId, span: Range<Nanos>, name: &str) {
        let mut mark = |timestamp, kind, name| {
            let track_event =
                proto::SliceEvent { r#type: kind, track_uuid: uuid(track), name, debug_annotations: Vec::new() };
            put(
                &proto::SlicePacket { timestamp, trusted_packet_sequence_id: TRACK_SEQUENCE, track_event },
                &mut self.out.buffer,
            );
        };
        mark(span.start, if span.is_empty() { INSTANT } else { SLICE_BEGIN }, Some(name.into()));
        if !span.is_empty() {
            mark(span.end, SLICE_END, None);
        }
    }

    fn sampled_event(&mut self, name: &str) {
        // Perfetto always draws the timebase's rate of change, which must not pass for the event's rate.
        let perf_sample_defaults =
            proto::PerfSampleDefaults { timebase: proto::Timebase { name: format!("{name} period") } };
        let first = proto::SetupPacket {
            trusted_packet_sequence_id: sequence_id(self.sequences.len()),
            sequence_flags: Some(1),
            trace_packet_defaults: Some(proto::TracePacketDefaults { perf_sample_defaults }),
            ..Default::default()
        };
        put(&first, &mut self.out.buffer);
        self.sequences.push(Sequence::default());
    }

    #[inline(never)]
    fn samples(&mut self, samples: &[PcSample], contexts: &mut slice::Iter<'_, SampleContext>, stacks: &StackStore) {
        if std::mem::replace(&mut self.first_id, stacks.first_id) != stacks.first_id {
            self.sequences.fill_with(Sequence::default);
        }
        let mut packets = Packets::new(&mut self.out.buffer);
        for sample in samples {
            let slot = &mut self.contexts[usize::from(sample.slot) % CONTEXT_SLOTS];
            if sample.has_new_context
                && let Some(context) = contexts.next()
            {
                *slot = encoded(context);
            }
            let (event, stack) = (slot.0 as usize, u64::from(sample.stack));
            let sequence = &mut self.sequences[event];
            if sequence.stacks.get(stack as usize) != Some(&true) {
                packets.interrupt(|out| sequence.intern(sequence_id(event), stack, stacks, &mut self.interned, out));
            }
            packets.sample(sample.time, &slot.1, stacks.first_id + stack, sample.period);
        }
    }

    fn branches(&mut self, record: &BranchRecord<'_>) -> io::Result<()> {
        self.branches.timestamp = record.time;
        self.branches.track_event.track_uuid = uuid(record.track);
        let arguments = &mut self.branches.track_event.debug_annotations;
        arguments.resize_with(2 + usize::from(record.aspace.is_some()), Default::default);
        for (argument, name) in arguments.iter_mut().zip(["summary", "branches", "aspace"]) {
            name.clone_into(&mut argument.name);
            argument.string_value.clear();
        }
        arguments[0].string_value.extend_from_slice(record.summary.as_bytes());
        branch_lines(record.entries, b"\n", &mut arguments[1].string_value);
        if let Some(aspace) = record.aspace {
            address(aspace, &mut arguments[2].string_value);
        }
        put(&self.branches, &mut self.out.buffer);
        Ok(())
    }

    fn thread(&mut self, Task { pid, tid }: Task, name: Option<&str>, process_name: Option<&str>) {
        self.next_task_uuid += 2;
        if self.processes.insert(pid) {
            let process = proto::ProcessDescriptor { pid, process_name: process_name.map(String::from) };
            self.describe(proto::TrackDescriptor {
                uuid: self.next_task_uuid + 1,
                process: Some(process),
                ..Default::default()
            });
        }
        let thread = proto::ThreadDescriptor { pid, tid, thread_name: name.map(String::from) };
        self.describe(proto::TrackDescriptor { uuid: self.next_task_uuid, thread: Some(thread), ..Default::default() });
    }

    fn out(&mut self) -> &mut Background<W> {
        &mut self.out
    }

    fn finish(self: Box<Self>) -> io::Result<W> {
        self.out.finish()
    }
}
