//! Routes each record to its series.

mod blocks;

use std::borrow::Borrow;
use std::ops::RangeInclusive;

use rustc_hash::{FxHashMap, FxHashSet};

use super::chains::Chains;
use super::lanes::{Place, Source, spread};
use super::ledger::{Ledger, Oddity};
use super::series::Series;
use super::weaver::Weaver;
use super::{Flaw, FlawKind, Lanes, Timeline, TrackOptions, Tracked};
use crate::display::exact_time;
use crate::record::{
    About, Block, Count, EventId, Gap, Method, Nanos, Origin, Record, Run, Sample, Severity, Sink, Task, Timing, Wants,
};
use crate::select::Selector;
use crate::{Error, Result};

/// 100,000 threads with 20 events each. Every series takes at least 200 bytes.
const MAX_SERIES: usize = 2_000_000;
/// Single intervals are kept with all their jitter, so only one this far above the limit is impossible.
const SINGLE_INTERVAL_JITTER: f64 = 100.0;
/// Viewers hold times as signed numbers.
const LAST_TIME: Nanos = i64::MAX as Nanos;
/// A recording of hundreds of tracepoints has few of them in each thread, so only the first get series ahead of time.
const MAX_EXPECTED_EVENTS: usize = 16;
const RECENT_SERIES: usize = 1024;

/// Turns the records of one recording into intervals for a [`Timeline`], and into totals.
pub struct EventTracker<T = ()> {
    ledger: Ledger<T>,
    series: Vec<Series>,
    index: FxHashMap<(u64, u32), u32>,
    /// Entries of `index` by the low bits of their keys, which is quicker than hashing.
    recent: Box<[((u64, u32), u32); RECENT_SERIES]>,
    /// The series of each place, for records that concern all its events.
    by_source: FxHashMap<Source, Vec<u32>>,
    /// When each thread began, where a fork or an exec says so.
    thread_starts: FxHashMap<Source, Nanos>,
    /// The exec that came before the run's first count. That is when perf starts to count a command.
    command_start: Option<Nanos>,
    latest_exit: Nanos,
    /// The places that a context switch has been seen in.
    switched: FxHashSet<Source>,
    selected_cpus: Vec<RangeInclusive<u32>>,
    chains: Chains,
    weaver: Weaver,
    about: About,
    keeps_every_interval: bool,
    measured_from: Option<Nanos>,
    measured_to: Option<Nanos>,
    /// The latest time of a count or value, which is followed only until one is after `measured_from`.
    latest_count: Option<Nanos>,
    /// Whether counts need no look at the selection: it has none, and the run's first count has been seen.
    takes_all: bool,
    run_is_open: bool,
    complete: bool,
}

impl<T: Timeline> EventTracker<T> {
    /// A tracker that reports to `timeline`.
    pub fn new(options: TrackOptions, timeline: T) -> Self {
        let selected_cpus = options.selection.cpus.clone();
        let mut selector = Selector::new(options.selection);
        selector.begin_at(options.measured_from);
        EventTracker {
            ledger: Ledger::new(timeline, Lanes::new(options.by, selector)),
            series: Vec::new(),
            index: FxHashMap::default(),
            recent: Box::new([((0, u32::MAX), 0); RECENT_SERIES]),
            by_source: FxHashMap::default(),
            thread_starts: FxHashMap::default(),
            command_start: None,
            latest_exit: 0,
            switched: FxHashSet::default(),
            selected_cpus,
            chains: Chains::default(),
            weaver: Weaver::default(),
            about: About::default(),
            keeps_every_interval: options.bucket == Some(0),
            measured_from: options.measured_from,
            measured_to: options.measured_to,
            latest_count: None,
            takes_all: false,
            run_is_open: false,
            complete: true,
        }
    }

    /// The timeline, and the lanes, whose selector has observed every record so far.
    #[inline]
    pub(crate) fn parts(&mut self) -> (&mut T, &mut Lanes) {
        (&mut self.ledger.timeline, &mut self.ledger.lanes)
    }

    /// Closes every series, and gives the totals and the timeline.
    pub fn finish(self) -> Result<(Tracked, T)> {
        self.finish_with_lanes().map(|(tracked, timeline, _)| (tracked, timeline))
    }

    pub(crate) fn finish_with_lanes(mut self) -> Result<(Tracked, T, Lanes)> {
        if self.run_is_open {
            self.end_run(&Run::default())?;
        }
        self.ledger.sum_up_notes();
        let Ledger { timeline, lanes, mut accounts, diagnostics, notes, runs, span, .. } = self.ledger;
        let selector = &lanes.selector;
        if let (Some(from), Some(latest)) = (self.measured_from, self.latest_count)
            && latest < from
        {
            return Err(Error::Usage(format!(
                "{} is past its end: on its own clock, its last record is at {}",
                crate::setting("measured_from"),
                exact_time(latest)
            )));
        }
        if !accounts.is_empty() {
            selector.check(span.as_ref().map(|span| span.end))?;
        }
        let all_lanes = lanes.all();
        self.series.sort_by_key(|series| {
            (all_lanes[series.lane.index()].split, all_lanes[series.lane.index()].rank, series.lane.0)
        });
        for series in &self.series {
            let Some(total) = series.total.filter(|&total| total > 0 || !selector.has_window()) else { continue };
            let totals = &mut accounts[series.event.index()].totals;
            totals.idle += series.idle;
            match totals.per_lane.last_mut().zip(totals.idle_per_lane.last_mut()) {
                Some(((lane, sum), idle)) if *lane == series.lane.index() => {
                    *sum += total;
                    *idle += series.idle;
                }
                _ => {
                    totals.per_lane.push((series.lane.index(), total));
                    totals.idle_per_lane.push(series.idle);
                }
            }
        }
        let kept = |id: &usize| selector.keeps_event(EventId(*id as u32));
        // Dropping events renumbers the rest.
        let ids: Vec<usize> = (0..accounts.len()).filter(kept).collect();
        let renumber =
            |(id, stddev): (EventId, f64)| Some((EventId(ids.binary_search(&id.index()).ok()? as u32), stddev));
        let runs = runs
            .into_iter()
            .map(|run| Run { relative_stddev: run.relative_stddev.into_iter().filter_map(renumber).collect(), ..run });
        let tracked = Tracked {
            about: self.about,
            events: accounts
                .into_iter()
                .enumerate()
                .filter(|(id, _)| kept(id))
                .map(|(_, account)| account.totals)
                .collect(),
            lanes: all_lanes,
            runs: runs.collect(),
            begin: selector.begin(),
            span: span.map(|span| span.start.max(selector.window().start)..span.end.min(selector.window().end)),
            diagnostics,
            notes,
            complete: self.complete,
        };
        Ok((tracked, timeline, lanes))
    }

    #[inline(always)]
    fn series_of(&mut self, source: Source, event: EventId) -> Result<usize> {
        let key = source.key_with(event);
        let slot = spread(key) % RECENT_SERIES;
        if self.recent[slot].0 != key {
            self.recent[slot] = (key, self.find_series(source, event)?);
        }
        Ok(self.recent[slot].1 as usize)
    }

    #[inline(never)]
    fn find_series(&mut self, source: Source, event: EventId) -> Result<u32> {
        let index = self.index.get(&source.key_with(event)).copied();
        index.map_or_else(|| self.add_series(source, event), Ok)
    }

    #[cold]
    fn add_series(&mut self, source: Source, event: EventId) -> Result<u32> {
        if self.series.len() == MAX_SERIES {
            return Err(Error::Unusable(format!(
                "it has more than {MAX_SERIES} pairs of an event and a CPU or thread, which is the limit"
            )));
        }
        let joining = if self.keeps_every_interval { Method::Counted } else { self.ledger.event(event).method };
        let start = self.measured_from.filter(|_| self.ledger.runs.is_empty());
        let index = self.series.len() as u32;
        let jitter = if self.keeps_every_interval { SINGLE_INTERVAL_JITTER } else { 1.0 };
        let method = self.ledger.event(event).method;
        let limit = self.ledger.accounts[event.index()].limit.times(source.cpus(method) * jitter);
        let mut series = Series::new(event, self.ledger.lanes.lane_of(source)?, joining, limit, start);
        let task_start = if source.is_thread() { self.thread_starts.get(&source).copied() } else { self.command_start };
        if let Some(time) = task_start.filter(|_| method.is_sampled()) {
            series.start_with_task(time);
        }
        self.series.push(series);
        self.index.insert(source.key_with(event), index);
        self.by_source.entry(source).or_default().push(index);
        Ok(index)
    }

    /// Takes a [`Record::Counts`], for sinks that have matched it already.
    #[inline]
    pub(crate) fn counts(&mut self, origin: &Origin, counts: &[Count]) -> Result<()> {
        self.sampled_counts(origin, counts, None)
    }

    #[inline]
    fn sampled_counts(&mut self, origin: &Origin, counts: &[Count], sample: Option<&Sample<'_>>) -> Result<()> {
        let is_idle = origin.task.zip(sample).is_some_and(|(task, sample)| task.is_idle(sample.mode));
        if self.takes_all {
            self.all_counts(origin, counts.iter(), is_idle)
        } else {
            self.selected_counts(origin, counts, is_idle)
        }
    }

    #[inline(always)]
    fn all_counts(
        &mut self,
        origin: &Origin,
        counts: impl Iterator<Item = impl Borrow<Count>>,
        is_idle: bool,
    ) -> Result<()> {
        let source = self.ledger.lanes.source_of(origin);
        for count in counts {
            let count: &Count = count.borrow();
            let index = self.series_of(source, count.event)?;
            let series = &mut self.series[index];
            self.ledger.enter(series, count, true, true)?;
            series.count(origin.time, count, is_idle, &mut self.ledger)?;
        }
        Ok(())
    }

    #[inline(never)]
    fn selected_counts(&mut self, origin: &Origin, counts: &[Count], is_idle: bool) -> Result<()> {
        self.run_is_open = true;
        self.latest_count = self.latest_count.max(origin.time);
        let source = self.ledger.lanes.source_of(origin);
        let selector = &mut self.ledger.lanes.selector;
        selector.observe(&Record::Counts(origin, counts, None));
        let (is_selected, in_window) = (selector.keeps_place(origin), selector.keeps_time(origin.time));
        self.takes_all = selector.keeps_all()
            && selector.begin().is_some()
            && self.measured_to.is_none()
            && self.latest_count >= self.measured_from;
        for &count in counts {
            if !self.ledger.lanes.selector.keeps_event(count.event) {
                continue;
            }
            let index = self.series_of(source, count.event)?;
            // Another thread's count still marks where this one's interval starts.
            let blank = Count { amount: 0, is_sample: false, timing: count.timing.map(|_| Timing::default()), ..count };
            let count = if is_selected { count } else { blank };
            if self.is_late(origin) {
                self.ledger.enter(&mut self.series[index], &count, false, false)?;
                self.ledger.accounts[count.event.index()].totals.excluded += count.amount;
                self.ledger.odd(Oddity::Late, &self.series[index], origin.time.unwrap_or(0));
            } else {
                self.ledger.enter(&mut self.series[index], &count, is_selected, in_window)?;
                self.series[index].count(origin.time, &count, is_idle, &mut self.ledger)?;
            }
        }
        Ok(())
    }

    #[inline]
    fn is_late(&self, origin: &Origin) -> bool {
        self.measured_to.is_some() && origin.time > self.measured_to
    }

    fn value(&mut self, origin: &Origin, event: EventId, value: u64) -> Result<()> {
        self.run_is_open = true;
        self.latest_count = self.latest_count.max(origin.time);
        let selector = &mut self.ledger.lanes.selector;
        if !(selector.keeps_event(event) && selector.keeps_place(origin)) {
            return Ok(());
        }
        let index = self.series_of(self.ledger.lanes.source_of(origin), event)?;
        if self.is_late(origin) {
            self.ledger.odd(Oddity::Late, &self.series[index], origin.time.unwrap_or(0));
            return Ok(());
        }
        if self.ledger.lanes.selector.keeps_time(origin.time) {
            self.ledger.summarize_reading(event, origin.time.unwrap_or(0), value);
        }
        origin.time.map_or(Ok(()), |time| self.series[index].read(time, value, &mut self.ledger))
    }

    fn not_counted(&mut self, origin: &Origin, event: EventId, enabled: Nanos) -> Result<()> {
        self.run_is_open = true;
        if let Some(time) = origin.time {
            self.ledger.spans(time..time);
        }
        let selector = &mut self.ledger.lanes.selector;
        if !(selector.keeps_event(event) && selector.keeps_place(origin)) || enabled == 0 {
            return Ok(());
        }
        if selector.keeps_time(origin.time) {
            self.ledger.accounts[event.index()]
                .totals
                .timing
                .get_or_insert_default()
                .add(Timing { enabled, running: 0 });
        }
        let index = self.series_of(self.ledger.lanes.source_of(origin), event)?;
        let series = &mut self.series[index];
        if let Some(time) = origin.time {
            let span = series.latest().unwrap_or(self.ledger.lanes.begin()).min(time)..time;
            series.close(0, &mut self.ledger)?;
            self.ledger.flaw(Flaw { kind: FlawKind::NotCounted, event: Some(event), lane: series.lane, span })?;
        }
        Ok(())
    }

    /// A new thread counts from its fork. An earlier thread with the same id has ended by then.
    fn fork(&mut self, child: Task, time: Nanos) -> Result<()> {
        let source = self.ledger.lanes.thread(child);
        self.thread_starts.insert(source, time);
        for &index in self.by_source.get(&source).into_iter().flatten() {
            let series = &mut self.series[index as usize];
            series.close(time.min(LAST_TIME), &mut self.ledger)?;
            series.start_with_task(time);
        }
        Ok(())
    }

    fn switch(&mut self, origin: &Origin, on_cpu: bool, cpu_wide: bool) -> Result<()> {
        let Some(time) = origin.time else { return Ok(()) };
        let source = self.ledger.lanes.source_of(origin);
        // The idle task has one id on all CPUs, so its switches say nothing of its series.
        let thread = origin.task.filter(|task| task.tid > 0).map(|task| self.ledger.lanes.thread(task));
        let cpu = origin.cpu.filter(|_| !cpu_wide).map(|cpu| Place::Cpu(cpu).into());
        if [thread, cpu].contains(&Some(source)) && !self.switched.contains(&source) {
            self.expect_samples(source)?;
        }
        for source in [thread, cpu].into_iter().flatten() {
            for &index in self.by_source.get(&source).into_iter().flatten() {
                self.series[index as usize].switch(time, on_cpu);
            }
        }
        Ok(())
    }

    /// Adds a place's series ahead of their first samples, so that they learn of the pauses before those.
    fn expect_samples(&mut self, source: Source) -> Result<()> {
        self.switched.insert(source);
        if self.ledger.lanes.lane_of(source).is_err() {
            return Ok(());
        }
        for event in (0..self.ledger.accounts.len() as u32).map(EventId).take(MAX_EXPECTED_EVENTS) {
            if self.ledger.event(event).method.is_sampled() && self.ledger.lanes.selector.keeps_event(event) {
                self.find_series(source, event)?;
            }
        }
        Ok(())
    }

    fn gap(&mut self, origin: &Origin, gap: Gap) -> Result<()> {
        // A gap that names no CPU may be on any. A ring buffer loses the records of all threads alike.
        let is_selected = |cpu: u32| self.selected_cpus.iter().any(|cpus| cpus.contains(&cpu));
        if !self.selected_cpus.is_empty() && !origin.cpu.is_none_or(is_selected) {
            return Ok(());
        }
        let (kind, event) = match gap {
            Gap::Overflow(lost) | Gap::Dropped(lost) => (FlawKind::Lost(lost), None),
            Gap::Throttle { event, .. } if !self.ledger.lanes.selector.keeps_event(event) => return Ok(()),
            Gap::Throttle { event, .. } => (FlawKind::Throttled, Some(event)),
        };
        let source = self.ledger.lanes.source_of(origin);
        let mut in_window = true;
        if let (Some(time), Ok(lane)) = (origin.time, self.ledger.lanes.lane_of(source)) {
            let affected = self.by_source.get(&source).map_or(&[][..], Vec::as_slice);
            let start = match gap {
                Gap::Overflow(_) => {
                    affected.iter().filter_map(|&index| self.series[index as usize].latest()).max().unwrap_or(time)
                }
                Gap::Dropped(_) => time,
                Gap::Throttle { since, .. } => since,
            };
            let span = start.min(time)..time;
            for &index in affected {
                let series = &mut self.series[index as usize];
                // The next reading of a counter covers the gap, but the next sample does not.
                match (gap, self.ledger.event(series.event).method) {
                    (Gap::Overflow(_), Method::Sampled { .. }) => series.close(0, &mut self.ledger)?,
                    (Gap::Throttle { event, .. }, Method::Sampled { .. }) if event == series.event => {
                        series.pause(span.clone())
                    }
                    _ => {}
                }
            }
            in_window = self.ledger.flaw(Flaw { kind, event, lane, span })?;
        }
        let diagnostics = &mut self.ledger.diagnostics;
        match gap {
            _ if !in_window => {}
            Gap::Overflow(lost) | Gap::Dropped(lost) => {
                diagnostics.lost_records = diagnostics.lost_records.saturating_add(lost)
            }
            Gap::Throttle { event, .. } => {
                diagnostics.throttled += 1;
                self.ledger.accounts[event.index()].totals.throttles += 1;
            }
        }
        Ok(())
    }

    fn end_run(&mut self, run: &Run) -> Result<()> {
        (self.run_is_open, self.takes_all) = (false, false);
        let latest = self.series.iter().filter_map(Series::latest).fold(self.latest_exit, Nanos::max);
        let until = latest.min(self.measured_to.unwrap_or(Nanos::MAX));
        for series in &mut self.series {
            series.is_in_run = false;
            series.close(until, &mut self.ledger)?;
        }
        self.thread_starts.clear();
        self.command_start = None;
        self.latest_exit = 0;
        self.ledger.end_run(run)
    }

    #[inline(never)]
    fn rare_record(&mut self, record: &Record<'_>) -> Result<()> {
        self.ledger.lanes.selector.observe(record);
        match *record {
            Record::About(about) => {
                self.ledger.lanes.topology = about.topology.clone();
                self.about = About { kallsyms: None, ..about.clone() };
            }
            Record::Event(id, event) => {
                self.ledger.open_account(event);
                if self.ledger.lanes.selector.keeps_event(id) {
                    self.ledger.timeline.event(id, event);
                }
            }
            Record::Group(_, split, label) => self.ledger.lanes.groups.push((split, label.into())),
            Record::NotCounted { origin, event, enabled } => self.not_counted(origin, event, enabled)?,
            Record::Value(origin, event, value) => self.value(origin, event, value)?,
            Record::Switch { origin, on_cpu, cpu_wide } => self.switch(origin, on_cpu, cpu_wide)?,
            Record::Fork { child, time: Some(time), .. } => self.fork(child, time)?,
            Record::Thread { task, exec: true, time: Some(time), .. } => {
                self.thread_starts.entry(self.ledger.lanes.thread(task)).or_insert(time);
                self.command_start = self.command_start.or(Some(time).filter(|_| !self.run_is_open));
            }
            Record::Exit { time: Some(time @ ..LAST_TIME), .. } => self.latest_exit = self.latest_exit.max(time),
            Record::Gap(origin, gap) => self.gap(origin, gap)?,
            Record::RunEnd(run) => self.end_run(run)?,
            Record::Note(note) => self.complete &= note.severity != Severity::Incomplete,
            _ => {}
        }
        Ok(())
    }
}

impl<T: Timeline> Sink for EventTracker<T> {
    #[inline]
    fn record(&mut self, record: Record<'_>) -> Result<()> {
        match record {
            Record::Counts(origin, counts, sample) => self.sampled_counts(origin, counts, sample),
            _ => self.rare_record(&record),
        }
    }

    fn block(&mut self, block: &Block) -> Result<()> {
        if self.takes_whole(block) { self.whole_block(block) } else { block.unroll(self) }
    }

    fn wants(&self) -> Wants {
        Wants::COUNTS
    }
}
