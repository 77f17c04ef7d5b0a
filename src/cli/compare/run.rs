//! Measures the two sides of `compare`, and reports on them.

use std::io::{Read, Seek, SeekFrom};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::ensure;
use indicatif::{ProgressBar, ProgressStyle};
use tempfile::NamedTempFile;

use super::{Args, RunFlags, command, profile};
use crate::cli::tally::report::deliver;
use crate::cli::{Outcome, explain, messages};
use crate::events::{Machine, MachineOptions};
use crate::live::{Ending, Interrupt, Simulator, Stat, StatOptions, Target};
use crate::output::Output;
use crate::tally::Tally;
use crate::tally::gate::{Gate, Schedule, Turn};
use crate::{Error, Result};

const NAME: &str = "compare";
const SIDES: [&str; 2] = ["BASE", "HEAD"];
/// What people look at first goes to the top of the table.
const FIRST_EVENTS: [&str; 4] = ["duration_time", "user_time", "system_time", "max-rss"];
/// How much of a failed command's standard error is shown.
const ERROR_BYTES: i64 = 2000;

/// The two commands of a case. Outside a suite, its name is empty.
struct Case {
    name: String,
    lines: [String; 2],
    targets: [Target; 2],
}

enum Meter<'a> {
    Counters(Box<Stat<'a>>),
    Valgrind(Simulator<'a>),
}

pub fn run(args: Args) -> anyhow::Result<Outcome> {
    let gate = args.limits.gate()?;
    let schedule = args.runs.schedule(&gate, args.simulate)?;
    let error_log = (!args.show_output).then(NamedTempFile::new).transpose().map_err(Error::scratch)?;
    let cases = cases(&args, &gate, error_log.as_ref().map(|log| log.path().into()))?;
    let words = cases.iter().flat_map(|case| &case.targets).flat_map(|target| &target.command);
    let inputs: Vec<PathBuf> =
        words.filter(|word| *word != "-").map(PathBuf::from).chain(args.limits.limits.clone()).collect();
    let output = args.report.open(&inputs)?;
    let saved = open_saved(&args, &inputs, &output)?;

    let (machine, interrupt) = (Machine::new(&MachineOptions::default())?, Interrupt::catch()?);
    let mut meter = match args.simulate {
        true => Meter::Valgrind(Simulator::new(&machine, &args.events)?),
        false => {
            let options = StatOptions { events: args.events.clone(), ..StatOptions::default() };
            let stat = Stat::open(&machine, &cases[0].targets[0], options)?;
            messages::notes(NAME, stat.notes());
            Meter::Counters(Box::new(stat))
        }
    };
    let progress = Progress::new(schedule, args.show_output);
    let names: Vec<&str> = cases.iter().map(|case| &*case.name).collect();
    let sides = gate.take_turns(&names, schedule, |turn| {
        progress.show(turn, cases.len());
        let (case, side) = (&cases[turn.case], usize::from(turn.is_head));
        let (tally, ending) = meter.measure(&case.targets[side], &case.lines[side], &interrupt)?;
        if ending.exit_status != Some(0) {
            progress.bar.suspend(|| show_failure(case, side, &ending, error_log.as_ref()));
        }
        Ok(tally)
    });
    progress.bar.finish_and_clear();
    let [base, head] = sides?;

    let mut judgement = gate.judge(Some(&base), &head)?;
    if args.base == args.head {
        judgement.warnings.push("BASE and HEAD are the same command".into());
    }
    if judgement.problems.iter().any(|problem| problem.contains("matches no event")) && !args.simulate {
        let advice = "-e chooses the events, and --simulate counts instructions where there are no hardware counters";
        judgement.warnings.push(advice.into());
    }
    // This closes the counters, which would compete with the sampled event for the PMU.
    let simulator = meter.into_simulator();
    explain::explain(&mut judgement, |finding| {
        let [base, head] = &cases.iter().find(|case| case.name == finding.case && !args.no_explain)?.targets;
        let profile = |target| match &simulator {
            Some(simulator) => profile::simulated(simulator, target, &interrupt),
            None => profile::sampled(&machine, target, finding, &interrupt),
        };
        Some([profile(base)?, profile(head)?])
    });
    for (mut tally, output) in [base, head].into_iter().zip(saved) {
        let Some(output) = output else { continue };
        tally.derive_metrics(&Default::default())?;
        deliver(&tally.to_json(), output)?;
    }
    args.report.write(&judgement, output)
}

fn cases(args: &Args, gate: &Gate, error_log: Option<PathBuf>) -> anyhow::Result<Vec<Case>> {
    let template = Target { no_aslr: args.no_aslr, silent: !args.show_output, error_log, ..Target::default() };
    let case = |name: &str, lines: [String; 2]| {
        let targets = command::words(&lines)?.map(|command| Target { command, ..template.clone() });
        Ok(Case { name: name.into(), lines, targets })
    };
    let lines = [args.base.clone(), args.head.clone()];
    if gate.cases.is_empty() {
        return Ok(vec![case("", lines)?]);
    }
    let lines_of = |arguments: &str| lines.each_ref().map(|line| command::with_arguments(line, arguments));
    gate.cases.iter().map(|(name, arguments)| case(name, lines_of(arguments))).collect()
}

fn open_saved(args: &Args, inputs: &[PathBuf], report: &Output) -> anyhow::Result<[Option<Output>; 2]> {
    let open = |path: &Option<PathBuf>| path.as_ref().map(|path| Output::create_for_totals(path, inputs)).transpose();
    let saved = [open(&args.save_base)?, open(&args.save_head)?];
    let all: Vec<&Output> = saved.iter().flatten().chain([report]).collect();
    let collides = |position: usize| all[..position].iter().any(|other| other.replaces_the_same_file_as(all[position]));
    ensure!(!(0..all.len()).any(collides), "--save-base, --save-head and -o must name different files");
    Ok(saved)
}

impl<'a> Meter<'a> {
    fn into_simulator(self) -> Option<Simulator<'a>> {
        if let Meter::Valgrind(simulator) = self { Some(simulator) } else { None }
    }

    /// Makes one run, and puts it down to the command as the user wrote it.
    fn measure(&mut self, target: &Target, line: &str, interrupt: &Interrupt) -> Result<(Tally, Ending)> {
        let (mut tally, ending) = match self {
            Meter::Counters(stat) => stat.measure(target, Some(interrupt))?,
            Meter::Valgrind(simulator) => simulator.measure(target, Some(interrupt))?,
        };
        if ending.interrupted {
            return Err(Error::Unusable("interrupted, so nothing was judged".into()));
        }
        tally.command = Some(line.into());
        tally.run_info.iter_mut().for_each(|run| run.command = Some(line.into()));
        tally.events.sort_by_key(|event| !FIRST_EVENTS.contains(&&*event.name));
        Ok((tally, ending))
    }
}

impl RunFlags {
    fn schedule(&self, gate: &Gate, simulates: bool) -> anyhow::Result<Schedule> {
        let has_limits = !gate.limits.is_empty();
        // A simulated run is slow and nearly always exact. The second one shows whether it is.
        let (least_runs, first_look) = match (simulates, has_limits) {
            (true, _) => (1, 2),
            (false, true) => (3, 5),
            (false, false) => (10, 10),
        };
        let (least, most) = (self.runs.or(self.min_runs), self.runs.or(self.max_runs));
        let most_runs = most.unwrap_or(least.unwrap_or(0).max(1000));
        let least_runs = least.unwrap_or(least_runs.min(most_runs));
        ensure!(least_runs <= most_runs, "--min-runs is more than --max-runs");
        Ok(Schedule {
            warmups: self.warmup.unwrap_or((!simulates).into()),
            least_runs,
            first_look: first_look.max(least_runs),
            most_runs,
            budget: self.budget.map_or(Duration::from_secs(if has_limits { 60 } else { 3 }), Duration::from_nanos),
            seed: fastrand::u64(..),
        })
    }
}

/// Says how a command failed, with the end of what it wrote to standard error.
fn show_failure(case: &Case, side: usize, ending: &Ending, error_log: Option<&NamedTempFile>) {
    messages::notes(&format!("{} `{}`", SIDES[side], case.lines[side]), &ending.notes);
    let Some(mut log) = error_log.and_then(|log| log.reopen().ok()) else { return };
    let mut end = Vec::new();
    // A log that is shorter is read from its start, and one that cannot be read is only not shown.
    let _ = log.seek(SeekFrom::End(-ERROR_BYTES));
    let _ = log.take(ERROR_BYTES as u64).read_to_end(&mut end);
    String::from_utf8_lossy(&end).lines().for_each(|line| messages::say(&format!("  | {line}")));
}

/// A bar that shows on terminals only. It has no thread, which would disturb the measurement.
struct Progress {
    bar: ProgressBar,
    schedule: Schedule,
    start: Instant,
}

impl Progress {
    const STEPS: u64 = 1000;

    fn new(schedule: Schedule, is_hidden: bool) -> Self {
        let style = ProgressStyle::with_template("{wide_bar} {msg}").expect("the template is constant");
        let bar = if is_hidden { ProgressBar::hidden() } else { ProgressBar::new(Self::STEPS) };
        Progress { bar: bar.with_style(style), schedule, start: Instant::now() }
    }

    fn show(&self, turn: Turn, cases: usize) {
        let of_runs = |runs: u32| f64::from(turn.round) / f64::from(runs);
        let of_time = self.start.elapsed().div_duration_f64(self.schedule.budget);
        let done = of_time.min(of_runs(self.schedule.least_runs)).max(of_runs(self.schedule.most_runs));
        let open = if cases > 1 { format!(", {} of {cases} cases undecided", turn.open_cases) } else { String::new() };
        self.bar.update(|state| state.set_pos((done * Self::STEPS as f64) as u64));
        self.bar.set_message(format!("run {}{open}", turn.round + 1));
    }
}
