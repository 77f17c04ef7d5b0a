//! One recording, whatever files it is made of.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use indexmap::IndexMap;

use super::bytes::{self, Bytes, Stream};
use super::feed::Feed;
use super::fuchsia::{self, BufferFile, Session};
use super::{Progress, ReadOptions, dump, perf, text};
use crate::record::{Note, Sink};
use crate::{Error, Result};

/// One recording, not yet read.
pub struct Input {
    name: String,
    path: Option<PathBuf>,
    source: Source,
}

enum Source {
    Path(PathBuf),
    FuchsiaBuffers(Vec<PathBuf>),
    /// The files of `perf record --switch-output`, in order of time.
    PerfPieces(Vec<PathBuf>),
    /// The files of one Valgrind run.
    ValgrindParts(Vec<PathBuf>),
    /// `None` once it has been read.
    Stream(Option<Stream>),
    Spooled(File),
}

/// What the files of one recording have in common.
#[derive(PartialEq, Eq, Hash)]
enum Family<'a> {
    /// The folder and prefix of Fuchsia's buffers.
    Fuchsia(Option<&'a Path>, Option<String>),
    Perf(perf::Series),
    /// The base name of a Callgrind run's files.
    Valgrind(&'a Path),
    /// A file that stands alone, by its position among the inputs.
    Alone(usize),
}

/// A recording whose format is known.
enum Opened {
    Perf(Bytes),
    Fuchsia(fuchsia::Recording),
    Text(Bytes),
}

impl Input {
    /// The recording at `path`: a file, a `perf record --threads` directory, or `-` for standard input.
    pub fn open(path: impl AsRef<Path>) -> Self {
        let path = path.as_ref();
        if path == Path::new("-") {
            return Self::from_reader("standard input", io::stdin());
        }
        let header = path.join(perf::DIRECTORY_HEADER);
        let is_threads = header.is_file()
            && Bytes::open(&header, &Progress::default()).is_ok_and(|bytes| perf::recognises(bytes.head()));
        let source = Source::Path(if is_threads { header } else { path.into() });
        Input { name: path.display().to_string(), path: Some(path.into()), source }
    }

    /// The recordings at `paths`. Files that belong together become one recording:
    /// Fuchsia's buffers, the pieces of `perf record --switch-output`, and the dumps and threads of a Callgrind run.
    pub fn open_all(paths: &[PathBuf]) -> Result<Vec<Self>> {
        if paths.iter().filter(|path| *path == Path::new("-")).count() > 1 {
            return Err(Error::Usage("standard input (-) can be given only once".into()));
        }
        let has = |path: &Path, part: &str| path.file_name().is_some_and(|name| name.to_string_lossy().contains(part));
        let sessions = paths.iter().filter(|path| has(path, ".cpsession"));
        let in_sessions: Vec<PathBuf> = sessions
            .filter_map(|path| Self::open(path).fuchsia())
            .flat_map(|session| session.buffer_files().collect::<Vec<_>>())
            .collect();
        let has_more_than_specs = !paths.iter().all(|path| fuchsia::is_spec(path));
        let valgrind_runs = text::valgrind_runs_among(paths);
        // With `--separate-threads=yes`, Callgrind leaves an empty file under the run's base name.
        let is_placeholder = |path: &Path| {
            path.metadata().is_ok_and(|file| file.len() == 0) && valgrind_runs.values().any(|base| base == path)
        };
        let mut groups: IndexMap<_, Vec<PathBuf>> = IndexMap::new();
        for (position, path) in paths.iter().enumerate() {
            if in_sessions.contains(path) || fuchsia::is_spec(path) && has_more_than_specs || is_placeholder(path) {
                continue;
            }
            let key = match valgrind_runs.get(path.as_path()) {
                Some(base) => Family::Valgrind(base),
                None if has(path, ".cpuperf") => Family::Fuchsia(path.parent(), BufferFile::named(path).1),
                None => perf::Series::of(path).map_or(Family::Alone(position), Family::Perf),
            };
            let group = groups.entry(key).or_default();
            if !group.contains(path) {
                group.push(path.clone());
            }
        }
        let open = |(family, mut paths): (Family<'_>, Vec<PathBuf>)| match &paths[..] {
            [_, _, ..] if matches!(family, Family::Perf(_)) => {
                paths.sort();
                let name = format!("{} ({} files)", paths[0].with_extension("").display(), paths.len());
                vec![Input { name, path: Some(paths[0].clone()), source: Source::PerfPieces(paths) }]
            }
            [_, _, ..] if let Family::Valgrind(base) = family => {
                let name = format!("{} ({} files)", base.display(), paths.len());
                vec![Input { path: Some(base.into()), ..Input::of_valgrind_run(name, paths) }]
            }
            [first, _, ..] if Self::open(first).fuchsia().is_some() => {
                let path = BufferFile::named(first).1.map_or(first.clone(), |prefix| first.with_file_name(prefix));
                vec![Input {
                    name: format!("{} ({} files)", path.display(), paths.len()),
                    path: Some(path),
                    source: Source::FuchsiaBuffers(paths),
                }]
            }
            _ => paths.iter().map(Self::open).collect(),
        };
        Ok(groups.into_iter().flat_map(open).collect())
    }

    /// One run whose totals are the sum of these files of Cachegrind's or Callgrind's.
    pub(crate) fn of_valgrind_run(name: impl Into<String>, paths: Vec<PathBuf>) -> Self {
        Input { name: name.into(), path: None, source: Source::ValgrindParts(paths) }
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
        Input { name: name.into(), path: None, source: Source::Stream(Some(Box::new(reader))) }
    }

    /// What messages call this recording.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The path that it was opened by, or the prefix of its files. A stream has none.
    pub fn path(&self) -> Option<&Path> {
        self.path.as_deref()
    }

    /// Whether this is a folder of separate recordings, for [`Input::open_folder`].
    pub fn is_folder(&self) -> bool {
        matches!(&self.source, Source::Path(path) if path.is_dir())
    }

    /// Every file that reading it may touch, which no output may replace. Standard input is `-`.
    pub fn files(&self) -> Vec<PathBuf> {
        let mut files = match &self.source {
            Source::Path(path) if path.ends_with(perf::DIRECTORY_HEADER) => {
                [vec![path.clone()], perf::thread_files(&path.with_file_name("."))].concat()
            }
            Source::Path(path) => vec![path.clone()],
            Source::FuchsiaBuffers(paths) | Source::PerfPieces(paths) | Source::ValgrindParts(paths) => paths.clone(),
            Source::Stream(_) | Source::Spooled(_) => vec!["-".into()],
        };
        if let Some(recording) = self.fuchsia() {
            files.extend(recording.buffer_files().chain(recording.specs()));
            files.sort();
            files.dedup();
        }
        files
    }

    /// Lets a stream be read more than once, by copying it to a temporary file.
    pub fn make_rereadable(&mut self) -> Result<()> {
        let stream = match &mut self.source {
            Source::Stream(stream) => stream.take(),
            Source::Path(path) if !path.is_file() => File::open(path).ok().map(|pipe| Box::new(pipe) as Stream),
            _ => None,
        };
        match stream.map(bytes::spool).transpose()? {
            Some((_, Some(error))) => return Err(error.in_file(&self.name)),
            Some((file, None)) => self.source = Source::Spooled(file),
            None => {}
        }
        Ok(())
    }

    /// Sends the recording's records to `sink`, and returns the notes that were among them.
    ///
    /// Damage after usable records is no error: it ends the stream with a
    /// [`Severity::Incomplete`](crate::record::Severity::Incomplete) note.
    pub fn read(&mut self, options: &ReadOptions, sink: &mut dyn Sink) -> Result<Vec<Note>> {
        self.recognise(options)
            .and_then(|opened| self.feed(opened, options, sink))
            .map_err(|error| error.in_file(&self.name))
    }

    /// Prints one line per record. Fuchsia's are printed as its own raw printer does.
    pub fn dump(&mut self, options: &ReadOptions, out: &mut dyn Write) -> Result<Vec<Note>> {
        let dumped = self.recognise(options).and_then(|opened| match opened {
            Opened::Fuchsia(recording) => recording.dump(&options.progress, out),
            opened => self.feed(opened, options, &mut dump::Printer::new(out)),
        });
        dumped.map_err(|error| error.in_file(&self.name))
    }

    fn feed(&self, opened: Opened, options: &ReadOptions, sink: &mut dyn Sink) -> Result<Vec<Note>> {
        let mut feed = Feed::new(sink);
        let outcome = match opened {
            Opened::Fuchsia(recording) => recording.read(options, &mut feed),
            Opened::Perf(bytes) => {
                let folder = if let Source::Path(path) = &self.source { Some(path.with_file_name(".")) } else { None };
                let later_pieces = if let Source::PerfPieces(paths) = &self.source { &paths[1..] } else { &[] };
                perf::read(bytes, folder.as_deref(), later_pieces, &options.progress, &mut feed)
            }
            Opened::Text(bytes) => {
                let other_parts = if let Source::ValgrindParts(paths) = &self.source { &paths[1..] } else { &[] };
                text::read(bytes, other_parts, &options.progress, &mut feed)
            }
        };
        feed.finish(outcome)
    }

    fn recognise(&mut self, options: &ReadOptions) -> Result<Opened> {
        let bytes = match &mut self.source {
            Source::FuchsiaBuffers(paths) => return Ok(Opened::Fuchsia(fuchsia::Recording::of_files(paths))),
            Source::Path(path) if path.is_dir() => {
                return Err(Error::Unusable("it is a folder; name the recordings in it".into()));
            }
            Source::Path(path) => Bytes::open(path, &options.progress)?,
            Source::PerfPieces(paths) | Source::ValgrindParts(paths) => {
                Bytes::open(paths.first().ok_or_else(|| Error::Unusable("it has no files".into()))?, &options.progress)?
            }
            Source::Spooled(file) => Bytes::from_file(file.try_clone().map_err(Error::Read)?, &options.progress)?,
            Source::Stream(stream) => {
                let stream = stream.take().ok_or_else(|| Error::Usage("a stream can be read only once".into()))?;
                Bytes::from_stream(stream, &options.progress)?
            }
        };
        Ok(match bytes.head() {
            [] => return Err(Error::Unusable("it is empty".into())),
            head if perf::recognises(head) => Opened::Perf(bytes),
            head if fuchsia::recognises(head) => Opened::Fuchsia(fuchsia::Recording::of_bytes(bytes, self.path())?),
            head if Session::recognises(head) => {
                Opened::Fuchsia(fuchsia::Recording::of_session(Session::parse(bytes.into_stream())?, self.path()))
            }
            _ => Opened::Text(bytes),
        })
    }

    /// The input as a Fuchsia recording, if it is one. Streams are not examined, since that would consume their data.
    fn fuchsia(&self) -> Option<fuchsia::Recording> {
        let path = match &self.source {
            Source::FuchsiaBuffers(paths) => return Some(fuchsia::Recording::of_files(paths)),
            Source::Path(path) if path.is_file() => path,
            _ => return None,
        };
        let bytes = Bytes::open(path, &Progress::default()).ok()?;
        if fuchsia::recognises(bytes.head()) {
            return Some(fuchsia::Recording::of_files(std::slice::from_ref(path)));
        }
        let session = Session::recognises(bytes.head()).then(|| Session::parse(bytes.into_stream()).ok())??;
        Some(fuchsia::Recording::of_session(session, Some(path)))
    }
}
