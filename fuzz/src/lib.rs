//! What the fuzz targets do with a recording.

use std::io::{self, Cursor};

use cpuperf_import::Result;
use cpuperf_import::branches::{BranchCollector, BranchOptions};
use cpuperf_import::convert::{ConvertOptions, Trace, TraceFormat};
use cpuperf_import::read::{Input, Period, ReadOptions};
use cpuperf_import::record::{Sink, Split};
use cpuperf_import::symbols::SymbolOptions;
use cpuperf_import::tally::{Collector, Ranking, Tally};
use cpuperf_import::track::TrackOptions;

pub fn is_perf_data(bytes: &[u8]) -> bool {
    bytes.starts_with(b"PERFILE2") || bytes.starts_with(b"2ELIFREP")
}

pub fn is_fuchsia(bytes: &[u8]) -> bool {
    bytes.starts_with(&[0, 0])
}

/// Tallies, converts and dumps a recording. Errors are fine; panics, hangs and huge allocations are not.
///
/// Its length picks the flags, so that any real recording is a seed.
pub fn exercise(bytes: &[u8]) {
    let choice = bytes.len() / 8;
    let mut track = TrackOptions {
        by: [None, Some(Split::Thread), None, Some(Split::Process), Some(Split::Core)][choice % 5],
        ..TrackOptions::default()
    };
    if choice % 7 < 2 {
        (track.selection.from, track.selection.to) = (Some(1_000_000), Some(200_000_000));
        track.bucket = Some(10_000_000 * (choice as u64 % 7));
    }
    let format = [TraceFormat::Perfetto, TraceFormat::FuchsiaChrome, TraceFormat::Csv][choice % 3];
    let _ = tally(bytes, track.clone());
    let _ = convert(bytes, ConvertOptions { format, track, symbols: no_symbols(), ..ConvertOptions::default() });
    let _ = branches(bytes);
    let _ = input(bytes).dump(&ReadOptions::default(), &mut io::sink());
}

/// Paths in a recording must not make the fuzzer read this machine's files.
fn no_symbols() -> SymbolOptions {
    SymbolOptions { enabled: false, ..SymbolOptions::default() }
}

fn input(bytes: &[u8]) -> Input {
    Input::from_reader("input", Cursor::new(bytes.to_vec()))
}

fn read(bytes: &[u8], sink: &mut dyn Sink) -> Result<()> {
    let period = (bytes.len() % 11 > 0).then_some(Period { event: None, occurrences: 10_000 });
    input(bytes).read(&ReadOptions { periods: period.into_iter().collect(), ..ReadOptions::default() }, sink).map(drop)
}

fn tally(bytes: &[u8], track: TrackOptions) -> Result<()> {
    let mut collector = Collector::new("input", track);
    read(bytes, &mut collector)?;
    let mut tally = collector.finish()?.0;
    tally.derive_metrics(&[])?;
    Tally::from_json(tally.to_json().as_bytes()).expect("a saved tally can be read back");
    tally.to_table(&Ranking::default()).map(drop)
}

fn convert(bytes: &[u8], options: ConvertOptions) -> Result<()> {
    let mut trace = Trace::new(io::sink(), options)?;
    let mut converter = trace.converter(None, None);
    read(bytes, &mut converter)?;
    for event in converter.finish()?.events {
        assert_eq!(event.per_lane.iter().map(|(_, share)| share).sum::<u64>(), event.total);
    }
    trace.finish().map(drop)
}

fn branches(bytes: &[u8]) -> Result<()> {
    let mut collector = BranchCollector::new(BranchOptions { symbols: no_symbols(), ..BranchOptions::default() });
    read(bytes, &mut collector)?;
    collector.finish().map(drop)
}
