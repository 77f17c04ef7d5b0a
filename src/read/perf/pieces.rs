//! The files of `perf record --switch-output`, which together are one recording.
//!
//! The counters run on from one file into the next, so a group read is only right against the file before it.

use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use super::catalog::Catalog;
use super::header::{self, Layout};
use crate::read::Progress;
use crate::read::bytes::{Bytes, Seekable, Stream};
use crate::{Error, Result};

/// perf ends each file's name in a time such as `.2027010218310045`.
const TIMESTAMP_DIGITS: usize = 16;

/// What the files of one recording share: their name up to the time, and their counters' ids.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(in crate::read) struct Series(PathBuf, Vec<u64>);

impl Series {
    /// The recording that the file at `path` is a piece of, if it is one.
    pub(in crate::read) fn of(path: &Path) -> Option<Self> {
        let stamp = path.extension()?.to_str()?;
        if stamp.len() != TIMESTAMP_DIGITS || !stamp.bytes().all(|byte| byte.is_ascii_digit()) || !path.is_file() {
            return None;
        }
        let mut catalog = Catalog::default();
        open(path, &Progress::default(), &mut catalog).ok()?;
        Some(Series(path.with_extension(""), catalog.attrs.ids()))
    }
}

fn open(path: &Path, progress: &Progress, catalog: &mut Catalog) -> Result<(Seekable, Layout)> {
    let bytes = Bytes::open(path, progress)?;
    let order = header::byte_order(bytes.head()).ok_or_else(|| Error::at_byte(0, "it is not a perf.data file"))?;
    let mut input = bytes.into_seekable()?;
    let layout = header::read(&mut input, order, catalog)?;
    Ok((input, layout))
}

/// Adds a later piece's build ids to `catalog`, and gives the reason if that piece is not whole.
pub fn learn(path: &Path, catalog: &mut Catalog) -> Option<Error> {
    let mut own = Catalog::default();
    let damage = open(path, &Progress::default(), &mut own).map_or_else(Some, |(_, layout)| layout.damage);
    catalog.build_ids.extend(own.build_ids);
    damage.map(|error| error.in_file(&path.display().to_string()))
}

/// A piece's records, and the byte at which they start.
pub fn records(path: &Path, progress: &Progress) -> Result<(Stream, u64)> {
    let (mut input, Layout { data, .. }) = open(path, progress, &mut Catalog::default())?;
    input.file.seek(SeekFrom::Start(data.start)).map_err(Error::Read)?;
    Ok((Box::new(input.file.take(data.end - data.start)), data.start))
}
