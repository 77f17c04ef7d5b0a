//! Reads and writes the saved form of a tally.

use serde::{Deserialize, Serialize};

use super::{Amount, EventTotal, RunInfo, Tally};
use crate::record::Status;
use crate::track::Tracked;
use crate::{Error, Result};

/// The name and version of the saved form. Keys may be added within a version.
const SCHEMA: &str = "cpuperf-tally/1";

impl Tally {
    /// Reads what [`Tally::to_json`] wrote.
    pub fn from_json(json: &[u8]) -> Result<Tally> {
        #[derive(Deserialize)]
        struct Header {
            schema: String,
        }
        let damaged = |error| Error::Unusable(format!("it is not a whole, valid tally: {error}"));
        let Header { schema } = serde_json::from_slice(json).map_err(damaged)?;
        if schema != SCHEMA {
            return Err(Error::Unusable(if schema.starts_with("cpuperf-tally/") {
                format!("it is a {schema:.40} file, and this version reads {SCHEMA}; install a newer cpuperf-import")
            } else {
                format!("it is a {schema:.40} report, not a tally; only a tally in JSON can be read back")
            }));
        }
        serde_json::from_slice(json).map_err(damaged)
    }

    /// The saved form, which `schemas/tally-1.schema.json` describes.
    pub fn to_json(&self) -> String {
        versioned_json(SCHEMA, self)
    }

    /// Fills in what a tally may leave out, and refuses one whose figures contradict each other.
    /// Runs of unstated origin are put down to `input`.
    pub(super) fn normalise(&mut self, input: &str) -> Result<()> {
        for case in &mut self.cases {
            if case.name.is_empty() || !case.cases.is_empty() {
                return Err(Error::Unusable("each case needs a name, and cannot hold cases itself".into()));
            }
            if case.run_info.is_empty() {
                case.command = case.command.take().or_else(|| self.command.clone());
                case.cpu_model = case.cpu_model.take().or_else(|| self.cpu_model.clone());
                case.exit_status = case.exit_status.or(self.exit_status);
            }
            case.normalise(input)?;
        }
        for event in self.counts_mut().filter(|event| event.runs.is_empty()) {
            event.runs.extend(event.total);
        }
        if self.run_info.is_empty() {
            self.make_up_run_info(input)?;
        }
        let runs = self.run_info.len();
        self.counts_mut().try_for_each(|event| event.validate(runs))
    }

    fn make_up_run_info(&mut self, input: &str) -> Result<()> {
        let listed = |event: &EventTotal| event.runs.len() + event.missing_runs.len();
        let runs = self.events.iter().map(|event| listed(event).max(1)).max().unwrap_or(0);
        Tracked::check_size(self.events.len(), runs)?;
        for event in self.events.iter_mut().filter(|event| !event.runs.is_empty()) {
            event.missing_runs.extend(listed(event)..runs);
        }
        let run = RunInfo {
            input: input.into(),
            duration_ns: self.duration_ns.filter(|_| runs == 1),
            command: self.command.clone(),
            exit_status: self.exit_status,
            cpu_model: self.cpu_model.clone(),
            ..RunInfo::default()
        };
        self.run_info = vec![run; runs];
        Ok(())
    }
}

impl EventTotal {
    fn validate(&mut self, runs: usize) -> Result<()> {
        // A tally that states only the share merges as if its counter was wanted for a second.
        if let (Some(share), None) = (self.running, self.enabled_weight) {
            self.running_weight = Some((share * 1e9) as u64);
            self.enabled_weight = Some(1_000_000_000);
        }
        let refuse = |cause: &str| Err(Error::Unusable(format!("it is not a valid tally: {}: {cause}", self.label())));
        if self.total.is_none() && self.splits().next().is_some() {
            return refuse("it is split among places, but has no `total`");
        }
        if self.runs.is_empty() {
            return Ok(());
        }
        let Some(total) = self.total.filter(|_| self.status == Status::Counted) else {
            return refuse("an event with figures needs a `total` and the status `counted`");
        };
        let expected = Amount::sum(&self.runs)?.divided(if self.is_mean() { self.runs.len() } else { 1 });
        // Tools that hold JSON numbers as doubles round the last digits.
        if total != expected && (total.to_f64() - expected.to_f64()).abs() > expected.to_f64().abs() * 1e-12 {
            return refuse(&format!("its `total` is {total}, but its `runs` make {expected}"));
        }
        if self.runs.len() + self.missing_runs.len() != runs
            || self.unscaled().len() != self.runs.len()
            || !self.missing_runs.iter().chain([&runs]).is_sorted_by(|a, b| a < b)
        {
            return refuse("its lists of runs do not match `run_info`");
        }
        Ok(())
    }
}

/// A report as JSON that opens with its `schema`.
pub(super) fn versioned_json(schema: &str, report: &impl Serialize) -> String {
    #[derive(Serialize)]
    struct Versioned<'a, T> {
        schema: &'a str,
        #[serde(flatten)]
        report: T,
    }
    pretty_json(&Versioned { schema, report })
}

pub(super) fn pretty_json(report: &impl Serialize) -> String {
    serde_json::to_string_pretty(report).expect("reports have only string keys") + "\n"
}
