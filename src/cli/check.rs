//! The `check` command.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};

use super::diff::only_case;
use super::flags::{ReadFlags, TrackFlags};
use super::gate_flags::{LimitFlags, VerdictFlags};
use super::metric_flags::RecordedCpuFlags;
use super::symbol_flags::SymbolFlags;
use super::tally::load::Recordings;
use super::{Outcome, explain, interrupt};
use crate::read::Input;
use crate::record::{Note, NoteKind};
use crate::tally::diff::Side;
use crate::tally::{Collector, Tally};

const EXAMPLES: &str = "\
Examples:
  cpuperf-import check base.json head.json                 compare, with no limit
  cpuperf-import check base.txt head.txt --limit 'instructions=+2%' --limit 'IPC=-5%'
  cpuperf-import check perf.data --max page-faults=5000 --min IPC=1.5
  cpuperf-import check base/ head/ --limits limits.toml -o report.xml

Exit status:
  0  every limit was kept
  1  a limit was broken
  2  wrong usage, or an input could not be read
  3  no limit was broken, but one could not be judged";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES, override_usage = "cpuperf-import check [OPTIONS] [BASE] HEAD")]
pub struct Args {
    /// BASE and HEAD, or HEAD alone: each a recording, a saved tally, or a folder of them
    #[arg(required = true, num_args = 1..=2, action = clap::ArgAction::Append, value_name = "INPUT")]
    sides: Vec<PathBuf>,
    #[command(flatten)]
    limits: LimitFlags,
    #[command(flatten)]
    cpu: RecordedCpuFlags,
    #[command(flatten)]
    report: VerdictFlags,
    #[command(flatten)]
    track: TrackFlags,
    #[command(flatten)]
    symbols: SymbolFlags,
    #[command(flatten)]
    read: ReadFlags,
}

pub fn run(mut args: Args) -> anyhow::Result<Outcome> {
    args.limits.metrics.set_cpu(args.cpu.clone());
    ensure!(
        args.sides.len() <= 2,
        "check takes BASE and HEAD; `cpuperf-import tally -o` makes one side of several runs"
    );
    let gate = args.limits.gate()?;
    let sides: Vec<Recordings> = args.sides.chunks(1).map(Recordings::open).collect::<Result<_, _>>()?;
    let (read, track) = (args.read.options(), args.track.options(None, None)?);
    let settings = [&args.limits.limits, &read.spec].into_iter().flatten().cloned();
    let files: Vec<PathBuf> =
        sides.iter().flat_map(Recordings::files).chain(settings).chain(args.symbols.files()).collect();
    let output = args.report.open(&files)?;
    let on_both_sides = shared_file(&sides);
    interrupt::guard(&output, args.sides.iter().any(|side| side == Path::new("-")))?;

    let tally = |input: &mut Input| {
        if is_empty(input) {
            Ok(nothing(input))
        } else {
            Collector::new(input.name(), track.clone()).read(input, &read)
        }
    };
    let tallies: Vec<Tally> = sides.into_iter().map(|side| side.read(&read, tally)).collect::<Result<_, _>>()?;
    let (head, base) = tallies.split_last().context("HEAD is missing")?;
    let mut judgement = gate.judge(base.first(), head)?;
    if let Some(file) = on_both_sides.filter(|_| gate.needs_base() && !gate.limits.is_empty()) {
        judgement.add_problem(format!("{} is on both sides, so it would be compared with itself", file.display()));
    }
    let profiling = explain::profiling(track, args.symbols.options());
    explain::explain(&mut judgement, |finding| {
        let side = |path: &PathBuf| {
            // A stream cannot be read again.
            let path = Some(path).filter(|path| path.is_dir() || path.is_file() && *path != Path::new("-"))?;
            let mut recordings = Recordings::open(std::slice::from_ref(path)).ok()?;
            recordings.keep_case(&finding.case);
            let side = recordings.profile(&read, &profiling).ok()?;
            Some(Side { tally: only_case(side.tally, Some(&finding.case)).ok()?, ..side })
        };
        Some([side(args.sides.first()?)?, side(args.sides.get(1)?)?])
    });
    args.report.write(&judgement, output)
}

/// A recording that BASE and HEAD both hold, under any name.
fn shared_file(sides: &[Recordings]) -> Option<PathBuf> {
    let [base, head] = sides else { return None };
    let in_base: HashSet<_> = base.inputs.iter().filter_map(|input| identity(input.path()?)).collect();
    let is_in_base = |path: &&Path| identity(path).is_some_and(|identity| in_base.contains(&identity));
    head.inputs.iter().filter_map(Input::path).find(is_in_base).map(Path::to_path_buf)
}

/// Tools that save space link equal files together, so only a file's real path counts.
fn identity(path: &Path) -> Option<PathBuf> {
    path.canonicalize().ok()
}

/// A benchmark that died leaves an empty file. That is a measurement which cannot be judged, not wrong usage.
fn is_empty(input: &Input) -> bool {
    input.path().and_then(|path| path.metadata().ok()).is_some_and(|metadata| metadata.is_file() && metadata.len() == 0)
}

fn nothing(input: &Input) -> (Tally, Vec<Note>) {
    let why_incomplete = vec![format!("{}: it is empty", input.name())];
    (Tally { complete: false, why_incomplete, ..Tally::default() }, vec![NoteKind::Damaged.incomplete("it is empty")])
}
