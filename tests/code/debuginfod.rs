//! Downloads from a debuginfod server that each test runs on this machine.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Command;
use std::sync::mpsc::{Receiver, channel};

use crate::common::cpuperf;
use crate::program::{Program, output_of};
use crate::recording::{ANY, Recording};

const ID: &str = "abababababababababababababababababababab";

/// Starts a server that answers each path with a status and a body, or never. Gives its URL and the paths asked for.
fn serve(answer: impl Fn(&str) -> Option<(u16, Vec<u8>)> + Send + 'static) -> (String, Receiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let (asked, requests) = channel();
    std::thread::spawn(move || {
        let mut unanswered = Vec::new();
        for mut stream in listener.incoming().flatten() {
            let head: Vec<String> =
                BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
            let path = head[0].split(' ').nth(1).unwrap();
            let _ = asked.send(path.replace(&format!("/buildid/{ID}/"), ""));
            match answer(path) {
                Some((status, body)) => {
                    let head = format!("HTTP/1.1 {status} X\r\nContent-Length: {}\r\n\r\n", body.len());
                    let _ = stream.write_all(&[head.as_bytes(), &body].concat());
                }
                None => unanswered.push(stream),
            }
        }
    });
    (url, requests)
}

/// A recording of one sample in `leaf`, of a program that is no longer here.
struct Recorded {
    program: Program,
    whole: Vec<u8>,
    stripped: Vec<u8>,
}

impl Recorded {
    fn new() -> Self {
        let build = |flag: &str| Program::compile("cc", "inlined.c", &["-O1", flag, &format!("-Wl,--build-id=0x{ID}")]);
        let program = build("-g");
        let (stack, [start, length, offset]) = program.layout();
        let mut recording = Recording::new(ANY);
        recording.map(start, length, offset, program.name());
        recording.sample(stack[0], 0, 0, &[]);
        // The header's second feature lists build ids: a record header, a process, 24 bytes of id, and the path.
        let mut entry = [&[0; 12][..], &[0xab; 20], &[0; 4], program.name().as_bytes(), &[0]].concat();
        let size = entry.len() as u16;
        entry[6..8].copy_from_slice(&size.to_le_bytes());
        fs::write(program.beside("perf.data"), recording.with_feature(2, &entry)).unwrap();
        let whole = fs::read(&program.path).unwrap();
        fs::remove_file(&program.path).unwrap();
        Recorded { program, whole, stripped: fs::read(&build("-s").path).unwrap() }
    }

    /// Whether the sample has its name, and what was said.
    fn tally(&self, urls: &str, flags: &[&str]) -> (bool, String) {
        let mut command = cpuperf();
        command.current_dir(&self.program.folder).args(["tally", "perf.data", "--by", "function"]).args(flags);
        command.envs([("DEBUGINFOD_URLS", urls), ("DEBUGINFOD_CACHE_PATH", "cache"), ("NO_PROXY", "*")]);
        command.envs(urls.contains("silent").then_some(("DEBUGINFOD_TIMEOUT", "1")));
        let output = command.assert().success().get_output().clone();
        (String::from_utf8_lossy(&output.stdout).contains("leaf"), String::from_utf8_lossy(&output.stderr).into())
    }
}

fn asked(requests: &Receiver<String>) -> Vec<String> {
    requests.try_iter().collect()
}

#[test]
fn a_missing_program_and_its_symbols_are_downloaded_once() {
    let recorded = Recorded::new();
    let (whole, stripped) = (recorded.whole.clone(), recorded.stripped.clone());
    let (url, requests) =
        serve(move |path| Some((200, if path.ends_with("debuginfo") { &whole } else { &stripped }.clone())));
    let (empty, _) = serve(|_| Some((404, Vec::new())));
    assert!(!recorded.tally("", &[]).0 && !recorded.tally(&url, &["--no-symbols"]).0);
    assert!(!recorded.tally(&format!("ima:enforcing {url}"), &[]).0, "signatures cannot be checked");
    assert_eq!(asked(&requests), [""; 0]);

    let (is_named, said) = recorded.tally(&format!("{empty} {url}/"), &[]);
    assert!(is_named && said.contains(&format!("asking {url} for the debuginfo of app")), "{said}");
    assert_eq!(asked(&requests), ["executable", "debuginfo"]);
    assert!(fs::read(recorded.program.beside(format!("cache/{ID}/debuginfo"))).unwrap() == recorded.whole);
    assert!(recorded.tally(&url, &[]).0);
    assert_eq!(asked(&requests), [""; 0]);
}

#[test]
fn nothing_is_asked_for_a_program_with_symbols_and_a_miss_is_remembered() {
    let recorded = Recorded::new();
    let (url, requests) = serve(|_| Some((404, Vec::new())));
    fs::write(&recorded.program.path, &recorded.whole).unwrap();
    assert!(recorded.tally(&url, &[]).0);
    assert_eq!(asked(&requests), [""; 0]);

    fs::write(&recorded.program.path, &recorded.stripped).unwrap();
    let [_, (is_named, said)] = [(); 2].map(|()| recorded.tally(&url, &[]));
    assert!(!is_named && said.contains("stripped") && said.contains(&url), "{said}");
    assert_eq!(asked(&requests), ["debuginfo"]);
}

#[test]
fn a_server_that_is_silent_or_sends_another_build_costs_only_names() {
    let recorded = Recorded::new();
    let other = fs::read(&Program::compile("cc", "inlined.c", &["-O1"]).path).unwrap();
    let (wrong, _) = serve(move |_| Some((200, other.clone())));
    let (silent, _) = serve(|_| None);
    for (url, cause) in [(wrong, "without that build id"), (silent.replace("//", "//silent:secret@"), "timeout")] {
        let (is_named, said) = recorded.tally(&url, &[]);
        assert!(!is_named && said.contains(cause) && !said.contains("secret"), "{said}");
        assert_eq!(output_of(Command::new("find").arg(recorded.program.beside("cache")).args(["-type", "f"])), "");
    }
}
