//! Perfetto's protobuf trace format.
//!
//! No clock is stated, so Perfetto takes the times as they are.

mod samples;
mod threads;

use std::io;
use std::ops::Range;

use prost::Message;
use rustc_hash::FxHashSet;

use samples::SampleWriter;
use threads::SchedulingWriter;

use super::background::Background;
use super::wire::{MAX_VALUES, Packets, Value};
use super::{
    Attached, BranchRecord, CpuEvent, Point, SampledEvent, Tables, ThreadNames, ThreadSlice, TraceWriter, Track,
    TrackId, TrackKind, TrackPlace, address, as_whole, branch_lines,
};
use crate::record::{Nanos, Task};
use crate::resolve::{ResolvedSample, TableSize, ThreadId};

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
    branches: proto::SlicePacket,
    samples: SampleWriter,
    /// The processes that have been described, by id and by the time at which they took it over.
    processes: FxHashSet<(i32, Option<Nanos>)>,
    scheduling: SchedulingWriter,
    /// The uuid of the first thread of the recording at hand.
    first_task_uuid: u64,
    /// The tracks of top-down shares that have no point yet.
    shares_without_axis: FxHashSet<TrackId>,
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
            branches: proto::SlicePacket {
                timestamp: 0,
                trusted_packet_sequence_id: TRACK_SEQUENCE,
                track_event: branches,
            },
            samples: SampleWriter::new(),
            processes: FxHashSet::default(),
            scheduling: SchedulingWriter::default(),
            first_task_uuid: FIRST_TASK_UUID,
            shares_without_axis: FxHashSet::default(),
        }
    }

    /// The next uuid is that of the thread's process, if this thread is the first to describe it.
    fn thread_uuid(&self, thread: ThreadId) -> u64 {
        self.first_task_uuid + 2 * u64::from(thread.0)
    }

    fn describe(&mut self, timestamp: Option<Nanos>, track: proto::TrackDescriptor) {
        put(
            &proto::SetupPacket {
                timestamp,
                trusted_packet_sequence_id: TRACK_SEQUENCE,
                track_descriptor: Some(track),
                ..Default::default()
            },
            &mut self.out.buffer,
        );
    }
}

impl<W> TraceWriter<W> for Perfetto<W> {
    fn track(&mut self, id: TrackId, track: &Track) {
        let text = |text: &str| (!text.is_empty()).then(|| text.to_string());
        let unit =
            if track.kind == TrackKind::Estimate { format!("{} (estimate)", track.unit) } else { track.unit.clone() };
        let (rank, shared_axis) = match &track.place {
            TrackPlace::Nowhere(rank) => (Some(*rank), None),
            // The parts of a share come before its lanes.
            TrackPlace::All => {
                (track.share_rank.map(|rank| rank as i32 + i32::MIN / 2), track.share_rank.and(text("top-down")))
            }
            TrackPlace::Lane(lane, _) => (Some(lane.rank.clamp(-1, i32::MAX.into()) as i32), text(&track.subject)),
        };
        self.shares_without_axis.extend(track.share_rank.map(|_| id));
        self.describe(
            None,
            proto::TrackDescriptor {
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
            },
        );
    }

    #[inline(never)]
    fn points(&mut self, mut points: &[Point]) {
        let mut packets = Packets::new(&mut self.out.buffer);
        // No field fixes an axis. But a point that another replaces at once is not drawn, and still stretches it.
        for &(track, time, _) in points {
            if self.shares_without_axis.is_empty() {
                break;
            } else if self.shares_without_axis.remove(&track) {
                packets.counters(time, TRACK_SEQUENCE, [(uuid(track), Value::Whole(100))].into_iter());
            }
        }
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

    fn sampled_event(&mut self, event: &SampledEvent) {
        self.samples.declare(event, &mut self.out.buffer);
    }

    fn samples(&mut self, samples: &[ResolvedSample], attached: &mut Attached<'_>, tables: &mut Tables) {
        self.samples.write(samples, attached, tables, &mut self.out.buffer);
    }

    fn truncate(&mut self, size: TableSize) {
        self.samples.truncate(size);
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

    fn cpu_events(&mut self, events: &mut [CpuEvent], tables: &Tables) {
        self.scheduling.write(events, tables, &mut self.out.buffer);
    }

    fn thread_slice(&mut self, slice: ThreadSlice, _: &Tables) {
        let uuid = self.thread_uuid(slice.thread);
        threads::thread_slice(slice, uuid, &mut self.out.buffer);
    }

    /// A descriptor is stamped with the fork's time, since an id may be that of one task after another.
    fn thread(&mut self, names: &ThreadNames) {
        let Task { pid, tid } = names.task;
        let uuid = self.thread_uuid(names.id);
        if self.processes.insert((pid, names.process_start)) {
            let process = Some(proto::ProcessDescriptor {
                pid,
                process_name: names.process.clone(),
                start_timestamp_ns: names.lifetime.as_ref().map(|span| span.start),
            });
            let track = proto::TrackDescriptor { uuid: uuid + 1, process, ..Default::default() };
            self.describe(Some(names.process_start.unwrap_or(0)), track);
            threads::process_life(names, uuid + 1, &mut self.out.buffer);
        }
        let thread = Some(proto::ThreadDescriptor { pid, tid, thread_name: names.thread.clone() });
        let since = names.thread_start.or(names.process_start);
        self.describe(Some(since.unwrap_or(0)), proto::TrackDescriptor { uuid, thread, ..Default::default() });
    }

    fn start_recording(&mut self) {
        self.samples.start_recording();
        self.scheduling.finish(&mut self.out.buffer);
        self.first_task_uuid += 1 << 33;
    }

    fn out(&mut self) -> &mut Background<W> {
        &mut self.out
    }

    fn end(&mut self) {
        self.scheduling.finish(&mut self.out.buffer);
        self.samples.finish(&mut self.out.buffer);
    }

    fn finish(self: Box<Self>) -> io::Result<W> {
        self.out.finish()
    }
}
