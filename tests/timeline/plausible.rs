//! No track shows what no machine could do, and the tracks of a fresh recording show nearly all of its counts.

use std::process::Command;

use crate::common::testdata;
use crate::corpus::Recording;
use crate::folder::Folder;
use crate::viewer::{View, counted_events};

/// Checks every curve whose subject has a physical limit, and returns how many there are.
fn assert_possible(view: &View, case: &str) -> usize {
    let mut checked = 0;
    for curve in &view.curves {
        let (place, subject) = curve.place_and_subject();
        // The idle task runs on all CPUs at once, and tasks that have gone share one id.
        let is_one_cpu =
            place.starts_with("CPU") || place.starts_with("Thread") && !["Thread 0", "Thread -1"].contains(&place);
        let limit = match subject.split([':', '(']).next().unwrap().trim() {
            "IPC" => 16.0,
            "GHz" => 6.3,
            _ if curve.unit.starts_with('%') => 100.0,
            "CPUs utilized" if is_one_cpu => 1.0,
            "cpu-clock" | "task-clock" if is_one_cpu && curve.unit == "/s" => 1.01e9,
            "cycles" | "cpu-cycles" | "cpu_core/cycles" if is_one_cpu && curve.is_rate() => 6.3e9,
            _ => f64::INFINITY,
        };
        let is_possible = |&(_, value): &(u64, f64)| (0.0..=limit * (1.0 + 1e-9)).contains(&value);
        assert!(curve.points.iter().all(is_possible), "{case}: {} reaches {}", curve.name, curve.peak());
        checked += usize::from(limit.is_finite());
    }
    checked
}

#[test]
#[ignore = "needs perf and the reference folder"]
fn no_track_is_impossible_and_fresh_recordings_are_drawn_in_full() {
    let mut checked = 0;
    for recording in ["corpus/perf", "corpus/perf-stat"].into_iter().flat_map(Recording::all_in) {
        let has_threads =
            recording.events().any(|event| event["per_tid"].is_object()) && recording.truth["intervals"].is_null();
        for flags in
            ["", "--by thread"].into_iter().take(1 + usize::from(has_threads)).filter(|_| recording.has_times())
        {
            let view = View::of_protobuf(&recording.convert("pftrace", &format!("--no-samples --no-branches {flags}")));
            checked += assert_possible(&view, &format!("{} {flags}", recording.name));
        }
    }
    assert!(checked > 300, "only {checked} curves");

    let folder = Folder::new();
    for (case, command) in [
        ("a shell loop", "sh -c 'for i in $(seq 400); do env true; done'"),
        ("a build", r#"sh -c 'for i in 1 2 3 4; do cc -O1 -o server "$0" -lpthread; done' "$0""#),
        ("a server with sleeping threads", "./server"),
    ] {
        for recorder in ["", "--switch-events"] {
            let script = format!("perf record -q -e cpu-clock,page-faults {recorder} -o in {command}");
            let mut shell = Command::new("sh");
            assert!(
                shell
                    .args(["-c", &script])
                    .arg(testdata("perf/stall.c"))
                    .current_dir(folder.path())
                    .status()
                    .unwrap()
                    .success()
            );
            let (view, case) =
                (View::of_protobuf(&folder.run("in --no-samples -o -", 0).stdout), format!("{case} {recorder}"));
            assert!(assert_possible(&view, &case) >= 4, "{case}");
            for (event, total, _) in counted_events(&folder.tally("in")) {
                let area = view.curve(&format!("All {event}")).area();
                assert!((area / total - 1.0).abs() < 0.01, "{case}: {area} of {total} {event} is drawn");
            }
        }
    }
}
