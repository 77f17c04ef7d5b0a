//! Draws curves and marks through a writer, naming the tracks and counting what was written.

use std::ops::Range;

use super::Contents;
use crate::record::Nanos;
use crate::track::{Lane, LaneId, Lanes};
use crate::write::{Order, Queue, Row, Track, TrackId, TrackKind, TrackPlace};
use crate::{Error, Result};

/// A longer list of tracks is slow to open and to scroll, so the rest go into pages of this many.
const LANES_PER_PAGE: u32 = 256;

pub(super) struct Canvas<W> {
    pub queue: Queue<W>,
    pub contents: Contents,
    /// The current recording's name, where a trace holds several.
    pub input: Option<String>,
    pub cpu_digits: usize,
    pub sampled_events: u32,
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
            parent: None,
            page: None,
            children: 0,
        }
    }

    pub fn has_children(&self) -> bool {
        self.children > 0
    }
}

/// Each lane's position in a list that holds only some of them.
#[derive(Debug, Default)]
pub(super) struct LaneIndex(Vec<u32>);

impl LaneIndex {
    #[inline(always)]
    pub fn get_or_insert_with(&mut self, lane: LaneId, insert: impl FnOnce() -> usize) -> usize {
        match self.0.get(lane.index()) {
            Some(&position) if position != u32::MAX => position as usize,
            _ => self.insert(lane, insert),
        }
    }

    #[cold]
    fn insert(&mut self, lane: LaneId, insert: impl FnOnce() -> usize) -> usize {
        self.0.resize(self.0.len().max(lane.index() + 1), u32::MAX);
        self.0[lane.index()] = insert() as u32;
        self.0[lane.index()] as usize
    }
}

/// A counter track that is drawn in order of time.
#[derive(Debug, Clone, Copy)]
pub(super) struct Curve {
    pub track: TrackId,
    /// Where the latest stretch ends. Viewers hold its value until the next point.
    end: Option<Nanos>,
    value: f64,
}

impl Curve {
    pub fn on(track: TrackId) -> Self {
        Curve { track, end: None, value: f64::NAN }
    }

    /// Moves its end if it is at 0, and returns whether it is.
    #[inline]
    pub fn extend_zero(&mut self, end: Nanos) -> bool {
        if self.value == 0.0 {
            self.end = Some(end);
        }
        self.value == 0.0
    }
}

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
        let Family { subject, kind, unit, mut description, .. } = family.clone();
        if let TrackPlace::Lane(Lane { name: Some(name), .. }, _) = &place {
            description = format!("{name}. {description}");
        }
        self.order(Order::Track(
            id,
            Track { parent, place, subject, input: self.input.clone(), kind, unit, description },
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
        let parent = family.parent.unwrap_or_else(|| self.track(None, place, family));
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
    pub fn lane_curve(&mut self, family: &mut Family, lane: LaneId, lanes: &Lanes) -> Curve {
        Curve::on(self.adopt(family, &lanes.get(lane), None))
    }

    /// Shows `value` for `span`, and 0 before it if the curve had ended.
    #[inline(always)]
    pub fn draw(&mut self, curve: &mut Curve, span: Range<Nanos>, value: f64, count: Option<(u64, u8)>) {
        if curve.end.is_some_and(|end| end < span.start) {
            self.close(curve);
        }
        if !(value == 0.0 && curve.value == 0.0) {
            self.point(curve.track, span.start, value);
        }
        self.contents.curve_time += u128::from(span.end.saturating_sub(curve.end.unwrap_or(span.start)));
        (curve.end, curve.value) = (Some(span.end), value);
        self.row(Row { track: curve.track, start: Some(span.start), end: Some(span.end), count, value: Some(value) });
    }

    /// Draws an overview, joining neighbours that are equal but for rounding.
    pub fn draw_all(&mut self, track: TrackId, stretches: impl IntoIterator<Item = (Range<Nanos>, f64)>) {
        let mut stretches: Vec<_> = stretches.into_iter().collect();
        stretches.dedup_by(|(span, value), (kept_span, kept)| {
            let is_same = span.start == kept_span.end && (*value - *kept).abs() <= kept.abs() * 1e-12;
            kept_span.end = if is_same { span.end } else { kept_span.end };
            is_same
        });
        let mut curve = Curve::on(track);
        stretches.into_iter().for_each(|(span, value)| self.draw(&mut curve, span, value, None));
        self.close(&mut curve);
    }

    /// Lets the curve rest at 0 from its end.
    pub fn close(&mut self, curve: &mut Curve) {
        if let Some(end) = curve.end {
            self.point(curve.track, end, 0.0);
            curve.value = 0.0;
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

    /// Sends what has been drawn on its way, ahead of anything that follows.
    pub fn flush(&mut self) -> Result<()> {
        self.queue.flush().map_err(Error::output)
    }

    pub fn order(&mut self, order: Order) {
        self.queue.batch.orders.push(order);
    }
}
