//! Every event's sum in each bucket of time, for ranking the moments of a run.

use std::collections::BTreeMap;
use std::ops::Range;

use super::account::MAX_FIGURES;
use super::share::Buckets;
use super::{Flaw, Interval, Lanes, Timeline, Undrawn};
use crate::record::{Event, EventId, Nanos};
use crate::report::counted;
use crate::{Error, Result};

/// At about 100 bytes each, and far more than anyone reads.
const MAX_MOMENTS: usize = 1_000_000;

/// A [`Timeline`] that sums all lanes into buckets, counted from the recording's beginning.
#[derive(Debug)]
pub struct Moments {
    width: Nanos,
    /// The width doubles whenever the moments would span more buckets than this.
    most_buckets: Option<u64>,
    /// Each selected event's position among the selected events.
    columns: Vec<usize>,
    selected: usize,
    moments: BTreeMap<u64, Moment>,
}

/// One bucket.
#[derive(Debug, Clone, PartialEq)]
pub struct Moment {
    /// The bucket, counted from the recording's beginning. The first and last may reach past the recording.
    pub span: Range<Nanos>,
    /// One entry for each of [`Tracked::events`](super::Tracked::events).
    pub counts: Vec<MomentCount>,
    /// Whether records were lost, or an event throttled or not counted, in it.
    pub flawed: bool,
}

/// One event in one bucket.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct MomentCount {
    /// Its whole share, with undrawn counts at their own time. Over all buckets these add up to the total.
    pub count: u64,
    /// Its intervals' exact share, which is the one to form ratios from.
    pub amount: f64,
    /// The part of `amount` that was sampled in the idle task.
    pub idle: f64,
    /// The samples behind `amount`.
    pub samples: f64,
}

impl Moment {
    /// Adds another moment's counts, and leaves the span as it is.
    pub(crate) fn add(&mut self, other: &Moment) {
        self.counts.resize(self.counts.len().max(other.counts.len()), MomentCount::default());
        for (sum, count) in self.counts.iter_mut().zip(&other.counts) {
            sum.count += count.count;
            sum.amount += count.amount;
            sum.idle += count.idle;
            sum.samples += count.samples;
        }
        self.flawed |= other.flawed;
    }
}

impl Moments {
    /// Buckets of `width` nanoseconds, or of 1 if that is 0.
    pub fn new(width: Nanos) -> Self {
        Moments { width: width.max(1), most_buckets: None, columns: Vec::new(), selected: 0, moments: BTreeMap::new() }
    }

    /// As fine buckets as will fit the recording into this many.
    pub(crate) fn at_most(buckets: u64) -> Self {
        Moments { most_buckets: Some(buckets.max(2)), ..Moments::new(1) }
    }

    /// The buckets that anything fell in, in order of time.
    pub fn into_moments(self) -> Vec<Moment> {
        let padded = |mut moment: Moment| {
            moment.counts.resize(self.selected, MomentCount::default());
            moment
        };
        self.moments.into_values().map(padded).collect()
    }

    /// The buckets, once they are wide enough to take in `span`.
    fn buckets(&mut self, span: &Range<Nanos>, lanes: &Lanes) -> Buckets {
        while let Some(most) = self.most_buckets {
            let [first, last] = [span.start, span.end].map(|time| time.saturating_sub(lanes.begin()) / self.width);
            let first = self.moments.first_key_value().map_or(first, |(&number, _)| number.min(first));
            let last = self.moments.last_key_value().map_or(last, |(&number, _)| number.max(last));
            if last.saturating_sub(first) < most {
                break;
            }
            self.double_width();
        }
        Buckets { begin: lanes.begin(), width: self.width }
    }

    fn double_width(&mut self) {
        self.width = self.width.saturating_mul(2);
        for (number, half) in std::mem::take(&mut self.moments) {
            let span = Buckets { begin: 0, width: self.width }.span_of(number / 2);
            self.moments.entry(number / 2).or_insert(Moment { span, counts: Vec::new(), flawed: false }).add(&half);
        }
    }

    /// Each moment has an entry for every event.
    fn check_size(&self) -> Result<()> {
        let most = MAX_MOMENTS.min(MAX_FIGURES / self.selected.max(1));
        if self.moments.len() > most {
            let events = counted(self.selected as u64, "event");
            return Err(Error::Usage(format!(
                "{} cuts it into more than {most} moments, which is the limit for {events}; widen it",
                crate::setting("bucket")
            )));
        }
        Ok(())
    }

    fn moment(&mut self, number: u64) -> Result<&mut Moment> {
        self.check_size()?;
        let span = Buckets { begin: 0, width: self.width }.span_of(number);
        Ok(self.moments.entry(number).or_insert(Moment { span, counts: Vec::new(), flawed: false }))
    }

    fn cell(&mut self, number: u64, event: EventId) -> Result<&mut MomentCount> {
        let (column, selected) = (self.columns[event.index()], self.selected);
        let counts = &mut self.moment(number)?.counts;
        counts.resize(selected, MomentCount::default());
        Ok(&mut counts[column])
    }
}

impl Timeline for Moments {
    fn event(&mut self, id: EventId, _: &Event) {
        self.columns.resize(id.index() + 1, self.selected);
        self.selected += 1;
    }

    fn interval(&mut self, interval: &Interval, lanes: &Lanes) -> Result<()> {
        for (number, part) in self.buckets(&(interval.start..interval.end), lanes).cut(*interval)? {
            let cell = self.cell(number, part.event)?;
            *cell = MomentCount {
                count: cell.count + part.count,
                amount: cell.amount + part.amount,
                idle: cell.idle + part.idle_amount(),
                samples: cell.samples + part.samples,
            };
        }
        Ok(())
    }

    fn undrawn(&mut self, undrawn: &Undrawn, lanes: &Lanes) -> Result<()> {
        if let Some(time) = undrawn.time {
            let number = self.buckets(&(time..time), lanes).touched_by(&(time..time))?.start;
            self.cell(number, undrawn.event)?.count += undrawn.count;
        }
        Ok(())
    }

    fn flaw(&mut self, flaw: &Flaw, lanes: &Lanes) -> Result<()> {
        for number in self.buckets(&flaw.span, lanes).touched_by(&flaw.span)? {
            self.moment(number)?.flawed = true;
        }
        Ok(())
    }

    fn run_end(&mut self) -> Result<()> {
        self.check_size()
    }
}
