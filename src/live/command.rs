//! Starts the measured command, at once or after its counters have been opened.

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, Sender, channel};

use rustix::process::{Resource, setrlimit};

use super::host::failed;
use super::kernel::{Kernel, ORIGINAL_FILE_LIMIT};
use super::target::Target;
use crate::{Error, Result};

/// Runs the target's command. `before_exec` runs in the forked child, so it may only make system calls.
pub(super) fn spawn(
    kernel: &dyn Kernel,
    target: &Target,
    mut before_exec: impl FnMut() -> io::Result<()> + Send + Sync + 'static,
) -> Result<Child> {
    let program = &target.command[0];
    let mut command = Command::new(program);
    command.args(&target.command[1..]);
    if target.silent {
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    }
    if let Some(path) = &target.error_log {
        command.stderr(File::create(path).map_err(failed(&format!("write {}", path.display())))?);
    }
    if let Some(directory) = &target.directory {
        command.current_dir(directory);
    }
    let file_limit = ORIGINAL_FILE_LIMIT.get().copied();
    let hook = move || {
        file_limit.map(|limit| setrlimit(Resource::Nofile, limit)).transpose()?;
        before_exec()
    };
    // Any hook makes the standard library fork. Otherwise the child would share our memory until `exec`, and
    // the kernel would report our own peak as the command's.
    // SAFETY: the hook only makes system calls.
    unsafe { command.pre_exec(hook) };
    let mut spawn = || kernel.spawn(&mut command).map_err(failed(&format!("run {}", program.display())));
    if !target.no_aslr {
        return spawn();
    }
    // The child takes the personality over, and this thread gets its own back.
    let refused = failed("turn address randomisation off, which a container's seccomp filter may forbid");
    let own = personality(0xffff_ffff).map_err(&refused)?;
    personality(own | libc::ADDR_NO_RANDOMIZE as libc::c_ulong).map_err(&refused)?;
    let child = spawn();
    personality(own).map_err(&refused)?;
    child
}

/// A command that has been forked and waits before its `exec`, so that counters can be opened on it alone.
/// If this is dropped first, the command never runs.
pub(super) struct HeldCommand {
    pub pid: i32,
    socket: UnixStream,
    spawned: Receiver<Result<Child>>,
    /// Keeps the forking thread alive, since a command can ask to die with its parent thread.
    _parent: Sender<()>,
}

impl HeldCommand {
    pub fn fork(kernel: &'static dyn Kernel, target: &Target) -> Result<Self> {
        let (mut socket, mut childs_socket) = UnixStream::pair().map_err(failed("start the command"))?;
        let parents_descriptor = socket.as_raw_fd();
        let wait = move || {
            // SAFETY: the child has its own copy of the descriptor. Without it, the read ends when the parent dies.
            unsafe { libc::close(parents_descriptor) };
            childs_socket.write_all(&std::process::id().to_ne_bytes())?;
            childs_socket.read_exact(&mut [0])
        };
        let ((sender, spawned), (parent, dropped), target) = (channel(), channel::<()>(), target.clone());
        // The standard library's `spawn` returns only after the `exec`.
        let work = move || sender.send(spawn(kernel, &target, wait)).map(|()| dropped.recv()).is_ok();
        std::thread::Builder::new().spawn(work).map_err(failed("start the command"))?;
        let mut pid = [0; 4];
        let forked = socket.read_exact(&mut pid);
        let held = HeldCommand { pid: i32::from_ne_bytes(pid), socket, spawned, _parent: parent };
        match forked {
            Ok(()) => Ok(held),
            Err(cause) => Err(held.outcome().err().unwrap_or_else(|| failed("start the command")(cause))),
        }
    }

    /// Lets the command run.
    pub fn release(&self) -> Result<Child> {
        (&self.socket).write_all(&[0]).map_err(failed("start the command"))?;
        self.outcome()
    }

    fn outcome(&self) -> Result<Child> {
        self.spawned.recv().map_err(|_| Error::Unusable("cannot start the command".into()))?
    }
}

impl Drop for HeldCommand {
    fn drop(&mut self) {
        // Closing would not do, because other forked children may have copies of the socket.
        let _ = self.socket.shutdown(Shutdown::Both);
    }
}

/// Sets the calling thread's personality, and returns the previous one.
fn personality(persona: libc::c_ulong) -> io::Result<libc::c_ulong> {
    // SAFETY: the call takes a plain number, and changes only how later programs are laid out.
    libc::c_ulong::try_from(unsafe { libc::personality(persona) }).map_err(|_| io::Error::last_os_error())
}
