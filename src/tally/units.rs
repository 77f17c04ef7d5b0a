//! Converts between the units that tools report one event in.

use super::EventTotal;
use crate::{Error, Result};

/// Spellings of time units, with their size in nanoseconds as a power of ten.
const TIMES: [(&[&str], i32); 4] = [
    (&["ns", "nsec", "nanoseconds"], 0),
    (&["us", "usec", "microseconds"], 3),
    (&["ms", "msec", "milliseconds"], 6),
    (&["s", "sec", "seconds"], 9),
];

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

fn time_exponent(event: &EventTotal) -> Option<i32> {
    // The kernel's clocks count nanoseconds wherever no unit is stated.
    let is_clock = ["task-clock", "cpu-clock"].iter().any(|clock| event.name.starts_with(clock));
    let unit = event.unit.as_deref().or(is_clock.then_some("ns"))?;
    TIMES.iter().find(|(names, _)| names.contains(&unit)).map(|(_, exponent)| *exponent)
}
