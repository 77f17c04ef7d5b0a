//! The command among other processes: closed pipes, full disks, signals, and the client of `--open`.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use crate::command::small;
use crate::folder::Folder;
use crate::perf::cycles_at;
use crate::viewer::View;

const PROGRAM: &str = env!("CARGO_BIN_EXE_cpuperf-import");

fn start(folder: &Folder, arguments: &str) -> Child {
    let mut command = Command::new(PROGRAM);
    command.args(arguments.split(' ')).current_dir(folder.path()).env("BROWSER", "true");
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

/// Runs a line of shell, in which `$0` is the program, and returns its exit status and its messages.
fn shell(folder: &Folder, line: &str) -> (Option<i32>, String) {
    let output = Command::new("sh").args(["-c", line, PROGRAM]).current_dir(folder.path()).output().unwrap();
    (output.status.code(), String::from_utf8(output.stderr).unwrap())
}

/// A conversion that has read most of a long stream, and waits for more.
fn in_mid_write(folder: &Folder) -> Child {
    let mut child = start(folder, "- -o out.json");
    child.stdin.as_mut().unwrap().write_all(&cycles_at(1..=20_000).stream()).unwrap();
    child
}

fn signal(child: &Child, name: &str) {
    assert!(Command::new("sh").args(["-c", &format!("kill -{name} {}", child.id())]).status().unwrap().success());
}

#[test]
fn a_closed_pipe_is_quiet() {
    let folder = Folder::with(cycles_at(1..=20_000).file());
    for arguments in ["in -o - --format json", "dump in"] {
        let mut child = start(&folder, arguments);
        child.stdout.take().unwrap().read_exact(&mut [0; 10]).unwrap();
        let output = child.wait_with_output().unwrap();
        assert_eq!((output.status.code(), &String::from_utf8_lossy(&output.stderr)[..]), (Some(0), ""), "{arguments}");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_full_disk_is_an_error() {
    for recording in [small(), cycles_at(1..=20_000).file()] {
        Folder::with(recording).run("in --format json -o /dev/full", 2).says("/dev/full: No space left");
    }
}

#[test]
fn a_write_that_fails_midway_keeps_the_old_file() {
    let folder = Folder::with(cycles_at(1..=20_000).file()).and("out.json", "precious");
    let (status, said) = shell(&folder, r#"ulimit -f 20; "$0" in -o out.json"#);
    assert!(status == Some(2) && said.contains("out.json: File too large"), "{status:?}: {said}");
    assert_eq!((folder.list(), folder.read("out.json")), (vec!["in".into(), "out.json".into()], b"precious".into()));
}

#[test]
fn what_is_read_only_stays_as_it_is() {
    let folder = Folder::with(small()).and("out.json", "precious");
    std::fs::set_permissions(folder.join("out.json"), PermissionsExt::from_mode(0o444)).unwrap();
    folder.run("in -o out.json", 2).says("out.json: it is read-only");
    assert_eq!(folder.read("out.json"), b"precious");
    // Modes do not stop root, but nobody can add a file to this folder.
    #[cfg(target_os = "linux")]
    folder.run("in -o /proc/out.json", 2).says("cannot write /proc/out.json");
}

#[test]
fn a_redirection_does_not_add_to_the_input() {
    let folder = Folder::with(small());
    for command in ["dump in", "tally in", "in -o -"] {
        let (status, said) = shell(&folder, &format!(r#""$0" {command} >>in"#));
        assert!(status == Some(2) && said.contains("standard output is the input in"), "{command}: {said}");
    }
    assert_eq!(folder.read("in"), small());
}

#[test]
#[cfg(target_os = "linux")]
fn a_file_under_dev_is_a_file() {
    let memory = tempfile::tempdir_in("/dev/shm").unwrap();
    let (folder, input) = (Folder::new(), memory.path().join("in"));
    std::fs::write(&input, small()).unwrap();
    folder.run(&input.display().to_string(), 0);
    assert!(input.with_extension("pftrace").is_file() && folder.list().is_empty());
}

#[test]
fn a_signal_leaves_no_half_written_file() {
    let folder = Folder::new().and("out.json", "precious");
    let mut child = in_mid_write(&folder);
    let _still_open = child.stdin.take();
    signal(&child, "TERM");
    assert_eq!(child.wait().unwrap().signal(), Some(15));
    assert_eq!((folder.list(), folder.read("out.json")), (vec!["out.json".into()], b"precious".into()));
}

#[test]
#[cfg(target_os = "linux")]
fn not_even_a_kill_leaves_a_file() {
    use std::os::unix::fs::OpenOptionsExt;

    let folder = Folder::new().and("out.json", "precious");
    let mut child = in_mid_write(&folder);
    child.kill().unwrap();
    child.wait().unwrap();
    assert_eq!(folder.read("out.json"), b"precious");
    let has_unnamed_files =
        std::fs::File::options().write(true).custom_flags(libc::O_TMPFILE).open(folder.path()).is_ok();
    assert_eq!(folder.list().len(), if has_unnamed_files { 1 } else { 2 });
}

#[test]
fn the_interrupt_that_stops_a_recorder_spares_its_recording() {
    let folder = Folder::new();
    let mut child = in_mid_write(&folder);
    signal(&child, "INT");
    let mut messages = BufReader::new(child.stderr.take().unwrap()).lines();
    assert!(messages.next().unwrap().unwrap().contains("Ctrl-C"));
    assert!(child.wait().unwrap().success());
    assert_eq!(View::of_json(&folder.read("out.json")).samples.len(), 20_000);
}

#[test]
fn an_output_with_addresses_is_no_more_readable_than_its_input() {
    let folder = Folder::with(small()).and("old.json", "old");
    let mode_after = |line: &str, output: &str| {
        let (status, said) = shell(&folder, &format!("umask 022; chmod 644 old.json; {line} -o {output}"));
        assert_eq!(status, Some(0), "{said}");
        folder.join(output).metadata().unwrap().permissions().mode() & 0o777
    };
    for (line, output, want) in [
        ("chmod 644 in; $0 in", "open.pftrace", 0o644),
        ("cat in | $0 -", "piped.pftrace", 0o600),
        ("chmod 640 in; $0 in", "group.pftrace", 0o640),
        ("chmod 600 in; $0 in", "private.json.gz", 0o600),
        ("$0 in", "old.json", 0o600),
        ("$0 - < in", "redirected.csv", 0o600),
        ("$0 tally in --by function", "functions.json", 0o600),
        ("$0 tally in", "totals.json", 0o644),
    ] {
        assert_eq!(mode_after(line, output), want, "{line} -o {output}");
    }
}

#[test]
#[ignore = "needs root, prlimit and setpriv"]
fn a_shortage_of_threads_is_no_panic() {
    let folder = Folder::with(small());
    std::fs::copy(PROGRAM, folder.join("tool")).unwrap();
    for threads in 1..=4 {
        for command in ["tally in in", "in -o - --format json"] {
            let limited = format!("prlimit --nproc={threads} setpriv --reuid=54321 --regid=54321 --clear-groups");
            let (status, said) = shell(&folder, &format!("chmod -R a+rX .; {limited} ./tool {command}"));
            assert!(status == Some(0) || status == Some(2) && said.contains("cannot start a thread"), "{said}");
        }
    }
}

#[test]
fn a_replaced_output_keeps_its_mode_and_its_link() {
    let folder = Folder::with(small()).and("real.json", "old");
    std::fs::set_permissions(folder.join("real.json"), PermissionsExt::from_mode(0o600)).unwrap();
    symlink("real.json", folder.join("link.json")).unwrap();
    folder.run("in -o link.json", 0);
    assert!(folder.join("link.json").is_symlink());
    assert_eq!(folder.join("real.json").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(View::of_json(&folder.read("real.json")).samples.len(), 3);

    std::fs::remove_file(folder.join("real.json")).unwrap();
    folder.run("in -o link.json", 0);
    assert!(folder.join("link.json").is_symlink() && folder.join("real.json").is_file());
}

/// The response's head and body.
fn get(path: &str, host: &str, origin: &str) -> (String, Vec<u8>) {
    let mut connection = TcpStream::connect("127.0.0.1:9001").unwrap();
    connection.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    write!(connection, "GET {path} HTTP/1.1\r\nHost: {host}\r\nOrigin: {origin}\r\nConnection: close\r\n\r\n").unwrap();
    let mut response = Vec::new();
    connection.read_to_end(&mut response).unwrap();
    let body = response.split_off(response.windows(4).position(|bytes| bytes == b"\r\n\r\n").unwrap() + 4);
    (String::from_utf8(response).unwrap(), body)
}

/// One test, since there is one port. Only on Linux does `BROWSER` keep a real one from starting.
#[test]
#[cfg(target_os = "linux")]
fn open_serves_only_the_trace_and_only_for_a_while() {
    let folder = Folder::with(small());
    let mut child = start(&folder, "in --open");
    let mut messages = BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap);
    // Nothing is sent to the port unless our own process says that it listens there.
    let said = messages.find(|line| line.contains("9001")).unwrap();
    let (ours, ui) = ("127.0.0.1:9001", "https://ui.perfetto.dev");
    let route = said.split_once(&format!("{ui}/#!/?url=http://{ours}")).unwrap().1.split('&').next().unwrap();
    let token = route.strip_suffix("/in.pftrace").unwrap();
    assert_eq!(token.len(), 33, "{said}");
    for (path, host, origin) in [
        ("/in.pftrace", ours, ui),
        (&format!("{token}/in"), ours, ui),
        (&format!("{token}/../in.pftrace"), ours, ui),
        (route, "other.invalid", ui),
        (route, ours, "https://other.invalid"),
    ] {
        assert!(get(path, host, origin).0.starts_with("HTTP/1.1 404"), "{path} at {host} from {origin}");
    }
    let (head, body) = get(route, ours, ui);
    assert!(head.contains("Access-Control-Allow-Origin: https://ui.perfetto.dev\r\n"), "{head}");
    assert!(body == folder.read("in.pftrace"));
    assert!(child.wait().unwrap().success());

    let unfetched = start(&folder, "in --open --open-timeout 50ms").wait_with_output().unwrap();
    assert!(unfetched.status.success() && String::from_utf8_lossy(&unfetched.stderr).contains("no browser fetched"));
    assert!(!String::from_utf8_lossy(&unfetched.stderr).contains(token), "each run has its own token");
}
