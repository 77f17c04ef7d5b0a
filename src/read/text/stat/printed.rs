//! Sends the metrics that perf printed, each as the pair of counts that [`Printed`] describes.

use indexmap::IndexSet;
use rustc_hash::FxHashMap;

use super::entry::Entry;
use super::figure::Figure;
use super::names::{NameId, Names, PlaceId};
use super::row::Remarks;
use crate::Result;
use crate::events::EventName;
use crate::read::feed::Feed;
use crate::record::{Count, Event, EventId, Method, Nanos, Origin, Printed, Record, Weight};

/// perf has up to 500 metrics for a CPU. Figures under further names are passed over.
const MAX_METRICS: usize = 4096;
/// Weights are multiples of this, so that a figure with two decimals comes back exactly.
const WEIGHT_STEP: u64 = 100;

/// What a figure stood beside.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
struct Context {
    /// An event's name with the right type of core and privilege levels.
    row: String,
    cgroup: Option<String>,
}

struct Metric {
    printed: Printed,
    context: usize,
    core_type: Option<String>,
    /// The events of its two halves, and what the second counts, once they are declared.
    declared: Option<([EventId; 2], Weight)>,
}

/// A figure whose interval or report is still open.
struct Waiting {
    metric: usize,
    place: PlaceId,
    value: f64,
    /// How many rows of counts came before it.
    rows_before: usize,
    /// The running percentage, for a figure whose row is hidden.
    hidden: Option<Remarks>,
}

#[derive(Default)]
pub(super) struct PrintedFigures {
    contexts: IndexSet<Context>,
    context_of_name: FxHashMap<NameId, usize>,
    /// The context of the hidden rows or the table that the next figures belong to, if they belong to no row.
    hidden: Option<(usize, Remarks)>,
    metrics: Vec<Metric>,
    by_name: FxHashMap<Box<[u8]>, Vec<usize>>,
    waiting: Vec<Waiting>,
    /// The cycles or slots of each place in the rows being sent, with the name of each such row.
    cycles: FxHashMap<PlaceId, Vec<(NameId, u64)>>,
}

impl PrintedFigures {
    pub fn waiting(&self) -> usize {
        self.waiting.len()
    }

    pub fn first_place(&self) -> Option<PlaceId> {
        self.waiting.first().map(|figure| figure.place)
    }

    pub fn follows_row(&self) -> bool {
        self.hidden.is_none()
    }

    /// Makes the next figures those of the latest row.
    #[inline]
    pub fn follow_row(&mut self) {
        self.hidden = None;
    }

    /// Makes the next figures those of hidden rows, on this PMU if it is not empty.
    pub fn follow_hidden_rows(&mut self, pmu: &[u8]) {
        let row = if pmu.is_empty() { String::new() } else { format!("{}/slots/", String::from_utf8_lossy(pmu)) };
        self.hidden = Some((self.contexts.insert_full(Context { row, cgroup: None }).0, Remarks::default()));
    }

    /// Takes the remarks of hidden rows. Returns whether it was their turn.
    pub fn remark(&mut self, remarks: Remarks) -> bool {
        let Some((_, known)) = &mut self.hidden else { return false };
        known.running = known.running.or(remarks.running);
        // perf puts them after the last of a row's figures.
        let unremarked = |figure: &&mut Waiting| figure.hidden.is_some_and(|own| own.running.is_none());
        let latest = self.waiting.iter_mut().rev().take(16).take_while(unremarked);
        latest.for_each(|figure| figure.hidden = Some(*known));
        true
    }

    /// Takes a figure that follows `rows`.
    #[inline]
    pub fn push(&mut self, figure: Figure<'_>, place: PlaceId, rows: &[Entry], names: &Names) {
        let context = match (self.hidden, rows.last()) {
            (Some((context, _)), _) => context,
            (None, Some(row)) => self.context_of(row.name, names),
            (None, None) => return,
        };
        let known = self
            .by_name
            .get(figure.name)
            .and_then(|all| all.iter().copied().find(|&one| self.metrics[one].context == context));
        let Some((metric, value)) = known.or_else(|| self.add(figure, context)).zip(figure.value) else { return };
        if value >= -Printed::OFFSET {
            let hidden = self.hidden.map(|(_, remarks)| remarks);
            self.waiting.push(Waiting { metric, place, value, rows_before: rows.len(), hidden });
        }
    }

    #[inline]
    fn context_of(&mut self, name: NameId, names: &Names) -> usize {
        *self.context_of_name.entry(name).or_insert_with(|| {
            let EventName { core_type, scope, .. } = names.meaning(name);
            let row = core_type.as_ref().map_or("slots".into(), |pmu| format!("{pmu}/slots/")) + &scope.to_string();
            let row = if row == "slots" { String::new() } else { row };
            self.contexts.insert_full(Context { row, cgroup: names.event(name).cgroup.clone() }).0
        })
    }

    fn add(&mut self, figure: Figure<'_>, context: usize) -> Option<usize> {
        let position = Some(self.metrics.len()).filter(|&position| position < MAX_METRICS)?;
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        let row = self.contexts[context].row.clone();
        self.metrics.push(Metric {
            core_type: EventName::parse(&row).core_type,
            printed: Printed {
                metric: text(figure.name),
                unit: (!figure.unit.is_empty()).then(|| text(figure.unit)),
                row,
                weight: None,
            },
            context,
            declared: None,
        });
        self.by_name.entry(figure.name.into()).or_default().push(position);
        Some(position)
    }

    /// Forgets the figures of the first `rows` rows, and those that came before any row.
    pub fn discard(&mut self, rows: usize) {
        self.waiting.retain_mut(|figure| {
            figure
                .rows_before
                .checked_sub(rows)
                .filter(|&left| left > 0)
                .map(|left| figure.rows_before = left)
                .is_some()
        });
    }

    /// Sends the figures of `rows`, which begin at row `first` of those that were waiting.
    pub fn send(&mut self, report: Report<'_>, names: &Names, feed: &mut Feed<'_>) -> Result<()> {
        let Report { rows, first, groups, interval, span } = report;
        let from = self.waiting.partition_point(|figure| figure.rows_before <= first && first > 0);
        let to = self.waiting.partition_point(|figure| figure.rows_before <= first + rows.len());
        if from == to {
            return Ok(());
        }
        self.cycles.values_mut().for_each(Vec::clear);
        for row in rows.iter().filter(|row| names.counts_cycles(row.name)) {
            self.cycles.entry(row.place).or_default().extend(row.amount.map(|amount| (row.name, amount)));
        }
        self.cycles.retain(|_, counts| !counts.is_empty());
        let cycles_of = |figure: &Waiting, metric: &Metric| {
            let mut counts = self.cycles.get(&figure.place).into_iter().flatten();
            counts.find(|(name, _)| names.meaning(*name).core_type == metric.core_type).map(|(_, count)| *count)
        };
        let row_of = |figure: &Waiting| (figure.rows_before - first).checked_sub(1).filter(|_| figure.hidden.is_none());
        // All are declared before any is sent, since the first count makes a timeline choose its metrics.
        for figure in &self.waiting[from..to] {
            let metric = &mut self.metrics[figure.metric];
            if metric.declared.is_none() {
                let (cgroup, group) =
                    (&self.contexts[metric.context].cgroup, row_of(figure).and_then(|row| groups[row]));
                metric.declare(cycles_of(figure, metric).is_some(), cgroup, group, feed)?;
            }
        }
        let (since, time) = interval.unzip();
        for figure in &self.waiting[from..to] {
            let metric = &self.metrics[figure.metric];
            let Some(([weighted, weight], kind)) = metric.declared else { continue };
            let (cycles, position) = (cycles_of(figure, metric), row_of(figure));
            let Some(amount) = (if kind == Weight::Cycles { cycles } else { Some(span) }) else { continue };
            let amount = (amount / 1000 / WEIGHT_STEP).max(1) * WEIGHT_STEP;
            let product = ((figure.value + Printed::OFFSET) * amount as f64).round();
            let hidden = || Entry {
                name: NameId(0),
                place: figure.place,
                amount: Ok(0),
                running: None,
                remarks: figure.hidden.unwrap_or_default(),
            };
            let timing = Some(position.map_or_else(hidden, |row| rows[row]).timing(span));
            let count = |event, amount| Count { event, amount, is_sample: true, since, timing };
            // Sums of such products must still fit 64 bits.
            if product < 1e18 {
                let origin = Origin { time, ..figure.place.origin() };
                feed.send(Record::Counts(&origin, &[count(weighted, product as u64), count(weight, amount)], None))?;
            }
        }
        Ok(())
    }
}

/// The rows of one report or interval.
pub(super) struct Report<'a> {
    pub rows: &'a [Entry],
    pub first: usize,
    /// The group of each row.
    pub groups: &'a [Option<u32>],
    pub interval: Option<(Nanos, Nanos)>,
    /// The time that it covers.
    pub span: Nanos,
}

impl Metric {
    fn declare(
        &mut self,
        has_cycles: bool,
        cgroup: &Option<String>,
        group: Option<u32>,
        feed: &mut Feed<'_>,
    ) -> Result<()> {
        let is_share =
            self.printed.unit.as_ref().is_some_and(|unit| unit.starts_with('%') || unit.starts_with("percent"));
        let kind = if is_share && has_cycles { Weight::Cycles } else { Weight::Time };
        let Printed { metric, row, .. } = &self.printed;
        let weight = if kind == Weight::Cycles { "cycles" } else { "time" };
        // Tallies merge counts by name, so a name says all that tells its count from others.
        let mut declare = |name: String, weight: Option<Weight>| {
            let printed = Some(Box::new(Printed { weight, ..self.printed.clone() }));
            feed.declare_event(&Event {
                cgroup: cgroup.clone(),
                group,
                printed,
                ..Event::new(name.trim_end(), Method::Counted)
            })
        };
        let halves = [
            declare(format!("{weight} times {metric} {row}"), None)?,
            declare(format!("{weight} behind {metric} {row}"), Some(kind))?,
        ];
        self.declared = Some((halves, kind));
        Ok(())
    }
}
