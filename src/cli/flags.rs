//! Flags that several commands share.

use std::ops::RangeInclusive;
use std::path::PathBuf;

use anyhow::{Context, ensure};

use crate::events::split_list;
use crate::read::{IdRevision, Period, ReadOptions};
use crate::record::cpu_list;
use crate::record::{Nanos, Split};
use crate::report::parse_time;
use crate::select::{Pattern, Selection};
use crate::track::TrackOptions;

#[derive(Debug, Clone, Default, clap::Args)]
#[command(next_help_heading = "Fuchsia recordings")]
pub struct ReadFlags {
    /// Occurrences per sample, for every sampled event or for one [default: from the .cpspec]
    #[arg(long, value_name = "[EVENT=]N", value_parser = parse_period)]
    period: Vec<Period>,
    /// The .cpspec that the recording was made with [default: the one beside it]
    #[arg(long, value_name = "FILE")]
    spec: Option<PathBuf>,
    /// The layout of event ids: 6+10 until May 2019, then 5+11 [default: from the content]
    #[arg(long, value_name = "LAYOUT", alias = "revision")]
    id_revision: Option<Revision>,
}

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
enum Revision {
    #[value(name = "6+10")]
    SixTen,
    #[value(name = "5+11")]
    FiveEleven,
}

impl ReadFlags {
    pub fn options(&self) -> ReadOptions {
        let id_revision = self.id_revision.map(|revision| match revision {
            Revision::SixTen => IdRevision::SixTen,
            Revision::FiveEleven => IdRevision::FiveEleven,
        });
        ReadOptions { periods: self.period.clone(), spec: self.spec.clone(), id_revision, ..ReadOptions::default() }
    }
}

#[derive(Debug, Clone, Default, clap::Args)]
#[command(next_help_heading = "Selection")]
pub struct SelectFlags {
    /// Start this long after the recording's beginning, such as 5.25s or 1200ms
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    from: Option<Nanos>,
    /// Stop this long after the recording's beginning
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    to: Option<Nanos>,
    /// Keep only these events; * and ? are wildcards
    #[arg(short, long, value_name = "NAME,...")]
    event: Vec<String>,
    /// Keep only these CPUs, such as 0,4-7
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = cpu_list::parse_range)]
    cpu: Vec<RangeInclusive<u32>>,
    /// Keep only these processes, by id or name
    #[arg(long, visible_alias = "pid", value_name = "LIST", value_delimiter = ',')]
    process: Vec<Pattern>,
    /// Keep only these threads, by id or name
    #[arg(long, visible_alias = "tid", value_name = "LIST", value_delimiter = ',')]
    thread: Vec<Pattern>,
}

impl SelectFlags {
    pub fn selection(&self) -> anyhow::Result<Selection> {
        ensure!(self.to.is_none_or(|to| to > self.from.unwrap_or(0)), "--to must be later than --from");
        Ok(Selection {
            from: self.from,
            to: self.to,
            events: self.event.iter().flat_map(|list| split_list(list)).map(str::parse).collect::<Result<_, _>>()?,
            cpus: self.cpu.clone(),
            processes: self.process.clone(),
            threads: self.thread.clone(),
        })
    }
}

/// The selection, and the limits of the measurement.
#[derive(Debug, Clone, Default, clap::Args)]
pub struct TrackFlags {
    #[command(flatten)]
    pub select: SelectFlags,
    /// When counting began, on the recording's own clock, for formats that do not say
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    measured_from: Option<Nanos>,
    /// When counting ended, on the recording's own clock; later counts are excluded
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    measured_to: Option<Nanos>,
}

impl TrackFlags {
    pub fn options(&self, by: Option<Split>, bucket: Option<Nanos>) -> anyhow::Result<TrackOptions> {
        let (measured_from, measured_to) = (self.measured_from, self.measured_to);
        ensure!(
            measured_to.is_none_or(|to| to > measured_from.unwrap_or(0)),
            "--measured-to must be later than --measured-from"
        );
        Ok(TrackOptions { by, bucket, measured_from, measured_to, selection: self.select.selection()? })
    }
}

/// The places that `--by` can split counts among.
pub const SPLITS: [(&str, Split); 7] = [
    ("cpu", Split::Cpu),
    ("thread", Split::Thread),
    ("process", Split::Process),
    ("command", Split::Command),
    ("core", Split::Core),
    ("socket", Split::Socket),
    ("node", Split::Node),
];

fn parse_period(text: &str) -> anyhow::Result<Period> {
    let (event, number) = text.split_once('=').map_or((None, text), |(event, number)| (Some(event.into()), number));
    let occurrences =
        number.parse().ok().filter(|&occurrences| occurrences > 0).context("expected a whole number above 0")?;
    Ok(Period { event, occurrences })
}
