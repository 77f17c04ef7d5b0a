//! The `events` command.

use serde_json::json;

use super::common::{cpuperf, json_of};
use super::write_tree;

fn error_of(args: &[&str]) -> String {
    String::from_utf8(cpuperf().args(args).assert().code(2).stdout("").get_output().stderr.clone()).unwrap()
}

#[test]
fn encode_prints_the_documented_json_in_the_order_given() {
    let args = "events encode cycles:k BR_INST_RETIRED:NEAR_TAKEN:u:p --cpu-model GenuineIntel-6-55-4 --format json";
    let want = json!([
        {"event": "cycles:k", "type": 0, "config": "0x0", "config1": "0x0",
         "exclude_user": true, "exclude_kernel": false, "precise_ip": 0},
        {"event": "BR_INST_RETIRED:NEAR_TAKEN:u:p", "type": 4, "config": "0x20c4", "config1": "0x0",
         "exclude_user": false, "exclude_kernel": true, "precise_ip": 1, "pmu": "cpu"},
    ]);
    assert_eq!(json_of(args.split(' '), 0), want);
}

#[test]
fn decode_takes_each_form_of_a_code() {
    for code in ["r20c4", "0x20c4", "8388", "cpu/event=0xc4,umask=0x20/"] {
        let names = json_of(["events", "decode", code, "--cpu-model", "skylakex", "--format", "json"], 0);
        assert_eq!(names[0]["event"], "BR_INST_RETIRED.NEAR_TAKEN", "{code}");
    }
    assert!(
        error_of(&["events", "decode", "rfefe", "--cpu-model", "skylakex"]).contains("no event of this CPU is rfefe")
    );
}

#[test]
fn a_model_is_never_guessed() {
    assert!(error_of(&["events", "list", "--cpu-model", "GenuineIntel-6-55"]).contains("depend on the stepping"));
    assert!(error_of(&["events", "list", "--cpu-model", "GenuineIntel-6-01"]).contains("no table is for it"));
}

#[test]
fn a_pmu_events_folder_brings_new_cpus_and_descriptions() {
    let folder = tempfile::tempdir().unwrap();
    let events =
        r#"[{"EventName": "WIDGETS.MADE", "EventCode": "0x12", "UMask": "0x34", "BriefDescription": "Gadgets"}]"#;
    let map = "\u{feff}Family-model,Version,Filename,EventType\r\n\r\nGenuineIntel-19-[12],v1,future,core\r";
    write_tree(folder.path(), &[("arch/x86/mapfile.csv", map), ("arch/x86/future/pipeline.json", events)]);
    let flags =
        ["--cpu-model", "GenuineIntel-19-2", "--pmu-events", folder.path().to_str().unwrap(), "--format", "json"];
    let run = |action: [&'static str; 3]| [&action[..], &flags].concat();
    assert_eq!(json_of(run(["events", "encode", "widgets:made"]), 0)[0]["config"], "0x3412");
    assert_eq!(json_of(run(["events", "list", "GADGET"]), 0)[0]["name"], "WIDGETS.MADE");

    // Not every table says `Counter`. perf's jevents.py gives this event 0x3c by its name.
    let fixed = r#"[{"EventName": "CPU_CLK_UNHALTED.THREAD", "UMask": "0x2"}]"#;
    write_tree(folder.path(), &[("arch/x86/future/fixed.json", fixed)]);
    assert_eq!(json_of(run(["events", "encode", "cpu_clk_unhalted.thread"]), 0)[0]["config"], "0x3c");

    write_tree(folder.path(), &[("arch/x86/future/pipeline.json", &events.replace("0x34", "3x"))]);
    assert!(error_of(&run(["events", "list", "x"])).contains("pipeline.json: WIDGETS.MADE: UMask"));
}
