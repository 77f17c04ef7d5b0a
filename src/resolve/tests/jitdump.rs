//! Generated code over time. The files are written from perf's `jitdump-specification.txt`.

use rand::{Rng, SeedableRng};

use super::*;

const V8: u32 = 0xdead_beef;
const CODE: u64 = 0x7000;

fn header(padding: u32) -> Vec<u8> {
    [0x4a69_5444, 1, 40, 62, padding, 1, 0, 0, 0, 0].into_iter().flat_map(u32::to_le_bytes).collect()
}

fn record(kind: u64, time: u64, words: &[u64], rest: &[u8]) -> Vec<u8> {
    let size = (16 + 8 * words.len() + rest.len()) as u64;
    [kind | size << 32, time].iter().chain(words).flat_map(|word| word.to_le_bytes()).chain(rest.to_vec()).collect()
}

/// A function of 16 bytes, whose number is its time.
fn load(time: u64, address: u64, name: &str) -> Vec<u8> {
    record(0, time, &[0, address, address, 16, time], &[name.as_bytes(), &[0; 17]].concat())
}

fn lines(function: u64, entries: &[(u64, u64, &[u8])]) -> Vec<u8> {
    let entry =
        |&(address, line, file): &(u64, u64, &[u8])| [&address.to_le_bytes(), &line.to_le_bytes(), file, &[0]].concat();
    record(2, 0, &[function, entries.len() as u64], &entries.iter().flat_map(entry).collect::<Vec<_>>())
}

/// A resolver in whose process 5 a compiler has logged `dump`.
fn with_dump(dump: &[u8]) -> Resolver {
    let root = tempfile::tempdir().unwrap();
    std::fs::write(root.path().join("jit-1.dump"), dump).unwrap();
    let mut resolver = resolver(|options| options.symfs = Some(root.path().into()));
    resolver.observe(&Record::About(&About { format: Format::PerfData, clock_id: Some(1), ..About::default() }));
    map(&mut resolver, Some(5), [0x1000, 0x1000, 0], "/work/jit-1.dump", &[]);
    map(&mut resolver, Some(5), [CODE, 0x1000, CODE], "//anon", &[]);
    resolver
}

/// The function of a sample, and its source line.
fn sampled(resolver: &mut Resolver, pid: i32, time: u64, pc: u64) -> String {
    let origin = Origin::of_task(Task { pid, tid: pid }, Some(time));
    let sample = Sample { pc, mode: Mode::User, ..Sample::default() };
    let stack = resolver.record(&Record::Counts(&origin, &[], Some(&sample))).samples[0].stack;
    let table = resolver.table();
    let frame = table.calls(stack).next().unwrap();
    let line = table.frame(frame).line.map(|line| format!(" {}:{}", table.file(line.file), line.number));
    table.label(frame).into_owned() + &line.unwrap_or_default()
}

#[test]
fn an_address_has_the_name_that_held_at_the_samples_time() {
    let moved = record(1, 300, &[0, CODE + 32, CODE, CODE + 32, 16, 100], &[]);
    let mut resolver = with_dump(&[header(0), load(100, CODE, "old"), load(200, CODE + 8, "new"), moved].concat());
    assert_eq!(sampled(&mut resolver, 5, 99, CODE + 9), "[jit]+0x7009");
    assert_eq!(sampled(&mut resolver, 5, 100, CODE + 9), "old");
    resolver.observe(&Record::Fork {
        parent: Task { pid: 5, tid: 5 },
        child: Task { pid: 6, tid: 6 },
        time: Some(150),
    });
    assert_eq!(sampled(&mut resolver, 5, 199, CODE + 9), "old");
    assert_eq!(sampled(&mut resolver, 5, 200, CODE + 9), "new");
    assert_eq!(sampled(&mut resolver, 6, 201, CODE + 9), "old", "a child keeps the code that it inherited");
    assert_eq!(sampled(&mut resolver, 5, 300, CODE + 33), "old");
    let location = resolver.spaces.locate(&resolver.spaces.view(Some(5)), Mode::User, CODE + 33);
    assert_eq!(resolver.spaces.address(location), Address(CODE + 33));
    assert_eq!(notes(&resolver), "");
}

#[test]
fn lines_are_read_with_the_shift_that_v8_adds() {
    for (padding, shift) in [(0, 0), (V8, 0x40)] {
        let table = lines(CODE, &[(CODE + shift + 2, 7, b"app.js"), (CODE + shift + 8, 9, b"\xff")]);
        let mut resolver = with_dump(&[header(padding), table, load(1, CODE, "f"), load(2, CODE, "g")].concat());
        let frames = [1, 2, 7, 8].map(|offset| sampled(&mut resolver, 5, 1, CODE + offset));
        assert_eq!(frames, ["f", "f app.js:7", "f app.js:7", "f app.js:9"]);
        assert_eq!(sampled(&mut resolver, 5, 2, CODE + 8), "g");
    }
}

#[test]
fn v8s_baseline_code_has_no_lines() {
    let mut resolver =
        with_dump(&[header(V8), lines(CODE, &[(CODE + 0x40, 7, b"a.js")]), load(1, CODE, "JS:^f")].concat());
    assert_eq!(sampled(&mut resolver, 5, 1, CODE), "JS:^f");
}

#[test]
fn a_path_that_v8_wrote_from_freed_memory_is_taken_from_the_functions_name() {
    let (own, other) = (b"\x9a\x82\0\0\0\0\0\0\x9b.js", b"\x9a\x82\0\0\0\0\0\0\x9bother.js");
    let table = lines(CODE, &[(CODE + 0x40, 7, own), (CODE + 0x44, 8, other), (CODE + 0x48, 9, own)]);
    let mut resolver = with_dump(&[header(V8), table, load(1, CODE, "f /app/main.js:1:2")].concat());
    let lines = [0, 4, 8].map(|offset| sampled(&mut resolver, 5, 1, CODE + offset).replace("f /app/main.js:1:2", ""));
    assert_eq!(lines, [" /app/main.js:7", "", " /app/main.js:9"]);
}

#[test]
fn a_damaged_file_keeps_the_functions_before_the_damage() {
    let table = lines(CODE, &[(CODE, 7, b"app.js")]);
    let whole = [header(0), table, load(1, CODE, "f"), load(2, CODE + 16, "g")].concat();
    let mut resolver = with_dump(&whole[..whole.len() - 30]);
    assert_eq!([0, 16].map(|offset| sampled(&mut resolver, 5, 9, CODE + offset)), ["f app.js:7", "[jit]+0x7010"]);
    assert!(notes(&resolver).contains("damaged"));

    let (mut random, mut results) = (rand::rngs::StdRng::seed_from_u64(1), std::collections::HashSet::new());
    for _ in 0..200 {
        let (mut bytes, at) = (whole.clone(), random.random_range(0..whole.len() - 8));
        bytes[at..][..random.random_range(1..=8)].fill([0, 0xff, random.random()][random.random_range(0..3)]);
        results.insert(sampled(&mut with_dump(&bytes), 5, 9, CODE));
    }
    assert!(results.len() > 3, "the damage must reach the records");
}
