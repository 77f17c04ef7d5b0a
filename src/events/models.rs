//! Loads a model's table, and packs the built-in tables. Each is one zstd frame, so an unused table costs nothing.

use std::collections::HashMap;
use std::ops::Range;
use std::path::Path;

use super::pmu_events;
use super::table::{Model, Row, Source, Table};
use crate::{Error, Result};

/// Each line holds a CPU id pattern, a model's name, and where its frame starts and ends in [`FRAMES`].
const MODELS: &str = include_str!("tables/models.tsv");
static FRAMES: &[u8] = include_bytes!("tables/events.zst");
/// The largest table has 0.5 MB.
const MAX_TABLE_BYTES: usize = 4 << 20;

pub(super) fn built_in_models() -> Vec<Model> {
    let parse = |line: &str| {
        let [pattern, name, start, end] = line.split('\t').collect::<Vec<_>>()[..] else { return None };
        let source = Source::Frame(start.parse().ok()?..end.parse().ok()?);
        Some(Model { pattern: pattern.into(), name: name.into(), source })
    };
    MODELS.lines().filter_map(parse).collect()
}

pub(super) fn table_of(model: &Model) -> Result<Table> {
    let text = match &model.source {
        Source::Frame(range) => {
            let bytes = zstd::bulk::decompress(&FRAMES[range.clone()], MAX_TABLE_BYTES).map_err(Error::Read)?;
            String::from_utf8(bytes).expect("the generator writes text")
        }
        Source::Folder(architecture, folder) => pmu_events::read_table(architecture, folder)?,
    };
    Ok(Table { model: model.name.clone(), text })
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
            let text: String = table_of(&model)?.rows().map(line).collect();
            let start = packed.frames.len();
            packed.frames.extend(zstd::bulk::compress(text.as_bytes(), 19).map_err(Error::output)?);
            frames.insert(model.name.clone(), start..packed.frames.len());
        }
        let Range { start, end } = frames[&model.name];
        packed.models += &format!("{}\t{}\t{start}\t{end}\n", model.pattern, model.name);
    }
    Ok(packed)
}
