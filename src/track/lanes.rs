//! Finds the place that a record's counts belong to, under the chosen split.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::Lane;
use crate::record::{CpuPlace, EventId, GroupId, Method, Nanos, Origin, Split, Task};
use crate::select::Selector;
use crate::{Error, Result};

/// The most that Linux supports.
const MAX_CPUS: f64 = 8192.0;

/// Names one of a recording's lanes. Ids count up from 0.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct LaneId(pub u32);

impl LaneId {
    /// The lane's position in [`Tracked::lanes`](super::Tracked::lanes).
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// A place whose records follow each other in time. A lane is one of these, or a sum of them.
#[derive(Debug, Clone, Copy)]
pub(super) enum Place {
    Cpu(u32),
    Thread(Task),
    Group(GroupId),
    Nowhere,
}

/// A [`Place`] as plain numbers, which hash and compare without branching.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Source(u64, u32);

impl From<Place> for Source {
    #[inline(always)]
    fn from(place: Place) -> Self {
        match place {
            Place::Cpu(cpu) => Source(cpu.into(), 0),
            Place::Thread(task) => Source(task.bits(), 1),
            Place::Group(group) => Source(group.0.into(), 2),
            Place::Nowhere => Source(0, 3),
        }
    }
}

impl Source {
    fn place(self) -> Place {
        match self {
            Source(cpu, 0) => Place::Cpu(cpu as u32),
            Source(task, 1) => Place::Thread(Task { pid: (task >> 32) as i32, tid: task as i32 }),
            Source(group, 2) => Place::Group(GroupId(group as u32)),
            _ => Place::Nowhere,
        }
    }

    pub fn is_thread(self) -> bool {
        matches!(self.place(), Place::Thread(_))
    }

    /// The most CPUs that can have added to one of its counts at once.
    pub fn cpus(self, method: Method) -> f64 {
        match self.place() {
            Place::Cpu(_) => 1.0,
            // `perf stat` adds a thread's children to it.
            Place::Thread(task) if task.tid > 0 && method.is_sampled() => 1.0,
            _ => MAX_CPUS,
        }
    }

    #[inline(always)]
    pub fn key_with(self, event: EventId) -> (u64, u32) {
        (self.0, event.0 << 2 | self.1)
    }
}

/// A number whose low bits differ for the keys of neighbouring places and events.
#[inline(always)]
pub(super) fn spread(key: (u64, u32)) -> usize {
    (key.0 as usize).wrapping_add(key.1 as usize * 65)
}

/// The places that a recording's counts are split among, so far.
#[derive(Debug)]
pub struct Lanes {
    by: Option<Split>,
    pub(super) selector: Selector,
    pub(super) topology: BTreeMap<u32, CpuPlace>,
    pub(super) groups: Vec<(Split, String)>,
    lanes: Vec<(Lane, bool)>,
    ids: FxHashMap<(Option<Split>, String), LaneId>,
    by_source: FxHashMap<Source, LaneId>,
}

impl Lanes {
    pub(super) fn new(by: Option<Split>, selector: Selector) -> Self {
        Lanes {
            by,
            selector,
            topology: BTreeMap::new(),
            groups: Vec::new(),
            lanes: Vec::new(),
            ids: FxHashMap::default(),
            by_source: FxHashMap::default(),
        }
    }

    /// The lane, with its thread's or process's current name.
    pub fn get(&self, id: LaneId) -> Lane {
        let lane = &self.lanes[id.index()].0;
        let is_task = matches!(lane.split, Some(Split::Thread | Split::Process));
        Lane { name: self.selector.name_of(lane.rank as i32).filter(|_| is_task).map(String::from), ..lane.clone() }
    }

    /// Whether the lane adds up several CPUs or threads, so that its intervals overlap.
    pub fn is_sum(&self, id: LaneId) -> bool {
        self.lanes[id.index()].1
    }

    /// How many CPUs the machine has, or infinity if the recording does not say.
    pub(crate) fn machine_cpus(&self) -> f64 {
        if self.topology.is_empty() { f64::INFINITY } else { self.topology.len() as f64 }
    }

    /// How many CPUs can work for the lane at once, or infinity if that is unknown.
    pub(crate) fn cpus(&self, id: LaneId) -> f64 {
        let lane = &self.lanes[id.index()].0;
        let is_inside = |place: &&CpuPlace| {
            lane.split.and_then(|split| part_of_machine(place, split)).is_some_and(|(key, _)| key == lane.key)
        };
        match lane.split {
            Some(Split::Cpu) => 1.0,
            // The idle task has id 0 on every CPU, and all tasks that have gone share -1.
            Some(Split::Thread) if lane.rank > 0 => 1.0,
            Some(Split::Thread | Split::Process) => self.machine_cpus(),
            _ => match self.topology.values().filter(is_inside).count() {
                0 => self.machine_cpus(),
                inside => inside as f64,
            },
        }
    }

    /// The recording's beginning, which windows and buckets are counted from.
    #[inline]
    pub fn begin(&self) -> Nanos {
        self.selector.begin().unwrap_or(0)
    }

    pub(crate) fn selector(&self) -> &Selector {
        &self.selector
    }

    #[inline]
    pub(crate) fn selector_mut(&mut self) -> &mut Selector {
        &mut self.selector
    }

    pub(crate) fn lane_at(&mut self, origin: &Origin) -> Result<LaneId> {
        self.lane_of(self.source_of(origin))
    }

    pub(super) fn all(&self) -> Vec<Lane> {
        (0..self.lanes.len() as u32).map(|id| self.get(LaneId(id))).collect()
    }

    #[inline(always)]
    pub(super) fn source_of(&self, origin: &Origin) -> Source {
        let by_task = matches!(self.by, Some(Split::Thread | Split::Process));
        match (origin.group, origin.cpu, origin.task) {
            (Some(group), ..) => Place::Group(group).into(),
            (_, Some(cpu), _) if !by_task => Place::Cpu(cpu).into(),
            (.., Some(task)) => self.thread(task),
            _ => Place::Nowhere.into(),
        }
    }

    /// An id that is used again in another process is another thread only where processes are told apart.
    #[inline]
    pub(super) fn thread(&self, task: Task) -> Source {
        Place::Thread(if self.by == Some(Split::Process) { task } else { Task { pid: Task::UNKNOWN, ..task } }).into()
    }

    /// The lane of `source`, or an error if the recording cannot be split as asked.
    pub(super) fn lane_of(&mut self, source: Source) -> Result<LaneId> {
        if let Some(&lane) = self.by_source.get(&source) {
            return Ok(lane);
        }
        let numbered = |split, number: i64| Some((Some(split), number.to_string(), number));
        let place = match (source.place(), self.by) {
            (Place::Cpu(cpu), None | Some(Split::Cpu)) => numbered(Split::Cpu, cpu.into()),
            (Place::Cpu(cpu), Some(by)) => self
                .topology
                .get(&cpu)
                .and_then(|place| part_of_machine(place, by))
                .map(|(key, rank)| (Some(by), key, rank)),
            (Place::Thread(task), None | Some(Split::Thread)) => numbered(Split::Thread, task.tid.into()),
            (Place::Thread(task), Some(Split::Process)) if task.pid != Task::UNKNOWN || task.tid == Task::UNKNOWN => {
                numbered(Split::Process, task.pid.into())
            }
            (Place::Group(group), by) => match (&self.groups[group.0 as usize], by) {
                ((split, label), by) if by.is_none_or(|by| by == *split) || *split == Split::Package => {
                    Some((Some(*split), label.clone(), group.0.into()))
                }
                ((_, label), Some(Split::Socket)) if label.starts_with('S') => {
                    label.split('-').next().map(|socket| (by, socket.into(), group.0.into()))
                }
                _ => None,
            },
            (Place::Nowhere, None) => Some((None, String::new(), 0)),
            _ => None,
        };
        let (split, key, rank) = place.ok_or_else(|| self.refusal(source))?;
        let is_sum = match source.place() {
            Place::Cpu(_) => split != Some(Split::Cpu),
            Place::Thread(_) => split != Some(Split::Thread),
            Place::Group(group) => split != Some(self.groups[group.0 as usize].0),
            Place::Nowhere => false,
        };
        let lane = *self.ids.entry((split, key.clone())).or_insert_with(|| {
            self.lanes.push((Lane { split, key, name: None, rank }, is_sum));
            LaneId(self.lanes.len() as u32 - 1)
        });
        self.by_source.insert(source, lane);
        Ok(lane)
    }

    fn refusal(&self, source: Source) -> Error {
        let by = self.by.map_or("", Split::title).to_lowercase();
        let reason = match (source.place(), self.by) {
            (Place::Cpu(_), _) => {
                "it does not say where its CPUs sit; `perf record` to a file does, and so does `perf stat --per-core`"
            }
            (_, Some(Split::Thread | Split::Process)) => {
                "its counts do not name one; `perf record` names both, and `perf stat --per-thread` threads"
            }
            _ => "its counts do not name a CPU; record with `perf record --sample-cpu` or `perf stat -a -A`",
        };
        Error::Usage(format!("cannot split it by {by}: {reason}"))
    }
}

/// The label that `perf stat` gives a CPU's core, socket or node, and its place in order.
fn part_of_machine(place: &CpuPlace, by: Split) -> Option<(String, i64)> {
    let rank = |[socket, die, core]: [u32; 3]| i64::from(socket) << 22 | i64::from(die) << 16 | i64::from(core);
    let die = place.die.unwrap_or(0);
    match by {
        Split::Core => {
            Some((format!("S{}-D{die}-C{}", place.socket?, place.core?), rank([place.socket?, die, place.core?])))
        }
        Split::Die => Some((format!("S{}-D{die}", place.socket?), rank([0, place.socket?, die]))),
        Split::Socket => Some((format!("S{}", place.socket?), place.socket?.into())),
        Split::Node => Some((format!("N{}", place.node?), place.node?.into())),
        _ => None,
    }
}
