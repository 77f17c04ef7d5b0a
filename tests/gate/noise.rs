//! How the gate treats repeated runs.

use cpuperf_import::tally::gate::{Gate, Limit, Verdict};
use cpuperf_import::tally::{EventTotal, Merger, Tally};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use statrs::distribution::{ContinuousCDF, Normal};

use crate::{Folder, assert_near, assert_says, counts};

const CHECK: &str = "check base head --limit n=+2%";

#[test]
fn five_runs_against_three_is_no_gain() {
    let report = Folder::with(counts("n", &[1000; 5]), counts("n", &[1000; 3])).json("check base head --limit n=0%", 0);
    assert_near(&report["results"][0]["change_percent"], 0.0);
}

#[test]
fn equal_runs_have_no_noise() {
    let runs = [(1 << 60) + 12_345_677; 7];
    Folder::with(counts("n", &runs), counts("n", &runs))
        .run("check base head --limit n=0% --metric x=n/7 --limit x=0%", 0);
}

#[test]
fn noise_that_spans_the_limit_is_no_verdict() {
    let base = counts("n", &[900, 1000, 1100]);
    assert_says(&Folder::with(&base, &base).run(CHECK, 3).out, "too noisy to tell");
    assert_says(&Folder::with(&base, counts("n", &[1050])).run(CHECK, 3).out, "too noisy to tell");
    assert_says(&Folder::with(&base, &base).run("check head --max n=1100", 3).out, "too noisy to tell");
    Folder::with(&base, counts("n", &[2900, 3000, 3100])).run(CHECK, 1);
    Folder::with(&base, counts("n", &[290, 300, 310])).run(CHECK, 0);

    // Both sides deviate by 100 over three runs, and t is 2.7764 at 4 degrees of freedom.
    let interval = &Folder::with(&base, &base).json(CHECK, 3)["results"][0]["interval_percent"];
    assert!((interval[1].as_f64().unwrap() - 2.7764 * 10.0 * (2.0f64 / 3.0).sqrt()).abs() < 1e-3, "{interval}");
}

/// The percentages of trials that fail, cannot be judged and pass, under a limit of +2 %.
fn simulate(runs: usize, noise_percent: f64, change_percent: f64) -> [f64; 3] {
    const TRIALS: usize = 1000;
    let mut random = StdRng::seed_from_u64(1);
    let gate = Gate { limits: vec![Limit::change("n=+2%").unwrap()], ..Gate::default() };
    let mut side = |mean: f64| {
        let normal = Normal::new(mean, mean * noise_percent / 100.0).unwrap();
        let mut merger = Merger::default();
        for _ in 0..runs {
            let count = normal.inverse_cdf(random.random_range(1e-12..1.0)) as u64;
            merger.add(Tally::of(vec![EventTotal::counted("n", count)])).unwrap();
        }
        merger.finish().unwrap()
    };
    let trial = |_| gate.judge(Some(&side(1e9)), &side(1e9 * (1.0 + change_percent / 100.0))).unwrap().verdict;
    let verdicts: Vec<Verdict> = (0..TRIALS).map(trial).collect();
    [Verdict::Fail, Verdict::Unjudged, Verdict::Pass]
        .map(|wanted| 100.0 * verdicts.iter().filter(|&&verdict| verdict == wanted).count() as f64 / TRIALS as f64)
}

/// The table in the docs is this test's output. The bounds are the rule's promise, 2.5 %, plus the trials' own error.
#[test]
fn false_alarms_and_misses_are_as_rare_as_documented() {
    let docs = include_str!("../../docs/gate.md");
    let mut rows = String::new();
    for (runs, noise, change) in [
        (5, 0.1, 0.0),
        (5, 0.1, 3.0),
        (5, 1.0, 0.0),
        (5, 1.0, 2.0),
        (5, 1.0, 5.0),
        (10, 1.0, 0.0),
        (3, 5.0, 0.0),
        (3, 5.0, 3.0),
    ] {
        let [failed, unjudged, passed] = simulate(runs, noise, change);
        assert!(change > 2.0 || failed <= 3.5, "false alarms: {failed}% at {runs} runs, {noise}% noise");
        assert!(change < 2.0 || passed <= 3.5, "misses: {passed}% at {runs} runs, {noise}% noise");
        assert!(noise > 0.1 || unjudged == 0.0, "steady counters are always judged");
        rows += &format!("| {runs} | {noise}% | +{change}% | {passed:.1}% | {unjudged:.1}% | {failed:.1}% |\n");
    }
    assert!(docs.replace('\r', "").contains(&rows), "docs/gate.md should hold:\n{rows}");
}
