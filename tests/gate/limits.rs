//! What limits mean, typed or in a file.

use serde_json::json;

use crate::{Folder, and, assert_near, assert_says, counts, event, tally};

#[test]
fn a_limit_allows_exactly_what_it_says() {
    const BIG: u64 = 1 << 63;
    for (base, head, flags, status) in [
        (10_000, 10_200, "--limit n=+2%", 0),
        (10_000, 10_201, "--limit n=+2%", 1),
        (10_000, 10_057, "--limit n=+0.57%", 0),
        (10_000, 1, "--limit n=+2%", 0),
        (10_000, 9_500, "--limit n=-5%", 0),
        (10_000, 9_499, "--limit n=-5%", 1),
        (10_000, 99_999, "--limit n=-5%", 0),
        (10_000, 9_799, "--limit n=2%", 1),
        (10_000, 10_201, "--limit n=2%", 1),
        (BIG, BIG + 1, "--limit n=+0%", 1),
        (0, 0, "--limit n=+2%", 0),
        (0, 1, "--limit n=+2%", 1),
        (10, 14, "--limit n=+2% --floor 5", 0),
        (10, 15, "--limit n=+2% --floor 5", 1),
        (1, 5000, "--max n=5000 --min n=5e3", 0),
        (1, 5001, "--max n=5000", 1),
        (1, 4999, "--min n=5_000", 1),
        (1, 1, "--limit n=2", 2),
        (1, 1, "--limit n=+2,5%", 2),
        (1, 1, "--limit n=NaN%", 2),
        (1, 1, "--max n=5,000", 2),
        (1, 1, "--max 5000", 2),
    ] {
        Folder::with(counts("n", &[base]), counts("n", &[head])).run(&format!("check base head {flags}"), status);
    }
}

#[test]
fn one_input_takes_only_bounds() {
    let folder = Folder::new();
    let heat = json!({"name": "heat", "kind": "value", "status": "counted", "last": 50, "min": 40, "max": 90});
    folder.write("head", tally([event("cpu/event=0x3c/", &[10, 10]), heat]));
    folder.run("check head --max cpu/event=0x3c/=10 --max heat=90 --min heat=40", 0);
    folder.run("check head --max heat=89", 1);
    folder.run("check head --min heat=41", 1);
    folder.run("check head", 2);
    folder.run("check head --limit heat=1%", 2);
}

#[test]
fn with_no_limit_everything_is_only_compared() {
    let side = |instructions| tally([event("instructions", &[instructions]), event("cycles", &[100])]);
    let report = Folder::with(side(100), side(300)).json("check base head", 0);
    assert_eq!(report["verdict"], "compared");
    let changes: Vec<_> =
        report["results"].as_array().unwrap().iter().map(|r| json!([r["name"], r["change_percent"]])).collect();
    assert_eq!(json!(changes), json!([["instructions", 200.0], ["cycles", 0.0], ["IPC", 200.0]]));
}

#[test]
fn units_are_converted() {
    let clock = |total, unit| tally([and(event("task-clock", &[total]), json!({"unit": unit}))]);
    let report =
        Folder::with(clock(100_000_000, "ns"), clock(150, "msec")).json("check base head --limit task-clock=+5%", 1);
    assert_eq!((&report["results"][0]["base"]["mean"], &report["results"][0]["unit"]), (&json!(100), &json!("msec")));
}

#[test]
fn a_suite_is_judged_case_by_case() {
    let folder = Folder::new();
    for case in 0..200 {
        let head = [(7, 8000), (150, 500)].iter().find(|(odd, _)| *odd == case).map_or(1000, |(_, head)| *head);
        folder.write(&format!("base/case{case}.json"), counts("n", &[1000]));
        folder.write(&format!("head/case{case}.json"), counts("n", &[head]));
    }
    let report = folder.json("check base head --limit n=+2%", 1);
    assert_eq!(report["results"].as_array().unwrap().len(), 200);
    assert_eq!((&report["results"][0]["case"], &report["results"][1]["verdict"]), (&json!("case7"), &json!("pass")));
    assert_near(&report["geometric_means"][0]["change_percent"], 100.0 * ((8.0f64 * 0.5).powf(1.0 / 200.0) - 1.0));
    // A saved suite stands for its folder.
    folder.run("tally base -o base.json", 0);
    assert_eq!(folder.json("check base.json head --limit n=+2%", 1), report);
}

#[test]
fn a_file_of_limits_has_patterns_floors_and_metrics() {
    let folder = Folder::new();
    let side = |loads, stores| tally([event("l1-loads", &[loads]), event("l1-stores", &[stores])]);
    for (case, head) in [("parse-a", side(1030, 12)), ("parse-noisy", side(2000, 10)), ("sort", side(5000, 10))] {
        folder.write(&format!("base/{case}.json"), side(1000, 10)).write(&format!("head/{case}.json"), head);
    }
    let limits = r#"
        [metrics]
        mix = "l1-loads / l1-stores"

        [[limit]]
        event = "l1-*"
        case = ["parse-*"]
        except = "*-noisy"
        change = "+2%"
        floor = 5

        [[limit]]
        metric = "mix"
        case = "sort"
        max = 500.0
    "#;
    folder.write("limits.toml", format!("\u{feff}{}", limits.replace('\n', "\r\n")));
    let report = folder.json("check base head --limits limits.toml", 1);
    let rows: Vec<_> =
        report["results"].as_array().unwrap().iter().map(|r| json!([r["case"], r["name"], r["verdict"]])).collect();
    assert_eq!(
        json!(rows),
        json!([["parse-a", "l1-loads", "fail"], ["parse-a", "l1-stores", "pass"], ["sort", "mix", "pass"]])
    );
}

#[test]
fn a_slip_in_a_file_of_limits_is_refused() {
    let folder = Folder::with(counts("n", &[1]), counts("n", &[1]));
    for (text, cause) in [
        ("", "no [[limit]]"),
        ("[[limit]]\nevent = 'n'\nchnage = '+2%'", "line 3: unknown field `chnage`"),
        ("\n[[limit]]\nevent = 'n'", "line 2: a limit needs `change`, `max` or `min`"),
        ("[[limit]]\nevent = []\nmax = 1", "empty"),
        ("[[limit]]\nevent = 'n'\nmax = nan", "expected a number"),
        ("[[limit]]\nevent = 'n'\nchange = '2'", "expected +2%"),
        ("[[limit]]\nevent = 'n'\nchange = '2%'\nfloor = inf", "`floor`"),
    ] {
        assert_says(&folder.write("limits.toml", text).run("check base head --limits limits.toml", 2).err, cause);
    }
}
