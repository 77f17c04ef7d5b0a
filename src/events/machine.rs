//! The machine that names are resolved for: its CPU model, its PMUs and its tracepoints.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use super::cpuid::CpuId;
use super::models::{built_in_models, table_of};
use super::pmu::Pmu;
use super::pmu_events;
use super::syntax::pairs;
use super::table::{CORE, Model, Row, Table};
use super::tracepoints::Tracepoints;
use crate::{Error, Result};

const DEVICES: &str = "bus/event_source/devices";

type Format = &'static [(&'static str, &'static str)];

const X86_FORMAT: Format =
    &[("umask", "config:8-15"), ("edge", "config:18"), ("inv", "config:23"), ("cmask", "config:24-31")];
const INTEL_FORMAT: Format = &[
    ("event", "config:0-7"),
    ("pc", "config:19"),
    ("in_tx", "config:32"),
    ("in_tx_cp", "config:33"),
    ("offcore_rsp", "config1:0-63"),
    ("ldlat", "config1:0-15"),
    ("frontend", "config1:0-23"),
];
const AMD_FORMAT: Format = &[("event", "config:0-7,32-35")];
const ARM_FORMAT: Format = &[("event", "config:0-15"), ("long", "config1:0")];

/// Models that can count for both threads of a core, although no event in their table does.
const UNLISTED_ANY_THREAD: [&str; 2] = ["bonnell", "knightslanding"];

/// Describes a machine other than this one. Whatever is left out is this machine's.
#[derive(Debug, Clone, Default)]
pub struct MachineOptions {
    /// `GenuineIntel-6-55-4`, `GenuineIntel,6,85,4`, an Arm MIDR in hexadecimal, or a model's name (`skylakex`).
    pub cpu_model: Option<String>,
    /// A copy of `/sys`, or of its `bus/event_source/devices`.
    pub sysfs: Option<PathBuf>,
    /// Linux's `tools/perf/pmu-events` folder, to use instead of the built-in tables.
    pub pmu_events: Option<PathBuf>,
}

/// Resolves event names. It reads tables and sysfs only once a name needs them.
#[derive(Debug)]
pub struct Machine {
    /// The user's choice of CPU, and its place in `models`.
    chosen: Option<(Option<CpuId>, Option<usize>)>,
    /// The folder that stands for `/sys`.
    root: PathBuf,
    /// Whether the CPU model is another machine's, so that the PMUs in `root` do not apply.
    is_other_cpu: bool,
    models: OnceLock<Vec<Model>>,
    pmus: OnceLock<Vec<Pmu>>,
    cores: OnceLock<Vec<Core>>,
}

/// One core type.
#[derive(Debug)]
pub(super) struct Core {
    pub pmu: Pmu,
    pub vendor: Vendor,
    /// Its model's events, uncore ones included. Empty if no table is for it.
    pub table: Table,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Vendor {
    Intel,
    Amd,
    Arm,
    Other,
}

impl Core {
    /// The events of this core type.
    pub fn rows(&self) -> impl Iterator<Item = Row<'_>> {
        self.table.rows().filter(|row| row.pmu == CORE || row.pmu == self.pmu.name)
    }
}

impl Machine {
    /// The machine that this program runs on.
    pub fn this() -> Self {
        let (models, pmus, cores) = Default::default();
        Machine { chosen: None, root: "/sys".into(), is_other_cpu: false, models, pmus, cores }
    }

    /// The machine that `options` describe.
    pub fn new(options: &MachineOptions) -> Result<Self> {
        let mut machine = Machine::this();
        if let Some(folder) = &options.pmu_events {
            machine.models = pmu_events::read_models(folder)?.into();
        }
        if let Some(folder) = &options.sysfs {
            folder.read_dir().map_err(|cause| Error::Read(cause).in_file(&folder.display().to_string()))?;
            machine.root = folder.clone();
        }
        if let Some(text) = &options.cpu_model {
            let own = machine.cpu_id(0);
            let (cpu, index) = machine.choose(text)?;
            let same_table = index.is_some() && index == own.as_ref().and_then(|own| machine.model_index(own));
            machine.is_other_cpu = options.sysfs.is_none() && cpu != own && !same_table;
            machine.chosen = Some((cpu, index));
        }
        Ok(machine)
    }

    /// A machine of which only the CPU is known.
    pub(super) fn with_cpu(cpu: CpuId) -> Self {
        let mut machine = Machine { is_other_cpu: true, ..Machine::this() };
        let index = machine.model_index(&cpu);
        machine.chosen = Some((Some(cpu), index));
        machine
    }

    /// The processor's id as perf writes it: `GenuineIntel-6-55-4`, or Arm's MIDR.
    pub fn cpuid(&self) -> Option<String> {
        self.cpu_id(0).map(|cpu| cpu.to_string())
    }

    /// Every model's name, and the pattern of the CPU ids that it stands for.
    pub fn known_models(&self) -> Vec<(&str, &str)> {
        self.models().iter().map(|model| (model.name.as_str(), model.pattern.as_str())).collect()
    }

    /// The names of the cores' PMUs. Most virtual machines have none.
    #[cfg(target_os = "linux")]
    pub(crate) fn core_pmus(&self) -> Vec<String> {
        self.pmus().iter().filter(|pmu| pmu.is_core()).map(|pmu| pmu.name.clone()).collect()
    }

    /// The core types that the model has, and that cannot be encoded because sysfs does not number them.
    pub fn absent_core_pmus(&self) -> Vec<&str> {
        let Some(cores) = self.cores.get() else { return Vec::new() };
        let rows = cores.iter().flat_map(|core| core.table.rows()).filter(|row| row.is_core() && row.pmu != CORE);
        let mut absent: Vec<_> = rows.map(|row| row.pmu).collect();
        absent.sort_unstable();
        absent.dedup();
        absent.retain(|name| cores.iter().all(|core| core.pmu.name != *name));
        absent
    }

    pub(super) fn models(&self) -> &[Model] {
        self.models.get_or_init(built_in_models)
    }

    /// The PMUs that sysfs shows.
    pub(super) fn pmus(&self) -> &[Pmu] {
        self.pmus.get_or_init(|| self.read_pmus())
    }

    /// The core types. There is at least one, even where sysfs shows none.
    pub(super) fn cores(&self) -> Result<&[Core]> {
        if let Some(cores) = self.cores.get() {
            return Ok(cores);
        }
        let shown = self.read_pmus().into_iter().filter(Pmu::is_core);
        let mut cores = shown.map(|pmu| self.core(Some(pmu))).collect::<Result<Vec<_>>>()?;
        if cores.is_empty() {
            cores.push(self.core(None)?);
        }
        Ok(self.cores.get_or_init(|| cores))
    }

    /// The name and number of each PMU.
    #[cfg(target_os = "linux")]
    pub(crate) fn pmu_numbers(&self) -> Vec<(&str, u32)> {
        self.pmus().iter().filter_map(|pmu| Some((pmu.name.as_str(), pmu.kind().ok()?))).collect()
    }

    pub(crate) fn tracepoints(&self) -> Result<Tracepoints> {
        Tracepoints::beneath(&self.root)
    }

    /// The error for an event whose PMU is not in sysfs.
    pub(super) fn absent(&self, pmu: &str) -> Error {
        Error::Unusable(if self.is_other_cpu {
            format!(
                "the number of the PMU {pmu} differs from boot to boot; give a copy of that machine's /sys with {}",
                crate::setting("sysfs")
            )
        } else {
            let names: Vec<_> = self.pmus().iter().map(|pmu| pmu.name.as_str()).collect();
            let present = if names.is_empty() { "none".into() } else { names.join(", ") };
            format!("the PMU {pmu} is absent from {}, which has: {present}", self.devices().display())
        })
    }

    fn devices(&self) -> PathBuf {
        let devices = self.root.join(DEVICES);
        if devices.is_dir() || self.root == Path::new("/sys") { devices } else { self.root.clone() }
    }

    fn read_pmus(&self) -> Vec<Pmu> {
        if self.is_other_cpu { Vec::new() } else { Pmu::all_in(&self.devices()) }
    }

    fn cpu_id(&self, cpu: u32) -> Option<CpuId> {
        if let Some((id, _)) = &self.chosen {
            return id.clone();
        }
        let midr = self.root.join(format!("devices/system/cpu/cpu{cpu}/regs/identification/midr_el1"));
        fs::read_to_string(midr).ok().and_then(|text| CpuId::parse(&text)).or_else(CpuId::of_this_x86)
    }

    fn model_index(&self, cpu: &CpuId) -> Option<usize> {
        self.models().iter().position(|model| cpu.matches(&model.pattern))
    }

    fn choose(&self, text: &str) -> Result<(Option<CpuId>, Option<usize>)> {
        if let Some(index) = self.models().iter().position(|model| model.name.eq_ignore_ascii_case(text.trim())) {
            return Ok((None, Some(index)));
        }
        let cpu = CpuId::parse(text);
        let cause = match (&cpu, cpu.as_ref().and_then(|cpu| self.model_index(cpu))) {
            (_, Some(index)) => return Ok((cpu, Some(index))),
            (None, _) => "expected an id such as GenuineIntel-6-55-4, or a model's name",
            (Some(id), _) if self.models().iter().any(|model| model.pattern.starts_with(&format!("{id}-"))) => {
                "its events depend on the stepping, so add that, as in GenuineIntel-6-55-4"
            }
            _ => &format!("no table is for it; {} takes the tables of a newer Linux", crate::setting("pmu_events")),
        };
        Err(Error::Usage(format!(
            "CPU model {text}: {cause} (listing events with {} shows them all)",
            crate::setting("models")
        )))
    }

    fn core(&self, pmu: Option<Pmu>) -> Result<Core> {
        let first_cpu = pmu.as_ref().and_then(|pmu| pmu.cpus("cpus")?.first().copied());
        let cpu = self.cpu_id(first_cpu.unwrap_or(0));
        let index = self.chosen.as_ref().map_or_else(|| self.model_index(cpu.as_ref()?), |(_, index)| *index);
        let model = index.map(|index| &self.models()[index]);
        let table = model.map(table_of).transpose()?.unwrap_or_default();
        let id = model.map(|model| model.pattern.clone()).or(cpu.map(|cpu| cpu.to_string())).unwrap_or_default();
        let (vendor, formats): (_, &[Format]) = match id.split('-').next().unwrap_or_default() {
            "GenuineIntel" => (Vendor::Intel, &[X86_FORMAT, INTEL_FORMAT]),
            "AuthenticAMD" | "HygonGenuine" => (Vendor::Amd, &[X86_FORMAT, AMD_FORMAT]),
            midr if midr.starts_with("0x") => (Vendor::Arm, &[ARM_FORMAT]),
            _ => (Vendor::Other, &[]),
        };
        let pmu = pmu.unwrap_or_else(|| {
            let any_thread = table.mentions(",any=") || UNLISTED_ANY_THREAD.contains(&table.model.as_str());
            // On Intel's newest cores, a unit mask has a second byte.
            let is_wide = |(term, value): (&str, &str)| term == "umask" && value.len() > "0xff".len();
            let wide_masks = table.rows().any(|row| row.is_core() && pairs(row.terms).any(is_wide));
            let extras =
                [any_thread.then_some(("any", "config:21")), wide_masks.then_some(("umask", "config:8-15,40-47"))];
            let format = formats.concat().into_iter().chain(extras.into_iter().flatten());
            // Of a hybrid CPU's PMUs, only the performance cores' has a fixed number.
            Pmu::implied(if table.mentions("\tcpu_core\t") { "cpu_core" } else { CORE }, format)
        });
        Ok(Core { pmu, vendor, table })
    }
}
