//! The readers' end of a [`Sink`]: numbers what they declare and keeps the stream well formed.

use crate::record::{Block, Event, EventId, GroupId, Note, NoteKind, Record, Run, Severity, Sink, Split, Wants};
use crate::{Error, Result};

/// `perf stat` with every uncore event in many control groups stays below a tenth of this.
const MAX_EVENTS: u32 = 65_536;
/// Linux itself supports 8,192 CPUs.
const MAX_GROUPS: u32 = 65_536;

pub(crate) struct Feed<'a> {
    sink: &'a mut dyn Sink,
    events: u32,
    groups: u32,
    has_measurements: bool,
    run_is_open: bool,
    notes: Vec<Note>,
}

impl<'a> Feed<'a> {
    pub(crate) fn new(sink: &'a mut dyn Sink) -> Self {
        Feed { sink, events: 0, groups: 0, has_measurements: false, run_is_open: false, notes: Vec::new() }
    }

    pub(crate) fn wants(&self) -> Wants {
        self.sink.wants()
    }

    #[inline]
    pub(crate) fn send(&mut self, record: Record<'_>) -> Result<()> {
        match record {
            Record::Counts(..) | Record::NotCounted { .. } | Record::Value(..) | Record::Branches(..) => {
                self.has_measurements = true;
                self.run_is_open = true;
            }
            Record::Benchmark(_) | Record::SavedTally(_) => self.has_measurements = true,
            Record::RunEnd(_) => self.run_is_open = false,
            _ => {}
        }
        self.sink.record(record)
    }

    pub(crate) fn send_block(&mut self, block: &Block) -> Result<()> {
        (self.has_measurements, self.run_is_open) = (true, true);
        self.sink.block(block)
    }

    pub(crate) fn declare_event(&mut self, event: &Event) -> Result<EventId> {
        let id = EventId(next_id(&mut self.events, MAX_EVENTS, "events")?);
        self.send(Record::Event(id, event))?;
        Ok(id)
    }

    pub(crate) fn declare_group(&mut self, split: Split, label: &str) -> Result<GroupId> {
        let id = GroupId(next_id(&mut self.groups, MAX_GROUPS, "groups of CPUs")?);
        self.send(Record::Group(id, split, label))?;
        Ok(id)
    }

    pub(crate) fn note(&mut self, note: Note) -> Result<()> {
        self.send(Record::Note(&note))?;
        self.notes.push(note);
        Ok(())
    }

    /// Ends the stream. Damage that follows usable records becomes a note that marks them incomplete.
    pub(crate) fn finish(mut self, outcome: Result<()>) -> Result<Vec<Note>> {
        match outcome {
            Err(error) if self.has_measurements && error.spares_earlier_records() => {
                self.note(NoteKind::Damaged.incomplete(format!("{error}; all that could be read is kept")))?;
            }
            outcome => outcome?,
        }
        if !self.has_measurements
            && let Some(fault) = self.notes.iter().find(|note| note.severity == Severity::Incomplete)
        {
            return Err(Error::Unusable(fault.message.clone()));
        }
        if self.run_is_open {
            self.send(Record::RunEnd(&Run::default()))?;
        }
        Ok(self.notes)
    }
}

fn next_id(declared: &mut u32, limit: u32, what: &str) -> Result<u32> {
    if *declared == limit {
        return Err(Error::TooLarge(format!("it has more than {limit} {what}, which is the limit")));
    }
    *declared += 1;
    Ok(*declared - 1)
}
