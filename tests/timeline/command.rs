//! The converting command: where its bytes come from and go to, and how it fails.

use std::fs;
use std::io::{Read, Write};

use flate2::Compression;

use crate::common::testdata;
use crate::folder::Folder;
use crate::fuchsia::{INSTRUCTIONS, MS, buffer, three_samples};
use crate::perf::cycles_at;
use crate::perf_file::{PLAIN, PerfFile, words};
use crate::viewer::View;

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

pub fn zstd(bytes: &[u8]) -> Vec<u8> {
    zstd::encode_all(bytes, 1).unwrap()
}

pub fn small() -> Vec<u8> {
    cycles_at(1..=3).file()
}

#[test]
fn pipes_and_compression_change_nothing() {
    let fuchsia = three_samples(0).bytes().repeat(2);
    let recorded = ["perf/group.data", "perf/pipe.data", "text/per-cpu-intervals.csv"]
        .map(|name| fs::read(testdata(name)).unwrap());
    for plain in recorded.into_iter().chain([fuchsia]) {
        // `--fit` writes what it has held back last, so its bytes have another order.
        let [whole, fitted] =
            ["", " --fit"].map(|fit| Folder::with(&plain).run(&format!("in{fit} --no-symbols -o -"), 0).stdout);
        let (front, back) = plain.split_at(plain.len() / 2);
        for bytes in
            [gzip(&plain), zstd(&plain), gzip(&zstd(&plain)), [gzip(front), gzip(back)].concat(), plain.clone()]
        {
            for (input, expected) in [("in", &whole), ("-", &whole), ("- --fit", &fitted)] {
                let stdin = if input == "in" { &[][..] } else { &bytes };
                assert!(Folder::with(&bytes).pipe(stdin, &format!("{input} --no-symbols -o -"), 0).stdout == *expected);
            }
        }
    }
}

#[test]
fn the_format_follows_the_outputs_name() {
    let folder = Folder::with(small());
    for (flags, name, format) in [
        ("", "in.pftrace", "pftrace"),
        ("--format json", "in.json", "json"),
        ("-o a.perfetto-trace", "a.perfetto-trace", "pftrace"),
        ("-o a.pb.gz", "a.pb.gz", "pftrace"),
        ("-o a.JSON", "a.JSON", "json"),
        ("-o a.json.gz", "a.json.gz", "json"),
        ("-o a.csv", "a.csv", "csv"),
        ("-o b.json --format csv", "b.json", "csv"),
    ] {
        let ran = folder.run(&format!("in {flags}"), 0).says(name);
        // The first of the three samples has no known start.
        let ran = ran.says("note: in: 33% of cycles is not drawn");
        assert!(ran.stdout.is_empty() && ran.stderr.lines().count() == 2, "{}", ran.stderr);
        let mut bytes = folder.read(name);
        if name.ends_with(".gz") {
            flate2::read::GzDecoder::new(&std::mem::take(&mut bytes)[..]).read_to_end(&mut bytes).unwrap();
        }
        assert!(bytes == folder.run(&format!("in -o - --format {format}"), 0).stdout, "{flags}");
    }
    assert_eq!(folder.list().len(), 9);
}

#[test]
fn several_inputs_are_told_apart_by_name() {
    let folder = Folder::new().and("a", small()).and("b", cycles_at([1, 5]).stream());
    for view in folder.views("a b") {
        assert_eq!(["CPU 0 cycles [a]", "CPU 0 cycles [b]"].map(|name| view.curve(name).at(MS)), [10_000.0, 2500.0]);
        assert_eq!(view.samples.len(), 5);
    }
    let folder = folder.and("cut", &small()[..small().len() - 1]);
    folder.run("a cut -o out.json", 3).says("cut: byte");
    folder.run("a missing -o new.json", 2).says("missing");
    assert!(!folder.join("new.json").exists());
}

#[test]
fn align_starts_each_input_at_zero() {
    let folder = Folder::new().and("a", small()).and("b", cycles_at([1001, 1005]).stream());
    folder.run("a b -o out.json", 0).says("--align");
    for view in folder.views("a b --align") {
        assert_eq!(view.curve("CPU 0 cycles [a]").points, [(0, 10_000.0), (2 * MS, 0.0)]);
        assert_eq!(view.curve("CPU 0 cycles [b]").points, [(0, 2500.0), (4 * MS, 0.0)]);
        assert_eq!(view.samples.iter().map(|sample| sample.time / MS).collect::<Vec<_>>(), [0, 1, 2, 0, 4]);
    }
}

#[test]
fn json_keeps_few_rows_above_its_counters() {
    let mut cpu = buffer();
    for time in 1..=3 {
        cpu.time(time).pc(INSTRUCTIONS, 0, 0x1000);
    }
    let recording = cpu.bytes().repeat(40);
    let json = Folder::with(recording).run("in --period 10 -o - --format json", 0).stdout;
    let json: serde_json::Value = serde_json::from_slice(&json).unwrap();
    let samples: Vec<_> = json["traceEvents"].as_array().unwrap().iter().filter(|event| event["ph"] == "i").collect();
    let rows: std::collections::HashSet<_> = samples.iter().map(|event| event["tid"].as_i64()).collect();
    assert_eq!((samples.len(), rows.len()), (120, 11));
    assert_eq!(samples[119]["args"]["on"], "CPU 39");
}

#[test]
fn a_failure_names_its_cause_and_touches_no_file() {
    let folder = Folder::with(small())
        .and("empty", "")
        .and("prose", "Nothing was measured.\n")
        .and("header", &small()[..50])
        .and("idle", buffer().bytes())
        .and("totals", fs::read(testdata("text/repeated.txt")).unwrap())
        .and("out.json", "precious");
    let before = folder.list();
    for (arguments, cause) in [
        ("missing.data", "missing.data: "),
        ("missing", "no command and no file"),
        ("empty", "empty: it is empty"),
        ("-", "standard input: it is empty"),
        ("prose", "prose: "),
        ("header", "header: byte 50"),
        ("idle", "idle: it holds no samples"),
        ("totals", "cpuperf-import tally"),
        ("in --bucket soon", "--bucket"),
        ("in --from 2s --to 1s", "--to"),
        ("in --metric x=nothing/cycles", "nothing"),
        ("in --period 0", "--period"),
    ] {
        for output in ["out.json", "new.pftrace"] {
            assert!(folder.run(&format!("{arguments} -o {output}"), 2).says(cause).stdout.is_empty());
        }
    }
    folder.run("taly in", 2).says("did you mean `tally`?");
    folder.run("convert in", 2).says("give only the recording");
    folder.run("in -o .", 2).says("it is a folder");
    folder.run("in --format json -o new/", 2).says("new/");
    folder.run("tally in -o out.json.zst", 2).says("only gzip");
    folder.run("in -o out.txt", 2).says("--format");
    folder.run("in -o no/folder.json", 2).says("no/folder.json");
    assert_eq!((folder.list(), folder.read("out.json")), (before, b"precious".into()));
}

#[test]
fn an_input_is_never_the_output() {
    let folder =
        Folder::with(three_samples(0).bytes()).and("in.cpspec", r#"{"events": []}"#).and("kallsyms", "1 T a\n");
    fs::hard_link(folder.join("in"), folder.join("link")).unwrap();
    for output in ["in", "./in", "link", "in.cpspec", "kallsyms"] {
        let before = folder.read(output);
        folder.run(&format!("in --kallsyms kallsyms --format json -o {output}"), 2).says("is the input");
        assert_eq!(folder.read(output), before);
    }
}

#[test]
fn a_decompression_bomb_is_refused() {
    // A terabyte of zeros, which would otherwise pass for the unused part of a buffer.
    let four_gigabytes = zstd(&zstd(&vec![0; 16 << 20]).repeat(256));
    let bomb = [zstd(&zstd(&three_samples(0).bytes())), four_gigabytes.repeat(256)].concat();
    Folder::with(bomb).run("in", 3).says("expands more than");
}

#[test]
fn absurd_numbers_of_cpus_cost_nothing() {
    Folder::with(r#"{"num_traces": 1000000, "output_path_prefix": "x"}"#).run("in", 2).says("8192 CPUs");
    Folder::with(buffer().bytes().repeat(10_000)).run("in", 2).says("8192 CPUs");

    let mut perf = cycles_at([1, 2]);
    let list = [&1u32.to_le_bytes()[..], &16u32.to_le_bytes(), b"0-4000000000\0\0\0\0"].concat();
    perf.record(80, 0, &words(&[7, 1_000_000 << 32 | 1_000_000])).record(
        80,
        0,
        &[words(&[13]), list.repeat(2)].concat(),
    );
    perf.cpu = 999_999;
    for view in Folder::with(perf.sample(1, MS, 1, &[]).sample(1, 2 * MS, 1, &[]).stream()).views("in") {
        assert_eq!(view.curve("CPU 999999 cycles").peak(), 1000.0);
    }
}

#[test]
fn each_of_a_crowd_of_threads_keeps_its_count() {
    let mut perf = PerfFile::new(&[PLAIN]);
    for tid in 1..=20_000 {
        perf.tid = tid;
        perf.sample(1, tid * MS, tid, &[]);
    }
    let tally = Folder::with(perf.file()).tally("in --by thread");
    let shares = tally["events"][0]["per_thread"].as_object().unwrap();
    assert!(shares.len() == 20_000 && shares.iter().all(|(tid, share)| *share == tid.parse::<u64>().unwrap()));
}

#[test]
fn every_command_has_examples() {
    let folder = Folder::new();
    let help = folder.run("--help", 0);
    let listed = help.text().lines().skip_while(|line| *line != "Commands:").skip(1);
    let commands = listed.map_while(|line| line.split_whitespace().next()).filter(|name| *name != "help");
    let has_examples =
        |name: &&str| assert!(folder.run(&format!("{name} --help"), 0).text().contains("Examples:"), "{name}");
    assert!(commands.inspect(has_examples).count() >= 10);
}

#[test]
fn a_formula_adds_a_track() {
    let mut perf = PerfFile::new(&[PLAIN]);
    perf.sample(1, MS, 10, &[]).sample(1, 2 * MS, 10, &[]);
    let view = View::of_protobuf(&Folder::with(perf.file()).run("in --metric twice=2*cycles -o -", 0).stdout);
    assert_eq!(view.curve("CPU 0 twice").at(MS), 20.0);
}
