//! Turns lists of event names into the events to open, and says which of them belong together.

use indexmap::IndexMap;
use perf_event_open_sys::bindings::perf_event_attr;

use crate::events::{AttrCode, Encoding, Machine, Scope, kind, parse_groups, split_list, with_modifiers};
use crate::record::{Note, NoteKind};
use crate::{Error, Result};

/// Intel's code for `slots`. The events `topdown-retiring` to `topdown-mem-bound` are shares of it.
const SLOTS: u64 = 0x400;
const SLOT_SHARES: std::ops::RangeInclusive<u64> = 0x8000..=0x8700;

/// One encoding of a requested event.
#[derive(Debug, Clone)]
pub(super) struct Planned {
    pub encoding: Encoding,
    /// Which of [`Plan::requests`] it comes from. Patterns can overlap.
    pub requests: Vec<usize>,
    /// The number of the braces that it stands in, or 0 outside braces.
    pub braces: u32,
    /// The PMU that counts it, as a number that its other events share.
    pub pmu: u32,
    pub is_core: bool,
    /// Whether its braces have `:S`, so that one event's samples read the others.
    pub group_read: bool,
    pub topdown: Option<Topdown>,
    /// Why it cannot be measured.
    pub refusal: Option<String>,
    /// Whether it counts user code only, because the kernel may not be measured.
    pub lost_kernel: bool,
    pub exclude_guest: bool,
    /// The attributes of its first counter, once the kernel has accepted that.
    pub opened: Option<perf_event_attr>,
}

/// The roles in a group of Intel's top-down events. The kernel can sample neither of them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Topdown {
    /// It must lead the group.
    Slots,
    Share,
}

#[derive(Debug, Default)]
pub(super) struct Plan {
    /// The names that were asked for.
    pub requests: Vec<String>,
    pub events: Vec<Planned>,
    /// Whether a group that the user wrote in braces had to be split.
    pub split_braces: bool,
    /// Which lists of events have been found able, or unable, to run as one group.
    pub can_run: IndexMap<Vec<usize>, bool>,
}

impl Plan {
    pub fn new(machine: &Machine, lists: &[impl AsRef<str>]) -> Result<Self> {
        let mut plan = Plan::default();
        let mut braces = 0;
        for list in lists {
            // Errors quote the whole list.
            parse_groups(list.as_ref())?;
            for item in split_list(list.as_ref()) {
                let (item, group_read) = without_group_letters(item);
                let is_group = group_read || item.starts_with('{');
                braces += u32::from(is_group);
                for name in parse_groups(&item)?.concat() {
                    plan.add(machine, name, if is_group { braces } else { 0 }, group_read)?;
                }
            }
        }
        plan.add_slots(machine)?;
        Ok(plan)
    }

    fn add(&mut self, machine: &Machine, name: String, braces: u32, group_read: bool) -> Result<()> {
        let (encodings, refusal) = match machine.encode(&name) {
            Ok(encodings) => (encodings, None),
            Err(Error::Unusable(cause)) => {
                let cause = cause.strip_prefix(&format!("{name}: ")).unwrap_or(&cause).into();
                (vec![Encoding::new(&name, AttrCode::default())], Some(cause))
            }
            Err(error) => return Err(error),
        };
        let (request, earlier) = (self.requests.len(), self.events.len());
        for encoding in encodings {
            let mut namesakes =
                self.events[..earlier].iter_mut().filter(|old| old.encoding.name == encoding.name).peekable();
            let has_namesake = namesakes.peek().is_some();
            let mut copies = namesakes.filter(|old| old.encoding == encoding).peekable();
            if has_namesake && copies.peek().is_none() {
                return Err(Error::Usage(format!("two different events are both called {}", encoding.name)));
            }
            // Each pair of braces gets its own copy of an event, so that its ratios stay exact.
            match copies.find(|old| old.braces == braces) {
                Some(copy) => copy.requests.push(request),
                None => {
                    let event = Planned::new(machine, encoding);
                    self.events.push(Planned {
                        requests: vec![request],
                        braces,
                        group_read,
                        refusal: refusal.clone(),
                        ..event
                    });
                }
            }
        }
        self.requests.push(name);
        Ok(())
    }

    /// Marks Intel's top-down events, and adds the `slots` that they need where it is missing.
    fn add_slots(&mut self, machine: &Machine) -> Result<()> {
        let is_share = |event: &Planned| {
            let AttrCode { kind, config, .. } = event.encoding.code;
            event.is_core && kind >= kind::RAW && SLOT_SHARES.contains(&config) && config & 0xff == 0
        };
        while let Some(first) = self.events.iter().position(|event| is_share(event) && event.topdown.is_none()) {
            let share = self.events[first].clone();
            self.events[first].topdown = Some(Topdown::Share);
            let name = with_modifiers("slots", share.encoding.code.modifiers().trim_end_matches('p'));
            let is_on_its_pmu =
                |slots: &Encoding| slots.code.kind == share.encoding.code.kind && slots.code.config == SLOTS;
            let Some(slots) = machine.find(&name).into_iter().flatten().find(is_on_its_pmu) else { continue };
            match self.events.iter_mut().find(|event| event.braces == share.braces && is_on_its_pmu(&event.encoding)) {
                Some(listed) => listed.topdown = Some(Topdown::Slots),
                None => {
                    let topdown = Some(Topdown::Slots);
                    self.events.insert(first, Planned { encoding: slots, requests: Vec::new(), topdown, ..share });
                }
            }
        }
        Ok(())
    }

    /// What the user should know of how the events were opened.
    pub fn notes(&self) -> Vec<Note> {
        let mut notes: Vec<_> =
            self.refusals().map(|text| NoteKind::NotCounted.warning(format!("not supported: {text}"))).collect();
        if self.events.iter().any(|event| event.lost_kernel) {
            notes.push(NoteKind::PartlyMeasured.info(
                "events named :u leave the kernel out, and so see no context switches or migrations, although a \
                 counted clock still includes it; `sysctl kernel.perf_event_paranoid=1` or CAP_PERFMON lifts this",
            ));
        }
        if self.split_braces {
            notes.push(NoteKind::Estimated.warning(
                "a group of events does not fit the PMU's free counters, so it was split; its parts take turns",
            ));
        }
        notes
    }

    /// Each cause of a refusal, after the events that it concerns.
    pub fn refusals(&self) -> impl Iterator<Item = String> {
        let mut names: IndexMap<&str, Vec<&str>> = IndexMap::new();
        for (event, cause) in self.events.iter().filter_map(|event| Some((event, event.refusal.as_ref()?))) {
            names.entry(cause).or_default().push(&event.encoding.name);
        }
        names.into_iter().map(|(cause, mut names)| {
            names.dedup();
            format!("{}: {cause}", names.join(", "))
        })
    }
}

impl Planned {
    pub fn new(machine: &Machine, encoding: Encoding) -> Self {
        let AttrCode { kind, config, .. } = encoding.code;
        let is_generic = matches!(kind, kind::HARDWARE | kind::CACHE);
        let is_core = is_generic || kind == kind::RAW || matches!(encoding.scope, Scope::Cores(_));
        let pmu = match kind {
            kind::TRACEPOINT => kind::SOFTWARE,
            // Arm's only PMU has a number of its own, and also counts the generic events.
            _ if is_core && !machine.is_hybrid() => kind::RAW,
            _ if is_generic => (config >> 32) as u32,
            other => other,
        };
        Planned {
            encoding,
            requests: Vec::new(),
            braces: 0,
            pmu,
            is_core,
            group_read: false,
            topdown: None,
            refusal: None,
            lost_kernel: false,
            exclude_guest: false,
            opened: None,
        }
    }
}

/// Takes perf's `S` (group reads) and `W` (a group that may be split, as all ours may) off an item's modifiers.
/// Returns whether there was an `S`.
fn without_group_letters(item: &str) -> (String, bool) {
    let (event, letters) = item.split_at(item.rfind([':', '}', '/']).map_or(item.len(), |last| last + 1));
    // libpfm4's names are in capitals, and `S` is the unit mask in `L2_LINES_IN:S`.
    let may_be_mask = !event.contains(['}', '/', '.']) && !event.contains(char::is_lowercase);
    if may_be_mask || !letters.contains(['S', 'W']) || !letters.chars().all(|letter| "ukhpPSW".contains(letter)) {
        return (item.into(), false);
    }
    (with_modifiers(event.trim_end_matches(':'), &letters.replace(['S', 'W'], "")), letters.contains('S'))
}
