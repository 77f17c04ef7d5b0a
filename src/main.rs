//! The `cpuperf-import` command.

fn main() -> std::process::ExitCode {
    cpuperf_import::run_command()
}
