//! Regenerates the built-in event tables from a Linux source tree.
//!
//! ```sh
//! cargo run --example generate_event_tables -- linux/tools/perf/pmu-events
//! ```

use std::fs;
use std::path::Path;

use anyhow::Context;
use cpuperf_import::events::pack_tables;

fn main() -> anyhow::Result<()> {
    let source = std::env::args_os().nth(1).context("name Linux's tools/perf/pmu-events folder")?;
    let packed = pack_tables(Path::new(&source))?;
    let tables = Path::new(env!("CARGO_MANIFEST_DIR")).join("src/events/tables");
    fs::write(tables.join("models.tsv"), packed.models)?;
    fs::write(tables.join("events.zst"), packed.frames)?;
    Ok(())
}
