//! The simulated machines. Each has four CPUs.

use std::ops::Range;
use std::path::Path;

/// Which of Linux's drivers a PMU follows.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Driver {
    /// A performance core since Ice Lake, which has `slots`.
    IntelCore,
    /// An efficiency core, or a performance core before Ice Lake.
    IntelPlain,
    Amd,
    Arm,
    Apple,
}

#[derive(Debug, Clone)]
pub struct CorePmu {
    pub name: &'static str,
    pub number: u32,
    pub cpus: Range<u32>,
    pub driver: Driver,
    /// How many counters can take any event.
    pub general_counters: usize,
    pub gigahertz: u64,
    pub ipc: u64,
}

#[derive(Debug, Clone)]
pub struct Model {
    pub cpuid: &'static str,
    pub pmus: Vec<CorePmu>,
    pub watchdog: bool,
    /// How many general counters another profiler has pinned.
    pub held_counters: usize,
    pub paranoid: i32,
    pub capabilities: u64,
    /// The kernel's major and minor version.
    pub release: (u32, u32),
}

/// The number of the `msr` PMU, which every machine has.
pub const MSR: u32 = 20;

fn pmu(name: &'static str, number: u32, driver: Driver, general_counters: usize) -> CorePmu {
    CorePmu { name, number, cpus: 0..4, driver, general_counters, gigahertz: 4, ipc: 2 }
}

fn model(cpuid: &'static str, watchdog: bool, pmus: &[CorePmu]) -> Model {
    let mut pmus = pmus.to_vec();
    if let [big, little] = &mut pmus[..] {
        big.cpus = 0..2;
        *little = CorePmu { cpus: 2..4, gigahertz: 3, ipc: 1, ..little.clone() };
    }
    Model { cpuid, pmus, watchdog, held_counters: 0, paranoid: 2, capabilities: u64::MAX, release: (6, 12) }
}

pub fn alder_lake() -> Model {
    model(
        "GenuineIntel-6-97-2",
        true,
        &[pmu("cpu_core", 4, Driver::IntelCore, 8), pmu("cpu_atom", 10, Driver::IntelPlain, 6)],
    )
}

pub fn sapphire_rapids() -> Model {
    model("GenuineIntel-6-8F-8", true, &[pmu("cpu", 4, Driver::IntelCore, 8)])
}

pub fn skylake() -> Model {
    model("GenuineIntel-6-55-4", true, &[pmu("cpu", 4, Driver::IntelPlain, 4)])
}

pub fn neoverse_v2() -> Model {
    model("0x410fd4f1", true, &[pmu("armv8_pmuv3_0", 8, Driver::Arm, 6)])
}

pub fn zen4() -> Model {
    model("AuthenticAMD-25-11-1", true, &[pmu("cpu", 4, Driver::Amd, 6)])
}

/// A small instance of a Neoverse V1, whose hypervisor grants two counters beside the cycle counter.
pub fn graviton() -> Model {
    model("0x411fd401", false, &[pmu("armv8_pmuv3_0", 8, Driver::Arm, 2)])
}

pub fn apple_m1() -> Model {
    let pmus = [pmu("apple_firestorm_pmu", 9, Driver::Apple, 8), pmu("apple_icestorm_pmu", 8, Driver::Apple, 8)];
    model("0x611f0231", false, &pmus)
}

pub fn old_big_little() -> Model {
    let pmus = [pmu("armv8_cortex_a76", 9, Driver::Arm, 6), pmu("armv8_cortex_a55", 8, Driver::Arm, 6)];
    Model { release: (5, 10), ..model("0x414fd0b0", false, &pmus) }
}

pub fn all() -> [Model; 6] {
    [alder_lake(), sapphire_rapids(), zen4(), graviton(), apple_m1(), old_big_little()]
}

impl Driver {
    pub fn is_arm(self) -> bool {
        matches!(self, Driver::Arm | Driver::Apple)
    }

    /// The PMU's own codes for cycles and instructions.
    pub fn codes(self) -> [u64; 2] {
        match self {
            Driver::IntelCore | Driver::IntelPlain => [0x3c, 0xc0],
            Driver::Amd => [0x76, 0xc0],
            Driver::Arm => [0x11, 0x08],
            Driver::Apple => [0x02, 0x8c],
        }
    }

    fn formats(self) -> Vec<(&'static str, &'static str)> {
        let x86 = [("umask", "8-15"), ("edge", "18"), ("any", "21"), ("inv", "23"), ("cmask", "24-31")];
        match self {
            Driver::Arm | Driver::Apple => vec![("event", "0-15")],
            Driver::Amd => [&x86[..], &[("event", "0-7,32-35")]].concat(),
            Driver::IntelCore | Driver::IntelPlain => [&x86[..], &[("event", "0-7")]].concat(),
        }
    }

    /// The events that the driver names in sysfs, and their codes.
    fn aliases(self) -> Vec<(String, u64)> {
        let named = |prefix: &str, names: &str, codes: &[u64]| {
            names.split(' ').map(|name| format!("{prefix}{name}")).zip(codes.to_vec()).collect::<Vec<_>>()
        };
        let shares = "retiring bad-spec fe-bound be-bound heavy-ops br-mispredict fetch-lat mem-bound";
        match self {
            Driver::IntelCore => {
                let codes: Vec<u64> = (0x8000..0x8800).step_by(0x100).collect();
                [named("", "slots", &[0x400]), named("topdown-", shares, &codes)].concat()
            }
            Driver::IntelPlain => named("topdown-", shares, &[0xc2, 0x73, 0x71, 0x74]),
            Driver::Amd => Vec::new(),
            Driver::Arm => named("", "cpu_cycles inst_retired br_retired br_mis_pred", &[0x11, 0x08, 0x21, 0x10]),
            Driver::Apple => named("", "cycles instructions", &self.codes()),
        }
    }
}

impl Model {
    /// Writes the machine's `/sys`.
    pub fn write_sysfs(&self, folder: &Path) {
        let write_in = |inner: &str, file: &str, text: String| {
            let path = folder.join(inner).join(file);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        };
        let write = |pmu: &str, file: &str, text| write_in(&format!("bus/event_source/devices/{pmu}"), file, text);
        for cpu in (0..4).filter(|_| self.pmus[0].driver.is_arm()) {
            write_in(&format!("devices/system/cpu/cpu{cpu}"), "regs/identification/midr_el1", self.cpuid.into());
        }
        write("msr", "type", MSR.to_string());
        write("msr", "events/tsc", "config=0".into());
        for pmu in &self.pmus {
            write(pmu.name, "type", pmu.number.to_string());
            if pmu.name != "cpu" {
                write(pmu.name, "cpus", format!("{}-{}", pmu.cpus.start, pmu.cpus.end - 1));
            }
            for (term, bits) in pmu.driver.formats() {
                write(pmu.name, &format!("format/{term}"), format!("config:{bits}"));
            }
            let has_aliases = pmu.name != "cpu" || pmu.driver == Driver::IntelCore;
            for (name, code) in pmu.driver.aliases().into_iter().filter(|_| has_aliases) {
                write(pmu.name, &format!("events/{name}"), format!("config={code:#x}"));
            }
        }
    }
}
