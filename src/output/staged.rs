//! A file that is written out of sight, and then takes another's place.

use std::fs::{File, OpenOptions};
use std::io;
use std::path::{Path, PathBuf};

use tempfile::{NamedTempFile, TempPath};

pub(super) struct Staged {
    draft: Draft,
    pub target: PathBuf,
}

enum Draft {
    Named(TempPath),
    /// Nothing is left of it if the process is killed. The path, in `/proc`, is good while the file is open.
    #[cfg(target_os = "linux")]
    Unnamed {
        path: PathBuf,
        _open: File,
    },
}

impl Staged {
    /// Begins a file for `target`. It is created like any new file, so that the user's umask applies.
    pub fn create(target: PathBuf, options: OpenOptions) -> io::Result<(File, Self)> {
        #[cfg(target_os = "linux")]
        if let Some((file, draft)) = unnamed_beside(&target, options.clone()) {
            return Ok((file, Staged { draft, target }));
        }
        let (file, path) = named_beside(&target, |path| options.clone().create_new(true).open(path))?.into_parts();
        Ok((file, Staged { draft: Draft::Named(path), target }))
    }

    pub fn path(&self) -> &Path {
        match &self.draft {
            Draft::Named(path) => path,
            #[cfg(target_os = "linux")]
            Draft::Unnamed { path, .. } => path,
        }
    }

    pub fn commit(self) -> io::Result<()> {
        let named = match self.draft {
            Draft::Named(path) => path,
            // A link cannot replace a file, so a rename must follow.
            #[cfg(target_os = "linux")]
            Draft::Unnamed { path, _open } => {
                use rustix::fs::{AtFlags, CWD, linkat};
                let link = |name: &Path| Ok(linkat(CWD, &path, CWD, name, AtFlags::SYMLINK_FOLLOW)?);
                named_beside(&self.target, link)?.into_temp_path()
            }
        };
        Ok(named.persist(self.target)?)
    }
}

fn named_beside<F>(target: &Path, make: impl FnMut(&Path) -> io::Result<F>) -> io::Result<NamedTempFile<F>> {
    tempfile::Builder::new().prefix(".cpuperf-").suffix(".part").make_in(target.parent().unwrap_or(target), make)
}

/// Not every file system has unnamed files, and naming one later takes `/proc`.
#[cfg(target_os = "linux")]
fn unnamed_beside(target: &Path, mut options: OpenOptions) -> Option<(File, Draft)> {
    use std::os::fd::AsRawFd;
    use std::os::unix::fs::OpenOptionsExt;

    let file = options.custom_flags(libc::O_TMPFILE).open(target.parent()?).ok()?;
    let path = PathBuf::from(format!("/proc/self/fd/{}", file.as_raw_fd()));
    path.exists().then_some((file.try_clone().ok()?, Draft::Unnamed { path, _open: file }))
}
