//! Measures two sides in turns, until every limit is decided or the time is up.
//!
//! Looking at the runs again and again would find a false verdict sooner or later. So a look before the
//! end stops a case only on a much wider interval (Haybittle and Peto's rule). What is reported is the
//! ordinary judgement of all the runs, which `check` of the saved tallies repeats.

use std::time::{Duration, Instant};

use rustc_hash::FxHashSet;

use super::Gate;
use crate::Result;
use crate::tally::{Merger, Tally};

/// How many runs to make of each side of each case.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Schedule {
    /// Runs that come first, and are not kept.
    pub warmups: u32,
    /// Runs that are made even if the time is up.
    pub least_runs: u32,
    /// Runs before the first look at the limits.
    pub first_look: u32,
    /// The most runs.
    pub most_runs: u32,
    /// No round begins after this time.
    pub budget: Duration,
    /// Decides the random order of the turns.
    pub seed: u64,
}

/// One run to make.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Turn {
    /// The case's position in the list of cases.
    pub case: usize,
    /// Whether it is HEAD's turn, and not BASE's.
    pub is_head: bool,
    /// How many runs of this side and case have been kept so far.
    pub round: u32,
    /// How many cases are still being measured.
    pub open_cases: usize,
}

impl Gate {
    /// Measures `cases` by calling `run` for a tally of each single run, and returns BASE's runs and HEAD's.
    /// A lone case may have an empty name. A case ends at its first failed run, which is kept.
    pub(crate) fn take_turns(
        &self,
        cases: &[&str],
        schedule: Schedule,
        mut run: impl FnMut(Turn) -> Result<Tally>,
    ) -> Result<[Tally; 2]> {
        let start = Instant::now();
        let mut random = fastrand::Rng::with_seed(schedule.seed);
        let mut sides = [Merger::default(), Merger::default()];
        let mut open: Vec<usize> = (0..cases.len()).collect();
        let mut warmups = schedule.warmups;
        let (mut round, mut next_look) = (0, schedule.first_look);
        while !open.is_empty() && round < schedule.most_runs {
            if round >= schedule.least_runs && start.elapsed() >= schedule.budget {
                break;
            }
            let mut failed = FxHashSet::default();
            for &case in &open {
                let head_first = random.bool();
                let mut run = |is_head| run(Turn { case, is_head, round, open_cases: open.len() });
                let mut runs = [run(head_first)?, run(!head_first)?];
                if head_first {
                    runs.reverse();
                }
                let has_failed = runs.iter().any(|run| !run.complete || run.exit_status.unwrap_or(0) != 0);
                if has_failed {
                    failed.insert(case);
                }
                for (side, run) in sides.iter_mut().zip(runs).filter(|_| has_failed || warmups == 0) {
                    side.add(if cases[case].is_empty() { run } else { run.into_case(cases[case]) })?;
                }
            }
            open.retain(|case| !failed.contains(case));
            if warmups > 0 {
                warmups -= 1;
                continue;
            }
            round += 1;
            if round >= next_look && !self.limits.is_empty() {
                let undecided = self.undecided_cases(&mut sides)?;
                open.retain(|&case| undecided.contains(cases[case]));
                next_look = round.saturating_add(round.div_ceil(2));
            }
        }
        let [base, head] = sides;
        Ok([base.finish()?, head.finish()?])
    }

    /// The cases that more runs could give another verdict.
    fn undecided_cases(&self, sides: &mut [Merger; 2]) -> Result<FxHashSet<String>> {
        let [base, head] = std::mem::take(sides);
        let (base, head) = (base.finish()?, head.finish()?);
        let judgement = self.judgement(Some(&base), &head, true)?;
        sides[0].add(base)?;
        sides[1].add(head)?;
        Ok(judgement.results.into_iter().filter(|finding| finding.too_noisy).map(|finding| finding.case).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tally::EventTotal;
    use crate::tally::gate::{Limit, Verdict};

    const MOST_RUNS: u32 = 40;

    /// Runs one comparison on skewed noise. Returns its verdict, its runs, and the verdict that all runs would give.
    fn trial(seed: u64, change: f64) -> (Verdict, usize, Verdict) {
        let gate = Gate { limits: vec![Limit::change("n=+10%").unwrap()], ..Gate::default() };
        let mut random = fastrand::Rng::with_seed(seed);
        let runs = [1.0, 1.0 + change].map(|typical: f64| {
            let mut noise = || 1.0 + 0.03 * (random.f64() + random.f64() - random.f64_inclusive().max(1e-9).ln());
            Vec::from_iter((0..MOST_RUNS).map(|_| (1e9 * typical * noise()) as u64))
        });
        let [early, whole] = [5, MOST_RUNS + 1].map(|first_look| {
            let schedule =
                Schedule { warmups: 0, least_runs: 3, first_look, most_runs: MOST_RUNS, budget: Duration::MAX, seed };
            let count = |turn: Turn| runs[usize::from(turn.is_head)][turn.round as usize];
            let run = |turn| Ok(Tally::of(vec![EventTotal::counted("n", count(turn))]));
            let [base, head] = gate.take_turns(&[""], schedule, run).unwrap();
            (gate.judge(Some(&base), &head).unwrap().verdict, head.run_info.len())
        });
        (early.0, early.1, whole.0)
    }

    /// A change right on the limit is the worst case for both kinds of error.
    #[test]
    fn looking_early_does_not_raise_the_false_alarms_or_the_misses() {
        let trials: Vec<_> = (0..1000).map(|seed| trial(seed, 0.1)).collect();
        for wrong in [Verdict::Fail, Verdict::Pass] {
            let early = trials.iter().filter(|trial| trial.0 == wrong).count();
            let whole = trials.iter().filter(|trial| trial.2 == wrong).count();
            println!("{wrong:?}: {early} with early looks, {whole} without");
            assert!(early <= whole + 3 && early <= 35, "{wrong:?}: {early} with early looks, {whole} without");
        }
    }

    #[test]
    fn a_clear_case_ends_early() {
        for (change, want) in [(0.0, Verdict::Pass), (0.5, Verdict::Fail)] {
            let trials: Vec<_> = (0..50).map(|seed| trial(seed, change)).collect();
            assert!(trials.iter().all(|trial| trial.0 == want));
            assert!(trials.iter().map(|trial| trial.1).sum::<usize>() < 50 * MOST_RUNS as usize / 2);
        }
    }
}
