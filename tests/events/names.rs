//! Names that need no sysfs. The numbers are from the vendors' manuals and `perf_event.h`.

use cpuperf_import::events::{AttrCode, kind, name_of_attr, parse_groups, vendor_name};

use super::{assert_refused, code, model};

#[test]
fn every_spelling_gives_the_manuals_numbers() {
    for (cpu, name, want) in [
        ("skylake", "CYCLES", (0, 0, 0)),
        ("skylake", "PERF_COUNT_HW_BRANCH_MISSES", (0, 5, 0)),
        ("skylake", "cs", (1, 3, 0)),
        ("skylake", "LLC-store-misses", (3, 0x1_01_02, 0)),
        ("skylake", "l1d-prefetches", (3, 0x2_00, 0)),
        ("skylake", "branch-load-misses", (3, 0x1_00_05, 0)),
        ("skylake", "r20c4", (4, 0x20c4, 0)),
        ("skylake", "r20c4:c=1", (4, 0x100_20c4, 0)),
        ("skylake", "cpu/event=0xc4,umask=0x20,inv,cmask=2/", (4, 0x280_20c4, 0)),
        ("skylake", "cpu/cmask=2,uops_issued.stall_cycles/", (4, 0x280_010e, 0)),
        ("skylake", "br_inst_retired.near_taken", (4, 0x20c4, 0)),
        ("skylake", "skl::BR_INST_RETIRED:NEAR_TAKEN:C=1:I=1:U", (4, 0x180_20c4, 0)),
        ("skylake", "L1D:REPLACEMENT", (4, 0x151, 0)),
        ("skylake", "INST_RETIRED.ANY", (4, 0xc0, 0)),
        ("skylake", "CPU_CLK_UNHALTED.THREAD_ANY", (4, 0x20_003c, 0)),
        ("skylake", "UOPS_DISPATCHED_PORT:PORT_0:PORT_1", (4, 0x3a1, 0)),
        ("skylake", "FRONTEND_RETIRED.DSB_MISS", (4, 0x1c6, 0x11)),
        ("skylake", "MEM_TRANS_RETIRED.LOAD_LATENCY_GT_64", (4, 0x1cd, 64)),
        ("skylake", "MEM_TRANS_RETIRED:LOAD_LATENCY:ldlat=50", (4, 0x1cd, 50)),
        ("skylake", "OFFCORE_RESPONSE_1:DMND_RFO:L3_HITM:SNP_HITM", (4, 0x1bb, 0x10_0004_0002)),
        ("sapphirerapids", "OCR:DEMAND_DATA_RD_ANY_RESPONSE", (4, 0x12a, 0x10001)),
        ("haswell", "L2_LINES_IN:E", (4, 0x4f1, 0)),
        ("silvermont", "CPU_CLK_UNHALTED.REF", (4, 0x13c, 0)),
        ("AuthenticAMD-25-1", "ic_tag_hit_miss.instruction_cache_miss", (4, 0x1_0000_188e, 0)),
        ("AuthenticAMD,26,2,1", "RETIRED_INSTRUCTIONS", (4, 0xc0, 0)),
        ("amdzen4", "RETIRED_SSE_AVX_FLOPS:ADD_SUB_FLOPS:MULT_FLOPS", (4, 0x303, 0)),
        ("amdzen3", "IC_TAG_HIT_MISS:IC_MISS", (4, 0x1_0000_188e, 0)),
        ("skylake", "br_inst_retired.near_taken/cmask=2,period=9/u", (4, 0x200_20c4, 0)),
        ("skylake", "r20c4/inv/", (4, 0x80_20c4, 0)),
        ("0x00000000413fd0c1", "l1d_cache_refill", (4, 3, 0)),
    ] {
        let code = code(&model(cpu), name);
        assert_eq!((code.kind, code.config, code.config1), want, "{name}");
    }
}

#[test]
fn modifiers_choose_levels_and_precision() {
    let skylake = model("skylake");
    for (name, want) in [
        ("cycles", (false, false, 0)),
        ("cycles:upp", (false, true, 2)),
        ("cycles:u:k", (false, false, 0)),
        ("cpu/event=0x3c/k", (true, false, 0)),
        ("BR_INST_RETIRED.NEAR_TAKEN:k=0:precise=3", (false, true, 3)),
    ] {
        let code = code(&skylake, name);
        assert_eq!((code.exclude_user, code.exclude_kernel, code.precise_ip), want, "{name}");
    }
    assert_eq!(code(&model("sierraforest"), "BR_INST_RETIRED.ALL_BRANCHES:p").precise_ip, 1);
    assert_eq!(code(&model("amdzen4"), "ls_not_halted_cyc:pp").precise_ip, 2);
}

#[test]
fn any_event_takes_perfs_terms() {
    for (name, want) in [
        ("cycles/period=1000/u", ("cycles/period=1000/u", true, Some(1000), None)),
        ("cpu-clock/freq=99,name=tick/", ("tick", false, None, Some(99))),
        ("cpu/event=0x3c,freq=99/", ("cpu/event=0x3c,freq=99/", false, None, Some(99))),
    ] {
        let got = model("skylake").encode(name).unwrap().remove(0);
        assert_eq!((got.name.as_str(), got.code.exclude_kernel, got.period, got.frequency), want);
    }
}

#[test]
fn what_cannot_be_encoded_is_refused_with_its_cause() {
    for (cpu, name, cause) in [
        ("skylake", "UOPS_ISSUED.ANY:c=256", "cmask=256 is out of range"),
        ("skylake", "UOPS_ISSUED.ANY:i=2", "inv=2 is out of range"),
        ("skylake", "UOPS_ISSUED.ANY:c=-1", "not a 64-bit number"),
        ("skylake", "UOPS_ISSUED.ANY:c=1:c=2", "two values"),
        ("skylake", "UOPS_ISSUED.ANY:e", "needs a counter mask"),
        ("skylake", "UOPS_ISSUED.ANY:z", "`z` is not a modifier"),
        ("skylake", "UOPS_ISSUED.ANY:p", "no precise sampling"),
        ("skylake", "cpu/UOPS_ISSUED.ANY/p", "no precise sampling"),
        ("skylake", "UOPS_ISSUED.ANY:ldlat=9", "only to load-latency"),
        ("skylake", "UOPS_ISSUED.STALL_CYCLES:c=2", "defined with cmask=1"),
        ("skylake", "MEM_TRANS_RETIRED:LOAD_LATENCY:ldlat=65536", "3 to 65535"),
        ("skylake", "MEM_INST_RETIRED:ALL_LOADS:ALL_STORES", "cannot be counted as one"),
        ("skylake", "OFFCORE_RESPONSE_0:DMND_RFO:SNP_HITM", "add a supplier"),
        ("skylake", "cycles:pppp", "0 to 3"),
        ("skylake", "cycles:c=1", "only to a PMU's own events"),
        ("skylake", "cpu/L1-dcache-loads,umask=1/", "only to a PMU's own events"),
        ("skylake", "cycles/cmask=1/", "only to a PMU's own events"),
        ("amdzen4", "fp_ops_retired_by_type:scalar_add:scalar_sub", "cannot be counted as one"),
        ("amdzen5", "fp_ret_sse_avx_ops:bfloat16_flops:scalar_single_flops", "cannot be counted as one"),
        ("alderlake", "adl_grt::INST_RETIRED", "adl_grt is absent"),
        ("skylake", "cycles:H", "not a modifier"),
        ("skylake", "cpu/event=0x1c4/", "event=452 is out of range"),
        ("skylake", "cpu/evnt=1/", "no term `evnt`"),
        ("skylake", "cpu/event=1", "closing /"),
        ("skylake", "iTLB-stores", "unknown event"),
        ("skylake", "BR_INST_RETIRED.NEAR_TAKN", "did you mean BR_INST_RETIRED.NEAR_TAKEN"),
        ("skylake", "instrucions", "did you mean instructions?"),
        ("skylake", "TOPDOWN.SLOTS", "exists on alderlake"),
        ("skylakex", "UNC_M_CAS_COUNT.RD", "uncore_imc is absent"),
        ("icelakex", "UOPS_ISSUED.ANY:t", "no term `any`"),
        ("alderlake", "cpu_atom/cycles/", "cpu_atom is absent"),
        ("amdzen4", "ex_ret_instr:p", "no precise sampling"),
    ] {
        assert_refused(&model(cpu), name, cause);
    }
}

#[test]
fn recent_cores_have_their_events_and_sample_all_of_them_precisely() {
    for cpu in ["lunarlake", "arrowlake", "pantherlake", "amdzen6"] {
        assert!(model(cpu).list().unwrap().iter().filter(|event| !event.terms.is_empty()).count() > 300, "{cpu}");
    }
    for cpu in ["icelakex", "sapphirerapids", "alderlake", "arrowlake"] {
        assert_eq!(code(&model(cpu), "UOPS_ISSUED.ANY:pp").precise_ip, 2, "{cpu}");
    }
    assert_refused(&model("skylakex"), "UOPS_ISSUED.ANY:p", "no precise sampling");
    // Intel's list gives it the code 0xc7 and the unit mask 0x460, whose upper byte goes to bit 40.
    assert_eq!(code(&model("novalake"), "FP_ARITH_OPS_RETIRED.8_FLOPS").config, 0x400_0000_60c7);
}

#[test]
fn core_events_of_every_model_round_trip() {
    let names: Vec<String> = model("skylake").known_models().into_iter().map(|(name, _)| name.into()).collect();
    assert!(names.len() > 70);
    for cpu in names {
        let machine = model(&cpu);
        let listed = machine.list().unwrap();
        let events: Vec<_> = listed.iter().filter(|event| matches!(event.pmu.as_str(), "cpu" | "cpu_core")).collect();
        for event in events.iter().step_by(events.len().div_ceil(3)) {
            let decoded = machine.decode(None, &code(&machine, &event.name)).unwrap();
            assert!(decoded.contains(&event.name), "{cpu}: {} gave {decoded:?}", event.name);
        }
    }
}

#[test]
fn generic_events_round_trip() {
    let machine = model("skylake");
    let generic = machine.list().unwrap().into_iter().filter(|event| event.terms.is_empty());
    let names: Vec<_> = generic.map(|event| format!("{}:up", event.name)).collect();
    assert_eq!(names.len(), 10 + 12 + 32);
    for name in names {
        assert_eq!(name_of_attr(&code(&machine, &name)), name);
    }
    assert_eq!(name_of_attr(&AttrCode::new(kind::RAW, 0x20c4)), "r20c4");
    assert_eq!(name_of_attr(&AttrCode::new(kind::HARDWARE, 8 << 32 | 1)), "pmu8/instructions/");
}

#[test]
fn recordings_get_vendor_names_from_their_cpuid() {
    for (cpuid, pmu, (kind, config, config1), want) in [
        ("GenuineIntel,6,85,4", None, (4, 0x20c4, 0), Some("BR_INST_RETIRED.NEAR_TAKEN")),
        ("GenuineIntel-6-55-7", Some("cpu"), (4, 0x53_20c4, 0), Some("BR_INST_RETIRED.NEAR_TAKEN")),
        ("GenuineIntel-6-55-4", None, (4, 0x180_20c4, 0), Some("BR_INST_RETIRED.NEAR_TAKEN:c=1:i=1")),
        ("GenuineIntel-6-55-4", None, (4, 0x1cd, 50), Some("MEM_TRANS_RETIRED.LOAD_LATENCY:ldlat=50")),
        ("GenuineIntel-6-5E", None, (4, 0x1bb, 0x10001), Some("OFFCORE_RESPONSE.DEMAND_DATA_RD.ANY_RESPONSE")),
        ("GenuineIntel,6,151,2", Some("cpu_core"), (4, 0x11c4, 0), Some("BR_INST_RETIRED.COND")),
        ("GenuineIntel,6,151,2", Some("cpu_atom"), (10, 0x7ec4, 0), Some("BR_INST_RETIRED.COND")),
        ("AuthenticAMD,25,1,1", None, (4, 0xc2, 0), Some("ex_ret_brn")),
        ("0x00000000410fd0c0", Some("armv8_pmuv3_0"), (8, 0x11, 1), Some("CPU_CYCLES")),
        ("GenuineIntel,6,85,4", Some("uncore_imc_0"), (12, 0x20c4, 0), None),
        ("GenuineIntel,6,85,4", None, (0, 0xc0, 0), None),
        ("GenuineIntel,6,1,1", None, (4, 0x20c4, 0), None),
        ("IBM,3906", None, (4, 0x20c4, 0), None),
    ] {
        let code = AttrCode { config1, ..AttrCode::new(kind, config) };
        assert_eq!(vendor_name(cpuid, pmu, &code).as_deref(), want, "{cpuid} {config:#x}");
    }
}

#[test]
fn lists_split_outside_slashes_and_braces() {
    let groups = parse_groups("a, {b,cpu/x=1,y=2/}:u,cpu/x,y/").unwrap();
    assert_eq!(groups, [vec!["a"], vec!["b:u", "cpu/x=1,y=2/u"], vec!["cpu/x,y/"]]);
    for list in ["a,,b", "{a,b", "{a,{b}}", "a}", ""] {
        assert!(parse_groups(list).is_err(), "{list}");
    }
}

proptest::proptest! {
    #![proptest_config(proptest::test_runner::Config {
        cases: 64, rng_seed: proptest::test_runner::RngSeed::Fixed(7), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn no_name_causes_a_panic(name in "(cpu/|r|OCR|L1D|cycles|UOPS_ISSUED)([:/,=.{}é]|u|c|0x|9{20}|ANY|ldlat){0,6}") {
        let refusal = model("sandybridge").encode(&name).err().map(|error| error.to_string());
        assert!(refusal.is_none_or(|message| message.starts_with(&name)));
    }

    #[test]
    fn any_counter_mask_round_trips(cmask in 1u64..256, invert: bool, edge: bool) {
        let machine = model("sandybridge");
        let want = AttrCode::new(kind::RAW, 0x20c4 | cmask << 24 | u64::from(invert) << 23 | u64::from(edge) << 18);
        assert_eq!(code(&machine, &machine.decode(None, &want).unwrap()[0]), want);
    }
}
