//! The one way out of a series: cuts to the window, adds up the totals, and tells the timeline.

use std::ops::Range;

use super::limit::Limit;
use super::series::Series;
use super::{Diagnostics, Flaw, FlawKind, Interval, Lanes, Readings, Strip, Timeline, Tracked, TrackedEvent, Undrawn};
use crate::display::{counted, exact_time};
use crate::record::{Count, Event, EventId, EventKind, Method, Nanos, Note, Run, Status};
use crate::{Error, Result};

/// A day of runs, one a second, with a hundred events.
pub(super) const MAX_FIGURES: usize = 10_000_000;

#[derive(Debug, Clone, Copy)]
pub(super) enum Oddity {
    Backwards,
    Empty,
    Late,
}

impl Oddity {
    fn name_and_meaning(self) -> (&'static str, &'static str) {
        match self {
            Oddity::Backwards => ("backwards", "is out of order; its count joins the next interval"),
            Oddity::Empty => ("empty", "repeats the one before; its count joins the next interval"),
            Oddity::Late => ("late", "is after --measured-to; its count is excluded"),
        }
    }

    fn tally(self, diagnostics: &mut Diagnostics) -> &mut u64 {
        match self {
            Oddity::Backwards => &mut diagnostics.backwards,
            Oddity::Empty => &mut diagnostics.empty,
            Oddity::Late => &mut diagnostics.late,
        }
    }
}

pub(super) struct Account {
    pub totals: TrackedEvent,
    /// Everything that arrived, selected or not. While this does not overflow, no other sum does.
    arrived: u64,
    counted_in_run: bool,
    /// The run's counts as they arrived, and how much of that the recorder added by scaling.
    scaled_in_run: u64,
    added_by_scaling: u64,
    total_before_run: u64,
    pub limit: Limit,
    last_reading_at: Nanos,
}

pub(super) struct Ledger<T> {
    pub timeline: T,
    pub lanes: Lanes,
    pub accounts: Vec<Account>,
    pub diagnostics: Diagnostics,
    pub notes: Vec<Note>,
    pub runs: Vec<Run>,
    /// From the first to the last accepted time: of the current run, and of those before it.
    run_span: Option<Range<Nanos>>,
    pub span: Option<Range<Nanos>>,
}

impl<T: Timeline> Ledger<T> {
    pub fn new(timeline: T, lanes: Lanes) -> Self {
        let diagnostics = Diagnostics::default();
        Ledger {
            timeline,
            lanes,
            accounts: Vec::new(),
            diagnostics,
            notes: Vec::new(),
            runs: Vec::new(),
            run_span: None,
            span: None,
        }
    }

    pub fn open_account(&mut self, event: &Event) {
        // Past the limit, the end of the run refuses the recording.
        let earlier_runs = Tracked::check_size(self.accounts.len(), self.runs.len()).map_or(0, |()| self.runs.len());
        let totals = TrackedEvent {
            event: event.clone(),
            status: event.status_if_silent,
            samples: 0,
            total: 0,
            undrawn: 0,
            idle: 0,
            impossible: 0,
            excluded: 0,
            timing: None,
            throttles: 0,
            per_lane: Vec::new(),
            idle_per_lane: Vec::new(),
            per_run: vec![silent_run(event); earlier_runs],
            unscaled_per_run: vec![silent_run(event); earlier_runs],
            readings: None,
        };
        self.accounts.push(Account {
            totals,
            arrived: 0,
            counted_in_run: false,
            scaled_in_run: 0,
            added_by_scaling: 0,
            total_before_run: 0,
            limit: Limit::of(event),
            last_reading_at: 0,
        });
    }

    #[inline]
    pub fn event(&self, id: EventId) -> &Event {
        &self.accounts[id.index()].totals.event
    }

    pub fn is_value(&self, id: EventId) -> bool {
        self.event(id).kind == EventKind::Value
    }

    #[inline]
    pub fn is_counted(&self, id: EventId) -> bool {
        self.event(id).method == Method::Counted
    }

    /// Enters a count's arrival in its event's account.
    #[inline(always)]
    pub fn enter(&mut self, series: &mut Series, count: &Count, is_selected: bool, in_window: bool) -> Result<()> {
        let account = &mut self.accounts[count.event.index()];
        let totals = &mut account.totals;
        account.arrived = account.arrived.checked_add(count.amount).ok_or_else(|| overflow(&totals.event.name))?;
        if is_selected && !series.is_in_run {
            series.total.get_or_insert(0);
            (totals.status, account.counted_in_run, series.is_in_run) = (Status::Counted, true, true);
        }
        if !in_window {
            return Ok(());
        }
        totals.samples += u64::from(count.is_sample);
        if let Some(timing) = count.timing {
            totals.timing.get_or_insert_default().add(timing);
            account.scaled_in_run += count.amount;
            if timing.running < timing.enabled && totals.event.method == Method::Counted {
                let idle = u128::from(count.amount) * u128::from(timing.enabled - timing.running);
                account.added_by_scaling += (idle / u128::from(timing.enabled)) as u64;
            }
        }
        Ok(())
    }

    /// Notes that counting went on for `span`.
    #[inline]
    pub fn spans(&mut self, span: Range<Nanos>) {
        extend(&mut self.run_span, span);
    }

    #[inline(always)]
    pub fn interval(&mut self, series: &mut Series, interval: Interval) -> Result<()> {
        if self.lanes.selector.has_window() { self.windowed(series, interval) } else { self.book(series, &interval) }
    }

    #[inline(never)]
    fn windowed(&mut self, series: &mut Series, interval: Interval) -> Result<()> {
        let Some(mut part) = interval.within(self.lanes.selector.window()) else { return Ok(()) };
        if part.end - part.start < interval.end - interval.start {
            // The window's total is a whole number, and the picture must agree with it.
            part.amount = part.count as f64;
        }
        self.book(series, &part)
    }

    #[inline(always)]
    fn book(&mut self, series: &mut Series, interval: &Interval) -> Result<()> {
        let Some(total) = &mut series.total else { return Ok(()) };
        if !series.limit.allows(interval.amount, interval.nanos()) {
            return self.impossible(series, interval);
        }
        *total += interval.count;
        series.idle += interval.idle;
        self.accounts[interval.event.index()].totals.total += interval.count;
        self.timeline.interval(interval, &self.lanes)
    }

    /// Marks an interval that holds more than a machine can count, and leaves its count undrawn.
    #[cold]
    fn impossible(&mut self, series: &mut Series, interval: &Interval) -> Result<()> {
        let Interval { event, lane, start, end, count, idle, .. } = *interval;
        self.accounts[event.index()].totals.impossible += count;
        self.undrawn(series, Undrawn { event, lane, time: Some(end - 1), count, idle, is_total: false })?;
        self.flaw(Flaw { kind: FlawKind::Impossible, event: Some(event), lane, span: start..end }).map(drop)
    }

    /// Books a series' intervals in a strip, which the timeline is yet to be told of.
    pub fn book_column(&mut self, series: &mut Series, strip: &Strip, column: usize) {
        self.accounts[series.event.index()].totals.total += strip.totals[column];
        *series.total.get_or_insert(0) += strip.totals[column];
    }

    pub fn overflow(&self, id: EventId) -> Error {
        overflow(&self.event(id).name)
    }

    pub fn undrawn(&mut self, series: &mut Series, undrawn: Undrawn) -> Result<()> {
        let Some(total) = series.total.as_mut().filter(|_| self.lanes.selector.keeps_time(undrawn.time)) else {
            return Ok(());
        };
        *total += undrawn.count;
        series.idle += undrawn.idle;
        let totals = &mut self.accounts[undrawn.event.index()].totals;
        totals.total += undrawn.count;
        totals.undrawn += undrawn.count;
        self.timeline.undrawn(&undrawn, &self.lanes)
    }

    /// Adds a reading to its event's summary. One with an odd time counts too, though it is not drawn.
    pub fn summarize_reading(&mut self, id: EventId, time: Nanos, value: u64) {
        let account = &mut self.accounts[id.index()];
        account.totals.status = Status::Counted;
        account.totals.samples += 1;
        let readings = account.totals.readings.get_or_insert(Readings { last: value, min: value, max: value });
        (readings.min, readings.max) = (readings.min.min(value), readings.max.max(value));
        if time >= account.last_reading_at {
            (readings.last, account.last_reading_at) = (value, time);
        }
    }

    pub fn reading(&mut self, series: &Series, time: Nanos, value: u64) -> Result<()> {
        self.spans(time..time);
        if !self.lanes.selector.keeps_time(Some(time)) {
            return Ok(());
        }
        self.timeline.reading(series.event, series.lane, time, value, &self.lanes)
    }

    /// Reports the part of a flaw that lies in the window, and returns whether there is one.
    pub fn flaw(&mut self, flaw: Flaw) -> Result<bool> {
        let window = self.lanes.selector.window();
        let span = flaw.span.start.max(window.start)..flaw.span.end.min(window.end).min(i64::MAX as Nanos);
        let is_inside = span.start <= span.end;
        if is_inside {
            self.timeline.flaw(&Flaw { span, ..flaw }, &self.lanes)?;
        }
        Ok(is_inside)
    }

    #[cold]
    pub fn odd(&mut self, oddity: Oddity, series: &Series, time: Nanos) {
        let tally = oddity.tally(&mut self.diagnostics);
        *tally += 1;
        if *tally == 1 {
            let (name, meaning) = oddity.name_and_meaning();
            let (place, event) = (self.lanes.get(series.lane).title(), self.event(series.event).label());
            self.notes
                .push(Note::warning(format!("{name} timestamp: {place} {event} at {} {meaning}", exact_time(time))));
        }
    }

    pub fn end_run(&mut self, run: &Run) -> Result<()> {
        Tracked::check_size(self.accounts.len(), self.runs.len() + 1)?;
        let selector = &self.lanes.selector;
        let windowed = self
            .run_span
            .as_ref()
            .map(|span| span.end.min(selector.window().end).saturating_sub(span.start.max(selector.window().start)));
        // One timestamp is no duration.
        let measured = windowed.filter(|&length| length > 0);
        let elapsed = if selector.has_window() { measured } else { run.elapsed.or(measured) };
        self.runs.push(Run { elapsed, ..run.clone() });
        if let Some(span) = self.run_span.take() {
            extend(&mut self.span, span);
        }
        for account in &mut self.accounts {
            let totals = &mut account.totals;
            let counted =
                std::mem::take(&mut account.counted_in_run).then_some(totals.total - account.total_before_run);
            let counted = counted.or(silent_run(&totals.event));
            let [scaled, added] =
                [&mut account.scaled_in_run, &mut account.added_by_scaling].map(std::mem::take).map(u128::from);
            totals.per_run.push(counted);
            totals.unscaled_per_run.push(counted.map(|sum| sum - (u128::from(sum) * added / scaled.max(1)) as u64));
            account.total_before_run = totals.total;
        }
        self.timeline.run_end()
    }

    /// Adds the closing warnings, which give each oddity's number.
    pub fn sum_up_notes(&mut self) {
        for oddity in [Oddity::Backwards, Oddity::Empty, Oddity::Late] {
            let number = *oddity.tally(&mut self.diagnostics);
            if number > 0 {
                let noun = format!("{} timestamp", oddity.name_and_meaning().0);
                self.notes.push(Note::warning(format!("{} in all", counted(number, &noun))));
            }
        }
        for TrackedEvent { event, impossible, total, .. } in self.accounts.iter().map(|account| &account.totals) {
            // A recording by frequency starts with a few wild periods, which are not worth a warning.
            if *impossible > total / 100 {
                let (event, share) = (event.label(), 100.0 * *impossible as f64 / *total as f64);
                self.notes.push(Note::warning(format!(
                    "{share:.0}% of {event} is in intervals that hold more than a CPU can count; a timeline marks them"
                )));
            }
        }
        let Diagnostics { lost_records, throttled, .. } = self.diagnostics;
        if lost_records > 0 {
            let lost = counted(lost_records, "record");
            self.notes.push(Note::warning(format!(
                "the recorder lost {lost}, so sampled totals are too low; use a larger buffer (-m) or sample less often"
            )));
        }
        if throttled > 0 {
            let times = counted(throttled, "time");
            self.notes.push(Note::warning(format!(
                "the kernel throttled sampling {times}, so sampled totals are too low; sample less often"
            )));
        }
    }
}

impl Tracked {
    /// Refuses more than memory should hold: each event has an entry for every run, even for those that lack it.
    pub(crate) fn check_size(events: usize, runs: usize) -> Result<()> {
        if events.saturating_mul(runs) > MAX_FIGURES {
            return Err(Error::Unusable(format!(
                "{events} events in {runs} runs are more than {MAX_FIGURES} figures, which is the limit"
            )));
        }
        Ok(())
    }
}

/// An event's total in a run that has no count of it.
fn silent_run(event: &Event) -> Option<u64> {
    (event.status_if_silent == Status::Counted).then_some(0)
}

#[inline]
fn extend(whole: &mut Option<Range<Nanos>>, span: Range<Nanos>) {
    match whole {
        Some(whole) => *whole = whole.start.min(span.start)..whole.end.max(span.end),
        None => *whole = Some(span),
    }
}

#[cold]
fn overflow(event: &str) -> Error {
    Error::Unusable(format!("the counts of {event} add up to more than 64 bits hold, so the recording is corrupt"))
}
