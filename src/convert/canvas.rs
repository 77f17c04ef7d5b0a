//! Draws curves and marks through a writer, naming the tracks and counting what was written.

mod cap;

use std::ops::Range;

pub(super) use cap::Cap;
use cap::Leveller;

use rustc_hash::FxHashMap;

use super::Contents;

use crate::convert::write::{
    BranchRecord, CpuEvent, Order, Queue, Row, ThreadSlice, Track, TrackId, TrackKind, TrackPlace,
};
use crate::record::{Nanos, Split};
use crate::track::{LAST_TIME, Lane, LaneId, Lanes};
use crate::{Error, Result};

/// A longer list of tracks is slow to open and to scroll, so the rest go into pages of this many.
const LANES_PER_PAGE: u32 = 256;

pub(super) struct Canvas<W> {
    pub queue: Queue<W>,
    pub contents: Contents,
    /// One for each track.
    pub curves: Vec<Curve>,
    /// The current recording's name, where a trace holds several.
    pub input: Option<String>,
    pub cpu_digits: usize,
    pub has_flame_graph: bool,
    /// Whether the format keeps rows and not points.
    pub has_rows: bool,
}

/// Tracks that show one thing: a parent that is seen first, over a track for each lane.
#[derive(Debug, Clone)]
pub(super) struct Family {
    pub subject: String,
    pub kind: TrackKind,
    pub unit: String,
    pub description: String,
    /// The highest value that its curves show.
    pub cap: Option<Cap>,
    /// The track that this family's parent goes beneath: one with the same curve, or the share that it is a part of.
    pub beneath: Option<TrackId>,
    /// See [`Track::share_rank`].
    pub share_rank: Option<u32>,
    parent: Option<TrackId>,
    page: Option<TrackId>,
    children: u32,
}

impl Family {
    pub fn new(
        subject: impl Into<String>,
        kind: TrackKind,
        unit: impl Into<String>,
        description: impl Into<String>,
    ) -> Self {
        Family {
            subject: subject.into(),
            kind,
            unit: unit.into(),
            description: description.into(),
            cap: None,
            beneath: None,
            share_rank: None,
            parent: None,
            page: None,
            children: 0,
        }
    }

    pub fn has_children(&self) -> bool {
        self.children > 0
    }
}

/// The names that a recording's events and metrics have been given. Tracks with one name would merge in JSON.
#[derive(Debug, Default)]
pub(super) struct Names(FxHashMap<String, u32>);

impl Names {
    /// The name itself the first time, and then `cycles #2` and so on.
    pub fn unique(&mut self, name: String) -> String {
        let uses = self.0.entry(name.clone()).or_default();
        *uses += 1;
        match *uses {
            1 => name,
            number => self.unique(format!("{name} #{number}")),
        }
    }
}

/// How far a counter track has been drawn, which is done in order of time.
#[derive(Debug, Clone, Copy)]
pub(super) struct Curve {
    /// Where the latest stretch ends, or `UNDRAWN`. Viewers hold its value until the next point.
    end: Nanos,
    value: f64,
    leveller: Leveller,
}

/// No stretch starts after this.
const UNDRAWN: Nanos = Nanos::MAX;

/// A track of slices, which must not overlap. Neighbours with one name are merged.
#[derive(Debug, Clone)]
pub(super) struct Marks {
    track: TrackId,
    open: Option<(Range<Nanos>, String)>,
}

impl Marks {
    pub fn on(track: TrackId) -> Self {
        Marks { track, open: None }
    }
}

impl<W> Canvas<W> {
    pub fn track(&mut self, parent: Option<TrackId>, place: TrackPlace, family: &Family) -> TrackId {
        let id = TrackId(self.contents.tracks as u32);
        self.contents.tracks += 1;
        self.curves.push(Curve { end: UNDRAWN, value: f64::NAN, leveller: Leveller::NONE });
        let Family { subject, kind, unit, description, share_rank, .. } = family.clone();
        self.order(Order::Track(
            id,
            Track { parent, place, subject, input: self.input.clone(), kind, unit, description, share_rank },
        ));
        id
    }

    /// The family's parent: an `All` track, or a plain heading for slices.
    pub fn parent(&mut self, family: &mut Family) -> TrackId {
        let place = if matches!(family.kind, TrackKind::Slices | TrackKind::Group) {
            TrackPlace::Nowhere(0)
        } else {
            TrackPlace::All
        };
        let parent = family.parent.unwrap_or_else(|| {
            let track = self.track(family.beneath, place, family);
            self.curves[track.0 as usize].leveller =
                Leveller::new(family.cap, family.cap.map_or(1.0, |cap| cap.machine_cpus));
            track
        });
        *family.parent.insert(parent)
    }

    /// Adds a track for `lane` to `family`, showing what `own` describes.
    pub fn adopt(&mut self, family: &mut Family, lane: &Lane, own: Option<&Family>) -> TrackId {
        let parent = self.parent(family);
        if family.children > 0 && family.children.is_multiple_of(LANES_PER_PAGE) {
            let page = family.children / LANES_PER_PAGE;
            let heading =
                Family::new(format!("More {}, from {}", family.subject, lane.title()), TrackKind::Group, "", "");
            family.page = Some(self.track(Some(parent), TrackPlace::Nowhere(1 << 30 | page as i32), &heading));
        }
        family.children += 1;
        self.track(family.page.or(Some(parent)), TrackPlace::Lane(lane.clone(), self.cpu_digits), own.unwrap_or(family))
    }

    #[cold]
    pub fn lane_track(&mut self, family: &mut Family, lane: LaneId, lanes: &Lanes) -> TrackId {
        let own = lanes.get(lane);
        let track = self.adopt(family, &own, None);
        let cap = family.cap.filter(|cap| cap.holds_for_tasks || own.split == Some(Split::Cpu));
        self.curves[track.0 as usize].leveller = Leveller::new(cap, lanes.cpus(lane));
        track
    }

    /// Shows `value` for `span`, and 0 before it if the curve had ended.
    #[inline(always)]
    pub fn draw(&mut self, track: TrackId, span: Range<Nanos>, value: f64, count: Option<(u64, u8)>) {
        if self.has_rows {
            self.draw_row(track, span.clone(), value, count);
        }
        let curve = &mut self.curves[track.0 as usize];
        let value = curve.leveller.level(value, &span);
        let end = std::mem::replace(&mut curve.end, span.end);
        let mut before = std::mem::replace(&mut curve.value, value);
        if end < span.start && before != 0.0 {
            self.point(track, end, 0.0);
            before = 0.0;
        }
        // A point that repeats the value is taken back, which is quicker than a branch that goes either way.
        let points = &mut self.queue.batch.points;
        points.push((track, span.start, value));
        points.truncate(points.len() - usize::from(value == before));
        self.contents.points += u64::from(value != before);
    }

    /// Adds the row for what [`Canvas::draw`] is about to draw. The count is that of the levelled value.
    #[inline(never)]
    fn draw_row(&mut self, track: TrackId, span: Range<Nanos>, value: f64, count: Option<(u64, u8)>) {
        let mut leveller = self.curves[track.0 as usize].leveller;
        let before = leveller.excess_nanos();
        let value = leveller.level(value, &span);
        let count = count.map(|(count, decimals)| ((count + before).saturating_sub(leveller.excess_nanos()), decimals));
        self.row(Row { track, start: Some(span.start), end: Some(span.end), count, value: Some(value) });
    }

    /// Draws an overview, joining neighbours that are equal but for rounding.
    pub fn draw_all(&mut self, track: TrackId, stretches: impl IntoIterator<Item = (Range<Nanos>, f64)>) {
        let mut stretches: Vec<_> = stretches.into_iter().collect();
        stretches.dedup_by(|(span, value), (kept_span, kept)| {
            let is_same = span.start == kept_span.end && (*value - *kept).abs() <= kept.abs() * 1e-12;
            kept_span.end = if is_same { span.end } else { kept_span.end };
            is_same
        });
        stretches.into_iter().for_each(|(span, value)| self.draw(track, span, value, None));
        self.close(track);
    }

    /// Ends a curve, which then rests at 0.
    pub fn close(&mut self, track: TrackId) {
        let Curve { end, leveller, .. } = self.curves[track.0 as usize];
        if let Some(length) = leveller.time_for_excess() {
            self.draw(track, end..end.saturating_add(length).min(LAST_TIME), 0.0, Some((0, 0)));
        }
        let Curve { end, value, .. } = self.curves[track.0 as usize];
        if end != UNDRAWN && value != 0.0 {
            self.point(track, end, 0.0);
        }
    }

    /// Shows a reading from `time` on.
    pub fn show(&mut self, track: TrackId, time: Nanos, value: f64, count: Option<(u64, u8)>) {
        self.point(track, time, value);
        self.row(Row { track, start: None, end: Some(time), count, value: Some(value) });
    }

    #[inline]
    pub fn row(&mut self, row: Row) {
        if self.has_rows {
            self.queue.batch.rows.push(row);
        }
    }

    #[inline]
    fn point(&mut self, track: TrackId, time: Nanos, value: f64) {
        self.contents.points += 1;
        self.queue.batch.points.push((track, time, value));
    }

    pub fn mark(&mut self, marks: &mut Marks, mut span: Range<Nanos>, name: &str, merges: bool) {
        if let Some((open, open_name)) = &mut marks.open {
            if merges && span.start <= open.end && open_name == name {
                open.end = open.end.max(span.end);
                return;
            }
            span = span.start.max(open.end)..span.end.max(open.end);
        }
        self.end_marks(marks);
        marks.open = Some((span, name.into()));
    }

    pub fn end_marks(&mut self, marks: &mut Marks) {
        if let Some((span, name)) = marks.open.take() {
            self.contents.slices += 1;
            self.order(Order::Slice(marks.track, span, name));
        }
    }

    /// Writes out what has been drawn, once there is enough.
    #[inline]
    pub fn send(&mut self) -> Result<()> {
        self.queue.flush_if_full().map_err(Error::output)
    }

    /// The same, where only curves have been drawn since.
    #[inline]
    pub fn send_curves(&mut self) -> Result<()> {
        if self.queue.batch.is_full_of_curves() { self.flush() } else { Ok(()) }
    }

    /// Sends what has been drawn on its way, ahead of anything that follows.
    #[inline(never)]
    pub fn flush(&mut self) -> Result<()> {
        self.queue.flush().map_err(Error::output)
    }

    pub fn thread_slice(&mut self, slice: ThreadSlice) {
        self.contents.slices += 1;
        self.queue.batch.thread_slices.push(slice);
    }

    pub fn cpu_event(&mut self, event: CpuEvent) {
        self.contents.slices += 1;
        self.queue.batch.cpu_events.push(event);
    }

    pub fn add_branches(&mut self, record: BranchRecord<'_>) {
        self.contents.branch_records += 1;
        self.queue.batch.add_branches(record);
    }

    pub fn order(&mut self, order: Order) {
        self.queue.batch.orders.push(order);
    }
}
