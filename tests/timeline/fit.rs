//! `--fit` shrinks a trace that would be slow to open, and keeps its totals and shares.

use std::collections::{HashMap, HashSet};

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::common::packets_of;
use crate::folder::Folder;
use crate::fuchsia::MS;
use crate::perf_file::{Attr, CALLCHAIN, PC, PLAIN, PerfFile, READ, words};
use crate::viewer::View;

/// Adds a sample of cycles or instructions in a process of one thread.
fn sample(perf: &mut PerfFile, id: u64, pid: u64, time: u64, period: u64, rest: &[u64]) {
    let body = [words(&[id, PC, pid << 32 | pid, time, perf.cpu, period]), words(rest)].concat();
    perf.record(9, 2, &body);
}

/// A trace's samples as their process, their weight and their followers' weights, in the order of [`View::samples`].
fn weights(trace: &[u8]) -> Vec<(u32, u64, Vec<u64>)> {
    let samples = packets_of(trace).into_iter().filter(|packet| packet.has_perf_sample());
    let samples = samples.map(|mut packet| packet.take_perf_sample());
    samples.map(|sample| (sample.pid(), sample.timebase_count(), sample.follower_counts)).collect()
}

#[test]
fn a_small_recording_loses_nothing() {
    let mut perf = PerfFile::new(&[PLAIN, PLAIN]);
    for number in 0..2000 {
        perf.cpu = number % 3;
        perf.sample(1 + number % 2, (number + 1) * MS, 10 + number % 7, &[]);
    }
    let folder = Folder::with(perf.file());
    let [plain, fitted] = ["in", "in --fit"].map(|arguments| {
        let [mut view, _] = folder.views(arguments);
        view.samples.sort_by_key(|sample| sample.time);
        view.curves.sort_by(|a, b| a.name.cmp(&b.name));
        (view.samples, view.curves)
    });
    assert_eq!(plain, fitted);
    assert!(!folder.run("in --fit", 0).stderr.contains("--fit"));
}

#[test]
fn totals_are_exact_and_shares_within_half_a_point() {
    let mut perf = PerfFile::new(&[Attr { fields: CALLCHAIN, ..PLAIN }; 2]);
    let (mut random, mut costs, mut total) = (StdRng::seed_from_u64(2), HashMap::<String, u64>::new(), 0);
    for number in 0..260_000 {
        perf.cpu = number % 4;
        // Half of the cost is under one caller, and the sampled addresses have shares from 25% down.
        let (pc, caller) = (128 << random.random_range(1..1024u64).ilog2(), 0x5001 + random.random_range(0..2));
        let (pc, period): (u64, u64) =
            (pc + 64 * random.random_range(0..2), [900, 1100, 4000][random.random_range(0..3)]);
        // The CPUs pause for a second, a third of the way in.
        let time = MS + number * 10_000 + if number > 86_000 { 1000 * MS } else { 0 };
        perf.sample(1, time, period, &[2, pc, caller]);
        [pc, caller - 1].into_iter().for_each(|address| *costs.entry(format!("{address:#x}")).or_default() += period);
        total += period;
        if number % 26_000 == 0 {
            perf.sample(2, time, 7, &[1, 0x9000]);
        }
        if number.is_multiple_of(5000) {
            perf.end_round();
        }
    }
    let folder = Folder::with(perf.file());
    let ran = folder.run("in --fit -o - --format pftrace", 0).says("of 260,010 samples").says("--from");
    let (view, weights) = (View::of_protobuf(&ran.stdout), weights(&ran.stdout));
    assert!(view.samples.len() < 26_000 && view.points() < 100_000, "{} {}", view.samples.len(), view.points());
    view.assert_areas(&folder.tally_ending("in", 0).0, "the fitted trace");

    let samples = || view.samples.iter().zip(&weights).map(|(sample, (_, weight, _))| (sample, *weight));
    let (rare, frequent): (Vec<_>, Vec<_>) = samples().partition(|(sample, _)| sample.stack == ["0x9000"]);
    assert_eq!(Vec::from_iter(rare.iter().map(|(_, weight)| *weight)), [7; 10]);
    assert_eq!(frequent.iter().map(|(_, weight)| weight).sum::<u64>(), total);
    for (frame, cost) in costs {
        let kept: u64 =
            frequent.iter().filter(|(sample, _)| sample.stack.contains(&frame)).map(|(_, weight)| weight).sum();
        assert!(kept.abs_diff(cost) < total / 200, "{frame}: {kept} for {cost}");
    }
    let mut by_half_and_cpu = [[0usize; 4]; 2];
    for (sample, _) in &frequent {
        by_half_and_cpu[usize::from(sample.time > 2300 * MS)][(sample.time / 10_000 % 4) as usize] += 1;
    }
    let even = frequent.len() / 8;
    assert!(by_half_and_cpu.as_flattened().iter().all(|kept| kept.abs_diff(even) < even / 10), "{by_half_and_cpu:?}");
    let cpu = view.curve("CPU 1 cycles");
    assert!(cpu.at(1500 * MS) * 1000.0 < cpu.at(500 * MS), "the pause must stay");
}

#[test]
fn a_rare_member_of_a_group_stays_where_it_occurred() {
    let group_with_ids = 1 << 2 | 1 << 3;
    let mut perf = PerfFile::new(&[Attr { fields: READ | CALLCHAIN, read_format: group_with_ids, ..PLAIN }; 2]);
    for number in 1..=60_000 {
        let pc = if number % 2000 == 0 { 0x9000 } else { PC };
        perf.sample(1, number * MS, 0, &[2, number * 1000, 1, number / 2000, 2, 1, pc]);
    }
    let trace = Folder::with(perf.file()).run("in --fit -o - --format pftrace", 0).says("of 60,000 samples").stdout;
    let (view, weights) = (View::of_protobuf(&trace), weights(&trace));
    let with_member = view.samples.iter().zip(&weights).filter(|(_, (.., followers))| followers[0] > 0);
    let with_member: Vec<_> =
        with_member.map(|(sample, (.., followers))| (&sample.stack[0][..], followers[0])).collect();
    assert_eq!(with_member, [("0x9000", 1); 30]);
    assert_eq!(weights.iter().map(|(_, weight, _)| weight).sum::<u64>(), 60_000_000);
}

#[test]
fn small_processes_are_folded_and_a_busy_one_is_not() {
    let mut perf = PerfFile::new(&[PLAIN]);
    for number in 0..20_000 {
        sample(
            &mut perf,
            1,
            if number % 5 == 0 { 9 } else { 1000 + number / 5 * 2 + number % 2 },
            (number + 1) * MS,
            10,
            &[],
        );
    }
    let folder = Folder::with(perf.file());
    folder.run("in --by process", 0).says("add --fit");
    let ran = folder.run("in --by process --fit -o - --format pftrace", 0).says("7,901 small processes");
    let (view, weights) = (View::of_protobuf(&ran.stdout), weights(&ran.stdout));
    let processes: HashSet<u32> = weights.iter().map(|(pid, ..)| *pid).collect();
    assert!(processes.len() == 101 && processes.contains(&9) && !ran.stderr.contains("too big"), "{}", ran.stderr);
    assert_eq!(weights.iter().map(|(_, weight, _)| weight).sum::<u64>(), 200_000);
    assert!(view.curves.len() < 210 && view.curve("Process 9 cycles").area() > 39_000.0);
    view.assert_areas(&folder.tally_ending("in --by process", 0).0, "the folded trace");
}

#[test]
#[cfg(unix)]
fn json_keeps_fewer_samples_where_their_stacks_are_long() {
    // JSON spells each stack out, so deep ones with long names make 300 MB of a small input.
    let stack = [vec![100], vec![PC; 100]].concat();
    let mut perf = PerfFile::new(&[Attr { fields: CALLCHAIN, ..PLAIN }]);
    perf.map(&[b'x'; 2000]);
    for sample in 1..=1500 {
        perf.sample(1, sample * MS, 10, &stack);
    }
    let folder = Folder::with(perf.file());
    folder.run("in --no-symbols --format json -o /dev/null", 0).says("add --fit");
    let fitted = folder.run("in --no-symbols --format json -o /dev/null --fit", 0).says("of 1,500 samples");
    assert!((100..200).contains(&fitted.wrote("sample")) && !fitted.stderr.contains("too big"), "{}", fitted.stderr);
}
