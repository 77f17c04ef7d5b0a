//! The series of each CPU and thread, and what context switches and forks say about when they ran.

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::account::Membership;
use super::lanes::Place;
use super::ledger::Ledger;
use super::pauses::Pauses;
use super::series::{Column, Series, Start};
use crate::record::{Event, EventId, EventKind, Method, Nanos, Origin, Task};
use crate::{Error, Result};

/// 100,000 threads with 20 events each.
const MAX_COLUMNS: usize = 2_000_000;
/// Intervals of single samples keep all their jitter, so only one this far above the limit is impossible.
const SINGLE_INTERVAL_JITTER: f64 = 100.0;
/// A track gets its thread's name when its first interval is drawn. A new thread has its parent's name for a moment,
/// so its first interval lasts at least this long.
const NAMING_TIME: Nanos = 10_000_000;
const RECENT_SERIES: usize = 1024;

/// Events that share a series, because they are read together. Most groups have one event.
struct Group {
    events: Vec<EventId>,
    /// Whether it has a series, so that no event can be added any more.
    is_used: bool,
}

#[derive(Default)]
struct PlaceState {
    /// Positions in [`Places::series`].
    series: Vec<u32>,
    /// When the place began to run and when it has paused since, for the series that have no record yet.
    start: Option<Nanos>,
    pauses: Pauses,
    is_forked: bool,
}

/// The series that a record was last found to belong to.
#[derive(Clone, Copy)]
struct Recent {
    key: u64,
    group: u32,
    series: u32,
    /// The version of the tasks at that time. After a fork, a thread id may mean another thread.
    version: u64,
}

pub(super) struct Places {
    pub series: Vec<Series>,
    /// When counting began, if the user said so. It holds for the first run.
    pub measured_from: Option<Nanos>,
    places: IndexMap<Place, PlaceState, FxBuildHasher>,
    index: FxHashMap<(Place, u32), u32>,
    /// Indexed by the low bits of the key, which is quicker than hashing.
    recent: Box<[Recent; RECENT_SERIES]>,
    groups: Vec<Group>,
    /// The latest group for each value of [`Event::read_with`].
    read_groups: FxHashMap<u32, usize>,
    /// When each thread began, and whether a fork said so.
    task_starts: FxHashMap<Task, (Nanos, bool)>,
    /// The exec that came before the run's first count. That is when perf starts to count a command.
    command_start: Option<Nanos>,
    columns: usize,
    joins_samples: bool,
}

impl Places {
    pub fn new(measured_from: Option<Nanos>, joins_samples: bool) -> Self {
        let (series, places, index, groups, read_groups, task_starts) = Default::default();
        Places {
            series,
            measured_from,
            places,
            index,
            recent: Box::new([Recent { key: 0, group: u32::MAX, series: 0, version: 0 }; RECENT_SERIES]),
            groups,
            read_groups,
            task_starts,
            command_start: None,
            columns: 0,
            joins_samples,
        }
    }

    /// Puts a selected event into a group.
    pub fn declare(&mut self, id: EventId, event: &Event) -> Membership {
        let is_read = matches!(event.method, Method::Read { .. }) && event.kind == EventKind::Count;
        let leader = event.read_with.filter(|_| is_read);
        let open =
            leader.and_then(|leader| self.read_groups.get(&leader)).filter(|&&group| !self.groups[group].is_used);
        let group = open.copied().unwrap_or_else(|| {
            self.groups.push(Group { events: Vec::new(), is_used: false });
            self.groups.len() - 1
        });
        self.read_groups.extend(leader.map(|leader| (leader, group)));
        self.groups[group].events.push(id);
        Membership { group: group as u32, column: self.groups[group].events.len() as u32 - 1 }
    }

    /// The series of a group of events at the place of a record.
    #[inline(always)]
    pub fn series_of(&mut self, origin: &Origin, group: u32, ledger: &mut Ledger) -> Result<&mut Series> {
        let (key, version) = (ledger.lanes.key_of(origin), ledger.lanes.selector.tasks.version());
        let slot = (key as usize).wrapping_add(group as usize * 257) % RECENT_SERIES;
        let recent = &self.recent[slot];
        if recent.key != key || recent.group != group || recent.version != version {
            self.recent[slot] =
                Recent { key, group, series: self.find_series(Origin { ..*origin }, group, ledger)?, version };
        }
        Ok(&mut self.series[self.recent[slot].series as usize])
    }

    #[inline(never)]
    fn find_series(&mut self, origin: Origin, group: u32, ledger: &mut Ledger) -> Result<u32> {
        let place = ledger.lanes.place_of(&origin);
        if let Some(&known) = self.index.get(&(place, group)) {
            return Ok(known);
        }
        let Group { events, is_used } = &mut self.groups[group as usize];
        *is_used = true;
        self.columns += events.len();
        if self.columns > MAX_COLUMNS {
            return Err(Error::TooLarge(format!(
                "it has more than {MAX_COLUMNS} pairs of an event and a CPU or thread, which is the limit"
            )));
        }
        let method = ledger.accounts[events[0].index()].totals.event.method;
        let cpus = place.cpus(&origin, method) * if self.joins_samples { 1.0 } else { SINGLE_INTERVAL_JITTER };
        let column = |&event: &EventId| Column::new(event, ledger.accounts[event.index()].limit.times(cpus));
        let columns = events.iter().map(column).collect();
        let mut series = Series::new(ledger.lanes.lane_of(place)?, columns, method, self.joins_samples);
        self.measured_from.into_iter().for_each(|time| series.start_at(Start::Measured(time)));
        let (position, index) = (self.series.len() as u32, self.state_of(place, &origin));
        let state = &mut self.places[index];
        if let Some(start) = state.start.filter(|_| method.is_sampled()) {
            series.start_at(Start::Task(start));
            series.pauses = state.pauses.clone();
            series.earliest_end =
                if state.is_forked && self.joins_samples { start.saturating_add(NAMING_TIME) } else { 0 };
        }
        state.series.push(position);
        self.series.push(series);
        self.index.insert((place, group), position);
        Ok(position)
    }

    /// The position of a place in `places`, where it is added if it is new.
    fn state_of(&mut self, place: Place, origin: &Origin) -> usize {
        let entry = self.places.entry(place);
        let index = entry.index();
        entry.or_insert_with(|| {
            let start = match origin.task.filter(|_| place.is_thread()) {
                Some(task) => self.task_starts.remove(&task),
                None => self.command_start.map(|time| (time, false)),
            };
            let is_forked = matches!(start, Some((_, true)));
            PlaceState { start: start.map(|(time, _)| time), is_forked, ..PlaceState::default() }
        });
        index
    }

    /// The positions of the series at a place.
    pub fn series_at(&self, place: Place) -> Vec<usize> {
        self.places.get(&place).into_iter().flat_map(|state| &state.series).map(|&index| index as usize).collect()
    }

    /// A new thread counts from its fork.
    pub fn fork(&mut self, child: Task, time: Nanos) {
        self.task_starts.insert(child, (time, true));
    }

    /// A thread got a name. Where counts are split by name, its next series counts from then.
    pub fn rename(&mut self, task: Task, time: Nanos) {
        self.task_starts.insert(task, (time, false));
    }

    /// A thread began a new program, before the run's first count or after it.
    pub fn exec(&mut self, task: Task, time: Nanos, is_before_counts: bool) {
        self.task_starts.entry(task).or_insert((time, false));
        self.command_start = self.command_start.or(is_before_counts.then_some(time));
    }

    /// Records were lost, so a series whose first count is yet to come has no known start.
    pub fn forget_start(&mut self, place: Place) {
        self.places.get_mut(&place).into_iter().for_each(|state| state.start = None);
    }

    /// The counters at a place stop or resume with the origin's thread.
    pub fn switch(&mut self, place: Place, origin: &Origin, time: Nanos, on_cpu: bool) {
        let index = self.state_of(place, origin);
        let state = &mut self.places[index];
        let awaits_series = state.series.len() < self.groups.len();
        if awaits_series && state.pauses.switch(time, on_cpu, state.start) && state.series.is_empty() {
            state.start = Some(time);
            state.pauses = Pauses::default();
        }
        state.series.iter().for_each(|&index| self.series[index as usize].switch(time, on_cpu));
    }

    /// Whether a place has had a count or a switch.
    pub fn knows(&self, place: Place) -> bool {
        self.places.contains_key(&place)
    }

    /// Forgets all starts, which hold for one run only.
    pub fn end_run(&mut self) {
        self.places.values_mut().for_each(|state| state.start = None);
        self.task_starts.clear();
        self.command_start = None;
        self.measured_from = None;
    }
}
