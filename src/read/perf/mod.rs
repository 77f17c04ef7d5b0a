//! Linux `perf.data`: files, pipe streams and `--threads` directories, from perf and simpleperf.
//!
//! One thread cuts the input into records and sorts them; the caller's decodes them.

mod attr;
mod catalog;
mod coverage;
mod decode;
mod deferred;
mod deltas;
mod descriptions;
pub(crate) mod features;
mod gaps;
mod groups;
mod header;
mod intake;
pub(crate) mod kind;
mod off_cpu;
mod pieces;
mod rows;
mod sample;
mod simpleperf;
mod stat;
#[cfg(test)]
mod tests;
mod tracing;
mod wild;

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, SyncSender};

use catalog::Catalog;
use decode::Decoder;
use intake::Intake;
pub(super) use pieces::Series;
use wild::WildTimes;

use super::Progress;
use super::bytes::{Bytes, Stream};
use super::feed::Feed;
use super::fields::Order;
use crate::order::{Batch, Consumer, LookAhead, Outlier, Sorter, TimesAhead};
use crate::{Error, Result};

/// The file in a `--threads` directory that holds the header.
pub(super) const DIRECTORY_HEADER: &str = "data";

pub(super) fn recognises(head: &[u8]) -> bool {
    header::byte_order(head).is_some()
}

/// The record files of the `--threads` directory at `folder`, in order of number.
pub(super) fn thread_files(folder: &Path) -> Vec<PathBuf> {
    let numbered = |path: PathBuf| {
        Some((path.file_name()?.to_str()?.strip_prefix("data.")?.split('.').next()?.parse::<u32>().ok()?, path))
    };
    let mut files: Vec<_> =
        folder.read_dir().into_iter().flatten().flatten().filter_map(|entry| numbered(entry.path())).collect();
    files.sort();
    files.into_iter().map(|(_, path)| path).collect()
}

/// Reads the recording in `bytes`, which lies in `folder` if it is a file, and goes on in `later_pieces`.
pub(super) fn read(
    bytes: Bytes,
    folder: Option<&Path>,
    later_pieces: &[PathBuf],
    progress: &Progress,
    feed: &mut Feed<'_>,
) -> Result<()> {
    let order = header::byte_order(bytes.head()).unwrap_or(Order::Little);
    let mut catalog = Catalog::default();
    let is_pipe = order.fields(bytes.head()).at(8).and_then(|mut size| size.u64()) == Some(header::PIPE_HEADER);
    catalog.is_stream = is_pipe;
    let (mut damage, mut parts, mut look_ahead) = (None, Vec::new(), None);
    let (records, base): (Stream, u64) = if is_pipe {
        let mut stream = bytes.into_stream();
        stream.read_exact(&mut [0; header::PIPE_HEADER as usize]).map_err(Error::Read)?;
        (stream, header::PIPE_HEADER)
    } else {
        let mut input = bytes.into_seekable()?;
        let layout =
            header::read(&mut input, order, &mut catalog).map_err(|error| input.cut_by.take().unwrap_or(error))?;
        damage = input.cut_by.or(layout.damage);
        catalog.learn_wants(feed.wants());
        if layout.is_directory {
            parts = folder.map(thread_files).unwrap_or_default();
            if parts.is_empty() {
                return Err(Error::Unusable(
                    "it is only the header of a `perf record --threads` directory; give the whole directory".into(),
                ));
            }
            damage = damage.or_else(|| missing_part(&parts));
        } else if !later_pieces.is_empty() {
            for piece in later_pieces {
                damage = damage.or(pieces::learn(piece, &mut catalog));
            }
        } else {
            let intake = Intake::new(TimesAhead::default(), catalog.attrs.clone(), order, feed.wants(), false);
            look_ahead = Some(second_pass(input.file.unmetered().map_err(Error::Read)?, layout.data.clone(), intake));
        }
        input.file.seek(SeekFrom::Start(layout.data.start)).map_err(Error::Read)?;
        (Box::new(input.file.take(layout.data.end - layout.data.start)), layout.data.start)
    };

    let (batches, received) = mpsc::sync_channel(0);
    let (returned, spares) = mpsc::channel();
    let wild_times = WildTimes::new(order, catalog.sample_times.clone());
    let sorter = Sorter::new(Handover { batches, spares, wild_times }, look_ahead);
    let mut intake = Intake::new(sorter, catalog.attrs.clone(), order, feed.wants(), parts.is_empty());
    let (progress, later_pieces) = (progress.clone(), later_pieces.to_vec());
    // Not scoped: if the sink fails, we must not wait for a pipe that has nothing more to say.
    let reader = std::thread::Builder::new().spawn(move || {
        let mut outcome = intake.read(records, base).map(drop);
        for part in parts {
            let read = Bytes::open(&part, &progress).and_then(|bytes| intake.read(bytes.into_stream(), 0));
            outcome = outcome.and(
                read.map(drop).map_err(|error| error.in_file(&part.file_name().unwrap_or_default().to_string_lossy())),
            );
        }
        for piece in later_pieces {
            let read = pieces::records(&piece, &progress).and_then(|(records, base)| intake.read(records, base));
            outcome = outcome.and(read.map(drop).map_err(|error| error.in_file(&piece.display().to_string())));
        }
        let (sorter, strays) = intake.finish();
        let flushed = sorter.finish().map(|handover| handover.wild_times.moved.note());
        match flushed {
            Err(error @ Error::Write { .. }) => (Err(error), None),
            Err(error) => (outcome.and(Err(error)), None),
            Ok(note) => (outcome.and(strays), note),
        }
    });
    let reader = reader.map_err(|cause| Error::Read(io::Error::other(format!("cannot start a thread: {cause}"))))?;

    let mut decoder = Decoder::new(catalog, order, feed.wants());
    for batch in received {
        decoder.decode(&batch, feed)?;
        // The reader may have finished, and then needs no spare.
        let _ = returned.send(batch);
    }
    let (outcome, wild_times) = reader.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
    if !decoder.has_events() {
        return outcome.and(Err(Error::Unusable("it describes no events; the recorder failed before it began".into())));
    }
    wild_times.map_or(Ok(()), |note| feed.note(note))?;
    let corrupt = decoder.damage.take();
    decoder.finish(outcome.is_ok(), feed)?;
    match outcome {
        Err(error) if !error.spares_earlier_records() => Err(error),
        outcome => damage.map_or(outcome, Err).and(corrupt.map_or(Ok(()), Err)),
    }
}

/// Reads the records in `data` through another handle of a file that is being read, and puts their shared position back.
fn second_pass(mut file: File, data: Range<u64>, mut intake: Intake<TimesAhead>) -> LookAhead {
    Box::new(move || {
        let position = file.stream_position().map_err(Error::Read)?;
        file.seek(SeekFrom::Start(data.start)).map_err(Error::Read)?;
        // The reading that counts ends at the same damage, and tells of it.
        if let Err(error @ Error::Read(_)) = intake.read((&file).take(data.end - data.start), data.start) {
            return Err(error);
        }
        file.seek(SeekFrom::Start(position)).map_err(Error::Read)?;
        Ok(intake.finish().0)
    })
}

/// The files are numbered from 0 without holes.
fn missing_part(parts: &[PathBuf]) -> Option<Error> {
    let is_in_place = |(number, path): (usize, &PathBuf)| {
        path.file_name().is_some_and(|name| name.to_string_lossy().split('.').nth(1) == Some(&number.to_string()))
    };
    let number = parts.iter().enumerate().position(|part| !is_in_place(part))?;
    Some(Error::Read(io::Error::other(format!("data.{number} is missing from the directory; copy it again"))))
}

/// Passes batches to the decoding thread, and gets their memory back.
struct Handover {
    batches: SyncSender<Batch>,
    spares: Receiver<Batch>,
    wild_times: WildTimes,
}

impl Consumer for Handover {
    fn spare(&mut self) -> Batch {
        self.spares.try_recv().unwrap_or_default()
    }

    fn repair(&mut self, record: &mut [u8], outlier: Outlier) -> bool {
        self.wild_times.repair(record, outlier)
    }

    fn take(&mut self, batch: Batch) -> io::Result<()> {
        self.batches.send(batch).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }
}
