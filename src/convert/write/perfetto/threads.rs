//! Scheduling, and the slices on threads' own tracks, in Perfetto's format.

use super::{INSTANT, SLICE_BEGIN, SLICE_END, TRACK_SEQUENCE, proto, put};
use crate::buffers::grown;
use crate::convert::write::tables::Tables;
use crate::convert::write::{Argument, CpuEvent, ThreadEvent, ThreadNames, ThreadSlice};
use crate::record::Nanos;
use crate::resolve::WaitState;

/// Switch records have no priority, and Perfetto needs one. This is Linux's default.
const PRIORITY: i32 = 120;
/// The bit of a wake-up's flags for an interrupt.
const IN_INTERRUPT: u32 = 0x08;
/// The values of `GenericTaskState.state`.
const RUNNABLE: u32 = 2;
const RUNNING: u32 = 3;

/// A CPU's switch to a thread, or to 0 for none.
#[derive(Clone, Copy)]
struct Switch {
    time: Nanos,
    previous_state: i64,
    next: i32,
}

#[derive(Default)]
pub(super) struct SchedulingWriter {
    /// By CPU: the end of its latest run. That switch is written with the next run, which may begin at the same time.
    ends: Vec<Option<Switch>>,
}

impl SchedulingWriter {
    pub fn write(&mut self, events: &mut [CpuEvent], tables: &Tables, out: &mut Vec<u8>) {
        events.sort_by_key(|event| (event.cpu, event.time));
        for events in events.chunk_by(|a, b| a.cpu == b.cpu) {
            let (cpu, mut switches) = (events[0].cpu, Vec::new());
            let end = grown(&mut self.ends, cpu);
            let (mut compact, mut latest_wakeup) = (proto::CompactSched::default(), 0);
            for &CpuEvent { time, thread, event, .. } in events {
                let tid = tables.threads[thread.0 as usize].tid;
                match event {
                    // Perfetto swallows a CPU's first switch.
                    ThreadEvent::CpuBegins => switches.extend([Switch { time, previous_state: 0, next: 0 }; 2]),
                    ThreadEvent::Ran { length, then } => {
                        switches.extend(end.take_if(|end| end.time != time));
                        switches.push(Switch {
                            time,
                            previous_state: end.map_or(0, |end| end.previous_state),
                            next: tid,
                        });
                        *end = Some(Switch { time: time + length, previous_state: state_bits(then), next: 0 });
                    }
                    ThreadEvent::Woken { by_interrupt } => {
                        compact.waking_timestamp.push(time - std::mem::replace(&mut latest_wakeup, time));
                        compact.waking_pid.push(tid);
                        compact.waking_target_cpu.push(cpu as i32);
                        compact.waking_prio.push(PRIORITY);
                        compact.waking_comm_index.push(0);
                        compact.waking_common_flags.push(if by_interrupt { IN_INTERRUPT } else { 0 });
                    }
                    ThreadEvent::Unknown => unknown_state(tid, time, out),
                }
            }
            bundle(cpu, &switches, compact, out);
        }
    }

    /// Ends each CPU's last run.
    pub fn finish(&mut self, out: &mut Vec<u8>) {
        for (cpu, end) in (0..).zip(self.ends.drain(..)) {
            bundle(cpu, end.as_slice(), proto::CompactSched::default(), out);
        }
    }
}

/// Linux's `prev_state`.
fn state_bits(state: Option<WaitState>) -> i64 {
    match state {
        Some(WaitState::Runnable) => 0,
        Some(WaitState::Sleeping) => 1,
        Some(WaitState::Io) => 2,
        None => 32,
    }
}

fn bundle(cpu: u32, switches: &[Switch], mut compact: proto::CompactSched, out: &mut Vec<u8>) {
    let mut latest = 0;
    for &Switch { time, previous_state, next } in switches {
        compact.switch_timestamp.push(time.saturating_sub(latest));
        latest = latest.max(time);
        compact.switch_prev_state.push(previous_state);
        compact.switch_next_pid.push(next);
        compact.switch_next_prio.push(PRIORITY);
        compact.switch_next_comm_index.push(0);
    }
    if !(switches.is_empty() && compact.waking_pid.is_empty()) {
        // An empty name keeps that of the thread's descriptor.
        compact.intern_table.push(String::new());
        let ftrace_events = Some(proto::FtraceEventBundle { cpu, compact_sched: compact });
        put(
            &proto::SetupPacket { trusted_packet_sequence_id: TRACK_SEQUENCE, ftrace_events, ..Default::default() },
            out,
        );
    }
}

/// Switches cannot say that a state is unknown. But Perfetto's generic task states give a thread a null state, when
/// another thread takes its CPU without a word of it. Here that takes no time, and the idle task leaves at once.
fn unknown_state(tid: i32, time: Nanos, out: &mut Vec<u8>) {
    for (tid, state) in [(tid, RUNNING), (0, RUNNING), (0, RUNNABLE)] {
        let packet = proto::SetupPacket {
            timestamp: Some(time),
            trusted_packet_sequence_id: TRACK_SEQUENCE,
            generic_task_state: Some(proto::GenericTaskState { cpu: 0, tid: tid.into(), state }),
            ..Default::default()
        };
        put(&packet, out);
    }
}

/// Writes a process's parent, and a slice for its lifetime.
pub(super) fn process_life(names: &ThreadNames, track_uuid: u64, out: &mut Vec<u8>) {
    let Some(name) = &names.process else { return };
    if let Some(ppid) = names.parent {
        // Perfetto cuts a lone argument at its first space.
        let cmdline = vec![name.clone(), String::new()];
        let processes = vec![proto::Process { pid: names.task.pid, ppid, cmdline }];
        let packet = proto::SetupPacket {
            // The parent's id, too, may have been used before.
            timestamp: names.lifetime.as_ref().map(|span| span.start),
            trusted_packet_sequence_id: TRACK_SEQUENCE,
            process_tree: Some(proto::ProcessTree { processes }),
            ..Default::default()
        };
        put(&packet, out);
    }
    if let Some(span) = names.lifetime.clone() {
        thread_slice(
            ThreadSlice { thread: names.id, span, name: name.as_str().into(), arguments: Vec::new() },
            track_uuid,
            out,
        );
    }
}

/// Writes a span, or an instant if `slice` takes no time.
pub(super) fn thread_slice(slice: ThreadSlice, track_uuid: u64, out: &mut Vec<u8>) {
    let annotation = |(name, value): (std::sync::Arc<str>, Argument)| {
        let (int_value, string_value) = match value {
            Argument::Number(number) => (Some(number), None),
            Argument::Text(text) => (None, Some(text)),
        };
        proto::FieldAnnotation { name: name.to_string(), int_value, string_value }
    };
    let mut mark = |timestamp, r#type, name, debug_annotations| {
        let track_event = proto::ThreadEvent { r#type, track_uuid, name, debug_annotations };
        put(&proto::ThreadPacket { timestamp, trusted_packet_sequence_id: TRACK_SEQUENCE, track_event }, out);
    };
    let ThreadSlice { span, name, arguments, .. } = slice;
    let arguments = arguments.into_iter().map(annotation).collect();
    mark(span.start, if span.is_empty() { INSTANT } else { SLICE_BEGIN }, Some(name.to_string()), arguments);
    if !span.is_empty() {
        mark(span.end, SLICE_END, None, Vec::new());
    }
}
