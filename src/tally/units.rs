//! Converts between the units that tools report one event in.

use super::amount::amount;
use super::{Amount, EventTotal};
use crate::report::{duration, number};
use crate::{Error, Result};

/// Spellings of time units, with their size in nanoseconds as a power of ten.
const TIMES: [(&[&str], i32); 4] = [
    (&["ns", "nsec", "nanoseconds"], 0),
    (&["us", "usec", "microseconds"], 3),
    (&["ms", "msec", "milliseconds"], 6),
    (&["s", "sec", "seconds"], 9),
];

const SIZES: [(&str, f64); 3] = [("GB", 1e9), ("MB", 1e6), ("kB", 1e3)];

/// The power of ten that takes `from`'s figures to `to`'s unit.
pub(super) fn exponent(from: &EventTotal, to: &EventTotal) -> Result<i32> {
    match (time_exponent(from), time_exponent(to)) {
        _ if from.unit == to.unit => Ok(0),
        (Some(from), Some(to)) => Ok(from - to),
        _ => {
            let [from_unit, to_unit] = [from, to].map(name);
            Err(Error::Unusable(format!("{} is in {from_unit}, which cannot be converted to {to_unit}", from.label())))
        }
    }
}

/// An event's unit, for a message.
pub(super) fn name(event: &EventTotal) -> &str {
    event.unit.as_deref().unwrap_or("plain counts")
}

/// An event's unit. The kernel's clocks count nanoseconds wherever none is stated.
pub(crate) fn of(event: &EventTotal) -> Option<&str> {
    let is_clock = ["task-clock", "cpu-clock"].iter().any(|clock| event.name.starts_with(clock));
    event.unit.as_deref().or(is_clock.then_some("ns"))
}

pub(super) fn is_time(event: &EventTotal) -> bool {
    time_exponent(event).is_some()
}

fn time_exponent(event: &EventTotal) -> Option<i32> {
    exponent_of(of(event)?)
}

fn exponent_of(unit: &str) -> Option<i32> {
    TIMES.iter().find(|(names, _)| names.contains(&unit)).map(|(_, exponent)| *exponent)
}

/// Whether [`readable`] puts a unit after figures in `unit`.
pub(crate) fn is_scaled(unit: Option<&str>) -> bool {
    unit.is_some_and(|unit| unit == "bytes" || exponent_of(unit).is_some())
}

/// A figure for people. A time or a size comes in the unit that suits it, such as `820.0 ms`. Others come bare.
pub(crate) fn readable(figure: Amount, unit: Option<&str>) -> String {
    let (sign, size) = (if figure < Amount::ZERO { "-" } else { "" }, figure.to_f64().abs());
    match unit.and_then(exponent_of).map(|exponent| size * 10f64.powi(exponent)) {
        Some(0.0) => "0".into(),
        Some(nanos @ ..1000.0) => format!("{sign}{} ns", number(nanos)),
        Some(nanos) => format!("{sign}{}", duration(nanos.round() as u64)),
        None if unit == Some("bytes") => {
            let (name, step) = SIZES.into_iter().find(|(_, step)| size >= *step).unwrap_or(SIZES[2]);
            format!("{sign}{} {name}", number(size / step))
        }
        None => amount(figure),
    }
}
