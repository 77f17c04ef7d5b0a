//! Makes a tally of one recording's records.

use super::{Amount, By, Diagnostics, EventTotal, Merger, RunInfo, Tally};
use crate::metrics::Processor;
use crate::profile::{Profile, Profiler, View};
use crate::read::{Input, ReadOptions};
use crate::record::{Block, Event, EventId, EventKind, Method, Note, NoteKind, Record, Severity, Sink, Status, Wants};
use crate::select::{Selection, Selector};
use crate::symbols::SymbolOptions;
use crate::track::{EventTracker, TrackOptions, Tracked};
use crate::{Error, Result};

const NOTHING_RECORDED: &str = "it holds no samples or counts: the command ended before the first sample, \
    its events never occurred, or this machine cannot count them";

/// A sink that sums one recording up.
pub struct Collector {
    input: String,
    options: TrackOptions,
    tracker: EventTracker<()>,
    by: Option<By>,
    code: Option<(View, Profiler)>,
    /// What the input held already summed up.
    totals: Option<Tally>,
    /// Why the recording is incomplete, if it is.
    why_incomplete: Vec<String>,
}

impl Collector {
    /// Begins the tally of the recording called `input`.
    pub fn new(input: impl Into<String>, options: TrackOptions) -> Self {
        let tracker = EventTracker::new(options.clone(), ());
        let by = options.by.map(By::Place);
        Collector { input: input.into(), options, tracker, by, code: None, totals: None, why_incomplete: Vec::new() }
    }

    /// Splits the totals by code, and not by place.
    pub fn by_code(self, by: By, symbols: SymbolOptions) -> Result<Self> {
        let view =
            by.view().ok_or_else(|| Error::Usage(format!("the totals cannot be split by {} here", by.name())))?;
        let profiler = Profiler::new(self.options.selection.clone(), symbols, view.detail(), view.needs_callers());
        self.by_view(view, profiler)
    }

    /// The same for any view, with a profiler that keeps at least what the view needs.
    pub(crate) fn by_view(self, view: View, profiler: Profiler) -> Result<Self> {
        if self.options.measured_from.or(self.options.measured_to).is_some() {
            return Err(Error::Usage(format!(
                "{} and {} do not go with a split by code",
                crate::setting("measured_from"),
                crate::setting("measured_to")
            )));
        }
        Ok(Collector { by: Some(By::of_view(&view)), code: Some((view, profiler)), ..self })
    }

    /// Reads `input`, and returns its tally with all the notes about it.
    pub fn read(mut self, input: &mut Input, options: &ReadOptions) -> Result<(Tally, Vec<Note>)> {
        let notes = input.read(options, &mut self)?;
        self.finish().map(|(tally, more)| (tally, [notes, more].concat()))
    }

    /// The tally, and what the user should know of it. [`Tally::derive_metrics`] fills in its metrics.
    pub fn finish(self) -> Result<(Tally, Vec<Note>)> {
        self.finish_with_profile().map(|(tally, notes, _)| (tally, notes))
    }

    /// Also gives the profile behind a split by code, unless the input was a saved tally.
    pub(crate) fn finish_with_profile(self) -> Result<(Tally, Vec<Note>, Option<Profile>)> {
        let mut merger = Merger::default();
        let mut kept_profile = None;
        let mut notes = Vec::new();
        if self.totals.is_none() {
            let (mut tracked, ()) = self.tracker.finish()?;
            notes = std::mem::take(&mut tracked.notes);
            let mut tally = Tally::of_tracked(&self.input, &mut tracked)?;
            tally.for_each_scope(|scope| scope.why_incomplete = self.why_incomplete.clone());
            if tracked.events.iter().all(|event| event.samples == 0 && event.total == 0) {
                notes.push(NoteKind::NotCounted.warning(NOTHING_RECORDED));
            }
            if let Some((view, profiler)) = self.code {
                let profile = kept_profile.insert(profiler.finish()?);
                tally.for_each_scope(|scope| scope.split_by_code(&view, profile));
                notes.append(&mut profile.notes);
                notes.extend(profile.path_note().filter(|_| self.by == Some(By::Path)));
            }
            merger.add(tally)?;
        }
        if let Some(mut tally) = self.totals {
            if !tally.complete {
                notes
                    .push(NoteKind::Damaged.incomplete("it is the tally of a recording that was cut short or damaged"));
            }
            tally.complete &= self.why_incomplete.is_empty();
            tally.why_incomplete.extend(self.why_incomplete.clone());
            tally.normalise(&self.input)?;
            tally.for_each_scope(Tally::mark_impossible);
            tally.select(&self.options, self.by)?;
            merger.add(tally)?;
        }
        Ok((merger.finish()?, notes, kept_profile))
    }
}

impl Sink for Collector {
    fn record(&mut self, record: Record<'_>) -> Result<()> {
        match record {
            Record::SavedTally(json) => self.totals = Some(Tally::from_json(json)?),
            Record::Benchmark(benchmark) => {
                self.totals.get_or_insert_default().cases.push(Tally::of_benchmark(&self.input, benchmark)?);
            }
            Record::Note(note) if note.severity == Severity::Incomplete => {
                self.why_incomplete.push(format!("{}: {}", self.input, note.message));
            }
            _ => {}
        }
        if let Some((_, profiler)) = &mut self.code {
            profiler.record(record)?;
        }
        self.tracker.record(record)
    }

    fn block(&mut self, block: &Block) -> Result<()> {
        self.code.as_mut().map_or(Ok(()), |(_, profiler)| profiler.block(block))?;
        self.tracker.block(block)
    }

    fn wants(&self) -> Wants {
        self.code.as_ref().map_or(Wants::COUNTS, |(_, profiler)| profiler.wants())
    }
}

impl Tally {
    /// What a tracker summed up from the recording called `input`. It takes the runs, which may be many.
    pub(super) fn of_tracked(input: &str, tracked: &mut Tracked) -> Result<Tally> {
        let case = tracked.runs.first().and_then(|run| run.case.clone());
        if tracked.runs.iter().any(|run| run.case != case) {
            return Err(Error::Usage("the runs of one recording must belong to one case".into()));
        }
        let events = (0..tracked.events.len()).map(|position| event_total(tracked, position)).collect();
        let processor = Processor::from(&tracked.about);
        let run_info = std::mem::take(&mut tracked.runs).into_iter().map(|run| RunInfo {
            input: input.into(),
            duration_ns: run.elapsed,
            command: run.command,
            exit_status: run.exit_status,
            cpu_model: tracked.about.cpu_model.clone().or_else(|| tracked.about.cpuid.clone()),
            repeats: run.repeats,
            partial: run.partial,
            processor: processor.clone(),
            iterations: None,
        });
        let crate::track::Diagnostics { backwards, empty, late, lost_records, throttled } = tracked.diagnostics;
        let mut tally = Tally {
            complete: tracked.complete,
            events,
            diagnostics: Diagnostics { backwards, empty, late, lost_records, throttled },
            run_info: run_info.collect(),
            task_names: tracked.lanes.iter().filter_map(|lane| Some((lane.key.clone(), lane.name.clone()?))).collect(),
            ..Tally::default()
        };
        tally.set_printed_apart();
        tally.mark_impossible();
        Ok(match case {
            Some(name) => Tally::suite(vec![Tally { name, ..tally }]),
            None => tally,
        })
    }

    /// Applies as much of a selection as totals allow, and refuses the rest.
    fn select(&mut self, options: &TrackOptions, by: Option<By>) -> Result<()> {
        let Selection { from, to, cpus, processes, threads, .. } = &options.selection;
        let times = [*from, *to, options.measured_from, options.measured_to];
        if times.iter().any(Option::is_some) || !(cpus.is_empty() && processes.is_empty() && threads.is_empty()) {
            return Err(Error::Usage("it holds only totals, so it cannot be cut by time, CPU or task".into()));
        }
        let mut selector = Selector::new(options.selection.clone());
        let mut ids = (0..).map(EventId);
        let mut has_split = false;
        self.for_each_scope(|scope| {
            scope.events.retain(|total| {
                let event = Event { alias: total.alias.clone(), ..Event::new(&total.name, Method::Counted) };
                ids.next().is_some_and(|id| {
                    selector.observe(&Record::Event(id, &event));
                    selector.keeps_event(id)
                })
            });
            scope.printed.retain(|_| options.selection.events.is_empty());
            for (split, shares) in scope.counts_mut().flat_map(EventTotal::splits_mut) {
                if by.is_some_and(|by| by != split) {
                    shares.clear();
                }
                has_split |= !shares.is_empty();
            }
        });
        match by.map(By::name) {
            Some(by) if !has_split => Err(Error::Usage(format!("it holds only totals, which are not split by {by}"))),
            _ => selector.check(None),
        }
    }
}

impl From<&Event> for EventTotal {
    /// A counted event that has no figure yet.
    fn from(event: &Event) -> Self {
        let mut total = EventTotal::new(&event.name, Status::Counted);
        total.alias = event.alias.clone();
        total.cgroup = event.cgroup.clone();
        total.unit = event.unit.clone();
        total.modifiers = event.modifiers.clone();
        total.group = event.group;
        total.printed = event.printed.clone();
        total.kind = event.kind;
        total.sampled = event.method.is_sampled();
        total.read_with = event.read_with;
        total
    }
}

fn event_total(recording: &Tracked, position: usize) -> EventTotal {
    let tracked = &recording.events[position];
    let event = &tracked.event;
    let amount = |units: u64| Amount::with_decimals(units, event.decimals);
    let mut total = EventTotal::from(event);
    total.status = tracked.status;
    total.samples = tracked.samples;
    total.throttled = tracked.throttles;
    (total.running_weight, total.enabled_weight) =
        tracked.timing.map(|timing| (timing.running, timing.enabled)).unzip();
    if let Some(readings) = tracked.readings {
        [total.last, total.min, total.max] = [readings.last, readings.min, readings.max].map(amount).map(Some);
    }
    if event.kind == EventKind::Value || tracked.status != Status::Counted || event.method == Method::PeriodUnknown {
        return total;
    }
    total.total = Some(amount(tracked.total));
    total.undrawn = Some(amount(tracked.undrawn));
    // A few odd intervals leave a total usable, but not if they hold most of it.
    total.impossible = tracked.impossible > tracked.total / 2;
    total.excluded = (tracked.excluded > 0).then(|| amount(tracked.excluded));
    for (index, run) in tracked.per_run.iter().enumerate() {
        match run {
            Some(units) => total.runs.push(amount(*units)),
            None => total.missing_runs.push(index),
        }
    }
    if let Some(timing) = tracked.timing.filter(|timing| (1..timing.enabled).contains(&timing.running)) {
        if event.method.is_sampled() || event.unscaled {
            let scaled = u128::from(tracked.total) * u128::from(timing.enabled) / u128::from(timing.running);
            total.scaled = u64::try_from(scaled).ok().map(amount);
        } else {
            total.unscaled_runs = tracked.unscaled_per_run.iter().flatten().copied().map(amount).collect();
        }
    }
    if let ([run], [figure]) = (&recording.runs[..], &total.runs[..]) {
        let stated = run.relative_stddev.iter().find(|(id, _)| id.index() == position);
        total.stddev = stated.map(|(_, fraction)| fraction * figure.to_f64());
    }
    total.idle = (tracked.idle > 0).then(|| amount(tracked.idle));
    for ((lane, units), &idle) in tracked.per_lane.iter().zip(&tracked.idle_per_lane) {
        let lane = &recording.lanes[*lane];
        total.idle_by_place.extend((idle > 0 && lane.split.is_some()).then(|| (lane.key.clone(), amount(idle))));
        if let Some(shares) = lane.split.and_then(|split| total.shares_mut(By::Place(split))) {
            shares.insert(lane.key.clone(), amount(*units));
        }
    }
    total
}
