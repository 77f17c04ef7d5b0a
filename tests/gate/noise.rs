//! How the gate treats repeated runs.

use cpuperf_import::tally::gate::{Gate, Limit, Verdict};
use cpuperf_import::tally::{Merger, Tally};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use serde_json::json;
use statrs::distribution::{ContinuousCDF, Normal};

use crate::{Folder, and, assert_near, assert_says, counts, event, tally};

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

    // Both sides deviate by 10 % over three runs, t is 2.7764 at 4 degrees of freedom, and a median varies 16 % more.
    let interval = &Folder::with(&base, &base).json(CHECK, 3)["results"][0]["interval_percent"];
    let want = 100.0 * (2.7764 * 0.1 * 1.16 * (2.0f64 / 3.0).sqrt()).exp_m1();
    assert!((interval[1].as_f64().unwrap() - want).abs() < 1e-2, "{interval}, not {want}");
}

#[test]
fn a_cold_first_run_does_not_hide_a_regression() {
    for runs in [4, 5, 10] {
        let steady = |typical: u64| (0..runs).map(move |run| typical + run % 3);
        let base: Vec<u64> = [40_000].into_iter().chain(steady(1000).skip(1)).collect();
        let folder = Folder::with(counts("n", &base), counts("n", &Vec::from_iter(steady(1500))));
        let result = &folder.json(CHECK, 1)["results"][0];
        assert!((49.0..51.0).contains(&result["change_percent"].as_f64().unwrap()), "{result}");
        assert_says(&folder.run(CHECK, 1).out, "BASE has an outlier as its first run");
    }
}

#[test]
fn outliers_modes_and_drift_are_pointed_out() {
    let steady = [1000, 1004, 998, 1001, 1003, 997, 1000, 1002, 999, 1001];
    for (head, remark) in [
        (steady, None),
        ([1000, 1004, 998, 3000, 1003, 997, 1000, 2000, 999, 1001], Some("HEAD has 2 outliers")),
        ([1000, 1504, 998, 1501, 1503, 997, 1000, 1502, 1499, 1001], Some("HEAD has two modes, 50% apart")),
        ([1000, 1020, 1040, 1060, 1080, 1100, 1120, 1140, 1160, 1180], Some("HEAD drifts by +14% across its runs")),
    ] {
        let report = Folder::with(counts("n", &steady), counts("n", &head)).json("check base head", 0);
        assert_eq!(report["results"][0]["remarks"], json!(Vec::from_iter(remark)));
    }
}

#[test]
fn one_run_of_a_time_gets_a_verdict_only_far_from_the_limit() {
    for (head, status) in [(900, 0), (1080, 3), (1120, 3), (1500, 1)] {
        Folder::with(counts("task-clock", &[1000]), counts("task-clock", &[head]))
            .run("check base head --limit task-clock=+10%", status);
    }
}

#[test]
fn a_report_of_aggregates_is_judged_by_its_deviation() {
    let report = |mean: f64, stddev: f64| {
        let row = |name: &str, time: f64| {
            json!({"name": format!("BM_{name}"), "run_name": "BM", "run_type": "aggregate", "aggregate_name": name,
                   "repetitions": 10, "real_time": time, "cpu_time": time, "time_unit": "ns"})
        };
        json!({"benchmarks": [row("mean", mean), row("stddev", stddev)]})
    };
    for (head, stddev, status) in [(112.0, 0.1, 1), (108.0, 0.1, 0), (130.0, 40.0, 3)] {
        Folder::with(report(100.0, stddev), report(head, stddev)).run("check base head --limit cpu_time=+10%", status);
    }
}

#[test]
fn noise_can_be_accepted_without_accepting_a_crash() {
    let (noisy, line) = (counts("n", &[900, 1000, 1100]), format!("{CHECK} --allow-noisy"));
    let report = Folder::with(&noisy, &noisy).json(&line, 0);
    assert_eq!((&report["verdict"], &report["results"][0]["verdict"]), (&json!("pass"), &json!("noisy")));
    Folder::with(&noisy, and(noisy.clone(), json!({"exit_status": 139}))).run(&line, 3);
    Folder::with(&noisy, counts("m", &[900, 1000, 1100])).run(&line, 3);
    Folder::with(&noisy, counts("n", &[2900, 3000, 3100])).run(&line, 1);
}

/// The verdict under a limit of +10 % on cases that each have BASE's runs and HEAD's.
fn verdict_on(cases: &[[Vec<f64>; 2]]) -> Verdict {
    let [base, head] = [0, 1].map(|side| {
        let case = |(number, runs): (usize, &[Vec<f64>; 2])| {
            let runs: Vec<u64> = runs[side].iter().map(|run| (run * 1e6) as u64).collect();
            json!({"name": number.to_string(), "events": [event("task-clock", &runs)]})
        };
        let suite = and(tally([]), json!({"cases": Vec::from_iter(cases.iter().enumerate().map(case))}));
        let mut merger = Merger::default();
        merger.add(Tally::from_json(suite.to_string().as_bytes()).unwrap()).unwrap();
        merger.finish().unwrap()
    });
    let gate = Gate { limits: vec![Limit::change("task-clock=+10%").unwrap()], ..Gate::default() };
    gate.judge(Some(&base), &head).unwrap().verdict
}

/// The percentages of suites that pass, cannot be judged and fail, and their cells in the docs' table.
fn shares(verdicts: &[Verdict]) -> ([f64; 3], String) {
    let shares = [Verdict::Pass, Verdict::Unjudged, Verdict::Fail].map(|wanted| {
        100.0 * verdicts.iter().filter(|&&verdict| verdict == wanted).count() as f64 / verdicts.len() as f64
    });
    (shares, shares.map(|share| format!(" {share:.1}% |")).concat())
}

#[track_caller]
fn assert_documented(rows: &str) {
    assert!(include_str!("../../docs/gate.md").replace('\r', "").contains(rows), "docs/gate.md should hold:\n{rows}");
}

/// The table in the docs is this test's output. The bounds are the rule's promise, 2.5 %, plus the trials' own error.
#[test]
#[ignore = "simulates for a quarter of a minute"]
fn false_alarms_and_misses_are_as_rare_as_documented() {
    let mut rows = String::new();
    for (noise, cases, runs, change, trials) in [
        ("normal, 0.1%", 1, 2, 0, 1000),
        ("normal, 0.1%", 1, 2, 20, 1000),
        ("normal, 5%", 1, 10, 10, 1000),
        ("skewed", 1, 3, 0, 1000),
        ("skewed", 1, 10, 0, 1000),
        ("skewed", 1, 10, 10, 1000),
        ("skewed", 1, 10, 20, 1000),
        ("normal, 20%", 200, 5, 0, 50),
        ("skewed", 200, 20, 0, 50),
    ] {
        let mut random = StdRng::seed_from_u64(1);
        let mut run = |typical: f64| {
            let normal = Normal::standard().inverse_cdf(random.random_range(1e-6..1.0));
            typical
                * match noise.strip_prefix("normal, ") {
                    Some(percent) => 1.0 + normal * percent.trim_end_matches('%').parse::<f64>().unwrap() / 100.0,
                    None if random.random_bool(0.1) => 1.0 - random.random_range(1e-9..1f64).ln(),
                    None => 1.0 + normal * 0.02,
                }
        };
        let typical = |case: usize| [100.0, 100.0 + if case == 0 { f64::from(change) } else { 0.0 }];
        let mut case = |case| typical(case).map(|typical| (0..runs).map(|_| run(typical)).collect());
        let verdicts: Vec<Verdict> =
            (0..trials).map(|_| verdict_on(&Vec::from_iter((0..cases).map(&mut case)))).collect();
        let ([passed, unjudged, failed], cells) = shares(&verdicts);
        rows += &format!("| {noise} | {cases} | {runs} | +{change}% |{cells}\n");
        assert!(change > 10 || failed <= 4.0, "too many false alarms:\n{rows}");
        assert!(change < 10 || passed <= 4.0, "too many misses:\n{rows}");
        assert!(noise != "normal, 0.1%" || unjudged == 0.0, "steady counters are always judged");
    }
    assert_documented(&rows);
}

/// Each of the five real trials also gives 19 more, by swapping the sides of random turns.
#[test]
#[ignore = "needs the corpus"]
fn real_timings_of_one_program_pass_and_a_slower_case_fails() {
    let mut trials = vec![vec![[Vec::new(), Vec::new()]; 50]; 5];
    let mut file = csv::Reader::from_path(crate::common::shared("corpus/noise/same-program.csv")).unwrap();
    for row in file.deserialize() {
        let (trial, case, side, _, time, _): (usize, usize, char, u32, f64, u64) = row.unwrap();
        trials[trial][case][usize::from(side == 'B')].push(time);
    }
    let mut random = StdRng::seed_from_u64(1);
    let (mut same, mut slower) = (Vec::new(), Vec::new());
    for (number, mut cases) in trials.iter().cycle().take(100).cloned().enumerate() {
        for [base, head] in cases.iter_mut().filter(|_| number >= trials.len()) {
            base.iter_mut().zip(head).filter(|_| random.random_bool(0.5)).for_each(|(a, b)| std::mem::swap(a, b));
        }
        same.push(verdict_on(&cases));
        cases[random.random_range(0..50)][1].iter_mut().for_each(|time| *time *= 1.2);
        slower.push(verdict_on(&cases));
    }
    let (([passed, _, failed], same), ([.., caught], slower)) = (shares(&same), shares(&slower));
    assert!(passed >= 90.0 && failed == 0.0 && caught >= 90.0, "{same} {slower}");
    assert_documented(&format!("| real | 50 | 10 | +0% |{same}\n| real | 50 | 10 | +20% |{slower}\n"));
}
