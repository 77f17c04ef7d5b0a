//! The one way out of a series: cuts its intervals to the window, adds up the totals, and tells the timeline.

use std::ops::Range;

use super::account::{Account, Membership};
use super::judge::{Oddity, Verdict};
use super::series::{Amount, Column, Outcome, Series};
use super::{
    Diagnostics, Flaw, FlawKind, Interval, LAST_TIME, LaneId, Lanes, Timeline, Tracked, TrackedEvent, Undrawn,
};
use crate::Result;
use crate::record::{Count, EventId, Method, Nanos, Note, NoteKind, Run, Timing};
use crate::report::{counted, exact_time};

/// How a record's counts came to their series.
#[derive(Clone, Copy)]
pub(super) struct Arrival {
    pub time: Option<Nanos>,
    /// `None` if the record has no time, or is late.
    pub verdict: Option<Verdict>,
    pub is_selected: bool,
    pub is_idle: bool,
}

pub(super) struct Ledger {
    pub lanes: Lanes,
    /// By event id.
    pub accounts: Vec<Account>,
    pub diagnostics: Diagnostics,
    notes: Vec<Note>,
    pub runs: Vec<Run>,
    /// From the first to the last accepted time: of the current run, and of the runs before it.
    run_span: Option<Range<Nanos>>,
    span: Option<Range<Nanos>>,
}

impl Ledger {
    pub fn new(lanes: Lanes) -> Self {
        let (accounts, diagnostics, notes, runs) = Default::default();
        Ledger { lanes, accounts, diagnostics, notes, runs, run_span: None, span: None }
    }

    /// Notes that counting went on for `span`.
    pub fn spans(&mut self, span: Range<Nanos>) {
        extend(&mut self.run_span, span);
    }

    /// Adds one record's counts to their series, and gives out what that completes.
    #[inline(always)]
    pub fn take(
        &mut self,
        series: &mut Series,
        counts: impl Iterator<Item = Count>,
        arrival: Arrival,
        timeline: &mut impl Timeline,
    ) -> Result<()> {
        let Arrival { time, verdict, is_selected, is_idle } = arrival;
        let in_totals = is_selected && verdict.is_some() == time.is_some() && self.lanes.selector.keeps_time(time);
        let mut last = None;
        for count in counts {
            let account = &mut self.accounts[count.event.index()];
            let Some(Membership { column, .. }) = account.membership else { continue };
            // Another thread's count still marks where the next interval starts.
            let amount = if is_selected { count.amount } else { 0 };
            account.enter(amount, count.is_sample && in_totals)?;
            match verdict {
                Some(verdict) => series.add(column as usize, verdict, amount, is_idle),
                None => self.set_aside(series, column as usize, amount, arrival, timeline)?,
            }
            last = Some(count);
        }
        let Some(Count { event, amount, since, timing, .. }) = last else { return Ok(()) };
        if let Some(timing) = timing.filter(|_| in_totals) {
            Timing::add_to(&mut series.timing, Some(timing));
            if series.method() == Method::Counted {
                self.accounts[event.index()].add_scaled(amount, timing);
            }
        }
        let (Some(time), Some(verdict)) = (time, verdict) else { return Ok(()) };
        let timing = timing.map(|timing| if is_selected { timing } else { Timing::default() });
        let outcome = series.advance(verdict, time, since, timing);
        self.settle(series, outcome, timeline)
    }

    /// Takes a count that has no place in its series: a late one is excluded, and one without a time is undrawn.
    #[cold]
    fn set_aside(
        &mut self,
        series: &mut Series,
        column: usize,
        count: u64,
        Arrival { time, is_idle, .. }: Arrival,
        timeline: &mut impl Timeline,
    ) -> Result<()> {
        let (lane, column) = (series.lane, &mut series.columns[column]);
        let (event, idle) = (column.event, if is_idle { count } else { 0 });
        if let Some(time) = time {
            self.accounts[event.index()].totals.excluded += count;
            self.odd(Oddity::Late, event, lane, time);
        } else if series.is_selected {
            self.undrawn(column, &Undrawn { event, lane, time, count, idle, is_total: false }, timeline)?;
        }
        Ok(())
    }

    /// Gives out what a record has completed in its series.
    #[inline(always)]
    fn settle(&mut self, series: &mut Series, outcome: Outcome, timeline: &mut impl Timeline) -> Result<()> {
        match outcome {
            Outcome::Nothing => Ok(()),
            Outcome::Interval(active) => self.interval(series, active, timeline),
            Outcome::NoStart => self.undrawn_columns(series, Some(series.span.end), false, timeline),
            Outcome::Odd(oddity, time) => {
                series.columns.iter().for_each(|column| self.odd(oddity, column.event, series.lane, time));
                Ok(())
            }
        }
    }

    /// Gives out all that a series holds. Its last interval may be stretched as far as `until`.
    pub fn close(&mut self, series: &mut Series, until: Nanos, timeline: &mut impl Timeline) -> Result<()> {
        let last = series.accept_last();
        if last == Some(Outcome::NoStart) && series.method() == Method::Counted {
            self.undrawn_columns(series, Some(series.span.end), true, timeline)?;
        } else {
            self.settle(series, last.unwrap_or(Outcome::Nothing), timeline)?;
        }
        if let Some(span) = series.measured_span(self.lanes.begin(), last.is_some()) {
            self.spans(span);
        }
        let time = series.last_accepted();
        let remainder = series.complete_remainder(until);
        self.settle(series, remainder, timeline)?;
        series.restart();
        if series.columns.iter().any(|column| column.open().count > 0) {
            self.undrawn_columns(series, time, false, timeline)?;
        }
        series.reopen();
        Ok(())
    }

    #[inline(never)]
    fn interval(&mut self, series: &mut Series, active: Nanos, timeline: &mut impl Timeline) -> Result<()> {
        let (window, span) = (self.lanes.selector.window(), &series.span);
        if series.is_selected && window.start < span.end && span.start < window.end {
            let whole = series.open_interval(active);
            let is_cut = span.start < window.start || span.end > window.end;
            if !series.columns.iter().all(|column| column.limit.allows(column.open().count, whole.nanos())) {
                self.impossible(series, timeline)?;
            } else if is_cut || !series.pauses.is_empty() {
                self.book_parts(series, &whole, active, is_cut, timeline)?;
            } else {
                self.book(&mut series.columns, |column| with_counts(&whole, column), timeline)?;
            }
        }
        series.reopen();
        Ok(())
    }

    /// Shares `whole` out among the stretches between the series' pauses, and books those parts that lie in the window.
    #[inline(never)]
    fn book_parts(
        &mut self,
        series: &mut Series,
        whole: &Interval,
        active: Nanos,
        is_cut: bool,
        timeline: &mut impl Timeline,
    ) -> Result<()> {
        let window = self.lanes.selector.window().clone();
        // `whole` is timed as if all pauses had come first. This is where each stretch would then start.
        let mut clock = whole.end - active;
        for stretch in series.pauses.running_parts(series.span.clone()) {
            let later_pauses = clock - stretch.start;
            clock += stretch.end - stretch.start;
            let start = stretch.start.max(window.start).max(whole.start.saturating_sub(later_pauses));
            let end = stretch.end.min(window.end);
            if start < end {
                let part = |column: &Column| {
                    let part = with_counts(whole, column).part(start + later_pauses..end + later_pauses);
                    // A window's total is a whole number, and the picture must agree with it.
                    Interval { start, end, amount: if is_cut { part.count as f64 } else { part.amount }, ..part }
                };
                self.book(&mut series.columns, part, timeline)?;
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn book(
        &mut self,
        columns: &mut [Column],
        interval_of: impl Fn(&Column) -> Interval,
        timeline: &mut impl Timeline,
    ) -> Result<()> {
        for column in columns.iter_mut() {
            let Interval { event, count, idle, .. } = interval_of(column);
            column.total += Amount { count, idle };
            self.accounts[event.index()].totals.total += count;
        }
        timeline.intervals(columns.iter().map(&interval_of), &self.lanes)
    }

    /// Marks an interval that holds more than a machine can count, and leaves all its counts undrawn.
    #[cold]
    fn impossible(&mut self, series: &mut Series, timeline: &mut impl Timeline) -> Result<()> {
        let (lane, span) = (series.lane, series.span.clone());
        let time = Some(span.end - 1);
        for column @ Column { event, .. } in &series.columns {
            if self.lanes.selector.keeps_time(time) {
                self.accounts[event.index()].totals.impossible += column.open().count;
            }
            self.flaw(Flaw { kind: FlawKind::Impossible, event: Some(*event), lane, span: span.clone() }, timeline)?;
        }
        self.undrawn_columns(series, time, false, timeline)
    }

    /// Gives out the counts of the open interval as undrawn.
    #[cold]
    fn undrawn_columns(
        &mut self,
        series: &mut Series,
        time: Option<Nanos>,
        is_total: bool,
        timeline: &mut impl Timeline,
    ) -> Result<()> {
        for column in series.columns.iter_mut().filter(|_| series.is_selected) {
            let Amount { count, idle } = column.open();
            let undrawn = Undrawn { event: column.event, lane: series.lane, time, count, idle, is_total };
            self.undrawn(column, &undrawn, timeline)?;
        }
        series.reopen();
        Ok(())
    }

    fn undrawn(&mut self, column: &mut Column, undrawn: &Undrawn, timeline: &mut impl Timeline) -> Result<()> {
        if !self.lanes.selector.keeps_time(undrawn.time) {
            return Ok(());
        }
        column.total += Amount { count: undrawn.count, idle: undrawn.idle };
        let totals = &mut self.accounts[undrawn.event.index()].totals;
        totals.total += undrawn.count;
        totals.undrawn += undrawn.count;
        timeline.undrawn(undrawn, &self.lanes)
    }

    /// Reports the part of a flaw that lies in the window, and returns whether there is such a part.
    pub fn flaw(&mut self, flaw: Flaw, timeline: &mut impl Timeline) -> Result<bool> {
        let window = self.lanes.selector.window();
        let span = flaw.span.start.max(window.start)..flaw.span.end.min(window.end).min(LAST_TIME);
        let is_inside = span.start <= span.end;
        if is_inside {
            timeline.flaw(&Flaw { span, ..flaw }, &self.lanes)?;
        }
        Ok(is_inside)
    }

    /// Counts an odd timestamp, and warns of the first of its kind.
    #[cold]
    pub fn odd(&mut self, oddity: Oddity, event: EventId, lane: LaneId, time: Nanos) {
        let (number, name, meaning) = self.describe(oddity);
        *number += 1;
        if *number == 1 {
            let (place, event) = (self.lanes.get(lane).title(), self.accounts[event.index()].totals.event.label());
            let time = exact_time(time);
            self.notes
                .push(NoteKind::OddTimes.warning(format!("{name} timestamp: {place} {event} at {time} {meaning}")));
        }
    }

    fn describe(&mut self, oddity: Oddity) -> (&mut u64, &'static str, String) {
        let Diagnostics { backwards, empty, late, .. } = &mut self.diagnostics;
        match oddity {
            Oddity::Backwards => (backwards, "backwards", "is out of order; its count joins the next interval".into()),
            Oddity::Empty => (empty, "empty", "repeats the one before; its count joins the next interval".into()),
            Oddity::Late => {
                (late, "late", format!("is after {}; its count is excluded", crate::setting("measured_to")))
            }
        }
    }

    /// Ends a run whose series have all been closed.
    pub fn end_run(&mut self, run: &Run) -> Result<()> {
        Tracked::check_size(self.accounts.len(), self.runs.len() + 1)?;
        let selector = &self.lanes.selector;
        let window = selector.window();
        let length = |span: &Range<Nanos>| span.end.min(window.end).saturating_sub(span.start.max(window.start));
        // One timestamp is no duration.
        let measured = self.run_span.as_ref().map(length).filter(|&length| length > 0);
        let elapsed = if selector.has_window() { measured } else { run.elapsed.or(measured) };
        self.runs.push(Run { elapsed, ..run.clone() });
        if let Some(span) = self.run_span.take() {
            extend(&mut self.span, span);
        }
        self.accounts.iter_mut().for_each(Account::end_run);
        Ok(())
    }

    /// The totals of the selected events, once all runs have ended.
    pub fn finish(mut self, mut series: Vec<Series>) -> Result<(Tracked, Lanes)> {
        self.sum_up_notes();
        let Ledger { lanes, mut accounts, diagnostics, notes, mut runs, span, .. } = self;
        let (selector, all_lanes) = (&lanes.selector, lanes.all());
        if !accounts.is_empty() {
            selector.check(span.as_ref().map(|span| span.end))?;
        }
        series.retain(|series| series.is_selected);
        series.sort_by_key(|Series { lane, .. }| (all_lanes[lane.index()].split, all_lanes[lane.index()].rank, lane.0));
        for Series { lane, columns, timing, .. } in &series {
            columns
                .iter()
                .for_each(|column| Timing::add_to(&mut accounts[column.event.index()].totals.timing, *timing));
            for column in columns.iter().filter(|column| column.total.count > 0 || !selector.has_window()) {
                accounts[column.event.index()].add_to_lane(*lane, column.total);
            }
        }
        for Account { totals, .. } in &mut accounts {
            totals.timing = totals.timing.or(totals.event.timing);
        }
        // Dropping events renumbers the rest.
        let kept: Vec<usize> = (0..accounts.len()).filter(|&id| accounts[id].membership.is_some()).collect();
        for run in &mut runs {
            let position = |id: EventId| kept.binary_search(&id.index()).ok().map(|position| EventId(position as u32));
            run.relative_stddev.retain_mut(|(id, _)| position(*id).map(|position| *id = position).is_some());
        }
        let events = accounts.into_iter().filter(|account| account.membership.is_some());
        let tracked = Tracked {
            events: events.map(|account| account.totals).collect(),
            lanes: all_lanes,
            runs,
            begin: selector.begin(),
            span: span.map(|span| span.start.max(selector.window().start)..span.end.min(selector.window().end)),
            diagnostics,
            notes,
            ..Tracked::default()
        };
        Ok((tracked, lanes))
    }

    /// Adds the closing warnings, which say how much was odd or lost.
    fn sum_up_notes(&mut self) {
        for oddity in [Oddity::Backwards, Oddity::Empty, Oddity::Late] {
            let (&mut number, name, _) = self.describe(oddity);
            if number > 0 {
                self.notes.push(
                    NoteKind::OddTimes.warning(format!("{} in all", counted(number, &format!("{name} timestamp")))),
                );
            }
        }
        for TrackedEvent { event, impossible, total, .. } in self.accounts.iter().map(|account| &account.totals) {
            // A recording by frequency starts with a few wild periods, which are not worth a warning.
            if *impossible > total / 100 {
                let (event, share) = (event.label(), 100.0 * *impossible as f64 / *total as f64);
                self.notes.push(NoteKind::Impossible.warning(format!(
                    "{share:.0}% of {event} is in intervals that hold more than a CPU can count; a timeline marks them"
                )));
            }
        }
        let Diagnostics { lost_records, throttled, .. } = self.diagnostics;
        if lost_records > 0 {
            let lost = counted(lost_records, "record");
            self.notes.push(NoteKind::Lost.warning(format!(
                "the recorder lost {lost}, so sampled totals are too low; use a larger buffer (-m) or sample less often"
            )));
        }
        if throttled > 0 {
            let times = counted(throttled, "time");
            self.notes.push(NoteKind::Lost.warning(format!(
                "the kernel throttled sampling {times}, so sampled totals are too low; sample less often"
            )));
        }
    }
}

/// `interval` with the counts that are open in `column`.
#[inline(always)]
fn with_counts(interval: &Interval, column: &Column) -> Interval {
    let Amount { count, idle } = column.open();
    Interval { event: column.event, count, idle, amount: count as f64, ..*interval }
}

fn extend(whole: &mut Option<Range<Nanos>>, span: Range<Nanos>) {
    let whole = whole.get_or_insert(span.clone());
    *whole = whole.start.min(span.start)..whole.end.max(span.end);
}
