//! Each way in which a gate could pass by accident ends in status 3, with the reason.

use serde_json::{Value, json};

use crate::{Folder, and, assert_near, assert_says, counts, event, perf_stat, tally};

const CHECK: &str = "check base head --limit instructions=+2%";

fn sound() -> Value {
    counts("instructions", &[1000])
}

fn sound_but(more: Value) -> Value {
    tally([and(event("instructions", &[1000]), more)])
}

fn stat(figure: &str, percent: f64) -> String {
    perf_stat(&[(figure, "instructions", percent), ("7", "page-faults", 100.0)])
}

#[test]
fn a_flaw_on_either_side_is_no_pass() {
    Folder::with(sound(), sound()).run(CHECK, 0);
    let unknown_period = tally([json!({"name": "instructions", "kind": "count", "status": "counted", "total": null})]);
    for (flawed, reason) in [
        (counts("cycles", &[1000]).to_string(), "instructions is missing from SIDE"),
        (stat("<not counted>", 0.0), "SIDE has instructions as not counted"),
        (stat("<not supported>", 100.0), "SIDE has instructions as not supported"),
        (stat("1000", 100.0) + &stat("<not counted>", 0.0), "SIDE has no count of instructions in 1 of its 2 runs"),
        (unknown_period.to_string(), "SIDE has no total for instructions"),
        (and(sound(), json!({"complete": false})).to_string(), "SIDE is incomplete"),
        (and(sound(), json!({"exit_status": 139})).to_string(), "SIDE measured a command that failed, with status 139"),
        (tally([]).to_string(), "SIDE is empty"),
        (String::new(), "SIDE is empty"),
        (counts("instructions:u", &[1000]).to_string(), "SIDE counts only user code (:u)"),
        (counts("Ir", &[1000]).to_string(), "SIDE counts only user code (:u)"),
        (sound_but(json!({"unit": "Joules"})).to_string(), "cannot be converted"),
        (sound_but(json!({"per_iteration": true})).to_string(), "different kinds of figure"),
    ] {
        for (side, folder) in [("BASE", Folder::with(&flawed, sound())), ("HEAD", Folder::with(sound(), &flawed))] {
            let printed = folder.run(&format!("{CHECK} --allow-estimates"), 3);
            assert_says(&printed.out, &reason.replace("SIDE", side));
            assert_says(&printed.err, &reason.replace("SIDE", side));
        }
    }
}

#[test]
fn an_estimate_is_judged_only_on_request() {
    for (estimate, reason) in [
        (stat("1000", 62.5), "multiplexed: it ran 62.50% of the time"),
        (and(sound(), json!({"diagnostics": {"lost_records": 3}})).to_string(), "lost 3 records"),
        (sound_but(json!({"sampled": true, "samples": 500, "throttled": 1})).to_string(), "to throttling"),
        // One of 40 samples is 2.5 %.
        (sound_but(json!({"sampled": true, "samples": 40})).to_string(), "one could tip the verdict"),
    ] {
        for folder in [Folder::with(&estimate, sound()), Folder::with(sound(), &estimate)] {
            assert_says(&folder.run(CHECK, 3).out, reason);
            folder.run(&format!("{CHECK} --allow-estimates"), 0);
        }
    }
    Folder::with(sound(), sound_but(json!({"sampled": true, "samples": 100}))).run(CHECK, 0);
    let silent = tally([and(event("instructions", &[0]), json!({"sampled": true, "samples": 0}))]);
    assert_says(&Folder::with(sound(), silent).run(CHECK, 3).out, "has no samples");
}

#[test]
fn an_unscaled_group_read_is_judged_by_its_estimate() {
    let half = json!({"sampled": true, "samples": 500, "running": 0.5, "scaled": 2000});
    Folder::with(sound(), sound_but(half)).run(&format!("{CHECK} --allow-estimates"), 1);
}

#[test]
fn a_limit_that_matches_nothing_suggests_the_near_name() {
    let both = tally([event("instructions", &[1000]), event("cycles", &[500])]);
    let folder = Folder::with(&both, &both);
    for (limit, near) in [("instrucions=+2%", "instructions"), ("ICP=-5%", "IPC"), ("cycles:u=1%", "cycles")] {
        assert_says(&folder.run(&format!("{CHECK} --limit {limit}"), 3).out, &format!("the nearest is `{near}`"));
    }
    assert_says(&folder.run(&format!("{CHECK} --limit faults=1%"), 3).out, "there are instructions, cycles, IPC");
    assert_says(&folder.run(&format!("{CHECK} --case parse"), 3).out, "matches no case `parse`");
}

#[test]
fn a_metric_inherits_the_flaws_of_its_events() {
    let stat = |cycles: &str, percent, scope: &str| {
        perf_stat(&[("2000", &format!("instructions{scope}"), 100.0), (cycles, &format!("cycles{scope}"), percent)])
    };
    for (head, status, words) in [
        (stat("1000", 100.0, ""), 0, "pass"),
        (stat("1100", 100.0, ""), 1, "fell by 9.09%"),
        (stat("<not supported>", 100.0, ""), 3, "HEAD has cycles as not supported"),
        (stat("1000", 50.0, ""), 3, "multiplexed"),
        (stat("0", 100.0, ""), 3, "no value for IPC"),
        (stat("1000", 100.0, ":u"), 3, "HEAD counts only user code"),
    ] {
        assert_says(
            &Folder::with(stat("1000", 100.0, ""), head).run("check base head --limit IPC=-5%", status).out,
            words,
        );
    }
}

#[test]
fn a_missing_case_is_no_pass() {
    let folder = Folder::new();
    folder.write("old/kept.json", sound()).write("new/kept.json", sound()).write("new/added.json", sound());
    let (grown, shrunk) = ("check old new --limit instructions=+2%", "check new old --limit instructions=+2%");
    assert_says(&folder.run(grown, 3).err, "added: instructions: the case is missing from BASE");
    assert_says(&folder.run(&format!("{grown} --allow-new-cases"), 0).err, "1 passed, 1 skipped");
    assert_says(&folder.run(&format!("{shrunk} --allow-new-cases"), 3).err, "the case is missing from HEAD");
    assert_says(&folder.run(&format!("{grown} --allow-new-cases --case added"), 3).err, "nothing was judged");

    folder.write("old/added.json", counts("cycles", &[1])).write("new/added.json", counts("cycles", &[1]));
    assert_says(&folder.run(grown, 3).err, "added: instructions: instructions is missing from this case");
    std::fs::create_dir(folder.path().join("none")).unwrap();
    assert_says(&folder.run("check old none --limit instructions=+2%", 3).err, "HEAD is empty");
}

#[test]
fn a_broken_limit_outranks_one_that_cannot_be_judged() {
    let report = Folder::with(sound(), counts("instructions", &[2000])).json(&format!("{CHECK} --limit nothing=1%"), 1);
    assert_eq!((&report["verdict"], report["problems"].as_array().unwrap().len()), (&json!("fail"), 1));
}

#[test]
fn a_closed_pipe_does_not_hide_a_broken_limit() {
    let folder = Folder::with(sound(), counts("instructions", &[2000]));
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_cpuperf-import"));
    let output = command.current_dir(folder.path()).args(CHECK.split(' ')).stdout(writer).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
}

#[test]
fn different_cpu_models_are_flagged() {
    let on = |model: &str| and(sound(), json!({"cpu_model": model}));
    assert_says(&Folder::with(on("Zen 4"), on("Zen 5")).run(CHECK, 0).out, "BASE ran on Zen 4; HEAD ran on Zen 5");
    assert_eq!(Folder::with(on("Zen 4"), on("Zen 4")).json(CHECK, 0)["warnings"], json!([]));
}

#[test]
fn aliases_match_between_sides_and_between_runs() {
    let stat = |figure, name| perf_stat(&[(figure, name, 100.0)]);
    let folder = Folder::with(stat("1000", "cycles"), stat("1100", "cycles") + &stat("1100", "cpu-cycles"));
    folder.write("renamed", stat("1100", "cpu-cycles"));
    for line in
        ["base renamed --limit cycles=+2%", "base renamed --limit CPU-CYCLES=+2%", "base head --limit cycles=+2%"]
    {
        let report = folder.json(&format!("check {line}"), 1);
        assert_eq!(report["results"].as_array().unwrap().len(), 1, "{line}");
        assert_near(&report["results"][0]["change_percent"], 10.0);
    }
}

/// perf scales each core type up to the whole time. These really counted 750 + 250 and 400 + 600.
#[test]
fn a_limit_covers_both_core_types_by_their_unscaled_sum() {
    let hybrid = |core: (&str, f64), atom: (&str, f64)| {
        perf_stat(&[(core.0, "cpu_core/instructions/", core.1), (atom.0, "cpu_atom/instructions/", atom.1)])
    };
    let base = hybrid(("1500", 50.0), ("500", 50.0));
    for (head, status, mean) in [
        (hybrid(("2000", 20.0), ("750", 80.0)), 0, 1000.0),
        (hybrid(("1500", 50.0), ("600", 50.0)), 1, 1050.0),
        (hybrid(("1000", 100.0), ("<not counted>", 0.0)), 0, 1000.0),
        (hybrid(("1500", 50.0), ("500", 50.0)) + &hybrid(("2000", 20.0), ("750", 80.0)), 0, 1000.0),
        // Off both PMUs for half of the time.
        (hybrid(("1500", 25.0), ("500", 25.0)), 3, 1000.0),
    ] {
        let report = Folder::with(&base, &head).json(CHECK, status);
        assert_eq!(report["results"].as_array().unwrap().len(), 1, "{head}");
        assert_near(&report["results"][0]["head"]["mean"], mean);
    }
}

#[test]
fn a_kernel_event_that_was_counted_in_user_code_only_is_no_pass() {
    for name in ["context-switches:u", "cs:u", "cpu-migrations:u"] {
        let folder = Folder::with(counts(name, &[0]), counts(name, &[0]));
        assert_says(&folder.run("check base head --limit *=+2%", 3).out, "always 0");
        assert_says(&folder.run("check head --max *=10", 3).out, "always 0");
    }
    Folder::with(counts("cs", &[0]), counts("cs", &[0])).run("check base head --limit cs=+2%", 0);
}

#[test]
fn a_sum_that_lacks_a_type_of_core_is_no_pass() {
    let [core, atom] = ["core", "atom"].map(|kind| event(&format!("cpu_{kind}/instructions/"), &[500]));
    let folder = Folder::with(tally([core.clone(), atom]), tally([core]));
    assert_says(&folder.run(CHECK, 3).out, "BASE counts on cpu_atom and cpu_core, but HEAD counts on cpu_core");
    folder.write("base", folder.read("head")).run("check base head --limit instructions=+2%", 0);
}

#[test]
fn a_formula_over_different_units_is_no_pass() {
    let side = |unit, time| tally([event("cs", &[10]), and(event("task-clock", &[time]), json!({"unit": unit}))]);
    let folder = Folder::with(side("msec", 2), side("ns", 1_000_000));
    let flags = "--metric x=cs/task-clock --limit x=+20%";
    assert_says(&folder.run(&format!("check base head {flags}"), 3).out, "in msec from BASE, but in ns from HEAD");
    folder.write("base", folder.read("head")).run(&format!("check base head {flags}"), 0);
}

#[test]
fn noise_around_the_floor_is_named_as_that() {
    let folder = Folder::with(counts("n", &[99, 100, 101]), counts("n", &[199, 200, 201]));
    assert_says(&folder.run("check base head --limit n=+2% --floor 100", 3).out, "spans the floor");
}

#[test]
fn a_floor_for_counts_does_not_switch_a_metrics_limit_off() {
    let side = |cycles| tally([event("instructions", &[1000]), event("cycles", &[cycles])]);
    let folder = Folder::with(side(500), side(550));
    assert_says(
        &folder.run("check base head --limit cycles=+2% --limit IPC=-5% --floor 100", 1).out,
        "1 failed, 1 passed",
    );
    folder.run("check base head --limit IPC=-5% --floor 0.5", 0);
}

#[test]
fn libpfm4s_spellings_are_not_taken_for_other_events() {
    for (base, head, cause) in [
        ("instructions", "instructions:k=0", "HEAD counts only user code"),
        ("UNC_M_CAS_COUNT:RD", "UNC_M_CAS_COUNT:WR", "missing from HEAD"),
    ] {
        let folder = Folder::with(tally([event(base, &[9])]), tally([event(head, &[9])]));
        assert_says(&folder.run(&format!("check base head --limit {base}=1%"), 3).out, cause);
    }
}

#[test]
fn a_closed_pipe_leaves_the_exit_status_alone() {
    let cut = and(tally([event("n", &[2])]), json!({"complete": false}));
    let folder = Folder::with(cut, tally([event("n", &[2])]));
    for (line, status) in [("tally base", 3), ("check head --max n=1", 1)] {
        let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_cpuperf-import"));
        let (_, closed) = std::io::pipe().unwrap();
        let ended = command.args(line.split(' ')).current_dir(folder.path()).stdout(closed).output().unwrap();
        assert_eq!(ended.status.code(), Some(status), "{line}");
    }
}
