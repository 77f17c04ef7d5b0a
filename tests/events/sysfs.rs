//! Uncore, hybrid and `pmu/term/` forms, on made-up sysfs trees with the formats of Linux's drivers.

use cpuperf_import::events::{Machine, MachineOptions, Scope};
use tempfile::TempDir;

use super::{assert_refused, code, write_tree};

/// A machine whose PMUs are these files under `bus/event_source/devices`.
fn machine(cpu: Option<&str>, files: &[(&str, &str)]) -> (TempDir, Machine) {
    let root = tempfile::tempdir().unwrap();
    write_tree(&root.path().join("bus/event_source/devices"), files);
    let options =
        MachineOptions { cpu_model: cpu.map(String::from), sysfs: Some(root.path().into()), pmu_events: None };
    let machine = Machine::new(&options).unwrap();
    (root, machine)
}

fn encoded(machine: &Machine, name: &str) -> Vec<(String, u32, u64)> {
    machine.encode(name).unwrap().into_iter().map(|one| (one.name, one.code.kind, one.code.config)).collect()
}

fn server() -> (TempDir, Machine) {
    machine(
        Some("GenuineIntel-6-6A"),
        &[
            ("uncore_imc_10/type", "23"),
            ("uncore_imc_10/cpumask", "0,28"),
            ("uncore_imc_10/format/event", "config:0-7"),
            ("uncore_imc_10/format/umask", "config:8-15"),
            ("uncore_imc_10/format/thresh", "config:24-31"),
            ("uncore_imc_2/type", "21"),
            ("uncore_imc_2/cpumask", "0,28"),
            ("uncore_imc_2/format/event", "config:0-7"),
            ("uncore_imc_2/format/umask", "config:8-15"),
            ("uncore_imc_2/format/thresh", "config:24-31"),
            ("uncore_imc_2/events/cas_count_read", "event=0x04,umask=0x0f"),
            ("uncore_imc_2/events/cas_count_read.scale", "6.103515625e-5"),
            ("uncore_imc_2/events/cas_count_read.unit", "MiB"),
            ("uncore_imc_free_running_0/type", "30"),
            ("uncore_cha_0/type", "40"),
            ("uncore_cha_0/cpumask", "0"),
            ("uncore_cha_0/format/event", "config:0-7"),
            ("uncore_cha_0/format/umask", "config:8-15,32-57"),
            ("uncore_cha_0/format/filter_tid", "config1:0-9"),
        ],
    )
}

#[test]
fn an_uncore_event_is_encoded_for_each_instance() {
    let (_root, machine) = server();
    let kinds = |name| encoded(&machine, name).into_iter().map(|(_, kind, config)| (kind, config)).collect::<Vec<_>>();
    assert_eq!(kinds("UNC_M_CAS_COUNT.RD"), [(21, 0xf04), (23, 0xf04)]);
    assert_eq!(kinds("icx_unc_imc10::UNC_M_CAS_COUNT:RD:t=2"), [(23, 0x200_0f04)]);
    assert_eq!(kinds("imc/event=4,umask=0xf/"), [(21, 0xf04), (23, 0xf04)]);
    assert_eq!(kinds("uncore_imc_2/unc_m_cas_count.rd/"), [(21, 0xf04)]);
    // The unit mask 0xc817fe01 is split over two ranges of bits.
    assert_eq!(kinds("UNC_CHA_TOR_INSERTS.IA_MISS_DRD"), [(40, 0x00c8_17fe_0000_0135)]);
    assert_eq!(code(&machine, "uncore_cha/event=1,filter_tid=0x3e/").config1, 0x3e);

    let alias = &machine.encode("CAS_COUNT_READ").unwrap()[0];
    assert_eq!((alias.scale, alias.unit.as_deref()), (Some(64.0 / (1 << 20) as f64), Some("MiB")));
    assert_eq!(alias.scope, Scope::Shared(vec![0, 28]));
    assert_eq!(machine.decode(None, &alias.code).unwrap(), ["UNC_M_CAS_COUNT.RD", "uncore_imc_2/cas_count_read/"]);

    assert_refused(&machine, "UNC_M_CAS_COUNT.RD:u", "belongs to no task");
    assert_refused(&machine, "UNC_UPI_CLOCKTICKS", "uncore_upi is absent");
    assert_refused(&machine, "uncore_imc_1/event=4/", "uncore_imc_1 is absent");
    assert_refused(&machine, "uncore_imc/umask=0x100/", "0 to 255");
}

#[test]
fn a_hybrid_cpu_resolves_each_kind_of_core() {
    let (_root, machine) = machine(
        Some("GenuineIntel-6-97-2"),
        &[
            ("cpu_atom/type", "10"),
            ("cpu_atom/cpus", "4-5"),
            ("cpu_atom/format/event", "config:0-7"),
            ("cpu_atom/format/umask", "config:8-15"),
            ("cpu_core/type", "4"),
            ("cpu_core/cpus", "0-3"),
            ("cpu_core/format/event", "config:0-7"),
            ("cpu_core/format/umask", "config:8-15"),
        ],
    );
    let core = |name: &str, kind, config| (format!("cpu_core/{name}"), kind, config);
    let atom = |name: &str, kind, config| (format!("cpu_atom/{name}"), kind, config);
    let conditional = "BR_INST_RETIRED.COND/";
    for (name, want) in [
        ("BR_INST_RETIRED.COND", vec![core(conditional, 4, 0x11c4), atom(conditional, 10, 0x7ec4)]),
        ("cpu_atom/BR_INST_RETIRED.COND/", vec![atom(conditional, 10, 0x7ec4)]),
        ("TOPDOWN.SLOTS", vec![core("TOPDOWN.SLOTS/", 4, 0x400)]),
        ("instructions:u", vec![core("instructions/u", 0, 4 << 32 | 1), atom("instructions/u", 0, 10 << 32 | 1)]),
        ("cpu_atom/cycles/", vec![atom("cycles/", 0, 10 << 32)]),
        ("cycles/period=9/u", vec![core("cycles,period=9/u", 0, 4 << 32), atom("cycles,period=9/u", 0, 10 << 32)]),
        ("r3c", vec![core("r3c/", 4, 0x3c), atom("r3c/", 10, 0x3c)]),
        ("page-faults", vec![("page-faults".into(), 1, 2)]),
    ] {
        assert_eq!(encoded(&machine, name), want, "{name}");
    }
    let on_atom = &machine.encode("adl_grt::BR_INST_RETIRED:COND").unwrap()[0];
    assert_eq!(on_atom.scope, Scope::Cores(vec![4, 5]));
    assert_eq!(machine.decode(None, &on_atom.code).unwrap()[0], "BR_INST_RETIRED.COND");
}

#[test]
fn each_arm_cluster_uses_its_own_table() {
    let (root, machine) = machine(
        None,
        &[
            ("armv8_cortex_a53/type", "8"),
            ("armv8_cortex_a53/cpus", "0"),
            ("armv8_cortex_a53/format/event", "config:0-15"),
            ("armv8_cortex_a53/events/inst_retired", "event=0x0008"),
            ("armv8_neoverse_v1/type", "9"),
            ("armv8_neoverse_v1/cpus", "1"),
            ("armv8_neoverse_v1/format/event", "config:0-15"),
        ],
    );
    write_tree(
        &root.path().join("devices/system/cpu"),
        &[
            ("cpu0/regs/identification/midr_el1", "0x00000000410fd034"),
            ("cpu1/regs/identification/midr_el1", "0x00000000411fd401"),
        ],
    );
    assert_eq!(encoded(&machine, "inst_retired").len(), 2);
    assert_eq!(encoded(&machine, "sve_inst_spec"), [("armv8_neoverse_v1/sve_inst_spec/".into(), 9, 0x8006)]);
}

#[test]
fn tracepoints_are_found_by_name_pattern_and_id() {
    let (root, machine) = machine(Some("skylake"), &[]);
    assert_refused(&machine, "sched:sched_switch", "mount -t tracefs");
    let files = [("sched/sched_switch/id", "316"), ("sched/sched_wakeup/id", "318"), ("sched/enable", "0")];
    write_tree(&root.path().join("kernel/tracing/events"), &files);
    let want = [("sched:sched_switch".into(), 2, 316), ("sched:sched_wakeup".into(), 2, 318)];
    assert_eq!(encoded(&machine, "sched:*"), want);
    assert_eq!(machine.decode(None, &code(&machine, "SCHED:SCHED_WAKEUP")).unwrap(), ["sched:sched_wakeup"]);
    assert_refused(&machine, "sched:sched_swich", "did you mean sched:sched_switch");
}

#[test]
fn a_damaged_tree_gives_errors_and_no_encoding() {
    let files = [("a/type", "x"), ("b/type", "9"), ("b/format/event", "config:60-64"), ("b/format/far", "config3:0")];
    let (_root, machine) = machine(Some("skylake"), &files);
    assert_refused(&machine, "a/config=1/", "does not hold a number");
    assert_refused(&machine, "b/event=1/", "cannot use the format");
    assert_refused(&machine, "b/far/", "cannot use the format");
}
