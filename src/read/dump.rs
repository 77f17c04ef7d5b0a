//! Prints records, one to a line.

use std::io::{self, Write};

use rustc_hash::FxHashMap;

use crate::record::{Event, EventId, Gap, Origin, Record, Sink, TracepointFormat};
use crate::report::printable;
use crate::{Error, Result};

pub(super) struct Printer<'a> {
    out: &'a mut dyn Write,
    events: Vec<(Event, String)>,
    groups: Vec<String>,
    formats: FxHashMap<EventId, TracepointFormat>,
}

impl<'a> Printer<'a> {
    pub fn new(out: &'a mut dyn Write) -> Self {
        Printer { out, events: Vec::new(), groups: Vec::new(), formats: FxHashMap::default() }
    }

    fn origin(&mut self, kind: &str, origin: &Origin) -> io::Result<()> {
        write!(self.out, "{kind}")?;
        if let Some(time) = origin.time {
            write!(self.out, " time={}.{:09}", time / 1_000_000_000, time % 1_000_000_000)?;
        }
        if let Some(cpu) = origin.cpu {
            write!(self.out, " cpu={cpu}")?;
        }
        if let Some(task) = origin.task {
            write!(self.out, " pid={} tid={}", task.pid, task.tid)?;
        }
        origin.group.map_or(Ok(()), |group| write!(self.out, " in={}", self.groups[group.0 as usize]))
    }

    fn print(&mut self, record: Record<'_>) -> io::Result<()> {
        match record {
            Record::About(_) | Record::Note(_) => return Ok(()),
            Record::Group(_, _, label) => {
                self.groups.push(printable(label).into());
                return Ok(());
            }
            Record::Format(id, _, format) => {
                self.formats.insert(id, format.clone());
                return Ok(());
            }
            Record::Event(_, event) => {
                let label = printable(&event.label()).into_owned();
                write!(self.out, "event {label}")?;
                if let Some(unit) = &event.unit {
                    write!(self.out, " unit={}", printable(unit))?;
                }
                self.events.push((event.clone(), label));
            }
            Record::Counts(origin, counts, sample) => {
                self.origin(if sample.is_some() { "sample" } else { "count" }, origin)?;
                for count in counts {
                    match &self.events[count.event.index()] {
                        (Event { decimals: 0, .. }, label) => write!(self.out, " {label}={}", count.amount)?,
                        (event, label) => write!(self.out, " {label}={}", event.in_units(count.amount as f64))?,
                    }
                    if let Some(timing) = count.timing {
                        write!(self.out, " running={}/{}", timing.running, timing.enabled)?;
                    }
                }
                if let Some(sample) = sample {
                    write!(self.out, " pc={:#x}", sample.pc)?;
                    if let Some(address) = sample.data_address {
                        write!(self.out, " address={address:#x}")?;
                    }
                    if let Some(weight) = sample.weight {
                        write!(self.out, " weight={weight}")?;
                    }
                    let format = counts.first().and_then(|count| self.formats.get(&count.event));
                    for field in format.into_iter().flat_map(TracepointFormat::own_fields) {
                        let value = field.value(sample.payload).map_or("?".into(), |value| value.to_string());
                        write!(self.out, " {}={}", printable(&field.name), printable(&value))?;
                    }
                    for (depth, frame) in sample.stack.iter().enumerate() {
                        write!(self.out, "{}{frame:#x}", if depth == 0 { " stack=" } else { "," })?;
                    }
                }
            }
            Record::NotCounted { origin, event, .. } => {
                self.origin("not-counted", origin)?;
                write!(self.out, " {}", self.events[event.index()].1)?;
            }
            Record::Value(origin, event, value) => {
                self.origin("value", origin)?;
                write!(self.out, " {}={value}", self.events[event.index()].1)?;
            }
            Record::Branches(origin, stack) => {
                self.origin("branches", origin)?;
                for branch in stack.entries {
                    write!(
                        self.out,
                        " {:#x}/{:#x}/{}{}/{}",
                        branch.from,
                        branch.to,
                        branch.prediction_letter(),
                        String::from_iter(branch.untaken_letter()),
                        branch.cycles
                    )?;
                }
            }
            Record::Thread { task, name, exec, time } => {
                self.origin(if exec { "exec" } else { "thread" }, &Origin::of_task(task, time))?;
                write!(self.out, " name={}", printable(name))?;
            }
            Record::Fork { parent, child, time } => {
                self.origin("fork", &Origin::of_task(child, time))?;
                write!(self.out, " parent={}", parent.tid)?;
            }
            Record::Exit { task, time, .. } => self.origin("exit", &Origin::of_task(task, time))?,
            Record::Mapping(mapping) => write!(
                self.out,
                "mapping pid={} start={:#x} length={:#x} offset={:#x} path={}",
                mapping.pid.unwrap_or(-1),
                mapping.start,
                mapping.length,
                mapping.file_offset,
                printable(mapping.path)
            )?,
            Record::Switch { origin, on_cpu, preempted, .. } => {
                self.origin(if on_cpu { "switch-in" } else { "switch-out" }, origin)?;
                write!(self.out, "{}", if preempted { " preempted" } else { "" })?;
            }
            Record::Gap(origin, Gap::Overflow(lost) | Gap::Dropped(lost)) => {
                self.origin("lost", origin)?;
                write!(self.out, " records={lost}")?;
            }
            Record::Gap(origin, Gap::Throttle { event, since }) => {
                self.origin("throttled", origin)?;
                let length = origin.time.unwrap_or(since).saturating_sub(since);
                write!(self.out, " {} for={length}ns", self.events[event.index()].1)?;
            }
            Record::RunEnd(_) => write!(self.out, "end-of-run")?,
            Record::Cost(cost) => write!(self.out, "{cost:?}")?,
            Record::Benchmark(benchmark) => write!(self.out, "{benchmark:?}")?,
            Record::SavedTally(json) => write!(self.out, "saved tally of {} bytes", json.len())?,
        }
        writeln!(self.out)
    }
}

impl Sink for Printer<'_> {
    fn record(&mut self, record: Record<'_>) -> Result<()> {
        self.print(record).map_err(Error::output)
    }
}
