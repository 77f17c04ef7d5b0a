//! Who may read an output: nobody who may not read its inputs.

use std::fs::{File, Metadata, OpenOptions};
use std::io;
#[cfg(unix)]
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

/// The owners and modes of an output's inputs.
#[cfg_attr(not(unix), expect(dead_code))]
pub(super) struct Access(Vec<Metadata>);

impl Access {
    /// A pipe belongs to its owner alone, so what is made from `perf record -o -` is private too.
    pub fn of(inputs: &[PathBuf]) -> Self {
        let metadata = |path: &PathBuf| match path == Path::new("-") {
            true => same_file::Handle::stdin().and_then(|stdin| stdin.as_file().metadata()),
            false => path.metadata(),
        };
        Access(inputs.iter().flat_map(metadata).collect())
    }

    /// How to create the file, so that it is never too widely readable.
    pub fn options(&self) -> OpenOptions {
        let mut options = File::options();
        #[cfg(unix)]
        options.mode(0o666 & self.allowed(None));
        options.write(true);
        options
    }

    /// Gives a new `file` the mode of the file that it replaces, if any, less what the inputs forbid.
    pub fn settle(&self, file: &File, replaced: Option<Metadata>) -> io::Result<()> {
        let created = file.metadata()?;
        let permissions = replaced.as_ref().unwrap_or(&created).permissions();
        #[cfg(unix)]
        let permissions = std::fs::Permissions::from_mode(permissions.mode() & self.allowed(Some(created.gid())));
        // File systems without modes refuse any change, so none is asked for without need.
        if permissions == created.permissions() { Ok(()) } else { file.set_permissions(permissions) }
    }

    /// The bits that a file of `group` may have in its mode. An input's own group counts only for a file of that group.
    #[cfg(unix)]
    fn allowed(&self, group: Option<u32>) -> u32 {
        let allowed_by = |input: &Metadata| match input.mode() {
            mode if mode & 0o004 != 0 => !0,
            mode if mode & 0o040 != 0 && group.is_none_or(|group| group == input.gid()) => !0o007,
            _ => !0o077,
        };
        self.0.iter().map(allowed_by).fold(!0, |all, bits| all & bits)
    }
}
