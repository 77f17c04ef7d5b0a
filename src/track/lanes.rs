//! Finds the place that a record's counts belong to, under the chosen split.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::Lane;
use crate::record::{CpuPlace, GroupId, Method, Nanos, Origin, Split, Task};
use crate::resolve::{Life, ThreadId};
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

/// A place whose records follow each other in time. A lane is one place, or a sum of places.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Place {
    Cpu(u32),
    Thread(ThreadId),
    /// A thread while it has the name that this lane stands for.
    Command(ThreadId, LaneId),
    Group(GroupId),
    Nowhere,
}

impl Place {
    pub fn is_thread(self) -> bool {
        matches!(self, Place::Thread(_) | Place::Command(..))
    }

    /// The most CPUs that can have added to one of its counts at once.
    pub fn cpus(self, origin: &Origin, method: Method) -> f64 {
        // `perf stat` adds a thread's children to the thread.
        let is_one_thread = self.is_thread() && origin.task.is_some_and(|task| task.tid > 0) && method.is_sampled();
        if is_one_thread || matches!(self, Place::Cpu(_)) { 1.0 } else { MAX_CPUS }
    }
}

struct LaneEntry {
    lane: Lane,
    is_sum: bool,
    /// For a thread's or a process's lane, a thread that it holds.
    thread: Option<ThreadId>,
}

/// The places that a recording's counts are split among, so far.
pub struct Lanes {
    pub(super) by: Option<Split>,
    splits_by_task: bool,
    pub(super) selector: Selector,
    pub(super) topology: BTreeMap<u32, CpuPlace>,
    pub(super) groups: Vec<(Split, String)>,
    lanes: Vec<LaneEntry>,
    ids: FxHashMap<(Option<Split>, String), LaneId>,
    by_place: FxHashMap<Place, LaneId>,
}

impl Lanes {
    pub(super) fn new(by: Option<Split>, selector: Selector) -> Self {
        let splits_by_task = matches!(by, Some(Split::Thread | Split::Process | Split::Command));
        let (topology, groups, lanes, ids, by_place) = Default::default();
        Lanes { by, splits_by_task, selector, topology, groups, lanes, ids, by_place }
    }

    /// The lane, with the names that its thread or process has had so far.
    pub fn get(&self, id: LaneId) -> Lane {
        let LaneEntry { lane, thread, .. } = &self.lanes[id.index()];
        Lane { name: thread.and_then(|thread| self.life_of(thread).label()), ..lane.clone() }
    }

    /// A thread, or its process where the split is by process.
    fn life_of(&self, id: ThreadId) -> &Life {
        let thread = self.selector.tasks.thread(id);
        if self.by == Some(Split::Process) { self.selector.tasks.process(thread.process) } else { &thread.life }
    }

    /// Whether the lane adds up several CPUs or threads, so that its intervals overlap.
    pub fn is_sum(&self, id: LaneId) -> bool {
        self.lanes[id.index()].is_sum
    }

    /// How many CPUs the machine has, or infinity if the recording does not say.
    pub(crate) fn machine_cpus(&self) -> f64 {
        if self.topology.is_empty() { f64::INFINITY } else { self.topology.len() as f64 }
    }

    /// How many CPUs can work for the lane at once, or infinity if that is unknown.
    pub(crate) fn cpus(&self, id: LaneId) -> f64 {
        let lane = &self.lanes[id.index()].lane;
        let is_inside = |place: &&CpuPlace| {
            lane.split.and_then(|split| part_of_machine(place, split)).is_some_and(|(key, _)| key == lane.key)
        };
        match lane.split {
            Some(Split::Cpu) => 1.0,
            // The idle task has id 0 on every CPU, and all tasks that have gone share -1.
            Some(Split::Thread) if lane.rank > 0 => 1.0,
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

    /// The lane of a record, or an error if the recording cannot be split as asked.
    pub(super) fn lane_at(&mut self, origin: &Origin) -> Result<LaneId> {
        let place = self.place_of(origin);
        self.lane_of(place)
    }

    pub(super) fn all(&self) -> Vec<Lane> {
        (0..self.lanes.len() as u32).map(|id| self.get(LaneId(id))).collect()
    }

    /// A number that is equal for records of one place, as long as no task is forked or renamed.
    #[inline]
    pub(super) fn key_of(&self, origin: &Origin) -> u64 {
        // Process ids are far below the numbers that mark the other kinds of place.
        let marked = |kind: u64, number: u32| (1 << 30 | kind) << 32 | u64::from(number);
        match (origin.group, origin.cpu, origin.task) {
            (Some(group), ..) => marked(0, group.0),
            (_, Some(cpu), _) if !self.splits_by_task => marked(1, cpu),
            (.., Some(task)) => task.bits(),
            _ => marked(2, 0),
        }
    }

    pub(super) fn place_of(&mut self, origin: &Origin) -> Place {
        match (origin.group, origin.cpu, origin.task) {
            (Some(group), ..) => Place::Group(group),
            (_, Some(cpu), _) if !self.splits_by_task => Place::Cpu(cpu),
            (.., Some(task)) => self.thread(task),
            _ => Place::Nowhere,
        }
    }

    pub(super) fn thread(&mut self, task: Task) -> Place {
        // The idle task and the tasks that have gone each make one thread, whatever process the kernel names.
        let is_shared = task.tid <= 0 && self.by != Some(Split::Process);
        let id = self.selector.tasks.activate(if is_shared { Task { pid: task.tid, ..task } } else { task });
        if self.by != Some(Split::Command) {
            return Place::Thread(id);
        }
        // perf calls a thread without a name by its id, after a colon.
        let key = self.life_of(id).name.as_deref().map_or_else(|| format!(":{}", task.tid), String::from);
        let lane = Lane { split: self.by, key, name: None, rank: self.lanes.len() as i64 };
        Place::Command(id, self.find_or_add(LaneEntry { lane, is_sum: true, thread: None }))
    }

    /// The lane of a place, or an error if the recording cannot be split as asked.
    pub(super) fn lane_of(&mut self, place: Place) -> Result<LaneId> {
        if let Some(&lane) = self.by_place.get(&place) {
            return Ok(lane);
        }
        let by = self.by;
        // The place's own split, and the split, key and rank of its lane.
        let (own, found) = match place {
            Place::Command(_, lane) => return Ok(lane),
            Place::Cpu(cpu) => {
                let found = match by {
                    None | Some(Split::Cpu) => Some((cpu.to_string(), cpu.into())),
                    Some(by) => self.topology.get(&cpu).and_then(|place| part_of_machine(place, by)),
                };
                (Some(Split::Cpu), found.map(|(key, rank)| (by.or(Some(Split::Cpu)), key, rank)))
            }
            Place::Thread(id) => {
                let (life, tid) = (self.life_of(id), self.selector.tasks.thread(id).life.id);
                let fits = by.is_none() || self.splits_by_task && (life.id != Task::UNKNOWN || tid == Task::UNKNOWN);
                (Some(Split::Thread), fits.then(|| (by.or(Some(Split::Thread)), life.key(), life.id.into())))
            }
            Place::Group(group) => {
                let (split, label) = &self.groups[group.0 as usize];
                let found = if by.is_none_or(|by| by == *split) || *split == Split::Package {
                    Some((Some(*split), &label[..]))
                } else {
                    let has_socket = by == Some(Split::Socket) && label.starts_with('S');
                    label.split('-').next().filter(|_| has_socket).map(|socket| (by, socket))
                };
                (Some(*split), found.map(|(split, key)| (split, key.into(), group.0.into())))
            }
            Place::Nowhere => (None, by.is_none().then(|| (None, String::new(), 0))),
        };
        let (split, key, rank) = found.ok_or_else(|| self.refusal(place))?;
        let thread = if let Place::Thread(id) = place { Some(id) } else { None };
        let lane =
            self.find_or_add(LaneEntry { lane: Lane { split, key, name: None, rank }, is_sum: split != own, thread });
        self.by_place.insert(place, lane);
        Ok(lane)
    }

    /// Adds a lane of the same split as `like`, for the sum of the lanes that get no track of their own.
    pub(crate) fn add_others(&mut self, like: LaneId) -> LaneId {
        let lane = Lane { split: self.get(like).split, key: "others".into(), name: None, rank: -1 };
        self.lanes.push(LaneEntry { lane, is_sum: true, thread: None });
        LaneId(self.lanes.len() as u32 - 1)
    }

    fn find_or_add(&mut self, entry: LaneEntry) -> LaneId {
        *self.ids.entry((entry.lane.split, entry.lane.key.clone())).or_insert_with(|| {
            self.lanes.push(entry);
            LaneId(self.lanes.len() as u32 - 1)
        })
    }

    fn refusal(&self, place: Place) -> Error {
        let by = self.by.map_or("", Split::title).to_lowercase();
        let reason = match place {
            Place::Cpu(_) => {
                "it does not say where its CPUs sit; `perf record` to a file does, and so does `perf stat --per-core`"
            }
            _ if self.splits_by_task => {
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
