//! Our `perf_event_attr`s beside those that perf 7.3 opens for the same command lines.
//!
//! An attr is compared as a set of words: `inherit=1`, or `sample_type=IP` for each bit of a mask.

use std::collections::BTreeSet;

use indexmap::IndexMap;
use perf_event_open_sys::bindings::perf_event_attr;

use super::kernel::Simulated;
use super::{machines, target};
use crate::live::{CallGraph, Rate, RecordOptions, Recorder, Stat, StatOptions, Subject, Target};

type Words = BTreeSet<String>;

/// Words that may differ, on the command lines that hold some text. docs/live.md gives the same reasons.
const DIFFERENCES: [(&str, &str, &str); 12] = [
    ("", "sample_type=IDENTIFIER sample_type=ID read_format=ID", "either identifies a sample, and counts need neither"),
    ("stat", "read_format=GROUP", "members keep their own format, so that they can be read after a CPU goes offline"),
    ("stat", "disabled=1 enable_on_exec=1", "events outside braces share groups too; leaders are checked below"),
    (" -a", "inherit=1 enable_on_exec=1", "they mean nothing to a CPU's counter, but Arm checks groups by the second"),
    (" -C", "inherit=1", "it means nothing to a CPU's counter"),
    ("record", "sample_type=CPU use_clockid=1", "timelines need CPUs, and a clock that other traces have"),
    ("record", "read_format=TOTAL_TIME_ENABLED read_format=TOTAL_TIME_RUNNING", "the times reveal multiplexing"),
    ("record", "bpf_event=1", "it serves only the disassembly of BPF programs"),
    ("lbr", "branch_sample_type=HW_INDEX", "it serves only --stitch-lbr, and needs Linux 5.7"),
    (" -d", "sample_type=DATA_SRC", "with it, Sapphire Rapids refuses load latencies without a helper event"),
    (" -d", "sample_type=WEIGHT", "`values` shows latencies, for which perf needs -W"),
    ("dwarf", "exclude_callchain_kernel=1", "newer kernels refuse :u events to unprivileged users without it"),
];

/// These are compared for the recording as a whole, since we always leave them to a dummy event.
const TRACKING: [&str; 10] =
    ["mmap", "mmap2", "mmap_data", "comm", "comm_exec", "task", "build_id", "context_switch", "ksymbol", "bpf_event"];

fn words_of(attr: &perf_event_attr) -> Words {
    macro_rules! flags { ($($name:ident)*) => { [$((stringify!($name), attr.$name())),*] }; }
    let flags = flags!(disabled inherit pinned exclusive exclude_user exclude_kernel exclude_hv exclude_idle mmap comm freq
        enable_on_exec task precise_ip mmap_data sample_id_all exclude_host exclude_guest exclude_callchain_kernel
        exclude_callchain_user mmap2 comm_exec use_clockid context_switch ksymbol bpf_event build_id);
    let numbers = [
        ("type", attr.type_.into()),
        ("config", attr.config),
        ("config1", attr.config1),
        ("sample_period", attr.sample_period),
        ("sample_regs_user", attr.sample_regs_user),
        ("sample_stack_user", attr.sample_stack_user.into()),
    ];
    let samples = "IP TID TIME ADDR READ CALLCHAIN ID CPU PERIOD STREAM_ID RAW BRANCH_STACK REGS_USER STACK_USER WEIGHT DATA_SRC IDENTIFIER";
    let branches = "USER KERNEL HV ANY ANY_CALL ANY_RETURN IND_CALL ABORT_TX IN_TX NO_TX COND CALL_STACK IND_JUMP CALL NO_FLAGS NO_CYCLES";
    let masks = [
        ("sample_type", attr.sample_type, samples),
        ("read_format", attr.read_format, "TOTAL_TIME_ENABLED TOTAL_TIME_RUNNING ID GROUP LOST"),
        ("branch_sample_type", attr.branch_sample_type, branches),
    ];
    let set = flags.into_iter().chain(numbers).filter(|(_, value)| *value != 0);
    let mut words: Words = set.map(|(name, value)| format!("{name}={value}")).collect();
    for (field, bits, names) in masks {
        let name = |bit: usize| format!("{field}={}", names.split(' ').nth(bit).expect("a known bit"));
        words.extend((0..64).filter(|bit| bits >> bit & 1 == 1).map(name));
    }
    words
}

fn words_in(printed: &str) -> Words {
    let fields = printed.split(' ').map(|field| field.split_once('=').unwrap());
    let word = |name: &str, value: &str| match crate::events::parse_number(value) {
        Ok(0) => None,
        Ok(number) => Some(format!("{name}={number}")),
        Err(_) => Some(format!("{name}={value}")),
    };
    fields.flat_map(|(name, values)| values.split('|').filter_map(move |value| word(name, value))).collect()
}

/// The counters that a command line opens, on the first CPU of each core type.
fn ours(kernel: &'static Simulated, line: &str) -> Vec<Words> {
    let words: Vec<&str> = line.split(' ').collect();
    let has = |flag: &str| words.contains(&flag);
    let value = |flag: &str| words.iter().position(|word| *word == flag).map(|position| words[position + 1]);
    let number = |flag: &str| value(flag).map(|text| text.parse::<u64>().unwrap());
    let events = value("-e").map(String::from).into_iter().collect();
    let subject = if has("-a") || has("-C") { Subject::Machine } else { Subject::Command };
    let target = Target {
        cpus: number("-C").map(|cpu| cpu as u32).into_iter().collect(),
        delay: number("-D"),
        ..target(subject)
    };
    let (_stat, _recorder);
    if has("stat") {
        let options = StatOptions { events, ..Default::default() };
        _stat = Stat::open_on(kernel, &kernel.machine, &target, options).unwrap();
    } else {
        let options = RecordOptions {
            events,
            rate: number("-F").map(Rate::Frequency).or(number("-c").map(Rate::Period)),
            call_graph: value("--call-graph")
                .map(|text| text.parse().unwrap())
                .or(has("-g").then_some(CallGraph::FramePointers)),
            branches: value("-j").map(|text| text.parse().unwrap()).or(has("-b").then(Default::default)),
            addresses: has("-d"),
            switches: has("--switch-events"),
            ..Default::default()
        };
        _recorder = Recorder::open_on(kernel, &kernel.machine, &target, options).unwrap();
    }
    let is_first = |cpu: u32| has("-C") || kernel.model.pmus.iter().any(|pmu| pmu.cpus.start == cpu);
    let state = kernel.state();
    for (id, counter) in state.counters.iter().filter(|_| has("stat")) {
        let leads = u64::from(counter.leader == *id);
        assert_eq!((counter.attr.disabled(), counter.attr.enable_on_exec()), (leads, leads), "{line}");
    }
    let kept = state.counters.values().filter(|counter| counter.site.cpu.is_none_or(is_first));
    kept.map(|counter| words_of(&counter.attr)).collect()
}

/// What is tracked, and then each event but the dummies, without the words that may differ.
fn comparable(line: &str, mut attrs: Vec<Words>) -> (Words, Vec<Words>) {
    let excused: Vec<&str> =
        DIFFERENCES.iter().filter(|row| line.contains(row.0)).flat_map(|row| row.1.split(' ')).collect();
    let mut tracking = Words::new();
    for attr in &mut attrs {
        attr.retain(|word| !excused.contains(&word.as_str()));
        tracking.extend(attr.extract_if(.., |word| TRACKING.contains(&word.trim_end_matches("=1"))));
    }
    attrs.retain(|attr| !(attr.contains("type=1") && attr.contains("config=9")));
    attrs.sort();
    (tracking, attrs)
}

#[test]
fn our_attrs_are_perfs_or_the_difference_has_a_reason() {
    let table = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/testdata/live/perf-attrs.tsv")).unwrap();
    let mut lines: IndexMap<(&str, &str), Vec<Words>> = IndexMap::new();
    for row in table.lines() {
        let [model, line, attr] = row.split('\t').collect::<Vec<_>>()[..] else { panic!("{row}") };
        lines.entry((model, line)).or_default().push(words_in(attr));
    }
    assert!(lines.len() > 30);
    for ((model, line), perfs) in lines {
        let kernel = Simulated::new(match model {
            "sapphirerapids" => machines::sapphire_rapids(),
            "alderlake" => machines::alder_lake(),
            _ => machines::zen4(),
        });
        assert_eq!(comparable(line, ours(kernel, line)), comparable(line, perfs), "{model}: {line}");
    }
}
