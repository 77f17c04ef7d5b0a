//! Decides which counters to open, and puts them into groups that the PMU can hold.
//!
//! An event joins the latest group of its PMU. If the kernel turns that down, it leads a new group;
//! if the kernel turns that down too, it is not supported. Software events never join hardware
//! ones, which would multiplex them for nothing.

use std::io;

use indexmap::IndexMap;

use super::counter::Site;
use crate::events::{AttrCode, Encoding, Machine, Scope, kind, parse_groups, with_modifiers};
use crate::record::Note;
use crate::{Error, Result};

/// The most counters in a group, so that a read fits a buffer on the stack.
pub(super) const MAX_GROUP: usize = 64;

/// What a plan needs of the kernel, so that tests can stand in for it.
pub(super) trait Kernel {
    type Counter;

    fn open(&self, encoding: &Encoding, site: Site, leader: Option<&Self::Counter>) -> io::Result<Self::Counter>;

    /// Whether the lockup detector occupies one of the core's counters.
    fn has_watchdog(&self) -> bool;

    fn explain(&self, error: &io::Error, encoding: &Encoding, site: Site) -> String;
}

/// One encoding of a requested event.
#[derive(Debug, Clone)]
pub(super) struct Wanted {
    pub encoding: Encoding,
    /// Which of [`Plan::requests`] it comes from. Patterns can overlap.
    pub requests: Vec<usize>,
    /// Events with the same number share a group if they can.
    bundle: usize,
    /// Why it cannot be measured.
    pub refusal: Option<String>,
    /// Whether it counts user code only, because the kernel may not be measured.
    pub lost_kernel: bool,
    opened: bool,
}

/// Counters that run together and are read in one call. The first leads.
#[derive(Debug)]
pub(super) struct Group<C> {
    pub site: Site,
    /// Each counter, after its place in [`Plan::events`].
    pub members: Vec<(usize, C)>,
}

#[derive(Debug, Default)]
pub(super) struct Plan {
    /// The names that were asked for.
    pub requests: Vec<String>,
    pub events: Vec<Wanted>,
    /// Whether a group that the user wrote in braces had to be split.
    split_braces: bool,
}

impl Plan {
    /// Resolves lists of names. With `together`, the events outside braces share groups too.
    pub fn new(machine: &Machine, lists: &[impl AsRef<str>], together: bool) -> Result<Self> {
        let mut plan = Plan::default();
        for list in lists {
            for names in parse_groups(list.as_ref())? {
                let bundle = if together && names.len() == 1 { 0 } else { plan.requests.len() + 1 };
                names.into_iter().try_for_each(|name| plan.add(machine, name, bundle))?;
            }
        }
        Ok(plan)
    }

    fn add(&mut self, machine: &Machine, name: String, bundle: usize) -> Result<()> {
        let (mut encodings, refusal) = match machine.encode(&name) {
            Ok(encodings) => (encodings, None),
            Err(Error::Unusable(cause)) => {
                let cause = cause.strip_prefix(&format!("{name}: ")).unwrap_or(&cause).into();
                (vec![Encoding::new(&name, AttrCode::default())], Some(cause))
            }
            Err(error) => return Err(error),
        };
        // A report has one figure for each name.
        let request = self.requests.len();
        encodings.retain(|encoding| {
            let earlier = self.events.iter_mut().find(|earlier| earlier.encoding == *encoding);
            earlier.map(|earlier| earlier.requests.push(request)).is_none()
        });
        if let Some(twin) = encodings.iter().find(|new| self.events.iter().any(|old| old.encoding.name == new.name)) {
            return Err(Error::Usage(format!("two different events are both called {}", twin.name)));
        }
        let wanted = |encoding| Wanted {
            encoding,
            requests: vec![request],
            bundle,
            refusal: refusal.clone(),
            lost_kernel: false,
            opened: false,
        };
        self.events.extend(encodings.into_iter().map(wanted));
        self.requests.push(name);
        Ok(())
    }

    /// Opens every event that the kernel allows, at those of `sites` where it can count.
    pub fn open<K: Kernel>(&mut self, kernel: &K, sites: &[Site]) -> Result<Vec<Group<K::Counter>>> {
        let mut batches: IndexMap<_, Vec<usize>> = IndexMap::new();
        for (index, event) in self.events.iter_mut().enumerate().filter(|(_, event)| event.refusal.is_none()) {
            event.opened = false;
            for site in sites_for(&event.encoding.scope, sites) {
                batches.entry((event.bundle, pmu_of(&event.encoding), site)).or_default().push(index);
            }
        }
        let mut groups = Vec::new();
        for ((bundle, _, site), batch) in batches {
            let batch = self.open_batch(kernel, &batch, site)?;
            self.split_braces |= bundle != 0 && batch.len() > 1;
            groups.extend(batch);
        }
        // A sum over some of an event's uncore units would pass for the whole.
        let refused: Vec<_> = self.events.iter().filter(|event| event.refusal.is_some()).cloned().collect();
        let is_partial = |refused: &&Wanted| {
            self.events.iter().any(|event| event.opened && event.encoding.name == refused.encoding.name)
        };
        match refused.iter().find(is_partial) {
            Some(event) => Err(event.failure(event.refusal.as_deref().unwrap_or_default())),
            None if groups.is_empty() => Err(self.nothing_opened()),
            None => Ok(groups),
        }
    }

    /// What the user should know of how the events were opened.
    pub fn notes(&self) -> Vec<Note> {
        let mut notes: Vec<_> = self.refusals().map(|text| Note::warning(format!("not supported: {text}"))).collect();
        if self.events.iter().any(|event| event.lost_kernel) {
            notes.push(Note::info(
                "events named :u leave the kernel out, and so see no context switches or migrations; \
                 `sysctl kernel.perf_event_paranoid=1` or CAP_PERFMON includes it",
            ));
        }
        if self.split_braces {
            notes.push(Note::warning("a group in braces does not fit the PMU, so it was split; its parts take turns"));
        }
        notes
    }

    /// Each cause of a refusal, after the events that it concerns.
    fn refusals(&self) -> impl Iterator<Item = String> {
        let mut names: IndexMap<&str, Vec<&str>> = IndexMap::new();
        for (event, cause) in self.events.iter().filter_map(|event| Some((event, event.refusal.as_ref()?))) {
            names.entry(cause).or_default().push(&event.encoding.name);
        }
        names.into_iter().map(|(cause, mut names)| {
            names.dedup();
            format!("{}: {cause}", names.join(", "))
        })
    }

    fn nothing_opened(&self) -> Error {
        let causes = self.refusals().collect::<Vec<_>>().join(". ");
        Error::Unusable(if causes.is_empty() {
            "there is nothing to measure".into()
        } else {
            format!("cannot measure {causes}")
        })
    }

    fn open_batch<K: Kernel>(&mut self, kernel: &K, batch: &[usize], site: Site) -> Result<Vec<Group<K::Counter>>> {
        let mut groups: Vec<Group<K::Counter>> = Vec::new();
        for &index in batch {
            if self.events[index].refusal.is_some() {
                continue;
            }
            if let Some(group) = groups.last_mut().filter(|group| group.members.len() < MAX_GROUP)
                && let Ok(counter) = self.open_one(kernel, index, site, Some(&group.members[0].1))
                && leaves_room_for_watchdog(kernel, &self.events[index].encoding, group)
            {
                group.members.push((index, counter));
                continue;
            }
            match self.open_one(kernel, index, site, None) {
                Ok(counter) => groups.push(Group { site, members: vec![(index, counter)] }),
                // The thread has ended since it was listed.
                Err(error) if error.raw_os_error() == Some(libc::ESRCH) => break,
                Err(error) => {
                    let event = &mut self.events[index];
                    let cause = kernel.explain(&error, &event.encoding, site);
                    // Going on would leave some CPUs or threads out of the total, or drop events at random.
                    if event.opened || matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE)) {
                        return Err(event.failure(&cause));
                    }
                    event.refusal = Some(cause);
                }
            }
        }
        Ok(groups)
    }

    /// Opens one counter. The first of an event may settle for less: no kernel, or a lower precision.
    fn open_one<K: Kernel>(
        &mut self,
        kernel: &K,
        index: usize,
        site: Site,
        leader: Option<&K::Counter>,
    ) -> io::Result<K::Counter> {
        // Beside `cycles:u`, a `cycles` that fell back would be counted twice under one name.
        let user_name = with_modifiers(&self.events[index].encoding.name, "u");
        let is_taken = !self.events[index].opened && self.events.iter().any(|other| other.encoding.name == user_name);
        let event = &mut self.events[index];
        let mut tried = event.encoding.clone();
        if tried.most_precise && !event.opened {
            tried.code.precise_ip = 3;
        }
        loop {
            let error = match kernel.open(&tried, site, leader) {
                Ok(counter) => {
                    event.lost_kernel |= tried.name != event.encoding.name;
                    (event.encoding, event.opened) = (tried, true);
                    return Ok(counter);
                }
                Err(error) if event.opened => return Err(error),
                Err(error) => error,
            };
            let code = &mut tried.code;
            let is_forbidden = error.kind() == io::ErrorKind::PermissionDenied;
            // Tracepoints fire in the kernel, so without it they would count a false zero.
            let has_user_part = code.kind != kind::TRACEPOINT && !code.exclude_user && site.tid.is_some();
            if is_forbidden && has_user_part && !code.exclude_kernel && !is_taken {
                (code.exclude_kernel, code.exclude_hv) = (true, true);
                tried.name.clone_from(&user_name);
            } else if tried.most_precise && code.precise_ip > 0 {
                code.precise_ip -= 1;
            } else {
                // The advice must be for what is forbidden even without the kernel.
                event.encoding.code.exclude_kernel |= is_forbidden && leader.is_none() && code.exclude_kernel;
                return Err(error);
            }
        }
    }
}

impl Wanted {
    fn failure(&self, cause: &str) -> Error {
        Error::Unusable(format!("cannot measure {}: {cause}", self.encoding.name))
    }
}

fn sites_for(scope: &Scope, sites: &[Site]) -> Vec<Site> {
    match scope {
        Scope::Anywhere => sites.into(),
        Scope::Cores(cpus) => {
            sites.iter().filter(|site| site.cpu.is_none_or(|cpu| cpus.contains(&cpu))).copied().collect()
        }
        Scope::Shared(cpus) => cpus.iter().map(|&cpu| Site { tid: None, cpu: Some(cpu) }).collect(),
    }
}

/// A number that events share if one PMU counts them.
fn pmu_of(encoding: &Encoding) -> u32 {
    match encoding.code.kind {
        kind::TRACEPOINT => kind::SOFTWARE,
        kind::HARDWARE | kind::CACHE if encoding.code.config >> 32 != 0 => (encoding.code.config >> 32) as u32,
        kind::HARDWARE | kind::CACHE => kind::RAW,
        other => other,
    }
}

/// The kernel accepts a group that needs the watchdog's counter, and then never runs it. So a group
/// must also have room for one more cycle counter, as the watchdog is.
fn leaves_room_for_watchdog<K: Kernel>(kernel: &K, latest: &Encoding, group: &Group<K::Counter>) -> bool {
    let pmu = pmu_of(latest);
    if !(pmu == kind::RAW || matches!(latest.scope, Scope::Cores(_))) || !kernel.has_watchdog() {
        return true;
    }
    let config = if pmu == kind::RAW { 0 } else { u64::from(pmu) << 32 };
    let cycles = AttrCode { exclude_kernel: true, exclude_hv: true, ..AttrCode::new(kind::HARDWARE, config) };
    kernel.open(&Encoding::new("cycles", cycles), group.site, Some(&group.members[0].1)).is_ok()
}

#[cfg(test)]
mod tests {
    use std::rc::Rc;

    use super::*;
    use crate::events::MachineOptions;

    /// A PMU with four counters and no `bus-cycles`.
    #[derive(Default)]
    struct Simulated {
        watchdog: bool,
        user_only: bool,
        /// A CPU on which every call fails with this error.
        broken: Option<(u32, i32)>,
    }

    impl Kernel for Simulated {
        /// Shared by a group's members, so that its count of references is the group's size.
        type Counter = Rc<()>;

        fn open(&self, encoding: &Encoding, site: Site, leader: Option<&Rc<()>>) -> io::Result<Rc<()>> {
            let (code, is_hardware) = (encoding.code, encoding.code.kind != kind::SOFTWARE);
            let errno = match self.broken {
                Some((cpu, errno)) if site.cpu == Some(cpu) => errno,
                _ if self.user_only && !code.exclude_kernel => libc::EACCES,
                _ if is_hardware && code.config == 6 => libc::ENOENT,
                _ if code.precise_ip > 2 => libc::EOPNOTSUPP,
                _ if is_hardware && leader.is_some_and(|leader| Rc::strong_count(leader) == 4) => libc::EINVAL,
                _ => return Ok(leader.cloned().unwrap_or_default()),
            };
            Err(io::Error::from_raw_os_error(errno))
        }

        fn has_watchdog(&self) -> bool {
            self.watchdog
        }

        fn explain(&self, error: &io::Error, _: &Encoding, _: Site) -> String {
            format!("errno {}", error.raw_os_error().unwrap())
        }
    }

    /// The plan, and the names in each group on the first of two CPUs.
    fn opened(kernel: Simulated, list: &str) -> Result<(Plan, Vec<String>)> {
        let without_pmus = Some(concat!(env!("CARGO_MANIFEST_DIR"), "/src").into());
        let machine = Machine::new(&MachineOptions { sysfs: without_pmus, ..Default::default() })?;
        let mut plan = Plan::new(&machine, &[list], true)?;
        let groups = plan.open(&kernel, &[0, 1].map(|cpu| Site { tid: Some(0), cpu: Some(cpu) }))?;
        let names = |group: &Group<Rc<()>>| {
            group
                .members
                .iter()
                .map(|(index, _)| plan.events[*index].encoding.name.as_str())
                .collect::<Vec<_>>()
                .join(" ")
        };
        let groups = groups.iter().filter(|group| group.site.cpu == Some(0)).map(names).collect();
        Ok((plan, groups))
    }

    #[test]
    fn events_are_split_into_groups_that_can_run() {
        let watchdog = || Simulated { watchdog: true, ..Default::default() };
        for (kernel, list, want) in [
            (Simulated::default(), "r1,cs,r2,r3,r4,r5,faults,r1", &["r1 r2 r3 r4", "r5", "cs faults"][..]),
            (watchdog(), "r1,r2,r3,r4,r5", &["r1 r2 r3", "r4 r5"]),
            (Simulated::default(), "r1,{r2,r3},r4", &["r1 r4", "r2 r3"]),
            (Simulated::default(), "bus-cycles,r1,absent/event=1/,r2", &["r1 r2"]),
            (Simulated { user_only: true, ..Default::default() }, "r1,r2:k,r3,r3:u,r4", &["r1:u r3:u r4:u"]),
        ] {
            assert_eq!(opened(kernel, list).unwrap().1, want, "{list}");
        }
    }

    #[test]
    fn an_event_serves_every_request_that_names_it() {
        let (plan, _) = opened(Simulated::default(), "r1,r2,r1").unwrap();
        assert_eq!(plan.events[0].requests, [0, 2]);
    }

    #[test]
    fn what_was_given_up_is_told() {
        let (plan, _) = opened(Simulated::default(), "bus-cycles,{r1,r2,r3,r4,r5},cycles:P").unwrap();
        let notes = plan.notes();
        assert_eq!(notes[0].message, "not supported: bus-cycles: errno 2");
        assert!(notes[1].message.contains("was split"));
        assert_eq!(plan.events[6].encoding.code.precise_ip, 2);
    }

    #[test]
    fn a_total_never_silently_lacks_a_cpu() {
        let failing = |errno| opened(Simulated { broken: Some((1, errno)), ..Default::default() }, "r1");
        assert_eq!(failing(libc::EBUSY).unwrap_err().to_string(), "cannot measure r1: errno 16");
        assert!(failing(libc::ESRCH).is_ok(), "a thread that has ended counts nothing");
        assert!(opened(Simulated::default(), "bus-cycles").is_err());
    }
}
