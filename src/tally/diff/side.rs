//! One side of a diff, and its events lined up with the other side's.

use crate::metrics::EventName;
use crate::profile::Profile;
use crate::tally::{Amount, By, EventTotal, Shares, Tally, units};
use crate::{Error, Result};

/// The runs of one case.
pub(crate) struct Side {
    /// Their totals, split by code.
    pub tally: Tally,
    /// Each run's profile. A saved tally has none.
    pub profiles: Vec<Profile>,
}

impl Side {
    /// Adds an event for the slots or cycles that a top-down share stands for, and gives its name.
    /// A function's share can rise while the function gets faster, so the share itself would rank wrongly.
    pub(super) fn add_cost_of_share(&mut self, name: &str, by: By) -> Option<String> {
        let Tally { events, metrics, .. } = &mut self.tally;
        let metric = metrics.iter().find(|metric| metric.share.is_some() && metric.is_called(name))?;
        let whole = |base: &str| {
            let is_its_own = |event: &&EventTotal| {
                let (meaning, _) = event.meaning();
                meaning.base == base && meaning.core_type.is_none_or(|pmu| metric.name.contains(&pmu))
            };
            events.iter().filter(is_its_own).find(|event| event.shares(by).is_some())
        };
        let (base, whole) = ["slots", "cycles"].into_iter().find_map(|base| Some((base, whole(base)?)))?;
        let part =
            |amount: &Amount, percent: f64| Amount::from_f64((amount.to_f64() * percent.max(0.0) / 100.0).round());
        let mut cost = whole.clone();
        cost.name = format!("{} {base}", metric.name);
        cost.alias = None;
        cost.total = part(&whole.total?, metric.value);
        cost.scaled = whole.scaled.and_then(|scaled| part(&scaled, metric.value));
        // Code with too few samples for a share has no cost in it.
        let percent = |code: &String| metric.splits.get(&by)?.get(code).copied();
        let rows =
            whole.shares(by)?.iter().filter_map(|(code, amount)| Some((code.clone(), part(amount, percent(code)?)?)));
        *cost.shares_mut(by)? = rows.collect();
        let label = cost.label();
        events.push(cost);
        Some(label)
    }
}

/// One event of one side.
pub(super) struct Column<'a> {
    pub event: &'a EventTotal,
    shares: Option<&'a Shares>,
    /// Turns the event's figures into figures per run, in HEAD's unit, corrected for multiplexing.
    pub scale: f64,
}

impl Column<'_> {
    fn per_run(&self, figure: Amount) -> Amount {
        if self.scale == 1.0 { figure } else { Amount::from_f64(figure.to_f64() * self.scale).unwrap_or(figure) }
    }

    pub fn total(&self) -> Amount {
        self.per_run(self.event.total.unwrap_or_default())
    }

    pub fn share(&self, key: &str) -> Amount {
        self.per_run(self.shares.and_then(|shares| shares.get(key)).copied().unwrap_or_default())
    }

    pub fn samples(&self, key: &str) -> u64 {
        self.event.code_samples.get(key).copied().unwrap_or(0)
    }

    /// What one more sample would add to a row: the mean of the row's samples, or else of all. Exact counts give 0.
    pub fn cost_of_a_sample(&self, key: &str) -> f64 {
        match self.samples(key) {
            0 if self.event.code_samples.is_empty() => 0.0,
            0 => self.total().to_f64() / self.event.samples.max(1) as f64,
            samples => self.share(key).to_f64() / samples as f64,
        }
    }
}

/// The events that both sides counted, in HEAD's order.
pub(super) fn columns(sides: &[Side; 2], by: By) -> Result<Vec<[Column<'_>; 2]>> {
    let counted = |side: usize| sides[side].tally.events.iter().filter(|event| event.total.is_some());
    let mut columns = Vec::new();
    for head in counted(1) {
        let Some(base) = counted(0).find(|base| base.meaning() == head.meaning()) else { continue };
        let exponent = units::exponent(base, head)?;
        columns.push([(base, exponent), (head, 0)].map(|(event, exponent)| {
            let multiplexing = event.scaled.zip(event.total).map(|(scaled, total)| scaled.to_f64() / total.to_f64());
            let scale = multiplexing.filter(|scale| scale.is_finite()).unwrap_or(1.0) * 10f64.powi(exponent);
            Column { event, shares: event.shares(by), scale: scale / event.runs.len().max(1) as f64 }
        }));
    }
    if columns.is_empty() {
        let [base, head] = [0, 1].map(|side| Vec::from_iter(counted(side).map(EventTotal::label)).join(", "));
        let [base, head] = [base, head].map(|list| if list.is_empty() { "no totals".into() } else { list });
        return Err(Error::Unusable(format!("the sides share no event: BASE has {base}, and HEAD has {head}")));
    }
    Ok(columns)
}

/// The event called `name`, or else the first that has any cost.
pub(super) fn ranked<'a, 'b>(columns: &'a [[Column<'b>; 2]], name: Option<&str>) -> Result<&'a [Column<'b>; 2]> {
    let Some(name) = name else {
        return Ok(columns.iter().find(|sides| sides.iter().any(|side| side.shares.is_some())).unwrap_or(&columns[0]));
    };
    let exact = columns.iter().find(|[_, head]| head.event.label().eq_ignore_ascii_case(name));
    exact.or_else(|| columns.iter().find(|[_, head]| head.event.is_called(name))).ok_or_else(|| {
        let names: Vec<String> = columns.iter().map(|[_, head]| head.event.label()).collect();
        Error::Usage(format!(
            "{name} is not an event or a top-down share of both sides; there are {}",
            names.join(", ")
        ))
    })
}

impl EventTotal {
    /// Whether `name` is one of its aliases.
    pub(crate) fn is_called(&self, name: &str) -> bool {
        self.meaning().0.base == EventName::parse(name).base
    }
}

/// The name that each side has for the event that a diff would be ranked by, and what makes its costs per run.
pub(crate) fn ranked_event(sides: &[Side; 2], by: By, name: Option<&str>) -> Result<[(String, f64); 2]> {
    let columns = columns(sides, by)?;
    Ok(ranked(&columns, name)?.each_ref().map(|column| (column.event.name.clone(), column.scale)))
}
