//! Writes small perf.data files, since no machine here records branches or load latencies.

use std::ffi::OsStr;
use std::path::Path;

use serde_json::Value;

use crate::common;

pub const PID: u32 = 100;
/// Values of `branch_sample_type`.
pub const ANY: u64 = 1 << 3;
pub const CALLS: u64 = 1 << 4;
pub const CALL_STACK: u64 = 1 << 11;

/// A taken branch: from, to, the cycles since the one before, and whether it was mispredicted.
pub type Taken = (u64, u64, u64, Option<bool>);

pub struct Recording {
    branch_type: u64,
    data: Vec<u8>,
    time: u64,
    pub pid: u32,
    pub cpu: u64,
}

fn words(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

impl Recording {
    pub fn new(branch_type: u64) -> Self {
        Recording { branch_type, data: Vec::new(), time: 1_000_000_000, pid: PID, cpu: 0 }
    }

    fn task(&self) -> u64 {
        u64::from(self.pid) << 32 | u64::from(self.pid)
    }

    /// Appends a record of user code.
    fn push(&mut self, kind: u64, body: &[u8]) {
        self.data.extend(words(&[kind | 2 << 32 | (body.len() as u64 + 8) << 48]));
        self.data.extend(body);
    }

    fn push_named(&mut self, kind: u64, fields: &[u64], name: &str) {
        let mut body = [words(&[self.task()]), words(fields), name.into()].concat();
        body.resize((body.len() + 1).next_multiple_of(8), 0);
        body.extend(words(&[self.task(), self.time, self.cpu]));
        self.push(kind, &body);
    }

    pub fn name(&mut self, name: &str) {
        self.push_named(3, &[], name);
    }

    pub fn map(&mut self, start: u64, length: u64, file_offset: u64, path: &str) {
        self.push_named(1, &[start, length, file_offset], path);
    }

    /// Adds a sample, 1 ms after the last. `history` is in the order of execution.
    pub fn sample(&mut self, pc: u64, address: u64, weight: u64, history: &[Taken]) {
        self.time += 1_000_000;
        let mut body = vec![pc, self.task(), self.time, address, self.cpu, 1_000_000, history.len() as u64];
        for &(from, to, cycles, missed) in history.iter().rev() {
            body.extend([from, to, cycles << 4 | missed.map_or(0, |missed| if missed { 1 } else { 2 })]);
        }
        body.push(weight);
        self.push(9, &words(&body));
    }

    pub fn branches(&mut self, history: &[Taken]) {
        self.sample(history.last().map_or(0, |taken| taken.1), 0, 0, history);
    }

    pub fn bytes(&self) -> Vec<u8> {
        // IP, TID, TIME, ADDR, CPU, PERIOD, BRANCH_STACK and WEIGHT of `cycles`, with sample_id_all.
        let sample_type = 0b1111 | 1 << 7 | 1 << 8 | 1 << 11 | 1 << 14;
        let attr = words(&[80 << 32, 0, 1_000_000, sample_type, 0, 1 << 18, 0, 0, 0, self.branch_type, 0, 0]);
        let (header, attr_size) = (104, attr.len() as u64);
        let sections = [header, attr_size, header, attr_size, header + attr_size, self.data.len() as u64];
        [b"PERFILE2".into(), words(&sections), words(&[0; 6]), attr, self.data.clone()].concat()
    }

    /// Its bytes, with one optional section of the header.
    pub fn with_feature(&self, id: usize, section: &[u8]) -> Vec<u8> {
        let mut bytes = self.bytes();
        bytes[72 + id / 8] |= 1 << (id % 8);
        let place = words(&[bytes.len() as u64 + 16, section.len() as u64]);
        [&bytes, &place, section].concat()
    }

    /// Runs a command on it, which reads it from standard input.
    pub fn run(&self, command: &str, flags: &[&str]) -> assert_cmd::assert::Assert {
        common::cpuperf().args([command, "-"]).args(flags).write_stdin(self.bytes()).assert()
    }

    /// The command's JSON report, which must fit its schema.
    pub fn report(&self, command: &str, flags: &[&str]) -> Value {
        let assert = self.run(command, &[flags, &["--format", "json"]].concat()).success();
        valid(command, serde_json::from_slice(&assert.get_output().stdout).unwrap())
    }

    /// Checks that the command ends with status 2, says `cause`, and prints no result.
    pub fn refuses(&self, command: &str, flags: &[&str], cause: &str) {
        let assert = self.run(command, flags).code(2).stdout("");
        let said = String::from_utf8_lossy(&assert.get_output().stderr);
        assert!(said.contains(cause), "{flags:?}: {said}");
    }
}

/// The JSON report of a file, which must fit its schema.
pub fn report_of(command: &str, input: &Path, flags: &[&str]) -> Value {
    let args = [command.as_ref(), input.as_os_str()].into_iter();
    valid(command, common::json_of(args.chain(flags.iter().chain(&["--format", "json"]).map(OsStr::new)), 0))
}

fn valid(command: &str, report: Value) -> Value {
    let schema = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("schemas/{command}-1.schema.json"));
    let schema = serde_json::from_slice(&std::fs::read(schema).unwrap()).unwrap();
    jsonschema::validate(&schema, &report).unwrap();
    report
}

/// Some fields of each row of a list.
pub fn columns(rows: &Value, fields: &[&str]) -> Value {
    let row = |row: &Value| fields.iter().map(|field| row.pointer(&format!("/{field}")).cloned()).collect::<Value>();
    rows.as_array().unwrap().iter().map(row).collect()
}

/// An interpreter whose dispatch mispredicts, and whose loads miss the cache now and then.
fn interpreter() -> Recording {
    let mut recording = Recording::new(ANY);
    recording.name("interpreter");
    recording.map(0x40_1000, 0x1000, 0, "//anon");
    let (add, load, jump) = ((0x40_1100, 0x40_110c), (0x40_1140, 0x40_1158), (0x40_1180, 0x40_1187));
    let mut state = 1u64;
    let mut random = |below: u64| {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (state >> 33) % below
    };
    for _ in 0..40 {
        let mut history = Vec::new();
        for _ in 0..5 {
            let handler = [add, add, add, load, load, jump][random(6) as usize];
            let missed = handler != add && random(3) > 0;
            let cycles = if handler == load { [5, 5, 6, 40][random(4) as usize] } else { 1 } + 14 * u64::from(missed);
            history.push((0x40_1024, handler.0, 2, Some(missed)));
            history.push((handler.1, 0x40_1030, cycles, Some(false)));
            history.push((0x40_1038, 0x40_1010, 1, Some(false)));
        }
        let is_cold = random(5) == 0;
        let address = if is_cold { 0x7f00_0010_0000 + 0x1040 * random(64) } else { 0x7f00_0000_0000 + 8 * random(16) };
        recording.sample(0x40_1148, address, if is_cold { 150 + random(200) } else { 5 + random(2) }, &history);
    }
    recording
}

#[test]
fn the_example_recording_is_what_its_generator_makes() {
    let path = common::testdata("code/interpreter.data");
    if std::env::var_os("UPDATE_TESTDATA").is_some() {
        std::fs::write(&path, interpreter().bytes()).unwrap();
    }
    assert!(std::fs::read(path).unwrap() == interpreter().bytes());
}
