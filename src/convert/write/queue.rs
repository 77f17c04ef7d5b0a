//! Collects what is drawn, for a [`TraceWriter`] to encode on a thread of its own.
//!
//! Viewers need only that a thing is declared before it is used, and that each track's points
//! keep their order. So a batch has a list for each kind of thing, which keeps its loops tight.

use std::io::{self, Write};
use std::ops::Range;

use super::stage::Stage;
use super::{
    Attached, BranchRecord, CpuEvent, Point, Row, SampledEvent, Tables, ThreadNames, ThreadSlice, TraceFormat,
    TraceWriter, Track, TrackId,
};
use crate::buffers::claim;
use crate::record::{Branch, Nanos, Task};
use crate::resolve::{ResolvedSample, StackTable, TableSize};

/// In entries of a few dozen bytes.
const BATCH_LENGTH: usize = 16384;
/// How many points or samples are encoded before the output is looked at. In JSON, each sample carries its whole stack.
const POINTS_AT_ONCE: usize = 1024;
const SAMPLES_AT_ONCE: usize = 64;

/// What comes too seldom to have a list of its own.
pub(crate) enum Order {
    Track(TrackId, Track),
    Slice(TrackId, Range<Nanos>, String),
    SampledEvent(SampledEvent),
    /// It must follow a [`Queue::flush`], and so the thread's samples.
    Thread(ThreadNames),
    /// These two must follow a [`Queue::flush`] too.
    StartRecording,
    Truncate(TableSize),
}

#[derive(Default)]
pub(crate) struct Batch {
    pub orders: Vec<Order>,
    /// What the resolver has added since the previous batch.
    pub stacks: StackTable,
    pub threads: Vec<Task>,
    pub points: Vec<Point>,
    pub rows: Vec<Row>,
    pub cpu_events: Vec<CpuEvent>,
    pub thread_slices: Vec<ThreadSlice>,
    pub samples: Vec<ResolvedSample>,
    /// These two become an [`Attached`].
    pub follower_amounts: Vec<u64>,
    pub aspaces: Vec<Option<u64>>,
    /// Each record without its entries and summary, and where those are.
    branch_records: Vec<(BranchRecord<'static>, Range<usize>, Range<usize>)>,
    branches: Vec<Branch>,
    summaries: String,
}

impl Batch {
    #[inline(always)]
    pub fn is_full_of_curves(&self) -> bool {
        self.points.len() + self.rows.len() >= BATCH_LENGTH
    }

    fn shift(&mut self, by: Shift) {
        let shift = |time: &mut Nanos| *time = by.apply(*time);
        for order in &mut self.orders {
            match order {
                Order::Slice(_, span, _) => [&mut span.start, &mut span.end].into_iter().for_each(shift),
                Order::Thread(names) => {
                    names.thread_start.iter_mut().chain(&mut names.process_start).for_each(shift);
                    names.lifetime.iter_mut().flat_map(|span| [&mut span.start, &mut span.end]).for_each(shift);
                }
                _ => {}
            }
        }
        self.points.iter_mut().for_each(|(_, time, _)| shift(time));
        self.rows.iter_mut().flat_map(|row| row.start.iter_mut().chain(&mut row.end)).for_each(shift);
        self.cpu_events.iter_mut().for_each(|event| shift(&mut event.time));
        self.thread_slices
            .iter_mut()
            .flat_map(|ThreadSlice { span, .. }| [&mut span.start, &mut span.end])
            .for_each(shift);
        self.samples.iter_mut().for_each(|sample| shift(&mut sample.time));
        self.branch_records.iter_mut().for_each(|(record, ..)| shift(&mut record.time));
    }

    pub fn add_branches(&mut self, record: BranchRecord<'_>) {
        let (branches, summaries) = (self.branches.len(), self.summaries.len());
        self.branches.extend_from_slice(record.entries);
        self.summaries.push_str(record.summary);
        let bare = BranchRecord { entries: &[], summary: "", ..record };
        self.branch_records.push((bare, branches..self.branches.len(), summaries..self.summaries.len()));
    }

    /// Encodes everything, and leaves the batch empty.
    pub(super) fn encode<W>(
        &mut self,
        writer: &mut (impl TraceWriter<W> + ?Sized),
        tables: &mut Tables,
    ) -> io::Result<()> {
        for order in self.orders.drain(..) {
            match order {
                Order::Track(id, track) => writer.track(id, &track),
                Order::Slice(track, span, name) => writer.slice(track, span, &name),
                Order::SampledEvent(event) => writer.sampled_event(&event),
                Order::Thread(names) => writer.thread(&names),
                Order::StartRecording => {
                    *tables = Tables::default();
                    writer.start_recording();
                }
                Order::Truncate(size) => {
                    tables.truncate(size);
                    writer.truncate(size);
                }
            }
        }
        tables.stacks.append(&self.stacks, TableSize::default());
        self.stacks.truncate(TableSize::default());
        tables.threads.append(&mut self.threads);
        for points in self.points.chunks(POINTS_AT_ONCE) {
            writer.points(points);
            writer.out().send_if_full()?;
        }
        self.rows.drain(..).for_each(|row| writer.row(&row));
        writer.cpu_events(&mut self.cpu_events, tables);
        self.cpu_events.clear();
        for slice in self.thread_slices.drain(..) {
            writer.thread_slice(slice, tables);
            writer.out().send_if_full()?;
        }
        let mut attached = Attached { follower_amounts: &self.follower_amounts, aspaces: &self.aspaces };
        for samples in self.samples.chunks(SAMPLES_AT_ONCE) {
            writer.samples(samples, &mut attached, tables);
            writer.out().send_if_full()?;
        }
        for (bare, entries, summary) in self.branch_records.drain(..) {
            writer.branches(&BranchRecord {
                entries: &self.branches[entries],
                summary: &self.summaries[summary],
                ..bare
            })?;
        }
        self.points.clear();
        self.samples.clear();
        self.follower_amounts.clear();
        self.aspaces.clear();
        self.branches.clear();
        self.summaries.clear();
        writer.out().send_if_full()
    }
}

type Encoder<W> = (Box<dyn TraceWriter<W> + Send>, Tables);

/// Moves all of a recording's times, so that `from` is written as `to`.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Shift {
    pub from: Nanos,
    pub to: Nanos,
}

impl Shift {
    pub fn apply(self, time: Nanos) -> Nanos {
        time.saturating_add(self.to).saturating_sub(self.from).min(i64::MAX as Nanos)
    }
}

pub(crate) struct Queue<W> {
    pub batch: Batch,
    pub shift: Shift,
    stage: Stage<Batch, Encoder<W>>,
}

impl<W: Write + Send + 'static> Queue<W> {
    pub fn new(format: TraceFormat, out: W) -> io::Result<Self> {
        let encoder: Encoder<W> = (format.writer(out)?, Tables::default());
        let stage = Stage::new(encoder, |(writer, tables), batch| writer.encode(batch, tables))?;
        Ok(Queue { batch: Batch::default(), shift: Shift::default(), stage })
    }
}

impl<W> Queue<W> {
    #[inline]
    pub fn flush_if_full(&mut self) -> io::Result<()> {
        let Batch { orders, stacks, points, rows, samples, branches, .. } = &self.batch;
        let length =
            orders.len() + stacks.size().stack_frames / 8 + points.len() + rows.len() + samples.len() + branches.len();
        if length + self.batch.cpu_events.len() + self.batch.thread_slices.len() < BATCH_LENGTH {
            Ok(())
        } else {
            self.flush()
        }
    }

    #[inline(never)]
    pub fn flush(&mut self) -> io::Result<()> {
        if self.shift.from != self.shift.to {
            self.batch.shift(self.shift);
        }
        let Batch { points, rows, samples, branches, .. } = &self.batch;
        let lengths = [points.len(), rows.len(), samples.len(), branches.len()];
        self.stage.send(&mut self.batch)?;
        claim(&mut self.batch.points, lengths[0]);
        claim(&mut self.batch.rows, lengths[1]);
        claim(&mut self.batch.samples, lengths[2]);
        claim(&mut self.batch.branches, lengths[3]);
        Ok(())
    }

    /// Gives the output back, with the number of bytes that were written to it.
    pub fn finish(mut self) -> io::Result<(W, u64)> {
        self.flush()?;
        let (mut writer, _) = self.stage.stop()?;
        writer.end();
        let bytes = writer.out().size();
        Ok((writer.finish()?, bytes))
    }
}
