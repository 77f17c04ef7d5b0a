//! One counter's encoding, and the steps that build it.

use super::code::{AttrCode, kind};
use super::pmu::{Alias, Pmu};
use super::syntax::{Modifiers, pairs, parse_number};
use super::vendor::TableEvent;
use crate::{Error, Result};

/// How to open one counter for an event.
#[derive(Debug, Clone, PartialEq)]
pub struct Encoding {
    /// The name to report it under. The units of an uncore PMU share a name, and core types do not.
    pub name: String,
    /// The PMU's name in sysfs, where the event is tied to one.
    pub pmu: Option<String>,
    /// The fields of `perf_event_attr`.
    pub code: AttrCode,
    /// Where it can count.
    pub scope: Scope,
    /// What one count is worth in `unit`, if not 1.
    pub scale: Option<f64>,
    /// The unit of the scaled count.
    pub unit: Option<String>,
    /// The sampling period that the name asks for.
    pub period: Option<u64>,
    /// The samples a second that the name asks for.
    pub frequency: Option<u64>,
    /// Whether to sample with the highest precision that the kernel grants (`:P`).
    pub most_precise: bool,
}

/// Where an event can count.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Scope {
    /// For a task or a CPU, anywhere.
    Anywhere,
    /// For a task or a CPU, but only on these CPUs, which are one core type among several.
    Cores(Vec<u32>),
    /// For the whole machine only, through one counter on each of these CPUs.
    Shared(Vec<u32>),
}

impl Encoding {
    pub(crate) fn new(name: &str, code: AttrCode) -> Self {
        let (pmu, scale, unit, period, frequency, most_precise) = Default::default();
        Encoding { name: name.into(), pmu, code, scope: Scope::Anywhere, scale, unit, period, frequency, most_precise }
    }

    pub(super) fn on(pmu: &Pmu, name: &str) -> Result<Self> {
        let cores = || pmu.cpus("cpus").map(Scope::Cores);
        let scope = cores().or_else(|| pmu.cpus("cpumask").map(Scope::Shared)).unwrap_or(Scope::Anywhere);
        Ok(Encoding { pmu: Some(pmu.name.clone()), scope, ..Encoding::new(name, AttrCode::new(pmu.kind()?, 0)) })
    }

    /// A generic event, for one core type.
    pub(super) fn generic_on(pmu: &Pmu, name: &str, code: AttrCode) -> Result<Self> {
        let mut encoding = Encoding::on(pmu, name)?;
        encoding.code = AttrCode::new(code.kind, code.config | u64::from(encoding.code.kind) << 32);
        Ok(encoding)
    }

    pub(super) fn set_alias(&mut self, pmu: &Pmu, alias: Alias) -> Result<()> {
        (self.scale, self.unit) = (alias.scale, alias.unit);
        pairs(&alias.terms).try_for_each(|(term, value)| self.set_term(Some(pmu), term, value))
    }

    pub(super) fn set_listed(&mut self, pmu: &Pmu, entry: &TableEvent<'_>) -> Result<()> {
        self.scale = entry.row.note("scale").and_then(|scale| scale.parse().ok());
        self.unit = entry.row.note("unit").map(String::from);
        entry.apply(pmu, &mut self.code)
    }

    pub(super) fn set_term(&mut self, pmu: Option<&Pmu>, term: &str, value: &str) -> Result<()> {
        match term.to_ascii_lowercase().as_str() {
            "name" => self.name = value.trim_matches('\'').into(),
            "period" => self.period = Some(parse_number(value)?),
            "freq" => self.frequency = Some(parse_number(value)?),
            term => self.owner_of(term, pmu)?.set_text(&mut self.code, term, value)?,
        }
        Ok(())
    }

    /// The PMU that lays `term` out. A generic event's `config` is a number of the kernel's, and has no fields.
    fn owner_of<'a>(&self, term: &str, pmu: Option<&'a Pmu>) -> Result<&'a Pmu> {
        pmu.filter(|_| !matches!(self.code.kind, kind::HARDWARE | kind::CACHE))
            .ok_or_else(|| Error::Usage(format!("{term} applies only to a PMU's own events, not to the kernel's")))
    }

    /// Applies the modifiers that need no table. `pmu` is where fields such as `c=1` go.
    pub(super) fn modified(mut self, modifiers: &Modifiers, pmu: Option<&Pmu>) -> Result<Self> {
        for &(term, value) in &modifiers.fields {
            self.owner_of(term, pmu)?.set(&mut self.code, term, value)?;
        }
        modifiers.apply(&mut self.code)?;
        let AttrCode { exclude_user, exclude_kernel, precise_ip, .. } = self.code;
        if matches!(self.scope, Scope::Shared(_)) && (exclude_user || exclude_kernel || precise_ip > 0) {
            return Err(Error::Usage("an uncore event belongs to no task, so it takes none of u, k and p".into()));
        }
        let (period, frequency) = (modifiers.period.or(self.period), modifiers.frequency.or(self.frequency));
        Ok(Encoding { period, frequency, most_precise: modifiers.most_precise, ..self })
    }
}
