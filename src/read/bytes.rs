//! An input's bytes: from a file or a pipe, decompressed, and spooled to disk if a reader must seek.

use std::fs::File;
use std::io::{self, Cursor, Read, Seek, SeekFrom, Write};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::{Error, Result};

/// How much of an input is looked at to recognise it.
const HEAD_SIZE: usize = 16 * 1024;
/// A recording is compressed once, and perhaps again by an upload.
const MAX_LAYERS: usize = 4;
/// Real recordings shrink at most about 300 times (DWARF stack dumps); gzip reaches 1,030 on zeros.
const MAX_EXPANSION: u64 = 900;
/// Below this size, any expansion is harmless.
const FREE_EXPANSION: u64 = 256 << 20;
/// The window of `zstd --long` and `--ultra -22`: 128 MiB.
pub(super) const ZSTD_WINDOW_LOG: u32 = 27;

/// Counts the bytes read from inputs, before decompression. Clones share one count.
#[derive(Debug, Clone, Default)]
pub struct Progress(Arc<AtomicU64>);

impl Progress {
    /// The bytes read so far.
    pub fn bytes(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}

/// Counts what passes through a reader.
pub(super) struct Metered<R>(R, Progress);

impl Metered<File> {
    /// Another handle, which shares its position.
    pub fn unmetered(&self) -> io::Result<File> {
        self.0.try_clone()
    }
}

impl<R: Read> Read for Metered<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.0.read(buffer)?;
        self.1.0.fetch_add(length as u64, Ordering::Relaxed);
        Ok(length)
    }
}

impl<R: Seek> Seek for Metered<R> {
    fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
        self.0.seek(position)
    }
}

pub(crate) type Stream = Box<dyn Read + Send>;

/// An input that can be read in any order.
pub(super) struct Seekable {
    pub file: Metered<File>,
    pub length: u64,
    /// Why the stream behind a spooled file ended early, if it did.
    pub cut_by: Option<Error>,
}

pub(super) struct Bytes {
    head: Vec<u8>,
    rest: Rest,
}

enum Rest {
    File(Metered<File>),
    Stream(Stream),
}

impl Bytes {
    pub fn open(path: &Path, progress: &Progress) -> Result<Self> {
        let file = File::open(path).map_err(Error::Read)?;
        if file.metadata().map_err(Error::Read)?.is_file() {
            Self::from_file(file, progress)
        } else {
            Self::from_stream(Box::new(file), progress)
        }
    }

    pub fn from_file(mut file: File, progress: &Progress) -> Result<Self> {
        file.rewind().map_err(Error::Read)?;
        Self::peek(Rest::File(Metered(file, progress.clone())))?.decompressed()
    }

    pub fn from_stream(stream: Stream, progress: &Progress) -> Result<Self> {
        Self::peek(Rest::Stream(Box::new(Metered(stream, progress.clone()))))?.decompressed()
    }

    /// The first bytes: all of them, if the input is short.
    pub fn head(&self) -> &[u8] {
        &self.head
    }

    pub fn into_stream(self) -> Stream {
        let head = Cursor::new(self.head);
        match self.rest {
            Rest::File(file) => Box::new(head.chain(file)),
            Rest::Stream(stream) => Box::new(head.chain(stream)),
        }
    }

    pub fn into_seekable(self) -> Result<Seekable> {
        let (mut file, cut_by) = match self.rest {
            Rest::File(file) => (file, None),
            Rest::Stream(_) => {
                let (file, cut_by) = spool(self.into_stream())?;
                (Metered(file, Progress::default()), cut_by)
            }
        };
        let length = file.seek(SeekFrom::End(0)).map_err(Error::Read)?;
        Ok(Seekable { file, length, cut_by })
    }

    fn peek(mut rest: Rest) -> Result<Self> {
        let mut head = Vec::with_capacity(HEAD_SIZE);
        let reader: &mut dyn Read = match &mut rest {
            Rest::File(file) => file,
            Rest::Stream(stream) => stream,
        };
        match reader.take(HEAD_SIZE as u64).read_to_end(&mut head) {
            Ok(_) => Ok(Bytes { head, rest }),
            Err(error) if head.is_empty() => Err(Error::Read(error)),
            // The reader meets the error where it happened, and keeps what came before.
            Err(error) => Ok(Bytes { head, rest: Rest::Stream(Box::new(Failed(error))) }),
        }
    }

    fn decompressed(mut self) -> Result<Self> {
        let packed = Progress::default();
        for layer in 0..=MAX_LAYERS {
            let is_gzip = self.head.starts_with(&[0x1f, 0x8b]);
            // `pzstd` opens with a skippable frame.
            if !is_gzip && !matches!(self.head[..], [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..])
            {
                return Ok(self);
            }
            let source = Metered(self.into_stream(), if layer == 0 { packed.clone() } else { Progress::default() });
            let (decoder, codec): (Stream, _) = if is_gzip {
                (Box::new(flate2::read::MultiGzDecoder::new(source)), "gzip")
            } else {
                let mut decoder = zstd::Decoder::new(source).map_err(Error::Read)?;
                decoder.window_log_max(ZSTD_WINDOW_LOG).map_err(Error::Read)?;
                (Box::new(decoder), "zstd")
            };
            self =
                Self::peek(Rest::Stream(Box::new(Unpacked { decoder, codec, packed: packed.clone(), produced: 0 })))?;
        }
        Err(Error::TooLarge(format!("it is compressed more than {MAX_LAYERS} times over, which is the limit")))
    }
}

/// Refuses data that expands like a decompression bomb.
pub(super) fn check_expansion(packed: u64, unpacked: u64) -> io::Result<()> {
    if unpacked > FREE_EXPANSION && unpacked / MAX_EXPANSION > packed {
        return Err(io::Error::other(format!(
            "it expands more than {MAX_EXPANSION} times, which is the limit and more than any recording does"
        )));
    }
    Ok(())
}

/// Copies a stream to an unnamed temporary file, up to its end or its first error.
pub(super) fn spool(mut stream: Stream) -> Result<(File, Option<Error>)> {
    let mut file = tempfile::tempfile().map_err(Error::scratch)?;
    let mut buffer = vec![0; 256 * 1024];
    loop {
        match stream.read(&mut buffer) {
            Ok(0) => return Ok((file, None)),
            Ok(length) => file.write_all(&buffer[..length]).map_err(Error::scratch)?,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Ok((file, Some(Error::Read(error)))),
        }
    }
}

/// A decompressor whose errors say where they happened.
struct Unpacked {
    decoder: Stream,
    codec: &'static str,
    packed: Progress,
    produced: u64,
}

impl Read for Unpacked {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.decoder.read(buffer).map_err(|cause| {
            io::Error::other(format!(
                "byte {}: the {} data is cut short or corrupt ({cause})",
                self.produced, self.codec
            ))
        })?;
        self.produced += length as u64;
        check_expansion(self.packed.bytes(), self.produced)?;
        Ok(length)
    }
}

/// A stream that has already failed.
struct Failed(io::Error);

impl Read for Failed {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        Err(io::Error::other(self.0.to_string()))
    }
}
