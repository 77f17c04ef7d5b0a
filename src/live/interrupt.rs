//! Catches the signals that ask a measurement to end, so that its output can still be finished.

use std::fs::File;
use std::io::Read;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use rustix::process::{Signal, getpgrp};
use rustix::termios::tcgetpgrp;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::{SigId, flag, low_level};

use super::host::{failed, status_field};
use crate::Result;

/// Makes `SIGINT`, `SIGTERM` and `SIGHUP` end a measurement instead of this process.
///
/// Their default actions do not come back when it is dropped, so keep one for as long as the program runs.
#[derive(Debug)]
pub struct Interrupt {
    /// The latest signal, or 0.
    signal: Arc<AtomicUsize>,
    /// Becomes readable with each signal.
    wakeups: UnixStream,
    handlers: Vec<SigId>,
}

impl Interrupt {
    /// Installs the handlers.
    pub fn catch() -> Result<Self> {
        let install = || {
            let (wakeups, writer) = UnixStream::pair()?;
            wakeups.set_nonblocking(true)?;
            let mut interrupt = Interrupt { signal: Arc::default(), wakeups, handlers: Vec::new() };
            // Under nohup, a hangup must stay ignored, for the command too.
            let ignored = status_field("self", "SigIgn").and_then(|digits| u64::from_str_radix(&digits, 16).ok());
            let hangup = Some(SIGHUP).filter(|_| ignored.unwrap_or(0) & 1 << (SIGHUP - 1) == 0);
            for signal in [SIGINT, SIGTERM].into_iter().chain(hangup) {
                interrupt.handlers.push(flag::register_usize(signal, interrupt.signal.clone(), signal as usize)?);
                interrupt.handlers.push(low_level::pipe::register(signal, writer.try_clone()?)?);
            }
            // With a handler, a write past `ulimit -f` fails like any other.
            interrupt.handlers.push(flag::register(SIGXFSZ, Arc::default())?);
            std::io::Result::Ok(interrupt)
        };
        install().map_err(failed("catch signals"))
    }

    /// The signal that has arrived, if any.
    pub(super) fn signal(&self) -> Option<Signal> {
        let signal = Signal::from_named_raw(self.signal.load(Ordering::SeqCst) as i32)?;
        // Emptied, so that waiting on it blocks again.
        let _ = (&self.wakeups).read(&mut [0; 64]);
        Some(signal)
    }

    pub(super) fn wakeups(&self) -> BorrowedFd<'_> {
        self.wakeups.as_fd()
    }
}

impl Drop for Interrupt {
    fn drop(&mut self) {
        self.handlers.drain(..).for_each(|handler| _ = low_level::unregister(handler));
    }
}

/// Whether the command has had this signal too: a terminal sends Ctrl-C to its whole foreground group.
pub(super) fn reached_command(signal: Signal) -> bool {
    let is_foreground = |terminal: File| tcgetpgrp(terminal).is_ok_and(|group| group == getpgrp());
    signal == Signal::INT && File::open("/dev/tty").is_ok_and(is_foreground)
}
