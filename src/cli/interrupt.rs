//! What a signal does to a conversion.

use std::io;

use crate::output::Output;

/// Removes the half-written output if a signal ends the process, where the system would not.
///
/// Ctrl-C also reaches a recorder that feeds us through a pipe. With `reads_pipe`,
/// we ignore the first Ctrl-C, so that the recorder can finish and we convert all that it recorded.
#[cfg(unix)]
pub fn guard(output: &Output, reads_pipe: bool) -> io::Result<()> {
    use std::io::IsTerminal;
    use std::path::Path;

    use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ};

    let staged = output.staging_path().map(Path::to_path_buf);
    let mut waits_for_recorder = reads_pipe && !io::stdin().is_terminal();
    // A job under `nohup` must go on when its terminal closes, and it has redirected its messages.
    let hangup = io::stderr().is_terminal().then_some(SIGHUP);
    let mut signals = signal_hook::iterator::Signals::new([SIGINT, SIGTERM, SIGXFSZ].into_iter().chain(hangup))?;
    let watcher = std::thread::Builder::new().spawn(move || {
        for signal in &mut signals {
            // A write past `ulimit -f` then fails like any other.
            if signal == SIGXFSZ {
                continue;
            }
            if signal == SIGINT && std::mem::take(&mut waits_for_recorder) {
                super::messages::say("note: finishing once the input ends; press Ctrl-C again to give up");
                continue;
            }
            // The process ends either way.
            let _ = staged.as_ref().map(std::fs::remove_file);
            let _ = signal_hook::low_level::emulate_default_handler(signal);
        }
    });
    watcher.map(drop).map_err(|cause| io::Error::other(format!("cannot start a thread: {cause}")))
}

#[cfg(not(unix))]
pub fn guard(_: &Output, _: bool) -> io::Result<()> {
    Ok(())
}
