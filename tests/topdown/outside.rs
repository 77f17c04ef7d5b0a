//! Other people's reports, and a real perf on simulated CPUs.

use std::process::Command;

use super::*;

fn answers(truth: &Value) -> Figures {
    serde_json::from_value(truth["metrics"].clone()).unwrap()
}

#[test]
#[ignore = "needs CPUPERF_SHARED"]
fn the_reference_reports_match_their_answers() {
    let paths =
        common::shared("corpus/topdown").read_dir().unwrap().map(|entry| entry.unwrap().path().display().to_string());
    let mut checked = 0;
    for path in paths.filter_map(|path| path.strip_suffix(".truth.json").map(String::from)) {
        let truth: Value = serde_json::from_slice(&std::fs::read(format!("{path}.truth.json")).unwrap()).unwrap();
        let text = std::fs::read_to_string(&path).unwrap();
        if truth["note"].as_str().is_some_and(|note| note.starts_with("Printed by")) {
            continue;
        }
        let model = ["--cpu-model", truth["cpu_model"].as_str().unwrap()];
        let is_table = path.contains("table") || path.contains("metric-only");
        let mut cases = vec![(text.clone(), if path.contains("invented") { &model[..] } else { &[] }, vec![])];
        // Only perf's tables define the first two, and the default report hides the counts of the rest.
        let not_built_in = vec!["tma_split_loads (cpu_core)", "tma_cxl_mem_bound"];
        cases.extend((!is_table && !path.contains("default")).then(|| (stripped(&text), &model[..], not_built_in)));
        for (text, flags, exempt) in cases {
            let intervals = truth["intervals"].as_array().map_or(&[][..], Vec::as_slice);
            let mut want = answers(&truth);
            // The totals of a table's intervals cannot be recovered.
            want.retain(|name, _| !exempt.contains(&name.as_str()) && (!is_table || intervals.is_empty()));
            assert_has(&figures(&tally(&text, flags)), &want, if intervals.is_empty() { 0.051 } else { 0.15 }, &path);
            let mut from = "0s".to_owned();
            for interval in intervals {
                let to = format!("{}s", interval["end_s"]);
                let window = tally(&text, &[flags, &["--from", &from, "--to", &to]].concat());
                assert_has(&figures(&window), &answers(interval), 0.051, &format!("{path} at {to}"));
                from = to;
            }
        }
        checked += 1;
    }
    assert!(checked >= 30, "only {checked} reports");
}

#[test]
#[ignore = "needs CPUPERF_SHARED, and apt for a newer perf"]
fn perfs_tables_give_all_that_perf_prints_down_to_level_6() {
    let simulate = |arguments: &[&str]| {
        let output = Command::new(common::shared("tools/mock-stat")).args(arguments).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    };
    let list = tempfile::NamedTempFile::new().unwrap();
    let flags = ["--pmu-events", list.path().to_str().unwrap()];
    for model in ["skylakex", "icelakex", "sapphirerapids", "graniterapids", "alderlake", "zen4", "zen5"] {
        std::fs::write(&list, simulate(&[model, "--list"])).unwrap();
        let (family, levels) = if model.starts_with("zen") { ("Pipeline", 2) } else { ("Topdown", 6) };
        for level in 1..=levels {
            let text = simulate(&[
                model,
                "--seed",
                "7",
                "--",
                "-j",
                "--metric-no-threshold",
                "-M",
                &format!("{family}L{level}"),
            ]);
            let case = format!("{model}, level {level}");
            assert_has(&figures(&tally(&text, &flags)), &printed(&text), 1e-3, &case);
            // Without perf's figures, groups that fell apart cannot always be told from each other.
            assert_has(&figures(&tally(&stripped(&text), &flags)), &printed(&text), 0.5, &case);
        }
    }
}
