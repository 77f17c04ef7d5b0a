//! What was counted, and how.

use super::{Nanos, Timing};

/// Names an event declared by [`super::Record::Event`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct EventId(pub u32);

impl EventId {
    /// The event's position among the declared events.
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// One measured event.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Event {
    /// The recording's own spelling.
    pub name: String,
    /// The vendor's name, when `name` is only a raw code such as `r20c4`.
    pub alias: Option<String>,
    /// perf's letters for the privilege levels that it counts, such as `u`, where the format's names cannot say.
    pub modifiers: Option<String>,
    /// The control group that it was confined to.
    pub cgroup: Option<String>,
    /// Whether its records add up.
    pub kind: EventKind,
    /// How its records came about.
    pub method: Method,
    /// The unit that the recording's own tool reports it in, such as `msec`.
    pub unit: Option<String>,
    /// Amounts are in units of 10^-`decimals`: 100.28 msec with 6 decimals is 100,280,000.
    pub decimals: u8,
    /// Events that share this number are read at the same instants, so their ratios are exact.
    pub read_with: Option<u32>,
    /// Whether its amounts are as counted, though [`Method::Counted`] ones are usually scaled for multiplexing.
    pub unscaled: bool,
    /// Events that share this number were on the counters at the same times. A metric prefers the copies of one group.
    pub group: Option<u32>,
    /// What it stands for, if it is no event but one half of a figure that perf printed.
    pub printed: Option<Box<Printed>>,
    /// How long it was wanted and how long it ran, if only the recording as a whole tells.
    pub timing: Option<Timing>,
    /// What it means if no count of this event ever arrives.
    pub status_if_silent: Status,
}

impl Event {
    /// A whole-number count without a unit. Counted events are taken to be read together.
    pub fn new(name: impl Into<String>, method: Method) -> Self {
        let counted = method == Method::Counted;
        Event {
            name: name.into(),
            alias: None,
            modifiers: None,
            cgroup: None,
            kind: EventKind::Count,
            method,
            unit: None,
            decimals: 0,
            timing: None,
            read_with: counted.then_some(0),
            unscaled: false,
            group: None,
            printed: None,
            status_if_silent: if counted { Status::NotCounted } else { Status::Counted },
        }
    }

    /// The name to show to people, with the alias and the control group beside it.
    pub fn label(&self) -> String {
        let mut label = self.name.clone();
        for detail in [&self.alias, &self.cgroup].into_iter().flatten() {
            label.push_str(&format!(" ({detail})"));
        }
        label
    }

    /// Converts an amount to the event's unit.
    pub fn in_units(&self, amount: f64) -> f64 {
        amount / 10f64.powi(self.decimals.into())
    }
}

/// One half of a metric that perf printed.
///
/// A printed figure travels as two counts: its value plus [`Printed::OFFSET`] times a weight, and then that weight.
/// Both add up over intervals, places and runs, and their ratio gives the figure or its weighted mean.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Printed {
    /// perf's name for the metric.
    pub metric: String,
    /// perf's unit for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unit: Option<String>,
    /// The event on whose row it stood, which tells its type of core and privilege levels.
    #[serde(default)]
    pub row: String,
    /// What the weight is, if this half is the weight.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub weight: Option<Weight>,
}

impl Printed {
    /// Counts are never negative, but perf prints negative shares.
    pub const OFFSET: f64 = 100.0;
}

/// What the readings of a printed figure are weighted by.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Weight {
    /// Thousands of cycles or slots, which is what a top-down share is a share of.
    Cycles,
    /// Microseconds, which give only an estimate of the whole.
    Time,
}

/// Whether an event's records add up.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum EventKind {
    /// Occurrences, which are summed and drawn as rates.
    Count,
    /// Readings such as a temperature, which are never summed.
    Value,
}

/// How an event's records came about.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Method {
    /// Read on a timer or at the end. Amounts arrive already scaled for multiplexing.
    Counted,
    /// Read, unscaled, whenever its group's leader took a sample.
    Read {
        /// The intended time between samples, where the recording implies one.
        spacing: Option<Nanos>,
    },
    /// Each sample stands for its period.
    Sampled {
        /// The intended time between samples, where the recording implies one.
        spacing: Option<Nanos>,
    },
    /// Sampled with a period that nobody supplied. Each sample has amount 1, and the total is unknown.
    PeriodUnknown,
}

impl Method {
    /// Whether totals are sums over samples, and so leave out what followed the last one.
    pub fn is_sampled(self) -> bool {
        self != Method::Counted
    }
}

/// Whether an event has a figure.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Status {
    /// It has.
    #[serde(rename = "counted")]
    Counted,
    /// Its counter never ran.
    #[serde(rename = "not counted")]
    NotCounted,
    /// The machine cannot count it.
    #[serde(rename = "not supported")]
    NotSupported,
}
