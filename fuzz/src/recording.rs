//! The commands that read one recording.

use std::io;
use std::num::{NonZeroU64, NonZeroUsize};
use std::sync::LazyLock;

use cpuperf_import::Result;
use cpuperf_import::branches::{BranchCollector, BranchOptions, Focus, Order};
use cpuperf_import::convert::{ConvertOptions, Trace, TraceFormat};
use cpuperf_import::read::{Input, Period, ReadOptions};
use cpuperf_import::record::{Record, Sink, Split};
use cpuperf_import::select::Selection;
use cpuperf_import::symbols::SymbolOptions;
use cpuperf_import::tally::By;
use cpuperf_import::tally::{Collector, Merger, Ranking, Tally, tally_moments};
use cpuperf_import::track::{EventTracker, Moments, TrackOptions};
use cpuperf_import::values::{Field, ValueCollector, ValueOptions};
use cpuperf_import::waits::WaitCollector;

use crate::{Choices, assert_json, assert_plain};

const MILLISECOND: u64 = 1_000_000;

static BY_NAME: LazyLock<Selection> = LazyLock::new(|| {
    let patterns = |text: &str| vec![text.parse().unwrap()];
    Selection { events: patterns("*c*"), threads: patterns("*e*"), ..Selection::default() }
});

struct Job<'a> {
    open: &'a dyn Fn() -> Input,
    read: ReadOptions,
    track: TrackOptions,
    choices: Choices,
}

/// Runs one command on a recording.
pub fn exercise(mut choices: Choices, open: &dyn Fn() -> Input) {
    let command: fn(Job) -> Result<()> = choices.pick([convert, tally, waits, blocks, moments, branches, values, dump]);
    let by = choices.pick([None, Some(Split::Thread), Some(Split::Process), Some(Split::Core)]);
    let window = Selection { from: Some(MILLISECOND), to: Some(200 * MILLISECOND), ..Selection::default() };
    let first_cpus = Selection { cpus: vec![0..=1], ..Selection::default() };
    let selection = choices.pick([None, Some(BY_NAME.clone()), Some(window), Some(first_cpus)]).unwrap_or_default();
    // Without a window, a wild time would make millions of buckets, which is allowed but slow.
    let bucket = choices.pick([None, Some(0), selection.to.map(|_| 10 * MILLISECOND), None]);
    let periods = choices.pick([vec![Period { event: None, occurrences: 10_000 }], vec![]]);
    let measured_to = choices.pick([None, None, None, Some(5_000 * MILLISECOND)]);
    let track = TrackOptions { by, bucket, selection, measured_to, measured_from: None };
    let _ = command(Job { open, read: ReadOptions { periods, ..ReadOptions::default() }, track, choices });
}

/// A recording's totals, as `check` reads them.
pub fn tally_of(bytes: &[u8]) -> Result<Tally> {
    let mut collector = Collector::new("input", TrackOptions::default());
    Input::from_reader("input", io::Cursor::new(bytes.to_vec())).read(&ReadOptions::default(), &mut collector)?;
    merged(collector)
}

fn merged(collector: Collector) -> Result<Tally> {
    let mut merger = Merger::default();
    merger.add(collector.finish()?.0)?;
    merger.finish()
}

/// Paths in a recording must not make the fuzzer read this machine's files.
fn no_symbols() -> SymbolOptions {
    SymbolOptions { enabled: false, ..SymbolOptions::default() }
}

fn convert(mut job: Job) -> Result<()> {
    use TraceFormat::{Chrome, Csv, FuchsiaChrome, Perfetto};
    let format = job.choices.pick([Perfetto, Chrome, FuchsiaChrome, Csv]);
    let (align, fit) = job.choices.pick([(false, false), (true, true)]);
    let options = ConvertOptions { format, align, fit, track: job.track, symbols: no_symbols(), ..Default::default() };
    let mut trace = Trace::new(Vec::new(), options)?;
    let mut converter = trace.converter(None, None);
    (job.open)().read(&job.read, &mut converter)?;
    for event in converter.finish()?.events {
        assert_eq!(event.per_lane.iter().map(|(_, share)| share).sum::<u64>(), event.total);
    }
    let (bytes, _) = trace.finish()?;
    match format {
        Perfetto => {}
        Csv => assert_plain(str::from_utf8(&bytes).unwrap()),
        Chrome | FuchsiaChrome => assert_json(&bytes),
    }
    Ok(())
}

/// A closure takes records one by one, and so must give what the quick way in blocks gives.
fn blocks(job: Job) -> Result<()> {
    let totals = |in_blocks: bool| -> Result<String> {
        let options = ConvertOptions { track: job.track.clone(), symbols: no_symbols(), ..ConvertOptions::default() };
        let mut trace = Trace::new(io::sink(), options)?;
        let mut converter = trace.converter(None, None);
        match in_blocks {
            true => (job.open)().read(&job.read, &mut converter)?,
            false => (job.open)().read(&job.read, &mut |record: Record<'_>| converter.record(record))?,
        };
        let tracked = converter.finish()?;
        Ok(format!("{:?}", (tracked.events, tracked.diagnostics, tracked.span)))
    };
    assert_eq!(totals(true).ok(), totals(false).ok());
    Ok(())
}

fn tally(mut job: Job) -> Result<()> {
    let mut collector = Collector::new("input", TrackOptions { bucket: None, ..job.track });
    if let Some(split) = job.choices.pick([None, None, Some(By::Function), Some(By::Module)]) {
        collector = collector.by_code(split, no_symbols())?;
    }
    (job.open)().read(&job.read, &mut collector)?;
    let mut tally = merged(collector)?;
    tally.derive_metrics(&Default::default())?;
    report(&tally, job.choices)
}

fn moments(mut job: Job) -> Result<()> {
    let width = job.track.bucket.filter(|&width| width > 0).unwrap_or(u64::MAX / 1000);
    let mut tracker = EventTracker::new(TrackOptions { bucket: Some(width), ..job.track }, Moments::new(width));
    (job.open)().read(&job.read, &mut tracker)?;
    let (tracked, moments) = tracker.finish()?;
    let sort = job.choices.pick([None, Some("IPC"), Some("CPUs utilized"), Some("cycles")]).map(String::from);
    let (tally, _) = tally_moments(
        "input",
        (tracked, moments.into_moments()),
        &Default::default(),
        &Ranking { sort, ..Ranking::default() },
    )?;
    report(&tally, job.choices)
}

fn report(tally: &Tally, mut choices: Choices) -> Result<()> {
    match choices.pick(["json", "table", "markdown", "csv", "github", "bencher"]) {
        "json" => drop(Tally::from_json(tally.to_json().as_bytes()).expect("a saved tally can be read back")),
        "table" => assert_plain(&tally.to_table(&Ranking::default())?),
        "markdown" => assert_plain(&tally.to_markdown(&Ranking::default())?),
        "csv" => assert_plain(&tally.to_csv()),
        "github" => assert_json(tally.to_github_benchmark(false).as_bytes()),
        _ => assert_json(tally.to_bencher(false).as_bytes()),
    }
    Ok(())
}

fn branches(mut job: Job) -> Result<()> {
    let (raw, selection) = (job.choices.pick([false, true]), job.track.selection);
    let focus = Focus { ranges: job.choices.pick([vec![], vec![0..=u32::MAX.into()]]), symbols: Vec::new() };
    let mut collector = BranchCollector::new(BranchOptions { raw, focus, selection, symbols: no_symbols() });
    (job.open)().read(&job.read, &mut collector)?;
    let order = job.choices.pick([Order::Count, Order::Mispredicted, Order::Cycles]);
    let mut profile = collector.finish()?;
    assert_plain(&profile.report(order, Some(10))?.to_text());
    profile.notes();
    Ok(())
}

fn values(mut job: Job) -> Result<()> {
    let mut collector = ValueCollector::new(ValueOptions {
        field: job.choices.pick([Field::Address, Field::Line, Field::Page, Field::Latency]),
        line_size: NonZeroU64::new(64).unwrap(),
        page_size: NonZeroU64::new(4096).unwrap(),
        max_values: NonZeroUsize::new(4).unwrap(),
        raw: job.choices.pick([false, true]),
        selection: job.track.selection,
        symbols: no_symbols(),
    });
    (job.open)().read(&job.read, &mut collector)?;
    assert_plain(&collector.finish(Some(10))?.0.to_text(3));
    Ok(())
}

fn waits(mut job: Job) -> Result<()> {
    let top = job.choices.pick([1, 10, usize::MAX]);
    let mut collector = WaitCollector::new(job.track.selection, no_symbols(), top);
    (job.open)().read(&job.read, &mut collector)?;
    let (report, _) = collector.into_report()?;
    assert_plain(&report.to_text(top));
    assert_json(&serde_json::to_vec(&report).unwrap());
    Ok(())
}

fn dump(job: Job) -> Result<()> {
    let mut text = Vec::new();
    (job.open)().dump(&job.read, &mut text)?;
    assert_plain(str::from_utf8(&text).unwrap());
    Ok(())
}
