//! What the simulated kernel accepts. Each rule names the function of Linux 6.12 that it follows.

use libc::{EACCES, EINVAL, ENOENT, EOPNOTSUPP};
use perf_event_open_sys::bindings::{self as abi, perf_event_attr};

use super::machines::{CorePmu, Driver, MSR, Model};
use crate::events::kind;
use crate::live::kernel::Site;

pub const SLOTS: u64 = 0x400;
const CAP_SYS_ADMIN: u64 = 1 << 21;
const CAP_PERFMON: u64 = 1 << 38;

/// An event that a core PMU has accepted.
#[derive(Debug, Clone, Copy)]
pub struct Hardware {
    /// The PMU's place in the model.
    pub pmu: usize,
    /// The PMU's own code. Generic events other than cycles and instructions get made-up ones.
    pub code: u64,
}

pub type Errno = i32;

fn require(condition: bool, errno: Errno) -> Result<(), Errno> {
    if condition { Ok(()) } else { Err(errno) }
}

pub fn is_share_of_slots(pmu: &CorePmu, code: u64) -> bool {
    pmu.driver == Driver::IntelCore && code & !0x700 == 0x8000
}

/// Judges a new counter. `group` has the counters that it would join, leader first.
pub fn admit(
    model: &Model,
    attr: &perf_event_attr,
    site: Site,
    group: &[(perf_event_attr, Option<Hardware>)],
) -> Result<Option<Hardware>, Errno> {
    let privileged = model.capabilities & (CAP_SYS_ADMIN | CAP_PERFMON) != 0;
    // perf_copy_attr
    require(
        model.release >= (6, 0) || attr.read_format & u64::from(abi::PERF_FORMAT_LOST) == 0 && attr.build_id() == 0,
        EINVAL,
    )?;
    // perf_paranoid_any, which Debian adds
    require(model.paranoid <= 2 || model.capabilities & CAP_SYS_ADMIN != 0, EACCES)?;
    // perf_allow_kernel and perf_allow_cpu
    require(privileged || model.paranoid <= 1 || attr.exclude_kernel() == 1, EACCES)?;
    require(privileged || model.paranoid <= 0 || site.tid.is_some(), EACCES)?;
    // perf_event_open
    require(site.tid.is_none() || group.first().is_none_or(|(leader, _)| leader.inherit() == attr.inherit()), EINVAL)?;
    // perf_event_alloc
    let reads_in_samples = attr.sample_type & u64::from(abi::PERF_SAMPLE_READ) != 0;
    require(model.release >= (6, 12) || attr.inherit() == 0 || !reads_in_samples, EINVAL)?;
    match attr.type_ {
        // perf_swevent_init
        kind::SOFTWARE => return require(attr.branch_sample_type == 0, EOPNOTSUPP).map(|()| None),
        // perf_try_init_event, for a PMU with PERF_PMU_CAP_NO_EXCLUDE
        MSR => {
            return require(attr.exclude_kernel() | attr.exclude_hv() | attr.exclude_guest() == 0, EINVAL)
                .map(|()| None);
        }
        _ => {}
    }
    let event = find_pmu(model, attr)?;
    let pmu = &model.pmus[event.pmu];
    // x86_pmu_event_init and armpmu_event_init
    require(site.cpu.is_none_or(|cpu| pmu.cpus.contains(&cpu)), ENOENT)?;
    // perf_event_open: one group, one hardware PMU
    require(group.iter().filter_map(|(_, other)| *other).all(|other| other.pmu == event.pmu), EINVAL)?;
    let samples = attr.sample_period != 0;
    match pmu.driver {
        Driver::IntelCore | Driver::IntelPlain => {
            // x86_pmu_hw_config
            require(attr.precise_ip() == 0 || samples, EINVAL)?;
            // intel_pmu_hw_config, for an event that counts both threads of a core and then for a top-down one
            require(privileged || model.paranoid <= 0 || event.code & 1 << 21 == 0, EACCES)?;
            let is_idle_slots = |(attr, event): &(perf_event_attr, Option<Hardware>)| {
                attr.sample_period == 0 && event.is_some_and(|event| event.code == SLOTS)
            };
            require(
                !is_share_of_slots(pmu, event.code) || !samples && group.first().is_some_and(is_idle_slots),
                EINVAL,
            )?;
        }
        Driver::Amd if attr.precise_ip() > 0 => {
            // forward_event_to_ibs
            require(attr.precise_ip() <= 2, EOPNOTSUPP)?;
            require(event.code == 0x76, ENOENT)?;
            // perf_ibs_init, and perf_try_init_event for its PERF_PMU_CAP_NO_EXCLUDE
            require(attr.branch_sample_type == 0, EOPNOTSUPP)?;
            require(attr.exclude_kernel() | attr.exclude_guest() == 0 && group.is_empty(), EINVAL)?;
        }
        Driver::Amd => {
            // amd_pmu_lbr_hw_config, and amd_pmu_lbr_setup_filter, which knows no call stacks
            require(attr.branch_sample_type == 0 || samples, EINVAL)?;
            require(attr.branch_sample_type & u64::from(abi::PERF_SAMPLE_BRANCH_CALL_STACK) == 0, EOPNOTSUPP)?;
        }
        // armpmu_event_init
        Driver::Arm | Driver::Apple => require(attr.branch_sample_type == 0, EOPNOTSUPP)?,
    }
    // m1_pmu_set_event_filter
    require(pmu.driver != Driver::Apple || attr.exclude_guest() == 1, EOPNOTSUPP)?;
    // validate_group, on an idle PMU. Arm's validate_event passes over what is disabled and not due at exec.
    let is_checked =
        |attr: &perf_event_attr| !pmu.driver.is_arm() || attr.disabled() == 0 || attr.enable_on_exec() == 1;
    let checked = group.iter().filter(|(attr, _)| is_checked(attr)).filter_map(|(_, other)| *other);
    require(fits(pmu, checked.chain([event]).map(|event| event.code), 0), EINVAL)?;
    Ok(Some(event))
}

/// perf_init_event
fn find_pmu(model: &Model, attr: &perf_event_attr) -> Result<Hardware, Errno> {
    let is_generic = matches!(attr.type_, kind::HARDWARE | kind::CACHE);
    let number = if is_generic { (attr.config >> 32) as u32 } else { attr.type_ };
    let numbered = model.pmus.iter().position(|pmu| pmu.number == number);
    let pmu = numbered.or(matches!(number, 0 | kind::RAW).then_some(0)).ok_or(ENOENT)?;
    let driver = model.pmus[pmu].driver;
    // armpmu_alloc has set PERF_PMU_CAP_EXTENDED_HW_TYPE since Linux 6.6.
    require(!is_generic || number == 0 || !driver.is_arm() || model.release >= (6, 6), ENOENT)?;
    let code = match (attr.type_, attr.config as u32) {
        (kind::HARDWARE, config @ (0 | 1)) => driver.codes()[config as usize],
        // x86_setup_perfctr and armpmu_map_event refuse what the PMU lacks, for which this event stands.
        (kind::HARDWARE, abi::PERF_COUNT_HW_BUS_CYCLES) => return Err(ENOENT),
        (kind::HARDWARE | kind::CACHE, config) => 1 << 48 | u64::from(config),
        _ => attr.config,
    };
    Ok(Hardware { pmu, code })
}

/// Whether events fit the counters: x86_schedule_events, armv8pmu_get_event_idx and m1_pmu_get_event_idx.
pub fn fits(pmu: &CorePmu, codes: impl Iterator<Item = u64>, held_counters: usize) -> bool {
    let [cycles, instructions] = pmu.driver.codes();
    let mut fixed = match pmu.driver {
        Driver::IntelCore => vec![cycles, instructions, SLOTS],
        Driver::IntelPlain | Driver::Apple => vec![cycles, instructions],
        Driver::Arm => vec![cycles],
        Driver::Amd => Vec::new(),
    };
    let mut general = held_counters;
    for code in codes.filter(|&code| !is_share_of_slots(pmu, code)) {
        match fixed.iter().position(|&own| own == code) {
            Some(position) => _ = fixed.remove(position),
            None if pmu.driver == Driver::IntelCore && code == SLOTS => return false,
            None => general += 1,
        }
    }
    general <= pmu.general_counters
}
