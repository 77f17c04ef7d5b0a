//! Converts a recording with the library: `cargo run --example convert -- testdata/trace.bin out.pftrace`.

use std::path::PathBuf;

use anyhow::Context;
use cpuperf_import::convert::{ConvertOptions, Trace, TraceFormat};
use cpuperf_import::output::Output;
use cpuperf_import::read::{Input, ReadOptions};

fn main() -> anyhow::Result<()> {
    let mut paths = std::env::args_os().skip(1).map(PathBuf::from);
    let (recording, trace_path) = paths.next().zip(paths.next()).context("give a recording and the trace to write")?;
    let mut input = Input::open(recording);
    let options =
        ConvertOptions { format: TraceFormat::of_path(&trace_path).unwrap_or_default(), ..Default::default() };

    let mut trace = Trace::new(Output::create(&trace_path, &input.files())?, options)?;
    let mut converter = trace.converter(None, input.path());
    let notes = input.read(&ReadOptions::default(), &mut converter)?;
    let totals = converter.finish()?;
    let (output, contents) = trace.finish()?;
    output.commit()?;

    for note in notes.iter().chain(&totals.notes) {
        eprintln!("{:?}: {:?}", note.severity, note.message);
    }
    println!("{} points and {} samples of {} events", contents.points, contents.samples, totals.events.len());
    Ok(())
}
