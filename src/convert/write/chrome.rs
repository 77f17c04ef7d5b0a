//! Chrome's JSON trace format.
//!
//! Everything is in one made-up process, because Perfetto opens only a lone
//! process expanded. Viewers sort tracks by name, so numbers are padded.

use std::collections::BTreeMap;
use std::fs::File;
use std::hash::BuildHasher;
use std::io::{self, BufWriter, Seek, Write};
use std::ops::Range;

use rustc_hash::FxBuildHasher;

use super::background::Background;
use super::json_text::{Opening, escaped, microseconds, number};
use super::{
    Argument, Attached, BranchRecord, MADE_UP_PID, Point, SampledEvent, Tables, ThreadNames, ThreadSlice, TraceWriter,
    Track, TrackId, TrackKind, TrackPlace, address, as_whole, branch_lines, event_slot,
};
use crate::buffers::grown;
use crate::record::{EventId, Nanos, Split};
use crate::resolve::{FrameId, ResolvedSample, StackId, TableSize, ThreadId};
use crate::track::Lane;

/// Viewers hold microseconds as doubles, which keep nanoseconds only below this: 46 days.
const PRECISE_UNTIL: Nanos = 4_000_000_000_000_000;
const DAY: Nanos = 86_400_000_000_000;
/// Tracks of slices are threads, with ids above those of real and made-up ones.
const FIRST_TRACK_TID: i64 = 6_000_000;
/// Perfetto puts threads above counters, so more rows than this would push the overview off the first screen.
const MAX_OWN_ROWS: usize = 10;
/// The rows that the rest share: one for samples, and one for other instants.
const SHARED_ROWS: [(i64, &str); 2] =
    [(FIRST_TRACK_TID - 2, "More samples"), (FIRST_TRACK_TID - 1, "More records and gaps")];
/// Linux's highest id has this many.
const TASK_DIGITS: usize = 7;
/// Together at most 4 MB.
const RECENT_SAMPLES: usize = 2048;
const MAX_RECENT_TEXT: usize = 2048;

/// A sample's stack, event, thread and address space.
type SampleKey = (StackId, EventId, ThreadId, Option<u64>);

pub(super) struct Chrome<W> {
    out: Background<W>,
    /// What follows an event's time. For a counter track it leads up to the value, and for others into the arguments.
    tracks: Vec<(Vec<u8>, Row)>,
    /// The threads that have a row of their own for their samples.
    sample_rows: Vec<i32>,
    /// What followed the time of recent samples.
    recent: Vec<(Option<SampleKey>, Vec<u8>)>,
    opening: Opening,
    own_rows: usize,
    shared_rows_named: [bool; 2],
    /// The names of the sampled events, by [`event_slot`], and of frames. They are escaped and without quotes.
    events: Vec<Vec<u8>>,
    names: Vec<Vec<u8>>,
    /// What this recording's times are counted from, and the same for those before it.
    epoch: Option<Nanos>,
    epochs: Vec<Nanos>,
    last_branch: Option<LastBranch>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Row {
    Own,
    Shared,
}

/// The records of the `lastBranch` object, which must wait until the events have ended.
struct LastBranch {
    file: BufWriter<File>,
    buffer: Vec<u8>,
    is_empty: bool,
}

fn padded_title(lane: &Lane, cpu_digits: usize) -> String {
    let digits = match lane.split {
        Some(Split::Thread | Split::Process) if lane.rank >= 0 => TASK_DIGITS,
        Some(Split::Cpu) => cpu_digits,
        _ => 0,
    };
    Lane { key: format!("{:0>digits$}", lane.key), ..lane.clone() }.title()
}

impl<W> Chrome<W> {
    pub fn new(mut out: Background<W>, last_branch: Option<File>) -> Self {
        let process = format!(r#"{{"ph":"M","name":"process_name","pid":{MADE_UP_PID},"args":{{"name":"Counters"}}}}"#);
        out.buffer.extend_from_slice(format!("{{\"displayTimeUnit\":\"ns\",\"traceEvents\":[\n{process}").as_bytes());
        Chrome {
            out,
            tracks: Vec::new(),
            sample_rows: Vec::new(),
            recent: vec![Default::default(); RECENT_SAMPLES],
            opening: Opening::default(),
            own_rows: 0,
            shared_rows_named: [false; 2],
            events: Vec::new(),
            names: Vec::new(),
            epoch: None,
            epochs: Vec::new(),
            last_branch: last_branch.map(|file| LastBranch {
                file: BufWriter::new(file),
                buffer: Vec::new(),
                is_empty: true,
            }),
        }
    }

    /// Opens an event with its time, and gives the buffer for the rest.
    #[inline(always)]
    fn event_at(&mut self, time: Nanos) -> &mut Vec<u8> {
        let epoch = *self.epoch.get_or_insert_with(|| if time < PRECISE_UNTIL { 0 } else { (time / DAY - 1) * DAY });
        self.opening.append(time.saturating_sub(epoch), &mut self.out.buffer);
        &mut self.out.buffer
    }

    /// Takes one of the rows, if any is left.
    fn claim_row(&mut self) -> Row {
        self.own_rows += 1;
        if self.own_rows <= MAX_OWN_ROWS { Row::Own } else { Row::Shared }
    }

    /// Whether a thread has a row of its own, which it gets if any is left.
    fn has_row(&mut self, tid: i32) -> bool {
        if !self.sample_rows.contains(&tid) && self.claim_row() == Row::Own {
            self.sample_rows.push(tid);
        }
        self.sample_rows.contains(&tid)
    }

    fn shared_row(&mut self, index: usize) -> i64 {
        let (tid, name) = SHARED_ROWS[index];
        if !std::mem::replace(&mut self.shared_rows_named[index], true) {
            self.name_thread(tid, name);
        }
        tid
    }

    /// Writes what follows a sample's time.
    #[inline(never)]
    fn describe(&mut self, sample: &ResolvedSample, aspace: Option<u64>, tables: &mut Tables, out: &mut Vec<u8>) {
        let task = tables.threads[sample.thread.0 as usize];
        let tid = task.tid;
        let has_row = self.has_row(tid);
        let row = if has_row { tid.into() } else { self.shared_row(0) };
        let frames: Vec<FrameId> = tables.stacks.calls(sample.stack).collect();
        for &frame in &frames {
            let name = grown(&mut self.names, frame.0);
            if name.is_empty() {
                *name = tables.with_label(frame, escaped);
            }
        }
        let name = |frame: &FrameId| &self.names[frame.0 as usize][..];
        out.extend_from_slice(br#","ph":"i","s":"t","cat":"sample","tid":"#);
        number(row, out);
        out.extend_from_slice(br#","name":""#);
        out.extend_from_slice(frames.first().map_or(&[][..], name));
        out.extend_from_slice(br#"","args":{"event":""#);
        out.extend_from_slice(&self.events[event_slot(sample.event) as usize]);
        if !has_row {
            let on_cpu = task.stands_for_cpu();
            out.extend_from_slice(if on_cpu.is_some() { br#"","on":"CPU "# } else { br#"","on":"Thread "# });
            number(on_cpu.map_or(tid.into(), i64::from), out);
        }
        if frames.len() > 1 {
            out.extend_from_slice(br#"","stack":""#);
            for frame in frames.iter().rev() {
                out.extend_from_slice(name(frame));
                out.push(b';');
            }
            out.pop();
        }
        if let Some(aspace) = aspace {
            out.extend_from_slice(br#"","aspace":""#);
            address(aspace, out);
        }
        out.extend_from_slice(b"\"}}");
    }

    fn name_thread(&mut self, tid: i64, name: &str) {
        let event = serde_json::json!({"ph": "M", "name": "thread_name", "pid": MADE_UP_PID, "tid": tid, "args": {"name": name}});
        self.out.buffer.extend_from_slice(format!(",\n{event}").as_bytes());
    }
}

impl<W> TraceWriter<W> for Chrome<W> {
    fn track(&mut self, id: TrackId, track: &Track) {
        let name = track.name(padded_title);
        if track.kind.is_counter() {
            // Perfetto adds the argument's key to the track's name.
            let key = match (track.kind, track.unit.as_str()) {
                (TrackKind::Estimate, unit) => format!("{unit} (estimate)"),
                (_, "") => "value".into(),
                (_, unit) => unit.into(),
            };
            let lead =
                [&br#","ph":"C","name":""#[..], &escaped(&name), br#"","args":{""#, &escaped(key.trim()), b"\":"];
            return self.tracks.push((lead.concat(), Row::Own));
        }
        if track.kind == TrackKind::Group {
            return self.tracks.push((Vec::new(), Row::Own));
        }
        let row = if matches!(track.place, TrackPlace::Nowhere(_)) && track.parent.is_none() {
            Row::Own
        } else {
            self.claim_row()
        };
        let tid = if row == Row::Own { FIRST_TRACK_TID + i64::from(id.0) } else { self.shared_row(1) };
        if row == Row::Own {
            self.name_thread(tid, &name);
        }
        self.tracks
            .push(([format!(r#","tid":{tid},"args":{{"on":""#).as_bytes(), &escaped(&name), b"\""].concat(), row));
    }

    fn points(&mut self, points: &[Point]) {
        for &(track, time, value) in points {
            self.event_at(time);
            let out = &mut self.out.buffer;
            out.extend_from_slice(&self.tracks[track.0 as usize].0);
            match as_whole(value) {
                Some(whole) => number(whole, out),
                // An exponent keeps Perfetto from reading a huge value as an integer, and wrapping it.
                None => out.extend_from_slice(zmij::Buffer::new().format_finite(value).as_bytes()),
            }
            out.extend_from_slice(b"}}");
        }
    }

    fn slice(&mut self, track: TrackId, span: Range<Nanos>, name: &str) {
        self.event_at(span.start);
        let (out, (lead, row)) = (&mut self.out.buffer, &self.tracks[track.0 as usize]);
        out.extend([&br#","name":""#[..], &escaped(name), b"\""].concat());
        // Slices in one row must not overlap, so those in a shared row are instants that state their length.
        if span.is_empty() || *row == Row::Shared {
            out.extend_from_slice(br#","ph":"i","s":"t""#);
        } else {
            out.extend_from_slice(br#","ph":"X","dur":"#);
            microseconds(span.end - span.start, out);
        }
        out.extend_from_slice(lead);
        out.extend_from_slice(br#","duration_ns":"#);
        number(span.end - span.start, out);
        out.extend_from_slice(b"}}");
    }

    fn sampled_event(&mut self, event: &SampledEvent) {
        *grown(&mut self.events, event_slot(event.id)) = escaped(&event.name);
    }

    fn truncate(&mut self, size: TableSize) {
        self.names.truncate(size.frames);
        self.recent.iter_mut().for_each(|(key, _)| *key = None);
    }

    fn samples(&mut self, samples: &[ResolvedSample], attached: &mut Attached<'_>, tables: &mut Tables) {
        for sample in samples {
            let aspace = attached.aspaces.split_off_first().copied().flatten();
            let key = (sample.stack, sample.event, sample.thread, aspace);
            let slot = FxBuildHasher.hash_one((key.0, key.1, key.2)) as usize % RECENT_SAMPLES;
            if self.recent[slot].0 != Some(key) || self.recent[slot].1.is_empty() {
                let mut text = std::mem::take(&mut self.recent[slot].1);
                text.clear();
                self.describe(sample, aspace, tables, &mut text);
                self.recent[slot] = (Some(key), text);
            }
            self.event_at(sample.time);
            let text = &mut self.recent[slot].1;
            self.out.buffer.extend_from_slice(text);
            if text.capacity() > MAX_RECENT_TEXT {
                *text = Vec::new();
            }
        }
    }

    fn branches(&mut self, record: &BranchRecord<'_>) -> io::Result<()> {
        self.event_at(record.time);
        let out = &mut self.out.buffer;
        out.extend_from_slice(br#","ph":"i","s":"t","name":"LBR""#);
        out.extend_from_slice(&self.tracks[record.track.0 as usize].0);
        out.extend_from_slice(br#","summary":"#);
        serde_json::to_writer(&mut *out, record.summary).expect("a Vec takes any text");
        out.extend_from_slice(br#","branches":""#);
        branch_lines(record.entries, br"\n", out);
        if let Some(aspace) = record.aspace {
            out.extend_from_slice(br#"","aspace":""#);
            address(aspace, out);
        }
        out.extend_from_slice(b"\"}}");
        self.last_branch.as_mut().map_or(Ok(()), |last_branch| last_branch.add(record))
    }

    fn thread_slice(&mut self, ThreadSlice { thread, span, name, arguments }: ThreadSlice, tables: &Tables) {
        let tid = tables.threads[thread.0 as usize].tid;
        let has_row = self.has_row(tid);
        let row = if has_row { tid.into() } else { self.shared_row(0) };
        let out = self.event_at(span.start);
        if span.is_empty() || !has_row {
            out.extend_from_slice(br#","ph":"i","s":"t""#);
        } else {
            out.extend_from_slice(br#","ph":"X","dur":"#);
            microseconds(span.end - span.start, out);
        }
        let own = [
            ("on", Argument::Text(format!("Thread {tid}"))),
            ("duration_ns", Argument::Number((span.end - span.start) as i64)),
        ];
        let arguments: BTreeMap<&str, &Argument> = own
            .iter()
            .map(|(name, value)| (*name, value))
            .chain(arguments.iter().map(|(name, value)| (&name[..], value)))
            .collect();
        let rest = serde_json::json!({"cat": "tracepoint", "tid": row, "name": &*name, "args": arguments}).to_string();
        out.push(b',');
        out.extend_from_slice(&rest.as_bytes()[1..]);
    }

    fn thread(&mut self, ThreadNames { task, thread, process, .. }: &ThreadNames) {
        let name = match (thread.as_deref().unwrap_or("Thread"), process) {
            (name, Some(process)) if process != name && task.pid != MADE_UP_PID => format!("{process}: {name}"),
            (name, _) => name.into(),
        };
        if self.sample_rows.contains(&task.tid) {
            self.name_thread(task.tid.into(), &name);
        }
    }

    fn start_recording(&mut self) {
        self.epochs.extend(self.epoch.take());
        self.truncate(TableSize::default());
    }

    fn out(&mut self) -> &mut Background<W> {
        &mut self.out
    }

    fn finish(mut self: Box<Self>) -> io::Result<W> {
        self.start_recording();
        self.out.write_all(b"\n]")?;
        if self.epochs.iter().any(|&epoch| epoch > 0) {
            let epochs: Vec<String> = self.epochs.iter().map(Nanos::to_string).collect();
            write!(self.out, r#","otherData":{{"subtracted_ns":"{}"}}"#, epochs.join(" "))?;
        }
        if let Some(LastBranch { file, is_empty: false, .. }) = self.last_branch.take() {
            self.out.write_all(br#","lastBranch":{"records":["#)?;
            let mut file = file.into_inner()?;
            file.rewind()?;
            io::copy(&mut file, &mut self.out)?;
            self.out.write_all(b"\n]}")?;
        }
        self.out.write_all(b"}\n")?;
        self.out.finish()
    }
}

impl LastBranch {
    fn add(&mut self, record: &BranchRecord<'_>) -> io::Result<()> {
        self.buffer.clear();
        let mut field = |prefix: &[u8], value: u64| {
            self.buffer.extend_from_slice(prefix);
            number(value, &mut self.buffer);
        };
        field(
            if std::mem::take(&mut self.is_empty) { b"\n{\"cpu\":" } else { b",\n{\"cpu\":" },
            record.cpu.unwrap_or(0).into(),
        );
        field(br#","aspace":"#, record.aspace.unwrap_or(0));
        field(br#","event_time":"#, record.ticks.unwrap_or(record.time));
        for (index, branch) in record.entries.iter().enumerate() {
            field(if index == 0 { br#","branches":[{"from":"# } else { br#"},{"from":"# }, branch.from);
            field(br#","to":"#, branch.to);
            field(br#","info":"#, branch.raw_flags);
        }
        self.buffer.extend_from_slice(if record.entries.is_empty() { br#","branches":[]}"# } else { b"}]}" });
        self.file.write_all(&self.buffer)
    }
}
