//! The flags that say which metrics to derive, and what machine a recording is from.

use std::path::PathBuf;

use anyhow::Context;

use crate::metrics::{Formula, MetricOptions, PerfTables};

#[derive(Debug, Clone, Default, clap::Args)]
pub struct MetricFlags {
    /// Add a metric, such as 'CPI=cycles/instructions'
    #[arg(long = "metric", value_name = "NAME=FORMULA", help_heading = "Metrics")]
    formulas: Vec<Formula>,
    /// Give a constant of formulas, such as smt_on=1
    #[arg(long = "constant", value_name = "NAME=N", value_parser = parse_constant, help_heading = "Metrics")]
    constants: Vec<(String, f64)>,
    /// Filled in by the commands that take [`RecordedCpuFlags`], or that measure this machine.
    #[arg(skip)]
    cpu: RecordedCpuFlags,
}

/// For commands that read recordings. Those that measure know their CPU, and take `--pmu-events` for its events too.
#[derive(Debug, Clone, Default, clap::Args)]
pub struct RecordedCpuFlags {
    /// The CPU of a recording that does not state it: an id (GenuineIntel-6-8F-8, an Arm MIDR) or a name (amdzen4)
    #[arg(long, value_name = "MODEL", value_parser = parse_cpu_model, help_heading = "Metrics")]
    pub cpu_model: Option<String>,
    /// Add all of perf's metrics, from Linux's tools/perf/pmu-events folder or the output of `perf list -j`
    #[arg(long, value_name = "DIR|FILE", help_heading = "Metrics")]
    pub pmu_events: Option<PathBuf>,
}

impl MetricFlags {
    pub fn set_cpu(&mut self, cpu: RecordedCpuFlags) {
        self.cpu = cpu;
    }

    pub fn options(&self) -> MetricOptions {
        MetricOptions {
            formulas: self.formulas.clone(),
            cpu_model: self.cpu.cpu_model.clone(),
            constants: self.constants.clone(),
            perf_tables: self.cpu.pmu_events.as_ref().map(PerfTables::new),
        }
    }
}

/// A name becomes an id at once, since a saved tally keeps it.
fn parse_cpu_model(text: &str) -> crate::Result<String> {
    MetricOptions::cpu_named(text).map(|cpu| cpu.to_string())
}

fn parse_constant(text: &str) -> anyhow::Result<(String, f64)> {
    let parse = || {
        let (name, value) = text.split_once('=')?;
        Some((name.trim().into(), value.trim().parse().ok().filter(|value: &f64| value.is_finite())?))
    };
    parse().context("expected a name and a number, such as smt_on=1")
}
