//! Opens a plan's events, in groups that the PMU can run.
//!
//! An event joins the latest group of its batch. If that group is full, the event leads a new one; if the kernel
//! refuses that too, the event is not supported.

use std::io;

use indexmap::IndexMap;
use perf_event_open_sys::bindings::perf_event_attr;

use super::counter::{Counter, Group, MAX_GROUP, Member, counting_attr};
use super::kernel::{Kernel, Request, Site};
use super::plan::{Plan, Planned, Topdown};
use super::refusal::Circumstances;
use crate::events::{AttrCode, Encoding, Machine, Scope, kind, with_modifiers};
use crate::{Error, Result};

/// A counter's part in its group.
#[derive(Debug, Clone, Copy)]
pub(super) struct Role {
    pub leads: bool,
    /// Whether it is the first member that the kernel can sample.
    pub samples_for_group: bool,
}

pub(super) struct Opener<'a> {
    pub kernel: &'static dyn Kernel,
    pub machine: &'a Machine,
    /// Whether the counters take samples. Otherwise they are only read.
    pub sampling: bool,
    pub attr: &'a dyn Fn(&Planned, Role, Site) -> perf_event_attr,
}

/// Events that share a group if they can.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Batch {
    braces: u32,
    /// Software events keep apart from hardware ones, which would multiplex them for nothing, unless samples read both.
    pmu: Option<u32>,
    /// A sampled event outside braces stands alone.
    lone_event: Option<usize>,
    site: Site,
}

impl Opener<'_> {
    /// Opens every event that the kernel allows, at those of `sites` where it can count.
    pub fn open(&self, plan: &mut Plan, sites: &[Site]) -> Result<Vec<Group>> {
        let mut batches: IndexMap<Batch, Vec<usize>> = IndexMap::new();
        for (index, event) in plan.events.iter_mut().enumerate().filter(|(_, event)| event.refusal.is_none()) {
            if self.sampling && matches!(event.encoding.scope, Scope::Shared(_)) {
                event.refusal = Some("uncore events can be counted, but not sampled".into());
                continue;
            }
            let pmu = (!self.sampling).then_some(event.pmu);
            let lone_event = (self.sampling && event.braces == 0).then_some(index);
            for site in sites_for(&event.encoding.scope, sites) {
                batches.entry(Batch { braces: event.braces, pmu, lone_event, site }).or_default().push(index);
            }
        }
        let mut groups = Vec::new();
        for (batch, mut events) in batches {
            put_topdown_first(plan, &mut events);
            let opened = self.open_batch(plan, &events, batch.site)?;
            plan.split_braces |= batch.braces != 0 && opened.len() > 1;
            groups.extend(opened);
        }
        // A sum over some of an event's uncore units would pass for the whole.
        for refused in plan.events.iter().filter(|event| event.refusal.is_some()) {
            let is_sibling =
                |other: &Planned| (other.braces, &other.encoding.name) == (refused.braces, &refused.encoding.name);
            if plan.events.iter().any(|other| other.opened.is_some() && is_sibling(other)) {
                return Err(failure(refused, refused.refusal.as_deref().unwrap_or_default()));
            }
        }
        if groups.is_empty() {
            let causes = plan.refusals().collect::<Vec<_>>().join(". ");
            let text = if causes.is_empty() {
                "there is nothing to measure".into()
            } else {
                format!("cannot measure {causes}")
            };
            return Err(Error::Unusable(text));
        }
        Ok(groups)
    }

    fn open_batch(&self, plan: &mut Plan, batch: &[usize], site: Site) -> Result<Vec<Group>> {
        let mut groups: Vec<Group> = Vec::new();
        for &index in batch {
            if plan.events[index].refusal.is_some() {
                continue;
            }
            if let Some(group) = groups.last_mut().filter(|group| group.members.len() < MAX_GROUP) {
                let before = plan.events[index].clone();
                match self.open_event(plan, index, site, Some(group)) {
                    Ok(member) if self.can_run(plan, group, index) => {
                        group.members.push(member);
                        continue;
                    }
                    _ => plan.events[index] = before,
                }
            }
            match self.open_event(plan, index, site, None) {
                Ok(member) => groups.push(Group { site, members: vec![member] }),
                // The thread has ended since it was listed.
                Err(error) if error.raw_os_error() == Some(libc::ESRCH) => break,
                Err(error) => {
                    let event = &mut plan.events[index];
                    let attr = (self.attr)(event, Role { leads: true, samples_for_group: true }, site);
                    let cause = Circumstances::read(self.kernel, self.machine).explain(&error, event, &attr, site);
                    // Going on would leave some CPUs or threads out of the total, or drop events at random.
                    if event.opened.is_some() || matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE)) {
                        return Err(failure(event, &cause));
                    }
                    event.refusal = Some(cause);
                }
            }
        }
        Ok(groups)
    }

    /// Opens one counter. An event's first counter may settle for less than was asked, and the others follow it.
    fn open_event(&self, plan: &mut Plan, index: usize, site: Site, group: Option<&Group>) -> io::Result<Member> {
        let can_sample = |event: usize| plan.events[event].topdown.is_none();
        let has_sampler = group.is_some_and(|group| group.members.iter().any(|member| can_sample(member.event)));
        let mut tried = plan.events[index].clone();
        // A recording describes each event once, so the event keeps its first role where its group is another.
        let samples_for_group =
            tried.opened.map_or(can_sample(index) && !has_sampler, |first| first.sample_period != 0);
        let role = Role { leads: group.is_none(), samples_for_group };
        if tried.opened.is_none() && tried.encoding.most_precise && self.sampling {
            tried.encoding.code.precise_ip = 3;
        }
        let mut denial = None;
        loop {
            let attr = self.attr_of(&tried, role, site);
            let error = match Counter::open(self.kernel, &attr, site, group.map(Group::leader)) {
                Ok(counter) => {
                    tried.opened.get_or_insert(attr);
                    plan.events[index] = tried;
                    return Ok(Member { event: index, counter });
                }
                Err(error) => error,
            };
            if tried.opened.is_none() && self.settle_for_less(plan, &mut tried, &error, site) {
                denial = denial.or((error.kind() == io::ErrorKind::PermissionDenied).then_some(error));
            } else if let Some(denial) = denial.filter(|_| error.raw_os_error() == Some(libc::EINVAL) && !tried.is_core)
            {
                // PMUs such as `msr` cannot leave the kernel out, so the lack of permission is the cause.
                return Err(denial);
            } else {
                // The advice must be for what is forbidden even without the kernel.
                let is_denied = error.kind() == io::ErrorKind::PermissionDenied;
                plan.events[index].encoding.code.exclude_kernel |= is_denied && tried.lost_kernel;
                return Err(error);
            }
        }
    }

    fn attr_of(&self, event: &Planned, role: Role, site: Site) -> perf_event_attr {
        let mut attr = (self.attr)(event, role, site);
        attr.set_exclude_guest(event.exclude_guest.into());
        attr
    }

    /// Changes an event in the way that may mend `error`, and returns whether there is such a way.
    fn settle_for_less(&self, plan: &Plan, event: &mut Planned, error: &io::Error, site: Site) -> bool {
        let code = event.encoding.code;
        let user_name = with_modifiers(&event.encoding.name, "u");
        // Tracepoints fire in the kernel, so without it they would count a false zero.
        let has_user_part = code.kind != kind::TRACEPOINT && !code.exclude_user && site.tid.is_some();
        // Beside `cycles:u`, a `cycles` that fell back would be counted twice under one name.
        let is_taken = plan.events.iter().any(|other| other.braces == event.braces && other.encoding.name == user_name);
        let errno = error.raw_os_error().unwrap_or(0);
        if matches!(errno, libc::EACCES | libc::EPERM) && has_user_part && !code.exclude_kernel && !is_taken {
            event.encoding.code = code.user_only();
            event.encoding.name = user_name;
            event.lost_kernel = true;
        } else if errno == libc::EOPNOTSUPP && event.is_core && !event.exclude_guest {
            // Apple's PMU cannot count inside guests, and refuses to be asked.
            event.exclude_guest = true;
        } else if errno == libc::ENOENT
            && let Some(native) = self.machine.native_code(&event.encoding)
        {
            event.encoding.code = native;
        } else if event.encoding.most_precise && code.precise_ip > 0 {
            event.encoding.code.precise_ip -= 1;
            event.exclude_guest = false;
        } else {
            return false;
        }
        true
    }

    fn can_run(&self, plan: &mut Plan, group: &Group, newcomer: usize) -> bool {
        let mut events: Vec<usize> = group.members.iter().map(|member| member.event).chain([newcomer]).collect();
        events.retain(|&event| plan.events[event].is_core);
        if events.len() < 2 || !plan.events[newcomer].is_core {
            return true;
        }
        let planned: Vec<&Planned> = events.iter().map(|&event| &plan.events[event]).collect();
        *plan.can_run.entry(events).or_insert_with(|| self.try_running(&planned).unwrap_or(false))
    }

    /// The kernel accepts any group that would fit an idle PMU. If the NMI watchdog or another profiler holds a
    /// counter, a full group then never runs. So a copy of the group is started on this thread, to see if it runs.
    fn try_running(&self, events: &[&Planned]) -> io::Result<bool> {
        let open = |code: &AttrCode, leader: Option<&Counter>| {
            let mut attr = counting_attr(code, leader.is_none());
            attr.set_exclude_guest(events[0].exclude_guest.into());
            Counter::open(self.kernel, &attr, Site::CALLER, leader)
        };
        let runs = |leader: &Counter| -> io::Result<bool> {
            leader.control(Request::Enable)?;
            let running = leader.reading()?.running;
            leader.control(Request::Disable).map(|_| running > 0)
        };
        let first = events[0].encoding.code;
        let leader = open(&first, None)?;
        let members = events[1..].iter().map(|event| open(&event.encoding.code, Some(&leader)));
        let _members = members.collect::<io::Result<Vec<_>>>()?;
        if runs(&leader)? {
            return Ok(true);
        }
        if runs(&open(&first, None)?)? {
            return Ok(false);
        }
        // This thread is on another type of core, so leave room for the watchdog, which counts cycles.
        let has_watchdog = self.kernel.setting("nmi_watchdog") == Some(1);
        let is_own = |cycles: &Encoding| cycles.pmu.is_none() || cycles.pmu == events[0].encoding.pmu;
        let cycles = self.machine.encode("cycles:u").into_iter().flatten().find(is_own).filter(|_| has_watchdog);
        let is_full = |error: io::Error| error.raw_os_error() == Some(libc::EINVAL);
        Ok(cycles.is_none_or(|cycles| !open(&cycles.code, Some(&leader)).is_err_and(is_full)))
    }
}

/// Intel's `slots` must lead its shares. perf expects the event that takes the samples between the two.
fn put_topdown_first(plan: &Plan, batch: &mut [usize]) {
    let sampler = batch.iter().copied().find(|&event| plan.events[event].topdown.is_none());
    batch.sort_by_key(|&event| match plan.events[event].topdown {
        Some(Topdown::Slots) => 0,
        None if Some(event) == sampler && plan.events[event].group_read => 1,
        Some(Topdown::Share) => 2,
        None => 3,
    });
}

fn sites_for(scope: &Scope, sites: &[Site]) -> Vec<Site> {
    match scope {
        Scope::Anywhere => sites.into(),
        Scope::Cores(cpus) => {
            sites.iter().filter(|site| site.cpu.is_none_or(|cpu| cpus.contains(&cpu))).copied().collect()
        }
        Scope::Shared(cpus) => cpus.iter().copied().map(Site::whole_cpu).collect(),
    }
}

fn failure(event: &Planned, cause: &str) -> Error {
    Error::Unusable(format!("cannot measure {}: {cause}", event.encoding.name))
}
