//! `record`, whose files are read back.

use super::kernel::Simulated;
use super::machines::{self, Model};
use super::{by_core_type, lists, record, record_with, target};
use crate::live::{CallGraph, RecordOptions, Recorder, Subject};
use crate::record::Record;

#[test]
fn every_machine_samples_cycles_as_precisely_as_it_can() {
    for (model, letters) in machines::all().into_iter().flat_map(|model| [(model.clone(), "P"), (model, "Pu")]) {
        let kernel = Simulated::new(Model { capabilities: if letters == "P" { u64::MAX } else { 0 }, ..model });
        let measured = record(kernel, Subject::Command, "").unwrap();
        for (name, cycles, _) in by_core_type(kernel, "cycles", letters) {
            measured.assert_figure(&name, "total", cycles);
        }
        assert!(!measured.notes.contains("part of the time"), "{}", measured.notes);
    }
    for (model, precision) in
        [(machines::sapphire_rapids(), 3), (machines::zen4(), 2), (Model { capabilities: 0, ..machines::zen4() }, 0)]
    {
        let (kernel, target) = (Simulated::new(model), target(Subject::Command));
        let _recorder = Recorder::open_on(kernel, &kernel.machine, &target, RecordOptions::default()).unwrap();
        assert_eq!(kernel.state().counters.values().map(|counter| counter.attr.precise_ip()).max(), Some(precision));
    }
}

#[test]
fn group_reads_give_exact_counts_on_every_machine() {
    for model in machines::all() {
        for (subject, cpus) in [(Subject::Command, 1.0), (Subject::Machine, 4.0)] {
            let (kernel, is_inherited) = (Simulated::new(model.clone()), subject == Subject::Command);
            let measured = record(kernel, subject, "{cycles,instructions,faults}:S").unwrap();
            for (name, _, instructions) in by_core_type(kernel, "instructions", "") {
                measured.assert_figure(&name, "total", cpus * instructions);
            }
            measured.assert_figure("faults", "total", cpus * 1e6);
            assert_eq!(measured.notes.contains("leave out the threads"), is_inherited && model.release < (6, 12));
        }
    }
}

#[test]
fn a_member_is_not_sampled_where_its_leader_cannot_run() {
    let measured =
        record(Simulated::new(machines::alder_lake()), Subject::Command, "{cpu_core/cycles,period=9/,faults}:S")
            .unwrap();
    measured.assert_figure("faults", "total", 5e5);
}

#[test]
fn topdown_events_are_read_by_another_events_samples() {
    let kernel = || Simulated::new(machines::sapphire_rapids());
    for events in ["{slots,cycles,topdown-retiring}:S", "{topdown-retiring,cycles}:S"] {
        let measured = record(kernel(), Subject::Command, events).unwrap();
        measured.assert_figure("topdown-retiring", "total", 6e9);
        measured.assert_figure("slots", "total", 24e9);
    }
    assert!(record(kernel(), Subject::Command, "cycles,topdown-retiring").unwrap().notes.contains("cannot be sampled"));
}

#[test]
fn events_that_take_turns_are_marked() {
    let measured = record(Simulated::new(machines::graviton()), Subject::Command, "cpu-clock,r20,r21,r22,r23").unwrap();
    assert!(measured.notes.contains("rest: r20 (50%), r21 (50%), r22 (50%), r23 (50%);"), "{}", measured.notes);
    measured.assert_figure("r20", "total", 2e7);
    measured.assert_figure("r20", "running", 0.5);
    measured.assert_figure("r20", "scaled", 4e7);
    // The two events wait for different times, so only scaled totals give the true ratio.
    let events = "cycles,instructions,r20,r21,r22";
    record(Simulated::new(machines::graviton()), Subject::Command, events).unwrap().assert_metric("IPC", 2.0);
    let moved = record(Simulated::new(machines::alder_lake()), Subject::Command, "cpu_core/cycles/").unwrap();
    assert_eq!(moved.notes, "", "moving to another core type is not multiplexing");
}

#[test]
fn a_cpu_that_goes_offline_is_named() {
    let kernel = Simulated::new(machines::zen4());
    kernel.state().unplugged = Some((1, true));
    let measured = record(kernel, Subject::Machine, "{cycles,instructions}:S").unwrap();
    assert_eq!(measured.notes, "CPU 1 went offline and came back, and was not measured from then on\n");
}

#[test]
fn branch_stacks_reach_the_reader() {
    let options = RecordOptions {
        events: lists("r20c4"),
        branches: Some(Default::default()),
        buffer_bytes: Some(4096),
        ..Default::default()
    };
    let mut branches = Vec::new();
    let mut sink = |record: Record<'_>| {
        if let Record::Branches(_, stack) = record {
            branches.extend(stack.entries.iter().map(|one| (one.from, one.to, one.mispredicted, one.cycles)));
        }
        Ok(())
    };
    record_with(Simulated::new(machines::zen4()), Subject::Command, options, &mut sink).unwrap();
    // Each of two CPUs fills its page with samples of 112 bytes.
    let kept = 2 * (rustix::param::page_size() / 112).min(500);
    assert_eq!(branches, [(0x4020, 0x4000, Some(true), 9), (0x4030, 0x4008, Some(false), 3)].repeat(kept));
}

#[test]
fn missing_branch_hardware_is_named() {
    for (model, options) in [
        (machines::graviton(), RecordOptions { branches: Some(Default::default()), ..Default::default() }),
        (machines::zen4(), RecordOptions { call_graph: Some(CallGraph::Lbr), ..Default::default() }),
    ] {
        let error =
            record_with(Simulated::new(model), Subject::Command, options, &mut |_: Record<'_>| Ok(())).err().unwrap();
        assert!(error.to_string().contains("no branch hardware"), "{error}");
    }
}

#[test]
fn stacks_on_arm64_come_with_the_link_register() {
    for (call_graph, registers) in [(CallGraph::FramePointers, 1 << 30), (CallGraph::Dwarf(8192), 0x1_ffff_ffff)] {
        let (kernel, target) = (Simulated::new(machines::graviton()), target(Subject::Command));
        let options = RecordOptions { call_graph: Some(call_graph), ..Default::default() };
        let _recorder = Recorder::open_on(kernel, &kernel.machine, &target, options).unwrap();
        assert_eq!(
            kernel.state().counters.values().map(|counter| counter.attr.sample_regs_user).max(),
            Some(registers)
        );
    }
}
