//! A vendor's events for one CPU model. A table is text, with one tab-separated [`Row`] a line.

use std::ops::Range;
use std::path::PathBuf;

use super::syntax::{is_spelled, pairs};

/// Each line holds a model's name, and then a row.
const LIBPFM4_AMD: &str = include_str!("tables/libpfm4-amd.tsv");

/// The PMU column of a core event on a CPU with one core type.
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
    pub notes: &'a str,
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

/// The events of one CPU model.
#[derive(Debug, Default)]
pub(super) struct Table {
    /// The model's folder in `pmu-events`, such as `skylakex`.
    pub model: String,
    pub text: String,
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
    /// The model's bytes among the built-in tables.
    Frame(Range<usize>),
    /// The architecture's folder, and the model's within it.
    Folder(PathBuf, PathBuf),
}
