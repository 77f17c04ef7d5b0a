//! Output files that appear whole or not at all, and never replace an input.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use flate2::Compression;
use flate2::write::GzEncoder;
use tempfile::TempPath;

use crate::{Error, Result};

/// A destination for bytes. A regular file is replaced only by [`Output::commit`].
pub struct Output {
    stream: Stream,
    path: PathBuf,
    /// The temporary file that is being written, and the path that it will get.
    staged: Option<(TempPath, PathBuf)>,
}

enum Stream {
    Plain(Box<dyn Write + Send>),
    Gzip(Box<GzEncoder<Box<dyn Write + Send>>>),
}

impl Output {
    /// Opens `path`, where `-` is standard output and a name ending in `.gz` is compressed.
    /// Refuses a path that is one of `inputs` under any name.
    pub fn create(path: &Path, inputs: &[PathBuf]) -> Result<Self> {
        refuse_inputs(path, inputs)?;
        let (file, staged) = open(path).map_err(|cause| failure(path, cause))?;
        let stream = if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gz")) {
            // Level 2 is several times as fast as the default, for a file about a tenth larger.
            Stream::Gzip(Box::new(GzEncoder::new(file, Compression::new(2))))
        } else {
            Stream::Plain(file)
        };
        Ok(Output { stream, path: path.into(), staged })
    }

    /// The temporary file that holds the bytes so far, for removal if the process is interrupted.
    pub fn staging_path(&self) -> Option<&Path> {
        self.staged.as_ref().map(|(temporary, _)| &**temporary)
    }

    /// Whether committing both would leave only one of them.
    pub fn replaces_the_same_file_as(&self, other: &Output) -> bool {
        self.staged.as_ref().zip(other.staged.as_ref()).is_some_and(|((_, ours), (_, theirs))| ours == theirs)
    }

    /// Ends the output and gives it its name. Dropping it instead leaves nothing behind.
    pub fn commit(self) -> Result<()> {
        let finish = || {
            match self.stream {
                Stream::Plain(mut file) => file.flush()?,
                Stream::Gzip(encoder) => encoder.finish()?.flush()?,
            }
            self.staged.map_or(Ok(()), |(temporary, target)| temporary.persist(target).map_err(|error| error.error))
        };
        finish().map_err(|cause| failure(&self.path, cause))
    }

    fn stream(&mut self) -> &mut dyn Write {
        match &mut self.stream {
            Stream::Plain(file) => file,
            Stream::Gzip(encoder) => encoder,
        }
    }
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.stream().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.stream().flush()
    }
}

fn failure(path: &Path, cause: io::Error) -> Error {
    Error::Write { what: path.display().to_string(), cause }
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
        Some(input) => Err(Error::Usage(format!(
            "the output {} is the input {}; choose another with -o",
            path.display(),
            input.display()
        ))),
        None => Ok(()),
    }
}

type Opened = (Box<dyn Write + Send>, Option<(TempPath, PathBuf)>);

fn open(path: &Path) -> io::Result<Opened> {
    if path == Path::new("-") {
        return Ok((Box::new(io::stdout()), None));
    }
    let existing = fs::metadata(path).ok();
    // Devices and named pipes must be written in place, and so must a redirected /dev/stdout.
    if existing.as_ref().is_some_and(|metadata| !metadata.is_file())
        || path == Path::new("/dev/stdout")
        || path.starts_with("/dev/fd")
    {
        return Ok((Box::new(File::options().append(true).open(path)?), None));
    }
    if existing.as_ref().is_some_and(|metadata| metadata.permissions().readonly()) {
        return Err(io::Error::new(io::ErrorKind::PermissionDenied, "it is read-only"));
    }
    // Following a link keeps it a link.
    let target = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
    let folder = target.parent().unwrap_or(&target);
    // Created like any new file, so that the user's umask applies.
    let staged =
        tempfile::Builder::new().prefix(".cpuperf-").suffix(".part").make_in(folder, |path| File::create_new(path))?;
    if let Some(metadata) = existing {
        staged.as_file().set_permissions(metadata.permissions())?;
    }
    let (file, temporary) = staged.into_parts();
    Ok((Box::new(file), Some((temporary, target))))
}
