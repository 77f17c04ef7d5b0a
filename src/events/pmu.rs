//! A PMU as sysfs describes it: its number, its CPUs, the bits of its terms, and its own named events.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use super::code::{AttrCode, kind};
use super::syntax::parse_number;
use crate::record::cpu_list;
use crate::{Error, Result};

/// Terms that every PMU has.
const REGISTERS: [(&str, &str); 3] =
    [("config", "config:0-63"), ("config1", "config1:0-63"), ("config2", "config2:0-63")];

#[derive(Debug)]
pub(super) struct Pmu {
    pub name: String,
    /// Its folder in sysfs, unless it is a core PMU that only the CPU model implies.
    folder: Option<PathBuf>,
    /// Each term's bits as sysfs spells them: `config:0-7,32-35`.
    format: OnceLock<BTreeMap<String, String>>,
}

/// An event that the kernel names in a PMU's `events` folder.
#[derive(Debug)]
pub(super) struct Alias {
    pub terms: String,
    pub scale: Option<f64>,
    pub unit: Option<String>,
}

impl Pmu {
    /// The PMUs in a `devices` folder: performance cores first, and instances in the order of their numbers.
    pub fn all_in(devices: &Path) -> Vec<Pmu> {
        let mut names = file_names(devices);
        names.sort_by_cached_key(|name| {
            (name != "cpu_core", name.trim_end_matches(|c: char| c.is_ascii_digit()).to_owned(), name.len())
        });
        names.into_iter().map(|name| Pmu { folder: Some(devices.join(&name)), name, format: OnceLock::new() }).collect()
    }

    /// A core PMU that sysfs does not show, with the format that its driver would give it.
    pub fn implied(name: &str, format: impl Iterator<Item = (&'static str, &'static str)>) -> Pmu {
        let format: BTreeMap<_, _> = format.map(|(term, bits)| (term.into(), bits.into())).collect();
        Pmu { name: name.into(), folder: None, format: format.into() }
    }

    /// The value for `perf_event_attr.type`.
    pub fn kind(&self) -> Result<u32> {
        let Some(folder) = &self.folder else { return Ok(kind::RAW) };
        let cause = || Error::Unusable(format!("{} does not hold a number", folder.join("type").display()));
        self.read("type").and_then(|text| text.parse().ok()).ok_or_else(cause)
    }

    /// Whether this PMU belongs to the CPU's cores.
    pub fn is_core(&self) -> bool {
        self.name == "cpu" || self.folder.as_ref().is_none_or(|folder| folder.join("cpus").exists())
    }

    /// The CPUs in the file `cpus` (a core type) or `cpumask` (one CPU for each shared unit).
    pub fn cpus(&self, file: &str) -> Option<Vec<u32>> {
        cpu_list::expand(&self.read(file)?)
    }

    /// Whether it is `family` or an instance of it: `uncore_imc_2` of `uncore_imc` or `imc`, and
    /// `hisi_sccl1_ddrc0` of `hisi_sccl,ddrc`.
    pub fn belongs_to(&self, family: &str) -> bool {
        let (name, family) = (self.name.to_ascii_lowercase(), family.to_ascii_lowercase());
        let is_instance = |name: &str| {
            let Some(rest) = name.strip_prefix(&family) else { return false };
            let numbered = family.ends_with(|c: char| c.is_ascii_digit());
            let number = rest.strip_prefix('_').unwrap_or(if numbered && !rest.is_empty() { "_" } else { rest });
            number.bytes().all(|digit| digit.is_ascii_digit())
        };
        match family.split_once(',') {
            Some((outer, inner)) => name.starts_with(outer) && name.contains(inner),
            None => is_instance(&name) || name.strip_prefix("uncore_").is_some_and(is_instance),
        }
    }

    pub fn alias_names(&self) -> Vec<String> {
        let mut names = self.folder.as_ref().map(|folder| file_names(&folder.join("events"))).unwrap_or_default();
        names.retain(|name| ![".scale", ".unit", ".per-pkg", ".snapshot"].iter().any(|suffix| name.ends_with(suffix)));
        names
    }

    pub fn alias(&self, name: &str) -> Option<Alias> {
        let name = self.alias_names().into_iter().find(|alias| alias.eq_ignore_ascii_case(name))?;
        let read = |suffix: &str| self.read(&format!("events/{name}{suffix}"));
        Some(Alias { terms: read("")?, scale: read(".scale").and_then(|text| text.parse().ok()), unit: read(".unit") })
    }

    pub fn has_term(&self, term: &str) -> bool {
        self.bits(term).is_some()
    }

    /// Sets a term from its text. A term without a value is 1.
    pub fn set_text(&self, code: &mut AttrCode, term: &str, value: &str) -> Result<()> {
        self.set(code, term, if value.is_empty() { 1 } else { parse_number(value)? })
    }

    /// Puts `value` into the bits of `term`, lowest first.
    pub fn set(&self, code: &mut AttrCode, term: &str, value: u64) -> Result<()> {
        let Some(bits) = self.bits(term) else {
            let terms: Vec<_> =
                self.format().keys().map(String::as_str).chain(REGISTERS.map(|(term, _)| term)).collect();
            return Err(Error::Usage(format!("{} has no term `{term}`; it has {}", self.name, terms.join(", "))));
        };
        let unreadable = || Error::Unusable(format!("{}: cannot use the format `{bits}` of `{term}`", self.name));
        let (register, positions) = bits.split_once(':').ok_or_else(unreadable)?;
        let positions =
            cpu_list::expand(positions).filter(|all| all.iter().all(|&bit| bit < 64)).ok_or_else(unreadable)?;
        let register = match register {
            "config" => &mut code.config,
            "config1" => &mut code.config1,
            "config2" => &mut code.config2,
            _ => return Err(unreadable()),
        };
        if positions.len() < 64 && value >> positions.len() != 0 {
            let most = (1u64 << positions.len()) - 1;
            return Err(Error::Usage(format!("{term}={value} is out of range: {} takes 0 to {most}", self.name)));
        }
        for (index, position) in positions.into_iter().take(64).enumerate() {
            *register = *register & !(1 << position) | (value >> index & 1) << position;
        }
        Ok(())
    }

    fn bits(&self, term: &str) -> Option<&str> {
        let register = REGISTERS.iter().find(|(name, _)| *name == term).map(|(_, bits)| *bits);
        register.or_else(|| self.format().get(term).map(String::as_str))
    }

    fn format(&self) -> &BTreeMap<String, String> {
        self.format.get_or_init(|| {
            let terms = self.folder.iter().flat_map(|folder| file_names(&folder.join("format")));
            terms.filter_map(|term| Some((term.to_ascii_lowercase(), self.read(&format!("format/{term}"))?))).collect()
        })
    }

    fn read(&self, file: &str) -> Option<String> {
        Some(fs::read_to_string(self.folder.as_ref()?.join(file)).ok()?.trim().into())
    }
}

/// The sorted names in a folder. The list is empty if the folder cannot be read.
pub(super) fn file_names(folder: &Path) -> Vec<String> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let mut names: Vec<_> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    names.sort();
    names
}
