//! The `stat` command.
#![cfg_attr(not(target_os = "linux"), allow(dead_code, reason = "the flags are parsed, and then refused"))]

use anyhow::ensure;
use cpuperf_import::display::parse_time;
use cpuperf_import::record::Nanos;

use super::Outcome;
use super::measure::TargetFlags;
use super::tally::ReportFlags;

const EXAMPLES: &str = "\
Examples:
  cpuperf-import stat -- ./app
  cpuperf-import stat -e instructions:u,page-faults -r 5 --warmup 1 --no-aslr -o head.json -- ./app
  cpuperf-import stat -I 10ms --trace app.pftrace -- ./app
  cpuperf-import stat -p 1234 -- sleep 10

It exits with the command's status if that fails.";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    target: TargetFlags,
    /// Run COMMAND this many times, and keep each run's figures
    #[arg(short, long, value_name = "N", default_value_t = 1, requires = "command", value_parser = clap::value_parser!(u32).range(1..))]
    repeat: u32,
    /// Run COMMAND this many times first, without counting
    #[arg(short, long, value_name = "N", default_value_t = 0, requires = "command")]
    warmup: u32,
    /// Name the result as one case of a suite
    #[arg(long, value_name = "NAME")]
    case: Option<String>,
    /// Read the counters this often, such as 10ms; without --trace, the report lists the intervals
    #[arg(short = 'I', long, value_name = "TIME", value_parser = parse_interval)]
    interval: Option<Nanos>,
    #[command(flatten)]
    report: ReportFlags,
}

fn parse_interval(text: &str) -> anyhow::Result<Nanos> {
    let interval = parse_time(text)?;
    ensure!(interval >= 1_000_000, "the least interval is 1ms");
    Ok(interval)
}

#[cfg(not(target_os = "linux"))]
pub fn run(_: Args) -> anyhow::Result<Outcome> {
    super::measure::needs_linux("stat")
}

#[cfg(target_os = "linux")]
pub fn run(args: Args) -> anyhow::Result<Outcome> {
    use cpuperf_import::live::{Interrupt, Stat, StatOptions};
    use cpuperf_import::tally::{Collector, tally_moments};
    use cpuperf_import::track::{EventTracker, Moments, TrackOptions};

    use super::messages;

    const NAME: &str = "stat";
    let Args { target: flags, repeat: repeats, warmup: warmups, case, interval, report } = args;
    let (machine, target, interrupt) = (flags.machine()?, flags.target(), Interrupt::catch()?);
    let stat =
        Stat::open(&machine, &target, StatOptions { events: flags.events.clone(), interval, repeats, warmups, case })?;
    let output = report.open(&flags.inputs())?;
    messages::notes(NAME, stat.notes());
    let (ending, (mut tally, notes)) = if let Some(width) = interval {
        let mut tracker =
            EventTracker::new(TrackOptions { bucket: interval, ..Default::default() }, Moments::new(width));
        let ending = stat.run(Some(&interrupt), &mut tracker)?;
        let (tracked, moments) = tracker.finish()?;
        (ending, tally_moments(NAME, (tracked, moments.into_moments()), &report.formulas, &report.ranking())?)
    } else {
        let mut collector = Collector::new(NAME, TrackOptions::default());
        (stat.run(Some(&interrupt), &mut collector)?, collector.finish()?)
    };
    report.write(&mut tally, output)?;
    let complete = messages::notes(NAME, &[notes, ending.notes.clone()].concat());
    Ok(Outcome::of_measurement(&ending, complete))
}
