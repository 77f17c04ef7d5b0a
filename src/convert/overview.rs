//! The sum of overlapping intervals, as at most 1,000 steps.

use std::ops::Range;

use crate::record::Nanos;
use crate::track::{Flaw, Interval, LAST_TIME};

const MAX_STEPS: i64 = 1000;
/// Cells start this wide, unless there are buckets.
const FINEST_CELL: Nanos = 1000;

/// Two quantities spread evenly over a stretch of time: a count and its samples, or the two sides of a ratio.
#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Step {
    pub span: Range<Nanos>,
    pub sum: f64,
    pub weight: f64,
    /// The part of `sum` that was sampled in the idle task.
    pub idle: f64,
}

impl Step {
    pub fn new(span: Range<Nanos>, sum: f64, weight: f64) -> Self {
        Step { span, sum, weight, idle: 0.0 }
    }

    /// The step without the idle task's samples.
    #[inline]
    pub fn busy(self) -> Self {
        if self.idle == 0.0 {
            return self;
        }
        let share = (1.0 - self.idle / self.sum).max(0.0);
        Step::new(self.span, self.sum * share, self.weight * share)
    }
}

/// The quantities of a [`Step`], whose span follows from the cell's position.
#[derive(Debug, Clone, Copy, Default)]
struct Cell {
    sum: f64,
    weight: f64,
    idle: f64,
}

impl Cell {
    /// Adds a share of a step's quantities.
    #[inline]
    fn add(&mut self, step: &Step, share: f64) {
        self.sum += step.sum * share;
        self.weight += step.weight * share;
        self.idle += step.idle * share;
    }

    fn over(self, span: Range<Nanos>) -> Step {
        Step { span, sum: self.sum, weight: self.weight, idle: self.idle }
    }
}

impl From<&Interval> for Step {
    #[inline]
    fn from(interval: &Interval) -> Self {
        Step {
            span: interval.start..interval.end,
            sum: interval.amount,
            weight: interval.samples,
            idle: interval.idle_amount(),
        }
    }
}

impl From<&Flaw> for Step {
    /// An instant gets one nanosecond, which still ends at a time that fits a signed number.
    fn from(flaw: &Flaw) -> Self {
        let start = flaw.span.start.min(LAST_TIME - 1);
        Step::new(start..flaw.span.end.max(start + 1), 1.0, 1.0)
    }
}

#[derive(Debug)]
pub(super) struct Overview {
    /// The steps as they came, while they are few enough to keep their own edges.
    exact: Option<Vec<Step>>,
    origin: Nanos,
    width: i64,
    /// The number of the first cell, counted from `origin`.
    first: i64,
    cells: Vec<Cell>,
    /// From the first step's start to the last one's end. It is inside out until there is one.
    span: Range<Nanos>,
    /// The cell that took the latest step, which usually takes the next: its index, and its part from `span.start` on.
    recent: (usize, Range<Nanos>),
}

impl Overview {
    /// Cells line up with the buckets that start at `origin`, and double in width as needed.
    #[cold]
    pub fn new(origin: Nanos, bucket: Option<Nanos>, keeps_edges: bool) -> Self {
        let bucket = bucket.filter(|&width| width > 0);
        Overview {
            exact: (keeps_edges && bucket.is_none()).then(Vec::new),
            origin: origin.min(LAST_TIME),
            width: bucket.unwrap_or(FINEST_CELL).min(1 << 60) as i64,
            first: 0,
            cells: Vec::new(),
            span: Range { start: Nanos::MAX, end: 0 },
            recent: (0, 0..0),
        }
    }

    #[inline]
    pub fn add(&mut self, step: Step) {
        self.span.end = self.span.end.max(step.span.end);
        let (index, part) = &self.recent;
        if part.start <= step.span.start && step.span.end <= part.end {
            self.cells[*index].add(&step, 1.0);
        } else {
            self.add_elsewhere(step);
        }
    }

    #[inline(never)]
    fn add_elsewhere(&mut self, step: Step) {
        self.span.start = self.span.start.min(step.span.start);
        let Some(steps) = &mut self.exact else { return self.spread(&step) };
        match steps.last_mut() {
            Some(last) if last.span == step.span => {
                last.sum += step.sum;
                last.weight += step.weight;
                last.idle += step.idle;
            }
            _ => steps.push(step),
        }
        if steps.len() > MAX_STEPS as usize {
            self.give_up_edges();
        }
    }

    /// The width of its cells, unless it still has exact edges.
    pub fn cell_width(&self) -> Option<Nanos> {
        self.exact.is_none().then_some(self.width as Nanos)
    }

    /// Makes its cells at least `width` wide, so that they match another overview's.
    pub fn coarsen_to(&mut self, width: Nanos) {
        self.give_up_edges();
        while (self.width as Nanos) < width {
            self.double();
        }
    }

    /// The steps in order of time. Where nothing was added there is none.
    pub fn steps(&mut self) -> Vec<Step> {
        let mut steps = self.exact_steps().unwrap_or_else(|| {
            self.give_up_edges();
            let whole = self.span.start.min(self.span.end)..self.span.end;
            let edge = |cell: i64| {
                (i128::from(self.origin) + i128::from(cell) * i128::from(self.width))
                    .clamp(whole.start.into(), whole.end.into()) as Nanos
            };
            (self.first..).zip(&self.cells).map(|(number, cell)| cell.over(edge(number)..edge(number + 1))).collect()
        });
        steps.retain(|step| !step.span.is_empty() && (step.sum > 0.0 || step.weight > 0.0));
        steps
    }

    fn exact_steps(&self) -> Option<Vec<Step>> {
        let added = self.exact.as_ref()?;
        let mut edges: Vec<Nanos> = added.iter().flat_map(|step| [step.span.start, step.span.end]).collect();
        edges.sort_unstable();
        edges.dedup();
        if edges.len() > MAX_STEPS as usize + 1 {
            return None;
        }
        let mut cells = vec![Cell::default(); edges.len().saturating_sub(1)];
        for step in added {
            let first = edges.partition_point(|&edge| edge < step.span.start);
            for (cell, edges) in cells.iter_mut().zip(edges.windows(2)).skip(first) {
                if edges[1] > step.span.end {
                    break;
                }
                cell.add(step, (edges[1] - edges[0]) as f64 / (step.span.end - step.span.start) as f64);
            }
        }
        Some(cells.iter().zip(edges.windows(2)).map(|(cell, edges)| cell.over(edges[0]..edges[1])).collect())
    }

    fn give_up_edges(&mut self) {
        for step in self.exact.take().into_iter().flatten() {
            self.spread(&step);
        }
    }

    #[inline]
    fn spread(&mut self, step: &Step) {
        let (start, end) = (step.span.start as i64 - self.origin as i64, step.span.end as i64 - self.origin as i64);
        let (mut first, mut last) = (start.div_euclid(self.width), (end - 1).div_euclid(self.width));
        if first < self.first || last >= self.first + self.cells.len() as i64 {
            (first, last) = self.cover(start, end);
        }
        let edge = |cell: i64| self.origin.saturating_add_signed(cell.saturating_mul(self.width));
        self.recent = ((last - self.first) as usize, edge(last).max(self.span.start)..edge(last + 1));
        let cells = &mut self.cells[(first - self.first) as usize..=(last - self.first) as usize];
        let add = |cell: &mut Cell, share: f64| cell.add(step, share);
        let [head, middle @ .., tail] = cells else { return add(&mut cells[0], 1.0) };
        let per_nanosecond = 1.0 / (end - start) as f64;
        add(head, (self.width - start.wrapping_sub(first.wrapping_mul(self.width))) as f64 * per_nanosecond);
        middle.iter_mut().for_each(|cell| add(cell, self.width as f64 * per_nanosecond));
        add(tail, end.wrapping_sub(last.wrapping_mul(self.width)) as f64 * per_nanosecond);
    }

    /// Grows the cells to hold `start..end`, and gives the numbers of its first and last.
    #[cold]
    fn cover(&mut self, start: i64, end: i64) -> (i64, i64) {
        loop {
            let (first, last) = (start.div_euclid(self.width), (end - 1).div_euclid(self.width));
            if self.cells.is_empty() {
                self.first = first;
            }
            let (lowest, highest) = (first.min(self.first), last.max(self.first + self.cells.len() as i64 - 1));
            if highest - lowest < MAX_STEPS {
                self.cells.splice(..0, (lowest..self.first).map(|_| Cell::default()));
                self.first = lowest;
                self.cells.resize((highest - lowest + 1) as usize, Cell::default());
                return (first, last);
            }
            self.double();
        }
    }

    fn double(&mut self) {
        self.recent = (0, 0..0);
        if self.first % 2 != 0 {
            self.cells.insert(0, Cell::default());
        }
        let merged = |pair: &[Cell]| {
            let mut cell = pair[0];
            pair[1..].iter().for_each(|second| cell.add(&second.over(0..0), 1.0));
            cell
        };
        self.cells = self.cells.chunks(2).map(merged).collect();
        self.first = self.first.div_euclid(2);
        self.width *= 2;
    }
}
