//! Vendors' event tables: the built-in ones, or those of a `pmu-events` folder.
//!
//! A table is text, with one tab-separated [`Row`] a line. The built-in tables are one zstd frame
//! each, so a lookup inflates only its own model's, and an unused table costs nothing.

use std::collections::HashMap;
use std::ops::Range;
use std::path::{Path, PathBuf};

use super::pmu_events;
use super::vendor::is_spelled;
use crate::{Error, Result};

/// Each line holds a CPU id pattern, a model's name, and where its frame starts and ends in [`FRAMES`].
const MODELS: &str = include_str!("tables/models.tsv");
static FRAMES: &[u8] = include_bytes!("tables/events.zst");
/// Each line holds a model's name, and then a row.
const LIBPFM4_AMD: &str = include_str!("tables/libpfm4-amd.tsv");
/// The largest table has 0.5 MB.
const MAX_TABLE_BYTES: usize = 4 << 20;

/// The PMU column of a core event on a CPU with one kind of core.
pub(super) const CORE: &str = "cpu";

/// One vendor event.
#[derive(Debug, Clone, Copy)]
pub(super) struct Row<'a> {
    pub name: &'a str,
    /// The PMU's name in sysfs, without the number of an instance.
    pub pmu: &'a str,
    /// The encoding in the PMU's own terms: `event=0xc4,umask=0x20`.
    pub terms: &'a str,
    /// Comma-separated: `pebs=` Intel's level, `deprecated`, `second=` an offcore event's other code, `scale=`, `unit=`.
    notes: &'a str,
    pub description: &'a str,
}

impl<'a> Row<'a> {
    fn parse(line: &'a str) -> Self {
        let mut columns = line.split('\t');
        let mut next = || columns.next().unwrap_or_default();
        Row { name: next(), pmu: next(), terms: next(), notes: next(), description: next() }
    }

    /// A note's value, which is empty for a flag.
    pub fn note(&self, key: &str) -> Option<&'a str> {
        pairs(self.notes).find(|(name, _)| *name == key).map(|(_, value)| value)
    }

    pub fn is_core(&self) -> bool {
        self.pmu == CORE || self.pmu.starts_with("cpu_")
    }
}

/// Splits `a=1,b` into names and values.
pub(super) fn pairs(list: &str) -> impl Iterator<Item = (&str, &str)> {
    let items = list.split(',').map(str::trim).filter(|item| !item.is_empty());
    items.map(|item| item.split_once('=').map_or((item, ""), |(name, value)| (name.trim(), value.trim())))
}

/// The events of one CPU model.
#[derive(Debug, Default)]
pub(super) struct Table {
    /// The model's folder in `pmu-events`, such as `skylakex`.
    pub model: String,
    text: String,
}

impl Table {
    pub fn rows(&self) -> impl Iterator<Item = Row<'_>> {
        self.text.lines().map(Row::parse)
    }

    /// libpfm4 calls AMD's events by their titles in the manual, which Linux's tables do not have.
    pub fn libpfm4_rows(&self) -> impl Iterator<Item = Row<'_>> {
        LIBPFM4_AMD.lines().filter_map(|line| line.strip_prefix(&self.model)?.strip_prefix('\t')).map(Row::parse)
    }

    /// Whether it has an event of this name, in either spelling.
    pub fn defines(&self, name: &str) -> bool {
        let is_it =
            |line: &str| line.as_bytes().get(name.len()) == Some(&b'\t') && is_spelled(&line[..name.len()], name);
        self.text.lines().any(is_it)
    }

    /// Whether only the marked events can use PEBS. Since Goldmont Plus and Ice Lake, Linux allows it for every
    /// event (`PMU_FL_PEBS_ALL`), whatever the table marks.
    pub fn limits_precise_events(&self) -> bool {
        let families = ["nehalem", "westmere", "ivy", "haswell", "broadwell", "skylake"];
        let models = ["bonnell", "silvermont", "goldmont", "knightslanding", "sandybridge", "jaketown", "cascadelakex"];
        families.iter().any(|family| self.model.starts_with(family)) || models.contains(&self.model.as_str())
    }

    /// Whether any row holds `text`.
    pub fn mentions(&self, text: &str) -> bool {
        self.text.contains(text)
    }
}

/// A line of a map file.
#[derive(Debug, Clone)]
pub(super) struct Model {
    /// The CPU ids that it stands for.
    pub pattern: String,
    pub name: String,
    pub source: Source,
}

#[derive(Debug, Clone)]
pub(super) enum Source {
    Frame(Range<usize>),
    /// The architecture's folder, and the model's within it.
    Folder(PathBuf, PathBuf),
}

impl Model {
    pub fn built_in() -> Vec<Model> {
        let parse = |line: &str| {
            let [pattern, name, start, end] = line.split('\t').collect::<Vec<_>>()[..] else { return None };
            let source = Source::Frame(start.parse().ok()?..end.parse().ok()?);
            Some(Model { pattern: pattern.into(), name: name.into(), source })
        };
        MODELS.lines().filter_map(parse).collect()
    }

    pub fn table(&self) -> Result<Table> {
        let text = match &self.source {
            Source::Frame(range) => {
                let bytes = zstd::bulk::decompress(&FRAMES[range.clone()], MAX_TABLE_BYTES).map_err(Error::Read)?;
                String::from_utf8(bytes).expect("the generator writes text")
            }
            Source::Folder(architecture, folder) => pmu_events::read_table(architecture, folder)?,
        };
        Ok(Table { model: self.name.clone(), text })
    }
}

/// The contents of the two files in `src/events/tables`.
#[derive(Debug, Default)]
pub struct PackedTables {
    /// `models.tsv`, which maps CPU ids to tables.
    pub models: String,
    /// `events.zst`, the tables themselves.
    pub frames: Vec<u8>,
}

/// Makes the built-in tables from Linux's `tools/perf/pmu-events`, keeping the facts and dropping the prose.
pub fn pack_tables(folder: &Path) -> Result<PackedTables> {
    let mut packed = PackedTables::default();
    let mut frames: HashMap<String, Range<usize>> = HashMap::new();
    for model in pmu_events::read_models(folder)? {
        if !frames.contains_key(&model.name) {
            let line = |row: Row<'_>| [row.name, row.pmu, row.terms, row.notes].join("\t") + "\n";
            let text: String = model.table()?.rows().map(line).collect();
            let start = packed.frames.len();
            packed.frames.extend(zstd::bulk::compress(text.as_bytes(), 19).map_err(Error::output)?);
            frames.insert(model.name.clone(), start..packed.frames.len());
        }
        let Range { start, end } = frames[&model.name];
        packed.models += &format!("{}\t{}\t{start}\t{end}\n", model.pattern, model.name);
    }
    Ok(packed)
}
