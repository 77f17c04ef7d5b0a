//! Finds each metric's inputs among a recording's events.
//!
//! Inputs must share a *setting*: one type of core, one privilege scope and one
//! control group. A metric exists once for every setting that has all of them.

use indexmap::IndexSet;
use rustc_hash::FxHashMap;

use super::builtin::{BUILTINS, Builtin, CPU_TIME, MAX_INPUTS};
use super::{Definition, EventName, Formula, Metric, Scope, Signal, nanos_in};
use crate::display::printable;
use crate::{Error, Result};

/// The metrics that `signals` allow: the built-in ones, then `custom`, which replace those of the same name.
///
/// Fails if a custom formula names an event that is not among the signals.
pub(crate) fn bind(signals: &[Signal<'_>], custom: &[Formula]) -> Result<Vec<Metric>> {
    let catalog = Catalog::new(signals);
    let mut metrics = Vec::new();
    for definitions in BUILTINS.chunk_by(|one, next| one.name == next.name) {
        if !custom.iter().any(|formula| formula.name.eq_ignore_ascii_case(definitions[0].name)) {
            metrics.extend(
                catalog.in_each_setting(|setting| {
                    definitions.iter().find_map(|builtin| catalog.builtin(builtin, setting))
                }),
            );
        }
    }
    for (at, formula) in custom.iter().enumerate() {
        if custom[..at].iter().any(|earlier| earlier.name == formula.name) {
            return Err(Error::Usage(format!("the metric '{}' is defined twice", formula.name)));
        }
        let bound = catalog.in_each_setting(|setting| catalog.custom(formula, setting));
        if bound.is_empty() {
            return Err(catalog.explain_missing(formula));
        }
        metrics.extend(bound);
    }
    Ok(metrics)
}

#[derive(PartialEq, Eq, Hash)]
struct Setting<'a> {
    core_type: Option<String>,
    scope: Scope,
    cgroup: Option<&'a str>,
}

struct Catalog<'a> {
    signals: &'a [Signal<'a>],
    /// The first signal that counts each thing.
    by_meaning: FxHashMap<(EventName, Option<&'a str>), usize>,
    /// The first signal of each spelling.
    by_spelling: FxHashMap<(&'a str, Option<&'a str>), usize>,
    settings: IndexSet<Setting<'a>>,
}

impl<'a> Catalog<'a> {
    fn new(signals: &'a [Signal<'a>]) -> Self {
        let (mut by_meaning, mut by_spelling) = (FxHashMap::default(), FxHashMap::default());
        let mut settings = IndexSet::new();
        for (index, signal) in signals.iter().enumerate() {
            let (name, cgroup) = (signal.meaning(), signal.cgroup);
            settings.insert(Setting { core_type: name.core_type.clone(), scope: name.scope.clone(), cgroup });
            by_meaning.entry((name, cgroup)).or_insert(index);
            by_spelling.entry((signal.name, cgroup)).or_insert(index);
        }
        Catalog { signals, by_meaning, by_spelling, settings }
    }

    /// Binds a metric wherever it can be, and names the siblings by what differs between them.
    fn in_each_setting(&self, bind: impl Fn(&Setting<'a>) -> Option<Metric>) -> Vec<Metric> {
        // Inputs that belong to no type of core are found from every type, so the plainest setting claims them.
        let mut settings: Vec<&Setting<'a>> = self.settings.iter().collect();
        settings.sort_by_key(|setting| (setting.core_type.is_some(), setting.scope != Scope::All));
        let mut taken = IndexSet::new();
        let (settings, mut metrics): (Vec<_>, Vec<_>) = settings
            .into_iter()
            .filter_map(|setting| Some((setting, bind(setting)?)))
            .filter(|(_, metric)| taken.insert(metric.inputs.clone()))
            .unzip();
        let scopes_differ = settings.iter().any(|setting| setting.scope != settings[0].scope);
        let cores_differ = settings.iter().any(|setting| setting.core_type != settings[0].core_type);
        let cgroups_differ = settings.iter().any(|setting| setting.cgroup != settings[0].cgroup);
        for (setting, metric) in settings.iter().zip(&mut metrics) {
            if scopes_differ {
                metric.name.push_str(&setting.scope.to_string());
            }
            let details =
                [setting.core_type.as_deref().filter(|_| cores_differ), setting.cgroup.filter(|_| cgroups_differ)];
            metric.name.extend(details.into_iter().flatten().map(|detail| format!(" ({detail})")));
        }
        metrics
    }

    /// Clocks, faults and the like belong to no type of core, and serve every type.
    fn find(&self, name: EventName, cgroup: Option<&'a str>) -> Option<usize> {
        let shared = (!name.is_counted_by_cores()).then(|| EventName { core_type: None, ..name.clone() });
        [Some(name), shared].into_iter().flatten().find_map(|name| self.by_meaning.get(&(name, cgroup)).copied())
    }

    fn builtin(&self, builtin: &'static Builtin, setting: &Setting<'a>) -> Option<Metric> {
        let find = |base: &str| {
            let Setting { core_type, scope, cgroup } = setting;
            self.find(EventName { core_type: core_type.clone(), base: base.into(), scope: scope.clone() }, *cgroup)
        };
        let mut factors = [1.0; MAX_INPUTS];
        let mut inputs = Vec::new();
        for (&base, factor) in builtin.inputs.iter().zip(&mut factors) {
            if base == CPU_TIME {
                let clock = find("task-clock").or_else(|| find("cpu-clock"))?;
                *factor = nanos_in(self.signals[clock].unit.unwrap_or("ns"))?;
                inputs.push(clock);
            } else {
                inputs.push(find(base)?);
            }
        }
        Some(Metric {
            name: builtin.name.into(),
            unit: builtin.unit,
            description: builtin.description.into(),
            inputs,
            higher_is_better: builtin.higher_is_better,
            shares_clock: setting.core_type.is_some() && builtin.inputs.contains(&CPU_TIME),
            definition: Definition::Builtin(builtin, factors),
        })
    }

    /// A formula that states no scope takes the setting's, and likewise for the type of core.
    fn custom(&self, formula: &Formula, setting: &Setting<'a>) -> Option<Metric> {
        let names: Vec<EventName> = formula.events.iter().map(|event| EventName::parse(event)).collect();
        let states_scope = names.iter().any(|name| name.scope != Scope::All);
        let states_core_type = names.iter().any(|name| name.core_type.is_some());
        let find = |(spelling, stated): (&String, EventName)| {
            let mut name = stated.clone();
            if !states_scope {
                name.scope = setting.scope.clone();
            }
            if !states_core_type {
                name.core_type = setting.core_type.clone();
            }
            let as_spelled = self.by_spelling.get(&(spelling.as_str(), setting.cgroup)).filter(|_| name == stated);
            as_spelled.copied().or_else(|| self.find(name, setting.cgroup))
        };
        Some(Metric {
            name: formula.name.clone(),
            unit: None,
            description: formula.text.clone(),
            inputs: formula.events.iter().zip(names).map(find).collect::<Option<_>>()?,
            higher_is_better: None,
            shares_clock: false,
            definition: Definition::Custom(formula.clone()),
        })
    }

    fn explain_missing(&self, formula: &Formula) -> Error {
        let is_known = |event: &str| {
            let wanted = EventName::parse(event);
            self.by_meaning.keys().any(|(name, _)| {
                name.base == wanted.base
                    && (wanted.scope == Scope::All || wanted.scope == name.scope)
                    && (wanted.core_type.is_none() || wanted.core_type == name.core_type)
            })
        };
        let cause = match formula.events.iter().find(|event| !is_known(event)) {
            None => "its events were not counted with the same modifiers, core type and cgroup; \
                     spell each as the recording does"
                .into(),
            Some(event)
                if event.match_indices('-').any(|(at, _)| is_known(&event[..at]) && is_known(&event[at + 1..])) =>
            {
                format!("there is no event '{event}'; to subtract, put spaces around the minus sign")
            }
            Some(event) => {
                let names = self.signals.iter().map(|signal| signal.name);
                match names.min_by_key(|name| strsim::levenshtein(&name.to_lowercase(), &event.to_lowercase())) {
                    Some(near) => format!("there is no event '{event}'; the nearest is '{}'", printable(near)),
                    None => format!("there is no event '{event}'"),
                }
            }
        };
        Error::Usage(format!("the metric '{}' cannot be computed: {cause}", formula.name))
    }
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
        Ok(bind(&signals, &custom)?.into_iter().filter_map(value).collect())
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
        let metric = &bind(&exchanged, &[]).unwrap()[0];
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
