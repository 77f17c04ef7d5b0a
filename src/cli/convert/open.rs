//! `--open`: serves one file on loopback until the Perfetto UI has fetched it.
//!
//! Any local user and any web page can connect to that port, so the file's address holds a random token.

use std::fs::File;
use std::path::Path;
use std::sync::mpsc;
use std::thread::Builder;
use std::time::Duration;

use anyhow::{Context, anyhow};
use tiny_http::{Header, Method, Request, Response, Server};

use crate::cli::messages;

/// The only plain-HTTP address that the UI's content security policy allows.
const ADDRESS: &str = "127.0.0.1:9001";
const UI: &str = "https://ui.perfetto.dev";
/// Percent-encoded JSON that folds the rows of the CPUs, which would push the counters off the first screen.
const STARTUP_COMMANDS: &str =
    "%5B%7B%22id%22:%22dev.perfetto.CollapseTracksByRegex%22,%22args%22:%5B%22%5ECPU%20Scheduling$%22%5D%7D%5D";

/// The trace is written either way, so failing to show it is only a warning.
pub fn show(path: &Path, timeout: Duration) {
    if let Err(error) = serve(path, timeout) {
        messages::say(&format!("warning: {error:#}; open {} at {UI} by hand", path.display()));
    }
}

fn serve(path: &Path, timeout: Duration) -> anyhow::Result<()> {
    let server = Server::http(ADDRESS)
        .map_err(|error| anyhow!("cannot listen on {ADDRESS}, which a trace processor may hold ({error})"))?;
    let safe = |c: char| if c.is_ascii_alphanumeric() || "._-".contains(c) { c } else { '_' };
    let name: String = path.file_name().unwrap_or_default().to_string_lossy().chars().map(safe).collect();
    let mut token = [0; 16];
    getrandom::fill(&mut token).map_err(|error| anyhow!("cannot make a token for the trace's address ({error})"))?;
    let route = format!("/{}/{name}", hex::encode(token));
    let url = format!("{UI}/#!/?url=http://{ADDRESS}{route}&startupCommands={STARTUP_COMMANDS}");
    messages::say(&format!("opening {url} (over SSH, forward port 9001)"));
    // A text-mode browser does not return, and a stalled client must not outlast the time-out.
    Builder::new().spawn(move || {
        webbrowser::open(&url)
            .inspect_err(|_| messages::say("note: no browser could be started; open that address in one"))
    })?;
    let (sent, outcome) = mpsc::channel();
    let path = path.to_path_buf();
    Builder::new().spawn(move || {
        for request in server.incoming_requests() {
            let (sent, path, route) = (sent.clone(), path.clone(), route.clone());
            // Without a thread, the request is dropped, which answers it with an error.
            let _ = Builder::new().spawn(move || {
                answer(request, &route, &path).is_ok_and(|was_the_trace| was_the_trace).then(|| sent.send(()))
            });
        }
    })?;
    outcome.recv_timeout(timeout).ok().context("no browser fetched the trace in time")
}

/// Returns whether the trace was sent.
fn answer(request: Request, route: &str, path: &Path) -> std::io::Result<bool> {
    let states_only = |name: &'static str, value: &str| {
        request.headers().iter().filter(|header| header.field.equiv(name)).all(|header| header.value == value)
    };
    // A page that has its own name resolve to loopback sends that name as the host.
    let is_the_ui = states_only("Host", ADDRESS) && states_only("Origin", UI);
    if *request.method() != Method::Get || request.url() != route || !is_the_ui || is_from_another_user(&request) {
        return request.respond(Response::empty(404)).map(|()| false);
    }
    let headers = [
        ("Access-Control-Allow-Origin", UI),
        ("Cache-Control", "no-cache"),
        ("Content-Type", "application/octet-stream"),
    ];
    let mut response = Response::from_file(File::open(path)?).with_chunked_threshold(usize::MAX);
    headers
        .iter()
        .flat_map(|(name, value)| Header::from_bytes(*name, *value))
        .for_each(|header| response.add_header(header));
    request.respond(response).map(|()| true)
}

/// Other users can see the token in the browser's command line, so on Linux the client's owner is checked too.
#[cfg(target_os = "linux")]
fn is_from_another_user(request: &Request) -> bool {
    let port = request.remote_addr().map_or(0, |client| client.port());
    let user = rustix::process::geteuid().as_raw();
    let tables = ["/proc/net/tcp", "/proc/net/tcp6"].map(std::fs::read_to_string);
    // Root may read the file anyway, and it runs the relays of virtual machines.
    tables.iter().flatten().flat_map(|table| owners(table, port)).any(|owner| owner != user && owner != 0)
}

#[cfg(not(target_os = "linux"))]
fn is_from_another_user(_: &Request) -> bool {
    false
}

/// The users who own a connection from `port` to our port, in the text of `/proc/net/tcp`.
#[cfg(target_os = "linux")]
fn owners(table: &str, port: u16) -> impl Iterator<Item = u32> {
    let ends = [format!(":{port:04X}"), format!(":{:04X}", 9001)];
    table.lines().filter_map(move |line| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [_, from, to, _, _, _, _, user, ..] if from.ends_with(&ends[0]) && to.ends_with(&ends[1]) => user.parse().ok(),
        _ => None,
    })
}

#[test]
#[cfg(target_os = "linux")]
fn a_connection_belongs_to_the_user_at_its_client_end() {
    let table = "  sl  local_address rem_address   st tx_queue rx_queue tr tm->when retrnsmt   uid  timeout inode
   0: 0100007F:2329 0100007F:A000 01 00000000:00000000 00:00000000 00000000  1000        0 11
   1: 0100007F:A000 0100007F:2329 01 00000000:00000000 00:00000000 00000000 65534        0 12
   2: 0100007F:A001 0100007F:2329 01 00000000:00000000 00:00000000 00000000  1000        0 13";
    assert_eq!(Vec::from_iter(owners(table, 0xa000)), [65534]);
}
