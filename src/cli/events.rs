//! The `events` command.

use std::path::{Path, PathBuf};

use anyhow::{bail, ensure};
use serde_json::{Map, Value, json};

use super::tally::report::deliver;
use super::{Outcome, messages};
use crate::events::{AttrCode, Machine, MachineOptions, kind, name_of_attr, parse_groups, parse_number};
use crate::metrics::{Metric, MetricOptions, PerfTables, Plan, Processor, is_common_event};
use crate::output::Output;
use crate::report::printable;
use crate::select::Pattern;

const EXAMPLES: &str = "\
Examples:
  cpuperf-import events list br_inst
  cpuperf-import events encode cycles:u BR_INST_RETIRED.NEAR_TAKEN --cpu-model GenuineIntel-6-55-4
  cpuperf-import events decode r20c4 --cpu-model skylakex";

const LIST_EXAMPLES: &str = "\
Examples:
  cpuperf-import events list 'l2*miss' --cpu-model icelakex
  cpuperf-import events list 'store forward' --pmu-events linux/tools/perf/pmu-events
  cpuperf-import events list --metrics --cpu-model amdzen4
  cpuperf-import events list --models";

const ENCODE_EXAMPLES: &str = "\
Examples:
  cpuperf-import events encode cycles:u LLC-load-misses r20c4
  cpuperf-import events encode BR_INST_RETIRED:NEAR_TAKEN:c=1:i=1:u --cpu-model GenuineIntel-6-55-4 --format json
  cpuperf-import events encode cpu/event=0xc4,umask=0x20/pp";

const DECODE_EXAMPLES: &str = "\
Examples:
  cpuperf-import events decode r20c4 --cpu-model GenuineIntel-6-55-4
  cpuperf-import events decode 0x1b7 --config1 0x10001 --cpu-model skylake
  cpuperf-import events decode 0x304 --pmu uncore_imc";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    /// The CPU: an id (GenuineIntel-6-55-4, AuthenticAMD-25-1, an Arm MIDR) or a name (skylakex) [default: this one]
    #[arg(long, global = true, value_name = "MODEL")]
    cpu_model: Option<String>,
    /// A copy of a machine's /sys, or of its bus/event_source/devices, to take PMUs from
    #[arg(long, global = true, value_name = "DIR")]
    sysfs: Option<PathBuf>,
    #[command(flatten)]
    tables: TableFlags,
    /// How to print the result
    // A global flag's value also reaches the top-level command, which has a `format` of its own.
    #[arg(
        id = "events_format",
        long = "format",
        value_name = "FORMAT",
        global = true,
        ignore_case = true,
        default_value = "text"
    )]
    format: Format,
}

#[derive(Debug, clap::Args)]
pub struct TableFlags {
    /// Linux's tools/perf/pmu-events folder, for descriptions and for CPUs newer than the built-in tables
    #[arg(long, global = true, value_name = "DIR")]
    pub pmu_events: Option<PathBuf>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    #[value(alias = "table")]
    Text,
    Json,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// List the events whose name or description holds a pattern
    #[command(after_help = LIST_EXAMPLES)]
    List {
        /// Text to look for, in any letter case; * and ? are wildcards
        pattern: Option<String>,
        /// List the CPU models that have a table instead
        #[arg(long)]
        models: bool,
        /// List the CPU's metrics instead, and in JSON the events that each needs
        #[arg(long, conflicts_with = "models")]
        metrics: bool,
    },
    /// Print the perf_event_attr fields of events
    #[command(after_help = ENCODE_EXAMPLES)]
    Encode {
        /// Events, as perf or libpfm4 spells them
        #[arg(required = true, value_name = "NAME")]
        names: Vec<String>,
    },
    /// Print the names of event codes
    #[command(after_help = DECODE_EXAMPLES)]
    Decode(DecodeArgs),
}

#[derive(Debug, clap::Args)]
struct DecodeArgs {
    /// Codes: r20c4, 0x20c4 or cpu/event=0xc4,umask=0x20/
    #[arg(required = true, value_name = "CONFIG")]
    configs: Vec<String>,
    /// The extra register of an offcore, load-latency or frontend event
    #[arg(long, value_name = "N", value_parser = parse_number)]
    config1: Option<u64>,
    /// perf_event_attr's type [default: 4, the core PMU]
    #[arg(long = "type", value_name = "N", conflicts_with = "pmu")]
    kind: Option<u32>,
    /// The PMU by name, such as cpu_atom or uncore_imc
    #[arg(long, value_name = "NAME")]
    pmu: Option<String>,
}

pub fn run(args: Args) -> anyhow::Result<Outcome> {
    let options = MachineOptions { cpu_model: args.cpu_model, sysfs: args.sysfs, pmu_events: args.tables.pmu_events };
    let machine = Machine::new(&options)?;
    let rows = match &args.action {
        Action::List { pattern, metrics: true, .. } => list_metrics(&machine, &options, pattern.as_deref())?,
        Action::List { pattern, models, .. } => list(&machine, pattern.as_deref().unwrap_or_default(), *models)?,
        Action::Encode { names } => encode(&machine, names)?,
        Action::Decode(args) => decode(&machine, args)?,
    };
    let text = match args.format {
        Format::Json => format!("{:#}\n", Value::Array(rows)),
        Format::Text => columns(&rows),
    };
    deliver(&text, Output::create(Path::new("-"), &[])?)?;
    Ok(Outcome::Done)
}

fn list(machine: &Machine, pattern: &str, models: bool) -> anyhow::Result<Vec<Value>> {
    let plain = |text: &str| text.to_lowercase().replace(':', ".");
    let glob: Pattern = format!("*{}*", plain(pattern).trim_matches('*')).parse()?;
    let holds_pattern = |texts: [&str; 2]| texts.iter().any(|text| glob.matches(&plain(text)));
    let rows: Vec<_> = if models {
        let models = machine.known_models().into_iter().filter(|&(model, ids)| holds_pattern([model, ids]));
        models.map(|(model, ids)| json!({"model": model, "cpuid": ids})).collect()
    } else {
        let events = machine.list()?.into_iter().filter(|event| holds_pattern([&event.name, &event.description]));
        events.map(|event| json!(event)).collect()
    };
    if rows.is_empty() {
        messages::say(&format!("note: nothing matches {pattern}"));
    }
    Ok(rows)
}

fn list_metrics(machine: &Machine, options: &MachineOptions, pattern: Option<&str>) -> anyhow::Result<Vec<Value>> {
    let glob: Pattern = format!("*{}*", pattern.unwrap_or_default().to_lowercase().trim_matches('*')).parse()?;
    let cpu_model = options.cpu_model.clone().or(machine.cpuid());
    let perf_tables = options.pmu_events.as_ref().map(PerfTables::new);
    let listed = machine.list()?;
    let core_pmus = ["cpu_core", "cpu_atom"].into_iter().filter(|pmu| listed.iter().any(|event| event.pmu == *pmu));
    // Only a machine's own kernel lists the shares of `slots`, and numbers its second type of core.
    let is_in_table = |name: &str| {
        let (pmu, event) = name.trim_end_matches('/').split_once('/').unwrap_or(("cpu", name));
        let event = if event == "slots" || event.starts_with("topdown-") { "TOPDOWN.SLOTS" } else { event };
        is_common_event(event) || listed.iter().any(|own| own.pmu == pmu && own.name.eq_ignore_ascii_case(event))
    };
    let plan = Plan {
        wanted: &[],
        options: &MetricOptions {
            cpu_model,
            perf_tables,
            constants: vec![("smt_on".into(), 1.0)],
            ..Default::default()
        },
        processor: Processor::default(),
        core_pmus: &Vec::from_iter(core_pmus.map(String::from)),
        nmi_watchdog: false,
        sampled: false,
        has_event: &|name| machine.encode(name).is_ok() || options.cpu_model.is_some() && is_in_table(name),
    };
    let mut rows = Vec::new();
    for offer in plan.offers()? {
        let Metric { name, perf_name, parent, unit, description, .. } = offer.metric;
        if [&name, &description].into_iter().chain(&perf_name).any(|text| glob.matches(&text.to_lowercase())) {
            rows.push(json!({
                "name": name,
                "pmu": offer.core_type,
                "perf_name": perf_name,
                "parent": parent,
                "unit": unit,
                "description": description,
                "events": Vec::from_iter(offer.events),
            }));
        }
    }
    Ok(rows)
}

fn encode(machine: &Machine, lists: &[String]) -> anyhow::Result<Vec<Value>> {
    let mut rows = Vec::new();
    for list in lists {
        for name in parse_groups(list)?.concat() {
            for encoding in machine.encode(&name)? {
                let code = encoding.code;
                rows.push(json!({
                    "event": if code.kind == kind::TRACEPOINT { &encoding.name } else { &name },
                    "type": code.kind,
                    "config": format!("{:#x}", code.config),
                    "config1": format!("{:#x}", code.config1),
                    "exclude_user": code.exclude_user,
                    "exclude_kernel": code.exclude_kernel,
                    "precise_ip": code.precise_ip,
                    "config2": (code.config2 != 0).then(|| format!("{:#x}", code.config2)),
                    "pmu": encoding.pmu,
                }));
            }
        }
    }
    rows.iter_mut().filter_map(Value::as_object_mut).for_each(|row| row.retain(|_, value| !value.is_null()));
    for pmu in machine.absent_core_pmus() {
        messages::say(&format!("note: {pmu} is left out, because only its machine's sysfs numbers it; see --sysfs"));
    }
    Ok(rows)
}

fn decode(machine: &Machine, args: &DecodeArgs) -> anyhow::Result<Vec<Value>> {
    let mut rows = Vec::new();
    for text in &args.configs {
        let is_bare_hex = text.bytes().all(|digit| digit.is_ascii_hexdigit()) && parse_number(text).is_err();
        ensure!(!is_bare_hex, "{text}: write a hexadecimal code as 0x{text} or r{text}");
        let mut codes = match parse_number(text) {
            Ok(config) => vec![(None, AttrCode::new(kind::RAW, config))],
            Err(_) => machine.encode(text)?.into_iter().map(|encoding| (encoding.pmu, encoding.code)).collect(),
        };
        if args.pmu.is_some() || args.kind.is_some() {
            codes.truncate(1);
        }
        let before = rows.len();
        for (pmu, code) in &mut codes {
            (code.kind, code.config1) = (args.kind.unwrap_or(code.kind), args.config1.unwrap_or(code.config1));
            let pmu = args.pmu.as_deref().or(pmu.as_deref().filter(|_| args.kind.is_none()));
            let names = machine.decode(pmu, code)?;
            rows.extend(names.into_iter().map(|name| json!({"code": text, "event": name, "pmu": pmu})));
        }
        if let (true, Some((_, code))) = (rows.len() == before, codes.first()) {
            bail!(
                "no event of this CPU is {}; --cpu-model names another CPU, and --config1 the extra register",
                name_of_attr(code)
            );
        }
    }
    Ok(rows)
}

/// Objects as aligned columns under their keys, leaving out lists, and columns that are empty throughout.
fn columns(rows: &[Value]) -> String {
    let keys = rows.iter().filter_map(Value::as_object).flatten();
    let mut header: Map<_, _> = keys.map(|(key, _)| (key.clone(), json!(key))).collect();
    header.retain(|key, _| rows.iter().any(|row| !(row[key].is_null() || row[key].is_array())));
    let cell = |value: &Value| match value {
        Value::Null => String::new(),
        Value::Bool(set) => if *set { "yes" } else { "no" }.into(),
        Value::String(text) => printable(text).into(),
        number => number.to_string(),
    };
    let mut table = comfy_table::Table::new();
    table.load_style(comfy_table::presets::NOTHING).set_header(header.keys());
    table.add_rows(rows.iter().map(|row| header.keys().map(|key| cell(&row[key])).collect::<Vec<_>>()));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    if rows.is_empty() { String::new() } else { table.trim_fmt() + "\n" }
}
