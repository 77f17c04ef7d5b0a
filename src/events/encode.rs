//! From a name, in any of its forms, to encodings.

use std::fs;

use globset::GlobBuilder;

use super::code::{AttrCode, kind, with_modifiers};
use super::generic::generic_code;
use super::machine::{Core, Machine};
use super::pmu::{Alias, Pmu, file_names};
use super::syntax::{Modifiers, parse_number};
use super::table::{CORE, Row, pairs};
use super::vendor::{Draft, Events};
use crate::{Error, Result};

/// The longest name in any table has 100 bytes, and a list of every term of a PMU about 300.
const MAX_NAME_BYTES: usize = 4096;

/// How to open one counter for an event.
#[derive(Debug, Clone, PartialEq)]
pub struct Encoding {
    /// The name to report it under. The instances of an uncore PMU share one; kinds of core do not.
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
    /// Whether to sample with the highest precision that the kernel grants (`:P`).
    pub most_precise: bool,
}

/// Where an event can count.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Scope {
    /// For a task or a CPU, anywhere.
    Anywhere,
    /// For a task or a CPU, but only on these CPUs, which are one kind of core among several.
    Cores(Vec<u32>),
    /// For the whole machine only, through one counter on each of these CPUs.
    Shared(Vec<u32>),
}

impl Encoding {
    pub(crate) fn new(name: &str, code: AttrCode) -> Self {
        let (pmu, scale, unit, period) = Default::default();
        Encoding { name: name.into(), pmu, code, scope: Scope::Anywhere, scale, unit, period, most_precise: false }
    }

    fn on(pmu: &Pmu, name: &str) -> Result<Self> {
        let cores = || pmu.cpus("cpus").map(Scope::Cores);
        let scope = cores().or_else(|| pmu.cpus("cpumask").map(Scope::Shared)).unwrap_or(Scope::Anywhere);
        Ok(Encoding { pmu: Some(pmu.name.clone()), scope, ..Encoding::new(name, AttrCode::new(pmu.kind()?, 0)) })
    }

    /// A generic event, for one kind of core.
    fn generic_on(pmu: &Pmu, name: &str, code: AttrCode) -> Result<Self> {
        let mut encoding = Encoding::on(pmu, name)?;
        encoding.code = AttrCode::new(code.kind, code.config | u64::from(encoding.code.kind) << 32);
        Ok(encoding)
    }

    fn set_alias(&mut self, pmu: &Pmu, alias: Alias) -> Result<()> {
        (self.scale, self.unit) = (alias.scale, alias.unit);
        pairs(&alias.terms).try_for_each(|(term, value)| self.set_term(pmu, term, value))
    }

    fn set_draft(&mut self, pmu: &Pmu, draft: &Draft<'_>) -> Result<()> {
        self.scale = draft.row.note("scale").and_then(|scale| scale.parse().ok());
        self.unit = draft.row.note("unit").map(String::from);
        draft.apply(pmu, &mut self.code)
    }

    fn set_term(&mut self, pmu: &Pmu, term: &str, value: &str) -> Result<()> {
        match term.to_ascii_lowercase().as_str() {
            "name" => self.name = value.trim_matches('\'').into(),
            "period" => self.period = Some(parse_number(value)?),
            term => pmu.set_text(&mut self.code, term, value)?,
        }
        Ok(())
    }

    /// Applies the modifiers that need no table. `pmu` is where fields such as `c=1` go.
    fn modified(mut self, modifiers: &Modifiers, pmu: Option<&Pmu>) -> Result<Self> {
        for &(term, value) in &modifiers.fields {
            let no_pmu = || Error::Usage(format!("{term} applies only to a PMU's own events, not to the kernel's"));
            pmu.ok_or_else(no_pmu)?.set(&mut self.code, term, value)?;
        }
        modifiers.apply(&mut self.code)?;
        let AttrCode { exclude_user, exclude_kernel, precise_ip, .. } = self.code;
        if matches!(self.scope, Scope::Shared(_)) && (exclude_user || exclude_kernel || precise_ip > 0) {
            return Err(Error::Usage("an uncore event belongs to no task, so it takes none of u, k and p".into()));
        }
        Ok(Encoding { period: modifiers.period.or(self.period), most_precise: modifiers.most_precise, ..self })
    }
}

impl Draft<'_> {
    pub(super) fn apply(&self, pmu: &Pmu, code: &mut AttrCode) -> Result<()> {
        self.terms.iter().try_for_each(|&(term, value)| pmu.set(code, term, value))
    }

    fn check_precision(&self, core: &Core, wanted: u64) -> Result<()> {
        let cause = match self.max_precision(core) {
            most if wanted <= most || wanted > 3 => return Ok(()),
            0 => "has no precise sampling (PEBS on Intel, IBS on AMD)".into(),
            most => format!("allows a precision of {most} at most"),
        };
        Err(Error::Usage(format!("{} {cause} on {}", self.row.name, core.table.model)))
    }
}

impl Machine {
    /// The counters that make up an event: one, or one for each kind of core, uncore unit or matching tracepoint.
    ///
    /// A wrong name or modifier is an [`Error::Usage`]. A sound name that this machine cannot serve, because
    /// its PMU is absent, is an [`Error::Unusable`].
    pub fn encode(&self, name: &str) -> Result<Vec<Encoding>> {
        if name.len() > MAX_NAME_BYTES {
            return Err(Error::Usage(format!("an event's name may have {MAX_NAME_BYTES} bytes at most")));
        }
        let name = name.trim();
        let found = match name.split_once('/') {
            Some((pmu, rest)) => self.encode_terms(name, pmu, rest),
            None => self.encode_name(name),
        };
        found.map_err(|error| match error {
            Error::Usage(cause) => Error::Usage(format!("{name}: {cause}")),
            Error::Unusable(cause) => Error::Unusable(format!("{name}: {cause}")),
            other => other,
        })
    }

    fn encode_name(&self, name: &str) -> Result<Vec<Encoding>> {
        let (prefix, unprefixed) = name.split_once("::").unwrap_or(("", name));
        let mut words = unprefixed.split(':').map(str::trim);
        let (event, words) = (words.next().unwrap_or_default(), words.collect::<Vec<_>>());
        let modifiers = || Modifiers::parse(words.iter().copied());
        // `L1D:u` is perf's cache event, but `L1D:REPLACEMENT` is Intel's.
        let kernels_own = generic_code(event).or_else(|| raw_code(event));
        if let Some(code) = kernels_own.filter(|code| code.kind != kind::CACHE || modifiers().is_ok()) {
            return self.encode_code(name, code, &modifiers()?);
        }
        let mut found = self.encode_vendor(name, event, &words)?;
        found.retain(|encoding| encoding.pmu.as_deref().is_some_and(|pmu| is_meant_by(prefix, pmu)));
        // The tables of some Arm cores leave the architecture's own events to sysfs.
        let listed: Vec<_> = found.iter().filter_map(|encoding| encoding.pmu.clone()).collect();
        let is_unlisted = |pmu: &&Pmu| listed.is_empty() || pmu.is_core() && !listed.contains(&pmu.name);
        for (pmu, alias) in self.pmus().iter().filter(is_unlisted).filter_map(|pmu| Some((pmu, pmu.alias(event)?))) {
            let mut encoding = Encoding::on(pmu, &self.name_on(pmu, name))?;
            encoding.set_alias(pmu, alias)?;
            found.push(encoding.modified(&modifiers()?, Some(pmu))?);
        }
        if let ([], Some((tracepoint, words))) = (&found[..], words.split_first()) {
            found = self.encode_tracepoints(event, tracepoint, words)?;
        }
        if found.is_empty() { Err(self.unknown(event, &words)?) } else { Ok(found) }
    }

    /// A generic or raw event, which a hybrid CPU counts once for each kind of core.
    fn encode_code(&self, name: &str, code: AttrCode, modifiers: &Modifiers) -> Result<Vec<Encoding>> {
        let is_raw = code.kind == kind::RAW;
        let kinds_of_core = self.pmus().iter().filter(|pmu| code.kind != kind::SOFTWARE && pmu.is_core());
        if !self.is_hybrid() || code.kind == kind::SOFTWARE {
            let pmu = if is_raw && !modifiers.fields.is_empty() { Some(&self.cores()?[0].pmu) } else { None };
            return Ok(vec![Encoding::new(name, code).modified(modifiers, pmu)?]);
        }
        let encode = |pmu: &Pmu| {
            let mut encoding = Encoding::generic_on(pmu, &self.name_on(pmu, name), code)?;
            if is_raw {
                encoding.code = AttrCode::new(pmu.kind()?, code.config);
            }
            encoding.modified(modifiers, is_raw.then_some(pmu))
        };
        kinds_of_core.map(encode).collect()
    }

    fn encode_vendor(&self, name: &str, event: &str, words: &[&str]) -> Result<Vec<Encoding>> {
        let cores = self.cores()?;
        let mut found = Vec::new();
        let mut encode = |core: &Core, pmu: &Pmu, draft: Draft<'_>, mut modifiers: Modifiers| {
            let draft = draft.modified(&std::mem::take(&mut modifiers.fields), core.vendor)?;
            draft.check_precision(core, modifiers.precise)?;
            let mut encoding = Encoding::on(pmu, &self.name_on(pmu, name))?;
            encoding.set_draft(pmu, &draft)?;
            encoding.modified(&modifiers, None).map(|encoding| found.push(encoding))
        };
        let mut is_core_event = false;
        for core in cores {
            if let Some((draft, modifiers)) = core.events(core.rows()).find(event, words)? {
                encode(core, &core.pmu, draft, modifiers)?;
                is_core_event = true;
            }
        }
        let core = &cores[0];
        let others = core.table.rows().filter(|row| !is_core_event && row.pmu != CORE && row.pmu != core.pmu.name);
        if let Some((draft, mut modifiers)) = core.events(others).find(event, words)? {
            // For uncore events, libpfm4's `t` is a threshold, which sysfs calls by one of two names.
            let instances: Vec<_> = self.pmus().iter().filter(|pmu| pmu.belongs_to(draft.row.pmu)).collect();
            let first = instances.first().ok_or_else(|| self.absent(draft.row.pmu))?;
            for (term, _) in modifiers.fields.iter_mut().filter(|(term, _)| matches!(*term, "any" | "cmask")) {
                *term = if first.has_term("thresh") { "thresh" } else { "cmask" };
            }
            instances.into_iter().try_for_each(|pmu| encode(core, pmu, draft.clone(), modifiers.clone()))?;
        }
        Ok(found)
    }

    /// `pmu/term=value,event_name,.../modifiers`
    fn encode_terms(&self, name: &str, family: &str, rest: &str) -> Result<Vec<Encoding>> {
        let (terms, letters) = rest.split_once('/').ok_or_else(|| Error::Usage("the closing / is missing".into()))?;
        let modifiers = Modifiers::parse(letters.split(':'))?;
        let cores = self.cores()?;
        let all = || cores.iter().map(|core| &core.pmu).chain(self.pmus().iter().filter(|pmu| !pmu.is_core()));
        let mut pmus: Vec<_> = all().filter(|pmu| pmu.belongs_to(family)).collect();
        if pmus.is_empty() && family.eq_ignore_ascii_case(CORE) {
            pmus.extend(cores.iter().map(|core| &core.pmu));
        }
        if pmus.is_empty() {
            return Err(self.absent(family));
        }
        let encode = |pmu: &Pmu| {
            let own_name = if pmu.is_core() && self.is_hybrid() { &format!("{}/{rest}", pmu.name) } else { name };
            let mut encoding = Encoding::on(pmu, own_name)?;
            // Events go first, so that a term overrides them wherever it stands.
            let (events, terms): (Vec<_>, Vec<_>) =
                pairs(terms).partition(|(term, value)| value.is_empty() && !pmu.has_term(&term.to_ascii_lowercase()));
            match events[..] {
                [] => {}
                [(event, _)] => self.set_event(&mut encoding, pmu, event, modifiers.precise)?,
                _ => return Err(Error::Usage(format!("{} and {} are not both terms", events[0].0, events[1].0))),
            }
            terms.into_iter().try_for_each(|(term, value)| encoding.set_term(pmu, term, value))?;
            encoding.modified(&modifiers, Some(pmu))
        };
        pmus.into_iter().map(encode).collect()
    }

    /// Sets the event that is named between a PMU's slashes.
    fn set_event(&self, encoding: &mut Encoding, pmu: &Pmu, event: &str, precise: u64) -> Result<()> {
        let cores = self.cores()?;
        let own = cores.iter().find(|core| core.pmu.name == pmu.name);
        let core = own.unwrap_or(&cores[0]);
        let rows = core.table.rows().filter(|row| pmu.belongs_to(row.pmu) || own.is_some() && row.pmu == CORE);
        if let Some(alias) = pmu.alias(event) {
            encoding.set_alias(pmu, alias)?;
        } else if let Some(code) = raw_code(event) {
            encoding.code.config = code.config;
        } else if let Some(code) = generic_code(event).filter(|code| own.is_some() && code.kind != kind::SOFTWARE) {
            encoding.code = if self.is_hybrid() { Encoding::generic_on(pmu, event, code)?.code } else { code };
        } else if let Some((draft, _)) = core.events(rows).find(event, &[])? {
            draft.check_precision(core, precise)?;
            encoding.set_draft(pmu, &draft)?;
        } else {
            return Err(Error::Usage(format!(
                "{} has no event or term `{event}`; `events list` shows its events",
                pmu.name
            )));
        }
        Ok(())
    }

    fn encode_tracepoints(&self, system: &str, tracepoint: &str, words: &[&str]) -> Result<Vec<Encoding>> {
        let Ok(folder) = self.tracepoints() else { return Ok(Vec::new()) };
        let matching = |folder: &std::path::Path, pattern: &str| {
            let glob = GlobBuilder::new(pattern).case_insensitive(true).build().map(|glob| glob.compile_matcher());
            file_names(folder).into_iter().filter(move |name| glob.as_ref().is_ok_and(|glob| glob.is_match(name)))
        };
        let mut found = Vec::new();
        for system in matching(&folder, system) {
            for tracepoint in matching(&folder.join(&system), tracepoint) {
                let id = match fs::read_to_string(folder.join(&system).join(&tracepoint).join("id")) {
                    Ok(id) => parse_number(&id)?,
                    Err(cause) if cause.kind() == std::io::ErrorKind::PermissionDenied => {
                        return Err(Error::Unusable(format!("only root may read {}", folder.display())));
                    }
                    Err(_) => continue,
                };
                let name = with_modifiers(&format!("{system}:{tracepoint}"), &words.join(":"));
                let modifiers = Modifiers::parse(words.iter().copied())?;
                found.push(Encoding::new(&name, AttrCode::new(kind::TRACEPOINT, id)).modified(&modifiers, None)?);
            }
        }
        Ok(found)
    }

    fn is_hybrid(&self) -> bool {
        self.pmus().iter().filter(|pmu| pmu.is_core()).count() > 1
    }

    /// On a hybrid CPU, each kind of core reports under its own name: `cpu_atom/cycles/u`.
    fn name_on(&self, pmu: &Pmu, name: &str) -> String {
        if !pmu.is_core() || !self.is_hybrid() {
            return name.into();
        }
        let split = name.rsplit_once(':').filter(|(_, letters)| letters.chars().all(|letter| "ukhpP".contains(letter)));
        let (event, letters) = split.unwrap_or((name, ""));
        format!("{}/{event}/{letters}", pmu.name)
    }
}

impl Core {
    pub(super) fn events<'a>(&'a self, rows: impl Iterator<Item = Row<'a>>) -> Events<'a> {
        Events { rows: rows.collect(), model: &self.table.model }
    }
}

/// `r20c4`, or `r0x20c4`.
fn raw_code(name: &str) -> Option<AttrCode> {
    let digits = name.strip_prefix(['r', 'R'])?;
    let config = u64::from_str_radix(digits.strip_prefix("0x").unwrap_or(digits), 16).ok()?;
    Some(AttrCode::new(kind::RAW, config))
}

/// Whether libpfm4's prefix selects this PMU: `adl_grt` the efficiency cores, `skx_unc_imc2` one controller.
fn is_meant_by(prefix: &str, pmu: &str) -> bool {
    let number = |name: &str| name[name.trim_end_matches(|c: char| c.is_ascii_digit()).len()..].parse::<u32>().ok();
    match prefix.to_ascii_lowercase().rsplit_once('_') {
        Some((_, "glc" | "rwc" | "lnc")) => pmu != "cpu_atom",
        Some((_, "grt" | "cmt" | "skt")) => pmu != "cpu_core",
        Some((model, unit)) if model.ends_with("_unc") => number(unit).zip(number(pmu)).is_none_or(|(a, b)| a == b),
        _ => true,
    }
}
