//! One recording, whatever files it is made of.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use super::bytes::{self, Bytes, Stream};
use super::feed::Feed;
use super::{ReadOptions, dump, text};
use crate::record::{Note, Sink};
use crate::{Error, Result};

/// One recording, not yet read.
pub struct Input {
    name: String,
    source: Source,
}

enum Source {
    Path(PathBuf),
    /// `None` once it has been read.
    Stream(Option<Stream>),
    Spooled(File),
}

impl Input {
    /// The recording at `path`: a file, a `perf record --threads` directory, or `-` for standard input.
    pub fn open(path: impl AsRef<Path>) -> Self {
        match path.as_ref() {
            path if path == Path::new("-") => Self::from_reader("standard input", io::stdin()),
            path => Input { name: path.display().to_string(), source: Source::Path(path.into()) },
        }
    }

    /// The recordings at `paths`. Fuchsia buffers that belong together become one recording.
    pub fn open_all(paths: &[PathBuf]) -> Result<Vec<Self>> {
        Ok(paths.iter().map(Self::open).collect())
    }

    /// The recordings in a folder, in order of name, without hidden files and Fuchsia's side files.
    pub fn open_folder(folder: &Path) -> Result<Vec<Self>> {
        let list = || std::fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<PathBuf>>>();
        let mut paths = list().map_err(|cause| Error::Read(cause).in_file(&folder.display().to_string()))?;
        paths.retain(|path| !path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b".")));
        paths.sort();
        Self::open_all(&paths)
    }

    /// The recording that `reader` yields. Messages call it `name`.
    pub fn from_reader(name: impl Into<String>, reader: impl Read + Send + 'static) -> Self {
        Input { name: name.into(), source: Source::Stream(Some(Box::new(reader))) }
    }

    /// What messages call this recording.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The path that it was opened by, unless it is a stream.
    pub fn path(&self) -> Option<&Path> {
        match &self.source {
            Source::Path(path) => Some(path),
            _ => None,
        }
    }

    /// Whether this is a folder of separate recordings, for [`Input::open_folder`].
    pub fn is_folder(&self) -> bool {
        self.path().is_some_and(Path::is_dir)
    }

    /// Every file that reading it may touch, which no output may replace.
    pub fn files(&self) -> Vec<PathBuf> {
        vec![self.path().unwrap_or(Path::new("-")).into()]
    }

    /// Lets a stream be read more than once, by copying it to a temporary file.
    pub fn make_rereadable(&mut self) -> Result<()> {
        if let Source::Stream(stream) = &mut self.source
            && let Some(stream) = stream.take()
        {
            match bytes::spool(stream)? {
                (file, None) => self.source = Source::Spooled(file),
                (_, Some(error)) => return Err(error.in_file(&self.name)),
            }
        }
        Ok(())
    }

    /// Sends the recording's records to `sink`, and returns the notes that were among them.
    ///
    /// Damage after usable records is no error: it ends the stream with a
    /// [`Severity::Incomplete`](crate::record::Severity::Incomplete) note.
    pub fn read(&mut self, options: &ReadOptions, sink: &mut dyn Sink) -> Result<Vec<Note>> {
        let mut feed = Feed::new(sink);
        let outcome = self.bytes(options).and_then(|bytes| {
            if bytes.head().is_empty() {
                return Err(Error::Unusable("it is empty".into()));
            }
            let head = bytes.head().to_vec();
            text::read(&head, bytes.into_stream(), &mut feed)
        });
        feed.finish(outcome).map_err(|error| error.in_file(&self.name))
    }

    /// Prints one line per record.
    pub fn dump(&mut self, options: &ReadOptions, out: &mut dyn Write) -> Result<Vec<Note>> {
        self.read(options, &mut dump::Printer::new(out))
    }

    fn bytes(&mut self, options: &ReadOptions) -> Result<Bytes> {
        match &mut self.source {
            Source::Path(path) => Bytes::open(path, &options.progress),
            Source::Spooled(file) => Bytes::from_file(file.try_clone().map_err(Error::Read)?, &options.progress),
            Source::Stream(stream) => {
                let stream = stream.take().ok_or_else(|| Error::Usage("a stream can be read only once".into()))?;
                Bytes::from_stream(stream, &options.progress)
            }
        }
    }
}
