//! Says which metrics a CPU has, and which groups of events to count for some of them.

use indexmap::{IndexMap, IndexSet};

use super::builtin::{Core, Counting, GENERAL, key};
use super::expand::{Definition, Expander, Table};
use super::expr::Expr;
use super::facts::Facts;
use super::{EventName, Metric, MetricOptions, Processor};
use crate::{Error, Result, setting};

/// Every PMU has at least this many general counters.
const FEWEST_COUNTERS: usize = 4;

/// A machine, and the metrics that are wanted of it.
pub(crate) struct Plan<'a> {
    /// Our names, perf's names, or perf's groups such as `TopdownL2`.
    pub wanted: &'a [String],
    pub options: &'a MetricOptions,
    /// Its constants should have `smt_on`, `core_wide` and `target_cpu`. Those that it lacks are taken as 0.
    pub processor: Processor,
    /// The PMUs of the cores: `cpu`, or `cpu_core` and `cpu_atom`.
    pub core_pmus: &'a [String],
    /// Whether the NMI watchdog holds a counter for cycles.
    pub nmi_watchdog: bool,
    /// Whether each group needs cycles, whose samples read it.
    pub sampled: bool,
    /// Whether the machine can count an event, given in perf's syntax.
    pub has_event: &'a dyn Fn(&str) -> bool,
}

/// A metric that a machine can measure.
pub(crate) struct Offer {
    pub metric: Metric,
    pub core_type: Option<String>,
    /// The events that it needs, in perf's syntax.
    pub events: IndexSet<String>,
    groups: Vec<String>,
    counting: Option<&'static Counting>,
}

impl Plan<'_> {
    /// All metrics of the machine, for one type of core after another.
    pub fn offers(&self) -> Result<Vec<Offer>> {
        let switches = ["smt_on", "core_wide", "target_cpu", "has_pmem"].map(|name| (name, 0.0));
        let facts = Facts::new(self.options, &self.processor)?.assuming(switches);
        let hybrid: Vec<Option<&str>> = self.core_pmus.iter().map(|pmu| Some(pmu.as_str())).collect();
        let mut offers = Vec::new();
        for core_type in if hybrid.len() > 1 { hybrid } else { vec![None] } {
            let core = facts.cpu.as_ref().and_then(|cpu| Core::candidates(Some(cpu), core_type).first().copied());
            let constants = core.into_iter().flat_map(|core| &core.constants);
            let facts = facts.assuming(constants.map(|(name, value)| (name.as_str(), *value)));
            let perf = self
                .options
                .perf_tables
                .as_ref()
                .map(|tables| tables.table(facts.cpu.as_ref(), core_type, core))
                .transpose()?;
            let mut own: IndexMap<String, Offer> = IndexMap::new();
            for table in [Some(&GENERAL.table), core.map(|core| &core.table), perf.as_deref()].into_iter().flatten() {
                for definition in &table.definitions {
                    let Some(events) = self.events_for(definition, table, &facts, core_type) else { continue };
                    let offer = Offer {
                        metric: definition.metric.clone(),
                        core_type: core_type.map(String::from),
                        events,
                        groups: definition.groups.clone(),
                        counting: core.map(|core| &core.counting),
                    };
                    own.insert(key(&definition.metric.name), offer);
                }
            }
            own.sort_by_cached_key(|name, _| GENERAL.position(name).unwrap_or(usize::MAX));
            offers.extend(own.into_values());
        }
        Ok(offers)
    }

    /// The events of the first formula that the machine can count.
    fn events_for(
        &self,
        definition: &Definition,
        table: &Table,
        facts: &Facts,
        core_type: Option<&str>,
    ) -> Option<IndexSet<String>> {
        let expander = Expander { table, facts, has_event: &|name| (self.has_event)(&on_pmu(name, core_type)) };
        let formulas = definition.formulas.iter().filter_map(|formula| expander.expand(formula));
        let known = formulas.filter(|formula| !formula.leaves().any(|leaf| matches!(leaf, Expr::Constant(_))));
        known
            .map(|formula| formula.names().map(|name| on_pmu(name, core_type)).collect::<IndexSet<String>>())
            .find(|events| !events.is_empty() && events.iter().all(|event| (self.has_event)(event)))
    }
}

/// An event's name on one type of core.
fn on_pmu(name: &str, core_type: Option<&str>) -> String {
    let Some(pmu) = core_type.filter(|_| uses_core_pmu(name)) else { return name.into() };
    match (name.strip_prefix("cpu/"), name.split_once(':')) {
        (Some(terms), _) => format!("{pmu}/{terms}"),
        _ if name.contains('/') => name.into(),
        (None, Some((event, modifiers))) => format!("{pmu}/{event}/{modifiers}"),
        (None, None) => format!("{pmu}/{name}/"),
    }
}

fn uses_core_pmu(name: &str) -> bool {
    let parsed = EventName::parse(name);
    let is_uncore = parsed.base.starts_with("unc_") || parsed.base.ends_with('/');
    !(is_uncore || parsed.is_counted_by_kernel() || parsed.base.ends_with("_time"))
}

/// The groups of events that the wanted metrics need, in perf's syntax. Each fits the counters, and its leader comes first.
///
/// A metric's events share a group wherever they fit into one, and groups are few, so that each runs for long.
pub(crate) fn plan(plan: &Plan<'_>) -> Result<Vec<Vec<String>>> {
    let offers = plan.offers()?;
    let mut chosen: IndexSet<usize> = IndexSet::new();
    for wanted in plan.wanted {
        let name = GENERAL.find(wanted).map_or_else(|| key(wanted), |builtin| key(&builtin.metric.name));
        let is_wanted = |offer: &Offer| {
            let mut names = offer.metric.perf_name.iter().chain(&offer.groups).chain([&offer.metric.name]);
            names.any(|own| key(own) == name)
        };
        let positions: Vec<usize> = (0..offers.len()).filter(|&position| is_wanted(&offers[position])).collect();
        // A level that the CPU lacks is no error, as long as the level above is there.
        if positions.is_empty() && (chosen.is_empty() || !name.starts_with("topdownl")) {
            let advice = format!(
                "listing events with {} shows those that it has, and {} adds perf's",
                setting("metrics"),
                setting("pmu_events")
            );
            return Err(Error::Usage(format!("this CPU has no metric '{wanted}'; {advice}")));
        }
        chosen.extend(positions);
    }
    chosen.sort_by_key(|&position| (&offers[position].core_type, std::cmp::Reverse(offers[position].events.len())));
    let chosen: Vec<&Offer> = chosen.iter().map(|&position| &offers[position]).collect();
    let on_each_pmu = chosen.chunk_by(|one, next| one.core_type == next.core_type);
    let groups: IndexSet<Vec<String>> = on_each_pmu.flat_map(|offers| pack(offers, plan)).collect();
    Ok(groups.into_iter().collect())
}

/// Packs the events of one type of core into groups.
fn pack(offers: &[&Offer], &Plan { nmi_watchdog, sampled, .. }: &Plan<'_>) -> Vec<Vec<String>> {
    let (counters, free) =
        offers[0].counting.map_or((FEWEST_COUNTERS, &[][..]), |counting| (counting.counters, &counting.free));
    let is_free = |base: &str| free.iter().any(|own| own == base) && !(nmi_watchdog && base == "cycles");
    // Where cycles have no counter of their own, the watchdog takes a general one.
    let counters = counters - usize::from(nmi_watchdog && !free.iter().any(|own| own == "cycles"));
    // In a sampled group, cycles have their counter before any other event does.
    let counters = counters - usize::from(sampled && !is_free("cycles"));
    let is_free = |base: &str| is_free(base) || sampled && base == "cycles";
    let is_slots = |base: &str| {
        base == "slots" || base.starts_with("topdown-") && !base.contains("-slots") && !base.ends_with("-bubbles")
    };
    let needs_counter = |base: &&String| !(is_free(base) || is_slots(base));
    let fits = |group: &Group, more: &Group| {
        group.keys().chain(more.keys().filter(|base| !group.contains_key(*base))).filter(needs_counter).count()
            <= counters
    };

    let (mut groups, mut others) = (Vec::<Group>::new(), IndexSet::new());
    let sets = offers.iter().map(|offer| {
        others.extend(offer.events.iter().filter(|event| !uses_core_pmu(event)).map(|event| vec![event.clone()]));
        let of_core = offer.events.iter().filter(|event| uses_core_pmu(event));
        of_core.map(|event| (identity(event), event.clone())).collect::<Group>()
    });
    let sets: Vec<Group> = sets.collect();
    // Only one group at a time can have `slots`, which must lead the events that are shares of it.
    let mut shares: Group = sets
        .iter()
        .flatten()
        .filter(|(base, _)| is_slots(base))
        .map(|(base, event)| (base.clone(), event.clone()))
        .collect();
    if !shares.is_empty() {
        shares.shift_insert(0, "slots".into(), on_pmu("slots", offers[0].core_type.as_deref()));
        groups.push(shares);
    }
    let (whole, too_large): (Vec<Group>, Vec<Group>) = sets.into_iter().partition(|set| fits(set, set));
    let singles = too_large.into_iter().flatten().map(|event| Group::from([event]));
    for mut set in whole.into_iter().chain(singles) {
        let added = |group: &Group| set.keys().filter(|base| !group.contains_key(*base)).count();
        let has_slots = set.keys().any(|base| is_slots(base));
        let homes = groups.iter_mut().filter(|group| fits(group, &set) && (!has_slots || group.contains_key("slots")));
        match homes.min_by_key(|group| added(group)) {
            Some(group) => set.into_iter().for_each(|(base, event)| _ = group.entry(base).or_insert(event)),
            None => {
                set.retain(|base, _| !is_slots(base));
                groups.push(set);
            }
        }
    }
    let led = |mut group: Group| {
        if sampled {
            group.entry("cycles".into()).or_insert_with(|| on_pmu("cycles", offers[0].core_type.as_deref()));
        }
        group.sort_by_key(|base, _| (base != "slots", base != "cycles"));
        group.into_values().collect()
    };
    groups.into_iter().filter(|group| !group.is_empty()).map(led).chain(others).collect()
}

/// Events by their [`identity`].
type Group = IndexMap<String, String>;

/// What the spellings of one event have in common.
fn identity(event: &str) -> String {
    let name = EventName::parse(event);
    format!("{}{}", name.base, name.scope)
}
