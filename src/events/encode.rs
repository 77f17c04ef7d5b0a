//! From a name, in any of its forms, to encodings.

use super::code::{AttrCode, kind, with_modifiers};
use super::encoding::Encoding;
use super::generic::generic_code;
use super::machine::{Core, Machine};
use super::pmu::Pmu;
use super::syntax::{Modifiers, pairs};
use super::table::CORE;
use super::vendor::TableEvent;
use crate::{Error, Result};

/// The longest name in any table has 100 bytes, and a list of every term of a PMU about 300.
const MAX_NAME_BYTES: usize = 4096;

impl Machine {
    /// The counters that make up an event: one, or one for each core type, uncore unit or matching tracepoint.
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

    /// Like [`Machine::encode`], but without the search of all tables that explains an unknown name.
    #[cfg(target_os = "linux")]
    pub(crate) fn find(&self, name: &str) -> Option<Vec<Encoding>> {
        if name.contains('/') { self.encode(name) } else { self.find_name(name) }.ok().filter(|found| !found.is_empty())
    }

    fn encode_name(&self, name: &str) -> Result<Vec<Encoding>> {
        let (found, (_, event, words)) = (self.find_name(name)?, split_name(name));
        if found.is_empty() { Err(self.unknown(event, &words)?) } else { Ok(found) }
    }

    /// The encodings of a name without slashes. The list is empty if no event has that name.
    fn find_name(&self, name: &str) -> Result<Vec<Encoding>> {
        let (prefix, event, words) = split_name(name);
        let modifiers = || Modifiers::parse(words.iter().copied());
        // `L1D:u` is perf's cache event, but `L1D:REPLACEMENT` is Intel's.
        let kernels_own = generic_code(event).or_else(|| raw_code(event));
        if let Some(code) = kernels_own.filter(|code| code.kind != kind::CACHE || modifiers().is_ok()) {
            return self.encode_code(name, code, &modifiers()?);
        }
        let mut found = self.encode_vendor(name, event, &words)?;
        let is_known = !found.is_empty();
        found.retain(|encoding| encoding.pmu.as_deref().is_some_and(|pmu| is_meant_by(prefix, pmu)));
        if is_known && found.is_empty() {
            return Err(self.absent(prefix));
        }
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
        Ok(found)
    }

    /// A generic or raw event, which a hybrid CPU counts once for each core type.
    fn encode_code(&self, name: &str, code: AttrCode, modifiers: &Modifiers) -> Result<Vec<Encoding>> {
        let is_raw = code.kind == kind::RAW;
        let core_types = self.pmus().iter().filter(|pmu| code.kind != kind::SOFTWARE && pmu.is_core());
        if !self.is_hybrid() || code.kind == kind::SOFTWARE {
            let pmu = if is_raw && !modifiers.fields.is_empty() { Some(&self.cores()?[0].pmu) } else { None };
            return Ok(vec![Encoding::new(name, code).modified(modifiers, pmu)?]);
        }
        let encode = |pmu: &Pmu| {
            let mut encoding = Encoding::generic_on(pmu, &self.name_on(pmu, name), code)?;
            if is_raw {
                encoding.code = AttrCode::new(pmu.kind()?, code.config);
            }
            encoding.modified(modifiers, Some(pmu))
        };
        core_types.map(encode).collect()
    }

    fn encode_vendor(&self, name: &str, event: &str, words: &[&str]) -> Result<Vec<Encoding>> {
        let cores = self.cores()?;
        let mut found = Vec::new();
        let mut encode = |core: &Core, pmu: &Pmu, entry: TableEvent<'_>, mut modifiers: Modifiers| {
            let entry = entry.modified(&std::mem::take(&mut modifiers.fields), core.vendor)?;
            entry.check_precision(core, modifiers.precise)?;
            let mut encoding = Encoding::on(pmu, &self.name_on(pmu, name))?;
            encoding.set_listed(pmu, &entry)?;
            encoding.modified(&modifiers, None).map(|encoding| found.push(encoding))
        };
        let mut is_core_event = false;
        for core in cores {
            let by_libpfm4 = || core.lookup(core.table.libpfm4_rows()).find(event, words).transpose();
            let listed = core.lookup(core.rows()).find(event, words).transpose();
            if let Some((entry, modifiers)) = listed.or_else(by_libpfm4).transpose()? {
                encode(core, &core.pmu, entry, modifiers)?;
                is_core_event = true;
            }
        }
        let core = &cores[0];
        let others = core.table.rows().filter(|row| !is_core_event && row.pmu != CORE && row.pmu != core.pmu.name);
        if let Some((entry, mut modifiers)) = core.lookup(others).find(event, words)? {
            // For uncore events, libpfm4's `t` is a threshold, which sysfs calls by one of two names.
            let instances: Vec<_> = self.pmus().iter().filter(|pmu| pmu.belongs_to(entry.row.pmu)).collect();
            let first = instances.first().ok_or_else(|| self.absent(entry.row.pmu))?;
            for (term, _) in modifiers.fields.iter_mut().filter(|(term, _)| matches!(*term, "any" | "cmask")) {
                *term = if first.has_term("thresh") { "thresh" } else { "cmask" };
            }
            instances.into_iter().try_for_each(|pmu| encode(core, pmu, entry.clone(), modifiers.clone()))?;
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
            return self.encode_event_with_terms(name, family, terms, letters);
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
            terms.into_iter().try_for_each(|(term, value)| encoding.set_term(Some(pmu), term, value))?;
            encoding.modified(&modifiers, Some(pmu))
        };
        pmus.into_iter().map(encode).collect()
    }

    /// `event/term=value,.../modifiers`, as in `cycles/period=1000/u`.
    fn encode_event_with_terms(&self, name: &str, event: &str, terms: &str, letters: &str) -> Result<Vec<Encoding>> {
        let letters = letters.trim_start_matches(':');
        let mut found = self.find_name(&with_modifiers(event, letters))?;
        if found.is_empty() {
            return Err(self.absent(event));
        }
        for encoding in &mut found {
            let is_own = |pmu: &&Pmu| match &encoding.pmu {
                Some(own) => pmu.name == *own,
                None => encoding.code.kind == kind::RAW,
            };
            let pmu = self.cores()?.iter().map(|core| &core.pmu).chain(self.pmus()).find(is_own);
            // A pattern's tracepoints keep their own names.
            if encoding.code.kind != kind::TRACEPOINT {
                let core_type = pmu.filter(|pmu| pmu.is_core() && self.is_hybrid());
                encoding.name = core_type.map_or(name.into(), |pmu| format!("{}/{event},{terms}/{letters}", pmu.name));
            }
            pairs(terms).try_for_each(|(term, value)| encoding.set_term(pmu, term, value))?;
        }
        Ok(found)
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
        } else if let Some((entry, _)) = core.lookup(rows).find(event, &[])? {
            entry.check_precision(core, precise)?;
            encoding.set_listed(pmu, &entry)?;
        } else {
            return Err(Error::Usage(format!(
                "{} has no event or term `{event}`; `events list` shows its events",
                pmu.name
            )));
        }
        Ok(())
    }

    fn encode_tracepoints(&self, system: &str, tracepoint: &str, words: &[&str]) -> Result<Vec<Encoding>> {
        let Ok(tracepoints) = self.tracepoints() else { return Ok(Vec::new()) };
        let encode = |(name, id): (String, u64)| {
            let encoding = Encoding::new(&with_modifiers(&name, &words.join(":")), AttrCode::new(kind::TRACEPOINT, id));
            encoding.modified(&Modifiers::parse(words.iter().copied())?, None)
        };
        tracepoints.matching(system, tracepoint)?.into_iter().map(encode).collect()
    }

    /// The PMU's own code for a generic event of one core type. Before Linux 6.6, Arm's driver takes no other.
    #[cfg(target_os = "linux")]
    pub(crate) fn native_code(&self, encoding: &Encoding) -> Option<AttrCode> {
        let pmu =
            self.pmus().iter().find(|pmu| encoding.pmu.as_ref() == Some(&pmu.name) && !pmu.name.starts_with(CORE))?;
        let generic = super::generic::generic_name(encoding.code.kind, encoding.code.config)?;
        let arms = super::generic::ARM_NAMES.iter().find(|(own, _)| *own == generic).map(|(_, arms)| *arms);
        let mut native = Encoding::on(pmu, &generic).ok()?;
        native.set_alias(pmu, pmu.alias(&generic).or_else(|| pmu.alias(arms?))?).ok()?;
        Some(AttrCode { kind: native.code.kind, config: native.code.config, ..encoding.code })
    }

    /// The CPUs of each core type.
    #[cfg(target_os = "linux")]
    pub(crate) fn core_types(&self) -> Vec<Vec<u32>> {
        self.pmus().iter().filter_map(|pmu| pmu.cpus("cpus")).collect()
    }

    pub(crate) fn is_hybrid(&self) -> bool {
        self.pmus().iter().filter(|pmu| pmu.is_core()).count() > 1
    }

    /// On a hybrid CPU, each core type reports under its own name: `cpu_atom/cycles/u`.
    fn name_on(&self, pmu: &Pmu, name: &str) -> String {
        if !pmu.is_core() || !self.is_hybrid() {
            return name.into();
        }
        let split = name.rsplit_once(':').filter(|(_, letters)| letters.chars().all(|letter| "ukhpP".contains(letter)));
        let (event, letters) = split.unwrap_or((name, ""));
        format!("{}/{event}/{letters}", pmu.name)
    }
}

/// Takes `prefix::event:word:word` apart.
fn split_name(name: &str) -> (&str, &str, Vec<&str>) {
    let (prefix, unprefixed) = name.split_once("::").unwrap_or(("", name));
    let mut words = unprefixed.split(':').map(str::trim);
    (prefix, words.next().unwrap_or_default(), words.collect())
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
