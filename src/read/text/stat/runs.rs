//! Gathers rows into intervals and runs, and sends them on as records.
//!
//! Rows are held until their interval or report ends. Only then can we tell whether
//! they repeat the totals, whether they begin another run, and whether a row is missing.

use rustc_hash::FxHashMap;

use super::entry::{self, Entry, fraction, unscaled_total};
use super::figure::Figure;
use super::flaws::Flaws;
use super::groups;
use super::names::{NameId, Names, PlaceId};
use super::printed::{PrintedFigures, Report};
use super::row::{Place, Reading, Remarks, Row};
use crate::read::feed::Feed;
use crate::read::wild::{MovedTimes, is_wild};
use crate::record::{About, Count, Event, EventId, Format, Nanos, Origin, Record, Run, Status};
use crate::report::exact_time;
use crate::{Error, Result};

/// Enough for 10,000 threads with 40 events each.
pub(super) const MAX_ROWS: usize = 400_000;
/// What a running percentage is a share of, when the text states no time at all.
const NOMINAL_TIME: Nanos = 1_000_000_000;

/// The intervals of the open run.
#[derive(Default)]
struct Intervals {
    /// The end of the latest interval, from the start of the run.
    end: Nanos,
    /// How long the latest interval was.
    width: Nanos,
    /// How many rows the latest interval had, without the rows that perf may leave out.
    rows: Option<usize>,
    /// Each name's total, unless it was multiplexed: scaled intervals do not add up to the scaled total.
    totals: FxHashMap<NameId, Option<u64>>,
}

#[derive(Default)]
pub(super) struct Runs {
    pub flaws: Flaws,
    pub moved: MovedTimes,
    pub printed: PrintedFigures,
    names: Names,
    has_rows: bool,
    waiting: Vec<Entry>,
    /// The time that the waiting rows have in common.
    waiting_time: Option<Nanos>,
    /// Whether any waiting row is labelled as a summary.
    has_summary: bool,
    last_line: u64,
    intervals: Option<Intervals>,
    /// Where the open run begins on the timeline, on which appended runs follow each other.
    start: Nanos,
    /// Whether a heading or `# started on` opened the run, so that the next run will be marked too.
    is_framed: bool,
    run: Run,
    /// The program that perf said a signal killed, and the signal.
    killed: Option<(String, i32)>,
    /// The series of the rows that were sent last, with their events. Intervals repeat them.
    layout: Vec<((NameId, PlaceId), EventId)>,
    /// The counter group of each of those rows, and the number of groups so far.
    groups: Vec<Option<u32>>,
    group_count: u32,
}

impl Runs {
    pub fn has_rows(&self) -> bool {
        self.has_rows
    }

    pub fn has_waiting_rows(&self) -> bool {
        !self.waiting.is_empty() || self.printed.waiting() > 0
    }

    /// Whether the waiting rows are a report that is split by CPU or thread, so that a missing row would not show.
    pub fn is_split_report(&self) -> bool {
        self.time().is_none() && self.waiting.iter().any(|entry| entry.place != PlaceId::Everywhere)
    }

    /// Whether one of the first waiting rows already counts the event of `row`.
    pub fn repeats_event(&self, row: &Row<'_>) -> bool {
        let name = self.names.find(row).filter(|_| row.place == Place::Everywhere);
        self.waiting.iter().take(256).any(|entry| Some(entry.name) == name)
    }

    /// Opens the recording, before its first row.
    #[inline]
    pub fn begin(&mut self, feed: &mut Feed<'_>) -> Result<()> {
        if std::mem::replace(&mut self.has_rows, true) {
            return Ok(());
        }
        feed.send(Record::About(&About { format: Format::PerfStat, ..About::default() }))
    }

    pub fn knows(&self, row: &Row<'_>) -> bool {
        self.names.find(row).is_some()
    }

    /// The time of the latest row of the open run.
    pub fn time(&self) -> Option<Nanos> {
        self.waiting_time.or(self.intervals.as_ref().map(|intervals| intervals.end))
    }

    /// Sends what is waiting, if a row at `time` belongs to the next interval or run.
    #[inline]
    fn advance_to(&mut self, time: Option<Nanos>, feed: &mut Feed<'_>) -> Result<()> {
        self.begin(feed)?;
        if self.waiting_time != time {
            self.repair_time(time);
            self.flush(feed)?;
            if time.is_some() && time < self.time() {
                self.end_run(feed)?;
            }
            self.waiting_time = time;
        } else if self.waiting.len().max(self.printed.waiting()) >= MAX_ROWS {
            self.make_room(feed)?;
        }
        Ok(())
    }

    /// Replaces the waiting rows' time if it lies wildly beyond the time before it, and any that is `next`.
    fn repair_time(&mut self, next: Option<Nanos>) {
        let Some(time) = self.waiting_time.filter(|&time| next < Some(time)) else { return };
        let (before, width) = self.intervals.as_ref().map_or((0, 0), |intervals| (intervals.end, intervals.width));
        let next = next.filter(|&next| next > before);
        let span = next.unwrap_or(before);
        // perf itself may have been stopped for hours, and then its counters say that they ran for that long.
        let is_vouched_for = || self.waiting.iter().any(|entry| is_wild(entry.running.unwrap_or(0), span));
        if span > 0 && is_wild(time.saturating_sub(span), span) && !is_vouched_for() {
            let likely = next.map_or(before.saturating_add(width), |next| before.midpoint(next));
            self.moved.add(time, likely);
            self.waiting_time = Some(likely);
        }
    }

    /// Takes a metric that perf printed. Where `origin` states no time or place, they are those of the latest row.
    #[inline]
    pub fn push_figure(&mut self, figure: Figure<'_>, origin: &Row<'_>, feed: &mut Feed<'_>) -> Result<()> {
        self.advance_to(origin.time.or(self.waiting_time), feed)?;
        let place = match (origin.place, self.waiting.last()) {
            (Place::Everywhere, Some(latest)) => latest.place,
            (place, _) => self.names.place(place, feed)?,
        };
        self.printed.push(figure, place, &self.waiting, &self.names);
        Ok(())
    }

    /// Takes a row of a table that has only metrics.
    pub fn push_table_row(&mut self, origin: &Row<'_>, figures: &[Figure<'_>], feed: &mut Feed<'_>) -> Result<()> {
        self.advance_to(origin.time, feed)?;
        if origin.time.is_none() && self.printed.first_place() == Some(self.names.place(origin.place, feed)?) {
            self.flush(feed)?;
        }
        // A hybrid CPU has each title twice, with nothing to say which type of core each is for.
        let is_repeated = |figure: &Figure<'_>| figures.iter().filter(|other| other.name == figure.name).count() > 1;
        for (column, figure) in figures.iter().enumerate() {
            let numbered =
                is_repeated(figure).then(|| [figure.name, format!(" (column {})", column + 1).as_bytes()].concat());
            self.printed.follow_hidden_rows(b"");
            self.push_figure(Figure { name: numbered.as_deref().unwrap_or(figure.name), ..*figure }, origin, feed)?;
        }
        Ok(())
    }

    #[inline]
    pub fn push(&mut self, row: &Row<'_>, line: u64, feed: &mut Feed<'_>) -> Result<()> {
        self.advance_to(row.time, feed)?;
        self.printed.follow_row();
        let name = match self.names.find(row) {
            Some(name) => name,
            None => match self.names.other_unit(row) {
                Some(cause) => {
                    self.flaws.add(line, || cause);
                    return Ok(());
                }
                None => self.names.add(row)?,
            },
        };
        let amount = match row.reading {
            Reading::Missing(status) => Err(status),
            Reading::Count(count) if count.is_grouped && count.places == 0 && row.unit == b"msec" => {
                self.flaws.add(line, || "a time in msec has three decimals or none, which perf never prints".into());
                return Ok(());
            }
            Reading::Count(count) => match count.scaled(self.names.event(name).decimals) {
                Some(amount) => Ok(amount),
                None => {
                    self.flaws.add(line, || "the count does not fit in 64 bits".into());
                    return Ok(());
                }
            },
        };
        let place = self.names.place(row.place, feed)?;
        self.waiting.push(Entry { name, place, amount, running: row.running, remarks: row.remarks });
        self.has_summary |= row.is_summary;
        self.last_line = line;
        Ok(())
    }

    /// Adds remarks to the latest row.
    pub fn remark(&mut self, remarks: Remarks) {
        if !self.printed.remark(remarks)
            && let Some(Entry { remarks: known, .. }) = self.waiting.last_mut()
        {
            *known = Remarks { running: known.running.or(remarks.running), noise: known.noise.or(remarks.noise) };
        }
    }

    /// Takes `# started on`.
    pub fn start(&mut self, feed: &mut Feed<'_>) -> Result<()> {
        self.finish(None, feed)?;
        self.is_framed = true;
        Ok(())
    }

    /// Ends the run that has rows, if any, because the next row comes from another call of perf.
    pub fn change_form(&mut self, feed: &mut Feed<'_>) -> Result<()> {
        if !self.has_waiting_rows() && self.intervals.is_none() { Ok(()) } else { self.finish(None, feed) }
    }

    /// Takes the message that a signal killed `program`. perf prints it before the run's report or last interval.
    pub fn kill(&mut self, program: String, signal: i32, feed: &mut Feed<'_>) -> Result<()> {
        if self.waiting_time.is_none() {
            self.flush(feed)?;
        }
        self.killed = Some((program, signal));
        Ok(())
    }

    /// Takes a report's heading. Intervals stay open, because the report may be their summary.
    pub fn open_report(&mut self, run: Run, feed: &mut Feed<'_>) -> Result<()> {
        self.flush(feed)?;
        self.is_framed = true;
        self.run = run;
        Ok(())
    }

    /// Ends whatever is open, with the wall time from a footer.
    pub fn finish(&mut self, elapsed: Option<Nanos>, feed: &mut Feed<'_>) -> Result<()> {
        if self.waiting_time.is_some() {
            self.flush(feed)?;
        }
        self.run.elapsed = elapsed;
        self.flush(feed)?;
        if self.intervals.is_some() {
            self.end_run(feed)?;
        }
        (self.run, self.is_framed) = (Run::default(), false);
        Ok(())
    }

    fn flush(&mut self, feed: &mut Feed<'_>) -> Result<()> {
        self.repair_time(None);
        let mut entries = std::mem::take(&mut self.waiting);
        let is_summary = std::mem::take(&mut self.has_summary);
        match self.waiting_time.take() {
            _ if entries.is_empty() && self.printed.waiting() == 0 => {}
            Some(end) => self.send_interval(&entries, end, feed)?,
            None => self.send_reports(&entries, is_summary, feed)?,
        }
        self.printed.discard(entries.len());
        entries.clear();
        self.waiting = entries;
        Ok(())
    }

    /// Sends the whole runs among the waiting rows.
    fn make_room(&mut self, feed: &mut Feed<'_>) -> Result<()> {
        let length = self.rows_per_run(&self.waiting);
        if self.waiting_time.is_some() || length == self.waiting.len() {
            return Err(Error::TooLarge(format!("one report has more than {MAX_ROWS} rows, which is the limit")));
        }
        let unfinished = self.waiting.split_off(self.waiting.len() - self.waiting.len() % length);
        self.flush(feed)?;
        self.waiting.extend(unfinished);
        Ok(())
    }

    fn send_interval(&mut self, entries: &[Entry], end: Nanos, feed: &mut Feed<'_>) -> Result<()> {
        let mut intervals = self.intervals.take().unwrap_or_default();
        let mut rows = 0;
        for same_name in entries.chunk_by(|one, next| one.name == next.name) {
            let Entry { name, place, .. } = same_name[0];
            // perf leaves out idle threads, and the events that it measures itself while they are 0.
            if !matches!(place, PlaceId::Thread(_)) && !self.names.event(name).name.ends_with("_time") {
                rows += same_name.len();
            }
            let total = intervals.totals.entry(name).or_insert(Some(0));
            *total = total.and_then(|total| total.checked_add(unscaled_total(same_name)?));
        }
        if let Some(before) = intervals.rows.replace(rows).filter(|before| *before != rows) {
            let end = exact_time(end);
            self.flaws.add(self.last_line, || {
                format!("the interval at {end} has {rows} rows, and the one before has {before}")
            });
        }
        let since = std::mem::replace(&mut intervals.end, end);
        intervals.width = end.saturating_sub(since);
        self.intervals = Some(intervals);
        self.send(entries, 0, Some((self.start.saturating_add(since), self.start.saturating_add(end))), feed)
    }

    fn send_reports(&mut self, entries: &[Entry], is_summary: bool, feed: &mut Feed<'_>) -> Result<()> {
        let length = self.rows_per_run(entries);
        // A table of metrics is a report without rows.
        let reports = entries.chunks(length.max(1)).chain(entries.is_empty().then_some(entries));
        for (position, report) in reports.enumerate() {
            if report.len() < length {
                let rows = report.len();
                self.flaws
                    .add(self.last_line, || format!("the last run has {rows} rows, and the others have {length}"));
            }
            if self.intervals.is_some() {
                if is_summary || self.repeats_intervals(report) {
                    self.end_run(feed)?;
                    continue;
                }
                let next = std::mem::take(&mut self.run);
                self.end_run(feed)?;
                self.run = next;
            }
            self.run.elapsed = self.run.elapsed.or_else(|| self.stated_duration(report));
            self.send(report, position * length, None, feed)?;
            self.run.relative_stddev = self.noises(report);
            self.end_run(feed)?;
        }
        Ok(())
    }

    fn rows_per_run(&self, entries: &[Entry]) -> usize {
        if self.is_framed || entries.is_empty() { entries.len() } else { entry::rows_per_run(entries) }
    }

    /// The wall time, where it was counted as an event.
    fn stated_duration(&self, report: &[Entry]) -> Option<Nanos> {
        let is_duration = |event: &Event| event.name.split(':').next() == Some("duration_time") && event.decimals == 0;
        report.iter().filter(|entry| is_duration(self.names.event(entry.name))).find_map(|entry| entry.amount.ok())
    }

    /// Each event's `+-`, for the report that was sent last.
    fn noises(&self, report: &[Entry]) -> Vec<(EventId, f64)> {
        // The form for people leaves out a noise of 0.
        let unstated = self.run.repeats.map(|_| 0.0);
        // The noise of a sum over CPUs or threads does not follow from the noise of its parts.
        let is_whole = |entry: &Entry| entry.amount.is_ok() && entry.place == PlaceId::Everywhere;
        let counted = report.iter().zip(&self.layout).filter(|(entry, _)| is_whole(entry));
        let noises =
            counted.filter_map(|(entry, (_, event))| Some((*event, fraction(entry.remarks.noise.or(unstated)?))));
        noises.collect()
    }

    /// Whether a report without times is the `--summary` of the open intervals.
    fn repeats_intervals(&self, report: &[Entry]) -> bool {
        let Some(Intervals { totals, rows, .. }) = &self.intervals else { return false };
        let is_partial = Some(report.len()) < *rows;
        let mut by_name = report.to_vec();
        by_name.sort_by_key(|entry| entry.name.0);
        by_name.chunk_by(|one, next| one.name == next.name).all(|same_name| {
            let Entry { name, place, .. } = same_name[0];
            // Figures with a unit are rounded in every row, and threads come and go.
            let is_inexact = matches!(place, PlaceId::Thread(_)) || self.names.event(name).unit.is_some();
            match (totals.get(&name), unscaled_total(same_name)) {
                _ if is_inexact => true,
                (Some(Some(sum)), Some(total)) => sum.abs_diff(total) <= total / 100 || (is_partial && total < *sum),
                (sum, _) => sum.is_some(),
            }
        })
    }

    #[inline]
    fn send(
        &mut self,
        entries: &[Entry],
        first: usize,
        interval: Option<(Nanos, Nanos)>,
        feed: &mut Feed<'_>,
    ) -> Result<()> {
        if !entries.iter().map(Entry::series).eq(self.layout.iter().map(|(series, _)| *series)) {
            self.lay_out(entries, feed)?;
        }
        let (since, time) = interval.unzip();
        let span = interval.map(|(since, end)| end - since).or(self.run.elapsed).unwrap_or(NOMINAL_TIME);
        self.printed.send(Report { rows: entries, first, groups: &self.groups, interval, span }, &self.names, feed)?;
        for (entry, &(_, event)) in entries.iter().zip(&self.layout) {
            let origin = &Origin { time, ..entry.place.origin() };
            match entry.amount {
                Ok(amount) => {
                    let count = Count { event, amount, is_sample: true, since, timing: Some(entry.timing(span)) };
                    feed.send(Record::Counts(origin, &[count], None))?;
                }
                Err(Status::NotSupported) => {}
                Err(_) => {
                    let enabled = if entry.is_multiplexed() { span } else { 0 };
                    feed.send(Record::NotCounted { origin, event, enabled })?;
                }
            }
        }
        Ok(())
    }

    /// Gives each row its event. A name that is listed twice for one place is two events.
    fn lay_out(&mut self, entries: &[Entry], feed: &mut Feed<'_>) -> Result<()> {
        let mut listings: FxHashMap<(NameId, PlaceId), u32> = FxHashMap::default();
        self.layout.clear();
        self.groups = groups::find(entries, &self.names, &mut self.group_count);
        for (entry, &group) in entries.iter().zip(&self.groups) {
            let listing = listings.entry(entry.series()).and_modify(|listing| *listing += 1).or_default();
            self.layout.push((entry.series(), self.names.event_id(entry.name, *listing as usize, group, feed)?));
        }
        Ok(())
    }

    fn end_run(&mut self, feed: &mut Feed<'_>) -> Result<()> {
        let mut run = std::mem::take(&mut self.run);
        if let Some(intervals) = self.intervals.take() {
            run.elapsed.get_or_insert(intervals.end);
            self.start = self.start.saturating_add(intervals.end);
        }
        let is_its_program =
            |(program, _): &(String, i32)| run.command.as_ref().is_none_or(|command| command.starts_with(program));
        run.exit_status = self.killed.take().filter(is_its_program).map(|(_, signal)| 128 + signal);
        feed.send(Record::RunEnd(&run))
    }
}
