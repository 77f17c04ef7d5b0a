//! A value profile, as `cpuperf-values/1` stores it and as a terminal shows it.

use std::fmt;

use serde::{Serialize, Serializer};

use crate::report::{Document, Sheet, SizeRange, counted, grouped};
use crate::resolve::{Address, Code, code_cell, percent};

/// The name and version of the JSON format.
pub(super) const SCHEMA: &str = "cpuperf-values/1";

/// What is profiled.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[serde(rename_all = "lowercase")]
pub enum Field {
    /// The data address
    Address,
    /// The cache line of the data address
    Line,
    /// The page of the data address
    Page,
    /// The sample's weight, which for loads is a latency in cycles
    Latency,
}

/// The most frequent values at each code site. It serialises as `schemas/values-1.schema.json` describes.
#[derive(Debug, Clone, Serialize)]
pub struct ValueReport {
    pub(super) schema: &'static str,
    /// Whether the recording was read to its end.
    pub complete: bool,
    pub(super) of: Field,
    /// The size of each site's table.
    pub(super) max_values: usize,
    /// The selected samples that have a value.
    pub(super) samples: u64,
    /// The selected samples that have no value.
    pub(super) without_value: u64,
    /// How many sites there are, listed or not.
    pub(super) distinct_sites: usize,
    /// The sites, by falling number of samples, then by address.
    pub(super) sites: Vec<ValueSite>,
}

/// The values that one event's samples saw at one instruction.
#[derive(Debug, Clone, Serialize)]
pub(super) struct ValueSite {
    pub address: Address,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub code: Option<Code>,
    pub event: String,
    /// Its samples, counted exactly.
    pub samples: u64,
    /// No value that `values` lacks occurred more often than this. At 0, the list is whole and exact.
    pub unlisted_at_most: u64,
    /// The values, by falling count.
    pub values: Vec<ValueCount>,
}

/// A value that occurred at least `count` times, and at most `count + error` times.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub(super) struct ValueCount {
    pub value: Value,
    /// The samples that are known to have had the value.
    pub count: u64,
    /// How many more samples may have had the value.
    pub error: u64,
}

/// A profiled value. JSON has it as text: `0x7f00`, `17-31`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Value {
    /// An address, or the first one of a cache line or page.
    Address(Address),
    Latency(SizeRange),
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Value::Address(address) => address.fmt(f),
            Value::Latency(range) => range.fmt(f),
        }
    }
}

impl Serialize for Value {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl ValueReport {
    /// The report for a terminal, with up to `values_per_site` values under each site.
    pub fn to_text(&self, values_per_site: usize) -> String {
        let mut document = Document::default();
        let mut summary =
            format!("{} at {}", counted(self.samples, "sample"), counted(self.distinct_sites as u64, "site"));
        if self.sites.len() < self.distinct_sites {
            summary += &format!("; the top {} follow", self.sites.len());
        }
        document.lines([summary].into_iter().chain((!self.complete).then(|| "The recording is incomplete.".into())));
        let title = format!("{:?}", self.of).to_lowercase();
        for site in &self.sites {
            let place = format!("{} {}", site.address, code_cell(site.code.as_ref()));
            document.heading(format!("{}: {} of {}", place.trim_end(), counted(site.samples, "sample"), site.event));
            let mut sheet = Sheet::default().figures(["count", "share", "up to"]).text([&title]);
            let shown = &site.values[..site.values.len().min(values_per_site)];
            for value in shown {
                let most = if value.error > 0 { grouped(value.count + value.error) } else { String::new() };
                sheet.row([grouped(value.count), percent(value.count, site.samples), most, value.value.to_string()]);
            }
            let rest = site.samples - shown.iter().map(|value| value.count).sum::<u64>();
            if rest > 0 {
                let unshown = site.values[shown.len()..].iter().map(|value| value.count + value.error);
                let each = format!("others, at most {} each", grouped(unshown.fold(site.unlisted_at_most, u64::max)));
                sheet.row([grouped(rest), percent(rest, site.samples), String::new(), each]);
            }
            document.sheet(sheet);
        }
        document.terminal()
    }
}
