//! From an encoding back to names.

use std::collections::BTreeMap;
use std::sync::Mutex;

use super::code::{AttrCode, kind};
use super::cpuid::CpuId;
use super::generic::generic_name;
use super::machine::{Core, Machine, Vendor};
use super::pmu::{Alias, Pmu};
use super::syntax::{pairs, parse_number};
use super::table::{CORE, Row};
use super::vendor::{LATENCIES, TableEvent};
use crate::Result;

/// The user, kernel, interrupt and enable bits of an x86 event select register. The kernel sets these itself.
const X86_CONTROL_BITS: u64 = 0x53_0000;

/// The x86 fields that modifiers set: each one's modifier, position and width.
const X86_MODIFIERS: [(&str, u32, u32); 4] = [("c", 24, 8), ("i", 23, 1), ("e", 18, 1), ("t", 21, 1)];

/// How many core types [`vendor_name`] remembers.
const TABLES_KEPT: usize = 8;

/// The vendor's name for a raw core event, on the CPU that a recording names.
///
/// `cpuid` is `GenuineIntel,6,85,4`, `GenuineIntel-6-55-4` or an Arm MIDR. `pmu` is the name of the PMU
/// that `code.kind` stands for, if the recording says. Nothing is read from this machine.
pub fn vendor_name(cpuid: &str, pmu: Option<&str>, code: &AttrCode) -> Option<String> {
    let is_core = |name: &str| name == CORE || ["cpu_", "armv"].iter().any(|start| name.starts_with(start));
    if !pmu.map_or(code.kind == kind::RAW, is_core) || code.kind < kind::RAW {
        return None;
    }
    // A recording may have thousands of raw events, and reading a table takes a millisecond.
    type Key = (String, Option<String>);
    static READ: Mutex<BTreeMap<Key, Option<CoreEvents>>> = Mutex::new(BTreeMap::new());
    let mut read = READ.lock().ok()?;
    if read.len() > TABLES_KEPT {
        read.clear();
    }
    let unit = pmu.filter(|name| name.starts_with("cpu_"));
    let events = read.entry((cpuid.into(), unit.map(String::from))).or_insert_with(|| {
        let machine = Machine::with_cpu(CpuId::parse(cpuid)?);
        let core = machine.cores().ok()?.first()?;
        let unit = unit.unwrap_or(&core.pmu.name);
        Some(CoreEvents::new(core, core.table.rows().filter(|row| row.pmu == CORE || row.pmu == unit).collect()))
    });
    events.as_ref()?.names(code).into_iter().next()
}

impl Machine {
    /// Every name that encodes to `code`, best first, without privilege levels or precision.
    ///
    /// The PMU is the one called `pmu`, or else the one that `code.kind` numbers.
    pub fn decode(&self, pmu: Option<&str>, code: &AttrCode) -> Result<Vec<String>> {
        match (pmu, code.kind) {
            (_, kind::HARDWARE | kind::SOFTWARE | kind::CACHE) => {
                return Ok(generic_name(code.kind, code.config).into_iter().collect());
            }
            (None, kind::TRACEPOINT) => return Ok(self.tracepoints()?.name_of(code.config).into_iter().collect()),
            _ => {}
        }
        let is_meant = |candidate: &Pmu| match pmu {
            Some(name) => candidate.belongs_to(name),
            None => candidate.kind().is_ok_and(|kind| kind == code.kind),
        };
        let cores = self.cores()?;
        let by_default = pmu.is_none() && code.kind == kind::RAW;
        let (pmu, mut names) = match cores.iter().find(|core| is_meant(&core.pmu)).or(by_default.then(|| &cores[0])) {
            Some(core) => (&core.pmu, CoreEvents::new(core, core.rows().collect()).names(code)),
            None => {
                let absent = || self.absent(pmu.unwrap_or(&format!("of type {}", code.kind)));
                let pmu = self.pmus().iter().find(|candidate| is_meant(candidate)).ok_or_else(absent)?;
                let rows = encoded(cores[0].table.rows().filter(|row| pmu.belongs_to(row.pmu)).collect(), pmu);
                (pmu, rows.filter(|(_, own)| *own == registers(code)).map(|(row, _)| row.name.into()).collect())
            }
        };
        let is_alias = |name: &String| {
            let mut own = AttrCode::default();
            let set =
                |alias: Alias| pairs(&alias.terms).all(|(term, value)| pmu.set_text(&mut own, term, value).is_ok());
            pmu.alias(name).is_some_and(set) && registers(&own) == registers(code)
        };
        names.extend(pmu.alias_names().into_iter().filter(is_alias).map(|name| format!("{}/{name}/", pmu.name)));
        Ok(names)
    }
}

fn registers(code: &AttrCode) -> [u64; 3] {
    [code.config, code.config1, code.config2]
}

/// The rows with their registers: current names before deprecated ones, and short ones before long ones.
fn encoded<'a>(mut rows: Vec<Row<'a>>, pmu: &Pmu) -> impl Iterator<Item = (Row<'a>, [u64; 3])> {
    rows.sort_by_key(|row| (row.note("deprecated").is_some(), row.name.len()));
    rows.into_iter().filter_map(|row| {
        let mut code = AttrCode::default();
        TableEvent::of(row).and_then(|entry| entry.apply(pmu, &mut code)).ok()?;
        Some((row, registers(&code)))
    })
}

/// One core type's events, encoded, best name first.
struct CoreEvents {
    events: Vec<CoreEvent>,
    is_x86: bool,
    /// The code of the second offcore counter, and that of the first, whose events it shares.
    offcore_codes: Option<(u64, u64)>,
}

struct CoreEvent {
    name: String,
    registers: [u64; 3],
    has_latency: bool,
}

impl CoreEvents {
    fn new(core: &Core, rows: Vec<Row<'_>>) -> Self {
        let codes =
            |row: &Row<'_>| Some((parse_number(row.note("second")?).ok()?, TableEvent::of(*row).ok()?.term("event")?));
        let offcore_codes = rows.iter().find_map(codes);
        let events = encoded(rows, &core.pmu).map(|(row, registers)| CoreEvent {
            name: row.name.into(),
            registers,
            has_latency: row.terms.contains("ldlat="),
        });
        CoreEvents {
            events: events.collect(),
            is_x86: matches!(core.vendor, Vendor::Intel | Vendor::Amd),
            offcore_codes,
        }
    }

    /// The names for exactly this code or, failing those, the names that the fewest modifiers turn into it.
    fn names(&self, code: &AttrCode) -> Vec<String> {
        let [mut config, mut config1, config2] = registers(code);
        if self.is_x86 {
            config &= !X86_CONTROL_BITS;
        } else {
            // Arm's config1 holds the counter's width and whether user code may read it.
            config1 &= !3;
        }
        if let Some((_, first)) = self.offcore_codes.filter(|(second, _)| config1 != 0 && config & 0xff == *second) {
            config = config & !0xff | first;
        }
        // No modifier changes the event's number or its unit mask.
        let alike = self.events.iter().filter(|event| event.registers[0] as u16 == config as u16);
        let found: Vec<_> = alike.filter_map(|event| self.words(event, [config, config1, config2])).collect();
        let fewest = found.iter().map(Vec::len).min();
        let mut names: Vec<_> =
            found.iter().filter(|words| Some(words.len()) == fewest).map(|words| words.join(":")).collect();
        names.dedup();
        names
    }

    /// The event's name, and the modifiers that give it these registers, if any do.
    fn words(&self, event: &CoreEvent, [config, config1, config2]: [u64; 3]) -> Option<Vec<String>> {
        let ([mut own, own1, own2], mut words) = (event.registers, vec![event.name.clone()]);
        for (letter, shift, width) in X86_MODIFIERS.into_iter().filter(|_| self.is_x86) {
            let field = ((1 << width) - 1) << shift;
            if own & field == 0 && config & field != 0 {
                own |= config & field;
                words.push(format!("{letter}={}", (config & field) >> shift));
            }
        }
        if own1 != config1 {
            let is_latency = event.has_latency && LATENCIES.contains(&config1);
            words[0] = event.name.rsplit_once('_').filter(|_| is_latency)?.0.trim_end_matches("_GT").into();
            words.push(format!("ldlat={config1}"));
        }
        (own == config && own2 == config2).then_some(words)
    }
}
