//! Reads Linux's `tools/perf/pmu-events` folder into tables.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use encoding_rs_io::DecodeReaderBytes;
use serde_json::{Map, Value};

use super::cpuid::CpuId;
use super::syntax::parse_number;
use super::table::{CORE, Model, Source};
use crate::{Error, Result, setting};

/// The largest file in Linux 7.3 has under 2 MB.
const MAX_FILE_BYTES: u64 = 32 << 20;

/// JSON keys that hold a field of the encoding, and the field's name in sysfs.
const FIELDS: [(&str, &str); 15] = [
    ("ConfigCode", "config"),
    ("EventidCode", "eventid"),
    ("UMask", "umask"),
    ("CounterMask", "cmask"),
    ("Invert", "inv"),
    ("EdgeDetect", "edge"),
    ("AnyThread", "any"),
    ("PortMask", "ch_mask"),
    ("FCMask", "fc_mask"),
    ("NodeType", "type"),
    ("RdWrMask", "rdwrmask"),
    ("EnAllCores", "enallcores"),
    ("EnAllSlices", "enallslices"),
    ("SliceId", "sliceid"),
    ("ThreadMask", "threadmask"),
];

/// Intel numbers its fixed counters' events apart. The kernel wants the codes that general counters use.
const FIXED: [(&str, &str); 5] = [
    ("INST_RETIRED.ANY", "event=0xc0"),
    ("CPU_CLK_UNHALTED.THREAD", "event=0x3c"),
    ("CPU_CLK_UNHALTED.CORE", "event=0x3c"),
    ("CPU_CLK_UNHALTED.THREAD_ANY", "event=0x3c,any=0x1"),
    ("CPU_CLK_UNHALTED.REF", "event=0x0,umask=0x3"),
];

/// Units whose PMU is not simply `uncore_` and the unit in lower case.
const UNITS: [(&str, &str); 10] = [
    ("CBO", "uncore_cbox"),
    ("HAC_CBO", "uncore_hac_cbox"),
    ("SBO", "uncore_sbox"),
    ("QPI LL", "uncore_qpi"),
    ("UPI LL", "uncore_upi"),
    ("iMPH-U", "uncore_arb"),
    ("L3PMC", "amd_l3"),
    ("DFPMC", "amd_df"),
    ("UMCPMC", "amd_umc"),
    ("core", CORE),
];

struct Entry(Map<String, Value>);

/// The x86 and Arm models of `folder`, which is `pmu-events`, its `arch`, or one architecture's folder.
pub(super) fn read_models(folder: &Path) -> Result<Vec<Model>> {
    let architectures = ["arch/x86", "arch/arm64", "x86", "arm64", ""].map(|inner| folder.join(inner));
    let mut models = Vec::new();
    for architecture in architectures.iter().filter(|folder| folder.join("mapfile.csv").is_file()) {
        let path = architecture.join("mapfile.csv");
        let text = read_text(&path)?;
        let mut reader = csv::ReaderBuilder::new();
        let reader = reader.has_headers(false).flexible(true).comment(Some(b'#')).trim(csv::Trim::All);
        for row in reader.from_reader(text.as_bytes()).records() {
            let row = row.map_err(|cause| unusable(&path, cause))?;
            if let (Some(pattern), Some(inner), Some("core")) = (row.get(0), row.get(2), row.get(3)) {
                let name = inner.rsplit('/').next().unwrap_or(inner).into();
                let source = Source::Folder(architecture.clone(), architecture.join(inner));
                models.push(Model { pattern: pattern.into(), name, source });
            }
        }
    }
    if models.is_empty() {
        let cause = "found no mapfile.csv with rows of `ID,VERSION,FOLDER,core`; name Linux's tools/perf/pmu-events";
        return Err(unusable(folder, cause));
    }
    Ok(models)
}

/// The table of the model in `folder`, sorted by name.
pub(super) fn read_table(architecture: &Path, folder: &Path) -> Result<String> {
    let standard = standard_entries(architecture)?;
    let mut lines = BTreeMap::new();
    for path in json_files(folder)? {
        for entry in read_entries(&path)?.into_iter().map(|entry| entry.completed(&standard)) {
            let Some(name) = entry.text("EventName") else { continue };
            let terms = entry.terms(name).map_err(|cause| unusable(&path, format!("{name}: {cause}")))?;
            let description = entry.text("BriefDescription").or(entry.text("PublicDescription")).unwrap_or_default();
            let pmu = entry.pmu();
            let columns = [name, &pmu, &terms, &entry.notes(), description];
            let line = columns.map(|column| column.replace(['\t', '\r', '\n'], " ")).join("\t") + "\n";
            // Performance cores come first, as their PMU does.
            lines.insert((name.to_ascii_uppercase(), pmu != "cpu_core", pmu), line);
        }
    }
    Ok(lines.into_values().collect())
}

/// The events and metrics that the architecture defines, and that Arm's models refer to, by name in upper case.
fn standard_entries(architecture: &Path) -> Result<HashMap<String, Entry>> {
    let mut standard = HashMap::new();
    for path in json_files(architecture)? {
        for entry in read_entries(&path)? {
            let name = entry.text("EventName").or(entry.text("MetricName")).map(str::to_ascii_uppercase);
            standard.extend(name.map(|name| (name, entry)));
        }
    }
    Ok(standard)
}

/// The definitions of metrics at `path`: the output of `perf list -j`, one model's folder, or all of `pmu-events`.
pub(crate) fn read_metric_entries(path: &Path, cpu: Option<&CpuId>) -> Result<Vec<Map<String, Value>>> {
    let (mut files, mut standard) = (vec![path.to_owned()], HashMap::new());
    if path.is_dir() {
        let (architecture, folder) = folders_of_model(path, cpu)?;
        files = json_files(&folder)?;
        files.extend(Some(architecture.join("../common/common/metrics.json")).filter(|common| common.is_file()));
        standard = standard_entries(&architecture)?;
    }
    let mut metrics = Vec::new();
    for file in files {
        let entries = read_entries(&file)?.into_iter().map(|entry| entry.completed(&standard));
        metrics.extend(entries.filter(|entry| entry.0.contains_key("MetricExpr")).map(|entry| entry.0));
    }
    if metrics.is_empty() {
        return Err(unusable(
            path,
            "it defines no metrics; name Linux's tools/perf/pmu-events, or the output of `perf list -j`",
        ));
    }
    Ok(metrics)
}

/// The architecture's folder and the model's. `path` is either the model's, or has the map files that find it.
fn folders_of_model(path: &Path, cpu: Option<&CpuId>) -> Result<(PathBuf, PathBuf)> {
    let models = match read_models(path) {
        Err(_) if !json_files(path)?.is_empty() => {
            let architecture = path.ancestors().find(|folder| folder.join("mapfile.csv").is_file());
            return Ok((architecture.unwrap_or(path).into(), path.into()));
        }
        models => models?,
    };
    let unknown =
        format!("it has the metrics of many CPUs, and the recording names none; {} does", setting("cpu_model"));
    let cpu = cpu.ok_or_else(|| unusable(path, unknown))?;
    match models.into_iter().find(|model| cpu.matches(&model.pattern)).map(|model| model.source) {
        Some(Source::Folder(architecture, folder)) => Ok((architecture, folder)),
        _ => Err(unusable(path, format!("it has no table for the CPU {cpu}"))),
    }
}

impl Entry {
    /// The entry with the keys of the standard one that it refers to, if any.
    fn completed(mut self, standard: &HashMap<String, Entry>) -> Self {
        if let Some(base) = self.text("ArchStdEvent").and_then(|name| standard.get(&name.to_ascii_uppercase())) {
            base.0.iter().for_each(|(key, value)| _ = self.0.entry(key).or_insert(value.clone()));
        }
        self
    }

    fn text(&self, key: &str) -> Option<&str> {
        self.0.get(key)?.as_str()
    }

    /// A field's number. Where it lists alternatives, as offcore events do, the first.
    fn number(&self, key: &str) -> Result<Option<u64>> {
        let parse = |value: &Value| match value {
            Value::String(text) => parse_number(text.split(',').next().unwrap_or_default()),
            other => parse_number(&other.to_string()),
        };
        self.0.get(key).map(parse).transpose().map_err(|cause| Error::Unusable(format!("{key}: {cause}")))
    }

    fn pmu(&self) -> String {
        let Some(unit) = self.text("Unit") else { return CORE.into() };
        match UNITS.iter().find(|(name, _)| *name == unit) {
            Some((_, pmu)) => (*pmu).into(),
            None if unit.starts_with("cpu") || unit.contains(',') => unit.into(),
            None => format!("uncore_{}", unit.to_ascii_lowercase()),
        }
    }

    fn terms(&self, name: &str) -> Result<String> {
        // A table need not say which counters an event can use.
        let is_fixed = self.text("Counter").is_none_or(|counter| counter.starts_with("Fixed"));
        if let Some((_, terms)) = FIXED.iter().find(|(fixed, _)| is_fixed && *fixed == name) {
            return Ok((*terms).into());
        }
        let mut terms = Vec::new();
        if !self.0.contains_key("ConfigCode") && !self.0.contains_key("EventidCode") {
            let code = self.number("EventCode")?.unwrap_or(0) | self.number("ExtSel")?.unwrap_or(0) << 8;
            terms.push(format!("event={code:#x}"));
        }
        for (key, term) in FIELDS {
            terms.extend(self.number(key)?.filter(|&value| value != 0).map(|value| format!("{term}={value:#x}")));
        }
        terms.extend(self.text("Filter").map(String::from));
        let register = match self.number("MSRIndex")? {
            None | Some(0) => return Ok(terms.join(",")),
            Some(0x1a6 | 0x1a7 | 0x3e0..=0x3e3) => "offcore_rsp",
            Some(0x3f6) => "ldlat",
            Some(0x3f7) => "frontend",
            Some(_) => "config1",
        };
        terms.push(format!("{register}={:#x}", self.number("MSRValue")?.unwrap_or(0)));
        Ok(terms.join(","))
    }

    fn notes(&self) -> String {
        let mut notes = Vec::new();
        notes.extend(self.text("PEBS").filter(|&level| level != "0").map(|level| format!("pebs={level}")));
        notes.extend((self.text("Deprecated") == Some("1")).then(|| "deprecated".into()));
        let second = self.text("EventCode").and_then(|codes| parse_number(codes.split_once(',')?.1).ok());
        notes.extend(second.map(|code| format!("second={code:#x}")));
        // `7.11E-06Bytes`: the unit begins after the last digit.
        if let Some(text) = self.text("ScaleUnit") {
            let (scale, unit) = text.split_at(text.rfind(|c: char| c.is_ascii_digit()).map_or(0, |last| last + 1));
            notes.push(format!("scale={scale},unit={unit}"));
        }
        notes.join(",")
    }
}

fn json_files(folder: &Path) -> Result<Vec<PathBuf>> {
    let paths = folder.read_dir().and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<PathBuf> = paths.map_err(|cause| unusable(folder, cause))?;
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "json") && path.is_file());
    paths.sort();
    Ok(paths)
}

fn read_entries(path: &Path) -> Result<Vec<Entry>> {
    // The names of metric groups are an object, and hold no events.
    if path.ends_with("metricgroups.json") {
        return Ok(Vec::new());
    }
    // `perf list -j` leaves the line breaks and tabs of its descriptions unescaped.
    let text = read_text(path)?;
    let mended = |cause| serde_json::from_str(&text.replace(['\n', '\r', '\t'], " ")).map_err(|_| cause);
    let entries: Vec<_> = serde_json::from_str(&text).or_else(mended).map_err(|cause| unusable(path, cause))?;
    Ok(entries.into_iter().map(Entry).collect())
}

fn read_text(path: &Path) -> Result<String> {
    let decoded = File::open(path).map(|file| DecodeReaderBytes::new(file).take(MAX_FILE_BYTES));
    let text = decoded.and_then(io::read_to_string).map_err(|cause| unusable(path, cause))?;
    if text.len() as u64 == MAX_FILE_BYTES {
        return Err(unusable(path, format!("it reaches the limit of {} MiB", MAX_FILE_BYTES >> 20)));
    }
    Ok(text.trim_start_matches('\u{feff}').into())
}

fn unusable(path: &Path, cause: impl ToString) -> Error {
    Error::Unusable(cause.to_string()).in_file(&path.display().to_string())
}
