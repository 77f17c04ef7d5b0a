//! Numbers the events and places that rows name, and declares each when it is first used.

use std::hash::BuildHasher;

use hashbrown::HashTable;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::row::{Place, Reading, Row};
use crate::events::EventName;
use crate::read::feed::Feed;
use crate::record::{Event, EventId, GroupId, Method, Origin, Record, Status, Task};
use crate::{Error, Result};

/// The limit on events that holds for every input.
const MAX_NAMES: usize = 65_536;
/// Raw events with many terms reach 200 bytes, and the cgroups of containers 300.
const MAX_NAME_BYTES: usize = 1024;
/// Past this many, threads are forgotten and named again when they return.
const REMEMBERED_THREADS: usize = 100_000;
/// `perf stat -j` prints this many.
const DECIMALS: u8 = 6;

/// An event name with its unit and cgroup. A report may list it more than once.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct NameId(pub u32);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum PlaceId {
    Everywhere,
    Cpu(u32),
    Group(GroupId),
    Thread(i32),
}

impl PlaceId {
    #[inline]
    pub fn origin(self) -> Origin {
        let nowhere = Origin::default();
        match self {
            PlaceId::Everywhere => nowhere,
            PlaceId::Cpu(cpu) => Origin { cpu: Some(cpu), ..nowhere },
            PlaceId::Group(group) => Origin { group: Some(group), ..nowhere },
            PlaceId::Thread(tid) => Origin { task: Some(Task { pid: Task::UNKNOWN, tid }), ..nowhere },
        }
    }
}

struct Name {
    /// The event, unit and cgroup as they were printed.
    words: [Box<[u8]>; 3],
    event: Event,
    meaning: EventName,
    counts_cycles: bool,
    /// Whether its first row had a figure. Old versions print no unit on other rows.
    has_figure: bool,
    /// One for each time that a report lists it.
    ids: Vec<EventId>,
}

#[derive(Default)]
pub(super) struct Names {
    names: Vec<Name>,
    by_words: HashTable<NameId>,
    groups: FxHashMap<Box<[u8]>, GroupId>,
    /// The hash of each thread's latest name.
    threads: FxHashMap<i32, u64>,
}

impl Names {
    #[inline]
    pub fn find(&self, row: &Row<'_>) -> Option<NameId> {
        let is_same = |id: &NameId| {
            let [event, unit, cgroup] = &self.names[id.0 as usize].words;
            // glibc's memcmp is very slow on the dangling pointer of an empty slice.
            let has_same_cgroup = cgroup.len() == row.cgroup.len() && (cgroup.is_empty() || **cgroup == *row.cgroup);
            **event == *row.event && unit.eq_ignore_ascii_case(row.unit) && has_same_cgroup
        };
        self.by_words.find(FxBuildHasher.hash_one((row.event, row.cgroup)), is_same).copied()
    }

    /// Returns a complaint if the row's event is known, and only its unit differs from the earlier rows.
    pub fn other_unit(&self, row: &Row<'_>) -> Option<String> {
        let Reading::Count(_) = row.reading else { return None };
        let event = describe(row);
        let same_hash = self.by_words.iter_hash(FxBuildHasher.hash_one((row.event, row.cgroup)));
        let mut known = same_hash.map(|id| &self.names[id.0 as usize]).filter(|name| name.has_figure);
        let earlier = &known.find(|name| name.event.label() == event.label())?.event;
        let [now, before] = [&event, earlier].map(|event| event.unit.as_deref().unwrap_or("plain counts"));
        Some(format!("{} is printed in {now} here, unlike the {before} of its earlier rows", event.name))
    }

    pub fn add(&mut self, row: &Row<'_>) -> Result<NameId> {
        let words = [row.event, row.unit, row.cgroup];
        if self.names.len() == MAX_NAMES || words.iter().any(|word| word.len() > MAX_NAME_BYTES) {
            let limits = format!("the limits are {MAX_NAMES} events, with names of {MAX_NAME_BYTES} bytes");
            return Err(Error::TooLarge(format!("it has too many events or too long a name: {limits}")));
        }
        let id = NameId(self.names.len() as u32);
        let event = describe(row);
        let meaning = EventName::parse(&event.name);
        self.names.push(Name {
            words: words.map(Box::from),
            event,
            counts_cycles: matches!(meaning.base.as_str(), "cycles" | "slots" | "cpu_clk_unhalted.thread_any"),
            meaning,
            has_figure: matches!(row.reading, Reading::Count(_)),
            ids: Vec::new(),
        });
        let hash = |id: &NameId| {
            let [event, _, cgroup] = &self.names[id.0 as usize].words;
            FxBuildHasher.hash_one((&**event, &**cgroup))
        };
        self.by_words.insert_unique(hash(&id), id, hash);
        Ok(id)
    }

    #[inline]
    pub fn event(&self, name: NameId) -> &Event {
        &self.names[name.0 as usize].event
    }

    #[inline]
    pub fn meaning(&self, name: NameId) -> &EventName {
        &self.names[name.0 as usize].meaning
    }

    /// Whether the event counts the cycles or slots that top-down's shares are shares of.
    #[inline]
    pub fn counts_cycles(&self, name: NameId) -> bool {
        self.names[name.0 as usize].counts_cycles
    }

    /// The id for a name's `listing`th appearance in one report, counted from 0.
    #[inline]
    pub fn event_id(
        &mut self,
        name: NameId,
        listing: usize,
        group: Option<u32>,
        feed: &mut Feed<'_>,
    ) -> Result<EventId> {
        let Name { event, ids, .. } = &mut self.names[name.0 as usize];
        while ids.len() <= listing {
            ids.push(feed.declare_event(&Event { group, ..event.clone() })?);
        }
        Ok(ids[listing])
    }

    #[inline]
    pub fn place(&mut self, place: Place<'_>, feed: &mut Feed<'_>) -> Result<PlaceId> {
        Ok(match place {
            Place::Everywhere => PlaceId::Everywhere,
            Place::Cpu(cpu) => PlaceId::Cpu(cpu),
            Place::Group(split, label) => PlaceId::Group(match self.groups.get(label) {
                Some(group) => *group,
                None => {
                    let group = feed.declare_group(split, &text(label).to_uppercase())?;
                    *self.groups.entry(label.into()).or_insert(group)
                }
            }),
            Place::Thread(name, tid) => {
                if self.threads.len() == REMEMBERED_THREADS {
                    self.threads.clear();
                }
                let hash = FxBuildHasher.hash_one(name);
                if self.threads.insert(tid, hash) != Some(hash) {
                    let task = Task { pid: Task::UNKNOWN, tid };
                    feed.send(Record::Thread { task, name: &text(name), exec: false, time: None })?;
                }
                PlaceId::Thread(tid)
            }
        })
    }
}

fn describe(row: &Row<'_>) -> Event {
    let mut event = Event::new(text(row.event), Method::Counted);
    let has_decimals = matches!(row.reading, Reading::Count(count) if count.places > 0);
    let is_clock = event.name.starts_with("task-clock") || event.name.starts_with("cpu-clock");
    event.unit = match row.unit {
        // Without saying so, old versions print the clocks in milliseconds, and some new ones in nanoseconds.
        b"" if is_clock && has_decimals => Some("msec".into()),
        b"" if is_clock && matches!(row.reading, Reading::Count(_)) => Some("ns".into()),
        b"" => None,
        unit if unit.eq_ignore_ascii_case(b"msec") => Some("msec".into()),
        unit => Some(text(unit)),
    };
    if has_decimals || !matches!(row.unit, b"" | b"ns" | b"Bytes") {
        event.decimals = DECIMALS;
    }
    event.cgroup = (!row.cgroup.is_empty()).then(|| text(row.cgroup));
    if row.reading == Reading::Missing(Status::NotSupported) {
        event.status_if_silent = Status::NotSupported;
    }
    event
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}
