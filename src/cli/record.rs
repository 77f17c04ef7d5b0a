//! The `record` command.
#![cfg_attr(not(target_os = "linux"), allow(dead_code, reason = "the flags are parsed, and then refused"))]

use std::path::PathBuf;

use anyhow::Context;

use super::measure::TargetFlags;

const EXAMPLES: &str = "\
Examples:
  cpuperf-import record -g -- ./app                         write perf.data
  cpuperf-import record --call-graph dwarf -- ./app         for a program without frame pointers
  cpuperf-import record -e '{cycles,instructions}:S' -o app.pftrace -- ./app
  cpuperf-import record -e page-faults -c 1 -d -- ./app
  cpuperf-import record -b -e branches:u -c 100003 -- ./app && cpuperf-import branches perf.data --symbol kernel_loop
  cpuperf-import record --waits -- ./app && cpuperf-import waits perf.data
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
    /// Keep call stacks: by fp (frame pointers), lbr (Intel's hardware), or dwarf[,BYTES], which suits any program
    #[arg(long, value_name = "METHOD")]
    call_graph: Option<String>,
    /// Keep the hardware's record of the latest taken branches
    #[arg(short, long, visible_alias = "branch-any")]
    branches: bool,
    /// Keep only these branches, such as any_call,u or cond
    #[arg(short = 'j', long, value_name = "KIND,...", conflicts_with = "branches")]
    branch_filter: Option<String>,
    /// Keep data addresses, and the latencies of precise events, for `values`
    #[arg(short, long)]
    data: bool,
    /// Record when threads get and leave a CPU
    #[arg(long)]
    switch_events: bool,
    /// Read the events of top-down analysis with each sample, down to this level [default: 1]
    #[arg(long, value_name = "LEVEL", num_args = 0..=1, require_equals = true, default_missing_value = "1", value_parser = clap::value_parser!(u8).range(1..=3))]
    topdown: Option<u8>,
    /// Also record where threads wait and who wakes them, for `waits`
    #[arg(long)]
    waits: bool,
    /// Each CPU's ring buffer, such as 64K or 8M [default: 512K, and up to 8M for stack dumps or waits]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    buffer: Option<usize>,
    /// Do not copy the sampled binaries to ~/.debug, where their names would outlast a rebuild
    #[arg(short = 'N', long)]
    no_buildid_cache: bool,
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

#[cfg(target_os = "linux")]
pub use linux::run;

#[cfg(not(target_os = "linux"))]
pub fn run(_: Args) -> anyhow::Result<super::Outcome> {
    super::measure::needs_linux("record")
}

#[cfg(target_os = "linux")]
mod linux {
    use std::fs::{self, File, Permissions};
    use std::io;
    use std::os::unix::fs::PermissionsExt;
    use std::path::Path;

    use anyhow::{Context, ensure};

    use crate::cli::tally::report::format_of;
    use crate::cli::{Outcome, convert, export, messages};
    use crate::convert::{ConvertOptions, Job, Trace, TraceFormat};
    use crate::live::{CallGraph, Interrupt, Rate, RecordOptions, Recorded, Recorder, WantedMetrics};
    use crate::output::Output;
    use crate::profile::Profiler;
    use crate::read::Input;
    use crate::record::{Note, NoteKind, Record, Sink};
    use crate::report::counted;
    use crate::symbols::{Detail, SymbolOptions};

    const NAME: &str = "record";
    /// Only this many samples are checked for callers, so that a large recording ends without delay.
    const CHECKED_SAMPLES: u32 = 50_000;

    pub fn run(args: super::Args) -> anyhow::Result<Outcome> {
        let path = &args.output;
        ensure!(path.as_os_str() != "-", "the command keeps standard output, so -o must name a file");
        ensure!(
            format_of::<export::Format>(path).is_none(),
            "`record` writes a recording or a trace; for a profile, record and then run `cpuperf-import perf.data -o {}`",
            path.display()
        );
        let call_graph = args.call_graph.as_deref().map(str::parse).transpose().context("--call-graph")?;
        let branch_filter = args.branch_filter.as_deref().map(str::parse).transpose().context("--branch-filter")?;
        let (machine, target, interrupt) = (args.target.machine()?, args.target.target(), Interrupt::catch()?);
        let topdown = WantedMetrics { topdown: args.topdown, sampled: true, ..WantedMetrics::default() };
        let options = RecordOptions {
            events: [args.target.events.clone(), topdown.event_lists(&machine, &target)?].concat(),
            rate: args.frequency.map(Rate::Frequency).or(args.period.map(Rate::Period)),
            call_graph: call_graph.or(args.call_stacks.then_some(CallGraph::FramePointers)),
            branches: branch_filter.or(args.branches.then(Default::default)),
            addresses: args.data,
            switches: args.switch_events,
            waits: args.waits,
            buffer_bytes: args.buffer,
            build_id_cache: SymbolOptions::default().build_id_cache.filter(|_| !args.no_buildid_cache),
        };
        let follows_frame_pointers = options.call_graph.map_or(args.waits, |method| method == CallGraph::FramePointers);
        let recorder = Recorder::open(&machine, &target, options)?;
        let output = Output::create(path, &args.target.inputs())?;
        messages::notes(NAME, recorder.notes());

        if let Some(staged) = output.staging_path() {
            // Addresses are private: they give away where the kernel and the programs lie in memory.
            fs::set_permissions(staged, Permissions::from_mode(0o600))?;
        }

        let is_compressed = output.is_compressed();
        if let Some(staged) = output.staging_path().filter(|_| TraceFormat::of_path(path).is_none() && !is_compressed) {
            // The file gets its name as soon as the command runs, so that it outlasts a recorder that is killed.
            let recording = recorder.start(Some(&interrupt), File::options().write(true).open(staged)?)?;
            commit_keeping_old(output, path)?;
            let recorded = recording.finish()?;
            let complete = messages::notes(NAME, &recorded.ending.notes);
            if follows_frame_pointers {
                messages::notes(NAME, &missing_callers(path));
            }
            summarise(&recorded, path);
            return Ok(Outcome::of_measurement(&recorded.ending, complete));
        }

        // The header is completed last, which a pipe or a compressor cannot go back for.
        let folder = output.staging_path().and(path.parent()).map_or_else(std::env::temp_dir, Path::to_path_buf);
        let spool = tempfile::Builder::new().prefix("perf-").suffix(".data").tempfile_in(folder);
        let (file, mut spool) = spool.context("cannot make a temporary file")?.into_parts();
        let recorded = recorder.run(Some(&interrupt), file)?;
        let complete = messages::notes(NAME, &recorded.ending.notes);
        spool.disable_cleanup(true);
        let kept = format!("cannot write {}, so the recording is kept as {}", path.display(), spool.display());
        let delivered = deliver(&spool, &recorded, path, output).context(kept)?;
        spool.disable_cleanup(false);
        Ok(Outcome::of_measurement(&recorded.ending, complete && delivered))
    }

    /// Says if the recording's stacks lack callers, while the user can still record again.
    fn missing_callers(path: &Path) -> Vec<Note> {
        let no_symbols = SymbolOptions { enabled: false, ..SymbolOptions::default() };
        let mut profiler = Profiler::new(Default::default(), no_symbols, Detail::Modules, true);
        let mut samples = 0;
        let mut first_samples = |record: Record<'_>| {
            samples += u32::from(matches!(record, Record::Counts(..)));
            if samples > CHECKED_SAMPLES { Err(crate::Error::Usage("enough".into())) } else { profiler.record(record) }
        };
        // A failure costs only this advice, and whoever reads the file will be told of it.
        let _ = Input::open(path).read(&Default::default(), &mut first_samples);
        let notes = profiler.finish().map(|profile| profile.notes).unwrap_or_default();
        notes.into_iter().filter(|note| note.kind == NoteKind::MissingCallers).collect()
    }

    /// Converts or copies the recording to the output, and returns whether a conversion found it complete.
    fn deliver(spool: &Path, recorded: &Recorded, path: &Path, mut output: Output) -> anyhow::Result<bool> {
        match TraceFormat::of_path(path).map(|format| (format, ConvertOptions { format, ..ConvertOptions::default() }))
        {
            // With no recording to convert, the trace is an empty one.
            Some((_, options)) if recorded.samples == 0 => output = Trace::new(output, options)?.finish()?.0,
            Some((format, options)) => {
                let (output, converted) = Job::of(Input::open(spool)).run(options, output)?;
                commit_keeping_old(output, path)?;
                let complete = messages::notes(NAME, &converted.notes);
                messages::say(&convert::summary(path, format, &converted.contents, converted.recordings.iter()));
                return Ok(complete);
            }
            None => _ = io::copy(&mut File::open(spool)?, &mut output)?,
        }
        commit_keeping_old(output, path)?;
        summarise(recorded, path);
        Ok(true)
    }

    /// A recording cannot be made again, so the previous one is renamed and not replaced.
    fn commit_keeping_old(output: Output, path: &Path) -> anyhow::Result<()> {
        if output.staging_path().is_some() && path.metadata().is_ok_and(|previous| previous.len() > 0) {
            let previous = path.canonicalize()?;
            let old = previous.with_added_extension("old");
            fs::rename(&previous, &old)
                .with_context(|| format!("cannot keep the previous file as {}", old.display()))?;
        }
        Ok(output.commit()?)
    }

    fn summarise(recorded: &Recorded, path: &Path) {
        messages::notes(NAME, &recorded.notes());
        let bound = if recorded.is_written { "" } else { "at most " };
        messages::say(&format!("wrote {}: {bound}{}", path.display(), counted(recorded.samples, "sample")));
    }
}
