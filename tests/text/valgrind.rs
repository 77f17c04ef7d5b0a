//! Cachegrind and Callgrind files, and those of other profilers in Callgrind's format.

use std::path::Path;
use std::process::Command;

use crate::common::{cpuperf, json_of};
use crate::reading::{read, sample, sample_text, try_read};

#[test]
fn totals_are_those_that_valgrind_reported() {
    for tool in ["cachegrind", "callgrind"] {
        let log = sample_text(&format!("{tool}.log"));
        let reported = |label: &str| log.split_once(label)?.1.split_whitespace().next()?.replace(',', "").parse().ok();
        let text = sample_text(&format!("{tool}.out"));
        let without_totals = try_read(&text[..=text.trim_end().rfind('\n').unwrap()]).unwrap();
        assert!(without_totals.flaw().unwrap().contains("ends before its totals"));
        for got in [read(&text), read(text.trim_end()), without_totals] {
            let total = |names: &[&str]| got.sum(|row| names.contains(&&*got.events[row.event].name));
            assert_eq!(
                (total(&["Ir"]), total(&["Dr", "Dw"])),
                (reported("I   refs:"), reported("D   refs:")),
                "{tool}"
            );
            assert_eq!((total(&["Bim"]), got.runs[0].command.as_deref()), (Some(0.0), Some("./sum")), "{tool}");
        }
    }
}

#[test]
fn the_parts_of_one_file_add_up() {
    let part = sample("callgrind.out");
    assert_eq!(read(part.repeat(2)).rows[0].value, read(&part).rows[0].value.map(|count| 2.0 * count));
}

#[test]
fn other_profilers_need_no_totals() {
    let costs = "fl=a.py\nfn=load\n3 40\n\nfn=solve\n9 900\ncfn=load\ncalls=2 3\n10 40\n\nfn=report\n21 7";
    let xdebug = "version: 1\ncreator: xdebug 3.1.2\ncmd: a.php\npart: 1\npositions: line\n\nevents: Time\n";
    for (header, end, want) in [
        ("events: Time\n", "", 947),
        ("# callgrind format\nevents: Time\n", "\n", 947),
        ("events: Time\nsummary: 947\n", "\n", 947),
        ("cmd: a.py\nevents: Time\nsummary: 947\n", "\n", 947),
        ("events: Time\nsummary: 940\n", "\n", 947),
        ("events: Time\ntotals: 947\n", "\n", 947),
        (xdebug, "\n", 947),
        (xdebug, "\n\nsummary: 1000\n", 1000),
        (xdebug, "\n22 -5\n", 947),
    ] {
        assert_eq!(read(format!("{header}{costs}{end}")).brief(), [format!("Time={want}")], "{header}{end}");
    }
}

fn write_dump(folder: &Path, name: &str, (pid, part, thread): (u32, u32, u32), trigger: &str, cost: u32) -> String {
    let thread = if thread > 0 { format!("thread: {thread}\n") } else { String::new() };
    let header = format!("version: 1\ncreator: callgrind-3.19.0\npid: {pid}\ncmd:  ./a\npart: {part}\n{thread}");
    let text =
        format!("{header}desc: Trigger: {trigger}\nevents: Ir\nsummary: {cost}\nfn=main\n1 {cost}\ntotals: {cost}\n");
    std::fs::write(folder.join(name), text).unwrap();
    folder.join(name).display().to_string()
}

#[test]
fn the_files_of_one_run_add_up_and_other_runs_stay_apart() {
    let (periodic, last) = ("--dump-every-bb=9", "Program termination");
    let folder = tempfile::tempdir().unwrap();
    let dump = |name, id, trigger, cost| write_dump(folder.path(), name, id, trigger, cost);
    let runs = |files: &[&String], status| {
        let tally =
            json_of(["tally", "--format", "json"].into_iter().chain(files.iter().map(|file| file.as_str())), status);
        tally["events"][0]["runs"].to_string()
    };
    let (a1, a2) = (dump("a.1", (7, 1, 0), periodic, 100), dump("a", (7, 2, 0), last, 20));
    let (b1, b2) = (dump("b.1", (7, 1, 0), periodic, 300), dump("b", (7, 2, 0), last, 40));
    let (c, d) = (dump("c", (7, 1, 0), last, 5), dump("d", (7, 1, 0), last, 6));
    let (t1, t2) = (dump("t-01", (8, 1, 1), last, 1), dump("t-02", (8, 1, 2), last, 2));
    let empty = folder.path().join("t").display().to_string();
    std::fs::write(&empty, "").unwrap();
    assert_eq!(runs(&[&a2, &a1], 0), "[120]");
    assert_eq!(runs(&[&a2, &a1, &b2, &b1, &c], 0), "[120,340,5]");
    assert_eq!(runs(&[&c, &d], 0), "[5,6]");
    assert_eq!(runs(&[&empty, &t1, &t2, &c], 0), "[3,5]");
    assert_eq!(runs(&[&a1], 3), "[100]");
    let lone = cpuperf().args(["tally", &a2]).assert().success();
    assert!(String::from_utf8_lossy(&lone.get_output().stderr).contains("holds 1 of the 2 dumps"));
}

#[test]
#[ignore = "needs valgrind"]
fn the_dumps_of_a_real_run_add_up_to_what_valgrind_collected() {
    let folder = tempfile::tempdir().unwrap();
    let options = ["--tool=callgrind", "--separate-threads=yes", "--dump-every-bb=20000"];
    let log =
        Command::new("valgrind").args(options).args(["seq", "100000"]).current_dir(&folder).output().unwrap().stderr;
    let log = String::from_utf8(log).unwrap();
    let collected = log.split_once("Collected :").unwrap().1.split_whitespace().next().unwrap();
    assert!(folder.path().read_dir().unwrap().count() > 2);
    let tally = json_of(["tally", folder.path().to_str().unwrap(), "--format", "json"], 0);
    assert_eq!(tally["cases"][0]["events"][0]["runs"].to_string(), format!("[{collected}]"));
}
