//! The `record` command.
#![cfg_attr(not(target_os = "linux"), allow(dead_code, reason = "the flags are parsed, and then refused"))]

use std::path::PathBuf;

use anyhow::Context;

use super::Outcome;
use super::measure::TargetFlags;

const EXAMPLES: &str = "\
Examples:
  cpuperf-import record -g -- ./app                         write perf.data
  cpuperf-import record -e cycles,instructions -o app.pftrace -- ./app
  cpuperf-import record -e page-faults -c 1 -d -- ./app
  cpuperf-import record -b -e branches:u -c 100003 -- ./app && cpuperf-import branches perf.data --symbol kernel_loop
  cpuperf-import record -a -F 997 -- sleep 5

It exits with the command's status if that fails.";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    target: TargetFlags,
    /// Take about this many samples a second [default: 4000, and every hit of a tracepoint]
    #[arg(short = 'F', long = "freq", value_name = "HZ")]
    frequency: Option<u64>,
    /// Take one sample in this many occurrences
    #[arg(short = 'c', long = "count", value_name = "PERIOD", conflicts_with = "frequency")]
    period: Option<u64>,
    /// Keep call stacks, found by frame pointers
    #[arg(short = 'g', long)]
    call_stacks: bool,
    /// Keep the hardware's record of the latest taken branches
    #[arg(short, long)]
    branches: bool,
    /// Keep data addresses, and the latencies of precise events, for `values`
    #[arg(short, long)]
    data: bool,
    /// Record when threads get and leave a CPU
    #[arg(long)]
    switch_events: bool,
    /// Each CPU's ring buffer, such as 64K or 8M [default: 512K]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    buffer: Option<usize>,
    /// A perf.data file, or a trace if its name ends in .pftrace, .json or .csv
    #[arg(short, long, value_name = "FILE", default_value = "perf.data")]
    output: PathBuf,
}

fn parse_size(text: &str) -> anyhow::Result<usize> {
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let shift = match unit.trim().to_ascii_lowercase().as_str() {
        "k" | "kb" | "kib" => Some(10),
        "m" | "mb" | "mib" => Some(20),
        _ => None,
    };
    let size = shift.and_then(|shift| number.parse::<usize>().ok()?.checked_mul(1 << shift));
    size.filter(|size| (1..=1 << 30).contains(size)).context("expected a size from 1K to 1024M")
}

#[cfg(not(target_os = "linux"))]
pub fn run(_: Args) -> anyhow::Result<Outcome> {
    super::measure::needs_linux("record")
}

#[cfg(target_os = "linux")]
pub fn run(args: Args) -> anyhow::Result<Outcome> {
    use std::fs::File;
    use std::io::{self, Seek};

    use cpuperf_import::display::counted;
    use cpuperf_import::live::{Interrupt, Rate, RecordOptions, Recorder};
    use cpuperf_import::output::Output;

    use super::messages;

    const NAME: &str = "record";
    anyhow::ensure!(args.output.as_os_str() != "-", "the command keeps standard output, so -o must name a file");
    let options = RecordOptions {
        events: args.target.events.clone(),
        rate: args.frequency.map(Rate::Frequency).or(args.period.map(Rate::Period)),
        call_stacks: args.call_stacks,
        branches: args.branches,
        addresses: args.data,
        switches: args.switch_events,
        buffer_bytes: args.buffer,
    };
    let (machine, target, interrupt) = (args.target.machine()?, args.target.target(), Interrupt::catch()?);
    let recorder = Recorder::open(&machine, &target, options)?;
    let mut output = Output::create(&args.output, &args.target.inputs())?;
    messages::notes(NAME, recorder.notes());
    // The header is completed last, which a pipe or a compressor cannot go back for.
    let is_compressed = args.output.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gz"));
    let recorded = match output.staging_path().filter(|_| !is_compressed) {
        Some(path) => recorder.run(Some(&interrupt), File::options().write(true).open(path)?)?,
        None => {
            let mut spool = tempfile::tempfile().context("cannot make a temporary file")?;
            let recorded = recorder.run(Some(&interrupt), &spool)?;
            spool.rewind().and_then(|()| io::copy(&mut spool, &mut output)).context("cannot write the output")?;
            recorded
        }
    };
    output.commit()?;
    messages::notes(NAME, &[recorded.notes(), recorded.ending.notes.clone()].concat());
    messages::say(&format!("{}: {}", args.output.display(), counted(recorded.samples, "sample")));
    Ok(Outcome::of_measurement(&recorded.ending, true))
}
