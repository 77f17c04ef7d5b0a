//! Runs the shell of the recipes in `docs/gate.md` on a small git project.

use std::path::Path;
use std::process::{Command, Output};

use crate::{Folder, assert_says};

const DOCS: &str = include_str!("../../docs/gate.md");

/// The work is done behind a fork.
const BENCH: &str = "
#include <sys/wait.h>
#include <unistd.h>
void parse(void) { for (volatile int i = 0; i < TURNS; i++); }
int main(void) { if (!fork()) { parse(); _exit(0); } wait(0); END; }";

/// The shell steps of the recipe under `heading`, without those that install programs.
fn steps(heading: &str) -> Vec<&'static str> {
    let recipe = DOCS.split_once(heading).unwrap().1.split("```").nth(1).unwrap();
    let script = recipe.split_once("script:").map(|(_, script)| script);
    let prefix = if script.is_some() { "- " } else { "- run: " };
    let steps = script.unwrap_or(recipe).lines().filter_map(|line| line.trim().strip_prefix(prefix));
    let (installs, steps): (Vec<&str>, Vec<&str>) = steps.partition(|step| step.contains(" install "));
    assert!(installs.iter().any(|step| step.contains("cpuperf-import")), "the recipe installs the tool");
    assert_eq!(steps.iter().filter(|step| step.contains("cpuperf-import")).count(), 1, "one step measures and judges");
    steps
}

fn shell(folder: &Path, script: &str) -> Output {
    let tools = Path::new(env!("CARGO_BIN_EXE_cpuperf-import")).parent().unwrap();
    let mut shell = Command::new("bash");
    shell.args(["-e", "-c", script]).current_dir(folder).env("GITHUB_STEP_SUMMARY", "summary.md");
    shell.env("PATH", format!("{}:{}", tools.display(), std::env::var("PATH").unwrap())).output().unwrap()
}

/// The branch `change` makes the given edit. Meanwhile `main` has doubled the work, which is not the branch's doing.
fn project(edit: &str) -> Folder {
    let folder = Folder::new();
    folder.write("origin/bench.c", BENCH).write("origin/turns.h", "#define TURNS (1000000 * FACTOR)\n");
    folder.write("origin/change.h", "#define FACTOR 1\n#define END return 0\n");
    folder.write("origin/Makefile", "bench:\n\tcc -g -include turns.h -include change.h bench.c -o bench\n");
    let history = format!(
        "cd origin; git init -q -b main; git config user.name test; git config user.email test@example.com
         git add .; git commit -m first; git tag first
         git checkout -b change; sed -i '{edit}' change.h; git commit -am change
         git checkout main; sed -i s/1000000/2000000/ turns.h; git commit -am double
         git checkout -b merged; git merge change -m merge"
    );
    assert!(shell(folder.path(), &history).status.success());
    folder
}

#[test]
#[ignore = "needs git, make, gcc and Valgrind"]
fn the_recipes_pass_only_a_harmless_change() {
    // Each service's own checkout comes first.
    let services = [
        ("### GitHub Actions", "git clone -q --depth 2 -b merged file://$PWD/origin head", "summary.md"),
        (
            "### GitLab",
            "git clone -q --depth 1 -b change file://$PWD/origin job; cd job
             CI_MERGE_REQUEST_DIFF_BASE_SHA=$(git -C ../origin rev-parse first)",
            "job/counters.xml",
        ),
    ];
    for (edit, status, words) in [
        ("s/return 0/return (0)/", 0, "instructions"),
        ("s/FACTOR 1/FACTOR 3/", 1, "beyond the limit of +2%"),
        ("s/return 0/*(volatile int *)0 = 0/", 3, "HEAD measured a command that failed, with status 139"),
    ] {
        let folder = project(edit);
        for (heading, checkout, report) in services {
            let output = shell(folder.path(), &format!("{checkout}\n{}", steps(heading).join("\n")));
            assert_eq!(output.status.code(), Some(status), "{heading} {edit}: {output:?}");
            assert_says(&folder.read(report), words);
        }
    }
}
