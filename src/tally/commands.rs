//! Takes the runs of a tally apart: one by one, or by the command that they measured.

use indexmap::IndexMap;

use super::derived::Derived;
use super::{Amount, By, EventTotal, Tally};
use crate::Result;

impl Tally {
    /// Replaces every event's split with its figure in each run.
    pub fn split_by_run(&mut self) {
        self.for_each_scope(|scope| {
            let runs = scope.run_info.len();
            scope.task_names.clear();
            for event in scope.counts_mut() {
                let figures = (0..runs).filter_map(|run| Some(((run + 1).to_string(), event.in_run(run)?))).collect();
                event.splits_mut().for_each(|(_, shares)| shares.clear());
                if let Some(shares) = event.shares_mut(By::Run) {
                    *shares = figures;
                }
            }
        });
    }

    /// The position in `run_info` of a place in the split by run.
    pub(super) fn run_named(&self, place: &str) -> Option<usize> {
        place.parse::<usize>().ok()?.checked_sub(1).filter(|&run| run < self.run_info.len())
    }

    /// A tally for each command, if the runs are known to have measured different ones.
    pub(super) fn by_command(&self, metrics: &[Derived<'_>]) -> Result<Vec<Tally>> {
        let mut commands: IndexMap<Option<&str>, Vec<usize>> = IndexMap::new();
        for (run, info) in self.run_info.iter().enumerate() {
            commands.entry(info.command.as_deref()).or_default().push(run);
        }
        if commands.keys().flatten().count() < 2 {
            return Ok(Vec::new());
        }
        let part = |(command, runs): (Option<&str>, Vec<usize>)| {
            Ok(Tally {
                complete: self.complete,
                command: command.map(String::from),
                duration_ns: self.duration_of(runs.iter().copied()),
                events: self.events.iter().filter_map(|event| event.in_runs(&runs)).collect::<Result<_>>()?,
                metrics: metrics.iter().filter_map(|derived| derived.in_runs(&runs)).collect(),
                run_info: runs.iter().map(|&run| self.run_info[run].clone()).collect(),
                ..Tally::default()
            })
        };
        commands.into_iter().map(part).collect()
    }
}

impl EventTotal {
    /// Its figures in some of the runs, unless it has none there.
    fn in_runs(&self, runs: &[usize]) -> Option<Result<EventTotal>> {
        let figures: Vec<Option<Amount>> = runs.iter().map(|&run| self.in_run(run)).collect();
        figures.iter().flatten().next()?;
        let mut part = self.emptied();
        part.status = self.status;
        part.per_iteration = self.per_iteration;
        part.user_counter = self.user_counter;
        Some(part.set_runs(&figures).map(|()| part))
    }
}
