//! Top-down by code, from a generated recording of group reads.

use super::*;

const EVENTS: [(&str, u64); 6] = [
    ("slots", 0x400),
    ("cycles", 0x3c),
    ("topdown-retiring", 0x8000),
    ("topdown-bad-spec", 0x8100),
    ("topdown-fe-bound", 0x8200),
    ("topdown-be-bound", 0x8300),
];
/// IDENTIFIER, IP, TID, TIME, READ and PERIOD.
const FIELDS: u64 = 1 << 16 | 0b1_0001_0111;
const GROUP_WITH_IDS: u64 = 12;
const TASK: u64 = 7 << 32 | 7;

/// A module's name, its samples, and the percentages of its slots in the order of [`EVENTS`].
type Module = (&'static str, u64, [u64; 4]);

fn record(kind: u32, words: &[u64], text: &str) -> Vec<u8> {
    let mut body: Vec<u8> = words.iter().flat_map(|word| word.to_le_bytes()).chain(text.bytes()).collect();
    body.resize((body.len() + usize::from(!text.is_empty())).next_multiple_of(8), 0);
    [&kind.to_le_bytes()[..], &2u16.to_le_bytes(), &(8 + body.len() as u16).to_le_bytes(), &body].concat()
}

fn recording(modules: &[Module]) -> tempfile::NamedTempFile {
    let mut stream = [*b"PERFILE2", 16u64.to_le_bytes()].concat();
    for (id, (name, config)) in (1..).zip(EVENTS) {
        let period = if name == "cycles" { 1000 } else { 0 };
        stream.extend(record(64, &[64 << 32 | 4, config, period, FIELDS, GROUP_WITH_IDS, 0, 0, 0, id], ""));
        stream.extend(record(78, &[2, id], name));
    }
    let (mut time, mut counts) = (0, [0; 6]);
    for (number, &(name, samples, shares)) in (1u64..).zip(modules) {
        stream.extend(record(1, &[TASK, number << 20, 4096, 0], &format!("/lib/{name}")));
        for _ in 0..samples {
            time += 1000;
            let deltas = [6000, 1000].into_iter().chain(shares.map(|percent| 60 * percent));
            counts.iter_mut().zip(deltas).for_each(|(count, delta)| *count += delta);
            let read = (1..).zip(counts).flat_map(|(id, count)| [count, id]);
            let words: Vec<u64> = [2, number << 20, TASK, time, 1000, 6].into_iter().chain(read).collect();
            stream.extend(record(9, &words, ""));
        }
    }
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, stream).unwrap();
    file
}

#[test]
fn group_reads_give_each_module_its_own_shares() {
    let file = recording(&[("math", 300, [80, 5, 5, 10]), ("table", 100, [10, 5, 5, 80]), ("rare", 5, [0, 0, 0, 100])]);
    let command = ["tally", file.path().to_str().unwrap(), "--by", "module", "--sort", "backend bound"];
    let tally = common::json_of([&command[..], &["--format", "json"]].concat(), 0);
    // Five samples are too few for a ratio.
    assert_eq!(metric(&tally, "backend bound")["per_module"], serde_json::json!({"math": 10.0, "table": 80.0}));
    let (table, _) = run(&command, "", 0);
    let mut rows = table.lines().skip_while(|line| !line.contains("backend bound (%)")).skip(1);
    assert!(rows.next().unwrap().ends_with("table"), "{table}");
}

#[test]
fn a_diff_ranks_code_by_the_slots_behind_a_share() {
    // `math` does more of its usual work, `table` starts to wait, and `copy` waits a larger share of less time.
    let base =
        recording(&[("math", 300, [80, 5, 5, 10]), ("table", 200, [70, 5, 5, 20]), ("copy", 200, [70, 5, 5, 20])]);
    let head =
        recording(&[("math", 900, [80, 5, 5, 10]), ("table", 400, [20, 5, 5, 70]), ("copy", 50, [10, 5, 5, 80])]);
    let [base, head] = [&base, &head].map(|file| file.path().to_str().unwrap());
    let diff =
        common::json_of(["diff", base, head, "--by", "module", "--sort", "backend bound", "--format", "json"], 0);
    assert_eq!(diff["event"], "backend bound slots");
    let change = |row: &Value| {
        (row["module"].as_str().unwrap().to_owned(), row["head"].as_i64().unwrap() - row["base"].as_i64().unwrap())
    };
    let changes: Vec<_> = diff["rows"].as_array().unwrap().iter().map(change).collect();
    assert_eq!(changes, [("table".into(), 1_440_000), ("math".into(), 360_000), ("copy".into(), 0)]);
}
