//! Tells whether a recording holds the whole run of the command that perf started.

use super::catalog::Catalog;
use crate::record::{Note, NoteKind, Task};

/// What perf calls the process that it has forked, until that process becomes the command.
const BEFORE_EXEC: &str = "perf-exec";

#[derive(Debug, Default)]
pub struct Coverage {
    /// The command's process, once perf has named it.
    command: Option<i32>,
    has_exited: bool,
}

impl Coverage {
    pub fn thread_named(&mut self, task: Task, name: &str) {
        if name == BEFORE_EXEC {
            self.command.get_or_insert(task.pid);
        }
    }

    pub fn thread_exited(&mut self, task: Task) {
        self.has_exited |= self.command == Some(task.tid);
    }

    /// Stops expecting the command's exit.
    pub fn excuse_exit(&mut self) {
        self.has_exited = true;
    }

    /// Whether the command's exit should be in the recording, and is not.
    fn lacks_exit(&self, catalog: &Catalog) -> bool {
        let follows_command = catalog.starts_at_exec() || catalog.has_flag(&["-a", "--all-cpus"]);
        // The command may have ended on a CPU that was not watched, or while the events were switched off.
        let may_miss_exit = catalog.has_flag(&["-C", "--cpu", "-D", "--delay", "--control"]);
        self.command.is_some() && !self.has_exited && follows_command && !may_miss_exit
    }

    /// Whether a recorder that ended in good order left out the start or the end of the run.
    pub fn is_partial(&self, catalog: &Catalog) -> bool {
        let lacks_start = catalog.has_flag(&["--switch-output"]) && catalog.starts_at_exec() && self.command.is_none();
        lacks_start || self.lacks_exit(catalog)
    }

    /// Why the recording is incomplete. A stream has no end mark, so only the command's exit shows that it is whole.
    pub fn shortfall(&self, catalog: &Catalog) -> Option<Note> {
        if catalog.attrs.all.iter().any(|attr| attr.overwrites && attr.takes_samples() && !attr.is_dummy()) {
            return Some(NoteKind::PartlyMeasured.incomplete(
                "it was recorded with --overwrite, which keeps only the latest samples, so its totals are lower bounds",
            ));
        }
        (catalog.is_stream && self.lacks_exit(catalog)).then(|| {
            NoteKind::PartlyMeasured
                .incomplete("the stream ends before its command exits, so the recorder was killed or interrupted")
        })
    }
}
