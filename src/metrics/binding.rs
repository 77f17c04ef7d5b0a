//! Finds the metrics that a recording's events allow, in each of their settings.
//!
//! Where several sources define one metric, the later of these holds: the general formulas, the CPU family's,
//! perf's tables, and the user's. A figure that perf printed serves where none of them has a sure formula.

use indexmap::{IndexMap, IndexSet};

use super::builtin::{GENERAL, key};
use super::catalog::{Catalog, Setting, inputs_of};
use super::copies;
use super::expand::{Expander, Table};
use super::expr::{Binary, Expr};
use super::facts::Facts;
use super::vendor::{Events, Found};
use super::{EventName, Formula, Metric, MetricOptions, Origin, Processor, Sampling, Scope, Signal};
use crate::record::Printed;
use crate::report::printable;
use crate::{Error, Result, setting};

#[derive(Debug, Default)]
pub(crate) struct Bound {
    /// The general metrics come first, then the top-down tree with each share before its parts, then the rest.
    pub metrics: Vec<Metric>,
    /// Why metrics whose events were counted are missing.
    pub notes: Vec<String>,
}

/// The metrics that `signals` allow. A user's formula whose events are missing is left out: see [`require_events`].
pub(crate) fn bind(signals: &[Signal<'_>], options: &MetricOptions, processor: &Processor) -> Result<Bound> {
    let (catalog, facts) = (Catalog::new(signals), Facts::new(options, processor)?);
    let mut siblings: IndexMap<String, Vec<(&Setting<'_>, Metric)>> = IndexMap::new();
    let mut ambiguous = IndexSet::new();
    for setting in &catalog.settings {
        let events = Events { catalog: &catalog, setting };
        let mut found = formulas_in(events, options, &facts)?;
        let rows = add_printed(&mut found, events);
        for (name, Found { metric, is_ambiguous, .. }) in found {
            if is_ambiguous {
                ambiguous.insert(metric.name);
                continue;
            }
            let metric = with_inputs(metric, events, rows.get(&name).copied());
            // Inputs that belong to no type of core are found from every type, so the plainest setting claims them.
            let siblings = siblings.entry(name).or_default();
            if siblings.iter().all(|(_, sibling)| sibling.inputs != metric.inputs) {
                siblings.push((setting, metric));
            }
        }
    }
    siblings.sort_by_cached_key(|name, _| GENERAL.position(name).unwrap_or(usize::MAX));
    let note = (!ambiguous.is_empty()).then(|| {
        let names = Vec::from_iter(ambiguous.into_iter().take(5)).join(", ");
        let model = if facts.cpu.is_none() { setting("cpu_model") + " or " } else { String::new() };
        format!(
            "left out {names}, whose formulas depend on the machine; describe it with {model}{}",
            setting("constants")
        )
    });
    Ok(Bound { metrics: named(siblings.into_values().collect()), notes: note.into_iter().collect() })
}

/// The metrics of one setting that have formulas, by the key of their names.
fn formulas_in(events: Events<'_>, options: &MetricOptions, facts: &Facts) -> Result<IndexMap<String, Found>> {
    let mut found: IndexMap<String, Found> = IndexMap::new();
    let mut add = |metrics: Vec<Found>| found.extend(metrics.into_iter().map(|found| (key(&found.metric.name), found)));
    let (shares, core) = events.shares(facts);
    let mut general = events.metrics(&GENERAL.table, facts);
    for metric in &mut general {
        let own = core.and_then(|core| core.table.definitions.iter().find(|share| share.metric.name == metric.name));
        metric.sample = own.and_then(|share| share.metric.sample.clone());
    }
    add(general.into_iter().map(Found::from).collect());
    add(shares);
    if let Some(tables) = &options.perf_tables {
        let core = core.filter(|_| facts.cpu.is_some() || events.setting.core_type.is_some());
        let table = tables.table(facts.cpu.as_ref(), events.setting.core_type.as_deref(), core)?;
        let constants = core.into_iter().flat_map(|core| &core.constants);
        let facts = facts.assuming(constants.map(|(name, value)| (name.as_str(), *value)));
        for mut metric in events.perf_metrics(&table, &facts) {
            let name = key(&metric.metric.name);
            metric.metric.sample =
                found.get(&name).and_then(|builtin| builtin.metric.sample.clone()).or(metric.metric.sample);
            // A formula that comes to a number on this machine is shown wherever its parent is.
            if inputs_of(&metric.metric.tree).is_empty() {
                let parent = metric.metric.parent.as_deref().and_then(|parent| found.get(&key(parent)));
                let Some(parent) = parent.filter(|parent| !parent.is_ambiguous) else { continue };
                metric.metric.tree =
                    Expr::binary(Binary::Add, metric.metric.tree, parent.metric.tree.clone().times(0.0));
            }
            if !(metric.is_ambiguous && found.contains_key(&name)) {
                found.insert(name, metric);
            }
        }
    }
    for formula in &options.formulas {
        found.shift_remove(&key(&formula.name));
    }
    for (position, formula) in options.formulas.iter().enumerate() {
        if options.formulas[..position].iter().any(|earlier| earlier.name == formula.name) {
            return Err(Error::Usage(format!("the metric '{}' is defined twice", formula.name)));
        }
        found.extend(custom(formula, events, facts).map(|metric| (format!("={}", formula.name), metric.into())));
    }
    Ok(found)
}

fn custom(formula: &Formula, Events { catalog, setting }: Events<'_>, facts: &Facts) -> Option<Metric> {
    let expander = Expander { table: &Table::default(), facts, has_event: &|name| catalog.has(name, setting) };
    let tree = catalog.resolve(&expander.expand(&formula.tree)?, setting, Origin::Custom)?;
    let has_inputs = !inputs_of(&tree).is_empty();
    has_inputs.then(|| Metric { tree, description: formula.text.clone(), ..Metric::new(&formula.name, Origin::Custom) })
}

/// Adds the figures that perf printed and that have no sure formula. Gives the position of each printed figure.
fn add_printed(
    found: &mut IndexMap<String, Found>,
    Events { catalog, setting }: Events<'_>,
) -> IndexMap<String, usize> {
    let mut rows = IndexMap::new();
    for (position, pair) in catalog.signals.windows(2).enumerate() {
        let (Some(figure), Some(weight)) = (pair[0].printed, pair[1].printed) else { continue };
        let EventName { core_type, scope, .. } = &catalog.meanings[position];
        let is_here = (core_type, scope, pair[0].cgroup) == (&setting.core_type, &setting.scope, setting.cgroup);
        if !is_here || figure.weight.is_some() || weight.weight.is_none() {
            continue;
        }
        let mut metric = super::perf_tables::describe(&figure.metric, figure.unit.as_deref(), Origin::Printed);
        let name = key(&metric.name);
        if found.values().any(|own| own.metric.is_custom() && key(&own.metric.name) == name) {
            continue;
        }
        rows.insert(name.clone(), position);
        match found.get_mut(&name) {
            Some(sure) if !(sure.is_ambiguous || sure.is_doubtful) => {
                sure.metric.perf_name = metric.perf_name.or(sure.metric.perf_name.take());
            }
            unsure => {
                metric.sample = unsure.and_then(|unsure| unsure.metric.sample.take());
                let offset = Expr::Input(position + 1).times(Printed::OFFSET);
                let weighted = Expr::binary(Binary::Subtract, Expr::Input(position), offset);
                metric.tree = Expr::binary(Binary::Divide, weighted, Expr::Input(position + 1));
                found.insert(name, metric.into());
            }
        }
    }
    rows
}

/// Picks a copy of each event, and numbers the tree's inputs from 0.
fn with_inputs(mut metric: Metric, Events { catalog, setting }: Events<'_>, row: Option<usize>) -> Metric {
    let firsts = inputs_of(&metric.tree);
    let copies_of = |&first: &usize| {
        let is_namesake =
            |copy: &usize| !metric.is_custom() || catalog.signals[*copy].name == catalog.signals[first].name;
        let copies: Vec<usize> = catalog.copies_of(first).iter().copied().filter(is_namesake).collect();
        if copies.is_empty() { vec![first] } else { copies }
    };
    metric.inputs = copies::choose(&firsts.iter().map(copies_of).collect::<Vec<_>>(), row, catalog.signals);
    let renumbered = metric.tree.replaced(&mut |leaf| match leaf {
        Expr::Input(first) => firsts.get_index_of(first).map(Expr::Input),
        other => Some(other.clone()),
    });
    metric.tree = renumbered.expect("every input is listed");
    let signals: Vec<Signal<'_>> = metric.inputs.iter().map(|&input| catalog.signals[input]).collect();
    metric.sampling = Sampling::of(&signals);
    let is_clock = |&input: &usize| matches!(catalog.meanings[input].base.as_str(), "task-clock" | "cpu-clock");
    metric.uses_cpu_time = metric.origin == Origin::Builtin && metric.inputs.iter().any(is_clock);
    metric.shares_clock = metric.uses_cpu_time && setting.core_type.is_some();
    metric
}

/// Names each metric's siblings by what differs between them. All shares count as siblings, so that a tree has one suffix.
fn named(metrics: Vec<Vec<(&Setting<'_>, Metric)>>) -> Vec<Metric> {
    let shares: IndexSet<&Setting<'_>> =
        metrics.iter().flatten().filter(|(_, metric)| metric.is_share).map(|(setting, _)| *setting).collect();
    let differences = |settings: &IndexSet<&Setting<'_>>| {
        let any =
            |differs: fn(&Setting<'_>, &Setting<'_>) -> bool| settings.iter().any(|other| differs(other, settings[0]));
        (any(|a, b| a.scope != b.scope), any(|a, b| a.core_type != b.core_type), any(|a, b| a.cgroup != b.cgroup))
    };
    let of_shares = differences(&shares);
    let mut named = Vec::new();
    for siblings in metrics {
        let own = differences(&siblings.iter().map(|(setting, _)| *setting).collect());
        for (setting, mut metric) in siblings {
            let (scopes_differ, cores_differ, cgroups_differ) = if metric.is_share { of_shares } else { own };
            // A vendor's metric means another thing on each type of core, so its name always says which.
            let says_core = cores_differ || metric.is_share || matches!(metric.origin, Origin::Table | Origin::Printed);
            let details =
                [setting.core_type.as_deref().filter(|_| says_core), setting.cgroup.filter(|_| cgroups_differ)];
            metric.suffix = if scopes_differ { setting.scope.to_string() } else { String::new() };
            metric.suffix.extend(details.into_iter().flatten().map(|detail| format!(" ({detail})")));
            metric.name += &metric.suffix;
            metric.parent = metric.parent.map(|parent| parent + &metric.suffix);
            named.push(metric);
        }
    }
    named
}

/// Fails, and says what is missing, unless `signals` have the events and the machine the constants of a user's formula.
pub(crate) fn require_events(
    signals: &[Signal<'_>],
    formula: &Formula,
    options: &MetricOptions,
    processor: &Processor,
) -> Result<()> {
    let (catalog, facts) = (Catalog::new(signals), Facts::new(options, processor)?);
    if catalog.settings.iter().any(|setting| custom(formula, Events { catalog: &catalog, setting }, &facts).is_some()) {
        return Ok(());
    }
    let is_known = |event: &str| {
        let wanted = EventName::parse(event);
        catalog.meanings.iter().any(|name| {
            name.base == wanted.base
                && (wanted.scope == Scope::All || wanted.scope == name.scope)
                && (wanted.core_type.is_none() || wanted.core_type == name.core_type)
        })
    };
    let is_difference =
        |event: &str| event.match_indices('-').any(|(at, _)| is_known(&event[..at]) && is_known(&event[at + 1..]));
    let cause = |leaf: &Expr| match leaf {
        Expr::Constant(name) if !facts.constants.contains_key(name) => {
            Some(format!("#{name} is unknown; {} supplies it", setting("constants")))
        }
        Expr::Name(event) if is_known(event) => None,
        Expr::Name(event) if is_difference(event) => {
            Some(format!("there is no event '{event}'; to subtract, put spaces around the minus sign"))
        }
        Expr::Name(event) => {
            let names = signals.iter().filter(|signal| signal.printed.is_none()).map(|signal| signal.name);
            let near = names.min_by_key(|name| strsim::levenshtein(&name.to_lowercase(), &event.to_lowercase()));
            let near = near.map_or_else(String::new, |near| format!("; the nearest is '{}'", printable(near)));
            Some(format!("there is no event '{event}'{near}"))
        }
        _ => None,
    };
    let cause = formula.tree.leaves().find_map(cause).unwrap_or_else(|| {
        "its events were not counted with the same modifiers, core type and cgroup; spell each as the recording does".into()
    });
    Err(Error::Usage(format!("the metric '{}' cannot be computed: {cause}", formula.name)))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each metric's name and value over one second. An event is `name[ unit][@cgroup]`.
    fn values(events: &[(&str, f64)], custom: &[&str]) -> Result<Vec<(String, f64)>> {
        let signals: Vec<Signal<'_>> = events
            .iter()
            .map(|(event, _)| {
                let (event, cgroup) = event.split_once('@').map_or((*event, None), |(a, b)| (a, Some(b)));
                let (name, unit) = event.split_once(' ').map_or((event, None), |(a, b)| (a, Some(b)));
                Signal { name, unit, cgroup, ..Signal::default() }
            })
            .collect();
        let custom: Vec<Formula> = custom.iter().map(|text| text.parse().unwrap()).collect();
        let value = |metric: Metric| {
            let inputs: Vec<f64> = metric.inputs.iter().map(|&index| events[index].1).collect();
            Some((metric.name.clone(), metric.value(&inputs, Some(1e9))?))
        };
        let (options, processor) = (MetricOptions { formulas: custom, ..Default::default() }, Processor::default());
        options.formulas.iter().try_for_each(|formula| require_events(&signals, formula, &options, &processor))?;
        Ok(bind(&signals, &options, &processor)?.metrics.into_iter().filter_map(value).collect())
    }

    #[track_caller]
    fn check(events: &[(&str, f64)], custom: &[&str], want: &[(&str, f64)]) {
        let got = values(events, custom).unwrap();
        assert_eq!(got.iter().map(|(name, value)| (name.as_str(), *value)).collect::<Vec<_>>(), want);
    }

    #[test]
    fn settings_are_never_mixed() {
        check(&[("instructions:u", 6.0), ("cycles:k", 2.0)], &[], &[]);
        check(&[("cpu_core/instructions/", 6.0), ("cycles", 2.0)], &[], &[]);
        check(&[("armv8_pmuv3_0/inst_retired/", 6.0), ("cycles", 2.0)], &[], &[("IPC", 3.0)]);
        check(&[("instructions@a", 6.0), ("cycles@b", 2.0)], &[], &[]);
        check(&[("instructions:u", 6.0), ("cpu-cycles:up", 2.0)], &[], &[("IPC", 3.0)]);
        check(
            &[("instructions:u", 6.0), ("cycles:u", 2.0), ("instructions", 8.0), ("cycles", 4.0)],
            &[],
            &[("IPC", 2.0), ("IPC:u", 3.0)],
        );
        check(
            &[("cpu_atom/cycles/", 1e9), ("cpu_core/cycles/", 2e9), ("task-clock msec", 500.0)],
            &[],
            &[("GHz (cpu_atom)", 2.0), ("GHz (cpu_core)", 4.0), ("CPUs utilized", 0.5)],
        );
    }

    #[test]
    fn a_zero_denominator_gives_no_value() {
        check(&[("instructions", 6.0), ("cycles", 0.0)], &["x=instructions/cycles"], &[]);
    }

    #[test]
    fn older_top_down_shares_add_up() {
        let events = [
            ("topdown-total-slots", 1000.0),
            ("topdown-slots-issued", 450.0),
            ("topdown-slots-retired", 400.0),
            ("topdown-fetch-bubbles", 200.0),
            ("topdown-recovery-bubbles", 50.0),
        ];
        let want = [("retiring", 40.0), ("bad speculation", 10.0), ("frontend bound", 20.0), ("backend bound", 30.0)];
        check(&events, &[], &want);
    }

    #[test]
    fn an_alias_says_what_was_really_counted() {
        let signal = |name, alias| Signal { name, alias: Some(alias), ..Signal::default() };
        let exchanged = [signal("l1d_cache", "l1d_cache_refill"), signal("l1d_cache_refill", "l1d_cache")];
        let metric = &bind(&exchanged, &Default::default(), &Default::default()).unwrap().metrics[0];
        assert_eq!((metric.name.as_str(), &metric.inputs[..]), ("L1d miss rate", &[0, 1][..]));
        assert!(metric.is_possible(100.0) && !metric.is_possible(100.5));
    }

    #[test]
    fn a_formula_takes_the_scope_that_it_does_not_state() {
        check(&[("page-faults:u", 6.0), ("cs:u", 2.0)], &["x=faults/context-switches"], &[("x", 3.0)]);
        check(&[("cycles:k", 1.0), ("cycles", 4.0)], &["kernel=cycles:k/cycles"], &[("kernel", 0.25)]);
        for (formula, cause) in [
            ("x=cycles:k/cycles", "same modifiers"),
            ("x=cylces", "the nearest is 'cycles:k'"),
            ("x=cycles-faults", "spaces around the minus"),
        ] {
            let error = values(&[("cycles:k", 1.0), ("faults:k", 1.0)], &[formula]).unwrap_err().to_string();
            assert!(error.contains(cause), "{formula}: {error}");
        }
    }
}
