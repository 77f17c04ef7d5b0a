//! The header of a perf.data file, and the sections that it points to.

use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;

use super::attr::Attr;
use super::catalog::Catalog;
use super::features;
use crate::read::bytes::Seekable;
use crate::read::fields::{Fields, Order};
use crate::{Error, Result};

pub const PIPE_HEADER: u64 = 16;
const FILE_HEADER: u64 = 104;
/// The oldest files end their header before the feature bits.
const FEATURELESS_HEADER: u64 = 72;
/// The largest real sections, build ids and tracing formats, have a few megabytes.
const MAX_SECTION: u64 = 32 << 20;
const DIRECTORY_FEATURE: u64 = 24;
const HOSTNAME_FEATURE: u32 = 3;

pub fn byte_order(head: &[u8]) -> Option<Order> {
    match head.first_chunk() {
        Some(b"PERFILE2") => Some(Order::Little),
        Some(b"2ELIFREP") => Some(Order::Big),
        _ => None,
    }
}

pub struct Layout {
    /// Where the records are.
    pub data: Range<u64>,
    /// Whether the samples are in other files beside this one.
    pub is_directory: bool,
    /// Why the file is incomplete, even if all its records can be read.
    pub damage: Option<Error>,
}

/// Reads everything but the records into `catalog`.
pub fn read(input: &mut Seekable, order: Order, catalog: &mut Catalog) -> Result<Layout> {
    let header = section(input, 0..FILE_HEADER.min(input.length), "the header")?;
    let words: Vec<u64> = header.as_chunks().0.iter().map(|word| order.word(*word)).collect();
    let [_, size, attr_size, attrs_at, attrs_size, data_at, data_size, _, _, ref bits @ ..] = words[..] else {
        return Err(Error::at_byte(input.length, "the file ends inside its header; copy it again"));
    };
    if size < FEATURELESS_HEADER || attr_size < 80 || attrs_size % attr_size != 0 {
        return Err(Error::at_byte(
            8,
            format!(
                "the header is corrupt: it gives itself {size} bytes, and {attrs_size} to attrs of {attr_size} each"
            ),
        ));
    }
    read_attrs(input, span(attrs_at, attrs_size), attr_size as usize, order, catalog)?;
    if data_at > input.length {
        return Err(Error::at_byte(
            input.length,
            format!("the file ends before its records, which start at byte {data_at}; copy it again"),
        ));
    }
    let bits = if size < FILE_HEADER { &[] } else { bits };
    // A 32-bit big-endian machine writes the bits in 32-bit words, which moves the host name's.
    let swapped = order == Order::Big && bits.first().is_some_and(|word| word >> HOSTNAME_FEATURE & 1 == 0);
    let is_set = |bit: &u64| bits[*bit as usize / 64].rotate_left(if swapped { 32 } else { 0 }) >> (bit % 64) & 1 == 1;
    let ids: Vec<u64> = (0..64 * bits.len() as u64).filter(is_set).collect();
    let is_directory = ids.contains(&DIRECTORY_FEATURE);
    if data_size == 0 {
        let cause = "the header was never finished, so the recorder was killed or is still running; stop it with Ctrl-C or SIGINT";
        return Ok(Layout { data: data_at..input.length, is_directory, damage: Some(Error::at_byte(48, cause)) });
    }
    let data = span(data_at, data_size);
    let damage = if data.end > input.length {
        Some(Error::at_byte(
            input.length,
            format!("the file ends here, but its records go on to byte {}; copy it again", data.end),
        ))
    } else {
        read_features(input, data.end, &ids, order, catalog).err()
    };
    Ok(Layout { data, is_directory, damage })
}

fn read_attrs(
    input: &mut Seekable,
    place: Range<u64>,
    entry_size: usize,
    order: Order,
    catalog: &mut Catalog,
) -> Result<()> {
    let corrupt = || Error::at_byte(place.start, "the list of events is corrupt");
    let mut id_bytes = 0;
    for entry in section(input, place.clone(), "the list of events")?.chunks_exact(entry_size) {
        let (attr, ids) = entry.split_at(entry_size - 16);
        let stated = Attr::stated_size(order.fields(attr)).ok_or_else(corrupt)?.min(attr.len() as u64);
        let ids = section(input, pair(&mut order.fields(ids)).ok_or_else(corrupt)?, "a list of event ids")?;
        // Lists that overlap could otherwise make the work quadratic.
        id_bytes += ids.len() as u64;
        let attr = Attr::parse(&attr[..stated as usize], order).filter(|_| id_bytes <= input.length);
        attr.and_then(|attr| catalog.attrs.add(attr, &ids, order)).ok_or_else(corrupt)?;
    }
    Ok(())
}

fn read_features(input: &mut Seekable, table_at: u64, ids: &[u64], order: Order, catalog: &mut Catalog) -> Result<()> {
    let table = section(input, span(table_at, 16 * ids.len() as u64), "the table of features")?;
    let mut table = order.fields(&table);
    for (&id, place) in ids.iter().zip(std::iter::from_fn(|| pair(&mut table))) {
        let what = format!("feature {id}");
        check_bounds(input, &place, &what)?;
        if features::is_useful(id, place.end - place.start <= MAX_SECTION) {
            let bytes = section(input, place.clone(), &what)?;
            features::read(id, order.fields(&bytes), catalog)
                .ok_or_else(|| Error::at_byte(place.start, format!("{what} is corrupt")))?;
        }
    }
    Ok(())
}

fn pair(fields: &mut Fields<'_>) -> Option<Range<u64>> {
    Some(span(fields.u64()?, fields.u64()?))
}

fn span(offset: u64, size: u64) -> Range<u64> {
    offset..offset.saturating_add(size)
}

fn check_bounds(input: &Seekable, place: &Range<u64>, what: &str) -> Result<()> {
    if place.end > input.length && !place.is_empty() {
        return Err(Error::at_byte(
            input.length,
            format!("the file ends here, but {what} goes on to byte {}; copy it again", place.end),
        ));
    }
    Ok(())
}

fn section(input: &mut Seekable, place: Range<u64>, what: &str) -> Result<Vec<u8>> {
    check_bounds(input, &place, what)?;
    if place.end - place.start > MAX_SECTION {
        return Err(Error::at_byte(
            place.start,
            format!("{what} has more than {} MiB, which is the limit", MAX_SECTION >> 20),
        ));
    }
    let mut bytes = vec![0; (place.end - place.start) as usize];
    input
        .file
        .seek(SeekFrom::Start(place.start.min(input.length)))
        .and_then(|_| input.file.read_exact(&mut bytes))
        .map_err(Error::Read)?;
    Ok(bytes)
}
