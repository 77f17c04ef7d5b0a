//! Hand-built Fuchsia recordings.

use serde_json::{Value, json};

use crate::folder::{Folder, event, event_names};
use crate::generate_trace::buffer::Buffer;

pub const MS: u64 = 1_000_000;
/// Ids of the revision 5+11.
pub const INSTRUCTIONS: u16 = 0x1001;
pub const CYCLES: u16 = 0x1002;
pub const LLC_MISSES: u16 = 0x0804;
pub const BYTES_READ: u16 = 0x2000;
pub const TEMPERATURE: u16 = 0x201c;
const ARM64: u16 = 2;

/// A buffer whose ticks are milliseconds.
pub fn buffer() -> Buffer {
    Buffer::new(1000)
}

impl Buffer {
    pub fn tick(&mut self, event: u16) -> &mut Self {
        self.record(2, event, &[])
    }
}

/// Three samples of instructions, and 7 more at the stop, 10 ms apart from `start` on.
pub fn three_samples(start: u64) -> Buffer {
    let mut buffer = buffer();
    for sample in 0..3 {
        buffer.time(start + 10 * sample).tick(INSTRUCTIONS);
    }
    buffer.time(start + 30).count(INSTRUCTIONS, 7);
    buffer
}

/// A `.cpspec` of these groups, names and rates.
pub fn spec(events: &[(&str, &str, u64)]) -> String {
    let entry = |&(group, name, rate): &(_, _, _)| json!({"group_name": group, "event_name": name, "rate": rate});
    json!({"events": events.iter().map(entry).collect::<Vec<_>>()}).to_string()
}

fn instructions_spec(rate: u64) -> String {
    spec(&[("fixed", "instructions_retired", rate)])
}

pub fn instructions(tally: &Value) -> &Value {
    event(tally, "instructions_retired")
}

/// Two iterations on two CPUs.
fn session() -> Folder {
    let session = r#"{"num_iterations": 2, "num_traces": 2, /* on the device */ "output_path_prefix": "/data/run"}"#;
    let folder = Folder::new().and("a.cpsession", session).and("run.cpspec", instructions_spec(100));
    [(0, 0), (0, 1), (1, 0), (1, 1)].into_iter().fold(folder, |folder, (iteration, cpu)| {
        folder.and(&format!("run.{iteration}.{cpu}.cpuperf"), three_samples(100 + 1000 * iteration).bytes())
    })
}

#[test]
fn dump_prints_all_six_record_types_as_fuchsia_does() {
    let mut first = buffer();
    first.time(5).tick(0x801).count(0x802, 6).value(0x101c, 7).pc(0x801, 0xa0, 0xb0).last_branch(
        0x801,
        0xa0,
        &[[1, 2, 3]; 2],
    );
    let folder = Folder::with([first.bytes(), buffer().bytes(), buffer().time(9).bytes()].concat());
    let expected = "\nIteration 0\n==============\n\nTrace 0\n--------\n\
        0018: Time: 5\n\
        0024: Tick: Event 0x801\n\
        0028: Count: Event 0x802, 6\n\
        0034: Value: Event 0x101c, 7\n\
        0040: PC: Event 0x801, aspace 0xa0, pc 0xb0\n\
        0054: LastBranch: Event 0x801, aspace 0xa0, 2 branches\n\
        \nTrace 2\n--------\n0018: Time: 9\n\n";
    assert_eq!(folder.run("dump in", 0).text(), expected);
}

#[test]
fn the_period_comes_from_a_flag_or_a_spec() {
    let folder = Folder::with(three_samples(0).bytes())
        .and("in.cpspec", format!("// Real ones have comments.\n{}", instructions_spec(100)))
        .and("other.txt", instructions_spec(200));
    for (flags, total) in [
        ("", 307),
        ("--spec other.txt", 607),
        ("--period 1000", 3007),
        ("--period 1000 --period instructions_retired=10", 37),
    ] {
        let tally = folder.tally(&format!("in {flags}"));
        assert_eq!([&instructions(&tally)["total"], &instructions(&tally)["samples"]], [total, 3], "{flags}");
    }
    folder.run("tally in --period cycles=5", 2).says("instructions_retired");
    folder.run("tally in --spec missing", 2).says("missing");
    folder.and("in.cpspec", "{").run("tally in", 2).says("in.cpspec");
}

#[test]
fn no_period_is_invented() {
    let folder = Folder::with(three_samples(0).bytes()).and("unrelated.cpspec", spec(&[("arch", "llc_misses", 5)]));
    let (tally, said) = folder.tally_ending("in", 0);
    assert_eq!([&instructions(&tally)["total"], &instructions(&tally)["samples"]], [&Value::Null, &json!(3)]);
    assert!(said.contains("--period"), "{said}");
    for view in folder.views("in") {
        let curve = view.curve("CPU 0 instructions_retired");
        assert_eq!((&curve.unit[..], curve.at(0), curve.at(19 * MS)), ("samples/s", 100.0, 100.0));
    }
}

#[test]
fn the_id_revision_is_told_from_the_content_or_the_override() {
    let stop = |ids: &[u16]| ids.iter().fold(buffer().time(1), |buffer, &id| buffer.count(id, 5)).bytes();
    for (case, buffers, flags, names, warns) in [
        ("an id of 6+10 only", vec![stop(&[0x0404, 0x0802])], "", &["llc_misses", "unhalted_core_cycles"][..], false),
        ("an id of 5+11 only", vec![stop(&[0x0802, 0x0804])], "", &["unhalted_reference_cycles", "llc_misses"], false),
        ("on every CPU", vec![stop(&[0x1002]), stop(&[0x1002])], "", &["unhalted_core_cycles"], false),
        (
            "on CPU 0 alone",
            vec![stop(&[0x0801, 0x1002]), stop(&[0x0801])],
            "",
            &["instructions_retired", "memory_gt_requests"],
            false,
        ),
        ("by the spec", vec![stop(&[0x0803])], "--spec spec", &["llc_references"], false),
        ("undecided", vec![stop(&[0x0803])], "", &["unhalted_reference_cycles"], true),
        ("one name in both", vec![stop(&[0x0801])], "", &["instructions_retired"], false),
        ("overridden", vec![stop(&[0x0803])], "--id-revision 5+11", &["llc_references"], false),
        ("overridden", vec![stop(&[0x1002])], "--id-revision 6+10", &["memory_gt_requests"], false),
    ] {
        let folder = Folder::with(buffers.concat()).and("spec", spec(&[("arch", "llc_references", 0)]));
        let (tally, said) = folder.tally_ending(&format!("in {flags}"), 0);
        assert_eq!((&event_names(&tally)[..], said.contains("--id-revision")), (names, warns), "{case}");
    }
}

#[test]
fn arm64_has_its_own_events() {
    for (instructions, cycles) in [(0x0409, 0x0801), (0x0809, 0x1001)] {
        let mut stop = Buffer { arch: ARM64, ..buffer() };
        let tally = Folder::with(stop.time(1).count(instructions, 300).count(cycles, 200).bytes()).tally("in");
        assert_eq!(event_names(&tally), ["inst_retired", "cycle_counter"]);
        assert_eq!(json!([tally["metrics"][0]["name"], tally["metrics"][0]["value"]]), json!(["IPC", 1.5]));
    }
}

#[test]
fn tally_mode_has_no_duration_unless_its_start_is_given() {
    let stop = |count| buffer().time(3000).count(INSTRUCTIONS, count).bytes();
    let folder = Folder::with([stop(500), stop(0)].concat());
    let tally = folder.tally("in");
    assert_eq!([&tally["duration_ns"], &instructions(&tally)["per_cpu"]], [&Value::Null, &json!({"0": 500, "1": 0})]);
    for view in folder.views("in") {
        assert!(view.curves.iter().all(|curve| !curve.is_rate()));
        assert_eq!(view.curve("All instructions_retired").points, [(3000 * MS, 500.0)]);
    }
    for view in folder.views("in --measured-from 1s") {
        assert_eq!(view.curve("CPU 0 instructions_retired").points, [(1000 * MS, 250.0), (3000 * MS, 0.0)]);
    }
}

#[test]
fn followers_give_exact_ratios_and_package_events_their_own_tracks() {
    let mut cpu = buffer();
    for (time, cycles) in [(10, 999), (20, 500), (30, 2000)] {
        cpu.time(time).tick(INSTRUCTIONS).count(CYCLES, cycles).count(BYTES_READ, 640);
    }
    let folder = Folder::with(cpu.time(40).count(INSTRUCTIONS, 100).count(CYCLES, 400).count(BYTES_READ, 64).bytes());
    for view in folder.views("in --period 1000") {
        assert_eq!(view.curve("CPU 0 IPC").points, [(10 * MS, 2.0), (20 * MS, 0.5), (30 * MS, 0.25), (40 * MS, 0.0)]);
        let memory = view.curve("Package memory_bytes_read");
        assert_eq!((&memory.unit[..], memory.at(10 * MS)), ("bytes/s", 64_000.0));
    }
}

#[test]
fn iterations_are_runs_with_nothing_drawn_between_them() {
    let folder = session();
    for input in ["a.cpsession", ".", "run.1.1.cpuperf run.0.0.cpuperf run.1.0.cpuperf run.0.1.cpuperf"] {
        for view in folder.views(input) {
            let curve = view.curve("CPU 1 instructions_retired");
            assert_eq!([110, 500, 1110].map(|time| curve.at(time * MS)), [10_000.0, 0.0, 10_000.0], "{input}");
            view.assert_area("instructions_retired", 4.0 * 207.0, input);
        }
    }
    let tally = folder.tally("a.cpsession");
    assert_eq!(tally["duration_ns"], 60 * MS);
    let figures = ["total", "undrawn", "runs", "per_cpu"].map(|key| &instructions(&tally)[key]);
    assert_eq!(json!(figures), json!([1228, 400, [614, 614], {"0": 614, "1": 614}]));
}

#[test]
fn a_lone_buffer_has_the_cpu_that_its_name_gives() {
    assert_eq!(instructions(&session().tally("run.1.1.cpuperf"))["per_cpu"], json!({"1": 307}));
}

#[test]
fn a_copy_of_a_buffer_counts_once_and_a_gap_is_told() {
    let folder = session();
    std::fs::copy(folder.join("run.0.1.cpuperf"), folder.join("run.0.1.cpuperf.gz")).unwrap();
    let (tally, said) = folder.tally_ending("run.0.0.cpuperf run.0.1.cpuperf.gz run.0.1.cpuperf", 0);
    assert_eq!(instructions(&tally)["total"], 614);
    assert!(said.contains("run.0.1.cpuperf.gz is left out") && !said.contains("no file"), "{said}");
    folder.run("tally run.0.0.cpuperf run.0.1.cpuperf run.1.1.cpuperf", 0).says("CPU 0 in iteration 1");
}

#[test]
fn a_selection_by_what_was_not_recorded_says_so() {
    session().run("tally a.cpsession --thread 1", 2).says("name no thread");
}

#[test]
fn a_missing_or_empty_buffer_file_spares_the_others() {
    let folder = session().and("run.1.0.cpuperf", "");
    std::fs::remove_file(folder.join("run.0.0.cpuperf")).unwrap();
    let (tally, said) = folder.tally_ending("a.cpsession", 3);
    assert_eq!(instructions(&tally)["per_cpu"], json!({"1": 614}));
    assert!(said.contains("run.0.0.cpuperf") && said.contains("run.1.0.cpuperf"), "{said}");
    Folder::with(folder.read("a.cpsession")).run("in", 2).says("run.0.0.cpuperf");
}

#[test]
fn bytes_past_the_capture_are_ignored() {
    let whole = [three_samples(0).bytes(), vec![0; 4000]].concat();
    let tally = Folder::with(whole.repeat(2)).tally("in --period 100");
    assert_eq!(instructions(&tally)["per_cpu"], json!({"0": 307, "1": 307}));
}

#[test]
fn real_tick_counts_do_not_overflow() {
    let (frequency, start) = (2_304_000_000, 2_304_000_000 * 1_000_000);
    let mut cpu = Buffer::new(frequency);
    cpu.time(start).tick(INSTRUCTIONS).time(start + frequency / 2).count(INSTRUCTIONS, 50);
    let [view, _] = Folder::with(cpu.bytes()).views("in --period 100");
    let start = 1_000_000_000 * MS;
    assert_eq!(view.curve("CPU 0 instructions_retired").points, [(start, 100.0), (start + 500 * MS, 0.0)]);
}

#[test]
fn fuchsia_json_adds_the_object_that_its_consumers_expect() {
    let mut cpu = buffer();
    cpu.time(777).pc(INSTRUCTIONS, 4096, 1).last_branch(INSTRUCTIONS, 4096, &[[u64::MAX, 32, 1 << 63 | 1]]);
    let folder = Folder::with([buffer().bytes(), cpu.bytes()].concat());
    let convert =
        |flags: &str| serde_json::from_slice::<Value>(&folder.run(&format!("in -o - {flags}"), 0).stdout).unwrap();
    let branch = json!({"from": u64::MAX, "to": 32, "info": 1u64 << 63 | 1});
    let record = json!({"cpu": 1, "aspace": 4096, "event_time": 777, "branches": [branch]});
    assert_eq!(convert("--fuchsia-json")["lastBranch"], json!({"records": [record]}));
    assert!(convert("--format json").get("lastBranch").is_none());
    folder.run("in --fuchsia-json -o out.pftrace", 2).says("JSON");
}

#[test]
fn a_wild_first_time_is_not_the_beginning() {
    let mut cpu = buffer();
    cpu.time(50_000).tick(INSTRUCTIONS).records.extend(three_samples(100).records);
    let tally = Folder::with(cpu.bytes()).tally("in --period 100 --from 10ms --to 20ms");
    assert_eq!(instructions(&tally)["total"], 100);
}

#[test]
fn a_time_far_before_or_after_all_others_does_not_stretch_the_recording() {
    const START: u64 = 500_000_000;
    // The longer buffer is not surveyed whole at first.
    for samples in [20, 30_000] {
        let last = samples - 1;
        for (position, wild) in [(0, 7), (1, 7), (last, START + (1 << 40))] {
            let mut cpu = buffer();
            for sample in 0..samples {
                cpu.time(if sample == position { wild } else { START + sample }).tick(INSTRUCTIONS);
            }
            let (tally, said) = Folder::with(cpu.bytes()).tally_ending("in --period 100", 0);
            let duration = tally["duration_ns"].as_u64().unwrap();
            assert!(((last - 2) * MS..=last * MS).contains(&duration), "{position}: {duration}");
            assert!(said.contains("1 wild timestamp"), "{position}: {said}");
            assert_eq!(instructions(&tally)["total"], 100 * samples);
        }
    }
}

#[test]
fn cpus_that_stop_together_after_idle_hours_are_believed() {
    let mut cpu = buffer();
    for time in 0..10 {
        cpu.time(time).tick(INSTRUCTIONS);
    }
    cpu.time(7_200_000).count(INSTRUCTIONS, 7);
    let (tally, said) = Folder::with([cpu.bytes(), cpu.bytes()].concat()).tally_ending("in --period 100", 0);
    assert!(tally["duration_ns"] == 7_200_000 * MS && !said.contains("wild"), "{tally} {said}");
}
