//! Works metrics out from a tally's events.

use indexmap::{IndexMap, IndexSet};

use super::model::Share;
use super::spellings::core_type_sums;
use super::{Amount, By, EventTotal, MetricValue, Ranking, Tally};
use crate::Result;
use crate::metrics::{
    Bound, Metric, MetricOptions, Origin, Processor, SAMPLES_PER_RATIO, Sampling, Signal, bind, require_events,
};
use crate::record::{Event, EventKind, Nanos, Note, NoteKind, Status, Weight};

/// A metric with its inputs. [`Metric::inputs`] holds their positions in [`Tally::counts`].
pub(super) struct Derived<'a> {
    pub(super) metric: Metric,
    pub(super) inputs: Vec<&'a EventTotal>,
    scope: &'a Tally,
}

impl Tally {
    /// Fills in the metrics, in every case and split. The notes explain those that have no value.
    ///
    /// Fails if no case has the events that a user's formula names.
    pub fn derive_metrics(&mut self, options: &MetricOptions) -> Result<Vec<Note>> {
        require_inputs(options, self.scopes())?;
        let mut notes = IndexSet::new();
        let mut outcome = Ok(());
        self.for_each_scope(|scope| {
            // A saved tally then needs no reminder of its machine.
            scope.run_info.iter_mut().for_each(|run| run.processor.complete_from(options));
            if let Err(error) = scope.derive_own_metrics(options, &mut notes) {
                outcome = Err(error);
            }
        });
        outcome.map(|()| notes.into_iter().map(|message| NoteKind::MissingMetric.info(message)).collect())
    }

    fn derive_own_metrics(&mut self, options: &MetricOptions, notes: &mut IndexSet<String>) -> Result<()> {
        let (derived, ambiguities) = self.derived(options)?;
        notes.extend(ambiguities);
        let value = |derived: &Derived<'_>| derived.overall().map_err(|why| notes.extend(why)).ok();
        let own: Vec<MetricValue> = derived.iter().filter_map(value).collect();
        let mut metrics = self.metrics_of_all_core_types()?;
        // CPU time is not known for each type of core, so often only the sum of their cycles can be divided by it.
        let lacks_speeds = derived.iter().any(|derived| !derived.fits_clock());
        metrics
            .retain(|metric| own.iter().all(|own| own.name != metric.name) && (metric.name == "IPC" || lacks_speeds));
        metrics.extend(own);
        let commands = self.by_command(&derived)?;
        if !commands.is_empty() {
            // A split still needs its column.
            metrics.retain(|metric| !metric.splits.is_empty());
            metrics.iter_mut().for_each(|metric| metric.mixed = true);
        }
        self.metrics = metrics;
        self.commands = commands;
        Ok(())
    }

    /// The IPC and the clock speed of a hybrid CPU as a whole.
    fn metrics_of_all_core_types(&self) -> Result<Vec<MetricValue>> {
        let sums = core_type_sums(&self.events, self.run_info.len())?;
        let mut events: Vec<EventTotal> =
            sums.into_iter().filter(|(_, parts)| parts.len() > 1).map(|(sum, _)| sum).collect();
        if events.is_empty() {
            return Ok(Vec::new());
        }
        events.extend(self.events.iter().filter(|event| event.meaning().0.core_type.is_none()).cloned());
        let whole = Tally { run_info: self.run_info.clone(), ..Tally::of(events) };
        let (derived, _) = whole.derived(&MetricOptions::default())?;
        let wanted = derived.iter().filter(|derived| matches!(derived.metric.name.as_str(), "IPC" | "GHz"));
        Ok(wanted.filter_map(|derived| derived.overall().ok()).collect())
    }

    /// Fails if no tally of `events` could have the events that a user's formula names, or the figure to rank by.
    pub fn check_request(events: &[Event], options: &MetricOptions, ranking: &Ranking) -> Result<()> {
        let blank = |event: &Event| {
            let mut blank = EventTotal::from(event);
            blank.total = (event.status_if_silent != Status::NotSupported).then_some(Amount::ZERO);
            blank
        };
        let mut tally = Tally::of(events.iter().map(blank).collect());
        require_inputs(options, tally.scopes())?;
        let (derived, ambiguities) = tally.derived(options)?;
        let can_have_value = |derived: &&Derived<'_>| derived.inputs.iter().all(|input| input.total.is_some());
        tally.metrics = derived.iter().filter(can_have_value).map(|derived| derived.labelled(0.0)).collect();
        // The measurement will say which machine it is from.
        if ambiguities.is_empty() { ranking.column(&tally).map(drop) } else { Ok(()) }
    }

    /// The metrics that its own events allow, and notes on those that depend on an unknown machine.
    pub(super) fn derived(&self, options: &MetricOptions) -> Result<(Vec<Derived<'_>>, Vec<String>)> {
        let (positions, counts): (Vec<usize>, Vec<&EventTotal>) =
            self.counts().enumerate().filter(|(_, event)| event.kind == EventKind::Count).unzip();
        let signals: Vec<Signal<'_>> = counts.iter().map(|event| event.signal()).collect();
        let Bound { metrics, notes } = bind(&signals, options, &self.processor())?;
        let with_inputs = |mut metric: Metric| {
            let inputs = metric.inputs.iter().map(|&input| counts[input]).collect();
            metric.inputs.iter_mut().for_each(|input| *input = positions[*input]);
            Derived { inputs, metric, scope: self }
        };
        Ok((metrics.into_iter().map(with_inputs).collect(), notes))
    }

    /// What all its runs agree on about their machine.
    fn processor(&self) -> Processor {
        let mut shared = self.run_info.first().map(|run| run.processor.clone()).unwrap_or_default();
        for Processor { cpuid, constants } in self.run_info.iter().map(|run| &run.processor) {
            shared.cpuid.take_if(|own| Some(&*own) != cpuid.as_ref());
            shared.constants.retain(|name, value| constants.get(name) == Some(value));
        }
        shared
    }

    /// The runs that have a figure of `event`.
    pub(super) fn runs_of(&self, event: &EventTotal) -> impl Iterator<Item = usize> {
        (0..self.run_info.len()).filter(|&run| event.position_of(run).is_some())
    }

    /// The summed wall time of some of its runs, if each one's is known.
    pub(super) fn duration_of(&self, runs: impl IntoIterator<Item = usize>) -> Option<Nanos> {
        runs.into_iter().try_fold(0, |sum: Nanos, run| sum.checked_add(self.run_info[run].duration_ns?))
    }

    /// How often an event occurred per second of wall time.
    pub(super) fn rate_of(&self, event: &EventTotal) -> Option<f64> {
        let duration = self.duration_of(self.runs_of(event))?;
        (duration > 0 && !event.is_mean()).then_some(event.total?.to_f64() * 1e9 / duration as f64)
    }
}

/// Refuses a user's formula whose events none of `scopes` has.
pub(super) fn require_inputs<'a>(options: &MetricOptions, scopes: impl Iterator<Item = &'a Tally>) -> Result<()> {
    let scopes: Vec<&Tally> = scopes.filter(|scope| scope.has_figures()).collect();
    for formula in &options.formulas {
        let attempt = |scope: &&Tally| {
            let counts = scope.events.iter().filter(|event| event.kind == EventKind::Count);
            require_events(&Vec::from_iter(counts.map(EventTotal::signal)), formula, options, &scope.processor())
        };
        if !scopes.iter().any(|scope| attempt(scope).is_ok()) {
            scopes.first().map_or(Ok(()), attempt)?;
        }
    }
    Ok(())
}

impl Derived<'_> {
    /// Whether its counts cover the same time as the clock that they are divided by. Those of one type of core do
    /// only if `perf stat` scaled them up to a task's whole time.
    pub(super) fn fits_clock(&self) -> bool {
        !self.metric.shares_clock
            || self.inputs.iter().any(|input| input.meaning().0.base == "task-clock")
                && self.scope.is_scaled_to_task(self.metric.inputs[0])
    }

    pub(super) fn is_hurt_by_multiplexing(&self) -> bool {
        self.inputs.iter().any(|input| input.is_multiplexed()) && self.metric.minds_multiplexing()
    }

    /// Whether it is the mean of several figures that perf printed, with no count to weigh them by.
    pub(super) fn is_mean_over_time(&self) -> bool {
        let is_time = |input: &EventTotal| input.printed.as_ref().is_some_and(|half| half.weight == Some(Weight::Time));
        self.inputs.iter().any(|input| is_time(input) && input.samples > input.runs.len() as u64)
    }

    /// Whether these numbers of samples, one for each input, are enough for a value.
    pub(super) fn has_enough(&self, samples: impl Iterator<Item = f64>) -> bool {
        let needed = self.metric.samples_needed();
        needed == 0.0 || samples.zip(&self.inputs).all(|(samples, input)| !input.sampled || samples >= needed)
    }

    /// Its value for these figures, one for each input.
    pub(super) fn value(&self, figures: impl Iterator<Item = Option<f64>>, wall_ns: Option<f64>) -> Option<f64> {
        let corrected = |(figure, input): (Option<f64>, &&EventTotal)| match (input.scaled, input.total) {
            // Each reading of `EVENT:R` is a mean latency, and means do not add up.
            (_, Some(total)) if input.name.ends_with('R') && input.meaning().0.base.ends_with(":R") => {
                Some(total.to_f64() / input.samples.max(1) as f64)
            }
            (Some(scaled), Some(total)) if self.metric.minds_multiplexing() => {
                Some(figure? * scaled.to_f64() / total.to_f64().max(f64::MIN_POSITIVE))
            }
            _ => figure,
        };
        let scaled = figures.zip(&self.inputs).map(corrected);
        self.metric.value(&scaled.collect::<Option<Vec<f64>>>()?, wall_ns)
    }

    fn is_possible(&self, value: f64) -> bool {
        self.metric.is_possible(value) && !self.inputs.iter().any(|input| input.impossible)
    }

    fn is_estimate(&self) -> bool {
        self.metric.sampling == Sampling::Apart || self.is_hurt_by_multiplexing() || self.is_mean_over_time()
    }

    /// Its value from the sums over `runs`, each divided by `divisor`, if a machine could produce it.
    pub(super) fn over(&self, runs: &[usize], divisor: usize) -> Option<f64> {
        self.unchecked(runs, divisor).filter(|&value| self.is_possible(value) && self.fits_clock())
    }

    /// Its value in those of `runs` that counted all its inputs.
    pub(super) fn in_runs(&self, runs: &[usize]) -> Option<MetricValue> {
        let runs: Vec<usize> = runs.iter().copied().filter(|&run| self.is_counted_in(run)).collect();
        let share = |input: &EventTotal| runs.iter().filter_map(|&run| input.in_run(run)).map(Amount::to_f64).sum();
        let has_enough = self.has_enough(self.inputs.iter().map(|input| input.samples_behind(share(input))));
        self.unchecked(&runs, 1).filter(|_| has_enough && self.fits_clock()).map(|value| self.labelled(value))
    }

    fn unchecked(&self, runs: &[usize], divisor: usize) -> Option<f64> {
        let sum = |input: &&EventTotal| {
            let sum = runs.iter().try_fold(Amount::ZERO, |sum, &run| sum.plus(input.in_run(run)?).ok())?;
            // The idle task's part is not kept by run, so each run has its share of it.
            let idle = input.idle.filter(|_| self.metric.uses_cpu_time).zip(input.total);
            let busy = idle.map_or(1.0, |(idle, total)| 1.0 - idle.to_f64() / total.to_f64());
            Some(sum.divided(if input.is_mean() { runs.len() } else { divisor }).to_f64() * busy)
        };
        let wall_ns = self.scope.duration_of(runs.iter().copied()).map(|nanos| nanos as f64 / divisor as f64);
        self.value(self.inputs.iter().map(sum), wall_ns).filter(|_| !runs.is_empty())
    }

    fn is_counted_in(&self, run: usize) -> bool {
        self.inputs.iter().all(|input| input.in_run(run).is_some())
    }

    pub(super) fn labelled(&self, value: f64) -> MetricValue {
        let metric = &self.metric;
        let meaning = metric.advice.as_ref().unwrap_or(&metric.description);
        let share = || Share { tree: metric.suffix.clone(), meaning: meaning.clone(), sample: metric.sample.clone() };
        MetricValue {
            name: metric.name.clone(),
            perf_name: metric.perf_name.clone(),
            parent: metric.parent.clone(),
            value,
            unit: metric.unit.clone(),
            printed: metric.origin == Origin::Printed,
            share: metric.is_share.then(share),
            estimate: self.is_estimate(),
            impossible: !self.is_possible(value),
            impossible_in: IndexSet::new(),
            mixed: false,
            higher_is_better: self.metric.higher_is_better,
            splits: IndexMap::new(),
        }
    }

    /// Its value over the whole tally and in each place, or what to tell the user about its absence.
    fn overall(&self) -> Result<MetricValue, Option<String>> {
        if !self.fits_clock() {
            return Err(None);
        }
        let name = &self.metric.name;
        let runs: Vec<usize> = (0..self.scope.run_info.len()).filter(|&run| self.is_counted_in(run)).collect();
        if !runs.is_empty() && !self.has_enough(self.inputs.iter().map(|input| input.samples as f64)) {
            return Err(Some(format!(
                "{name} is left out: it needs {SAMPLES_PER_RATIO} samples of each of its events"
            )));
        }
        let value = self.unchecked(&runs, 1).ok_or_else(|| {
            let cause = "an event has no figure, a divisor is zero, or the wall time is unknown";
            self.metric.is_custom().then(|| format!("{name} has no value: {cause}"))
        })?;
        let mut labelled = self.labelled(value);
        // Places are summed over all of an event's runs, so those must be the same for each input.
        let has_same_runs = self.inputs.iter().all(|input| input.runs.len() == runs.len());
        let wall_ns = self.scope.duration_of(runs).map(|nanos| nanos as f64);
        for (by, shares) in self.inputs[0].splits().filter(|(by, _)| has_same_runs || *by == By::Run) {
            for place in shares.keys() {
                let Some(value) = self.in_place(by, place, wall_ns) else { continue };
                labelled.splits.entry(by).or_default().insert(place.clone(), value);
                labelled.impossible_in.extend((!self.is_possible(value)).then(|| place.clone()));
            }
        }
        Ok(labelled)
    }

    fn in_place(&self, by: By, place: &str, wall_ns: Option<f64>) -> Option<f64> {
        if by == By::Run {
            return self.in_runs(&[self.scope.run_named(place)?]).map(|metric| metric.value);
        }
        let share = |input: &EventTotal| Some(input.shares(by)?.get(place)?.to_f64());
        let idle = |input: &EventTotal| {
            input.idle_by_place.get(place).filter(|_| self.metric.uses_cpu_time).map_or(0.0, |idle| idle.to_f64())
        };
        if by.is_code() {
            // Even a group read is put down to the code that its sample happened to hit.
            let samples = |input: &&EventTotal| input.code_samples.get(place).map_or(0.0, |&samples| samples as f64);
            let mut samples = self.inputs.iter().map(samples);
            let enough = match self.metric.sampling == Sampling::OneGroupRead {
                true => samples.any(|samples| samples >= SAMPLES_PER_RATIO),
                false => self.has_enough(samples),
            };
            let figures = self.inputs.iter().map(|input| share(input).or(Some(0.0)));
            return self.value(figures, None).filter(|_| enough);
        }
        let samples = |input: &&EventTotal| input.samples_behind(share(input).unwrap_or(0.0));
        let value = self.value(self.inputs.iter().map(|input| Some(share(input)? - idle(input))), wall_ns);
        value.filter(|_| self.has_enough(self.inputs.iter().map(samples)))
    }
}

impl EventTotal {
    /// How many samples stand behind a part of its total. They are not kept by place or run, so they follow the counts.
    fn samples_behind(&self, part: f64) -> f64 {
        self.samples as f64 * part / self.total.unwrap_or_default().to_f64()
    }
}
