//! Works metrics out from a tally's events, and knows how far each can be trusted.

use indexmap::{IndexMap, IndexSet};

use super::spellings::core_type_sums;
use super::{Amount, By, EventTotal, MetricValue, Ranking, Tally};
use crate::Result;
use crate::metrics::{Formula, Metric, Signal, bind};
use crate::record::{Event, EventKind, Nanos, Note, Status};
use crate::track::SAMPLES_PER_RATIO;

/// A metric with its inputs. [`Metric::inputs`] holds their positions in the tally.
pub(super) struct Derived<'a> {
    pub(super) metric: Metric,
    pub(super) inputs: Vec<&'a EventTotal>,
    scope: &'a Tally,
}

impl Tally {
    /// Fills in the built-in metrics and `formulas`, in every case and split.
    /// The notes explain those that have no value.
    ///
    /// Fails if no case has the events that a formula names.
    pub fn derive_metrics(&mut self, formulas: &[Formula]) -> Result<Vec<Note>> {
        require_inputs(formulas, self.scopes())?;
        let mut notes = IndexSet::new();
        let mut outcome = Ok(());
        self.for_each_scope(|scope| {
            if let Err(error) = scope.derive_own_metrics(formulas, &mut notes) {
                outcome = Err(error);
            }
        });
        outcome.map(|()| notes.into_iter().map(Note::info).collect())
    }

    fn derive_own_metrics(&mut self, formulas: &[Formula], notes: &mut IndexSet<String>) -> Result<()> {
        let derived = self.derived(formulas)?;
        let value = |derived: &Derived<'_>| derived.overall().map_err(|why| notes.extend(why)).ok();
        let mut metrics: Vec<MetricValue> = derived.iter().filter_map(value).collect();
        if derived.iter().any(|derived| derived.metric.shares_clock && !derived.fits_clock()) {
            metrics.extend(self.clock_speed_of_all_core_types()?);
        }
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

    /// CPU time is not known for each type of core, so only the sum of their cycles can be divided by it.
    fn clock_speed_of_all_core_types(&self) -> Result<Option<MetricValue>> {
        let sums = core_type_sums(&self.events, self.run_info.len())?;
        let sums = sums.into_iter().filter(|(_, parts)| parts.len() > 1).map(|(sum, _)| sum);
        let shared = self.events.iter().filter(|event| event.meaning().0.core_type.is_none()).cloned();
        let whole = Tally { run_info: self.run_info.clone(), ..Tally::of(sums.chain(shared).collect()) };
        let speed = whole.derived(&[])?.into_iter().find(|derived| derived.metric.name == "GHz");
        Ok(speed.and_then(|speed| speed.overall().ok()))
    }

    /// Fails if no tally of `events` could have the events that `formulas` name, or the figure to rank by.
    pub fn check_request(events: &[Event], formulas: &[Formula], ranking: &Ranking) -> Result<()> {
        let blank = |event: &Event| {
            let mut blank = EventTotal::from(event);
            blank.total = (event.status_if_silent != Status::NotSupported).then_some(Amount::ZERO);
            blank
        };
        let mut tally = Tally::of(events.iter().map(blank).collect());
        require_inputs(formulas, tally.scopes())?;
        let can_have_value = |derived: &&Derived<'_>| derived.inputs.iter().all(|input| input.total.is_some());
        let metrics =
            tally.derived(formulas)?.iter().filter(can_have_value).map(|derived| derived.labelled(0.0)).collect();
        tally.metrics = metrics;
        ranking.column(&tally).map(drop)
    }

    /// The metrics that its own events allow.
    pub(super) fn derived(&self, formulas: &[Formula]) -> Result<Vec<Derived<'_>>> {
        let (positions, signals) = self.signals();
        let has_inputs = |formula: &&Formula| bind(&signals, std::slice::from_ref(formula)).is_ok();
        let formulas: Vec<Formula> = formulas.iter().filter(has_inputs).cloned().collect();
        let with_inputs = |mut metric: Metric| {
            metric.inputs.iter_mut().for_each(|input| *input = positions[*input]);
            Derived { inputs: metric.inputs.iter().map(|&input| &self.events[input]).collect(), metric, scope: self }
        };
        Ok(bind(&signals, &formulas)?.into_iter().map(with_inputs).collect())
    }

    /// Its counts and their positions. Those with a figure come first, so that metrics prefer them.
    fn signals(&self) -> (Vec<usize>, Vec<Signal<'_>>) {
        let mut counts: Vec<_> = self.events.iter().enumerate().filter(|(_, e)| e.kind == EventKind::Count).collect();
        counts.sort_by_key(|(_, event)| event.total.is_none());
        counts.into_iter().map(|(position, event)| (position, event.signal())).unzip()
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

/// Refuses a formula whose events none of `scopes` has.
pub(super) fn require_inputs<'a>(formulas: &[Formula], scopes: impl Iterator<Item = &'a Tally>) -> Result<()> {
    let scopes: Vec<&Tally> = scopes.filter(|scope| !scope.events.is_empty()).collect();
    for formula in formulas.chunks(1) {
        let attempt = |scope: &&Tally| bind(&scope.signals().1, formula).map(drop);
        if !scopes.iter().any(|scope| attempt(scope).is_ok()) {
            scopes.first().map_or(Ok(()), attempt)?;
        }
    }
    Ok(())
}

impl Derived<'_> {
    /// Whether its inputs come from samples that were not taken at the same instants.
    pub(super) fn is_sampled_apart(&self) -> bool {
        self.inputs.iter().any(|input| input.sampled) && !self.is_one_group_read()
    }

    fn is_one_group_read(&self) -> bool {
        let group = self.inputs[0].read_with;
        // The events that follow Fuchsia's timebase are read at its samples, but take none themselves.
        group.is_some()
            && self.inputs.iter().all(|input| input.read_with == group)
            && self.inputs.iter().any(|input| input.sampled)
    }

    /// Whether its counts cover the same time as the clock that they are divided by. Those of one type of core do
    /// only if `perf stat` scaled them up to a task's whole time.
    pub(super) fn fits_clock(&self) -> bool {
        !self.metric.shares_clock
            || self.inputs.iter().any(|input| input.meaning().0.base == "task-clock")
                && self.scope.is_scaled_to_task(self.metric.inputs[0])
    }

    /// A group shares the PMU as one, so multiplexing leaves the ratios within it exact.
    pub(super) fn is_hurt_by_multiplexing(&self) -> bool {
        self.inputs.iter().any(|input| input.is_multiplexed()) && self.needs_scaling()
    }

    fn needs_scaling(&self) -> bool {
        !self.is_one_group_read() || self.metric.uses_wall_time()
    }

    /// Whether these numbers of samples, one for each input, are enough for a value.
    pub(super) fn has_enough(&self, samples: impl Iterator<Item = f64>) -> bool {
        let mut samples = samples.zip(&self.inputs).filter(|(_, input)| input.sampled).map(|(samples, _)| samples);
        !self.is_sampled_apart() || self.inputs.len() == 1 || samples.all(|samples| samples >= SAMPLES_PER_RATIO)
    }

    /// Its value for these figures, one for each input.
    pub(super) fn value(&self, figures: impl Iterator<Item = Option<f64>>, wall_ns: Option<f64>) -> Option<f64> {
        let scale = |input: &EventTotal| Some(input.scaled?.to_f64() / input.total?.to_f64().max(f64::MIN_POSITIVE));
        let scaled = figures
            .zip(&self.inputs)
            .map(|(figure, input)| Some(figure? * scale(input).filter(|_| self.needs_scaling()).unwrap_or(1.0)));
        self.metric.value(&scaled.collect::<Option<Vec<f64>>>()?, wall_ns)
    }

    fn is_possible(&self, value: f64) -> bool {
        self.metric.is_possible(value) && !self.inputs.iter().any(|input| input.impossible)
    }

    fn is_estimate(&self) -> bool {
        self.is_sampled_apart() || self.is_hurt_by_multiplexing()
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
            Some(sum.divided(if input.is_mean() { runs.len() } else { divisor }).to_f64())
        };
        let wall_ns = self.scope.duration_of(runs.iter().copied()).map(|nanos| nanos as f64 / divisor as f64);
        self.value(self.inputs.iter().map(sum), wall_ns).filter(|_| !runs.is_empty())
    }

    fn is_counted_in(&self, run: usize) -> bool {
        self.inputs.iter().all(|input| input.in_run(run).is_some())
    }

    pub(super) fn labelled(&self, value: f64) -> MetricValue {
        MetricValue {
            name: self.metric.name.clone(),
            value,
            unit: self.metric.unit,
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
        if by.is_code() {
            // Even a group read is put down to the code that its sample happened to hit.
            let samples = |input: &&EventTotal| input.code_samples.get(place).map_or(0.0, |&samples| samples as f64);
            let mut samples = self.inputs.iter().map(samples);
            let enough = match self.is_one_group_read() {
                true => samples.any(|samples| samples >= SAMPLES_PER_RATIO),
                false => self.has_enough(samples),
            };
            let figures = self.inputs.iter().map(|input| share(input).or(Some(0.0)));
            return self.value(figures, None).filter(|_| enough);
        }
        let samples = |input: &&EventTotal| input.samples_behind(share(input).unwrap_or(0.0));
        let value = self.value(self.inputs.iter().map(|input| share(input)), wall_ns);
        value.filter(|_| self.has_enough(self.inputs.iter().map(samples)))
    }
}

impl EventTotal {
    /// How many samples stand behind a part of its total. They are not kept by place or run, so they follow the counts.
    fn samples_behind(&self, part: f64) -> f64 {
        self.samples as f64 * part / self.total.unwrap_or_default().to_f64()
    }
}
