//! What `stat` and `record` share: the flags that say what to measure, and how they end.

use std::ffi::OsString;
use std::ops::RangeInclusive;

use super::events::TableFlags;
use crate::record::{Nanos, cpu_list};
use crate::report::parse_time;

#[derive(Debug, clap::Args)]
pub struct TargetFlags {
    /// Events, as perf or libpfm4 spells them; {a,b} keeps a group together
    #[arg(short, long = "event", value_name = "NAME,...")]
    pub events: Vec<String>,
    /// Measure these running processes until they end, Ctrl-C, or the end of COMMAND
    #[arg(short, long = "pid", value_name = "PID,...", value_delimiter = ',', value_parser = clap::value_parser!(i32).range(1..))]
    pids: Vec<i32>,
    /// Measure every CPU until Ctrl-C or the end of COMMAND
    #[arg(short, long, conflicts_with_all = ["pids", "tids"])]
    all_cpus: bool,
    /// Measure these running threads, like --pid
    #[arg(short, long = "tid", value_name = "TID,...", conflicts_with = "pids", value_delimiter = ',', value_parser = clap::value_parser!(i32).range(1..))]
    tids: Vec<i32>,
    /// Measure all that runs on these CPUs, such as 0,4-7
    #[arg(short = 'C', long = "cpu", value_name = "LIST", conflicts_with_all = ["pids", "tids"], value_delimiter = ',', value_parser = cpu_list::parse_range)]
    cpus: Vec<RangeInclusive<u32>>,
    /// Measure this control group, such as a container's system.slice/docker-ID.scope
    #[arg(short = 'G', long, value_name = "NAME", conflicts_with_all = ["pids", "tids"], value_parser = clap::builder::NonEmptyStringValueParser::new())]
    cgroup: Option<String>,
    /// Leave out this much of the beginning, such as 500ms
    #[arg(short = 'D', long, value_name = "TIME", value_parser = parse_milliseconds)]
    delay: Option<Nanos>,
    /// Run COMMAND without address randomisation, which steadies its counts
    #[arg(long, requires = "command")]
    no_aslr: bool,
    #[command(flatten)]
    pub tables: TableFlags,
    /// The program to run, and its arguments
    #[arg(value_name = "COMMAND", trailing_var_arg = true, required_unless_present_any = ["pids", "tids", "all_cpus", "cpus", "cgroup"])]
    command: Vec<OsString>,
}

/// Reads a time. As in perf, a bare number is milliseconds.
pub fn parse_milliseconds(text: &str) -> crate::Result<Nanos> {
    parse_time(&if text.parse::<u64>().is_ok() { format!("{text}ms") } else { text.into() })
}

#[cfg(not(target_os = "linux"))]
pub fn needs_linux(command: &str) -> anyhow::Result<super::Outcome> {
    anyhow::bail!("`{command}` needs Linux, whose perf_event_open it uses; recordings made there can be read here")
}

#[cfg(target_os = "linux")]
mod linux {
    use std::path::PathBuf;

    use crate::cli::Outcome;
    use crate::events::{Machine, MachineOptions};
    use crate::live::{Ending, Subject, Target};

    impl super::TargetFlags {
        pub fn machine(&self) -> crate::Result<Machine> {
            Machine::new(&MachineOptions { pmu_events: self.tables.pmu_events.clone(), ..MachineOptions::default() })
        }

        pub fn target(&self) -> Target {
            let subject = match &self.cgroup {
                Some(name) => Subject::ControlGroup(name.clone()),
                None if !self.pids.is_empty() => Subject::Processes(self.pids.clone()),
                None if !self.tids.is_empty() => Subject::Threads(self.tids.clone()),
                None if self.all_cpus || !self.cpus.is_empty() => Subject::Machine,
                None => Subject::Command,
            };
            // A range beyond any machine is refused for its first missing CPU.
            let cpus =
                self.cpus.iter().cloned().flatten().take(crate::record::cpu_list::MAX_CPUS as usize + 1).collect();
            let (command, delay) = (self.command.clone(), self.delay.filter(|&delay| delay > 0));
            Target { subject, cpus, delay, command, no_aslr: self.no_aslr, ..Target::default() }
        }

        /// The measured program, which an output must not replace.
        pub fn inputs(&self) -> Vec<PathBuf> {
            self.command.iter().take(1).map(PathBuf::from).collect()
        }
    }

    impl Outcome {
        pub fn of_measurement(ending: &Ending, complete: bool) -> Self {
            match ending.exit_status.and_then(|status| u8::try_from(status).ok()) {
                None | Some(0) => Outcome::of_input(complete),
                Some(status) => Outcome::CommandFailed(status),
            }
        }
    }
}
