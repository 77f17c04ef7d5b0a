//! Programs in mount and pid namespaces of their own.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, SystemTime};

use crate::generated::{functions_in, names, perf_record};
use crate::program::{Program, output_of};

const UNSHARE: [&str; 4] = ["unshare", "--mount", "--pid", "--fork"];

/// Makes a root folder that holds only a static program, at `path`, and `/tmp`.
fn root_with(program: &Program, path: &str) -> PathBuf {
    let root = program.beside("root/tmp/x").parent().unwrap().parent().unwrap().to_owned();
    fs::rename(&program.path, program.beside(format!("root{path}"))).unwrap();
    root
}

/// The words that run `command` with `root` as the root of a mount namespace, as a container runtime does.
fn contained(root: &Path, command: &str) -> Vec<String> {
    let script = format!("mount --bind $0 $0 && cd $0 && mkdir -p old && pivot_root . old && exec {command}");
    UNSHARE.into_iter().chain(["sh", "-c", &script, root.to_str().unwrap()]).map(String::from).collect()
}

#[test]
#[ignore = "needs perf, a static libc, and root"]
fn a_running_containers_program_and_map_are_found_through_its_process() {
    let program = Program::compile("cc", "jit.c", &["-O1", "-static"]);
    let (folder, root) = (program.folder.path(), root_with(&program, "/opt/app"));
    let until_done = r#"exec 3<&0; "$@" <&3 > done & until [ -s done ] || ! kill -0 $!; do sleep 0.05; done"#;
    for build_ids in ["--buildid-mmap", "--no-buildid"] {
        let mut perf = perf_record(folder);
        perf.args([build_ids, "sh", "-c", until_done, "sh"]).args(contained(&root, "/opt/app map wait"));
        let mut perf = perf.stdin(Stdio::piped()).spawn().unwrap();
        // The container outlives perf, for as long as its input is open.
        let input = perf.stdin.take();
        assert!(perf.wait().unwrap().success());
        let (generated, notes) = functions_in("[jit]", folder, &[]);
        let compiled = functions_in("app", folder, &[]).0;
        drop(input);
        fs::remove_file(folder.join("done")).unwrap();
        assert_eq!(names(&generated), ["second", "steady"], "{notes}");
        assert!(compiled.contains_key("compile_and_run"), "{build_ids}: {compiled:?} {notes}");
    }
}

#[test]
#[ignore = "needs perf, a static libc, and root"]
fn an_ended_containers_map_is_recognised_under_symfs_by_its_addresses() {
    let program = Program::compile("cc", "jit.c", &["-O1", "-static"]);
    let (folder, root) = (program.folder.path(), root_with(&program, "/opt/app"));
    output_of(perf_record(folder).args(contained(&root, "/opt/app map")));
    fs::write(root.join("tmp/perf-7.map"), "10000 1000 of another process\n").unwrap();
    let (functions, notes) = functions_in("[jit]", folder, &[]);
    assert!(names(&functions) == ["[jit]"] && notes.contains("tried: /tmp/perf-"), "{functions:?} {notes}");
    assert_eq!(names(&functions_in("[jit]", folder, &["--symfs", "root"]).0), ["second", "steady"]);

    fs::copy(root.join("tmp/perf-1.map"), root.join("tmp/perf-7.map")).unwrap();
    assert_eq!(names(&functions_in("[jit]", folder, &["--symfs", "root"]).0), ["[jit]"], "two maps fit");
}

#[test]
#[ignore = "needs perf, a static libc, and root"]
fn a_containers_program_is_not_named_after_the_hosts_of_the_same_path() {
    let program = Program::compile("cc", "busy.c", &["-O1", "-static"]);
    let (folder, root) = (program.folder.path(), root_with(&program, program.name()));
    let hosts = Program::compile("c++", "sorting.cc", &["-O1", "-static"]);
    fs::copy(&hosts.path, &program.path).unwrap();
    output_of(perf_record(folder).args(contained(&root, program.name())));
    let (functions, notes) = functions_in("app", folder, &[]);
    assert_eq!(names(&functions), ["[app]"], "{notes}");
    let (functions, notes) = functions_in("app", folder, &["--symfs", "root"]);
    assert!(functions.contains_key("multiply"), "{functions:?} {notes}");
}

#[test]
#[ignore = "needs perf, and the right to record"]
fn a_map_that_is_older_than_its_process_is_ignored() {
    let program = Program::compile("cc", "jit.c", &["-O1"]);
    let folder = program.folder.path();
    let pid = output_of(perf_record(folder).args(["sh", "-c", "echo $$; exec ./app map"]));
    let map = format!("/tmp/perf-{}.map", pid.trim());
    let fresh = functions_in("[jit]", folder, &[]).0;
    let yesterday = SystemTime::now() - Duration::from_secs(24 * 3600);
    fs::File::open(&map).unwrap().set_modified(yesterday).unwrap();
    let (stale, notes) = functions_in("[jit]", folder, &[]);
    fs::remove_file(&map).unwrap();
    assert_eq!((names(&fresh), names(&stale)), (vec!["second", "steady"], vec!["[jit]"]));
    assert!(notes.contains("older than the process") && notes.contains(&map), "{notes}");
}
