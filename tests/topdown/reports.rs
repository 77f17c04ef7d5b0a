//! Top-down in tallies and in the gate.

use serde_json::json;

use super::*;

#[test]
fn the_built_in_formulas_give_perfs_figures_from_the_counts_alone() {
    for name in ["skylake.json", "ice-lake-memory.json", "hybrid.json", "zen5.json"] {
        let (text, mut want) = (report(name), printed(&report(name)));
        // It is 0 on a machine without such memory, and not built in.
        want.remove("tma_cxl_mem_bound");
        assert_has(&figures(&tally(&stripped(&text), &[])), &want, 1e-5, name);
    }
}

#[test]
fn an_ambiguous_formula_is_never_guessed() {
    let (text, want) = (report("zen4.json"), printed(&report("zen4.json")));
    let (table, notes) = run(&["tally", "-"], &stripped(&text), 0);
    assert!(!table.contains("retiring") && notes.contains("--cpu-model"), "{table}{notes}");
    for model in ["AuthenticAMD-25-11-1", "amdzen4"] {
        assert_has(&figures(&tally(&stripped(&text), &["--cpu-model", model])), &want, 1e-5, model);
    }
    let with_figures = tally(&text, &[]);
    assert_has(&figures(&with_figures), &want, 1e-4, "as printed");
    assert_eq!(metric(&with_figures, "retiring")["printed"], true);
    // A saved tally keeps both the model that it was told and the printed figures.
    for saved in [tally(&stripped(&text), &["--cpu-model", "amdzen4"]), with_figures] {
        assert_has(&figures(&tally(&saved.to_string(), &[])), &want, 1e-4, "saved");
    }
}

#[test]
fn each_neoverse_has_its_own_formulas() {
    let counts =
        [("cpu_cycles", 1000), ("stall_slot", 4000), ("stall_slot_frontend", 1500), ("stall_slot_backend", 2500)];
    let more = [("op_spec", 2000), ("op_retired", 1500), ("br_mis_pred", 10), ("stall_frontend_flush", 20)];
    let text: String =
        counts.iter().chain(&more).map(|(name, count)| format!("{count},,{name},1000000000,100.00,,\n")).collect();
    for (midr, want) in [
        ("0x410fd490", [30.0, 14.0, 9.0, 47.0]),
        ("0x410fd493", [15.0, 9.0, 29.0, 47.0]),
        ("0x411fd401", [37.5, 16.5, 14.75, 31.25]),
        ("0x410fd4f0", [37.5, 16.5, 17.75, 28.25]),
        ("0x410fd8e0", [15.0, 7.0, 28.0, 50.0]),
        ("0x410fd840", [45.0, 17.0, 13.0, 25.0]),
    ] {
        let names = ["retiring", "bad_speculation", "frontend_bound", "backend_bound"].map(String::from);
        assert_has(&figures(&tally(&text, &["--cpu-model", midr])), &names.into_iter().zip(want).collect(), 1e-9, midr);
    }
}

#[test]
fn a_metric_takes_its_own_groups_copy_in_the_tally_and_the_gate() {
    let rows = [(4000, "inst_retired"), (2000, "cpu_cycles"), (1000, "inst_retired"), (8, "l1d_cache_refill")];
    let text: String = rows.iter().map(|(count, name)| format!("{count},,{name},1000000000,100.00,,\n")).collect();
    let tally = tally(&text, &[]);
    assert_eq!((&metric(&tally, "IPC")["value"], &metric(&tally, "L1d MPKI")["value"]), (&json!(2.0), &json!(8.0)));
    run(&["check", "-", "--max", "L1d MPKI=7"], &text, 1);
}

#[test]
fn the_default_report_keeps_the_shares_whose_counts_it_hides() {
    let want = printed(&report("default.json"));
    assert!(want.contains_key("tma_retiring (cpu_atom)"));
    for name in ["default.txt", "default.csv", "default.json"] {
        let tally = tally(&report(name), &[]);
        assert_has(&figures(&tally), &want, 0.051, name);
        // Its counters were multiplexed.
        assert_eq!(metric(&tally, "retiring (cpu_core)")["estimate"], true, "{name}");
    }
}

#[test]
fn tables_without_counts_are_read_in_every_form() {
    for name in ["table.txt", "table.csv", "table.json"] {
        let first = tally(&report(name), &["--to", "1.5s"]);
        let by_cpu = &metric(&first, "retiring")["per_cpu"];
        for (cpu, want) in [("0", 44.2), ("3", 40.5)] {
            assert!((by_cpu[cpu].as_f64().unwrap() - want).abs() < 1e-3, "{name}: {by_cpu}");
        }
    }
    let heading = " Performance counter stats for 'system wide':\n\n";
    let old = format!(
        "{heading}          retiring      bad speculation   frontend bound\nS0-C0  2  31.5%  4.0%  9.0%\n\n 1.0 seconds time elapsed\n"
    );
    for (text, name, want) in [
        ("%  tma_retiring;%  tma_machine_clears;\n30,1;-0,2;\n", "machine clears", -0.2),
        ("GHz,insn per cycle,branch-misses of all branches,\n3.100,1.25,0.50,\n", "IPC", 1.25),
        ("{\"GHz\" : \"3.100\", \"insn per cycle\" : \"1.25\"}\n", "GHz", 3.1),
        ("socket,cpus,Frontend_Bound_SMT,\nS0,8,3.1,\n", "Frontend_Bound_SMT", 3.1),
        (&old, "bad speculation", 4.0),
    ] {
        assert_eq!(metric(&tally(text, &[]), name)["value"], want, "{text}");
    }
}

#[test]
fn a_mean_of_printed_figures_is_an_estimate() {
    let limit = ["check", "-", "--max", "retiring=90"];
    assert!(run(&limit, &report("table.csv"), 3).0.contains("mean of perf's printed figures"));
    run(&limit, "%  tma_retiring,\n30.1,\n", 0);
}

#[test]
fn a_programs_own_numbers_are_no_figures() {
    let text = format!("time,load_avg\n3.5\n1.5,2.5\n{}3.25\n", stripped(&report("zen5.json")));
    assert_eq!(tally(&text, &[])["printed"], Value::Null);
}

#[test]
fn the_tree_leads_to_the_bottleneck() {
    let (table, _) = run(&["tally", "-"], &report("memory-bound.txt"), 0);
    let marked: Vec<&str> = table.lines().filter(|line| line.contains('◀')).collect();
    assert!(marked[0].starts_with("│ ├ DRAM bound") && marked[1].contains("bottleneck is DRAM bound"), "{table}");
    assert!(table.contains("sample MEM_LOAD_RETIRED.L3_MISS"), "{table}");
    let share = metric(&tally(&report("memory-bound.txt"), &[]), "memory bound").clone();
    assert_eq!((&share["perf_name"], &share["parent"]), (&json!("tma_memory_bound"), &json!("backend bound")));
    for (window, bottleneck) in
        [(["0s", "1s"], "light operations"), (["1s", "2s"], "memory bound"), (["2s", "3s"], "branch mispredicts")]
    {
        let (table, _) = run(&["tally", "-", "--from", window[0], "--to", window[1]], &report("three-phases.csv"), 0);
        assert!(table.contains(&format!("bottleneck is {bottleneck}")), "{table}");
    }
}

#[test]
fn sorting_and_the_gate_take_a_share_by_either_name() {
    let text = report("three-phases.csv");
    for name in ["memory bound", "tma_memory_bound"] {
        let worst = &tally(&text, &["--bucket", "1s", "--sort", name])["moments"][0];
        assert_eq!(worst["from_ns"], 1_000_000_000, "{name}");
        run(&["check", "-", "--max", &format!("{name}=10")], &text, 1);
        run(&["check", "-", "--max", &format!("{name}=40")], &text, 0);
    }
}

#[test]
fn the_gate_judges_each_type_of_core_by_its_own_shares() {
    let (text, want) = (stripped(&report("hybrid.json")), printed(&report("hybrid.json")));
    let judged = run(&["check", "-", "--max", "retiring=100", "--allow-estimates", "--format", "json"], &text, 0).0;
    let results = serde_json::from_str::<Value>(&judged).unwrap()["results"].clone();
    let named = |result: &Value| {
        (format!("tma_{}", result["name"].as_str().unwrap()), result["head"]["mean"].as_f64().unwrap())
    };
    let ours: Figures = results.as_array().unwrap().iter().map(named).collect();
    assert_eq!(ours.len(), 2, "{ours:?}");
    assert_has(&want, &ours, 1e-5, "hybrid");
}

#[test]
fn perfs_tables_add_metrics_and_deeper_shares() {
    let folder = tempfile::tempdir().unwrap();
    let list = json!([
        {"MetricName": "tma_backend_bound", "MetricExpr": "stall_count / cpu@cycles@", "ScaleUnit": "100%", "MetricGroup": "TopdownL1"},
        {"MetricName": "tma_waiting", "MetricExpr": "tma_backend_bound / (2 if #smt_on else 1)", "ScaleUnit": "100%",
         "MetricGroup": "TopdownL2;tma_backend_bound_group"},
        {"MetricName": "stall_rate", "MetricExpr": "stall_count / duration_time / #num_dies", "ScaleUnit": "1e-3k/s"},
        {"MetricName": "endless", "MetricExpr": "endless_too + stall_count"},
        {"MetricName": "endless_too", "MetricExpr": "endless + endless"},
    ]);
    let model = folder.path().join("x86/model");
    std::fs::create_dir_all(&model).unwrap();
    std::fs::write(model.join("metrics.json"), list.to_string()).unwrap();
    std::fs::write(folder.path().join("x86/mapfile.csv"), "GenuineIntel-6-8F,v1,model,core\n").unwrap();
    let text =
        " Performance counter stats for 'x':\n\n 1,000 cycles\n 400 stall_count\n\n 2.000000000 seconds time elapsed\n";
    let [root, model, file] =
        [folder.path().into(), model.clone(), model.join("metrics.json")].map(|path| path.display().to_string());
    let constants = ["--constant", "smt_on=1", "--constant", "num_dies=2"];
    for flags in [
        &["--pmu-events", &file][..],
        &["--pmu-events", &model],
        &["--pmu-events", &root, "--cpu-model", "sapphirerapids"],
    ] {
        let tally = tally(text, &[flags, &constants].concat());
        let want = [("tma_backend_bound", 40.0), ("tma_waiting", 20.0), ("stall_rate", 0.1)];
        assert_eq!(figures(&tally), want.map(|(name, value)| (name.into(), value)).into());
        assert_eq!(metric(&tally, "waiting")["parent"], "backend bound");
    }
    let (table, notes) = run(&["tally", "-", "--pmu-events", &file], text, 0);
    assert!(!table.contains("waiting") && notes.contains("--constant"), "{table}{notes}");
    assert!(run(&["tally", "-", "--pmu-events", &root], text, 2).1.contains("--cpu-model"));
}

#[test]
fn a_retirement_latency_is_a_mean_and_a_deep_table_no_crash() {
    let mut list = vec![json!({"MetricName": "waited", "MetricExpr": "cpu@a.b@ * cpu@a.b@R"})];
    let link =
        |n: usize| json!({"MetricName": format!("m{n}"), "MetricExpr": format!("m{}{}", n + 1, " + 1".repeat(400))});
    list.extend((0..100).map(link).chain([json!({"MetricName": "m100", "MetricExpr": "a.b"})]));
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, Value::from(list).to_string()).unwrap();
    let interval = |end: u32| {
        format!("{end}.000000000,10,,a.b,1000000000,100.00,,\n{end}.000000000,3,,a.b:R,1000000000,100.00,,\n")
    };
    let tally = tally(&(interval(1) + &interval(2)), &["--pmu-events", file.path().to_str().unwrap()]);
    assert_eq!((&metric(&tally, "waited")["value"], metric(&tally, "m0")), (&json!(60.0), &Value::Null));
}

#[test]
fn every_built_in_share_is_made_of_events_that_its_cpu_has() {
    let intel = 4 + 8 + 5;
    for (model, shares) in [
        ("skylake", intel),
        ("cascadelakex", intel),
        ("tigerlake", intel),
        ("icelakex", intel),
        ("sapphirerapids", intel),
        ("graniterapids", intel),
        ("alderlake", intel + 10),
        ("meteorlake", intel + 10),
        ("lunarlake", intel + 10),
        ("sierraforest", 10),
        ("amdzen4", 13),
        ("amdzen5", 13),
        ("amdzen6", 13),
        ("0x410fd490", 4),
        ("0x410fd4f0", 4),
        ("neoverse-v1", 4),
        ("neoverse-n3", 4),
        ("neoverse-v3", 4),
        ("neoverse-n1", 0),
    ] {
        let list = common::json_of(["events", "list", "--metrics", "--cpu-model", model, "--format", "json"], 0);
        let is_share = |metric: &&Value| {
            ["slots", "cycles stalled"].iter().any(|words| metric["description"].as_str().unwrap().contains(words))
        };
        assert_eq!(list.as_array().unwrap().iter().filter(is_share).count(), shares, "{model}: {list}");
    }
}
