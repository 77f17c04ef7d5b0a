//! The `.cpsession` and `.cpspec` that go with the buffers, and the buffers' file names.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::buffer::MAX_CPUS;
use crate::{Error, Result};

/// Real ones have a few hundred bytes.
const MAX_SIZE: u64 = 1 << 20;
const MAX_BUFFERS: u64 = 1_000_000;

#[derive(Debug, Deserialize)]
pub struct Session {
    pub model_name: Option<String>,
    #[serde(default = "one")]
    num_iterations: u32,
    num_traces: u32,
    output_path_prefix: String,
}

fn one() -> u32 {
    1
}

#[derive(Debug, Deserialize)]
pub struct Spec {
    pub events: Vec<SpecEvent>,
}

#[derive(Debug, Deserialize)]
pub struct SpecEvent {
    pub group_name: String,
    pub event_name: String,
    #[serde(default)]
    rate: u64,
    #[serde(default)]
    flags: Vec<String>,
}

/// A file of one or more buffers.
#[derive(Debug, Clone)]
pub struct BufferFile {
    pub path: PathBuf,
    pub iteration: u32,
    /// The CPU of its first buffer, if its name tells.
    pub cpu: Option<u32>,
}

impl BufferFile {
    /// Reads `<prefix>.<iteration>.<cpu>.cpuperf`, and gives the prefix too. Other names give none.
    pub fn named(path: &Path) -> (Self, Option<String>) {
        let parts = || {
            let mut parts = path.file_name()?.to_str()?.rsplit_once(".cpuperf")?.0.rsplitn(3, '.');
            Some((parts.next()?.parse().ok()?, parts.next()?.parse().ok()?, parts.next()?.to_string()))
        };
        match parts() {
            Some((cpu, iteration, prefix)) => {
                (BufferFile { path: path.into(), iteration, cpu: Some(cpu) }, Some(prefix))
            }
            None => (BufferFile { path: path.into(), iteration: 0, cpu: None }, None),
        }
    }

    /// Whether both names give one iteration and CPU.
    pub fn is_same_buffer(&self, other: &Self) -> bool {
        self.cpu.is_some() && (self.iteration, self.cpu) == (other.iteration, other.cpu)
    }
}

impl Session {
    pub fn recognises(head: &[u8]) -> bool {
        parse::<serde_json::Value>(head, "").is_ok_and(|json| json.get("num_traces").is_some())
    }

    pub fn parse(reader: impl Read) -> Result<Self> {
        let session: Session = parse(reader, ".cpsession")?;
        let buffers = u64::from(session.num_iterations) * u64::from(session.num_traces);
        if session.num_traces as usize > MAX_CPUS || !(1..=MAX_BUFFERS).contains(&buffers) {
            return Err(Error::Unusable(format!(
                "it must list from 1 to {MAX_BUFFERS} buffers, of at most {MAX_CPUS} CPUs"
            )));
        }
        Ok(session)
    }

    /// The prefix's folder is on the recorded device, so only its last part counts.
    pub fn prefix(&self) -> &str {
        self.output_path_prefix.rsplit(['/', '\\']).next().unwrap_or_default()
    }

    pub fn files_in(&self, folder: &Path) -> Vec<BufferFile> {
        let file = |iteration, cpu| {
            let named = |suffix| folder.join(format!("{}.{iteration}.{cpu}.cpuperf{suffix}", self.prefix()));
            let path =
                ["", ".gz", ".zst"].map(named).into_iter().find(|path| path.exists()).unwrap_or_else(|| named(""));
            BufferFile { path, iteration, cpu: Some(cpu) }
        };
        (0..self.num_iterations)
            .flat_map(|iteration| (0..self.num_traces).map(move |cpu| file(iteration, cpu)))
            .collect()
    }
}

impl Spec {
    pub fn open(path: &Path) -> Result<Self> {
        File::open(path).map_err(Error::Read).and_then(|file| parse(file, ".cpspec")).map_err(|error| match error {
            // Every total depends on the spec, so nothing can be kept if it cannot be read.
            Error::Read(cause) => Error::Unusable(cause.to_string()),
            error => error,
        })
    }

    /// The specs in `folder` that could be a recording's: the one with one of its `stems`, or else all.
    pub fn beside(folder: &Path, stems: &[&str]) -> Vec<PathBuf> {
        let entries = folder.join(".").read_dir().into_iter().flatten().flatten();
        let mut specs: Vec<PathBuf> = entries
            .map(|entry| folder.join(entry.file_name()))
            .filter(|path| is_spec(path) && path.is_file())
            .collect();
        specs.sort();
        let namesake =
            stems.iter().find_map(|stem| specs.iter().find(|path| path.file_stem().is_some_and(|own| own == *stem)));
        namesake.map(|path| vec![path.clone()]).unwrap_or(specs)
    }

    /// The event's period, or 0 if it takes no samples. Under the old timebase rule, a follower's is ignored.
    pub fn period(&self, index: usize) -> u64 {
        let event = &self.events[index];
        if index > 0 && event.has_flag("timebase0") { 0 } else { event.rate }
    }

    /// The event at whose samples the followers are read.
    pub fn timebase(&self) -> Option<usize> {
        let by_old_rule = || self.events.iter().any(|event| event.has_flag("timebase0")).then_some(0);
        self.events.iter().position(|event| event.has_flag("timebase")).or_else(by_old_rule)
    }
}

impl SpecEvent {
    /// perf's letter for the one privilege level that the event counts, unless it counts both.
    pub fn modifier(&self) -> Option<&'static str> {
        match (self.has_flag("user"), self.has_flag("os")) {
            (true, false) => Some("u"),
            (false, true) => Some("k"),
            _ => None,
        }
    }

    fn has_flag(&self, flag: &str) -> bool {
        self.flags.iter().any(|own| own.eq_ignore_ascii_case(flag))
    }
}

pub fn is_spec(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("cpspec"))
}

fn parse<T: DeserializeOwned>(reader: impl Read, what: &str) -> Result<T> {
    let text =
        encoding_rs_io::DecodeReaderBytesBuilder::new().strip_bom(true).bom_override(true).build(reader.take(MAX_SIZE));
    let json = std::io::BufReader::new(json_comments::StripComments::new(text));
    serde_json::from_reader(json).map_err(|error| Error::Unusable(format!("it is not a valid {what}: {error}")))
}
