//! Which part of a recording the user asked for: a window, and some events, CPUs, processes or threads.

mod tasks;

use std::ops::{Range, RangeInclusive};

use globset::{GlobBuilder, GlobMatcher};
use rustc_hash::FxHashMap;

pub(crate) use tasks::{Life, Tasks, ThreadId};

use crate::record::{Event, EventId, Nanos, Origin, Record, Task};
use crate::report::exact_time;
use crate::{Error, Result, setting};

/// A part of a recording. An empty list restricts nothing.
#[derive(Debug, Clone, Default)]
pub struct Selection {
    /// The window's start, counted from the recording's beginning.
    pub from: Option<Nanos>,
    /// The window's end, which is not part of it.
    pub to: Option<Nanos>,
    /// Event names. A name without modifiers also takes the event with them.
    pub events: Vec<Pattern>,
    /// CPU numbers.
    pub cpus: Vec<RangeInclusive<u32>>,
    /// Process ids or names.
    pub processes: Vec<Pattern>,
    /// Thread ids or names.
    pub threads: Vec<Pattern>,
}

/// A name in any letter case, in which `*` and `?` are wildcards.
#[derive(Debug, Clone)]
pub struct Pattern {
    text: String,
    glob: GlobMatcher,
}

impl std::str::FromStr for Pattern {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let literal = |c: char| if matches!(c, '*' | '?') { c.to_string() } else { globset::escape(&c.to_string()) };
        let glob = GlobBuilder::new(&text.chars().map(literal).collect::<String>())
            .case_insensitive(true)
            .backslash_escape(false)
            .build()
            .map_err(|error| Error::Usage(error.to_string()))?;
        Ok(Pattern { text: text.into(), glob: glob.compile_matcher() })
    }
}

impl Pattern {
    /// Whether the pattern covers all of `name`.
    pub fn matches(&self, name: &str) -> bool {
        self.glob.is_match(name)
    }

    /// The pattern as it was typed.
    pub fn as_str(&self) -> &str {
        &self.text
    }

    fn matches_event(&self, event: &Event) -> bool {
        let stems =
            [event.name.rsplit_once(':').map(|(stem, _)| stem), event.name.split('/').nth(1), event.alias.as_deref()];
        self.matches(&event.name)
            || stems
                .into_iter()
                .flatten()
                .any(|stem| self.matches(stem) || self.matches(stem.split(':').next().unwrap_or(stem)))
    }
}

/// Applies a [`Selection`] to one recording. It must [observe](Selector::observe) every record.
#[derive(Debug, Clone)]
pub(crate) struct Selector {
    selection: Selection,
    restricts_places: bool,
    begin: Option<Nanos>,
    window: Range<Nanos>,
    events: Vec<(String, bool)>,
    pub tasks: Tasks,
    /// Whether each task is wanted, and the version of `tasks` at which that was worked out.
    verdicts: FxHashMap<Task, (bool, u64)>,
    kept_a_place: bool,
    /// Whether any record that was asked about names its CPU, and any its task.
    saw_cpu: bool,
    saw_task: bool,
}

impl Selector {
    pub(crate) fn new(selection: Selection) -> Self {
        Selector {
            restricts_places: !(selection.cpus.is_empty()
                && selection.processes.is_empty()
                && selection.threads.is_empty()),
            selection,
            begin: None,
            window: 0..Nanos::MAX,
            events: Vec::new(),
            tasks: Tasks::default(),
            verdicts: FxHashMap::default(),
            kept_a_place: false,
            saw_cpu: false,
            saw_task: false,
        }
    }

    /// Learns the recording's beginning, events and thread names.
    #[inline]
    pub(crate) fn observe(&mut self, record: &Record<'_>) {
        match *record {
            Record::Counts(origin, counts, _) if self.begin.is_none() => {
                let since = counts.first().and_then(|count| count.since);
                self.begin_at(since.or(origin.time));
            }
            Record::Counts(..) => {}
            _ => self.observe_rare(record),
        }
    }

    #[inline(never)]
    fn observe_rare(&mut self, record: &Record<'_>) {
        match *record {
            Record::About(about) => self.begin_at(about.begin),
            Record::Value(origin, ..) | Record::Branches(origin, _) => self.begin_at(origin.time),
            // A recording of context switches alone has no counts to begin with.
            Record::Switch { origin, .. } if self.events.is_empty() => self.begin_at(origin.time),
            Record::Event(_, event) => {
                let patterns = &self.selection.events;
                let kept = patterns.is_empty() || patterns.iter().any(|pattern| pattern.matches_event(event));
                self.events.push((event.name.clone(), kept));
            }
            _ => self.tasks.observe(record),
        }
    }

    /// Fixes the time that the window is counted from, unless it is fixed already.
    pub(crate) fn begin_at(&mut self, time: Option<Nanos>) {
        if let (None, Some(time)) = (self.begin, time) {
            self.begin = Some(time);
            let from = self.selection.from.map_or(0, |from| time.saturating_add(from));
            self.window = from..self.selection.to.map_or(Nanos::MAX, |to| time.saturating_add(to));
        }
    }

    /// The recording's beginning, once a record has shown it.
    #[inline]
    pub(crate) fn begin(&self) -> Option<Nanos> {
        self.begin
    }

    /// The window on the recording's clock.
    #[inline]
    pub(crate) fn window(&self) -> &Range<Nanos> {
        &self.window
    }

    #[inline]
    pub(crate) fn has_window(&self) -> bool {
        self.selection.from.is_some() || self.selection.to.is_some()
    }

    /// Whether the selection restricts nothing.
    #[inline]
    pub(crate) fn keeps_all(&self) -> bool {
        !self.restricts_places && !self.has_window() && self.selection.events.is_empty()
    }

    /// Whether a record of this event at this time and place is wanted.
    #[inline]
    pub(crate) fn keeps(&mut self, origin: &Origin, event: EventId) -> bool {
        self.keeps_event(event) && self.keeps_place(origin) && self.keeps_time(origin.time)
    }

    #[inline]
    pub(crate) fn keeps_time(&self, time: Option<Nanos>) -> bool {
        time.is_none_or(|time| time >= self.window.start && (time < self.window.end || self.selection.to.is_none()))
    }

    #[inline]
    pub(crate) fn keeps_event(&self, event: EventId) -> bool {
        self.events.get(event.index()).is_some_and(|(_, kept)| *kept)
    }

    #[inline]
    pub(crate) fn keeps_place(&mut self, origin: &Origin) -> bool {
        !self.restricts_places || self.matches_place(Origin { ..*origin })
    }

    fn matches_place(&mut self, origin: Origin) -> bool {
        let Selection { cpus, processes, threads, .. } = &self.selection;
        let named = |patterns: &[Pattern], id: i32, name: Option<&str>| {
            patterns.is_empty()
                || patterns.iter().any(|p| p.text == id.to_string() || name.is_some_and(|name| p.matches(name)))
        };
        let on_cpu = cpus.is_empty() || origin.cpu.is_some_and(|cpu| cpus.iter().any(|range| range.contains(&cpu)));
        let kept = on_cpu
            && match origin.task {
                Some(task) => {
                    let (verdict, version) = self.verdicts.entry(task).or_insert((false, u64::MAX));
                    if std::mem::replace(version, self.tasks.version()) != self.tasks.version() {
                        let [thread, process] = self.tasks.names(task);
                        *verdict = named(processes, task.pid, process) && named(threads, task.tid, thread);
                    }
                    *verdict
                }
                None => processes.is_empty() && threads.is_empty(),
            };
        self.kept_a_place |= kept;
        self.saw_cpu |= origin.cpu.is_some();
        self.saw_task |= origin.task.is_some();
        kept
    }

    /// Refuses a selection that matched nothing, which would otherwise pass for a count of zero.
    /// `latest` is the time of the recording's last record, if its records have times.
    pub(crate) fn check(&self, latest: Option<Nanos>) -> Result<()> {
        let refuse = |message: String| Err(Error::Usage(message));
        if !self.selection.events.is_empty() && !self.events.iter().any(|(_, kept)| *kept) {
            let names: Vec<&str> = self.events.iter().map(|(name, _)| name.as_str()).collect();
            return refuse(format!("{} matches none of its events: {}", setting("events"), names.join(", ")));
        }
        if self.restricts_places && !self.kept_a_place {
            let Selection { cpus, processes, threads, .. } = &self.selection;
            let [cpu, process, thread] = ["cpus", "processes", "threads"].map(setting);
            let cause = if !cpus.is_empty() && !self.saw_cpu && self.saw_task {
                format!("its records name no CPU, so {cpu} cannot apply; `perf record --sample-cpu` records it")
            } else if processes.len() + threads.len() > 0 && !self.saw_task && self.saw_cpu {
                format!("its records name no thread, so {process} and {thread} cannot apply")
            } else {
                format!(
                    "no record matches {cpu}, {process} and {thread}; a tally with {} cpu, process or thread lists what it holds",
                    setting("by")
                )
            };
            return refuse(cause);
        }
        match (self.begin, latest) {
            _ if !self.has_window() => Ok(()),
            (Some(begin), Some(latest)) if self.window.start > latest => refuse(format!(
                "{} is past its end: it lasts {}",
                setting("from"),
                exact_time(latest.saturating_sub(begin))
            )),
            (Some(_), Some(_)) => Ok(()),
            _ => {
                refuse(format!("its records have no times, so {} and {} cannot apply", setting("from"), setting("to")))
            }
        }
    }
}
