//! Translates between event names and the numbers that `perf_event_open` takes.
//!
//! ```
//! use cpuperf_import::events::{Machine, MachineOptions};
//!
//! let skylake = MachineOptions { cpu_model: Some("GenuineIntel-6-55-4".into()), ..Default::default() };
//! let machine = Machine::new(&skylake)?;
//! let code = machine.encode("BR_INST_RETIRED:NEAR_TAKEN:u")?[0].code;
//! assert_eq!((code.config, code.exclude_kernel), (0x20c4, true));
//! assert_eq!(machine.decode(None, &code)?, ["BR_INST_RETIRED.NEAR_TAKEN"]);
//! # Ok::<(), cpuperf_import::Error>(())
//! ```

mod code;
mod cpuid;
mod decode;
mod encode;
mod encoding;
mod generic;
mod list;
mod machine;
mod models;
pub(crate) mod name;
mod offcore;
mod pmu;
mod pmu_events;
mod syntax;
mod table;
mod tracepoints;
mod vendor;

#[doc(hidden)]
pub use code::{AttrCode, kind};
pub(crate) use cpuid::CpuId;
#[doc(hidden)]
pub use decode::vendor_name;
pub use encoding::Encoding;
#[doc(hidden)]
pub use encoding::Scope;
#[doc(hidden)]
pub use generic::name_of_attr;
pub use machine::{Machine, MachineOptions};
pub(crate) use name::{EventName, is_common_event};
pub(crate) use pmu_events::read_metric_entries;
#[doc(hidden)]
pub use syntax::{parse_groups, parse_number, split_list};
// For examples/generate_event_tables.rs.
#[doc(hidden)]
pub use models::{PackedTables, pack_tables};

#[cfg(target_os = "linux")]
pub(crate) use self::{code::with_modifiers, cpuid::cpuinfo};
