//! Routes each record to its series.

mod blocks;

use std::borrow::Borrow;

use rustc_hash::FxHashMap;

use super::chains::Chains;
use super::lanes::{Place, Source, spread};
use super::ledger::{Ledger, Oddity};
use super::series::Series;
use super::weaver::Weaver;
use super::{Flaw, FlawKind, Lanes, Timeline, TrackOptions, Tracked};
use crate::record::{
    About, Block, Count, EventId, Gap, Method, Nanos, Origin, Record, Run, Severity, Sink, Timing, Wants,
};
use crate::select::Selector;
use crate::{Error, Result};

/// 100,000 threads with 20 events each. Every series takes at least 200 bytes.
const MAX_SERIES: usize = 2_000_000;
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
    chains: Chains,
    weaver: Weaver,
    about: About,
    keeps_every_interval: bool,
    measured_from: Option<Nanos>,
    measured_to: Option<Nanos>,
    /// Whether counts need no look at the selection: it has none, and the run's first count has been seen.
    takes_all: bool,
    run_is_open: bool,
    complete: bool,
}

impl<T: Timeline> EventTracker<T> {
    /// A tracker that reports to `timeline`.
    pub fn new(options: TrackOptions, timeline: T) -> Self {
        let mut selector = Selector::new(options.selection);
        selector.begin_at(options.measured_from);
        EventTracker {
            ledger: Ledger::new(timeline, Lanes::new(options.by, selector)),
            series: Vec::new(),
            index: FxHashMap::default(),
            recent: Box::new([((0, u32::MAX), 0); RECENT_SERIES]),
            by_source: FxHashMap::default(),
            chains: Chains::default(),
            weaver: Weaver::default(),
            about: About::default(),
            keeps_every_interval: options.bucket == Some(0),
            measured_from: options.measured_from,
            measured_to: options.measured_to,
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
        if !accounts.is_empty() {
            selector.check(span.as_ref().map(|span| span.end))?;
        }
        let all_lanes = lanes.all();
        self.series.sort_by_key(|series| {
            (all_lanes[series.lane.index()].split, all_lanes[series.lane.index()].rank, series.lane.0)
        });
        for series in &self.series {
            let Some(total) = series.total.filter(|&total| total > 0 || !selector.has_window()) else { continue };
            let per_lane = &mut accounts[series.event.index()].totals.per_lane;
            match per_lane.last_mut() {
                Some((lane, sum)) if *lane == series.lane.index() => *sum += total,
                _ => per_lane.push((series.lane.index(), total)),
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
        self.series.push(Series::new(event, self.ledger.lanes.lane_of(source)?, joining, start));
        self.index.insert(source.key_with(event), index);
        self.by_source.entry(source).or_default().push(index);
        Ok(index)
    }

    /// Takes a [`Record::Counts`], for sinks that have matched it already.
    #[inline]
    pub(crate) fn counts(&mut self, origin: &Origin, counts: &[Count]) -> Result<()> {
        if self.takes_all { self.all_counts(origin, counts.iter()) } else { self.selected_counts(origin, counts) }
    }

    #[inline(always)]
    fn all_counts(&mut self, origin: &Origin, counts: impl Iterator<Item = impl Borrow<Count>>) -> Result<()> {
        let source = self.ledger.lanes.source_of(origin);
        for count in counts {
            let count: &Count = count.borrow();
            let index = self.series_of(source, count.event)?;
            let series = &mut self.series[index];
            self.ledger.enter(series, count, true, true)?;
            series.count(origin.time, count, &mut self.ledger)?;
        }
        Ok(())
    }

    #[inline(never)]
    fn selected_counts(&mut self, origin: &Origin, counts: &[Count]) -> Result<()> {
        self.run_is_open = true;
        let source = self.ledger.lanes.source_of(origin);
        let selector = &mut self.ledger.lanes.selector;
        selector.observe(&Record::Counts(origin, counts, None));
        let (is_selected, in_window) = (selector.keeps_place(origin), selector.keeps_time(origin.time));
        self.takes_all = selector.keeps_all() && selector.begin().is_some() && self.measured_to.is_none();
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
                self.series[index].count(origin.time, &count, &mut self.ledger)?;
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
            series.close(&mut self.ledger)?;
            self.ledger.flaw(Flaw { kind: FlawKind::NotCounted, event: Some(event), lane: series.lane, span })?;
        }
        Ok(())
    }

    fn switch(&mut self, origin: &Origin, on_cpu: bool, cpu_wide: bool) {
        let Some(time) = origin.time else { return };
        // The idle task has one id on all CPUs, so its switches say nothing of its series.
        let thread = origin.task.filter(|task| task.tid > 0).map(|task| self.ledger.lanes.thread(task));
        for source in [thread, origin.cpu.filter(|_| !cpu_wide).map(|cpu| Place::Cpu(cpu).into())].into_iter().flatten()
        {
            for &index in self.by_source.get(&source).into_iter().flatten() {
                self.series[index as usize].switch(time, on_cpu);
            }
        }
    }

    fn gap(&mut self, origin: &Origin, gap: Gap) -> Result<()> {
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
                    (Gap::Overflow(_), Method::Sampled { .. }) => series.close(&mut self.ledger)?,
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
        for series in &mut self.series {
            series.is_in_run = false;
            series.close(&mut self.ledger)?;
        }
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
            Record::Switch { origin, on_cpu, cpu_wide } => self.switch(origin, on_cpu, cpu_wide),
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
            Record::Counts(origin, counts, _) => self.counts(origin, counts),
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
