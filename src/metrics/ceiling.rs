//! What no machine could count.
//!
//! This is the one definition of an impossible count. [`Metric::is_possible`](super::Metric::is_possible) is the
//! one for ratios. Such figures come from kernel bugs, damaged files, and counters that were read at different times.

use super::Signal;

/// The widest cores retire 12 operations a cycle, and some of those are two fused instructions.
const MAX_IPC: f64 = 16.0;
/// No core is sold with a clock above 6.2 GHz.
const MAX_GHZ: f64 = 6.3;
/// An event of unknown meaning may add up a queue's length in every cycle, or many units of the uncore.
const MAX_PER_CYCLE: f64 = 4096.0;

/// The most of an event that one CPU, and so one thread, can count in a nanosecond.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Ceiling {
    /// In the event's own unit.
    pub per_nanosecond: f64,
}

impl Ceiling {
    /// The ceiling of an event. Tracepoints and physical quantities have none, since one record may stand for any amount.
    pub fn of(signal: Signal<'_>) -> Option<Self> {
        let name = signal.meaning();
        let per_nanosecond = match name.base.as_str() {
            "task-clock" | "cpu-clock" => 1.0 / signal.nanos_in_unit()?,
            _ if signal.unit.is_some() || signal.printed.is_some() => return None,
            "cycles" | "ref-cycles" | "bus-cycles" | "stalled-cycles-frontend" | "stalled-cycles-backend" => MAX_GHZ,
            _ if name.is_counted_by_cores() => MAX_GHZ * MAX_IPC,
            tracepoint if tracepoint.contains(':') => return None,
            _ => MAX_GHZ * MAX_PER_CYCLE,
        };
        Some(Ceiling { per_nanosecond })
    }

    /// Whether `cpus` CPUs or threads could count `amount`, in the event's unit, within `nanos`.
    pub fn allows(self, amount: f64, nanos: f64, cpus: f64) -> bool {
        amount <= self.per_nanosecond * nanos * cpus
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_cpu_cannot_outrun_its_clock() {
        for (name, unit, in_a_second, is_possible) in [
            ("cpu_core/cycles:ppp/", None, 5e9, true),
            ("cpu_core/cycles:ppp/", None, 68e9, false),
            ("instructions", None, 68e9, true),
            ("task-clock", Some("msec"), 1000.0, true),
            ("task-clock", Some("msec"), 2300.0, false),
            ("r20c4", None, 2f64.powi(55), false),
            ("sched:sched_stat_sleep", None, 2f64.powi(55), true),
        ] {
            let ceiling = Ceiling::of(Signal { name, unit, ..Signal::default() });
            assert_eq!(ceiling.is_none_or(|ceiling| ceiling.allows(in_a_second, 1e9, 1.0)), is_possible, "{name}");
        }
    }
}
