//! `compare` and `--simulate`, on real commands.

use std::process::Command;

use serde_json::{Value, json};

use crate::{Folder, assert_follows_schema, assert_says, common};

/// Does 3,000,000 turns of a loop, and then as many in a child that it starts in the way its argument says.
const STARTER: &str = r#"
#include <spawn.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>
static void work(void) { for (volatile int i = 0; i < 3000000; i++); }
int main(int argc, char **argv) {
    char *alone[] = {argv[0], 0};
    pid_t child;
    work();
    switch (argc > 1 ? argv[1][0] : 0) {
    case 'f': if (!fork()) work(); break;
    case 'v': if (!vfork()) execv(argv[0], alone); break;
    case 'p': posix_spawn(&child, argv[0], 0, 0, alone, 0); break;
    case 's': system(argv[0]); break;
    case 'e': execv(argv[0], alone);
    }
    wait(0);
}"#;

impl Folder {
    #[track_caller]
    fn compare(&self, [base, head]: [&str; 2], flags: &str, status: i32) -> Value {
        let words: Vec<&str> =
            ["compare", base, head, "--format=json"].into_iter().chain(flags.split_whitespace()).collect();
        let report = serde_json::from_str(&self.run_words(&words, status).out).unwrap();
        assert_follows_schema(&report);
        report
    }
}

#[test]
fn with_no_limit_it_shows_times_and_memory_of_both() {
    let printed = Folder::new().run_words(&["compare", "echo hidden", "sleep 0.01", "--runs", "3"], 0);
    let names: Vec<&str> = printed.out.lines().skip(6).take(4).map(|row| row.split(' ').next().unwrap()).collect();
    assert_eq!(names, ["duration_time", "user_time", "system_time", "max-rss"], "{}", printed.out);
    assert_eq!(printed.out.matches("hidden").count(), 1, "only the command itself is shown");
}

#[test]
fn it_warms_up_and_takes_turns_in_random_order() {
    let folder = Folder::new();
    let report = folder.compare(["printf b >> log", "printf h >> log"], "--runs 30 --warmup 2", 0);
    assert_eq!(report["results"][0]["head"]["runs"], 30);
    let log = folder.read("log");
    let rounds: Vec<&[u8]> = log.as_bytes().chunks(2).collect();
    let [base_first, head_first] = [b"bh", b"hb"].map(|order| rounds.iter().filter(|round| *round == order).count());
    assert!(base_first > 0 && head_first > 0 && base_first + head_first == 32, "{log}");
}

#[test]
fn a_failed_command_is_never_a_pass() {
    let folder = Folder::new();
    folder.write("crash", "echo last words >&2; kill -SEGV $$");
    folder.write("later", "echo >> runs; test $(wc -l < runs) -lt 3");
    for (command, status) in
        [("false", 1), ("sh crash", 139), ("sh crash | cat", 139), ("false; true", 1), ("sh later", 1)]
    {
        let report = folder.compare(["true", command], "--max max-rss=1e12 --allow-noisy --allow-large-falls", 3);
        assert_eq!(report["problems"], json!([format!("HEAD measured a command that failed, with status {status}")]));
    }
    assert_says(&folder.run_words(&["compare", "sh crash", "true"], 3).err, "| last words");
    assert_says(&folder.run("compare true ./missing", 2).err, "./missing");
}

#[test]
fn a_suite_comes_from_the_limits_and_its_saved_sides_give_the_same_verdicts() {
    let folder = Folder::new();
    folder.write("base", "dd if=/dev/zero of=/dev/null count=1 bs=20M");
    folder.write("head", "dd if=/dev/zero of=/dev/null count=1 bs=$1");
    folder.write("limits.toml", "[cases]\nsame = '20M'\nlarger = '60M'\n[[limit]]\nevent = 'max-rss'\nchange = '+50%'");
    let flags = "--limits limits.toml --save-base b.json --save-head h.json";
    let report = folder.compare(["sh base", "sh head {}"], flags, 1);
    let rows: Vec<Value> =
        report["results"].as_array().unwrap().iter().map(|r| json!([r["case"], r["verdict"]])).collect();
    assert_eq!(json!(rows), json!([["larger", "fail"], ["same", "pass"]]));
    assert!(report["results"][1]["head"]["runs"].as_u64() < Some(50), "a decided case ends early: {report}");
    assert_eq!(folder.json("check b.json h.json --limits limits.toml", 1)["results"], report["results"]);
    folder.run("compare true true --save-base same.json --save-head same.json", 2);
}

#[test]
fn simulating_without_valgrind_is_a_clear_error() {
    for line in ["compare --simulate /bin/true /bin/true", "stat --simulate -- /bin/true"] {
        let output = common::cpuperf().env("PATH", "").args(line.split(' ')).assert().code(2);
        assert_says(&String::from_utf8_lossy(&output.get_output().stderr), "--simulate needs Valgrind");
    }
}

#[test]
#[ignore = "needs gcc and Valgrind"]
fn a_simulation_counts_each_child_process_once() {
    let folder = Folder::new();
    folder.write("starter.c", STARTER);
    assert!(
        Command::new("gcc").args(["starter.c", "-o", "starter"]).current_dir(folder.path()).status().unwrap().success()
    );
    let count = |way: &str| {
        let printed = folder.run(&format!("stat --simulate --format json -- ./starter {way}"), 0);
        serde_json::from_str::<Value>(&printed.out).unwrap()["events"][0]["total"].as_f64().unwrap()
    };
    let alone = count("alone");
    for way in ["fork", "vfork", "posix_spawn", "system", "exec"] {
        let ratio = count(way) / alone;
        assert!((1.97..2.05).contains(&ratio), "{way}: {ratio}");
    }
}
