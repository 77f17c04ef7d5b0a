//! The open counters of a recording.
//!
//! Besides the events that were asked for, an idle *tracker* stands at every site. It reports the names, forks and
//! mappings. Its running time is the time spent at that site, which shows when an event had to wait for the PMU.

use std::collections::HashMap;
use std::io::{self, Write};

use indexmap::IndexMap;
use perf_event_open_sys::bindings::{self as abi, perf_event_attr};

use super::counter::{Group, HEADER_WORDS, MAX_GROUP};
use super::host::failed;
use super::kernel::{Kernel, Request, Site};
use super::open::{Opener, Role};
use super::perf_file::{Described, kernel_record};
use super::plan::{Plan, Planned};
use super::sampling::Sampling;
use crate::Result;
use crate::events::Machine;
use crate::record::{Nanos, Note, NoteKind, Timing};

/// Counters start and stop one after another, so an event that always ran may seem to lack this share of its time.
const TIMING_TOLERANCE: f64 = 0.02;

pub(super) struct Samplers<'a> {
    pub kernel: &'static dyn Kernel,
    pub machine: &'a Machine,
    /// A member's event is its place in `events`.
    pub groups: Vec<Group>,
    pub trackers: Vec<Group>,
    pub events: Vec<Described>,
    pub notes: Vec<Note>,
    /// How long each site's tracker had run when the events started.
    pub head_starts: HashMap<Site, Nanos>,
}

impl Samplers<'_> {
    /// Opens more events. If that fails, nothing has changed.
    pub fn add(&mut self, sampling: &Sampling, lists: &[impl AsRef<str>], sites: &[Site]) -> Result<()> {
        let mut plan = Plan::new(self.machine, lists)?;
        for group in plan.events.chunk_by(|a, b| a.group_read && a.braces == b.braces) {
            group
                .iter()
                .find(|event| event.topdown.is_none())
                .map(|event| sampling.check_rate(&event.encoding))
                .transpose()?;
        }
        let groups = self.open(&mut plan, &|event, role, site| sampling.attr(event, role, site), sites)?;
        self.groups.extend(groups);
        if sampling.inherit && !sampling.inherits_group_reads && plan.events.iter().any(|event| event.group_read) {
            self.notes.push(NoteKind::PartlyMeasured.warning(
                "group reads leave out the threads and children that start from now on; Linux 6.12 and later follow them",
            ));
        }
        Ok(())
    }

    pub fn add_trackers(&mut self, sampling: &Sampling, sites: &[Site]) -> Result<()> {
        let mut plan = Plan::new(self.machine, &["dummy:u"])?;
        self.trackers = self.open(&mut plan, &|_, _, site| sampling.tracker_attr(site), sites)?;
        Ok(())
    }

    /// Opens a plan and describes its events. Those of a group stay side by side, as perf expects.
    fn open(
        &mut self,
        plan: &mut Plan,
        attr: &dyn Fn(&Planned, Role, Site) -> perf_event_attr,
        sites: &[Site],
    ) -> Result<Vec<Group>> {
        let mut groups =
            Opener { kernel: self.kernel, machine: self.machine, sampling: true, attr }.open(plan, sites)?;
        let mut described: IndexMap<usize, Described> = IndexMap::new();
        for group in &mut groups {
            let leader = self.events.len() + described.get_index_of(&group.members[0].event).unwrap_or(described.len());
            for member in &mut group.members {
                let Planned { encoding, opened, .. } = &plan.events[member.event];
                let attr = perf_event_attr { clockid: libc::CLOCK_BOOTTIME, ..opened.unwrap_or_default() };
                let entry = described.entry(member.event);
                member.event = self.events.len() + entry.index();
                let event = entry.or_insert(Described {
                    name: encoding.name.clone(),
                    attr,
                    ids: Vec::new(),
                    leader,
                    timing: None,
                });
                event.ids.push(member.counter.control(Request::Id).map_err(failed("identify a counter"))?);
            }
        }
        self.events.extend(described.into_values());
        self.notes.extend(plan.notes());
        Ok(groups)
    }

    pub fn all_groups(&self) -> impl Iterator<Item = &Group> {
        self.groups.iter().chain(&self.trackers)
    }

    /// Call this once the events have started, since their trackers start earlier.
    pub fn note_head_starts(&mut self) -> Result<()> {
        self.head_starts = self.times_at_sites().map_err(failed("read a counter"))?;
        Ok(())
    }

    /// Stops the trackers first, so that none runs longer than the events that it is compared with.
    pub fn stop(&self) -> io::Result<()> {
        self.trackers
            .iter()
            .chain(&self.groups)
            .try_for_each(|group| group.leader().control(Request::Disable).map(drop))
    }

    fn times_at_sites(&self) -> io::Result<HashMap<Site, Nanos>> {
        self.trackers.iter().map(|tracker| Ok((tracker.site, tracker.leader().reading()?.running))).collect()
    }

    /// Sets the timing of the events that had to take turns on the PMU, and returns a warning about them.
    pub fn find_multiplexing(&mut self) -> io::Result<Option<Note>> {
        let at_sites = self.times_at_sites()?;
        let mut timings = vec![Timing::default(); self.events.len()];
        for group in &self.groups {
            let time_of = |times: &HashMap<Site, Nanos>| times.get(&group.site).copied().unwrap_or(0);
            let enabled = time_of(&at_sites).saturating_sub(time_of(&self.head_starts));
            let reading = group.leader().reading()?;
            // A group read that is not inherited was enabled for less time than the tracker.
            let timing = Timing { enabled: enabled.min(reading.enabled), running: reading.running };
            group.members.iter().for_each(|member| timings[member.event].add(timing));
        }
        let mut shares = Vec::new();
        for (event, timing) in self.events.iter_mut().zip(timings) {
            let share = timing.running as f64 / timing.enabled as f64;
            if share < 1.0 - TIMING_TOLERANCE && event.can_wait_for_pmu() {
                event.timing = Some(timing);
                shares.push(format!("{} ({:.0}%)", event.name, share * 100.0));
            }
        }
        Ok((!shares.is_empty()).then(|| {
            NoteKind::Estimated.warning(format!(
                "these events had a counter for only part of the time, so their samples miss the rest: {}; \
                 record fewer events, or stop other profilers",
                shares.join(", ")
            ))
        }))
    }

    /// Writes and sums each counter's own count of lost records, which includes those that no later record told of.
    pub fn write_losses(&self, out: &mut impl Write) -> io::Result<u64> {
        let mut total = 0;
        let mut buffer = [0; HEADER_WORDS + 3 * MAX_GROUP];
        for member in self.all_groups().flat_map(|group| &group.members) {
            let own_id = member.counter.control(Request::Id)?;
            // Each counter in a read ends with its id and its losses. In a group read, its value comes before them.
            for counter in member.counter.read(&mut buffer)?[HEADER_WORDS..].rchunks(3) {
                if let &[.., id, lost] = counter
                    && id == own_id
                    && lost > 0
                {
                    out.write_all(&kernel_record(abi::PERF_RECORD_LOST_SAMPLES, 0, &lost.to_ne_bytes(), (0, 0), id))?;
                    total += lost;
                }
            }
        }
        Ok(total)
    }
}
