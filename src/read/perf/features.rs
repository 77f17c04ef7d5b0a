//! The optional sections that describe the machine and name the events.

use super::attr::Attr;
use super::catalog::Catalog;
use super::sample::BRANCH_COUNTERS;
use super::simpleperf::{self, PLAIN_FILES, PROTOBUF_FILES};
use crate::read::fields::Fields;
use crate::record::Timing;
use crate::record::cpu_list::{self, MAX_CPUS};

pub const TRACING_DATA: u64 = 1;
const BUILD_IDS: u64 = 2;
pub const HOSTNAME: u64 = 3;
pub const OS_RELEASE: u64 = 4;
pub const ARCH: u64 = 6;
pub const CPU_COUNT: u64 = 7;
pub const CPU_MODEL: u64 = 8;
pub const CPUID: u64 = 9;
pub const COMMAND_LINE: u64 = 11;
pub const EVENT_NAMES: u64 = 12;
pub const CPU_TOPOLOGY: u64 = 13;
const NUMA_TOPOLOGY: u64 = 14;
pub const PMU_NAMES: u64 = 16;
pub const GROUPS: u64 = 17;
const SAMPLE_TIMES: u64 = 21;
pub const CLOCK_DATA: u64 = 29;
const SIMPLEPERF_META: u64 = 129;
/// Our own `record` adds this: the position, enabled time and running time of each attr that waited for the PMU.
pub const MULTIPLEXING: u64 = 254;
/// Our own `record` adds this when its command fails.
pub const EXIT_STATUS: u64 = 255;

/// In a build-id record's `misc`: the id's length follows it.
const BUILD_ID_HAS_SIZE: u16 = 1 << 15;

/// Symbols that do not fit the limit on a section's size are left out, since the recording is whole without them.
pub(super) fn is_useful(id: u64, fits_limit: bool) -> bool {
    matches!(id, TRACING_DATA..=GROUPS | SAMPLE_TIMES | CLOCK_DATA | SIMPLEPERF_META | MULTIPLEXING | EXIT_STATUS)
        || (matches!(id, PLAIN_FILES | PROTOBUF_FILES) && fits_limit)
}

/// Adds a feature to `catalog`, or gives `None` if it is corrupt.
pub(super) fn read(id: u64, mut section: Fields<'_>, catalog: &mut Catalog) -> Option<()> {
    // A stream ends its features with an empty one, whose id a later perf gives to a real feature.
    if section.rest().is_empty() {
        return Some(());
    }
    let about = &mut catalog.about;
    let mut text = || Some(Some(section.string()?).filter(|text| !text.is_empty()));
    match id {
        HOSTNAME => about.hostname = text()?,
        OS_RELEASE => about.kernel_release = text()?,
        ARCH => about.arch = text()?,
        CPU_MODEL => about.cpu_model = text()?,
        CPUID => about.cpuid = text()?,
        CLOCK_DATA => {
            let (_version_and_clock, wall_time, time) = (section.u64()?, section.u64()?, section.u64()?);
            about.wall_clock = Some((time, wall_time));
        }
        MULTIPLEXING => {
            while !section.rest().is_empty() {
                let (attr, enabled, running) = (section.u64()?, section.u64()?, section.u64()?);
                if attr < catalog.attrs.all.len() as u64 {
                    catalog.details.entry(attr as usize).or_default().timing = Some(Timing { enabled, running });
                }
            }
        }
        EXIT_STATUS => catalog.exit_status = Some(section.i32()?),
        CPU_COUNT => catalog.cpu_count = section.u32()?.min(MAX_CPUS),
        COMMAND_LINE => {
            let words = section.strings()?;
            catalog.flags = words.iter().take_while(|word| *word != "--").cloned().collect();
            catalog.command = measured_command(&words);
            catalog.is_simpleperf |= words.first().is_some_and(|recorder| recorder.ends_with("simpleperf"));
        }
        GROUPS => groups(section, catalog)?,
        // Its layout has changed over the years, and the events usually have names without it.
        TRACING_DATA => drop(super::tracing::read(section, catalog)),
        SAMPLE_TIMES => catalog.sample_times = Some(section.u64()?..=section.u64()?).filter(|times| *times.start() > 0),
        BUILD_IDS => {
            while !section.rest().is_empty() {
                let (_, misc, size) = (section.u32()?, section.u16()?, section.u16()?);
                build_id(misc, section.order.fields(section.bytes(size.checked_sub(8)?.into())?), catalog)?;
            }
        }
        PLAIN_FILES | PROTOBUF_FILES => simpleperf::read_files(id, section, &mut about.stored_files),
        EVENT_NAMES => event_names(section, catalog)?,
        CPU_TOPOLOGY => cpu_topology(section, catalog)?,
        NUMA_TOPOLOGY => {
            for _ in 0..section.u32()?.min(MAX_CPUS) {
                let (node, _memory) = (section.u32()?, section.words(2)?);
                cpus_in(&section.string()?).for_each(|cpu| about.topology.entry(cpu).or_default().node = Some(node));
            }
        }
        PMU_NAMES => {
            for _ in 0..section.u32()? {
                catalog.pmus.insert(section.u32()?, section.string()?);
            }
        }
        SIMPLEPERF_META => {
            catalog.is_simpleperf = true;
            while !section.rest().is_empty() {
                let (key, value) = (section.c_string(), section.c_string());
                if key == "event_type_info" {
                    catalog.names_by_code.extend(value.lines().filter_map(simpleperf_event));
                } else if key == "record_stat" {
                    simpleperf_losses(&value, catalog);
                }
            }
        }
        _ => {}
    }
    Some(())
}

/// Lists the groups. If one member of a group asks for branch counters, the samples of all its members hold them.
fn groups(mut section: Fields<'_>, catalog: &mut Catalog) -> Option<()> {
    for _ in 0..section.u32()? {
        let (_name, leader, size) = (section.string()?, section.u32()? as usize, section.u32()? as usize);
        catalog.groups.push(leader..leader.saturating_add(size));
        let members = catalog.attrs.all.get_mut(leader..leader.saturating_add(size)).unwrap_or_default();
        if members.iter().any(|attr| attr.branch_sample_type & BRANCH_COUNTERS != 0) {
            members.iter_mut().for_each(|attr| attr.branch_sample_type |= BRANCH_COUNTERS);
        }
    }
    Some(())
}

/// What follows `--`, unless other tasks were measured and it only set the time.
fn measured_command(words: &[String]) -> Option<String> {
    let (flags, command) = words.split_at(words.iter().position(|word| word == "--")?);
    let names_tasks = |flag: &String| {
        let name = flag.trim_end_matches(|c: char| c.is_ascii_digit() || matches!(c, ',' | '='));
        matches!(name, "-p" | "--pid" | "-t" | "--tid")
    };
    (!flags.iter().any(names_tasks)).then(|| command[1..].join(" "))
}

pub(super) fn build_id(misc: u16, mut body: Fields<'_>, catalog: &mut Catalog) -> Option<()> {
    let (_pid, id) = (body.i32()?, body.bytes(24)?);
    let length = if misc & BUILD_ID_HAS_SIZE != 0 { usize::from(id[20]).min(20) } else { 20 };
    let known = catalog.build_ids.entry(body.c_string().into_owned()).or_insert_with(|| id[..length].to_vec());
    // Containers have different files under one path, and nothing says which of them a mapping shows.
    if *known != id[..length] {
        known.clear();
    }
    Some(())
}

fn event_names(mut section: Fields<'_>, catalog: &mut Catalog) -> Option<()> {
    let (number, attr_size) = (section.u32()?, section.u32()?);
    for position in 0..number as usize {
        let attr = Attr::parse(section.bytes(attr_size.into())?, section.order)?;
        let (id_count, name) = (section.u32()?, section.string()?);
        let first_id = section.words(id_count.into())?.first().map(|id| section.order.word(*id));
        // `perf inject` can drop attrs and leave their names.
        let is_same = |&index: &usize| {
            catalog
                .attrs
                .all
                .get(index)
                .is_some_and(|own| (own.code.kind, own.code.config) == (attr.code.kind, attr.code.config))
        };
        if let Some(index) =
            first_id.and_then(|id| catalog.attrs.with_id(id)).filter(is_same).or(Some(position).filter(is_same))
        {
            catalog.details.entry(index).or_default().name = Some(name);
        }
    }
    Some(())
}

fn cpu_topology(mut section: Fields<'_>, catalog: &mut Catalog) -> Option<()> {
    let topology = &mut catalog.about.topology;
    // The oldest files only list which CPUs share a socket, and which a core.
    for (socket, list) in (0..MAX_CPUS).zip(section.strings()?) {
        cpus_in(&list).for_each(|cpu| topology.entry(cpu).or_default().socket = Some(socket));
    }
    for (core, list) in (0..MAX_CPUS).zip(section.strings()?) {
        cpus_in(&list).for_each(|cpu| topology.entry(cpu).or_default().core = Some(core));
    }
    let known = |id: u32| (id != u32::MAX).then_some(id);
    for cpu in 0..catalog.cpu_count {
        let (Some(core), Some(socket)) = (section.u32(), section.u32()) else { return Some(()) };
        let place = topology.entry(cpu).or_default();
        (place.core, place.socket) = (known(core).or(place.core), known(socket).or(place.socket));
    }
    if section.strings().is_some_and(|dies| !dies.is_empty()) {
        for cpu in 0..catalog.cpu_count {
            topology.entry(cpu).or_default().die = section.u32().and_then(known);
        }
    }
    Some(())
}

/// A corrupt list places no CPU, which leaves the rest of the recording usable.
fn cpus_in(list: &str) -> impl Iterator<Item = u32> {
    cpu_list::expand(list).into_iter().flatten()
}

/// Reads `name,type,config`.
fn simpleperf_event(line: &str) -> Option<((u32, u64), String)> {
    let mut parts = line.rsplitn(3, ',');
    let (config, kind) = (parts.next()?.parse().ok()?, parts.next()?.parse().ok()?);
    Some(((kind, config), parts.next()?.into()))
}

/// Reads `name=number,...`. simpleperf drops samples when its own buffer is full, and no LOST record tells of those.
fn simpleperf_losses(statistics: &str, catalog: &mut Catalog) {
    for (name, number) in statistics.split(',').filter_map(|pair| pair.split_once('=')) {
        let lost = match name {
            "kernelspace_lost_records" => &mut catalog.lost_by_kernel,
            "userspace_lost_samples" | "userspace_lost_non_samples" => &mut catalog.lost_by_recorder,
            _ => continue,
        };
        *lost = lost.saturating_add(number.parse().unwrap_or(0));
    }
}
