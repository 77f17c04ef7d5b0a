//! What `stat` and `record` share: the flags that say what to measure, and how they end.

use std::ffi::OsString;

use super::events::TableFlags;

#[derive(Debug, clap::Args)]
pub struct TargetFlags {
    /// Events, as perf or libpfm4 spells them; {a,b} keeps a group together
    #[arg(short, long = "event", value_name = "NAME,...")]
    pub events: Vec<String>,
    /// Measure these running processes until they end, Ctrl-C, or the end of COMMAND
    #[arg(short, long = "pid", value_name = "PID,...", value_delimiter = ',', value_parser = clap::value_parser!(i32).range(1..))]
    pids: Vec<i32>,
    /// Measure every CPU until Ctrl-C or the end of COMMAND
    #[arg(short, long, conflicts_with = "pids")]
    all_cpus: bool,
    /// Run COMMAND without address randomisation, which steadies its counts
    #[arg(long, requires = "command")]
    no_aslr: bool,
    #[command(flatten)]
    tables: TableFlags,
    /// The program to run, and its arguments
    #[arg(value_name = "COMMAND", trailing_var_arg = true, required_unless_present_any = ["pids", "all_cpus"])]
    command: Vec<OsString>,
}

#[cfg(not(target_os = "linux"))]
pub fn needs_linux(command: &str) -> anyhow::Result<super::Outcome> {
    anyhow::bail!("`{command}` needs Linux, whose perf_event_open it uses; recordings made there can be read here")
}

#[cfg(target_os = "linux")]
mod linux {
    use std::path::PathBuf;

    use crate::events::{Machine, MachineOptions};
    use crate::live::{Ending, Subject, Target};

    use crate::cli::Outcome;

    impl super::TargetFlags {
        pub fn machine(&self) -> crate::Result<Machine> {
            Machine::new(&MachineOptions { pmu_events: self.tables.pmu_events.clone(), ..MachineOptions::default() })
        }

        pub fn target(&self) -> Target {
            let subject = match &self.pids[..] {
                [] if self.all_cpus => Subject::Machine,
                [] => Subject::Command,
                pids => Subject::Processes(pids.into()),
            };
            Target { subject, command: self.command.clone(), no_aslr: self.no_aslr, ..Target::default() }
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
