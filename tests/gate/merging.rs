//! Several inputs in one tally, and saved tallies as inputs.

use cpuperf_import::tally::{Merger, Tally};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use serde_json::{Value, json};

use crate::common::testdata;
use crate::{Folder, and, assert_follows_schema, assert_near, assert_says, counts, event, perf_stat, tally};

#[test]
fn each_input_is_a_run_and_ratios_divide_sums() {
    let folder = Folder::new();
    folder.write("a", perf_stat(&[("300", "instructions", 100.0), ("100", "cycles", 100.0)]));
    folder.write("b", perf_stat(&[("900", "cycles", 100.0), ("900", "instructions", 100.0)]));
    folder.write("c", perf_stat(&[("600", "instructions", 100.0), ("<not counted>", "cycles", 0.0)]));
    let report = folder.json("tally a b c", 0);
    let [instructions, cycles] = [&report["events"][0], &report["events"][1]];
    assert_eq!((&instructions["total"], &instructions["runs"]), (&json!(1800), &json!([300, 900, 600])));
    assert_near(&instructions["stddev"], 300.0);
    assert_eq!((&cycles["runs"], &cycles["missing_runs"]), (&json!([100, 900]), &json!([2])));
    assert_eq!(report["run_info"][1]["input"], "b");
    // Over the two runs that counted both.
    assert_eq!(report["metrics"], json!([{"name": "IPC", "value": 1.2, "estimate": true}]));
}

#[test]
fn counts_are_exact_to_64_bits_and_beyond() {
    let folder = Folder::with(counts("n", &[u64::MAX - 1]), counts("n", &[1]));
    assert_eq!(folder.json("tally base head", 0)["events"][0]["total"], u64::MAX);
    assert_says(&folder.run("tally base base --format json", 0).out, "\"total\": 36893488147419103228");
    assert_says(&folder.run(&format!("tally{}", " base".repeat(10)), 2).err, "exceeds");
}

#[test]
fn units_are_converted_or_refused() {
    let clock = |total, unit| tally([and(event("task-clock", &[total]), json!({"unit": unit}))]);
    let folder = Folder::with(clock(100, "msec"), clock(250_001, "ns"));
    assert_eq!(folder.json("tally base head", 0)["events"][0]["total"], 100.250001);
    assert_says(&folder.write("head", clock(1, "Joules")).run("tally base head", 2).err, "cannot be converted to msec");
}

#[test]
fn a_sum_with_an_unknown_period_is_unknown() {
    let unknown = tally([json!({"name": "n", "kind": "count", "status": "counted", "samples": 4, "total": null})]);
    let folder = Folder::with(counts("n", &[5]), unknown);
    for line in ["tally base head", "tally head base"] {
        assert_eq!(folder.json(line, 0)["events"][0]["total"], Value::Null);
    }
}

fn random_tally(random: &mut StdRng) -> Tally {
    let mut events = Vec::new();
    for name in ["instructions", "cycles", "task-clock", "cycles"] {
        let runs = [random.random_range(0..1u64 << 60), random.random_range(0..1000)];
        let cpus = [random.random_range(0..3).to_string(), random.random_range(9..12).to_string()];
        let counted = and(event(name, &runs), json!({"samples": 2, "per_cpu": {&cpus[0]: runs[0], &cpus[1]: runs[1]}}));
        let unit = ["ns", "msec"][random.random_range(0..2)];
        events.extend(match random.random_range(0..7) {
            0 => None,
            1 => {
                Some(json!({"name": name, "kind": "count", "status": "not counted", "running_weight": 0, "enabled_weight": 7}))
            }
            _ if name == "task-clock" => Some(and(event(name, &[runs[1], 3]), json!({"unit": unit}))),
            2 => Some(and(counted, json!({"running_weight": 1, "enabled_weight": 3, "unscaled_runs": [runs[0] / 3, 0]}))),
            3 => Some(and(counted, json!({"sampled": true, "read_with": 1, "scaled": runs[0] * 2}))),
            _ => Some(counted),
        });
    }
    let about = json!({"exit_status": random.random_range(0..2), "diagnostics": {"late": 1}});
    let tally = Tally::from_json(and(tally(events), about).to_string().as_bytes()).unwrap();
    if random.random_bool(0.3) { tally.into_case(["x", "y"][random.random_range(0..2)]) } else { tally }
}

fn saved_sum(tallies: impl IntoIterator<Item = Tally>) -> String {
    let mut merger = Merger::default();
    tallies.into_iter().for_each(|tally| merger.add(tally).unwrap());
    let mut sum = merger.finish().unwrap();
    sum.derive_metrics(&Default::default()).unwrap();
    sum.to_json()
}

#[test]
fn merging_saved_tallies_equals_one_tally_over_all() {
    let mut random = StdRng::seed_from_u64(5);
    for _ in 0..300 {
        let tallies: Vec<Tally> = (0..6).map(|_| random_tally(&mut random)).collect();
        let hosts = tallies.chunks(random.random_range(1..5)).map(|host| saved_sum(host.to_vec()));
        assert_eq!(saved_sum(hosts.map(|json| Tally::from_json(json.as_bytes()).unwrap())), saved_sum(tallies.clone()));
    }
}

#[test]
fn the_frozen_baseline_is_still_read() {
    let frozen = std::fs::read_to_string(testdata("gate/frozen-1.json")).unwrap();
    assert_follows_schema(&serde_json::from_str(&frozen).unwrap());
    let folder = Folder::with(frozen, std::fs::read_to_string(testdata("gate/base.txt")).unwrap());
    let [saved, fresh] = ["tally base", "tally head"].map(|line| folder.json(line, 0));
    for key in ["name", "unit", "total", "runs", "stddev", "running"] {
        assert_eq!(saved["events"][0][key], fresh["events"][0][key], "{key}");
    }
    folder.run("check base head --limit page-faults=1%", 0);
}

#[test]
fn a_tally_that_cannot_be_trusted_is_refused() {
    let but = |more| tally([and(event("n", &[1, 2]), more)]).to_string();
    for (saved, cause) in [
        (json!({"schema": "cpuperf-tally/2", "events": 7}).to_string(), "install a newer cpuperf-import"),
        (but(json!({"total": 4})), "its `total` is 4, but its `runs` make 3"),
        (but(json!({"status": "not counted"})), "the status `counted`"),
        (but(json!({"total": null, "runs": [], "per_thread": {"1": 5}})), "has no `total`"),
        (but(json!({"missing_runs": [9]})), "do not match"),
        (but(json!({"unscaled_runs": [1]})), "do not match"),
        (tally((0..3200).map(|n| event("n", &vec![1; if n == 0 { 3200 } else { 1 }]))).to_string(), "the limit"),
        (but(json!({}))[..70].into(), "not a whole, valid tally"),
    ] {
        assert_says(&Folder::new().write("saved", saved).run("tally saved", 2).err, cause);
    }
}

#[test]
fn a_saved_tally_takes_only_the_selections_that_it_can_honour() {
    let folder = Folder::new();
    folder.write("saved", tally([and(event("a", &[3]), json!({"per_cpu": {"0": 3}})), event("b:u", &[4])]));
    assert_eq!(folder.json("tally saved --event b", 0)["events"][0]["name"], "b:u");
    folder.run("tally saved --by cpu", 0);
    for flags in ["--event c", "--by thread", "--by function", "--cpu 0", "--from 1s", "--bucket 1s"] {
        folder.run(&format!("tally saved {flags}"), 2);
    }
}

#[test]
fn a_folder_is_a_suite() {
    let folder = Folder::new();
    folder
        .write("suite/a.b.json", counts("n", &[1]))
        .write("suite/c/1", counts("n", &[2]))
        .write("suite/c/2", counts("n", &[3]));
    folder.write("suite/d.json", and(tally([]), json!({"cases": [{"name": "BM", "events": [event("n", &[4])]}]})));
    let report = folder.json("tally suite", 0);
    let cases: Vec<_> =
        report["cases"].as_array().unwrap().iter().map(|c| json!([c["name"], c["events"][0]["runs"]])).collect();
    assert_eq!(json!(cases), json!([["a.b", [1]], ["c", [2, 3]], ["d/BM", [4]]]));
    assert_says(&folder.run("tally suite -o suite/d.json", 2).err, "is the input");
}
