//! Our encodings beside libpfm4's.

use std::collections::HashSet;
use std::fs;
use std::process::Command;

use cpuperf_import::events::{AttrCode, parse_number};
use globset::Glob;

use super::{code, common, model};

/// Reads the columns `type`, `config`, `config1`, `exclude_user`, `exclude_kernel` and `precise_ip`.
fn fields(columns: &[&str]) -> Vec<u64> {
    columns.iter().map(|column| parse_number(column).unwrap()).collect()
}

fn fields_of(code: AttrCode) -> Vec<u64> {
    let AttrCode { kind, config, config1, exclude_user, exclude_kernel, precise_ip, .. } = code;
    vec![kind.into(), config, config1, exclude_user.into(), exclude_kernel.into(), precise_ip.into()]
}

/// libpfm4's encodings of `names` on one of its PMUs, or of all its events if there are none.
fn libpfm4(pmu: &str, names: &[String]) -> Vec<(String, Vec<u64>)> {
    let folder = tempfile::tempdir().unwrap();
    let program = folder.path().join("libpfm4");
    let built =
        Command::new("cc").arg(common::testdata("events/libpfm4.c")).arg("-o").arg(&program).arg("-lpfm").status();
    assert!(built.unwrap().success());
    let output = Command::new(program).env("LIBPFM_FORCE_PMU", pmu).args(names).output().unwrap();
    let row = |line: &str| {
        let columns: Vec<_> = line.split('\t').collect();
        (columns[0].into(), fields(&columns[1..]))
    };
    String::from_utf8(output.stdout).unwrap().lines().map(row).collect()
}

#[test]
#[ignore = "needs the reference folder"]
fn all_reference_rows_match() {
    let text = fs::read_to_string(common::shared("corpus/events/libpfm4-encodings.tsv")).unwrap();
    let rows: Vec<Vec<_>> = text.lines().skip(1).map(|line| line.split('\t').collect()).collect();
    assert_eq!(rows.len(), 300);
    for row in rows {
        assert_eq!(fields_of(code(&model(row[0]), row[1])), fields(&row[2..]), "{row:?}");
    }
}

#[test]
#[ignore = "needs libpfm4-dev"]
fn every_event_matches_or_differs_for_a_listed_reason() {
    let listed = fs::read_to_string(common::testdata("events/libpfm4-differences.tsv")).unwrap();
    for (pmu, cpu, least_percent_known) in [
        ("snb", "GenuineIntel-6-2A", 65),
        ("hsw", "GenuineIntel-6-3C", 80),
        ("skl", "GenuineIntel-6-5E", 70),
        ("skx", "GenuineIntel-6-55-4", 70),
        ("icx", "GenuineIntel-6-6A", 90),
        ("spr", "GenuineIntel-6-8F", 95),
        ("glm", "GenuineIntel-6-5C", 60),
    ] {
        let (machine, theirs) = (model(cpu), libpfm4(pmu, &[]));
        let both: Vec<_> =
            theirs.iter().filter_map(|(name, want)| Some((name, want, machine.encode(name).ok()?))).collect();
        let differing: Vec<_> =
            both.iter().filter(|(_, want, ours)| fields_of(ours[0].code) != **want).map(|row| row.0).collect();
        eprintln!("{pmu}: libpfm4 has {}, we know {}, {} differ", theirs.len(), both.len(), differing.len());
        assert!(both.len() * 100 >= theirs.len() * least_percent_known, "{pmu}");
        let rows = listed.lines().map(|line| line.split('\t').collect::<Vec<_>>()).filter(|row| row[0].contains(pmu));
        let excuses: Vec<_> = rows.map(|row| Glob::new(row[1]).unwrap().compile_matcher()).collect();
        let unlisted: Vec<_> =
            differing.iter().filter(|name| !excuses.iter().any(|glob| glob.is_match(name))).collect();
        assert!(unlisted.is_empty(), "{pmu}: {unlisted:?}");
        for glob in excuses {
            assert!(differing.iter().any(|name| glob.is_match(name)), "{pmu}: {} no longer differs", glob.glob());
        }
    }
}

#[test]
#[ignore = "needs libpfm4-dev"]
fn modifiers_offcore_parts_and_thresholds_match() {
    let mut names: Vec<String> = [
        "MEM_TRANS_RETIRED:LOAD_LATENCY:ldlat=50:precise=2",
        "MEM_TRANS_RETIRED:LATENCY_ABOVE_THRESHOLD:ldlat=65535",
        "INST_RETIRED:ANY_P:t:k",
        "UOPS_ISSUED:ANY:c=255:i:e",
        "UOPS_ISSUED:ANY:intx",
        "UOPS_ISSUED:ANY:u=1:k=0",
        "L2_RQSTS:0x21",
        "OFFCORE_RESPONSE_1:0x10001",
        "OFFCORE_RESPONSE_0:DMND_DATA_RD:DMND_RFO:ANY_RESPONSE",
    ]
    .map(String::from)
    .into();
    for request in ["DMND_DATA_RD", "DMND_RFO", "DMND_CODE_RD", "OTHER", "ANY_REQUEST"] {
        for supplier in ["NO_SUPP", "L3_HITM", "L3_HITE:L3_HITS"] {
            let snoops = ["SNP_NONE", "SNP_MISS", "SNP_HITM", "SNP_ANY"];
            names.extend(snoops.map(|snoop| format!("OFFCORE_RESPONSE_0:{request}:{supplier}:{snoop}")));
        }
    }
    for (pmu, cpu) in [("hsw", "haswell"), ("skl", "skylake"), ("skx", "skylakex")] {
        if pmu == "skl" {
            names.push("FRONTEND_RETIRED:IDQ_2_BUBBLES:fe_thres=8".into());
        }
        let (machine, theirs) = (model(cpu), libpfm4(pmu, &names));
        assert_eq!(theirs.len(), names.len(), "{pmu}");
        for (name, want) in theirs {
            assert_eq!(fields_of(code(&machine, &name)), want, "{pmu} {name}");
        }
    }
}

/// libpfm4 names AMD's events by their titles and Linux by their mnemonics, so the two lists vouch for each other by code.
#[test]
#[ignore = "needs libpfm4-dev"]
fn amd_names_match_and_most_codes_are_shared() {
    for (pmu, cpu) in [
        ("amd64_fam17h_zen2", "AuthenticAMD-23-31"),
        ("amd64_fam19h_zen3", "AuthenticAMD-25-1"),
        ("amd64_fam19h_zen4", "AuthenticAMD-25-11"),
    ] {
        let (machine, theirs) = (model(cpu), libpfm4(pmu, &[]));
        let core_events = machine.list().unwrap().into_iter().filter(|event| event.pmu == "cpu");
        let ours: HashSet<_> = core_events.map(|event| fields_of(code(&machine, &event.name))).collect();
        let shared = theirs.iter().filter(|(_, want)| ours.contains(want)).count();
        let named: Vec<_> =
            theirs.iter().filter_map(|(name, want)| Some((name, want, machine.encode(name).ok()?))).collect();
        eprintln!("{pmu}: libpfm4 has {}, we know {} by name and {shared} by code", theirs.len(), named.len());
        assert!(shared * 100 >= theirs.len() * 80 && named.len() == theirs.len(), "{pmu}");
        for (name, want, encodings) in named {
            assert_eq!(&fields_of(encodings[0].code), want, "{pmu} {name}");
        }
    }
}
