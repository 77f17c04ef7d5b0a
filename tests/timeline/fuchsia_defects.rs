//! What Fuchsia's own importer gets wrong, and we must not.

use serde_json::json;

use crate::folder::{Folder, event, event_names};
use crate::fuchsia::{CYCLES, INSTRUCTIONS, LLC_MISSES, MS, TEMPERATURE, buffer, instructions, spec, three_samples};
use crate::generate_trace::buffer::Buffer;
use crate::viewer::View;

const KERNEL_PC: u64 = 0xffff_ffff_0012_eb73;
const RATE: &str = "CPU 0 instructions_retired";

/// What the kernel writes for samples at 10, 20 and 40 ms, with a period of 100, and a stop at 50 ms.
fn sampled() -> [View; 2] {
    let entries: Vec<[u64; 3]> =
        (0..32).map(|n| [KERNEL_PC + n, 0x1000 + n, [1 << 63, 1 << 16, 0][n.min(2) as usize] | n]).collect();
    let mut cpu = buffer();
    for time in [10, 20, 40] {
        cpu.time(time).pc(INSTRUCTIONS, 0xa000, KERNEL_PC).value(TEMPERATURE, 30 + time);
        cpu.last_branch(INSTRUCTIONS, 0xa000, &entries);
    }
    Folder::with(cpu.time(50).count(INSTRUCTIONS, 7).value(TEMPERATURE, 45).bytes()).views("in --period 100")
}

#[test]
fn last_branch_records_are_kept_with_all_their_entries() {
    for view in sampled() {
        assert_eq!(view.slices_named("LBR").map(|record| record.start / MS).collect::<Vec<_>>(), [10, 20, 40]);
        for record in view.slices_named("LBR") {
            let entries: Vec<&str> = record.arguments["branches"].lines().collect();
            assert_eq!((entries.len(), &record.arguments["aspace"][..]), (32, "0xa000"));
            assert_eq!(entries[..2], ["0xffffffff0012eb73/0x1000/M/0", "0xffffffff0012eb74/0x1001/M/1"]);
            assert_eq!(entries[31], "0xffffffff0012eb92/0x101f/P/31");
        }
    }
}

#[test]
fn pc_samples_have_a_rate_whose_track_is_closed() {
    for view in sampled() {
        assert_eq!(view.curve(RATE).points, [(10 * MS, 10_000.0), (20 * MS, 5000.0), (40 * MS, 700.0), (50 * MS, 0.0)]);
    }
}

#[test]
fn pcs_and_values_have_their_own_times() {
    for view in sampled() {
        assert_eq!(view.samples.iter().map(|sample| sample.time / MS).collect::<Vec<_>>(), [10, 20, 40]);
        let readings = [(10 * MS, 40.0), (20 * MS, 50.0), (40 * MS, 70.0), (50 * MS, 45.0)];
        assert_eq!(view.curve("Package package_temperature").points, readings);
    }
}

#[test]
fn addresses_are_exact_text_and_no_counters() {
    for view in sampled() {
        assert!(view.samples[0].stack[0].contains("0xffffffff0012eb73"), "{:?}", view.samples[0]);
        assert!(view.curves.iter().all(|curve| curve.peak() <= 10_000.0));
    }
}

#[test]
fn a_time_with_an_event_is_a_tick_and_a_pc_without_one_is_not() {
    let mut cpu = buffer();
    cpu.record(1, INSTRUCTIONS, &[10]).record(1, INSTRUCTIONS, &[20]).pc(0, 1, 2).time(30).count(INSTRUCTIONS, 7);
    let folder = Folder::with(cpu.bytes());
    assert_eq!(instructions(&folder.tally("in --period 100"))["total"], 207);
    for view in folder.views("in --period 100") {
        assert_eq!((view.curve(RATE).at(10 * MS), view.samples.len()), (10_000.0, 1));
    }
}

#[test]
fn counts_at_odd_times_are_carried_and_distort_no_interval() {
    let mut cpu = buffer();
    for (time, count) in [(10, 0), (20, 10), (30, 10), (30, 1), (5, 2), (40, 10)] {
        cpu.time(time).count(LLC_MISSES, count);
    }
    let folder = Folder::with(cpu.bytes());
    assert_eq!(event(&folder.tally("in"), "llc_misses")["total"], 33);
    for view in folder.views("in") {
        assert_eq!([15, 25, 35].map(|time| view.curve("CPU 0 llc_misses").at(time * MS)), [1000.0, 1000.0, 1300.0]);
    }
    let only_record = Folder::with(buffer().time(10).count(LLC_MISSES, 9).bytes());
    assert_eq!(event(&only_record.tally("in --measured-from 10ms"), "llc_misses")["total"], 9);
}

#[test]
fn each_of_many_cpus_has_its_own_named_track_in_tally_mode() {
    let buffers = (0..40).flat_map(|cpu| buffer().time(10).count(LLC_MISSES, 100 + cpu).bytes());
    for view in Folder::with(buffers.collect::<Vec<u8>>()).views("in") {
        for cpu in 0..40 {
            assert_eq!(view.curve(&format!("CPU {cpu} llc_misses")).points, [(10 * MS, f64::from(100 + cpu))]);
        }
    }
}

#[test]
fn a_tick_in_tally_mode_is_a_counter_wrap() {
    let folder = Folder::with(buffer().time(10).tick(INSTRUCTIONS).time(20).count(INSTRUCTIONS, 7).bytes())
        .and("in.cpspec", spec(&[("fixed", "instructions_retired", 0)]));
    assert_eq!(instructions(&folder.tally("in"))["total"], (1u64 << 48) + 7);
}

#[test]
fn one_cpus_time_does_not_leak_to_the_next() {
    let mut second = buffer();
    second.tick(INSTRUCTIONS).time(100).tick(INSTRUCTIONS).time(110).count(INSTRUCTIONS, 7);
    let folder = Folder::with([three_samples(0).bytes(), second.bytes()].concat());
    assert_eq!(instructions(&folder.tally("in --period 100"))["per_cpu"]["1"], 207);
    for view in folder.views("in --period 100") {
        assert_eq!(view.curve("CPU 1 instructions_retired").points, [(100 * MS, 700.0), (110 * MS, 0.0)]);
    }
}

#[test]
fn events_with_one_name_stay_apart() {
    let mut cpu = buffer();
    for time in [10, 20] {
        cpu.time(time).count(0x0801, 1).count(LLC_MISSES, 0).count(INSTRUCTIONS, 2);
    }
    let folder = Folder::with(cpu.bytes());
    assert_eq!(event_names(&folder.tally("in")), ["arch/instructions_retired/", "llc_misses", "instructions_retired"]);
    for view in folder.views("in") {
        assert_eq!(["CPU 0 arch/instructions_retired/", RATE].map(|name| view.curve(name).peak()), [100.0, 200.0]);
    }
}

#[test]
fn each_event_has_its_own_period() {
    let folder = Folder::with(buffer().time(10).tick(INSTRUCTIONS).tick(CYCLES).time(20).tick(CYCLES).bytes())
        .and("in.cpspec", spec(&[("fixed", "instructions_retired", 100), ("fixed", "unhalted_core_cycles", 7)]));
    let tally = folder.tally("in");
    assert_eq!([&instructions(&tally)["total"], &event(&tally, "unhalted_core_cycles")["total"]], [100, 14]);
}

#[test]
fn a_full_or_corrupt_buffer_is_incomplete_and_spares_the_next_cpu() {
    let one_sample = || buffer().time(10).tick(INSTRUCTIONS).clone();
    for (first, cause) in [
        (Buffer { is_full: true, ..one_sample() }, "FULL"),
        (one_sample().record(9, 0, &[0]).clone(), "byte 40"),
        (one_sample().record(3, INSTRUCTIONS, &[]).clone(), "byte 40"),
        (one_sample().last_branch(INSTRUCTIONS, 0, &[[0; 3]; 33]).clone(), "byte 40"),
    ] {
        let folder = Folder::with([first.bytes(), three_samples(0).bytes()].concat());
        assert_eq!(instructions(&folder.tally_ending("in --period 100", 3).0)["per_cpu"], json!({"0": 100, "1": 307}));
        folder.run("in --period 100 -o out.json", 3).says(cause).says("INCOMPLETE");
        View::of_json(&folder.read("out.json")).assert_area("instructions_retired", 207.0, cause);
    }
}

#[test]
fn an_unknown_id_is_kept_and_warned_of_once() {
    let folder = Folder::with(buffer().time(10).count(0x1fff, 3).time(20).count(0x1fff, 4).bytes());
    let (tally, said) = folder.tally_ending("in", 0);
    assert_eq!(event(&tally, "event_0x1fff")["total"], 7);
    assert_eq!(said.lines().filter(|line| line.contains("0x1fff")).count(), 1, "{said}");
}

#[test]
fn without_a_clock_frequency_there_are_totals_but_no_rates() {
    let folder = Folder::with(Buffer { ticks_per_second: 0, ..three_samples(0) }.bytes());
    let tally = folder.tally("in --period 100");
    assert_eq!(json!([instructions(&tally)["total"], tally["duration_ns"]]), json!([307, null]));
    folder.run("in --period 100", 2).says("tally");
}
