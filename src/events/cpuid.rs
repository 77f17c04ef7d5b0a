//! Identifies a processor in the way that the `pmu-events` map files do.

use std::collections::HashMap;
use std::fmt;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::sync::LazyLock;

use regex::Regex;

/// The variant and revision fields of a MIDR, which do not change a core's events.
const MIDR_STEPPING: u64 = 0xf0_000f;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum CpuId {
    X86 { vendor: String, family: u32, model: u32, stepping: Option<u32> },
    Arm { midr: u64 },
}

impl CpuId {
    /// Reads `GenuineIntel-6-55-4` (model and stepping in hexadecimal), `GenuineIntel,6,85,4` (decimal) or a MIDR.
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.trim().to_ascii_lowercase();
        if let Some(digits) = text.strip_prefix("0x") {
            return Some(CpuId::Arm { midr: u64::from_str_radix(digits, 16).ok()? });
        }
        let (separator, radix) = if text.contains(',') { (',', 10) } else { ('-', 16) };
        let (vendor, family, model, stepping) = match text.split(separator).collect::<Vec<_>>()[..] {
            [vendor, family, model] => (vendor, family, model, None),
            [vendor, family, model, stepping] => (vendor, family, model, Some(stepping)),
            _ => return None,
        };
        let known = ["GenuineIntel", "AuthenticAMD", "HygonGenuine"];
        Some(CpuId::X86 {
            vendor: known.into_iter().find(|name| name.eq_ignore_ascii_case(vendor)).unwrap_or(vendor).into(),
            family: family.parse().ok()?,
            model: u32::from_str_radix(model, radix).ok()?,
            stepping: stepping.map(|digits| u32::from_str_radix(digits, radix)).transpose().ok()?,
        })
    }

    /// This machine's processor, if it is an x86 running Linux.
    pub fn of_this_x86() -> Option<Self> {
        let info = cpuinfo();
        let fields = ["vendor_id", "cpu family", "model", "stepping"].map(|key| info.get(key).map(String::as_str));
        Self::parse(&fields.into_iter().collect::<Option<Vec<_>>>()?.join(","))
    }

    /// The id as perf.data stores it.
    #[cfg(target_os = "linux")]
    pub fn recorded(&self) -> String {
        match self {
            CpuId::X86 { vendor, family, model, stepping } => {
                format!("{vendor},{family},{model},{}", stepping.unwrap_or(0))
            }
            CpuId::Arm { .. } => self.to_string(),
        }
    }

    /// Like [`CpuId::matches`], but an Arm core must also be of the revision in `pattern`, or a later one.
    pub fn is_at_least(&self, pattern: &str) -> bool {
        match (self, Self::parse(pattern)) {
            (CpuId::Arm { midr }, Some(CpuId::Arm { midr: listed })) => self.matches(pattern) && *midr >= listed,
            _ => self.matches(pattern),
        }
    }

    /// Whether the first column of a map file stands for this processor.
    pub fn matches(&self, pattern: &str) -> bool {
        match self {
            CpuId::Arm { midr } => matches!(
                Self::parse(pattern),
                Some(CpuId::Arm { midr: listed }) if listed & !MIDR_STEPPING == midr & !MIDR_STEPPING
            ),
            CpuId::X86 { vendor, family, model, .. } => {
                let has_stepping = pattern.split(['(', '[']).next().is_some_and(|head| head.matches('-').count() == 3);
                let id = if has_stepping { self.to_string() } else { format!("{vendor}-{family}-{model:X}") };
                // Most patterns are ruled out by their literal start, which saves compiling them.
                let literal = pattern.split(|c: char| !c.is_alphanumeric() && c != '-').next().unwrap_or_default();
                id.starts_with(literal)
                    && Regex::new(&format!("^(?:{pattern})$")).is_ok_and(|regex| regex.is_match(&id))
            }
        }
    }
}

impl fmt::Display for CpuId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            CpuId::Arm { midr } => write!(f, "{midr:#018x}"),
            CpuId::X86 { vendor, family, model, stepping } => {
                write!(f, "{vendor}-{family}-{model:X}")?;
                stepping.map_or(Ok(()), |stepping| write!(f, "-{stepping:X}"))
            }
        }
    }
}

/// What `/proc/cpuinfo` says of the first CPU. Reading on would cost time for every further CPU.
pub(crate) fn cpuinfo() -> &'static HashMap<String, String> {
    static FIELDS: LazyLock<HashMap<String, String>> = LazyLock::new(|| {
        let lines =
            File::open("/proc/cpuinfo").into_iter().flat_map(|file| BufReader::with_capacity(512, file).lines());
        let first = lines.map_while(Result::ok).take_while(|line| !line.is_empty());
        first
            .filter_map(|line| line.split_once(':').map(|(key, value)| (key.trim().into(), value.trim().into())))
            .collect()
    });
    &FIELDS
}
