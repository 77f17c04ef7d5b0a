//! Profiles each side of `compare` once, to explain a broken limit.

use tempfile::NamedTempFile;

use crate::cli::explain;
use crate::cli::tally::load::Recordings;
use crate::events::Machine;
use crate::live::{CallGraph, Interrupt, Rate, RecordOptions, Recorder, Simulator, Target};
use crate::read::{Input, ReadOptions};
use crate::symbols::SymbolOptions;
use crate::tally::diff::Side;
use crate::tally::gate::Finding;
use crate::track::TrackOptions;

/// A short command needs a high rate to have enough samples.
const CLOCK_FREQUENCY: u64 = 10_000;
/// Any other event gets the period that gives HEAD about this many samples.
const SAMPLES_WANTED: f64 = 20_000.0;

pub fn simulated(simulator: &Simulator<'_>, target: &Target, interrupt: &Interrupt) -> Option<Side> {
    let run = simulator.run(target, Some(interrupt)).ok().filter(|run| run.ending.exit_status == Some(0))?;
    read(Input::of_valgrind_run("Callgrind's files", run.files().ok()?))
}

/// Samples the event whose limit was broken, or else the nearest that can be sampled.
pub fn sampled(machine: &Machine, target: &Target, finding: &Finding, interrupt: &Interrupt) -> Option<Side> {
    let count = finding.head?.typical.to_f64();
    let own = match (&*finding.name, &finding.unit) {
        // Memory grows by page faults.
        ("max-rss", _) => Some(("page-faults", Rate::Period(1))),
        (name, None) => Some((name, Rate::Period((count / SAMPLES_WANTED).max(1.0) as u64))),
        (_, Some(_)) => None,
    };
    let open = |(event, rate): (&str, Rate)| {
        let call_graph = Some(CallGraph::FramePointers);
        let options =
            RecordOptions { events: vec![event.into()], rate: Some(rate), call_graph, ..RecordOptions::default() };
        Recorder::open(machine, target, options).ok()
    };
    let recorder = own.and_then(open).or_else(|| open(("cpu-clock", Rate::Frequency(CLOCK_FREQUENCY))))?;
    let file = NamedTempFile::new().ok()?;
    recorder.run(Some(interrupt), file.as_file()).ok().filter(|run| run.ending.exit_status == Some(0))?;
    read(Input::open(file.path()))
}

fn read(input: Input) -> Option<Side> {
    let profiling = explain::profiling(TrackOptions::default(), SymbolOptions::default());
    Recordings::of(vec![input]).profile(&ReadOptions::default(), &profiling).ok()
}
