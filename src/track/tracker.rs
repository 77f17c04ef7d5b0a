//! Routes each record to its series.

use std::ops::RangeInclusive;

use super::account::Account;
use super::judge::Oddity;
use super::lanes::Place;
use super::ledger::{Arrival, Ledger};
use super::places::Places;
use super::readings::Gauges;
use super::series::Series;
use super::{Flaw, FlawKind, LAST_TIME, LaneId, Lanes, Timeline, TrackOptions, Tracked};
use crate::record::{
    About, Block, BlockFields, Count, EventId, Gap, Method, Nanos, Origin, Record, Run, Severity, Split, Timing,
};
use crate::report::exact_time;
use crate::select::Selector;
use crate::{Error, Result};

/// Does the work of an [`EventTracker`](super::EventTracker), for a timeline that the caller keeps.
pub(crate) struct Tracker {
    ledger: Ledger,
    places: Places,
    gauges: Gauges,
    about: About,
    selected_cpus: Vec<RangeInclusive<u32>>,
    measured_from: Option<Nanos>,
    measured_to: Nanos,
    /// The latest time of a count or a value.
    latest: Option<Nanos>,
    latest_exit: Nanos,
    run_is_open: bool,
    complete: bool,
    /// Room for the counts of one row of a block.
    row_counts: Vec<Count>,
}

impl Tracker {
    pub fn new(options: TrackOptions) -> Self {
        let TrackOptions { by, bucket, measured_from, measured_to, selection } = options;
        let selected_cpus = selection.cpus.clone();
        let mut selector = Selector::new(selection);
        selector.begin_at(measured_from);
        Tracker {
            ledger: Ledger::new(Lanes::new(by, selector)),
            places: Places::new(measured_from, bucket != Some(0)),
            gauges: Gauges::default(),
            about: About::default(),
            selected_cpus,
            measured_from,
            measured_to: measured_to.unwrap_or(Nanos::MAX),
            latest: None,
            latest_exit: 0,
            run_is_open: false,
            complete: true,
            row_counts: Vec::new(),
        }
    }

    pub fn lanes(&self) -> &Lanes {
        &self.ledger.lanes
    }

    /// The lane of a record, or an error if the recording cannot be split as asked.
    pub fn lane_at(&mut self, origin: &Origin) -> Result<LaneId> {
        self.ledger.lanes.lane_at(origin)
    }

    /// The recording's beginning, once a record has shown it.
    pub fn begin(&self) -> Option<Nanos> {
        self.ledger.lanes.selector.begin()
    }

    pub fn record(&mut self, record: &Record<'_>, timeline: &mut impl Timeline) -> Result<()> {
        self.ledger.lanes.selector.observe(record);
        match *record {
            Record::Counts(origin, counts, sample) => {
                self.measure_at(origin.time);
                let is_idle = origin.task.zip(sample).is_some_and(|(task, sample)| task.is_idle(sample.mode));
                self.counts(origin, counts, is_idle, timeline)?;
            }
            Record::About(about) => {
                self.ledger.lanes.topology = about.topology.clone();
                self.about = About { kallsyms: None, ..about.clone() };
            }
            Record::Event(id, event) => {
                let Ledger { lanes, accounts, runs, .. } = &mut self.ledger;
                let membership = lanes.selector.keeps_event(id).then(|| self.places.declare(id, event));
                // Past the limit, the end of the run refuses the recording.
                let earlier_runs = Tracked::check_size(accounts.len(), runs.len()).map_or(0, |()| runs.len());
                accounts.push(Account::new(event, membership, earlier_runs));
                membership.inspect(|_| timeline.event(id, event));
            }
            Record::Group(_, split, label) => self.ledger.lanes.groups.push((split, label.into())),
            Record::NotCounted { origin, event, enabled } => self.not_counted(origin, event, enabled, timeline)?,
            Record::Value(origin, event, value) => self.value(origin, event, value, timeline)?,
            Record::Switch { origin, on_cpu, cpu_wide, .. } => self.switch(origin, on_cpu, cpu_wide),
            Record::Fork { child, time: Some(time), .. } => self.places.fork(child, time),
            Record::Thread { task, exec, time: Some(time), .. } => {
                if self.ledger.lanes.by == Some(Split::Command) {
                    self.places.rename(task, time);
                } else if exec {
                    self.places.exec(task, time, !self.run_is_open);
                }
            }
            Record::Exit { time: Some(time @ ..LAST_TIME), .. } => self.latest_exit = self.latest_exit.max(time),
            Record::Gap(origin, gap) => self.gap(origin, gap, timeline)?,
            Record::RunEnd(run) => self.end_run(run, timeline)?,
            Record::Note(note) => self.complete &= note.severity != Severity::Incomplete,
            _ => {}
        }
        Ok(())
    }

    /// Does what [`Tracker::record`] would for each of a block's rows.
    pub fn block(&mut self, block: &Block, timeline: &mut impl Timeline) -> Result<()> {
        let Some(last) = block.rows.len().checked_sub(1) else { return Ok(()) };
        self.ledger.lanes.selector.observe(&Record::Counts(&block.origin(0), block.counts(0).next().as_slice(), None));
        self.measure_at(block.origin(last).time);
        match block.fields {
            BlockFields { time: false, .. } => (0..=last).try_for_each(|index| self.row(block, index, timeline)),
            BlockFields { read: true, .. } => self.rows::<true>(block, timeline),
            _ => self.rows::<false>(block, timeline),
        }
    }

    /// Nearly every row is a selected one that follows its series' previous row in order. The compiler drops most of
    /// [`Ledger::take`] where it sees that, and all that concerns group reads where it sees that there are none.
    #[inline(never)]
    fn rows<const ARE_READS: bool>(&mut self, block: &Block, timeline: &mut impl Timeline) -> Result<()> {
        for (index, row) in block.rows.iter().enumerate() {
            let Some(event) = row.event else { continue };
            let Tracker { ledger, places, .. } = self;
            let (origin, time) = (block.fields.of(&row.origin()), row.time);
            let is_idle = row.task.is_idle(row.mode) && block.fields.task && block.fields.pc;
            let group = match ARE_READS {
                true => common_group(block.counts(index), &ledger.accounts),
                false => ledger.accounts[event.index()].membership.map(|own| own.group),
            };
            if let Some(group) = group
                && time <= self.measured_to
                && ledger.lanes.selector.keeps_place(&origin)
                && let series = places.series_of(&origin, group, ledger)?
                && let Some(verdict) = series.confirm(time, is_idle)
            {
                let arrival = Arrival { time: Some(time), verdict: Some(verdict), is_selected: true, is_idle };
                match ARE_READS {
                    true => ledger.take(series, block.counts(index), arrival, timeline)?,
                    false => ledger.take(series, [Count::sample(event, row.amount)].into_iter(), arrival, timeline)?,
                }
            } else if ARE_READS || group.is_some() {
                self.row(block, index, timeline)?;
            }
        }
        Ok(())
    }

    #[inline(never)]
    fn row(&mut self, block: &Block, index: usize, timeline: &mut impl Timeline) -> Result<()> {
        let mut counts = std::mem::take(&mut self.row_counts);
        counts.clear();
        counts.extend(block.counts(index));
        self.counts(&block.origin(index), &counts, block.is_idle(index), timeline)?;
        self.row_counts = counts;
        Ok(())
    }

    fn measure_at(&mut self, time: Option<Nanos>) {
        self.run_is_open = true;
        self.latest = self.latest.max(time);
    }

    /// Takes the counts of a record, which may belong to several series.
    fn counts(&mut self, origin: &Origin, counts: &[Count], is_idle: bool, timeline: &mut impl Timeline) -> Result<()> {
        let Tracker { ledger, places, .. } = self;
        let is_selected = ledger.lanes.selector.keeps_place(origin);
        let is_late = origin.time > Some(self.measured_to);
        let mut rest = counts;
        while let Some(group) = rest.iter().find_map(|count| group_of(count, &ledger.accounts)) {
            let is_own = |count: &&Count| group_of(count, &ledger.accounts).is_none_or(|own| own == group);
            let own = rest.split_off(..rest.iter().take_while(is_own).count()).unwrap_or_default();
            let series = places.series_of(origin, group, ledger)?;
            if is_selected && !is_late && !std::mem::replace(&mut series.is_in_run, true) {
                series.is_selected = true;
                series.columns.iter().for_each(|column| ledger.accounts[column.event.index()].set_counted());
            }
            let verdict = origin.time.filter(|_| !is_late).map(|time| series.judge(time, is_idle));
            ledger.take(
                series,
                own.iter().copied(),
                Arrival { time: origin.time, verdict, is_selected, is_idle },
                timeline,
            )?;
        }
        Ok(())
    }

    fn value(&mut self, origin: &Origin, event: EventId, value: u64, timeline: &mut impl Timeline) -> Result<()> {
        self.measure_at(origin.time);
        let ledger = &mut self.ledger;
        if !(ledger.lanes.selector.keeps_event(event) && ledger.lanes.selector.keeps_place(origin)) {
            return Ok(());
        }
        let place = ledger.lanes.place_of(origin);
        if let Some(time) = origin.time.filter(|&time| time > self.measured_to) {
            return ledger.lanes.lane_of(place).map(|lane| ledger.odd(Oddity::Late, event, lane, time));
        }
        if ledger.lanes.selector.keeps_time(origin.time) {
            ledger.accounts[event.index()].add_reading(origin.time.unwrap_or(0), value);
        }
        origin.time.map_or(Ok(()), |time| self.gauges.read((place, event), time, value, ledger, timeline))
    }

    fn not_counted(
        &mut self,
        origin: &Origin,
        event: EventId,
        enabled: Nanos,
        timeline: &mut impl Timeline,
    ) -> Result<()> {
        self.run_is_open = true;
        let ledger = &mut self.ledger;
        origin.time.inspect(|&time| ledger.spans(time..time));
        let account = &mut ledger.accounts[event.index()];
        let selector = &mut ledger.lanes.selector;
        let Some(membership) = account.membership.filter(|_| selector.keeps_place(origin) && enabled > 0) else {
            return Ok(());
        };
        if selector.keeps_time(origin.time) {
            Timing::add_to(&mut account.totals.timing, Some(Timing { enabled, running: 0 }));
        }
        let series = self.places.series_of(origin, membership.group, ledger)?;
        if let Some(time) = origin.time {
            let span = series.latest().unwrap_or(ledger.lanes.begin()).min(time)..time;
            ledger.close(series, 0, timeline)?;
            ledger.flaw(Flaw { kind: FlawKind::NotCounted, event: Some(event), lane: series.lane, span }, timeline)?;
        }
        Ok(())
    }

    fn switch(&mut self, origin: &Origin, on_cpu: bool, cpu_wide: bool) {
        let Some(time) = origin.time else { return };
        let own = self.ledger.lanes.place_of(origin);
        // The idle task has one id on all CPUs, so its switches say nothing about its series.
        let thread = origin.task.filter(|task| task.tid > 0).map(|task| self.ledger.lanes.thread(task));
        let cpu = origin.cpu.filter(|_| !cpu_wide).map(Place::Cpu);
        // Some events' samples may name a CPU while those of others name only a thread.
        for place in [thread, cpu].into_iter().flatten() {
            if place == own || self.places.knows(place) {
                self.places.switch(place, origin, time, on_cpu);
            }
        }
    }

    fn gap(&mut self, origin: &Origin, gap: Gap, timeline: &mut impl Timeline) -> Result<()> {
        let Tracker { ledger, places, selected_cpus, .. } = self;
        // A gap that names no CPU may be on any. A ring buffer loses the records of all threads alike.
        let is_selected = |cpu: u32| selected_cpus.iter().any(|cpus| cpus.contains(&cpu));
        if !selected_cpus.is_empty() && !origin.cpu.is_none_or(is_selected) {
            return Ok(());
        }
        let (kind, event) = match gap {
            Gap::Overflow(lost) | Gap::Dropped(lost) => (FlawKind::Lost(lost), None),
            Gap::Throttle { event, .. } if !ledger.lanes.selector.keeps_event(event) => return Ok(()),
            Gap::Throttle { event, .. } => (FlawKind::Throttled, Some(event)),
        };
        let place = ledger.lanes.place_of(origin);
        if let Some(time) = origin.time
            && let Ok(lane) = ledger.lanes.lane_of(place)
        {
            let affected = places.series_at(place);
            let start = match gap {
                Gap::Overflow(_) => {
                    places.forget_start(place);
                    affected.iter().filter_map(|&index| places.series[index].latest()).max().unwrap_or(time)
                }
                Gap::Dropped(_) => time,
                Gap::Throttle { since, .. } => since,
            };
            let span = start.min(time)..time;
            for index in affected {
                let series = &mut places.series[index];
                // The next reading of a counter covers the gap, but the next sample does not.
                match (gap, series.method()) {
                    (Gap::Overflow(_), Method::Sampled { .. }) => ledger.close(series, 0, timeline)?,
                    (Gap::Throttle { event, .. }, Method::Sampled { .. }) if event == series.columns[0].event => {
                        series.pauses.add(span.clone(), series.latest());
                    }
                    _ => {}
                }
            }
            if !ledger.flaw(Flaw { kind, event, lane, span }, timeline)? {
                return Ok(());
            }
        }
        match gap {
            Gap::Overflow(lost) | Gap::Dropped(lost) => {
                ledger.diagnostics.lost_records = ledger.diagnostics.lost_records.saturating_add(lost);
            }
            Gap::Throttle { event, .. } => {
                ledger.diagnostics.throttled += 1;
                ledger.accounts[event.index()].totals.throttles += 1;
            }
        }
        Ok(())
    }

    fn end_run(&mut self, run: &Run, timeline: &mut impl Timeline) -> Result<()> {
        let latest = self.places.series.iter().filter_map(Series::latest).fold(self.latest_exit, Nanos::max);
        for series in &mut self.places.series {
            series.is_in_run = false;
            self.ledger.close(series, latest.min(self.measured_to), timeline)?;
        }
        self.gauges.close(&mut self.ledger, timeline)?;
        self.places.end_run();
        self.ledger.end_run(run)?;
        self.latest_exit = 0;
        self.run_is_open = false;
        timeline.run_end()
    }

    /// Closes every series, and gives the totals.
    pub fn finish(mut self, timeline: &mut impl Timeline) -> Result<(Tracked, Lanes)> {
        if self.run_is_open {
            self.end_run(&Run::default(), timeline)?;
        }
        if let Some(latest) = self.latest.filter(|&latest| Some(latest) < self.measured_from) {
            return Err(Error::Usage(format!(
                "{} is past its end: on its own clock, its last record is at {}",
                crate::setting("measured_from"),
                exact_time(latest)
            )));
        }
        let (tracked, lanes) = self.ledger.finish(self.places.series)?;
        Ok((Tracked { about: self.about, complete: self.complete, ..tracked }, lanes))
    }
}

#[inline]
fn group_of(count: &Count, accounts: &[Account]) -> Option<u32> {
    accounts[count.event.index()].membership.map(|own| own.group)
}

/// The group of the selected events among `counts`, if they have one. Only a damaged recording mixes groups.
#[inline(always)]
fn common_group(counts: impl Iterator<Item = Count>, accounts: &[Account]) -> Option<u32> {
    let mut common = None;
    for count in counts {
        if let Some(group) = group_of(&count, accounts)
            && *common.get_or_insert(group) != group
        {
            return None;
        }
    }
    common
}
