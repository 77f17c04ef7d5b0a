//! All of a machine's events, and help with a name that is none of them.

use std::collections::BTreeSet;

use super::code::kind;
use super::generic::generic_names;
use super::machine::Machine;
use super::models::table_of;
use super::syntax::{Modifiers, is_spelled};
use super::table::CORE;
use super::tracepoints::Tracepoints;
use super::vendor::TableEvent;
use crate::{Error, Result};

/// The most names or models that one message suggests.
const SUGGESTIONS: usize = 5;

/// A name that [`Machine::encode`] knows.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize)]
pub struct Listed {
    /// The name.
    pub name: String,
    /// `hardware`, `software`, `cache`, `tracepoint`, or the PMU that counts it.
    pub pmu: String,
    /// Its encoding in the PMU's terms, such as `event=0xc4,umask=0x20`. Empty for the kernel's events.
    pub terms: String,
    /// Whether the vendor's table allows precise sampling.
    pub precise: bool,
    /// Whether the vendor has replaced it.
    pub deprecated: bool,
    /// The vendor's description, if the tables come from a `pmu-events` folder.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub description: String,
}

impl Listed {
    fn new(name: String, pmu: &str, terms: String) -> Self {
        Listed { name, pmu: pmu.into(), terms, precise: false, deprecated: false, description: String::new() }
    }
}

impl Machine {
    /// The generic events, the vendor's, those that PMUs name in sysfs, and the tracepoints.
    pub fn list(&self) -> Result<Vec<Listed>> {
        let generic = generic_names().map(|(name, kind)| {
            let pmu =
                [(kind::HARDWARE, "hardware"), (kind::SOFTWARE, "software")].into_iter().find(|(own, _)| *own == kind);
            Listed::new(name, pmu.map_or("cache", |(_, pmu)| pmu), String::new())
        });
        let mut all: Vec<_> = generic.collect();
        let mut models = BTreeSet::new();
        for core in self.cores()?.iter().filter(|core| models.insert(&core.table.model)) {
            for row in core.table.rows() {
                all.push(Listed {
                    precise: TableEvent::of(row)?.max_precision(core) > 0,
                    deprecated: row.note("deprecated").is_some(),
                    description: row.description.into(),
                    ..Listed::new(
                        row.name.into(),
                        if row.pmu == CORE { &core.pmu.name } else { row.pmu },
                        row.terms.into(),
                    )
                });
            }
        }
        for pmu in self.pmus() {
            let aliases = pmu.alias_names().into_iter().filter_map(|name| Some((pmu.alias(&name)?, name)));
            all.extend(
                aliases.map(|(alias, name)| Listed::new(format!("{}/{name}/", pmu.name), &pmu.name, alias.terms)),
            );
        }
        all.extend(
            self.tracepoints()
                .iter()
                .flat_map(Tracepoints::names)
                .map(|name| Listed::new(name, "tracepoint", String::new())),
        );
        Ok(all)
    }

    /// Explains that no event is called `event`, followed by `words`.
    pub(super) fn unknown(&self, event: &str, words: &[&str]) -> Result<Error> {
        let masks = words.iter().filter(|word| Modifiers::parse([**word]).is_err());
        let name = [&event].into_iter().chain(masks.clone()).copied().collect::<Vec<_>>().join(".");
        let known = self.names(masks.clone().count() == 1)?;
        let is_whole = event.contains('.') || !known.iter().any(|own| own.starts_with(&format!("{event}.")));
        if let Some(word) = masks.clone().next().filter(|_| is_whole && known.iter().any(|own| is_spelled(own, event)))
        {
            return Ok(Modifiers::unknown(word));
        }
        let mut cause = match self.cores()?[0].table.model.as_str() {
            "" => format!(
                "unknown event, and no vendor table is for this CPU ({}); {} takes those of a newer Linux",
                self.cpuid().as_deref().unwrap_or("unidentified"),
                crate::setting("pmu_events")
            ),
            model => format!("unknown event on {model}"),
        };
        let (near, elsewhere) = (near_matches(&name, &known), self.models_with(&name));
        if !near.is_empty() {
            cause += &format!("; did you mean {}?", near.join(", "));
        }
        if !elsewhere.is_empty() {
            let more = elsewhere.len().checked_sub(SUGGESTIONS).filter(|&more| more > 0);
            let shown = elsewhere.into_iter().take(SUGGESTIONS).collect::<Vec<_>>().join(", ");
            let more = more.map(|more| format!(" and {more} more")).unwrap_or_default();
            cause += &format!("{} exists on {shown}{more}", if near.is_empty() { "; it" } else { " It" });
        } else if let (Err(error), 1) = (self.tracepoints(), masks.count())
            && !event.contains(|c: char| c.is_ascii_uppercase() || c == '.')
        {
            return Ok(error);
        }
        Ok(Error::Usage(cause))
    }

    /// The names that could have been meant, at a fraction of the cost of [`Machine::list`].
    fn names(&self, with_tracepoints: bool) -> Result<Vec<String>> {
        let vendors = self.cores()?.iter().flat_map(|core| core.table.rows().chain(core.table.libpfm4_rows()));
        let vendors = vendors.map(|row| row.name.into());
        let aliases = self.pmus().iter().flat_map(|pmu| pmu.alias_names());
        let tracepoints =
            with_tracepoints.then(|| self.tracepoints().ok()).flatten().into_iter().flat_map(|all| all.names());
        Ok(generic_names().map(|(name, _)| name).chain(vendors).chain(aliases).chain(tracepoints).collect())
    }

    fn models_with(&self, name: &str) -> Vec<&str> {
        let mut seen = BTreeSet::new();
        let models = self.models().iter().filter(|model| seen.insert(&model.name));
        // A table that cannot be read is no reason to withhold the message.
        let having = models.filter(|model| table_of(model).is_ok_and(|table| table.defines(name)));
        having.map(|model| model.name.as_str()).collect()
    }
}

/// Names within a few typing errors of `name`, and those that begin with it.
fn near_matches<'a>(name: &str, known: &'a [String]) -> Vec<&'a str> {
    let plain = |name: &str| name.to_ascii_lowercase().replace([':', '.', '-'], "_");
    let (name, allowed) = (plain(name), 1 + name.len() / 5);
    let distance = |own: &'a String| {
        let other = plain(own);
        let typos = (other.len().abs_diff(name.len()) <= allowed).then(|| strsim::osa_distance(&name, &other));
        let extends = (!name.is_empty() && other.starts_with(&name)).then_some(allowed);
        Some((typos.filter(|&typos| typos <= allowed).or(extends)?, own.as_str()))
    };
    let near: BTreeSet<_> = known.iter().filter_map(distance).collect();
    let best = near.first().map_or(0, |(distance, _)| *distance);
    near.into_iter().take_while(|(distance, _)| *distance <= best + 1).take(SUGGESTIONS).map(|(_, name)| name).collect()
}
