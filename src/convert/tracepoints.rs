//! Draws tracepoints on their threads' tracks: a system call as a span, and any other as an instant.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::canvas::Canvas;
use super::fit::HeldSlices;
use super::write::{Argument, ThreadSlice};
use crate::record::{Event, FieldValue, Gap, Note, NoteKind, Record, TracepointField, TracepointFormat};
use crate::report::counted;
use crate::resolve::{ResolvedSample, ThreadId};

enum Kind {
    Instant,
    Entry,
    Exit,
}

struct Tracepoint {
    kind: Kind,
    /// The system call's name or the event's. `None` where a field holds the call's number.
    name: Option<Arc<str>>,
    number: Option<TracepointField>,
    fields: Vec<(Arc<str>, TracepointField)>,
}

pub(super) struct Tracepoints {
    /// By event id.
    events: Vec<Option<Tracepoint>>,
    architecture: String,
    call_names: FxHashMap<i64, Arc<str>>,
    /// The call that each thread is in, with its number.
    open: FxHashMap<ThreadId, (ThreadSlice, Option<i64>)>,
    /// The slices that wait to be thinned, if the trace must fit a browser.
    pub held: Option<HeldSlices>,
    damaged: u64,
}

impl Tracepoint {
    fn of(event: &Event, format: &TracepointFormat) -> Option<Self> {
        let mut parts = event.name.split([':', '/']);
        let (kind, name) = match (parts.next()?, parts.next().unwrap_or("")) {
            // The threads' states show these.
            ("sched", "sched_switch" | "sched_waking" | "sched_wakeup") => return None,
            ("raw_syscalls", "sys_enter") => (Kind::Entry, None),
            ("raw_syscalls", "sys_exit") => (Kind::Exit, None),
            ("syscalls", name) if name.starts_with("sys_enter_") => (Kind::Entry, name.strip_prefix("sys_enter_")),
            ("syscalls", name) if name.starts_with("sys_exit_") => (Kind::Exit, name.strip_prefix("sys_exit_")),
            _ => (Kind::Instant, Some(&event.name[..])),
        };
        let is_number = |field: &&TracepointField| {
            !matches!(kind, Kind::Instant) && ["id", "__syscall_nr", "nr"].contains(&&field.name[..])
        };
        // A call's number is its first field. A later `id` is one of its arguments.
        let mut fields = format.own_fields().peekable();
        let number = fields.next_if(is_number).cloned();
        let fields = fields.map(|field| (field.name.as_str().into(), field.clone())).collect();
        Some(Tracepoint { kind, name: name.map(Arc::from), number, fields })
    }
}

impl Tracepoints {
    pub fn new(fits: bool) -> Self {
        let (events, architecture, call_names, open) = Default::default();
        Tracepoints { events, architecture, call_names, open, held: fits.then(HeldSlices::default), damaged: 0 }
    }

    pub fn observe(&mut self, record: &Record<'_>) {
        match *record {
            Record::About(about) => self.architecture = about.arch.clone().unwrap_or_default(),
            Record::Format(id, event, format) => {
                self.events.resize_with(id.index(), || None);
                self.events.push(Tracepoint::of(event, format));
            }
            // The exit that comes next may be that of a later call.
            Record::Gap(_, Gap::Overflow(_)) => self.open.values_mut().for_each(|(_, number)| *number = None),
            _ => {}
        }
    }

    /// Takes a selected sample that has a payload.
    #[inline(never)]
    pub fn add<W>(&mut self, sample: &ResolvedSample, payload: &[u8], canvas: &mut Canvas<W>) {
        let Some(Some(Tracepoint { kind, name, number, fields })) = self.events.get(sample.event.index()) else {
            return;
        };
        let argument = |(name, field): &(Arc<str>, TracepointField)| {
            let value = match field.value(payload)? {
                FieldValue::Number(number) => Argument::Number(number),
                other => Argument::Text(other.to_string()),
            };
            Some((name.clone(), value))
        };
        let number = number.as_ref().map_or(Some(-1), |field| field.number(payload));
        let (Some(arguments), Some(number)) = (fields.iter().map(argument).collect::<Option<Vec<_>>>(), number) else {
            self.damaged += 1;
            return;
        };
        let name = name.clone().unwrap_or_else(|| {
            self.call_names.entry(number).or_insert_with(|| call_name(&self.architecture, number).into()).clone()
        });
        let slice = ThreadSlice { thread: sample.thread, span: sample.time..sample.time, name, arguments };
        // An entry or an exit without its other half is drawn as an instant.
        let complete = match kind {
            Kind::Instant => Some(slice),
            Kind::Entry => self.open.insert(sample.thread, (slice, Some(number))).map(|(earlier, _)| earlier),
            Kind::Exit => match self.open.remove(&sample.thread) {
                Some((mut call, own)) if own == Some(number) && call.span.start <= sample.time => {
                    call.span.end = sample.time;
                    call.arguments.extend(slice.arguments);
                    Some(call)
                }
                other => {
                    other.into_iter().for_each(|(earlier, _)| self.draw(earlier, canvas));
                    Some(slice)
                }
            },
        };
        complete.into_iter().for_each(|slice| self.draw(slice, canvas));
    }

    fn draw<W>(&mut self, slice: ThreadSlice, canvas: &mut Canvas<W>) {
        match &mut self.held {
            Some(held) => held.add(slice),
            None => canvas.thread_slice(slice),
        }
    }

    /// Draws the calls that never returned.
    pub fn finish<W>(&mut self, canvas: &mut Canvas<W>) -> Option<Note> {
        let mut open: Vec<ThreadSlice> = self.open.drain().map(|(_, (call, _))| call).collect();
        open.sort_by_key(|call| call.thread);
        open.into_iter().for_each(|call| self.draw(call, canvas));
        let samples = counted(self.damaged, "tracepoint sample");
        (self.damaged > 0)
            .then(|| NoteKind::Damaged.warning(format!("the fields of {samples} are damaged, and are left out")))
    }
}

/// The name of a system call of a 64-bit program, or else its number.
fn call_name(architecture: &str, number: i64) -> String {
    let column = ["x86_64", "aarch64"].iter().position(|&own| own == architecture);
    let row = include_str!("syscalls.txt").lines().find_map(|row| row.strip_prefix(&format!("{number} ")));
    let name = row.zip(column).and_then(|(names, column)| names.split(' ').nth(column)).filter(|&name| name != "-");
    name.map_or_else(|| format!("syscall {number}"), String::from)
}
