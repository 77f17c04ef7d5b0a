//! One tidy row per interval. `All` tracks are left out for events, so that summing `count` gives the total.

use std::io::{self, Write};

use super::background::Background;
use super::{Row, TraceWriter, Track, TrackId, TrackKind, TrackPlace};
use crate::report::{inert_cell, place_cell};

const HEADER: &str = "input,name,kind,split,place,unit,start_ns,end_ns,count,value\n";

pub(super) struct Csv<W> {
    out: Background<W>,
    /// Each track's leading cells, or nothing if it has no rows.
    prefixes: Vec<Vec<u8>>,
}

impl<W> Csv<W> {
    pub fn new(mut out: Background<W>) -> io::Result<Self> {
        out.write_all(HEADER.as_bytes())?;
        Ok(Csv { out, prefixes: Vec::new() })
    }
}

fn prefix(track: &Track) -> Option<Vec<u8>> {
    let kind = match track.kind {
        TrackKind::Rate => "count",
        TrackKind::Value => "value",
        TrackKind::Metric => "metric",
        TrackKind::Estimate => "estimate",
        TrackKind::Slices | TrackKind::Group => return None,
    };
    let (split, place) = match &track.place {
        TrackPlace::Lane(lane, _) => {
            (lane.split.map_or("total".into(), |split| split.title().to_lowercase()), lane.key.as_str())
        }
        _ if matches!(track.kind, TrackKind::Metric | TrackKind::Estimate) => ("all".into(), ""),
        _ => return None,
    };
    let cells = [
        &inert_cell(track.input.as_deref().unwrap_or_default()),
        &inert_cell(&track.subject),
        kind,
        &split,
        &place_cell(place),
        &inert_cell(&track.unit),
    ];
    let mut writer = ::csv::WriterBuilder::new()
        .buffer_capacity(128)
        .terminator(::csv::Terminator::Any(b'\n'))
        .from_writer(Vec::new());
    writer.write_record(cells).ok()?;
    let mut cells = writer.into_inner().ok()?;
    cells.pop();
    Some(cells)
}

impl<W> TraceWriter<W> for Csv<W> {
    fn track(&mut self, _: TrackId, track: &Track) {
        self.prefixes.push(prefix(track).unwrap_or_default());
    }

    fn row(&mut self, row: &Row) {
        let (out, prefix) = (&mut self.out.buffer, &self.prefixes[row.track.0 as usize]);
        if prefix.is_empty() {
            return;
        }
        out.extend_from_slice(prefix);
        let mut digits = itoa::Buffer::new();
        for time in [row.start, row.end] {
            out.push(b',');
            out.extend_from_slice(time.map_or("", |time| digits.format(time)).as_bytes());
        }
        out.push(b',');
        match row.count {
            Some((count, 0)) => out.extend_from_slice(digits.format(count).as_bytes()),
            Some((count, decimals)) => out.extend_from_slice(
                zmij::Buffer::new().format_finite(count as f64 / 10f64.powi(decimals.into())).as_bytes(),
            ),
            None => {}
        }
        out.push(b',');
        if let Some(value) = row.value {
            out.extend_from_slice(zmij::Buffer::new().format_finite(value).as_bytes());
        }
        out.push(b'\n');
    }

    fn out(&mut self) -> &mut Background<W> {
        &mut self.out
    }

    fn finish(self: Box<Self>) -> io::Result<W> {
        self.out.finish()
    }
}
