//! The results of a benchmark harness, which reports means and not counts.

/// One benchmark of a suite.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Benchmark {
    /// Its name, with its arguments.
    pub name: String,
    /// The program that ran the suite.
    pub command: Option<String>,
    /// How many iterations each repetition ran. A report that holds only aggregates has one entry, `None`.
    pub iterations: Vec<Option<u64>>,
    /// How many repetitions the figures stand for, if the report holds only their aggregates and says so.
    pub aggregated: Option<u32>,
    /// Its counters and times.
    pub counters: Vec<BenchmarkCounter>,
}

/// One counter or time of a [`Benchmark`].
#[derive(Debug, Clone, Default, PartialEq)]
pub struct BenchmarkCounter {
    /// The report's own spelling.
    pub name: String,
    /// Its unit, where the harness defines one.
    pub unit: Option<&'static str>,
    /// Whether the harness divided it by the iterations. A counter that the program set may be anything.
    pub per_iteration: bool,
    /// Its figure in each repetition that has one, by the repetition's position.
    pub figures: Vec<(usize, f64)>,
    /// The standard deviation of the repetitions, if the report holds only aggregates.
    pub stddev: Option<f64>,
}
