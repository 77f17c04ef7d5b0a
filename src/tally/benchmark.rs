//! Makes a tally's case of a benchmark harness's figures.

use super::{Amount, EventTotal, RunInfo, Tally};
use crate::Result;
use crate::record::{Benchmark, BenchmarkCounter, Status};

impl Tally {
    /// A case with one run for each repetition of a benchmark from the recording called `input`.
    pub(super) fn of_benchmark(input: &str, benchmark: &Benchmark) -> Result<Tally> {
        let run = |iterations: &Option<u64>| RunInfo {
            input: input.into(),
            command: benchmark.command.clone(),
            repeats: benchmark.aggregated,
            iterations: *iterations,
            ..RunInfo::default()
        };
        let events = benchmark.counters.iter().map(|counter| event_total(counter, benchmark.iterations.len()));
        let case = Tally::case(&benchmark.name, events.collect::<Result<_>>()?);
        Ok(Tally { run_info: benchmark.iterations.iter().map(run).collect(), ..case })
    }
}

fn event_total(counter: &BenchmarkCounter, repetitions: usize) -> Result<EventTotal> {
    let figures = counter.figures.iter().filter_map(|(run, figure)| Some((*run, Amount::from_f64(*figure)?)));
    let (counted_runs, runs): (Vec<usize>, Vec<Amount>) = figures.unzip();
    let mut event = EventTotal::new(&counter.name, Status::NotCounted);
    event.unit = counter.unit.map(String::from);
    event.per_iteration = counter.per_iteration;
    event.user_counter = !counter.per_iteration;
    event.missing_runs = (0..repetitions).filter(|run| counted_runs.binary_search(run).is_err()).collect();
    if !runs.is_empty() {
        event.status = Status::Counted;
        event.samples = runs.len() as u64;
        event.total = Some(Amount::sum(&runs)?.divided(runs.len()));
        event.stddev = counter.stddev;
        event.runs = runs;
    }
    Ok(event)
}
