//! Output files that appear whole or not at all, and never replace an input.

mod access;
mod gzip;
mod staged;

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use crate::{Error, Result};
use access::Access;
use gzip::Gzip;
use staged::Staged;

/// As many links as Linux follows.
const MAX_LINKS: usize = 40;

/// A destination for bytes. A regular file is replaced only by [`Output::commit`].
pub struct Output {
    stream: Stream,
    path: PathBuf,
    staged: Option<Staged>,
}

enum Stream {
    Plain(Box<dyn Write + Send>),
    Gzip(Gzip<Box<dyn Write + Send>>),
}

impl Output {
    /// Opens `path`, where `-` is standard output and a name ending in `.gz` is compressed.
    /// Refuses a path that is one of `inputs` under any name.
    ///
    /// Addresses are private, so only those who may read all `inputs` may read the file.
    pub fn create(path: &Path, inputs: &[PathBuf]) -> Result<Self> {
        Output::with_access(path, inputs, &Access::of(inputs))
    }

    /// Like [`Output::create`], for a report without addresses. It is as readable as any other new file.
    pub fn create_for_totals(path: &Path, inputs: &[PathBuf]) -> Result<Self> {
        Output::with_access(path, inputs, &Access::of(&[]))
    }

    fn with_access(path: &Path, inputs: &[PathBuf], access: &Access) -> Result<Self> {
        refuse_inputs(path, inputs)?;
        let ends_in = |wanted: &str| path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case(wanted));
        if ["zst", "xz", "bz2"].into_iter().any(ends_in) {
            return Err(Error::Usage(format!("{}: only gzip is written; end the name in .gz", path.display())));
        }
        let (file, staged) = open(path, access).map_err(|cause| failure(path, cause))?;
        let stream = if ends_in("gz") { Stream::Gzip(Gzip::new(file)) } else { Stream::Plain(file) };
        Ok(Output { stream, path: path.into(), staged })
    }

    /// Whether it gzips what it is given.
    pub(crate) fn is_compressed(&self) -> bool {
        matches!(self.stream, Stream::Gzip(_))
    }

    /// The temporary file that holds the bytes so far. Remove it if the process is interrupted.
    pub fn staging_path(&self) -> Option<&Path> {
        self.staged.as_ref().map(Staged::path)
    }

    /// Whether committing both would leave only one of them.
    pub fn replaces_the_same_file_as(&self, other: &Output) -> bool {
        self.staged.as_ref().zip(other.staged.as_ref()).is_some_and(|(ours, theirs)| ours.target == theirs.target)
    }

    /// Ends the output and gives it its name. Dropping it instead leaves nothing behind.
    pub fn commit(self) -> Result<()> {
        let finish = || {
            match self.stream {
                Stream::Plain(mut file) => file.flush()?,
                Stream::Gzip(encoder) => encoder.finish()?.flush()?,
            }
            self.staged.map_or(Ok(()), Staged::commit)
        };
        finish().map_err(|cause| failure(&self.path, cause))
    }

    /// Writers know no names, so a failure gets ours here.
    fn with_stream<T>(&mut self, action: impl FnOnce(&mut dyn Write) -> io::Result<T>) -> io::Result<T> {
        let outcome = match &mut self.stream {
            Stream::Plain(file) => action(file),
            Stream::Gzip(encoder) => action(encoder),
        };
        outcome.map_err(|cause| io::Error::new(cause.kind(), format!("{}: {cause}", name_of(&self.path))))
    }
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.with_stream(|stream| stream.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.with_stream(|stream| stream.flush())
    }
}

/// What messages call the output at `path`.
pub(crate) fn name_of(path: &Path) -> String {
    if path == Path::new("-") { "standard output".into() } else { path.display().to_string() }
}

/// Whether `path` stands for one of this process's open files, as `-` and `/dev/stdout` do.
pub(crate) fn is_descriptor(path: &Path) -> bool {
    ["-", "/dev/stdin", "/dev/stdout", "/dev/stderr"].iter().any(|name| path == Path::new(name))
        || ["/dev/fd", "/proc/self/fd"].iter().any(|folder| path.starts_with(folder))
}

fn failure(path: &Path, cause: io::Error) -> Error {
    Error::Write { what: name_of(path), cause }
}

fn refuse_inputs(path: &Path, inputs: &[PathBuf]) -> Result<()> {
    // Opening anything but a regular file could block, and only those can be overwritten.
    let handle = |path: &Path, standard: fn() -> io::Result<same_file::Handle>| {
        let handle = if path == Path::new("-") {
            standard()
        } else if path.is_file() {
            same_file::Handle::from_path(path)
        } else {
            return None;
        };
        handle.ok().filter(|handle| handle.as_file().metadata().is_ok_and(|metadata| metadata.is_file()))
    };
    let Some(output) = handle(path, same_file::Handle::stdout) else { return Ok(()) };
    match inputs.iter().find(|input| handle(input, same_file::Handle::stdin).is_some_and(|input| input == output)) {
        Some(input) if path == Path::new("-") => {
            Err(Error::Usage(format!("standard output is the input {}; redirect it elsewhere", input.display())))
        }
        Some(input) => Err(Error::Usage(format!(
            "the output {} is the input {}; choose another with {}",
            path.display(),
            input.display(),
            crate::setting("output")
        ))),
        None => Ok(()),
    }
}

fn open(path: &Path, access: &Access) -> io::Result<(Box<dyn Write + Send>, Option<Staged>)> {
    if path == Path::new("-") {
        return Ok((Box::new(io::stdout()), None));
    }
    let existing = fs::metadata(path).ok();
    // Devices and named pipes must be written in place, and so must a redirected /dev/stdout.
    if existing.as_ref().is_some_and(|metadata| !metadata.is_file()) || is_descriptor(path) {
        return Ok((Box::new(File::options().append(true).open(path)?), None));
    }
    if existing.as_ref().is_some_and(|metadata| metadata.permissions().readonly()) {
        return Err(io::Error::new(io::ErrorKind::PermissionDenied, "it is read-only"));
    }
    let (file, staged) = Staged::create(target_of(path)?, access.options())?;
    access.settle(&file, existing)?;
    Ok((Box::new(file), Some(staged)))
}

/// Where `path` leads, whether or not a file is there yet. Following a link keeps it a link.
fn target_of(path: &Path) -> io::Result<PathBuf> {
    let follow = |link: &PathBuf| Some(link.parent()?.join(link.read_link().ok()?));
    let target = std::iter::successors(Some(std::path::absolute(path)?), follow).take(MAX_LINKS).last();
    let parts = target.as_deref().and_then(|target| target.parent().zip(target.file_name()));
    match parts.filter(|_| !path.to_string_lossy().ends_with(std::path::is_separator)) {
        Some((folder, name)) => Ok(folder.canonicalize()?.join(name)),
        None => Err(io::ErrorKind::IsADirectory.into()),
    }
}
