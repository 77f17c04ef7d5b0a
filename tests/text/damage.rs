//! Texts that are cut short or corrupt.

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::reading::{read, sample, sample_text, try_read};

const STAT_TEXTS: [&str; 9] = [
    "per-cpu-intervals.txt",
    "per-cpu-intervals.csv",
    "per-cpu-intervals.json",
    "appended.txt",
    "appended.csv",
    "per-core.txt",
    "repeated.txt",
    "locales/de_DE-comma.csv",
    "locales/de_DE.json",
];
const OTHER_TEXTS: [&str; 3] = ["cachegrind.out", "callgrind.out", "benchmark.json"];

#[test]
fn a_cut_never_yields_a_row_that_is_not_in_the_whole() {
    for name in STAT_TEXTS {
        let text = sample(name);
        let whole = read(&text).brief();
        for length in 1..text.len() {
            let Ok(got) = try_read(&text[..length]) else { continue };
            assert!(whole.starts_with(&got.brief()), "{name} cut at {length}: {:?}", got.brief());
        }
    }
}

#[test]
fn a_cut_inside_a_count_is_reported() {
    for name in STAT_TEXTS {
        let text = sample_text(name);
        for (at, _) in text.match_indices("page-faults").filter(|(at, _)| !text[..*at].contains("summary")) {
            for length in at - 8..at + 4 {
                let is_reported = try_read(&text[..length]).map_or(true, |got| got.flaw().is_some());
                let ends_a_line = text[..length].ends_with('\n') || text[length..].starts_with('\n');
                let is_before_row = text[length..at.max(length)].contains('\n');
                assert!(is_reported || ends_a_line || is_before_row, "{name} cut at {length}");
            }
        }
    }
}

#[test]
fn totals_from_a_cut_file_are_whole_or_reported() {
    for name in OTHER_TEXTS {
        let text = sample(name);
        let whole = read(&text);
        for length in (1..text.len()).rev().step_by(text.len() / 500 + 1) {
            let Ok(got) = try_read(&text[..length]) else { continue };
            assert!(got.flaw().is_some() || got == whole, "{name} cut at {length}");
        }
    }
}

#[test]
fn a_missing_row_is_reported() {
    for name in ["per-cpu-intervals.txt", "per-cpu-intervals.csv", "per-cpu-intervals.json"] {
        let text = sample_text(name);
        let rows = text.lines().filter(|line| !line.starts_with('#')).take(read(&text).rows.len());
        for row in rows {
            let got = try_read(text.replacen(&format!("{row}\n"), "", 1)).unwrap();
            assert!(got.flaw().is_some_and(|flaw| flaw.contains("rows, and the one before")), "{name}: {row}");
        }
    }
    let (csv, report) = (sample_text("appended.csv"), sample_text("appended.txt"));
    for (text, cause) in [
        (csv[..=csv.trim_end().rfind('\n').unwrap()].to_owned(), "the last run has 1 row"),
        (csv.clone() + "2.6E+08,,cycles,1.0E+09,100,,\n", "a row cannot be read"),
        (report.replacen("      page-faults", "x1    page-faults", 1), "a row cannot be read"),
        (csv.replacen(",,page-faults", "99999999999999999999,,page-faults", 1), "a row cannot be read"),
    ] {
        let got = try_read(text).unwrap();
        assert!(got.flaw().is_some_and(|flaw| flaw.contains(cause)), "{cause}: {:?}", got.flaw());
    }
}

#[test]
fn corrupt_texts_give_an_error_or_well_formed_records() {
    let mut random = StdRng::seed_from_u64(3);
    let pieces: [&[u8]; 14] = [
        b"\n",
        b",",
        b" ",
        b".",
        b"-1",
        b"{",
        b"}",
        b"\"",
        b"/",
        b"(",
        b"#",
        b"\xff\x00",
        b"18446744073709551615",
        b"e999",
    ];
    for name in STAT_TEXTS.into_iter().chain(OTHER_TEXTS) {
        let text = sample(name);
        for _ in 0..300 {
            let mut corrupt = text.clone();
            for _ in 0..random.random_range(1..8) {
                let at = random.random_range(0..corrupt.len());
                let end = corrupt.len().min(at + random.random_range(0..12));
                corrupt.splice(at..end, pieces[random.random_range(0..pieces.len())].iter().copied());
            }
            match try_read(&corrupt) {
                Err(message) => assert!(message.starts_with("text: "), "{message}"),
                Ok(got) => assert!(got.rows.iter().all(|row| row.run < got.runs.len() && row.since <= row.time)),
            }
        }
    }
}

#[test]
fn a_row_that_lost_its_time_or_changed_its_unit_is_reported() {
    let row = |time: &str, place: &str, unit: &str| format!("{time},{place}5.25,{unit},task-clock,5250000,100.00,,\n");
    for place in ["", "CPU0,", "S0,2,", "demo-12,"] {
        let around = |middle: String| row("1.000000000", place, "msec") + &middle + &row("3.000000000", place, "msec");
        assert_eq!(read(around(row("2.000000000", place, "MSEC"))).events.len(), 1);
        for text in
            [around(row("", place, "msec")), row("", place, "msec").repeat(3), around(row("2.000000000", place, "ns"))]
        {
            assert!(try_read(&text).map_or(true, |got| got.flaw().is_some()), "{text}");
        }
    }
}
