//! Reports of `perf stat` that lost a part on their way, or that other output surrounds.

use crate::reading::{read, sample_text, try_read};

const HEADING: &str = "\n Performance counter stats for './blend':\n\n";
const ROWS: &str = "            412.75 msec task-clock                       #    0.995 CPUs utilized
           903,417      cache-references
     1,304,518,227      cycles                           #    3.161 GHz
            48,211      cache-misses
";
const FOOTER: &str = "\n       0.414902117 seconds time elapsed\n";
const FIGURES: [&str; 4] =
    ["task-clock=412.75 msec", "cache-references=903417", "cycles=1304518227", "cache-misses=48211"];

#[test]
fn whole_rows_need_neither_heading_nor_last_line() {
    let each_row = |change: fn(&str) -> String| ROWS.lines().map(|row| change(row) + "\n").collect::<String>();
    let unindented = each_row(|row| row.trim().into());
    let collapsed = each_row(|row| row.split_whitespace().collect::<Vec<_>>().join(" "));
    for rows in [ROWS, &unindented, &collapsed, ROWS.trim()] {
        for (before, after) in [(HEADING, FOOTER), (HEADING, ""), ("$ perf stat ./blend\n", FOOTER), ("", "")] {
            let text = format!("{before}{rows}{after}");
            let got = read(&text);
            assert_eq!((got.brief(), &got.notes[..]), (FIGURES.map(String::from).into(), &[][..]), "{text}");
            let wall_times: Vec<_> = got.runs.iter().map(|run| run.elapsed).collect();
            assert_eq!(wall_times, [(after == FOOTER).then_some(414_902_117)], "{text}");
        }
    }
}

#[test]
fn a_doubtful_row_is_taken_when_its_neighbours_show_that_it_is_one() {
    for text in [
        "903,417      cache-references\n    48,211      cache-misses   #   5.34% of all cache refs\n",
        "903,417 cache-references\n48,211 cache-misses\n\n0.414902117 seconds time elapsed\n",
        "903,417      cache-references\n48,211      cache-misses\n",
    ] {
        assert_eq!(read(text).brief(), ["cache-references=903417", "cache-misses=48211"], "{text}");
    }
}

#[test]
fn rows_outside_a_report_are_a_run_of_their_own() {
    let other = "               500      page-faults\n";
    let got = read(format!("{other}{HEADING}{ROWS}{FOOTER}\n{ROWS}and after the change:\n{ROWS}"));
    assert_eq!(got.rows.iter().map(|row| row.run).collect::<Vec<_>>(), [0, 1, 1, 1, 1, 2, 2, 2, 2, 3, 3, 3, 3]);
    assert_eq!(got.events.len(), 5);
}

#[test]
fn a_programs_own_count_is_never_a_row() {
    let csv = "3000,,instructions,1000000,100.00,,\n";
    let report = format!("{HEADING}             3,000      instructions\n{FOOTER}");
    for own in ["500,instructions", "500,,instructions", "500;instructions", "500 instructions", "500\tinstructions"] {
        assert!(try_read(format!("{own}\n")).unwrap_err().contains("text: "), "{own}");
        for perfs in [csv, &report] {
            assert_eq!(read(format!("{own}\n{perfs}{own}\n{perfs}{own}\n")).brief(), ["instructions=3000"; 2], "{own}");
        }
    }
    let got = read(format!("500      instructions\n{report}"));
    assert_eq!(got.brief(), ["instructions=3000"]);
    assert!(got.notes[0].message.starts_with("line 1 was passed over"));
}

#[test]
fn rows_that_are_split_by_place_need_both_ends_of_their_report() {
    let text = sample_text("per-core.txt");
    for (lost, cause) in [("elapsed", "lacks its last line"), ("Performance", "lacks its first line")] {
        assert!(try_read(text.replace(lost, "")).unwrap().flaw().unwrap().contains(cause));
    }
}

#[test]
fn a_report_from_a_web_page_reads_alike() {
    let text = format!("{HEADING}{ROWS}   <not supported>      branches\n{FOOTER}");
    let escaped = text.replace('<', "&lt;").replace('>', "&gt;").replace('\'', "&#39;");
    assert_eq!(read(format!("<pre><code>{}</code></pre>\n", escaped.trim())), read(&text));
    assert_eq!(read(text.replace(' ', "\u{a0}")), read(text));
}

#[test]
fn the_rows_of_parallel_runs_are_never_lost_silently() {
    let whole = "420.15,msec,task-clock,420150000,100.00,0.995,CPUs utilized\n";
    let json = r#"{"counter-value" : "5.000000", "unit" : "", "event" : "cs"}"#;
    for text in [
        format!(
            "412.75,msec,415.85,task-clockmsec,task-clock,412750000,100.00,415850000,100.00,0.995,CPUs utilized\n{whole}"
        ),
        format!("{whole}1873,\n,1876,page-faults,,415850000,100.00page-faults,412750000,100.00,4.538,K/sec\n"),
        format!("{whole}1873,,page-faults\n,412750000,100.00,4.538,K/sec\n"),
        format!("{whole}412.75,msec,task-clock,412750000,100.00,415.85,msec,task-clock,415850000,100.00\n"),
        format!("{json}\n{}\n", json.replace('{', r#"{"counter-value" : "7.000000", "#)),
        format!("{HEADING}{HEADING}{ROWS}{ROWS}{FOOTER}{FOOTER}"),
        format!("{HEADING}{ROWS}{HEADING}{ROWS}{FOOTER}{FOOTER}"),
    ] {
        assert!(try_read(&text).unwrap().flaw().is_some(), "{text}");
    }
}

#[test]
fn a_counter_that_hardly_ran_may_come_first() {
    let text = "1873,,cpu_atom/cycles/u,640,0.00,,\n1304518227,,cpu_core/cycles/u,412750000,99.99,,\n";
    assert_eq!(read(text).brief(), ["cpu_atom/cycles/u=1873", "cpu_core/cycles/u=1304518227"]);
}
