//! `simpleperf stat`, on reports written after its `cmd_stat.cpp`.

use crate::reading::{read, tally_json, try_read};

fn table(titles: &str, rows: &str) -> String {
    format!(
        "Performance counter statistics:\n\n# {titles} count  event_name   # count / runtime\n{rows}\n\nTotal test time: 1.000100 seconds.\n"
    )
}

fn csv(rows: &str) -> String {
    format!("Performance counter statistics,\n{rows}\nTotal test time,1.000100,seconds,\n")
}

#[test]
fn every_layout_gives_its_rows() {
    for (text, want) in [
        (table("", "  8,164,350  cpu-cycles   # 0.500000 GHz"), "cpu-cycles=8164350"),
        (table("", "  14.512600(ms)  task-clock   # 0.100000 cpus used  (100%)"), "task-clock=14.5126 msec"),
        (table("", "  0  branch-misses   #   "), "branch-misses=none"),
        (table(" cpu ", "  3  1,500  page-faults   # 1.500 K/sec"), "3 page-faults=1500"),
        (
            table("thread_name  pid  tid", "  Task #1 2  40  41  1,500  page-faults   # 1.500 K/sec"),
            "Task #1 2-41 page-faults=1500",
        ),
        (table("thread_name  pid  tid  cpu ", "  main  40  41  3  7  page-faults   # 7.000 /sec"), "3 page-faults=7"),
        (csv("1500,page-faults,1.500,K/sec,"), "page-faults=1500"),
        (csv("1500,cpu-cycles:u,1.500000,GHz,(100%),"), "cpu-cycles:u=1500"),
        (csv("14.512600(ms),cpu-clock,,"), "cpu-clock=14.5126 msec"),
        (csv("1500,page-faults,1.500,K/sec,").replace(',', "\t"), "page-faults=1500"),
        (csv("1500,page-faults,1.500,K/sec,").replace(',', "; "), "page-faults=1500"),
        (csv("3,1500,page-faults,1.500,K/sec,"), "3 page-faults=1500"),
        (csv("a,b,40,41,1500,page-faults,1.500,K/sec,"), "a,b-41 page-faults=1500"),
        (csv("main,40,41,3,1500,page-faults,1.500,K/sec,"), "3 page-faults=1500"),
    ] {
        let got = read(&text);
        assert_eq!((got.brief(), got.runs[0].elapsed), (vec![want.into()], Some(1_000_100_000)), "{text}");
    }
}

/// In each case, 400 ms at 3 GHz and an IPC of 2, with cycles counted a quarter of the time.
#[test]
fn totals_stay_as_counted_and_ratios_allow_for_multiplexing() {
    let clock = "400.000000(ms)  task-clock   # 0.400000 cpus used";
    for rows in [
        format!("300,000,000  cpu-cycles   # 3.000000 GHz\n1,200,000,000  instructions   # 6.000 G/sec\n{clock}"),
        format!(
            "300,000,000  cpu-cycles   # 3.000000 GHz\n600,000,000  instructions   # 0.500000 cycles per instruction\n{clock}"
        ),
        format!(
            "300,000,000  cpu-cycles   # 1.200000 GHz  (25%)\n1,200,000,000  instructions   # 2.400 G/sec  (50%)\n{clock}  (100%)"
        ),
    ] {
        for text in [table("", &rows), rows] {
            let tally = tally_json(&text);
            let metric = |name: &str| tally["metrics"].as_array().unwrap().iter().find(|metric| metric["name"] == name);
            let value = |name: &str| metric(name).unwrap()["value"].as_f64().unwrap();
            assert_eq!(tally["events"][0]["total"], 300_000_000, "{text}");
            assert!((value("IPC") - 2.0).abs() < 1e-6 && (value("GHz") - 3.0).abs() < 1e-6, "{tally}");
        }
    }
}

#[test]
fn threads_add_up_unless_the_last_line_is_missing() {
    let rows = "  main  40  40  1,000  cpu-cycles   # 1.900000 GHz\n  pool  40  47  234  cpu-cycles   # 1.700000 GHz";
    let text = table("thread_name  pid  tid", rows);
    let event = &tally_json(&text)["events"][0];
    assert_eq!((&event["total"], &event["per_thread"]["47"]), (&1234.into(), &234.into()));
    assert!(try_read(text.split("Total").next().unwrap()).unwrap().flaw().unwrap().contains("last line"));
}

#[test]
fn running_totals_are_refused() {
    let report = table("", "  8,164,350  cpu-cycles   # 0.500000 GHz");
    assert!(try_read(report.clone() + &report.replace("1.000100", "2.000300")).unwrap_err().contains("--interval"));
}
