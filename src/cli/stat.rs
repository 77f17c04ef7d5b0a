//! The `stat` command.
#![cfg_attr(not(target_os = "linux"), allow(dead_code, reason = "the flags are parsed, and then refused"))]

use std::path::PathBuf;

use anyhow::ensure;

use super::measure::{TargetFlags, parse_milliseconds};
use super::tally::ReportFlags;
use crate::record::Nanos;

const EXAMPLES: &str = "\
Examples:
  cpuperf-import stat -- ./app
  cpuperf-import stat -e instructions:u,page-faults -r 5 --warmup 1 --no-aslr -o head.json -- ./app
  cpuperf-import stat -I 10ms --trace app.pftrace -- ./app
  cpuperf-import stat --topdown=2 -- ./app
  cpuperf-import stat --simulate -- ./app
  cpuperf-import stat -p 1234 -- sleep 10

It exits with the command's status if that fails.";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    target: TargetFlags,
    /// Also count the data caches; twice, the instruction cache and the TLBs; three times, prefetches
    #[arg(short, long, action = clap::ArgAction::Count)]
    detailed: u8,
    /// Count what top-down analysis needs on this CPU, down to this level [default: 1]
    #[arg(long, value_name = "LEVEL", num_args = 0..=1, require_equals = true, default_missing_value = "1", value_parser = clap::value_parser!(u8).range(1..=6))]
    topdown: Option<u8>,
    /// Count what these metrics need; `events list --metrics` names them
    #[arg(short = 'M', long = "metrics", value_name = "NAME,...", value_delimiter = ',')]
    metric_names: Vec<String>,
    /// Run COMMAND this many times, and keep each run's figures
    #[arg(short, long, value_name = "N", default_value_t = 1, requires = "command", value_parser = clap::value_parser!(u32).range(1..))]
    repeat: u32,
    /// Run COMMAND this many times first, without counting
    #[arg(short, long, value_name = "N", default_value_t = 0, requires = "command")]
    warmup: u32,
    /// Name the result as one case of a suite
    #[arg(long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    case: Option<String>,
    /// Read the counters this often, such as 10ms; without --trace, the report lists the intervals
    #[arg(short = 'I', long, value_name = "TIME", value_parser = parse_interval)]
    interval: Option<Nanos>,
    /// Also write a timeline: .pftrace, .json or .csv [default interval: 10ms]
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// Count instructions under Valgrind, for a machine without hardware counters
    #[arg(long, requires = "command", conflicts_with_all = ["pids", "tids", "all_cpus", "cpus", "cgroup", "delay", "detailed", "topdown", "metric_names", "interval", "trace"])]
    simulate: bool,
    #[command(flatten)]
    report: ReportFlags,
}

fn parse_interval(text: &str) -> anyhow::Result<Nanos> {
    let interval = parse_milliseconds(text)?;
    ensure!(interval >= 1_000_000, "the least interval is 1ms");
    Ok(interval)
}

#[cfg(target_os = "linux")]
pub use linux::run;

#[cfg(not(target_os = "linux"))]
pub fn run(_: Args) -> anyhow::Result<super::Outcome> {
    super::measure::needs_linux("stat")
}

#[cfg(target_os = "linux")]
mod linux {
    use anyhow::{Context, ensure};

    use crate::cli::metric_flags::RecordedCpuFlags;
    use crate::cli::{Outcome, convert, messages};
    use crate::convert::{ConvertOptions, Trace, TraceFormat};
    use crate::live::{Ending, Interrupt, Simulator, Stat, StatOptions, WantedMetrics};
    use crate::output::Output;
    use crate::record::{Nanos, Record, Sink};
    use crate::tally::{Collector, Merger, tally_moments};
    use crate::track::{EventTracker, Moments, TrackOptions};

    const NAME: &str = "stat";
    const TRACE_INTERVAL: Nanos = 10_000_000;

    pub fn run(args: super::Args) -> anyhow::Result<Outcome> {
        if args.simulate {
            return simulate(args);
        }
        let super::Args { target: flags, repeat: repeats, warmup: warmups, case, interval, trace, mut report, .. } =
            args;
        let lists_intervals = interval.is_some() && trace.is_none();
        ensure!(!lists_intervals || case.is_none(), "a suite holds no intervals, so -I with --case needs --trace");
        let interval = interval.or(trace.as_ref().map(|_| TRACE_INTERVAL));
        let (machine, target, interrupt) = (flags.machine()?, flags.target(), Interrupt::catch()?);
        report.metrics.set_cpu(RecordedCpuFlags { cpu_model: None, pmu_events: flags.tables.pmu_events.clone() });
        let wanted = WantedMetrics {
            topdown: args.topdown,
            names: args.metric_names,
            options: report.metrics.options(),
            sampled: false,
        };
        let events = [flags.events.clone(), wanted.event_lists(&machine, &target)?].concat();
        let options = StatOptions { events, detail: args.detailed, interval, repeats, warmups, case };
        let stat = Stat::open(&machine, &target, options)?;
        report.rehearse(&stat.events())?;
        let output = report.open(&flags.inputs())?;
        messages::notes(NAME, stat.notes());

        let mut collector = Collector::new(NAME, TrackOptions::default());
        let (ending, (mut tally, notes)) = match (trace, interval) {
            (Some(path), _) => {
                let format =
                    TraceFormat::of_path(&path).context("--trace needs a name that ends in .pftrace, .json or .csv")?;
                let timeline = Output::create(&path, &flags.inputs())?;
                ensure!(!timeline.replaces_the_same_file_as(&output), "--trace and -o name the same file");
                let options = ConvertOptions { format, metrics: report.metrics.options(), ..ConvertOptions::default() };
                let mut trace = Trace::new(timeline, options)?;
                let mut converter = trace.converter(None, None);
                let mut both = |record: Record<'_>| collector.record(record).and_then(|()| converter.record(record));
                let ending = stat.run(Some(&interrupt), &mut both)?;
                let tracked = converter.finish()?;
                let (timeline, contents) = trace.finish()?;
                timeline.commit()?;
                messages::say(&convert::summary(&path, format, &contents, [&tracked].into_iter()));
                (ending, collector.finish()?)
            }
            (None, Some(width)) => {
                let options = TrackOptions { bucket: interval, ..TrackOptions::default() };
                let mut tracker = EventTracker::new(options, Moments::new(width));
                let ending = stat.run(Some(&interrupt), &mut tracker)?;
                let (tracked, moments) = tracker.finish()?;
                (
                    ending,
                    tally_moments(
                        NAME,
                        (tracked, moments.into_moments()),
                        &report.metrics.options(),
                        &report.ranking(),
                    )?,
                )
            }
            (None, None) => (stat.run(Some(&interrupt), &mut collector)?, collector.finish()?),
        };
        // No recording is left to zoom in on.
        tally.moments.iter_mut().for_each(|moment| moment.zoom.clear());
        report.write(&mut tally, output)?;
        let untold = ending.notes.iter().filter(|note| !notes.contains(note));
        let complete = messages::notes(NAME, &notes.iter().chain(untold).cloned().collect::<Vec<_>>());
        Ok(Outcome::of_measurement(&ending, complete))
    }

    fn simulate(args: super::Args) -> anyhow::Result<Outcome> {
        let (machine, target, interrupt) = (args.target.machine()?, args.target.target(), Interrupt::catch()?);
        let simulator = Simulator::new(&machine, &args.target.events)?;
        let output = args.report.open(&args.target.inputs())?;
        let (mut merger, mut ending) = (Merger::default(), Ending::default());
        for run in 0..args.warmup.saturating_add(args.repeat) {
            let tally;
            (tally, ending) = simulator.measure(&target, Some(&interrupt))?;
            ensure!(!ending.interrupted, "interrupted, so nothing was counted");
            let has_failed = ending.exit_status != Some(0);
            if run >= args.warmup || has_failed {
                merger.add(if let Some(case) = &args.case { tally.into_case(case) } else { tally })?;
            }
            if has_failed {
                break;
            }
        }
        let mut tally = merger.finish()?;
        args.report.write(&mut tally, output)?;
        messages::notes(NAME, &ending.notes);
        Ok(Outcome::of_measurement(&ending, tally.complete))
    }
}
