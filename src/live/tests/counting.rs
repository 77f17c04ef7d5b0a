//! `stat` and the library.

use super::kernel::{MILLISECOND, Simulated};
use super::machines::{self, Model};
use super::{Measured, by_core_type, stat};
use crate::live::{Counters, Stat, StatOptions, Subject};

fn command(model: Model, events: &str) -> Measured {
    stat(Simulated::new(model), Subject::Command, events).unwrap()
}

/// Events that need a general counter each.
fn raw_events(count: u64) -> String {
    (0..count).map(|number| format!("r{:x}", 0x20 + number)).collect::<Vec<_>>().join(",")
}

fn this_process() -> Subject {
    Subject::Threads(vec![std::process::id() as i32])
}

#[test]
fn every_machine_counts_the_defaults_with_or_without_privileges() {
    for (model, letters) in machines::all().into_iter().flat_map(|model| [(model.clone(), ""), (model, "u")]) {
        let kernel = Simulated::new(Model { capabilities: if letters == "u" { 0 } else { u64::MAX }, ..model });
        let measured = stat(kernel, Subject::Command, "").unwrap();
        assert!(
            !measured.notes.contains("not supported") || kernel.model.cpuid.starts_with("0x61"),
            "{}",
            measured.notes
        );
        for (name, cycles, _) in by_core_type(kernel, "cycles", letters) {
            measured.assert_figure(&name, "total", cycles);
        }
        for (name, _, instructions) in by_core_type(kernel, "instructions", letters) {
            measured.assert_figure(&name, "total", instructions);
        }
    }
}

#[test]
fn more_events_than_counters_take_turns_for_any_subject() {
    for model in machines::all() {
        for (subject, cpus) in [(Subject::Command, 1.0), (this_process(), 1.0), (Subject::Machine, 4.0)] {
            let kernel = Simulated::new(model.clone());
            let measured = stat(kernel, subject, &format!("cycles,{}", raw_events(11))).unwrap();
            for (name, cycles, _) in by_core_type(kernel, "r2a", "") {
                measured.assert_figure(&name, "total", cpus * cycles / 100.0);
                assert!(measured.figures(&name, "running")[0].unwrap() < 0.6, "{name}");
            }
        }
    }
}

#[test]
fn each_core_type_is_scaled_by_its_own_waiting() {
    // Seven events fit a performance core, and take turns on an efficiency core.
    let measured = command(machines::alder_lake(), &format!("cycles,{}", raw_events(7)));
    measured.assert_figure("cpu_core/cycles/", "total", 2e9);
    measured.assert_figure("cpu_atom/cycles/", "total", 1.5e9);
    measured.assert_figure("cpu_atom/cycles/", "running", 0.5);
}

#[test]
fn one_ipc_covers_all_core_types() {
    for model in [machines::alder_lake(), machines::apple_m1(), machines::old_big_little()] {
        command(model.clone(), "cycles,instructions").assert_metric("IPC", 5.5 / 3.5);
        command(model, &format!("cycles,{},instructions", raw_events(7))).assert_metric("IPC", 5.5 / 3.5);
    }
}

#[test]
fn each_level_of_detail_adds_cache_events() {
    let (kernel, target) = (Simulated::new(machines::zen4()), super::target(Subject::Command));
    for (detail, last) in [(1, "LLC-load-misses"), (2, "iTLB-load-misses"), (3, "L1-dcache-prefetch-misses")] {
        let stat =
            Stat::open_on(kernel, &kernel.machine, &target, StatOptions { detail, ..Default::default() }).unwrap();
        let names: Vec<String> = stat.events().into_iter().map(|event| event.name).collect();
        assert_eq!((&names[4][..], &names[names.len() - 5][..], stat.notes()), ("cycles", last, &[][..]));
    }
}

#[test]
fn one_core_type_is_counted_without_a_counter_on_the_other() {
    let kernel = Simulated::new(machines::alder_lake());
    let full = raw_events(6).split(',').map(|event| format!("cpu_atom/{event}/,")).collect::<String>();
    let measured = stat(kernel, Subject::Command, &format!("{full}cpu_core/instructions/")).unwrap();
    measured.assert_figure("cpu_core/instructions/", "total", 4e9);
    assert!(measured.figures("cpu_atom/r25/", "running")[0].is_none_or(|share| share == 1.0));
    command(machines::alder_lake(), "cpu_atom/cycles/").assert_figure("cpu_atom/cycles/", "total", 1.5e9);
}

#[test]
fn a_short_stretch_is_not_inflated_by_the_gaps_between_reads() {
    for events in ["cycles", "cpu_core/cycles/", &format!("cycles,{}", raw_events(7))] {
        let kernel = Simulated::new(machines::alder_lake());
        let counters = Counters::start(kernel, &kernel.machine, &[events], false).unwrap();
        let ((), counts) = counters.measure(|| kernel.run(0, 1)).unwrap();
        let name = events.split(',').next().unwrap();
        // Each read takes a microsecond, and one snapshot's reads fall within the stretch.
        assert!((4 * MILLISECOND..4 * MILLISECOND + 40_000).contains(&counts.get(name).unwrap()), "{events}");
        assert_eq!(counts.running(name), Some(1.0), "{events}");
    }
}

#[test]
fn the_library_counts_on_every_machine_and_saves_cases() {
    for model in machines::all() {
        let kernel = Simulated::new(model);
        let counters = Counters::start(kernel, &kernel.machine, &["instructions", &raw_events(9)], true).unwrap();
        let run = |milliseconds| counters.measure(|| kernel.run(0, milliseconds)).unwrap().1;
        let runs = [("short", run(100)), ("long", run(300)), ("short", run(100))];
        assert!(runs[1].1.get("instructions").unwrap().abs_diff(2_400_000_000) < 1_000_000, "{}", kernel.model.cpuid);
        let json: serde_json::Value = serde_json::from_str(&counters.tally(runs).unwrap().to_json()).unwrap();
        let short = &json["cases"][0];
        assert_eq!((&short["name"], &json["cases"][1]["name"]), (&"short".into(), &"long".into()));
        let is_counted = |event: &&serde_json::Value| event["total"] != 0;
        let millions = short["events"].as_array().unwrap().iter().find(is_counted).unwrap()["runs"]
            .as_array()
            .unwrap()
            .iter()
            .map(|run| run.as_u64().unwrap() / 1_000_000);
        assert_eq!(millions.collect::<Vec<_>>(), [800, 800]);
    }
}

#[test]
fn a_group_leaves_out_the_counters_that_others_hold() {
    for (model, events) in [
        (machines::zen4(), 6),
        (Model { held_counters: 1, ..machines::zen4() }, 5),
        (Model { held_counters: 1, ..machines::graviton() }, 2),
        (Model { held_counters: 1, ..machines::sapphire_rapids() }, 8),
    ] {
        let measured = command(model, &format!("{{{}}}", raw_events(events)));
        measured.assert_figure("r20", "total", 4e7);
        assert!(measured.notes.contains("was split"), "{}", measured.notes);
    }
    // The trial runs on a performance core, and the watchdog has an efficiency core's fixed counter.
    command(machines::alder_lake(), &format!("cycles,{}", raw_events(6))).assert_figure(
        "cpu_atom/r25/",
        "total",
        1.5e7,
    );
}

#[test]
fn a_group_that_never_ran_is_explained() {
    let measured = command(Model { held_counters: 2, ..machines::graviton() }, "r20,faults");
    assert_eq!(measured.figures("r20", "total"), [None]);
    assert!(measured.notes.contains("r20 never got a counter"), "{}", measured.notes);
}

#[test]
fn a_cpu_that_goes_offline_keeps_its_counts_and_is_named() {
    for comes_back in [false, true] {
        let kernel = Simulated::new(machines::zen4());
        kernel.state().unplugged = Some((1, comes_back));
        let measured = stat(kernel, Subject::Machine, "cycles,instructions,cpu-clock,faults").unwrap();
        measured.assert_figure("cycles", "total", 3.5 * 4e9);
        measured.assert_figure("instructions", "total", 3.5 * 8e9);
        measured.assert_figure("faults", "total", 3.5e6);
        assert!(measured.notes.contains("CPU 1 went offline"));
        assert_eq!(measured.tally.complete, !comes_back);
    }
}

#[test]
fn an_event_is_counted_in_each_group_that_names_it() {
    let measured = command(machines::zen4(), "{cs,faults},{cs,minor-faults},r20,r20");
    assert_eq!((measured.figures("cs", "total").len(), measured.figures("r20", "total").len()), (2, 1));
    measured.assert_figure("cs", "total", 1e6);
}

#[test]
fn topdown_events_get_slots_as_their_leader() {
    for events in [
        "topdown-retiring",
        "instructions,topdown-retiring,slots",
        "{instructions,topdown-retiring,slots}",
        "{instructions,slots},topdown-retiring",
        &format!("{},topdown-retiring", raw_events(12)),
    ] {
        let measured = command(machines::sapphire_rapids(), events);
        measured.assert_figure("slots", "total", 24e9);
        measured.assert_figure("topdown-retiring", "total", 6e9);
    }
    let hybrid = command(Model { capabilities: 0, ..machines::alder_lake() }, "topdown-retiring");
    hybrid.assert_figure("cpu_core/topdown-retiring/u", "total", 3e9);
    hybrid.assert_figure("cpu_atom/topdown-retiring/u", "total", 1.5e7);
}

#[test]
fn arms_own_names_share_a_group_with_generic_ones() {
    let measured = command(machines::graviton(), "{cycles,armv8_pmuv3_0/inst_retired/},r20,r21");
    measured.assert_figure("armv8_pmuv3_0/inst_retired/", "total", 8e9);
    measured.assert_metric("IPC", 2.0);
    assert_eq!(measured.figures("cycles", "running"), measured.figures("armv8_pmuv3_0/inst_retired/", "running"));
}

#[test]
fn a_refusal_names_its_true_cause() {
    const CAP_PERFMON: u64 = 1 << 38;
    for (paranoid, capabilities, events, want) in [
        (3, 0, "cycles", "paranoid=2` as root, or grant CAP_SYS_ADMIN"),
        (4, CAP_PERFMON, "cycles", "paranoid is 4"),
        (2, 0, "msr/tsc/", "paranoid=1"),
        (2, 0, "bus-cycles", "no such event"),
    ] {
        let kernel = Simulated::new(Model { paranoid, capabilities, ..machines::zen4() });
        let error = stat(kernel, Subject::Command, events).err().unwrap().to_string();
        assert!(error.contains(want), "{error}");
    }
    let measured = command(Model { capabilities: 0, ..machines::zen4() }, "bus-cycles,r20,r21:k,r22,r22:u");
    measured.assert_figure("r20:u", "total", 4e7);
    assert_eq!((measured.figures("r22", "total"), measured.figures("r22:u", "total").len()), (vec![None], 1));
}
